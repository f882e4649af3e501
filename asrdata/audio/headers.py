"""The rate, channels and true length of audio, at the least cost that we can trust."""

import contextlib
import functools
import os
import re
from typing import BinaryIO

import msgspec
import numpy as np
import soundfile

from asrdata.audio.containers import chunks, flac, mpeg, ogg, wave
from asrdata.audio.containers.shortfall import (
    MISCOUNT_SECONDS,
    Shortfall,
    describe_cut,
    describe_unread_end,
)
from asrdata.audio.location import AudioFile, open_bytes, open_decoder
from asrdata.audio.media import MediaSound
from asrdata.errors import RowError
from asrdata.runtime import storage

FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
HEAD_BYTES = 1024

_UNKNOWN_LENGTH = 2**62  # libsndfile reports more than this when a header has no length
_LONG_FILE_BYTES = 1 << 20
_PROBED_SAMPLES = 4096
# soundfile seeks after each read, which upsets an MP3 decoder; but a failed read of a FLAC loses
# the whole block.
_MP3_COUNTING_BLOCK, _COUNTING_BLOCK = 1 << 22, 1024
_SAMPLE_BYTES = {
    **dict.fromkeys(("PCM_S8", "PCM_U8", "ULAW", "ALAW"), 1),
    "PCM_16": 2,
    "PCM_24": 3,
    "PCM_32": 4,
    "FLOAT": 4,
    "DOUBLE": 8,
}
# For the rare formats that we do not parse, libsndfile's log is the only sign of a cut.
_LOGGED_SIZES = re.compile(r"(?:BODY :|Data length) (\d+) \(?should be (\d+)")
_LOGGED_CUT = re.compile(r"[Ss]eems to be (?:a )?truncated")


class AudioInfo(msgspec.Struct, frozen=True, gc=False):
    """What an audio file holds."""

    sample_rate: int
    channels: int
    samples: int  # per channel; what libsndfile decodes, whatever the header says
    format: str
    shortfall: Shortfall | None = None  # why those samples are not the whole recording
    probed_peak: float = 0.0  # of a few samples from the middle, if they are stored as floats
    subtype: str = ""  # libsndfile's name of the encoding, if the file is known to open in it

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate

    @property
    def truncated(self) -> bool:
        return self.shortfall is not None and self.shortfall.kind == "truncated_audio"


class _Header(msgspec.Struct, frozen=True, gc=False):
    """What libsndfile says on opening a file."""

    sample_rate: int
    channels: int
    samples: int
    format: str
    subtype: str


def read_info(file: AudioFile) -> AudioInfo:
    """Read the header, and hold its length against what the file contains.

    Raises a `RowError` if no part of the audio can be used.
    """
    with open_bytes(file) as stream:
        head = stream.read(HEAD_BYTES)
        size = stream.seek(0, os.SEEK_END)
        if head.startswith(flac.MAGIC) and (intact := flac.read_intact_header(stream, head, size)):
            return describe_flac(intact)
        if head.startswith(wave.MAGIC) and (plain := wave.read_intact_header(head, size)):
            return describe_wave(plain)
        block = chunks.find_sample_block(stream, head, size)
        if block is not None or size < _LONG_FILE_BYTES or file.is_in_memory:
            return _measure(file, stream, size, block)
    return _measure_long_file(file, size, storage.take_fingerprint(file.path))


def describe_flac(intact: flac.StreamInfo) -> AudioInfo:
    """Describe a FLAC file whose last frame has borne out its header."""
    return AudioInfo(intact.sample_rate, intact.channels, intact.samples, "FLAC")


def describe_wave(plain: wave.WaveInfo) -> AudioInfo:
    """Describe a WAV file whose header agrees with its size."""
    return AudioInfo(plain.sample_rate, plain.channels, plain.samples, "WAV", subtype="PCM_16")


@functools.lru_cache(maxsize=4096)
def _measure_long_file(file: AudioFile, size: int, _version: storage.Fingerprint) -> AudioInfo:
    """Measure a compressed recording once, and not again for each of its segments."""
    with open_bytes(file) as stream:
        return _measure(file, stream, size, None)


def _measure(
    file: AudioFile, stream: BinaryIO, size: int, block: chunks.SampleBlock | None
) -> AudioInfo:
    try:
        sound = open_decoder(file, stream)
    except RowError as error:
        if block is not None and block.is_cut:
            message = f"{file} ends before its header says it should, and so cannot be opened"
            raise RowError("truncated_audio", message) from error
        raise
    with sound:
        header = _Header(
            sound.samplerate, sound.channels, sound.frames, sound.format, sound.subtype
        )
        log = sound.extra_info if block is None else ""
        peak = _probe_peak(sound) if header.subtype in FLOAT_SUBTYPES else 0.0
    if isinstance(sound, MediaSound):
        samples, shortfall = sound.frames, sound.shortfall
    elif header.subtype.startswith("MPEG"):
        samples, shortfall = _measure_mpeg(file, stream, header)
    elif header.format == "FLAC":
        samples, shortfall = _measure_flac(file, stream, header)
    else:
        samples = header.samples
        if samples >= _UNKNOWN_LENGTH:
            samples = _count_samples(file, stream, _COUNTING_BLOCK)
        seconds = samples / header.sample_rate
        if header.format == "OGG":
            shortfall = ogg.find_shortfall(stream, size, seconds)
        elif block is not None:
            shortfall = chunks.find_shortfall(stream, block, seconds, _bytes_per_second(header))
        else:
            shortfall = _find_logged_cut(log, seconds)
    if shortfall and (not samples or shortfall.kind == "undecodable_audio"):
        raise RowError(shortfall.kind, f"{file} {shortfall.description}")
    if not samples:
        raise RowError("empty_audio", f"{file} has a header but no samples")
    return AudioInfo(
        header.sample_rate, header.channels, samples, header.format, shortfall, peak, header.subtype
    )


def _measure_mpeg(
    file: AudioFile, stream: BinaryIO, header: _Header
) -> tuple[int, Shortfall | None]:
    """Decode the file, since the length that libsndfile states may be a guess."""
    samples = _count_samples(file, stream, _MP3_COUNTING_BLOCK)
    stream.seek(0)
    return samples, mpeg.find_shortfall(stream.read(), samples / header.sample_rate)


def _measure_flac(
    file: AudioFile, stream: BinaryIO, header: _Header
) -> tuple[int, Shortfall | None]:
    """Measure a FLAC file whose last frame is not plainly where its header says."""
    stream.seek(0)
    held = flac.measure_contents(stream.read())
    if header.samples >= _UNKNOWN_LENGTH:
        cause = "it was written as a stream, and its header states no length"
        return 0, describe_unread_end(0, held.seconds, cause) if held.seconds else None
    stated_seconds = header.samples / header.sample_rate
    if held.seconds - stated_seconds > MISCOUNT_SECONDS:
        cause = "its header states too few samples"
        if held.streams > 1:
            cause = "it is several FLAC files joined together"
        return header.samples, describe_unread_end(stated_seconds, held.seconds, cause)
    if _can_seek(file, stream, header.samples - 1):
        return header.samples, None
    samples = _count_samples(file, stream, _COUNTING_BLOCK)
    cause = f"before its header says it should ({stated_seconds:g} s)"
    return samples, describe_cut(samples / header.sample_rate, cause)


def _can_seek(file: AudioFile, stream: BinaryIO, sample: int) -> bool:
    with open_decoder(file, stream) as sound:
        try:
            sound.seek(sample)
        except soundfile.LibsndfileError:
            return False
    return True


def _count_samples(file: AudioFile, stream: BinaryIO, block_samples: int) -> int:
    """Decode up to the end, or up to the first block that fails."""
    samples = 0
    with open_decoder(file, stream) as sound, contextlib.suppress(soundfile.LibsndfileError):
        buffer = np.empty((block_samples, sound.channels), np.int16)
        while count := len(sound.read(out=buffer)):
            samples += count
    return samples


def _bytes_per_second(header: _Header) -> int | None:
    """Compute the bytes in a second of audio. A compressed encoding has no fixed number."""
    if header.subtype not in _SAMPLE_BYTES:
        return None
    return _SAMPLE_BYTES[header.subtype] * header.channels * header.sample_rate


def _find_logged_cut(log: str, seconds: float) -> Shortfall | None:
    sizes = _LOGGED_SIZES.search(log)
    if _LOGGED_CUT.search(log) or (sizes and int(sizes[1]) > int(sizes[2])):
        return describe_cut(seconds, "before its header says it should")
    return None


def _probe_peak(sound: soundfile.SoundFile) -> float:
    """Find the peak of a few finite samples from the middle, which tells their scale."""
    sound.seek(sound.frames // 2)
    magnitudes = np.abs(sound.read(_PROBED_SAMPLES, "float32"))
    return float(magnitudes.max(initial=0.0, where=np.isfinite(magnitudes)))
