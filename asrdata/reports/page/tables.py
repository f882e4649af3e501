"""The tables and lists that only the page has."""

from collections import defaultdict
from collections.abc import Callable

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.tuning_preview import TuningPreview
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.describe.alphabet import Character, Script
from asrdata.diagnostics.describe.result import DescribeResult
from asrdata.diagnostics.oom.probes import format_bytes
from asrdata.diagnostics.verdict.memory import SavedOom
from asrdata.errors import counted
from asrdata.reports.views.describe import list_facts
from asrdata.reports.views.elements import Facts, TextTable, format_share
from asrdata.reports.views.run import FORMULAS, SHAPE_LEGEND

_MOST_RATES = 6
_MOST_SCRIPTS = 30
_MOST_OF_A_SCRIPT, _MOST_OF_MANY_SCRIPTS, _FEW_SCRIPTS = 64, 12, 8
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


def list_contents(description: DescribeResult, check: CheckResult) -> Facts:
    """List the description's facts, with the sample rates that the check found in the audio."""
    facts = dict(list_facts(description))
    breakdowns = {
        "Speakers": description.speakers,
        "Languages": description.languages,
        "Sample rates": description.sample_rates,
        "Channels": description.channels,
    }
    if check.sample_rates and check.settings["audio"] != "none":
        rates = sorted(check.sample_rates, key=lambda pair: -pair[1])
        parts = [f"{hz} Hz in {counted(rows, 'row')}" for hz, rows in rates[:_MOST_RATES]]
        if len(rates) > _MOST_RATES:
            parts.append(f"{len(rates) - _MOST_RATES:,} more")
        facts["Sample rates"] = "; ".join(parts)
        if check.usable < check.rows:
            facts["Sample rates"] += " (of the usable rows)"
        del breakdowns["Sample rates"]
    if unstated := [name for name, breakdown in breakdowns.items() if not breakdown.groups]:
        facts["Not stated"] = ", ".join(unstated).lower()
    return [(name, value) for name, value in facts.items() if name not in unstated]


def group_alphabet(description: DescribeResult) -> list[tuple[Script, list[Character]]]:
    """Give the main scripts, each with its commonest characters."""
    by_script = defaultdict(list)
    for character in description.alphabet:
        by_script[character.script].append(character)
    scripts = description.scripts[:_MOST_SCRIPTS]
    most = _MOST_OF_A_SCRIPT if len(scripts) <= _FEW_SCRIPTS else _MOST_OF_MANY_SCRIPTS
    return [(script, by_script[script.name][:most]) for script in scripts]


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
