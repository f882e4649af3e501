"""The path of a cell that holds audio, such as `train.parquet/audio/row-17`, and reading it."""

import importlib.util
import re
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote, unquote

from asrdata.audio.location import AudioFile, describe_open_failure
from asrdata.data.cache import Cache
from asrdata.errors import RowError, UsageError
from asrdata.runtime import storage

_CELL_PATH = re.compile(r"(.+)/([^/]+)/row-(\d{1,18})", re.DOTALL)


class Cell(NamedTuple):
    """One row of one column of a file."""

    file: str
    column: str
    row: int  # counted from 0

    @property
    def member(self) -> str:
        """The part of the cell's path that follows the file's."""
        return f"{quote(self.column, safe='')}/row-{self.row}"

    def __str__(self) -> str:
        return f"{self.file}/{self.member}"


def parse_cell_path(path: str) -> Cell | None:
    """Split a path that has the form of a cell's. Any other gives None."""
    found = _CELL_PATH.fullmatch(path) if "/row-" in path else None
    return Cell(found[1], unquote(found[2]), int(found[3])) if found else None


def find_cell(path: str) -> Cell | None:
    """Find the cell that a path names, if it leads into a file and not into a folder."""
    cell = parse_cell_path(path)
    return cell if cell and storage.is_file(cell.file) else None


def locate_cell(cell: Cell, cache: Cache | None) -> AudioFile:
    """Locate a cell's audio. `cache` may take the row groups that are read out of order."""
    return AudioFile(cell.file, cell.member, unpack=_CellReader(cell, cache))


@dataclass(frozen=True)
class _CellReader:
    """Reads a cell whenever its audio is opened, so that a clip holds none of it meanwhile."""

    cell: Cell
    cache: Cache | None

    def __call__(self) -> bytes:
        cell = self.cell
        require_pyarrow(cell.file)
        from asrdata.data.columnar import arrow_streams, row_groups

        try:
            if cell.file.endswith(arrow_streams.SUFFIX):
                content = arrow_streams.read_value(cell)
            else:
                content = row_groups.read_value(cell, self.cache)
        except OSError as error:
            raise describe_open_failure(cell.file, error) from error
        if content is None:
            raise RowError("missing_audio", f"{cell} is null")
        return content


def describe_absent_cell(cell: Cell) -> RowError:
    """Make the error for a path that leads into a file, but to no audio there."""
    return RowError("missing_audio", f"{cell.file} has no audio at {cell.member}")


def require_pyarrow(path: str) -> None:
    """Say how to install pyarrow, if it is missing."""
    if importlib.util.find_spec("pyarrow") is None:
        raise UsageError(f"Reading {path} needs one more package: pip install 'asrdata[parquet]'")
