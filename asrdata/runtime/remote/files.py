"""Remote files that can be read and sought as local ones, with few requests.

Bytes come in blocks, of which a process keeps the most recent. A read on its own, as of a header,
fetches only its blocks. Reads that follow each other through a file fetch ever more ahead, also
when each opens the file anew, as those of a tar's members do.
"""

import errno
import io
import math
import os
import posixpath
import threading
import time
from collections import OrderedDict, deque
from dataclasses import dataclass, field
from typing import Any

from asrdata.runtime.remote import clients, requests
from asrdata.runtime.remote.requests import FileChanged, Status, describe_change

BLOCK_BYTES = 1 << 14
KEPT_BYTES = 128 << 20
# A request takes about as long as receiving this much, so a shorter gap is not worth skipping.
_NEAR_BYTES = 1 << 20
_MOST_AHEAD_BYTES = 16 << 20
_STATUS_SECONDS = 300  # how long a file is taken to be unchanged
_KEPT_FILES = 4096
_KEPT_RUNS = 16  # in one file, since each thread may be at a place of its own


@dataclass(eq=False)
class _Run:
    """Requests that have followed each other through a file."""

    start: int
    stop: int
    requests: int = 0


@dataclass
class _Known:
    """What this process knows of one version of a file."""

    status: Status
    asked_at: float
    blocks: dict[int, bytes] = field(default_factory=dict)  # by their number
    runs: deque[_Run] = field(default_factory=lambda: deque(maxlen=_KEPT_RUNS))
    # Two threads that need the same bytes do not both fetch them.
    fetching: threading.Lock = field(default_factory=threading.Lock)

    def plan_request(self, start: int, stop: int) -> tuple[int, int]:
        """Choose the whole blocks that are worth fetching, for a read whose first is missing."""
        behind = [run for run in self.runs if 0 <= start - run.stop < _NEAR_BYTES]
        if behind:
            run = max(behind, key=lambda run: run.stop)
            self.runs.remove(run)
        else:
            run = _Run(start, start)
        self.runs.append(run)
        lowest = first = last = start // BLOCK_BYTES
        # Two requests may be for the start and the end of a file. A third shows a sequence.
        if run.requests >= 2:
            stop = max(stop, start + min(4 * (start - run.start), _MOST_AHEAD_BYTES))
            lowest = run.stop // BLOCK_BYTES
        # The request reaches both ways from its first block, but not into what is here already.
        highest = (stop - 1) // BLOCK_BYTES
        while first > lowest and first - 1 not in self.blocks:
            first -= 1
        while last < highest and last + 1 not in self.blocks:
            last += 1
        run.stop = (last + 1) * BLOCK_BYTES
        run.requests += 1
        return first * BLOCK_BYTES, run.stop


class _Memory:
    """The files and blocks that were used last."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._files: OrderedDict[str, _Known] = OrderedDict()
        self._blocks: deque[tuple[_Known, int]] = deque()

    def clear(self) -> None:
        with self._lock:
            for known, _ in self._blocks:
                known.blocks.clear()
            self._blocks.clear()
            self._files.clear()

    def find_file(self, name: str) -> _Known | None:
        with self._lock:
            if name in self._files:
                self._files.move_to_end(name)
            return self._files.get(name)

    def keep_file(self, name: str, status: Status) -> _Known:
        with self._lock:
            known = self._files.get(name)
            if known is None or not known.status.matches(status):
                known = self._files[name] = _Known(status, 0.0)
            known.asked_at = time.monotonic()
            if len(self._files) > _KEPT_FILES:
                self._files.popitem(last=False)
            return known

    def keep_bytes(self, known: _Known, start: int, content: bytes) -> None:
        with self._lock:
            for offset in range(0, len(content), BLOCK_BYTES):
                number = (start + offset) // BLOCK_BYTES
                if number not in known.blocks:
                    known.blocks[number] = content[offset : offset + BLOCK_BYTES]
                    self._blocks.append((known, number))
                if len(self._blocks) * BLOCK_BYTES > KEPT_BYTES:
                    oldest, oldest_number = self._blocks.popleft()
                    del oldest.blocks[oldest_number]


_memory = _Memory()


def forget_files() -> None:
    """Drop all that is known of remote files, so that a new call sees them as they are now."""
    _memory.clear()
    clients.forget_listings()


def find_status(name: str) -> Status:
    """Give the kind, size and version of what a URL leads to."""
    return _look_up(name).status


def _look_up(name: str) -> _Known:
    requests.check_openable(name)
    known = _memory.find_file(name)
    if known and time.monotonic() - known.asked_at < _STATUS_SECONDS:
        return known
    parent = _memory.find_file(posixpath.dirname(name))
    if parent and not parent.status.is_folder:  # Asked, a server may refuse instead of saying no.
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
    status = requests.request_status(name)
    if status.is_folder or status.size is not None:
        return _memory.keep_file(name, status)
    content = requests.request_content(name)  # There is no other way to learn its size.
    known = _memory.keep_file(name, status._replace(size=len(content)))
    _memory.keep_bytes(known, 0, content)
    return known


class RemoteFile(io.RawIOBase):
    """A file behind a URL. It holds no connection, and has no descriptor."""

    def __init__(self, name: str) -> None:
        self.name = self._url = name
        self._known = _look_up(name)
        self.size = self._known.status.size or 0
        self._position = 0
        self._whole: bytes | None = None  # from a server that sends no ranges

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self.size if size is None or size < 0 else self._position + size
        content = self.read_range(self._position, stop)
        self._position += len(content)
        return content

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        content = self.read(len(target))
        target[: len(content)] = content
        return len(content)

    def read_range(self, start: int, stop: int) -> bytes:
        """Read from `start` up to `stop`, or to the end of the file if that comes first."""
        stop = min(stop, self.size)
        parts = []
        while start < stop:
            part_start, part = self._find_bytes(start, stop)
            parts.append(part[start - part_start : stop - part_start])
            start = part_start + len(part)
        return b"".join(parts)

    def _find_bytes(self, start: int, stop: int) -> tuple[int, bytes]:
        """Give some bytes that include the one at `start`, with their place in the file."""
        if self._whole is not None:
            return 0, self._whole
        number = start // BLOCK_BYTES
        block = self._known.blocks.get(number)
        if block is None:
            self._renew_status()
            with self._known.fetching:
                block = self._known.blocks.get(number)
                if block is None:
                    return self._fetch(number * BLOCK_BYTES, stop)
        return number * BLOCK_BYTES, block

    def _renew_status(self) -> None:
        """Notice a replaced file during a long read, also if its server ignores the ETag."""
        known = _look_up(self._url)
        if not known.status.matches(self._known.status):
            raise describe_change(self._url)
        self._known = known

    def _fetch(self, start: int, needed_stop: int) -> tuple[int, bytes]:
        known = self._known
        start, stop = known.plan_request(start, needed_stop)
        stop = min(stop, self.size)
        try:
            content = requests.request_range(self._url, start, stop, known.status.etag)
        except FileChanged:
            known.asked_at = -math.inf  # Whoever opens it next gets the new file.
            raise
        if len(content) == self.size and len(content) != stop - start:
            start, self._whole = 0, content
        elif len(content) != stop - start:
            raise describe_change(self._url)
        _memory.keep_bytes(known, start, content)
        return start, content


def _reset_after_fork() -> None:
    global _memory
    _memory = _Memory()  # Another thread of the parent may have held its locks.


os.register_at_fork(after_in_child=_reset_after_fork)
