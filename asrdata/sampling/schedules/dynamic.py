"""Lhotse's `DynamicCutSampler`: rows go through a shuffling buffer, and are cut into batches."""

import math
from typing import Any

import numpy as np

from asrdata.runtime.jit import compiled
from asrdata.sampling.bins import find_sampler_cost, find_size_limits
from asrdata.sampling.epoch import Integers, RowNumbers
from asrdata.sampling.pool import Seconds
from asrdata.sampling.schedules.lhotse import Batches, LhotseSchedule, is_batch_full
from asrdata.sampling.schedules.streamed import Chunks
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.twister import Twister, draw_below, make_python_twister


class DynamicSchedule(LhotseSchedule):
    def replay_batches(self, chunks: Chunks, config: SamplerConfig, number: int) -> Batches:
        if config.shuffle:
            twister = make_python_twister(config.seed + number)
            chunks = _shuffle_chunks(chunks, config.buffer_size, twister)
        budget = float(config.batch_duration or math.inf)
        limit = int(find_size_limits(self.bins, config)[0])
        left_over = np.zeros(0, np.int32)
        for arrived, is_last in chunks:
            rows = np.concatenate([left_over, arrived])
            costs = find_sampler_cost(self.pool.seconds[rows], config)
            bounds = _cut_batches(costs, budget, limit, is_last and not config.drop_last)
            left_over = rows[bounds[-1] :]
            yield rows, bounds

    def make_real_sampler(self, cuts: Any, config: SamplerConfig, **shared: Any) -> Any:
        from lhotse.dataset import DynamicCutSampler

        return DynamicCutSampler(cuts, shuffle_buffer_size=config.buffer_size, **shared)


def _shuffle_chunks(chunks: Chunks, buffer_size: int, twister: Twister) -> Chunks:
    """Do what `shuffle_through_buffer` does, a chunk at a time."""
    start, is_last = np.zeros(0, np.int32), False
    while not is_last and len(start) <= buffer_size + 1:
        rows, is_last = next(chunks)
        start = np.concatenate([start, rows])
    start = start[shuffle_through_buffer(len(start), min(buffer_size, len(start) + 1), twister)]
    if is_last:
        yield start, True
        return
    # The buffer comes out last, so these are the rows that it holds now.
    buffer = start[-buffer_size:].copy()
    yield start[:-buffer_size], False
    for rows, is_last in chunks:
        _swap_with_buffer(rows, buffer, twister)
        yield (np.concatenate([rows, buffer]) if is_last else rows), is_last


@compiled
def shuffle_through_buffer(count: int, buffer_size: int, twister: Twister) -> RowNumbers:
    """Give the order of Lhotse's streaming shuffle, which fills its buffer two rows at a time."""
    order = np.empty(count, np.int32)
    buffer = np.empty(buffer_size, np.int32)
    read = held = written = 0
    while read < count:
        row = read
        read += 1
        if held < buffer_size and read < count:
            buffer[held] = read
            read, held = read + 1, held + 1
        if held:
            slot = draw_below(twister, held)
            row, buffer[slot] = buffer[slot], row
        if held < buffer_size:
            buffer[held] = row
            held += 1
        else:
            order[written] = row
            written += 1
    order[written:] = buffer[:held]
    return order


@compiled
def _swap_with_buffer(rows: RowNumbers, buffer: RowNumbers, twister: Twister) -> None:
    for position in range(len(rows)):
        slot = draw_below(twister, len(buffer))
        rows[position], buffer[slot] = buffer[slot], rows[position]


@compiled
def _cut_batches(costs: Seconds, budget: float, limit: int, keeps_rest: bool) -> Integers:
    bounds = [0]
    costliest = 0.0
    for position in range(len(costs)):
        costliest = max(costliest, costs[position])
        if is_batch_full(position + 1 - bounds[-1], costliest, budget, limit):
            bounds.append(position + 1)
            costliest = 0.0
    if keeps_rest and bounds[-1] < len(costs):
        bounds.append(len(costs))
    return np.array(bounds, np.int64)
