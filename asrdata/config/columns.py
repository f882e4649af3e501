"""`--columns`: which column of a table holds the audio, the text, the times and so on."""

from collections.abc import Mapping

from asrdata.errors import UsageError, unknown_name

ColumnsLike = str | Mapping[str, str | int | None]

ROLES = ("audio", "text", "start", "end", "duration", "id", "speaker", "lang")
UNITS = ("seconds", "ms", "samples")
NO_COLUMN = "none"


def parse_columns(columns: ColumnsLike) -> dict[str, str]:
    """Check ``audio=path,text=3,unit=ms``, or the same as a mapping, and return it as a dict.

    A role's value is a column's name, its number from 1, or `NO_COLUMN`. The key `unit` gives the
    unit of all times.
    """
    if isinstance(columns, str):
        pairs = [_split_pair(pair) for pair in columns.split(",") if pair.strip()]
    elif isinstance(columns, Mapping):
        pairs = [(key, NO_COLUMN if name is None else str(name)) for key, name in columns.items()]
    else:
        raise UsageError(f"columns must be like 'audio=path,text=3', or a dict, not {columns!r}.")
    chosen: dict[str, str] = {}
    for key, value in pairs:
        if key not in (*ROLES, "unit"):
            raise unknown_name("key of --columns", str(key), (*ROLES, "unit"))
        if key in chosen:
            raise UsageError(f"--columns gives {key} twice.")
        if not value:
            raise UsageError(f"--columns gives no column for {key}. For none, write {key}=none.")
        if key == "unit" and value not in UNITS:
            raise unknown_name("unit of --columns", value, UNITS)
        chosen[key] = value
    return chosen


def format_columns(columns: Mapping[str, str]) -> str:
    """Write a choice of columns as `parse_columns` reads it."""
    return ",".join(f"{key}={value}" for key, value in columns.items())


def _split_pair(pair: str) -> tuple[str, str]:
    key, equals, value = pair.partition("=")
    if not equals:
        raise UsageError(f"Write --columns as audio=path,text=3. There is no '=' in {pair!r}.")
    return key.strip(), value.strip()
