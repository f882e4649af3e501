"""Whether a transcript can be aligned to what is left of its audio after subsampling."""

import operator
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Literal

from asrdata.audio.samples import to_samples
from asrdata.config.features import FeaturizerConfig
from asrdata.errors import unknown_name
from asrdata.limits import check_limit

Loss = Literal["ctc", "pruned-rnnt"]

# Gives the number of frames that an encoder makes of so many seconds.
FrameCounter = Callable[[float, FeaturizerConfig], int]


def _make_strided_counter(factor: int) -> FrameCounter:
    """Model NeMo's strided convolutions. They pad, so the frames are divided and rounded up."""

    def count_frames(seconds: float, config: FeaturizerConfig) -> int:
        frames: int = config.frames(to_samples(seconds, config.sample_rate))
        return (frames + factor - 1) // factor

    return count_frames


def _count_fbank_frames(seconds: float) -> int:
    """Count the frames of Lhotse's filter bank, which has one for every 10 ms."""
    return (to_samples(seconds, 16_000) + 80) // 160


ENCODERS: Mapping[str, FrameCounter] = {
    "quartznet": _make_strided_counter(2),
    "conformer": _make_strided_counter(4),
    "citrinet": _make_strided_counter(8),
    "fastconformer": _make_strided_counter(8),
    "zipformer": lambda seconds, _: ((_count_fbank_frames(seconds) - 7) // 2 + 1) // 2,
    "conv2d": lambda seconds, _: ((_count_fbank_frames(seconds) - 1) // 2 - 1) // 2,
    "wav2vec2": lambda seconds, _: (to_samples(seconds, 16_000) - 400) // 320 + 1,
}


def find_frame_counter(subsampling: str | int) -> FrameCounter:
    """Find how an encoder subsamples, from its name or from a plain factor."""
    if isinstance(subsampling, int):
        check_limit("subsampling", subsampling)
    elif str(subsampling).isdecimal():
        check_limit("subsampling", float(subsampling))
    if str(subsampling).isdecimal() and int(subsampling) > 0:
        return _make_strided_counter(int(subsampling))
    if subsampling not in ENCODERS:
        raise unknown_name("encoder for subsampling", subsampling, ENCODERS)
    return ENCODERS[str(subsampling)]


def count_frames_needed(tokens: Sequence[object], loss: Loss) -> int:
    """Count the frames that a loss needs. CTC has to put a blank between two equal tokens."""
    repeats = sum(map(operator.eq, tokens, islice(tokens, 1, None))) if loss == "ctc" else 0
    return len(tokens) + repeats
