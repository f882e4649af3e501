"""The padding in the batches of Hugging Face's collators, which state no lengths."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_INPUT_KEYS = ("input_values", "input_features")
_IGNORED_LABEL = -100
_MOST_BINS = 2049  # of a spectrogram from 4,096 samples. A longer axis can only be time.


class Totals(NamedTuple):
    """The size of a batch without and with its padding. Either may be a tensor on a GPU."""

    real: Any
    padded: Any
    is_inferred: bool  # from the values, in which padding need not show


def is_hugging_face_batch(batch: Any) -> bool:
    return isinstance(batch, Mapping) and any(batch.get(key) is not None for key in _INPUT_KEYS)


def get_inputs(batch: Mapping[str, Any]) -> Any:
    return next(batch[key] for key in _INPUT_KEYS if batch.get(key) is not None)


def measure_inputs(batch: Mapping[str, Any]) -> Totals:
    """Measure the audio of a batch, in samples or in frames."""
    import torch

    if batch.get("attention_mask") is not None:
        mask = torch.as_tensor(batch["attention_mask"])
        return Totals(mask.count_nonzero(), mask.numel(), is_inferred=False)
    # Whisper and wav2vec2-base train without a mask. Their padding is the same value over and
    # over, also after normalization.
    inputs = torch.as_tensor(get_inputs(batch))
    if inputs.ndim == 2:
        return _measure_last_axis(inputs[:, None])
    return _measure_features(inputs)


def measure_labels(batch: Mapping[str, Any]) -> Totals | None:
    """Measure the labels of a batch, if they are sequences."""
    import torch

    if batch.get("labels") is None:
        return None
    labels = torch.as_tensor(batch["labels"])
    if labels.ndim != 2:
        return None
    # Some collators pad with a token of the vocabulary instead.
    return Totals((labels != _IGNORED_LABEL).sum(), labels.numel(), is_inferred=True)


def _measure_features(features: Any) -> Totals:
    """Measure features whose time is either of the last two axes, without waiting for a GPU.

    Time is the axis that ends in repeats, or else the longer one. Empty top bins repeat too, so a
    batch in which both axes do is left out.
    """
    import torch

    if features.shape[-2] > features.shape[-1]:
        features = features.transpose(-2, -1)
    longer = _measure_last_axis(features)
    if features.shape[-1] > _MOST_BINS:
        return longer
    shorter = _measure_last_axis(features.transpose(-2, -1))
    is_shorter_padded = shorter.real < shorter.padded
    is_clear = ~is_shorter_padded | (longer.real == longer.padded)
    real = torch.where(is_shorter_padded, shorter.real, longer.real)
    padded = torch.where(is_shorter_padded, shorter.padded, longer.padded)
    return Totals(real * is_clear, padded * is_clear, is_inferred=True)


def _measure_last_axis(inputs: Any) -> Totals:
    """Take the equal frames at the end of each row for padding."""
    import torch

    width = inputs.shape[-1]
    differs_from_last = (inputs != inputs[..., -1:]).flatten(1, -2).any(dim=1)
    lengths = (differs_from_last * torch.arange(1, width + 1, device=inputs.device)).amax(dim=1)
    # A last frame that is not repeated is no padding.
    lengths = torch.where(lengths == width - 1, width, lengths)
    return Totals(lengths.sum(), len(lengths) * width, is_inferred=True)
