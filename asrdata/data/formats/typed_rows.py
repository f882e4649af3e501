"""From records of named, typed values, as Parquet and WebDataset have them, to NeMo rows."""

import functools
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
from asrdata.data.formats.tables.spans import SpanReader
from asrdata.data.ledger import excerpt
from asrdata.data.row_fields import RATE_KEYS, get_stated_rate
from asrdata.data.utterance import Row
from asrdata.errors import RowError, UsageError

Record = Mapping[str, Any]


@dataclass(frozen=True)
class TypedRowMaker:
    """Makes the NeMo row of each record, from the roles that its columns have been given."""

    audio: str
    text: str | None
    times: dict[str, str]  # the columns of start, end and duration
    fields: dict[str, str]  # the field that each other column becomes
    text_field: str
    names: Sequence[str]  # of all columns
    spans: SpanReader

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
        if name is not None and row.get("id", "") == "":
            row["id"] = name
        return row

    def _read_times(self, record: Record) -> Row:
        if not self.spans.columns:
            return {}
        cells = {at: _to_json_value(record.get(self.names[at])) for at in self.spans.columns}
        return self.spans.read_span(cells, lambda: _read_stated_rate(record))


def choose_columns(
    path: str,
    names: Sequence[str],
    first_records: Sequence[Record],
    options: ReadOptions,
    *,
    audio: str | None,
    is_embedded: bool,
) -> TypedRowMaker:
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
    assign = functools.partial(assign_roles, chosen=options.columns, layout=known)
    spans = SpanReader(Preview(path, list(names), cells), assign)
    roles = spans.roles
    places = {"start": roles.start, "end": roles.end, "duration": roles.duration}
    times = {role: names[at] for role, at in places.items() if at is not None}
    if is_embedded:
        _refuse_unchosen_span(path, times, options)
    fields = {names[index]: field for index, field in roles.fields.items()}
    if roles.lang is not None:
        fields[names[roles.lang]] = options.lang_field
    text = None if roles.text is None else names[roles.text]
    return TypedRowMaker(names[roles.audio], text, times, fields, options.text_field, names, spans)


def _refuse_unchosen_span(path: str, times: Mapping[str, str], options: ReadOptions) -> None:
    """Stop at times beside embedded audio. GigaSpeech's and AMI's say where it was cut from."""
    span = {role: times[role] for role in ("start", "end") if role in times}
    if span.keys() <= options.columns.keys():
        return
    ignoring = spell_option({**options.columns, **dict.fromkeys(span, NO_COLUMN)})
    cutting = spell_option({**options.columns, **span})
    raise UsageError(
        f"{path} has audio in each row, and times in {' and '.join(map(excerpt, span.values()))}. "
        f"If the audio is already cut to those times, add {ignoring}. "
        f"If they are times within each row's audio, add {cutting}."
    )


def _read_stated_rate(record: Record) -> int:
    rate = get_stated_rate({key: record.get(key) for key in RATE_KEYS})
    if rate is None:
        raise RowError("missing_field", "a time is in samples, and the row has no sampling_rate")
    return rate


def _to_json_value(value: Any) -> Any:
    """Make dates and decimals text. NaN, which pandas writes for a missing value, becomes None."""
    if value is None or type(value) in (str, int):
        return value
    if type(value) is float:
        return None if math.isnan(value) else value
    return msgspec.to_builtins(value, enc_hook=str)


def _show_cell(value: Any) -> str:
    is_missing = value is None or (type(value) is float and math.isnan(value))
    return "" if is_missing or isinstance(value, bytes) else str(value)
