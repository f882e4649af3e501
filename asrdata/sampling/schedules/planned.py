"""Our own sampler: a whole epoch planned at once, as a pure function of seed and epoch.

Rows are divided once into groups, each with a batch size that is safe for its longest rows. An
epoch only shuffles within groups and among steps. So no batch can exceed the budget, and every
epoch has the same number of steps.
"""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from asrdata.config.datasets import restore_stated_weights
from asrdata.errors import Notice, counted
from asrdata.sampling.epoch import Epoch, RowNumbers, assign_in_turn, cut_into_pieces, make_bounds
from asrdata.sampling.optimal_bins import choose_duration_edges, make_optimal_bins
from asrdata.sampling.packing import Group, even_out_groups, join_shortest_rows, make_groups
from asrdata.sampling.schedule import BucketBound, Method, Schedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply


class PlannedSchedule(Schedule):
    def __init__(self, supply: Supply, config: SamplerConfig) -> None:
        super().__init__(supply, config)
        self._budget = supply.make_budget(config)
        self._assign_buckets()
        self._group_rows()

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        return cut_into_pieces(self._plan_epoch(number))

    def epoch(self, number: int) -> Epoch:
        whole = self._plan_epoch(number)
        return whole if self.steps is None else whole.before_step(self.steps)

    @property
    def method(self) -> Method:
        return Method("replay", "The very batches of asrdata.PlannedSampler.")

    def describe(self) -> list[str]:
        return [counted(len(self.bins), "bucket")]

    def list_warnings(self) -> Iterator[Notice]:
        """Name the exceptions to the rule that each row appears once in an epoch."""
        if self._repeats is None:
            yield from warn_of_repeats(self._count_repeated_rows())
            return
        repeats = self._repeats[self.kept]
        yield Notice(
            "mixed_by_weight",
            f"Sources are mixed by weight, so a row appears {repeats.min():.3g} to "
            f"{repeats.max():.3g} times in an epoch, on average.",
        )

    def find_bounds(self) -> tuple[BucketBound, ...]:
        bounds: dict[int, BucketBound] = {}
        for group in self._groups:
            bucket = int(self.buckets[group.rows[0]])
            size, longest = int(group.sizes[0]), group.longest_seconds
            if bucket not in bounds or size * longest > bounds[bucket].padded_duration:
                bounds[bucket] = BucketBound(bucket, size, longest, size * longest)
        return tuple(bounds[bucket] for bucket in sorted(bounds))

    def advise_on_missed_rows(self) -> str | None:
        return super().advise_on_missed_rows() if self._repeats is None else None

    def describe_grouping(self) -> tuple[dict[str, Any], list[Any]]:
        # Weights, bins and a memory profile all show in how the rows are grouped.
        buffers: list[Any] = []
        for group in self._groups:
            buffers += [group.rows, f"{group.quota} {group.batches}".encode()]
        # Sources with like durations are grouped alike with and without `reweight_temperature`.
        if restore_stated_weights(self.datasets.data) != self.datasets.data:
            buffers.append(b"reweighted")
        return {}, buffers

    def as_first_released(self) -> Schedule:
        """Give the schedule that repeats rows whenever its buckets leave a step unfilled.

        It also knows nothing of `reweight_temperature`.
        """
        released = copy.copy(self)
        if (data := restore_stated_weights(self.datasets.data)) != self.datasets.data:
            released.datasets = dataclasses.replace(self.datasets, data=data)
            released._group_rows()
        released._groups = released._released_groups
        return released

    def _assign_buckets(self) -> None:
        """Find the optimal bins. If the config has bins, their durations are kept."""
        seconds, tokens = self.pool.seconds[self.kept], self.pool.tokens[self.kept]
        edges = choose_duration_edges(seconds, self.config)
        self.bins, buckets = make_optimal_bins(seconds, tokens, edges, self.config.token_buckets)
        self.buckets = np.zeros(len(self.pool), np.int32)
        self.buckets[self.kept] = buckets

    def _group_rows(self) -> None:
        config, budget = self.config, self._budget
        # With weights, how often each row is expected in an epoch.
        self._repeats = self.datasets.expect_repeats(self.pool, self.kept)
        rows = np.flatnonzero(self.kept).astype(np.int32)
        seconds = self.pool.seconds / config.min_speed if config.min_speed else self.pool.seconds
        tokens = self.pool.tokens
        groups = make_groups(
            rows, self.buckets, seconds=seconds, tokens=tokens, repeats=self._repeats, budget=budget
        )
        self._groups = self._released_groups = even_out_groups(groups, config.world_size)
        if self._repeats is None and self._count_repeated_rows():
            joined = join_shortest_rows(groups, seconds, tokens, budget, config.world_size)
            self._groups = joined or self._groups

    def _count_repeated_rows(self) -> int:
        return sum(group.quota - len(group.rows) for group in self._groups)

    def _plan_epoch(self, number: int) -> Epoch:
        config = self.config
        generator = make_epoch_generator(config.seed, number)
        rows = np.concatenate([self._draw_rows(group, generator) for group in self._groups])
        sizes = np.concatenate([group.sizes for group in self._groups])
        seconds = np.repeat(
            [group.longest_seconds for group in self._groups],
            [group.batches for group in self._groups],
        )
        # Neighbours in this order cost about the same, whatever the model, and make up a step.
        padded = sizes * seconds
        ties = generator.random_sample(len(padded)) if config.shuffle else np.arange(len(padded))
        order = np.lexsort((ties, seconds, np.ceil(10 * padded / padded.max())))
        steps = order.reshape(-1, config.world_size)
        if config.shuffle:
            steps = steps[generator.permutation(len(steps))]
            steps = np.take_along_axis(steps, generator.random_sample(steps.shape).argsort(1), 1)
        batches = assign_in_turn(rows, make_bounds(sizes)).select(steps.ravel())
        return assign_in_turn(batches.rows, batches.bounds, config.world_size)

    def _draw_rows(self, group: Group, generator: np.random.RandomState) -> RowNumbers:
        rows = generator.permutation(group.rows) if self.config.shuffle else group.rows
        if self._repeats is None:
            return np.resize(rows, group.quota)
        # Evenly spaced points on the rows laid end to end give each its share, rounded up or down.
        ends = np.cumsum(self._repeats[rows])
        points = (np.arange(group.quota) + generator.random_sample()) * ends[-1] / group.quota
        rows = rows.take(np.searchsorted(ends, points, "right"), mode="clip")
        return generator.permutation(rows) if self.config.shuffle else rows


def make_epoch_generator(seed: int, epoch: int) -> np.random.RandomState:
    """Seed NumPy's legacy generator, whose results are frozen, so a saved position stays valid."""
    return np.random.RandomState([seed % 2**32, seed // 2**32 % 2**32, epoch])


def warn_of_repeats(repeated_rows: int) -> Iterator[Notice]:
    if repeated_rows:
        yield Notice(
            "repeated_rows",
            "Too few rows to give each rank a batch: "
            f"an epoch repeats {counted(repeated_rows, 'row')}.",
        )
