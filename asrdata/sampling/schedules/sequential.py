"""Epochs of tarred data that read its shards from front to back.

The shuffled shards are laid end to end and cut into windows, and batches are made within a window.
Each worker of each rank gets an unbroken run of those batches. Since runs end between batches and
not between shards, any number of shards serves any number of ranks.
"""

import copy
import functools
import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from asrdata.data.table.stretches import number_stretches
from asrdata.errors import Notice
from asrdata.sampling.bins import Bins
from asrdata.sampling.epoch import (
    Epoch,
    Integers,
    RowNumbers,
    assign_in_turn,
    cut_into_pieces,
    make_bounds,
)
from asrdata.sampling.packing import pack_greedily
from asrdata.sampling.schedule import BucketBound, LoaderSchedule, Schedule
from asrdata.sampling.schedules.fixed import FixedSchedule
from asrdata.sampling.schedules.planned import make_epoch_generator, warn_of_repeats

_MEASURED_EPOCHS = 4  # The longest of these sets the length of all.
_DRAWS = 16  # A draw is too long at most one time in five.


@dataclass(frozen=True)
class ShardReading:
    window_rows: int  # consecutive rows held in memory, to be shuffled and batched together
    workers: int  # for each rank; worker `step % workers` is meant to load a step


class _WindowBatch(NamedTuple):
    window: int
    rows: RowNumbers


class SequentialSchedule(LoaderSchedule):
    """It takes only the limits on a batch from its sampler."""

    def __init__(self, sampler: Schedule, reading: ShardReading) -> None:
        super().__init__(sampler)
        # Batches are made within windows, so they belong to none of the sampler's buckets.
        self.bins = Bins()
        self.buckets = np.broadcast_to(np.int32(0), len(self.pool))
        self._reading = reading
        self._stretches = number_stretches(self.supply.table)  # Row groups count as shards.
        self._batch_size = self.config.batch_size if isinstance(sampler, FixedSchedule) else None
        self._budget = self.supply.make_budget(self.config)
        self._slowest_seconds = self.pool.seconds / (self.config.min_speed or 1.0)
        self._has_equal_epochs = True

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        return cut_into_pieces(self.epoch_with_windows(number)[0])

    def describe(self) -> list[str]:
        return [f"shards read in windows of {self._reading.window_rows:,} rows"]

    def list_warnings(self) -> Iterator[Notice]:
        rows = self.epoch_with_windows(0)[0].rows
        return warn_of_repeats(len(rows) - len(np.unique(rows)))

    def find_bounds(self) -> tuple[BucketBound, ...]:
        return ()

    def describe_grouping(self) -> tuple[dict[str, Any], list[Any]]:
        buffers = self.sampler.describe_grouping()[1]
        if self._has_equal_epochs and self._equal_steps is not None:
            buffers.append(f"{self._equal_steps} steps".encode())
        return asdict(self._reading), buffers

    def as_first_released(self) -> Schedule:
        """Give the schedule whose epochs vary in length."""
        released = copy.copy(self)
        released.sampler = self.sampler.as_first_released()
        released._has_equal_epochs = False
        return released

    @functools.cached_property
    def _equal_steps(self) -> int | None:
        """The length that all epochs are brought to, or None if they have one length anyway.

        Under a duration limit, each order of the shards packs into its own number of batches.
        Lightning asks for the length once, and would cut a longer epoch short.
        """
        if self._batch_size or not self.config.shuffle:
            return None
        seeds = (
            make_epoch_generator(self.config.seed, number) for number in range(_MEASURED_EPOCHS)
        )
        longest = max(len(self._draw_batches(generator)) for generator in seeds)
        return math.ceil(longest / self.config.world_size)

    def epoch_with_windows(self, number: int) -> tuple[Epoch, Integers]:
        world_size = self.config.world_size
        equal_steps = self._equal_steps if self._has_equal_epochs else None
        batches = self._draw_short_enough(number, equal_steps)
        steps = equal_steps or math.ceil(len(batches) / world_size)
        _halve_largest(batches, steps * world_size)
        order = _assign_runs(steps, world_size, self._reading.workers)
        order = order[: world_size * (self.steps or steps)]
        batches = [batches[index] for index in order]
        rows = np.concatenate([np.zeros(0, np.int32), *(batch.rows for batch in batches)])
        epoch = assign_in_turn(
            rows, make_bounds([len(batch.rows) for batch in batches]), world_size
        )
        return epoch, np.array([batch.window for batch in batches], np.int64)

    def _draw_short_enough(self, number: int, steps: int | None) -> list[_WindowBatch]:
        generator = make_epoch_generator(self.config.seed, number)
        for _ in range(_DRAWS):
            batches = self._draw_batches(generator)
            if steps is None or len(batches) <= steps * self.config.world_size:
                return batches
        return self._draw_batches(make_epoch_generator(self.config.seed, number % _MEASURED_EPOCHS))

    def _draw_batches(self, generator: np.random.RandomState) -> list[_WindowBatch]:
        """Shuffle the shards and batch their rows, in reading order."""
        config = self.config
        places = shards = self._stretches
        if config.shuffle:
            places = generator.permutation(shards.max() + 1)[shards]
        rows = np.flatnonzero(self.kept).astype(np.int32)
        rows = rows[np.argsort(places[rows], kind="stable")]
        size = self._batch_size
        window_rows = self._reading.window_rows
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
        self, rows: RowNumbers, size: int | None, generator: np.random.RandomState
    ) -> Iterator[RowNumbers]:
        if self.config.shuffle:
            rows = generator.permutation(rows)
        if size:
            yield from np.split(rows, range(size, len(rows), size))
            return
        seconds = self._slowest_seconds
        by_length = rows[np.argsort(seconds[rows], kind="stable")]
        batches = list(pack_greedily(by_length, seconds, self.pool.tokens, self._budget))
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
