"""The order in which rows reach a sampler: one dataset after another, repeated, or mixed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from asrdata.config.datasets import Data, Dataset, Mix, datasets_in
from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import Integers, Rows
from asrdata.sampling.pool import SPEEDS, Counts, Mask
from asrdata.sampling.twister import python_uniforms

Value = TypeVar("Value")


@dataclass(frozen=True)
class Layout:
    """How a pool's rows are divided among datasets and shards, and how they are read."""

    data: Data
    dataset_rows: tuple[int, ...]
    shards: Counts
    tarred: bool = False
    endless: bool = False

    def datasets(self) -> list[Rows]:
        rows = np.arange(len(self.shards), dtype=np.int32)
        return np.split(rows, np.cumsum(self.dataset_rows)[:-1])


@dataclass(frozen=True)
class _Stream:
    rows: int  # in one pass
    take: Callable[[int], Rows]  # the first so many, starting over as often as it takes


def stream_rows(
    layout: Layout,
    count: int | None,
    *,
    seed: int,
    perturb_speed: bool,
    shard_shuffler: np.random.Generator | None = None,
) -> Rows:
    """The first `count` rows of an endless stream, or with None, all the rows of one pass."""
    datasets = layout.datasets()
    if shard_shuffler is not None:
        datasets = [by_shuffled_shard(rows, layout.shards, shard_shuffler) for rows in datasets]
    endless = count is not None
    stream = _stream(layout.data, datasets, seed, endless)
    if perturb_speed:
        copies = [_shifted(stream, copy * len(layout.shards)) for copy in range(len(SPEEDS))]
        stream = _mixed(copies, [1.0] * len(SPEEDS), 0, endless)  # NeMo gives this mix no seed.
    return stream.take(stream.rows if count is None else count)


def expected_repeats(layout: Layout, kept: Mask) -> NDArray[np.float64] | None:
    """How often each row is due in an epoch of as many rows as are kept; None without weights."""
    kept_rows = kept.reshape(-1, len(layout.shards)).sum(axis=0)
    counts = [int(kept_rows[rows].sum()) for rows in layout.datasets()]
    repeats = np.array(_shares(layout.data, counts)) * sum(counts) / np.maximum(counts, 1)
    if np.allclose(repeats[np.array(counts) > 0], 1):
        return None
    return np.resize(np.repeat(repeats, layout.dataset_rows), len(kept))


def eligible_share(layout: Layout, eligible: Mask) -> float:
    """The share of an endless stream's rows that pass the filters, given the datasets' weights."""
    by_row = eligible.reshape(-1, len(layout.shards)).mean(axis=0)
    passing = [by_row[rows].mean() if len(rows) else 0.0 for rows in layout.datasets()]
    return float(np.dot(_shares(layout.data, list(layout.dataset_rows)), passing))


def _shares(data: Data, counts: list[int]) -> list[float]:
    if isinstance(data, Dataset):
        return [1.0]
    parts = list(_parts(data, counts))
    weights = [(w or sum(own)) * any(own) for w, (_, own) in zip(data.weights, parts, strict=True)]
    return [
        share * weight / (sum(weights) or 1)
        for weight, (part, own) in zip(weights, parts, strict=True)
        for share in _shares(part, own)
    ]


def _parts(mix: Mix, of_datasets: list[Value]) -> Iterator[tuple[Data, list[Value]]]:
    """Each part, with the values that belong to its datasets."""
    remaining = iter(of_datasets)
    for part in mix.parts:
        yield part, [next(remaining) for _ in datasets_in(part)]


def _stream(data: Data, datasets: list[Rows], seed: int, endless: bool) -> _Stream:
    if isinstance(data, Dataset):
        return _Stream(len(datasets[0]), lambda count: np.resize(datasets[0], count))
    parts = [_stream(part, own, seed, endless) for part, own in _parts(data, datasets)]
    weights = [weight or part.rows for weight, part in zip(data.weights, parts, strict=True)]
    return _mixed(parts, weights, seed, endless)


def _shifted(stream: _Stream, by: int) -> _Stream:
    return _Stream(stream.rows, lambda count: stream.take(count) + np.int32(by))


def _mixed(parts: Sequence[_Stream], weights: Sequence[float], seed: int, endless: bool) -> _Stream:
    """Lhotse's `CutSet.mux`."""

    def take(count: int) -> Rows:
        left = np.array([count if endless and part.rows else part.rows for part in parts], np.int64)
        draws = python_uniforms(seed, count + len(parts))
        choices = _choose_parts(draws, np.array(weights, np.float64), left, count)
        counts = np.bincount(choices, minlength=len(parts))
        rows = np.empty(count, np.int32)
        taken = [part.take(int(needed)) for part, needed in zip(parts, counts, strict=True)]
        rows[np.argsort(choices, kind="stable")] = np.concatenate(taken)
        return rows

    return _Stream(sum(part.rows for part in parts), take)


@compiled
def _choose_parts(
    draws: NDArray[np.float64], weights: NDArray[np.float64], left: Integers, count: int
) -> Counts:
    """A part leaves the mix when it is drawn and found empty, which uses up that draw."""
    choices = np.empty(count, np.int32)
    cumulative = np.cumsum(weights)
    made = 0
    for draw in draws:
        if made == count:
            break
        part = min(int(np.searchsorted(cumulative, draw * cumulative[-1], "right")), len(left) - 1)
        if left[part]:
            left[part] -= 1
            choices[made] = part
            made += 1
        else:
            weights[part] = 0.0
            cumulative = np.cumsum(weights)
    return choices


def by_shuffled_shard(rows: Rows, shards: Counts, shuffler: np.random.Generator) -> Rows:
    places = shuffler.permutation(int(shards.max()) + 1)
    return rows[np.argsort(places[shards[rows]], kind="stable")]
