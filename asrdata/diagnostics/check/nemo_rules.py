"""Where one of NeMo 3.0's two loaders would not do what a row plainly says."""

import posixpath
from collections.abc import Iterator
from typing import Literal, NamedTuple

from asrdata.data.clips import Clip
from asrdata.data.formats.nemo_tarred import SUB_SUFFIX, parse_shard_number
from asrdata.data.ledger import Problem
from asrdata.data.row_fields import RATE_KEYS, find_audio_key, get_shard_number
from asrdata.data.utterance import Utterance

Finding = tuple[str, str]  # kind, message

NOTICEABLE_SECONDS = 0.1
_WHOLE_MEMBER_SECONDS = 0.2
_LHOTSE, _CLASSIC = "NeMo's Lhotse loader", "NeMo's classic loader"
_FAILS_ON = {"gzip": _CLASSIC, "blank lines": _LHOTSE}


class Loader(NamedTuple):
    """The one of NeMo's loaders that a config chooses."""

    name: Literal["classic", "lhotse"]
    skips_unlisted_members: bool = False

    def __str__(self) -> str:
        return _LHOTSE if self.name == "lhotse" else _CLASSIC

    def stops_at(self, kind: str) -> bool:
        """Tell whether a kind of problem, which is a warning in itself, ends this loader's run."""
        if self.name == "classic":
            return kind in ("nemo_fails", "multi_channel", "trainer_cannot_decode")
        return kind == "nemo_fails" or (
            kind == "unlisted_member" and not self.skips_unlisted_members
        )


class _Quirk(NamedTuple):
    kind: str
    message: str
    only: str | None = None  # the one loader that has it


def describe_file_trait(source: str, trait: str, loader: Loader | None) -> Iterator[Problem]:
    """Say which loader fails on the way that a file is saved, such as gzip, if one in use does."""
    only = _FAILS_ON.get(trait)
    if _concerns(only, loader):
        who = f"{only} fails" if only else "both of NeMo's loaders fail"
        yield Problem("nemo_fails", source, None, f"{who} on {trait}")


def check_nemo_rules(
    utterance: Utterance, clip: Clip | None, loader: Loader | None
) -> list[Finding]:
    """List what a loader, or else either, would do wrong with a row.

    `clip` is None without the row's audio.
    """
    if utterance.is_cut or not utterance.source.format.is_json_manifest:
        return []
    check_audio = _check_plain_row if utterance.source.shards is None else _check_tarred_row
    quirks = *_check_fields(utterance), *_check_text(utterance), *check_audio(utterance, clip)
    if loader and loader.name == "classic":  # Without a config, the channel is asrdata's own.
        quirks = *quirks, *_check_selected_channel(utterance, clip)
    return [(quirk.kind, quirk.message) for quirk in quirks if _concerns(quirk.only, loader)]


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


def _concerns(only: str | None, loader: Loader | None) -> bool:
    return only is None or loader is None or only == str(loader)


def _blame(loader: str, kind: str, deed: str) -> _Quirk:
    return _Quirk(kind, f"{loader} {deed}", loader)


def _check_fields(utterance: Utterance) -> Iterator[_Quirk]:
    row = utterance.row
    if (key := find_audio_key(row)) != "audio_filepath":
        yield _blame(_LHOTSE, "nemo_fails", f"does not know {key}")
    elif isinstance(row[key], list):
        yield _blame(_LHOTSE, "nemo_fails", "fails on a list of files")
    elif row.get("audio_filename", row[key]) != row[key]:
        message = f"{_CLASSIC} reads audio_filename, and the other audio_filepath"
        yield _Quirk("nemo_misreads", message)
    if "duration" not in row:
        yield _Quirk("nemo_fails", "NeMo's loaders need a duration")
    elif not row["duration"]:
        yield _Quirk("nemo_misreads", "NeMo cannot filter or bucket by a duration of 0 or null")
    if any(isinstance(row.get(key), str) for key in ("duration", "offset")):
        yield _Quirk("nemo_fails", "NeMo fails on a time that is written as a string")
    if row.get("_skipme"):
        yield _blame(_LHOTSE, "nemo_drops", f"takes _skipme: {row['_skipme']!r} for true")
    if row.get("validation_status", "pass") != "pass":
        deed = "drops the row for as long as it has a validation_status but 'pass'"
        yield _blame(_LHOTSE, "nemo_drops", deed)


def _check_text(utterance: Utterance) -> Iterator[_Quirk]:
    stated = utterance.row.get(utterance.source.options.text_field)
    if stated is None and utterance.text:
        deed = "looks only at the text field, and trains on empty text"
        yield _blame(_LHOTSE, "nemo_misreads", deed)
    elif stated is not None and not isinstance(stated, str):
        yield _Quirk("nemo_fails", "NeMo fails on a text that is a number")


def _check_plain_row(utterance: Utterance, clip: Clip | None) -> Iterator[_Quirk]:
    if any("\\" in path for path in utterance.audio):
        yield _Quirk("nemo_fails", "NeMo does not take a backslash for a folder separator")
    if clip and any(file.unpack for file in clip.files):
        yield _Quirk("nemo_fails", "NeMo cannot follow a path into Parquet; convert --to tarred")
    if is_misread_for_its_rate(utterance, clip):
        message = (
            f"with a sample rate in the row, {_LHOTSE} takes the file to be mono and as long as "
            "the row's duration, so it shortens or drops the row"
        )
        yield _Quirk("nemo_misreads", message, _LHOTSE)


def _check_tarred_row(utterance: Utterance, clip: Clip | None) -> Iterator[_Quirk]:
    name, shard = utterance.audio[0], get_shard_number(utterance)
    if shard is None:
        yield _blame(_LHOTSE, "nemo_fails", "needs shard_id in a single tarred manifest")
    member = (clip.files[0].member or "") if clip else ""
    if SUB_SUFFIX.search(name) and not SUB_SUFFIX.search(member):
        yield _blame(_CLASSIC, "nemo_drops", "counts a -subN row but never reads it")
    if clip is None:
        return
    if SUB_SUFFIX.sub("", name) != member:
        yield _blame(_LHOTSE, "nemo_fails", f"does not match the row to its member {member}")
    elif shard is not None and shard != parse_shard_number(clip.files[0].path):
        deed = f"looks in shard {shard}, but it is in {clip.files[0].path}"
        yield _blame(_LHOTSE, "nemo_drops", deed)
    if "/" in member or "." in posixpath.splitext(member)[0]:
        deed = "fails on a member with a folder or a second dot in its name"
        yield _blame(_CLASSIC, "nemo_fails", deed)
    if clip.offset and clip.file_seconds - clip.duration < _WHOLE_MEMBER_SECONDS:
        deed = "ignores the offset of a span so close to the whole member"
        yield _blame(_LHOTSE, "nemo_misreads", deed)


def _check_selected_channel(utterance: Utterance, clip: Clip | None) -> Iterator[_Quirk]:
    source = utterance.source
    if source.shards and source.options.channel is not None and clip and len(clip.channels) > 1:
        deed = "ignores channel_selector on tarred data, and fails on several channels"
        yield _blame(_CLASSIC, "nemo_fails", deed)


def _seconds_after_end(clip: Clip) -> float:
    return clip.file_seconds - clip.offset - clip.duration
