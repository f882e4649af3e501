"""The pictures of the report, of `tune` and of `stats`, as SVG."""

import math
from typing import TYPE_CHECKING

import numpy as np

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.pessimistic import WorstBatch
from asrdata.diagnostics.batches.run import Run
from asrdata.reports.charts import GREY, Axis, Chart
from asrdata.reports.views.elements import format_number
from asrdata.reports.views.run import FORMULAS
from asrdata.sampling.bins import Bins
from asrdata.sampling.criteria import CRITERIA
from asrdata.sampling.pool import Counts, Seconds

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.tune import TuneResult
    from asrdata.diagnostics.stats.result import StatsResult

_BLUE, _DARK_BLUE, _ORANGE, _RED = "#2f6db3", "#0c3c78", "#e08a1e", "#c0342b"
_HALF, _WIDE, _TALL = (530, 320), (1080, 250), (1080, 360)  # pixels
_MARGIN = 1.05


def plot_durations(seconds: Seconds, bins: Bins) -> bytes:
    counts, edges = np.histogram(seconds, 70, (0, seconds.max()))
    bin_edges = sorted({edge for edge in bins.seconds.tolist() if math.isfinite(edge)})
    chart = Chart(
        _HALF,
        _make_axis_from_zero("duration (s)", max([edges[-1], *bin_edges])),
        _make_axis_from_zero("utterances", counts.max(), is_whole=True),
    )
    chart.add_bars(edges[:-1], edges[1:], counts, _BLUE)
    if bin_edges:
        chart.add_verticals(bin_edges, _ORANGE, "bin edges")
    return chart.render()


def plot_duration_against_tokens(seconds: Seconds, tokens: Counts) -> bytes:
    # Every row is drawn: a sample would hide the very outliers that this is for.
    counts, second_edges, token_edges = np.histogram2d(
        seconds, tokens, (110, 70), [(0, seconds.max()), (0, tokens.max() + 1)]
    )
    chart = Chart(
        _HALF,
        _make_axis_from_zero("duration (s)", second_edges[-1]),
        _make_axis_from_zero("tokens", token_edges[-1], is_whole=True),
    )
    chart.add_density(second_edges, token_edges, counts, _DARK_BLUE)
    return chart.render()


def plot_padding_by_bucket(result: PaddingResult) -> bytes:
    buckets = np.array([bucket.bucket for bucket in result.buckets])
    audio = [bucket.audio for bucket in result.buckets]
    tokens = [bucket.tokens for bucket in result.buckets]
    chart = Chart(
        _WIDE,
        Axis("bucket", buckets.min() - 0.7, buckets.max() + 0.7, is_whole=True),
        _make_share_axis("padding", max(*audio, *tokens)),
    )
    chart.add_bars(buckets - 0.4, buckets, audio, _BLUE, "audio")
    chart.add_bars(buckets, buckets + 0.4, tokens, _ORANGE, "tokens")
    return chart.render()


def plot_cost_per_step(run: Run, criterion: str, worst: WorstBatch) -> bytes:
    """Plot a criterion for every batch of the epoch in which its worst one occurs."""
    config = run.config
    steps, values = np.zeros(0, np.int64), np.zeros(0)
    for piece in run.schedule.pieces(worst.epoch):
        costs = CRITERIA[criterion](run.schedule.measure(piece, worst.epoch))
        steps, values = np.append(steps, piece.steps), np.append(values, costs)
    has_budget = criterion == "padded_duration" and not config.quadratic_duration
    budget = config.batch_duration if has_budget else None
    last_step = max(steps.max(initial=1), worst.step)
    highest = max(values.max(initial=worst.value), budget or 0)
    chart = Chart(
        _WIDE,
        Axis(f"step of epoch {worst.epoch}", -0.02 * last_step, 1.02 * last_step, is_whole=True),
        _make_axis_from_zero(FORMULAS[criterion], _MARGIN * highest),
    )
    chart.add_dots(steps, values, _BLUE, diameter=5 if len(values) < 1000 else 2)
    label = f"worst: {format_number(worst.value)} at step {worst.step}, rank {worst.rank}"
    chart.add_ring(worst.step, worst.value, _RED, label)
    if budget:
        chart.add_horizontal(budget, _ORANGE, "budget")
    return chart.render()


def plot_trade_offs(result: "TuneResult") -> bytes:
    points = result.trade_offs
    counts = [point.num_buckets for point in points]
    fewest = min(point.steps for point in points)
    series = (
        ("audio padding", _BLUE, [point.audio or 0 for point in points]),
        ("token padding", _ORANGE, [point.tokens or 0 for point in points]),
        ("mates", _RED, [point.mates or 0 for point in points]),
        (f"steps beyond {fewest:,}", GREY, [point.steps / fewest - 1 for point in points]),
    )
    shown = [*counts, result.recommended_buckets]
    chart = Chart(
        (760, 380),
        Axis("buckets", min(shown) / 1.2, max(shown) * 1.2, log_ticks=counts),
        _make_share_axis("share", max(max(shares) for _, _, shares in series)),
    )
    for label, color, shares in series:
        chart.add_line(counts, shares, color, label)
        chart.add_dots(counts, shares, color, diameter=8)
    chart.add_verticals(result.recommended_buckets, _DARK_BLUE, "recommended")
    return chart.render()


def plot_statistics(result: "StatsResult") -> bytes:
    colors = {"pooled": _BLUE, "utterance": _ORANGE}
    estimates = {name: result.summary.estimate(name) for name in colors}
    bands = {name: (each.mean - each.std, each.mean + each.std) for name, each in estimates.items()}
    bounds = np.nan_to_num(list(bands.values()), posinf=0, neginf=0)
    margin = (_MARGIN - 1) * (np.ptp(bounds) or 1)
    bins = np.arange(bounds.shape[-1])
    chart = Chart(
        _TALL,
        Axis("bin", 0, max(1, bins[-1]), is_whole=True),
        Axis("mean ± one standard deviation", bounds.min() - margin, bounds.max() + margin),
    )
    for (name, color), (lows, highs) in zip(colors.items(), bounds, strict=True):
        chart.add_band(bins, lows, highs, color)
        chart.add_line(bins, estimates[name].mean, color, name)
    return chart.render()


def _make_axis_from_zero(title: str, largest: float, *, is_whole: bool = False) -> Axis:
    return Axis(title, 0, _MARGIN * float(largest or 1), is_whole=is_whole)


def _make_share_axis(title: str, largest: float) -> Axis:
    return Axis(title, 0, _MARGIN * max(largest, 0.01), lambda share: f"{100 * share:.6g}%")
