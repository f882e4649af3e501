"""Transcripts in a CSV or TSV table, as people and spreadsheets save them."""

import contextlib
import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from asrdata.corpora.parts import AUDIO_SUFFIXES, Transcript, text_of
from asrdata.errors import AsrDataError, UsageError, counted

# In order of preference.
_AUDIO_COLUMNS = (
    *("audio_filepath", "audio_path", "file_path", "filepath", "path", "wav_filename"),
    *("file_name", "filename", "audio_file", "file", "audio", "wav", "utt_id", "id"),
)
_TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription", "normalized_text")
_RENAMED = {"client_id": "speaker", "speaker_id": "speaker", "locale": "lang", "language": "lang"}
_START_COLUMNS, _END_COLUMNS = ("offset", "start", "start_time"), ("end", "end_time")
# In a manifest these would say something about the audio, which is better asked itself.
_RESERVED = ("audio_filepath", "text", "duration", "offset", "sampling_rate", "sample_rate", "type")
_DELIMITERS = "\t|;,"
_TITLE_ROWS = 10

Cells = list[str]


def read_table(path: Path) -> Iterator[Transcript]:
    """With a header that names the columns, or without: a file's name, and then its text."""
    text = text_of(path).rstrip("\x1a")
    delimiter, header_line, header = _layout(text, path)
    rows = [
        (line, cells)
        for line, cells in _rows(text, delimiter, path)
        if line > header_line and _names(cells) != header
    ]
    audio, words = _column(header, _AUDIO_COLUMNS) or 0, _column(header, _TEXT_COLUMNS)
    words = 1 if words is None else words
    if rows and not _names_audio("".join(rows[0][1][audio : audio + 1])):
        named = (n for n, cell in enumerate(rows[0][1]) if n != words and _names_audio(cell))
        audio = next(named, audio)
    for line, cells in rows:
        while len(cells) > len(header) and not cells[-1]:
            cells.pop()
        if not max(audio, words) < len(cells) <= len(header):
            advice = f"Put text that holds a {delimiter!r} in double quotes."
            raise AsrDataError(
                f"{path}:{line}: the row has {counted(len(cells), 'cell')}, and the table has "
                f"{len(header)} columns. {advice if len(cells) > len(header) else 'Complete it.'}"
            )
        others = {
            name: cell
            for column, (name, cell) in enumerate(zip(header, cells, strict=False))
            if name and cell and column not in (audio, words)
        }
        fields = _fields(others, f"{path}:{line}")
        yield Transcript(cells[audio], " ".join(cells[words].split()), str(path), line, fields)


def _fields(cells: dict[str, str], place: str) -> dict[str, Any]:
    """A row with a start is a segment of its file."""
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
    renamed = {f"table_{n}" if n in _RESERVED else _RENAMED.get(n, n): c for n, c in cells.items()}
    return {**span, **renamed}


def _names_audio(cell: str) -> bool:
    return cell.lower().endswith(AUDIO_SUFFIXES)


def _layout(text: str, path: Path) -> tuple[str, int, Cells]:
    """The delimiter, the header's line (0 for none) and the columns' names."""
    lines = [(n, line) for n, line in enumerate(text[: 1 << 16].split("\n"), 1) if line.strip()]
    for number, line in lines[:_TITLE_ROWS]:
        for delimiter in _DELIMITERS:
            header = _names(line.replace('"', "").split(delimiter))
            if None not in (_column(header, _AUDIO_COLUMNS), _column(header, _TEXT_COLUMNS)):
                return delimiter, number, header
    first = lines[0][1] if lines else ""
    match = re.search(f"[{_DELIMITERS}]", first)
    _, cells = next(_rows(text, match[0], path), (0, [])) if match else (0, [])
    if not match or {*_AUDIO_COLUMNS, *_TEXT_COLUMNS} & set(_names(cells)):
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


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, Cells]]:
    if delimiter in ",;":
        rows = list(_quoted_rows(text, delimiter, path))
    else:
        # Corpora write these without quoting, so a sentence may open a quotation and not close it.
        # Spreadsheets do quote, which shows in that no cell swallows other rows.
        lines = enumerate(text.split("\n"), 1)
        rows = [
            (n, [_unquoted(cell.strip()) for cell in line.split(delimiter)]) for n, line in lines
        ]
        with contextlib.suppress(AsrDataError):
            quoted = list(_quoted_rows(text, delimiter, path))
            if not any("\n" in c and delimiter in c for _, cells in quoted for c in cells):
                rows = quoted
    return ((line, cells) for line, cells in rows if any(cells))


def _quoted_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, Cells]]:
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


def _unquoted(cell: str) -> str:
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell)
    return quoted[1].replace('""', '"') if quoted else cell


def _names(cells: Cells) -> Cells:
    return [re.sub(r"[\s-]+", "_", cell.strip().strip("\ufeff").lower()) for cell in cells]


def _column(header: Cells, names: tuple[str, ...]) -> int | None:
    return next((header.index(name) for name in names if name in header), None)
