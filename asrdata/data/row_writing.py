"""Making the JSON lines of a manifest, one task at a time. Only bytes leave the worker."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import msgspec

from asrdata.data.clips import Clip
from asrdata.data.cut_fields import check_text_is_own
from asrdata.data.formats.json_lines import encode_lines
from asrdata.data.passes import Task, split_into_tasks
from asrdata.data.plain_clips import PlainClips, inspect_plain_rows, trust_plain_rows
from asrdata.data.plain_rows import PlainRows
from asrdata.data.reading import Block
from asrdata.data.utterance import Row, Utterance

Value = TypeVar("Value")

# So few that the new objects stay in the processor's cache, and die before a garbage collection.
_TASK_ROWS = 256


class RowMakers(NamedTuple):
    """A format's three ways to make the rows of its manifest. Where two apply, they agree."""

    from_clip: Callable[[Clip], Row]
    from_utterance: Callable[[Utterance], Row]  # without opening the audio
    from_plain_clips: Callable[[PlainClips], Sequence[Any]]  # any values that msgspec can encode


class EncodedRows(NamedTuple):
    """The lines that a task has made."""

    text: bytes
    rows: int
    seconds: float


@dataclass
class PlainTask(Task):
    """A task whose rows are still columns. It has no `utterances` until it needs some."""

    rows: PlainRows

    def __len__(self) -> int:
        return len(self.rows)


def split_blocks_into_tasks(blocks: Iterable[PlainRows | Block]) -> Iterator[Task]:
    """Divide each block into tasks that open no more of the audio than its headers."""
    for block in blocks:
        if isinstance(block, PlainRows):
            for start in range(0, len(block), _TASK_ROWS):
                yield PlainTask([], block.select(slice(start, start + _TASK_ROWS)))
        else:
            yield from split_into_tasks(block, decoding=False)


def encode_trusted_rows(makers: RowMakers, task: Task) -> EncodedRows:
    """Make the lines of a task from what its rows state."""
    utterances = task.utterances
    if isinstance(task, PlainTask):
        if clips := trust_plain_rows(task.rows):
            return _encode(makers.from_plain_clips(clips), clips.durations)
        utterances = task.rows.make_utterances()

    def make_row(utterance: Utterance) -> Row:
        _check_own_text(utterance)
        return makers.from_utterance(utterance)

    made = list(task.map_utterances(make_row, utterances))
    return _encode([row for _, row in made], [utterance.duration for utterance, _ in made])


def encode_inspected_rows(makers: RowMakers, task: Task) -> EncodedRows:
    """Make the lines of a task from its rows and the headers of their audio."""
    if not isinstance(task, PlainTask):
        return _encode_made(_make_carefully(makers, task, task.utterances))
    inspected = inspect_plain_rows(task.rows, task.read_header)
    if inspected is None:
        return _encode_made(_make_carefully(makers, task, task.rows.make_utterances()))
    clips, fits = inspected
    rows = makers.from_plain_clips(clips)
    if all(fits):
        return _encode(rows, clips.durations)
    others = task.rows.select([not fit for fit in fits]).make_utterances()
    quickly = map(_Made, itertools.compress(task.rows.ids, fits), rows, clips.durations)
    by_id = {made.id: made for made in (*quickly, *_make_carefully(makers, task, others))}
    return _encode_made([by_id[name] for name in task.rows.ids if name in by_id])


def work_on_own_text(work: Callable[[Clip], Value], clip: Clip) -> Value:
    """Do `work` on a clip, unless it is a cut with text that is spoken outside it."""
    _check_own_text(clip.utterance)
    return work(clip)


class _Made(msgspec.Struct, gc=False):
    id: str
    row: Any
    seconds: float


def _make_carefully(makers: RowMakers, task: Task, utterances: Block) -> list[_Made]:
    task.utterances = utterances
    made = task.map_clips(lambda clip: work_on_own_text(makers.from_clip, clip))
    return [_Made(clip.utterance.id, row, clip.duration) for clip, row in made]


def _check_own_text(utterance: Utterance) -> None:
    if utterance.is_cut:
        check_text_is_own(utterance.row)


def _encode_made(made: list[_Made]) -> EncodedRows:
    return _encode([one.row for one in made], [one.seconds for one in made])


def _encode(rows: Sequence[Any], durations: list[float]) -> EncodedRows:
    return EncodedRows(encode_lines(rows), len(rows), sum(durations))
