"""The rows of a Parquet file, read without its audio."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterator

from asrdata.data.columnar.cells import Cell
from asrdata.data.columnar.parquet_files import ParquetFile, open_parquet, report_damage
from asrdata.data.columnar.types import has_path
from asrdata.data.formats.interface import Records
from asrdata.data.formats.parquet import columns
from asrdata.data.formats.tables.preview import PREVIEW_ROWS
from asrdata.data.formats.typed_rows import Record, TypedRowMaker
from asrdata.data.ids import file_stem
from asrdata.data.utterance import Source, locate_source
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile

_BLOCK_ROWS = 2048


def open_source(source: Source) -> ParquetFile:
    """Read the footer of a source. Damage raises `BrokenFile`."""
    try:
        return open_parquet(locate_file(source))
    except OSError as error:
        raise UsageError(f"Cannot open {source.path}: {error.strerror}.") from error


def locate_file(source: Source) -> str:
    return storage.make_absolute(locate_source(source))


def has_embedded_audio(path: str) -> bool:
    """Tell from its footer whether a file may have the bytes of any audio."""
    with contextlib.suppress(BrokenFile, OSError):  # Reading its rows reports that.
        file = open_parquet(storage.make_absolute(path))
        return any(has_bytes(file, name) for name in columns.list_audio_columns(file.schema))
    return False


def has_bytes(file: ParquetFile, column: str) -> bool:
    """Tell whether any cell of a column may have bytes."""
    return file.embeds_audio(column) and any(
        file.count_empty_cells(column, group) != len(file.list_rows(group)) for group in file.groups
    )


def lacks_bytes(file: ParquetFile, column: str) -> bool:
    """Tell whether any cell of a column has no bytes."""
    return not file.embeds_audio(column) or any(
        len(_list_embedded_rows(file, column, group)) < len(file.list_rows(group))
        for group in file.groups
    )


def read_row_maker(source: Source) -> TypedRowMaker:
    """Choose the roles of a source's columns, as `read_rows` does."""
    file = open_source(source)
    embedding = columns.choose_embedding_column(source.path, file.schema, source.options)
    first = next(_read_records(file, embedding, PREVIEW_ROWS), [])
    return columns.choose_roles(source.path, file.schema, first, source.options, embedding)


def read_rows(source: Source) -> Iterator[Records]:
    """Yield the rows in blocks. A row's line is its number in the file, counted from 1."""
    file = open_source(source)
    embedding = columns.choose_embedding_column(source.path, file.schema, source.options)
    file_name = os.path.basename(source.path)
    stem = file_stem(file_name)
    maker, number = None, 0

    @functools.lru_cache(maxsize=1)
    def find_embedded(group: int) -> Collection[int]:
        return _list_embedded_rows(file, embedding, group) if embedding else ()

    try:
        for records in _read_records(file, embedding, _BLOCK_ROWS):
            maker = maker or columns.choose_roles(
                source.path, file.schema, records[:PREVIEW_ROWS], source.options, embedding
            )
            block: Records = []
            for row, record in enumerate(records, number):
                is_embedded = row in find_embedded(file.find_group(row))
                cell = str(Cell(file_name, maker.audio, row)) if is_embedded else None
                block.append((row + 1, columns.make_row(maker, record, cell, f"{stem}_{row}")))
            number += len(block)
            yield block
        if number != file.first_rows[-1]:
            raise BrokenFile("unreadable_file", "the file has fewer rows than its footer says")
    except BrokenFile as error:
        error.line = number + 1
        raise


def _read_records(
    file: ParquetFile, embedding: str | None, block_rows: int
) -> Iterator[list[Record]]:
    names = columns.list_light_columns(file.schema, embedding)
    if not names:  # The file has nothing but audio.
        for start in range(0, file.first_rows[-1], block_rows):
            yield [{}] * min(block_rows, file.first_rows[-1] - start)
        return
    for batch in file.read_batches(names, file.groups, block_rows):
        with report_damage():
            records = batch.to_pylist()
        yield records


def _list_embedded_rows(file: ParquetFile, column: str, group: int) -> Collection[int]:
    """List the rows that have bytes. The audio is read only if the footer leaves that open."""
    rows, empty = file.list_rows(group), file.count_empty_cells(column, group)
    if empty == len(rows):
        return ()
    # A null without a path counts as embedded, since loading it names the fault.
    if empty == 0 or not has_path(file.schema.field(column).type):
        return rows
    values = file.read_audio(column, group)
    return {row for row, value in zip(rows, values, strict=True) if value is not None}
