"""NeMo's manifests: reading what a row plainly says, and writing rows that lose no field."""

import functools
import os
import re
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from asrdata.data.audio_paths import get_source_path, list_audio_paths, relocate_cut
from asrdata.data.clips import ROUNDING_SECONDS, Clip
from asrdata.data.cut_fields import AS_WRITTEN, get_custom_fields, list_supervisions, unescape_value
from asrdata.data.formats.json_lines import JsonManifest, write_manifest
from asrdata.data.ids import derived_id
from asrdata.data.ledger import excerpt
from asrdata.data.paths import find_holding_file, resolve_path, split_archive_offset
from asrdata.data.plain_clips import PlainClips
from asrdata.data.row_fields import (
    MAX_SECONDS,
    MIN_DURATION,
    TEXT_ALIASES,
    as_text,
    check_row_limit,
    find_audio_key,
    get_language,
    get_stated_id,
    is_skipped,
    parse_seconds,
)
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import RowError, UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, describe_bad_byte, read_text

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion


_DUPLICATE_SUFFIX = re.compile(r"(-dup\d+)+$")
# These come first in a row, as people expect them to.
_LEADING_FIELDS: Row = {"audio_filepath": None, "duration": None, "text": None}


class NemoManifest(JsonManifest):
    """JSON lines with `audio_filepath`, `duration` and `text`.

    It recognizes no file, since it is the default for those that no other format recognizes.
    """

    def check_options(self, given: Collection[str]) -> None:
        if "sample_rate" in given or "channel" in given:
            raise UsageError(
                "A NeMo manifest points at the files as they are, so it cannot carry --sample-rate "
                "or --channel. Use --to tarred, or set sample_rate and channel_selector in "
                "train_ds."
            )
        if "perturb_speed" in given:
            raise UsageError(
                "A NeMo manifest points at the files as they are, so it cannot carry "
                "--perturb-speed. Use --to tarred, or set perturb_speed in train_ds."
            )

    def write(self, conversion: "Conversion") -> None:
        folder = os.path.abspath(conversion.path.parent)
        from_clip = functools.partial(row_from_clip, folder=folder)
        from_utterance = functools.partial(make_trusted_row, folder=folder)
        from_plain_clips = functools.partial(_make_plain_rows, folder=folder)
        lines = conversion.encode_rows(from_clip, from_utterance, from_plain_clips)
        write_manifest(conversion, lines)


# Reading


def parse_nemo_row(row: Row, source: Source, line: int) -> Utterance:
    """Read what a NeMo row states. A bad row raises a `RowError`."""
    # Each test for the usual case comes first: this function sets the pace of every command.
    path = row.get("audio_filepath")
    audio = (path,) if type(path) is str and path and "\0" not in path else _parse_audio_paths(row)
    duration = row.get("duration")
    if type(duration) is not float or not MIN_DURATION <= duration <= MAX_SECONDS:
        duration = parse_seconds(row, "duration") or parse_seconds(row, "context_duration") or 0.0
        check_row_limit("a duration in a row", duration, "duration")
    offset = parse_seconds(row, "offset") if "offset" in row else None
    if not (duration or offset):
        offset = None  # From the start to the end is the whole file.
    text = row.get(source.options.text_field)
    if type(text) is not str:
        text = _parse_text(row, source)
    name = ("id" in row and get_stated_id(row)) or derived_id(audio[0], offset, duration)
    skipped = "_skipme" in row and is_skipped(row)
    return Utterance(name, audio, offset, duration, text, row, source, line, False, skipped)


def _parse_audio_paths(row: Row) -> tuple[str, ...]:
    key = find_audio_key(row)
    if key is None:
        if "recording_id" in row or "sources" in row:
            hint = "Lhotse's recordings and supervisions must each be in a file of their own"
        else:
            hint = f"its keys are {excerpt(list(row))}"
        raise RowError("missing_field", f"the row has no audio_filepath; {hint}")
    paths = row[key] if isinstance(row[key], list) else [row[key]]
    if not paths or not all(isinstance(path, str) and path and "\0" not in path for path in paths):
        message = f"{key} must be a path, or a list with one per channel, not {excerpt(row[key])}"
        raise RowError("bad_value", message)
    return tuple(paths)


def _parse_text(row: Row, source: Source) -> str | None:
    field = source.options.text_field
    if field != "text" and field not in row:
        raise RowError("missing_field", f"the row has no {field!r}, the text field")
    keys = (field, *TEXT_ALIASES) if field == "text" else (field,)
    key = next((key for key in keys if row.get(key) is not None), None)
    if key is None:
        return None
    if (text := as_text(row[key])) is None:
        raise RowError("bad_value", f"{key} must be a string, not {excerpt(row[key])}")
    return _read_text_file(text, source) if key == "text_filepath" else text


def _read_text_file(written: str, source: Source) -> str:
    try:
        return " ".join(read_text(resolve_path(written, source), "the size of a row").split())
    except UnicodeDecodeError as error:
        raise RowError("bad_encoding", f"in {written}, {describe_bad_byte(error)}") from error
    except (UsageError, BrokenFile, ValueError) as error:
        raise RowError("missing_text", f"text_filepath: {str(error).rstrip('.')}") from error


# Writing


def row_from_clip(clip: Clip, folder: str) -> Row:
    """Make a row that points at the clip's files, for a manifest that will lie in `folder`."""
    if not clip.files or not clip.has_all_channels:
        raise _refuse_complex_cut()
    return _make_row(clip.utterance, [str(file) for file in clip.files], clip.duration, folder)


def make_trusted_row(utterance: Utterance, folder: str) -> Row:
    """Make the row of `row_from_clip` from what the source states, without opening the audio."""
    if utterance.channel is not None:
        raise _refuse_complex_cut()
    if not utterance.is_cut:
        return _make_row(utterance, list_audio_paths(utterance), utterance.duration, folder)
    cut = relocate_cut(utterance)
    recording = cut.get("recording") or {}
    sources = recording.get("sources") or []
    channels = [channel for source in sources for channel in source.get("channels", [])]
    if (
        not sources
        or recording.get("transforms")
        or channels not in ([cut.get("channel")], cut.get("channel"))
    ):
        raise _refuse_complex_cut()
    return _make_row(utterance, list(map(get_source_path, sources)), utterance.duration, folder)


def to_nemo_fields(utterance: Utterance) -> Row:
    """Collect all that a row says, as a NeMo row. Its path and times are still as written."""
    if utterance.is_cut:
        row = _flatten_cut(utterance.row, utterance.source.options.channel)
    else:
        row = dict(utterance.row)
        if utterance.channel is not None:
            del row["channel"]
        if utterance.source.options.lang_field != "lang":
            row.setdefault("lang", get_language(row, utterance.source.options.lang_field))
    if isinstance(old := row.get("text"), str) and old != utterance.text:
        row.setdefault("replaced_text", old)  # Another field was chosen as the text.
    row["text"] = utterance.text or ""
    return {**_LEADING_FIELDS, **row}


def set_audio(row: Row, path: Any) -> None:
    """Set a row's audio, also under an alias that NeMo's classic loader would prefer."""
    if (alias := find_audio_key({**row, "audio_filepath": None})) and alias != "context":
        row[alias] = path
    row["audio_filepath"] = path


def keep_id(row: Row, name: str, derived: str) -> None:
    """State the id, unless a reader would arrive at it anyway."""
    if (get_stated_id(row) or derived) not in (name, _DUPLICATE_SUFFIX.sub("", name)):
        row["id"] = name


def _make_row(utterance: Utterance, paths: list[str], duration: float, folder: str) -> Row:
    """Make a row with these paths and this duration, keeping its own spelling where that holds."""
    if split_archive_offset(paths[0]) and find_holding_file(paths[0]) != paths[0]:
        message = "NeMo cannot read audio inside a Kaldi archive; --to tarred stores it"
        raise RowError("not_convertible", message)
    row = to_nemo_fields(utterance)
    written = row["audio_filepath"]
    spellings = written if isinstance(written, list) else [written]
    resolved = [_resolve_from(folder, spelling) for spelling in spellings]
    if resolved == [_normalize_path(path) for path in paths]:
        set_audio(row, written)
    else:
        set_audio(row, paths[0] if len(paths) == 1 else paths)
    stated = row["duration"]
    if type(stated) not in (int, float) or not 0 <= stated - duration <= ROUNDING_SECONDS:
        row["duration"] = duration
    offset = row.get("offset")
    if isinstance(offset, str) or (offset or 0) != (utterance.offset or 0):
        row["offset"] = utterance.offset or 0.0
    elif offset is None and stated != duration and _leaves_a_tail(utterance):
        row["offset"] = 0.0  # Without it, NeMo's Lhotse loader reads the whole file.
    if utterance.is_cut:
        keep_id(row, utterance.id, derived_id(paths[0], row.get("offset"), row["duration"]))
    return row


def _make_plain_rows(clips: PlainClips, folder: str) -> list[Row]:
    """Make the rows of `_make_row` for plain clips, whose times always hold as they are written."""
    rows = [{**_LEADING_FIELDS, **row} for row in clips.rows.list_rows()]
    if clips.paths != clips.rows.paths:
        for row, path in zip(rows, clips.paths, strict=True):
            if _resolve_from(folder, row["audio_filepath"]) != _normalize_path(path):
                row["audio_filepath"] = path
    return rows


def _flatten_cut(cut: Row, channel: int | str | None) -> Row:
    """Collect a cut's custom fields, and what its supervisions agree on, as a NeMo row's."""
    stored = _as_fields(get_custom_fields(cut))
    custom = {key: unescape_value(value) for key, value in stored.items()}
    as_written = custom.pop(AS_WRITTEN, None)
    custom.pop("dataloading_info", None)
    custom.pop("text", None)  # NeMo's adapter leaves a copy here, which may since have gone stale.
    row = {**custom, **_as_fields(as_written)}
    supervisions = list_supervisions(cut, channel)
    if len(supervisions) == 1:
        row = {**_as_fields(supervisions[0].get("custom")), **row}
    for key, lhotse_key in (("speaker", "speaker"), ("gender", "gender"), ("lang", "language")):
        values = {as_text(supervision.get(lhotse_key)) for supervision in supervisions}
        stated = get_language(row, "lang") if key == "lang" else as_text(row.get(key))
        if len(values) == 1 and (value := values.pop()) and value != stated:
            row[key] = value
    return row


def _as_fields(value: Any) -> Row:
    """Take anything but a mapping for no fields. `check` and `convert` name such a cut."""
    return value if isinstance(value, dict) else {}


def _leaves_a_tail(utterance: Utterance) -> bool:
    """Tell whether the row is a cut that ends before its recording does."""
    if not utterance.is_cut:
        return False
    recording = utterance.row["recording"]
    return bool(recording.get("duration", 0) - utterance.duration > ROUNDING_SECONDS)


def _resolve_from(folder: str, spelling: Any) -> str | None:
    return _normalize_path(os.path.join(folder, spelling)) if isinstance(spelling, str) else None


def _normalize_path(path: str) -> str:
    return storage.follow_links(path) if ".." in path else os.path.normpath(path)


def _refuse_complex_cut() -> RowError:
    return RowError(
        "not_convertible",
        "a NeMo row can only point at a span of whole files, and this cut is mixed, padded, "
        "transformed, one channel of several, or has no audio; --to tarred stores its audio",
    )
