"""The one place where the files that users name are opened, listed and examined.

A path may be a URL, which `runtime/remote` reads. Failures are `OSError`s, whose `strerror` gives
the cause. Only a server that does not answer, or refuses us, is a `SourceUnavailable` instead.
"""

import contextlib
import errno
import fnmatch
import glob as local_glob
import io
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from asrdata.runtime.remote import files as remote_files
from asrdata.runtime.remote import requests
from asrdata.runtime.remote.requests import SourceUnavailable as SourceUnavailable
from asrdata.runtime.remote.urls import hide_credentials, split_url
from asrdata.runtime.remote.urls import is_url as is_url

PathLike = str | os.PathLike[str]

_SPECIAL_FILES = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a FIFO", stat.S_IFSOCK: "a socket"}

exists_or_is_link = os.path.lexists  # for outputs, which are local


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


def exists(path: PathLike) -> bool:
    """Tell whether a path leads to anything."""
    return _find_remote_kind(str(path)) is not None if is_url(path) else os.path.exists(path)


def is_file(path: PathLike) -> bool:
    """Tell whether a path leads to a regular file."""
    return _find_remote_kind(str(path)) == "file" if is_url(path) else os.path.isfile(path)


def is_folder(path: PathLike) -> bool:
    """Tell whether a path leads to a folder."""
    return _find_remote_kind(str(path)) == "folder" if is_url(path) else os.path.isdir(path)


def follow_links(path: PathLike) -> str:
    """Give the real path of a file. That of a URL is the URL."""
    return str(path) if is_url(path) else os.path.realpath(path)


def make_absolute(path: PathLike) -> str:
    """Make a local path absolute. A URL already is, and only has its credentials hidden."""
    return hide_credentials(str(path)) if is_url(path) else os.path.abspath(path)


def take_fingerprint(file: PathLike | int, *, any_kind: bool = False) -> Fingerprint:
    """Take the fingerprint of a regular file, given by its path or by an open descriptor.

    With `any_kind`, it may also be a folder or a special file.
    """
    if is_url(file):
        return _take_remote_fingerprint(str(file), any_kind=any_kind)
    status = os.stat(file)
    if not (any_kind or stat.S_ISREG(status.st_mode)):
        raise _refuse_special_file(str(file), status)
    return Fingerprint(status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


def check_regular_file(path: PathLike) -> None:
    """Refuse anything but a regular file. Call it before a library opens a path by itself."""
    if is_url(path):
        take_fingerprint(path)
    elif not stat.S_ISREG((status := os.stat(path)).st_mode):
        raise _refuse_special_file(path, status)


def is_special_file(path: PathLike) -> bool:
    """Tell whether a path names a FIFO, a socket or a device."""
    return exists(path) and not is_file(path) and not is_folder(path)


def open_unbuffered(path: PathLike) -> io.FileIO | remote_files.RemoteFile:
    """Open a regular file for reading, so that the stream and its descriptor share a position.

    The stream of a URL has no descriptor.
    """
    check_regular_file(path)
    return remote_files.RemoteFile(str(path)) if is_url(path) else io.FileIO(path)


def open_descriptor(path: str) -> tuple[int, int]:
    """Open a local regular file at the least cost. Returns a descriptor to close, and the size."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise _refuse_special_file(path, status)
    return os.open(path, os.O_RDONLY), status.st_size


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
    return sorted(requests.request_names(str(folder)) if is_url(folder) else os.listdir(folder))


def walk_folder(
    folder: PathLike, on_error: Callable[[OSError], None]
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk a tree from the top, through links, as `os.walk` does."""
    if is_url(folder):
        return _walk_remote_folder(str(folder))
    return os.walk(folder, onerror=on_error, followlinks=True)


def find_matching(folder: PathLike, pattern: str) -> Iterator[Path]:
    """Yield the paths in a folder that match a glob pattern, in no fixed order."""
    return Path(folder).glob(pattern)


def glob(pattern: str) -> list[str]:
    """List the paths that match a pattern with `*`, `?`, `[ab]` or `**`, sorted."""
    if not is_url(pattern):
        return sorted(local_glob.glob(pattern, recursive=True))
    pattern = hide_credentials(pattern)
    path = split_url(pattern).path
    parts = [part for part in path.split("/") if part]
    return sorted(set(_match_remote_paths(pattern.removesuffix(path), parts)))


def locate_path(path: str, working_folder: str) -> str:
    """Return a path to what `path` meant in `working_folder`, which the process may have left.

    While it has not, this is the path as the user gave it, which messages then show.
    """
    if is_url(path):
        return path
    with contextlib.suppress(FileNotFoundError):  # The present folder has been deleted.
        if os.getcwd() == working_folder:
            return path
    return os.path.join(working_folder, path)


def _refuse_special_file(path: PathLike, status: os.stat_result) -> NotRegularFile:
    return NotRegularFile(path, _SPECIAL_FILES.get(stat.S_IFMT(status.st_mode), "a device"))


def _find_remote_kind(url: str) -> str | None:
    try:
        return "folder" if remote_files.find_status(url).is_folder else "file"
    except OSError:
        return None


def _take_remote_fingerprint(url: str, *, any_kind: bool) -> Fingerprint:
    status = remote_files.find_status(url)
    if status.is_folder and not any_kind:
        raise NotRegularFile(url, "a folder")
    return Fingerprint(status.size or 0, status.version, 0, status.nonce)


def _walk_remote_folder(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    names = requests.request_names(folder)
    folders = sorted(name for name, is_folder in names.items() if is_folder)
    yield folder, folders, sorted(names.keys() - folders)
    for name in folders:  # As with `os.walk`, the caller may have removed some.
        yield from _walk_remote_folder(os.path.join(folder, name))


def _match_remote_paths(folder: str, parts: list[str]) -> Iterator[str]:
    """Yield the URLs below a folder that match the remaining parts of a pattern."""
    if not any(map(local_glob.has_magic, parts)):
        yield from filter(exists, [os.path.join(folder, *parts)])
        return
    first, *rest = parts
    if not local_glob.has_magic(first):
        yield from _match_remote_paths(os.path.join(folder, first), rest)
        return
    if first == "**":
        yield from _match_remote_paths(folder, rest or ["*"])
        rest = parts
    try:
        names = requests.request_names(folder)
    except requests.NotOpened:
        raise
    except FileNotFoundError:
        return
    for name in fnmatch.filter(names, first):
        if name.startswith(".") and not first.startswith("."):
            continue
        if not rest:
            yield os.path.join(folder, name)
        elif names[name]:
            yield from _match_remote_paths(os.path.join(folder, name), rest)
