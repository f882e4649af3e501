"""The result of `report`, for the terminal."""

from typing import TYPE_CHECKING

from asrdata.reports.views.check import render_gaps
from asrdata.reports.views.elements import (
    View,
    make_text,
    render_table,
    render_written_files,
)
from asrdata.reports.views.padding import render_padding
from asrdata.reports.views.pessimistic import tabulate_worst_batches

if TYPE_CHECKING:
    from asrdata.reports.verdict import ReportResult


def render_report(result: "ReportResult") -> View:
    yield from render_padding(result.padding)
    yield ""
    yield from render_table(tabulate_worst_batches(result.pessimistic))
    yield ""
    yield from render_verdict(result)


def render_verdict(result: "ReportResult") -> View:
    yield make_text(result.verdict, "bold")
    yield from (make_text(f"- {change.splitlines()[0]}") for change in result.changes)
    yield from render_gaps(result.unchecked)
    yield from render_written_files((result.output,))
