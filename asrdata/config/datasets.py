"""Where the data is: datasets, and weighted mixes of them, as NeMo's configs name them."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from asrdata.config.fields import check_number
from asrdata.config.nemo.input_cfg_size import check_input_cfg, open_input_cfg
from asrdata.config.nemo.references import Section, ask_for_overrides, to_plain_values
from asrdata.errors import UsageError, unknown_name

_DATASET_TYPES = ("nemo", "nemo_tarred", "lhotse", "lhotse_shar", "group")
_LOADER_KEYS = ("shard_seed", "force_finite", "metadata_only", "max_open_streams", "slice_length")


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Files that are read one after the other. Each string may be a pattern or comma-joined."""

    patterns: tuple[str, ...]
    tarred: tuple[str, ...] = ()
    tar_index: tuple[str, ...] = ()
    text_field: str | None = None
    lang_field: str | None = None
    tags: Mapping[str, Any] = field(default_factory=dict)  # fields added to every row
    base: str = ""  # the folder of the file that named it, for paths not found from here
    listed_in: tuple[str, ...] = ()  # the input_cfg files that lead to it
    has_loader_settings: bool = False  # its input_cfg entry has a seed, or the like, of its own


@dataclass(frozen=True)
class Mix:
    """Parts that are sampled from at random. A weight of None stands for the number of rows."""

    parts: tuple["Dataset | Mix", ...]
    weights: tuple[float | None, ...]


Data = Dataset | Mix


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


def read_section_data(
    section: Mapping[str, Any], base: str, *, mix_lists: bool = True, depth: int = 0
) -> Data | None:
    """Read where the data of a `train_ds` section or of an `input_cfg` entry is.

    NeMo's Lhotse loader mixes a list of manifests; its classic loader (`mix_lists=False`) joins
    them, unless the list is nested, which makes each entry a bucket.
    """
    if (entries := section.get("input_cfg")) is not None:
        return read_input_cfg(entries, base, depth)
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
    return Mix(tuple(parts), tuple(weights))


def read_input_cfg(entries: Any, base: str, depth: int = 0) -> Data:
    """Read NeMo's list of datasets and groups, or the file at a path that holds such a list."""
    if isinstance(entries, str):
        entries, path = open_input_cfg(entries, base)
        return _record_listing_file(_read_entries(entries, os.path.dirname(path), depth), path)
    return _read_entries(entries, base, depth)


def _read_entries(entries: Any, base: str, depth: int) -> Data:
    if not (entries and isinstance(entries, list) and all(isinstance(e, Mapping) for e in entries)):
        raise UsageError("input_cfg must be a list of entries, each with a type and its paths.")
    if depth == 0:
        check_input_cfg(entries, base)
    parts = tuple(_read_entry(entry, base, depth) for entry in entries)
    weights = [entry.get("weight") for entry in entries]
    if None in weights and any(weight is not None for weight in weights):
        raise UsageError("In input_cfg, give every entry of a list a weight, or none of them.")
    if len(parts) == 1:
        return parts[0]
    return Mix(parts, tuple(1.0 if weight is None else _read_weight(weight) for weight in weights))


def _record_listing_file(data: Data, path: str) -> Data:
    if isinstance(data, Mix):
        return replace(data, parts=tuple(_record_listing_file(part, path) for part in data.parts))
    return replace(data, listed_in=(path, *data.listed_in))


def _read_entry(entry: Mapping[str, Any], base: str, depth: int) -> Data:
    if entry.get("type") not in _DATASET_TYPES:
        raise unknown_name("input_cfg type", entry.get("type"), _DATASET_TYPES)
    data = read_section_data(entry, base, depth=depth + 1)
    if data is None:
        if isinstance(entry, Section) and (missing := entry.list_missing()):
            raise UsageError(ask_for_overrides(entry.origin, missing))
        raise UsageError(f"An input_cfg entry of type {entry['type']} names no data.")
    return _inherit_entry_settings(data, entry)


def _inherit_entry_settings(data: Data, entry: Mapping[str, Any]) -> Data:
    if isinstance(data, Mix):
        return replace(
            data, parts=tuple(_inherit_entry_settings(part, entry) for part in data.parts)
        )
    tags = to_plain_values(entry.get("tags") or {})
    if not isinstance(tags, dict):
        raise UsageError(f"The tags of an input_cfg entry must be a mapping, not {tags!r}.")
    return replace(
        data,
        text_field=data.text_field or entry.get("text_field"),
        lang_field=data.lang_field or entry.get("lang_field"),
        tags={**data.tags, **tags},
        has_loader_settings=data.has_loader_settings or any(key in entry for key in _LOADER_KEYS),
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
