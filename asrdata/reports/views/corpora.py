"""The results of `prepare`, and of preparing for icefall."""

from typing import TYPE_CHECKING

from asrdata.reports.views.elements import TextTable, View, render_table

if TYPE_CHECKING:
    from asrdata.corpora.part_writer import PreparedPart
    from asrdata.corpora.steps import StepRecord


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
    yield from render_table(TextTable(headings, rows))


def render_steps(steps: "tuple[StepRecord, ...]") -> View:
    rows = [
        (step.files[0], f"{step.rows:,}", "up to date" if step.up_to_date else "") for step in steps
    ]
    yield from render_table(TextTable(("<file", "rows", "<"), rows))
