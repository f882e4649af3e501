"""The two files of `check --fix`: the usable rows, repaired, and the rest with their reasons."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from asrdata.data.audio_paths import relocated_cut
from asrdata.data.clips import Clip
from asrdata.data.formats.cuts_writer import unadapted_cut
from asrdata.data.formats.nemo import RATE_KEYS
from asrdata.data.formats.nemo_tarred import SUB_SUFFIX, shard_number
from asrdata.data.formats.nemo_writer import row_fields, row_from_clip, set_audio, trusted_row
from asrdata.data.ledger import Problem
from asrdata.data.utterance import Row, Utterance
from asrdata.diagnostics.check.nemo_rules import misled_by_rate
from asrdata.diagnostics.check.rows import stops_early
from asrdata.runtime.outputs import read_start

_REJECTION_START = re.compile(rb'\{"source":".*","line":\w+,"reasons":\[')


def rejected_path(fixed: Path) -> Path:
    return fixed.with_name(f"{Path(fixed.name.removesuffix('.gz')).stem}.rejected.jsonl")


def is_own_rejections(path: Path) -> bool:
    """Whether a file is the list of rejected rows of an earlier `--fix`, which may be empty."""
    start = read_start(path, 8192)
    return not start or _REJECTION_START.match(start) is not None


def repaired(utterance: Utterance, clip: Clip | None, folder: str) -> Row:
    """The row in the form that both of NeMo's loaders read as we do. A cut stays a cut."""
    if utterance.is_cut:
        return unadapted_cut(clip) if clip else relocated_cut(utterance)
    if utterance.source.shards is not None:
        row = _tarred(utterance, clip)
    else:
        row = row_from_clip(clip, folder) if clip else trusted_row(utterance, folder)
    if clip and stops_early(clip):
        row["offset"] = 0.0
    for key in RATE_KEYS:
        if misled_by_rate(utterance, clip):
            row.pop(key, None)
        elif clip and key in row:
            row[key] = clip.sample_rate
    row.pop("_skipme", None)
    if not row["duration"]:  # Without the audio, it cannot be known.
        del row["duration"]
    return row


def rejections(problems: Iterable[Problem]) -> Iterator[Row]:
    """One for each row, from problems in source order."""
    for (source, line), group in groupby(problems, lambda problem: (problem.source, problem.line)):
        own = list(group)
        reasons = [{"kind": problem.kind, "message": problem.message} for problem in own]
        yield {"source": source, "line": line, "reasons": reasons, "row": own[0].row}


def _tarred(utterance: Utterance, clip: Clip | None) -> Row:
    """It goes on naming a member of the same shards. Rows of one member get that very name."""
    row = row_fields(utterance)
    row["duration"] = clip.duration if clip else utterance.duration
    if "offset" in row:
        row["offset"] = utterance.offset or 0.0
    if clip:
        set_audio(row, clip.files[0].member)
        row["shard_id"] = shard_number(clip.files[0].path)
    else:
        set_audio(row, SUB_SUFFIX.sub("", utterance.audio[0]))
    return row
