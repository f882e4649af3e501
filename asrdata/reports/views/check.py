"""The result of `check`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from asrdata.data.ledger import LISTED
from asrdata.errors import counted
from asrdata.reports.views.elements import View, make_text, render_written_files

if TYPE_CHECKING:
    from asrdata.diagnostics.check.plan import Gap
    from asrdata.diagnostics.check.result import CheckResult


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
    yield from render_gaps(result.unchecked)
    audio = {"none": "not opened", "headers": "headers read", "decode": "decoded"}
    yield make_text(f"{result}. Audio: {audio[result.settings['audio']]}.", "bold")
    yield from render_written_files(result.files)


def render_gaps(gaps: Sequence["Gap"]) -> View:
    """Say what was not checked: with its reason if the run depends on it, or else in brief."""
    yield from (make_text(str(gap), "yellow") for gap in gaps if gap.is_essential)
    if subjects := [gap.subject for gap in gaps if not gap.is_essential]:
        yield make_text(f"Not checked: {', '.join(subjects)}.", "dim")
