"""The featurizer's conventions as one frozen value. A preset is data for it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from asrdata.config.fields import build, check_choice, check_flags, check_numbers
from asrdata.errors import UsageError, unknown_name

WINDOWS = ("hann", "hamming", "blackman", "bartlett")
NORMALIZATIONS = (None, "per_feature", "all_features")
_FLOAT32_LIMITS = {"tiny": 2.0**-126, "eps": 2.0**-23}


@dataclass(frozen=True, kw_only=True)
class FeaturizerConfig:
    """Log-mel settings, under the names of NeMo's `AudioToMelSpectrogramPreprocessor`."""

    sample_rate: int = 16_000
    window_size: float = 0.02  # seconds
    window_stride: float = 0.01  # seconds
    window: str = "hann"
    n_fft: int | None = None  # by default, the power of two that holds the window
    preemph: float | None = 0.97
    dither: float = 0.0  # standard deviation of noise, added in training mode only
    mag_power: float = 2.0
    features: int = 64  # mel bins
    lowfreq: float = 0.0  # Hz
    highfreq: float | None = None  # Hz; by default, half the sample rate
    mel_norm: str | None = "slaney"
    log: bool = True
    log_zero_guard_type: str = "add"
    log_zero_guard_value: float = 2.0**-24
    frame_splicing: int = 1  # as in NeMo: this many copies of each frame, side by side
    normalize: str | None = "per_feature"
    pad_to: int = 0  # pad the frame axis to a multiple of this
    pad_value: float = 0.0

    def __post_init__(self) -> None:
        if self.normalize in ("NA", "none", "None", "", False):
            object.__setattr__(self, "normalize", None)
        if (guard := _FLOAT32_LIMITS.get(str(self.log_zero_guard_value))) is not None:
            object.__setattr__(self, "log_zero_guard_value", guard)
        check_numbers(self, "sample_rate", "n_fft", "features", "frame_splicing", whole=True)
        check_numbers(self, "window_size", "window_stride", "mag_power", "highfreq")
        check_numbers(self, "log_zero_guard_value")
        check_numbers(self, "dither", "lowfreq", minimum=0)
        check_numbers(self, "pad_to", whole=True, minimum=0)
        check_numbers(self, "pad_value", minimum=-math.inf)
        if self.preemph is not None:
            check_numbers(self, "preemph", minimum=0)
        check_flags(self, "log")
        check_choice("window", self.window, WINDOWS)
        check_choice("mel_norm", self.mel_norm, (None, "slaney"))
        check_choice("log_zero_guard_type", self.log_zero_guard_type, ("add", "clamp"))
        check_choice("normalize", self.normalize, NORMALIZATIONS)
        if self.hop_samples < 1 or not 2 <= self.window_samples <= self.fft_size:
            raise UsageError(
                f"A window of {self.window_samples} samples every {self.hop_samples} does not work "
                f"with n_fft {self.fft_size}. window_size and window_stride are in seconds."
            )
        if not self.lowfreq < self.top_hz <= self.sample_rate / 2:
            raise UsageError(
                f"The mel range {self.lowfreq:g} to {self.top_hz:g} Hz must rise and end at or "
                f"below half the sample rate. Change lowfreq or highfreq."
            )

    @property
    def window_samples(self) -> int:
        return int(self.window_size * self.sample_rate)

    @property
    def hop_samples(self) -> int:
        return int(self.window_stride * self.sample_rate)

    @property
    def fft_size(self) -> int:
        return self.n_fft or 1 << (self.window_samples - 1).bit_length()

    @property
    def top_hz(self) -> float:
        return self.highfreq or self.sample_rate / 2

    @property
    def bins(self) -> int:
        """Values in each frame of the output."""
        return self.features * self.frame_splicing

    def frames(self, samples: Any) -> Any:
        """How many frames a number of samples gives; also for arrays and tensors."""
        return (samples - self.fft_size % 2) // self.hop_samples

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


# Each preset lists where it differs from the defaults above, which are NeMo 3.0's at inference.
PRESETS: Mapping[str, Mapping[str, Any]] = {"nemo": {}}


def preset_config(name: str, fields: Mapping[str, Any]) -> FeaturizerConfig:
    if name not in PRESETS:
        raise unknown_name("preset", name, PRESETS)
    return build(FeaturizerConfig, {**PRESETS[name], **fields}, "featurizer setting")
