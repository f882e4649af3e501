"""Transcripts in a CSV or TSV table, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path

from asrdata.corpora.parts import Transcript, text_of
from asrdata.errors import AsrDataError, UsageError

# In order of preference.
_AUDIO_COLUMNS = (
    *("audio_filepath", "audio_path", "file_path", "filepath", "path", "wav_filename"),
    *("file_name", "filename", "audio_file", "file", "audio", "wav", "utt_id", "id"),
)
_TEXT_COLUMNS = ("text", "sentence", "transcript", "transcription", "normalized_text")
_RENAMED = {"client_id": "speaker", "speaker_id": "speaker", "locale": "lang", "language": "lang"}
# In a manifest these would say something about the audio, which the table is not asked.
_RESERVED = ("audio_filepath", "text", "duration", "offset", "sampling_rate", "sample_rate", "type")
_DELIMITERS = "\t|;,"
_TITLE_ROWS = 10

Cells = list[str]


def read_table(path: Path) -> Iterator[Transcript]:
    """With a header that names the columns, or without: a file's name, and then its text."""
    text = text_of(path).rstrip("\x1a")
    delimiter, header_line, header = _layout(text, path)
    audio, words = (_column(header, names) for names in (_AUDIO_COLUMNS, _TEXT_COLUMNS))
    audio, words = (0, 1) if audio is None or words is None else (audio, words)
    for line, cells in _rows(text, delimiter, path):
        if line <= header_line or (header_line and _names(cells) == header):
            continue
        while len(cells) > len(header) and not cells[-1]:
            cells.pop()
        if not max(audio, words) < len(cells) <= len(header):
            raise AsrDataError(
                f"{path}:{line}: the row has {len(cells)} cells, and the table has {len(header)} "
                f"columns. Put text that holds a {delimiter!r} in double quotes."
            )
        fields = {
            f"table_{name}" if name in _RESERVED else _RENAMED.get(name, name): cell
            for column, (name, cell) in enumerate(zip(header, cells, strict=False))
            if name and cell and column not in (audio, words)
        }
        yield Transcript(cells[audio], " ".join(cells[words].split()), str(path), line, fields)


def _layout(text: str, path: Path) -> tuple[str, int, Cells]:
    """The delimiter, the header's line (0 for none) and the columns' names."""
    lines = [(n, line) for n, line in enumerate(text[: 1 << 16].split("\n"), 1) if line.strip()]
    for number, line in lines[:_TITLE_ROWS]:
        for delimiter in _DELIMITERS:
            header = _names(line.replace('"', "").split(delimiter))
            if None not in (_column(header, _AUDIO_COLUMNS), _column(header, _TEXT_COLUMNS)):
                return delimiter, number, header
    first = lines[0][1] if lines else ""
    if not (match := re.search(f"[{_DELIMITERS}]", first)):
        raise UsageError(
            f"{path} is not a table of transcripts. It needs a column such as path or file_name, "
            "and one such as text or sentence."
        )
    _, cells = next(_rows(text, match[0], path), (0, []))
    if len(cells) > 2 and match[0] != "|":  # LJSpeech's form has the text second, and then more.
        raise UsageError(
            f"{path}: cannot tell which of {len(cells)} columns hold the file and the text. "
            "Name them path and text in a header."
        )
    return match[0], 0, ["", "", *(f"column_{n}" for n in range(3, len(cells) + 1))]


def _rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, Cells]]:
    rows: Iterator[tuple[int, Cells]]
    if delimiter in "\t|":
        # Corpora write these without quoting, so a sentence may open a quotation and not close it.
        lines = enumerate(text.split("\n"), 1)
        rows = (
            (n, [_unquoted(cell.strip()) for cell in line.split(delimiter)]) for n, line in lines
        )
    else:
        rows = _quoted_rows(text, delimiter, path)
    return ((line, cells) for line, cells in rows if any(cells))


def _quoted_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, Cells]]:
    stream = io.StringIO(re.sub(r"[ \t]+(?=\r?$)", "", text, flags=re.MULTILINE), newline="")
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
