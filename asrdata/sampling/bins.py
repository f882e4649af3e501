"""Bucket edges, and which bucket each row falls into."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.sampling.epoch import Integers
from asrdata.sampling.pool import Counts, Mask, Pool, Seconds, slice_rows
from asrdata.sampling.settings import SamplerConfig

Buckets = NDArray[np.signedinteger[Any]]

NO_BUCKET = -1


class Bins(tuple[Any, ...]):
    """The inclusive upper edges of buckets: each is seconds, or a pair of seconds and tokens."""

    @property
    def has_tokens(self) -> bool:
        return bool(self) and isinstance(self[0], tuple)

    @property
    def seconds(self) -> Seconds:
        """The duration of each edge."""
        return np.array([edge[0] for edge in self] if self.has_tokens else self, np.float64)


@dataclass(frozen=True)
class BucketContents:
    """The rows that reach each bucket."""

    rows: Integers
    shortest_seconds: Seconds
    longest_seconds: Seconds
    total_seconds: Seconds

    @property
    def filled(self) -> list[int]:
        """The numbers of the buckets that are not empty."""
        return [int(bucket) for bucket in np.flatnonzero(self.rows)]


def estimate_bins(seconds: Seconds, num_buckets: int) -> Bins:
    """Estimate by Lhotse's rule: equal hours in each bucket. It often gives too few buckets."""
    if num_buckets <= 1:
        return Bins()
    ordered = np.sort(seconds)
    seconds_per_bucket = float(ordered.sum()) / num_buckets
    edges, filled = [], 0.0
    for duration in ordered.tolist():
        if filled > seconds_per_bucket:
            edges.append(duration)
            filled = 0.0
        filled += duration
    return Bins(edges)


def space_bins_evenly(shortest: float, longest: float, num_buckets: int) -> Bins:
    """Follow NeMo's rule for a config that has a max_duration and no bins."""
    return Bins(np.linspace(shortest, longest, num_buckets + 1)[1:-1].tolist())


def assign_buckets(pool: Pool, bins: Bins, config: SamplerConfig) -> Buckets:
    """Give each row its bucket. With a size for each, a row beyond the last gets `NO_BUCKET`."""
    smallest_type: Any = np.int16 if len(bins) < 2**15 else np.int32
    buckets: Buckets = np.empty(len(pool), smallest_type)
    for part in slice_rows(len(pool)):
        seconds = pool.seconds[part]
        if bins.has_tokens:
            buckets[part] = _assign_by_seconds_and_tokens(seconds, pool.tokens[part], bins, config)
            continue
        found = np.searchsorted(bins.seconds, seconds)
        if config.bucket_batch_sizes:
            found[found == len(bins)] = NO_BUCKET
        buckets[part] = found
    return buckets


def summarize_buckets(
    seconds: Seconds, buckets: Buckets, eligible: Mask, count: int
) -> BucketContents:
    rows, total = np.zeros(count, np.int64), np.zeros(count)
    shortest, longest = np.full(count, np.inf), np.zeros(count)
    for part in slice_rows(len(seconds)):
        own_buckets = buckets[part][eligible[part]].astype(np.intp)
        own_seconds = seconds[part][eligible[part]]
        rows += np.bincount(own_buckets, minlength=count)
        total += np.bincount(own_buckets, own_seconds, count)
        np.minimum.at(shortest, own_buckets, own_seconds)
        np.maximum.at(longest, own_buckets, own_seconds)
    return BucketContents(rows, shortest, longest, total)


def find_sampler_cost(seconds: Any, config: SamplerConfig) -> Any:
    """Find what a row of this length counts against `batch_duration`."""
    if config.quadratic_duration is None:
        return seconds
    return seconds + seconds**2 / config.quadratic_duration


def find_size_limits(bins: Bins, config: SamplerConfig) -> Counts:
    """Find the most rows in a batch, for each of the `len(bins) + 1` queues that Lhotse keeps."""
    unlimited = np.iinfo(np.int32).max
    if config.bucket_batch_sizes:
        return np.minimum([*config.bucket_batch_sizes, 1], unlimited).astype(np.int32)
    return np.full(len(bins) + 1, min(config.batch_size or unlimited, unlimited), np.int32)


def _assign_by_seconds_and_tokens(
    seconds: Seconds, tokens: Counts, bins: Bins, config: SamplerConfig
) -> Counts:
    """Assign by NeMo's two modes.

    In strict mode a row stays in its duration group, or has no bucket. In lenient mode it goes to
    the first bucket that it fits.
    """
    loader = config.nemo
    is_strict = loader is None or loader.bucketing_2d_strict_mode
    group_edge = np.append(bins.seconds, np.inf)[np.searchsorted(bins.seconds, seconds)]
    buckets = np.full(len(seconds), NO_BUCKET, np.int32)
    for bucket, (most_seconds, most_tokens) in reversed(list(enumerate(bins))):
        fits = group_edge == most_seconds if is_strict else seconds <= most_seconds
        buckets[fits & (tokens <= most_tokens)] = bucket
    if is_strict and loader and isinstance(loader.max_tps, tuple):
        buckets[tokens / seconds > np.array(loader.max_tps)[buckets]] = NO_BUCKET
    return buckets
