"""The featurizer's conventions as one frozen value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from asrdata.config.fields import build, check_choice, check_flags, check_number, check_numbers
from asrdata.errors import UsageError
from asrdata.limits import check_limit

CHOICES: dict[str, tuple[str | None, ...]] = {
    "trim": (None, "nemo", "dali"),
    "preemph_mode": ("signal", "signal_clamped", "frame"),
    "centering": ("window", "fft", "hop", None),
    "edge": ("zeros", "reflect", "mirror"),
    "frame_count": ("floor", "floor+1", "ceil", "round", "whole"),
    "mel_scale": ("slaney", "htk", "kaldi", "speechbrain", None),
    "mel_norm": ("slaney", None),
    "log_zero_guard_type": ("add", "clamp"),
    "splicing": ("repeat", "stack"),
    "normalize": (None, "per_feature", "all_features", "fixed"),
    "layout": ("frames_first", "bins_first"),
    "dtype": ("float32", "float16"),
}
WINDOWS = (
    "hann",
    "hann_periodic",
    "hann_half_sample",
    "povey",
    "hamming",
    "hamming_periodic",
    "blackman",
    "bartlett",
    "rectangular",
)
_FLOAT32_LIMITS = {"tiny": 2.0**-126, "eps": 2.0**-23}
_SPELLINGS_OF_NONE = ("NA", "none", "None", "", False)


@dataclass(frozen=True, kw_only=True)
class FeaturizerConfig:
    """In the order in which they act. docs/features.md explains each.

    A field has the name of NeMo's preprocessor key wherever there is one, and the defaults are
    those of NeMo 3.0 at inference.
    """

    sample_rate: int = 16_000
    trim: str | None = None
    trim_db: float = 60.0  # below the loudest stretch
    pad_audio: float | None = None  # seconds; shorter audio gets zeros, which count as frames
    scale: float = 1.0
    dither: float = 0.0  # standard deviation after scaling; in training mode only
    preemph: float | None = 0.97
    preemph_mode: str = "signal"
    window_size: float = 0.02  # seconds
    window_stride: float = 0.01  # seconds
    centering: str | None = "window"
    edge: str = "zeros"
    frame_count: str = "floor"
    remove_dc: bool = False
    window: str | Sequence[float] = "hann"
    n_fft: int | None = None  # by default, the power of two that holds the window
    mag_power: float = 2.0
    power_offset: float = 0.0  # added to every frequency of the spectrum
    mel_scale: str | None = "slaney"  # None gives a plain spectrogram
    features: int = 64  # mel bins
    lowfreq: float = 0.0  # Hz
    highfreq: float | None = None  # Hz; None or up to 0 counts from half the sample rate
    mel_norm: str | None = "slaney"
    log: bool = True
    log_base: float = math.e
    log_zero_guard_type: str = "add"
    log_zero_guard_value: float = 2.0**-24
    dynamic_range: float | None = None  # values are raised to this far below the utterance's peak
    output_shift: float = 0.0
    output_scale: float = 1.0
    n_mfcc: int | None = None
    lifter: float = 22.0
    use_energy: bool = False
    frame_splicing: int = 1
    splicing: str = "repeat"
    normalize: str | None = "per_feature"
    normalize_ddof: int = 1
    normalize_guard: float = 1e-5  # added to an utterance's standard deviation
    fixed_mean: Sequence[float] | None = None
    fixed_std: Sequence[float] | None = None
    pad_to: int = 0  # pad the frame axis to a multiple of this
    pad_frames: int | None = None  # or to exactly this many
    pad_value: float = 0.0
    layout: str = "frames_first"
    dtype: str = "float32"

    def __post_init__(self) -> None:
        self._settle_spellings()
        for name, choices in CHOICES.items():
            check_choice(name, getattr(self, name), choices)
        check_numbers(self, "sample_rate", "n_fft", "features", "n_mfcc", whole=True)
        check_numbers(self, "frame_splicing", "pad_frames", whole=True)
        check_numbers(self, "pad_to", "normalize_ddof", whole=True, minimum=0)
        check_numbers(self, "window_size", "window_stride", "mag_power", "scale", "trim_db")
        check_numbers(self, "pad_audio", "log_zero_guard_value", "dynamic_range", "output_scale")
        check_numbers(self, "dither", "lowfreq", "lifter", "normalize_guard", minimum=0)
        check_numbers(self, "power_offset", minimum=0)
        check_numbers(self, "pad_value", "highfreq", "output_shift", minimum=-math.inf)
        check_numbers(self, "log_base", minimum=2)
        check_number("preemph", self.preemph or 0, minimum=0)
        check_flags(self, "log", "remove_dc", "use_energy")
        self._check_products()
        self._check_together()

    def _settle_spellings(self) -> None:
        for name, choices in CHOICES.items():
            if None in choices and getattr(self, name) in _SPELLINGS_OF_NONE:
                object.__setattr__(self, name, None)
        if (guard := _FLOAT32_LIMITS.get(str(self.log_zero_guard_value))) is not None:
            object.__setattr__(self, "log_zero_guard_value", guard)
        for name in ("window", "fixed_mean", "fixed_std"):
            if not isinstance(values := getattr(self, name), str | None):
                object.__setattr__(self, name, _numbers(name, values))

    def _check_products(self) -> None:
        """Refuse fields that are each within their limit, but together need too much memory."""
        check_limit("window_size × sample_rate", self.window_samples)
        check_limit("window_stride × sample_rate", self.hop_samples)
        check_limit("features × n_fft", self.features * self.fft_size)
        check_limit("n_mfcc × spectral bins", (self.n_mfcc or 0) * self.spectral_bins)
        windows_per_second = self.sample_rate / max(self.hop_samples, 1)
        values_per_window = max(self.fft_size, self.spectral_bins, self.bins // self.stacked)
        values_per_second = round(windows_per_second * values_per_window)
        if self.hop_samples:  # Otherwise `_check_together` has the better message.
            check_limit("the number of values computed for a second of audio", values_per_second)
        padded_audio = round((self.pad_audio or 0) * max(values_per_second, self.sample_rate))
        padded_features = self.padded_frames(1) * self.bins
        padded_values = max(padded_audio, padded_features)
        check_limit("the number of values in a padded utterance", padded_values)

    def _check_together(self) -> None:
        if self.hop_samples < 1 or not 2 <= self.window_samples <= self.fft_size:
            raise UsageError(
                f"A window of {self.window_samples} samples every {self.hop_samples} does not work "
                f"with n_fft {self.fft_size}. window_size and window_stride are in seconds."
            )
        if not isinstance(self.window, tuple):
            check_choice("window", self.window, WINDOWS)
        elif len(self.window) != self.window_samples:
            raise UsageError(
                f"window has {len(self.window)} values, and window_size says {self.window_samples}."
            )
        if not self.lowfreq < self.top_hz <= self.sample_rate / 2:
            raise UsageError(
                f"The mel range {self.lowfreq:g} to {self.top_hz:g} Hz must rise and end at or "
                f"below half the sample rate. Change lowfreq or highfreq."
            )
        if (self.n_mfcc or 0) > self.spectral_bins or (self.use_energy and not self.n_mfcc):
            raise UsageError("n_mfcc is at most the number of mel bins, and use_energy needs it.")
        statistics = self.fixed_mean, self.fixed_std
        if (self.normalize == "fixed" or any(statistics)) and not (
            self.normalize == "fixed"
            and all(isinstance(values, tuple) and len(values) == self.bins for values in statistics)
            and min(self.fixed_std or ()) > 0
        ):
            raise UsageError(
                "normalize: fixed goes with a fixed_mean and a positive fixed_std of "
                f"{self.bins} values."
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
    def lead_samples(self) -> int:
        """Frame t starts this long before t hops."""
        size, window = self.fft_size, self.window_samples
        leads = {
            "window": size // 2 - (size - window) // 2,
            "fft": size // 2,
            "hop": window // 2 - self.hop_samples // 2,
        }
        return leads.get(str(self.centering), 0)

    @property
    def top_hz(self) -> float:
        high = self.highfreq or 0
        return high if high > 0 else self.sample_rate / 2 + high

    @property
    def spectral_bins(self) -> int:
        return self.features if self.mel_scale else self.fft_size // 2 + 1

    @property
    def bins(self) -> int:
        """Values in each frame of the output."""
        return (self.n_mfcc or self.spectral_bins) * self.frame_splicing

    @property
    def stacked(self) -> int:
        """How many windows make one frame of the output."""
        return self.frame_splicing if self.splicing == "stack" else 1

    @property
    def frame_seconds(self) -> float:
        return self.hop_samples * self.stacked / self.sample_rate

    def windows(self, samples: Any) -> Any:
        """How many windows a number of samples gives, or less than 1; also for tensors."""
        hop, odd = self.hop_samples, self.fft_size % 2
        extra = {"floor": -odd, "floor+1": hop - odd, "ceil": hop - 1, "round": hop // 2}
        return (samples + extra.get(self.frame_count, hop - self.window_samples)) // hop

    def frames(self, samples: Any) -> Any:
        """How many frames of output a number of samples gives, before trimming and padding."""
        return (self.windows(samples) + self.stacked - 1) // self.stacked

    def padded_frames(self, frames: int) -> int:
        return self.pad_frames or frames + (-frames % self.pad_to if self.pad_to else 0)

    def for_statistics(self) -> "FeaturizerConfig":
        """What statistics describe: the features without dither, normalization or padding."""
        plain = FeaturizerConfig()
        names = (
            *("pad_audio", "dither", "normalize_ddof", "normalize_guard"),
            *("fixed_mean", "fixed_std", "pad_to", "pad_frames", "pad_value", "layout", "dtype"),
        )
        return replace(self, normalize=None, **{name: getattr(plain, name) for name in names})

    def differences(self, other: "FeaturizerConfig") -> dict[str, tuple[Any, Any]]:
        ours, theirs = (
            {**asdict(c), "n_fft": c.fft_size, "highfreq": c.top_hz} for c in (self, other)
        )
        return {name: (ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]}

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "FeaturizerConfig":
        return build(cls, fields, "featurizer setting")


def _numbers(name: str, values: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, values))
    except (TypeError, ValueError, OverflowError):
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"{name} must be a flat list of finite numbers.")
    check_limit(name, max(numbers, key=abs, default=0), f"A value in {name}")
    return numbers
