"""The result of `tune`."""

from typing import TYPE_CHECKING

from asrdata.reports.views.elements import (
    TextTable,
    View,
    format_number,
    format_share,
    make_text,
    render_facts,
    render_table,
    render_written_files,
)
from asrdata.reports.views.run import list_run_facts

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.tune import TuneResult


def render_tune(result: "TuneResult") -> View:
    yield render_facts(list_run_facts(result.before.rows, result.before.settings))
    makers = (
        tabulate_before_and_after,
        tabulate_trade_offs,
        tabulate_outliers,
        tabulate_savings,
    )
    for table in (make(result) for make in makers):
        if table.rows:
            yield ""
            yield from render_table(table)
    for title, snippet in (
        ("NeMo's train_ds", result.nemo_snippet),
        ("Lhotse", result.lhotse_snippet),
    ):
        yield ""
        yield make_text(f"# For {title}:", "bold")
        yield from map(make_text, snippet.splitlines())
    yield from render_written_files(result.files)


def tabulate_before_and_after(result: "TuneResult") -> TextTable:
    rows = [
        (
            name,
            f"{run.audio:.2%}",
            f"{run.tokens:.2%}",
            f"{run.steps:,}",
            format_number(run.largest_padded_seconds),
            format_share(run.mates),
            f"{run.dropped.rows:,}",
        )
        for name, run in (("before", result.before), ("after", result.after))
    ]
    return TextTable(
        ("<", "audio padding", "token padding", "steps", "largest B·T", "mates", "dropped"), rows
    )


def tabulate_trade_offs(result: "TuneResult") -> TextTable:
    rows = [
        (
            str(point.num_buckets),
            f"{point.audio:.2%}",
            f"{point.tokens:.2%}",
            f"{point.steps:,}",
            format_share(point.mates),
            "recommended" if point.num_buckets == result.recommended_buckets else "",
        )
        for point in result.trade_offs
    ]
    note = "Mates: pairs in a batch that meet again next epoch. Choose a row with --num-buckets."
    return TextTable(
        ("buckets", "audio padding", "token padding", "steps", "mates", "<"), rows, note
    )


def tabulate_outliers(result: "TuneResult") -> TextTable:
    rows = [
        (
            f"{outlier.row.source}:{outlier.row.line}",
            f"{outlier.seconds:.2f}",
            f"{outlier.tokens:,}",
            f"{outlier.batch_size:,}",
        )
        for outlier in result.outliers
    ]
    return TextTable(("<costliest rows", "seconds", "tokens", "largest B"), rows)


def tabulate_savings(result: "TuneResult") -> TextTable:
    rows = [
        (
            f"{saving.max_duration:g}",
            f"{saving.rows_lost:,}",
            f"{saving.hours_lost:.3g}",
            f"{saving.audio:.2%}",
            f"{saving.steps:,}",
        )
        for saving in result.savings
    ]
    return TextTable(("--max-duration", "rows lost", "hours lost", "audio padding", "steps"), rows)
