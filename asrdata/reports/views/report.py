"""The result of `report`, for the terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from asrdata.diagnostics.batches.grouping import BY_SOURCE
from asrdata.errors import counted
from asrdata.reports.views.check import render_gaps
from asrdata.reports.views.elements import (
    FactList,
    Facts,
    View,
    make_text,
    render_table,
    render_written_files,
)
from asrdata.reports.views.exposure import tabulate_exposure
from asrdata.reports.views.run import list_run_facts

if TYPE_CHECKING:
    from asrdata.diagnostics.verdict.cause import Cause
    from asrdata.reports.result import ReportResult

_LISTED_ROWS = 3
_LONG_FIX_CHARACTERS = 160
_INDENT = "   "


def render_report(result: "ReportResult") -> View:
    if facts := _list_report_facts(result):
        yield FactList(facts)
        yield ""
    if result.padding and result.padding.exposure_by != BY_SOURCE:  # The user has asked for it.
        yield from render_table(tabulate_exposure(result.padding))
        yield ""
    yield from render_verdict(result)


def render_verdict(result: "ReportResult") -> View:
    yield make_text(result.verdict, "bold")
    for number, cause in enumerate(result.causes, 1):
        yield ""
        yield from _render_cause(number, cause, refer_to_earlier_fix(cause, result.causes))
    yield ""
    yield from render_gaps(result.unchecked)
    yield from render_written_files((result.output,))


def _list_report_facts(result: "ReportResult") -> Facts:
    facts = []
    if result.padding and result.pessimistic:
        padding, largest = result.padding, result.pessimistic.batches["padded_duration"]
        batches = (
            f"{counted(padding.steps, 'step')} per epoch and rank; {padding.audio:.1%} of the "
            f"audio is padding; the largest is {largest.size:,} × {largest.longest_seconds:,.1f} s"
        )
        has_cut_rows = any(group.kind == "too_long" for group in result.check.groups)
        if has_cut_rows and largest.longest_seconds > (padding.settings.sampler.pad_duration or 0):
            batches += " before Whisper cuts it"
        facts += [*list_run_facts(padding.rows, padding.settings), ("Batches", batches)]
    if result.oom and result.oom.applies:
        facts.append(("Memory", result.oom.summary))
    return facts


def refer_to_earlier_fix(cause: "Cause", causes: Sequence["Cause"]) -> str | None:
    """Say how a long fix differs from one above it, so that a launch line is not repeated."""
    if cause.fix is None or len(cause.fix) <= _LONG_FIX_CHARACTERS:
        return None
    for number, earlier in enumerate(causes[: causes.index(cause)], 1):
        if cause.fix == earlier.fix:
            return f"the command of cause {number}"
        if earlier.fix and cause.fix.startswith(f"{earlier.fix} "):
            added = cause.fix.removeprefix(earlier.fix).lstrip()
            return f"the command of cause {number}, followed by {added}"
    return None


def _render_cause(number: int, cause: "Cause", reference: str | None) -> View:
    style = "bold red" if cause.blocks else "bold yellow"
    yield make_text(f"{number}. {cause.title}", style)
    listed = cause.blamed[:_LISTED_ROWS]
    yield from (make_text(f"{_INDENT}{blame}") for blame in listed)
    if cause.rows > len(listed):
        yield make_text(f"{_INDENT}... and {cause.rows - len(listed):,} more")
    yield from (make_text(_INDENT + text) for text in (cause.evidence, cause.advice) if text)
    if cause.fix:
        yield make_text(f"{_INDENT}Fix:    {reference or cause.fix}", "cyan")
    if cause.effect:
        yield make_text(f"{_INDENT}Effect: {cause.effect}")
