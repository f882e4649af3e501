"""Outputs that appear whole or not at all."""

import contextlib
import os
import secrets
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip

from asrdata.errors import AsrDataError, UsageError

PathLike = str | os.PathLike[str]


class Outputs:
    """Files written under hidden names, which take their real names together at the end."""

    def __init__(self, inputs: Iterable[PathLike]) -> None:
        self._inputs = {os.path.realpath(path) for path in inputs}
        self._staged: dict[Path, Path] = {}
        self._outdated: list[Path] = []
        self._new_folders: list[Path] = []
        self.replaced_names: set[str] = set()  # of the files that exist and would be lost

    def stage(self, path: PathLike) -> Path:
        """Where to write the content of `path` for now."""
        final = self._writable(path)
        if final in self._staged:
            raise UsageError(f"Two outputs would both be written to {path}.")
        staged = final.with_name(f".{final.name[:100]}.{secrets.token_hex(4)}.partial")
        try:
            self._new_folders += reversed([f for f in final.parents if not f.exists()])
            final.parent.mkdir(parents=True, exist_ok=True)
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
            self._writable(path)
            self._outdated.append(path)

    def protect(self, path: str) -> None:
        """Add an input that only came to light while reading."""
        final = Path(os.path.realpath(path))
        if final in self._staged or final in map(Path.resolve, self._outdated):
            raise _is_an_input(path)

    def _writable(self, path: PathLike) -> Path:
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
        for folder in reversed(self._new_folders):
            with contextlib.suppress(OSError):
                folder.rmdir()


@contextlib.contextmanager
def atomic_outputs(inputs: Iterable[PathLike] = ()) -> Iterator[Outputs]:
    """Publish everything staged in the block if it succeeds, and nothing if it fails."""
    outputs = Outputs(inputs)
    try:
        yield outputs
        outputs._publish()
    except BaseException as error:
        outputs._discard()
        if isinstance(error, OSError):
            raise AsrDataError(f"Could not finish writing: {error}.") from error
        raise


def _is_an_input(path: PathLike) -> UsageError:
    return UsageError(f"{path} is an input, and inputs are never changed. Write elsewhere.")
