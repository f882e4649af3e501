"""A training run as the batch diagnostics see it: rows, filters, bins and an engine."""

import functools
import importlib.metadata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from asrdata import progress
from asrdata.batching.buckets import assign_buckets, estimate_bins, even_bins
from asrdata.batching.epoch import Epoch, Rows
from asrdata.batching.plan import Plan
from asrdata.batching.pool import SPEEDS, Mask, Pool
from asrdata.batching.replay import TESTED_LHOTSE_VERSIONS
from asrdata.batching.streams import Layout
from asrdata.config.datasets import Mix
from asrdata.config.reading import ReadOptions
from asrdata.config.sampler import SamplerConfig
from asrdata.diagnostics.advice import sampling_warnings
from asrdata.errors import AsrDataError
from asrdata.manifests.lengths import Lengths, Origin, read_lengths
from asrdata.manifests.problems import Ledger, RowCounts
from asrdata.manifests.reading import read_blocks
from asrdata.manifests.sources import Corpus
from asrdata.manifests.to_cuts import ASSUMED_SAMPLE_RATE
from asrdata.manifests.tokenizers import load_tokenizer
from asrdata.manifests.utterance import Utterance
from asrdata.parallel import map_shards, worker_count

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


def prepare_run(corpus: Corpus, config: SamplerConfig, warnings: tuple[str, ...] = ()) -> Run:
    options = corpus.options
    ledger = Ledger(skip_bad=options.skip_bad)
    lengths = read_lengths(corpus, load_tokenizer(options.tokenizer), ledger)
    pool = Pool(lengths.seconds, lengths.tokens, lengths.supervised_seconds, lengths.supervisions)
    if config.perturb_speed:
        pool = pool.perturbed(options.sample_rate or ASSUMED_SAMPLE_RATE)
    kept = _filtered(pool, len(lengths), options, config, ledger)
    originals = kept[: len(lengths)]
    rows = ledger.close(int(originals.sum()), float(lengths.seconds.sum(where=originals)))

    plan = Plan(
        config, pool, _layout(corpus, lengths, config), kept, (), np.zeros(len(pool), np.int32)
    )
    recorded_because = _why_record(config)
    estimate = estimate_bins
    if recorded_because:
        from asrdata.training.recording import lhotse_bins, record

        plan, estimate = replace(plan, engine=record), lhotse_bins
    if config.kind == "bucketing":
        bins = _bins(plan, options, estimate)
        plan = replace(plan, bins=bins, buckets=assign_buckets(pool, bins, config))
    if not plan.eligible.any():
        raise AsrDataError(
            f"No row fits a bucket: the last bin is {plan.bins[-1]}. Raise the bins."
        )

    method, note = _method(plan, corpus, recorded_because)
    settings = RunSettings(corpus.names, options, config, plan.bins, plan.steps, method, note)
    warnings = (*warnings, *ledger.warnings(), *sampling_warnings(plan, options))
    return Run(corpus, lengths, plan, rows, settings, warnings)


def _filtered(
    pool: Pool, originals: int, options: ReadOptions, config: SamplerConfig, ledger: Ledger
) -> Mask:
    filters = options.duration_filters(pool.seconds)
    if loader := config.nemo:
        if loader.min_tps:
            filters["min_tps"] = pool.tokens / pool.seconds < loader.min_tps
        if loader.max_tps and not isinstance(loader.max_tps, tuple):
            filters["max_tps"] = pool.tokens / pool.seconds > loader.max_tps
    kept = np.ones(len(pool), bool)
    for name, removes in filters.items():
        removed = (removes & kept)[:originals]
        ledger.add_unlisted(
            name, int(removed.sum()), float(pool.seconds[:originals][removed].sum())
        )
        kept &= ~removes
    return kept


def _layout(corpus: Corpus, lengths: Lengths, config: SamplerConfig) -> Layout:
    loader, is_mix = config.nemo, isinstance(corpus.data, Mix)
    tarred = corpus.is_tarred and loader is not None
    if loader is None:
        endless = is_mix
    else:
        endless = loader.use_lhotse and not loader.force_finite and (tarred or is_mix)
    return Layout(corpus.data, lengths.dataset_rows, lengths.shards, tarred, endless)


def _bins(
    plan: Plan, options: ReadOptions, estimate: Callable[[Any, int], tuple[float, ...]]
) -> tuple[Any, ...]:
    config = plan.config
    if config.bins is not None:
        return tuple(config.bins)
    if config.nemo and config.nemo.use_lhotse and options.max_duration:
        return even_bins(options.min_duration or 0.0, options.max_duration, config.num_buckets)
    seconds = plan.pool.seconds[plan.first_rows(config.bins_estimate_rows)]
    return estimate(seconds, min(config.num_buckets, len(seconds)))


def _why_record(config: SamplerConfig) -> str | None:
    """Why the real sampler has to run, if it has to."""
    if config.kind == "fixed":
        return None
    if config.engine == "lhotse":
        return "as asked"
    if lhotse_version() in TESTED_LHOTSE_VERSIONS:
        return None
    from asrdata.training.recording import replay_is_exact

    return None if replay_is_exact(config) else "because it samples differently from our replay"


@functools.cache
def lhotse_version() -> str:
    return importlib.metadata.version("lhotse")


def _method(plan: Plan, corpus: Corpus, recorded_because: str | None) -> tuple[str, str]:
    if unknown := _why_unknowable(plan, corpus):
        return "simulation", f"The real order cannot be known: {unknown}."
    if plan.config.kind == "fixed":
        return "replay", "The very batches of a DataLoader over torch's DistributedSampler."
    lhotse = f"Lhotse {lhotse_version()}"
    if recorded_because:
        return "recording", f"Recorded from {lhotse}, {recorded_because}."
    probed = "" if lhotse_version() in TESTED_LHOTSE_VERSIONS else ", verified on a probe"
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
