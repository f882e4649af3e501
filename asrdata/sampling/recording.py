"""Lhotse's real samplers, recorded as epochs: the reference for the replay, and its fallback."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from lhotse import CutSet, MonoCut
from lhotse.dataset import DynamicBucketingSampler, DynamicCutSampler
from lhotse.dataset.sampling.dynamic_bucketing import (
    FixedBucketBatchSizeConstraint,
    estimate_duration_buckets,
)

from asrdata.config.sampler import SamplerConfig
from asrdata.sampling.bins import assign_buckets, estimate_bins
from asrdata.sampling.epoch import Epoch, bounds_of, in_turn, side_by_side
from asrdata.sampling.pool import Counts, Pool, Seconds
from asrdata.sampling.replay import replay

_PROBE_ROWS = 600


def record(
    seconds: Seconds, buckets: Counts, bins: Sequence[Any], config: SamplerConfig, epoch: int
) -> Epoch:
    """What `replay` computes, by running the real sampler once for each rank."""
    cuts = CutSet(_BareCuts(seconds))
    ranks = []
    for rank in range(config.world_size):
        sampler = _sampler(cuts, buckets, bins, config, rank)
        sampler.set_epoch(epoch)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # We have our own, which name our options.
            batches = [[int(cut.id.partition("_")[0]) for cut in batch] for batch in sampler]
        rows = np.array([row for batch in batches for row in batch], np.int32)
        ranks.append(in_turn(rows, bounds_of([len(batch) for batch in batches])))
    return side_by_side(ranks)


def lhotse_bins(seconds: Seconds, num_buckets: int) -> tuple[float, ...]:
    if num_buckets == 1:
        return ()
    return tuple(map(float, estimate_duration_buckets(_BareCuts(seconds), num_buckets)))


def replay_is_exact(config: SamplerConfig) -> bool:
    """Whether the installed Lhotse samples a small made-up corpus as our replay does."""
    seconds = np.random.default_rng(0).uniform(0.5, 20.0, _PROBE_ROWS).round(2)
    ones = np.ones(_PROBE_ROWS, np.int32)
    bins = estimate_bins(seconds, 6)
    if bins != lhotse_bins(seconds, 6):
        return False
    probe = replace(
        config, bins=None, bucket_batch_sizes=None, batch_duration=90.0, buffer_size=200
    )
    probe = replace(probe, world_size=min(config.world_size, 3))
    if config.bucket_batch_sizes:
        bins = (*bins, 20.0)
        sizes = tuple(range(len(bins) + 2, 2, -1))
        probe = replace(probe, bins=bins, bucket_batch_sizes=sizes, batch_duration=None)
    buckets = assign_buckets(Pool(seconds, ones, seconds, ones), bins, probe)
    ours, theirs = (engine(seconds, buckets, bins, probe, 1) for engine in (replay, record))
    return np.array_equal(ours.rows, theirs.rows) and np.array_equal(ours.bounds, theirs.bounds)


@dataclass(frozen=True)
class _BareCuts:
    """Cuts with nothing but a duration, and their position for an id."""

    seconds: Seconds

    def __iter__(self) -> Iterator[MonoCut]:
        for position, duration in enumerate(self.seconds.tolist()):
            yield MonoCut(str(position), 0.0, duration, 0)


@dataclass
class _GivenBuckets(FixedBucketBatchSizeConstraint):  # type: ignore[misc]
    """Plain Lhotse has no token bins, so it is told each row's bucket."""

    buckets: Any = field(default=None, repr=False)

    def measure_length(self, example: MonoCut) -> int:
        return int(self.buckets[int(example.id)])


def _sampler(
    cuts: CutSet, buckets: Counts, bins: Sequence[Any], config: SamplerConfig, rank: int
) -> Any:
    settings: dict[str, Any] = {
        "max_duration": config.batch_duration,
        "max_cuts": config.batch_size,
        "quadratic_duration": config.quadratic_duration,
        "shuffle": config.shuffle,
        "drop_last": config.drop_last,
        "seed": int(config.seed),
        "world_size": config.world_size,
        "rank": rank,
    }
    if config.kind == "dynamic":
        return DynamicCutSampler(cuts, shuffle_buffer_size=config.buffer_size, **settings)
    edges = list(range(len(bins)) if config.has_token_bins else bins)
    if sizes := list(config.bucket_batch_sizes or ()):
        settings["constraint"] = (
            _GivenBuckets(edges, sizes, buckets=buckets)
            if config.has_token_bins
            else FixedBucketBatchSizeConstraint(edges, sizes)
        )
    return DynamicBucketingSampler(
        cuts,
        duration_bins=edges,
        buffer_size=config.buffer_size,
        sync_buckets=config.sync_buckets,
        **settings,
    )
