"""The lines of a data directory in Kaldi's order, and its recordings, all sorted on disk."""

import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from asrdata.data.ids import IdRegistry
from asrdata.runtime.parallel import split_into_blocks
from asrdata.runtime.spool import Spool

_BLOCK_RECORDINGS = 4096


class Line(msgspec.Struct, gc=False, array_like=True):
    """What the tables will say of one utterance."""

    key: str
    speaker: str
    text: str | None
    gender: str | None
    language: str | None
    seconds: float
    features: str = ""  # their location, if they are stored in an archive
    frames: str = ""
    frame_shift: str = ""
    wav: str = ""  # as wav.scp has it, if there is audio
    recording: str = ""
    recording_seconds: float = 0.0
    start: float | None = None  # None for a whole recording


class Recording(msgspec.Struct, gc=False, array_like=True):
    """A line of wav.scp, with some consecutive utterances that lie in it."""

    wav: str
    name: str
    seconds: float
    first_line: int
    lines: int


def sort_lines(lines: Spool[Line]) -> tuple[Spool[Line], bool]:
    """Sort the lines by key, in C's order. Also tells whether the keys have been changed.

    Kaldi needs that to be the order of the speakers too, so keys may get their speaker as a prefix.
    """
    if ordered := _sort_if_valid(lines):
        return ordered, False
    if ordered := _sort_if_valid(lines.spool_beside(Line, map(_prefix_with_hyphen, lines))):
        return ordered, True
    return lines.spool_beside(Line, map(_prefix_with_mark, lines)).sort(attrgetter("key")), True


def name_recordings(lines: Spool[Line]) -> tuple[Spool[Recording], Iterator[str]]:
    """Give each distinct `wav` a unique name.

    Returns the recordings in the order of their names, and the name for each of the lines.
    """
    uses = lines.spool_beside(Recording, _list_uses(lines)).sort(attrgetter("wav"))
    distinct = lines.spool_beside(Recording, _merge_uses(uses)).sort(attrgetter("first_line"))
    recordings = lines.spool_beside(Recording, _make_names_unique(distinct))
    named_uses = (
        replace(use, name=recording.name)
        for recording, (_, group) in zip(
            recordings.sort(attrgetter("wav")),
            itertools.groupby(uses, attrgetter("wav")),
            strict=True,
        )
        for use in group
    )
    in_line_order = lines.spool_beside(Recording, named_uses).sort(attrgetter("first_line"))
    names = (name for use in in_line_order for name in itertools.repeat(use.name, use.lines))
    return recordings.sort(attrgetter("name")), names


def _sort_if_valid(lines: Spool[Line]) -> Spool[Line] | None:
    """Sort the lines by key. Returns None if a key repeats, or the speakers are out of order."""
    if _is_in_kaldi_order(lines):
        return lines
    ordered = lines.sort(attrgetter("key"))
    return ordered if _is_in_kaldi_order(ordered) else None


def _is_in_kaldi_order(lines: Iterable[Line]) -> bool:
    return all(a.key < b.key and a.speaker <= b.speaker for a, b in itertools.pairwise(lines))


def _prefix_with_hyphen(line: Line) -> Line:
    if not f"{line.key}-".startswith(f"{line.speaker}-"):
        line.key = f"{line.speaker}-{line.key}"
    return line


def _prefix_with_mark(line: Line) -> Line:
    """Join speaker and key with "!". No character of a key sorts before it, so this always does."""
    line.speaker = line.speaker.replace("%", "%25").replace("!", "%21")
    line.key = f"{line.speaker}!{line.key}"
    return line


def _list_uses(lines: Iterable[Line]) -> Iterator[Recording]:
    """Yield a recording for each run of lines with the same audio."""
    position = 0
    for wav, run in itertools.groupby(lines, attrgetter("wav")):
        # A run may be all the lines, so only its last one is kept, with its number.
        count, last = deque(enumerate(run, 1), maxlen=1).pop()
        yield Recording(wav, last.recording, last.recording_seconds, position, count)
        position += count


def _merge_uses(uses: Iterable[Recording]) -> Iterator[Recording]:
    """Yield each recording once, at the place of its first use. `uses` are sorted by `wav`."""
    for _, group in itertools.groupby(uses, attrgetter("wav")):
        yield functools.reduce(
            lambda merged, use: replace(use, first_line=merged.first_line), group
        )


def _make_names_unique(recordings: Spool[Recording]) -> Iterator[Recording]:
    registry = IdRegistry()
    registry.reserve(recording.name for recording in recordings)
    for block in split_into_blocks(recordings, _BLOCK_RECORDINGS):
        names = registry.claim([recording.name for recording in block])
        for recording, name in zip(block, names, strict=True):
            yield replace(recording, name=name)
