"""The tables that only the page has."""

from collections.abc import Callable

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.tuning_preview import TuningPreview
from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.diagnostics.verdict.memory import SavedOom
from asrdata.reports.views.elements import TextTable, format_share
from asrdata.reports.views.run import FORMULAS, SHAPE_LEGEND

_TUNED_FIGURES: dict[str, Callable[[PaddingResult], str]] = {
    "Audio padding": lambda padding: format_share(padding.audio),
    "Token padding": lambda padding: format_share(padding.tokens),
    "Largest padded batch": lambda padding: f"{padding.largest_padded_seconds:,.0f} s",
    "Steps per rank": lambda padding: f"{padding.steps:,}",
    "Rows not drawn": lambda padding: f"{padding.dropped.rows:,}",
    "Batch mates that meet again": lambda padding: format_share(padding.mates) or "–",
}


def tabulate_tuning(tuning: TuningPreview) -> TextTable:
    rows = [
        (name, show(tuning.before), show(tuning.after)) for name, show in _TUNED_FIGURES.items()
    ]
    return TextTable(("<in one pass over the rows", "now", "tuned"), rows)


def tabulate_tried_batches(oom: SavedOom) -> TextTable:
    rows = [
        (
            ", ".join(FORMULAS.get(name, name) for name in batch.names),
            f"{batch.size:,}",
            f"{batch.longest_seconds:,.2f}",
            f"{batch.longest_tokens:,}",
            "–" if batch.peak_bytes is None else format_bytes(batch.peak_bytes),
            batch.verdict,
        )
        for batch in oom.batches
    ]
    return TextTable(("<worst by", "B", "T", "U", "peak", "<verdict"), rows, SHAPE_LEGEND)
