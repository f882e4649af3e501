"""The featurizer's conventions as one frozen value."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal, get_args, get_origin

from asrdata.config.fields import build, check_choice, check_flags, check_number, check_numbers
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.reprs import describe_settings

Window = Literal[
    "hann",
    "hann_periodic",
    "hann_half_sample",
    "povey",
    "hamming",
    "hamming_periodic",
    "blackman",
    "bartlett",
    "rectangular",
]
WINDOWS = get_args(Window)
_FLOAT32_LIMITS = {"tiny": 2.0**-126, "eps": 2.0**-23}
_SPELLINGS_OF_NONE = ("NA", "none", "None", "", False)


@dataclass(frozen=True, kw_only=True)
class FeaturizerConfig:
    """The conventions of a featurizer, in the order in which they act.

    A field has the name of NeMo's preprocessor key wherever there is one, and the defaults are
    those of NeMo 3.0 at inference.

    Parameters
    ----------
    sample_rate : int, default 16000
        The rate of the audio, in Hz.
    trim : {"nemo", "dali"}, optional
        Cut silence from both ends, by that toolkit's rule.
    trim_db : float, default 60
        How many decibels below the loudest part count as silence.
    pad_audio : float, optional
        Fill shorter audio with zeros up to this many seconds. They count as frames.
    scale : float, default 1
        A factor for the samples.
    dither : float, default 0
        The standard deviation of noise that is added after scaling, in training mode only.
    preemph : float or None, default 0.97
        The coefficient of pre-emphasis.
    preemph_mode : {"signal", "signal_clamped", "frame"}, default "signal"
        "signal_clamped" takes the first sample as its own predecessor, and "frame" does that in
        each frame.
    window_size, window_stride : float, default 0.02 and 0.01
        The window's length and its hop in seconds, truncated to whole samples.
    centering : {"window", "fft", "hop", None}, default "window"
        What is centred on a frame's time: the window, or the FFT that starts with it. With "hop"
        the window is centred on the hop, and with None it starts there.
    edge : {"zeros", "reflect", "mirror"}, default "zeros"
        What lies beyond the audio. "mirror" repeats the edge sample, and "reflect" does not.
    frame_count : {"floor", "floor+1", "ceil", "round", "whole"}, default "floor"
        How samples divided by the hop become a number of frames. "whole" counts whole windows.
    remove_dc : bool, default False
        Subtract each frame's mean.
    window : str or list of float, default "hann"
        "hann", "hann_periodic", "hann_half_sample", "povey", "hamming", "hamming_periodic",
        "blackman", "bartlett", "rectangular", or one value for each sample.
    n_fft : int, optional
        The size of the FFT in samples. By default, the power of two that holds the window.
    mag_power : float, default 2
        The exponent of the magnitudes: 2 gives power.
    power_offset : float, default 0
        A constant that is added to every frequency of the spectrum.
    mel_scale : {"slaney", "htk", "kaldi", "speechbrain", None}, default "slaney"
        The shape of the mel filters. None gives a plain spectrogram.
    features : int, default 64
        The number of mel bins.
    lowfreq : float, default 0
        The lower end of the filters, in Hz.
    highfreq : float, optional
        Their upper end, in Hz. None, or a value up to 0, counts from half the sample rate.
    mel_norm : {"slaney", None}, default "slaney"
        Filters of equal area, or with None a peak of 1.
    log : bool, default True
        Whether to take the logarithm.
    log_base : float, default e
        Its base.
    log_zero_guard_type : {"add", "clamp"}, default "add"
        Whether the guard is added before the logarithm, or is a floor.
    log_zero_guard_value : float, default 2**-24
        The guard. "tiny" and "eps" stand for those of float32.
    dynamic_range : float, optional
        Raise values to this far below the utterance's peak, in the units of the logarithm.
    output_shift, output_scale : float, default 0 and 1
        Each value x becomes (x + shift) * scale.
    n_mfcc : int, optional
        Give this many cepstra in place of the bins.
    lifter : float, default 22
        The coefficient of the cepstral lifter.
    use_energy : bool, default False
        Replace the first cepstrum with the log energy.
    frame_splicing : int, default 1
        How many frames stand side by side in one frame of the output.
    splicing : {"repeat", "stack"}, default "repeat"
        Whether those are NeMo's copies of one frame, or DALI's neighbours.
    normalize : {"per_feature", "all_features", "fixed", None}, default "per_feature"
        Normalize each utterance bin by bin, or as a whole, or use fixed statistics.
    normalize_ddof : int, default 1
        The degrees of freedom that an utterance's standard deviation leaves out.
    normalize_guard : float, default 1e-5
        A constant that is added to that standard deviation.
    fixed_mean, fixed_std : list of float, optional
        For "fixed", one value for each bin.
    pad_to : int, default 0
        Pad the frame axis to a multiple of this many frames.
    pad_frames : int, optional
        Pad it to exactly this many frames.
    pad_value : float, default 0
        The value of the padding.
    layout : {"frames_first", "bins_first"}, default "frames_first"
        (rows, frames, bins), or (rows, bins, frames) as NeMo's encoders take it.
    dtype : {"float32", "float16"}, default "float32"
        The type of the output.

    Examples
    --------
    >>> config = asrdata.FeaturizerConfig(features=80, pad_to=16)
    >>> config.bins, config.windows(16_000), config.frames(16_000), config.padded_frames(100)
    (80, 100, 100, 112)
    >>> config.differences(config.for_statistics())
    {'normalize': ('per_feature', None), 'pad_to': (16, 0)}
    >>> asrdata.FeaturizerConfig.from_dict(config.to_dict()) == config
    True
    """

    sample_rate: int = 16_000
    trim: Literal["nemo", "dali"] | None = None
    trim_db: float = 60.0
    pad_audio: float | None = None
    scale: float = 1.0
    dither: float = 0.0
    preemph: float | None = 0.97
    preemph_mode: Literal["signal", "signal_clamped", "frame"] = "signal"
    window_size: float = 0.02
    window_stride: float = 0.01
    centering: Literal["window", "fft", "hop"] | None = "window"
    edge: Literal["zeros", "reflect", "mirror"] = "zeros"
    frame_count: Literal["floor", "floor+1", "ceil", "round", "whole"] = "floor"
    remove_dc: bool = False
    window: Window | Sequence[float] = "hann"
    n_fft: int | None = None
    mag_power: float = 2.0
    power_offset: float = 0.0
    mel_scale: Literal["slaney", "htk", "kaldi", "speechbrain"] | None = "slaney"
    features: int = 64
    lowfreq: float = 0.0
    highfreq: float | None = None
    mel_norm: Literal["slaney"] | None = "slaney"
    log: bool = True
    log_base: float = math.e
    log_zero_guard_type: Literal["add", "clamp"] = "add"
    log_zero_guard_value: float = 2.0**-24
    dynamic_range: float | None = None
    output_shift: float = 0.0
    output_scale: float = 1.0
    n_mfcc: int | None = None
    lifter: float = 22.0
    use_energy: bool = False
    frame_splicing: int = 1
    splicing: Literal["repeat", "stack"] = "repeat"
    normalize: Literal["per_feature", "all_features", "fixed"] | None = "per_feature"
    normalize_ddof: int = 1
    normalize_guard: float = 1e-5
    fixed_mean: Sequence[float] | None = None
    fixed_std: Sequence[float] | None = None
    pad_to: int = 0
    pad_frames: int | None = None
    pad_value: float = 0.0
    layout: Literal["frames_first", "bins_first"] = "frames_first"
    dtype: Literal["float32", "float16"] = "float32"

    def __post_init__(self) -> None:
        self._normalize_spellings()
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
        self._check_combinations()

    def __repr__(self) -> str:
        return describe_settings(self)

    def _normalize_spellings(self) -> None:
        for name, choices in CHOICES.items():
            if None in choices and getattr(self, name) in _SPELLINGS_OF_NONE:
                object.__setattr__(self, name, None)
        if (guard := _FLOAT32_LIMITS.get(str(self.log_zero_guard_value))) is not None:
            object.__setattr__(self, "log_zero_guard_value", guard)
        for name in ("window", "fixed_mean", "fixed_std"):
            if not isinstance(values := getattr(self, name), str | None):
                object.__setattr__(self, name, _convert_to_numbers(name, values))

    def _check_products(self) -> None:
        """Refuse fields that are each within their limit, but together need too much memory."""
        check_limit("window_size × sample_rate", self.window_samples)
        check_limit("window_stride × sample_rate", self.hop_samples)
        check_limit("features × n_fft", self.features * self.fft_size)
        check_limit("n_mfcc × spectral bins", (self.n_mfcc or 0) * self.spectral_bins)
        windows_per_second = self.sample_rate / max(self.hop_samples, 1)
        values_per_window = max(self.fft_size, self.spectral_bins, self.bins // self.stacked)
        values_per_second = round(windows_per_second * values_per_window)
        if self.hop_samples:  # Otherwise `_check_combinations` has the better message.
            check_limit("the number of values computed for a second of audio", values_per_second)
        padded_audio = round((self.pad_audio or 0) * max(values_per_second, self.sample_rate))
        padded_features = self.padded_frames(1) * self.bins
        padded_values = max(padded_audio, padded_features)
        check_limit("the number of values in a padded utterance", padded_values)

    def _check_combinations(self) -> None:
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
        is_fixed = self.normalize == "fixed"
        are_complete = all(
            isinstance(values, tuple) and len(values) == self.bins for values in statistics
        )
        are_usable = is_fixed and are_complete and min(self.fixed_std or ()) > 0
        if (is_fixed or any(statistics)) and not are_usable:
            raise UsageError(
                "normalize: fixed goes with a fixed_mean and a positive fixed_std of "
                f"{self.bins} values."
            )

    @property
    def window_samples(self) -> int:
        """The length of the window, in samples."""
        return int(self.window_size * self.sample_rate)

    @property
    def hop_samples(self) -> int:
        """The distance between two windows, in samples."""
        return int(self.window_stride * self.sample_rate)

    @property
    def fft_size(self) -> int:
        """The size of the FFT in samples, also if `n_fft` is left out."""
        return self.n_fft or 1 << (self.window_samples - 1).bit_length()

    @property
    def lead_samples(self) -> int:
        """How many samples before t hops the window of frame t starts."""
        size, window = self.fft_size, self.window_samples
        leads = {
            "window": size // 2 - (size - window) // 2,
            "fft": size // 2,
            "hop": window // 2 - self.hop_samples // 2,
        }
        return leads.get(str(self.centering), 0)

    @property
    def top_hz(self) -> float:
        """The upper end of the mel filters, in Hz."""
        high = self.highfreq or 0
        return high if high > 0 else self.sample_rate / 2 + high

    @property
    def spectral_bins(self) -> int:
        """The number of mel bins, or of frequencies in a plain spectrogram."""
        return self.features if self.mel_scale else self.fft_size // 2 + 1

    @property
    def bins(self) -> int:
        """The number of values in each frame of the output."""
        return (self.n_mfcc or self.spectral_bins) * self.frame_splicing

    @property
    def stacked(self) -> int:
        """How many windows make one frame of the output."""
        return self.frame_splicing if self.splicing == "stack" else 1

    @property
    def frame_seconds(self) -> float:
        """The seconds between two frames of the output."""
        return self.hop_samples * self.stacked / self.sample_rate

    def windows(self, samples: Any) -> Any:
        """Count the windows in a stretch of audio.

        Parameters
        ----------
        samples : int or tensor of int
            The length of the audio, in samples.

        Returns
        -------
        int or tensor of int
            The number of windows. It is below 1 if the audio is too short.
        """
        hop, odd = self.hop_samples, self.fft_size % 2
        extra = {"floor": -odd, "floor+1": hop - odd, "ceil": hop - 1, "round": hop // 2}
        return (samples + extra.get(self.frame_count, hop - self.window_samples)) // hop

    def frames(self, samples: Any) -> Any:
        """Count the frames of output for a stretch of audio, before trimming and padding.

        Parameters
        ----------
        samples : int or tensor of int
            The length of the audio, in samples.

        Returns
        -------
        int or tensor of int
            The number of frames.
        """
        return (self.windows(samples) + self.stacked - 1) // self.stacked

    def padded_frames(self, frames: int) -> int:
        """Apply `pad_to` and `pad_frames` to a number of frames.

        Parameters
        ----------
        frames : int
            The frames of a batch's longest utterance.

        Returns
        -------
        int
            The length of the batch's frame axis.
        """
        return self.pad_frames or frames + (-frames % self.pad_to if self.pad_to else 0)

    def for_statistics(self) -> "FeaturizerConfig":
        """Return the config that statistics describe: without dither, normalization or padding."""
        plain = FeaturizerConfig()
        names = (
            *("pad_audio", "dither", "normalize_ddof", "normalize_guard"),
            *("fixed_mean", "fixed_std", "pad_to", "pad_frames", "pad_value", "layout", "dtype"),
        )
        return replace(self, normalize=None, **{name: getattr(plain, name) for name in names})

    def differences(self, other: "FeaturizerConfig") -> dict[str, tuple[Any, Any]]:
        """Find the fields in which another config differs.

        Parameters
        ----------
        other : FeaturizerConfig
            The config to compare with.

        Returns
        -------
        dict of str to tuple
            For each such field, this config's value and the other's.
        """
        ours, theirs = (
            {**asdict(c), "n_fft": c.fft_size, "highfreq": c.top_hz} for c in (self, other)
        )
        return {name: (ours[name], theirs[name]) for name in ours if ours[name] != theirs[name]}

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dict."""
        return asdict(self)

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "FeaturizerConfig":
        """Make a config from a dict. A misspelt name is refused with a suggestion.

        Parameters
        ----------
        fields : dict
            The fields that differ from the defaults.

        Returns
        -------
        FeaturizerConfig
            The checked config.
        """
        return build(cls, fields, "featurizer setting")


def _list_choices(annotation: object) -> tuple[str | None, ...]:
    """List the values of a `Literal[...]` or a `Literal[...] | None`. Other types have none."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return arguments
    if type(None) in arguments and get_origin(arguments[0]) is Literal:
        return (*get_args(arguments[0]), None)
    return ()


CHOICES = {
    name: choices
    for name, annotation in FeaturizerConfig.__annotations__.items()
    if (choices := _list_choices(annotation))
}


def _convert_to_numbers(name: str, values: Any) -> tuple[float, ...]:
    try:
        numbers = tuple(map(float, values))
    except (TypeError, ValueError, OverflowError):
        numbers = (math.nan,)
    if not all(map(math.isfinite, numbers)):
        raise UsageError(f"{name} must be a flat list of finite numbers.")
    check_limit(name, max(numbers, key=abs, default=0), f"A value in {name}")
    return numbers
