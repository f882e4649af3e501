"""The worst batches as pictures: one bar for each row, with the padding behind it."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from asrdata.data.table import Origin
from asrdata.diagnostics.batches.pessimistic import PessimisticResult, WorstBatch
from asrdata.diagnostics.batches.run import Run
from asrdata.reports import plots
from asrdata.reports.views.run import FORMULAS
from asrdata.sampling.epoch import Epoch, make_bounds
from asrdata.sampling.pool import Counts, Seconds
from asrdata.sampling.shapes import measure_batches

MOST_BARS = 96
_MOST_SPACED_BARS = 32  # Thinner bars touch, since gaps between them would flicker.
_STANDS_OUT = 2.0  # times the median of its batch
_PLOTTED_BY_STEP = ("padded_duration", "padded_attention", "padded_lattice")


@dataclass(frozen=True)
class Culprit:
    """The row of a batch that has the most seconds, or the most tokens."""

    row: int  # of the pool
    origin: Origin
    length: float
    sets_shape: bool  # whether the batch is padded to it, in a shape by which it is the worst


@dataclass(frozen=True)
class Bars:
    """One padded tensor of a batch. The paths are SVG's, in a box of 1,000 by 1,000."""

    padded: str
    filled: str
    longest: str  # the bar of the culprit, if that is far longer than the rest
    padding: float  # as a share of the tensor
    median: float  # of the cuts' lengths
    culprit: Culprit


@dataclass(frozen=True)
class DrawnBatch:
    batch: WorstBatch
    formulas: list[str]  # of all the criteria by which it is the worst, in the order of FORMULAS
    audio: Bars
    tokens: Bars


def draw_worst_batches(result: PessimisticResult, run: Run) -> list[DrawnBatch]:
    """Draw each batch once, however many of the padded shapes it is the worst by."""
    criteria_by_place = defaultdict(list)
    for name in FORMULAS:
        batch = result.batches[name]
        criteria_by_place[batch.epoch, batch.step, batch.rank].append(name)
    return [
        _draw_batch(result.batches[names[0]], [FORMULAS[name] for name in names], run)
        for names in criteria_by_place.values()
    ]


def plot_costs(result: PessimisticResult, run: Run) -> dict[str, bytes]:
    """Plot the cost of each step by a few criteria, and draw no epoch twice for that."""
    worst = {name: result.batches[name] for name in _PLOTTED_BY_STEP}
    epochs = sorted({batch.epoch for batch in worst.values()})
    costs = {epoch: plots.measure_step_costs(run, epoch, worst) for epoch in epochs}
    return {
        name: plots.plot_cost_per_step(run, name, batch, costs[batch.epoch])
        for name, batch in worst.items()
    }


def _draw_batch(batch: WorstBatch, formulas: list[str], run: Run) -> DrawnBatch:
    rows = batch._rows
    piece = Epoch(rows, make_bounds([len(rows)]), np.array([batch.step]), np.array([batch.rank]))
    loaded = run.schedule.load(piece, batch.epoch)
    seconds, tokens = loaded.measure_cuts(0)
    shapes = measure_batches(*loaded)

    def find_culprit(
        column: Seconds | Counts, origin: Origin, axis: str, is_widest: bool
    ) -> Culprit:
        row = int(rows[column[rows].argmax()])
        matters = any(axis in formula for formula in formulas)
        sets_shape = is_widest and matters and not run.reshapes_batches
        return Culprit(row, origin, float(column[row]), sets_shape)

    # With fixed padding, no row sets the width.
    fills_width = bool(np.isclose(seconds[0], batch.longest_seconds))
    of_audio = find_culprit(run.pool.seconds, batch.longest_row, "T", fills_width)
    of_text = find_culprit(run.pool.tokens, batch.longest_transcript_row, "U", tokens.any().item())
    return DrawnBatch(
        batch,
        formulas,
        audio=_draw_bars(seconds, batch.longest_seconds, shapes.total_seconds.item(), of_audio),
        tokens=_draw_bars(tokens, batch.longest_tokens, shapes.total_tokens.item(), of_text),
    )


def _draw_bars(lengths: Seconds, width: float, total: float, culprit: Culprit) -> Bars:
    """Draw lengths that are padded to `width`. `total` is their sum without any gaps in them."""
    ordered = np.sort(lengths)[::-1]
    # A larger batch is shown by cuts at even steps from its longest to its shortest.
    chosen = np.linspace(0, len(ordered) - 1, min(len(ordered), MOST_BARS)).round().astype(int)
    shares = (ordered[chosen] / (width or 1)).tolist()
    pitch = 1000 / max(len(shares), 5)
    height = 0.78 * pitch if len(shares) <= _MOST_SPACED_BARS else pitch

    def outline_bar(index: int, share: float) -> str:
        return f"M0 {index * pitch:.1f}H{1000 * share:.0f}V{index * pitch + height:.1f}H0z"

    filled = [outline_bar(index, share) for index, share in enumerate(shares)]
    median = float(ordered[len(ordered) // 2])  # the lower one, or a batch of two has no outlier
    stands_out = culprit.sets_shape and ordered[0] >= _STANDS_OUT * median
    return Bars(
        padded="".join(outline_bar(index, 1) for index in range(len(shares))),
        filled="".join(filled),
        longest=filled[0] if stands_out else "",
        padding=max(0.0, 1 - total / (width * len(lengths))) if width else 0.0,
        median=median,
        culprit=culprit,
    )
