"""Rows for NeMo manifests, with every field that the source had."""

import os
import re
from typing import Any

from asrdata.data.audio_paths import audio_paths, relocated_cut, source_path
from asrdata.data.clips import ROUNDING_SECONDS, Clip
from asrdata.data.formats.cuts import custom_fields, supervisions, unescaped
from asrdata.data.formats.cuts_writer import AS_WRITTEN
from asrdata.data.formats.nemo import as_text, audio_key, language, stated_id
from asrdata.data.ids import derived_id
from asrdata.data.paths import holding_file, in_archive
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import RowError

_DUPLICATE_SUFFIX = re.compile(r"(-dup\d+)+$")


def row_from_clip(clip: Clip, folder: str) -> Row:
    """A row that points at the clip's own files, for a manifest that will lie in `folder`."""
    if not clip.files or not clip.has_all_channels:
        raise _not_a_span()
    return _located_row(clip.utterance, [str(file) for file in clip.files], clip.duration, folder)


def trusted_row(utterance: Utterance, folder: str) -> Row:
    """The same, made without opening the audio."""
    if utterance.channel is not None:
        raise _not_a_span()
    if not utterance.is_cut:
        return _located_row(utterance, audio_paths(utterance), utterance.duration, folder)
    cut = relocated_cut(utterance)
    recording = cut.get("recording") or {}
    sources = recording.get("sources") or []
    channels = [channel for source in sources for channel in source.get("channels", [])]
    if (
        not sources
        or recording.get("transforms")
        or channels not in ([cut.get("channel")], cut.get("channel"))
    ):
        raise _not_a_span()
    return _located_row(utterance, list(map(source_path, sources)), utterance.duration, folder)


def row_fields(utterance: Utterance) -> Row:
    """Everything that the row says, as a NeMo row. Its path and times are still as written."""
    if utterance.is_cut:
        row = _cut_fields(utterance.row, utterance.source.options.channel)
    else:
        row = dict(utterance.row)
        if utterance.channel is not None:
            del row["channel"]
        if utterance.source.options.lang_field != "lang":
            row.setdefault("lang", language(row, utterance.source.options.lang_field))
    if isinstance(old := row.get("text"), str) and old != utterance.text:
        row.setdefault("replaced_text", old)  # Another field was chosen as the text.
    row["text"] = utterance.text or ""
    # These come first, as people expect them to.
    return {"audio_filepath": None, "duration": None, "text": None, **row}


def set_audio(row: Row, path: Any) -> None:
    """Also under an alias, which NeMo's classic loader would prefer."""
    if (alias := audio_key({**row, "audio_filepath": None})) and alias != "context":
        row[alias] = path
    row["audio_filepath"] = path


def keep_id(row: Row, name: str, derived: str) -> None:
    """State the id, unless a reader would arrive at it anyway."""
    if (stated_id(row) or derived) not in (name, _DUPLICATE_SUFFIX.sub("", name)):
        row["id"] = name


def _located_row(utterance: Utterance, paths: list[str], duration: float, folder: str) -> Row:
    if in_archive(paths[0]) and holding_file(paths[0]) != paths[0]:
        message = "NeMo cannot read audio inside a Kaldi archive; --to tarred stores it"
        raise RowError("not_convertible", message)
    row = row_fields(utterance)
    written = row["audio_filepath"]
    spellings = written if isinstance(written, list) else [written]
    if [_seen_from(folder, spelling) for spelling in spellings] == list(map(_real, paths)):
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


def _cut_fields(cut: Row, channel: int | str | None) -> Row:
    custom = {key: unescaped(value) for key, value in custom_fields(cut).items()}
    as_written = custom.pop(AS_WRITTEN, None)
    custom.pop("dataloading_info", None)
    custom.pop("text", None)  # NeMo's adapter leaves a copy here, which may since have gone stale.
    row = {**custom, **(as_written if isinstance(as_written, dict) else {})}
    spoken = supervisions(cut, channel)
    for supervision in spoken[:1] if len(spoken) == 1 else []:
        row = {**(supervision.get("custom") or {}), **row}
    for key, theirs in (("speaker", "speaker"), ("gender", "gender"), ("lang", "language")):
        values = {as_text(supervision.get(theirs)) for supervision in spoken}
        ours = language(row, "lang") if key == "lang" else as_text(row.get(key))
        if len(values) == 1 and (value := values.pop()) and value != ours:
            row[key] = value
    return row


def _leaves_a_tail(utterance: Utterance) -> bool:
    """Whether the row is a cut that ends before its recording does."""
    if not utterance.is_cut:
        return False
    recording = utterance.row["recording"]
    return bool(recording.get("duration", 0) - utterance.duration > ROUNDING_SECONDS)


def _seen_from(folder: str, spelling: Any) -> str | None:
    return _real(os.path.join(folder, spelling)) if isinstance(spelling, str) else None


def _real(path: str) -> str:
    return os.path.realpath(path) if ".." in path else os.path.normpath(path)


def _not_a_span() -> RowError:
    return RowError(
        "not_convertible",
        "a NeMo row can only point at a span of whole files, and this cut is mixed, padded, "
        "transformed, one channel of several, or has no audio; --to tarred stores its audio",
    )
