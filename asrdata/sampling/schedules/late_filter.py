"""Live samplers that shuffle all their cuts first, and apply their own filter only then."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asrdata.runtime.jit import compiled
from asrdata.sampling.bins import find_size_limits
from asrdata.sampling.epoch import Epoch, Integers, RowNumbers
from asrdata.sampling.pool import Mask, Seconds
from asrdata.sampling.schedules.dynamic import DynamicSchedule, shuffle_through_buffer
from asrdata.sampling.schedules.lhotse import Batches, is_batch_full, split_across_ranks
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply
from asrdata.sampling.twister import Twister, make_python_twister, shuffle_range


class LateFilterSchedule(DynamicSchedule):
    """Lhotse's `DynamicCutSampler` with a filter, whose rejected cuts take part in the shuffle.

    `passes_filter` has an entry for each cut. The table has those that pass.
    """

    holds_whole_epoch = True

    def __init__(self, supply: Supply, config: SamplerConfig, passes_filter: Mask) -> None:
        super().__init__(supply, config)
        self._row_of_cut = np.where(passes_filter, np.cumsum(passes_filter) - 1, -1)

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        rows = self._row_of_cut.astype(np.int32)
        if self.config.shuffle:
            rows = rows[self._shuffle(len(rows), make_python_twister(self.config.seed + number))]
        return split_across_ranks(self._make_batches(rows[rows >= 0]), self.config)

    def _can_trust_replay(self) -> bool:
        return True  # Whoever makes this schedule confirms it against the live sampler.

    def _shuffle(self, count: int, twister: Twister) -> RowNumbers:
        return shuffle_through_buffer(count, min(self.config.buffer_size, count + 1), twister)

    def _make_batches(self, rows: RowNumbers) -> Batches:
        return self.replay_batches(iter([(rows, True)]), replace(self.config, shuffle=False), 0)


class SimpleSchedule(LateFilterSchedule):
    """Lhotse's `SimpleCutSampler`, which puts back the cut that would overfill a batch."""

    def __init__(
        self, supply: Supply, config: SamplerConfig, passes_filter: Mask, *, shuffles_all: bool
    ) -> None:
        super().__init__(supply, config, passes_filter)
        self._shuffles_all = shuffles_all  # as an eager CutSet does; a lazy one has a buffer

    def describe(self) -> list[str]:
        return ["as SimpleCutSampler", *([] if self._shuffles_all else super().describe())]

    def _shuffle(self, count: int, twister: Twister) -> RowNumbers:
        if not self._shuffles_all:
            return super()._shuffle(count, twister)
        order = np.empty(count, np.int32)
        shuffle_range(twister, count, order, np.empty_like(order))
        return order

    def _make_batches(self, rows: RowNumbers) -> Batches:
        config = self.config
        budget = float(config.batch_duration or math.inf)
        limit = int(find_size_limits(self.bins, config)[0])
        yield rows, _fill_batches(self.pool.seconds[rows], budget, limit, config.drop_last)


@compiled
def _fill_batches(seconds: Seconds, budget: float, limit: int, drop_last: bool) -> Integers:
    bounds = [0]
    longest = 0.0
    for position in range(len(seconds)):
        size = position - bounds[-1]
        longest = max(longest, seconds[position])
        if size and (size >= limit or (size + 1) * longest > budget):
            bounds.append(position)
            longest = seconds[position]
    rest = len(seconds) - bounds[-1]
    if rest and (not drop_last or is_batch_full(rest, longest, budget, limit)):
        bounds.append(len(seconds))
    return np.array(bounds, np.int64)
