"""Epochs of tarred data that read its shards from front to back.

The shuffled shards are laid end to end and cut into windows, and batches are made within a window.
Each worker of each rank gets an unbroken run of those batches. Since runs end between batches and
not between shards, any number of shards serves any number of ranks.
"""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrdata.config.budget import Budget
from asrdata.config.sampler import SamplerConfig
from asrdata.sampling.epoch import Epoch, Integers, Rows, bounds_of, in_turn
from asrdata.sampling.planned import epoch_generator, pack_greedily
from asrdata.sampling.pool import Counts, Mask, Pool

_MEASURED_EPOCHS = 4  # The longest of these sets the length of all.
_DRAWS = 16  # A draw is too long at most one time in five.


@dataclass(frozen=True)
class ShardReading:
    window_rows: int  # consecutive rows held in memory, to be shuffled and batched together
    workers: int  # for each rank; worker `step % workers` is meant to load a step


class _WindowBatch(NamedTuple):
    window: int
    rows: Rows


@dataclass(frozen=True, kw_only=True)
class SequentialSchedule:
    pool: Pool
    kept: Mask
    shards: Counts
    budget: Budget
    config: SamplerConfig
    reading: ShardReading
    has_equal_epochs: bool = True

    @functools.cached_property
    def steps(self) -> int | None:
        """The length that all epochs are brought to, or None if they are left as they come.

        Under a duration limit, each order of the shards packs into its own number of batches.
        Lightning asks for the length once, and would cut a longer epoch short.
        """
        varies = self.config.shuffle and self.config.kind != "fixed"
        if not (varies and self.has_equal_epochs):
            return None
        seeds = (epoch_generator(self.config.seed, number) for number in range(_MEASURED_EPOCHS))
        longest = max(len(self._draw_batches(generator)) for generator in seeds)
        return math.ceil(longest / self.config.world_size)

    def plan_epoch(self, number: int) -> tuple[Epoch, Integers]:
        """Plan an epoch, and give each batch's window."""
        world_size = self.config.world_size
        batches = self._draw_short_enough(number)
        steps = self.steps or math.ceil(len(batches) / world_size)
        _halve_largest(batches, steps * world_size)
        order = _assign_runs(steps, world_size, self.reading.workers)
        batches = [batches[index] for index in order]
        rows = np.concatenate([np.zeros(0, np.int32), *(batch.rows for batch in batches)])
        epoch = in_turn(rows, bounds_of([len(batch.rows) for batch in batches]), world_size)
        return epoch, np.array([batch.window for batch in batches], np.int64)

    def _draw_short_enough(self, number: int) -> list[_WindowBatch]:
        generator = epoch_generator(self.config.seed, number)
        for _ in range(_DRAWS):
            batches = self._draw_batches(generator)
            if self.steps is None or len(batches) <= self.steps * self.config.world_size:
                return batches
        return self._draw_batches(epoch_generator(self.config.seed, number % _MEASURED_EPOCHS))

    def _draw_batches(self, generator: np.random.RandomState) -> list[_WindowBatch]:
        """Shuffle the shards and batch their rows, in reading order."""
        config = self.config
        places = self.shards
        if config.shuffle:
            places = generator.permutation(self.shards.max() + 1)[self.shards]
        rows = np.flatnonzero(self.kept).astype(np.int32)
        rows = rows[np.argsort(places[rows], kind="stable")]
        size = config.batch_size if config.kind == "fixed" else None
        window_rows = self.reading.window_rows
        if size:
            window_rows = math.ceil(window_rows / size) * size
        batches = [
            _WindowBatch(window, batch)
            for window, start in enumerate(range(0, len(rows), window_rows))
            for batch in self._batch_window(rows[start : start + window_rows], size, generator)
        ]
        if size and config.drop_last:
            return batches[: len(rows) // size // config.world_size * config.world_size]
        return batches

    def _batch_window(
        self, rows: Rows, size: int | None, generator: np.random.RandomState
    ) -> Iterator[Rows]:
        if self.config.shuffle:
            rows = generator.permutation(rows)
        if size:
            yield from np.split(rows, range(size, len(rows), size))
            return
        by_length = rows[np.argsort(self.pool.seconds[rows], kind="stable")]
        batches = list(pack_greedily(by_length, self.pool.seconds, self.pool.tokens, self.budget))
        order = generator.permutation(len(batches)) if self.config.shuffle else range(len(batches))
        for index in order:
            yield batches[index]


def _halve_largest(batches: list[_WindowBatch], count: int) -> None:
    """Halve the largest batches until there are `count`. A single row has to be repeated."""
    sizes = np.array([len(batch.rows) for batch in batches])
    while len(batches) < count:
        index = len(sizes) - 1 - int(sizes[::-1].argmax())  # the last of the largest
        window, rows = batches[index]
        first, second = np.array_split(rows, 2) if len(rows) > 1 else (rows, rows)
        batches[index : index + 1] = [_WindowBatch(window, first), _WindowBatch(window, second)]
        sizes[index] = len(second)
        sizes = np.insert(sizes, index, len(first))


def _assign_runs(steps: int, world_size: int, workers: int) -> list[int]:
    """Give, for each step and rank in turn, its batch's place in reading order."""
    place_in_rank = np.argsort(np.argsort(np.arange(steps) % workers, kind="stable"))
    places = place_in_rank[:, None] + steps * np.arange(world_size)
    return [int(place) for place in places.ravel()]
