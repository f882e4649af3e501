"""Tables for the results that a terminal shows only as lines."""

from typing import TYPE_CHECKING

from asrdata.data.ledger import RowCounts
from asrdata.reports.views.check import render_check
from asrdata.reports.views.elements import (
    FactList,
    TextTable,
    View,
    make_text,
    render_table,
)
from asrdata.reports.views.report import render_report

if TYPE_CHECKING:
    from asrdata.api.cache import CacheResult
    from asrdata.api.demo import DemoResult
    from asrdata.diagnostics.check.result import CheckResult
    from asrdata.reports.result import ReportResult


def render_check_with_counts(result: "CheckResult") -> View:
    yield from render_table(_tabulate_kinds(result))
    yield from render_check(result)


def render_report_with_counts(result: "ReportResult") -> View:
    if result.padding is None:  # There are no facts about the run, so the rows are all there is.
        yield from render_table(_tabulate_kinds(result.check))
    yield from render_report(result)


def _tabulate_kinds(result: "CheckResult") -> TextTable:
    rows = [("usable", "", f"{result.usable:,}", f"{result.hours:,.2f}")]
    rows += [
        (group.kind, group.severity, f"{group.rows:,}", f"{group.hours:,.2f}")
        for group in result.groups
    ]
    return TextTable(("<kind", "<severity", "rows", "hours"), rows)


def render_written_rows(counts: RowCounts) -> View:
    rows = [("written", f"{counts.utterances:,}", f"{counts.hours:,.2f}")]
    rows += [
        (f"left out: {kind}", f"{tally.rows:,}", f"{tally.hours:,.2f}")
        for kind, tally in counts.left_out.items()
    ]
    yield from render_table(TextTable(("<", "rows", "hours"), rows))


def render_cache(result: "CacheResult") -> View:
    yield FactList(
        [
            ("Folder", result.folder),
            ("Entries", f"{result.entries:,}"),
            ("Size", format_megabytes(result.size_bytes)),
            ("Limit", format_megabytes(result.max_bytes)),
            ("Freed", format_megabytes(result.freed_bytes)),
        ]
    )


def render_demo_steps(result: "DemoResult") -> View:
    steps = {
        "prepare": result.prepare,
        "convert": result.convert,
        "pessimistic": result.pessimistic,
        "tune": result.tune,
        "oom": result.oom,
        "stats": result.stats,
        "report": result.report,
    }
    yield FactList([(name, str(step)) for name, step in steps.items()])
    yield make_text("Each step is an attribute of this result, with its own tables.", "dim")


def format_megabytes(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f} MB"
