"""SpeechBrain's annotations: a CSV with an `ID`, or one JSON object with a row under each id."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.config.columns import NO_COLUMN
from asrdata.data.formats.json_lines import decode_line
from asrdata.data.formats.tables.cells import Cells, NumberedCells, Shape
from asrdata.data.formats.tables.delimited import DelimitedTable
from asrdata.data.formats.tables.headings import PATH_HEADINGS
from asrdata.data.formats.tables.json_table import JsonTable, is_foreign_json
from asrdata.data.formats.tables.preview import Preview
from asrdata.data.formats.tables.rows import AudioLookup
from asrdata.data.formats.tables.table_format import NumberedRows
from asrdata.data.utterance import Source, locate_source
from asrdata.runtime.textfiles import BrokenFile, read_document

# `$data_root/` in a CSV, and `{data_root}/` in JSON
_PLACEHOLDER = re.compile(r"(\$[\w.]+|\{\w+\})/+")
_FRACTION = re.compile(r"[\d:]*[.,:]\d*[1-9]\d*")
_FIRST_ENTRY = re.compile(r'\{\s*"((?:[^"\\]|\\.)*)"\s*:\s*\{')
_ENTRY_START = re.compile(r'\s*[{,]\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_DOCUMENT_END = re.compile(r"\s*\}[\s\x1a]*")


class SpeechBrainCsv(DelimitedTable):
    """`ID,duration,wav,...`, in which `start` and `stop` count samples."""

    is_recognized_by_guess = False
    comes_in_splits = True

    def has_shape(self, path: str, head: str, shape: Shape) -> bool:
        return {"id", "duration", "wav"} <= {*shape.headings}

    def split_rows(self, source: Source) -> tuple[Cells, NumberedCells]:
        names, rows = super().split_rows(source)
        if not {"start", "stop"} <= {*names}:
            return names, rows
        return names, _open_empty_spans(rows, names.index("start"), names.index("stop"))

    def describe_layout(self, preview: Preview) -> dict[str, str]:
        return _describe_layout(preview)

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        return _add_speakers(super().read_rows(source, _WithoutPlaceholder(audio, source)))


class SpeechBrainJson(JsonTable):
    """`{id: {"wav": ..., "length": ..., "words": ...}}`. A `wav` may be `{file, start, stop}`."""

    def recognize(self, path: str, head: str) -> bool:
        first_entry = _FIRST_ENTRY.match(head)
        if first_entry is None or first_entry[1] in PATH_HEADINGS:
            return False
        return not re.search(r"\}\r?\n\{", head) and is_foreign_json(head)

    def read_objects(self, source: Source) -> Iterator[tuple[int, Any]]:
        for line, name, entry in _read_entries(locate_source(source)):
            if type(entry) is dict:
                entry = {**entry, "id": name}
                if type(span := entry.get("wav")) is dict:
                    start, stop = span.get("start", 0), span.get("stop")
                    # A stop that is missing, or equals the start, means the end of the file.
                    stop = None if stop == start else stop
                    entry |= {"wav": span.get("file"), "start": start, "stop": stop}
            yield line, entry

    def describe_layout(self, preview: Preview) -> dict[str, str]:
        has_only_length = "length" in preview.names and "duration" not in preview.names
        return ({"duration": "length"} if has_only_length else {}) | _describe_layout(preview)

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        return _add_speakers(super().read_rows(source, _WithoutPlaceholder(audio, source)))


class _WithoutPlaceholder:
    """Looks for a path that starts with a placeholder where other relative paths start."""

    def __init__(self, audio: AudioLookup, source: Source) -> None:
        self._audio, self._remap = audio, source.options.remap
        self.needs_lengths = audio.needs_lengths

    def find_path(self, written: str) -> str:
        placeholder = _PLACEHOLDER.match(written)
        if placeholder and placeholder[1] not in self._remap:
            written = written[placeholder.end() :]
        return self._audio.find_path(written)

    def read_rate(self, path: str) -> int:
        return self._audio.read_rate(path)


def _describe_layout(preview: Preview) -> dict[str, str]:
    layout = {"audio": "wav"} if "wav" in preview.names else {}
    if _counts_samples(preview):
        # Beside a span, some recipes state the length of the whole file.
        layout |= {"start": "start", "end": "stop", "unit": "samples", "duration": NO_COLUMN}
    return layout


def _counts_samples(preview: Preview) -> bool:
    """Tell whether `start` and `stop` are in samples. A table that only looks alike has seconds."""
    if not {"start", "stop"} <= {*preview.names}:
        return False
    starts, stops = (preview.list_cells(preview.names.index(name)) for name in ("start", "stop"))
    if any(map(_FRACTION.fullmatch, starts + stops)):
        return False
    rows = [dict(zip(preview.names, row, strict=False)) for row in preview.rows]
    return not any(map(_is_span_in_seconds_or_ms, rows))


def _is_span_in_seconds_or_ms(row: Mapping[str, str]) -> bool:
    try:
        length, seconds = float(row["stop"]) - float(row["start"]), float(row["duration"])
        return any(abs(length / seconds / unit - 1) < 0.1 for unit in (1, 1000))
    except (KeyError, ValueError, ZeroDivisionError):
        return False


def _open_empty_spans(rows: NumberedCells, start: int, stop: int) -> NumberedCells:
    """Clear each stop that equals its start, by which SpeechBrain means the end of the file."""
    for line, cells in rows:
        if (
            isinstance(cells, list)
            and max(start, stop) < len(cells)
            and cells[start] == cells[stop]
        ):
            cells[stop] = ""
        yield line, cells


def _add_speakers(rows: NumberedRows) -> NumberedRows:
    for line, row in rows:
        if isinstance(row, dict) and "spk_id" in row:
            row.setdefault("speaker", row["spk_id"])
        yield line, row


def _read_entries(path: str) -> Iterator[tuple[int, str, Any]]:
    """Yield the line, the key and the value of each entry of a file's one JSON object."""
    text = read_document(path).decode(errors="surrogateescape")
    decoder = json.JSONDecoder(strict=False)
    position = counted_to = 0
    line = 1
    while start := _ENTRY_START.match(text, position):
        line += text.count("\n", counted_to, start.start(1))
        counted_to = start.start(1)
        try:
            position = decoder.raw_decode(text, start.end())[1]
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", line)
            cause = getattr(error, "msg", str(error)).removesuffix(" at")
            raise BrokenFile("unreadable_file", f"not valid JSON: {cause}", line) from error
        name, entry = (
            decode_line(part.encode(errors="surrogateescape"))
            for part in (start[1], text[start.end() : position])
        )
        yield line, name, entry if isinstance(name, str) else name
    if not _DOCUMENT_END.fullmatch(text, position):
        line += text.count("\n", counted_to, position)
        raise BrokenFile("unreadable_file", "not valid JSON: expected an id, or the end", line)
