"""Reading tables, in order or by key."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from asrdata.errors import AsrDataError, AsrDataWarning, Notice, UsageError
from asrdata.kaldi.entries import read_archive_keys, read_script, read_value, skip_value
from asrdata.kaldi.opening import MemoryMaps, open_cursor, open_value
from asrdata.kaldi.rxfilenames import Location, parse_decode_command, parse_location
from asrdata.kaldi.specifiers import parse_specifier
from asrdata.kaldi.waves import decode_wave
from asrdata.runtime.storage import PathLike, locate_path


class _TableSource:
    """The archive or scp that a specifier names, and how its values are to be read."""

    def __init__(
        self, specifier: PathLike, mmap: bool, allow_pipes: bool, text_dtype: DTypeLike
    ) -> None:
        parsed = parse_specifier(specifier)
        if parsed.ark and parsed.scp:
            raise UsageError(f"{specifier} is for writing. Read either ark:FILE or scp:FILE.")
        self.archive = parse_location(parsed.ark) if parsed.ark else None
        self.script = read_script(parsed.scp, allow_pipes) if parsed.scp else {}
        self.allow_pipes, self.text_dtype = allow_pipes, text_dtype
        self.access = allow_pipes, MemoryMaps() if mmap else None
        self._working_folder = os.getcwd()

    def locate(self, location: Location) -> Location:
        """Return the place that was meant in the folder where the table was opened."""
        if location.is_pipe or location.path == "-" or location.path.startswith("/"):
            return location
        return replace(location, path=locate_path(location.path, self._working_folder))

    def read_value_at(self, key: str, location: Location) -> Any:
        if location.is_pipe and (audio := parse_decode_command(location.path)):
            try:
                return decode_wave(locate_path(audio[0], self._working_folder), audio[1])
            except AsrDataError:  # The real program may manage, as with shorten-compressed SPHERE.
                if not self.allow_pipes:
                    raise
        with open_value(self.locate(location), *self.access, key=key) as cursor:
            return read_value(cursor, location, self.text_dtype)


class SequentialReader:
    """Reads a Kaldi table in order, as pairs of a key and a value.

    A value is an array, a `Wave` or a `ChainExample`, and stays valid after the reader has closed.

    Parameters
    ----------
    specifier : str or path
        ``ark:FILE`` or ``scp:FILE``. FILE may be ``-`` or a command, and a name that ends in .ark
        or .scp needs no prefix.
    mmap : bool, default False
        Give uncompressed arrays as views of the file. Writing to one never changes the file.
    allow_pipes : bool, default False
        Whether shell commands in the specifier, or in the files that it names, may run.
    text_dtype : dtype, default float32
        The type of the numbers in a text archive.

    Examples
    --------
    >>> with asrdata.kaldi.SequentialReader("ark:feats.ark") as reader:
    ...     {key: matrix.shape for key, matrix in reader}
    {'utt1': (100, 80)}
    """

    def __init__(
        self,
        specifier: PathLike,
        *,
        mmap: bool = False,
        allow_pipes: bool = False,
        text_dtype: DTypeLike = np.float32,
    ) -> None:
        self._table = table = _TableSource(specifier, mmap, allow_pipes, text_dtype)
        self._opened = contextlib.ExitStack()
        self._closed = False
        self._entries: Iterator[tuple[str, Any]]
        if table.archive:
            self._cursor = self._opened.enter_context(open_cursor(table.archive, *table.access))
            self._entries = self._read_archive()
        else:
            self._entries = self._read_script_values()

    def _read_archive(self) -> Iterator[tuple[str, Any]]:
        cursor, offsets = self._cursor, dict[str, int]()
        with self._opened:
            for key in read_archive_keys(cursor):
                if (first := offsets.setdefault(key, cursor.position)) != cursor.position:
                    repeat = cursor.error(f"the key is also at byte {first}", "Both are given.")
                    warnings.warn(Notice("repeated_key", str(repeat)), AsrDataWarning, stacklevel=3)
                yield key, read_value(cursor, None, self._table.text_dtype)

    def _read_script_values(self) -> Iterator[tuple[str, Any]]:
        """Yield the scp's values. An archive stays open for as long as lines point into it."""
        table, path = self._table, None
        with self._opened:
            for key, location in table.script.items():
                if not location.offset:
                    yield key, table.read_value_at(key, location)
                    continue
                if location.path != path:
                    self._opened.close()
                    path = location.path
                    whole = table.locate(Location(path))
                    cursor = self._opened.enter_context(open_cursor(whole, *table.access))
                cursor.key = key
                cursor.seek(location.offset)
                yield key, read_value(cursor, location, table.text_dtype)

    def __iter__(self) -> "SequentialReader":
        return self

    def __next__(self) -> tuple[str, Any]:
        _require_open(self._closed)
        return next(self._entries)

    def close(self) -> None:
        """Close the files, as the end of a `with` block does.

        Examples
        --------
        >>> asrdata.kaldi.SequentialReader("ark:feats.ark").close()
        """
        self._closed = True
        self._opened.close()

    def __enter__(self) -> "SequentialReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RandomAccessReader(Mapping[str, Any]):
    """A Kaldi table as a read-only mapping, which threads and data-loader workers may share.

    An archive is indexed when it is opened. One that comes through a pipe is held in memory.

    Parameters
    ----------
    specifier : str or path
        ``ark:FILE`` or ``scp:FILE``. FILE may be ``-`` or a command, and a name that ends in .ark
        or .scp needs no prefix.
    mmap : bool, default False
        Give uncompressed arrays as views of the file. Writing to one never changes the file.
    allow_pipes : bool, default False
        Whether shell commands in the specifier, or in the files that it names, may run.
    text_dtype : dtype, default float32
        The type of the numbers in a text archive.

    Examples
    --------
    >>> reader = asrdata.kaldi.RandomAccessReader("scp:feats.scp", mmap=True)
    >>> reader["utt1"].shape
    (100, 80)
    >>> reader.close()
    """

    def __init__(
        self,
        specifier: PathLike,
        *,
        mmap: bool = False,
        allow_pipes: bool = False,
        text_dtype: DTypeLike = np.float32,
    ) -> None:
        self._table = table = _TableSource(specifier, mmap, allow_pipes, text_dtype)
        self._closed = False
        self._entries = self._index_archive(table.archive) if table.archive else table.script

    def _index_archive(self, archive: Location) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        offsets: dict[str, int] = {}
        with open_cursor(archive, *self._table.access) as cursor:
            for key in read_archive_keys(cursor):
                if (first := offsets.setdefault(key, cursor.position)) != cursor.position:
                    raise cursor.error(f"the key is also at byte {first}", "Remove one of them.")
                if cursor.size is None:
                    entries[key] = read_value(cursor, None, self._table.text_dtype)
                else:
                    entries[key] = Location(archive.path, cursor.position)
                    skip_value(cursor)
        return entries

    def __getitem__(self, key: str) -> Any:
        _require_open(self._closed)
        entry = self._entries[key]
        return self._table.read_value_at(key, entry) if isinstance(entry, Location) else entry

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def close(self) -> None:
        """Refuse further reading, as the end of a `with` block does."""
        self._closed = True

    def __enter__(self) -> "RandomAccessReader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _require_open(closed: bool) -> None:
    if closed:
        raise UsageError("The reader is closed. Read inside its `with` block.")
