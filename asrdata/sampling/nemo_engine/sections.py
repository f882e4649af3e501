"""The section that NeMo's loader is given: the user's own, with the command's options in it."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from asrdata.config.datasets import list_datasets, read_section_data
from asrdata.config.nemo.input_cfg_size import open_input_cfg
from asrdata.config.nemo.keys import list_resizing_transforms
from asrdata.config.nemo.loader import read_sampler_fields
from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.config.nemo.references import to_plain_values
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE
from asrdata.errors import UsageError
from asrdata.sampling.parts import Part, list_parts
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import Supply

DATASET_TAG = "asrdata_first_dataset"

_DATA_KEYS = ("manifest_filepath", "tarred_audio_filepaths", "cuts_path", "shar_path")
_KEYS_OF_FIELDS = {
    **{name: name for name in ("batch_duration", "batch_size", "quadratic_duration")},
    **{name: name for name in ("num_buckets", "drop_last", "perturb_speed")},
    "bins": "bucket_duration_bins",
    "bucket_batch_sizes": "bucket_batch_size",
    "bins_estimate_rows": "num_cuts_for_bins_estimate",
    "seed": "shard_seed",
}
# What follows the sampler changes no batch, except for concatenation, which is measured later.
# A thread that fills the buckets would hang at the first error, and so none is started.
_SWITCHED_OFF = (
    *("concatenate_samples", "lowpass_enabled", "clipping_enabled", "compression_enabled"),
    *("rir_enabled", "pin_memory", "cuda_expandable_segments", "concurrent_bucketing"),
)


def make_section(supply: Supply, config: SamplerConfig, loader: NemoLoader) -> dict[str, Any]:
    """Make the section as plain values. Nothing in it is instantiated, whatever its `_target_`."""
    assert loader.section is not None
    section: dict[str, Any] = to_plain_values(loader.section)
    section |= {"use_lhotse": loader.use_lhotse, "shuffle": config.shuffle, "pin_memory": False}
    parts = list_parts(supply.table, config, supply.options)
    if not loader.sub_configs:
        stated = SamplerConfig(**read_sampler_fields(loader.section)[0])
        _name_sources(section, supply, loader)
        _apply_options(section, parts[0], stated)
    for sub_config, part in zip(loader.sub_configs, parts, strict=False):
        own = section[sub_config.name]
        _move_data_into_entry(own)
        _apply_options(own, part, SamplerConfig(**sub_config.sampler_fields))
        section["shard_seed"] = own.pop("shard_seed", section.get("shard_seed"))
    return section


def _apply_options(section: dict[str, Any], part: Part, stated: SamplerConfig) -> None:
    """Write in the settings in which the part's sampler differs from the one that is stated."""
    config, options = part.config, part.corpus.options
    if not config.sync_buckets:
        raise UsageError("--engine nemo cannot follow --no-sync-buckets. Leave one option out.")
    if options.max_tokens:
        raise UsageError("--engine nemo cannot follow --max-tokens. Leave one option out.")
    for name, key in _KEYS_OF_FIELDS.items():
        if (value := getattr(config, name)) != getattr(stated, name):
            section[key] = value
    section |= {"min_duration": options.min_duration, "max_duration": options.max_duration}
    section["sample_rate"] = (
        section.get("sample_rate") or options.sample_rate or ASSUMED_SAMPLE_RATE
    )
    if not part.lhotse_loader:
        names = list_resizing_transforms(section)
        section["augmentor"] = {name: section["augmentor"][name] for name in names} or None
        return
    section |= dict.fromkeys(_SWITCHED_OFF, False)
    if (config.kind, config.buffer_size) != (stated.kind, stated.buffer_size):
        section["use_bucketing"] = config.kind == "bucketing"
        section["bucket_buffer_size"] = 0
        section["shuffle_buffer_size"] = config.buffer_size
    if section.get("input_cfg") is not None:
        section["input_cfg"], _ = _number_entries(section["input_cfg"], "", part.first_dataset)


def _name_sources(section: dict[str, Any], supply: Supply, loader: NemoLoader) -> None:
    """Put in the sources that the caller has given in place of the config's."""
    corpus = supply.corpus
    stated = read_section_data(section, "", mix_lists=loader.use_lhotse)
    patterns = [dataset.patterns for dataset in list_datasets(corpus.data)]
    if stated and patterns == [dataset.patterns for dataset in list_datasets(stated)]:
        return
    source, *others = corpus
    if others or corpus.is_tarred:
        raise UsageError(
            "With --engine nemo, a SOURCE can only be one manifest or file of cuts. Name other "
            "data with an override, such as model.train_ds.manifest_filepath=..."
        )
    section |= dict.fromkeys((*_DATA_KEYS, "input_cfg")) | {"is_tarred": False}
    (first,) = supply.table.fetch_utterances(np.zeros(1, np.int32))
    section["cuts_path" if first.is_cut else "manifest_filepath"] = source.path


def _move_data_into_entry(section: dict[str, Any]) -> None:
    """Name a sub-config's data under `input_cfg`, which NeMo reads alike, so that it has tags."""
    if section.get("input_cfg") is None:
        entry = {key: section.pop(key, None) for key in _DATA_KEYS}
        entry["type"] = "lhotse" if entry["cuts_path"] or entry["shar_path"] else "nemo"
        section |= {"input_cfg": [entry], "reweight_temperature": None}


def _number_entries(entries: Any, base: str, number: int) -> tuple[list[dict[str, Any]], int]:
    """Write out an `input_cfg` with its files, and tag each entry with its first dataset's number.

    Also returns the number that comes next.
    """
    if isinstance(entries, str):
        entries, path = open_input_cfg(entries, base)
        base = os.path.dirname(path)
    numbered = to_plain_values(entries)
    for entry in numbered:
        if entry.get("input_cfg") is not None:
            entry["input_cfg"], number = _number_entries(entry["input_cfg"], base, number)
        else:
            entry["tags"] = {**(entry.get("tags") or {}), DATASET_TAG: number}
            number += _count_datasets(entry)
    return numbered, number


def _count_datasets(entry: Mapping[str, Any]) -> int:
    data = read_section_data(entry, "")
    return len(list(list_datasets(data))) if data else 0
