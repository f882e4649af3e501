"""The report's pictures, as SVG."""

import io

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter, StrMethodFormatter

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.pessimistic import WorstBatch
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.batches.tune import TuneResult
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.reports.views.elements import format_number
from asrdata.reports.views.run import FORMULAS
from asrdata.sampling.bins import Bins
from asrdata.sampling.criteria import CRITERIA
from asrdata.sampling.pool import Counts, Seconds

_BLUE, _ORANGE, _RED, _GREY = "#2f6db3", "#e08a1e", "#c0342b", "#66707c"
_HALF, _WIDE = (5.4, 3.2), (11.0, 2.5)  # inches
_MAX_POINTS = 200_000


def plot_durations(seconds: Seconds, bins: Bins) -> bytes:
    axes = _make_axes(_HALF, "duration (s)", "utterances")
    axes.hist(seconds, bins=70, range=(0, seconds.max()), color=_BLUE)
    for position, edge in enumerate(np.unique(bins.seconds)):
        axes.axvline(edge, color=_ORANGE, linewidth=0.7, label=None if position else "bin edges")
    if bins:
        axes.legend(loc="best", framealpha=0.9)
    return _render_svg(axes)


def plot_duration_against_tokens(seconds: Seconds, tokens: Counts) -> bytes:
    axes = _make_axes(_HALF, "duration (s)", "tokens")
    # Every row is drawn: a sample would hide the very outliers that this is for.
    shades = LinearSegmentedColormap.from_list("density", ["#7fa8d6", "#0c2c52"])
    counts, *edges = np.histogram2d(
        seconds, tokens, (110, 70), [(0, seconds.max()), (0, tokens.max() + 1)]
    )
    density = np.ma.masked_equal(counts.T, 0)
    axes.pcolormesh(*edges, np.ma.log(density), cmap=shades, rasterized=True)
    axes.margins(0.03)
    axes.use_sticky_edges = False
    return _render_svg(axes)


def plot_padding_by_bucket(result: PaddingResult) -> bytes:
    axes = _make_axes(_WIDE, "bucket", "padding")
    buckets = np.array([bucket.bucket for bucket in result.buckets])
    axes.bar(
        buckets - 0.2, [bucket.audio for bucket in result.buckets], 0.4, color=_BLUE, label="audio"
    )
    axes.bar(
        buckets + 0.2,
        [bucket.tokens for bucket in result.buckets],
        0.4,
        color=_ORANGE,
        label="tokens",
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    axes.legend(frameon=False, ncols=2)
    return _render_svg(axes)


def plot_cost_per_step(run: Run, criterion: str, worst: WorstBatch) -> bytes:
    """Plot a criterion for every batch of the epoch in which its worst one occurs."""
    config = run.config
    steps, values = np.zeros(0, np.int64), np.zeros(0)
    for piece in run.schedule.pieces(worst.epoch):
        costs = CRITERIA[criterion](run.schedule.measure(piece, worst.epoch))
        steps, values = np.append(steps, piece.steps), np.append(values, costs)
    axes = _make_axes(_WIDE, f"step of epoch {worst.epoch}", FORMULAS[criterion])
    every = -(-len(values) // _MAX_POINTS)
    size = 5 if len(values) < 1000 else 2
    axes.plot(steps[::every], values[::every], ".", color=_BLUE, markersize=size, rasterized=True)
    label = f"worst: {format_number(worst.value)} at step {worst.step}, rank {worst.rank}"
    axes.plot(
        worst.step, worst.value, "o", color=_RED, markerfacecolor="none", markersize=10, label=label
    )
    if criterion == "padded_duration" and config.batch_duration and not config.quadratic_duration:
        axes.axhline(config.batch_duration, color=_ORANGE, linewidth=1, label="budget")
    axes.set_ylim(0, 1.1 * max(axes.get_ylim()[1], 1e-9))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.legend(frameon=False, ncols=2, loc="lower right", bbox_to_anchor=(1, 0.97))
    return _render_svg(axes)


def plot_trade_offs(result: TuneResult) -> bytes:
    points = result.trade_offs
    counts = [point.num_buckets for point in points]
    axes = _make_axes((7.0, 3.8), "buckets", "share")
    series = (
        ("audio", "audio padding", _BLUE),
        ("tokens", "token padding", _ORANGE),
        ("mates", "mates", _RED),
    )
    for name, label, color in series:
        axes.plot(
            counts, [getattr(point, name) or 0 for point in points], "o-", color=color, label=label
        )
    fewest = min(point.steps for point in points)
    extra = [point.steps / fewest - 1 for point in points]
    axes.plot(counts, extra, "o-", color=_GREY, label=f"steps beyond {fewest:,}")
    axes.axvline(result.recommended_buckets, color=_GREY, linestyle=":", label="recommended")
    axes.set_xscale("log")
    axes.set_xticks(counts, map(str, counts))
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(PercentFormatter(1.0))
    axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _render_svg(axes)


def plot_statistics(result: StatsResult) -> bytes:
    axes = _make_axes((11.0, 3.6), "bin", "mean, with a band of one standard deviation")
    for name, color in ("pooled", _BLUE), ("utterance", _ORANGE):
        estimate = result.summary.estimate(name)
        axes.plot(estimate.mean, color=color, label=name)
        axes.fill_between(
            range(len(estimate.mean)),
            estimate.mean - estimate.std,
            estimate.mean + estimate.std,
            color=color,
            alpha=0.18,
        )
    axes.legend(frameon=False)
    return _render_svg(axes)


def _make_axes(inches: tuple[float, float], across: str, up: str) -> Axes:
    # Without pyplot, so that the caller's back end and open figures stay as they are.
    axes = Figure(figsize=inches, layout="constrained", dpi=150).subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)
    axes.tick_params(colors=_GREY)
    return axes


def _render_svg(axes: Axes) -> bytes:
    content = io.BytesIO()
    figure = axes.figure
    assert isinstance(figure, Figure)
    with matplotlib.rc_context({"svg.hashsalt": "asrdata"}):  # Equal plots get equal bytes.
        FigureCanvasSVG(figure).print_figure(content, format="svg", metadata={"Date": None})
    return content.getvalue()
