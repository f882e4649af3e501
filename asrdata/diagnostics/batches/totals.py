"""Sums over the batches of a run, which take the same memory however many batches there are."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.diagnostics.batches.exposure import Draws, count_draws
from asrdata.diagnostics.batches.grouping import Grouping
from asrdata.diagnostics.batches.run import Run
from asrdata.runtime.jit import compiled
from asrdata.sampling.criteria import measure_budget_use
from asrdata.sampling.epoch import PIECE_ROWS, Epoch, Integers, RowNumbers
from asrdata.sampling.pool import Mask, Seconds
from asrdata.sampling.schedule import Schedule
from asrdata.sampling.shapes import measure_batches

_FEWEST_ROWS_KEPT = 16 * PIECE_ROWS


@dataclass(frozen=True)
class BatchTotals:
    """Sums over some batches. Each array has an entry for each bucket."""

    batches: Seconds
    rows: Seconds
    real_seconds: Seconds
    padded_seconds: Seconds
    real_tokens: Seconds
    padded_tokens: Seconds
    max_size: Integers
    max_padded_seconds: float
    sizes: Counter[float]
    budget_uses: Counter[float]
    over_budget: int
    held_seconds: float  # B·T, with every rank as slow as the slowest of its step

    def __add__(self, later: "BatchTotals") -> "BatchTotals":
        def merge(name: str) -> Any:
            ours, theirs = getattr(self, name), getattr(later, name)
            return np.maximum(ours, theirs) if name.startswith("max_") else ours + theirs

        return BatchTotals(**{name: merge(name) for name in vars(self)})


@dataclass(frozen=True)
class EpochTotals:
    batches: BatchTotals
    steps: tuple[int, ...]  # of each rank
    seen: Mask  # for each row
    repeated: Mask
    underfilled: int | None  # counted in epoch 0 only
    drawn_rows: int  # with repeats, and before any concatenation
    draws: list[Draws]  # for each grouping

    @functools.cached_property
    def distinct_rows(self) -> int:
        return int(np.count_nonzero(self.seen))


class EpochStart:
    """Keeps an epoch's first pieces, on which its randomness is measured.

    That is all of an epoch, unless it goes through its rows many times over.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.pieces: list[Epoch] = []
        self._room = max(2 * len(schedule.pool), _FEWEST_ROWS_KEPT)

    def keep_from(self, pieces: Iterator[Epoch]) -> Iterator[Epoch]:
        """Pass all pieces on, and keep the first."""
        for piece in pieces:
            if self._room > 0:
                self.pieces.append(piece)
                self._room -= len(piece.rows)
            yield piece

    def fill_from(self, pieces: Iterator[Epoch]) -> None:
        for _ in self.keep_from(pieces):
            if self._room <= 0:
                return


def sum_epoch(
    run: Run, number: int, pieces: Iterator[Epoch], groupings: Sequence[Grouping] = ()
) -> EpochTotals:
    schedule = run.schedule
    steps = np.zeros(schedule.config.world_size, np.int64)
    seen, repeated = np.zeros(len(schedule.pool), bool), np.zeros(len(schedule.pool), bool)
    totals, underfilled, drawn_rows = None, None, 0
    draws = [count_draws(np.zeros(0, np.int32), grouping, schedule.pool) for grouping in groupings]
    for piece in pieces:
        for place, grouping in enumerate(groupings):
            draws[place] += count_draws(piece.rows, grouping, schedule.pool)
        own = _sum_piece(run, number, piece)
        totals = own if totals is None else totals + own
        steps += np.bincount(piece.ranks, minlength=len(steps))
        _mark_rows(piece.rows, seen, repeated)
        drawn_rows += len(piece.rows)
        if number == 0 and (count := schedule.count_underfilled(piece)) is not None:
            underfilled = (underfilled or 0) + count
    assert totals is not None
    own_steps = tuple(steps.tolist())
    return EpochTotals(totals, own_steps, seen, repeated, underfilled, drawn_rows, draws)


def _sum_piece(run: Run, number: int, piece: Epoch) -> BatchTotals:
    schedule = run.schedule
    shapes = texts = schedule.measure(piece, number)
    if run.keeps_texts_apart and run.config.concatenate:
        epoch, pool, config = schedule.load(piece, number)
        texts = measure_batches(epoch, pool, replace(config, concatenate=None))
    buckets = schedule.buckets[piece.rows[piece.bounds[:-1]]]
    bucket_count = len(schedule.bins) + 1

    def sum_by_bucket(values: NDArray[Any]) -> Any:
        return np.bincount(buckets, values, bucket_count)

    max_size = np.zeros(bucket_count, np.int64)
    np.maximum.at(max_size, buckets, shapes.size)
    use = measure_budget_use(shapes, schedule.config)
    first_of_step = np.flatnonzero(np.diff(piece.steps, prepend=-1))
    slowest = np.maximum.reduceat(shapes.padded_seconds, first_of_step)
    return BatchTotals(
        batches=sum_by_bucket(np.ones(len(piece))),
        rows=sum_by_bucket(shapes.size),
        real_seconds=sum_by_bucket(shapes.total_seconds),
        padded_seconds=sum_by_bucket(shapes.padded_seconds),
        real_tokens=sum_by_bucket(shapes.total_tokens),
        padded_tokens=sum_by_bucket(texts.padded_tokens),
        max_size=max_size,
        max_padded_seconds=float(shapes.padded_seconds.max()),
        sizes=_count_values(shapes.size),
        budget_uses=Counter() if use is None else _count_values(use.round(4)),
        over_budget=0 if use is None else int((use > 1 + 1e-12).sum()),
        held_seconds=float(slowest.sum()) * schedule.config.world_size,
    )


def _count_values(values: NDArray[Any]) -> Counter[float]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


@compiled
def _mark_rows(rows: RowNumbers, seen: Mask, repeated: Mask) -> None:
    for row in rows:
        if seen[row]:
            repeated[row] = True
        seen[row] = True
