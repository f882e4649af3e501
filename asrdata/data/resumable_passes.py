"""A pass over the audio that saves checkpoints, and can go on from where it was stopped."""

import functools
import hashlib
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata import __version__
from asrdata.data.audio_paths import list_stored_paths
from asrdata.data.ledger import Entries, Ledger
from asrdata.data.passes import Task, run_pass, split_into_tasks
from asrdata.data.prefetching import prefetch_audio
from asrdata.data.selection import Selection
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError, counted
from asrdata.runtime import progress, storage
from asrdata.runtime.checkpoint import Workspace
from asrdata.runtime.pacing import map_paced
from asrdata.runtime.parallel import Jobs

Part = TypeVar("Part")
State = TypeVar("State")

_Stamp = tuple[str, int, int]  # a file's path, size and time

_WORK_PER_SAVE = 50  # Saving takes at most one part in this many of the time.
# They make no difference to a finished task, or only through the files that it has opened.
_OPTIONS_THAT_MAY_CHANGE = ("skip_bad", "tokenizer", "allow_remote")


@dataclass(frozen=True, kw_only=True)
class ResumablePass(Generic[Part, State]):
    """A pass in which each task gives a part, and the parts merge into one state."""

    title: str
    work: Callable[[Task], Part]  # runs on a worker
    merge: Callable[[State, Part], State]  # runs in the caller, in the order of the tasks
    start: State  # a dataclass of plain values and arrays
    settings: object  # all else that the result depends on, as JSON can hold it
    # Runs in the caller on each utterance before it is handed out, and may raise to stop the pass.
    check_utterance: Callable[[Utterance], None] | None = None
    # Runs before each checkpoint, and returns once all that `merge` has begun to write is written.
    finish_writing: Callable[[], None] = lambda: None

    def run(self, selection: Selection, jobs: Jobs, workspace: Workspace | None) -> State:
        """Return the state after the last task, and add the audio's problems to the selection.

        Without a workspace nothing is saved, and nothing can be resumed.
        """
        if workspace is None:
            tasks = self._read_tasks(selection)
            parts = run_pass(
                self.work,
                tasks,
                selection.ledger,
                jobs=jobs,
                title=self.title,
                total=len(selection),
            )
            return functools.reduce(self.merge, parts, self.start)
        return self._run_with_checkpoints(selection, jobs, workspace)

    def _run_with_checkpoints(
        self, selection: Selection, jobs: Jobs, workspace: Workspace
    ) -> State:
        done, tasks = self._resume_or_start(selection, jobs, workspace)
        # The table finds the problems of the rows again, so only those of the audio are saved.
        audio_ledger = Ledger(skip_bad=True)
        audio_ledger.absorb(done.problems)
        state: State = done.state
        work = functools.partial(_fingerprint_and_work, self.work)
        rows_left = len(selection) - done.rows
        save_at = 0.0
        for fingerprint, rows, part in run_pass(
            work, tasks, audio_ledger, jobs=jobs, title=self.title, total=rows_left
        ):
            state = self.merge(state, part)
            done.inputs = _compute_digest(done.inputs, fingerprint)
            done.tasks += 1
            done.rows += rows
            now = time.monotonic()
            if now >= save_at or done.rows == len(selection):
                self.finish_writing()
                done.state = state
                done.problems = audio_ledger.entries()
                workspace.save(msgspec.json.encode(done, enc_hook=np.ndarray.tolist))
                save_at = now + _WORK_PER_SAVE * (time.monotonic() - now)
        selection.ledger.absorb(audio_ledger.entries())
        return state

    def _resume_or_start(
        self, selection: Selection, jobs: Jobs, workspace: Workspace
    ) -> tuple["_Checkpoint", Iterator[Task]]:
        """Return what is done already, and the tasks that remain."""
        options = {
            name: value
            for name, value in vars(selection.table.corpus.options).items()
            if name not in _OPTIONS_THAT_MAY_CHANGE
        }
        # The first release's digests lack these.
        for name in "trim_to_supervisions", "max_tokens", "columns":
            if not options[name]:
                del options[name]
        settings = _compute_digest(__version__, self.settings, len(selection), options)
        if storage.exists(workspace.checkpoint):
            saved = _load_checkpoint(workspace)
            tasks = self._read_tasks(selection)
            if saved is None:
                obstacle = _DAMAGED
            elif saved.settings != settings:
                obstacle = _SETTINGS_CHANGED
            elif saved.inputs != _fingerprint_first_tasks(tasks, saved.tasks, jobs):
                obstacle = _INPUTS_CHANGED
            elif not _restore_state(saved, type(self.start)):
                obstacle = _DAMAGED
            else:
                progress.note(f"Resuming after {saved.rows:,} of {counted(len(selection), 'row')}.")
                return saved, tasks
            progress.note(f"{obstacle}. Starting again.")
        workspace.clear()
        nothing_done = _Checkpoint(
            settings=settings,
            inputs="",
            tasks=0,
            rows=0,
            problems=Entries([], {}, {}),
            state=self.start,
        )
        return nothing_done, self._read_tasks(selection)

    def _read_tasks(self, selection: Selection) -> Iterator[Task]:
        for task in split_into_tasks(selection.read_utterances(), decoding=True):
            if self.check_utterance:
                for utterance in task.utterances:
                    self.check_utterance(utterance)
            yield task


_DAMAGED = "An earlier run's checkpoint is damaged"
_SETTINGS_CHANGED = "The settings or the number of rows have changed since the interrupted run"
_INPUTS_CHANGED = "The rows or their audio have changed since the interrupted run"


class _Checkpoint(msgspec.Struct, kw_only=True):
    """How far a pass has come. Its keys are part of the stored format."""

    settings: str  # a digest
    inputs: str  # a digest of the finished tasks' rows, and of their files' sizes and times
    tasks: int = msgspec.field(name="shards")
    rows: int
    problems: Entries
    state: Any


def _load_checkpoint(workspace: Workspace) -> _Checkpoint | None:
    """Take the workspace back to its checkpoint and return that, or None if it is damaged."""
    try:
        return msgspec.json.decode(workspace.restore() or b"", type=_Checkpoint)
    except msgspec.DecodeError:
        return None


def _restore_state(saved: _Checkpoint, state_type: type) -> bool:
    """Turn a checkpoint's state from JSON values into its dataclass, and say if that worked."""

    def make_array(_: type, values: list[float]) -> NDArray[np.float64]:
        return np.array(values, np.float64)

    try:
        saved.state = msgspec.convert(saved.state, state_type, dec_hook=make_array)
    except msgspec.ValidationError:
        return False
    return True


def _fingerprint_first_tasks(tasks: Iterable[Task], count: int, jobs: Jobs) -> str:
    """Take `count` tasks, and compute the digest that a checkpoint after them would have now."""
    inputs = ""
    with progress.task("Looking for changes", count, "tasks") as advance:
        for fingerprint in map_paced(_fingerprint_task, islice(tasks, count), jobs):
            inputs = _compute_digest(inputs, fingerprint)
            advance(1)
    return inputs


def _fingerprint_and_work(work: Callable[[Task], Part], task: Task) -> tuple[str, int, Part]:
    # Taken first, so that a file which changes while it is read counts as changed.
    fingerprint = _fingerprint_task(task)
    return fingerprint, len(task.utterances), work(task)


def _fingerprint_task(task: Task) -> str:
    stamp_file = functools.cache(_stamp_file)  # Segments and members of tars share their files.
    prefetch_audio(task.utterances, "status")
    return _compute_digest(
        [
            (one.id, one.text, one.source.path, one.line, one.row, _stamp_files(one, stamp_file))
            for one in task.utterances
        ]
    )


def _stamp_files(utterance: Utterance, stamp_file: Callable[[str], _Stamp]) -> list[_Stamp] | None:
    """Stamp each file of a row, or return None if one is missing."""
    try:
        return [stamp_file(path) for path in list_stored_paths(utterance)]
    except (OSError, RowError):
        return None


def _stamp_file(path: str) -> _Stamp:
    # A cut's features may be a whole folder.
    return path, *storage.take_fingerprint(path, any_kind=True).size_and_time


def _compute_digest(*values: object) -> str:
    try:
        content = msgspec.json.encode(values, enc_hook=str)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        # As plain values, since the repr of a config leaves fields out.
        content = ascii(msgspec.to_builtins(values, enc_hook=str)).encode()
    return hashlib.blake2b(content, digest_size=16).hexdigest()
