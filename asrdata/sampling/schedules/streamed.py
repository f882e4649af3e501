"""What the samplers of other toolkits share: they take rows as these arrive from the sources."""

import functools
import math
from collections.abc import Iterator

import numpy as np

from asrdata.config.datasets import Mix
from asrdata.data.sources import Corpus
from asrdata.errors import Notice, counted
from asrdata.limits import check_limit
from asrdata.sampling.bins import find_sampler_cost, find_size_limits
from asrdata.sampling.epoch import PIECE_ROWS, Epoch, RowNumbers
from asrdata.sampling.pool import Seconds, sample_evenly, slice_rows
from asrdata.sampling.randomness import correlate_with_order
from asrdata.sampling.schedule import BucketBound, Schedule
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.streams import read_chunks
from asrdata.sampling.supply import Supply

_SAMPLE_ROWS = 20_000
_SORTED_CORRELATION = 0.8

Chunks = Iterator[tuple[RowNumbers, bool]]  # rows in order of arrival; whether they are the last


def reads_for_ever(corpus: Corpus, config: SamplerConfig) -> bool:
    """Tell whether the sampler reads a stream that starts over, and so never runs out of rows."""
    loader = config.nemo
    is_blend = isinstance(corpus.data, Mix)
    if loader is None:
        return is_blend
    return loader.use_lhotse and not loader.force_finite and (is_blend or corpus.is_tarred)


class StreamedSchedule(Schedule):
    def __init__(self, supply: Supply, config: SamplerConfig) -> None:
        super().__init__(supply, config)
        corpus = supply.corpus
        # Only NeMo's loaders read shards in a way of their own.
        self.reads_shards = config.nemo is not None and corpus.is_tarred
        self.is_endless = reads_for_ever(corpus, config)

    @classmethod
    def check_settings(cls, corpus: Corpus, config: SamplerConfig) -> None:
        if reads_for_ever(corpus, config):
            check_limit("steps × world_size", int(config.steps or 1) * int(config.world_size))

    @functools.cached_property
    def steps(self) -> int | None:
        """The most steps in an epoch. An endless run defaults to about one pass's worth."""
        config = self.config
        if not self.is_endless:
            return config.steps
        steps = config.steps or self.count_steps_of_one_pass()
        batch_rows = math.ceil(self.rows_per_batch)
        epoch_rows = int(steps) * int(config.world_size) * batch_rows
        check_limit("the size of a batch of an endless source", batch_rows)
        check_limit("the number of rows in an endless epoch", epoch_rows)
        check_limit("epochs × rows", int(config.epochs) * epoch_rows)
        return steps

    def count_steps_of_one_pass(self) -> int:
        rows = int(np.count_nonzero(self.eligible))
        return math.ceil(rows / self.rows_per_batch / self.config.world_size)

    @functools.cached_property
    def rows_per_batch(self) -> float:
        """Estimate the mean size of a batch."""
        config = self.config
        limits = find_size_limits(self.bins, config)
        rows, batches = 0, 0.0
        for part in slice_rows(len(self.pool)):
            eligible = self.eligible[part]
            costs = find_sampler_cost(self.pool.seconds[part][eligible], config)
            with np.errstate(over="ignore"):  # A huge batch_duration leaves it to `limits`.
                fitting = (config.batch_duration or np.inf) / costs
            sizes = np.minimum(limits[self.buckets[part][eligible]], fitting)
            rows += len(sizes)
            batches += float(np.sum(1 / np.maximum(sizes, 1)))
        return 1 / (batches / rows)

    def read_rows(
        self, seed: int, rows_at_once: int, shard_shuffler: np.random.Generator | None = None
    ) -> Chunks:
        """Read the rows that reach the sampler, about so many at a time."""
        size = rows_at_once
        if self.is_endless:
            size = min(int(size * self._draws_per_row) + 1, max(size, PIECE_ROWS))
        stream = self.datasets.open_stream(
            self.pool,
            seed=seed,
            is_endless=self.is_endless,
            perturbs_speed=self.config.perturb_speed,
            shard_shuffler=shard_shuffler,
        )
        return read_chunks(stream, self.eligible, size)

    def read_first_rows(self, count: int) -> RowNumbers:
        """Read the first rows that reach the sampler."""
        chunks, missing = [], count
        for rows, _ in self.read_rows(self.config.seed, min(count, PIECE_ROWS)):
            chunks.append(rows[:missing])
            missing -= len(chunks[-1])
            if not missing:
                break
        return np.concatenate(chunks)

    def find_bounds(self) -> tuple[BucketBound, ...]:
        """Find the bounds as sampled, at `min_speed`.

        They do not cover concatenation, or a last step that is shared among the ranks.
        """
        contents = self.bucket_contents
        bounds = []
        for bucket in contents.filled:
            size = self.find_largest_size(bucket)
            if not self.is_endless:
                size = min(size, int(contents.rows[bucket]))
            longest = float(contents.longest_seconds[bucket]) / (self.config.min_speed or 1.0)
            bounds.append(BucketBound(bucket, size, longest, size * longest))
        return tuple(bounds)

    def find_largest_size(self, bucket: int) -> int:
        config = self.config
        size = int(find_size_limits(self.bins, config)[bucket])
        if not config.batch_duration:
            return size
        # A batch takes an n-th row, however long, if n rows as long as its longest so far fit.
        cheapest = find_sampler_cost(float(self.bucket_contents.shortest_seconds[bucket]), config)
        return int(min(size, max(1, config.batch_duration / cheapest + 1e-9)))

    def count_underfilled(self, piece: Epoch) -> int:
        starts = piece.bounds[:-1]
        longest = np.maximum.reduceat(self.pool.seconds[piece.rows], starts)
        with_another = (piece.sizes + 1) * find_sampler_cost(longest, self.config)
        has_time = with_another <= (self.config.batch_duration or np.inf)
        limits = find_size_limits(self.bins, self.config)[self.buckets[piece.rows[starts]]]
        return int((has_time & (piece.sizes < limits)).sum())

    def list_warnings(self) -> Iterator[Notice]:
        yield from self.warn_of_order()
        if self.is_endless and not self.config.steps:
            yield Notice(
                "endless_sources",
                f"These sources never end, so an epoch here is {counted(self.steps or 0, 'step')}, "
                "about one pass over their rows. Set --steps to your limit_train_batches.",
            )
        if not self.pool.tokens.any():
            yield Notice(
                "no_text",
                "No row has any text, so all token figures are 0. Name its key with --text-field.",
            )

    def warn_of_order(self) -> Iterator[Notice]:
        remedy = self.advise_on_sorted_rows()
        if remedy is None or len(self.sample) < 20 or self.datasets.is_blend:
            return
        correlation = correlate_with_order(self.sample)
        if abs(correlation) > _SORTED_CORRELATION:
            yield Notice(
                "sorted_manifest",
                f"The manifest is sorted by duration (rank correlation {correlation:.2f}), so "
                "every epoch goes through the lengths in order. "
                f"Shuffle the manifest, or {remedy}.",
            )

    def advise_on_sorted_rows(self) -> str | None:
        """Say what would make the order of the manifest irrelevant. None means that it is."""
        return None if self.config.shuffle else "set --shuffle"

    @functools.cached_property
    def sample(self) -> Seconds:
        """The durations of some of the kept rows, in their order."""
        return sample_evenly(self.pool.seconds, self.kept, _SAMPLE_ROWS)

    @functools.cached_property
    def _draws_per_row(self) -> float:
        """How many rows an endless stream has to give for one that reaches the sampler."""
        share = self.datasets.find_eligible_share(self.pool, self.eligible)
        draws = 1 / share if share else math.inf
        check_limit("the number of rows drawn for each that is kept", draws)
        return draws
