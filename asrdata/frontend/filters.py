"""The constant arrays of a featurizer, computed in float64."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.features import FeaturizerConfig

Array = NDArray[np.float64]

# Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
_KNEE_HZ = 1000.0
_HZ_PER_MEL = 200 / 3
_KNEE_MEL = _KNEE_HZ / _HZ_PER_MEL
_LOG_HZ_PER_MEL = np.log(6.4) / 27

_WINDOWS: dict[str, Callable[[int], Any]] = {
    "hann": np.hanning,
    "hann_periodic": lambda size: np.hanning(size + 1)[:-1],
    "hann_half_sample": lambda size: np.hanning(2 * size + 1)[1::2],
    "povey": lambda size: np.hanning(size) ** 0.85,
    "hamming": np.hamming,
    "hamming_periodic": lambda size: np.hamming(size + 1)[:-1],
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "rectangular": np.ones,
}


def window(config: FeaturizerConfig) -> Array:
    given = config.window
    return np.asarray(_WINDOWS[given](config.window_samples) if isinstance(given, str) else given)


def mel_filters(config: FeaturizerConfig) -> Array:
    """Triangles over the FFT's frequencies, as (frequencies, mel bins)."""
    is_slaney = config.mel_scale == "slaney"
    to_mel, to_hz = (_slaney_mel, _slaney_hz) if is_slaney else (_htk_mel, _htk_hz)
    mels = np.linspace(to_mel(config.lowfreq), to_mel(config.top_hz), config.features + 2)
    hz, corners_hz = np.fft.rfftfreq(config.fft_size, 1 / config.sample_rate)[:, None], to_hz(mels)
    # Kaldi's triangles are straight on the mel axis, and everyone else's on the Hz axis.
    at, corners = (to_mel(hz), mels) if config.mel_scale == "kaldi" else (hz, corners_hz)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    if config.mel_scale == "speechbrain":
        right = 2 * peak - left  # Its triangles fall as steeply as they rise.
    triangles: Array = np.maximum(
        0, np.minimum((at - left) / (peak - left), (right - at) / (right - peak))
    )
    if not config.mel_norm:
        return triangles
    widths_hz = corners_hz[2:] - corners_hz[:-2] if config.mel_scale == "kaldi" else right - left
    normalized: Array = triangles * 2 / widths_hz
    return normalized


def cepstral_matrix(config: FeaturizerConfig) -> Array:
    """The orthonormal DCT-II with the lifter, as (mel bins, coefficients)."""
    size, order = config.spectral_bins, np.arange(config.n_mfcc or 0)
    matrix: Array = np.sqrt(2 / size) * np.cos(
        np.pi / size * (np.arange(size)[:, None] + 0.5) * order
    )
    matrix[:, :1] /= np.sqrt(2)
    if config.lifter:
        matrix *= 1 + config.lifter / 2 * np.sin(np.pi * order / config.lifter)
    return matrix


def _slaney_mel(hz: Any) -> Any:
    above = _KNEE_MEL + np.log(np.maximum(hz, _KNEE_HZ) / _KNEE_HZ) / _LOG_HZ_PER_MEL
    return np.where(hz < _KNEE_HZ, hz / _HZ_PER_MEL, above)


def _slaney_hz(mels: Any) -> Any:
    above = _KNEE_HZ * np.exp((mels - _KNEE_MEL) * _LOG_HZ_PER_MEL)
    return np.where(mels < _KNEE_MEL, mels * _HZ_PER_MEL, above)


def _htk_mel(hz: Any) -> Any:
    return 1127 * np.log1p(hz / 700)


def _htk_hz(mels: Any) -> Any:
    return 700 * np.expm1(mels / 1127)
