"""The model that the rows must suit: its features, vocabulary, frames and prompts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from asrdata.api.check_plan.draft import Draft, read_loader
from asrdata.api.inputs import FeaturizerLike, Inputs
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import is_number
from asrdata.config.nemo.encoders import (
    ModelLengths,
    UnknownModel,
    is_classifier,
    read_model_lengths,
)
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.config.nemo.training_config import load_config
from asrdata.config.tokenizers import PROMPT_FORMATS
from asrdata.data.row_fields import MAX_SECONDS
from asrdata.data.tokenizers import load_tokenizer
from asrdata.diagnostics.check.alignment import Loss
from asrdata.diagnostics.check.audio_checks import AudioMode
from asrdata.diagnostics.check.plan import CheckSettings, Spelling

# Of Whisper's 448 tokens, the language, the task, <|notimestamps|> and the end take four.
_WHISPER_TEXT_TOKENS = 444


def choose_settings(
    draft: Draft,
    audio: AudioMode,
    featurizer: FeaturizerLike,
    labels: Iterable[str] | None,
    subsampling: str | int | None,
    loss: Loss,
) -> CheckSettings:
    """Apply the arguments to what the config says of its model."""
    inputs, config = draft.inputs, draft.config
    own_alphabet = None if is_classifier(config.model) else config.labels()
    alphabet = own_alphabet if labels is None else labels
    characters = None if alphabet is None else frozenset("".join(alphabet))
    knows_tokens = inputs.knows_tokenizer or characters is not None
    if not knows_tokens:
        _leave_out_vocabulary(draft)
    spelling = None
    if characters and own_alphabet and "tokenizer" not in inputs.given:
        spelling = Spelling(characters, bool(config.train_ds.get("normalize_transcripts")))
    settings = CheckSettings(
        audio=audio,
        featurizer=_choose_features(inputs, featurizer),
        labels=characters,
        subsampling=subsampling,
        loss=loss,
        model=_read_lengths(draft, knows_tokens) if subsampling is None else None,
        spelling=spelling,
        added_tokens=_count_added_tokens(draft),
        prompt_format=_read_prompt_format(draft),
        loader=read_loader(config.train_ds) if draft.is_launch else None,
        padded_seconds=_read_padded_seconds(draft),
    )
    if settings.whisper_seconds and load_tokenizer(inputs.corpus.options.tokenizer).is_whispers:
        return replace(settings, most_tokens=_WHISPER_TEXT_TOKENS)
    return settings


def _choose_features(inputs: Inputs, featurizer: FeaturizerLike) -> FeaturizerConfig:
    if inputs.config.feature_obstacle:
        # Only the rate matters then, since `ModelLengths` counts such a preprocessor's frames.
        inputs = replace(inputs, config=load_config(None))
    return inputs.choose_featurizer(featurizer)[0]


def _leave_out_vocabulary(draft: Draft) -> None:
    if is_classifier(draft.config.model):
        reason = "The model is a classifier, and asrdata checks transcripts."
        draft.leave_out("the rows' classes", reason, is_essential=True)
    elif "tokenizer" in draft.config.model or draft.config.absent_model:
        has_folder = "tokenizer" in draft.config.model and draft.is_launch
        remedy = f"{draft.prefix}tokenizer.dir=FOLDER" if has_folder else "--tokenizer"
        reason = f"The config's tokenizer is not here. Give it with {remedy}."
        draft.leave_out("the vocabulary", reason, is_essential=True)
    else:
        draft.leave_out("the vocabulary", "Give the model's --tokenizer, or its config.")


def _read_lengths(draft: Draft, knows_tokens: bool) -> ModelLengths | None:
    if absent := draft.config.absent_model:
        draft.leave_out("alignment", f"The encoder of {absent} is not here.", is_essential=True)
        return None
    if "encoder" not in draft.config.model:
        draft.leave_out("alignment", "Give a config with the encoder, or --subsampling.")
        return None
    try:
        lengths = read_model_lengths(draft.config.model)
    except UnknownModel as error:
        draft.leave_out("alignment", str(error), is_essential=True)
        return None
    if lengths.limits_tokens and not knows_tokens:
        draft.leave_out("alignment", "It depends on the tokenizer.", is_essential=True)
        return None
    return lengths


def _count_added_tokens(draft: Draft) -> int:
    """Count the tokens that NeMo's classic loader puts around each transcript."""
    train_ds = draft.config.train_ds
    if (
        not draft.is_launch
        or uses_lhotse(train_ds)
        or not train_ds.get("use_start_end_token", True)
    ):
        return 0
    return load_tokenizer(draft.inputs.corpus.options.tokenizer).edge_tokens


def _read_prompt_format(draft: Draft) -> str | None:
    name = draft.config.train_ds.get("prompt_format") or draft.config.model.get("prompt_format")
    if name is None or name in PROMPT_FORMATS:
        return name
    draft.leave_out("the prompts", f"asrdata does not know the format {name!r}.", is_essential=True)
    return None


def _read_padded_seconds(draft: Draft) -> float:
    train_ds = draft.config.train_ds
    seconds: Any = train_ds.get("pad_min_duration") if uses_lhotse(train_ds) else None
    return float(min(seconds, MAX_SECONDS)) if is_number(seconds) else 0.0
