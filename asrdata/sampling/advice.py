"""Settings that lose data or waste time, each with what to change."""

from collections.abc import Iterator

import numpy as np

from asrdata.config.datasets import Mix
from asrdata.config.reading import ReadOptions
from asrdata.errors import counted
from asrdata.sampling.bins import estimate_bins, sampler_cost, size_limits
from asrdata.sampling.pool import Seconds
from asrdata.sampling.schedule import Plan

_SAMPLE_ROWS = 20_000
_SORTED_CORRELATION = 0.8
_UNREPRESENTATIVE_GAP = 0.1  # between two cumulative distributions; chance gives about 0.01


def sampling_warnings(plan: Plan, options: ReadOptions) -> Iterator[str]:
    kept = plan.pool.seconds[plan.kept]
    sample = kept[:: -(-len(kept) // _SAMPLE_ROWS)]
    yield from _seeds(plan)
    yield from _shards(plan)
    yield from _beyond_the_bins(plan)
    if plan.config.kind == "bucketing":
        yield from _estimated_bins(plan, options, sample)
        yield from _buffer(plan)
    yield from _sorted_manifest(plan, sample)
    if plan.layout.endless and not plan.config.steps:
        yield (
            f"These sources never end, so an epoch here is {counted(plan.steps or 0, 'step')}, "
            "about one pass over their rows. Set --steps to your limit_train_batches."
        )
    if not plan.pool.tokens.any():
        yield "No row has any text, so all token figures are 0. Name its key with --text-field."


def rank_correlation(values: Seconds) -> float:
    """Spearman's, between the values and their order; 0 where it is undefined."""
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return 0.0
    ranks = (np.cumsum(counts) - counts / 2)[which]
    return float(np.corrcoef(ranks, np.arange(len(values)))[0, 1])


def _seeds(plan: Plan) -> Iterator[str]:
    config, loader = plan.config, plan.config.nemo
    if loader is None or not loader.use_lhotse:
        return
    ranks = config.world_size
    if plan.layout.tarred:
        if not plan.ranks_disagree and ranks * max(loader.num_workers, 1) > 1:
            yield (
                f"With shard_seed: {loader.shard_seed} on tarred data, every rank and worker gets "
                "the same batches (100% overlap). Set shard_seed: randomized, with num_workers of "
                "at least 1."
            )
    elif plan.ranks_disagree and ranks > 1 and config.shuffle and not plan.layout.endless:
        yield (
            f"With shard_seed: trng (NeMo's default) each of the {ranks} ranks shuffles "
            "differently, so an epoch misses 20 to 35% of the rows and repeats others. "
            "Set shard_seed to an integer."
        )


def _shards(plan: Plan) -> Iterator[str]:
    loader, ranks = plan.config.nemo, plan.config.world_size
    if loader and plan.layout.tarred and plan.config.kind == "fixed":
        for rows in plan.layout.datasets() if loader.tarred_shard_strategy == "scatter" else ():
            shards = len(np.unique(plan.layout.shards[rows]))
            if shards > 1 and shards % ranks:
                yield (
                    f"NeMo never reads {shards % ranks} of {shards} shards on {ranks} ranks. "
                    "Make the number of shards a multiple of the number of ranks."
                )


def _beyond_the_bins(plan: Plan) -> Iterator[str]:
    lost = plan.kept & ~plan.eligible
    if lost.any():
        seconds = plan.pool.seconds[lost]
        most = f"{seconds.max():g} s"
        if plan.config.has_token_bins:
            most += f" and {plan.pool.tokens[lost].max()} tokens"
        yield (
            f"{counted(len(seconds), 'row')} ({seconds.sum() / 3600:.3g} h) fit no bucket: NeMo "
            f"drops them without a word, and plain Lhotse stops. They reach {most}; raise the "
            "last edges of --bins (bucket_duration_bins) to cover that."
        )


def _estimated_bins(plan: Plan, options: ReadOptions, sample: Seconds) -> Iterator[str]:
    config = plan.config
    if config.bins is not None:
        return
    if config.nemo and config.nemo.use_lhotse and options.max_duration:
        if np.quantile(sample, 0.99) < 0.6 * options.max_duration:
            yield (
                f"NeMo spaces the bins evenly up to max_duration ({options.max_duration:g} s), so "
                "many buckets are nearly empty. Set bucket_duration_bins from `asrdata tune`."
            )
        return
    start = np.sort(plan.pool.seconds[plan.first_rows(config.bins_estimate_rows)])
    if len(start) < config.num_buckets:
        yield (
            f"Lhotse refuses {config.num_buckets} buckets for {counted(len(start), 'row')}, "
            f"so this uses --num-buckets {len(start)}."
        )
    elif not isinstance(plan.layout.data, Mix):  # A mix is meant to differ from its pooled rows.
        whole = np.sort(sample)
        shares = [np.searchsorted(part, whole, "right") / len(part) for part in (start, whole)]
        if np.abs(shares[0] - shares[1]).max() > _UNREPRESENTATIVE_GAP:
            better = ",".join(f"{edge:.4g}" for edge in estimate_bins(sample, config.num_buckets))
            yield (
                f"The bins were estimated from the first {len(start):,} rows, which are not like "
                f"the rest (median {np.median(start):.1f} s against {np.median(whole):.1f} s). "
                f"Shuffle the manifest, or set --bins {better}"
            )


def _buffer(plan: Plan) -> Iterator[str]:
    config = plan.config
    buckets = plan.buckets[plan.eligible]
    if len(buckets) <= config.buffer_size and not plan.layout.endless:
        return
    counts = np.bincount(buckets, minlength=len(plan.bins) + 1)
    seconds = np.bincount(buckets, plan.pool.seconds[plan.eligible], len(counts))[counts > 0]
    fitting = (config.batch_duration or np.inf) / sampler_cost(seconds / counts[counts > 0], config)
    needed = int(np.minimum(fitting, size_limits(plan.bins, config)[counts > 0]).sum())
    ranks = 1 if plan.layout.tarred else config.world_size  # There, each worker samples alone.
    if config.buffer_size < needed * ranks:
        effect = "ranks draw from different buckets in one step"
        if config.buffer_size < needed:
            effect = "the epoch may end early" if config.drop_last else "batches leave under-filled"
        yield (
            f"The buffer is starved: it holds {config.buffer_size:,} rows, and a batch from every "
            f"bucket for every rank takes {needed * ranks:,}, so {effect}. Raise "
            f"--buffer-size (bucket_buffer_size) to {2 * needed * ranks:,} or more."
        )


def _sorted_manifest(plan: Plan, sample: Seconds) -> Iterator[str]:
    config, rows = plan.config, int(plan.kept.sum())
    holds_all = not plan.layout.tarred if config.kind == "fixed" else rows <= config.buffer_size
    fully_shuffled = config.shuffle and holds_all
    if fully_shuffled or len(sample) < 20 or isinstance(plan.layout.data, Mix):
        return
    if abs(correlation := rank_correlation(sample)) > _SORTED_CORRELATION:
        remedy = f"raise --buffer-size to {rows:,}" if config.shuffle else "set --shuffle"
        remedy = "raise shuffle_n" if config.shuffle and config.kind == "fixed" else remedy
        yield (
            f"The manifest is sorted by duration (rank correlation {correlation:.2f}), so every "
            f"epoch goes through the lengths in order. Shuffle the manifest, or {remedy}."
        )
