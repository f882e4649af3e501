"""A training run as the batch diagnostics see it: a schedule, and what there is to say about it."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from asrdata.config.reading import ReadOptions
from asrdata.data.ledger import RowCounts
from asrdata.data.sources import Corpus
from asrdata.data.table import read_table
from asrdata.data.table.opening import Scan
from asrdata.diagnostics.batches.run_length import (
    RunLength,
    check_validation_interval,
    choose_scan,
)
from asrdata.errors import AsrDataError, Notice, counted
from asrdata.reprs import ShortRepr
from asrdata.runtime import progress
from asrdata.runtime.parallel import Jobs, map_tasks, worker_count
from asrdata.sampling.argument_names import Library, replace_options
from asrdata.sampling.building import find_schedule_class, make_schedule
from asrdata.sampling.epoch import Epoch, RowNumbers, cut_epoch
from asrdata.sampling.pool import Pool
from asrdata.sampling.schedule import Method, Schedule
from asrdata.sampling.schedules.own_loader import Loading
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply, select_rows

Summary = TypeVar("Summary")

_PARALLEL_ROWS = 20_000_000  # An epoch that is drawn whole takes about 50 bytes a row.


@dataclass(frozen=True, repr=False)
class RunSettings(ShortRepr):
    """What a result describes, and how we came by its batches."""

    sources: tuple[str, ...]
    reading: ReadOptions
    sampler: SamplerConfig
    bins: tuple[Any, ...]  # as given or estimated
    steps: int | None  # the limit on an epoch, if there is one
    method: str  # replay, recording or simulation
    method_note: str
    particulars: tuple[str, ...] = ()  # in words, the settings that only this sampler has
    length: RunLength | None = None  # of the whole run, if a config's trainer gives one
    live_library: Library | None = None  # whose live sampler or loader it is

    def reword(self, advice: str) -> str:
        """Put advice that names options in the words of whoever sets up this run."""
        return replace_options(advice, self.live_library, self.sampler)

    def to_dict(self) -> dict[str, Any]:
        return {
            "sources": list(self.sources),
            "min_duration": self.reading.min_duration,
            "max_duration": self.reading.max_duration,
            "max_tokens": self.reading.max_tokens,
            "tokenizer": str(self.reading.tokenizer),
            "sampler": {**self.sampler.to_dict(), "bins": self.bins, "steps": self.steps},
            "method": self.method,
            "method_note": self.method_note,
            "length": self.length and asdict(self.length),
        }


@dataclass(frozen=True)
class Run:
    schedule: Schedule
    notes: tuple[Notice, ...] = ()  # warnings about the settings that the schedule was made from
    loading: Loading | None = None  # if it is the run of a loader of ours
    method: Method | None = None  # if something is known that the schedule does not know
    removed: tuple[int, ...] = ()  # rows of the table, left out to see what difference that makes
    length: RunLength | None = None
    last_epoch_steps: int | None = None  # if the trainer's max_steps ends the last epoch early
    live_library: Library | None = None  # if it is the run of a live sampler or loader
    keeps_texts_apart: bool = False  # whether the dataset gives joined cuts a text for each part

    @property
    def supply(self) -> Supply:
        return self.schedule.supply

    @property
    def pool(self) -> Pool:
        return self.schedule.pool

    @property
    def config(self) -> SamplerConfig:
        return self.schedule.config

    @property
    def rows(self) -> RowCounts:
        return self.supply.counts

    @property
    def maps_batches(self) -> bool:
        """Whether a live sampler's maps turn a batch's rows into other cuts."""
        return False

    @property
    def reshapes_batches(self) -> bool:
        """Whether the model gets other cuts than a batch's rows, known only by their shape."""
        return self.maps_batches or bool(self.config.concatenate)

    @property
    def corpus(self) -> Corpus:
        return replace(self.supply.table.corpus, options=self.supply.options)

    @functools.cached_property
    def settings(self) -> RunSettings:
        schedule = self.schedule
        method = self.method or schedule.method
        return RunSettings(
            sources=self.corpus.names,
            reading=self.supply.options,
            sampler=self.config,
            bins=tuple(schedule.bins),
            steps=schedule.steps,
            method=method.name,
            method_note=method.note,
            particulars=tuple(schedule.describe()),
            length=self.length,
            live_library=self.live_library,
        )

    @functools.cached_property
    def warnings(self) -> tuple[Notice, ...]:
        of_schedule = self.schedule.list_warnings()
        return self.reword_warnings(
            (*self.notes, *self.supply.warnings, *of_schedule, *self._warn_of_overlong_rows())
        )

    def reword(self, advice: str) -> str:
        """Put advice that names options in the words of whoever sets up this run."""
        return replace_options(advice, self.live_library, self.config)

    def reword_warnings(self, warnings: Iterable[Notice]) -> tuple[Notice, ...]:
        if self.live_library is None:
            return tuple(warnings)
        return tuple(Notice(warning.code, self.reword(warning)) for warning in warnings)

    def _warn_of_overlong_rows(self) -> Iterator[Notice]:
        if not (limit := self.config.pad_duration):
            return
        if count := int((self.supply.kept & (self.pool.seconds > limit)).sum()):
            yield Notice(
                "beyond_fixed_length",
                f"The featurizer has room for {limit:g} s, which is too little for "
                f"{counted(count, 'row')}. Set --max-duration {limit:g}.",
            )

    def is_whole_epoch(self, number: int) -> bool:
        return self.last_epoch_steps is None or number != self.config.epochs - 1

    def with_sampler(self, config: SamplerConfig) -> "Run":
        """Give the run of another sampler on the same rows, without reading them again."""
        run = self if config == self.config else replace(self, length=None, last_epoch_steps=None)
        return run._remake(config, self.supply.options)

    def without(self, rows: RowNumbers) -> "Run":
        """Give the run as it would be if these rows were removed from the manifest."""
        removed = tuple(self.pool.table_rows_of(rows).tolist())
        return replace(self, removed=removed).with_sampler(self.config)

    def with_max_duration(self, seconds: float) -> "Run":
        return self.with_filters(self.config, max_duration=seconds)

    def with_filters(self, config: SamplerConfig, **limits: Any) -> "Run":
        """Give the run of a sampler on the rows that pass other limits of `ReadOptions`."""
        return self._remake(config, replace(self.supply.options, **limits))

    def map_epochs(
        self,
        summarize: Callable[[int, Iterator[Epoch]], Summary],
        jobs: int | None,
        epochs: int | None = None,
    ) -> Iterator[Summary]:
        """Summarize the run's epochs, or its first `epochs`, in parallel, from their pieces."""
        epochs = epochs or self.config.epochs

        def summarize_epoch(number: int) -> Summary:
            pieces = self.schedule.pieces(number)
            if not self.is_whole_epoch(number):
                pieces = cut_epoch(pieces, self.last_epoch_steps)
            first = list(itertools.islice(pieces, 1))
            if not first and number < self.config.epochs:
                message = (
                    "The sampler yields no batch: drop_last, or the ranks' share of shards, leaves "
                    "nothing. Use --no-drop-last, smaller batches or fewer ranks."
                )
                raise AsrDataError(self.reword(message))
            return summarize(number, itertools.chain(first, pieces))

        workers = worker_count(jobs)
        if self.schedule.holds_whole_epoch:
            workers = min(workers, max(1, _PARALLEL_ROWS // len(self.pool)))
        if self.settings.method == "recording":  # Lhotse holds the GIL.
            workers = 1
        if self.schedule.goes_on_across_epochs:
            workers = 1
        with progress.task("Sampling", epochs, "epochs") as advance:
            for summary in map_tasks(summarize_epoch, range(epochs), workers):
                advance(1)
                yield summary

    def _remake(self, config: SamplerConfig, options: ReadOptions) -> "Run":
        supply = select_rows(self.supply.table, config, options, self.removed)
        return replace(self, schedule=make_schedule(supply, config, self.loading))


def read_run(
    corpus: Corpus,
    config: SamplerConfig,
    notes: tuple[Notice, ...] = (),
    jobs: Jobs = None,
    *,
    lists_characters: bool = False,
    scan: Scan | None = None,
) -> Run:
    """Read the corpus into a table, and make the sampler's schedule over it."""
    find_schedule_class(config).check_settings(corpus, config)  # before a long read
    table = read_table(corpus, jobs=jobs, lists_characters=lists_characters, scan=scan)
    return make_run(select_rows(table, config), config, notes)


def make_run(supply: Supply, config: SamplerConfig, notes: tuple[Notice, ...] = ()) -> Run:
    """Make the sampler's run over the rows, as long as its trainer's or a part of that."""
    scan = choose_scan(make_schedule(supply, config))
    notes += tuple(check_validation_interval(scan.schedule))
    return Run(scan.schedule, notes, length=scan.length, last_epoch_steps=scan.last_epoch_steps)
