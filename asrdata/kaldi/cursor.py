"""Reading bytes with a known position, so that every error can say where it happened."""

import mmap
import re
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asrdata.errors import AsrDataError

Array = NDArray[Any]
CUT_SHORT = "It is cut short or damaged: write or copy it again."
DAMAGED = "It is damaged, or the offset is wrong: write it again, with its scp."

_READ_AHEAD_BYTES = 1024  # Enough for a key and a header. Bulk data bypass the buffer.
_STREAM_STEP_BYTES = 1 << 20


class Stream(Protocol):
    def readinto(self, buffer: memoryview, /) -> int | None: ...
    def seek(self, offset: int, /) -> int: ...


class Cursor:
    """A position in a file or a pipe. A size is believed only as far as bytes back it up."""

    def __init__(
        self, stream: Stream, name: str, size: int | None = None, mapping: mmap.mmap | None = None
    ) -> None:
        self.name = name
        self.size = size  # None for a pipe
        self.position = 0
        self.key: str | None = None  # of the entry being read
        self._stream = stream
        self._mapping = mapping
        self._buffer = b""
        self._used = 0  # bytes of the buffer that lie before `position`

    def error(self, cause: str, advice: str = DAMAGED, *, at: int | None = None) -> AsrDataError:
        """Make an error that names the file, the key and the byte offset."""
        key = "" if self.key is None else f", key {self.key[:200]!r}"
        offset = self.position if at is None else at
        return AsrDataError(f"{self.name}{key}, byte {offset}: {cause}. {advice}")

    def make_mismatch_error(self, expected: str) -> AsrDataError:
        """Make the error for bytes that are not what should come next."""
        if found := self.peek(16):
            return self.error(f"expected {expected}, but found {found!r}")
        return self.error(f"the data end before {expected}", CUT_SHORT)

    def peek(self, count: int) -> bytes:
        """Return the next bytes without moving. There are fewer only at the end."""
        while len(self._buffer) - self._used < count and self._read_ahead():
            pass
        return self._buffer[self._used : self._used + count]

    def accept(self, expected: bytes) -> bool:
        """Move past these bytes if they come next."""
        if found := self.peek(len(expected)) == expected:
            self._advance(len(expected))
        return found

    def take(self, count: int, what: str) -> bytes:
        """Read exactly `count` bytes. `what` names them in an error."""
        self.require(count, what)
        content = self.peek(count)
        if len(content) < count:
            raise self._make_shortage_error(what, count, len(content))
        self._advance(count)
        return content

    def take_until(self, stop: re.Pattern[bytes]) -> bytes:
        """Read up to the first byte that `stop` matches, or else to the end."""
        searched = 0
        while not (found := stop.search(self._buffer, self._used + searched)):
            searched = len(self._buffer) - self._used
            if not self._read_ahead():
                break
        content = self._buffer[self._used : found.start() if found else None]
        self._advance(len(content))
        return content

    def take_rest(self) -> bytes:
        while self._read_ahead():
            pass
        return self.take(len(self._buffer) - self._used, "the rest")

    def array(self, dtype: DTypeLike, count: int, what: str) -> Array:
        """Read a writable array that outlives the cursor: a view of the memory map, if any."""
        size, start = count * np.dtype(dtype).itemsize, self.position
        self.require(size, what)
        if self._mapping is not None:
            self.seek(start + size)
            return np.frombuffer(self._mapping, dtype, count, start)
        ahead = self._buffer[self._used : self._used + size]
        # A pipe has no size to check against, so memory grows only with what has arrived.
        room = size if self.size is not None else min(size, len(ahead) + _STREAM_STEP_BYTES)
        content, filled = np.empty(room, np.uint8), len(ahead)
        content.data[:filled] = ahead
        while filled < size:
            if filled == len(content):
                content = np.concatenate([content, np.empty(min(filled, size - filled), np.uint8)])
            if not (arrived := self._read_into(content.data[filled:])):
                raise self._make_shortage_error(what, size, filled)
            filled += arrived
        self._used += len(ahead)
        self.position += size
        return content.view(dtype)

    def skip(self, count: int, what: str) -> None:
        self.require(count, what)
        if self.size is None:
            self.array(np.uint8, count, what)
        else:
            self.seek(self.position + count)

    def seek(self, position: int) -> None:
        if self.size is None:
            raise self.error("a stream has no offsets", "Save it to a file first.", at=position)
        if position > self.size:
            raise self.error(f"the file has only {self.size:,} bytes", CUT_SHORT, at=position)
        if 0 <= position - self.position <= len(self._buffer) - self._used:
            self._advance(position - self.position)
        else:
            self._stream.seek(position)
            self.position, self._buffer, self._used = position, b"", 0

    def require(self, count: int, what: str) -> None:
        """Refuse a size that the file cannot hold."""
        if count < 0:
            raise self.error(f"{what} has a negative size")
        if self.size is not None and count > self.size - self.position:
            raise self._make_shortage_error(what, count, self.size - self.position)

    def _make_shortage_error(self, what: str, needed: int, left: int) -> AsrDataError:
        return self.error(f"{what} needs {needed:,} bytes, but {left:,} are left", CUT_SHORT)

    def _advance(self, count: int) -> None:
        self._used += count
        self.position += count

    def _read_ahead(self) -> bool:
        unused = self._buffer[self._used :]
        # Doubling keeps the reading of long text linear.
        more = memoryview(bytearray(max(len(unused), _READ_AHEAD_BYTES)))
        arrived = self._read_into(more)
        self._buffer, self._used = unused + more[:arrived], 0
        return arrived > 0

    def _read_into(self, target: memoryview) -> int:
        try:
            return self._stream.readinto(target) or 0
        except OSError as error:
            raise self.error(str(error.strerror or error), "Check the source.") from error
