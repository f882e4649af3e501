"""The settings of one loader's section at which NeMo 3.0 stops. The peer tests try each."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.config.fields import is_number
from asrdata.config.nemo.input_cfg_size import check_input_cfg, open_input_cfg
from asrdata.config.nemo.keys import DATA_KEYS_BY_TYPE, is_set
from asrdata.config.nemo.schema import TypedSection
from asrdata.config.nemo.sections import SHARED_BY_SUB_CONFIGS, open_sub_configs, uses_lhotse
from asrdata.errors import UsageError
from asrdata.runtime import storage

# The schema lets none of these be null, or any of the whole numbers be written as a fraction.
_NEVER_NULL = (
    *("use_bucketing", "num_buckets", "bucket_buffer_size", "concurrent_bucketing", "drop_last"),
    *("shuffle", "seed", "shard_seed", "num_workers", "pin_memory", "min_tps", "max_tps", "keep"),
    *("text_field", "lang_field", "perturb_speed", "pretokenize", "force_finite"),
)
_WHOLE_NUMBERS = ("min_tps", "min_tpt", "min_tokens", "max_tokens", "batch_tokens")
_PASSED_DOWN = ("force_map_dataset", "force_iterable_dataset", "max_open_streams", "force_finite")
CROPPING_KEYS = ("truncate_duration", "cut_into_windows_duration")


def find_refusals(
    section: Mapping[str, Any], base: str = "", *, with_batch_limit: bool = True
) -> list[str]:
    """Say why NeMo would fail on a `train_ds`, or the like, each in a sentence with the remedy.

    `base` is a further folder in which to look for `input_cfg` files. Values that asrdata cannot
    read either, such as an unknown `shard_seed`, are left to whoever reads them.
    """
    if not uses_lhotse(section):
        return list(_check_classic_section(section, with_batch_limit))
    if not section.get("multi_config"):
        return list(_check_lhotse_section(TypedSection(section), base, with_batch_limit))
    return list(_check_multi_config(section, base))


def _check_classic_section(section: Mapping[str, Any], with_batch_limit: bool) -> Iterator[str]:
    if with_batch_limit and "batch_size" not in section:
        yield "NeMo's classic loader needs a batch_size."
    yield from _check_durations(section)
    manifests = section.get("manifest_filepath")
    has_buckets = isinstance(manifests, list) and any(isinstance(m, list) for m in manifests)
    is_joined = section.get("is_concat") or section.get("is_code_switched")
    if section.get("use_semi_sorted_batching") and (section.get("is_tarred") or is_joined):
        yield "use_semi_sorted_batching needs plain manifests. Switch it off for this data."
    if has_buckets and not (section.get("is_tarred") or is_joined):
        yield "Nested lists in manifest_filepath need is_tarred: true. Make the list flat."
    has_sizes = has_buckets and section.get("bucketing_batch_size") is not None
    if has_sizes and len(section["manifest_filepath"]) > 1 and section.get("batch_size") != 1:
        yield "With bucketing_batch_size, NeMo needs batch_size: 1."
    augmentor = section.get("augmentor")
    for name, settings in augmentor.items() if isinstance(augmentor, Mapping) else ():
        if not isinstance(settings, Mapping) or settings.get("prob") is None:
            yield f"augmentor.{name} needs a prob."


def _check_multi_config(section: Mapping[str, Any], base: str) -> Iterator[str]:
    if missing := [key for key in ("seed", "shard_seed") if key not in section]:
        yield f"A multi_config needs {' and '.join(missing)} beside its sub-configs."
    weights = section.get("sampler_weights")
    is_weighted = section.get("sampler_fusion") == "randomized_round_robin"
    in_workers = set()
    for name, own in open_sub_configs(section).items():
        unset = [key for key in SHARED_BY_SUB_CONFIGS if own[key] is None]
        stated = {key: own[key] for key in own if key not in unset}
        yield from (
            f"In {name}: {refusal}" for refusal in _check_lhotse_section(stated, base, True)
        )
        if is_weighted and isinstance(weights, Mapping) and name not in weights:
            yield f"sampler_weights needs a weight for {name}."
        is_tarred = _can_walk(own, base) and next(_DataWalker(base).list_tarred(own), False)
        is_forced = own.get("force_iterable_dataset")
        in_workers.add(bool((is_tarred or is_forced) and not own.get("force_map_dataset")))
    if len(in_workers) > 1:
        yield (
            "The sub-configs must be all tarred or all plain. Set force_iterable_dataset: true in "
            "the plain ones."
        )


def _check_lhotse_section(
    section: Mapping[str, Any], base: str, with_batch_limit: bool
) -> Iterator[str]:
    limits = ["batch_size", "bucket_batch_size"]
    limits.append("batch_tokens" if section.get("use_multimodal_sampling") else "batch_duration")
    if with_batch_limit and all(section.get(key) is None for key in limits):
        yield "NeMo refuses a loader that does not limit a batch. Set batch_duration or batch_size."
    yield from _check_durations(section)
    yield from _check_buckets(section)
    for key in _NEVER_NULL:
        if key in section and section[key] is None:
            yield f"NeMo's Lhotse loader fails on {key}: null. Leave the key out."
    for key in _WHOLE_NUMBERS:
        if isinstance(section.get(key), float):
            yield f"NeMo takes only a whole number for {key}, not {section[key]}."
    if section.get("force_map_dataset") and section.get("force_iterable_dataset"):
        yield "Set only one of force_map_dataset and force_iterable_dataset."
    if section.get("channel_selector") == "average":
        yield "NeMo's Lhotse loader has no channel_selector: average. Give a channel's number."
    is_padded = is_set(section, "pad_min_duration")
    if is_padded and section.get("pad_direction", "right") not in ("right", "left", "both"):
        yield "pad_direction must be right, left or both."
    if _can_walk(section, base):
        yield from dict.fromkeys(_DataWalker(base).check_entry(section, {}))


def _can_walk(section: Mapping[str, Any], base: str) -> bool:
    """Tell whether an `input_cfg` is within the limits. If not, whoever reads it says so."""
    try:
        check_input_cfg(section.get("input_cfg"), base)
    except UsageError:
        return False
    return True


def _check_durations(section: Mapping[str, Any]) -> Iterator[str]:
    limit: Any = section.get("max_duration")
    if is_number(limit) and limit <= 0:
        yield f"max_duration: {limit} lets no row pass, so there are no batches. null is no limit."
    for key in CROPPING_KEYS:
        if section.get(key) == 0:
            yield f"{key}: 0 leaves no audio. null turns it off."


def _check_buckets(section: Mapping[str, Any]) -> Iterator[str]:
    bins, sizes = section.get("bucket_duration_bins"), section.get("bucket_batch_size")
    has_token_bins = isinstance(bins, list) and any(isinstance(edge, list) for edge in bins)
    if sizes is not None and bins is None:
        yield "bucket_batch_size needs bucket_duration_bins, with an edge for each size."
    if has_token_bins and section.get("pretokenize") is False:
        yield "[seconds, tokens] bins need pretokenize: true."
    # Given a max_duration, NeMo spaces the bins itself. Lhotse estimates no fewer than two.
    estimates_bins = bins is None and section.get("max_duration") in (None, math.inf)
    if section.get("use_bucketing") and estimates_bins and section.get("num_buckets") == 1:
        yield "Without max_duration, NeMo fails on num_buckets: 1. Set use_bucketing: false."
    has_no_buffer = "shuffle_buffer_size" in section and section["shuffle_buffer_size"] is None
    is_bucketed = section.get("use_bucketing") or bins or sizes
    if has_no_buffer and section.get("shuffle", True) and not is_bucketed:
        yield "Without buckets, NeMo fails on shuffle_buffer_size: null. Leave the key out."


class _DataWalker:
    """Goes through the data of a section of the Lhotse loader, with all that it includes."""

    def __init__(self, base: str) -> None:
        self._base = base
        self._files: dict[str, Any] = {}

    def list_tarred(self, entry: Mapping[str, Any]) -> Iterator[bool]:
        """Say for each dataset whether it is tarred."""
        if entry.get("input_cfg") is None:
            keys = ("tarred_audio_filepaths", "shar_path")
            yield entry.get("type") == "parquet" or any(entry.get(key) is not None for key in keys)
        for child in self._list_children(entry):
            yield from self.list_tarred(child)

    def check_entry(self, entry: Mapping[str, Any], inherited: Mapping[str, Any]) -> Iterator[str]:
        settings = {**inherited, **{key: entry[key] for key in _PASSED_DOWN if key in entry}}
        children = self._list_children(entry)
        yield from _check_type(entry)
        if entry.get("type") == "parquet" and not children:
            yield from _check_parquet_paths(entry, self._base)
            return
        manifests = entry.get("manifest_filepath")
        is_mixed = len(children) > 1 or (not children and isinstance(manifests, list))
        limits_streams = is_mixed and settings.get("max_open_streams") is not None
        if limits_streams and settings.get("force_finite"):
            yield "max_open_streams does not go with force_finite. Leave one of them out."
        if not children:
            yield from _check_paths(entry, limits_streams)
            return
        is_forced = settings.get("force_map_dataset") or settings.get("force_iterable_dataset")
        if len({next(self.list_tarred(child), False) for child in children}) > 1 and not is_forced:
            yield (
                "NeMo refuses to blend tarred and plain datasets. Tar them all, or set "
                "force_iterable_dataset: true."
            )
        for child in children:
            yield from self.check_entry(child, settings)

    def _list_children(self, entry: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        entries = entry.get("input_cfg")
        if isinstance(entries, str):
            if entries not in self._files:
                self._files[entries] = self._read_file(entries)
            entries = self._files[entries]
        return [e for e in entries if isinstance(e, Mapping)] if isinstance(entries, list) else []

    def _read_file(self, name: str) -> Any:
        try:
            return open_input_cfg(name, self._base)[0]
        except UsageError:
            return None  # Whoever reads the data says what is wrong.


def _check_type(entry: Mapping[str, Any]) -> Iterator[str]:
    """NeMo goes by an entry's type, where asrdata goes by the keys that it has."""
    kind, has_entries = entry.get("type"), entry.get("input_cfg") is not None
    if kind == "group" and not has_entries:
        yield "An entry of type group needs an input_cfg. For a manifest, write type: nemo."
    data_keys = DATA_KEYS_BY_TYPE.get(str(kind), ())
    if data_keys and has_entries and not any(map(entry.get, data_keys)):
        yield f"An entry of type {kind} does not read its input_cfg. Write type: group."


def _check_parquet_paths(entry: Mapping[str, Any], base: str) -> Iterator[str]:
    """NeMo hands each name to pyarrow as it is."""
    names = entry.get("manifest_filepath")
    for name in map(str, names if isinstance(names, list) else [names]):
        is_pattern = re.search(r"[*{,]|_OP_|\d\.\.\d", name) and not storage.exists(name)
        is_folder = "://" not in name and any(
            map(storage.is_folder, (name, os.path.join(base, name)))
        )
        if is_pattern or is_folder:
            yield f"NeMo takes {name} for one Parquet file. List each file in manifest_filepath."
            return


def _check_paths(entry: Mapping[str, Any], limits_streams: bool) -> Iterator[str]:
    manifests = entry.get("manifest_filepath")
    has_cuts = entry.get("cuts_path") is not None or entry.get("shar_path") is not None
    if entry.get("type") in ("lhotse", "lhotse_shar") and manifests is not None and not has_cuts:
        yield f"An entry of type {entry['type']} needs cuts_path or shar_path."
    if entry.get("type") in ("nemo", "nemo_tarred") and manifests is None and has_cuts:
        yield f"An entry of type {entry['type']} needs manifest_filepath."
    if isinstance(manifests, str) and "," in manifests and "{" not in manifests:
        yield "NeMo's Lhotse loader takes a.json,b.json for one file. Write [a.json,b.json]."
    if not isinstance(manifests, list) or has_cuts or entry.get("tarred_audio_filepaths"):
        return
    if limits_streams:
        yield "max_open_streams fails on a list of plain manifests. Name them under input_cfg."
    if any(isinstance(pair, list) and any(map(is_number, pair)) for pair in manifests):
        yield "NeMo takes [manifest, weight] only for tarred data. Give weights under input_cfg."
