"""Which of NeMo's loaders a section is for, and the sections inside a `multi_config`."""

from collections import ChainMap
from collections.abc import Mapping
from typing import Any

from asrdata.config.nemo.keys import list_sub_configs
from asrdata.config.nemo.schema import TypedSection

LHOTSE_ONLY = (
    *("batch_duration", "use_bucketing", "bucket_duration_bins", "bucket_batch_size"),
    *("input_cfg", "cuts_path", "shar_path", "multi_config"),
)
# The top level of a `multi_config` decides these, even where it leaves them at their defaults.
SHARED_BY_SUB_CONFIGS = (
    *("seed", "shard_seed", "shuffle", "num_workers", "pin_memory", "metadata_only"),
    *("force_finite", "multi_config", "sampler_fusion", "sampler_weights"),
)


def uses_lhotse(train_ds: Mapping[str, Any]) -> bool:
    """Whether the section is for NeMo's Lhotse loader: it says so, or only that could run it."""
    implied = train_ds.get("batch_size") is None and any(map(train_ds.get, LHOTSE_ONLY))
    return bool(train_ds.get("use_lhotse", implied))


def open_sub_configs(section: Mapping[str, Any]) -> dict[str, Mapping[str, Any]]:
    """Give each sub-config of a `multi_config` as NeMo's sampler gets it."""
    shared = {key: section.get(key) for key in SHARED_BY_SUB_CONFIGS}
    shared |= {"multi_config": False, "use_lhotse": True}
    return {
        name: TypedSection(ChainMap(shared, section[name])) for name in list_sub_configs(section)
    }
