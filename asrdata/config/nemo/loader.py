"""From a `train_ds` section to our sampler settings, with the defaults of NeMo 3.0."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from asrdata.config.fields import check_choice, check_flags, check_number, check_numbers, is_number
from asrdata.errors import Notice, UsageError
from asrdata.limits import LIMITS, check_limit

BUCKETING_STRATEGIES = ("synced_randomized", "fully_randomized", "fixed_order")
_NEMO_BUFFER_ROWS = 10_000
_LHOTSE_ONLY = (
    "batch_duration",
    "use_bucketing",
    "bucket_duration_bins",
    "bucket_batch_size",
    "input_cfg",
    "cuts_path",
    "shar_path",
)
_OFTEN_MISSPELT = (
    *_LHOTSE_ONLY,
    *("use_lhotse", "batch_size", "quadratic_duration", "num_buckets", "shard_seed", "shuffle"),
    *("bucket_buffer_size", "shuffle_buffer_size", "min_duration", "max_duration", "drop_last"),
    "bucketing_batch_size",
)
# Keys that change which batches are made, with the values at which they do nothing.
_NOT_MODELLED: dict[str, tuple[Any, ...]] = {
    "augmentor": (),
    "bucketing_weights": (),
    "cut_into_windows_duration": (),
    "force_iterable_dataset": (),
    "force_map_dataset": (),
    "is_concat": (),
    "max_cer": (math.inf,),
    "max_open_streams": (),
    "max_tokens": (),
    "max_utts": (0, -1),
    "metadata_only": (),
    "min_tokens": (),
    "multi_config": (),
    "pad_min_duration": (),
    "prompt_format": (),
    "reweight_temperature": (1.0,),
    "slice_length": (),
    "trim_silence": (),
    "truncate_duration": (),
    "use_dali": (),
    "use_multimodal_sampling": (),
    "use_semi_sorted_batching": (),
    "use_start_end_token": (),
}


@dataclass(frozen=True, kw_only=True)
class NemoLoader:
    """What NeMo's loaders do around the sampler. Fields carry the names of NeMo's keys."""

    use_lhotse: bool
    shard_seed: int | str = "trng"
    concurrent_bucketing: bool = True
    bucketing_2d_strict_mode: bool = True
    force_finite: bool = False
    num_workers: int = 0
    min_tps: float | None = None
    max_tps: float | tuple[float, ...] | None = None  # a tuple has one limit for each 2-D bucket
    bucketing_strategy: str = "synced_randomized"
    bucketing_batch_size: int | tuple[int, ...] | None = None
    tarred_shard_strategy: str = "scatter"
    shuffle_n: int | None = None
    unmodelled: tuple[str, ...] = ()  # keys that are set, change the batches, and are not followed

    def __post_init__(self) -> None:
        if isinstance(self.shard_seed, int):
            check_limit("shard_seed", self.shard_seed)
        else:
            check_choice("shard_seed", self.shard_seed, ("trng", "randomized"))
        check_choice("bucketing_strategy", self.bucketing_strategy, BUCKETING_STRATEGIES)
        check_choice("tarred_shard_strategy", self.tarred_shard_strategy, ("scatter", "replicate"))
        check_flags(self, "concurrent_bucketing", "bucketing_2d_strict_mode", "force_finite")
        check_numbers(self, "num_workers", "shuffle_n", whole=True, minimum=0)
        check_numbers(self, "min_tps")
        for name, whole in (("max_tps", False), ("bucketing_batch_size", True)):
            if (values := getattr(self, name)) is not None:
                for value in values if isinstance(values, tuple) else (values,):
                    check_number(name, value, whole=whole)


def uses_lhotse(train_ds: Mapping[str, Any]) -> bool:
    """Whether the section is for NeMo's Lhotse loader: it says so, or only that could run it."""
    implied = train_ds.get("batch_size") is None and any(map(train_ds.get, _LHOTSE_ONLY))
    return bool(train_ds.get("use_lhotse", implied))


def read_sampler_fields(train_ds: Mapping[str, Any]) -> tuple[dict[str, Any], list[Notice]]:
    """Read fields of `SamplerConfig`, and warn of keys that do not do what they seem to."""
    unmodelled = tuple(
        key
        for key, idle_values in _NOT_MODELLED.items()
        if train_ds.get(key) and train_ds[key] not in idle_values
    )
    warnings: list[Notice] = [
        Notice(f"unmodelled_{key}", f"train_ds.{key} changes the batches, and is not modelled.")
        for key in unmodelled
    ]
    for key in sorted(set(map(str, train_ds)) - {*_OFTEN_MISSPELT, *_NOT_MODELLED}):
        if meant := difflib.get_close_matches(key, _OFTEN_MISSPELT, n=1, cutoff=0.92):
            warnings.append(
                Notice(
                    "misspelt_key",
                    f"train_ds.{key} means nothing to NeMo. Did you mean {meant[0]}?",
                )
            )
    if uses_lhotse(train_ds):
        fields = _read_lhotse_fields(train_ds, warnings)
    elif train_ds.get("batch_size") is not None:
        fields = _read_classic_fields(train_ds, warnings)
    else:  # The section describes no loader, so our own defaults apply.
        if any(map(train_ds.get, _LHOTSE_ONLY)):
            warnings.append(
                Notice(
                    "no_batch_limit",
                    "With use_lhotse: false, NeMo needs a batch_size. These are defaults.",
                )
            )
        return _pick_set_keys(train_ds, "shuffle", "drop_last"), warnings
    fields["nemo"] = replace(fields["nemo"], unmodelled=unmodelled)
    return {
        "shuffle": False,
        **_pick_set_keys(train_ds, "shuffle", "drop_last"),
        **fields,
    }, warnings


def _read_classic_fields(train_ds: Mapping[str, Any], warnings: list[Notice]) -> dict[str, Any]:
    if ignored := [key for key in _LHOTSE_ONLY if train_ds.get(key)]:
        warnings.append(
            Notice(
                "lhotse_keys_ignored",
                f"NeMo ignores {', '.join(ignored)} unless use_lhotse: true is set.",
            )
        )
    keys = ("bucketing_strategy", "bucketing_batch_size", "tarred_shard_strategy", "shuffle_n")
    loader = NemoLoader(use_lhotse=False, **_pick_set_keys(train_ds, *keys))
    return {"batch_size": train_ds["batch_size"], "nemo": loader}


def _read_lhotse_fields(train_ds: Mapping[str, Any], warnings: list[Notice]) -> dict[str, Any]:
    if "use_lhotse" not in train_ds:
        warnings.append(
            Notice(
                "use_lhotse_assumed",
                "NeMo needs use_lhotse: true to run this train_ds; asrdata assumes it.",
            )
        )
    bins, sizes = train_ds.get("bucket_duration_bins"), train_ds.get("bucket_batch_size")
    bucketing = bool(train_ds.get("use_bucketing") or bins or sizes)
    if train_ds.get("num_buckets") and not bucketing:
        warnings.append(
            Notice(
                "buckets_unused",
                "num_buckets does nothing by itself: batches mix all lengths, which can make over "
                "half of them padding. Set use_bucketing: true.",
            )
        )
    buffers = [_read_buffer_rows(train_ds, "shuffle_buffer_size")]
    if bucketing:
        buffers.append(_read_buffer_rows(train_ds, "bucket_buffer_size"))
    loader = _read_lhotse_loader(train_ds)
    fields: dict[str, Any] = {
        "kind": "bucketing" if bucketing else "dynamic",
        "bins": bins,
        # Each may be the largest integer, to mean all rows.
        "buffer_size": min(sum(buffers), LIMITS["buffer_size"].largest),
        "seed": loader.shard_seed if isinstance(loader.shard_seed, int) else 0,
        "nemo": loader,
        **_pick_set_keys(train_ds, "num_buckets", "perturb_speed"),
    }
    if sizes:  # They override the other limits, and NeMo ignores any beyond the last bin.
        if isinstance(sizes, list) and isinstance(bins, list):
            sizes = sizes[: len(bins)]
        fields["bucket_batch_sizes"] = sizes
    else:
        fields |= _pick_set_keys(train_ds, "batch_duration", "batch_size", "quadratic_duration")
    if (rows := train_ds.get("num_cuts_for_bins_estimate")) is not None:
        fields["bins_estimate_rows"] = rows
    if train_ds.get("concatenate_samples"):
        fields["concatenate"] = train_ds.get("concatenate_duration_factor", 1.0)
        fields["concatenate_gap"] = train_ds.get("concatenate_gap_seconds", 0.1)
    return fields


def _read_lhotse_loader(train_ds: Mapping[str, Any]) -> NemoLoader:
    keys = ("shard_seed", "concurrent_bucketing", "bucketing_2d_strict_mode", "force_finite")
    fields = _pick_set_keys(train_ds, *keys, "num_workers")
    if train_ds.get("pretokenize", True):  # Otherwise NeMo has no tokens to filter by.
        limits = _pick_set_keys(train_ds, "min_tps", "max_tps")
        fields |= {key: value for key, value in limits.items() if not is_unlimited(value)}
    sizes = train_ds.get("bucket_batch_size")
    if isinstance(limit := fields.get("max_tps"), tuple) and len(limit) != len(sizes or ()):
        raise UsageError("A list in max_tps needs one value for each of bucket_batch_size.")
    return NemoLoader(use_lhotse=True, **fields)


def is_unlimited(limit: Any) -> bool:
    """Whether a limit is switched off, which NeMo does with -1, 0 or infinity."""
    return is_number(limit) and (limit <= 0 or limit == math.inf)


def _read_buffer_rows(train_ds: Mapping[str, Any], key: str) -> int:
    rows: int = train_ds.get(key, _NEMO_BUFFER_ROWS) or 0
    check_number(key, rows, whole=True, minimum=0)
    return rows


def _pick_set_keys(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """Pick those of the keys that have a value, with lists as tuples."""
    values = {key: section.get(key) for key in keys}
    return {
        key: tuple(value) if isinstance(value, list) else value
        for key, value in values.items()
        if value is not None
    }
