"""Everything that we take from a NeMo training YAML, a `.nemo` archive or a recipe's config."""

import dataclasses
import os
import re
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from asrdata.config.datasets import Data, list_paths, read_section_data
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_number
from asrdata.config.nemo.documents import Section, load_document, to_plain_values
from asrdata.config.nemo.expansion import SizeChecker
from asrdata.config.nemo.loader import is_unlimited, read_sampler_fields, uses_lhotse
from asrdata.errors import Notice, UsageError, unknown_name
from asrdata.runtime import storage
from asrdata.runtime.storage import PathLike

ConfigLike = PathLike | Mapping[str, Any]

_NEMO_PREPROCESSOR = "AudioToMelSpectrogramPreprocessor"
# In training, NeMo has these on; our presets leave them off until asked.
_NEMO_TRAINING_DEFAULTS = {"dither": 1e-5, "pad_to": 16}
_FIXED = ("fixed_mean", "fixed_std")
_HARMLESS_KEYS = ("_target_", "cls", "rng", "nb_max_freq", "use_grads", "max_duration")
_NOT_MODELLED = (
    "exact_pad",
    "nb_augmentation_prob",
    "stft_exact_pad",
    "use_torchaudio",
)


@dataclass(frozen=True)
class NemoConfig:
    """A loaded config. Each part is read when a command asks for it."""

    root: Section
    path: str | None = None

    @property
    def model(self) -> Mapping[str, Any]:
        return _get_subsection(self.root, "model") or self.root

    @property
    def train_ds(self) -> Mapping[str, Any]:
        return _get_subsection(self.model, "train_ds")

    def data(self) -> Data | None:
        """Read where the training data is, if the config says so."""
        base = os.path.dirname(self.path or "")
        is_classic = self.train_ds.get("batch_size") and not uses_lhotse(self.train_ds)
        return read_section_data(self.train_ds, base, mix_lists=not is_classic)

    def shards(self) -> tuple[str, ...]:
        """Read the patterns of the shards, if the training data is tarred."""
        is_tarred = self.train_ds.get("is_tarred") or uses_lhotse(self.train_ds)
        return list_paths(self.train_ds.get("tarred_audio_filepaths")) if is_tarred else ()

    def read_reading_fields(self) -> dict[str, Any]:
        """Read fields of `ReadOptions`."""
        keys = ("min_duration", "max_duration", "text_field", "lang_field")
        fields = {key: self.train_ds.get(key) for key in keys}
        fields = {key: value for key, value in fields.items() if not is_unlimited(value)}
        # NeMo also takes a list or a field's name. Audio that needs those is then refused.
        channel = self.train_ds.get("channel_selector")
        if isinstance(channel, int) or channel == "average":
            fields["channel"] = channel
        fields["sample_rate"] = self.train_ds.get("sample_rate") or self.model.get("sample_rate")
        return {key: value for key, value in fields.items() if value is not None}

    def read_sampler_fields(self, knows_world_size: bool) -> tuple[dict[str, Any], list[Notice]]:
        """Read fields of `SamplerConfig`, and warn of what they cannot express."""
        fields, warnings = read_sampler_fields(self.train_ds)
        trainer = _get_subsection(self.root, "trainer")
        if ranks := _read_world_size(trainer):
            fields["world_size"] = ranks
        elif "devices" in trainer and not knows_world_size:
            warnings.append(
                Notice(
                    "unknown_world_size",
                    "trainer.devices does not say how many ranks there are, so this is for one. "
                    "Give --world-size.",
                )
            )
        # Lightning reads an integer as a number of batches and a float as a share of them.
        if isinstance(limit := trainer.get("limit_train_batches"), int) and limit > 0:
            fields["steps"] = limit
        elif isinstance(limit, float) and limit < 1:
            warnings.append(
                Notice(
                    "unmodelled_limit_train_batches",
                    "A fraction in limit_train_batches is not modelled. Give --steps.",
                )
            )
        return fields, warnings

    def read_featurizer_fields(
        self, preset: str | None = None
    ) -> tuple[dict[str, Any], list[Notice]]:
        """Read fields of `FeaturizerConfig`, with warnings. No preprocessor gives no fields."""
        section = _get_subsection(self.model, "preprocessor")
        if not section:
            return {}, []
        target = str(section.get("_target_") or section.get("cls") or _NEMO_PREPROCESSOR)
        if not target.endswith(_NEMO_PREPROCESSOR):
            raise UsageError(f"{self.root.origin}: {target} is not a log-mel preprocessor.")
        given = to_plain_values(_get_subsection(section, "params") or section)
        fields: dict[str, Any] = dict(_NEMO_TRAINING_DEFAULTS)
        warnings: list[Notice] = []
        is_periodic = False
        known = [field.name for field in dataclasses.fields(FeaturizerConfig)]
        rate = given.get("sample_rate") or FeaturizerConfig.sample_rate
        for key in ("window_size", "window_stride"):
            if samples := given.pop(f"n_{key}", None):
                check_number(f"n_{key}", samples, whole=True)
                check_number("sample_rate", rate, whole=True)
                given[key] = (samples + 1e-6) / rate  # seconds are truncated back to samples
        for key, value in given.items():
            if key == "normalize" and isinstance(value, dict):
                fields |= {
                    key: "fixed",
                    **{name: _take_first_row(value.get(name)) for name in _FIXED},
                }
            elif key == "stft_conv":  # It meant a periodic window, until NeMo 1.8 ignored it.
                is_periodic = bool(value) and preset == "nemo-pre-1.0"
            elif key == "window" and value in (None, "none"):
                fields[key] = "rectangular"
            elif key == "pad_to" and value == "max":
                warnings.append(
                    Notice(
                        "unmodelled_pad_to",
                        "preprocessor.pad_to is max, and asrdata pads to the longest.",
                    )
                )
                fields[key] = 0
            elif key in known:
                fields[key] = value
            elif key in _NOT_MODELLED:
                if value:
                    warnings.append(
                        Notice(
                            "unmodelled_preprocessor_key",
                            f"preprocessor.{key} is set, and asrdata does not model it.",
                        )
                    )
            elif key not in _HARMLESS_KEYS:
                raise unknown_name("preprocessor key", key, known)
        if is_periodic:
            fields["window"] = "hann_periodic"
        if preset is None and (trained_with := self._guess_older_preset("params" in section)):
            warnings.append(
                Notice(
                    "older_nemo",
                    "These are the features of today's NeMo. The model seems to have been trained "
                    f"with those of the preset {trained_with}.",
                )
            )
        return fields, warnings

    def _guess_older_preset(self, has_old_layout: bool) -> str | None:
        """Guess which earlier NeMo trained the model. Fine-tuning may keep an old version."""
        if has_old_layout:
            return "nemo-pre-1.0"
        version = re.match(r"(\d{1,9})\.(\d{1,9})", str(self.model.get("nemo_version")))
        return "nemo-2.4" if version and (int(version[1]), int(version[2])) < (2, 5) else None

    def labels(self) -> list[str] | None:
        """Read the alphabet of a character model."""
        if "tokenizer" in self.model:
            return None
        labels = self.train_ds.get("labels") or self.model.get("labels")
        return [str(label) for label in labels] if isinstance(labels, list) else None

    def tokenizer(self) -> str | None:
        """Find the file of the model's tokenizer, if the config has one and it is here."""
        section = _get_subsection(self.model, "tokenizer")
        if not section or section.get("type") == "agg":
            return None
        if self.path and tarfile.is_tarfile(self.path):
            return self.path
        model = os.path.join(str(section.get("dir")), "tokenizer.model")
        return model if storage.is_file(model) else None


def load_config(config: ConfigLike | None) -> NemoConfig:
    """Load a config from a file or a mapping. None gives one that says nothing."""
    if config is None:
        return NemoConfig(Section({}))
    path = None if isinstance(config, Mapping) else os.fspath(config)
    if path is None:
        SizeChecker(dict, list, tuple).check(config, "The config")
    document = _convert_to_builtins(config) if path is None else load_document(path)
    if isinstance(document, dict):
        loaded = NemoConfig(Section(document, origin=path or "config"), path)
        if "train_ds" in loaded.model or "preprocessor" in loaded.model:
            return loaded
    raise UsageError(
        f"{path or 'The config'} has neither a train_ds nor a preprocessor section, "
        "at the top or under model."
    )


def wrap_section(name: str, config: ConfigLike) -> ConfigLike:
    """Make a whole config of a mapping that is just the section `name`."""
    if isinstance(config, Mapping) and not {"model", "preprocessor", "train_ds"} & set(config):
        return {name: config}
    return config


def _convert_to_builtins(config: Any) -> Any:
    """Convert any mapping, OmegaConf's too, to plain dicts and lists."""
    if type(config).__module__.startswith("omegaconf"):
        from omegaconf import OmegaConf, errors

        try:  # A section's references may lead out of it, where only OmegaConf can follow.
            return OmegaConf.to_container(config, resolve=True)
        except errors.OmegaConfBaseException:
            return OmegaConf.to_container(config)
    if isinstance(config, Mapping):
        return {key: _convert_to_builtins(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return [_convert_to_builtins(value) for value in config]
    return os.fspath(config) if isinstance(config, os.PathLike) else config


def _read_world_size(trainer: Mapping[str, Any]) -> int | None:
    """Count the ranks. Return None for `-1`, `auto`, or what only the launcher can fill in."""
    try:
        devices, nodes = trainer.get("devices"), trainer.get("num_nodes") or 1
        if isinstance(devices, str) and "," in devices:
            devices = [index for index in devices.split(",") if index.strip()]
        count = len(devices) if isinstance(devices, list) else int(str(devices))
        return count * int(nodes) if count > 0 else None
    except (UsageError, ValueError, TypeError, OverflowError):
        return None


def _take_first_row(values: Any) -> Any:
    """Flatten NeMo's statistics, which may come as a row for each utterance of a batch."""
    is_nested = isinstance(values, list) and values and isinstance(values[0], list)
    return values[0] if is_nested else values


def _get_subsection(section: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = section.get(key)
    return value if isinstance(value, Mapping) else {}
