"""From a location to a cursor: files, memory maps, standard input and commands."""

import contextlib
import io
import mmap
import os
import sys
import weakref
from collections.abc import Iterator
from typing import Any, cast

from asrdata.errors import UsageError
from asrdata.kaldi.commands import open_command_output
from asrdata.kaldi.cursor import Cursor
from asrdata.kaldi.rxfilenames import Location
from asrdata.runtime import storage

# Otherwise Linux refuses a private mapping larger than memory. Python names the flag from 3.13.
_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


class MemoryMaps:
    """Keeps one memory map for each file, for as long as any array looks into it."""

    def __init__(self) -> None:
        self._by_file: weakref.WeakValueDictionary[storage.Fingerprint, mmap.mmap]
        self._by_file = weakref.WeakValueDictionary()

    def map_file(self, file: io.FileIO, fingerprint: storage.Fingerprint) -> mmap.mmap:
        if (mapping := self._by_file.get(fingerprint)) is None:
            # Copy-on-write: torch ignores a read-only flag, and would crash on its first write.
            mapping = mmap.mmap(file.fileno(), fingerprint.size, mmap.MAP_PRIVATE | _NO_RESERVE)
            self._by_file[fingerprint] = mapping
        return mapping

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryMaps, ()


class _StandardInput(io.RawIOBase):
    def readinto(self, buffer: Any, /) -> int:
        return cast(io.BufferedReader, sys.stdin.buffer).readinto1(buffer)


@contextlib.contextmanager
def open_cursor(
    location: Location,
    allow_pipes: bool = False,
    memory_maps: MemoryMaps | None = None,
    *,
    key: str | None = None,
) -> Iterator[Cursor]:
    """Open a new cursor at a location, so that threads and forked workers share no position."""
    with contextlib.ExitStack() as opened:
        if location.is_pipe:
            output = opened.enter_context(open_command_output(location.path, allow_pipes))
            cursor = Cursor(output, f"{location.path} |")
        elif location.path == "-" and not location.offset:
            cursor = Cursor(_StandardInput(), "standard input")
        else:
            file = opened.enter_context(_open_file(location.path))
            cursor = _make_file_cursor(file, location.path, memory_maps)
        cursor.key = key
        if location.offset:
            cursor.seek(location.offset)
        yield cursor


@contextlib.contextmanager
def open_value(
    location: Location,
    allow_pipes: bool = False,
    memory_maps: MemoryMaps | None = None,
    *,
    key: str | None = None,
) -> Iterator[Cursor]:
    """Open a cursor for one value. A command is then left to finish, since it may still fail."""
    with open_cursor(location, allow_pipes, memory_maps, key=key) as cursor:
        yield cursor
        if location.is_pipe:
            cursor.take_rest()


def _open_file(path: str) -> io.FileIO:
    try:
        return storage.open_stream(path)
    except (OSError, ValueError) as error:
        advice = "Check the path."
        if isinstance(error, FileNotFoundError) and not os.path.isabs(path):
            advice = "As in Kaldi, a relative path starts at the working directory."
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot open {path}: {cause}. {advice}") from error


def _make_file_cursor(file: io.FileIO, path: str, memory_maps: MemoryMaps | None) -> Cursor:
    try:
        fingerprint = storage.take_fingerprint(file.fileno())
    except storage.NotRegularFile:
        return Cursor(file, path)
    try:
        mapping = (
            memory_maps.map_file(file, fingerprint) if memory_maps and fingerprint.size else None
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot map {path} into memory: {error}. Pass mmap=False.") from error
    return Cursor(file, path, fingerprint.size, mapping)
