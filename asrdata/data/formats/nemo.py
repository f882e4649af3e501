"""What a row of a NeMo manifest plainly says, under the names of both of NeMo's loaders."""

from typing import Any

from asrdata.data.formats.json_rows import not_utf8
from asrdata.data.ids import derived_id
from asrdata.data.ledger import excerpt
from asrdata.data.paths import resolve
from asrdata.data.textfiles import BrokenFile, read_text
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import RowError, UsageError
from asrdata.limits import LIMITS, check_limit

AUDIO_KEYS = ("audio_filepath", "audio_filename", "audio_file", "context")
RATE_KEYS = ("sampling_rate", "sample_rate")
TEXT_ALIASES = ("text_filepath", "normalized_text", "answer")
MAX_SECONDS = float(LIMITS["a time in a row"].largest)
MIN_DURATION = LIMITS["a duration in a row"].smallest
MAX_RATE = LIMITS["a sample rate in a row"].largest
_MAX_SHARD = LIMITS["shard_id"].largest


def nemo_utterance(row: Row, source: Source, line: int) -> Utterance:
    # Each test for the usual case comes first: this function sets the pace of every command.
    path = row.get("audio_filepath")
    audio = (path,) if type(path) is str and path and "\0" not in path else _audio(row)
    duration = row.get("duration")
    if type(duration) is not float or not MIN_DURATION <= duration <= MAX_SECONDS:
        duration = seconds(row, "duration") or seconds(row, "context_duration") or 0.0
        check_row_limit("a duration in a row", duration, "duration")
    offset = seconds(row, "offset") if "offset" in row else None
    if not (duration or offset):
        offset = None  # From the start to the end is the whole file.
    text = row.get(source.options.text_field)
    if type(text) is not str:
        text = _text(row, source)
    name = ("id" in row and stated_id(row)) or derived_id(audio[0], offset, duration)
    skipped = "_skipme" in row and is_skipped(row)
    return Utterance(name, audio, offset, duration, text, row, source, line, False, skipped)


def seconds(row: Row, key: str) -> float | None:
    """A time, which may be written as a string. None if it is absent, null or empty."""
    value = row.get(key)
    if value is None or value == "":
        return None
    try:
        number = float(value) if type(value) in (int, float, str) else -1.0
    except (ValueError, OverflowError):
        number = -1.0
    if not 0 <= number <= MAX_SECONDS:
        shown = excerpt(value) if type(value).__name__ != "Raw" else bytes(value).decode()
        expected = f"a number of seconds from 0 to {MAX_SECONDS:,.0f}"
        raise RowError("bad_value", f"{key} must be {expected}, not {shown}")
    return number


def check_row_limit(limit: str, value: float, subject: str) -> None:
    """Make a row with a number beyond `LIMITS[limit]` a bad row."""
    try:
        check_limit(limit, value, subject)
    except UsageError as error:
        raise RowError("bad_value", str(error).rstrip(".")) from None


def stated_id(row: Row) -> str | None:
    return as_text(row.get("id")) or None


def stated_rate(row: Row) -> int | None:
    value = row.get("sampling_rate") or row.get("sample_rate")
    try:
        return int(float(value)) if value and 1 <= float(value) <= MAX_RATE else None
    except (TypeError, ValueError, OverflowError):
        return None


def stated_shard(row: Row) -> int | None:
    shard = row.get("shard_id")
    if isinstance(shard, str) and shard.isdecimal() and len(shard) < 10:
        return int(shard)
    return shard if type(shard) is int and 0 <= shard <= _MAX_SHARD else None


def is_skipped(row: Row) -> bool:
    mark = row.get("_skipme")
    if isinstance(mark, str):
        return mark.strip().lower() not in ("", "false", "0", "no")
    return bool(mark)


def language(row: Row, lang_field: str) -> str | None:
    """Of the text. Canary's rows say `target_lang` for that, and `source_lang` for the speech."""
    return as_text(row.get(lang_field) or row.get("target_lang") or row.get("source_lang"))


def as_text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    return str(value) if type(value) in (int, float) else None


def audio_key(row: Row) -> str | None:
    return next((key for key in AUDIO_KEYS if row.get(key) is not None), None)


def _audio(row: Row) -> tuple[str, ...]:
    key = audio_key(row)
    if key is None:
        if "recording_id" in row or "sources" in row:
            hint = "join Lhotse's recordings and supervisions with `lhotse cut simple` first"
        else:
            hint = f"its keys are {excerpt(list(row))}"
        raise RowError("missing_field", f"the row has no audio_filepath; {hint}")
    paths = row[key] if isinstance(row[key], list) else [row[key]]
    if not paths or not all(isinstance(path, str) and path and "\0" not in path for path in paths):
        message = f"{key} must be a path, or a list with one per channel, not {excerpt(row[key])}"
        raise RowError("bad_value", message)
    return tuple(paths)


def _text(row: Row, source: Source) -> str | None:
    field = source.options.text_field
    if field != "text" and field not in row:
        raise RowError("missing_field", f"the row has no {field!r}, the text field")
    keys = (field, *TEXT_ALIASES) if field == "text" else (field,)
    key = next((key for key in keys if row.get(key) is not None), None)
    if key is None:
        return None
    if (text := as_text(row[key])) is None:
        raise RowError("bad_value", f"{key} must be a string, not {excerpt(row[key])}")
    return _text_from_file(text, source) if key == "text_filepath" else text


def _text_from_file(written: str, source: Source) -> str:
    try:
        return " ".join(read_text(resolve(written, source), "the size of a row").split())
    except UnicodeDecodeError as error:
        raise RowError("bad_encoding", f"in {written}, {not_utf8(error)}") from error
    except (UsageError, BrokenFile, ValueError) as error:
        raise RowError("missing_text", f"text_filepath: {str(error).rstrip('.')}") from error
