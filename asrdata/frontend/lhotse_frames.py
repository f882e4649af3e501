"""Lhotse's number of frames, which it insists on whatever the extractor."""

import numpy as np
from numpy.typing import NDArray

from asrdata.config.features import FeaturizerConfig


def select_lhotse_frames(
    frames: int, seconds: float, config: FeaturizerConfig
) -> NDArray[np.int64]:
    """Give the indices of our frames that make up the number that Lhotse expects for a duration.

    The number is that of `lhotse.utils.compute_num_frames`, whose import would load torch.
    """
    samples, hop = round(seconds * config.sample_rate), config.hop_samples * config.stacked
    wanted = (samples + hop // 2) // hop
    return np.minimum(np.arange(wanted, dtype=np.int64), frames - 1)
