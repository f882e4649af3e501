"""The fields of a NeMo row, under the names of both of NeMo's loaders."""

from typing import Any

from asrdata.data.ledger import excerpt
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import RowError, UsageError
from asrdata.limits import LIMITS, check_limit

AUDIO_KEYS = ("audio_filepath", "audio_filename", "audio_file", "context")
RATE_KEYS = ("sampling_rate", "sample_rate")
TEXT_ALIASES = ("text_filepath", "normalized_text", "answer")
MAX_SECONDS = float(LIMITS["a time in a row"].largest)
MIN_DURATION = LIMITS["a duration in a row"].smallest
MAX_RATE = LIMITS["a sample rate in a row"].largest
_MAX_SHARD = LIMITS["shard_id"].largest


def parse_seconds(row: Row, key: str) -> float | None:
    """Read a time, which may be written as a string. It is None if absent, null or empty."""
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


def get_stated_id(row: Row) -> str | None:
    return as_text(row.get("id")) or None


def get_stated_rate(row: Row) -> int | None:
    """Get the sample rate that a row states. A senseless one counts as not stated."""
    value = row.get("sampling_rate") or row.get("sample_rate")
    try:
        return int(float(value)) if value and 1 <= float(value) <= MAX_RATE else None
    except (TypeError, ValueError, OverflowError):
        return None


def get_stated_shard(row: Row) -> int | None:
    shard = row.get("shard_id")
    if isinstance(shard, str) and shard.isdecimal() and len(shard) < 10:
        return int(shard)
    return shard if type(shard) is int and 0 <= shard <= _MAX_SHARD else None


def get_shard_number(utterance: Utterance) -> int | None:
    """Get the number of a row's shard. That of a sharded manifest wins, as it does in NeMo."""
    shard = utterance.source.shard
    return get_stated_shard(utterance.row) if shard is None else shard


def is_skipped(row: Row) -> bool:
    """Tell whether a row is marked with `_skipme`."""
    mark = row.get("_skipme")
    if isinstance(mark, str):
        return mark.strip().lower() not in ("", "false", "0", "no")
    return bool(mark)


def get_language(row: Row, lang_field: str) -> str | None:
    """Get the language of the text. Canary's rows call it `target_lang`."""
    return as_text(row.get(lang_field) or row.get("target_lang") or row.get("source_lang"))


def as_text(value: Any) -> str | None:
    """Return a string or a number as a string. Any other value gives None."""
    if value is None or type(value) is str:
        return value
    return str(value) if type(value) in (int, float) else None


def find_audio_key(row: Row) -> str | None:
    """Find the key under which a row names its audio."""
    return next((key for key in AUDIO_KEYS if row.get(key) is not None), None)
