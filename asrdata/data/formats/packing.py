"""Making a file of each clip, for the formats that hold their own audio."""

import contextlib
import functools
import io
import re
import tarfile
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from asrdata.audio.location import open_bytes
from asrdata.audio.samples import encode, encode_chunks
from asrdata.data.clip_chunks import load_audio_chunks
from asrdata.data.clips import Clip, load_audio
from asrdata.runtime import storage

_COPIED_FORMATS = {"WAV": "wav", "WAVEX": "wav", "FLAC": "flac"}


@dataclass(frozen=True)
class PackedAudio:
    """A clip's audio as a file of its own."""

    content: bytes | BinaryIO  # A long recording comes as an open file.
    extension: str
    sample_rate: int
    channels: int
    seconds: float


def pack_audio(clip: Clip) -> PackedAudio:
    """Copy a whole WAV or FLAC file byte for byte, and encode anything else losslessly."""
    options = clip.utterance.source.options
    # It is decoded even for a copy, so that damage is found now and not in epoch 7.
    samples, rate = load_audio(clip, options.sample_rate, options.channel)
    channels = len(samples)
    if extension := _find_copied_extension(clip, rate, channels):
        with open_bytes(clip.files[0]) as stream:
            return PackedAudio(stream.read(), extension, rate, channels, clip.file_seconds)
    content, extension = encode(samples, rate)
    return PackedAudio(content, extension, rate, channels, samples.shape[1] / rate)


@contextlib.contextmanager
def pack_long_audio(clip: Clip, scratch: Path | None) -> Iterator[PackedAudio]:
    """Give the bytes that `pack_audio` would, as a file, while holding only a chunk of the audio.

    What has to be encoded goes to a temporary file in the folder `scratch`, or in the system's.
    """
    options = clip.utterance.source.options
    read_chunks = functools.partial(load_audio_chunks, clip, options.sample_rate, options.channel)
    rate = options.sample_rate or clip.sample_rate
    channels = len(clip.channels) if options.channel is None else 1
    if extension := _find_copied_extension(clip, rate, channels):
        for _ in read_chunks():  # Only to find damage.
            pass
        with open_bytes(clip.files[0]) as stream:
            yield PackedAudio(stream, extension, rate, channels, clip.file_seconds)
        return
    with tempfile.TemporaryFile(dir=scratch) as temporary:
        raw = _EncoderOutput(temporary.fileno(), "r+", closefd=False)
        with io.BufferedRandom(raw) as file:
            encoded = encode_chunks(read_chunks, rate, file)
            file.flush()
            if raw.failure:
                raise raw.failure
            yield PackedAudio(file, encoded.extension, rate, channels, encoded.samples / rate)


class _EncoderOutput(io.FileIO):
    """A file that keeps a failed write for later. In libsndfile's callback it would be lost."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.failure = error
            return len(content)


def _find_copied_extension(clip: Clip, rate: int, channels: int) -> str | None:
    """Give the extension of a clip's file if a copy of it holds just the wanted samples."""
    if not clip.files or not clip.is_whole_file:
        return None
    info = clip.infos[0]
    if (rate, channels) != (info.sample_rate, info.channels) or info.truncated:
        return None
    return _COPIED_FORMATS.get(info.format)


def read_first_member_name(path: Path) -> str:
    with storage.open_file(path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        return next(iter(tar)).name


def list_matching(folder: Path, pattern: str) -> list[Path]:
    """List the files whose names match a regular expression, in a folder that may not exist."""
    names = storage.list_folder(folder) if storage.is_folder(folder) else []
    return [folder / name for name in names if re.fullmatch(pattern, name)]
