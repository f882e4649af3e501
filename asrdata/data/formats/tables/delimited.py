"""CSV and TSV tables: with a header, or with only a file's name and its text on each line."""

import itertools
import re

from asrdata.data.formats.file_list import LISTED_FILE
from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.json_lines import starts_like_json
from asrdata.data.formats.tables.cells import Cells, NumberedCells, Shape, find_shape, read_cells
from asrdata.data.formats.tables.headings import is_number, names_audio, normalize_heading
from asrdata.data.formats.tables.preview import PREVIEW_ROWS, Preview, name_by_number
from asrdata.data.formats.tables.rows import AudioLookup, RowMaker
from asrdata.data.formats.tables.table_format import NumberedRows, TableFormat
from asrdata.data.utterance import Source, locate_source
from asrdata.errors import RowError, counted
from asrdata.runtime.textfiles import BrokenFile, read_head

_SPOKEN_DIGITS = 3
_TABLE_NAME = re.compile(r"\.[ctp]sv(\.(gz|xz|zst))?$", re.IGNORECASE)
_BROKEN_MANIFEST = re.compile(r'\n\{"|"audio_filepath"\s*:')
_PLAIN_HEADER = re.compile(r"[\w\" ]+([,;\t][\w\" ]+)+\r?\n")


class DelimitedTable(TableFormat):
    """Cells between commas, semicolons, tabs or bars. The known layouts are special cases of it."""

    is_recognized_by_guess = True

    def recognize(self, path: str, head: str) -> bool:
        if not head or starts_like_json(head) or _BROKEN_MANIFEST.search(head) or "\0" in head:
            return False
        return self.has_shape(path, head, find_shape(head))

    def has_shape(self, path: str, head: str, shape: Shape) -> bool:
        """Tell whether a text that is not JSON has this layout."""
        is_named_so = _TABLE_NAME.search(path) is not None
        has_columns = len(shape.first_cells) > 1
        if listed := LISTED_FILE.fullmatch(head.partition("\n")[0].strip()):  # DALI's file_list
            return is_named_so and has_columns and listed["label"] is None
        is_row = "|" in head.partition("\n")[0] or any(map(names_audio, shape.first_cells))
        is_header = bool(shape.header_line or _PLAIN_HEADER.match(head))
        return is_named_so or (has_columns and (is_row or is_header))

    def describe_layout(self, preview: Preview) -> dict[str, str]:
        """Give the columns that the layout prescribes, as `--columns` would."""
        if list(preview.names) != [name_by_number(0), name_by_number(1)]:
            return {}
        text = 0 if any(map(names_audio, preview.list_cells(1)[:1])) else 1
        if _may_be_no_text(preview.list_cells(text)):
            return {"audio": "1"}
        return {"audio": str(2 - text), "text": str(text + 1)}

    def split_rows(self, source: Source) -> tuple[Cells, NumberedCells]:
        """Give the names of the columns, or none if there is no header, and the rows below."""
        path = locate_source(source)
        options = source.options
        named = [name for name in options.columns.values() if not name.isdecimal()]
        shape = find_shape(read_head(path), (*named, options.text_field))
        rows = read_cells(path, shape.delimiter, shape.header_line or 1)
        if not shape.header_line:
            return [], rows
        line, header = next(rows, (0, []))
        if isinstance(header, BadRecord):
            raise BrokenFile("unreadable_file", header.error.message, line)
        names = list(map(normalize_heading, header))
        return names, _drop_repeated_headers(rows, names)

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        names, rows = self.split_rows(source)
        first_rows = list(itertools.islice(rows, PREVIEW_ROWS))
        readable = [cells for _, cells in first_rows if isinstance(cells, list)]
        if not (names or readable):
            for line, record in first_rows:
                assert isinstance(record, BadRecord)
                raise BrokenFile("unreadable_file", record.error.message, line)
            return
        names = names or list(map(name_by_number, range(_count_columns(readable))))
        preview = Preview(source.path, names, readable)
        layout = self.describe_layout(preview)
        maker = RowMaker(preview, source, audio, layout)
        needed = 1 + max(maker.roles.audio, maker.roles.text or 0)
        for line, cells in itertools.chain(first_rows, rows):
            if isinstance(cells, list) and len(cells) != len(names):
                cells = _fit_to_columns(cells, needed, len(names))
            yield line, maker.make_record(cells) if isinstance(cells, list) else cells


def _may_be_no_text(cells: Cells) -> bool:
    """Tell whether a column may as well hold labels, lengths or a second recording."""
    numbers = list(filter(is_number, cells))
    lengths = [number for number in numbers if len(number) > _SPOKEN_DIGITS]
    is_numeric = 2 * len(numbers) > len(cells) or 2 * len(lengths) >= len(cells)
    return bool(cells) and (is_numeric or all(map(names_audio, cells)))


def _drop_repeated_headers(rows: NumberedCells, names: Cells) -> NumberedCells:
    """Leave out the headers of tables that were joined."""
    for line, cells in rows:
        if isinstance(cells, BadRecord) or not _is_header(cells, names):
            yield line, cells


def _is_header(cells: Cells, names: Cells) -> bool:
    if cells[0][:1].lower() != names[0][:1]:  # This spares nearly all rows the full test.
        return False
    pairs = itertools.zip_longest(cells, names, fillvalue="")
    return all(normalize_heading(cell) == name for cell, name in pairs)


def _count_columns(rows: list[Cells]) -> int:
    """Count the columns by the first row, without those at the end that are empty throughout."""
    count = next((len(row) for row in rows if len(row) > 1), 1)
    while count > 2 and not any(cell for row in rows for cell in row[count - 1 : count]):
        count -= 1
    return count


def _fit_to_columns(cells: Cells, needed: int, columns: int) -> Cells | BadRecord:
    """Add or drop empty cells at the end of a row. One that cannot be fitted is a bad row."""
    if len(cells) >= needed and not any(cells[columns:]):
        return cells[:columns] + [""] * (columns - len(cells))
    message = f"the row has {counted(len(cells), 'cell')}, and the table has {columns} columns"
    if len(cells) > columns:
        message += "; put text that holds the delimiter in double quotes"
    return BadRecord(RowError("bad_value", message), "\t".join(cells))
