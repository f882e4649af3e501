"""Results for a terminal. Users' text goes through `make_text`, and so is never markup."""

import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich import box
from rich.console import RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from asrdata.data.ledger import LISTED, escape_control_codes
from asrdata.diagnostics.stats.exports import NEMO_CAVEAT
from asrdata.errors import counted
from asrdata.reports import text_tables
from asrdata.results import Result

if TYPE_CHECKING:
    from asrdata.corpora.part_writer import PreparedPart
    from asrdata.diagnostics.batches.padding import PaddingResult
    from asrdata.diagnostics.batches.pessimistic import PessimisticResult
    from asrdata.diagnostics.batches.tune import TuneResult
    from asrdata.diagnostics.check.result import CheckResult
    from asrdata.diagnostics.oom.result import OomResult
    from asrdata.diagnostics.stats.result import StatsResult
    from asrdata.extraction.comparison import CompareResult
    from asrdata.reports.verdict import ReportResult

View = Iterator[RenderableType]


def make_text(content: str, style: str = "") -> Text:
    return Text(escape_control_codes(content), style)


def render_summary(result: Result) -> View:
    yield make_text(str(result))


def render_prepare(parts: "tuple[PreparedPart, ...]") -> View:
    rows = [
        (
            part.name,
            f"{part.utterances:,}",
            f"{part.hours:,.2f}",
            f"{part.speakers:,}",
            part.manifest or "not written",
            part.cuts or "",
            "up to date" if part.up_to_date else "",
        )
        for part in parts
    ]
    headings = "<part", "utterances", "hours", "speakers", "<NeMo manifest", "<Lhotse cuts", "<"
    yield from _render_table(text_tables.TextTable(headings, rows))


def render_check(result: "CheckResult", list_all: bool = False) -> View:
    limit = None if list_all else LISTED
    for group in result.groups:
        extent = (
            f"{counted(group.rows, 'row')}, {group.hours:.3g} h" if group.rows else "no single row"
        )
        style = "bold red" if group.severity == "error" else "bold yellow"
        yield make_text(f"{group.severity}: {group.kind} ({extent})", style)
        yield from (make_text(f"  {problem}") for problem in group.problems[:limit])
        if limit and len(group.problems) > limit:
            yield make_text(f"  ... and {len(group.problems) - limit:,} more, which --all lists")
        yield make_text(f"  {group.advice}", "cyan")
        yield ""
    if result.shards:
        usable = sorted(shard.usable_rows for shard in result.shards)
        yield make_text(
            f"Usable rows in each of {counted(len(usable), 'shard')}: at least {usable[0]:,}."
        )
    if rates := ", ".join(f"{rows:,} at {hz} Hz" for hz, rows in result.sample_rates):
        yield make_text(f"Sample rates: {rates}.")
    audio = {"none": "not opened", "headers": "headers read", "decode": "decoded"}
    yield make_text(f"{result}. Audio: {audio[result.settings['audio']]}.", "bold")
    yield from _render_written_files(result.files)


def render_padding(result: "PaddingResult") -> View:
    yield _render_facts(
        [
            *text_tables.list_run_facts(result.rows, result.settings),
            ("", ""),
            *text_tables.list_padding_facts(result),
        ]
    )
    if len(result.buckets) > 1:
        yield ""
        yield from _render_table(text_tables.tabulate_buckets(result))
    if not result.passed:
        yield make_text(
            f"Failed: audio padding {result.audio:.2%} is above {result.max_padding:.2%}.",
            "bold red",
        )


def render_pessimistic(result: "PessimisticResult") -> View:
    yield _render_facts(text_tables.list_run_facts(result.rows, result.settings))
    for table in (
        text_tables.tabulate_worst_batches(result),
        text_tables.tabulate_longest_rows(result),
    ):
        yield ""
        yield from _render_table(table)
    yield ""
    yield make_text(text_tables.describe_bounds(result), "dim")
    if result.files:
        yield make_text(f"Saved {counted(len(result.files), 'file')}, such as {result.files[0]}.")


def render_tune(result: "TuneResult") -> View:
    yield _render_facts(text_tables.list_run_facts(result.before.rows, result.before.settings))
    makers = (
        text_tables.tabulate_before_and_after,
        text_tables.tabulate_trade_offs,
        text_tables.tabulate_outliers,
        text_tables.tabulate_savings,
    )
    for table in (make(result) for make in makers):
        if table.rows:
            yield ""
            yield from _render_table(table)
    for title, snippet in (
        ("NeMo's train_ds", result.nemo_snippet),
        ("Lhotse", result.lhotse_snippet),
    ):
        yield ""
        yield make_text(f"# For {title}:", "bold")
        yield from map(make_text, snippet.splitlines())
    yield from _render_written_files(result.files)


def render_oom(result: "OomResult") -> View:
    yield _render_facts(
        [
            *text_tables.list_run_facts(result.rows, result.settings),
            *text_tables.list_memory_facts(result),
        ]
    )
    yield ""
    if search := result.search:
        yield from _render_table(text_tables.tabulate_search(search))
        if result.fits:
            yield make_text(f"bucket_duration_bins: {json.dumps(search.bucket_duration_bins)}")
            yield make_text(
                f"bucket_batch_size: {[bucket.batch_size for bucket in search.buckets]}"
            )
    else:
        yield from _render_table(text_tables.tabulate_probes(result))
    failed = [batch for batch in result.batches.values() if not batch.fits]
    sizes = {batch.longest_row: f"{batch.longest_seconds:g} s" for batch in failed}
    for batch in failed:
        sizes[batch.longest_transcript_row] = f"{batch.longest_tokens:,} tokens"
    for row, size in sizes.items():
        yield make_text(f"{row.source}:{row.line} ({row.id}) pads a failing batch to {size}.")
    yield ""
    yield make_text(f"{result}.", "bold" if result.fits else "bold red")
    if result.files:
        yield make_text(f"Saved {counted(len(result.files), 'file')}, such as {result.files[0]}.")


def render_stats(result: "StatsResult") -> View:
    featurizer = "none: the features were stored"
    if config := result.featurizer:
        unit = "mel bins" if config.bins == config.features else "bins"
        featurizer = (
            f"{config.bins} {unit}, a window of "
            f"{config.window_size * 1000:g} ms every {config.window_stride * 1000:g} ms, "
            f"{config.sample_rate} Hz; without dither, padding or normalization"
        )
    data = f"{text_tables.describe_rows(result.rows)}, {counted(result.frames, 'frame')}"
    yield _render_facts([("Data", data), ("Featurizer", featurizer)])
    yield ""
    yield from _render_table(text_tables.tabulate_estimators(result))
    if errors := result.standard_errors:
        error = errors[result.estimator]
        yield make_text(
            f"From a sample. Standard errors reach {error.mean.max():.3f} for means and "
            f"{error.std.max():.3f} for stds."
        )
    if result.groups:
        yield ""
        yield from _render_table(text_tables.tabulate_groups(result))
    if result.files:
        folder, names = os.path.dirname(result.files[0]), map(os.path.basename, result.files)
        yield make_text(f"Wrote to {folder or '.'}: {', '.join(names)}")
        yield make_text(NEMO_CAVEAT, "yellow")


def render_compare(result: "CompareResult") -> View:
    counts = ", ".join(
        f"{difference:+} in {count:,}" for difference, count in result.frame_differences.items()
    )
    facts = [
        ("Data", text_tables.describe_rows(result.rows)),
        ("Frames, b less a", f"{counts} utterances"),
    ]
    if row := result.worst_row:
        facts.append(("Worst row", f"{row.source}:{row.line}"))
    facts.append(
        ("Tolerance", "mean {mean:g}, max {max:g}, equal frame counts".format(**result.tolerance))
    )
    yield _render_facts(facts)
    rows = [(name, str(a)[:40], str(b)[:40]) for name, (a, b) in result.differing_settings.items()]
    if rows:
        yield ""
        yield from _render_table(text_tables.TextTable(("<setting", "<a", "<b"), rows))
    yield ""
    yield make_text(f"{result}.", "bold" if result.passed else "bold red")


def render_report(result: "ReportResult") -> View:
    yield from render_padding(result.padding)
    yield ""
    yield from _render_table(text_tables.tabulate_worst_batches(result.pessimistic))
    yield ""
    yield from render_verdict(result)


def render_verdict(result: "ReportResult") -> View:
    yield make_text(result.verdict, "bold")
    yield from (make_text(f"- {change.splitlines()[0]}") for change in result.changes)
    yield from _render_written_files((result.output,))


def _render_facts(facts: text_tables.Facts) -> RichTable:
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in facts:
        grid.add_row(make_text(name), make_text(value))
    return grid


def _render_table(table: text_tables.TextTable) -> View:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in table.headings:
        if heading.startswith("<"):
            shown.add_column(heading[1:], overflow="fold")
        else:
            shown.add_column(heading, justify="right", no_wrap=True)
    for row in table.rows:
        shown.add_row(*map(make_text, row))
    yield shown
    if table.note:
        yield make_text(table.note, "dim")


def _render_written_files(files: tuple[str, ...]) -> View:
    if files:
        yield make_text(f"Wrote {', '.join(files)}")
