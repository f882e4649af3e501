"""Results for a terminal. Users' text goes through `text`: it is never markup or control codes."""

import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rich import box
from rich.console import RenderableType
from rich.table import Table as RichTable
from rich.text import Text

from asrdata.data.ledger import LISTED, one_line
from asrdata.diagnostics.stats.exports import NEMO_CAVEAT
from asrdata.errors import counted
from asrdata.reports import tables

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


def text(content: str, style: str = "") -> Text:
    return Text(one_line(content), style)


def prepare_view(parts: "tuple[PreparedPart, ...]") -> View:
    rows = [
        (
            *(part.name, f"{part.utterances:,}", f"{part.hours:,.2f}", f"{part.speakers:,}"),
            *(part.manifest or "not written", part.cuts or "", "up to date" * part.up_to_date),
        )
        for part in parts
    ]
    headings = "<part", "utterances", "hours", "speakers", "<NeMo manifest", "<Lhotse cuts", "<"
    yield from _table(tables.Table(headings, rows))


def check_view(result: "CheckResult", list_all: bool = False) -> View:
    limit = None if list_all else LISTED
    for group in result.groups:
        extent = (
            f"{counted(group.rows, 'row')}, {group.hours:.3g} h" if group.rows else "no single row"
        )
        style = "bold red" if group.severity == "error" else "bold yellow"
        yield text(f"{group.severity}: {group.kind} ({extent})", style)
        yield from (text(f"  {problem}") for problem in group.problems[:limit])
        if limit and len(group.problems) > limit:
            yield text(f"  ... and {len(group.problems) - limit:,} more, which --all lists")
        yield text(f"  {group.advice}", "cyan")
        yield ""
    if result.shards:
        usable = sorted(shard.usable_rows for shard in result.shards)
        yield text(
            f"Usable rows in each of {counted(len(usable), 'shard')}: at least {usable[0]:,}."
        )
    if rates := ", ".join(f"{rows:,} at {hz} Hz" for hz, rows in result.sample_rates):
        yield text(f"Sample rates: {rates}.")
    audio = {"none": "not opened", "headers": "headers read", "decode": "decoded"}
    yield text(f"{result}. Audio: {audio[result.settings['audio']]}.", "bold")
    yield from _wrote(result.files)


def padding_view(result: "PaddingResult") -> View:
    yield _facts(
        [*tables.run_facts(result.rows, result.settings), ("", ""), *tables.padding_facts(result)]
    )
    if len(result.buckets) > 1:
        yield ""
        yield from _table(tables.bucket_table(result))
    if not result.passed:
        yield text(
            f"Failed: audio padding {result.audio:.2%} is above {result.max_padding:.2%}.",
            "bold red",
        )


def pessimistic_view(result: "PessimisticResult") -> View:
    yield _facts(tables.run_facts(result.rows, result.settings))
    for table in tables.worst_table(result), tables.culprit_table(result):
        yield ""
        yield from _table(table)
    yield ""
    yield text(tables.bounds_fact(result), "dim")
    if result.files:
        yield text(f"Saved {counted(len(result.files), 'file')}, such as {result.files[0]}.")


def tune_view(result: "TuneResult") -> View:
    yield _facts(tables.run_facts(result.before.rows, result.before.settings))
    makers = (
        tables.comparison_table,
        tables.trade_off_table,
        tables.outlier_table,
        tables.saving_table,
    )
    for table in (make(result) for make in makers):
        if table.rows:
            yield ""
            yield from _table(table)
    for title, snippet in (
        ("NeMo's train_ds", result.nemo_snippet),
        ("Lhotse", result.lhotse_snippet),
    ):
        yield ""
        yield text(f"# For {title}:", "bold")
        yield from map(text, snippet.splitlines())
    yield from _wrote(result.files)


def oom_view(result: "OomResult") -> View:
    yield _facts([*tables.run_facts(result.rows, result.settings), *tables.memory_facts(result)])
    yield ""
    if search := result.search:
        yield from _table(tables.search_table(search))
        if result.fits:
            yield text(f"bucket_duration_bins: {json.dumps(search.bucket_duration_bins)}")
            yield text(f"bucket_batch_size: {[bucket.batch_size for bucket in search.buckets]}")
    else:
        yield from _table(tables.probe_table(result))
    failed = [batch for batch in result.batches.values() if not batch.fits]
    for row, size in {
        **{b.longest_row: f"{b.longest_seconds:g} s" for b in failed},
        **{b.longest_transcript_row: f"{b.longest_tokens:,} tokens" for b in failed},
    }.items():
        yield text(f"{row.source}:{row.line} ({row.id}) pads a failing batch to {size}.")
    yield ""
    yield text(f"{result}.", "bold" if result.fits else "bold red")
    if result.files:
        yield text(f"Saved {counted(len(result.files), 'file')}, such as {result.files[0]}.")


def stats_view(result: "StatsResult") -> View:
    featurizer = "none: the features were stored"
    if config := result.featurizer:
        featurizer = (
            f"{config.bins} {'mel ' * (config.bins == config.features)}bins, a window of "
            f"{config.window_size * 1000:g} ms every {config.window_stride * 1000:g} ms, "
            f"{config.sample_rate} Hz; without dither, padding or normalization"
        )
    data = f"{tables.rows_fact(result.rows)}, {counted(result.frames, 'frame')}"
    yield _facts([("Data", data), ("Featurizer", featurizer)])
    yield ""
    yield from _table(tables.stats_table(result))
    if errors := result.standard_errors:
        error = errors[result.estimator]
        yield text(
            f"From a sample. Standard errors reach {error.mean.max():.3f} for means and "
            f"{error.std.max():.3f} for stds."
        )
    if result.groups:
        yield ""
        yield from _table(tables.group_table(result))
    if result.files:
        folder, names = os.path.dirname(result.files[0]), map(os.path.basename, result.files)
        yield text(f"Wrote to {folder or '.'}: {', '.join(names)}")
        yield text(NEMO_CAVEAT, "yellow")


def compare_view(result: "CompareResult") -> View:
    counts = ", ".join(
        f"{difference:+} in {count:,}" for difference, count in result.frame_differences.items()
    )
    facts = [("Data", tables.rows_fact(result.rows)), ("Frames, b less a", f"{counts} utterances")]
    if row := result.worst_row:
        facts.append(("Worst row", f"{row.source}:{row.line}"))
    facts.append(
        ("Tolerance", "mean {mean:g}, max {max:g}, equal frame counts".format(**result.tolerance))
    )
    yield _facts(facts)
    if rows := [
        (name, str(a)[:40], str(b)[:40]) for name, (a, b) in result.differing_settings.items()
    ]:
        yield ""
        yield from _table(tables.Table(("<setting", "<a", "<b"), rows))
    yield ""
    yield text(f"{result}.", "bold" if result.passed else "bold red")


def report_view(result: "ReportResult") -> View:
    yield from padding_view(result.padding)
    yield ""
    yield from _table(tables.worst_table(result.pessimistic))
    yield ""
    yield from verdict_view(result)


def verdict_view(result: "ReportResult") -> View:
    yield text(result.verdict, "bold")
    yield from (text(f"- {change.splitlines()[0]}") for change in result.changes)
    yield from _wrote((result.output,))


def _facts(facts: tables.Facts) -> RichTable:
    grid = RichTable.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in facts:
        grid.add_row(text(name), text(value))
    return grid


def _table(table: tables.Table) -> View:
    shown = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in table.headings:
        if heading.startswith("<"):
            shown.add_column(heading[1:], overflow="fold")
        else:
            shown.add_column(heading, justify="right", no_wrap=True)
    for row in table.rows:
        shown.add_row(*map(text, row))
    yield shown
    if table.note:
        yield text(table.note, "dim")


def _wrote(files: tuple[str, ...]) -> View:
    if files:
        yield text(f"Wrote {', '.join(files)}")
