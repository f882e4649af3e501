"""Bucket edges, and which bucket each row falls into."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from asrdata.config.sampler import SamplerConfig
from asrdata.sampling.pool import Counts, Pool, Seconds

NO_BUCKET = -1


def estimate_bins(seconds: Seconds, num_buckets: int) -> tuple[float, ...]:
    """Lhotse's rule: equal hours in each bucket. It often gives fewer buckets than asked for."""
    ordered = np.sort(seconds)
    seconds_per_bucket = float(ordered.sum()) / num_buckets
    bins, filled = [], 0.0
    for duration in ordered.tolist() if num_buckets > 1 else ():
        if filled > seconds_per_bucket:
            bins.append(duration)
            filled = 0.0
        filled += duration
    return tuple(bins)


def even_bins(shortest: float, longest: float, num_buckets: int) -> tuple[float, ...]:
    """NeMo's rule when a config has a max_duration and no bins."""
    return tuple(np.linspace(shortest, longest, num_buckets + 1)[1:-1].tolist())


def assign_buckets(pool: Pool, bins: Sequence[Any], config: SamplerConfig) -> Counts:
    """With a batch size for each bucket, a row beyond the last edge gets `NO_BUCKET`."""
    if config.has_token_bins:
        return _assign_by_seconds_and_tokens(pool, bins, config)
    buckets = np.searchsorted(np.array(bins, np.float64), pool.seconds).astype(np.int32)
    if config.bucket_batch_sizes:
        buckets[buckets == len(bins)] = NO_BUCKET
    return buckets


def sampler_cost(seconds: Any, config: SamplerConfig) -> Any:
    """What a row of this length counts against `batch_duration`."""
    if config.quadratic_duration is None:
        return seconds
    return seconds + seconds**2 / config.quadratic_duration


def size_limits(bins: Sequence[Any], config: SamplerConfig) -> Counts:
    """The most rows in a batch, for each of the `len(bins) + 1` queues that Lhotse keeps."""
    unlimited = np.iinfo(np.int32).max
    if config.bucket_batch_sizes:
        return np.minimum([*config.bucket_batch_sizes, 1], unlimited).astype(np.int32)
    return np.full(len(bins) + 1, min(config.batch_size or unlimited, unlimited), np.int32)


def _assign_by_seconds_and_tokens(pool: Pool, bins: Sequence[Any], config: SamplerConfig) -> Counts:
    """Strict: a row stays in its duration group, or has no bucket. Lenient: the first that fits."""
    strict = config.nemo is None or config.nemo.bucketing_2d_strict_mode
    edges = np.array([seconds for seconds, _ in bins])
    group_edge = np.append(edges, np.inf)[np.searchsorted(edges, pool.seconds)]
    buckets = np.full(len(pool), NO_BUCKET, np.int32)
    for bucket, (seconds, tokens) in reversed(list(enumerate(bins))):
        fits = group_edge == seconds if strict else pool.seconds <= seconds
        buckets[fits & (pool.tokens <= tokens)] = bucket
    if strict and config.nemo and isinstance(config.nemo.max_tps, tuple):
        buckets[pool.tokens / pool.seconds > np.array(config.nemo.max_tps)[buckets]] = NO_BUCKET
    return buckets
