"""The bucket edges that leave the least padding."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.runtime.jit import compiled
from asrdata.sampling.bins import Bins
from asrdata.sampling.epoch import Integers
from asrdata.sampling.pool import Counts, Seconds
from asrdata.sampling.settings import SamplerConfig

_MAX_TABLE_CELLS = 50_000_000  # buckets times distinct lengths: 200 MB


def find_optimal_edges(
    lengths: NDArray[Any], num_buckets: int, weights: NDArray[Any] | None = None
) -> NDArray[Any]:
    """Find the inclusive upper edges that minimize the total of every length padded to its edge.

    Exact, unless the table would be too large; edges are then chosen among evenly spread lengths.
    `weights` says how often each length counts.
    """
    values, counts = np.unique(lengths, return_counts=True)
    if len(values) <= num_buckets:
        return values
    if weights is not None:
        counts = np.bincount(values.searchsorted(lengths), weights)
    rows_up_to = np.cumsum(counts).astype(np.float64)
    stride = -(-len(values) * num_buckets // _MAX_TABLE_CELLS)
    values, rows_up_to = values[::-stride][::-1], rows_up_to[::-stride][::-1]
    buckets = min(num_buckets, len(values))
    return values[_find_best_ends(values.astype(np.float64), np.append(0.0, rows_up_to), buckets)]


def choose_duration_edges(seconds: Seconds, config: SamplerConfig) -> Seconds:
    """Choose those of the config's bins that these rows need, or else the optimal ones."""
    if config.bins is None:
        return find_optimal_edges(seconds, config.num_buckets)
    edges = np.append(np.unique(Bins(config.bins).seconds), np.inf)
    used: Seconds = edges[np.unique(np.searchsorted(edges, seconds))]
    return np.append(used[:-1], seconds.max())


def round_up_last_edge(bins: Bins) -> Bins:
    """Leave room in the last edge: NeMo goes by the header, and drops a row a hair beyond it."""
    longest = bins.seconds[-1]
    last = math.ceil(round(longest * 100, 6) + 1) / 100
    if not bins.has_tokens:
        return Bins((*bins[:-1], last))
    return Bins((last if edge == longest else edge, most) for edge, most in bins)


def make_optimal_bins(
    seconds: Seconds, tokens: Counts, edges: Seconds, token_buckets: int
) -> tuple[Bins, Counts]:
    """Make bins of these duration edges, divided by tokens if asked, and give each row's bucket."""
    groups = np.searchsorted(edges, seconds).astype(np.int32)
    if token_buckets == 1:
        return Bins(edges.tolist()), groups
    bins: list[tuple[float, int]] = []
    buckets = np.zeros(len(seconds), np.int32)
    for group, edge in enumerate(edges.tolist()):
        rows = np.flatnonzero(groups == group)
        token_edges = find_optimal_edges(tokens[rows], token_buckets)
        buckets[rows] = len(bins) + np.searchsorted(token_edges, tokens[rows])
        bins += [(edge, most) for most in token_edges.tolist()]
    return Bins(bins), buckets


@compiled
def _find_best_ends(values: Seconds, rows: Seconds, buckets: int) -> Integers:
    """Find where each bucket ends, by dynamic programming in O(buckets · values).

    `rows[j]` counts the rows of `values[:j]`.
    With one more bucket, best[j] = min over i < j of best[i] + (rows[j] - rows[i]) · values[j - 1].
    Each i is a line in values[j - 1], and both slopes and queries come in order, so the lowest
    line is found by walking along their lower hull.
    """
    count = len(values)
    best = np.zeros(count + 1)
    best[1:] = rows[1:] * values
    starts = np.zeros((buckets, count + 1), np.int32)
    hull = np.empty(count + 1, np.int64)
    for bucket in range(1, buckets):
        before = best.copy()
        front = back = 0
        for end in range(bucket + 1, count + 1):
            new = end - 1
            while back - front > 1:
                a, b = hull[back - 2], hull[back - 1]
                if (before[new] - before[b]) * (rows[b] - rows[a]) > (before[b] - before[a]) * (
                    rows[new] - rows[b]
                ):
                    break
                back -= 1
            hull[back] = new
            back += 1
            value = values[end - 1]
            while back - front > 1:
                a, b = hull[front], hull[front + 1]
                if before[b] - before[a] > (rows[b] - rows[a]) * value:
                    break
                front += 1
            starts[bucket, end] = start = hull[front]
            best[end] = before[start] + (rows[end] - rows[start]) * value
    ends = np.empty(buckets, np.int64)
    end = count
    for bucket in range(buckets - 1, -1, -1):
        ends[bucket] = end - 1
        end = starts[bucket, end]
    return ends
