"""Where speech starts and ends, by NeMo's rule and by DALI's."""

import numpy as np

from asrdata.audio.samples import Samples

_WINDOW = 2048
_LIBROSA_HOP = 512
_LIBROSA_FLOOR = 1e-10


def speech_span(samples: Samples, rule: str, below_peak_db: float) -> tuple[int, int]:
    """The start and end of what is kept. Audio with nothing loud in it is kept whole."""
    energy = np.concatenate([[0.0], np.cumsum(np.square(samples, dtype=np.float64))])
    if rule == "dali":  # The mean square of the window that ends at each sample.
        ends = np.arange(1, len(samples) + 1)
    else:  # As librosa: of windows centred on every 512th sample.
        ends = np.arange(0, len(samples) + 1, _LIBROSA_HOP) + _WINDOW // 2
    power = (energy.take(ends, mode="clip") - energy.take(ends - _WINDOW, mode="clip")) / _WINDOW
    power = power if rule == "dali" else np.maximum(power, _LIBROSA_FLOOR)
    loud = np.flatnonzero(power >= power.max(initial=0) * 10 ** (-below_peak_db / 10))
    if not len(loud) or not power.any():
        return 0, len(samples)
    if rule == "dali":
        return max(0, int(loud[0]) - _WINDOW + 1), int(loud[-1]) + 1
    return int(loud[0]) * _LIBROSA_HOP, min(len(samples), (int(loud[-1]) + 1) * _LIBROSA_HOP)


def trimmed(samples: Samples, rule: str | None, below_peak_db: float) -> Samples:
    return samples if rule is None else samples[slice(*speech_span(samples, rule, below_peak_db))]
