"""A pass over the audio whose results merge, and which can go on from where it was stopped."""

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from asrdata import __version__
from asrdata.data.audio_paths import stored_paths
from asrdata.data.ledger import Entries, Ledger, Problem
from asrdata.data.passes import shards_for
from asrdata.data.reading import Block
from asrdata.data.sources import Corpus
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError, counted
from asrdata.runtime import progress
from asrdata.runtime.checkpoint import Workspace
from asrdata.runtime.parallel import Jobs, map_tasks

Part = TypeVar("Part")
State = TypeVar("State")

_WORK_PER_SAVE = 50  # Saving takes at most one part in this many of the time.
_MAY_CHANGE = ("skip_bad", "tokenizer")  # They make no difference to a finished shard.


@dataclass(frozen=True, kw_only=True)
class Fold(Generic[Part, State]):
    """`work` runs on a worker, and adds bad rows to its list. `merge` runs here, in order."""

    title: str
    utterances: Callable[[Ledger], Iterable[Utterance]]  # the same ones at every call
    total: int
    work: Callable[[Block, list[Problem]], Part]
    merge: Callable[[State, Part], State]
    start: State  # a dataclass of plain values and arrays
    settings: object  # all else that the result depends on, as JSON can hold it


class _Progress(msgspec.Struct):
    settings: str  # a digest
    inputs: str  # a digest of the finished shards' rows, and of their files' sizes and times
    shards: int
    rows: int
    problems: Entries
    state: Any


def run_fold(
    fold: Fold[Part, State], corpus: Corpus, jobs: Jobs, workspace: Workspace | None
) -> tuple[State, Ledger]:
    """The state after the last shard, and the ledger, which is still to be closed."""
    options = {k: v for k, v in vars(corpus.options).items() if k not in _MAY_CHANGE}
    settings = _digest(__version__, fold.settings, fold.total, options)
    done = _Progress(settings, "", 0, 0, Entries([], {}, {}), fold.start)
    if workspace:
        done = _resumed(fold, done, jobs, workspace)
    # Reading starts over and finds its problems again. Those of the audio are saved.
    ledger, heard = Ledger(skip_bad=corpus.options.skip_bad), Ledger(skip_bad=True)
    heard.absorb(done.problems)
    shards = islice(shards_for(fold.utterances(ledger), decoding=True), done.shards, None)
    work, save_at = functools.partial(_on_shard, fold.work, workspace is not None), 0.0
    with progress.task(fold.title, fold.total - done.rows) as advance:
        for inputs, rows, problems, part in map_tasks(work, shards, jobs):
            for problem in problems:
                heard.add(problem)
            done.state, done.inputs = fold.merge(done.state, part), _digest(done.inputs, inputs)
            done.shards, done.rows = done.shards + 1, done.rows + rows
            if workspace and ((now := time.monotonic()) >= save_at or done.rows == fold.total):
                done.problems = heard.entries()
                workspace.save(msgspec.json.encode(done, enc_hook=np.ndarray.tolist))
                save_at = now + _WORK_PER_SAVE * (time.monotonic() - now)
            advance(rows)
    ledger.absorb(heard.entries())
    return done.state, ledger


def _resumed(fold: Fold[Any, Any], fresh: _Progress, jobs: Jobs, workspace: Workspace) -> _Progress:
    obstacle = "An earlier run's checkpoint is damaged" if workspace.checkpoint.exists() else None
    with contextlib.suppress(msgspec.DecodeError):
        saved = msgspec.json.decode(workspace.restore() or b"", type=_Progress)
        if saved.settings != fresh.settings:
            obstacle = "The settings or the number of rows have changed since the interrupted run"
        elif saved.inputs != _inputs_now(fold, saved, jobs):
            obstacle = "The rows or their audio have changed since the interrupted run"
        else:
            saved.state = msgspec.convert(saved.state, type(fold.start), dec_hook=_array)
            progress.note(f"Resuming after {saved.rows:,} of {counted(fold.total, 'row')}.")
            return saved
    if obstacle:
        progress.note(f"{obstacle}. Starting again.")
    workspace.clear()
    return fresh


def _inputs_now(fold: Fold[Any, Any], saved: _Progress, jobs: Jobs) -> str:
    shards = shards_for(fold.utterances(Ledger(skip_bad=True)), decoding=True)
    inputs = ""
    with progress.task("Looking for changes", saved.shards, "shards") as advance:
        for own in map_tasks(_fingerprint, islice(shards, saved.shards), jobs):
            inputs = _digest(inputs, own)
            advance(1)
    return inputs


def _on_shard(
    work: Callable[[Block, list[Problem]], Part], resumable: bool, shard: Block
) -> tuple[str, int, list[Problem], Part]:
    problems: list[Problem] = []
    # Taken first, so that a file which changes while it is read counts as changed.
    inputs = _fingerprint(shard) if resumable else ""
    return inputs, len(shard), problems, work(shard, problems)


def _fingerprint(shard: Block) -> str:
    return _digest([(u.id, u.text, u.source.path, u.line, u.row, _stamps(u)) for u in shard])


def _stamps(utterance: Utterance) -> list[tuple[str, int, int]] | None:
    try:
        statuses = [(path, os.stat(path)) for path in stored_paths(utterance)]
    except (OSError, RowError):
        return None
    return [(path, status.st_size, status.st_mtime_ns) for path, status in statuses]


def _digest(*values: object) -> str:
    try:
        content = msgspec.json.encode(values, enc_hook=str)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        content = ascii(values).encode()
    return hashlib.blake2b(content, digest_size=16).hexdigest()


def _array(_: type, values: Any) -> Any:
    return np.array(values, np.float64)
