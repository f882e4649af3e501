"""The true lengths in the batches of Hugging Face's collators, which state them only by masks."""

from collections.abc import Mapping
from typing import Any

_INPUT_KEYS = ("input_values", "input_features")
_IGNORED_LABEL = -100

Lengths = tuple[Any, int]  # a tensor with each row's length, and the length that all are padded to


def is_hugging_face_batch(batch: Any) -> bool:
    return isinstance(batch, Mapping) and any(batch.get(key) is not None for key in _INPUT_KEYS)


def measure_inputs(batch: Mapping[str, Any]) -> Lengths:
    """Measure the audio of a batch, in samples or in frames."""
    import torch

    if batch.get("attention_mask") is not None:
        mask = torch.as_tensor(batch["attention_mask"])
        return mask.count_nonzero(dim=1), mask.shape[1]
    # Whisper and wav2vec2-base train without a mask. Their time is the last axis, and their
    # padding is the same value over and over, also after normalization.
    inputs = torch.as_tensor(next(batch[k] for k in _INPUT_KEYS if batch.get(k) is not None))
    width = inputs.shape[-1]
    differs_from_last = inputs != inputs[..., -1:]
    if differs_from_last.ndim == 3:
        differs_from_last = differs_from_last.any(dim=1)
    lengths = (differs_from_last * torch.arange(1, width + 1, device=inputs.device)).amax(dim=1)
    # A last frame that is not repeated is no padding.
    return torch.where(lengths == width - 1, width, lengths), width


def measure_labels(batch: Mapping[str, Any]) -> Lengths | None:
    """Measure the labels of a batch, if they are sequences."""
    import torch

    if batch.get("labels") is None:
        return None
    labels = torch.as_tensor(batch["labels"])
    if labels.ndim != 2:
        return None
    return (labels != _IGNORED_LABEL).sum(dim=1), labels.shape[1]
