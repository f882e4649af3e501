"""Hugging Face's `datasets.Dataset` as a source.

All but its audio is copied to a temporary manifest, which is then read. The audio stays in the
Arrow files that `datasets` has mapped into memory, and the rows name its cells there.
"""

import atexit
import os
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from asrdata.config.reading import ReadOptions
from asrdata.data.cache import Cache
from asrdata.data.columnar import arrow_streams
from asrdata.data.columnar.cells import Cell
from asrdata.data.columnar.types import can_embed_audio, has_path, select_bytes
from asrdata.data.formats.dataset_rows import DatasetCells, DatasetRows, encode_rows
from asrdata.data.formats.parquet import columns
from asrdata.data.formats.tables.preview import PREVIEW_ROWS
from asrdata.data.formats.typed_rows import Record
from asrdata.data.table.row_text import TextCopy
from asrdata.data.utterance import Source
from asrdata.errors import UsageError
from asrdata.runtime import progress

_BLOCK_ROWS = 2048
# What `datasets` may have done to a mapped file without moving a row or changing its audio.
_ROW_KEEPING_STEPS = frozenset(
    ("replace_schema_metadata", "rename_columns", "cast", "drop", "select", "remove_column")
)

_copies: dict[tuple[int, str], Cell] = {}  # by the identity of a table, and a column of it


@dataclass(frozen=True)
class _Stretch:
    """Consecutive rows of a dataset's table, whose audio is in consecutive cells."""

    first: Cell
    rows: int


def copy_dataset(dataset: Any, options: ReadOptions, cache: Cache | None, name: str) -> Source:
    """Copy the stored rows of a dataset. A transform that is set on it is not applied."""
    _check_dataset(dataset)
    table = dataset.data.table
    embedding = columns.choose_embedding_column(name, table.schema, options)
    light = _select_light_columns(table, embedding)
    order = _list_table_rows(dataset)
    first = _take_records(light, order[:PREVIEW_ROWS])
    maker = columns.choose_roles(name, table.schema, first, options, embedding)
    cells = _CellFinder(dataset, embedding)

    def encode_blocks() -> Iterator[bytes]:
        with progress.task("Reading the dataset", len(order)) as advance:
            for start in range(0, len(order), _BLOCK_ROWS):
                places = order[start : start + _BLOCK_ROWS]
                records = zip(_take_records(light, places), cells.find_paths(places), strict=True)
                rows = [
                    columns.make_row(maker, record, cell, f"row_{number}")
                    for number, (record, cell) in enumerate(records, start)
                ]
                yield encode_rows(rows)
                advance(len(rows))

    return Source(
        name,
        options,
        DatasetCells() if cells.has_any else DatasetRows(),
        folder=os.path.abspath(options.file_root or os.curdir),
        copy=TextCopy.write_temporary(encode_blocks()),
        cache=cache,
    )


def list_dataset_files(dataset: Any) -> list[str]:
    """List the files that hold a dataset, which no output may replace."""
    return [file["filename"] for file in dataset.cache_files]


def _check_dataset(dataset: Any) -> None:
    if isinstance(dataset, dict):
        splits = ", ".join(map(str, dataset))
        raise UsageError(f"A source is one split, such as dataset['train']. These are {splits}.")
    if not hasattr(dataset, "cache_files"):
        raise UsageError(
            f"A source is a datasets.Dataset, and not a {type(dataset).__name__}, whose rows "
            "cannot be read again by number. Load it without streaming, or name its Parquet files, "
            "as in hf://datasets/OWNER/NAME/data/train-*.parquet."
        )


def _select_light_columns(table: Any, embedding: str | None) -> Any:
    """Select what rows are made from. The audio's column then has only its paths."""
    wanted = columns.list_light_columns(table.schema, embedding)
    light = table.select([name for name in table.column_names if name in wanted])
    if embedding is not None and has_path(kind := table.schema.field(embedding).type):
        paths = table.column(embedding).flatten()[kind.get_field_index("path")]
        light = light.append_column(embedding, paths)
    return light.combine_chunks()  # `take` would join the chunks again for each block.


def _list_table_rows(dataset: Any) -> Any:
    """List the row of the table that each row is, after any `shuffle`, `select` or `filter`."""
    indices = dataset._indices  # No public attribute has them.
    if indices is None:
        return np.arange(len(dataset))
    return indices.column(0).to_numpy().astype(np.int64)


def _take_records(light: Any, places: Any) -> list[Record]:
    return light.take(places).to_pylist() if light.num_columns else [{}] * len(places)


class _CellFinder:
    """Finds the cells in which a dataset's audio lies."""

    def __init__(self, dataset: Any, column: str | None) -> None:
        self._has_bytes = np.zeros(len(dataset.data), bool)
        if column is not None:
            self._has_bytes = select_bytes(dataset.data.column(column)).is_valid().to_numpy()
        self.has_any = bool(self._has_bytes.any())
        self._stretches: list[_Stretch] = []
        if column is not None and self.has_any:
            blocks = _list_blocks(dataset.data, column)
            self._stretches = [_locate_block(block, column) for block in blocks]
        self._starts = np.cumsum([0, *(stretch.rows for stretch in self._stretches)])

    def find_paths(self, places: Any) -> Iterator[str | None]:
        """Give the path of the cell for each of these rows of the table, if it has bytes."""
        numbers = self._starts.searchsorted(places, "right") - 1
        offsets = (places - self._starts[numbers]).tolist()
        for has_bytes, number, offset in zip(
            self._has_bytes[places], numbers, offsets, strict=True
        ):
            first = self._stretches[number].first if has_bytes else None
            yield None if first is None else str(first._replace(row=first.row + offset))


def _list_blocks(data: Any, column: str) -> list[Any]:
    """List the tables that have a column, of those from which `datasets` has joined its own."""
    rows_of_blocks = getattr(data, "blocks", [[data]])
    return [block for row in rows_of_blocks for block in row if column in block.column_names]


def _locate_block(block: Any, column: str) -> _Stretch:
    return _Stretch(_find_in_mapped_file(block, column) or _copy_audio(block, column), len(block))


def _find_in_mapped_file(block: Any, column: str) -> Cell | None:
    """Find the first cell of a block in its file, unless anything leaves a doubt about it."""
    path = getattr(block, "path", "")
    if not path.endswith(arrow_streams.SUFFIX):
        return None
    row = 0
    for step, arguments, _ in block.replays:
        if step == "slice":
            row += arguments[0]
        elif step not in _ROW_KEEPING_STEPS:
            return None
    path = os.path.abspath(path)
    schema = arrow_streams.map_table(path).schema
    candidates = [field.name for field in schema if can_embed_audio(field.type)]
    # After a renaming, only a single candidate is sure to be the audio.
    if all(step != "rename_columns" for step, _, _ in block.replays):
        candidates = [name for name in candidates if name == column]
    return Cell(path, candidates[0], row) if len(candidates) == 1 else None


def _copy_audio(block: Any, column: str) -> Cell:
    """Write audio that is in no file to a temporary one, once, so that workers can read it.

    The file lasts until Python exits, since cuts that name it may outlive the dataset.
    """
    key = id(block), column
    if key not in _copies:
        audio = block.table.select([column])
        descriptor, path = tempfile.mkstemp(arrow_streams.SUFFIX, "asrdata-")
        atexit.register(_remove_copy, path, os.getpid())
        with open(descriptor, "wb") as file, pa.ipc.new_stream(file, audio.schema) as writer:
            writer.write_table(audio)
        _copies[key] = Cell(path, column, 0)
        weakref.finalize(block, _copies.pop, key)
    return _copies[key]


def _remove_copy(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must leave it to the parent.
        Path(path).unlink(missing_ok=True)
