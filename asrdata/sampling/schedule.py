"""The one interface to a run's sampling, for the loader that trains and for the diagnostics."""

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from asrdata.config.datasets import Mix
from asrdata.data.sources import Corpus
from asrdata.errors import Notice
from asrdata.limits import check_limit
from asrdata.sampling.bins import Bins, BucketContents, Buckets, summarize_buckets
from asrdata.sampling.epoch import Epoch, Integers, cut_epoch, join_pieces, join_small_pieces
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.shapes import BatchShapes, LoadedBatches, measure_batches
from asrdata.sampling.supply import Supply


@dataclass(frozen=True)
class Method:
    """How sure it is that a schedule's batches are those of the real run, and why."""

    name: Literal["replay", "recording", "simulation"]
    note: str


@dataclass(frozen=True)
class BucketBound:
    """No seed gives this bucket a batch with a larger B·T."""

    bucket: int
    max_size: int
    longest_seconds: float
    padded_duration: float


class Schedule(ABC):
    """Every epoch of a run, each a pure function of its number.

    A sampler has to give `draw_pieces` and `method`. The rest has defaults that suit a sampler
    with one bucket and nothing to warn of.
    """

    bins: Bins = Bins()
    is_endless = False  # The sources repeat for ever, so only `steps` ends an epoch.
    goes_on_across_epochs = False  # An epoch starts where the last has ended, so ask in order.
    holds_whole_epoch = True  # Drawing an epoch takes memory for all of its rows.

    def __init__(self, supply: Supply, config: SamplerConfig) -> None:
        self.check_settings(supply.corpus, config)
        check_limit("epochs × rows", int(config.epochs) * len(supply.pool))
        self.supply = supply
        self.config = config
        self.pool = supply.pool
        self.kept = supply.kept
        self.datasets = supply.datasets
        self.buckets: Buckets = np.broadcast_to(np.int32(0), len(self.pool))  # of each row
        self.eligible = self.kept  # the rows that reach the sampler: those that also fit a bucket

    @classmethod  # noqa: B027
    def check_settings(cls, corpus: Corpus, config: SamplerConfig) -> None:
        """Refuse settings that are beyond a limit whatever the rows are."""

    @abstractmethod
    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        """Draw an epoch in pieces of whole steps, without regard to the limit on steps."""

    @property
    @abstractmethod
    def method(self) -> Method: ...

    @property
    def steps(self) -> int | None:
        """The most steps in an epoch, if there is a limit."""
        return self.config.steps

    def pieces(self, number: int) -> Iterator[Epoch]:
        """Give an epoch in pieces, none of them empty. A short epoch is a single piece."""
        return join_small_pieces(cut_epoch(self.draw_pieces(number), self.steps))

    def epoch(self, number: int) -> Epoch:
        """Give an epoch whole."""
        return join_pieces(self.pieces(number))

    def load(self, piece: Epoch, number: int) -> LoadedBatches:
        """Give the batches of a piece of epoch `number` with the lengths that loading leaves."""
        return LoadedBatches(piece, self.pool, self.config)

    def measure(self, piece: Epoch, number: int) -> BatchShapes:
        """Measure the batches of a piece of epoch `number`, as the model will get them."""
        return measure_batches(*self.load(piece, number))

    @functools.cached_property
    def bucket_contents(self) -> BucketContents:
        return summarize_buckets(self.pool.seconds, self.buckets, self.eligible, len(self.bins) + 1)

    # What the diagnostics ask.

    def describe(self) -> list[str]:
        """Name, for a reader, the settings that only this kind of sampler has."""
        return []

    def list_warnings(self) -> Iterator[Notice]:
        """Name the settings that lose data or waste time, each with what to change."""
        return iter(())

    def find_weights(self) -> list[float]:
        """Find the share that the config asks for of each dataset.

        That is a share of the rows, except that a `multi_config` shares out batches.
        """
        datasets, loader = self.datasets, self.config.nemo
        if loader and loader.sub_configs and isinstance(datasets.data, Mix):
            is_weighted = loader.sampler_fusion == "randomized_round_robin"
            stated = [sub.weight if is_weighted else 1.0 for sub in loader.sub_configs]
            # In a mix, a weight of 0 would stand for the number of rows.
            weights = tuple(weight or sys.float_info.min for weight in stated)
            datasets = replace(datasets, data=replace(datasets.data, weights=weights))
        return datasets.find_shares()

    def find_bounds(self) -> tuple[BucketBound, ...]:
        """Find the largest batch that each bucket can give under any seed, where that is known."""
        return ()

    def count_underfilled(self, piece: Epoch) -> int | None:
        """Count the batches with room for another row, unless they are meant to have some."""
        return None

    def advise_on_missed_rows(self) -> str | None:
        """Say how to keep the rows that an epoch misses. None means that it does so on purpose."""
        if self.config.drop_last:
            return "--no-drop-last keeps them."
        return "Give every rank the same number of shards."

    # What a training job asks.

    def epoch_with_windows(self, number: int) -> tuple[Epoch, Integers]:
        """Give an epoch whole, and for each batch the window of rows that is read with it."""
        epoch = self.epoch(number)
        return epoch, np.arange(len(epoch))

    def describe_grouping(self) -> tuple[dict[str, Any], list[Any]]:
        """Give what a saved position depends on, beyond the rows and the config.

        Returns further settings, and buffers to take a digest of.
        """
        return {}, []

    def as_first_released(self) -> "Schedule":
        """Give the schedule as the first release had it, so that its states go on as they did."""
        return self


class LoaderSchedule(Schedule):
    """The base of a loader that changes some of what its sampler does, and passes on the rest."""

    def __init__(self, sampler: Schedule) -> None:
        super().__init__(sampler.supply, sampler.config)
        self.sampler = sampler
        self.bins = sampler.bins
        self.buckets = sampler.buckets
        self.eligible = sampler.eligible
        self.is_endless = sampler.is_endless
        self.holds_whole_epoch = sampler.holds_whole_epoch

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        return self.sampler.draw_pieces(number)

    @property
    def method(self) -> Method:
        return self.sampler.method

    @property
    def steps(self) -> int | None:
        return self.sampler.steps

    def describe(self) -> list[str]:
        return self.sampler.describe()

    def list_warnings(self) -> Iterator[Notice]:
        return self.sampler.list_warnings()

    def find_bounds(self) -> tuple[BucketBound, ...]:
        return self.sampler.find_bounds()

    def count_underfilled(self, piece: Epoch) -> int | None:
        return self.sampler.count_underfilled(piece)

    def advise_on_missed_rows(self) -> str | None:
        return self.sampler.advise_on_missed_rows()

    def describe_grouping(self) -> tuple[dict[str, Any], list[Any]]:
        return self.sampler.describe_grouping()
