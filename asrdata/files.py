"""Outputs that appear whole or not at all."""

import contextlib
import errno
import os
import re
import secrets
import signal
import socket
import threading
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip

from asrdata.errors import AsrDataError, UsageError

PathLike = str | os.PathLike[str]

_HOST = f"{zlib.crc32(socket.gethostname().encode()):08x}"
_STAGED_HERE = re.compile(rf"\..+\.{_HOST}-(\d{{1,9}})-[0-9a-f]{{8}}\.partial")


class Outputs:
    """Files written under hidden names, which take their real names together at the end."""

    def __init__(self, inputs: Iterable[PathLike]) -> None:
        self._inputs = {os.path.realpath(path) for path in inputs}
        self.input_names = {os.path.basename(path) for path in self._inputs}
        self._finals: set[Path] = set()
        self._staged: dict[Path, Path] = {}
        self._outdated: list[Path] = []
        self._folders: set[Path] = set()
        self._new_folders: list[Path] = []
        self.replaced_names: set[str] = set()  # of the files that exist and would be lost

    def stage(self, path: PathLike) -> Path:
        """Where to write the content of `path` for now."""
        final = self.writable(path)
        if final in self._staged:
            raise UsageError(f"Two outputs would both be written to {path}.")
        owner = f"{_HOST}-{os.getpid()}-{secrets.token_hex(4)}"
        staged = final.with_name(f".{final.name[:50]}.{owner}.partial")
        try:
            if final.parent not in self._folders:
                self._folders.add(final.parent)
                self._new_folders += make_folder(final.parent)
                _remove_abandoned(final.parent)
            staged.touch()
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from error
        self._staged[final] = staged
        return staged

    def staged(self, path: PathLike) -> Path:
        """Where the content of `path` has been written for now."""
        return self._staged[Path(os.path.realpath(path))]

    @contextlib.contextmanager
    def open(self, path: PathLike) -> Iterator[BinaryIO]:
        """A binary stream for `path`, compressed if its name ends in `.gz`."""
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

    def supersede(self, paths: Iterable[Path]) -> None:
        """Remove these files of an earlier run at the end, unless they are written again."""
        for path in paths:
            self.writable(path)
            self._outdated.append(path)

    def protect(self, path: str) -> None:
        """Add an input that only came to light while reading."""
        if Path(os.path.realpath(path)) in self._finals:
            raise _is_an_input(path)

    def writable(self, path: PathLike) -> Path:
        """The real path of an output, unless it is an input or cannot be a file."""
        final = Path(os.path.realpath(path))
        if str(final) in self._inputs:
            raise _is_an_input(path)
        # /dev/stdout leads to whatever file the shell has opened, which we would then replace.
        is_stream = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
        if is_stream or (final.exists() and not final.is_file()):
            raise UsageError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        if blocker := next((folder for folder in final.parents if folder.is_file()), None):
            raise UsageError(f"Cannot write {path}: {blocker.name} is a file, not a folder.")
        if final.exists():
            self.replaced_names |= {final.name, os.path.basename(path)}
        self._finals.add(final)
        return final

    def _publish(self) -> None:
        for path in self._outdated:
            if path.resolve() not in self._staged:
                path.unlink(missing_ok=True)
        for final, staged in self._staged.items():
            staged.replace(final)

    def _discard(self) -> None:
        for staged in self._staged.values():
            staged.unlink(missing_ok=True)
        remove_if_empty(self._new_folders)


@contextlib.contextmanager
def atomic_outputs(inputs: Iterable[PathLike] = ()) -> Iterator[Outputs]:
    """Publish everything staged in the block if it succeeds, and nothing if it fails."""
    outputs = Outputs(inputs)
    try:
        yield outputs
        with uninterrupted():
            outputs._publish()
    except BaseException as error:
        outputs._discard()
        if isinstance(error, OSError):
            raise unfinished(error) from error
        raise


def unfinished(error: OSError) -> AsrDataError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    advice = " Free some space, or write elsewhere." if is_full else ""
    return AsrDataError(f"Could not finish writing: {error}.{advice}")


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds back Ctrl-C and SIGTERM, so that files which belong together are renamed together."""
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


def make_folder(folder: Path) -> list[Path]:
    """Returns the folders that are new, outermost first."""
    new = [path for path in (*reversed(folder.parents), folder) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    return new


def remove_if_empty(folders: list[Path]) -> None:
    for folder in reversed(folders):
        with contextlib.suppress(OSError):
            folder.rmdir()


def _remove_abandoned(folder: Path) -> None:
    """What a killed process on this machine had staged."""
    for name in os.listdir(folder):
        if found := _STAGED_HERE.fullmatch(name):
            with contextlib.suppress(OSError):
                try:
                    os.kill(int(found[1]), 0)
                except ProcessLookupError:
                    (folder / name).unlink()


def _is_an_input(path: PathLike) -> UsageError:
    return UsageError(f"{path} is an input, and inputs are never changed. Write elsewhere.")
