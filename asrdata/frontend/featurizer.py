"""Log-mel features, as a torch module."""

import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from asrdata.config.features import FeaturizerConfig, preset_config
from asrdata.config.nemo import ConfigLike, as_section_of, load_config
from asrdata.errors import AsrDataError, AsrDataWarning, UsageError
from asrdata.frontend import filters

STD_GUARD = 1e-5  # NeMo adds this to a standard deviation before dividing by it
_BLOCK_FRAMES = 512  # about a megabyte of spectrum, which stays in the CPU's cache


class Featurizer(torch.nn.Module):
    """Turns padded audio into padded features. An utterance's result is the same in any batch."""

    window: Tensor
    mel_filters: Tensor

    def __init__(self, config: FeaturizerConfig | None = None) -> None:
        super().__init__()
        self.config = config = config or FeaturizerConfig()
        for name, values in ("window", filters.window), ("mel_filters", filters.mel_filters):
            self.register_buffer(name, torch.tensor(values(config)).float(), persistent=False)

    @classmethod
    def from_preset(cls, name: str, **fields: Any) -> "Featurizer":
        """A named convention, with any of `FeaturizerConfig`'s fields changed."""
        return cls(preset_config(name, fields))

    @classmethod
    def from_nemo(cls, config: ConfigLike) -> "Featurizer":
        """From a training YAML, a `.nemo` archive, or a mapping: a config or its preprocessor."""
        fields, notes = load_config(as_section_of("preprocessor", config)).featurizer_fields()
        if not fields:
            raise UsageError("The config has no preprocessor section.")
        for note in notes:
            warnings.warn(note, AsrDataWarning, stacklevel=2)
        return cls.from_preset("nemo", **fields)

    def forward(self, audio: Any, lengths: Any = None) -> tuple[Tensor, Tensor]:
        """(B, samples) within ±1, and (B,) -> (B, frames, bins) and (B,).

        Without `lengths`, all samples count.
        """
        config = self.config
        audio, lengths = self._checked(audio, lengths)
        frames = config.frames(lengths)
        with torch.autocast(audio.device.type, enabled=False):
            if self.training and config.dither:
                audio = audio + config.dither * torch.randn_like(audio)
            # After pre-emphasis, so that an utterance's last sample does not leak into its padding.
            audio = self._emphasized(audio).masked_fill(~_mask(lengths, audio.shape[1]), 0.0)
            features = self._features(self._framed(audio)[:, : int(frames.max())])
            valid = _mask(frames, features.shape[1])[..., None]
            if config.normalize:
                features = _normalized(features, valid, config.normalize)
            features = features.masked_fill(~valid, config.pad_value)
        if bad := (~features.isfinite()).flatten(1).any(dim=1).nonzero().flatten().tolist():
            raise AsrDataError(f"The audio of batch rows {bad} holds NaN or infinite samples.")
        extra = -features.shape[1] % config.pad_to if config.pad_to else 0
        return pad(features, (0, 0, 0, extra), value=config.pad_value), frames

    def raw_blocks(self, samples: Tensor) -> Iterator[Tensor]:
        """One utterance's features before dither and normalization, a few seconds at a time."""
        frames = self._framed(self._emphasized(samples))[: self.config.frames(len(samples))]
        for block in frames.split(_BLOCK_FRAMES):
            yield self._features(block)

    def extra_repr(self) -> str:
        return repr(self.config)

    def _apply(self, fn: Any, recurse: bool = True) -> "Featurizer":
        """The constants follow a model to its device, but not to half precision."""
        for name, constant in list(self.named_buffers()):
            setattr(self, name, constant.to(fn(constant).device))
        return self

    def _checked(self, audio: Any, lengths: Any) -> tuple[Tensor, Tensor]:
        audio = torch.as_tensor(audio)
        if audio.ndim != 2 or not audio.is_floating_point() or not len(audio):
            raise UsageError(
                "audio must hold floats within ±1, shaped (batch, samples), "
                f"not {audio.dtype} shaped {tuple(audio.shape)}."
            )
        lengths = [audio.shape[1]] * len(audio) if lengths is None else lengths
        lengths = torch.as_tensor(lengths, device=audio.device).long()
        if lengths.shape != audio.shape[:1] or lengths.max() > audio.shape[1]:
            raise UsageError(
                f"lengths must be {len(audio)} counts of at most {audio.shape[1]} samples."
            )
        if short := (self.config.frames(lengths) < 1).nonzero().flatten().tolist():
            raise AsrDataError(
                f"Batch rows {short} are too short for one frame ({self.config.hop_samples} "
                "samples). Set a min_duration."
            )
        return audio.float(), lengths

    def _emphasized(self, audio: Tensor) -> Tensor:
        if not self.config.preemph:
            return audio
        return torch.sub(audio, pad(audio[..., :-1], (1, 0)), alpha=self.config.preemph)

    def _framed(self, audio: Tensor) -> Tensor:
        """A view as (..., frames, window). Each window lies where torch.stft would centre it."""
        size, window = self.config.fft_size, self.config.window_samples
        before = size // 2 - (size - window) // 2
        return pad(audio, (before, window)).unfold(-1, window, self.config.hop_samples)

    def _features(self, frames: Tensor) -> Tensor:
        config = self.config
        spectrum = torch.fft.rfft(frames * self.window, n=config.fft_size)
        power = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)
        if config.mag_power != 2:
            power = power.pow(config.mag_power / 2)
        features = power @ self.mel_filters
        if config.log:
            guard = config.log_zero_guard_value
            is_added = config.log_zero_guard_type == "add"
            features = (features + guard if is_added else features.clamp(min=guard)).log()
        return features.tile(config.frame_splicing) if config.frame_splicing > 1 else features


def _mask(lengths: Tensor, size: int) -> Tensor:
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def _normalized(features: Tensor, valid: Tensor, over: str) -> Tensor:
    axes = (1,) if over == "per_feature" else (1, 2)
    count = valid.expand_as(features).sum(axes, keepdim=True)
    # Measured from the first frame, a constant bin is exactly 0, and not rounding noise over 1e-5.
    features = features - (features[:, :1] if over == "per_feature" else features[:, :1, :1])
    centred = (features - (features * valid).sum(axes, keepdim=True) / count) * valid
    std = (centred.square().sum(axes, keepdim=True) / (count - 1).clamp(min=1)).sqrt()
    return centred / (std + STD_GUARD)
