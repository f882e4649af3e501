"""Parquet files, with their audio as embedded bytes or as paths.

Every format is asked about every source, so this module imports pyarrow only for its own files.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import IO

from asrdata.audio.location import AudioFile
from asrdata.config.datasets import Dataset
from asrdata.data.columnar.cells import Cell, locate_cell, parse_cell_path, require_pyarrow
from asrdata.data.formats.interface import Format, KeptRows, Records
from asrdata.data.formats.shard_folders import list_shards
from asrdata.data.ledger import Ledger
from asrdata.data.measured_lengths import measure_lengths
from asrdata.data.utterance import Source, Utterance, locate_source
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile

_SUFFIX = ".parquet"
_MAGIC = "PAR1"


class Parquet(Format):
    """A Parquet file. If any of its rows has embedded audio, it is a `ParquetShard`."""

    has_self_contained_rows = True
    fix_refusal = (
        "--fix copies the usable rows of Parquet files into one, so give it a name that ends in "
        ".parquet, and only sources that have the same columns."
    )
    copy_suffix = _SUFFIX

    def recognize(self, path: str, head: str) -> bool:
        # A name in a table may start with these letters too, but no control code follows them.
        has_magic = head.startswith(_MAGIC) and head[4:5] == "\x15"
        return has_magic or path.lower().endswith(_SUFFIX)

    def find_sources(self, path: str) -> list[str]:
        return list_shards(path, _SUFFIX)

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        require_pyarrow(source.path)
        from asrdata.data.formats.parquet import reader

        return reader.read_rows(source)

    def find_audio(self, utterance: Utterance) -> list[AudioFile]:
        if cell := _find_own_cell(utterance):
            return [locate_cell(cell, utterance.source.cache)]
        return super().find_audio(utterance)

    def list_audio_paths(self, utterance: Utterance) -> list[str]:
        if cell := _find_own_cell(utterance):
            return [str(cell)]
        return super().list_audio_paths(utterance)

    def find_known_length(self, utterance: Utterance) -> float:
        cell = _find_own_cell(utterance)
        if cell is None:
            return 0.0
        lengths = measure_lengths(cell.file, cell.column, _list_audio, utterance.source.cache)
        return float(lengths[cell.row]) if cell.row < len(lengths) else 0.0

    def embeds_audio(self, utterance: Utterance) -> bool:
        return _find_own_cell(utterance) is not None

    def has_audio_in_cells(self, source: Source) -> bool:
        require_pyarrow(source.path)
        from asrdata.data.formats.parquet import reader

        with contextlib.suppress(BrokenFile):  # The command's own reading reports it.
            return reader.has_bytes(reader.open_source(source), reader.read_row_maker(source).audio)
        return False

    def list_nemo_refusals(self, source: Source, dataset: Dataset) -> Iterator[str]:
        require_pyarrow(source.path)
        from asrdata.data.formats.parquet.nemo_entries import list_refusals

        with contextlib.suppress(BrokenFile):
            yield from list_refusals(source, dataset)

    def can_copy_rows(self, sources: Sequence[Source]) -> bool:
        require_pyarrow(sources[0].path)
        from asrdata.data.formats.parquet import copying

        are_parquet = all(isinstance(source.format, Parquet) for source in sources)
        return are_parquet and copying.have_same_columns(sources)

    def copy_rows(self, parts: Sequence[KeptRows], output: IO[bytes]) -> None:
        from asrdata.data.formats.parquet import copying

        copying.copy_rows(parts, output)


class ParquetShard(Parquet):
    """A Parquet file with embedded audio, which a loader has to read by row groups."""

    keeps_audio_in_shards = True

    def recognize(self, path: str, head: str) -> bool:
        if not super().recognize(path, head):
            return False
        require_pyarrow(path)
        from asrdata.data.formats.parquet import reader

        return reader.has_embedded_audio(path)

    def list_row_groups(self, source: Source) -> Sequence[int]:
        from asrdata.data.formats.parquet import reader

        return [row + 1 for row in reader.open_source(source).first_rows]


def _find_own_cell(utterance: Utterance) -> Cell | None:
    """Find the cell of a row with embedded audio. No option about paths has a say in that."""
    cell, source = parse_cell_path(utterance.audio[0]), utterance.source
    if cell is None or cell.file != os.path.basename(source.path):
        return None
    return cell._replace(file=storage.make_absolute(locate_source(source)))


def _list_audio(path: str, column: str) -> Iterator[AudioFile]:
    from asrdata.data.columnar.parquet_files import open_parquet

    for row in range(open_parquet(path).first_rows[-1]):
        yield locate_cell(Cell(path, column, row), None)
