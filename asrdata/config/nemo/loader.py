"""From a `train_ds` section to our sampler settings, with the defaults of NeMo 3.0."""

import difflib
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from asrdata.config.fields import check_number, is_number
from asrdata.config.nemo import keys
from asrdata.config.nemo.loader_refusals import CROPPING_KEYS, find_refusals
from asrdata.config.nemo.loader_settings import NemoLoader, SubConfig
from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.schema import TypedSection
from asrdata.config.nemo.sections import (
    LHOTSE_ONLY,
    SHARED_BY_SUB_CONFIGS,
    open_sub_configs,
    uses_lhotse,
)
from asrdata.errors import Notice, UsageError
from asrdata.limits import LIMITS

_NEMO_BUFFER_ROWS = 10_000
_NEMO_SAMPLE_RATE = 16_000
_SINGLE_DEVICE_STRATEGIES = (None, "auto", "single_device")


def convert_types(train_ds: Mapping[str, Any]) -> Mapping[str, Any]:
    """Give the section with the types that its loader makes of its values."""
    return TypedSection(train_ds) if train_ds.get("use_lhotse") else train_ds


def read_sampler_fields(
    train_ds: Mapping[str, Any],
    model: Mapping[str, Any] | None = None,
    trainer: Mapping[str, Any] | None = None,
) -> tuple[dict[str, Any], list[Notice]]:
    """Read fields of `SamplerConfig`, and warn of keys that do not do what they seem to."""
    model = {"train_ds": train_ds} if model is None else model
    warnings = list(_warn_of_misspelt_keys(train_ds))
    if "shuffle" not in train_ds and shuffles_by_default(model):
        section: Mapping[str, Any] = ChainMap({"shuffle": True}, train_ds)  # type: ignore[arg-type]
    else:
        section = train_ds
    if uses_lhotse(train_ds):
        if "use_lhotse" not in train_ds:
            message = "NeMo needs use_lhotse: true to run this train_ds; asrdata assumes it."
            warnings.append(Notice("use_lhotse_assumed", message))
        read = _read_multi_config if train_ds.get("multi_config") else _read_lhotse_fields
        fields = read(section, model, warnings)
    elif train_ds.get("batch_size") is not None:
        fields = _read_classic_fields(section, trainer or {}, warnings)
    else:  # The section describes no loader, so our own defaults apply.
        if any(map(train_ds.get, LHOTSE_ONLY)):
            message = "With use_lhotse: false, NeMo needs a batch_size. These are defaults."
            warnings.append(Notice("no_batch_limit", message))
        return _pick_set_keys(train_ds, "shuffle", "drop_last"), warnings
    refusals = find_refusals(train_ds, with_batch_limit=False)
    fields["nemo"] = replace(fields["nemo"], refusals=tuple(refusals), section=section)
    return fields, warnings


def is_unlimited(limit: Any) -> bool:
    """Whether a limit is not one to filter by. `NemoLoader.impassable` has those that end a run."""
    return is_number(limit) and (limit <= 0 or limit == math.inf)


def shuffles_by_default(model: Mapping[str, Any]) -> bool:
    """CTC and transducer models fill in `shuffle: true`. Others leave the loader's false."""
    train_ds = get_subsection(model, "train_ds")
    takes_prompts = "initialize_prompt_feature" in train_ds or "prompt_format" in train_ds
    is_prompted_transducer = get_subsection(model, "model_defaults").get(
        "initialize_prompt_feature"
    )
    is_canary = "transf_decoder" in model or "prompt_format" in model
    has_own_setup = takes_prompts or is_prompted_transducer or is_canary
    return "train_ds" in model and not has_own_setup


def _warn_of_misspelt_keys(train_ds: Mapping[str, Any]) -> Iterator[Notice]:
    known = [*keys.LHOTSE_KEYS, *keys.CLASSIC_KEYS]
    for key in keys.list_unknown_keys(train_ds):
        if meant := difflib.get_close_matches(key, known, n=1, cutoff=0.92):
            message = f"train_ds.{key} means nothing to NeMo. Did you mean {meant[0]}?"
            yield Notice("misspelt_key", message)


def _read_classic_fields(
    section: Mapping[str, Any], trainer: Mapping[str, Any], warnings: list[Notice]
) -> dict[str, Any]:
    if ignored := keys.list_ignored_keys(section, use_lhotse=False):
        message = f"NeMo ignores {', '.join(ignored)} unless use_lhotse: true is set."
        warnings.append(Notice("lhotse_keys_ignored", message))
    fields = _pick_set_keys(
        section,
        *("bucketing_strategy", "bucketing_batch_size", "tarred_shard_strategy", "shuffle_n"),
        *("use_semi_sorted_batching", "randomization_factor", "semi_sort_sampler_seed"),
        "num_workers",
    )
    fields |= _pick_active_keys(section, "max_utts", "bucketing_weights")
    loader = NemoLoader(
        use_lhotse=False,
        use_distributed_sampler=trainer.get("use_distributed_sampler") is not False,
        has_ddp_strategy=trainer.get("strategy") not in _SINGLE_DEVICE_STRATEGIES,
        impassable=_find_impassable_limit(section, "max_duration"),
        unmodelled=tuple(keys.list_unmodelled_keys(section, use_lhotse=False)),
        **fields,
    )
    return {"batch_size": section["batch_size"], "nemo": loader, **_read_order(section)}


def _read_multi_config(
    section: Mapping[str, Any], model: Mapping[str, Any], warnings: list[Notice]
) -> dict[str, Any]:
    """Read a sampler for each sub-config, and how their batches are put together."""
    weights = get_subsection(section, "sampler_weights")
    sample_rate = section.get("sample_rate") or model.get("sample_rate") or _NEMO_SAMPLE_RATE
    sub_configs = []
    for name, own in open_sub_configs(section).items():
        fields = _read_lhotse_fields(own, model, warnings)
        unmodelled = fields["nemo"].unmodelled
        # We measure all batches, and count all samples, in one way.
        if own.get("concatenate_samples"):
            unmodelled += ("concatenate_samples",)
        if (own.get("sample_rate") or _NEMO_SAMPLE_RATE) != sample_rate:
            unmodelled += ("sample_rate",)
        fields["nemo"] = replace(fields["nemo"], unmodelled=unmodelled)
        limits = _pick_set_keys(own, "min_duration", "max_duration")
        sub_configs.append(
            SubConfig(
                name=name,
                sampler_fields=fields,
                weight=weights.get(name, 1.0),
                **{key: value for key, value in limits.items() if not is_unlimited(value)},
            )
        )
    shared = (*SHARED_BY_SUB_CONFIGS, "use_lhotse", "sample_rate")
    ignored = [key for key in section if key not in shared and _would_change_batches(section, key)]
    if ignored:
        message = f"With multi_config, NeMo reads {', '.join(ignored)} only inside a sub-config."
        warnings.append(Notice("multi_config_keys_ignored", message))
    loader = NemoLoader(
        use_lhotse=True,
        sub_configs=tuple(sub_configs),
        unmodelled=tuple(keys.list_unknown_keys(section)),
        **_pick_set_keys(section, "shard_seed", "num_workers", "force_finite"),
        **_pick_set_keys(section, "sampler_fusion", "seed"),
    )
    return {
        "kind": "dynamic",
        "batch_size": None,  # Each sub-config limits its own batches.
        "shuffle": _read_order(section)["shuffle"],
        "seed": _choose_seed(loader),
        "nemo": loader,
    }


def _would_change_batches(section: Mapping[str, Any], key: str) -> bool:
    is_followed = keys.LHOTSE_KEYS.get(key) not in (None, keys.Treatment.HARMLESS)
    return is_followed and keys.is_set(section, key)


def _read_lhotse_fields(
    section: Mapping[str, Any], model: Mapping[str, Any], warnings: list[Notice]
) -> dict[str, Any]:
    bins, sizes = section.get("bucket_duration_bins"), section.get("bucket_batch_size")
    bucketing = bool(section.get("use_bucketing") or bins or sizes)
    loader = _read_lhotse_loader(section, model)
    warnings += _warn_of_idle_keys(section, loader, bucketing)
    buffer_rows = _read_buffer_rows(section, "shuffle_buffer_size")
    if bucketing:
        buffer_rows += _read_buffer_rows(section, "bucket_buffer_size")
    fields: dict[str, Any] = {
        "kind": "bucketing" if bucketing else "dynamic",
        "bins": bins,
        # Each may be the largest integer, to mean all rows.
        "buffer_size": min(buffer_rows, LIMITS["buffer_size"].largest),
        "seed": _choose_seed(loader),
        "nemo": loader,
        **_read_order(section),
        **_pick_set_keys(section, "num_buckets", "perturb_speed"),
    }
    if not buffer_rows and not bucketing:  # Rows pass through an empty buffer in their order.
        del fields["buffer_size"]
        fields["shuffle"] = False
    if sizes:  # They override the other limits, and NeMo ignores any beyond the last bin.
        if isinstance(sizes, list) and isinstance(bins, list):
            sizes = sizes[: len(bins)]
        fields["bucket_batch_sizes"] = sizes
    else:
        fields |= _pick_set_keys(section, "batch_duration", "batch_size", "quadratic_duration")
    if (rows := section.get("num_cuts_for_bins_estimate")) is not None:
        fields["bins_estimate_rows"] = rows
    if section.get("concatenate_samples"):
        fields["concatenate"] = section.get("concatenate_duration_factor", 1.0)
        fields["concatenate_gap"] = section.get("concatenate_gap_seconds", 0.1)
    return fields


def _read_lhotse_loader(section: Mapping[str, Any], model: Mapping[str, Any]) -> NemoLoader:
    fields = _pick_set_keys(
        section,
        *("shard_seed", "num_workers", "concurrent_bucketing", "bucketing_2d_strict_mode"),
        *("force_finite", "force_map_dataset", "force_iterable_dataset", "prompt_format"),
        *("truncate_duration", "truncate_offset_type", "keep_excessive_supervisions"),
        *("cut_into_windows_duration", "pad_min_duration", "keep"),
    )
    # A length of 0 is listed among the refusals. Our own loader, which crops nothing, goes on.
    for key in CROPPING_KEYS:
        if fields.get(key) == 0:
            del fields[key]
    if hop := section.get("cut_into_windows_hop"):
        fields["cut_into_windows_hop"] = hop
    fields |= _pick_active_keys(section, "max_cer", "min_context_speaker_similarity")
    upper_limits = ["max_duration"]
    # A character model gives the loader no tokenizer, so it has no tokens to filter by.
    has_tokenizer = "tokenizer" in model or "labels" not in model
    if section.get("pretokenize", True):
        limits = _pick_set_keys(section, "min_tps", "max_tps")
        fields |= {key: value for key, value in limits.items() if not is_unlimited(value)}
        upper_limits += ["max_tps"] if has_tokenizer else []
    sizes = section.get("bucket_batch_size")
    if isinstance(limit := fields.get("max_tps"), tuple) and len(limit) != len(sizes or ()):
        raise UsageError("A list in max_tps needs one value for each of bucket_batch_size.")
    return NemoLoader(
        use_lhotse=True,
        has_tokenizer=has_tokenizer,
        mixes_noise=section.get("noise_path") is not None,
        impassable=_find_impassable_limit(section, *upper_limits),
        unmodelled=tuple(keys.list_unmodelled_keys(section, use_lhotse=True)),
        **fields,
    )


def _warn_of_idle_keys(
    section: Mapping[str, Any], loader: NemoLoader, bucketing: bool
) -> Iterator[Notice]:
    """Warn of keys that NeMo's Lhotse loader accepts, and that do nothing here."""
    if section.get("num_buckets") and not bucketing:
        yield Notice(
            "buckets_unused",
            "num_buckets does nothing by itself: batches mix all lengths, which can make over "
            "half of them padding. Set use_bucketing: true.",
        )
    if idle := [key for key in keys.TEXT_ONLY_FILTERS if keys.is_set(section, key)]:
        yield Notice(
            "text_filters_idle",
            f"NeMo applies {', '.join(idle)} only to examples without audio, so every row passes. "
            "Use max_tps, or 2-D bins, to limit a row's tokens.",
        )
    if not loader.has_tokenizer and (loader.min_tps or loader.max_tps):
        yield Notice(
            "tps_filters_idle",
            "min_tps and max_tps do nothing for a character model, which gives the loader no "
            "tokenizer.",
        )


def _find_impassable_limit(section: Mapping[str, Any], *upper_limits: str) -> str | None:
    """Find an upper limit of 0 or less. It looks like no limit, but NeMo filters by it."""
    return next((k for k in upper_limits if is_number(section.get(k)) and section[k] <= 0), None)


def _read_order(section: Mapping[str, Any]) -> dict[str, Any]:
    return {"shuffle": False, **_pick_set_keys(section, "shuffle", "drop_last")}


def _choose_seed(loader: NemoLoader) -> int:
    return loader.shard_seed if isinstance(loader.shard_seed, int) else 0


def _read_buffer_rows(section: Mapping[str, Any], key: str) -> int:
    rows: int = section.get(key, _NEMO_BUFFER_ROWS) or 0
    check_number(key, rows, whole=True, minimum=0)
    return rows


def _pick_active_keys(section: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Pick those of the keys that do something."""
    return _pick_set_keys(section, *(key for key in names if keys.is_set(section, key)))


def _pick_set_keys(section: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Pick those of the keys that have a value, with lists as tuples."""
    values = {key: section.get(key) for key in names}
    return {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in values.items()
        if value is not None
    }
