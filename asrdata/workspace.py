"""A hidden folder inside an output folder, where unfinished work outlives a Ctrl-C or a kill."""

import contextlib
import errno
import fcntl
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from asrdata.errors import UsageError
from asrdata.files import make_folder, remove_if_empty, unfinished, uninterrupted

RESUME_FORMAT_VERSION = 1
_WORTH_KEEPING_SECONDS = 30.0


class _Version(msgspec.Struct):
    format_version: int


class _Checkpoint(_Version):
    steps: int
    sizes: dict[str, int]  # of the growing files, in bytes
    progress: msgspec.Raw


class Workspace:
    """Work proceeds in steps, each of which may extend some files and add others.

    A checkpoint is replaced atomically, and whatever was written after it is cut off on resuming.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.checkpoint = folder / "checkpoint.json"
        self.publishing = folder / "publishing"  # exists once files have begun to leave
        self._growing, self._added = folder / "growing", folder / "added"
        self._sizes: dict[str, int] = {}
        self._steps = 0

    def restore(self) -> bytes | None:
        """Go back to the checkpoint, and return what was saved with it. None if there is none."""
        try:
            content = self.checkpoint.read_bytes()
            version = msgspec.json.decode(content, type=_Version).format_version
            if version > RESUME_FORMAT_VERSION:
                raise UsageError(
                    f"{self.checkpoint} has format version {version}. Upgrade asrdata to resume "
                    f"that work, or delete {self.folder} to start again."
                )
            saved = msgspec.json.decode(content, type=_Checkpoint)
            if not self.publishing.exists():
                self._cut_back(saved)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        self._sizes, self._steps = saved.sizes, saved.steps
        return bytes(saved.progress)

    def _cut_back(self, saved: _Checkpoint) -> None:
        for name, size in saved.sizes.items():
            if (path := self._growing / Path(name).name).stat().st_size < size:
                raise FileNotFoundError(path)
        for path in self._growing.glob("*"):
            os.truncate(path, saved.sizes.get(path.name, 0))
        for step in self._added.glob("*"):
            if int(step.name) >= saved.steps:
                shutil.rmtree(step)

    def clear(self) -> None:
        for path in self.checkpoint, self.publishing:
            path.unlink(missing_ok=True)
        for folder in self._growing, self._added:
            shutil.rmtree(folder, ignore_errors=True)
        self._sizes, self._steps = {}, 0

    def size(self, name: str) -> int:
        return self._sizes.get(name, 0)

    def write_step(self, extended: Mapping[str, bytes], added: Mapping[str, bytes]) -> None:
        """Both map the names that files will have in the output folder to content."""
        step = self._added / str(self._steps)
        for folder, files in (self._growing, extended), (step, added):
            for name, content in files.items():
                folder.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("ab") as file:
                    file.write(content)
        self._sizes |= {name: self.size(name) + len(part) for name, part in extended.items()}
        self._steps += 1

    def save(self, progress: bytes) -> None:
        saved = _Checkpoint(RESUME_FORMAT_VERSION, self._steps, self._sizes, msgspec.Raw(progress))
        staged = self.checkpoint.with_suffix(".partial")
        staged.write_bytes(msgspec.json.encode(saved))
        staged.replace(self.checkpoint)

    def publish(self, last: Mapping[str, bytes], indexes: Sequence[str]) -> None:
        """Move the files into the output folder. If this is killed, the next run finishes it.

        The files in `last` and `indexes` describe the others. Their old versions go first and the
        new ones come last, so that none ever describes another run's data.
        """
        output = self.folder.parent
        for name, content in last.items():
            (self._growing / name).write_bytes(content)
        with uninterrupted():
            self.publishing.touch()
            waiting = [
                path for name in (*last, *indexes) if (path := self._growing / name).exists()
            ]
            for path in reversed(waiting):
                (output / path.name).unlink(missing_ok=True)
            for folder in (*self._added.glob("*"), self._growing):
                for path in set(folder.glob("*")).difference(waiting):
                    path.replace(output / path.name)
            for path in waiting:
                path.replace(output / path.name)


@contextlib.contextmanager
def open_workspace(output: Path, command: str) -> Iterator[Workspace]:
    """It is removed at the end, unless the work was interrupted or failed after a long time."""
    workspace = Workspace(output / f".asrdata-resume-{command}")
    try:
        new_folders = make_folder(workspace.folder)
        lock = (workspace.folder / "lock").open("wb")
    except OSError as error:
        raise UsageError(f"Cannot write into {output}: {error.strerror}.") from error
    with lock:
        _hold(lock.fileno(), output)
        start, keep = time.monotonic(), workspace.checkpoint.exists()
        try:
            yield workspace
            keep = False
        except KeyboardInterrupt:
            if keep := workspace.checkpoint.exists():
                raise KeyboardInterrupt("The same command will go on from here.") from None
            raise
        except Exception as error:
            was_long = time.monotonic() - start > _WORTH_KEEPING_SECONDS
            keep = keep or was_long or workspace.publishing.exists()
            if isinstance(error, OSError):
                raise unfinished(error) from error
            raise
        finally:
            if not keep:
                workspace.clear()
                shutil.rmtree(workspace.folder, ignore_errors=True)
                remove_if_empty(new_folders)


def _hold(descriptor: int, output: Path) -> None:
    """The system lets go of this lock when its process dies, and children do not inherit it."""
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # Some cluster file systems have no locks, and we do without.
        if error.errno in (errno.EACCES, errno.EAGAIN):
            raise UsageError(f"Another run is writing into {output}. Wait for it.") from error
