"""From records of named, typed values, as Parquet and WebDataset have them, to NeMo rows."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from asrdata.config.columns import NO_COLUMN
from asrdata.config.reading import ReadOptions
from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.tables.preview import Preview, spell_option
from asrdata.data.formats.tables.roles import assign_roles
from asrdata.data.ledger import excerpt
from asrdata.data.row_fields import RATE_KEYS, get_stated_rate, parse_seconds
from asrdata.data.utterance import Row
from asrdata.errors import RowError, UsageError

Record = Mapping[str, Any]

_PER_SECOND = {"seconds": 1, "ms": 1000}


@dataclass(frozen=True)
class RowMaker:
    """Knows which column has which role."""

    audio: str
    text: str | None
    times: dict[str, tuple[str, str]]  # the column and the unit of start, end and duration
    fields: dict[str, str]  # the field that each other column becomes
    text_field: str

    def make_row(self, record: Record, audio: Any, name: str | None = None) -> Row | BadRecord:
        """Make the row whose audio has the path `audio`. `name` is its id, unless it states one."""
        row: Row = {"audio_filepath": audio}
        if self.text is not None:
            row[self.text_field] = _to_json_value(record.get(self.text))
        for column, field in self.fields.items():
            if (value := record.get(column)) is not None:
                row[field] = _to_json_value(value)
        try:
            row |= self._read_times(record)
        except RowError as error:
            return BadRecord(error, repr(row))
        if name is not None:
            row.setdefault("id", name)
        return row

    def _read_times(self, record: Record) -> Row:
        seconds = {role: _read_seconds(record, *place) for role, place in self.times.items()}
        start, end, duration = seconds.get("start"), seconds.get("end"), seconds.get("duration")
        if end is not None:
            start = start or 0.0
            duration = round(end - start, 9)
            if duration <= 0:
                raise RowError("bad_value", f"the row starts at {start:g} s and ends at {end:g} s")
        times = {"duration": duration, "offset": start}
        return {key: value for key, value in times.items() if value is not None}


def choose_columns(
    path: str,
    names: Sequence[str],
    first_records: Sequence[Record],
    options: ReadOptions,
    *,
    audio: str | None,
    is_embedded: bool,
) -> RowMaker:
    """Give the columns their roles by the rules for tables, which stop where they are unclear.

    `audio` names the column of the audio, if that is known already.
    """
    known = {} if audio is None else {"audio": audio}
    if options.text_field != "text":
        known["text"] = options.text_field
    elif len(names) == 1:
        known["text"] = NO_COLUMN
    if options.lang_field != "lang" and options.lang_field in names:
        known["lang"] = options.lang_field
    cells = [[_show_cell(record.get(name)) for name in names] for record in first_records]
    roles = assign_roles(Preview(path, list(names), cells), options.columns, known)
    places = {"start": roles.start, "end": roles.end, "duration": roles.duration}
    times = {role: (names[at], roles.units[role]) for role, at in places.items() if at is not None}
    if is_embedded:
        _refuse_unchosen_span(path, times, options)
    fields = {names[index]: field for index, field in roles.fields.items()}
    if roles.lang is not None:
        fields[names[roles.lang]] = options.lang_field
    text = None if roles.text is None else names[roles.text]
    return RowMaker(names[roles.audio], text, times, fields, options.text_field)


def _refuse_unchosen_span(
    path: str, times: Mapping[str, tuple[str, str]], options: ReadOptions
) -> None:
    """Stop at times beside embedded audio. GigaSpeech's and AMI's say where it was cut from."""
    span = {role: times[role][0] for role in ("start", "end") if role in times}
    if span.keys() <= options.columns.keys():
        return
    ignoring = spell_option({**options.columns, **dict.fromkeys(span, NO_COLUMN)})
    cutting = spell_option({**options.columns, **span})
    raise UsageError(
        f"{path} has audio in each row, and times in {' and '.join(map(excerpt, span.values()))}. "
        f"If the audio is already cut to those times, add {ignoring}. "
        f"If they are times within each row's audio, add {cutting}."
    )


def _read_seconds(record: Record, column: str, unit: str) -> float | None:
    value = _to_json_value(record.get(column))
    if value is None or value == "":
        return None
    per_second = _PER_SECOND.get(unit) or get_stated_rate(
        {key: record.get(key) for key in RATE_KEYS}
    )
    if not per_second:
        raise RowError("missing_field", f"{column} is in samples, and the row has no sampling_rate")
    try:
        value = float(value) / per_second if type(value) is not bool else value
    except (TypeError, ValueError, OverflowError):
        raise RowError("bad_value", f"{column} must be a number, not {excerpt(value)}") from None
    return parse_seconds({column: value}, column)


def _to_json_value(value: Any) -> Any:
    """Make dates and decimals text. NaN, which pandas writes for a missing value, becomes None."""
    if value is None or type(value) in (str, int):
        return value
    if type(value) is float:
        return None if math.isnan(value) else value
    return msgspec.to_builtins(value, enc_hook=str)


def _show_cell(value: Any) -> str:
    return "" if value is None or isinstance(value, bytes) else str(value)
