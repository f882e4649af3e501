"""The one place where the files that users name are opened, listed and examined.

Everything here works on local files. Remote storage can go behind these functions without a
change to their callers. Failures are `OSError`s, whose `strerror` gives the cause.
"""

import contextlib
import errno
import io
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

PathLike = str | os.PathLike[str]

_SPECIAL_FILES = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}

# These are called for every row, so no function is wrapped around them.
exists = os.path.exists
is_file = os.path.isfile
is_folder = os.path.isdir
exists_or_is_link = os.path.lexists
follow_links = os.path.realpath


class NotRegularFile(OSError):
    """A path names a folder, or a FIFO or device, which could block for ever once opened."""

    def __init__(self, path: PathLike, kind: str) -> None:
        super().__init__(errno.EINVAL, f"it is {kind}, not a regular file", os.fspath(path))
        self.kind = kind

    def __reduce__(self) -> tuple[type["NotRegularFile"], tuple[str, str]]:
        return NotRegularFile, (self.filename, self.kind)


class Fingerprint(NamedTuple):
    """What shows that a file has changed, without reading it."""

    size: int  # bytes
    modified_ns: int
    # These two also show an edit whose modification time was set back. They differ for a copy.
    changed_ns: int
    inode: int

    @property
    def size_and_time(self) -> tuple[int, int]:
        """The part that survives a rename, a change of permissions, and a copy that keeps times."""
        return self.size, self.modified_ns


def take_fingerprint(file: PathLike | int, *, any_kind: bool = False) -> Fingerprint:
    """Take the fingerprint of a regular file, given by its path or by an open descriptor.

    With `any_kind`, it may also be a folder or a special file.
    """
    status = os.stat(file)
    if not (any_kind or stat.S_ISREG(status.st_mode)):
        raise _refuse_special_file(str(file), status)
    return Fingerprint(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def check_regular_file(path: PathLike) -> None:
    """Refuse anything but a regular file. Call it before a library opens a path by itself."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise _refuse_special_file(path, status)


def is_special_file(path: PathLike) -> bool:
    """Tell whether a path names a FIFO, a socket or a device."""
    return exists(path) and not is_file(path) and not is_folder(path)


def open_unbuffered(path: PathLike) -> io.FileIO:
    """Open a regular file for reading, so that the stream and its descriptor share a position."""
    check_regular_file(path)
    return io.FileIO(path)


def open_stream(path: PathLike) -> io.FileIO:
    """Open a file that may also be a FIFO, for a caller who asks to read an archive as a stream."""
    return io.FileIO(path)


def open_file(path: PathLike) -> BinaryIO:
    """Open a regular file for reading bytes."""
    return io.BufferedReader(open_unbuffered(path))


def read_bytes(path: PathLike) -> bytes:
    """Read a whole regular file."""
    with open_unbuffered(path) as file:
        return file.readall()


def read_start(path: PathLike, size: int = 1024) -> bytes:
    """Read the first bytes of a file. What is missing or not a regular file has none."""
    if not is_file(path):
        return b""
    with open_file(path) as file:
        return file.read(size)


def list_folder(folder: PathLike) -> list[str]:
    """List the names in a folder, sorted."""
    return sorted(os.listdir(folder))


def walk_folder(
    folder: PathLike, on_error: Callable[[OSError], None]
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk a tree from the top, through links, as `os.walk` does."""
    return os.walk(folder, onerror=on_error, followlinks=True)


def find_matching(folder: PathLike, pattern: str) -> Iterator[Path]:
    """Yield the paths in a folder that match a glob pattern, in no fixed order."""
    return Path(folder).glob(pattern)


def locate_path(path: str, working_folder: str) -> str:
    """Return a path to what `path` meant in `working_folder`, which the process may have left.

    While it has not, this is the path as the user gave it, which messages then show.
    """
    with contextlib.suppress(FileNotFoundError):  # The present folder has been deleted.
        if os.getcwd() == working_folder:
            return path
    return os.path.join(working_folder, path)


def _refuse_special_file(path: PathLike, status: os.stat_result) -> NotRegularFile:
    return NotRegularFile(path, _SPECIAL_FILES.get(stat.S_IFMT(status.st_mode), "a device"))
