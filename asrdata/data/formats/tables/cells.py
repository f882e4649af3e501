"""Splitting delimited text into cells, as corpora, people and spreadsheets write it."""

import contextlib
import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.tables.headings import (
    AUDIO_HEADINGS,
    TEXT_HEADINGS,
    names_audio,
    normalize_heading,
)
from asrdata.errors import RowError
from asrdata.runtime.textfiles import BrokenFile, describe_bad_byte, read_chunks, split_line_blocks

Cells = list[str]
NumberedCells = Iterator[tuple[int, Cells | BadRecord]]

DELIMITERS = "\t|;,"
_TITLE_ROWS = 10
_DELIMITER = re.compile(f"[{DELIMITERS}]")
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Shape(NamedTuple):
    """How a table is written."""

    delimiter: str
    header_line: int  # 0 if there is no header
    first_cells: Cells  # of the header, or else of the first row; split without regard to quotes

    @property
    def headings(self) -> Cells:
        return list(map(normalize_heading, self.first_cells)) if self.header_line else []


def find_shape(head: str, known_headings: tuple[str, ...] = ()) -> Shape:
    """Find the delimiter and the header in the start of a table. Titles may precede the header.

    `known_headings` are further ones by which to tell it.
    """
    lines = [(number, line) for number, line in enumerate(head.split("\n"), 1) if line.strip()]
    lines = lines[:_TITLE_ROWS]
    splits = [
        Shape(delimiter, number, split_roughly(line, delimiter))
        for number, line in lines
        for delimiter in DELIMITERS
    ]
    headers = [shape for shape in splits if not any(map(names_audio, shape.first_cells))]
    for shape in headers:
        if {*AUDIO_HEADINGS} & {*shape.headings} and {*TEXT_HEADINGS} & {*shape.headings}:
            return shape
    # A line that names audio is a row, and no header comes after a row.
    first_row = min((s.header_line for s in splits if s not in headers), default=None)
    last_line = first_row - 1 if first_row else lines[0][0] if lines else 0
    known = {*AUDIO_HEADINGS, *TEXT_HEADINGS, *map(normalize_heading, known_headings)}
    for shape in sorted(headers, key=lambda shape: -len(shape.first_cells)):
        if shape.header_line <= last_line and known & {*shape.headings}:
            return shape
    return _find_shape_without_headings(lines, first_row)


def _find_shape_without_headings(lines: list[tuple[int, str]], first_row: int | None) -> Shape:
    """Take the first delimiter of the first row. A line of several cells above it is a header."""
    with_delimiter = (line for _, line in lines if _DELIMITER.search(line))
    row = dict(lines).get(first_row or 0) or next(with_delimiter, "")
    found = _DELIMITER.search(re.sub(r'^\s*"[^"]*"', "", row))
    delimiter = found[0] if found else ","
    above = [(number, line) for number, line in lines if number < (first_row or 0)]
    if above and sum(map(bool, split_roughly(above[-1][1], delimiter))) > 1:
        return Shape(delimiter, above[-1][0], split_roughly(above[-1][1], delimiter))
    return Shape(delimiter, 0, split_roughly(row, delimiter))


def split_roughly(line: str, delimiter: str) -> Cells:
    return [cell.strip() for cell in line.replace('"', "").split(delimiter)]


def read_cells(path: str, delimiter: str, first_line: int = 1) -> NumberedCells:
    """Yield the cells of each row that is not empty, with its line."""
    lines = Lines(path, first_line)
    if delimiter in ",;" or _is_quoted_throughout(lines, delimiter):
        rows = _split_quoted(lines, delimiter)
    else:
        rows = _split_each_line(lines, delimiter)
    return _pick_rows(rows, lines, delimiter)


def read_literal_cells(path: str, delimiter: str, first_line: int = 1) -> NumberedCells:
    """Do as `read_cells` does for a layout in which a quotation mark is always text."""
    lines = Lines(path, first_line)
    rows = (
        (number, [cell.strip() for cell in line.split(delimiter)])
        for number, line in enumerate(lines, first_line)
    )
    return _pick_rows(rows, lines, delimiter)


class Lines:
    """The lines of a text file from some line on, each ending in a line feed and no space."""

    def __init__(self, path: str, first_line: int = 1) -> None:
        self._path, self.first_line = path, first_line
        self.has_bad_bytes = False  # so far; they are kept as surrogates

    def __iter__(self) -> Iterator[str]:
        for number, block in split_line_blocks(read_chunks(self._path, chunk_bytes=1 << 17)):
            try:
                text = block.decode()
            except UnicodeDecodeError:
                text, self.has_bad_bytes = block.decode(errors="surrogateescape"), True
            # Files that were joined with `cat` have a BOM at each seam; DOS ends a file with ^Z.
            for line in text.split("\n")[max(0, self.first_line - number) :]:
                yield line.rstrip(" \r\x1a").removeprefix("\ufeff") + "\n"


def reject_bad_bytes(text: str) -> BadRecord | None:
    """Make the bad record of a text from `Lines`, if the file's bytes for it are not UTF-8."""
    content = text.encode(errors="surrogateescape")
    try:
        content.decode()
    except UnicodeDecodeError as error:
        failure = RowError("bad_encoding", describe_bad_byte(error))
        return BadRecord(failure, content.decode(errors="backslashreplace"))
    return None


def _pick_rows(rows: Iterator[tuple[int, Cells]], lines: Lines, delimiter: str) -> NumberedCells:
    for number, cells in rows:
        if lines.has_bad_bytes and (rejected := reject_bad_bytes(delimiter.join(cells))):
            yield number, rejected
        elif any(cells):
            yield number, cells


def _is_quoted_throughout(lines: Lines, delimiter: str) -> bool:
    """Tell whether a table with tabs or bars follows CSV's rules for quotation marks.

    Corpora write these without quoting, so a sentence may open a quotation and not close it.
    Spreadsheets do quote, which shows in that no cell swallows other rows.
    """
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    last_line = 0
    with contextlib.suppress(csv.Error, BrokenFile):
        for cells in rows:
            spans_lines = rows.line_num > last_line + 1
            if spans_lines and any("\n" in cell and delimiter in cell for cell in cells):
                return False
            last_line = rows.line_num
        return True
    return False


def _split_quoted(lines: Lines, delimiter: str) -> Iterator[tuple[int, Cells]]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = lines.first_line
    try:
        for cells in rows:
            yield number, [cell.strip() for cell in cells]
            number = lines.first_line + rows.line_num
    except csv.Error as error:
        message = f"{error}. Close the quotation, and double any quote inside it"
        raise BrokenFile("unreadable_file", message, number) from error


def _split_each_line(lines: Lines, delimiter: str) -> Iterator[tuple[int, Cells]]:
    for number, line in enumerate(lines, lines.first_line):
        cells = [cell.strip() for cell in line.split(delimiter)]
        yield number, list(map(_remove_quotes, cells)) if '"' in line else cells


def _remove_quotes(cell: str) -> str:
    quoted = _QUOTED.fullmatch(cell)
    return quoted[1].replace('""', '"') if quoted else cell
