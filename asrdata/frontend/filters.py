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

_WINDOWS: dict[str, Callable[[int], NDArray[Any]]] = {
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


def make_window(config: FeaturizerConfig) -> Array:
    """Make the window that the config names, or take the values that it gives."""
    if isinstance(config.window, str):
        return _WINDOWS[config.window](config.window_samples)
    return np.asarray(config.window)


def make_mel_filters(config: FeaturizerConfig) -> Array:
    """Make triangular filters over the FFT's frequencies, as (frequencies, mel bins)."""
    if config.mel_scale == "slaney":
        to_mel, to_hz = _hz_to_slaney_mel, _slaney_mel_to_hz
    else:
        to_mel, to_hz = _hz_to_htk_mel, _htk_mel_to_hz
    mels = np.linspace(to_mel(config.lowfreq), to_mel(config.top_hz), config.features + 2)
    hz = np.fft.rfftfreq(config.fft_size, 1 / config.sample_rate)[:, None]
    corners_hz = to_hz(mels)
    # Kaldi's triangles are straight on the mel axis, and everyone else's on the Hz axis.
    points, corners = (to_mel(hz), mels) if config.mel_scale == "kaldi" else (hz, corners_hz)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    if config.mel_scale == "speechbrain":
        right = 2 * peak - left  # Its triangles fall as steeply as they rise.
    rising = (points - left) / (peak - left)
    falling = (right - points) / (right - peak)
    triangles: Array = np.maximum(0, np.minimum(rising, falling))
    if not config.mel_norm:
        return triangles
    widths_hz = corners_hz[2:] - corners_hz[:-2] if config.mel_scale == "kaldi" else right - left
    normalized: Array = triangles * 2 / widths_hz
    return normalized


def make_cepstral_matrix(config: FeaturizerConfig) -> Array:
    """Make the orthonormal DCT-II with the lifter, as (mel bins, coefficients)."""
    size, order = config.spectral_bins, np.arange(config.n_mfcc or 0)
    angles = np.pi / size * (np.arange(size)[:, None] + 0.5) * order
    matrix: Array = np.sqrt(2 / size) * np.cos(angles)
    matrix[:, :1] /= np.sqrt(2)
    if config.lifter:
        matrix *= 1 + config.lifter / 2 * np.sin(np.pi * order / config.lifter)
    return matrix


def _hz_to_slaney_mel(hz: float | NDArray[np.floating[Any]]) -> Any:
    above = _KNEE_MEL + np.log(np.maximum(hz, _KNEE_HZ) / _KNEE_HZ) / _LOG_HZ_PER_MEL
    return np.where(hz < _KNEE_HZ, hz / _HZ_PER_MEL, above)


def _slaney_mel_to_hz(mels: Array) -> Any:
    above = _KNEE_HZ * np.exp((mels - _KNEE_MEL) * _LOG_HZ_PER_MEL)
    return np.where(mels < _KNEE_MEL, mels * _HZ_PER_MEL, above)


def _hz_to_htk_mel(hz: float | NDArray[np.floating[Any]]) -> Any:
    return 1127 * np.log1p(hz / 700)


def _htk_mel_to_hz(mels: Array) -> Any:
    return 700 * np.expm1(mels / 1127)
