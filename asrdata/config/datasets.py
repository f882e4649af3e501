"""Where the data is: datasets, and weighted mixes of them, as NeMo's configs name them."""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from asrdata.config.fields import check_number
from asrdata.config.nemo.input_cfg_size import check_input_cfg, open_input_cfg
from asrdata.config.nemo.keys import (
    ENTRY_TYPES,
    UNREADABLE_ENTRY_TYPES,
    list_unmodelled_entry_keys,
)
from asrdata.config.nemo.references import Section, ask_for_overrides, to_plain_values
from asrdata.config.nemo.sections import open_sub_configs
from asrdata.errors import UsageError, unknown_name
from asrdata.limits import LIMITS
from asrdata.runtime import storage


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Files that are read one after the other. Each string may be a pattern or comma-joined."""

    patterns: tuple[str, ...]
    tarred: tuple[str, ...] = ()
    tar_index: tuple[str, ...] = ()
    text_field: str | None = None
    lang_field: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # as --columns, which goes first
    is_parquet_entry: bool = False  # NeMo streams its files as it does tars, whatever they hold.
    tags: Mapping[str, Any] = field(default_factory=dict)  # fields added to every row
    base: str = ""  # the folder of the file that named it, for paths not found from here
    listed_in: tuple[str, ...] = ()  # the input_cfg files that lead to it
    unmodelled: tuple[str, ...] = ()  # what its input_cfg entries set, and we do not follow


@dataclass(frozen=True)
class Mix:
    """Parts that are sampled from at random. A weight of None stands for the number of rows."""

    parts: tuple["Dataset | Mix", ...]
    weights: tuple[float | None, ...]
    stated_weights: tuple[float, ...] | None = None  # if `reweight_temperature` has changed them
    max_open_streams: int | None = None
    is_path_list: bool = False  # It is a list of manifests or Shar folders, and no `input_cfg`.


Data = Dataset | Mix


@dataclass(frozen=True)
class _Mixing:
    """What NeMo passes down from `train_ds` to its entries, and from those to theirs."""

    temperatures: tuple[float, ...] = ()  # for this level, and for each one below
    max_open_streams: int | None = None

    def apply(self, section: Mapping[str, Any]) -> "_Mixing":
        """Let a section's own keys replace those that it inherits."""
        mixing = self
        if "reweight_temperature" in section:
            mixing = replace(mixing, temperatures=_read_temperatures(section))
        if "max_open_streams" in section:
            if (streams := section["max_open_streams"]) is not None:
                check_number("max_open_streams", streams, whole=True)
            mixing = replace(mixing, max_open_streams=streams)
        return mixing


def list_datasets(data: Data) -> Iterator[Dataset]:
    if isinstance(data, Dataset):
        yield data
    else:
        for part in data.parts:
            yield from list_datasets(part)


def has_weights(data: Data) -> bool:
    """Whether some part is to be drawn otherwise than in proportion to its rows."""
    if isinstance(data, Dataset):
        return False
    is_weighted = len(data.parts) > 1 and any(weight is not None for weight in data.weights)
    return is_weighted or any(map(has_weights, data.parts))


def restore_stated_weights(data: Data) -> Data:
    """Give the data as it would be without `reweight_temperature`."""
    if isinstance(data, Dataset):
        return data
    parts = tuple(map(restore_stated_weights, data.parts))
    weights = data.stated_weights or data.weights
    return replace(data, parts=parts, weights=weights, stated_weights=None)


def read_section_data(
    section: Mapping[str, Any], base: str, *, mix_lists: bool = True
) -> Data | None:
    """Read where the data of a section such as `train_ds` is.

    NeMo's Lhotse loader mixes a list of manifests; its classic loader (`mix_lists=False`) joins
    them, unless the list is nested, which makes each entry a bucket.
    """
    if mix_lists and section.get("multi_config"):
        return _read_sub_configs(section, base)
    if (entries := section.get("input_cfg")) is not None:
        blend, levels = _read_group(entries, base, _Mixing().apply(section), is_top=True)
        temperatures = section.get("reweight_temperature")
        if isinstance(temperatures, list) and len(temperatures) != levels:
            raise UsageError(
                f"reweight_temperature has {len(temperatures)} values, and input_cfg has {levels} "
                "levels. Give one for each level, or a single number."
            )
        return blend
    data = _read_paths(section, base, _Mixing().apply(section), mix_lists=mix_lists)
    # Beside hf_data_cfg, NeMo's configs have a manifest_filepath that only fills the key.
    if section.get("hf_data_cfg") is not None and not _has_manifest(section, base):
        raise UsageError(
            "The config's data is a Hugging Face dataset (hf_data_cfg), which asrdata does not "
            "read. Export it to a manifest, and name that as a SOURCE."
        )
    return data


def _has_manifest(section: Mapping[str, Any], base: str) -> bool:
    names = list_paths(section.get("manifest_filepath"))
    return any(storage.exists(path) for name in names for path in (name, os.path.join(base, name)))


def read_input_cfg(entries: Any, base: str) -> Data:
    """Read NeMo's list of datasets and groups, or the file at a path that holds such a list."""
    return _read_group(entries, base, _Mixing(), is_top=True)[0]


def _read_sub_configs(section: Mapping[str, Any], base: str) -> Data:
    """Read a `multi_config` as a mix that has a part for each sub-config."""
    parts = []
    for name, own in open_sub_configs(section).items():
        data = read_section_data(own, base)
        if data is None:
            raise UsageError(f"The sub-config {name} of the multi_config names no data.")
        parts.append(_pass_down_fields(data, own))
    if not parts:
        raise UsageError("multi_config is set, but there is no sub-config beside it.")
    return Mix(tuple(parts), (None,) * len(parts))


def _read_paths(
    section: Mapping[str, Any], base: str, mixing: _Mixing, *, mix_lists: bool = True
) -> Data | None:
    keys = ("shar_path", "cuts_path", "manifest_filepath")
    paths = next((section[key] for key in keys if section.get(key) is not None), None)
    if paths is None:
        return None
    is_tarred = mix_lists or section.get("is_tarred")
    shards = section.get("tarred_audio_filepaths") if is_tarred else None
    indexes = section.get("tarred_audio_index_filepaths") if is_tarred else None
    nested = isinstance(paths, list) and any(isinstance(entry, list) for entry in paths)
    if not isinstance(paths, list) or not (mix_lists or nested):
        return Dataset(
            patterns=list_paths(paths),
            tarred=list_paths(shards),
            tar_index=list_paths(indexes),
            base=base,
        )
    if shards is not None and (not isinstance(shards, list) or len(shards) != len(paths)):
        raise UsageError("tarred_audio_filepaths needs one entry for each of manifest_filepath.")
    parts, weights = [], []
    for position, entry in enumerate(paths):
        weighted = isinstance(entry, list) and len(entry) == 2 and not isinstance(entry[1], str)
        weights.append(_read_weight(entry[1]) if weighted else None)
        patterns = list_paths(entry[0] if weighted else entry)
        parts.append(
            Dataset(patterns=patterns, tarred=list_paths(shards and shards[position]), base=base)
        )
    streams = mixing.max_open_streams if mix_lists else None
    return Mix(tuple(parts), tuple(weights), max_open_streams=streams, is_path_list=True)


def _read_parquet_entry(entry: Mapping[str, Any], base: str, _mixing: _Mixing) -> Data | None:
    """Read an entry of type parquet. NeMo joins a list of its files, where it mixes manifests."""
    patterns = list_paths(entry.get("manifest_filepath"))
    if not patterns:
        return None
    keys = {"audio": "audio_field", "duration": "duration_field"}
    columns = {role: str(entry[key]) for role, key in keys.items() if entry.get(key) is not None}
    if columns.get("duration") == "duration":
        del columns["duration"]  # It is the default, which a file need not have.
    return Dataset(patterns=patterns, columns=columns, is_parquet_entry=True, base=base)


def _read_group(entries: Any, base: str, mixing: _Mixing, *, is_top: bool) -> tuple[Data, int]:
    """Read an `input_cfg`, and count its levels."""
    path = None
    if isinstance(entries, str):
        entries, path = open_input_cfg(entries, base)
        base = os.path.dirname(path)
    if not (entries and isinstance(entries, list) and all(isinstance(e, Mapping) for e in entries)):
        raise UsageError("input_cfg must be a list of entries, each with a type and its paths.")
    if is_top:
        check_input_cfg(entries, base)
    below = replace(mixing, temperatures=mixing.temperatures[1:])
    parts, levels = zip(*(_read_entry(entry, base, below) for entry in entries), strict=True)
    weights = [entry.get("weight") for entry in entries]
    if None in weights and any(weight is not None for weight in weights):
        raise UsageError("In input_cfg, give every entry of a list a weight, or none of them.")
    data = parts[0] if len(parts) == 1 else _mix_parts(parts, weights, mixing)
    return (data if path is None else _record_listing_file(data, path)), 1 + max(levels)


def _mix_parts(parts: tuple[Data, ...], weights: list[Any], mixing: _Mixing) -> Mix:
    stated = tuple(1.0 if weight is None else _read_weight(weight) for weight in weights)
    mix = Mix(parts, stated, max_open_streams=mixing.max_open_streams)
    temperature = mixing.temperatures[0] if mixing.temperatures else 1.0
    if temperature == 1:
        return mix
    # In logarithms, since the powers themselves may be beyond a float.
    exponents = [temperature * math.log(weight) for weight in stated]
    largest = max(exponents)
    powers = [max(math.exp(exponent - largest), sys.float_info.min) for exponent in exponents]
    total = sum(powers)
    return replace(mix, weights=tuple(power / total for power in powers), stated_weights=stated)


def _read_temperatures(section: Mapping[str, Any]) -> tuple[float, ...]:
    """Read a temperature for each level. A single number is for all levels."""
    given = section["reweight_temperature"]
    if given is None:
        return ()
    levels = int(LIMITS["the depth of an input_cfg"].largest) + 1
    temperatures = given if isinstance(given, list) else [given] * levels
    for temperature in temperatures:
        check_number("reweight_temperature", temperature, minimum=-math.inf)
    return tuple(temperatures)


def _record_listing_file(data: Data, path: str) -> Data:
    if isinstance(data, Mix):
        return replace(data, parts=tuple(_record_listing_file(part, path) for part in data.parts))
    return replace(data, listed_in=(path, *data.listed_in))


def _read_entry(entry: Mapping[str, Any], base: str, inherited: _Mixing) -> tuple[Data, int]:
    """Read an entry of an `input_cfg`, and count the levels below it."""
    kind = entry.get("type")
    if kind in UNREADABLE_ENTRY_TYPES:
        raise UsageError(
            f"asrdata reads rows of audio from manifests and cuts, and not input_cfg entries of "
            f"type {kind}. Leave them out with an override, or name the audio's sources."
        )
    if not isinstance(kind, str) or kind not in ENTRY_TYPES:
        raise unknown_name("input_cfg type", kind, ENTRY_TYPES)
    mixing = inherited.apply(entry)
    data: Data | None
    if (entries := entry.get("input_cfg")) is not None:
        data, levels = _read_group(entries, base, mixing, is_top=False)
    else:
        read_paths = _read_parquet_entry if kind == "parquet" else _read_paths
        data, levels = read_paths(entry, base, mixing), 0
    if data is None:
        if isinstance(entry, Section) and (missing := entry.list_missing()):
            raise UsageError(ask_for_overrides(entry.origin, missing))
        raise UsageError(f"An input_cfg entry of type {kind} names no data.")
    tags = to_plain_values(entry.get("tags") or {})
    if not isinstance(tags, dict):
        raise UsageError(f"The tags of an input_cfg entry must be a mapping, not {tags!r}.")
    return _pass_down_fields(data, entry, tags, tuple(list_unmodelled_entry_keys(entry))), levels


def _pass_down_fields(
    data: Data,
    section: Mapping[str, Any],
    tags: Mapping[str, Any] | None = None,
    unmodelled: tuple[str, ...] = (),
) -> Data:
    """Give every dataset below a section what that section says of it."""
    if isinstance(data, Mix):
        parts = (_pass_down_fields(part, section, tags, unmodelled) for part in data.parts)
        return replace(data, parts=tuple(parts))
    return replace(
        data,
        text_field=data.text_field or section.get("text_field"),
        lang_field=data.lang_field or section.get("lang_field"),
        tags={**data.tags, **(tags or {})},
        unmodelled=(*data.unmodelled, *unmodelled),
    )


def _read_weight(value: Any) -> float:
    check_number("A dataset's weight", value)
    return float(value)


def list_paths(value: Any) -> tuple[str, ...]:
    """Flatten a config's path, or nested lists of paths."""
    if value is None:
        return ()
    if isinstance(value, list):
        return tuple(path for entry in value for path in list_paths(entry))
    if not isinstance(value, str):
        raise UsageError(
            f"Expected a path or a list of paths in the config, not {to_plain_values(value)!r}."
        )
    return (value,)
