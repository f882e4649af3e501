"""The report as one HTML page that needs no other file and no network.

Every list on it has a limit, so its size does not grow with the corpus or with its problems.
"""

from collections.abc import Callable

from asrdata import __version__
from asrdata.data.cut_ids import CutIds
from asrdata.data.problem_kinds import KINDS
from asrdata.diagnostics.batches.grouping import find_common_folder
from asrdata.diagnostics.batches.run import Run
from asrdata.reports import plots
from asrdata.reports.page import listening, tables, worst_batches
from asrdata.reports.page.lengths import plot_lengths
from asrdata.reports.page.markup import fill_page
from asrdata.reports.page.suspects import list_suspects
from asrdata.reports.result import ReportResult
from asrdata.reports.views import describe, exposure, features, padding, pessimistic
from asrdata.reports.views import run as run_view
from asrdata.reports.views.report import refer_to_earlier_fix

_MOST_CAUSES = 20
_VIEWS = {
    "describe": describe,
    "exposure": exposure,
    "features": features,
    "padding": padding,
    "pessimistic": pessimistic,
    "run": run_view,
}


def render_page(result: ReportResult, run: Run | None, listen: int = 0) -> str:
    """Write the page, with clips of up to `listen` suspect rows. Without a run it has no plots."""
    causes = result.causes[:_MOST_CAUSES]
    batches, costs, lengths = [], {}, None
    if run and result.pessimistic:
        batches = worst_batches.draw_worst_batches(result.pessimistic, run)
        costs = worst_batches.plot_costs(result.pessimistic, run)
        lengths = plot_lengths(run)
    suspects = list_suspects(result.check, causes, batches, run)
    sources = list(result.check.settings["sources"])
    return fill_page(
        version=__version__,
        result=result,
        sources=sources,
        folder=find_common_folder(sources),
        find_cut_id=_make_cut_id_finder(result, run),
        is_live=bool(run and run.live_library),
        reword=run.reword if run else str,
        causes=causes,
        refer_to_earlier_fix=refer_to_earlier_fix,
        batches=batches,
        reshapes_batches=bool(run and run.reshapes_batches),
        costs=costs,
        lengths=lengths,
        buckets=result.padding and plots.plot_padding_by_bucket(result.padding, plots.HALF),
        statistics=result.stats and plots.plot_statistics(result.stats, plots.HALF),
        suspects=suspects,
        listen=listen,
        excerpts=listening.make_excerpts(suspects.listed, listen),
        kinds=KINDS,
        most_bars=worst_batches.MOST_BARS,
        most_clip_seconds=listening.MOST_SECONDS,
        tables=tables,
        views=_VIEWS,
    )


def _make_cut_id_finder(
    result: ReportResult, run: Run | None
) -> Callable[[str, int | None], str | None]:
    """Make a function from a place to its cut's id. Without a run, only problems have places."""
    if run:
        return CutIds(run.corpus).find
    ids = {(each.source, each.line): each.id for each in result.check.problems if each.id}
    return lambda source, line: ids.get((source, line))
