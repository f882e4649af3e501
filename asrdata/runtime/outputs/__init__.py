"""Publishing outputs: whole or not at all, one run at a time, and over no file but our own."""

import contextlib
import errno
import os
import stat
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip

from asrdata.errors import AsrDataError, UsageError
from asrdata.runtime.outputs.locks import hold_back_signals, hold_lock
from asrdata.runtime.outputs.ownership import IsOurs, Ownership
from asrdata.runtime.outputs.staging import (
    KEPT_CHARACTERS,
    copy_permissions,
    make_staged_name,
    sweep_staged_files,
)
from asrdata.runtime.storage import PathLike

_FOLDER_LOCK = ".asrdata-lock"


class Outputs:
    """Files written under hidden names, which take their real names together at the end.

    A command first claims each of its outputs, which locks it. `Ownership` decides which existing
    files may be replaced.
    """

    def __init__(self, inputs: Iterable[PathLike], row_files: Iterable[PathLike]) -> None:
        self._ownership = Ownership(inputs, row_files)
        self._locks = contextlib.ExitStack()
        self._locked: set[Path] = set()
        self._staged: dict[Path, tuple[PathLike, Path]] = {}  # by real path: name, hidden file
        self._adopted: list[tuple[Path, Path]] = []
        self._outdated: list[Path] = []
        self._leftovers: dict[Path, dict[str, list[Path]]] = {}  # of each folder that we write in
        self._new_folders: list[Path] = []

    def absolute(self, path: PathLike) -> Path:
        """Return the path as seen from the working directory in which the command began."""
        return self._ownership.absolute(path)

    def claim_file(self, path: PathLike | None, is_ours: IsOurs | None = None) -> None:
        """Lock and check a file, unless it is None. Give `is_ours` if the user did not name it."""
        if path is None:
            return
        self._ownership.add_file(path, is_ours)
        final = self.check(path)
        checksum = zlib.crc32(os.fsencode(final.name))
        self._lock(final.with_name(f".{final.name[:KEPT_CHARACTERS]}.{checksum:08x}.lock"), path)

    def claim_folder(self, folder: PathLike, is_ours: IsOurs) -> None:
        """Lock a folder in which we choose the names of the files."""
        place = self.absolute(folder)
        self._lock(Path(os.path.realpath(place), _FOLDER_LOCK), folder)
        self._ownership.add_folder(folder, is_ours)

    def check(self, path: PathLike) -> Path:
        """Refuse a path that may not be written, and else return the real path of its file."""
        return self._ownership.check(path)

    def owns(self, path: PathLike) -> bool:
        """Tell whether an earlier run wrote this file of a claimed folder."""
        return self._ownership.owns(path)

    def stage(self, path: PathLike) -> Path:
        """Return the hidden file that takes the content of `path` for now."""
        final = self.check(path)
        if final in self._staged:
            raise UsageError(f"Two outputs would both be written to {path}.")
        self._enter_folder(final.parent, path)
        if self._ownership.is_claimed(path) and len(final.name) < KEPT_CHARACTERS:
            # We hold the lock, so these are of a run that was killed on another machine.
            for leftover in self._leftovers[final.parent].pop(final.name, ()):
                leftover.unlink(missing_ok=True)
        staged = make_staged_name(final)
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
            copy_permissions(self.check(path), staged)
            if Path(path) in indexes:
                staged_indexes[Path(path)] = staged
        last = [path for path in indexes if path in staged_indexes]
        outdated = [self.absolute(path) for path in self._outdated if self.owns(path)]
        outdated = [path for path in outdated if path.resolve() not in self._staged]
        with hold_back_signals():
            if self._staged or self._adopted or outdated:
                self._ownership.write_journals(lambda: self._list_versions(outdated))
            if mark:
                mark.touch()
            for path in (*map(self.absolute, reversed(last)), *outdated):
                path.unlink(missing_ok=True)
            for name, staged in self._list_pending():
                if Path(name) not in staged_indexes:
                    staged.replace(os.path.realpath(self.absolute(name)))
            for path in last:
                staged_indexes[path].replace(self.absolute(path))
            self._ownership.clear_journals()
            self._staged, self._adopted, self._outdated = {}, [], []

    def _list_pending(self) -> Iterator[tuple[PathLike, Path]]:
        """Yield each output's name, and the file that holds its content."""
        yield from self._staged.values()
        for finished, folder in self._adopted:
            for name in os.listdir(finished):
                yield folder / name, finished / name

    def _list_versions(self, outdated: list[Path]) -> Iterator[tuple[str, Path]]:
        """Yield the old and the new file of each name that publishing touches."""
        for path in outdated:
            yield path.name, path
        for name, staged in self._list_pending():
            place = self.absolute(name)
            yield place.name, staged
            if place.exists():
                yield place.name, place

    def _lock(self, lock_file: Path, output: PathLike) -> None:
        if lock_file in self._locked:
            raise UsageError(f"Two outputs would both be written to {output}.")
        self._enter_folder(lock_file.parent, output)
        with hold_back_signals():
            self._locks.enter_context(hold_lock(lock_file, output))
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
            self._leftovers[folder] = sweep_staged_files(folder)
        except OSError as error:
            raise UsageError(f"Cannot write {output}: {error.strerror}.") from error

    def _close(self) -> None:
        """Remove whatever has not been published, and let go of the locks."""
        with hold_back_signals():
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
