"""Lhotse's `DynamicBucketingSampler`: each batch comes from one bucket of a buffer of rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from asrdata.errors import AsrDataError, Notice, counted
from asrdata.sampling.bins import (
    NO_BUCKET,
    Bins,
    assign_buckets,
    estimate_bins,
    find_sampler_cost,
    find_size_limits,
    space_bins_evenly,
)
from asrdata.sampling.schedules.bucketing_loop import draw_bucketed_batches
from asrdata.sampling.schedules.lhotse import Batches, LhotseSchedule
from asrdata.sampling.schedules.streamed import Chunks
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply
from asrdata.sampling.twister import make_python_twister

_BUCKET_CHOICE_SEED = 1234  # Lhotse's, the same in every epoch and on every rank
_UNREPRESENTATIVE_GAP = 0.1  # between two cumulative distributions; chance gives about 0.01


class BucketingSchedule(LhotseSchedule):
    def __init__(self, supply: Supply, config: SamplerConfig) -> None:
        super().__init__(supply, config)
        self.bins = self._choose_bins()
        self.buckets = assign_buckets(self.pool, self.bins, config)
        if config.bucket_batch_sizes:
            self.eligible = self.kept & (self.buckets != NO_BUCKET)
        if not self.eligible.any():
            raise AsrDataError(
                f"No row fits a bucket: the last bin is {self.bins[-1]}. Raise the bins."
            )

    def replay_batches(self, chunks: Chunks, config: SamplerConfig, number: int) -> Batches:
        limits = find_size_limits(self.bins, config)
        twister = make_python_twister(config.seed + number)
        bucket_twister = make_python_twister(_BUCKET_CHOICE_SEED)
        progress = np.zeros(2, np.int64)
        buffered = np.zeros(0, np.int32)
        for arrived, is_last in chunks:
            rows = np.concatenate([buffered, arrived])
            positions, bounds, has_ended = draw_bucketed_batches(
                costs=find_sampler_cost(self.pool.seconds[rows], config),
                buckets=self.buckets[rows].astype(np.int32),
                is_last=is_last,
                budget=float(config.batch_duration or math.inf),
                limits=limits,
                buffer_size=int(min(config.buffer_size, len(rows) + 1)),
                shuffle=config.shuffle,
                drop_last=config.drop_last,
                ranks_in_sync=int(config.world_size) if config.sync_buckets else 0,
                twister=twister,
                bucket_twister=bucket_twister,
                progress=progress,
            )
            yield rows[positions], bounds
            if has_ended:
                return
            buffered = np.delete(rows, positions)

    def make_real_sampler(self, cuts: Any, config: SamplerConfig, **shared: Any) -> Any:
        from lhotse.dataset import DynamicBucketingSampler
        from lhotse.dataset.sampling.dynamic_bucketing import FixedBucketBatchSizeConstraint

        from asrdata.sampling.recording import GivenBuckets

        edges = list(range(len(self.bins)) if self.bins.has_tokens else self.bins)
        sizes = list(config.bucket_batch_sizes or ())
        if self.bins.has_tokens:
            shared["constraint"] = GivenBuckets(edges, sizes, buckets=self.buckets)
        elif sizes:
            shared["constraint"] = FixedBucketBatchSizeConstraint(edges, sizes)
        return DynamicBucketingSampler(
            cuts,
            duration_bins=edges,
            buffer_size=config.buffer_size,
            sync_buckets=config.sync_buckets,
            **shared,
        )

    def describe(self) -> list[str]:
        # Without a size for each bin, rows beyond the last one have a bucket too.
        buckets = len(self.bins) + (self.config.bucket_batch_sizes is None)
        synchronization = [] if self.config.sync_buckets else ["unsynchronized"]
        return [counted(buckets, "bucket"), *synchronization, *super().describe()]

    def list_warnings(self) -> Iterator[Notice]:
        yield from self._warn_of_rows_beyond_bins()
        if self.config.bins is None:
            is_even = self._has_even_bins
            yield from self._warn_of_even_bins() if is_even else self._warn_of_estimated_bins()
        yield from self._warn_of_starved_buffer()
        yield from super().list_warnings()

    def advise_on_missed_rows(self) -> str | None:
        if self.config.sync_buckets or self.config.drop_last:
            return super().advise_on_missed_rows()
        return "Lhotse ends an epoch early without sync_buckets: set --sync-buckets."

    @property
    def cannot_estimate_bins(self) -> bool:
        """Whether Lhotse refuses to: it needs two buckets or more, and a row for each."""
        config = self.config
        if config.bins is not None or self._has_even_bins:
            return False
        rows = len(self.read_first_rows(min(config.bins_estimate_rows, config.num_buckets)))
        return not 1 < config.num_buckets <= rows

    @property
    def _has_even_bins(self) -> bool:
        """Whether NeMo spaces the bins evenly, where Lhotse would estimate them."""
        loader = self.config.nemo
        return bool(loader and loader.use_lhotse and self.supply.options.max_duration)

    def _choose_bins(self) -> Bins:
        config, options = self.config, self.supply.options
        if config.bins is not None:
            return Bins(config.bins)
        if self._has_even_bins and options.max_duration:
            shortest = options.min_duration or 0.0
            return space_bins_evenly(shortest, options.max_duration, config.num_buckets)
        seconds = self.pool.seconds[self.read_first_rows(config.bins_estimate_rows)]
        num_buckets = min(config.num_buckets, len(seconds))
        if self.is_recorded:
            from asrdata.sampling.recording import ask_lhotse_for_bins

            return ask_lhotse_for_bins(seconds, num_buckets)
        return estimate_bins(seconds, num_buckets)

    def _warn_of_rows_beyond_bins(self) -> Iterator[Notice]:
        lost = self.kept & ~self.eligible
        if not lost.any():
            return
        seconds = self.pool.seconds[lost]
        most = f"{seconds.max():g} s"
        if self.bins.has_tokens:
            most += f" and {self.pool.tokens[lost].max()} tokens"
        yield Notice(
            "beyond_bins",
            f"{counted(len(seconds), 'row')} ({seconds.sum() / 3600:.3g} h) fit no bucket: NeMo "
            f"drops them without a word, and plain Lhotse stops. They reach {most}; raise the "
            "last edges of --bins (bucket_duration_bins) to cover that.",
        )

    def _warn_of_even_bins(self) -> Iterator[Notice]:
        longest = self.supply.options.max_duration or 0.0
        if np.quantile(self.sample, 0.99) < 0.6 * longest:
            yield Notice(
                "empty_buckets",
                f"NeMo spaces the bins evenly up to max_duration ({longest:g} s), so "
                "many buckets are nearly empty. Set bucket_duration_bins from `asrdata tune`.",
            )

    def _warn_of_estimated_bins(self) -> Iterator[Notice]:
        config = self.config
        start = np.sort(self.pool.seconds[self.read_first_rows(config.bins_estimate_rows)])
        if len(start) < config.num_buckets:
            yield Notice(
                "too_many_buckets",
                f"Lhotse refuses {config.num_buckets} buckets for {counted(len(start), 'row')}, "
                f"so this uses --num-buckets {len(start)}.",
            )
            return
        if self.datasets.is_blend:  # A blend is meant to differ from its pooled rows.
            return
        whole = np.sort(self.sample)
        shares = [np.searchsorted(part, whole, "right") / len(part) for part in (start, whole)]
        if np.abs(shares[0] - shares[1]).max() > _UNREPRESENTATIVE_GAP:
            better = ",".join(f"{edge:.4g}" for edge in estimate_bins(whole, config.num_buckets))
            yield Notice(
                "unrepresentative_bins",
                f"The bins were estimated from the first {len(start):,} rows, which are not like "
                f"the rest (median {np.median(start):.1f} s against {np.median(whole):.1f} s). "
                f"Shuffle the manifest, or set --bins {better}",
            )

    def _warn_of_starved_buffer(self) -> Iterator[Notice]:
        config, contents = self.config, self.bucket_contents
        if contents.rows.sum() <= config.buffer_size and not self.is_endless:
            return
        filled = contents.filled
        mean_seconds = contents.total_seconds[filled] / contents.rows[filled]
        fitting = (config.batch_duration or np.inf) / find_sampler_cost(mean_seconds, config)
        needed = int(np.minimum(fitting, find_size_limits(self.bins, config)[filled]).sum())
        ranks = 1 if self.reads_shards else config.world_size  # There, each worker samples alone.
        if config.buffer_size >= needed * ranks:
            return
        effect = "ranks draw from different buckets in one step"
        if config.buffer_size < needed:
            effect = "the epoch may end early" if config.drop_last else "batches leave under-filled"
        yield Notice(
            "starved_buffer",
            f"The buffer is starved: it holds {config.buffer_size:,} rows, and a batch from every "
            f"bucket for every rank takes {needed * ranks:,}, so {effect}. Raise "
            f"--buffer-size (bucket_buffer_size) to {2 * needed * ranks:,} or more.",
        )
