"""Where one of NeMo 3.0's two loaders would not do what a row plainly says."""

import posixpath
from collections.abc import Iterator

from asrdata.data.clips import Clip
from asrdata.data.formats.nemo_tarred import SUB_SUFFIX, parse_shard_number
from asrdata.data.ledger import Problem
from asrdata.data.row_fields import RATE_KEYS, find_audio_key, get_shard_number
from asrdata.data.utterance import Utterance

Finding = tuple[str, str]  # kind, message

NOTICEABLE_SECONDS = 0.1
_WHOLE_MEMBER_SECONDS = 0.2
_LHOTSE, _CLASSIC = "NeMo's Lhotse loader", "NeMo's classic loader"
_FAIL_ON = {"gzip": f"{_CLASSIC} fails", "blank lines": f"{_LHOTSE} fails"}


def describe_file_trait(source: str, trait: str) -> Problem:
    """Say which loader fails on the way that a file is saved, such as gzip."""
    who = _FAIL_ON.get(trait, "both of NeMo's loaders fail")
    return Problem("nemo_fails", source, None, f"{who} on {trait}")


def check_nemo_rules(utterance: Utterance, clip: Clip | None) -> Iterator[Finding]:
    """Yield what NeMo's loaders would do wrong with a row. `clip` is None without its audio."""
    if utterance.is_cut or not utterance.source.format.is_json_manifest:
        return
    yield from _check_fields(utterance)
    yield from _check_text(utterance)
    if utterance.source.shards is None:
        yield from _check_plain_row(utterance, clip)
    else:
        yield from _check_tarred_row(utterance, clip)


def is_misread_for_its_rate(utterance: Utterance, clip: Clip | None) -> bool:
    """Say whether stating a sample rate misleads the Lhotse loader about this row.

    Given a rate, that loader takes the file to be mono and as long as the row's duration.
    """
    if not any(utterance.row.get(key) for key in RATE_KEYS):
        return False
    if clip is None:
        return bool(utterance.offset)
    return (
        bool(clip.offset) or len(clip.channels) > 1 or _seconds_after_end(clip) > NOTICEABLE_SECONDS
    )


def _check_fields(utterance: Utterance) -> Iterator[Finding]:
    row = utterance.row
    if (key := find_audio_key(row)) != "audio_filepath":
        yield "nemo_fails", f"{_LHOTSE} does not know {key}"
    elif isinstance(row[key], list):
        yield "nemo_fails", f"{_LHOTSE} fails on a list of files"
    elif row.get("audio_filename", row[key]) != row[key]:
        yield "nemo_misreads", f"{_CLASSIC} reads audio_filename, and the other audio_filepath"
    if "duration" not in row:
        yield "nemo_fails", "NeMo's loaders need a duration"
    elif not row["duration"]:
        yield "nemo_misreads", "NeMo cannot filter or bucket by a duration of 0 or null"
    if any(isinstance(row.get(key), str) for key in ("duration", "offset")):
        yield "nemo_fails", "NeMo fails on a time that is written as a string"
    if row.get("_skipme"):
        yield "nemo_drops", f"{_LHOTSE} takes _skipme: {row['_skipme']!r} for true"
    if row.get("validation_status", "pass") != "pass":
        yield (
            "nemo_drops",
            f"{_LHOTSE} drops the row for as long as it has a validation_status but 'pass'",
        )


def _check_text(utterance: Utterance) -> Iterator[Finding]:
    stated = utterance.row.get(utterance.source.options.text_field)
    if stated is None and utterance.text:
        yield "nemo_misreads", f"{_LHOTSE} looks only at the text field, and trains on empty text"
    elif stated is not None and not isinstance(stated, str):
        yield "nemo_fails", "NeMo fails on a text that is a number"


def _check_plain_row(utterance: Utterance, clip: Clip | None) -> Iterator[Finding]:
    if any("\\" in path for path in utterance.audio):
        yield "nemo_fails", "NeMo does not take a backslash for a folder separator"
    if is_misread_for_its_rate(utterance, clip):
        yield (
            "nemo_misreads",
            f"with a sample rate in the row, {_LHOTSE} takes the file to be mono and as long as "
            "the row's duration, so it shortens or drops the row",
        )


def _check_tarred_row(utterance: Utterance, clip: Clip | None) -> Iterator[Finding]:
    name, shard = utterance.audio[0], get_shard_number(utterance)
    if shard is None:
        yield "nemo_fails", f"{_LHOTSE} needs shard_id in a single tarred manifest"
    if clip is None:
        if SUB_SUFFIX.search(name):
            yield "nemo_drops", f"{_CLASSIC} counts a -subN row but never reads it"
        return
    member = clip.files[0].member or ""
    if SUB_SUFFIX.search(name) and not SUB_SUFFIX.search(member):
        yield "nemo_drops", f"{_CLASSIC} counts a -subN row but never reads it"
    if SUB_SUFFIX.sub("", name) != member:
        yield "nemo_fails", f"{_LHOTSE} does not match the row to its member {member}"
    elif shard is not None and shard != parse_shard_number(clip.files[0].path):
        yield "nemo_drops", f"{_LHOTSE} looks in shard {shard}, but it is in {clip.files[0].path}"
    if "/" in member or "." in posixpath.splitext(member)[0]:
        yield (
            "nemo_fails",
            f"{_CLASSIC} fails on a member with a folder or a second dot in its name",
        )
    if clip.offset and clip.file_seconds - clip.duration < _WHOLE_MEMBER_SECONDS:
        yield (
            "nemo_misreads",
            f"{_LHOTSE} ignores the offset of a span so close to the whole member",
        )


def _seconds_after_end(clip: Clip) -> float:
    return clip.file_seconds - clip.offset - clip.duration
