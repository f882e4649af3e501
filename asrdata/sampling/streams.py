"""The order in which rows reach a sampler: one dataset after another, repeated, or mixed."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from asrdata.config.datasets import Data, Dataset, Mix, list_datasets
from asrdata.data.table import Table
from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import Integers, RowNumbers, make_bounds
from asrdata.sampling.pool import Counts, Mask, Pool
from asrdata.sampling.twister import make_python_generator

Value = TypeVar("Value")

_NEVER_EMPTY = 2**62


class RowStream(Protocol):
    size: int  # the rows of one pass

    def take(self, count: int) -> RowNumbers:
        """Take the next rows. A stream gives fewer than `count` only at its end."""


@dataclass(frozen=True)
class Datasets:
    """How a table's rows are divided among datasets and shards, and how those are mixed."""

    data: Data
    sizes: tuple[int, ...]
    shards: Counts  # for each row

    @classmethod
    def of(cls, table: Table) -> "Datasets":
        return cls(table.corpus.data, table.dataset_rows, table.shards)

    @property
    def is_blend(self) -> bool:
        return isinstance(self.data, Mix)

    @property
    def slices(self) -> list[slice]:
        """The rows of each dataset."""
        return [slice(*pair) for pair in itertools.pairwise(make_bounds(self.sizes).tolist())]

    def open_stream(
        self,
        *,
        seed: int,
        is_endless: bool,
        speeds: int = 1,
        shard_shuffler: np.random.Generator | None = None,
    ) -> RowStream:
        """Open the stream of the pool's rows that Lhotse would read."""
        orders = self._order_datasets(shard_shuffler)
        copies = []
        for copy in range(speeds):
            first_row = copy * len(self.shards)
            leaves = [_DatasetStream(*order, first_row, is_endless) for order in orders]
            copies.append(_mix_datasets(self.data, leaves, seed, is_endless))
        if speeds == 1:
            return copies[0]
        return _MixedStream(copies, [1.0] * speeds, 0, is_endless)  # NeMo gives this mix no seed.

    def expect_repeats(self, pool: Pool, kept: Mask) -> NDArray[np.float64] | None:
        """Give how often each row is due in an epoch of as many rows as are kept.

        Returns None if that is once for every row.
        """
        counts = [int(np.count_nonzero(pool.by_speed(kept)[:, rows])) for rows in self.slices]
        repeats = np.array(_find_shares(self.data, counts)) * sum(counts) / np.maximum(counts, 1)
        if np.allclose(repeats[np.array(counts) > 0], 1):
            return None
        return np.resize(np.repeat(repeats, self.sizes), len(kept))

    def find_eligible_share(self, pool: Pool, eligible: Mask) -> float:
        """Find the share of an endless stream's rows that reach the sampler."""
        parts = (pool.by_speed(eligible)[:, rows] for rows in self.slices)
        passing = [part.mean() if part.size else 0.0 for part in parts]
        return float(np.dot(_find_shares(self.data, list(self.sizes)), passing))

    def _order_datasets(
        self, shuffler: np.random.Generator | None
    ) -> list[tuple[Integers, Integers, RowNumbers | None]]:
        """Give, for each dataset, the starts and sizes of the runs in which it is read."""
        if shuffler is None:
            runs = ((rows.start, rows.stop - rows.start) for rows in self.slices)
            return [(np.array([start]), np.array([size]), None) for start, size in runs]
        orders: list[tuple[Integers, Integers, RowNumbers | None]] = []
        for rows, numbers, starts, sizes in self._rows_by_shard:
            places = shuffler.permutation(self._shard_count)
            order = np.argsort(places[numbers], kind="stable")
            orders.append((starts[order], sizes[order], rows))
        return orders

    @functools.cached_property
    def _shard_count(self) -> int:
        return int(self.shards.max()) + 1

    @functools.cached_property
    def _rows_by_shard(self) -> list[tuple[RowNumbers, Counts, Integers, Integers]]:
        """Each dataset's rows sorted by shard, and each shard's number, start and size in them.

        All streams share these, so that a thousand workers take no more memory than one.
        """
        datasets = []
        for rows in self.slices:
            order = np.argsort(self.shards[rows], kind="stable")
            numbers, starts, sizes = np.unique(
                self.shards[rows][order], return_index=True, return_counts=True
            )
            datasets.append(((order + rows.start).astype(np.int32), numbers, starts, sizes))
        return datasets


def read_chunks(stream: RowStream, eligible: Mask, size: int) -> Iterator[tuple[RowNumbers, bool]]:
    """Read `size` rows at a time. Gives those that are eligible, and whether they are the last."""
    is_last = False
    while not is_last:
        rows = stream.take(size)
        is_last = len(rows) < size
        yield rows[eligible[rows]], is_last


class _DatasetStream:
    """Runs of consecutive places, one after the other. A place is a row, or an index of `rows`."""

    def __init__(
        self,
        starts: Integers,
        sizes: Integers,
        rows: RowNumbers | None,
        first_row: int,
        is_endless: bool,
    ) -> None:
        self._ends = np.cumsum(sizes)
        self._shifts = starts - (self._ends - sizes)
        self._rows = rows
        self._first_row = first_row
        self._is_endless = is_endless
        self._position = 0
        self.size = int(sizes.sum())

    def take(self, count: int) -> RowNumbers:
        if not (self._is_endless and self.size):
            count = min(count, self.size - self._position)
        if not count:
            return np.zeros(0, np.int32)
        places = np.arange(self._position, self._position + count)
        self._position += count
        if self._is_endless:
            places %= self.size
        if len(self._ends) == 1:
            places += self._shifts[0]
        else:
            places += self._shifts[np.searchsorted(self._ends, places, "right")]
        rows = places.astype(np.int32) if self._rows is None else self._rows[places]
        return rows + np.int32(self._first_row)


class _MixedStream:
    """Lhotse's `CutSet.mux`."""

    def __init__(
        self, parts: Sequence[RowStream], weights: Sequence[float], seed: int, is_endless: bool
    ) -> None:
        self._parts = parts
        self._weights = np.array(weights, np.float64)
        self._generator = make_python_generator(seed)
        self._spare_draws = np.zeros(0)
        self._left = np.array(
            [_NEVER_EMPTY if is_endless and part.size else part.size for part in parts], np.int64
        )
        self.size = sum(part.size for part in parts)

    def take(self, count: int) -> RowNumbers:
        count = min(count, sum(self._left.tolist()))
        # Each part may use up one draw, when it is found to be empty.
        missing = max(0, count + len(self._parts) - len(self._spare_draws))
        draws = np.concatenate([self._spare_draws, self._generator.random_sample(missing)])
        choices, used = _choose_parts(draws, self._weights, self._left, count)
        self._spare_draws = draws[used:].copy()
        counts = np.bincount(choices, minlength=len(self._parts))
        taken = [part.take(int(own)) for part, own in zip(self._parts, counts, strict=True)]
        return _interleave_parts(np.concatenate(taken), make_bounds(counts), choices)


def _mix_datasets(
    data: Data, datasets: Sequence[RowStream], seed: int, is_endless: bool
) -> RowStream:
    if isinstance(data, Dataset):
        return datasets[0]
    parts = [_mix_datasets(part, own, seed, is_endless) for part, own in _group(data, datasets)]
    weights = [weight or part.size for weight, part in zip(data.weights, parts, strict=True)]
    return _MixedStream(parts, weights, seed, is_endless)


def _find_shares(data: Data, counts: Sequence[int]) -> list[float]:
    """Find the share of draws that each dataset gets, if it has so many rows."""
    if isinstance(data, Dataset):
        return [1.0]
    parts = list(_group(data, counts))
    weights = [
        (weight or sum(own)) if any(own) else 0
        for weight, (_, own) in zip(data.weights, parts, strict=True)
    ]
    total = sum(weights) or 1
    return [
        share * weight / total
        for weight, (part, own) in zip(weights, parts, strict=True)
        for share in _find_shares(part, own)
    ]


def _group(mix: Mix, of_datasets: Sequence[Value]) -> Iterator[tuple[Data, list[Value]]]:
    """Give each part of a mix with the values that belong to its datasets."""
    remaining = iter(of_datasets)
    for part in mix.parts:
        yield part, [next(remaining) for _ in list_datasets(part)]


@compiled
def _choose_parts(
    draws: NDArray[np.float64], weights: NDArray[np.float64], left: Integers, count: int
) -> tuple[Counts, int]:
    """Choose the part for each of `count` rows, and say how many draws that took.

    A part leaves the mix when it is drawn and found empty, which uses up that draw.
    """
    choices = np.zeros(count, np.int32)
    cumulative = np.cumsum(weights)
    made = used = 0
    while made < count and used < len(draws):
        point = draws[used] * cumulative[-1]
        used += 1
        part = min(int(np.searchsorted(cumulative, point, "right")), len(left) - 1)
        if left[part]:
            left[part] -= 1
            choices[made] = part
            made += 1
        else:
            weights[part] = 0.0
            cumulative = np.cumsum(weights)
    return choices[:made], used


@compiled
def _interleave_parts(by_part: RowNumbers, starts: Integers, choices: Counts) -> RowNumbers:
    rows = np.empty(len(choices), np.int32)
    for position, part in enumerate(choices):
        rows[position] = by_part[starts[part]]
        starts[part] += 1
    return rows
