"""Dividing rows into groups, each with a batch size that is safe for its longest rows."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from asrdata.config.budget import Budget
from asrdata.sampling.bins import Buckets
from asrdata.sampling.epoch import Integers, RowNumbers
from asrdata.sampling.pool import Counts, Seconds

_WORTH_A_GROUP = 0.97  # dividing a group must save 3% of its batches


@dataclass(frozen=True)
class Group:
    rows: RowNumbers
    quota: int  # rows in each epoch: all of them, unless sources are mixed by weight
    batches: int
    longest_seconds: float

    @property
    def sizes(self) -> Integers:
        """The sizes of its batches: as even as can be, so that there is no small last batch."""
        size, larger = divmod(self.quota, self.batches)
        return size + (np.arange(self.batches, dtype=np.int64) < larger)


def make_groups(
    rows: RowNumbers,
    buckets: Buckets,
    *,
    seconds: Seconds,
    tokens: Counts,
    repeats: Seconds | None,
    budget: Budget,
) -> list[Group]:
    """Group the rows within their buckets. Every row must fit the budget by itself."""
    rows = rows[np.argsort(buckets[rows], kind="stable")]
    groups = []
    for bucket in np.split(rows, np.flatnonzero(np.diff(buckets[rows])) + 1):
        for own in _set_costly_rows_apart(bucket, seconds, tokens, budget):
            longest = float(seconds[own].max())
            size = int(budget.max_size(longest, tokens[own].max()))
            quota = len(own) if repeats is None else max(1, round(float(repeats[own].sum())))
            groups.append(Group(np.sort(own), quota, -(-quota // size), longest))
    return groups


def pack_greedily(
    rows: RowNumbers, seconds: Seconds, tokens: Counts, budget: Budget
) -> Iterator[RowNumbers]:
    """Cut the rows, in their order, into batches that are as large as the budget allows."""
    while len(rows):
        ahead = rows[: int(budget.max_size(seconds[rows[0]], tokens[rows[0]]))]
        longest_seconds = np.maximum.accumulate(seconds[ahead])
        longest_tokens = np.maximum.accumulate(tokens[ahead])
        fits = budget.max_size(longest_seconds, longest_tokens) >= np.arange(1, len(ahead) + 1)
        size = int(np.logical_and.accumulate(fits).sum())
        yield rows[:size]
        rows = rows[size:]


def join_shortest_rows(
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


def _set_costly_rows_apart(
    rows: RowNumbers, seconds: Seconds, tokens: Counts, budget: Budget
) -> Iterator[RowNumbers]:
    """Set costly rows apart, so that one long transcript does not shrink a whole bucket."""
    pending = [rows[np.argsort(-budget.max_size(seconds[rows], tokens[rows]), kind="stable")]]
    while pending:
        rows = pending.pop()
        first = _count_batches_needed(seconds[rows], tokens[rows], budget)
        last = _count_batches_needed(seconds[rows[::-1]], tokens[rows[::-1]], budget)[::-1]
        totals = first[:-1] + last[1:]
        if len(totals) and (first[-1] == np.inf or totals.min() < _WORTH_A_GROUP * first[-1] - 1):
            split = int(totals.argmin()) + 1 if totals.min() < np.inf else len(rows) // 2
            pending += [rows[split:], rows[:split]]
        else:
            yield rows


def _count_batches_needed(seconds: Seconds, tokens: Counts, budget: Budget) -> Seconds:
    """Count for the first row, the first two, and so on; infinite if their longest cannot meet."""
    sizes = budget.max_size(np.maximum.accumulate(seconds), np.maximum.accumulate(tokens))
    with np.errstate(divide="ignore"):
        return np.ceil(np.arange(1, len(sizes) + 1) / sizes)


def even_out_groups(groups: list[Group], world_size: int) -> tuple[Group, ...]:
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
