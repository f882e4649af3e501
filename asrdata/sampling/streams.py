"""The order in which rows reach a sampler: one dataset after another, repeated, or mixed."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from asrdata.config.datasets import Data, Dataset, Mix, list_datasets
from asrdata.data.sources import Corpus
from asrdata.data.table import Table
from asrdata.errors import AsrDataError
from asrdata.sampling.epoch import PIECE_ROWS, Integers, RowNumbers, make_bounds
from asrdata.sampling.pool import Counts, Mask, Pool
from asrdata.sampling.row_streams import (
    DatasetStream,
    FewOpenStreams,
    FlattenedStream,
    MixedStream,
    RowStream,
    Runs,
)

Value = TypeVar("Value")

_MOST_FRUITLESS_ROWS = 64 * PIECE_ROWS


class _Leaf(NamedTuple):
    """One dataset, ready to be read."""

    runs: Runs
    is_tarred: bool
    files: int
    lines: int  # Its weight by default. NeMo also counts the rows that it skips.


@dataclass(frozen=True)
class Datasets:
    """How a table's rows are divided among datasets and shards, and how those are mixed."""

    data: Data
    sizes: tuple[int, ...]
    shards: Counts  # for each row of the table
    first_row: int
    are_tarred: tuple[bool, ...]
    file_counts: tuple[int, ...]
    line_counts: tuple[int, ...]

    @classmethod
    def of(cls, table: Table, corpus: Corpus, first_dataset: int = 0) -> "Datasets":
        """Describe a corpus that is the table's, or a run of its datasets."""
        own = slice(first_dataset, first_dataset + len(corpus.files))
        return cls(
            data=corpus.data,
            sizes=table.dataset_rows[own],
            shards=table.shards,
            first_row=sum(table.dataset_rows[:first_dataset]),
            are_tarred=tuple(
                any(source.shards or source.format.keeps_audio_in_shards for source in files)
                for files in corpus.files
            ),
            file_counts=tuple(map(len, corpus.files)),
            line_counts=table.dataset_lines[own],
        )

    @property
    def is_blend(self) -> bool:
        return isinstance(self.data, Mix)

    @property
    def slices(self) -> list[slice]:
        """The rows of each dataset."""
        bounds = make_bounds(self.sizes) + self.first_row
        return [slice(*pair) for pair in itertools.pairwise(bounds.tolist())]

    def open_stream(
        self,
        pool: Pool,
        *,
        seed: int,
        is_endless: bool,
        perturbs_speed: bool,
        shard_shuffler: np.random.Generator | None = None,
    ) -> RowStream:
        """Open the stream of the pool's rows that Lhotse would read."""
        orders = self._order_datasets(shard_shuffler)
        leaves = list(map(_Leaf, orders, self.are_tarred, self.file_counts, self.line_counts))

        def open_at_speed(number: int) -> RowStream:
            shift = number * pool.rows_per_speed
            if not pool.texts:
                return _open_data(self.data, leaves, shift, seed, is_endless)
            rows = _open_data(self.data, leaves, 0, seed, is_endless)
            own = pool.texts.parents.searchsorted([self.first_row, self.slices[-1].stop])
            return FlattenedStream(rows, pool.texts, rows.size + int(own[1] - own[0]), shift)

        if perturbs_speed:
            copies = [open_at_speed(number) for number in range(len(pool.speeds))]
            stream: RowStream = MixedStream(copies, [1.0] * len(copies), 0)  # NeMo gives no seed.
        else:
            stream = open_at_speed(0)
        return FlattenedStream(stream, pool.windows, len(pool)) if pool.windows else stream

    def find_shares(self, counts: Sequence[int] | None = None) -> list[float]:
        """Find the share of draws that each dataset gets, if it has so many rows."""
        return _find_shares(self.data, self.sizes if counts is None else counts)

    def expect_repeats(self, pool: Pool, kept: Mask) -> NDArray[np.float64] | None:
        """Give how often each row is due in an epoch of as many rows as are kept.

        Returns None if that is once for every row.
        """
        counts = self._count_by_dataset(pool, kept)
        repeats = np.array(self.find_shares(counts)) * sum(counts) / np.maximum(counts, 1)
        if np.allclose(repeats[np.array(counts) > 0], 1):
            return None
        of_rows = np.zeros(pool.table_size)
        of_rows[self.first_row : self.slices[-1].stop] = np.repeat(repeats, self.sizes)
        return pool.spread(of_rows)

    def find_eligible_share(self, pool: Pool, eligible: Mask) -> float:
        """Find the share of an endless stream's rows that reach the sampler."""
        forms = self._count_by_dataset(pool, np.broadcast_to(True, len(pool)))
        passing = np.divide(self._count_by_dataset(pool, eligible), np.maximum(forms, 1))
        return float(np.dot(self.find_shares(), passing))

    def _count_by_dataset(self, pool: Pool, chosen: Mask) -> list[int]:
        by_row = pool.count_by_table_row(chosen)
        return [int(by_row[rows].sum()) for rows in self.slices]

    def _order_datasets(self, shuffler: np.random.Generator | None) -> list[Runs]:
        """Give, for each dataset, the runs in which it is read."""
        if shuffler is None and not _splits_into_shards(self.data):
            spans = ((rows.start, rows.stop - rows.start) for rows in self.slices)
            return [Runs(np.array([start]), np.array([size])) for start, size in spans]
        orders = []
        for rows, numbers, starts, sizes in self._rows_by_shard:
            places = shuffler.permutation(self._shard_count)[numbers] if shuffler else numbers
            order = np.argsort(places, kind="stable")
            orders.append(Runs(starts[order], sizes[order], rows))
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
    fruitless = 0
    while not is_last:
        rows = stream.take(size)
        is_last = len(rows) < size
        rows = rows[eligible[rows]]
        fruitless = 0 if len(rows) else fruitless + size
        if stream.is_endless and fruitless > _MOST_FRUITLESS_ROWS + len(eligible):
            raise AsrDataError(
                "The sampler would wait for ever: the datasets that it keeps open have no row that "
                "passes the filters. Leave them out, or remove max_open_streams."
            )
        yield rows, is_last


def _open_data(
    data: Data, leaves: Sequence[_Leaf], first_row: int, seed: int, is_endless: bool
) -> RowStream:
    if isinstance(data, Dataset):
        return DatasetStream(leaves[0].runs, first_row, is_endless)
    if data.max_open_streams and is_endless:
        openers, weights = zip(*_list_openers(data, leaves, first_row, seed), strict=True)
        return FewOpenStreams(openers, weights, data.max_open_streams, seed)
    parts = [
        _open_data(part, own, first_row, seed, is_endless) for part, own in _group(data, leaves)
    ]
    return MixedStream(parts, _list_weights(data, leaves), seed)


def _list_weights(mix: Mix, leaves: Sequence[_Leaf]) -> list[float]:
    lines = (sum(leaf.lines for leaf in own) for _, own in _group(mix, leaves))
    return [weight or count for weight, count in zip(mix.weights, lines, strict=True)]


def _list_openers(
    mix: Mix, leaves: Sequence[_Leaf], first_row: int, seed: int
) -> Iterator[tuple[Callable[[], RowStream], float]]:
    """Give the streams among which `max_open_streams` chooses, each with its weight."""
    for weight, (part, own) in zip(_list_weights(mix, leaves), _group(mix, leaves), strict=True):
        if not mix.is_path_list:  # An entry repeats by itself if it is tarred, or a mix.
            is_endless = isinstance(part, Mix) or own[0].is_tarred
            yield functools.partial(_open_data, part, own, first_row, seed, is_endless), weight
        elif own[0].is_tarred and own[0].files > 1:  # Each shard has the weight of its dataset.
            starts, sizes, rows = own[0].runs
            for shard in range(len(starts)):
                runs = Runs(starts[shard : shard + 1], sizes[shard : shard + 1], rows)
                yield functools.partial(DatasetStream, runs, first_row, False), weight
        else:
            yield functools.partial(DatasetStream, own[0].runs, first_row, False), weight


def _splits_into_shards(data: Data) -> bool:
    if isinstance(data, Dataset):
        return False
    is_split = data.is_path_list and data.max_open_streams is not None
    return is_split or any(map(_splits_into_shards, data.parts))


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
