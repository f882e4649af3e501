"""Publishing outputs: whole or not at all, one run at a time, and over no file but our own."""

import contextlib
import errno
import functools
import os
import re
import secrets
import signal
import socket
import stat
import threading
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from isal import igzip
from numpy.typing import NDArray

from asrdata.errors import AsrDataError, UsageError
from asrdata.runtime.storage import PathLike, read_start

# Tells from its content whether an existing file is one that the command writes.
IsOurs = Callable[[Path], bool]

_FOLDER_LOCK = ".asrdata-lock"
_JOURNAL = ".asrdata-publishing"
_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_KEPT_CHARACTERS = 50  # of an output's name, in the names of its hidden files
_STAGED_NAME = re.compile(
    r"\.(?P<name>.+)\.(?P<host>[0-9a-f]{8})-(?P<pid>\d{1,9})-[0-9a-f]{8}\.partial", re.DOTALL
)
_EDITED_AFTER_SECONDS = 300
_ROW_DATA_SUFFIXES = (".tar", ".ark", ".lca", ".npy")
_DOCUMENT_START = re.compile(rb'\s*(\{"|\{\s+"|<!doctype html>|\xef\xbb\xbf\w+,\w+,)')


class Outputs:
    """Files written under hidden names, which take their real names together at the end.

    A command first claims each of its outputs, which locks it. A file that the user named may
    replace anything but an input. A file whose name we chose may replace only one of our own.
    """

    def __init__(self, inputs: Iterable[PathLike], row_files: Iterable[PathLike]) -> None:
        self._working_folder = os.getcwd()  # A user's training step may change it.
        self._inputs = _FileSet(map(self.absolute, inputs))
        self._row_files = _FileSet(row_files)
        self._claimed_files: dict[Path, IsOurs | None] = {}
        self._claimed_folders: dict[Path, IsOurs] = {}
        self._journaled: set[bytes] = set()
        self._locks = contextlib.ExitStack()
        self._locked: set[Path] = set()
        self._staged: dict[Path, tuple[PathLike, Path]] = {}  # by real path: name, hidden file
        self._adopted: list[tuple[Path, Path]] = []
        self._outdated: list[Path] = []
        self._leftovers: dict[Path, dict[str, list[Path]]] = {}  # of each folder that we write in
        self._new_folders: list[Path] = []

    def absolute(self, path: PathLike) -> Path:
        """The path as seen from the working directory in which the command began."""
        return Path(self._working_folder, path)

    def claim_file(self, path: PathLike | None, is_ours: IsOurs | None = None) -> None:
        """Lock and check a file, unless it is None. Give `is_ours` if the user did not name it."""
        if path is None:
            return
        self._claimed_files[self.absolute(path)] = is_ours
        final = self.check(path)
        checksum = zlib.crc32(os.fsencode(final.name))
        self._lock(final.with_name(f".{final.name[:_KEPT_CHARACTERS]}.{checksum:08x}.lock"), path)

    def claim_folder(self, folder: PathLike, is_ours: IsOurs) -> None:
        """Lock a folder in which we choose the names of the files."""
        place = self.absolute(folder)
        self._lock(Path(os.path.realpath(place), _FOLDER_LOCK), folder)
        self._claimed_folders[place] = is_ours
        with contextlib.suppress(FileNotFoundError):
            self._journaled.update((place / _JOURNAL).read_bytes().split(b"\0"))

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
            raise _input_error(path)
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
            raise _input_error(path)
        return final

    def owns(self, path: PathLike) -> bool:
        """Whether an earlier run wrote this file of a claimed folder. We never write links."""
        place = self.absolute(path)
        is_ours = self._find_recognizer(place)
        if is_ours is None or place.is_symlink() or not place.is_file():
            return False
        if self._journaled and _journal_entry(place.name, place) in self._journaled:
            return True
        try:
            return is_ours(place)
        except Exception:  # Another's file can fail to parse in any way.
            return False

    def stage(self, path: PathLike) -> Path:
        """Return the hidden file that takes the content of `path` for now."""
        final = self.check(path)
        if final in self._staged:
            raise UsageError(f"Two outputs would both be written to {path}.")
        self._enter_folder(final.parent, path)
        if self._is_claimed(path) and len(final.name) < _KEPT_CHARACTERS:
            # We hold the lock, so these are of a run that was killed on another machine.
            for leftover in self._leftovers[final.parent].pop(final.name, ()):
                leftover.unlink(missing_ok=True)
        staged = _make_staged_name(final)
        self._staged[final] = path, staged
        try:
            # What replaces a private file must not be readable while it is written, either.
            staged.touch(stat.S_IMODE(final.stat().st_mode) | 0o600 if final.exists() else 0o666)
        except OSError as error:
            del self._staged[final]
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        return staged

    def staged(self, path: PathLike) -> Path:
        """Return the hidden file to which the content of `path` has been written."""
        return self._staged[Path(os.path.realpath(self.absolute(path)))][1]

    @contextlib.contextmanager
    def open(self, path: PathLike) -> Iterator[BinaryIO]:
        """Open a binary stream for `path`, compressed if its name ends in `.gz`."""
        with self.stage(path).open("wb") as stream:
            if not os.fspath(path).endswith(".gz"):
                yield stream
                return
            # Without a name and a time in the header, equal content gives equal bytes.
            with igzip.IGzipFile("", "wb", 1, stream, mtime=0) as packed:  # type: ignore[no-untyped-call]
                yield cast(BinaryIO, packed)

    def write(self, path: PathLike, content: bytes) -> None:
        with self.open(path) as stream:
            stream.write(content)

    def adopt(self, finished: Path, folder: Path) -> None:
        """Publish all files of the folder `finished` in `folder`. A failure leaves them there."""
        self._adopted.append((finished, folder))

    def supersede(self, paths: Iterable[Path]) -> None:
        """Remove these files at the end, if they are ours and have not been written again."""
        for path in filter(self.owns, paths):
            self.check(path)
            self._outdated.append(path)

    def publish(self, indexes: Sequence[Path] = (), mark: Path | None = None) -> None:
        """Give all files their real names. The end of `atomic_outputs` does this by itself.

        The files in `indexes` describe the others. Their old versions go first and the new ones
        come last, so that none ever describes another run's data. The file `mark` is created once
        all checks have passed, before the first rename.
        """
        staged_indexes = {}
        for path, staged in self._list_pending():
            # It is checked again, since the user may have put a file there meanwhile.
            _copy_permissions(self.check(path), staged)
            if Path(path) in indexes:
                staged_indexes[Path(path)] = staged
        last = [path for path in indexes if path in staged_indexes]
        outdated = [self.absolute(path) for path in self._outdated if self.owns(path)]
        outdated = [path for path in outdated if path.resolve() not in self._staged]
        with _hold_back_signals():
            journals = self._write_journals(outdated)
            if mark:
                mark.touch()
            for path in (*map(self.absolute, reversed(last)), *outdated):
                path.unlink(missing_ok=True)
            for name, staged in self._list_pending():
                if Path(name) not in staged_indexes:
                    staged.replace(os.path.realpath(self.absolute(name)))
            for path in last:
                staged_indexes[path].replace(self.absolute(path))
            for journal in journals:
                journal.unlink()
            self._staged, self._adopted, self._outdated = {}, [], []

    def _list_pending(self) -> Iterator[tuple[PathLike, Path]]:
        """Yield each output's name, and the file that holds its content."""
        yield from self._staged.values()
        for finished, folder in self._adopted:
            for name in os.listdir(finished):
                yield folder / name, finished / name

    def _write_journals(self, outdated: list[Path]) -> list[Path]:
        """List the old and the new files in each claimed folder, until all have been renamed.

        A kill between two renames leaves a mixture that the next run could not tell for ours.
        """
        if not (self._staged or self._adopted or outdated):
            return []
        journals = [folder / _JOURNAL for folder in self._claimed_folders]
        for journal in journals:
            staged = _make_staged_name(journal)
            try:
                with staged.open("wb") as file:
                    file.writelines(entry + b"\0" for entry in self._list_own_files(outdated))
                staged.replace(journal)
            finally:
                staged.unlink(missing_ok=True)
        return journals

    def _list_own_files(self, outdated: list[Path]) -> Iterator[bytes]:
        yield from self._journaled
        for path in outdated:
            yield _journal_entry(path.name, path)
        for name, staged in self._list_pending():
            place = self.absolute(name)
            yield _journal_entry(place.name, staged)
            if place.exists():
                yield _journal_entry(place.name, place)

    def _find_recognizer(self, place: Path) -> IsOurs | None:
        """Return None for a file that the user named."""
        if place in self._claimed_files:
            return self._claimed_files[place]
        for folder, is_ours in self._claimed_folders.items():
            if place.is_relative_to(folder):
                return is_ours
        return None

    def _is_claimed(self, path: PathLike) -> bool:
        place = self.absolute(path)
        return place in self._claimed_files or self._find_recognizer(place) is not None

    def _lock(self, lock_file: Path, output: PathLike) -> None:
        if lock_file in self._locked:
            raise UsageError(f"Two outputs would both be written to {output}.")
        self._enter_folder(lock_file.parent, output)
        with _hold_back_signals():
            self._locks.enter_context(_hold_lock(lock_file, output))
        self._locked.add(lock_file)

    def _enter_folder(self, folder: Path, output: PathLike) -> None:
        """Make the folder, and clear it of what killed runs have left."""
        if folder in self._leftovers:
            return
        steps = (*reversed(folder.parents), folder)
        if blocker := next(filter(os.path.isfile, steps), None):
            raise UsageError(f"Cannot write {output}: {blocker.name} is a file, not a folder.")
        try:
            self._new_folders += [step for step in steps if not step.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            self._leftovers[folder] = _sweep_staged_files(folder)
        except OSError as error:
            raise UsageError(f"Cannot write {output}: {error.strerror}.") from error

    def _close(self) -> None:
        """Remove whatever has not been published, and let go of the locks."""
        with _hold_back_signals():
            with self._locks:
                for _, staged in self._staged.values():
                    staged.unlink(missing_ok=True)
            for folder in reversed(self._new_folders):
                with contextlib.suppress(OSError):  # Only an empty one goes.
                    folder.rmdir()


@contextlib.contextmanager
def atomic_outputs(
    inputs: Iterable[PathLike] = (), row_files: Iterable[PathLike] = ()
) -> Iterator[Outputs]:
    """Publish everything staged in the block if it succeeds, and nothing if it fails.

    No output replaces one of `inputs`, or of `row_files`, the audio and features that rows name.
    Both may be lazy: each is read only once an output turns out to exist and could be among them.
    """
    outputs = Outputs(inputs, row_files)
    try:
        yield outputs
        outputs.publish()
    except OSError as error:
        if not outputs._leftovers:  # Nothing was being written.
            raise
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        advice = " Free some space, or write elsewhere." if is_full else ""
        raise AsrDataError(f"Could not finish writing: {error}.{advice}") from error
    finally:
        outputs._close()


def was_edited(path: Path, companion: Path) -> bool:
    """Whether a file is much younger than another that we write together with it."""
    if not companion.exists():
        return False
    return path.stat().st_mtime > companion.stat().st_mtime + _EDITED_AFTER_SECONDS


class _FileSet:
    """Files by their inodes, so that any link to one is found too. It takes 8 bytes a file."""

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
    """Whether a file is JSON, a report or a CSV table, and so cannot hold a row's data."""
    try:
        start = read_start(path)
        if start.startswith(b"\x1f\x8b"):
            start = zlib.decompressobj(wbits=31).decompress(start)
    except (OSError, zlib.error):
        return False
    return _DOCUMENT_START.match(start) is not None


@contextlib.contextmanager
def _hold_lock(lock_file: Path, output: PathLike) -> Iterator[None]:
    """Hold a lock that the system releases when its process dies, and then remove its file."""
    import filelock  # Commands that write nothing start faster without it.

    lock = filelock.FileLock(lock_file, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except (OSError, NotImplementedError) as error:
        is_another_users = isinstance(error, PermissionError) and os.path.exists(lock_file)
        if isinstance(error, filelock.Timeout) or is_another_users:
            raise UsageError(
                f"Another run is writing {output}. Wait for it, or write elsewhere. If no run is "
                f"left, delete {lock_file}."
            ) from error
        # Some cluster file systems have no locks, and we do without.
    try:
        yield
    finally:
        # The file goes first: filelock rejects a lock that another run takes on a removed file.
        with contextlib.suppress(OSError):
            lock_file.unlink()
        lock.release()


@contextlib.contextmanager
def _hold_back_signals() -> Iterator[None]:
    """Delay Ctrl-C and SIGTERM, so that files which belong together are renamed together."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [
        n for n in (signal.SIGINT, signal.SIGTERM) if is_main and callable(signal.getsignal(n))
    ]
    held: list[int] = []
    handlers = {number: signal.signal(number, lambda n, _: held.append(n)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for arrived in held:
            signal.raise_signal(arrived)


def _make_staged_name(final: Path) -> Path:
    owner = f"{_HOST}-{os.getpid()}-{secrets.token_hex(4)}"
    return final.with_name(f".{final.name[:_KEPT_CHARACTERS]}.{owner}.partial")


def _sweep_staged_files(folder: Path) -> dict[str, list[Path]]:
    """Remove the staged files of dead local processes. Return other machines', by output name."""
    of_other_machines = defaultdict(list)
    for name in os.listdir(folder):
        if not (found := _STAGED_NAME.fullmatch(name)):
            continue
        if found["host"] != _HOST:
            of_other_machines[found["name"]].append(folder / name)
            continue
        with contextlib.suppress(OSError):
            try:
                os.kill(int(found["pid"]), 0)
            except ProcessLookupError:
                (folder / name).unlink()
    return of_other_machines


def _copy_permissions(old: Path, new: Path) -> None:
    """Give a new file the group and the mode of the file that it replaces, if there is one."""
    if not old.exists():
        return
    status = old.stat()
    # We may not be in that group, and some file systems have no permissions.
    with contextlib.suppress(OSError):
        os.chown(new, -1, status.st_gid)
    with contextlib.suppress(OSError):
        new.chmod(stat.S_IMODE(status.st_mode))


def _journal_entry(name: str, content: Path) -> bytes:
    """Describe a file by what a rename does not change."""
    status = content.stat()
    return os.fsencode(f"{status.st_size} {status.st_mtime_ns} {name}")


def _input_error(path: PathLike) -> UsageError:
    return UsageError(f"{path} is an input, and inputs are never changed. Write elsewhere.")
