"""The start of a table, by which its columns are judged, and which an error shows."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asrdata.config.columns import format_columns
from asrdata.data.formats.tables.headings import normalize_heading
from asrdata.data.ledger import escape_control_codes
from asrdata.errors import UsageError, counted

PREVIEW_ROWS = 200
_SHOWN_ROWS = 3
_SHOWN_CHARACTERS = 28


def name_by_number(column: int) -> str:
    """Name a column of a table that has no header."""
    return f"column_{column + 1}"


@dataclass(frozen=True)
class Preview:
    """The names of a table's columns, and its first rows as text."""

    path: str
    names: Sequence[str]
    rows: Sequence[Sequence[str]]

    def list_cells(self, column: int) -> list[str]:
        """List the cells of a column that are not empty."""
        return [row[column] for row in self.rows if column < len(row) and row[column]]

    @property
    def has_header(self) -> bool:
        return self.names[0] != name_by_number(0) if self.names else False

    def find_column(self, reference: str) -> int | None:
        """Find a column by its name, or else by its number from 1."""
        if reference in self.names:
            return self.names.index(reference)
        headings = list(map(normalize_heading, self.names))
        if normalize_heading(reference) in headings:
            return headings.index(normalize_heading(reference))
        numbers = [str(column + 1) for column in range(len(self.names))]
        return numbers.index(reference) if reference in numbers else None

    def refer_to(self, column: int) -> str:
        """Say how `--columns` names a column: by its name if that is plain, or by its number."""
        name = self.names[column]
        is_plain = name.isidentifier() and name not in (name_by_number(column), "none")
        return name if is_plain and self.find_column(name) == column else str(column + 1)

    def refuse(self, cause: str, *advice: str) -> UsageError:
        """Make the error that shows the first rows between a cause and what to do about it."""
        lines = [f"{self.path}: {cause}", *self._show_rows(), *advice]
        return UsageError("\n".join(map(escape_control_codes, lines)))

    def _show_rows(self) -> list[str]:
        headings = [
            str(column + 1) if name == name_by_number(column) else f"{column + 1} {name}"
            for column, name in enumerate(self.names)
        ]
        rows = [list(map(_shorten, row)) for row in (headings, *self.rows[:_SHOWN_ROWS])]
        widths = [
            max(len(row[column]) for row in rows if column < len(row))
            for column in range(len(headings))
        ]
        lines = [" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        if len(rows) == 1:
            lines.append(f"({counted(0, 'row')})")
        return [f"  {line}" for line in lines]


def spell_option(columns: Mapping[str, str]) -> str:
    """Write the option for a choice of columns, ready for a shell."""
    return f"--columns {shlex.quote(format_columns(columns))}"


def _shorten(cell: str) -> str:
    cell = escape_control_codes(cell)
    return cell if len(cell) <= _SHOWN_CHARACTERS else f"{cell[: _SHOWN_CHARACTERS - 3]}..."
