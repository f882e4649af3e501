"""Whether a transcript can be aligned to what is left of its audio after subsampling."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from asrdata.audio.samples import to_samples
from asrdata.config.features import FeaturizerConfig
from asrdata.errors import unknown_name
from asrdata.limits import check_limit

LOSSES = ("ctc", "pruned-rnnt")

EncoderFrames = Callable[[float, FeaturizerConfig], int]  # from seconds


def _strided(factor: int) -> EncoderFrames:
    """NeMo's strided convolutions pad, so each halving rounds up; together that is one ceiling."""
    return lambda seconds, config: (
        -(-config.frames(to_samples(seconds, config.sample_rate)) // factor)
    )


def _fbank_frames(seconds: float) -> int:
    """Lhotse's, every 10 ms."""
    return (to_samples(seconds, 16_000) + 80) // 160


ENCODERS: Mapping[str, EncoderFrames] = {
    "quartznet": _strided(2),
    "conformer": _strided(4),
    "citrinet": _strided(8),
    "fastconformer": _strided(8),
    "zipformer": lambda seconds, _: ((_fbank_frames(seconds) - 7) // 2 + 1) // 2,
    "conv2d": lambda seconds, _: ((_fbank_frames(seconds) - 1) // 2 - 1) // 2,
    "wav2vec2": lambda seconds, _: (to_samples(seconds, 16_000) - 400) // 320 + 1,
}


def encoder_frames(subsampling: str | int) -> EncoderFrames:
    """For an encoder's name, or for a plain factor."""
    if isinstance(subsampling, int):
        check_limit("subsampling", subsampling)
    elif str(subsampling).isdecimal():
        check_limit("subsampling", float(subsampling))
    if str(subsampling).isdecimal() and int(subsampling) > 0:
        return _strided(int(subsampling))
    if subsampling not in ENCODERS:
        raise unknown_name("encoder for subsampling", subsampling, ENCODERS)
    return ENCODERS[str(subsampling)]


def frames_needed(tokens: Sequence[Any], loss: str) -> int:
    """CTC has to put a blank between two equal tokens."""
    repeats = sum(first == second for first, second in pairwise(tokens)) if loss == "ctc" else 0
    return len(tokens) + repeats
