"""The text of a source: its rows as JSON lines, in which a row is found by its position.

A position counts lines of the text from 0. The text of plain JSON lines is the file itself, and
that of gzip or UTF-16 is the file unpacked. Any other format has a line for each of its records.
"""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, BinaryIO

import msgspec
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from asrdata.data.cache import Entry
from asrdata.data.formats.interface import Records
from asrdata.data.ledger import Ledger
from asrdata.data.reading import read_records
from asrdata.data.table.columns import TextBlock
from asrdata.data.utterance import Source, locate_source
from asrdata.errors import AsrDataError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import (
    CHUNK_BYTES,
    MAX_LINE_BYTES,
    BrokenFile,
    Text,
    split_into_lines,
)

_MARK_BYTES = 4096  # To fetch one row, about this much is read.


@contextlib.contextmanager
def open_json_lines(source: Source) -> Iterator[Text | None]:
    """Open a source if it is JSON lines. Damage at its start is left for its format to report."""
    with contextlib.ExitStack() as stack:
        try:
            text = stack.enter_context(source.format.open_json_lines(source))
        except BrokenFile:
            text = None
        yield text


def read_text_blocks(source: Source) -> Iterator[bytes]:
    """Read the text of a source from its start, in blocks that lack their last line break."""
    with open_json_lines(source) as text:
        if text:
            yield from split_into_lines(text.chunks)
        else:
            blocks = read_records(source, Ledger(skip_bad=True))
            yield from map(encode_records, filter(None, blocks))


def read_byte_range(source: Source, start: int, stop: int | None) -> Iterator[bytes]:
    """Read the lines of plain JSON lines that end within these bytes, in blocks as above.

    Both bounds are multiples of CHUNK_BYTES, so the blocks are those of the whole file.
    """

    def read_chunks() -> Iterator[bytes]:
        try:
            with storage.open_file(locate_source(source)) as file:
                yield _read_start_of_line(file, start)
                position = file.seek(start)
                while position != stop and (chunk := file.read(CHUNK_BYTES)):
                    position += len(chunk)
                    yield chunk
        except OSError as error:
            message = f"the file is cut short or damaged ({error})"
            raise BrokenFile("unreadable_file", message) from error

    return split_into_lines(read_chunks(), keeps_last_line=stop is None)


def _read_start_of_line(file: BinaryIO, position: int) -> bytes:
    """Read back to the line break before a position, or until the line is known to be too long."""
    start_of_line = b""
    while position and len(start_of_line) <= MAX_LINE_BYTES:
        position = file.seek(position - CHUNK_BYTES)
        _, line_break, rest = file.read(CHUNK_BYTES).rpartition(b"\n")
        start_of_line = rest + start_of_line
        if line_break:
            break
    return start_of_line


def encode_records(records: Records) -> bytes:
    """Write one line for each record. That of an unreadable record is empty."""
    encode = msgspec.json.encode
    return b"\n".join([encode(row) if type(row) is dict else b"" for _, row in records])


def find_line_ends(text: bytes) -> NDArray[np.int64]:
    return np.append(np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")), len(text))


def measure_text(text: bytes, line_ends: NDArray[np.int64], *, is_in_file: bool) -> TextBlock:
    """Count a block's lines, and mark the first that starts in each stretch of its bytes."""
    starts = np.append(0, line_ends[:-1] + 1)
    marked = np.flatnonzero(np.diff(starts // _MARK_BYTES, prepend=-1))
    checksum = None if is_in_file else isal_zlib.crc32(text)
    return TextBlock(len(line_ends), len(text) + 1, marked, starts[marked], checksum)


class TextCopy:
    """A file with the text of the sources in which one cannot seek.

    It stays open, so it survives being evicted from the cache. Copies of a sampler share this very
    object, and another process opens the file by its path.
    """

    def __init__(self, path: str, file: BinaryIO) -> None:
        self.path, self._file = path, file
        self._stamp = _take_stamp(file)
        weakref.finalize(self, file.close)
        _OPEN_COPIES[path, self._stamp] = self

    @classmethod
    def write(
        cls, make_chunks: Callable[[], Iterable[bytes]], size_bytes: int, entry: Entry | None
    ) -> "TextCopy":
        """Find or make the copy in the cache, or else write a temporary one."""
        file = entry.open() if entry else None
        if entry and not file:
            with entry.take_turn():
                file = entry.open() or entry.write(make_chunks(), size_bytes)
        return cls(str(entry.path), file) if entry and file else cls.write_temporary(make_chunks())

    @classmethod
    def write_temporary(
        cls, chunks: Iterable[bytes], folder: str | os.PathLike[str] | None = None
    ) -> "TextCopy":
        """Write a file that is removed with the last of its users in this process."""
        place = os.path.abspath(folder or tempfile.gettempdir())
        with contextlib.ExitStack() as undo:
            with _explain_failure(place):
                os.makedirs(place, exist_ok=True)
                descriptor, path = tempfile.mkstemp(".jsonl", "asrdata-", place)
            undo.callback(os.unlink, path)
            undo.callback(os.close, descriptor)
            for chunk in chunks:  # An error in making a chunk is not a failure to write.
                with _explain_failure(place), open(descriptor, "ab", closefd=False) as file:
                    file.write(chunk)
            undo.pop_all()
        copy = cls(path, open(descriptor, "rb", buffering=0))  # noqa: SIM115
        weakref.finalize(copy, _remove_temporary, path, os.getpid())
        return copy

    def is_unchanged(self) -> bool:
        try:
            return _take_stamp(self._file) == self._stamp
        except OSError:  # On NFS, another machine has removed it.
            return False

    def fileno(self) -> int:
        return self._file.fileno()

    def __reduce__(self) -> tuple[Any, ...]:
        return _find_copy, (self.path, self._stamp)


_OPEN_COPIES: weakref.WeakValueDictionary[Any, TextCopy] = weakref.WeakValueDictionary()


def _find_copy(path: str, stamp: tuple[int, int]) -> TextCopy | None:
    """Find the copy that a pickle refers to. Returns None if it is no longer there."""
    if copy := _OPEN_COPIES.get((path, stamp)):
        return copy
    with contextlib.suppress(OSError):
        copy = TextCopy(path, open(path, "rb", buffering=0))  # noqa: SIM115
    return copy if copy and copy._stamp == stamp else None


def _take_stamp(file: BinaryIO) -> tuple[int, int]:
    return storage.take_fingerprint(file.fileno()).size_and_time


@contextlib.contextmanager
def _explain_failure(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AsrDataError(
            f"Cannot copy the rows into {folder}: {error.strerror}. "
            "Give a cache_dir with room for them."
        ) from error


def _remove_temporary(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must leave it to the parent.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
