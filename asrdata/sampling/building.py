"""From lengths and settings to a plan. The diagnostics and our own loaders both start here."""

import functools
import importlib.metadata
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from asrdata.config.budget import Budget, read_profile
from asrdata.config.datasets import Mix
from asrdata.config.reading import ReadOptions
from asrdata.config.sampler import SamplerConfig
from asrdata.data.ledger import LISTED, Ledger, RowCounts, one_line
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Lengths
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE
from asrdata.errors import AsrDataError, UsageError, counted
from asrdata.sampling.bins import assign_buckets, estimate_bins, even_bins
from asrdata.sampling.planned import pack, planned_buckets
from asrdata.sampling.pool import Mask, Pool
from asrdata.sampling.replay import TESTED_LHOTSE_VERSIONS, replay
from asrdata.sampling.schedule import Plan, is_endless
from asrdata.sampling.streams import Layout, expected_repeats


def make_plan(
    corpus: Corpus, lengths: Lengths, config: SamplerConfig, ledger: Ledger
) -> tuple[Plan, RowCounts]:
    """The filters' rows go to the ledger, which is then closed."""
    options = corpus.options
    pool = Pool(lengths.seconds, lengths.tokens, lengths.supervised_seconds, lengths.supervisions)
    if config.perturb_speed:
        pool = pool.perturbed(options.sample_rate or ASSUMED_SAMPLE_RATE)
    kept = _filtered(pool, len(lengths), options, config, ledger)
    kept.reshape(-1, len(lengths))[:, list(lengths.removed)] = False
    originals = kept[: len(lengths)]
    rows = ledger.close(int(originals.sum()), float(lengths.seconds.sum(where=originals)))
    layout = _layout(corpus, lengths, config)
    plan = Plan(config, pool, layout, kept, (), np.zeros(len(pool), np.int32))
    if config.kind == "planned":
        budget = checked_budget(plan, config, lengths, options)
        bins, buckets = planned_buckets(pool, kept, config)
        packing = pack(pool, kept, buckets, expected_repeats(layout, kept), budget, config)
        return replace(plan, bins=bins, buckets=buckets, packing=packing), rows
    estimate = estimate_bins
    if _must_record(config):
        from asrdata.sampling.recording import lhotse_bins, record

        plan, estimate = replace(plan, engine=record), lhotse_bins
    if config.kind == "bucketing":
        bins = _bins(plan, options, estimate)
        plan = replace(plan, bins=bins, buckets=assign_buckets(pool, bins, config))
    if not plan.eligible.any():
        raise AsrDataError(
            f"No row fits a bucket: the last bin is {plan.bins[-1]}. Raise the bins."
        )
    return plan, rows


def checked_budget(
    plan: Plan, config: SamplerConfig, lengths: Lengths, options: ReadOptions
) -> Budget:
    """The budget of `config`, which each of the plan's rows has to fit by itself."""
    budget = config.to_budget()
    if config.memory_profile:
        profile = read_profile(config.memory_profile)
        if os.path.basename(profile.tokenizer) != os.path.basename(options.tokenizer):
            raise UsageError(
                f"{config.memory_profile} counts tokens with {profile.tokenizer}, and this run "
                f"with {options.tokenizer}. Give the same tokenizer."
            )
        budget = replace(budget, shapes=profile.shapes)
    seconds, tokens = plan.pool.seconds / (config.min_speed or 1.0), plan.pool.tokens
    too_large = np.flatnonzero(plan.kept & (budget.max_size(seconds, tokens) == 0))
    if len(too_large):
        listed = too_large[:LISTED]
        lines = [
            one_line(f"{o.source}:{o.line}: {o.id} has {seconds[row]:g} s and {tokens[row]} tokens")
            for o, row in zip(
                lengths.origins.of((listed % len(lengths)).tolist()), listed, strict=True
            )
        ]
        title = f"{counted(len(too_large), 'row')} would exceed the budget even in a batch of one:"
        raise AsrDataError(
            "\n  ".join([title, *lines]) + "\nRaise the budget, set max_duration, or remove them."
        )
    return budget


def repeat_warnings(plan: Plan) -> Iterator[str]:
    """The exceptions to the planned sampler's rule that each row appears once in an epoch."""
    if plan.packing is None:
        return
    if plan.packing.repeats is not None:
        repeats = plan.packing.repeats[plan.kept]
        yield (
            f"Sources are mixed by weight, so a row appears {repeats.min():.3g} to "
            f"{repeats.max():.3g} times in an epoch, on average."
        )
    elif extra := sum(group.quota - len(group.rows) for group in plan.packing.groups):
        yield f"Too few rows to give each rank a batch: an epoch repeats {counted(extra, 'row')}."


def is_recorded(plan: Plan) -> bool:
    return plan.engine is not replay


@functools.cache
def lhotse_version() -> str:
    return importlib.metadata.version("lhotse")


def lhotse_is_tested() -> bool:
    return lhotse_version() in TESTED_LHOTSE_VERSIONS


def _must_record(config: SamplerConfig) -> bool:
    if config.kind == "fixed" or (config.engine == "auto" and lhotse_is_tested()):
        return False
    from asrdata.sampling.recording import replay_is_exact

    return config.engine == "lhotse" or not replay_is_exact(config)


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
    tarred = corpus.is_tarred and config.nemo is not None
    endless = is_endless(config, isinstance(corpus.data, Mix), corpus.is_tarred)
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
