"""Our own sampler: a whole epoch planned at once, as a pure function of seed and epoch.

Rows are divided once into groups, each with a batch size that is safe for its longest rows. An
epoch only shuffles within groups and among steps. So no batch can exceed the budget, and every
epoch has the same number of steps.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrdata.config.budget import Budget
from asrdata.config.sampler import SamplerConfig
from asrdata.sampling.epoch import Epoch, Integers, Rows, bounds_of, in_turn
from asrdata.sampling.optimal_bins import duration_edges, optimal_bins
from asrdata.sampling.pool import Counts, Mask, Pool, Seconds

_WORTH_A_GROUP = 0.97  # dividing a group must save 3% of its batches


@dataclass(frozen=True)
class Group:
    rows: Rows
    quota: int  # rows in each epoch: all of them, unless sources are mixed by weight
    batches: int
    longest_seconds: float

    @property
    def sizes(self) -> Integers:
        """As even as can be, so that there is no small last batch."""
        size, larger = divmod(self.quota, self.batches)
        return size + (np.arange(self.batches, dtype=np.int64) < larger)


@dataclass(frozen=True)
class Packing:
    groups: tuple[Group, ...]
    repeats: Seconds | None  # with weights: how often each row is expected in an epoch
    config: SamplerConfig
    released_groups: tuple[Group, ...]  # as version 0.1.0 made them, for the states that it saved

    def as_first_released(self) -> "Packing":
        return replace(self, groups=self.released_groups)

    @property
    def steps(self) -> int:
        return sum(group.batches for group in self.groups) // self.config.world_size

    def epoch(self, number: int) -> Epoch:
        config = self.config
        generator = epoch_generator(config.seed, number)
        rows = np.concatenate([self._drawn(group, generator) for group in self.groups])
        sizes = [group.sizes for group in self.groups]
        # Neighbours in this order cost about the same, whatever the model, and make up a step.
        seconds = np.repeat([g.longest_seconds for g in self.groups], list(map(len, sizes)))
        padded = np.concatenate(sizes) * seconds
        ties = generator.random_sample(len(padded)) if config.shuffle else np.arange(len(padded))
        order = np.lexsort((ties, seconds, np.ceil(10 * padded / padded.max())))
        steps = order.reshape(-1, config.world_size)
        if config.shuffle:
            steps = steps[generator.permutation(len(steps))]
            steps = np.take_along_axis(steps, generator.random_sample(steps.shape).argsort(1), 1)
        epoch = in_turn(rows, bounds_of(np.concatenate(sizes))).select(steps.ravel())
        return in_turn(epoch.rows, epoch.bounds, config.world_size)

    def _drawn(self, group: Group, generator: np.random.RandomState) -> Rows:
        rows = generator.permutation(group.rows) if self.config.shuffle else group.rows
        if self.repeats is None:
            return np.resize(rows, group.quota)
        # Evenly spaced points on the rows laid end to end give each its share, rounded up or down.
        ends = np.cumsum(self.repeats[rows])
        points = (np.arange(group.quota) + generator.random_sample()) * ends[-1] / group.quota
        rows = rows.take(np.searchsorted(ends, points, "right"), mode="clip")
        return generator.permutation(rows) if self.config.shuffle else rows


def epoch_generator(seed: int, epoch: int) -> np.random.RandomState:
    """NumPy's legacy generator, whose results are frozen: a saved position stays valid."""
    return np.random.RandomState([seed % 2**32, seed // 2**32 % 2**32, epoch])


def planned_buckets(
    pool: Pool, kept: Mask, config: SamplerConfig
) -> tuple[tuple[Any, ...], Counts]:
    """The bins, and each row's bucket. Given bins are used for their durations."""
    seconds = pool.seconds[kept]
    edges = duration_edges(seconds, config)
    buckets = np.zeros(len(pool), np.int32)
    bins, buckets[kept] = optimal_bins(seconds, pool.tokens[kept], edges, config.token_buckets)
    return bins, buckets


def pack(
    pool: Pool,
    kept: Mask,
    buckets: Counts,
    repeats: Seconds | None,
    budget: Budget,
    config: SamplerConfig,
) -> Packing:
    """Every kept row must fit the budget by itself."""
    seconds = pool.seconds / config.min_speed if config.min_speed else pool.seconds
    rows = np.flatnonzero(kept).astype(np.int32)
    rows = rows[np.argsort(buckets[rows], kind="stable")]
    groups = []
    for bucket in np.split(rows, np.flatnonzero(np.diff(buckets[rows])) + 1):
        for own in _divided(bucket, seconds, pool.tokens, budget):
            longest = float(seconds[own].max())
            size = int(budget.max_size(longest, pool.tokens[own].max()))
            quota = len(own) if repeats is None else max(1, round(float(repeats[own].sum())))
            groups.append(Group(np.sort(own), quota, -(-quota // size), longest))
    released_groups = final_groups = _evened(groups, config.world_size)
    if repeats is None and sum(group.quota for group in final_groups) > len(rows):
        joined = _join_shortest_rows(groups, seconds, pool.tokens, budget, config.world_size)
        final_groups = joined or final_groups
    return Packing(final_groups, repeats, config, released_groups)


def pack_greedily(rows: Rows, seconds: Seconds, tokens: Counts, budget: Budget) -> Iterator[Rows]:
    """Cut the rows, in their order, into batches that are as large as the budget allows."""
    while len(rows):
        ahead = rows[: int(budget.max_size(seconds[rows[0]], tokens[rows[0]]))]
        longest_seconds = np.maximum.accumulate(seconds[ahead])
        longest_tokens = np.maximum.accumulate(tokens[ahead])
        fits = budget.max_size(longest_seconds, longest_tokens) >= np.arange(1, len(ahead) + 1)
        size = int(np.logical_and.accumulate(fits).sum())
        yield rows[:size]
        rows = rows[size:]


def _join_shortest_rows(
    groups: list[Group], seconds: Seconds, tokens: Counts, budget: Budget, world_size: int
) -> tuple[Group, ...] | None:
    """Fill whole steps with batches of one row, but for a few that take the rows left over.

    This is for groups whose batches would need more rows than there are to fill their last step.
    Returns None if the budget does not allow it, so that rows have to be repeated after all.
    """
    rows = np.concatenate([group.rows for group in groups])
    if len(rows) < world_size:
        return None
    surplus = len(rows) % world_size
    joined = []
    shortest_first = rows[np.argsort(seconds[rows], kind="stable")]
    for batch in pack_greedily(shortest_first, seconds, tokens, budget):
        if not surplus:
            break
        if len(batch) > 1:
            joined.append(batch[: surplus + 1])
            surplus -= len(joined[-1]) - 1
    if surplus:
        return None
    taken = np.concatenate(joined)
    singles = [np.setdiff1d(group.rows, taken) for group in groups]
    return (
        *(Group(np.sort(own), len(own), 1, float(seconds[own].max())) for own in joined),
        *(Group(own, len(own), len(own), float(seconds[own].max())) for own in singles if len(own)),
    )


def _divided(rows: Rows, seconds: Seconds, tokens: Counts, budget: Budget) -> Iterator[Rows]:
    """Set costly rows apart, so that one long transcript does not shrink a whole bucket."""
    pending = [rows[np.argsort(-budget.max_size(seconds[rows], tokens[rows]), kind="stable")]]
    while pending:
        rows = pending.pop()
        first = _batches_needed(seconds[rows], tokens[rows], budget)
        last = _batches_needed(seconds[rows[::-1]], tokens[rows[::-1]], budget)[::-1]
        totals = first[:-1] + last[1:]
        if len(totals) and (first[-1] == np.inf or totals.min() < _WORTH_A_GROUP * first[-1] - 1):
            split = int(totals.argmin()) + 1 if totals.min() < np.inf else len(rows) // 2
            pending += [rows[split:], rows[:split]]
        else:
            yield rows


def _batches_needed(seconds: Seconds, tokens: Counts, budget: Budget) -> Seconds:
    """For the first row, the first two, and so on; infinite if their longest cannot meet."""
    sizes = budget.max_size(np.maximum.accumulate(seconds), np.maximum.accumulate(tokens))
    with np.errstate(divide="ignore"):
        return np.ceil(np.arange(1, len(sizes) + 1) / sizes)


def _evened(groups: list[Group], world_size: int) -> tuple[Group, ...]:
    """Add batches until every rank gets equally many, where that shrinks batches the least.

    Only when every batch is already a single row does a row have to be repeated.
    """
    batches = [group.batches for group in groups]
    queue = [(g.batches == g.quota, -g.batches, number) for number, g in enumerate(groups)]
    heapq.heapify(queue)
    for _ in range(-sum(batches) % world_size):
        number = heapq.heappop(queue)[2]
        batches[number] += 1
        heapq.heappush(queue, (batches[number] >= groups[number].quota, -batches[number], number))
    return tuple(
        Group(group.rows, max(group.quota, count), count, group.longest_seconds)
        for group, count in zip(groups, batches, strict=True)
    )
