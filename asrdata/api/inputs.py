"""From a command's arguments to its settings. A config supplies them, and arguments override it."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from asrdata.config.datasets import Dataset
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import build
from asrdata.config.nemo.loader_refusals import CROPPING_KEYS
from asrdata.config.nemo.references import Section, ask_for_overrides
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import ConfigLike, NemoConfig, load_config
from asrdata.config.presets import make_preset_config
from asrdata.config.reading import ReadOptions
from asrdata.config.tokenizers import add_prompt
from asrdata.data.cache import choose_cache
from asrdata.data.sources import (
    Corpus,
    Sources,
    data_from_arguments,
    find_sources_afresh,
    holds_objects,
    open_corpus,
    permit_urls,
)
from asrdata.errors import AsrDataWarning, Notice, UsageError
from asrdata.results import join_warnings
from asrdata.runtime.storage import PathLike
from asrdata.sampling.choosing import choose_sampler, limits_tokens, models_config_loader
from asrdata.sampling.settings import SamplerConfig

if TYPE_CHECKING:
    import torch

    from asrdata.frontend.featurizer import Featurizer

# A whole config stands alone; a mapping changes only the fields that it names.
SamplerLike: TypeAlias = SamplerConfig | Mapping[str, Any] | None
FeaturizerLike: TypeAlias = "Featurizer | FeaturizerConfig | Mapping[str, Any] | str | None"
DeviceLike: TypeAlias = "str | torch.device"

_DATA_KEYS = ("manifest_filepath", "input_cfg", "cuts_path", "shar_path", "tarred_audio_filepaths")
_BATCH_KEYS = ("batch_size", "batch_duration", "bucket_batch_size", "bucket_duration_bins")
_BATCH_FIELDS = {"batch_size", "batch_duration", "bucket_batch_sizes", "budget", "memory_profile"}


@dataclass(frozen=True)
class Inputs:
    """The corpus and the config of a call, once its arguments have been applied."""

    corpus: Corpus
    config: NemoConfig
    given: Mapping[str, Any]  # the reading options that the caller chose
    replaces_config_data: bool = False  # The caller's sources take the place of the config's.

    @property
    def knows_tokenizer(self) -> bool:
        """Whether tokens are counted as somebody chose, and not just by default."""
        return "tokenizer" in self.given or self.config.tokenizer() is not None

    @property
    def filters_resized_rows(self) -> bool:
        """Whether the config's loader crops or pads rows before it applies limits on duration."""
        train_ds = self.config.train_ds
        keys = (*CROPPING_KEYS, "pad_min_duration")
        return uses_lhotse(train_ds) and any(map(train_ds.get, keys))

    def choose_sampler(self, sampler: SamplerLike) -> tuple[SamplerConfig, tuple[Notice, ...]]:
        """Apply the `sampler` argument to the config's sampler. Return it with its warnings."""
        if isinstance(sampler, SamplerConfig):
            return sampler, ()
        changes = _drop_none(sampler or {})
        missing = self.config.list_missing_in_train_ds(*_BATCH_KEYS)
        if missing and not changes.keys() & _BATCH_FIELDS:
            raise UsageError(ask_for_overrides(self.config.root.origin, missing))
        fields, config_warnings = self.config.read_sampler_fields("world_size" in changes)
        if "trainer" in fields:
            fields["trainer"] = fields["trainer"].apply_choices(changes)
        settings, warnings = choose_sampler(fields, changes)
        if models_config_loader(settings):
            warnings += self._compare_with_config(settings)
        return settings, join_warnings(config_warnings, warnings)

    def choose_featurizer(
        self, featurizer: FeaturizerLike
    ) -> tuple[FeaturizerConfig, tuple[Notice, ...]]:
        """Apply the `featurizer` argument to the config's preprocessor. Return it with warnings."""
        given: Any = getattr(featurizer, "config", featurizer)
        if isinstance(given, FeaturizerConfig):
            return given, ()
        changes = {"preset": featurizer} if isinstance(featurizer, str) else dict(given or {})
        preset = changes.pop("preset", None)
        # One of NeMo's versions is a base for the config's fields; another toolkit replaces them.
        is_nemo = preset is None or str(preset).startswith("nemo")
        lacks_model = self.config.absent_model and not self.config.base_model
        is_only_choice = (preset or changes) and lacks_model
        reads_config = is_nemo and not is_only_choice
        fields, warnings = self.config.read_featurizer_fields(preset) if reads_config else ({}, [])
        rate = self.corpus.options.sample_rate
        if rate and ("sample_rate" in self.given or not fields):
            fields["sample_rate"] = rate
        return make_preset_config(preset or "nemo", {**fields, **changes}), tuple(warnings)

    def asks_for_features(self, featurizer: FeaturizerLike) -> bool:
        """Whether the caller or the config says anything about features."""
        has_preprocessor = self.config.model.get("preprocessor") or self.config.absent_model
        return bool(chooses_features(featurizer) or has_preprocessor or "sample_rate" in self.given)

    def _compare_with_config(self, sampler: SamplerConfig) -> list[Notice]:
        """Warn where the data or the tokens are not those that the config's loader would have."""
        warnings = []
        if self.config.shards() and not self.corpus.is_tarred:
            message = "The config's data is tarred and this source is not. See --tarred."
            warnings.append(Notice("source_not_tarred", message))
        if self.knows_tokenizer:
            return warnings
        advice = self._advise_on_tokenizer()
        if limits_tokens(sampler):
            raise UsageError(
                "The config limits tokens (max_tps, min_tps or 2-D bins), and its tokenizer is not "
                f"here. {advice} Or count characters, with --tokenizer chars."
            )
        if "tokenizer" in self.config.model or self.config.absent_model:
            message = f"The config's tokenizer is not here, so tokens are characters. {advice}"
            warnings.append(Notice("tokenizer_missing", message))
        return warnings

    def _advise_on_tokenizer(self) -> str:
        section = self.config.model.get("tokenizer")
        missing = section.list_missing("dir") if isinstance(section, Section) else []
        override = f"{missing[0]}=FOLDER or " if missing else ""
        return f"Give it with {override}--tokenizer FILE."


def chooses_features(featurizer: FeaturizerLike) -> bool:
    """Tell whether the argument says anything. The command line passes a dict even if not."""
    if isinstance(featurizer, Mapping):
        return bool(_drop_none(featurizer))
    return featurizer is not None


def open_inputs(
    sources: Sources | None,
    config: ConfigLike | None,
    reading: Mapping[str, Any],
    cache_dir: PathLike | None = None,
) -> Inputs:
    """Load the config, apply the reading options to it, and open the corpus."""
    given = _drop_none(reading)
    with find_sources_afresh(given):
        return _open_inputs(sources, config, given, cache_dir)


def _open_inputs(
    sources: Sources | None,
    config: ConfigLike | None,
    given: dict[str, Any],
    cache_dir: PathLike | None,
) -> Inputs:
    loaded = load_config(config, given.pop("overrides", None))
    if given.get("allow_remote") or loaded.path is None:  # A mapping is the caller's own word.
        permit_urls(loaded.root.written)
    cache = choose_cache(given.pop("cache", None), cache_dir)
    tokenizer = given["tokenizer"] if "tokenizer" in given else loaded.tokenizer() or "chars"
    fields = {
        **loaded.read_reading_fields(),
        **given,
        "tokenizer": add_prompt(tokenizer, loaded.prompt_format),
    }
    options = build(ReadOptions, fields, "option")
    if holds_objects(sources):
        from asrdata.live.cut_sets import open_cut_sets

        corpus = open_cut_sets(sources, options, cache)
        return Inputs(corpus, loaded, given, replaces_config_data=True)
    data = data_from_arguments(sources) if sources else loaded.data()
    if isinstance(data, Dataset) and sources and loaded.shards() and loaded.data() is None:
        data = replace(data, tarred=loaded.shards())  # The config lacks only its manifest.
    missing = [] if sources else loaded.list_missing_in_train_ds(*_DATA_KEYS)
    if data is None and missing:
        request = ask_for_overrides(loaded.root.origin, missing)
        raise UsageError(f"There is no data: {request}")
    if data is None:
        raise UsageError(
            "There is no data: name a SOURCE, or set train_ds.manifest_filepath in --config."
        )
    return Inputs(open_corpus(data, options, cache), loaded, given, bool(sources))


def emit_warnings(notices: Iterable[Notice]) -> None:
    """Issue a result's warnings as Python warnings too, for callers who would not look at them."""
    for notice in notices:
        warnings.warn(notice, AsrDataWarning, stacklevel=3)


def _drop_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}
