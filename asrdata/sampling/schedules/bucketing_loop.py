"""The inner loop of Lhotse's `DynamicBucketingSampler`, compiled.

Rows are numbered by their position among those that the loop is given.
"""

import numpy as np

from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import Integers, RowNumbers
from asrdata.sampling.pool import Counts, Seconds
from asrdata.sampling.schedules.lhotse import is_batch_full
from asrdata.sampling.twister import Twister, draw_below, shuffle_range

# The places in `progress`, which carries the loop's state from one call to the next.
_BATCHES_MADE = 0
_AIMED_BUCKET = 1


@compiled
def draw_bucketed_batches(
    costs: Seconds,
    buckets: Counts,
    is_last: bool,
    budget: float,
    limits: Counts,
    buffer_size: int,
    shuffle: bool,
    drop_last: bool,
    ranks_in_sync: int,
    twister: Twister,
    bucket_twister: Twister,
    progress: Integers,
) -> tuple[RowNumbers, Integers, bool]:
    """Draw batches until the epoch ends, or until the rows no longer fill the buffer.

    Returns the rows drawn, the batches' bounds, and whether the epoch has ended. If it has not,
    call again with the rows that were not drawn, followed by the next ones to arrive.
    `ranks_in_sync` batches in a row aim for the same bucket; 0 is `sync_buckets=False`.
    """
    # Bucket b's queue is queues[heads[b]:tails[b]], in a stretch with room for all of its rows.
    heads = np.zeros(len(limits) + 1, np.int64)
    for bucket in buckets:
        heads[bucket + 1] += 1
    for bucket in range(len(limits)):  # Loading a compiled `np.cumsum` would import SciPy.
        heads[bucket + 1] += heads[bucket]
    tails = heads.copy()
    queues = np.empty(len(costs), np.int32)
    drawn = np.empty(len(costs), np.int32)
    order, picks = np.empty(buffer_size, np.int32), np.empty(buffer_size, np.int32)
    bounds = [0]
    read = 0
    has_ended = False
    while is_last or bounds[-1] + buffer_size <= len(costs):
        while read < min(len(costs), bounds[-1] + buffer_size):
            queues[tails[buckets[read]]] = read
            tails[buckets[read]] += 1
            read += 1
        if ranks_in_sync:
            if progress[_BATCHES_MADE] % ranks_in_sync == 0:
                progress[_AIMED_BUCKET] = draw_below(bucket_twister, len(limits))
            aim = progress[_AIMED_BUCKET]
            chosen = _choose_nearest_bucket(
                aim, queues, heads, tails, costs, budget, limits, drop_last
            )
        else:
            chosen = _choose_random_bucket(
                twister, queues, heads, tails, costs, budget, limits, drop_last
            )
        # Unsynchronized, Lhotse may choose an empty bucket, and then ends the epoch early.
        if chosen < 0 or heads[chosen] == tails[chosen]:
            has_ended = True
            break
        queue = queues[heads[chosen] : tails[chosen]]
        if shuffle:
            shuffle_range(twister, len(queue), order, picks)
        size, costliest = 0, 0.0
        while size < len(queue) and not (
            size and is_batch_full(size, costliest, budget, limits[chosen])
        ):
            slot = order[size] if shuffle else size
            drawn[bounds[-1] + size] = queue[slot]
            costliest = max(costliest, costs[queue[slot]])
            queue[slot] = -1
            size += 1
        if shuffle:
            _close_gaps(queue)
        heads[chosen] += size
        bounds.append(bounds[-1] + size)
        progress[_BATCHES_MADE] += 1
    return drawn[: bounds[-1]], np.array(bounds, np.int64), has_ended


@compiled
def _close_gaps(queue: RowNumbers) -> None:
    """Move the rows that remain to the end, in their order."""
    kept = np.uint64(len(queue) - 1)
    for slot in range(len(queue) - 1, -1, -1):
        row = queue[np.uint64(slot)]
        queue[kept] = row
        kept -= np.uint64(row >= 0)


@compiled
def _is_ready(queue: RowNumbers, costs: Seconds, budget: float, limit: int) -> bool:
    costliest = 0.0
    for row in queue:
        costliest = max(costliest, costs[row])
        # Costs only grow, so a queue that is full with all its rows counted is full at some point.
        if is_batch_full(len(queue), costliest, budget, limit):
            return True
    return False


@compiled
def _choose_nearest_bucket(
    aim: int,
    queues: RowNumbers,
    heads: Integers,
    tails: Integers,
    costs: Seconds,
    budget: float,
    limits: Counts,
    drop_last: bool,
) -> int:
    """Try aim, aim - 1, aim + 1, ... for a full batch, and then again for any rows at all."""
    for any_rows in range(1 if drop_last else 2):
        for attempt in range(2 * len(limits)):
            bucket = aim + (attempt // 2 if attempt % 2 == 0 else -(attempt + 1) // 2)
            if 0 <= bucket < len(limits) and heads[bucket] < tails[bucket]:
                queue = queues[heads[bucket] : tails[bucket]]
                if any_rows or _is_ready(queue, costs, budget, limits[bucket]):
                    return bucket
    return -1


@compiled
def _choose_random_bucket(
    twister: Twister,
    queues: RowNumbers,
    heads: Integers,
    tails: Integers,
    costs: Seconds,
    budget: float,
    limits: Counts,
    drop_last: bool,
) -> int:
    ready = [
        bucket
        for bucket in range(len(limits))
        if _is_ready(queues[heads[bucket] : tails[bucket]], costs, budget, limits[bucket])
    ]
    if len(ready):
        return ready[draw_below(twister, len(ready))]
    return -1 if drop_last else draw_below(twister, len(limits))
