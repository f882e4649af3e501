"""Lhotse's `DynamicBucketingSampler` and `DynamicCutSampler`, replayed from columns.

The batches are the same, in the same order; the tests hold them against the real samplers. The
loops number rows by their position in the stream that the sampler reads.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from asrdata.config.sampler import SamplerConfig
from asrdata.runtime.jit import compiled
from asrdata.sampling.bins import sampler_cost, size_limits
from asrdata.sampling.epoch import Epoch, Integers, Rows, dealt
from asrdata.sampling.pool import Counts, Seconds
from asrdata.sampling.twister import Twister, below, python_twister, shuffled_range

TESTED_LHOTSE_VERSIONS = ("1.33.0",)
_BUCKET_CHOICE_SEED = 1234  # Lhotse's, the same in every epoch and on every rank


def replay(
    seconds: Seconds, buckets: Counts, bins: Sequence[Any], config: SamplerConfig, epoch: int
) -> Epoch:
    """One epoch over a stream of rows with these durations and buckets."""
    costs = sampler_cost(seconds, config)
    budget = float(config.batch_duration or math.inf)
    limits = size_limits(bins, config)
    twister = python_twister(config.seed + epoch)
    buffer_size = min(config.buffer_size, len(seconds) + 1)
    if config.kind == "dynamic":
        rows = np.arange(len(seconds), dtype=np.int32)
        if config.shuffle:
            rows = streaming_shuffle(len(seconds), buffer_size, twister)
        bounds = _cut_batches(costs[rows], budget, limits[0], config.drop_last)
    else:
        rows, bounds = _bucketed_batches(
            costs,
            buckets,
            budget,
            limits,
            buffer_size,
            config.shuffle,
            config.drop_last,
            config.world_size if config.sync_buckets else 0,
            twister,
            python_twister(_BUCKET_CHOICE_SEED),
        )
    return dealt(rows, bounds, config.world_size, config.drop_last)


@compiled
def _is_full(size: int, costliest: float, budget: float, limit: int) -> bool:
    # Lhotse asks only after adding a row, which is why a padded batch can exceed the budget.
    return size >= limit or (size + 1) * costliest > budget


@compiled
def streaming_shuffle(count: int, buffer_size: int, twister: Twister) -> Rows:
    """Lhotse's, which takes two rows at a time until its buffer is full."""
    out = np.empty(count, np.int32)
    buffer = np.empty(buffer_size, np.int32)
    read = held = written = 0
    while read < count:
        row = read
        read += 1
        if held < buffer_size and read < count:
            buffer[held] = read
            read, held = read + 1, held + 1
        if held:
            slot = below(twister, held)
            row, buffer[slot] = buffer[slot], row
        if held < buffer_size:
            buffer[held] = row
            held += 1
        else:
            out[written] = row
            written += 1
    out[written:] = buffer[:held]
    return out


@compiled
def _cut_batches(costs: Seconds, budget: float, limit: int, drop_last: bool) -> Integers:
    bounds = [0]
    costliest = 0.0
    for position in range(len(costs)):
        costliest = max(costliest, costs[position])
        if _is_full(position + 1 - bounds[-1], costliest, budget, limit):
            bounds.append(position + 1)
            costliest = 0.0
    if bounds[-1] < len(costs) and not drop_last:
        bounds.append(len(costs))
    return np.array(bounds, np.int64)


@compiled
def _bucketed_batches(
    costs: Seconds,
    buckets: Counts,
    budget: float,
    limits: Counts,
    buffer_size: int,
    shuffle: bool,
    drop_last: bool,
    ranks_in_sync: int,
    twister: Twister,
    bucket_twister: Twister,
) -> tuple[Rows, Integers]:
    """`ranks_in_sync` batches in a row aim for the same bucket; 0 is `sync_buckets=False`."""
    # Bucket b's queue is queues[heads[b]:tails[b]], in a stretch with room for all of its rows.
    counts = np.zeros(len(limits), np.int64)
    for bucket in buckets:
        counts[bucket] += 1
    heads = np.cumsum(counts) - counts
    tails = heads.copy()
    queues = np.empty(len(costs), np.int32)
    out = np.empty(len(costs), np.int32)
    order, picks = np.empty(buffer_size, np.int32), np.empty(buffer_size, np.int32)
    bounds = [0]
    read = aim = 0
    while True:
        while read < min(len(costs), bounds[-1] + buffer_size):
            queues[tails[buckets[read]]] = read
            tails[buckets[read]] += 1
            read += 1
        if ranks_in_sync:
            if (len(bounds) - 1) % ranks_in_sync == 0:
                aim = below(bucket_twister, len(limits))
            chosen = _nearest_bucket(aim, queues, heads, tails, costs, budget, limits, drop_last)
        else:
            chosen = _random_bucket(twister, queues, heads, tails, costs, budget, limits, drop_last)
        # Unsynchronized, Lhotse may choose an empty bucket, and then ends the epoch early.
        if chosen < 0 or heads[chosen] == tails[chosen]:
            return out, np.array(bounds, np.int64)
        queue = queues[heads[chosen] : tails[chosen]]
        if shuffle:
            shuffled_range(twister, len(queue), order, picks)
        size, costliest = 0, 0.0
        while size < len(queue) and not (
            size and _is_full(size, costliest, budget, limits[chosen])
        ):
            slot = order[size] if shuffle else size
            out[bounds[-1] + size] = queue[slot]
            costliest = max(costliest, costs[queue[slot]])
            queue[slot] = -1
            size += 1
        if shuffle:
            _close_gaps(queue)
        heads[chosen] += size
        bounds.append(bounds[-1] + size)


@compiled
def _close_gaps(queue: Rows) -> None:
    """Move the rows that remain to the end, in their order."""
    kept = np.uint64(len(queue) - 1)
    for slot in range(len(queue) - 1, -1, -1):
        row = queue[np.uint64(slot)]
        queue[kept] = row
        kept -= np.uint64(row >= 0)


@compiled
def _is_ready(queue: Rows, costs: Seconds, budget: float, limit: int) -> bool:
    costliest = 0.0
    for row in queue:
        costliest = max(costliest, costs[row])
        # Costs only grow, so a queue that is full with all its rows counted is full at some point.
        if _is_full(len(queue), costliest, budget, limit):
            return True
    return False


@compiled
def _nearest_bucket(
    aim: int,
    queues: Rows,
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
def _random_bucket(
    twister: Twister,
    queues: Rows,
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
        return ready[below(twister, len(ready))]
    return -1 if drop_last else below(twister, len(limits))
