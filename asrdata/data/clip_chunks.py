"""A clip's samples in chunks, so that a recording of hours is never held whole."""

from collections.abc import Iterator

from asrdata.audio.samples import (
    CHUNK_SAMPLES,
    Samples,
    read_sample_chunks,
    resample_chunks,
    to_samples,
)
from asrdata.data.clips import Clip, choose_channel, join_files, load_audio


def is_long(clip: Clip) -> bool:
    """Tell whether a clip comes in several chunks. A cut that only Lhotse can load never does."""
    return bool(clip.files) and clip.duration * clip.sample_rate > 2 * CHUNK_SAMPLES


def load_audio_chunks(
    clip: Clip, sample_rate: int | None, channel: int | str | None
) -> Iterator[Samples]:
    """Load the samples that `load_audio` gives, in chunks shaped (channels, samples)."""
    if not is_long(clip):
        yield load_audio(clip, sample_rate, channel)[0]
        return
    rate = clip.sample_rate
    start, count = to_samples(clip.offset, rate), to_samples(clip.duration, rate)
    readers = [read_sample_chunks(file, start, count) for file in clip.files]
    joined = (join_files(clip, parts) for parts in zip(*readers, strict=True))
    chunks = (choose_channel(samples, channel) for samples in joined)
    for samples, _is_last in resample_chunks(chunks, count, rate, sample_rate or rate):
        yield samples
