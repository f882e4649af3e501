"""Transcripts in a CSV or TSV table, as people and spreadsheets save them."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrdata.corpora.parts import AUDIO_SUFFIXES, Transcript, read_text_file
from asrdata.errors import AsrDataError, UsageError, counted

# In order of preference.
_AUDIO_COLUMNS = (
    *("audio_filepath", "audio_path", "file_path", "filepath", "path", "wav_filename"),
    *("file_name", "filename", "audio_file", "file", "audio", "wav", "utt_id", "id"),
)
_TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription", "normalized_text")
_FIELD_OF_COLUMN = {
    "client_id": "speaker",
    "speaker_id": "speaker",
    "locale": "lang",
    "language": "lang",
}
_START_COLUMNS, _END_COLUMNS = ("offset", "start", "start_time"), ("end", "end_time")
# In a manifest these would say something about the audio, which is better asked itself.
_RESERVED_FIELDS = (
    "audio_filepath",
    "text",
    "duration",
    "offset",
    "sampling_rate",
    "sample_rate",
    "type",
)
_DELIMITERS = "\t|;,"
_TITLE_ROWS = 10

Cells = list[str]


def read_transcript_table(path: Path) -> Iterator[Transcript]:
    """Read a table with a header, or one whose rows are a file's name and then its text."""
    text = read_text_file(path).rstrip("\x1a")
    delimiter, header_line, header = _detect_layout(text, path)
    rows = [
        (line, cells)
        for line, cells in _split_rows(text, delimiter, path)
        if line > header_line and _normalize_names(cells) != header
    ]
    audio_column, text_column = _choose_columns(header, rows[0][1] if rows else [])
    for line, cells in rows:
        while len(cells) > len(header) and not cells[-1]:
            cells.pop()
        if not max(audio_column, text_column) < len(cells) <= len(header):
            advice = f"Put text that holds a {delimiter!r} in double quotes."
            raise AsrDataError(
                f"{path}:{line}: the row has {counted(len(cells), 'cell')}, and the table has "
                f"{len(header)} columns. {advice if len(cells) > len(header) else 'Complete it.'}"
            )
        others = {
            name: cell
            for column, (name, cell) in enumerate(zip(header, cells, strict=False))
            if name and cell and column not in (audio_column, text_column)
        }
        fields = _make_row_fields(others, f"{path}:{line}")
        yield Transcript(
            cells[audio_column], " ".join(cells[text_column].split()), str(path), line, fields
        )


def _choose_columns(header: Cells, first_row: Cells) -> tuple[int, int]:
    """Choose the columns of the audio and the text. A cell that names audio beats a heading."""
    audio_column = _find_column(header, _AUDIO_COLUMNS) or 0
    text_column = _find_column(header, _TEXT_COLUMNS)
    if text_column is None:
        text_column = 1
    with_audio = [column for column, cell in enumerate(first_row) if _names_audio(cell)]
    if audio_column not in with_audio:
        others = (column for column in with_audio if column != text_column)
        audio_column = next(others, audio_column)
    return audio_column, text_column


def _make_row_fields(cells: dict[str, str], place: str) -> dict[str, Any]:
    """Turn a row's other cells into manifest fields. A start makes it a segment of its file."""
    span = {}
    if start := next((name for name in _START_COLUMNS if name in cells), None):
        end = next((name for name in _END_COLUMNS if name in cells), None)
        try:
            offset = float(cells.pop(start))
            length = float(cells.pop(end)) - offset if end else float(cells.pop("duration", 0))
        except ValueError as error:
            raise AsrDataError(
                f"{place}: write times as seconds, such as 1.5 ({error})."
            ) from error
        span = {"offset": offset, "duration": round(length, 8)}
    return {**span, **{_name_field(column): cell for column, cell in cells.items()}}


def _name_field(column: str) -> str:
    if column in _RESERVED_FIELDS:
        return f"table_{column}"
    return _FIELD_OF_COLUMN.get(column, column)


def _names_audio(cell: str) -> bool:
    return cell.lower().endswith(AUDIO_SUFFIXES)


def _detect_layout(text: str, path: Path) -> tuple[str, int, Cells]:
    """Detect the delimiter, the header's line (0 for none) and the columns' names."""
    lines = [(n, line) for n, line in enumerate(text[: 1 << 16].split("\n"), 1) if line.strip()]
    for number, line in lines[:_TITLE_ROWS]:
        for delimiter in _DELIMITERS:
            header = _normalize_names(line.replace('"', "").split(delimiter))
            if None not in (
                _find_column(header, _AUDIO_COLUMNS),
                _find_column(header, _TEXT_COLUMNS),
            ):
                return delimiter, number, header
    first = lines[0][1] if lines else ""
    match = re.search(f"[{_DELIMITERS}]", first)
    _, cells = next(_split_rows(text, match[0], path), (0, [])) if match else (0, [])
    if not match or {*_AUDIO_COLUMNS, *_TEXT_COLUMNS} & set(_normalize_names(cells)):
        raise UsageError(
            f"{path} is not a table of transcripts. It needs a column such as path or file_name, "
            "and one such as text or sentence."
        )
    # LJSpeech's form has the text twice: as it was written, and normalized.
    is_ljspeech = match[0] == "|" and len(cells) == 3 and 2 * len(cells[1]) >= len(cells[2])
    if len(cells) > 2 and not is_ljspeech:
        raise UsageError(
            f"{path}: cannot tell which of {len(cells)} columns hold the file and the text. "
            "Name them path and text in a header."
        )
    return match[0], 0, ["", "", *(f"column_{n}" for n in range(3, len(cells) + 1))]


def _split_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, Cells]]:
    """Yield the cells of each row that is not empty, with its line."""
    if delimiter in ",;":
        rows = list(_split_quoted_rows(text, delimiter, path))
    else:
        # Corpora write these without quoting, so a sentence may open a quotation and not close it.
        # Spreadsheets do quote, which shows in that no cell swallows other rows.
        lines = enumerate(text.split("\n"), 1)
        rows = [
            (n, [_remove_quotes(cell.strip()) for cell in line.split(delimiter)])
            for n, line in lines
        ]
        with contextlib.suppress(AsrDataError):
            quoted = list(_split_quoted_rows(text, delimiter, path))
            if not any("\n" in c and delimiter in c for _, cells in quoted for c in cells):
                rows = quoted
    return ((line, cells) for line, cells in rows if any(cells))


def _split_quoted_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, Cells]]:
    stream = io.StringIO(re.sub(r" +(?=\r?$)", "", text, flags=re.MULTILINE), newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for cells in reader:
            yield line, [cell.strip() for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise AsrDataError(
            f"{path}:{line}: {error}. Close the quotation, and double any quote inside it."
        ) from error


def _remove_quotes(cell: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _normalize_names(cells: Cells) -> Cells:
    return [re.sub(r"[\s-]+", "_", cell.strip().strip("\ufeff").lower()) for cell in cells]


def _find_column(header: Cells, names: tuple[str, ...]) -> int | None:
    return next((header.index(name) for name in names if name in header), None)
