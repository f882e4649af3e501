"""An epoch as a value: which rows meet in which batch, at which step and on which rank.

A long epoch is handled in pieces. A piece is an `Epoch` too, which holds a run of whole steps.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

RowNumbers = NDArray[np.int32]
Integers = NDArray[np.int64]

# About this many rows are in a piece. It bounds the memory of everything that looks at batches.
PIECE_ROWS = 1 << 20


@dataclass(frozen=True)
class Epoch:
    """Batch `i` is `rows[bounds[i]:bounds[i + 1]]`. Batches are in order of step, then rank."""

    rows: RowNumbers
    bounds: Integers
    steps: Integers
    ranks: Integers

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def sizes(self) -> Integers:
        return np.diff(self.bounds)

    def batch(self, index: int) -> RowNumbers:
        return self.rows[self.bounds[index] : self.bounds[index + 1]]

    def select(self, batches: Integers) -> "Epoch":
        """Copy these batches, in this order."""
        sizes = self.sizes[batches]
        bounds = make_bounds(sizes)
        positions = np.repeat(self.bounds[batches] - bounds[:-1], sizes) + np.arange(bounds[-1])
        return Epoch(self.rows[positions], bounds, self.steps[batches], self.ranks[batches])

    def slice(self, start: int, stop: int | None = None) -> "Epoch":
        """Take a run of batches, without copying their rows."""
        start = min(start, len(self))
        stop = len(self) if stop is None else min(stop, len(self))
        bounds = self.bounds[start : stop + 1]
        rows = self.rows[bounds[0] : bounds[-1]]
        return Epoch(rows, bounds - bounds[0], self.steps[start:stop], self.ranks[start:stop])

    def before_step(self, step: int) -> "Epoch":
        return self.slice(0, int(np.searchsorted(self.steps, step)))


class BatchQueue:
    """Hands out the batches of a series of pieces, in portions of any size."""

    def __init__(self, pieces: Iterable[Epoch]) -> None:
        self._pieces = iter(pieces)
        self._waiting = join_pieces([])

    def take(self, count: int) -> Epoch:
        """Take the next `count` batches, or all that are left if those are fewer."""
        held = [self._waiting]
        missing = count - len(self._waiting)
        while missing > 0 and (piece := next(self._pieces, None)) is not None:
            held.append(piece)
            missing -= len(piece)
        available = join_pieces(held)
        self._waiting = available.slice(count)
        return available.slice(0, count)


def make_bounds(sizes: Sequence[int] | Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def assign_in_turn(
    rows: RowNumbers, bounds: Integers, world_size: int = 1, first_step: int = 0
) -> Epoch:
    """Give the batches to each rank in turn."""
    steps, ranks = np.divmod(np.arange(len(bounds) - 1, dtype=np.int64), world_size)
    return Epoch(rows[: bounds[-1]], bounds, steps + first_step, ranks)


def cut_epoch(pieces: Iterable[Epoch], steps: int | None) -> Iterator[Epoch]:
    """Give the pieces of an epoch that ends after so many steps, or all if there is no limit."""
    for piece in pieces:
        if steps is not None and len(piece) and piece.steps[-1] + 1 >= steps:
            yield piece.before_step(steps)
            return
        yield piece


def join_pieces(pieces: Iterable[Epoch]) -> Epoch:
    """Lay pieces end to end."""
    filled = [piece for piece in pieces if len(piece)]
    if not filled:
        return assign_in_turn(np.zeros(0, np.int32), make_bounds([]))
    if len(filled) == 1:
        return filled[0]
    return Epoch(
        rows=np.concatenate([piece.rows for piece in filled]),
        bounds=make_bounds(np.concatenate([piece.sizes for piece in filled])),
        steps=np.concatenate([piece.steps for piece in filled]),
        ranks=np.concatenate([piece.ranks for piece in filled]),
    )


def join_small_pieces(pieces: Iterable[Epoch]) -> Iterator[Epoch]:
    """Join pieces until each, but for the last, has at least half of the usual number of rows."""
    held: list[Epoch] = []
    rows = 0
    for piece in pieces:
        held.append(piece)
        rows += len(piece.rows)
        if 2 * rows >= PIECE_ROWS:
            yield join_pieces(held)
            held, rows = [], 0
    if rows:
        yield join_pieces(held)


def cut_into_pieces(epoch: Epoch) -> Iterator[Epoch]:
    start = 0
    while start < len(epoch):
        last = np.searchsorted(epoch.bounds[1:-1], epoch.bounds[start] + PIECE_ROWS)
        stop = int(np.searchsorted(epoch.steps, epoch.steps[last], "right"))
        yield epoch.slice(start, stop)
        start = stop


def merge_by_step(parts: Iterable[Epoch]) -> Epoch:
    """Merge the batches that several ranks have for the same steps."""
    together = join_pieces(parts)
    return together.select(np.lexsort((together.ranks, together.steps)))


def interleave_ranks(ranks: Sequence[Epoch], first_step: int = 0) -> Epoch:
    """Make one epoch from the batches that each rank makes by itself."""
    return merge_by_step(
        replace(own, steps=np.arange(len(own)) + first_step, ranks=np.full(len(own), rank))
        for rank, own in enumerate(ranks)
    )


def interleave_pieces(ranks: Sequence[Iterable[Epoch]], steps_at_once: int) -> Iterator[Epoch]:
    """Do what `interleave_ranks` does, a piece at a time."""
    queues = [BatchQueue(pieces) for pieces in ranks]
    first_step = 0
    while len(piece := interleave_ranks([q.take(steps_at_once) for q in queues], first_step)):
        yield piece
        first_step += steps_at_once
