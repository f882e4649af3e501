"""Packing clips into tars, for the formats that hold their own audio."""

import re
import tarfile
from dataclasses import dataclass
from pathlib import Path

from asrdata.audio.location import open_bytes
from asrdata.audio.samples import encode
from asrdata.data.clips import Clip, load_audio
from asrdata.runtime import storage

_COPIED_FORMATS = {"WAV": "wav", "WAVEX": "wav", "FLAC": "flac"}


@dataclass(frozen=True)
class PackedAudio:
    """A clip's audio as a file of its own."""

    content: bytes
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
    if clip.files and clip.is_whole_file:
        info = clip.infos[0]
        is_unchanged = (rate, channels) == (info.sample_rate, info.channels)
        if is_unchanged and info.format in _COPIED_FORMATS and not info.truncated:
            with open_bytes(clip.files[0]) as stream:
                content = stream.read()
            return PackedAudio(content, _COPIED_FORMATS[info.format], rate, channels, info.seconds)
    content, extension = encode(samples, rate)
    return PackedAudio(content, extension, rate, channels, samples.shape[1] / rate)


def read_first_member_name(path: Path) -> str:
    with storage.open_file(path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
        return next(iter(tar)).name


def list_matching(folder: Path, pattern: str) -> list[Path]:
    """List the files whose names match a regular expression, in a folder that may not exist."""
    names = storage.list_folder(folder) if storage.is_folder(folder) else []
    return [folder / name for name in names if re.fullmatch(pattern, name)]
