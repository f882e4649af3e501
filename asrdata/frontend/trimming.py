"""Where speech starts and ends, by NeMo's rule and by DALI's."""

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.samples import Samples

_WINDOW = 2048
_LIBROSA_HOP = 512
_LIBROSA_FLOOR = 1e-10


def find_speech_span(samples: Samples, rule: str, below_peak_db: float) -> tuple[int, int]:
    """Find the start and end of what trimming keeps. Audio with nothing loud is kept whole."""
    if rule == "dali":  # It has a window that ends at each sample.
        power = _measure_power(samples, np.arange(1, len(samples) + 1))
    else:  # NeMo calls librosa, which has a window centred on every 512th sample.
        centres = np.arange(0, len(samples) + 1, _LIBROSA_HOP)
        power = np.maximum(_measure_power(samples, centres + _WINDOW // 2), _LIBROSA_FLOOR)
    loud = np.flatnonzero(power >= power.max(initial=0) * 10 ** (-below_peak_db / 10))
    if not len(loud) or not power.any():
        return 0, len(samples)
    first, last = int(loud[0]), int(loud[-1])
    if rule == "dali":
        return max(0, first - _WINDOW + 1), last + 1
    return first * _LIBROSA_HOP, min(len(samples), (last + 1) * _LIBROSA_HOP)


def trim_silence(samples: Samples, rule: str | None, below_peak_db: float) -> Samples:
    """Cut the silence off both ends by a rule, or without one leave the samples as they are."""
    if rule is None:
        return samples
    start, end = find_speech_span(samples, rule, below_peak_db)
    return samples[start:end]


def _measure_power(samples: Samples, window_ends: NDArray[np.int64]) -> NDArray[np.float64]:
    """Compute the mean square of each window, with zeros outside the audio."""
    energy = np.concatenate([[0.0], np.cumsum(np.square(samples, dtype=np.float64))])
    at_end = energy.take(window_ends, mode="clip")
    at_start = energy.take(window_ends - _WINDOW, mode="clip")
    power: NDArray[np.float64] = (at_end - at_start) / _WINDOW
    return power
