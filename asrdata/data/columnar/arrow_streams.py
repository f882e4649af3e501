"""Reading single cells of the Arrow files in which Hugging Face's `datasets` keeps its data."""

import functools
from typing import Any

import pyarrow as pa

from asrdata.data.columnar.cells import Cell, describe_absent_cell
from asrdata.data.columnar.types import can_embed_audio, select_bytes
from asrdata.errors import RowError
from asrdata.runtime import storage

SUFFIX = ".arrow"


def map_table(path: str) -> Any:
    """Map a local file into memory. The system reads only the parts that are then used."""
    return _map_version(path, storage.take_fingerprint(path))


@functools.lru_cache(maxsize=4096)
def _map_version(path: str, _version: storage.Fingerprint) -> Any:
    with pa.memory_map(path) as mapped:
        return pa.ipc.open_stream(mapped).read_all()


def read_value(cell: Cell) -> bytes | None:
    """Read the bytes in a cell of an Arrow file. A null gives None."""
    try:
        table = map_table(cell.file)
    except pa.ArrowException as error:
        raise RowError("undecodable_audio", f"cannot read {cell}: {error}") from error
    index = table.schema.get_field_index(cell.column)
    if cell.row >= len(table) or index < 0 or not can_embed_audio(table.schema.types[index]):
        raise describe_absent_cell(cell)
    value: bytes | None = select_bytes(table.column(index).slice(cell.row, 1))[0].as_py()
    return value
