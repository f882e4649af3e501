"""From a part's utterances to the lines of its manifest and of its cuts."""

from dataclasses import replace
from typing import NamedTuple

from asrdata.data.formats.cuts import make_converted_cut
from asrdata.data.formats.json_lines import encode_lines
from asrdata.data.formats.plain_cuts import make_plain_cuts
from asrdata.data.passes import Task
from asrdata.data.plain_clips import inspect_plain_rows
from asrdata.data.plain_rows import PlainRows
from asrdata.data.row_fields import as_text
from asrdata.data.utterance import Row, Utterance


class PartLines(NamedTuple):
    """What some rows add to a part's two files."""

    rows: bytes
    cuts: bytes
    durations: list[float]  # seconds
    speakers: set[str | None]


def encode_task(is_transcribed: bool, task: Task) -> PartLines:
    """Measure the audio of a task's utterances, and encode those that it bears out."""
    quick = encode_plain_task(task) if is_transcribed else None
    return quick or encode_each_row(is_transcribed, task)


def encode_each_row(is_transcribed: bool, task: Task) -> PartLines:
    """Take the careful way, which names what is wrong with a row."""
    rows, cuts = [], []
    for clip, cut in task.map_clips(make_converted_cut):
        rows.append({**clip.utterance.row, "duration": clip.duration})
        if not is_transcribed:  # Mixed in as noise, it must add no text to the speech.
            cut["supervisions"] = []
        cuts.append(cut)
    return _make_lines(rows, encode_lines(cuts))


def encode_plain_task(task: Task) -> PartLines | None:
    """Give the same lines by columns, if all the audio is intact and mono."""
    stated = _gather_columns(task.utterances)
    inspected = inspect_plain_rows(stated, task.read_header)
    if inspected is None or not all(inspected[1]):
        return None
    clips = inspected[0]
    # A duration of 0 only asked for the audio's own, and is not to be kept in the cut as written.
    pairs = zip(stated.durations, clips.durations, strict=True)
    filled = replace(stated, durations=[written or measured for written, measured in pairs])
    cuts = make_plain_cuts(replace(clips, rows=filled))
    measured_rows = zip(stated.list_rows(), clips.durations, strict=True)
    rows = [{**row, "duration": duration} for row, duration in measured_rows]
    return _make_lines(rows, encode_lines(cuts))


def _gather_columns(utterances: list[Utterance]) -> PlainRows:
    rows = [utterance.row for utterance in utterances]
    return PlainRows(
        source=utterances[0].source,  # Only its options are read, and those are the same for all.
        keys=frozenset().union(*rows),
        rows=rows,
        lines=[utterance.line for utterance in utterances],
        ids=[utterance.id for utterance in utterances],
        paths=[utterance.audio[0] for utterance in utterances],
        offsets=[utterance.offset for utterance in utterances],
        durations=[utterance.duration for utterance in utterances],
        texts=[utterance.text or "" for utterance in utterances],
    )


def _make_lines(rows: list[Row], cuts: bytes) -> PartLines:
    return PartLines(
        rows=encode_lines(rows),
        cuts=cuts,
        durations=[row["duration"] for row in rows],
        speakers={as_text(row["speaker"]) for row in rows if "speaker" in row},
    )
