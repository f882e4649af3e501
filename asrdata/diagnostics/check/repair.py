"""The two files of `check --fix`: the usable rows, repaired, and the rest with their reasons."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from asrdata.data.audio_paths import relocate_cut, relocate_features
from asrdata.data.clips import Clip
from asrdata.data.formats.cuts import make_original_cut
from asrdata.data.formats.nemo import make_trusted_row, row_from_clip, set_audio, to_nemo_fields
from asrdata.data.formats.nemo_tarred import SUB_SUFFIX, parse_shard_number
from asrdata.data.ledger import Problem
from asrdata.data.row_fields import RATE_KEYS
from asrdata.data.utterance import Row, Utterance
from asrdata.diagnostics.check.audio_checks import stops_early
from asrdata.diagnostics.check.nemo_rules import is_misread_for_its_rate
from asrdata.diagnostics.check.row_checks import CheckedRow
from asrdata.runtime.storage import read_start

_REJECTION_START = re.compile(rb'\{"source":".*","line":\w+,"reasons":\[')


def name_rejections_file(fixed: Path) -> Path:
    return fixed.with_name(f"{Path(fixed.name.removesuffix('.gz')).stem}.rejected.jsonl")


def was_written_by_fix(path: Path) -> bool:
    """Say whether a file is the list of rejected rows of an earlier `--fix`, which may be empty."""
    start = read_start(path, 8192)
    return not start or _REJECTION_START.match(start) is not None


def repair_row(checked: CheckedRow, folder: str) -> Row:
    """Rewrite a row so that both of NeMo's loaders read it as we do. A cut remains a cut."""
    utterance, clip = checked.utterance, checked.clip
    if utterance.is_cut:
        return _repair_cut(checked)
    if utterance.source.shards is not None:
        row = _repair_tarred_row(utterance, clip)
    else:
        row = row_from_clip(clip, folder) if clip else make_trusted_row(utterance, folder)
    if clip and stops_early(clip):
        row["offset"] = 0.0
    for key in RATE_KEYS:
        if is_misread_for_its_rate(utterance, clip):
            row.pop(key, None)
        elif clip and key in row:
            row[key] = clip.sample_rate
    row.pop("_skipme", None)
    if not row["duration"]:  # Without the audio, it cannot be known.
        del row["duration"]
    return row


def list_rejections(problems: Iterable[Problem]) -> Iterator[Row]:
    """Make a record of each row that is left out, from problems in source order."""
    for (source, line), group in groupby(problems, lambda problem: (problem.source, problem.line)):
        of_row = list(group)
        reasons = [{"kind": problem.kind, "message": problem.message} for problem in of_row]
        yield {"source": source, "line": line, "reasons": reasons, "row": of_row[0].row}


def _repair_cut(checked: CheckedRow) -> Row:
    utterance, clip = checked.utterance, checked.clip
    if any(kind == "features_without_audio" for kind, _ in checked.findings):
        return {**relocate_features(utterance), "id": utterance.id}
    cut = relocate_cut(utterance)  # The clip's own cut lacks the features.
    return make_original_cut(replace(clip, cut=cut)) if clip else cut


def _repair_tarred_row(utterance: Utterance, clip: Clip | None) -> Row:
    """Rewrite a row for the same shards, with the exact name of its member."""
    row = to_nemo_fields(utterance)
    row["duration"] = clip.duration if clip else utterance.duration
    if "offset" in row:
        row["offset"] = utterance.offset or 0.0
    if clip:
        set_audio(row, clip.files[0].member)
        row["shard_id"] = parse_shard_number(clip.files[0].path)
    else:
        set_audio(row, SUB_SUFFIX.sub("", utterance.audio[0]))
    return row
