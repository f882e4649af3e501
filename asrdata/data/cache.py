"""A folder of files that only save time: the tables of large corpora, and copies of their rows.

An entry is named after a digest of all that it was made from, appears only when it is whole, and
ends in a checksum that is verified whenever it is opened. Any failure counts as a miss.
"""

import contextlib
import hashlib
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import platformdirs
from isal import isal_zlib

from asrdata import __version__
from asrdata.config.fields import check_number
from asrdata.errors import UsageError
from asrdata.runtime import progress

EntryKind = Literal["table", "rows"]
Buffer = bytes | memoryview

DEFAULT_GIGABYTES = 20
_OUR_FILE = re.compile(r"asrdata-[0-9a-f]{32}\.(table|rows)(\.lock|\.[0-9a-f]{16}\.partial)?")
_READ_BYTES = 1 << 20
_PATIENCE_SECONDS = 600  # for another process that is making the same entry
_ABANDONED_SECONDS = 3600  # A partial file that has not grown for so long has lost its writer.


@dataclass(frozen=True)
class CachedFile:
    path: Path
    size_bytes: int
    last_used: float  # seconds since 1970

    @property
    def is_entry(self) -> bool:
        """Whether it is finished, and neither a lock nor a file that is being written."""
        return self.path.suffix in (".table", ".rows")


@dataclass(frozen=True)
class Cache:
    folder: Path
    max_bytes: int
    is_chosen: bool = False  # The caller named the folder, and so vouches that it has room.

    def name_entry(self, kind: EntryKind, made_from: object) -> "Entry":
        """Name the entry for these inputs, whose `repr` must show every difference that matters."""
        digest = hashlib.sha256(ascii((__version__, made_from)).encode()).hexdigest()[:32]
        return Entry(self, self.folder / f"asrdata-{digest}.{kind}")

    def list_files(self) -> list[CachedFile]:
        """List the files that we wrote, the least recently used first."""
        files = []
        with contextlib.suppress(OSError):
            for name in filter(_OUR_FILE.fullmatch, os.listdir(self.folder)):
                with contextlib.suppress(FileNotFoundError):  # Another process has removed it.
                    status = (self.folder / name).lstat()
                    last_used = max(status.st_atime, status.st_mtime)
                    files.append(CachedFile(self.folder / name, status.st_size, last_used))
        return sorted(files, key=lambda file: file.last_used)

    def make_room(self, size_bytes: int) -> None:
        """Remove the least recently used entries until this many more bytes fit."""
        files = self.list_files()
        excess = sum(file.size_bytes for file in files) + size_bytes - self.max_bytes
        for file in files:
            is_abandoned = not file.is_entry and time.time() - file.last_used > _ABANDONED_SECONDS
            if is_abandoned or (file.is_entry and excess > 0):
                file.path.unlink(missing_ok=True)
                excess -= file.size_bytes


def find_cache(folder: str | os.PathLike[str] | None = None) -> Cache:
    """Find the cache in `folder`, or else in ASRDATA_CACHE_DIR or the user's cache folder."""
    setting = os.environ.get("ASRDATA_CACHE_GB") or DEFAULT_GIGABYTES
    try:
        gigabytes = float(setting)
    except ValueError:
        raise UsageError(f"ASRDATA_CACHE_GB must be a number, not {setting!r}.") from None
    check_number("ASRDATA_CACHE_GB", gigabytes, minimum=0)
    place = folder or os.environ.get("ASRDATA_CACHE_DIR") or platformdirs.user_cache_dir("asrdata")
    path = Path(os.path.abspath(os.path.expanduser(place)))
    return Cache(path, int(gigabytes * 1e9), is_chosen=bool(folder))


def choose_cache(is_on: object, folder: str | os.PathLike[str] | None = None) -> Cache | None:
    """Follow the keywords `cache` and `cache_dir`. The cache is on unless it is turned off."""
    if is_on is not None and not isinstance(is_on, bool):
        raise UsageError(f"cache must be True or False, not {is_on!r}.")
    return None if is_on is False else find_cache(folder)


@dataclass(frozen=True)
class Entry:
    """The place of one file in the cache. The file may not exist yet."""

    cache: Cache
    path: Path

    def open(self) -> BinaryIO | None:
        """Open the file if it is there and intact. Its content is followed by one line of ours."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            file = stack.enter_context(self.path.open("rb", buffering=0))
            status = os.fstat(file.fileno())
            if self._is_intact(file, status.st_size):
                with contextlib.suppress(OSError):  # A read-only cache still serves.
                    os.utime(self.path, ns=(time.time_ns(), status.st_mtime_ns))
                stack.pop_all()
                return file
        return None

    def write(self, chunks: Iterable[Buffer], size_bytes: int) -> BinaryIO | None:
        """Publish these bytes and return the open file, or None if they cannot be kept."""
        size_bytes += len(self._make_seal(0))
        if size_bytes > self.cache.max_bytes and not self.cache.is_chosen:
            return None
        partial = self.path.with_name(f"{self.path.name}.{secrets.token_hex(8)}.partial")
        try:
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                self.cache.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                self.cache.make_room(size_bytes)
                file = stack.enter_context(open(partial, "x+b", opener=open_privately))
                checksum = 0
                for chunk in chunks:
                    file.write(chunk)
                    checksum = isal_zlib.crc32(chunk, checksum)
                file.write(self._make_seal(checksum))
                file.flush()
                if published := self.open():  # Another rank was first, and may have mapped it.
                    return published
                partial.replace(self.path)
                stack.pop_all()
                return file
            return None
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    @contextlib.contextmanager
    def take_turn(self) -> Iterator[None]:
        """Keep others from making this entry meanwhile, or first wait for the one who is at it.

        Those who have waited go on together, so if the entry could not be kept, they do not make
        it one after the other.
        """
        import filelock  # It is slow to import, and a hit does not need it.

        lock_file = self.path.with_name(f"{self.path.name}.lock")
        lock = filelock.FileLock(lock_file, thread_local=False)

        def release() -> None:
            if lock.is_locked:
                with contextlib.suppress(OSError):
                    lock_file.unlink()
                lock.release()

        try:
            # The folder may be read-only, and some cluster file systems have no locks.
            with contextlib.suppress(OSError, NotImplementedError):
                self.cache.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                try:
                    lock.acquire(timeout=0)
                except filelock.Timeout:
                    progress.note("Another process is reading the same rows. Waiting for it.")
                    lock.acquire(timeout=_PATIENCE_SECONDS)
                    release()
            yield
        finally:
            release()

    def _is_intact(self, file: BinaryIO, size_bytes: int) -> bool:
        remaining, checksum = size_bytes - len(self._make_seal(0)), 0
        # Reading, unlike mapping, leaves none of the file in this process's memory.
        while remaining > 0 and (chunk := file.read(min(remaining, _READ_BYTES))):
            checksum = isal_zlib.crc32(chunk, checksum)
            remaining -= len(chunk)
        return file.read() == self._make_seal(checksum)

    def _make_seal(self, checksum: int) -> bytes:
        return f"{self.path.name} {checksum:08x}\n".encode()


def open_privately(path: str, flags: int) -> int:
    """Create a file that only its owner may read, since it holds ids or transcripts."""
    return os.open(path, flags, 0o600)
