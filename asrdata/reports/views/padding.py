"""The result of `padding`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from asrdata.errors import counted
from asrdata.reports.views.elements import (
    FactList,
    Facts,
    TextTable,
    View,
    make_text,
    render_table,
)
from asrdata.reports.views.exposure import shows_exposure, tabulate_exposure
from asrdata.reports.views.run import list_run_facts

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.padding import Coverage, PaddingResult


def render_padding(result: "PaddingResult") -> View:
    yield FactList(
        [
            *list_run_facts(result.rows, result.settings),
            ("", ""),
            *list_padding_facts(result),
        ]
    )
    if len(result.buckets) > 1:
        yield ""
        yield from render_table(tabulate_buckets(result))
    if shows_exposure(result):
        yield ""
        yield from render_table(tabulate_exposure(result))
    if not result.passed:
        yield make_text(
            f"Failed: audio padding {result.audio:.2%} is above {result.max_padding:.2%}.",
            "bold red",
        )


def list_padding_facts(result: "PaddingResult") -> Facts:
    steps = f"{result.steps:,} per rank in epoch 0"
    if len(result.steps_by_epoch) > 1:
        steps += f"; at least {result.limit_train_batches:,} in every epoch"
    if result.settings.live_library != "lhotse":
        steps += " (for limit_train_batches)"
    facts = [
        ("Audio padding", f"{result.audio:.2%}"),
        ("Token padding", f"{result.tokens:.2%}"),
        ("Steps", steps),
        ("Batch size", _format_quantiles(result.batch_size, ",.0f")),
    ]
    if result.budget_use:
        over = f"{result.over_budget:.1%} of batches are over"
        facts.append(("Budget use", f"{_format_quantiles(result.budget_use, '.0%')}; {over}"))
    if result.settings.sampler.world_size > 1:
        facts.append(("Waiting", f"{result.waiting:.1%} of the ranks' time, for the slowest"))
    if result.underfilled_batches is not None:
        facts.append(("Under-filled", f"{counted(result.underfilled_batches, 'batch')} in epoch 0"))
    mates = ""
    if result.mates is not None:
        mates = f"{result.mates:.1%} of batch mates meet again next epoch; "
    correlation = round(result.order_correlation, 2) or 0.0  # and never -0.00
    return [
        *facts,
        ("Dropped", _describe_coverage(result.dropped)),
        ("Duplicated", _describe_coverage(result.duplicated)),
        ("Randomness", f"{mates}correlation with manifest order {correlation:.2f}"),
    ]


def tabulate_buckets(result: "PaddingResult") -> TextTable:
    headings = (
        "bucket",
        "edge",
        "seconds",
        "utterances",
        "batches",
        "mean B",
        "max B",
        "audio",
        "tokens",
    )
    rows = [
        (
            str(bucket.bucket),
            _format_edge(bucket.edge),
            f"{bucket.shortest_seconds:.2f}–{bucket.longest_seconds:.2f}",
            f"{bucket.utterances:,}",
            f"{bucket.batches:,}",
            f"{bucket.mean_size:.1f}",
            f"{bucket.max_size:,}",
            f"{bucket.audio:.1%}",
            f"{bucket.tokens:.1%}",
        )
        for bucket in result.buckets
    ]
    note = "Audio and tokens are the shares that are padding. B is the number of rows in a batch."
    return TextTable(headings, rows, note)


def _format_quantiles(values: Mapping[str, float], form: str) -> str:
    return ", ".join(f"{name} {value:{form}}" for name, value in values.items())


def _describe_coverage(coverage: "Coverage") -> str:
    if not coverage.rows:
        most = max(coverage.by_epoch)
        return f"none in epoch 0, up to {counted(most, 'row')} later" if most else "none"
    more = ", ..." if coverage.rows > 3 else ""
    return f"{counted(coverage.rows, 'row')} in epoch 0 ({', '.join(coverage.first_ids[:3])}{more})"


def _format_edge(edge: float | tuple[float, float] | None) -> str:
    if isinstance(edge, tuple):
        return f"{edge[0]:g} s, {edge[1]:g}"
    return "–" if edge is None else f"{edge:.2f}"
