"""Everything that we take from a NeMo training YAML, a `.nemo` archive or a recipe's config."""

import functools
import os
from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asrdata.config.datasets import Data, list_paths, read_section_data
from asrdata.config.nemo.documents import is_archive, load_document
from asrdata.config.nemo.expansion import SizeChecker
from asrdata.config.nemo.loader import convert_types, is_unlimited, read_sampler_fields
from asrdata.config.nemo.preprocessor import find_other_preprocessor, read_preprocessor
from asrdata.config.nemo.references import Section, ask_for_overrides, get_subsection
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.tokenizer import read_tokenizer
from asrdata.config.nemo.trainer import read_trainer_fields
from asrdata.errors import Notice, UsageError
from asrdata.runtime import storage
from asrdata.runtime.remote.permission import permit
from asrdata.runtime.remote.urls import hide_credentials
from asrdata.runtime.storage import PathLike

ConfigLike = PathLike | Mapping[str, Any]

_ROOT_KEYS = {"model", "data", "preprocessor", "train_ds"}
# What NeMo's fine-tuning script takes from its config. The rest of the model is the archive's.
_FINE_TUNING_KEYS = ("train_ds", "validation_ds", "test_ds", "optim", "spec_augment", "sample_rate")
# These name the speech model that speechlm2, or an adapter, builds on.
_BASE_MODEL_KEYS = ("pretrained_asr", "pretrained_model", "nemo_model")


@dataclass(frozen=True)
class NemoConfig:
    """A loaded config, with its overrides. Each part is read when a command asks for it."""

    root: Section
    path: str | None = None
    included_files: tuple[str, ...] = ()  # by Hydra's defaults

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the config is composed of."""
        return (*filter(None, [self.path]), *self.included_files)

    @property
    def composed(self) -> Any:
        """A copy of the whole config as OmegaConf's object, with its references unresolved."""
        from omegaconf import OmegaConf

        return OmegaConf.create(self.root.written)

    @functools.cached_property
    def model(self) -> Mapping[str, Any]:
        """The model's settings. In fine-tuning, most are those of the model that it starts from."""
        own = self._own_model
        if self.pretrained is None:
            return own
        changes = {key: own[key] for key in _FINE_TUNING_KEYS if key in own}
        if get_subsection(own, "tokenizer").get("update_tokenizer"):
            changes["tokenizer"] = own["tokenizer"]
        if get_subsection(own, "char_labels").get("update_labels"):
            changes["labels"] = own["char_labels"].get("labels")
        # The data that the archive was trained on is no part of this run.
        no_data = dict.fromkeys(("train_ds", "validation_ds", "test_ds"))
        return _overlay(changes, no_data, self.pretrained.model)

    @functools.cached_property
    def train_ds(self) -> Mapping[str, Any]:
        if self._is_speech_lm:  # Its data module knows only the Lhotse loader.
            return convert_types(_overlay({"use_lhotse": True}, self._train_section))
        return convert_types(self._train_section)

    @property
    def train_ds_key(self) -> str:
        """The name by which an override reaches `train_ds`."""
        if self._is_speech_lm:
            return "data.train_ds"
        return "train_ds" if self._own_model is self.root else "model.train_ds"

    @property
    def trainer(self) -> Mapping[str, Any]:
        return get_subsection(self.root, "trainer")

    @property
    def describes_model(self) -> bool:
        """Whether the config has a model of its own, unlike one for fine-tuning."""
        return "preprocessor" in self._own_model

    @functools.cached_property
    def pretrained(self) -> "NemoConfig | None":
        """The config of the model that fine-tuning starts from, if its archive is here.

        A config that describes a model itself takes only the weights from `init_from_nemo_model`.
        """
        path = None if self.describes_model else self.root.get("init_from_nemo_model")
        if not isinstance(path, str) or not storage.is_file(path):
            return None
        if not is_archive(path):
            raise UsageError(f"init_from_nemo_model: {path} is not a .nemo archive.")
        return load_config(path)

    @property
    def archive(self) -> str | None:
        """The `.nemo` archive that holds the files of the model's tokenizer, if one does."""
        if self.pretrained is None:
            return self.path if self.path and is_archive(self.path) else None
        is_replaced = get_subsection(self._own_model, "tokenizer").get("update_tokenizer")
        return None if is_replaced else self.pretrained.archive

    @property
    def absent_model(self) -> str | None:
        """Name the model that the run starts from, if its settings cannot be read here."""
        if self.describes_model or self.pretrained:
            return None
        for key in "init_from_nemo_model", "init_from_pretrained_model":
            if isinstance(name := self.root.get(key), str):
                return f"{key}={name}"
        for key in _BASE_MODEL_KEYS:
            if name := self._own_model.get(key):
                return f"model.{key}={name}"
        return None

    @functools.cached_property
    def base_model(self) -> "NemoConfig | None":
        """The config of the archive that a larger model builds on. It gives only the features."""
        if self.describes_model or self.pretrained:
            return None
        for path in map(self._own_model.get, _BASE_MODEL_KEYS):
            if isinstance(path, str) and storage.is_file(path) and is_archive(path):
                base = load_config(path)
                return base if base.describes_model else None
        return None

    @property
    def feature_obstacle(self) -> str | None:
        """Say why we cannot compute the model's features, if we cannot."""
        if self.base_model:
            return self.base_model.feature_obstacle
        if target := find_other_preprocessor(self.model):
            return f"{self.root.origin}: {target} is not a log-mel preprocessor."
        if self.absent_model:
            advice = "Choose the features with --preset or --set"
            if not self._is_speech_lm:
                advice += ", or give its .nemo file as ++init_from_nemo_model=FILE"
            cause = f"the features are those of {self.absent_model}, which cannot be read here"
            return f"{self.root.origin}: {cause}. {advice}."
        return None

    def list_missing(self) -> list[str]:
        """Name every `???` of the config, as an override names it."""
        return self.root.list_missing()

    def list_missing_in_train_ds(self, *keys: str) -> list[str]:
        """Name each `???` that these keys of `train_ds` wait for."""
        return _list_missing(self._train_section, *keys)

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
        # In a multi_config, only the sub-configs' own count.
        fields = (
            {} if self.train_ds.get("multi_config") else {k: self.train_ds.get(k) for k in keys}
        )
        fields = {key: value for key, value in fields.items() if not is_unlimited(value)}
        # NeMo also takes a list or a field's name. Audio that needs those is then refused.
        channel = self.train_ds.get("channel_selector")
        if isinstance(channel, int) or channel == "average":
            fields["channel"] = channel
        fields["sample_rate"] = self.train_ds.get("sample_rate") or self.model.get("sample_rate")
        return {key: value for key, value in fields.items() if value is not None}

    def read_sampler_fields(self, knows_world_size: bool) -> tuple[dict[str, Any], list[Notice]]:
        """Read fields of `SamplerConfig`, and warn of what they cannot express."""
        fields, warnings = read_sampler_fields(self.train_ds, self.model, self.trainer)
        trainer_fields, trainer_warnings = read_trainer_fields(self.trainer, knows_world_size)
        return fields | trainer_fields, warnings + trainer_warnings

    def read_featurizer_fields(
        self, preset: str | None = None
    ) -> tuple[dict[str, Any], list[Notice]]:
        """Read fields of `FeaturizerConfig`, with warnings. No preprocessor gives no fields."""
        if self.base_model:
            return self.base_model.read_featurizer_fields(preset)
        if obstacle := self.feature_obstacle:
            raise UsageError(obstacle)
        if missing := _list_missing(get_subsection(self.model, "preprocessor")):
            raise UsageError(ask_for_overrides(self.root.origin, missing))
        return read_preprocessor(self.model, preset)

    def labels(self) -> list[str] | None:
        """Read the alphabet of a character model."""
        if "tokenizer" in self.model:
            return None
        labels = self.train_ds.get("labels") or self.model.get("labels")
        return [str(label) for label in labels] if isinstance(labels, list) else None

    def tokenizer(self) -> str | None:
        """Find the model's tokenizer, if the config has one and its files are here."""
        return read_tokenizer(self.model, self.archive)

    @property
    def prompt_format(self) -> object:
        """The format of the prompt whose tokens NeMo's sampler counts, or None."""
        return self.train_ds.get("prompt_format") if uses_lhotse(self.train_ds) else None

    @property
    def _own_model(self) -> Mapping[str, Any]:
        return get_subsection(self.root, "model") or self.root

    @property
    def _is_speech_lm(self) -> bool:
        """Whether the config has the layout of NeMo's speechlm2, with the data beside the model."""
        return "train_ds" not in self._own_model and "train_ds" in get_subsection(self.root, "data")

    @property
    def _train_section(self) -> Mapping[str, Any]:
        holder = get_subsection(self.root, "data") if self._is_speech_lm else self._own_model
        return get_subsection(holder, "train_ds")


def load_config(config: ConfigLike | None, overrides: Sequence[str] | None = None) -> NemoConfig:
    """Load a config from a file or a mapping, and apply the overrides. None says nothing."""
    _check_overrides(config, overrides)
    if config is None:
        return NemoConfig(Section({}))
    path = None if isinstance(config, Mapping) else hide_credentials(os.fspath(config))
    permit(path)
    if path is None:
        SizeChecker(dict, list, tuple).check(config, "The config")
        document = _convert_to_builtins(config, keeps_references=bool(overrides))
    else:
        document = load_document(path)
    if not isinstance(document, dict):
        document = {}
    included_files: tuple[str, ...] = ()
    # Without these, Hydra would take half a second to give the document back as it is.
    if overrides or isinstance(document.get("defaults"), list):
        from asrdata.config.nemo.composition import compose_config

        document, included_files = compose_config(document, path, overrides or ())
    loaded = NemoConfig(Section(document, origin=path or "config"), path, included_files)
    if "train_ds" in loaded._own_model or loaded.describes_model or loaded._is_speech_lm:
        return loaded
    raise UsageError(
        f"{path or 'The config'} has neither a train_ds nor a preprocessor section, "
        "at the top or under model."
    )


def wrap_section(name: str, config: ConfigLike) -> ConfigLike:
    """Make a whole config of a mapping that is just the section `name`."""
    if isinstance(config, Mapping) and not _ROOT_KEYS & set(config):
        return {name: config}
    return config


def _check_overrides(config: ConfigLike | None, overrides: Sequence[str] | None) -> None:
    if not overrides:
        return
    if isinstance(overrides, str | Mapping) or not all(isinstance(o, str) for o in overrides):
        raise UsageError('overrides must be a list of texts, such as ["trainer.devices=8"].')
    if config is None:
        raise UsageError(
            f"There is no file {overrides[0]!r}. If it is meant as an override, give the --config "
            "that it changes."
        )


def _convert_to_builtins(config: Any, keeps_references: bool = False) -> Any:
    """Convert any mapping, OmegaConf's too, to plain dicts and lists."""
    if type(config).__module__.startswith("omegaconf"):
        from omegaconf import OmegaConf, errors

        if keeps_references and config._get_parent() is None:
            return OmegaConf.to_container(config)  # They must see what the overrides change.
        try:  # A section's references may lead out of it, where only OmegaConf can follow.
            return OmegaConf.to_container(config, resolve=True)
        except errors.OmegaConfBaseException:
            return OmegaConf.to_container(config)
    if isinstance(config, Mapping):
        return {key: _convert_to_builtins(value) for key, value in config.items()}
    if isinstance(config, list | tuple):
        return [_convert_to_builtins(value) for value in config]
    return os.fspath(config) if isinstance(config, os.PathLike) else config


def _overlay(*layers: Any) -> Mapping[str, Any]:
    """Make one view of several mappings, in which the first that has a key gives its value."""
    return ChainMap(*layers)


def _list_missing(section: Mapping[str, Any], *keys: str) -> list[str]:
    return section.list_missing(*keys) if isinstance(section, Section) else []
