"""The part of its audio that a row of a table stands for, whatever the table's format."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from asrdata.data.formats.tables.headings import find_resembled_time
from asrdata.data.formats.tables.preview import Preview
from asrdata.data.formats.tables.roles import Roles
from asrdata.data.formats.tables.times import parse_time, shows_decimal_commas
from asrdata.data.row_fields import as_text
from asrdata.data.utterance import Row
from asrdata.errors import RowError

Cells = Sequence[Any] | Mapping[int, Any]  # of one row, by the number of their column

_TIME_DECIMALS = 8  # enough to tell samples apart, and few enough to drop a subtraction's error
_PER_SECOND = {"seconds": 1, "ms": 1000}


class SpanReader:
    """Reads the times of one table's rows. `assign_roles` gives the roles for its `preview`."""

    def __init__(self, preview: Preview, assign_roles: Callable[[Preview], Roles]) -> None:
        self._preview, self._assign_roles = preview, assign_roles
        self.roles = roles = assign_roles(preview)
        self._time_columns: dict[str, int] = {role: getattr(roles, role) for role in roles.units}
        # These columns are headed like times, and have shown nothing to be judged by.
        self._blank_times = [
            column
            for column in roles.fields
            if find_resembled_time(preview.names[column]) and not preview.list_cells(column)
        ]
        self.columns = (*self._time_columns.values(), *self._blank_times)  # all that it looks at
        self._has_decimal_commas = shows_decimal_commas(
            cell for column in self._time_columns.values() for cell in preview.list_cells(column)
        )

    def read_span(self, cells: Cells, find_rate: Callable[[], int]) -> Row:
        """Read a row's offset and duration. No start is the file's start, and no end is its end.

        `find_rate` is called for a time in samples. A bad time raises a `RowError`.
        """
        if self._blank_times:
            self._question_late_times(cells)
        start = self._read_seconds(cells, "start", find_rate)
        end = self._read_seconds(cells, "end", find_rate)
        if end is not None and self.roles.start is None:
            stated = self._read_seconds(cells, "duration", find_rate)
            start = round(max(0.0, end - stated), _TIME_DECIMALS) if stated else None
        if end is None:
            duration = self._read_seconds(cells, "duration", find_rate)
        elif (duration := end - (start or 0.0)) <= 0:
            message = f"the row ends at {end:g} s, which is not after its start, {start or 0:g} s"
            raise RowError("bad_value", message)
        if start is None and duration is None:
            return {}
        length = {"duration": round(duration or 0.0, _TIME_DECIMALS)}
        if self.roles.start is None and self.roles.end is None:
            return length
        return {"offset": start or 0.0, **length}

    def _question_late_times(self, cells: Cells) -> None:
        """Judge the columns again at the first row that fills one of the blank ones."""
        still_blank = [column for column in self._blank_times if cells[column] in ("", None)]
        if still_blank == self._blank_times:
            return
        self._blank_times = still_blank
        row = [""] * len(self._preview.names)
        for column, cell in cells.items() if isinstance(cells, Mapping) else enumerate(cells):
            row[column] = as_text(cell) or ""
        self._assign_roles(replace(self._preview, rows=[row, *self._preview.rows]))

    def _read_seconds(self, cells: Cells, role: str, find_rate: Callable[[], int]) -> float | None:
        column = self._time_columns.get(role)
        if column is None:
            return None
        unit, heading = self.roles.units[role], self._preview.names[column]
        time = parse_time(cells[column], heading, unit, self._has_decimal_commas)
        if not time:
            return time
        return time / (_PER_SECOND.get(unit) or find_rate())
