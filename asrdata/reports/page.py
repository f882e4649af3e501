"""The report as one HTML page that needs no other file, no script and no network."""

import base64
from collections.abc import Iterator
from importlib import resources

import jinja2
import numpy as np

from asrdata import __version__
from asrdata.data.ledger import escape_control_codes
from asrdata.diagnostics.batches.pessimistic import PessimisticResult
from asrdata.diagnostics.batches.run import Run
from asrdata.errors import counted
from asrdata.reports import plots
from asrdata.reports.verdict import ReportResult
from asrdata.reports.views import exposure, features, padding, pessimistic
from asrdata.reports.views import run as run_view
from asrdata.reports.views.elements import TextTable
from asrdata.reports.views.run import FORMULAS

_PROBLEMS_LISTED = 50
_TEXT_CHARACTERS = 240
_VIEWS = {
    "exposure": exposure,
    "features": features,
    "padding": padding,
    "pessimistic": pessimistic,
    "run": run_view,
}
_PLOTTED = ("padded_duration", "padded_attention", "padded_lattice")


def render_page(result: ReportResult, run: Run) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["visible"] = lambda value: escape_control_codes(str(value))
    environment.filters["picture"] = lambda svg: base64.b64encode(svg).decode()
    template = resources.files("asrdata.reports").joinpath("page.html.jinja").read_text("utf-8")
    pool, kept, worst = run.pool, run.schedule.kept, result.pessimistic.batches
    return environment.from_string(template).render(
        result=result,
        version=__version__,
        views=_VIEWS,
        counted=counted,
        listed=_PROBLEMS_LISTED,
        longest_rows=TextTable(
            ("<line", "seconds", "tokens", "<transcript"),
            list(_list_longest_rows(result.pessimistic, run)),
        ),
        durations=plots.plot_durations(pool.seconds[kept], run.schedule.bins),
        tokens=plots.plot_duration_against_tokens(pool.seconds[kept], pool.tokens[kept]),
        buckets=plots.plot_padding_by_bucket(result.padding),
        costs={name: plots.plot_cost_per_step(run, name, worst[name]) for name in _PLOTTED},
        statistics=result.stats and plots.plot_statistics(result.stats),
    )


def _list_longest_rows(result: PessimisticResult, run: Run) -> Iterator[tuple[str, ...]]:
    """List the rows that set T or U in the worst padded shapes, with their text."""
    pool = run.pool
    rows = [
        batch_rows[column[batch_rows].argmax()]
        for name, formula in FORMULAS.items()
        for axis, column in (("T", pool.seconds), ("U", pool.tokens))
        if axis in formula and len(batch_rows := result.batches[name]._rows)
    ]
    distinct = np.unique(pool.table_rows_of(np.array(rows)))
    for row, utterance in zip(distinct, run.supply.fetch_utterances(distinct), strict=True):
        text = utterance.text or ""
        yield (
            f"{utterance.source.path}:{utterance.line}",
            f"{utterance.duration:.2f}",
            f"{pool.tokens[row]:,}",
            text if len(text) <= _TEXT_CHARACTERS else f"{text[:_TEXT_CHARACTERS]}…",
        )
