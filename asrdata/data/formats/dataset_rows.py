"""The copy of the rows of a `datasets.Dataset`, whose audio stays in its Arrow files."""

from collections.abc import Iterator
from typing import Any

import msgspec

from asrdata.audio.location import AudioFile
from asrdata.data.columnar.cells import Cell, locate_cell, parse_cell_path
from asrdata.data.formats.interface import BadRecord, Format, Records
from asrdata.data.formats.json_lines import decode_line
from asrdata.data.ledger import Ledger
from asrdata.data.measured_lengths import measure_lengths
from asrdata.data.utterance import Row, Source, Utterance, locate_source
from asrdata.errors import RowError
from asrdata.runtime.textfiles import read_chunks, split_line_blocks


class DatasetRows(Format):
    """Rows that name audio files. No file of a user has this format, so it is not registered."""

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        for first_line, block in split_line_blocks(read_chunks(locate_source(source))):
            yield list(enumerate(map(_decode_row, block.split(b"\n")), first_line))


class DatasetCells(DatasetRows):
    """Rows of which some name the cells of Arrow files."""

    fix_refusal = (
        "fix rewrites manifests. Leave rows out of a Dataset with its `select`: a problem's row is "
        "dataset[problem.line - 1], and `report` writes that call for you."
    )

    def find_known_length(self, utterance: Utterance) -> float:
        cell = parse_cell_path(utterance.audio[0])
        if cell is None:
            return 0.0
        lengths = measure_lengths(cell.file, cell.column, _list_audio, utterance.source.cache)
        return float(lengths[cell.row])

    def embeds_audio(self, utterance: Utterance) -> bool:
        return parse_cell_path(utterance.audio[0]) is not None

    def has_audio_in_cells(self, source: Source) -> bool:
        return True


def encode_rows(rows: list[Row | BadRecord]) -> bytes:
    """Write a line for each row. That of a bad one is a list, which says what is wrong."""
    return msgspec.json.Encoder().encode_lines(
        [
            [row.error.kind, row.error.message, row.text] if isinstance(row, BadRecord) else row
            for row in rows
        ]
    )


def _decode_row(line: bytes) -> Any:
    row = decode_line(line)
    return BadRecord(RowError(row[0], row[1]), row[2]) if isinstance(row, list) else row


def _list_audio(path: str, column: str) -> Iterator[AudioFile]:
    from asrdata.data.columnar.arrow_streams import map_table

    for row in range(len(map_table(path))):
        yield locate_cell(Cell(path, column, row), None)
