"""A pass over the audio: the one way in which a command works on every row of a corpus.

The rows are split into tasks, workers do the tasks, and the results come back in source order.
Tasks depend only on the rows, so a result is the same for any number or kind of workers.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from asrdata.audio.headers import AudioInfo, read_info
from asrdata.audio.location import AudioFile
from asrdata.audio.samples import Samples, resample
from asrdata.data.clips import Clip, inspect_audio, load_audio, load_mono_samples
from asrdata.data.ledger import Ledger, Problem
from asrdata.data.prefetching import prefetch_audio
from asrdata.data.reading import Block
from asrdata.data.speed_perturbation import PerturbedUtterance, perturb_clip
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError
from asrdata.runtime import progress
from asrdata.runtime.pacing import map_paced
from asrdata.runtime.parallel import Jobs, split_into_blocks

Value = TypeVar("Value")
AnyTask = TypeVar("AnyTask", bound="Task")

# Checkpoints count finished tasks, so a change to these sizes restarts unfinished runs.
_TASK_ROWS = 256
# Enough work to outweigh a trip to a cluster's worker, and little enough to hold many results.
_TASK_SECONDS = 300.0


@dataclass
class Task:
    """Consecutive utterances for one worker. It opens their audio and collects their problems."""

    utterances: Block
    problems: list[Problem] = field(default_factory=list, init=False)
    # What is wrong with rows that stay in the work's result. Only workers are compared by these.
    findings: list[tuple[str, str]] = field(default_factory=list, init=False)
    # Set this if `read_mono` will follow `decode`, so that each clip is decoded only once.
    keeps_audio: bool = field(default=False, init=False)
    decodes: bool = field(default=False, kw_only=True)  # The work needs more than the headers.
    _has_prefetched: bool = field(default=False, init=False)
    _headers: dict[AudioFile, AudioInfo] = field(default_factory=dict, init=False)
    _kept_audio: dict[str, tuple[Samples, int]] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.utterances)

    def map_utterances(
        self, work: Callable[[Utterance], Value], utterances: Iterable[Utterance] | None = None
    ) -> Iterator[tuple[Utterance, Value]]:
        """Do `work` on each utterance, or on those given. A `RowError` leaves its row out."""
        for utterance in self.utterances if utterances is None else utterances:
            try:
                value = work(utterance)
            except RowError as error:
                self.problems.append(utterance.problem(error.kind, error.message))
            else:
                yield utterance, value

    def map_clips(self, work: Callable[[Clip], Value]) -> Iterator[tuple[Clip, Value]]:
        """Hold each utterance against its audio, and do `work` on the clip."""

        def inspect_and_work(utterance: Utterance) -> tuple[Clip, Value]:
            clip = self.inspect(utterance)
            value = work(clip)
            self.problems.extend(clip.notes)
            return clip, value

        return (result for _, result in self.map_utterances(inspect_and_work))

    def inspect(self, utterance: Utterance) -> Clip:
        """Hold an utterance against its audio. Segments of one file share its header."""
        if not self._has_prefetched:
            self._has_prefetched = True
            prefetch_audio(self.utterances, "whole" if self.decodes else "header")
        if isinstance(utterance, PerturbedUtterance):
            return perturb_clip(self.inspect(utterance.original), utterance.speed)
        return inspect_audio(utterance, self.read_header)

    def decode(self, clip: Clip) -> Samples:
        """Decode a clip at its own rate, as (channels, samples)."""
        samples, rate = load_audio(clip, None, clip.utterance.source.options.channel)
        if self.keeps_audio and len(samples) == 1:
            self._kept_audio[clip.utterance.id] = samples, rate
        return samples

    def read_mono(self, clip: Clip, sample_rate: int) -> Samples:
        """Give a clip's one channel at `sample_rate`, as (samples,)."""
        if clip.utterance.id not in self._kept_audio:
            return load_mono_samples(clip, sample_rate)
        samples, rate = self._kept_audio.pop(clip.utterance.id)
        return resample(samples, rate, sample_rate).reshape(-1)

    def read_header(self, file: AudioFile) -> AudioInfo:
        """Read a file's header, once in a task."""
        info = self._headers.get(file)
        if info is None:
            info = self._headers[file] = read_info(file)
        return info


@dataclass(frozen=True)
class _Outcome(Generic[Value]):
    """What comes back from a task."""

    value: Value
    rows: int
    problems: list[Problem]
    findings: list[tuple[str, str]]


def split_into_tasks(utterances: Iterable[Utterance], *, decoding: bool) -> Iterator[Task]:
    """Group utterances into tasks: by their number, and for `decoding` by their duration too."""
    if not decoding:
        yield from map(Task, split_into_blocks(utterances, _TASK_ROWS))
        return
    block, seconds = [], 0.0
    for utterance in utterances:
        block.append(utterance)
        seconds += utterance.duration
        if seconds >= _TASK_SECONDS or len(block) == _TASK_ROWS:
            yield Task(block, decodes=True)
            block, seconds = [], 0.0
    if block:
        yield Task(block, decodes=True)


def run_pass(
    work: Callable[[AnyTask], Value],
    tasks: Iterable[AnyTask],
    ledger: Ledger,
    *,
    jobs: Jobs,
    title: str,
    total: int | None = None,
    expected: int | None = None,
) -> Generator[Value, None, None]:
    """Do the tasks in parallel, and yield their results in order, while showing the progress.

    A task's problems are in the ledger by the time that its result is yielded. `total` is the
    number of rows, if it is known. Otherwise `expected` may guess at it, so that processes start
    sooner. `work` can go to other processes only if it can be pickled.
    """
    do_task = functools.partial(_do_task, work)
    results = map_paced(do_task, tasks, jobs, total=total or expected, agree=_have_same_problems)
    with progress.task(title, total) as advance, contextlib.closing(results):
        for outcome in results:
            for problem in outcome.problems:
                ledger.add(problem)
            yield outcome.value
            advance(outcome.rows)


def _do_task(work: Callable[[AnyTask], Value], task: AnyTask) -> _Outcome[Value]:
    value = work(task)
    return _Outcome(value, len(task), task.problems, task.findings)


def _have_same_problems(one: _Outcome[Any], other: _Outcome[Any]) -> bool:
    if one.findings != other.findings:
        return False
    return list(map(str, one.problems)) == list(map(str, other.problems))
