"""From the cells of a table's row to a NeMo row."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.tables.headings import find_resembled_time
from asrdata.data.formats.tables.preview import Preview
from asrdata.data.formats.tables.roles import assign_roles
from asrdata.data.formats.tables.times import parse_time, shows_decimal_commas
from asrdata.data.ledger import excerpt
from asrdata.data.row_fields import as_text
from asrdata.data.utterance import Row, Source
from asrdata.errors import RowError

_TIME_DECIMALS = 8  # enough to tell samples apart, and few enough to drop a subtraction's error
_PER_SECOND = {"seconds": 1, "ms": 1000}


class AudioLookup(Protocol):
    """Finds the audio that the rows of one table name."""

    # Whether a row for a whole file is to state its length. If not, the audio will be asked.
    needs_lengths: bool

    def find_path(self, written: str) -> str:
        """Give the path for a name in the table. A name that is not found still gives one."""

    def read_rate(self, path: str) -> int:
        """Read the sample rate at such a path, or raise a `RowError`."""


class RowMaker:
    """Makes the rows of one table. `layout` has the columns that its format prescribes."""

    def __init__(
        self, preview: Preview, source: Source, audio: AudioLookup, layout: Mapping[str, str]
    ) -> None:
        options = source.options
        # The options that name a key of NeMo's rows can name a column too.
        self._aliases = {
            role: key
            for role, key in (("text", options.text_field), ("lang", options.lang_field))
            if key != role and preview.find_column(key) is not None
        }
        self._assign_roles = functools.partial(
            assign_roles,
            chosen=options.columns,
            layout={**layout, **self._aliases},
            needs_lengths=audio.needs_lengths,
        )
        self.roles = roles = self._assign_roles(preview)
        self._preview, self._names, self._audio = preview, preview.names, audio
        # These columns are headed like times, and have shown nothing to be judged by.
        self._blank_times = [
            column
            for column in roles.fields
            if find_resembled_time(preview.names[column]) and not preview.list_cells(column)
        ]
        self._fields = list(roles.fields.items())
        self._time_columns = {role: getattr(roles, role) for role in roles.units}
        self._has_decimal_commas = shows_decimal_commas(
            cell for column in self._time_columns.values() for cell in preview.list_cells(column)
        )

    def make_record(self, cells: Sequence[Any]) -> Row | BadRecord:
        """Make the row of these cells, of which there is one for each column."""
        if self._blank_times:
            self._question_late_times(cells)
        try:
            return self._make_row(cells)
        except RowError as error:
            return BadRecord(error, "\t".join(map(str, cells)))

    def _question_late_times(self, cells: Sequence[Any]) -> None:
        """Judge the columns again at the first row that fills one of the blank ones."""
        still_blank = [column for column in self._blank_times if cells[column] in ("", None)]
        if still_blank != self._blank_times:
            self._blank_times = still_blank
            row = [as_text(cell) or "" for cell in cells]
            self._assign_roles(replace(self._preview, rows=[row, *self._preview.rows]))

    def _make_row(self, cells: Sequence[Any]) -> Row:
        roles = self.roles
        name = as_text(cells[roles.audio])
        if not name or "\0" in name:
            heading, cell = self._names[roles.audio], excerpt(cells[roles.audio])
            raise RowError("missing_field", f"{heading} must name the audio, and is {cell}")
        path = self._audio.find_path(name)
        row: Row = {"audio_filepath": path}
        if roles.text is not None:
            text = cells[roles.text]
            row["text"] = " ".join(text.split()) if type(text) is str else text
        if self._time_columns:
            row |= self._read_span(cells, path)
        for column, key in self._fields:
            if cells[column] not in ("", None):
                row[key] = cells[column]
        for role, key in self._aliases.items():
            row[key] = row.get(role)
        return row

    def _read_span(self, cells: Sequence[Any], path: str) -> Row:
        """Read the offset and duration. No start is the file's start, and no end is its end."""
        start, end = (
            self._read_seconds(cells, "start", path),
            self._read_seconds(cells, "end", path),
        )
        if end is not None and self.roles.start is None:
            stated = self._read_seconds(cells, "duration", path)
            start = round(max(0.0, end - stated), _TIME_DECIMALS) if stated else None
        if end is None:
            duration = self._read_seconds(cells, "duration", path)
        elif (duration := end - (start or 0.0)) <= 0:
            message = f"the row ends at {end:g} s, which is not after its start, {start or 0:g} s"
            raise RowError("bad_value", message)
        if start is None and duration is None:
            return {}
        length = {"duration": round(duration or 0.0, _TIME_DECIMALS)}
        if self.roles.start is None and self.roles.end is None:
            return length
        return {"offset": start or 0.0, **length}

    def _read_seconds(self, cells: Sequence[Any], role: str, path: str) -> float | None:
        column = self._time_columns.get(role)
        if column is None:
            return None
        unit = self.roles.units[role]
        time = parse_time(cells[column], self._names[column], unit, self._has_decimal_commas)
        if not time:
            return time
        return time / (_PER_SECOND.get(unit) or self._audio.read_rate(path))
