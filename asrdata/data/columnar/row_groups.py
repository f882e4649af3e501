"""Reading single cells of Parquet, which can only be unpacked by whole row groups.

Each thread keeps the row group that it read last, so consecutive rows unpack it once. A group that
is unpacked again and again for a few rows, as in a shuffle, is copied to the cache. From there any
process reads a cell by itself.
"""

import os
import struct
import threading
import warnings
import weakref
from dataclasses import dataclass, field
from typing import NamedTuple

from isal import isal_zlib

from asrdata.data.cache import Cache, Entry
from asrdata.data.columnar.cells import Cell, describe_absent_cell
from asrdata.data.columnar.parquet_files import ParquetFile, open_parquet
from asrdata.errors import AsrDataWarning, Notice, RowError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile

# A copy starts with the place of each cell: its first byte, its size and its checksum.
_PLACE = struct.Struct("<QQI")

_SLOW_SHUFFLE = Notice(
    "slow_shuffled_reads",
    "Parquet is being read out of order, and the cache is off or too small for its audio, so whole "
    "row groups are unpacked for single rows. Raise ASRDATA_CACHE_GB, or use `convert --to shar`.",
)


class _Key(NamedTuple):
    path: str
    fingerprint: storage.Fingerprint
    column: str
    group: int


@dataclass
class _Usage:
    """What this process has done with one row group."""

    times_unpacked: int = 0
    cells_read: int = 0
    last_index: int | None = None  # A cell is opened for its header, and again for its samples.

    def is_scattered(self, rows: int) -> bool:
        """Tell whether it was unpacked repeatedly, each time for less than a quarter of its rows.

        Once is no sign: neighbouring threads share the groups in which their tasks meet.
        """
        return self.times_unpacked >= 2 and self.cells_read < self.times_unpacked * rows / 4


@dataclass
class _RowGroup:
    """The audio of a row group, which the first thread that wants it unpacks for all."""

    values: list[bytes | None] | None = None
    damage: str | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Reader:
    """The row groups that the threads of this process hold, and how they have been used."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._of_thread = threading.local()
        self._held: weakref.WeakValueDictionary[_Key, _RowGroup] = weakref.WeakValueDictionary()
        self._usages: dict[_Key, _Usage] = {}
        self._copied_bytes = 0
        self._has_warned = False

    def read_value(self, file: ParquetFile, cell: Cell, cache: Cache | None) -> bytes | None:
        key = _Key(file.path, file.fingerprint, cell.column, file.find_group(cell.row))
        rows = file.list_rows(key.group)
        index = cell.row - rows.start
        if cache and key not in self._held and (copy := _read_copy(_name_copy(cache, key), index)):
            return copy
        group, usage = self._hold(key)
        with group.lock:
            if group.values is None and group.damage is None:
                try:
                    group.values = file.read_audio(key.column, key.group)
                except BrokenFile as error:
                    group.damage = str(error)
                if group.values and usage.is_scattered(len(rows)):
                    self._copy_to_cache(key, group.values, cache)
                usage.times_unpacked += 1
            usage.cells_read += index != usage.last_index
            usage.last_index = index
        if group.values is None:
            raise RowError("undecodable_audio", f"cannot unpack {cell}: {group.damage}")
        return group.values[index]

    def _hold(self, key: _Key) -> tuple[_RowGroup, _Usage]:
        """Make a group this thread's. Its last one is freed, unless another thread holds that."""
        with self._lock:
            group = self._of_thread.group = self._held.setdefault(key, _RowGroup())
            return group, self._usages.setdefault(key, _Usage())

    def _copy_to_cache(self, key: _Key, values: list[bytes | None], cache: Cache | None) -> None:
        chunks = _encode_copy([value or b"" for value in values])
        size_bytes = sum(map(len, chunks))
        # Beyond the cache's size, each copy would only push out an earlier one.
        if cache and self._copied_bytes + size_bytes <= cache.max_bytes:
            self._copied_bytes += size_bytes
            if copy := _name_copy(cache, key).write(chunks, size_bytes):
                copy.close()
                return
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(_SLOW_SHUFFLE, AsrDataWarning, stacklevel=2)


_reader = _Reader()
os.register_at_fork(after_in_child=_reader.reset)  # Another thread may have held a lock.


def read_value(cell: Cell, cache: Cache | None) -> bytes | None:
    """Read the bytes in a cell of a Parquet file. A null gives None."""
    try:
        file = open_parquet(cell.file)
    except BrokenFile as error:
        raise RowError("undecodable_audio", f"cannot unpack {cell}: {error}") from error
    if cell.row >= file.first_rows[-1] or not file.embeds_audio(cell.column):
        raise describe_absent_cell(cell)
    return _reader.read_value(file, cell, cache)


def _name_copy(cache: Cache, key: _Key) -> Entry:
    return cache.name_entry("rows", key)


def _encode_copy(values: list[bytes]) -> list[bytes]:
    places, start = [], len(values) * _PLACE.size
    for value in values:
        places.append(_PLACE.pack(start, len(value), isal_zlib.crc32(value)))
        start += len(value)
    return [*places, *values]


def _read_copy(entry: Entry, index: int) -> bytes | None:
    """Read one cell of a group's copy. Any failure is a miss, as everywhere in the cache."""
    try:
        # `Entry.open` would read the whole file to check it, so each cell has its own checksum.
        with entry.path.open("rb") as copy:
            copy.seek(index * _PLACE.size)
            start, size, checksum = _PLACE.unpack(copy.read(_PLACE.size))
            if start + size > os.fstat(copy.fileno()).st_size:
                return None
            copy.seek(start)
            value = copy.read(size)
    except (OSError, struct.error):
        return None
    return value if isal_zlib.crc32(value) == checksum else None
