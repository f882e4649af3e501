"""Lhotse's real samplers, recorded as epochs: the reference for the replay, and its fallback."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from lhotse import CutSet, MonoCut
from lhotse.dataset.sampling.dynamic_bucketing import (
    FixedBucketBatchSizeConstraint,
    estimate_duration_buckets,
)

from asrdata.sampling.bins import Bins, assign_buckets, estimate_bins
from asrdata.sampling.epoch import (
    Epoch,
    assign_in_turn,
    interleave_pieces,
    join_pieces,
    make_bounds,
)
from asrdata.sampling.pool import Pool, Seconds
from asrdata.sampling.schedules.lhotse import LhotseSchedule, split_across_ranks
from asrdata.sampling.schedules.streamed import Chunks
from asrdata.sampling.settings import SamplerConfig

_PROBE_ROWS = 600
_STEPS_AT_ONCE = 64


def record_batches(
    schedule: LhotseSchedule, read_rows: Callable[[], Chunks], config: SamplerConfig, number: int
) -> Iterator[Epoch]:
    """Run the real sampler once for each rank, on the rows that `read_rows` gives."""
    cuts = CutSet(_BareCuts(read_rows, schedule.pool.seconds))
    ranks = []
    for rank in range(config.world_size):
        sampler = schedule.make_real_sampler(
            cuts,
            config,
            max_duration=config.batch_duration,
            max_cuts=config.batch_size,
            quadratic_duration=config.quadratic_duration,
            shuffle=config.shuffle,
            drop_last=config.drop_last,
            seed=int(config.seed),
            world_size=config.world_size,
            rank=rank,
        )
        sampler.set_epoch(number)
        ranks.append(_record_rank(sampler))
    return interleave_pieces(ranks, _STEPS_AT_ONCE)


def ask_lhotse_for_bins(seconds: Seconds, num_buckets: int) -> Bins:
    if num_buckets == 1:
        return Bins()
    cuts = _BareCuts(lambda: _read_in_order(len(seconds)), seconds)
    return Bins(map(float, estimate_duration_buckets(cuts, num_buckets)))


def replay_matches_probe(kind: type[LhotseSchedule], config: SamplerConfig) -> bool:
    """Tell whether the installed Lhotse samples a small made-up corpus as our replay does."""
    seconds = np.random.default_rng(0).uniform(0.5, 20.0, _PROBE_ROWS).round(2)
    bins = estimate_bins(seconds, 6)
    if bins != ask_lhotse_for_bins(seconds, 6):
        return False
    probe = replace(
        config,
        bins=None,
        bucket_batch_sizes=None,
        batch_duration=90.0,
        buffer_size=200,
        world_size=min(config.world_size, 3),
    )
    if config.bucket_batch_sizes:
        bins = Bins((*bins, 20.0))
        sizes = tuple(range(len(bins) + 2, 2, -1))
        probe = replace(probe, bins=bins, bucket_batch_sizes=sizes, batch_duration=None)
    # The probe has no table behind it, so the schedule gets only what batching reads.
    schedule = object.__new__(kind)
    ones = np.ones(_PROBE_ROWS, np.int32)
    schedule.pool = Pool(seconds, ones, seconds, ones)
    schedule.bins = bins
    schedule.buckets = assign_buckets(schedule.pool, bins, probe)
    replayed = schedule.replay_batches(_read_in_order(_PROBE_ROWS), probe, 1)
    ours = join_pieces(split_across_ranks(replayed, probe))
    theirs = join_pieces(record_batches(schedule, lambda: _read_in_order(_PROBE_ROWS), probe, 1))
    return np.array_equal(ours.rows, theirs.rows) and np.array_equal(ours.bounds, theirs.bounds)


@dataclass
class GivenBuckets(FixedBucketBatchSizeConstraint):  # type: ignore[misc]
    """Plain Lhotse has no token bins, so it is told each row's bucket."""

    buckets: Any = field(default=None, repr=False)

    def measure_length(self, example: MonoCut) -> int:
        return int(self.buckets[_find_row(example)])


@dataclass(frozen=True)
class _BareCuts:
    """Cuts with nothing but a duration, and an id that starts with their row's number."""

    read_rows: Callable[[], Chunks]
    seconds: Seconds

    def __iter__(self) -> Iterator[MonoCut]:
        positions = itertools.count()  # An endless stream repeats rows, and ids must differ.
        for rows, _ in self.read_rows():
            for row, duration in zip(rows.tolist(), self.seconds[rows].tolist(), strict=True):
                yield MonoCut(f"{row}_{next(positions)}", 0.0, duration, 0)


def _record_rank(sampler: Any) -> Iterator[Epoch]:
    cut_sets = (cuts for cuts in sampler)  # Lhotse's own iterator would restart at each slice.
    while True:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # We have our own, which name our options.
            batches = list(itertools.islice(cut_sets, _STEPS_AT_ONCE))
        if not batches:
            return
        rows = np.array([_find_row(cut) for batch in batches for cut in batch], np.int32)
        yield assign_in_turn(rows, make_bounds([len(batch) for batch in batches]))


def _find_row(cut: MonoCut) -> int:
    return int(cut.id.partition("_")[0])


def _read_in_order(count: int) -> Chunks:
    yield np.arange(count, dtype=np.int32), True
