"""Opening a Parquet file, and what its footer says."""

import bisect
import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from asrdata.data.columnar.types import can_embed_audio, is_audio_struct, select_bytes
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile

# A column is read by ranges of this size, so that its packed bytes are never all in memory.
_RANGE_BYTES = 8 << 20
_AUDIO_BATCH_ROWS = 16


@dataclass(frozen=True, eq=False)
class ParquetFile:
    """One version of a file. It holds nothing open, so threads and forked workers can share it."""

    path: str
    fingerprint: storage.Fingerprint
    metadata: Any
    schema: Any
    first_rows: tuple[int, ...]  # of each row group, and then the number of rows

    @property
    def groups(self) -> range:
        return range(len(self.first_rows) - 1)

    def list_rows(self, group: int) -> range:
        """List the numbers, from 0, that a group's rows have in the file."""
        return range(self.first_rows[group], self.first_rows[group + 1])

    def find_group(self, row: int) -> int:
        return bisect.bisect_right(self.first_rows, row) - 1

    def embeds_audio(self, column: str) -> bool:
        """Tell whether there is one column of this name, with a type that holds encoded audio."""
        index = self.schema.get_field_index(column)
        return index >= 0 and can_embed_audio(self.schema.types[index])

    def count_empty_cells(self, column: str, group: int) -> int | None:
        """Count the cells of an audio column that have no bytes, if the footer states that."""
        leaf, chunks = self._name_bytes(column), self.metadata.row_group(group)
        for chunk in map(chunks.column, range(chunks.num_columns)):
            statistics = chunk.statistics if chunk.path_in_schema == leaf else None
            if statistics is not None and statistics.has_null_count:
                return int(statistics.null_count)
        return None

    def read_batches(
        self, columns: Sequence[str], groups: Sequence[int], batch_rows: int
    ) -> Iterator[Any]:
        """Read only these columns of these row groups. Damage raises `BrokenFile`."""
        with storage.open_file(self.path) as stream, report_damage():
            reader = pq.ParquetFile(
                stream,
                metadata=self.metadata,
                buffer_size=_RANGE_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            # Arrow's own threads do not survive a fork, and our callers have theirs.
            yield from reader.iter_batches(batch_rows, groups, columns, use_threads=False)

    def read_audio(self, column: str, group: int) -> list[bytes | None]:
        """Unpack the audio of one row group."""
        values: list[bytes | None] = []
        for batch in self.read_batches([self._name_bytes(column)], [group], _AUDIO_BATCH_ROWS):
            values += select_bytes(batch.column(0)).to_pylist()
        pa.default_memory_pool().release_unused()
        if len(values) != len(self.list_rows(group)):
            raise BrokenFile("unreadable_file", "a row group has fewer rows than its footer says")
        return values

    def _name_bytes(self, column: str) -> str:
        return f"{column}.bytes" if is_audio_struct(self.schema.field(column).type) else column


def open_parquet(path: str) -> ParquetFile:
    """Read a file's footer, unless it is known. A file that is no Parquet raises `BrokenFile`."""
    return _read_footer(path, storage.take_fingerprint(path))


@functools.lru_cache(maxsize=1024)
def _read_footer(path: str, fingerprint: storage.Fingerprint) -> ParquetFile:
    with storage.open_file(path) as stream, report_damage():
        reader = pq.ParquetFile(stream)
        metadata, schema = reader.metadata, reader.schema_arrow
    sizes = (metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))
    return ParquetFile(path, fingerprint, metadata, schema, (0, *itertools.accumulate(sizes)))


@contextlib.contextmanager
def report_damage() -> Iterator[None]:
    """Turn what pyarrow raises for a damaged file into `BrokenFile`."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise BrokenFile(
            "unreadable_file", f"the file is cut short or damaged ({cause})"
        ) from error
