"""Writing some rows of Parquet files to a new one, with the same columns and the same audio."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from asrdata.data.columnar.parquet_files import ParquetFile
from asrdata.data.formats.interface import KeptRows
from asrdata.data.formats.parquet import reader
from asrdata.data.paths import resolve_path
from asrdata.data.utterance import Source
from asrdata.errors import AsrDataError
from asrdata.runtime import progress
from asrdata.runtime.textfiles import BrokenFile

# The most rows in a group of the copy. With audio, that is as many as `datasets` writes.
_GROUP_ROWS_WITH_AUDIO, _GROUP_ROWS = 100, 10_000


def have_same_columns(sources: Sequence[Source]) -> bool:
    with contextlib.suppress(BrokenFile):
        first, *others = (reader.open_source(source).schema for source in sources)
        return all(map(first.equals, others))
    return False


def copy_rows(parts: Sequence[KeptRows], output: IO[bytes]) -> None:
    """Write the kept rows in their order. The schema keeps the features that `datasets` noted."""
    schema = reader.open_source(parts[0].source).schema
    with (
        pq.ParquetWriter(output, schema) as writer,
        progress.task("Copying", sum(len(part.lines) for part in parts)) as advance,
    ):
        for part in parts:
            file = reader.open_source(part.source)
            column = reader.read_row_maker(part.source).audio
            is_kept = np.zeros(file.first_rows[-1], bool)
            is_kept[np.asarray(part.lines, np.int64) - 1] = True
            try:
                for table in _read_kept_rows(file, column, is_kept):
                    writer.write_table(_make_paths_absolute(table, column, part.source))
                    advance(len(table))
            except BrokenFile as error:
                raise AsrDataError(f"{part.source.path} cannot be copied: {error}.") from error


def _read_kept_rows(file: ParquetFile, column: str, is_kept: Any) -> Iterator[Any]:
    block_rows = _GROUP_ROWS_WITH_AUDIO if reader.has_bytes(file, column) else _GROUP_ROWS
    start = 0
    for batch in file.read_batches(file.schema.names, file.groups, block_rows):
        kept = batch.filter(pa.array(is_kept[start : start + len(batch)]))
        start += len(batch)
        if len(kept):
            yield pa.Table.from_batches([kept])


def _make_paths_absolute(table: Any, column: str, source: Source) -> Any:
    """Let the rows that only name their audio find it from wherever the copy lies."""

    def relocate(cell: Any) -> Any:
        if isinstance(cell, str):
            return resolve_path(cell, source)
        if isinstance(cell, dict) and cell.get("bytes") is None and cell.get("path"):
            return {**cell, "path": resolve_path(cell["path"], source)}
        return cell

    field = table.schema.field(column)
    cells = pa.array(map(relocate, table[column].to_pylist()), field.type)
    return table.set_column(table.schema.get_field_index(column), field, cells)
