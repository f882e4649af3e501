"""The pictures of the report, of `tune` and of `stats`, as SVG."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.batches.pessimistic import WorstBatch
from asrdata.diagnostics.batches.run import Run
from asrdata.errors import counted
from asrdata.reports.charts import BLUE, DARK_BLUE, GREY, ORANGE, RED, Axis, Chart
from asrdata.reports.views.elements import format_number
from asrdata.reports.views.run import FORMULAS
from asrdata.sampling.bins import Bins
from asrdata.sampling.criteria import CRITERIA
from asrdata.sampling.epoch import Integers, cut_epoch
from asrdata.sampling.pool import Counts, Seconds, slice_rows

if TYPE_CHECKING:
    from asrdata.diagnostics.batches.tune import TuneResult
    from asrdata.diagnostics.stats.result import StatsResult

Size = tuple[int, int]  # pixels

HALF, _THIRD, _WIDE, _TALL = (500, 290), (340, 220), (1080, 250), (1080, 360)
_MARGIN = 1.05
_MOST_BARS = 60
_DENSITY_COLUMNS, _DENSITY_ROWS = 100, 56
_SAMPLED_VALUES = 100_000


@dataclass(frozen=True)
class StepCosts:
    """Some criteria of every batch of one epoch."""

    steps: Integers
    values: dict[str, NDArray[Any]]


def find_axis_end(values: NDArray[Any]) -> float:
    """Find the largest value that is not so far out as to squeeze the rest into a corner."""
    sample = values[:: max(1, len(values) // _SAMPLED_VALUES)]
    positive = sample[sample > 0]
    if not len(positive):
        return float(values.max(initial=0))
    most, nearly_all = np.quantile(positive, [0.9, 0.98], method="lower").tolist()
    # The first bound is for outliers that are many, such as a source in milliseconds.
    reach = min(10 * most, 2 * nearly_all)
    return float(values.max(initial=0, where=values <= reach))


def plot_durations(seconds: Seconds, bins: Bins) -> bytes:
    end = find_axis_end(seconds)
    bars = int(np.clip(2 * np.sqrt(len(seconds)), 20, _MOST_BARS))
    counts, edges = np.histogram(seconds, bars, (0, end or 1))
    chart = Chart(
        HALF,
        _make_axis_from_zero("duration (s)", end),
        _make_axis_from_zero("rows", counts.max(), is_whole=True),
    )
    chart.add_bars(edges[:-1], edges[1:], counts, BLUE)
    if len(bin_edges := bins.seconds[bins.seconds <= _MARGIN * end]):
        chart.add_notches(bin_edges, ORANGE, "bin edges")
    if beyond := len(seconds) - int(counts.sum()):
        chart.add_remark(f"{counted(beyond, 'row')} beyond, up to {seconds.max():,.1f} s →", RED)
    return chart.render()


def plot_duration_against_tokens(seconds: Seconds, tokens: Counts) -> bytes:
    last_second, last_token = find_axis_end(seconds) or 1, int(find_axis_end(tokens))
    # A cell holds whole numbers of tokens, or the picture would be striped.
    cell_seconds, cell_tokens = last_second / _DENSITY_COLUMNS, last_token // _DENSITY_ROWS + 1
    shape = _DENSITY_COLUMNS, last_token // cell_tokens + 1
    counts = np.zeros(shape)
    # Every row is counted: a sample would hide the very strays that this is for.
    for part in slice_rows(len(seconds)):
        is_shown = (seconds[part] <= last_second) & (tokens[part] <= last_token)
        columns = (seconds[part][is_shown] / cell_seconds).astype(np.intp)
        cells = columns.clip(max=shape[0] - 1) * shape[1] + tokens[part][is_shown] // cell_tokens
        counts += np.bincount(cells, minlength=counts.size).reshape(shape)
    second_edges = cell_seconds * np.arange(shape[0] + 1.0)
    token_edges = cell_tokens * np.arange(shape[1] + 1.0)
    chart = Chart(
        HALF,
        _make_axis_from_zero("duration (s)", last_second),
        _make_axis_from_zero("tokens", token_edges[-1], is_whole=True),
    )
    chart.add_density(second_edges, token_edges, counts, DARK_BLUE)
    if beyond := len(seconds) - int(counts.sum()):
        chart.add_remark(f"{counted(beyond, 'row')} beyond the axes", RED)
    return chart.render()


def plot_padding_by_bucket(result: PaddingResult, size: Size = _WIDE) -> bytes:
    buckets = np.array([bucket.bucket for bucket in result.buckets])
    audio = [bucket.audio for bucket in result.buckets]
    tokens = [bucket.tokens for bucket in result.buckets]
    chart = Chart(
        size,
        Axis("bucket", buckets.min() - 0.7, buckets.max() + 0.7, is_whole=True),
        _make_share_axis("padding", max(*audio, *tokens)),
    )
    chart.add_bars(buckets - 0.4, buckets, audio, BLUE, "audio")
    chart.add_bars(buckets, buckets + 0.4, tokens, ORANGE, "tokens")
    return chart.render()


def measure_step_costs(run: Run, epoch: int, criteria: Iterable[str]) -> StepCosts:
    """Draw an epoch once, and evaluate the criteria for each of its batches."""
    pieces = run.schedule.pieces(epoch)
    if not run.is_whole_epoch(epoch):
        pieces = cut_epoch(pieces, run.last_epoch_steps)
    steps = []
    values: dict[str, list[NDArray[Any]]] = {name: [] for name in criteria}
    for piece in pieces:
        shapes = run.schedule.measure(piece, epoch)
        steps.append(piece.steps)
        for name, parts in values.items():
            parts.append(CRITERIA[name](shapes))
    joined = {name: np.concatenate(parts) for name, parts in values.items()}
    return StepCosts(np.concatenate(steps), joined)


def plot_cost_per_step(
    run: Run, criterion: str, worst: WorstBatch, costs: StepCosts | None = None
) -> bytes:
    """Plot a criterion for every batch of the epoch in which its worst one occurs.

    `costs` are those of that epoch, if they have been measured already.
    """
    costs = costs or measure_step_costs(run, worst.epoch, [criterion])
    steps, values = costs.steps, costs.values[criterion]
    has_budget = criterion == "padded_duration" and not run.config.quadratic_duration
    budget = run.config.batch_duration if has_budget else None
    last_step = max(steps.max(initial=1), worst.step)
    end = max(find_axis_end(values), budget or 0)
    chart = Chart(
        _THIRD,
        Axis(f"step of epoch {worst.epoch}", -0.03 * last_step, 1.03 * last_step, is_whole=True),
        _make_axis_from_zero(FORMULAS[criterion], _MARGIN * end),
    )
    if budget:
        chart.add_horizontal(budget, ORANGE, "budget")
    is_shown = values <= end
    chart.add_dots(steps[is_shown], values[is_shown], BLUE, diameter=4 if len(values) < 1000 else 2)
    value = format_number(round(worst.value) if worst.value >= 100 else worst.value)
    if is_shown.all():
        chart.add_ring(worst.step, min(worst.value, end), RED)
        chart.add_remark(f"worst: {value}", RED)
    else:
        chart.add_arrows_up(steps[~is_shown], RED)
        chart.add_remark(f"{np.count_nonzero(~is_shown):,} above, up to {value}", RED)
    return chart.render()


def plot_trade_offs(result: "TuneResult") -> bytes:
    points = result.trade_offs
    counts = [point.num_buckets for point in points]
    # Dropping rows saves steps too, so the steps are compared for the rows that are kept.
    rows = result.after.rows.utterances
    steps_per_row = np.array([point.steps / max(rows - point.dropped, 1) for point in points])
    more_steps = steps_per_row / steps_per_row.min() - 1
    steps_label = "more steps per row" + (" (up to 100%)" if more_steps.max() > 1 else "")
    series = (
        ("audio padding", BLUE, [point.audio or 0 for point in points]),
        ("token padding", ORANGE, [point.tokens or 0 for point in points]),
        ("mates", RED, [point.mates or 0 for point in points]),
        (steps_label, GREY, np.minimum(more_steps, 1).tolist()),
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
    chart.add_verticals(result.recommended_buckets, DARK_BLUE, "recommended")
    return chart.render()


def plot_statistics(result: "StatsResult", size: Size = _TALL) -> bytes:
    colors = {"pooled": BLUE, "utterance": ORANGE}
    estimates = {name: result.summary.estimate(name) for name in colors}
    bands = {name: (each.mean - each.std, each.mean + each.std) for name, each in estimates.items()}
    bounds = np.nan_to_num(list(bands.values()), posinf=0, neginf=0)
    margin = (_MARGIN - 1) * (np.ptp(bounds) or 1)
    bins = np.arange(bounds.shape[-1])
    chart = Chart(
        size,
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
