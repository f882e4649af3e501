"""The result of `pessimistic`."""

from typing import TYPE_CHECKING

from asrdata.errors import counted
from asrdata.reports.views.elements import (
    FactList,
    TextTable,
    View,
    format_number,
    make_text,
    render_table,
)
from asrdata.reports.views.run import FORMULAS, SHAPE_LEGEND, list_run_facts

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.pessimistic import PessimisticResult


def render_pessimistic(result: "PessimisticResult") -> View:
    yield FactList(list_run_facts(result.rows, result.settings))
    for table in (
        tabulate_worst_batches(result),
        tabulate_longest_rows(result),
    ):
        yield ""
        yield from render_table(table)
    yield ""
    yield make_text(describe_bounds(result), "dim")
    if result.files:
        yield make_text(f"Saved {counted(len(result.files), 'file')}, such as {result.files[0]}.")


def tabulate_worst_batches(result: "PessimisticResult") -> TextTable:
    headings = "<criterion", "value", "× median", "budget", "epoch", "step", "rank", "B", "T", "U"
    rows = [
        (
            f"{name} ({FORMULAS[name]})" if name in FORMULAS else name,
            format_number(batch.value),
            "" if batch.over_median is None else f"{batch.over_median:.2f}",
            "" if batch.budget_use is None else f"{batch.budget_use:.0%}",
            *map(str, (batch.epoch, batch.step, batch.rank, batch.size)),
            f"{batch.longest_seconds:.2f}",
            str(batch.longest_tokens),
        )
        for name, batch in result.batches.items()
    ]
    return TextTable(
        headings, rows, f"The worst of {counted(result.batches_seen, 'batch')}. {SHAPE_LEGEND}"
    )


def tabulate_longest_rows(result: "PessimisticResult") -> TextTable:
    """List the manifest lines that set T or U in the worst padded shapes."""
    roles: dict[tuple[str, str, str], list[str]] = {}
    for name, formula in FORMULAS.items():
        batch = result.batches[name]
        for axis, origin in ("T", batch.longest_row), ("U", batch.longest_transcript_row):
            if axis in formula:
                key = f"{origin.source}:{origin.line}", origin.id, axis
                roles.setdefault(key, []).append(formula)
    rows = [
        (place, name, f"{axis} in {', '.join(formulas)}")
        for (place, name, axis), formulas in roles.items()
    ]
    return TextTable(("<line", "<id", "<what this row sets"), rows)


def describe_bounds(result: "PessimisticResult") -> str:
    bounds = ", ".join(f"{bound.padded_duration:,.0f}" for bound in result.bounds)
    return (
        f"With any seed, the B·T that is sampled from each bucket is at most: {bounds}. "
        "That does not cover concatenation or an epoch's last step."
    )
