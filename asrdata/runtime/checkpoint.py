"""A hidden folder inside an output folder, where unfinished work outlives a Ctrl-C or a kill."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from asrdata.errors import UsageError
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.storage import SourceUnavailable

RESUME_FORMAT_VERSION = 1
PUBLISHING_MARK = "publishing"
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

    def __init__(self, outputs: Outputs, output: Path, command: str) -> None:
        self._outputs, self._output = outputs, output
        self.folder = folder = workspace_folder(outputs.absolute(output), command)
        self.checkpoint = folder / "checkpoint.json"
        self.publishing = folder / PUBLISHING_MARK  # exists once files have begun to leave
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
        """Discard all unfinished work."""
        for path in self.checkpoint, self.publishing:
            path.unlink(missing_ok=True)
        for folder in self._growing, self._added:
            shutil.rmtree(folder, ignore_errors=True)
        self._sizes, self._steps = {}, 0

    def size(self, name: str) -> int:
        """Return how many bytes a growing file has so far."""
        return self._sizes.get(name, 0)

    def locate(self, name: str) -> Path:
        """Return the place of a growing file, for reading what it has so far."""
        return self._growing / name

    def reserve(self, name: str, size: int) -> Path:
        """Count `size` more bytes to a growing file, and return its place.

        Somebody else writes these bytes, and must have done so before the next `save`.
        """
        path = self._growing / name
        if not self.size(name):
            self._growing.mkdir(exist_ok=True)
            path.touch()
        self._sizes[name] = self.size(name) + size
        return path

    def write_step(self, extended: Mapping[str, bytes], added: Mapping[str, bytes] | Path) -> None:
        """Append to the files in `extended`, and create those in `added`.

        Both map the names that the files will have in the output folder to content. `added` may
        also be a folder that has such files, which is then moved here.
        """
        step = self._added / str(self._steps)
        _append_to_files(self._growing, extended)
        if isinstance(added, Path):
            self._added.mkdir(exist_ok=True)
            added.rename(step)
        else:
            _append_to_files(step, added)
        self._sizes |= {name: self.size(name) + len(part) for name, part in extended.items()}
        self._steps += 1

    def save(self, progress: bytes) -> None:
        """Make a checkpoint of the steps so far. `progress` is JSON that `restore` gives back."""
        saved = _Checkpoint(RESUME_FORMAT_VERSION, self._steps, self._sizes, msgspec.Raw(progress))
        staged = self.checkpoint.with_suffix(".partial")
        staged.write_bytes(msgspec.json.encode(saved))
        staged.replace(self.checkpoint)

    def publish(self, last: Mapping[str, bytes], indexes: Sequence[str]) -> None:
        """Move the files into the output folder. If this is killed, the next run finishes it.

        The files in `last` and `indexes` describe the others, and so are published last.
        """
        for name, content in last.items():
            (self._growing / name).write_bytes(content)
        for folder in (*self._added.glob("*"), self._growing):
            self._outputs.adopt(folder, self._output)
        self._outputs.publish([self._output / name for name in (*last, *indexes)], self.publishing)


def _append_to_files(folder: Path, files: Mapping[str, bytes]) -> None:
    if files:
        folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        with (folder / name).open("ab") as file:
            file.write(content)


def workspace_folder(output: Path, command: str) -> Path:
    return output / f".asrdata-resume-{command}"


@contextlib.contextmanager
def open_workspace(outputs: Outputs, output: Path, command: str) -> Iterator[Workspace]:
    """Open the workspace in a folder that `outputs` has claimed, and publish at the end.

    It is then removed, unless the work was interrupted, met an outage or failed after a long time.
    """
    workspace = Workspace(outputs, output, command)
    try:
        workspace.folder.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write into {output}: {error.strerror}.") from error
    start, keep = time.monotonic(), workspace.checkpoint.exists()
    try:
        yield workspace
        outputs.publish()
        keep = False
    except KeyboardInterrupt:
        if keep := workspace.checkpoint.exists():
            raise KeyboardInterrupt("The same command will go on from here.") from None
        raise
    except SourceUnavailable:
        keep = workspace.checkpoint.exists()
        raise
    except Exception:
        was_long = time.monotonic() - start > _WORTH_KEEPING_SECONDS
        keep = keep or was_long or workspace.publishing.exists()
        raise
    finally:
        if not keep:
            workspace.clear()
            shutil.rmtree(workspace.folder, ignore_errors=True)
