"""A training run's sampling, from which any epoch follows as a pure function of its number."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from asrdata.config.sampler import NemoLoader, SamplerConfig
from asrdata.limits import check_limit
from asrdata.sampling.bins import NO_BUCKET, sampler_cost, size_limits
from asrdata.sampling.epoch import Epoch, Rows, in_turn, side_by_side
from asrdata.sampling.fixed import fixed_epoch, tarred_epoch
from asrdata.sampling.planned import Packing
from asrdata.sampling.pool import Counts, Mask, Pool, Seconds
from asrdata.sampling.replay import replay
from asrdata.sampling.streams import Layout, eligible_share, stream_rows

# Our replay, or a recording of the real sampler: (seconds, buckets, bins, config, epoch).
Engine = Callable[[Seconds, Counts, Sequence[Any], SamplerConfig, int], Epoch]


def is_endless(config: SamplerConfig, is_mix: bool, is_tarred: bool) -> bool:
    """Whether the sampler reads a stream that starts over, and so never runs out of rows."""
    loader = config.nemo
    if config.kind == "planned":
        return False
    if loader is None:
        return is_mix
    return loader.use_lhotse and not loader.force_finite and (is_tarred or is_mix)


def check_endless_settings(config: SamplerConfig) -> None:
    """Refuse settings that cost nothing when the rows run out, but too much when they never do."""
    check_limit("steps × world_size", int(config.steps or 1) * int(config.world_size))
    buffers = () if config.kind == "fixed" else ("buffer_size", "bins_estimate_rows")
    for name in buffers:
        subject = f"For a blend or a tarred set, {name}"
        check_limit("a buffer of an endless source", getattr(config, name), subject)


@dataclass(frozen=True)
class Plan:
    config: SamplerConfig
    pool: Pool
    layout: Layout
    kept: Mask  # the rows that pass the filters
    bins: tuple[Any, ...]
    buckets: Counts
    engine: Engine = replay
    packing: Packing | None = None  # for the planned sampler

    def __post_init__(self) -> None:
        if self.layout.endless:
            check_endless_settings(self.config)
        check_limit("epochs × rows", int(self.config.epochs) * len(self.pool))

    @cached_property
    def eligible(self) -> Mask:
        """The rows that reach the sampler."""
        eligible: Mask = self.kept & (self.buckets != NO_BUCKET)
        return eligible

    @cached_property
    def steps(self) -> int | None:
        """The most steps in an epoch. An endless run defaults to about one pass's worth."""
        if self.config.steps or not self.layout.endless:
            return self.config.steps
        return math.ceil(int(self.eligible.sum()) / self._rows_per_batch / self.config.world_size)

    @property
    def ranks_disagree(self) -> bool:
        """Whether each rank of NeMo's Lhotse loader draws a seed of its own."""
        loader = self.config.nemo
        if loader is None or not loader.use_lhotse or self.packing:
            return False
        differs_by_worker = self.layout.tarred and loader.num_workers > 0
        return loader.shard_seed == "trng" or (
            loader.shard_seed == "randomized" and differs_by_worker
        )

    def epoch(self, number: int) -> Epoch:
        config, loader = self.config, self.config.nemo
        self._check_epoch_size()
        if self.packing:
            epoch = self.packing.epoch(number)
        elif config.kind == "fixed":
            epoch = self._fixed(number)
        elif loader and loader.use_lhotse and self.layout.tarred:
            epoch = side_by_side([self._streamed(rank, loader, number) for rank in self._ranks])
        elif self.ranks_disagree:
            epoch = side_by_side([self._own_view(rank, number) for rank in self._ranks])
        else:
            epoch = self._sampled(config, number, self.steps)
        return epoch.first_steps(self.steps)

    def first_rows(self, count: int) -> Rows:
        """Where Lhotse looks to estimate its bins."""
        return self._stream(self.config, count, None)[:count]

    @property
    def _ranks(self) -> range:
        return range(self.config.world_size)

    @cached_property
    def _rows_per_batch(self) -> float:
        """Roughly, on average."""
        config, seconds = self.config, self.pool.seconds[self.eligible]
        limits = size_limits(self.bins, config)[self.buckets[self.eligible]]
        with np.errstate(over="ignore"):  # A huge batch_duration leaves it to `limits`.
            fitting = (config.batch_duration or np.inf) / sampler_cost(seconds, config)
        sizes = np.minimum(limits, fitting)
        return float(1 / np.mean(1 / np.maximum(sizes, 1)))

    def _check_epoch_size(self) -> None:
        """Refuse an epoch for which too many rows would be sampled."""
        config, loader = self.config, self.config.nemo
        ranks, rows = int(config.world_size), len(self.pool)
        if self.layout.endless:
            batch_rows = math.ceil(self._rows_per_batch)
            check_limit("the size of a batch of an endless source", batch_rows)
            rows = int(self.steps or 1) * ranks * batch_rows
            check_limit("the number of rows in an endless epoch", rows)
            check_limit("epochs × rows", int(config.epochs) * rows)
        if self.packing or config.kind == "fixed":
            return
        if loader and loader.use_lhotse and self.layout.tarred:
            samplers = ranks * max(int(loader.num_workers), 1)
            check_limit("world_size × num_workers", samplers)
            rows_each = len(self.pool) + (config.buffer_size if self.layout.endless else 0)
            check_limit("samplers × rows", samplers * int(rows_each))
        elif self.ranks_disagree:
            # Each rank makes a batch for every rank, even if it has to repeat rows for that.
            check_limit("samplers × rows", ranks * max(rows, ranks))

    @cached_property
    def _draws_per_row(self) -> float:
        """How many rows an endless stream has to give for one that passes the filters."""
        share = eligible_share(self.layout, self.eligible)
        return 1 / share if share else math.inf

    def _fixed(self, number: int) -> Epoch:
        loader = self.config.nemo
        if loader and self.layout.tarred:
            buckets = [rows[self.eligible[rows]] for rows in self.layout.datasets()]
            return tarred_epoch(buckets, self.layout.shards, self.config, loader, number)
        if not self.layout.endless:
            rows = np.flatnonzero(self.eligible).astype(np.int32)
        else:
            rows = self.first_rows(
                (self.steps or 1) * len(self._ranks) * (self.config.batch_size or 1)
            )
        return fixed_epoch(rows, self.config, number)

    def _own_view(self, rank: int, number: int) -> Epoch:
        """The rank samples for all ranks with its own seed, and keeps its share."""
        config = replace(self.config, seed=self._own_seed(number, rank, 0))
        epoch = self._sampled(config, number, self.steps)
        return epoch.select(np.flatnonzero(epoch.ranks == rank))

    def _streamed(self, rank: int, loader: NemoLoader, number: int) -> Epoch:
        """On tarred data each worker samples all shards as if alone, and they take turns."""
        workers = max(loader.num_workers, 1)
        steps = self.steps and math.ceil(self.steps / workers)
        epochs = []
        for worker in range(workers):
            seed = self._own_seed(number, rank, worker) if self.ranks_disagree else self.config.seed
            config = replace(self.config, seed=seed, world_size=1)
            epochs.append(self._sampled(config, number, steps, shuffle_shards=config.shuffle))
        together = side_by_side(epochs)
        return in_turn(together.rows, together.bounds)

    def _own_seed(self, *place: int) -> int:
        return int(np.random.SeedSequence([abs(self.config.seed), *place]).generate_state(1)[0])

    def _sampled(
        self, config: SamplerConfig, number: int, steps: int | None, shuffle_shards: bool = False
    ) -> Epoch:
        shard_seed = [abs(config.seed), number] if shuffle_shards else None
        wanted = 0
        if steps and self.layout.endless:
            wanted = (
                int(1.2 * steps * config.world_size * self._rows_per_batch) + config.buffer_size
            )
        while True:
            stream = self._stream(config, wanted, shard_seed)
            seconds, buckets = self.pool.seconds[stream], self.buckets[stream]
            epoch = self.engine(seconds, buckets, self.bins, config, number).first_steps(steps)
            # An endless stream was long enough if the sampler's buffer never saw its end.
            if not wanted or len(epoch.rows) + config.buffer_size < len(stream):
                return replace(epoch, rows=stream[epoch.rows])
            wanted *= 2

    def _stream(self, config: SamplerConfig, at_least: int, shard_seed: list[int] | None) -> Rows:
        """Eligible rows in the order of their arrival: one pass, or at least so many if endless."""
        count = None
        if self.layout.endless:
            check_limit("the number of rows drawn for each that is kept", self._draws_per_row)
            count = int(at_least * self._draws_per_row) + 1
        while True:
            rows = stream_rows(
                self.layout,
                count,
                seed=config.seed,
                perturb_speed=config.perturb_speed,
                shard_shuffler=None if shard_seed is None else np.random.default_rng(shard_seed),
            )
            rows = rows[self.eligible[rows]]
            if count is None or len(rows) >= at_least:
                return rows
            count *= 2
