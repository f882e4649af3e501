"""Which existing files an output may replace.

A file that the user named may replace anything but an input. A file whose name we chose may
replace only one that an earlier run wrote.
"""

import contextlib
import functools
import itertools
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.outputs.staging import make_staged_name
from asrdata.runtime.storage import PathLike, read_start

# Tells from its content whether an existing file is one that the command writes.
IsOurs = Callable[[Path], bool]

_REMOTE_OUTPUT = re.compile(r"(s3|gs|gcs|hf|https?):/")  # `Path` leaves only one slash.
_JOURNAL = ".asrdata-publishing"
_EDITED_AFTER_SECONDS = 300
_ROW_DATA_SUFFIXES = (".tar", ".ark", ".lca", ".npy")
_DOCUMENT_START = re.compile(rb'\s*(\{"|\{\s+"|<!doctype html>|\xef\xbb\xbf\w+,\w+,)')


class Ownership:
    """Knows the inputs of a command, and how to recognize its earlier outputs."""

    def __init__(self, inputs: Iterable[PathLike], row_files: Iterable[PathLike]) -> None:
        self._working_folder = os.getcwd()  # A user's training step may change it.
        self._inputs = _FileSet(Path(self._working_folder, path) for path in inputs)
        self._row_files = _FileSet(row_files)
        self._claimed_files: dict[Path, IsOurs | None] = {}
        self._claimed_folders: dict[Path, IsOurs] = {}
        self._journaled: set[bytes] = set()

    def absolute(self, path: PathLike) -> Path:
        """Return the path as seen from the working directory in which the command began."""
        if url := _REMOTE_OUTPUT.match(os.fspath(path)):
            raise UsageError(
                f"Cannot write to {url[1]}://, since outputs are local. Write to a folder here, "
                "and upload that."
            )
        return Path(self._working_folder, path)

    def add_file(self, path: PathLike, is_ours: IsOurs | None) -> None:
        self._claimed_files[self.absolute(path)] = is_ours

    def add_folder(self, folder: PathLike, is_ours: IsOurs) -> None:
        place = self.absolute(folder)
        self._claimed_folders[place] = is_ours
        with contextlib.suppress(FileNotFoundError):
            self._journaled.update(storage.read_bytes(place / _JOURNAL).split(b"\0"))

    def is_claimed(self, path: PathLike) -> bool:
        place = self.absolute(path)
        return place in self._claimed_files or self._find_recognizer(place) is not None

    def check(self, path: PathLike) -> Path:
        """Refuse a path that may not be written, and else return the real path of its file."""
        place = self.absolute(path)
        final = Path(os.path.realpath(place))
        # /dev/stdout leads to whatever file the shell has opened, which we would then replace.
        is_stream = os.path.abspath(place).startswith(("/dev/std", "/dev/fd/", "/proc/"))
        exists = os.path.exists(final)
        if is_stream or (exists and not final.is_file()):
            raise UsageError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        if exists and final in self._inputs:
            raise _refuse_input(path)
        if not os.path.lexists(place):
            return final
        if self._find_recognizer(place) is None:
            may_be_row_data = exists and not _is_document(final)
        elif self.owns(place):
            may_be_row_data = final.suffix in _ROW_DATA_SUFFIXES
        else:
            what = (
                "is a link" if place.is_symlink() else "is not part of an unchanged, earlier output"
            )
            raise UsageError(
                f"{path} {what}, and asrdata replaces only its own files. Move it away, or write "
                "elsewhere."
            )
        if may_be_row_data and final in self._row_files:
            raise _refuse_input(path)
        return final

    def owns(self, path: PathLike) -> bool:
        """Tell whether an earlier run wrote this file of a claimed folder. We never write links."""
        place = self.absolute(path)
        if self._find_recognizer(place) is None or place.is_symlink() or not place.is_file():
            return False
        return self._is_journaled(place) or self._is_recognized(place)

    def write_journals(self, list_files: Callable[[], Iterable[tuple[str, Path]]]) -> None:
        """List files as ours in each claimed folder.

        A kill between two renames leaves a mixture of old and new files, which the next run could
        not otherwise tell for ours. `list_files` gives each name with a file of that content.
        """
        for folder in self._claimed_folders:
            entries = itertools.chain(
                self._journaled, itertools.starmap(_make_journal_entry, list_files())
            )
            _write_journal(folder / _JOURNAL, entries)

    def clear_journals(self) -> None:
        """Remove the journals after publishing, but for what is still needed of a killed run's."""
        for folder in self._claimed_folders:
            journal = folder / _JOURNAL
            if not journal.exists():
                continue
            if entries := list(self._list_needed_entries(folder)):
                _write_journal(journal, entries)
            else:
                journal.unlink()

    def _list_needed_entries(self, folder: Path) -> Iterator[bytes]:
        """List the remaining files of a killed run that only its journal shows to be ours."""
        names = {os.fsdecode(entry.split(b" ", 2)[-1]) for entry in self._journaled}
        if not names:
            return
        for parent, _, files in os.walk(folder):
            for name in names.intersection(files):
                place = Path(parent, name)
                if place.is_file() and self._is_journaled(place) and not self._is_recognized(place):
                    yield _make_journal_entry(name, place)

    def _is_journaled(self, place: Path) -> bool:
        return bool(self._journaled) and _make_journal_entry(place.name, place) in self._journaled

    def _is_recognized(self, place: Path) -> bool:
        is_ours = self._find_recognizer(place)
        try:
            return is_ours is not None and is_ours(place)
        except Exception:  # Another's file can fail to parse in any way.
            return False

    def _find_recognizer(self, place: Path) -> IsOurs | None:
        """Find the test for our own files at a place. A file that the user named has none."""
        if place in self._claimed_files:
            return self._claimed_files[place]
        for folder, is_ours in self._claimed_folders.items():
            if place.is_relative_to(folder):
                return is_ours
        return None


def was_edited(path: Path, companion: Path) -> bool:
    """Tell whether a file is much younger than another that we write together with it."""
    if not companion.exists():
        return False
    return path.stat().st_mtime > companion.stat().st_mtime + _EDITED_AFTER_SECONDS


class _FileSet:
    """A set of files by their inodes, so that any link to one is found too, in 8 bytes each."""

    def __init__(self, paths: Iterable[PathLike]) -> None:
        self._paths = paths

    def __contains__(self, path: Path) -> bool:
        identity = _identify_file(path)
        position = np.searchsorted(self._identities, identity)
        return identity in self._identities[position : position + 1]

    @functools.cached_property
    def _identities(self) -> NDArray[np.int64]:
        identities = np.fromiter(self._identify_existing(), np.int64)
        identities.sort()
        return identities

    def _identify_existing(self) -> Iterator[int]:
        for path in self._paths:
            with contextlib.suppress(OSError, ValueError):
                yield _identify_file(path)


def _identify_file(path: PathLike) -> int:
    status = os.stat(path)
    return hash((status.st_dev, status.st_ino))


def _is_document(path: Path) -> bool:
    """Tell whether a file is JSON, a report or a CSV table, and so cannot hold a row's data."""
    try:
        start = read_start(path)
        if start.startswith(b"\x1f\x8b"):
            start = zlib.decompressobj(wbits=31).decompress(start)
    except (OSError, zlib.error):
        return False
    return _DOCUMENT_START.match(start) is not None


def _write_journal(journal: Path, entries: Iterable[bytes]) -> None:
    staged = make_staged_name(journal)
    try:
        with staged.open("wb") as file:
            file.writelines(entry + b"\0" for entry in entries)
        staged.replace(journal)
    finally:
        staged.unlink(missing_ok=True)


def _make_journal_entry(name: str, content: Path) -> bytes:
    """Describe a file by what a rename does not change."""
    size, modified_ns = storage.take_fingerprint(content).size_and_time
    return os.fsencode(f"{size} {modified_ns} {name}")


def _refuse_input(path: PathLike) -> UsageError:
    return UsageError(f"{path} is an input, and inputs are never changed. Write elsewhere.")
