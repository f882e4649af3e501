"""Which model a NeMo config trains. This needs neither NeMo nor torch, so errors come at once."""

import importlib.util
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from asrdata.config.nemo.documents import is_archive
from asrdata.config.nemo.references import (
    Section,
    ask_for_overrides,
    get_subsection,
    to_plain_values,
)
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.config.tokenizers import PROMPT_FORMATS
from asrdata.errors import UsageError
from asrdata.runtime import storage

_DATASETS = ("train_ds", "validation_ds", "test_ds")


@dataclass(frozen=True, kw_only=True)
class NemoChoice:
    """A model to build from `settings`, or else one to restore from an archive or by name."""

    class_name: str | None = None  # in nemo.collections.asr.models
    settings: dict[str, Any] = field(default_factory=dict)
    archive: str | None = None
    pretrained_name: str | None = None
    new_vocabulary: dict[str, Any] = field(default_factory=dict)  # for `change_vocabulary`
    optimizer: dict[str, Any] = field(default_factory=dict)  # if empty, the model's own
    # What the model's dataset adds to the tokens that the sampler counts.
    adds_start_and_end: bool = False
    adds_prompt: bool = False


def choose_nemo_model(config: NemoConfig) -> NemoChoice:
    """Find the model that NeMo's training scripts would make of a config."""
    own = get_subsection(config.root, "model") or config.root
    if not own:
        raise UsageError("--model nemo builds the model of a config. Give one with --config.")
    if importlib.util.find_spec("nemo") is None:
        raise UsageError(
            "--model nemo needs NeMo. Install asrdata in the environment that you train in."
        )
    train_ds = config.train_ds
    choice = NemoChoice(
        # A scheduler takes no memory, and would need the length of the data.
        optimizer=_resolve_without(get_subsection(own, "optim"), "sched"),
        adds_start_and_end=not uses_lhotse(train_ds) and train_ds.get("use_start_end_token", True),
        adds_prompt=config.prompt_format not in PROMPT_FORMATS,
    )
    if config.path and is_archive(config.path):
        return replace(choice, archive=config.path)
    if "encoder" in own:  # Its init_from_nemo_model would change only the values of the weights.
        settings = _resolve_without(own, "optim", *_DATASETS)
        _locate_special_tokens(settings, config)
        return replace(choice, class_name=_choose_class(own), settings=settings)
    archive = config.root.get("init_from_nemo_model")
    name = config.root.get("init_from_pretrained_model")
    if not (archive or name):
        raise UsageError(
            "The config has no model.encoder, and no model to start from. Give one as "
            "++init_from_nemo_model=FILE.nemo, or write your own --step."
        )
    if archive and not (isinstance(archive, str) and storage.is_file(archive)):
        raise UsageError(f"Cannot open init_from_nemo_model={archive}: no such file.")
    vocabulary = _read_new_vocabulary(own)
    return replace(choice, archive=archive, pretrained_name=name, new_vocabulary=vocabulary)


def _choose_class(model: Mapping[str, Any]) -> str:
    """Tell the class from the config's sections, since NeMo leaves that to the training script."""
    if get_subsection(model, "model_defaults").get("initialize_prompt_feature"):
        raise UsageError(
            "A transducer with a prompt feature takes other batches. Write your own --step for it."
        )
    has_tokenizer = bool(model.get("tokenizer"))
    if "transf_decoder" in model:
        return "EncDecMultiTaskModel" if "prompt_format" in model else "EncDecTransfModelBPE"
    if "joint" in model:
        if "aux_ctc" in model:
            return "EncDecHybridRNNTCTCBPEModel" if has_tokenizer else "EncDecHybridRNNTCTCModel"
        return "EncDecRNNTBPEModel" if has_tokenizer else "EncDecRNNTModel"
    if "vocabulary" in get_subsection(model, "decoder"):
        return "EncDecCTCModelBPE" if has_tokenizer else "EncDecCTCModel"
    raise UsageError(
        "The config is not that of a CTC, transducer, hybrid or attention-decoder recognizer. "
        "Write your own --step for it."
    )


def _locate_special_tokens(settings: dict[str, Any], config: NemoConfig) -> None:
    """Point Canary's tokenizer at the folder of its special tokens, as the training script does."""
    languages = (settings.get("tokenizer") or {}).get("langs") or {}
    folder = get_subsection(config.root, "spl_tokens").get("model_dir")
    if folder and "spl_tokens" in languages:
        languages["spl_tokens"]["dir"] = folder


def _read_new_vocabulary(model: Mapping[str, Any]) -> dict[str, Any]:
    """Read the tokenizer or the labels that fine-tuning gives the model, if it changes them."""
    tokenizer, characters = get_subsection(model, "tokenizer"), get_subsection(model, "char_labels")
    if tokenizer.get("update_tokenizer"):
        return {"new_tokenizer_dir": tokenizer["dir"], "new_tokenizer_type": tokenizer["type"]}
    if characters.get("update_labels"):
        return {"new_vocabulary": to_plain_values(characters["labels"])}
    return {}


def _resolve_without(section: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """Resolve a section's values, except those of `keys`. None of them may be `???`."""
    kept = [key for key in section if key not in keys]
    if kept and isinstance(section, Section) and (missing := section.list_missing(*kept)):
        raise UsageError(f"The model cannot be built: {ask_for_overrides(section.origin, missing)}")
    return {key: to_plain_values(section[key]) for key in kept}
