"""NeMo's classic loader on tarred sets, simulated.

Each set is a bucket, which a rank reads to its end before the next one.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asrdata.errors import Notice, UsageError
from asrdata.sampling.epoch import (
    Epoch,
    RowNumbers,
    cut_into_pieces,
    interleave_ranks,
    join_pieces,
)
from asrdata.sampling.schedule import BucketBound
from asrdata.sampling.schedules.dynamic import shuffle_through_buffer
from asrdata.sampling.schedules.fixed import cut_by_size
from asrdata.sampling.schedules.nemo import NemoSchedule
from asrdata.sampling.twister import make_python_twister


class NemoTarredSchedule(NemoSchedule):
    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        ranks = [self._draw_rank(number, rank) for rank in range(self.config.world_size)]
        return cut_into_pieces(interleave_ranks(ranks))

    def list_warnings(self) -> Iterator[Notice]:
        ranks = self.config.world_size
        if self.loader.tarred_shard_strategy == "scatter":
            for rows in self.datasets.slices:
                shards = len(np.unique(self.datasets.shards[rows]))
                if shards > 1 and shards % ranks:
                    yield Notice(
                        "unread_shards",
                        f"NeMo never reads {shards % ranks} of {shards} shards on {ranks} ranks. "
                        "Make the number of shards a multiple of the number of ranks.",
                    )
        yield from super().list_warnings()

    def find_bounds(self) -> tuple[BucketBound, ...]:
        (bound,) = super().find_bounds()
        size = min(max(self._batch_sizes), int(np.count_nonzero(self.eligible)))
        return (replace(bound, max_size=size, padded_duration=size * bound.longest_seconds),)

    def _draw_rank(self, number: int, rank: int) -> Epoch:
        config = self.config
        generator = np.random.default_rng([abs(config.seed), number, rank])
        shares = [by_rank[rank] for by_rank in self._shares]
        if config.shuffle:
            shares = [self._shuffle(rows, generator) for rows in shares]
        order = self._order_sets(number, generator)
        sizes = self._batch_sizes
        if self.loader.bucketing_batch_size is None or len(shares) == 1:
            # The DataLoader does the batching, and runs on from one set into the next.
            rows = np.concatenate([shares[place] for place in order])
            batches = cut_by_size(rows, sizes[0], config.drop_last)
        else:
            batches = join_pieces(
                cut_by_size(shares[place], sizes[place], drop_last=False) for place in order
            )
        return batches.select(np.arange(min(len(batches), config.steps or len(batches))))

    @functools.cached_property
    def _batch_sizes(self) -> list[int]:
        """For each set. A single `bucketing_batch_size` is the last's, and others get multiples."""
        sets = len(self.datasets.sizes)
        given = self.loader.bucketing_batch_size if sets > 1 else None
        if given is None:
            return [self.config.batch_size or 1] * sets
        if isinstance(given, int):
            return [given * (sets - place) for place in range(sets)]
        if len(given) != sets:
            raise UsageError(f"bucketing_batch_size has {len(given)} values for {sets} buckets.")
        return list(given)

    @functools.cached_property
    def _shares(self) -> list[list[RowNumbers]]:
        """For each set, the rows of each rank."""
        sets = (np.flatnonzero(self.eligible[part]) + part.start for part in self.datasets.slices)
        return [self._share_out(rows.astype(np.int32)) for rows in sets]

    def _share_out(self, rows: RowNumbers) -> list[RowNumbers]:
        """Give each rank an equal run of shards. The shards left over are never read."""
        ranks = self.config.world_size
        if self.loader.tarred_shard_strategy == "replicate":
            return [rows] * ranks
        numbers, shard_of_row = np.unique(self.datasets.shards[rows], return_inverse=True)
        if len(numbers) == 1:  # The manifest does not say which shard holds a row.
            return [rows[rank::ranks] for rank in range(ranks)]
        if len(numbers) < ranks:
            return [rows[:0]] * ranks
        rank_of_row = shard_of_row // (len(numbers) // ranks)
        ends = np.cumsum(np.bincount(rank_of_row, minlength=ranks))
        return np.split(rows[np.argsort(rank_of_row, kind="stable")], ends)[:ranks]

    @functools.cached_property
    def _shard_count(self) -> int:
        return int(self.datasets.shards.max()) + 1

    def _shuffle(self, rows: RowNumbers, generator: np.random.Generator) -> RowNumbers:
        """Read the shards in a random order, and their rows through a buffer of `shuffle_n`."""
        places = generator.permutation(self._shard_count)
        rows = rows[np.argsort(places[self.datasets.shards[rows]], kind="stable")]
        held = self.loader.shuffle_n
        if held is None:
            held = 4 * (self.config.batch_size or 1)
        twister = make_python_twister(int(generator.integers(2**32)))
        if not held:
            return rows
        return rows[shuffle_through_buffer(len(rows), min(held, len(rows) + 1), twister)]

    def _order_sets(self, number: int, generator: np.random.Generator) -> list[int]:
        count = len(self.datasets.sizes)
        order = np.arange(count)
        if self.loader.bucketing_strategy == "fully_randomized":
            order = generator.permutation(count)
        elif self.loader.bucketing_strategy == "synced_randomized":
            shared = np.random.RandomState(0)
            for _ in range(number + 1):
                order = shared.permutation(count)
        return [int(place) for place in order]
