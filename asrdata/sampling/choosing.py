"""Choosing a sampler's settings from a config's, with the caller's changes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from asrdata.config.fields import build
from asrdata.config.reading import ReadOptions
from asrdata.errors import Notice
from asrdata.sampling.bins import Bins
from asrdata.sampling.kinds import SAMPLERS
from asrdata.sampling.settings import DEFAULT_BATCH_SECONDS, SamplerConfig

_WINDOW_ROWS = 2048
_FEWEST_WINDOW_ROWS = 512  # With fewer to choose from, a batch has rows of very different lengths.
_DEFAULT_WORKERS = 4
_BUCKET_FIELDS = ("bins", "bucket_batch_sizes")
_LIMITS = ("batch_duration", "batch_size", "bucket_batch_sizes")
_OWN_LIMITS = ("budget", "memory_profile")


def choose_sampler(
    from_config: dict[str, Any], changes: Mapping[str, Any]
) -> tuple[SamplerConfig, list[Notice]]:
    """Apply the changes to a config's sampler fields. Returns the settings and warnings."""
    fields = {**_drop_replaced_fields(from_config, changes), **changes}
    if "num_buckets" in changes and not fields.keys() & {"token_buckets", *_OWN_LIMITS}:
        fields.setdefault("kind", "bucketing")
    config = build(SamplerConfig, fields, "sampler setting")
    warnings: list[Notice] = []
    estimates_bins = SAMPLERS[str(config.kind)].has_buckets and not config.bins
    if "num_buckets" in changes and not estimates_bins:
        message = "--num-buckets does nothing beside bins, or for a sampler without buckets."
        warnings.append(Notice("num_buckets_ignored", message))
    if config.nemo and not fields.keys() & {*_LIMITS, *_OWN_LIMITS}:
        message = "NeMo refuses a train_ds that does not limit a batch. This uses 600 s."
        warnings.append(Notice("no_batch_limit", message))
    return config, warnings


def choose_loader_sampler(
    config: SamplerConfig, *, is_blend: bool, steps: int | None = None
) -> SamplerConfig:
    """Choose what `make_dataloader` runs in place of the config's sampler.

    A batch size alone gives fixed batches. Anything else is planned, within its budget. Only the
    caller's `steps` limits an epoch, since a trainer applies a config's `limit_train_batches`.
    """
    has_size_alone = not SAMPLERS[str(config.kind)].has_buckets and not config.batch_duration
    is_fixed = has_size_alone and not is_blend
    return replace(
        config,
        kind="fixed" if is_fixed else "planned",
        drop_last=config.drop_last and is_fixed,
        nemo=config.nemo and config.nemo.keep_token_limits(),
        steps=steps,
        perturb_speed=False,
        concatenate=None,
    )


def models_config_loader(config: SamplerConfig) -> bool:
    """Whether the settings still stand for the loader of a training config."""
    return config.nemo is not None


def samples_in_workers(config: SamplerConfig, is_tarred: bool) -> bool:
    """Whether each worker of NeMo's Lhotse loader would run a sampler of its own."""
    return config.nemo.samples_in_workers(is_tarred) if config.nemo else is_tarred


def is_shuffled_by_trainer(config: SamplerConfig) -> bool:
    """Whether Lightning gives a config's classic loader a sampler, which always shuffles."""
    loader = config.nemo
    if loader is None or loader.use_lhotse or not loader.use_distributed_sampler:
        return False
    return config.world_size > 1 or loader.has_ddp_strategy


def limits_tokens(config: SamplerConfig) -> bool:
    """Whether a config's loader keeps or buckets rows by their tokens."""
    loader = config.nemo
    return config.has_token_bins or bool(loader and loader.limits_tokens)


def list_chosen_fields(config: SamplerConfig) -> dict[str, Any]:
    """Return a config's fields, less those that it has filled in by itself."""
    fields = dict(vars(config))
    # Only the default is this very object. Unlike a chosen 600 s, it must not cap a budget.
    if config.batch_duration is DEFAULT_BATCH_SECONDS:
        del fields["batch_duration"]
    if config.budget or config.memory_profile or config.token_buckets > 1:
        del fields["kind"]  # These make it `planned`.
    return fields


def choose_tuned_sampler(
    config: SamplerConfig, bins: Sequence[Any], sizes: Sequence[int], *, is_tarred: bool
) -> SamplerConfig:
    """Choose the bucketing sampler that `tune` advises in place of `config`'s.

    It has a batch size for each bin, and settings under which every row is sampled.
    """
    loader = config.nemo if config.nemo and config.nemo.use_lhotse else None
    if loader:
        shard_seed = _choose_shard_seed(config, is_tarred)
        loader = replace(
            loader,
            shard_seed=shard_seed,
            num_workers=max(loader.num_workers, int(shard_seed == "randomized")),
            concurrent_bucketing=False,
            bucketing_2d_strict_mode=False,
            max_tps=None if isinstance(loader.max_tps, tuple) else loader.max_tps,
        )
    return replace(
        config,
        kind="bucketing",
        num_buckets=len(set(Bins(bins).seconds)),
        bins=bins,
        bucket_batch_sizes=sizes,
        batch_duration=None,
        batch_size=None,
        quadratic_duration=None,
        budget=None,
        memory_profile=None,
        token_buckets=1,
        buffer_size=max(config.buffer_size, 2 * sum(sizes) * config.world_size),
        nemo=loader,
    )


def choose_blend_sampler(config: SamplerConfig) -> SamplerConfig:
    """Choose the settings under which a blend's weights decide what is drawn."""
    return replace(config, nemo=config.nemo and replace(config.nemo, force_finite=False))


def list_train_ds_keys(
    tuned: SamplerConfig, options: ReadOptions, *, is_tarred: bool
) -> dict[str, Any]:
    """Give the keys with which NeMo's Lhotse loader runs a tuned sampler.

    `batch_size` and `batch_duration` can stay, since `bucket_batch_size` overrides them.
    """
    loader = tuned.nemo
    keys: dict[str, Any] = {
        "use_lhotse": True,
        "use_bucketing": True,
        "bucket_duration_bins": tuned.bins,
        "bucket_batch_size": tuned.bucket_batch_sizes,
        "min_duration": options.min_duration,
        "max_duration": options.max_duration,
        "shuffle": tuned.shuffle,
        "drop_last": tuned.drop_last,
        "bucket_buffer_size": tuned.buffer_size,
        "shuffle_buffer_size": 0,
        "concurrent_bucketing": False,
        "shard_seed": _choose_shard_seed(tuned, is_tarred),
    }
    if keys["shard_seed"] == "randomized":  # It differs between ranks only inside workers.
        keys["num_workers"] = loader.num_workers if loader else _DEFAULT_WORKERS
    if tuned.has_token_bins:
        keys |= {"pretokenize": True, "bucketing_2d_strict_mode": False}
        keys["max_tps"] = (loader and loader.max_tps) or math.inf  # NeMo fails on null.
    return keys


def _choose_shard_seed(config: SamplerConfig, is_tarred: bool) -> int | str:
    """Choose the seed: `trng` loses rows of plain files, and an integer repeats tarred batches."""
    if not samples_in_workers(config, is_tarred):
        return config.seed
    # Unlike `randomized`, `trng` also gives a resumed job new batches.
    return "trng" if config.nemo and config.nemo.shard_seed == "trng" else "randomized"


def choose_window_rows(config: SamplerConfig, row_group_rows: int | None = None) -> int:
    """Choose how many consecutive rows of a tarred set the loader shuffles and batches together.

    For Parquet that is about a row group, which has to be in memory anyway.
    """
    rows = 4 * (config.batch_size or 1) if config.kind == "fixed" else _WINDOW_ROWS
    if row_group_rows is None:
        return rows
    of_group = min(max(row_group_rows, _FEWEST_WINDOW_ROWS), _WINDOW_ROWS)
    return max(rows, of_group) if config.kind == "fixed" else of_group


def _drop_replaced_fields(fields: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Drop those of a config's sampler fields that the caller's choices replace."""
    replaced: list[str] = []
    kind, loader = changes.get("kind"), fields.get("nemo")
    if "num_buckets" in changes or kind in ("dynamic", "fixed", "grouped"):
        replaced += _BUCKET_FIELDS
    if changes.keys() & {"bins", "batch_duration", "batch_size"}:
        replaced += ["bucket_batch_sizes"]
    if changes.keys() & {"num_buckets", "token_buckets", *_OWN_LIMITS, *_BUCKET_FIELDS}:
        replaced += ["kind"]
    if changes.keys() & {"bucket_batch_sizes", *_OWN_LIMITS}:
        replaced += ["batch_duration", "batch_size", "quadratic_duration", "bucket_batch_sizes"]
    if changes.keys() & set(_OWN_LIMITS):
        replaced += ["bins"]
    if kind in ("fixed", "grouped"):
        replaced += ["batch_duration", "quadratic_duration"]
    is_dynamic = kind in ("bucketing", "dynamic") or changes.keys() & {"batch_duration", "bins"}
    if kind == "grouped":
        replaced += ["nemo"]
    if loader and kind != "planned" and (kind == "fixed" if loader.use_lhotse else is_dynamic):
        replaced += ["nemo"]  # It is no longer that loader.
    return {name: value for name, value in fields.items() if name not in replaced}
