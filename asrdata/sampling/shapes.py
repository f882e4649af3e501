"""The shape of every batch of an epoch, as the model will get it."""

import sys
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import Epoch, Integers, RowNumbers
from asrdata.sampling.pool import Counts, Pool, Seconds
from asrdata.sampling.settings import SamplerConfig

# Lhotse adds durations with `sum`, which makes up for rounding errors since Python 3.12. Adding
# the same way gives its values to the last bit, and so its choice among nearly equal batches.
_SUM_IS_COMPENSATED = sys.version_info >= (3, 12)


@dataclass(frozen=True)
class BatchShapes:
    """Arrays with one entry for each batch. A criterion is a function of these."""

    size: Integers  # B
    longest_seconds: Seconds  # T
    longest_tokens: Integers  # U
    total_seconds: Seconds
    total_tokens: Integers
    longest_supervised_seconds: Seconds
    total_supervised_seconds: Seconds
    supervisions: Integers

    @property
    def padded_seconds(self) -> Seconds:
        return self.size * self.longest_seconds

    @property
    def padded_tokens(self) -> Integers:
        return self.size * self.longest_tokens


class LoadedBatches(NamedTuple):
    """Batches of rows of `pool`. `config` says how they are then slowed, joined and padded."""

    epoch: Epoch
    pool: Pool
    config: SamplerConfig

    def measure_cuts(self, batch: int) -> tuple[Seconds, Seconds]:
        """Give the seconds and tokens of each cut that the model gets in a batch, longest first."""
        pool, config = self.pool, self.config
        speed = config.min_speed or 1.0
        rows = self.epoch.batch(batch)
        rows = rows[np.argsort(-pool.seconds[rows], kind="stable")]
        seconds, tokens = pool.seconds[rows], pool.tokens[rows].astype(np.float64)
        if not config.concatenate:
            return seconds / speed, tokens
        factor, gap = float(config.concatenate), config.concatenate_gap * speed
        size = _join_cuts(seconds, tokens, pool.supervised_seconds[rows], factor, gap)
        order = np.argsort(-seconds[:size], kind="stable")
        return seconds[order] / speed, tokens[order]


def measure_batches(epoch: Epoch, pool: Pool, config: SamplerConfig) -> BatchShapes:
    """Measure the batches after sampling: every row at `min_speed`, concatenated, and padded."""

    def reduce_by_batch(column: Seconds | Counts) -> tuple[Seconds, Seconds]:
        return _find_max_and_sum(column, epoch.rows, epoch.bounds, _SUM_IS_COMPENSATED)

    speed = config.min_speed or 1.0
    size = epoch.sizes
    longest, total = reduce_by_batch(pool.seconds)
    longest_tokens, total_tokens = reduce_by_batch(pool.tokens)
    longest_supervised, total_supervised, supervisions = longest, total, size
    if pool.supervised_seconds is not pool.seconds:
        longest_supervised, total_supervised = reduce_by_batch(pool.supervised_seconds)
        supervisions = reduce_by_batch(pool.supervisions)[1].astype(np.int64)
    if config.concatenate:
        size, longest, longest_tokens, longest_supervised = _concatenate_cuts(
            pool.seconds[epoch.rows],
            pool.tokens[epoch.rows].astype(np.float64),
            pool.supervised_seconds[epoch.rows],
            epoch.bounds,
            float(config.concatenate),
            config.concatenate_gap * speed,
        )
    return BatchShapes(
        size=size,
        longest_seconds=np.maximum(longest / speed, config.pad_duration or 0.0),
        longest_tokens=longest_tokens.astype(np.int64),
        total_seconds=total / speed,
        total_tokens=total_tokens.astype(np.int64),
        longest_supervised_seconds=longest_supervised / speed,
        total_supervised_seconds=total_supervised / speed,
        supervisions=supervisions,
    )


@compiled
def _find_max_and_sum(
    column: Seconds | Counts, rows: RowNumbers, bounds: Integers, compensated: bool
) -> tuple[Seconds, Seconds]:
    largest, totals = np.zeros(len(bounds) - 1), np.zeros(len(bounds) - 1)
    for batch in range(len(bounds) - 1):
        most = total = lost = 0.0
        for row in rows[bounds[batch] : bounds[batch + 1]]:
            value = float(column[row])
            most = max(most, value)
            lost += (max(total, value) - (total + value)) + min(total, value)
            total += value
        largest[batch], totals[batch] = most, total + lost if compensated else total
    return largest, totals


@compiled
def _concatenate_cuts(
    seconds: Seconds,
    tokens: Seconds,
    supervised: Seconds,
    bounds: Integers,
    factor: float,
    gap: float,
) -> tuple[Integers, Seconds, Seconds, Seconds]:
    """Measure each batch after Lhotse's `CutConcatenate`."""
    count = len(bounds) - 1
    sizes = np.zeros(count, np.int64)
    longest, most_tokens, most_supervised = np.zeros(count), np.zeros(count), np.zeros(count)
    for batch in range(count):
        order = np.argsort(-seconds[bounds[batch] : bounds[batch + 1]], kind="mergesort")
        order += bounds[batch]
        lengths, texts, spoken = seconds[order], tokens[order], supervised[order]
        sizes[batch] = _join_cuts(lengths, texts, spoken, factor, gap)
        longest[batch] = lengths.max()
        most_tokens[batch], most_supervised[batch] = texts.max(), spoken.max()
    return sizes, longest, most_tokens, most_supervised


@compiled
def _join_cuts(lengths: Seconds, texts: Seconds, spoken: Seconds, factor: float, gap: float) -> int:
    """Join the shortest cut to the longest that has room for it, in place, until none fits.

    The cuts come longest first. Returns how many are left, at the start of the arrays.
    """
    room = lengths[0] * factor
    host, last = 0, len(lengths) - 1
    while host < last:
        if lengths[host] + gap + lengths[last] <= room:
            lengths[host] = round(lengths[host] + gap + lengths[last], 8)
            texts[host] += texts[last]
            spoken[host] += spoken[last]
            last -= 1
        else:
            host += 1
    return last + 1
