"""The reading options beside a launch line that NeMo would not follow. It sees only its config."""

import os
from collections.abc import Iterator
from typing import Any

from asrdata.api.check_plan.draft import Draft
from asrdata.api.inputs import Inputs
from asrdata.config.datasets import list_paths
from asrdata.config.nemo.loader import is_unlimited
from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.config.reading import ReadOptions
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE
from asrdata.diagnostics.verdict.fixes import Change
from asrdata.runtime import storage

# These decide what asrdata may open and keep, and not which rows a run has.
_ABOUT_ASRDATA = ("allow_pipes", "allow_remote", "skip_bad")
_DURATION_LIMITS = ("min_duration", "max_duration")
_SHARD_PATTERNS = ("tarred", "tar_index")


def list_unshared_options(inputs: Inputs) -> Iterator[Change]:
    """Yield each reading option of the caller's of which the config does not say the same."""
    of_nemo = _read_options_of_nemo(inputs.config)
    for name, given in inputs.given.items():
        if name in _ABOUT_ASRDATA:
            continue
        value = getattr(inputs.corpus.options, name)
        if name == "tokenizer":
            is_shared = _is_tokenizer_of(inputs.config, given)
        elif name in _SHARD_PATTERNS:
            is_shared = (value,) == _list_shard_patterns(inputs.config, name)
        elif name in _DURATION_LIMITS and is_unlimited(given):
            is_shared = getattr(of_nemo, name) is None
        else:
            is_shared = value == getattr(of_nemo, name)
        if not is_shared:
            yield Change(name, os.fspath(given) if isinstance(given, os.PathLike) else given)


def find_reading_keys(inputs: Inputs, change: Change) -> dict[str, Any]:
    """Give the dotted keys that have NeMo read rows as an option does, if its loader has any."""
    config, (name, value) = inputs.config, change
    section, is_lhotse = config.train_ds_key, uses_lhotse(config.train_ds)
    if name == "tokenizer":
        return _find_tokenizer_keys(inputs, value)
    if config.train_ds.get("multi_config"):
        return {}
    if name in _DURATION_LIMITS and is_unlimited(value):  # NeMo would take 0 for a limit.
        return {f"{section}.{name}": None}
    if name in ("text_field", "lang_field") and is_lhotse:
        return {f"{section}.{name}": value}
    # The Lhotse loader takes no average, and the classic one ignores the key on tarred data.
    selects_channel = value != "average" if is_lhotse else not inputs.corpus.is_tarred
    if name == "channel" and selects_channel:
        return {f"{section}.channel_selector": value}
    if name == "tarred" and config.train_ds.get("input_cfg") is None:
        return {f"{section}.is_tarred": True, f"{section}.tarred_audio_filepaths": value}
    return {}


def _find_tokenizer_keys(inputs: Inputs, given: Any) -> dict[str, Any]:
    config = inputs.config
    section = get_subsection(config.model, "tokenizer")
    if not isinstance(given, str) or config.archive or section.get("type") != "bpe":
        return {}
    folder = os.path.dirname(given) if os.path.basename(given) == "tokenizer.model" else given
    if "model_path" in section or not storage.is_file(os.path.join(folder, "tokenizer.model")):
        return {}
    return {f"{Draft(inputs).prefix}tokenizer.dir": folder or "."}


def _read_options_of_nemo(config: NemoConfig) -> ReadOptions:
    fields = {"sample_rate": ASSUMED_SAMPLE_RATE, **config.read_reading_fields()}
    if not uses_lhotse(config.train_ds):  # The classic loader has no such keys.
        fields.pop("text_field", None)
        fields.pop("lang_field", None)
    return ReadOptions(**fields)


def _list_shard_patterns(config: NemoConfig, option: str) -> tuple[str, ...]:
    if option == "tarred":
        return config.shards()
    return list_paths(config.train_ds.get("tarred_audio_index_filepaths"))


def _is_tokenizer_of(config: NemoConfig, given: Any) -> bool:
    """Tell whether the model would have this tokenizer. If the config names none, it may."""
    if "tokenizer" not in config.model:
        return config.labels() is None or given == "chars"
    if not isinstance(given, str | os.PathLike):
        return False
    folder = get_subsection(config.model, "tokenizer").get("dir")
    own = [config.tokenizer(), config.archive or folder]
    paths = {storage.follow_links(str(path)) for path in own if path}
    return storage.follow_links(os.fspath(given)) in paths
