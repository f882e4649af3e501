"""A training run as the batch diagnostics see it: rows, filters, bins and an engine."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from asrdata.config.datasets import Mix, datasets_in
from asrdata.config.reading import ReadOptions
from asrdata.config.sampler import SamplerConfig
from asrdata.data.formats.nemo import stated_rate
from asrdata.data.ledger import Ledger, RowCounts
from asrdata.data.reading import Block, read_blocks
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Lengths, Origin, lengths_of, read_lengths
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.data.utterance import Utterance
from asrdata.errors import AsrDataError
from asrdata.runtime import progress
from asrdata.runtime.parallel import map_shards, worker_count
from asrdata.sampling.advice import sampling_warnings
from asrdata.sampling.building import (
    is_recorded,
    lhotse_is_tested,
    lhotse_version,
    make_plan,
    repeat_warnings,
)
from asrdata.sampling.epoch import Epoch, Rows
from asrdata.sampling.pool import SPEEDS
from asrdata.sampling.schedule import Plan, check_endless_settings, is_endless

Summary = TypeVar("Summary")

_PARALLEL_ROWS = 20_000_000  # an epoch in progress takes about 50 bytes a row


@dataclass(frozen=True)
class RunSettings:
    """What a result describes, and how we came by its batches."""

    sources: tuple[str, ...]
    reading: ReadOptions
    sampler: SamplerConfig
    bins: tuple[Any, ...]  # as given or estimated
    steps: int | None  # the limit on an epoch, if there is one
    method: str  # replay, recording or simulation
    method_note: str

    def to_dict(self) -> dict[str, Any]:
        return {
            "sources": list(self.sources),
            "min_duration": self.reading.min_duration,
            "max_duration": self.reading.max_duration,
            "tokenizer": self.reading.tokenizer,
            "sampler": {**self.sampler.to_dict(), "bins": self.bins, "steps": self.steps},
            "method": self.method,
            "method_note": self.method_note,
        }


@dataclass(frozen=True)
class Run:
    corpus: Corpus
    lengths: Lengths
    plan: Plan
    rows: RowCounts
    settings: RunSettings
    warnings: tuple[str, ...]
    _read: Ledger
    _notes: tuple[str, ...]

    def with_sampler(self, config: SamplerConfig) -> "Run":
        """The same rows, without reading them again."""
        return run_from_lengths(self.corpus, self.lengths, self._read, config, self._notes)

    def without(self, rows: Rows) -> "Run":
        """As if these rows had been removed from the manifest."""
        removed = tuple((rows % len(self.lengths)).tolist())
        lengths = replace(self.lengths, removed=removed)
        return replace(self, lengths=lengths).with_sampler(self.plan.config)

    def with_max_duration(self, seconds: float) -> "Run":
        corpus = replace(self.corpus, options=replace(self.corpus.options, max_duration=seconds))
        return replace(self, corpus=corpus).with_sampler(self.plan.config)

    def map_epochs(
        self, summarize: Callable[[int, Epoch], Summary], jobs: int | None
    ) -> Iterator[Summary]:
        """Epochs are made in parallel and given up once summarized, so memory stays flat."""

        def work(number: int) -> Summary:
            epoch = self.plan.epoch(number)
            if not len(epoch):
                raise AsrDataError(
                    "The sampler yields no batch: drop_last, or the ranks' share of shards, leaves "
                    "nothing. Use --no-drop-last, smaller batches or fewer ranks."
                )
            return summarize(number, epoch)

        workers = min(worker_count(jobs), max(1, _PARALLEL_ROWS // len(self.plan.pool)))
        if self.settings.method == "recording":  # Lhotse holds the GIL.
            workers = 1
        with progress.task("Sampling", self.plan.config.epochs, "epochs") as advance:
            for summary in map_shards(work, range(self.plan.config.epochs), workers):
                advance(1)
                yield summary

    def origins(self, rows: Rows) -> list[Origin]:
        """A perturbed row has the suffix that Lhotse gives it, such as `_sp0.9`."""
        copies, originals = np.divmod(rows, len(self.lengths))
        return [
            replace(origin, id=f"{origin.id}_sp{SPEEDS[copy]}") if copy else origin
            for origin, copy in zip(
                self.lengths.origins.of(originals.tolist()), copies, strict=True
            )
        ]

    def utterances(self, rows: Rows) -> dict[int, Utterance]:
        """A second pass over the sources, since only lengths were kept from the first."""
        wanted, found, start = np.unique(rows), {}, 0
        for block in read_blocks(self.corpus, Ledger(skip_bad=True)):
            first, last = np.searchsorted(wanted, [start, start + len(block)])
            found.update({row: block[row - start] for row in wanted[first:last].tolist()})
            start += len(block)
            if len(found) == len(wanted):
                break
        return found


def prepare_run(
    corpus: Corpus,
    config: SamplerConfig,
    warnings: tuple[str, ...] = (),
    tokenizer: Tokenizer | None = None,
) -> Run:
    if is_endless(config, isinstance(corpus.data, Mix), corpus.is_tarred):
        check_endless_settings(config)  # The plan checks too, but only after the rows are read.
    ledger = Ledger(skip_bad=corpus.options.skip_bad)
    tokenizer, loader = tokenizer or load_tokenizer(corpus.options.tokenizer), config.nemo
    if loader is None or not loader.use_lhotse:
        return run_from_lengths(
            corpus, read_lengths(corpus, tokenizer, ledger), ledger, config, warnings
        )
    quirks: set[str] = set()
    lengths = lengths_of(
        _noting_quirks(read_blocks(corpus, ledger), quirks), corpus, tokenizer, ledger
    )
    if quirks:
        warnings += (
            f"NeMo drops or shortens {' and '.join(sorted(quirks))}: see `asrdata check`.",
        )
    if any(dataset.has_loader_settings for dataset in datasets_in(corpus.data)):
        quirks.add("loader settings inside input_cfg")
    config = replace(config, nemo=replace(loader, unmodelled=(*loader.unmodelled, *sorted(quirks))))
    return run_from_lengths(corpus, lengths, ledger, config, warnings)


def _noting_quirks(blocks: Iterator[Block], quirks: set[str]) -> Iterator[Block]:
    """Rows that NeMo's Lhotse loader samples otherwise than they say."""
    for block in blocks:
        for utterance in block:
            if utterance.offset and not utterance.source.shards and stated_rate(utterance.row):
                quirks.add("rows with an offset and a sample rate")
            if utterance.row.get("validation_status", "pass") != "pass":
                quirks.add("rows with a validation_status")
        yield block


def run_from_lengths(
    corpus: Corpus, lengths: Lengths, read: Ledger, config: SamplerConfig, notes: tuple[str, ...]
) -> Run:
    """`read` is the ledger of reading the lengths."""
    ledger = copy.deepcopy(read)
    plan, rows = make_plan(corpus, lengths, config, ledger)
    settings = RunSettings(
        corpus.names, corpus.options, config, plan.bins, plan.steps, *_method(plan, corpus)
    )
    advice = repeat_warnings(plan) if plan.packing else sampling_warnings(plan, corpus.options)
    return Run(
        corpus, lengths, plan, rows, settings, (*notes, *ledger.warnings(), *advice), read, notes
    )


def _method(plan: Plan, corpus: Corpus) -> tuple[str, str]:
    if plan.packing:
        return "replay", "The very batches of asrdata.PlannedSampler."
    if unknown := _why_unknowable(plan, corpus):
        return "simulation", f"The real order cannot be known: {unknown}."
    if plan.config.kind == "fixed":
        return "replay", "The very batches of a DataLoader over torch's DistributedSampler."
    lhotse = f"Lhotse {lhotse_version()}"
    if is_recorded(plan):
        asked = plan.config.engine == "lhotse"
        why = "as asked" if asked else "because it samples differently from our replay"
        return "recording", f"Recorded from {lhotse}, {why}."
    probed = "" if lhotse_is_tested() else ", verified on a probe"
    return "replay", f"The very batches of {lhotse}{probed}."


def _why_unknowable(plan: Plan, corpus: Corpus) -> str | None:
    config, loader = plan.config, plan.config.nemo
    is_mix = isinstance(corpus.data, Mix)
    if loader is None:
        return (
            "the fixed sampler does not mix by weight"
            if is_mix and config.kind == "fixed"
            else None
        )
    if loader.unmodelled:
        return f"asrdata does not model {', '.join(loader.unmodelled)}"
    if plan.layout.tarred:
        return "tarred shards are shuffled and shared out inside the loader's workers"
    if not loader.use_lhotse:
        return "NeMo's classic loader takes its seed from the trainer" if config.shuffle else None
    if not isinstance(loader.shard_seed, int) and (config.shuffle or is_mix):
        return f"shard_seed is {loader.shard_seed}; an integer makes it repeatable"
    if config.kind == "bucketing" and loader.concurrent_bucketing:
        return "a thread fills the buckets; concurrent_bucketing: false makes it repeatable"
    if config.shuffle and any(len(files) > 1 for files in corpus.files):
        return "NeMo reads the files of a pattern in a random order"
    return None
