"""The lengths of all the audio inside one file, read once from its headers and then cached."""

import functools
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.headers import read_info
from asrdata.audio.location import AudioFile
from asrdata.data.cache import Cache, Entry
from asrdata.errors import RowError
from asrdata.runtime import storage

Seconds = NDArray[np.float64]
# Takes the file and the part of it that has the audio, and lists each row's, if it has any.
ListAudio = Callable[[str, str], Iterable[AudioFile | None]]


def measure_lengths(path: str, part: str, list_audio: ListAudio, cache: Cache | None) -> Seconds:
    """Give the seconds of each row of a file.

    Audio with any fault has 0, and is left to the careful reader, which names the fault.
    """
    return _measure_version(path, part, list_audio, cache, storage.take_fingerprint(path))


@functools.lru_cache(maxsize=64)
def _measure_version(
    path: str, part: str, list_audio: ListAudio, cache: Cache | None, version: storage.Fingerprint
) -> Seconds:
    def measure() -> Seconds:
        return np.fromiter(map(_measure_audio, list_audio(path, part)), np.float64)

    if cache is None:
        return measure()
    entry = cache.name_entry("table", ("lengths", path, version, part))
    if (seconds := _decode(entry)) is not None:
        return seconds
    with entry.take_turn():
        if (seconds := _decode(entry)) is not None:
            return seconds
        seconds = measure()
        content = len(seconds).to_bytes(8, "little") + seconds.astype("<f8").tobytes()
        is_unchanged = storage.take_fingerprint(path) == version
        if is_unchanged and (file := entry.write([content], len(content))):
            file.close()
        return seconds


def _measure_audio(file: AudioFile | None) -> float:
    if file is None:
        return 0.0
    try:
        info = read_info(file)
    except RowError:
        return 0.0
    return 0.0 if info.shortfall else info.seconds


def _decode(entry: Entry) -> Seconds | None:
    if (file := entry.open()) is None:
        return None
    with file:
        file.seek(0)
        content = file.read()
    return np.frombuffer(content, "<f8", count=int.from_bytes(content[:8], "little"), offset=8)
