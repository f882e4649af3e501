"""A Hugging Face CTC or sequence-to-sequence speech model, with its own processor.

The caller's process needs only the tokenizer, so torch is imported where a step needs it.
"""

import functools
import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from asrdata.audio.samples import Samples
from asrdata.errors import UsageError

if TYPE_CHECKING:
    from torch import Tensor

    from asrdata.diagnostics.oom.models.training_step import Recognizer

_IGNORED_LABEL = -100


def load_processor(name: str) -> Any:
    """Load a model's feature extractor and tokenizer, by its name on the Hub or from a folder."""
    transformers = _import_transformers()
    try:
        processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UsageError(f"Cannot load the processor of {name}: {cause}") from error
    if not (hasattr(processor, "feature_extractor") and hasattr(processor, "tokenizer")):
        raise UsageError(
            f"{name} has no processor with a feature extractor and a tokenizer. Save one beside "
            "the model with processor.save_pretrained, or write your own --step."
        )
    return processor


def find_padded_seconds(name: str) -> float | None:
    """Find the length to which a model's feature extractor brings every row, if it has one."""
    extractor = load_processor(name).feature_extractor
    is_whispers = isinstance(extractor, _import_transformers().WhisperFeatureExtractor)
    return float(extractor.chunk_length) if is_whispers else None


def load_hugging_face_model(name: str) -> "Recognizer":
    """Load a model to train all of its weights with AdamW, as `transformers.Trainer` does."""
    import torch

    from asrdata.diagnostics.oom.models.training_step import Recognizer

    transformers = _import_transformers()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    processor = load_processor(name)
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    _keep_all_layers(config)
    loader = transformers.AutoModelForCTC
    if config.is_encoder_decoder:
        loader = transformers.AutoModelForSpeechSeq2Seq
    model = loader.from_pretrained(name, config=config, trust_remote_code=False)
    specials = _list_special_tokens(processor.tokenizer, model) if config.is_encoder_decoder else []
    # Before transformers 4.45, a config has no separate part for the text.
    text_config = config.get_text_config() if hasattr(config, "get_text_config") else config
    return Recognizer(
        module=model,
        compute_loss=lambda batch: _compute_loss(model, batch),
        make_optimizer=lambda: torch.optim.AdamW(
            weight for weight in model.parameters() if weight.requires_grad
        ),
        sample_rate=processor.feature_extractor.sampling_rate,
        collate=functools.partial(
            _collate, processor.feature_extractor, specials, text_config.vocab_size
        ),
    )


def _import_transformers() -> Any:
    try:
        return importlib.import_module("transformers")
    except ImportError as error:
        raise UsageError("--model hf: needs one more package: pip install transformers") from error


def _keep_all_layers(config: Any) -> None:
    """Turn LayerDrop off. Some step of a long run keeps every layer, and that one has to fit."""
    for key, value in vars(config).items():
        if key.endswith("layerdrop"):
            setattr(config, key, 0.0)
        elif hasattr(value, "model_type"):  # the config of its encoder or decoder
            _keep_all_layers(value)


def _list_special_tokens(tokenizer: Any, model: Any) -> list[int]:
    """List the tokens that a decoder's labels have beside those of the text."""
    if getattr(model.generation_config, "is_multilingual", False):
        # Whisper is fine-tuned with a language and a task, which are two more tokens.
        tokenizer.set_prefix_tokens(language="en", task="transcribe")
    start = model.config.decoder_start_token_id  # The model puts this in front by itself.
    tokens: list[int] = tokenizer("").input_ids
    return tokens[1:] if tokens[:1] == [start] else tokens


def _collate(
    extractor: Any,
    specials: list[int],
    vocabulary: int,
    audio: Sequence[Samples],
    tokens: Sequence[Sequence[int]],
) -> dict[str, "Tensor"]:
    """Extract each row's features and pad them, as Hugging Face's training examples do."""
    import torch

    key = extractor.model_input_names[0]
    rows = [
        {key: extractor(samples, sampling_rate=extractor.sampling_rate)[key][0]}
        for samples in audio
    ]
    # Another tokenizer's id might stop the step, and any id takes as much memory.
    labels = [
        torch.tensor([*(token % vocabulary for token in row), *specials], dtype=torch.long)
        for row in tokens
    ]
    return {
        **extractor.pad(rows, padding="longest", return_tensors="pt"),
        "labels": torch.nn.utils.rnn.pad_sequence(labels, True, _IGNORED_LABEL),
    }


def _compute_loss(model: Any, batch: dict[str, "Tensor"]) -> "Tensor":
    inputs = {
        key: value.to(model.dtype) if value.is_floating_point() else value
        for key, value in batch.items()
    }
    if "attention_mask" in inputs:
        inputs["attention_mask"] = _ensure_padding(inputs["attention_mask"])
    loss: Tensor = model(**inputs).loss
    return loss


def _ensure_padding(mask: "Tensor") -> "Tensor":
    """Shorten one of rows that are all alike, as they are in a search or a dry run.

    Transformers drops a mask that hides nothing, and attention then takes less than in training.
    """
    if len(mask) == 1 or not mask[:, -1].all():
        return mask
    shortened = mask.clone()
    shortened[-1, mask.shape[1] * 9 // 10 :] = 0
    return shortened
