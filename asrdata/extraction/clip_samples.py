"""What the CPU kernel and torch have in common when they featurize a clip."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.samples import Samples
from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip
from asrdata.data.passes import Task
from asrdata.errors import RowError
from asrdata.frontend.trimming import trim_silence

Frames = NDArray[np.floating[Any]]  # (frames, bins)
Value = TypeVar("Value")
Consume = Callable[[Clip, Iterable[Frames]], Value]  # gets a clip's frames, in one or more chunks

CHUNK_SECONDS = 40.0  # A longer clip is decoded and featurized a chunk at a time.


def read_samples(task: Task, clip: Clip, config: FeaturizerConfig) -> Samples:
    """Decode a clip, and refuse it if trimming would leave less than a frame."""
    samples = task.read_mono(clip, config.sample_rate)
    kept = len(trim_silence(samples, config.trim, config.trim_db))
    if not config.pad_audio and config.frames(kept) < 1:
        raise RowError("too_short", f"{kept / config.sample_rate:g} s is too short for a frame")
    return samples
