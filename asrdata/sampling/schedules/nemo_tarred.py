"""NeMo's classic loader on tarred sets, simulated.

Each set is a bucket, which a worker reads to its end before the next one. Only the order of the
shards is shuffled: the rows of a shard come as they lie in it.
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from asrdata.errors import Notice, UsageError
from asrdata.limits import check_limit
from asrdata.sampling.epoch import (
    Epoch,
    RowNumbers,
    cut_into_pieces,
    interleave_ranks,
    join_pieces,
)
from asrdata.sampling.pool import Counts
from asrdata.sampling.schedule import BucketBound
from asrdata.sampling.schedules.fixed import cut_by_size
from asrdata.sampling.schedules.nemo_classic import ClassicSchedule


class NemoTarredSchedule(ClassicSchedule):
    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        ranks = [self._draw_rank(number, rank) for rank in range(self.config.world_size)]
        return cut_into_pieces(interleave_ranks(ranks))

    def find_doubt(self) -> str | None:
        return "tarred shards are shuffled and shared out inside the loader's workers"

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
        """Let the rank's workers take turns."""
        generator = np.random.default_rng([abs(self.config.seed), number, rank])
        workers = max(self.loader.num_workers, 1)
        # Workers are forked anew for each epoch, and so always draw the first order of the sets.
        order = self._order_sets(0 if self.loader.num_workers else number, generator)
        by_worker = [
            _split_among_workers(of[rank], self.datasets.shards, workers) for of in self._shares
        ]
        batches = interleave_ranks(
            [self._draw_worker(shares, order, generator) for shares in zip(*by_worker, strict=True)]
        )
        return batches.slice(0, self.config.steps)

    def _draw_worker(
        self, shares: Sequence[RowNumbers], order: list[int], generator: np.random.Generator
    ) -> Epoch:
        """Batch a worker's rows of each set. `order` gives the sets as they are read."""
        sizes = self._batch_sizes
        read = [(self._shuffle_shards(shares[place], generator), sizes[place]) for place in order]
        if self.loader.bucketing_batch_size is None or len(order) == 1:
            # The DataLoader does the batching, and runs on from one set into the next.
            rows = np.concatenate([rows for rows, _ in read])
            return cut_by_size(rows, sizes[0], self.config.drop_last)
        return join_pieces(cut_by_size(rows, size, drop_last=False) for rows, size in read)

    @functools.cached_property
    def _readings(self) -> list[int]:
        """The sets that an epoch reads: each as often as `bucketing_weights` says."""
        sets = len(self.datasets.sizes)
        weights = self.loader.bucketing_weights or (1,) * sets
        if len(weights) < sets:
            raise UsageError(f"bucketing_weights has {len(weights)} values for {sets} buckets.")
        repeated_rows = np.dot(np.subtract(weights[:sets], 1), self.datasets.sizes)
        check_limit("the number of rows that a loader adds", repeated_rows)
        return [place for place in range(sets) for _ in range(weights[place])]

    @functools.cached_property
    def _batch_sizes(self) -> list[int]:
        """For each set. A single `bucketing_batch_size` gives earlier sets larger multiples."""
        sets = len(self.datasets.sizes)
        given = self.loader.bucketing_batch_size if len(self._readings) > 1 else None
        if given is None:
            return [self.config.batch_size or 1] * sets
        if isinstance(given, int):
            return [given * (len(self._readings) - place) for place in range(sets)]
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

    def _shuffle_shards(self, rows: RowNumbers, generator: np.random.Generator) -> RowNumbers:
        if not self.config.shuffle or self.loader.shuffle_n in (0, 1):
            return rows
        numbers, shard_of_row = np.unique(self.datasets.shards[rows], return_inverse=True)
        return rows[np.argsort(generator.permutation(len(numbers))[shard_of_row], kind="stable")]

    def _order_sets(self, number: int, generator: np.random.Generator) -> list[int]:
        count = len(self._readings)
        order = np.arange(count)
        if self.loader.bucketing_strategy == "fully_randomized":
            order = generator.permutation(count)
        elif self.loader.bucketing_strategy == "synced_randomized":
            shared = np.random.RandomState(0)
            for _ in range(number + 1):
                order = shared.permutation(count)
        return [self._readings[place] for place in order]


def _split_among_workers(rows: RowNumbers, shards: Counts, workers: int) -> list[RowNumbers]:
    """Give each worker every n-th of a rank's shards, with their rows in order."""
    rows = rows[np.argsort(shards[rows], kind="stable")]
    worker_of_row = np.unique(shards[rows], return_inverse=True)[1] % workers
    return [rows[worker_of_row == worker] for worker in range(workers)]
