"""An epoch as a value: which rows meet in which batch, at which step and on which rank."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int32]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Epoch:
    """Batch `i` is `rows[bounds[i]:bounds[i + 1]]`. Batches are in order of step, then rank."""

    rows: Rows
    bounds: Integers
    steps: Integers
    ranks: Integers

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def sizes(self) -> Integers:
        return np.diff(self.bounds)

    def batch(self, index: int) -> Rows:
        return self.rows[self.bounds[index] : self.bounds[index + 1]]

    def select(self, batches: Integers) -> "Epoch":
        """These batches, in this order."""
        sizes = self.sizes[batches]
        bounds = bounds_of(sizes)
        positions = np.repeat(self.bounds[batches] - bounds[:-1], sizes) + np.arange(bounds[-1])
        return Epoch(self.rows[positions], bounds, self.steps[batches], self.ranks[batches])

    def first_steps(self, steps: int | None) -> "Epoch":
        count = len(self) if steps is None else int(np.searchsorted(self.steps, steps))
        bounds = self.bounds[: count + 1]
        return Epoch(self.rows[: bounds[-1]], bounds, self.steps[:count], self.ranks[:count])


def bounds_of(sizes: Sequence[int] | Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(sizes)]).astype(np.int64)


def in_turn(rows: Rows, bounds: Integers, world_size: int = 1) -> Epoch:
    """Batches that go to each rank in turn."""
    steps, ranks = np.divmod(np.arange(len(bounds) - 1, dtype=np.int64), world_size)
    return Epoch(rows[: bounds[-1]], bounds, steps, ranks)


def side_by_side(epochs: Sequence[Epoch]) -> Epoch:
    """One epoch from the batches that each rank makes by itself."""
    steps = np.concatenate([np.arange(len(epoch), dtype=np.int64) for epoch in epochs])
    ranks = np.repeat(np.arange(len(epochs), dtype=np.int64), [len(epoch) for epoch in epochs])
    rows = np.concatenate([epoch.rows for epoch in epochs])
    bounds = bounds_of(np.concatenate([epoch.sizes for epoch in epochs]))
    return Epoch(rows, bounds, steps, ranks).select(np.argsort(steps, kind="stable"))


def dealt(rows: Rows, bounds: Integers, world_size: int, drop_last: bool) -> Epoch:
    """Share out a sampler's batches as Lhotse does, so that every rank has equally many.

    If too few are left for the last step, they are dropped; or else joined, topped up with
    duplicates to a row for each rank, and split evenly.
    """
    whole = (len(bounds) - 1) // world_size * world_size
    if drop_last or whole == len(bounds) - 1:
        return in_turn(rows, bounds[: whole + 1], world_size)
    rest = rows[bounds[whole] : bounds[-1]]
    while len(rest) < world_size:
        rest = np.concatenate([rest, rest[: world_size - len(rest)]])
    sizes = [len(part) for part in np.array_split(rest, world_size)]
    return in_turn(
        np.concatenate([rows[: bounds[whole]], rest]),
        np.concatenate([bounds[:whole], bounds[whole] + bounds_of(sizes)]),
        world_size,
    )
