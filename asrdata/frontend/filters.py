"""The constant arrays of a featurizer, computed in float64."""

import numpy as np
from numpy.typing import NDArray

from asrdata.config.features import FeaturizerConfig

Array = NDArray[np.float64]

# Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
_KNEE_HZ = 1000.0
_HZ_PER_MEL = 200 / 3
_KNEE_MEL = _KNEE_HZ / _HZ_PER_MEL
_LOG_HZ_PER_MEL = np.log(6.4) / 27

_SYMMETRIC_WINDOWS = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
}


def window(config: FeaturizerConfig) -> Array:
    return np.asarray(_SYMMETRIC_WINDOWS[config.window](config.window_samples), np.float64)


def mel_filters(config: FeaturizerConfig) -> Array:
    """Triangles over the FFT's frequencies, as (frequencies, mel bins)."""
    mels = np.linspace(_to_mel(config.lowfreq), _to_mel(config.top_hz), config.features + 2)
    corners = _to_hz(mels)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    hz = np.fft.rfftfreq(config.fft_size, 1 / config.sample_rate)[:, None]
    rising, falling = (hz - left) / (peak - left), (right - hz) / (right - peak)
    triangles: Array = np.maximum(0, np.minimum(rising, falling))
    return triangles * 2 / (right - left) if config.mel_norm == "slaney" else triangles


def _to_mel(hz: float) -> float:
    if hz < _KNEE_HZ:
        return hz / _HZ_PER_MEL
    return float(_KNEE_MEL + np.log(hz / _KNEE_HZ) / _LOG_HZ_PER_MEL)


def _to_hz(mels: Array) -> Array:
    above = _KNEE_HZ * np.exp((mels - _KNEE_MEL) * _LOG_HZ_PER_MEL)
    return np.where(mels < _KNEE_MEL, mels * _HZ_PER_MEL, above)
