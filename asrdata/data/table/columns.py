"""The arrays of a table: how they are put together from blocks, and how they lie in a file."""

import itertools
import math
import mmap
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.data.cache import Buffer
from asrdata.data.ids import PackedIds, find_suffixes
from asrdata.data.ledger import Entries, Ledger, Problem
from asrdata.data.table.contents import BlockContents, ContentsBuilder
from asrdata.data.table.labels import LabelCodes, Labels

LAYOUT_VERSION = 4  # Raise it whenever the same sources would give other columns.
NO_SHARD = -1
SCORES = ("cer", "context_speaker_similarity")  # the numbers by which NeMo filters cuts

Integers = NDArray[np.int64]

# Every array of a table. One that would say nothing new is left empty.
_ARRAY_TYPES: dict[str, type[np.generic]] = {
    # One value for each row:
    "seconds": np.float64,
    "tokens": np.int32,
    "supervised_seconds": np.float64,  # empty if one supervision spans every row
    "supervisions": np.int32,  # likewise
    "shards": np.int32,  # empty if all are 0
    "suffixes": np.int32,  # the N of a repeated id's -dupN; empty if no id repeats
    "statuses": np.int32,  # codes of labels; empty if no row has a validation_status
    **dict.fromkeys(SCORES, np.float64),  # NaN where a row states none; empty if none does
    "groups": np.int32,  # codes of labels; empty unless the rows are grouped by a field
    # One value for each alt_text:
    "alt_rows": np.int64,
    "alt_tokens": np.int32,
    "alt_statuses": np.int32,
    "alt_groups": np.int32,
    # The first row of each block, and its packed ids. Both bounds end with the total.
    "block_rows": np.int64,
    "id_bounds": np.int64,
    "ids": np.uint8,
    # From each of these rows on, a row's position or line is its number plus the offset.
    "position_rows": np.int64,
    "position_offsets": np.int64,
    "line_rows": np.int64,
    "line_offsets": np.int64,
    # Some positions, a few kilobytes apart, and the byte at which each starts. Both count through
    # the text of all sources, and end with the total.
    "mark_positions": np.int64,
    "mark_bytes": np.int64,
    # A `Contents` in MessagePack, which only a description takes the time to decode.
    "contents": np.uint8,
}
_ALIGNMENT = 64


@dataclass
class TextBlock:
    """The shape of some consecutive lines of a source's text (see row_text.py)."""

    line_count: int
    size_bytes: int
    mark_positions: Integers  # counted from the block's start, like mark_bytes
    mark_bytes: Integers
    checksum: int | None = None  # None if these very bytes lie in the source's file


@dataclass(frozen=True)
class AltTexts:
    """The further texts of some rows, in order. NeMo's Lhotse loader makes an example of each."""

    rows: Integers  # the row that each belongs to
    tokens: NDArray[np.int32]
    statuses: Labels  # Each has its own validation_status, and not its row's.

    def __len__(self) -> int:
        return len(self.rows)


@dataclass
class RowBlock:
    """The columns of a block's usable rows."""

    seconds: NDArray[np.float64]
    tokens: NDArray[np.int32]
    ids: PackedIds
    id_hashes: NDArray[np.uint64]  # of `claimed_ids` if there are any, and otherwise of `ids`
    supervised_seconds: NDArray[np.float64] | None = None  # None: one supervision spans each row
    supervisions: NDArray[np.int32] | None = None
    shards: NDArray[np.int32] | None = None  # as stated; None if all rows lie together
    positions: Integers | None = None  # within the block's text; None if each line is a row
    lines: Integers | None = None  # in the source; None if they are the lines of the text
    # Rows that are marked with _skipme, or give no tokens, are left out but hold on to their ids.
    claimed_ids: PackedIds | None = None
    is_used: NDArray[np.bool_] | None = None  # for each of claimed_ids
    statuses: Labels | None = None
    scores: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    alt_texts: AltTexts | None = None
    groups: Labels | None = None
    alt_groups: Labels | None = None
    nemo_quirks: frozenset[str] = frozenset()
    characters: str = ""
    contents: BlockContents | None = None
    reads_other_files: bool = False  # A duration or a text came from outside the source.


@dataclass
class ScannedBlock:
    """All that reading a block gives. It may have been read by another process."""

    source_number: int
    text: TextBlock | None = None
    rows: RowBlock | None = None
    rows_read: int = 0
    problems: Sequence[Problem] = ()
    has_own_line_numbers: bool = False  # The problems count lines from the block's start.
    traits: Sequence[str] = ()
    paths: Sequence[str] = ()  # the files that were read, in order


class SourceSummary(msgspec.Struct):
    rows: int = 0
    line_count: int = 0
    text_bytes: int = 0
    checksum: int | None = None  # of the text, unless that is the file itself


class Summary(msgspec.Struct):
    """What a table knows besides its arrays."""

    sources: list[SourceSummary]
    rows_read: int
    entries: Entries
    paths: list[str]
    traits: list[tuple[str, str]]
    statuses: list[str | None]
    group_by: str | None
    groups: list[str | None]
    nemo_quirks: list[str]
    characters: str
    reads_other_files: bool


@dataclass(frozen=True)
class Columns:
    summary: Summary
    arrays: dict[str, NDArray[Any]] = field(repr=False)

    def encode(self) -> list[Buffer]:
        """Give the parts of a file: the size of a header, the header, and the aligned arrays."""
        lengths = {name: len(array) for name, array in self.arrays.items()}
        header = msgspec.msgpack.encode((self.summary, lengths))
        start = len(header).to_bytes(8, "little") + header
        parts: list[Buffer] = []
        for part in memoryview(start), *(array.data.cast("B") for array in self.arrays.values()):
            parts += [part, bytes(-len(part) % _ALIGNMENT)]
        return parts

    @classmethod
    def map_file(cls, file: BinaryIO) -> "Columns":
        """Map the arrays of a file, so that all processes share one copy of them."""
        # A private mapping is writable, and so needs no compiled loops of its own in Numba.
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        start = 8 + int.from_bytes(content[:8], "little")
        summary, lengths = msgspec.msgpack.decode(
            content[8:start], type=tuple[Summary, dict[str, int]]
        )
        arrays: dict[str, NDArray[Any]] = {}
        for name, length in lengths.items():
            start += -start % _ALIGNMENT
            arrays[name] = np.frombuffer(content, _ARRAY_TYPES[name], length, start)
            start += arrays[name].nbytes
        return cls(summary, arrays)


def fold_checksum(so_far: int | None, block_checksum: int) -> int:
    """Add a block's CRC-32 to the checksum of a source's text."""
    return ((so_far or 0) * 0x9E3779B97F4A7C15 + block_checksum) % 2**63


class ColumnBuilder:
    """Joins blocks, in the order of the corpus, into columns."""

    def __init__(self, paths: Sequence[str], group_by: str | None = None) -> None:
        self._paths, self._group_by = paths, group_by
        self._sources = [SourceSummary() for _ in paths]
        self._ledger = Ledger(skip_bad=True)
        # A large bytearray grows in place, so no column is ever held twice.
        self._buffers: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._id_hashes = bytearray()
        self._claims: dict[int, tuple[PackedIds, NDArray[np.bool_]]] = {}  # by block
        self._shard_numbers: dict[tuple[int, int], int] = {}
        self._stopped_sources: set[int] = set()
        self._statuses, self._groups = LabelCodes("validation_status"), LabelCodes(group_by)
        self._nemo_quirks: set[str] = set()
        self._characters: set[str] = set()
        self._contents: ContentsBuilder | None = None
        self._reads_other_files = False
        self._row_count = self._alt_text_count = self._line_count = self._text_bytes = 0

    def add(self, block: ScannedBlock) -> None:
        if block.source_number in self._stopped_sources:
            return  # Another process has read on, beyond the place where the file is broken.
        source = self._sources[block.source_number]
        self._record_problems(block, source.line_count)
        if block.rows:
            self._add_rows(block.rows, block.source_number)
        if block.text:
            self._add_text(block.text, source)

    def finish(self, *, renames_repeats: bool = True) -> Columns:
        self._append("block_rows", [self._row_count])
        self._append("id_bounds", [len(self._buffers["ids"])])
        self._append("mark_positions", [self._line_count])
        self._append("mark_bytes", [self._text_bytes])
        if self._contents:
            msgspec.msgpack.Encoder().encode_into(
                self._contents.finish(), self._buffers["contents"]
            )
            self._contents = None
        arrays = {name: self._view(name) for name in _ARRAY_TYPES}
        if renames_repeats:
            arrays["suffixes"] = self._number_repeats()
        summary = Summary(
            sources=self._sources,
            rows_read=self._ledger.rows,
            entries=self._ledger.entries(),
            paths=list(self._ledger.sources),
            traits=list(self._ledger.traits),
            statuses=self._statuses.names,
            group_by=self._group_by,
            groups=self._groups.names,
            nemo_quirks=sorted(self._nemo_quirks),
            characters="".join(sorted(self._characters)),
            reads_other_files=self._reads_other_files,
        )
        return Columns(summary, arrays)

    def _record_problems(self, block: ScannedBlock, lines_before: int) -> None:
        ledger, path = self._ledger, self._paths[block.source_number]
        ledger.rows += block.rows_read
        ledger.sources.update(dict.fromkeys((path, *block.paths)))
        ledger.traits.update({(path, trait): None for trait in block.traits})
        for problem in block.problems:
            ledger.add(problem.move_down(lines_before) if block.has_own_line_numbers else problem)
            if problem.ends_file:
                self._stopped_sources.add(block.source_number)

    def _add_text(self, text: TextBlock, source: SourceSummary) -> None:
        self._append("mark_positions", text.mark_positions + self._line_count)
        self._append("mark_bytes", text.mark_bytes + self._text_bytes)
        self._line_count += text.line_count
        self._text_bytes += text.size_bytes
        source.line_count += text.line_count
        source.text_bytes += text.size_bytes
        if text.checksum is not None:
            source.checksum = fold_checksum(source.checksum, text.checksum)

    def _add_rows(self, rows: RowBlock, source_number: int) -> None:
        source, count = self._sources[source_number], len(rows.seconds)
        if rows.claimed_ids is not None and rows.is_used is not None:
            self._claims[len(self._view("block_rows"))] = rows.claimed_ids, rows.is_used
        self._append("block_rows", [self._row_count])
        self._append("id_bounds", [len(self._buffers["ids"])])
        self._buffers["ids"] += rows.ids
        self._id_hashes += rows.id_hashes.data
        self._reads_other_files |= rows.reads_other_files
        self._nemo_quirks |= rows.nemo_quirks
        if not count:
            return
        positions = np.arange(count) if rows.positions is None else rows.positions
        lines = positions + source.line_count + 1 if rows.lines is None else rows.lines
        self._add_offsets("position", positions + self._line_count)
        self._add_offsets("line", lines)
        self._add_supervisions(rows)
        self._add_shards(rows, source_number)
        self._append("seconds", rows.seconds)
        self._append("tokens", rows.tokens)
        self._add_fields(rows)
        if rows.alt_texts:
            self._add_alt_texts(rows.alt_texts, rows.alt_groups)
        self._characters.update(rows.characters)
        if rows.contents:
            self._contents = self._contents or ContentsBuilder()
            self._contents.add(rows.contents, self._row_count)
        self._row_count += count
        source.rows += count

    def _add_fields(self, rows: RowBlock) -> None:
        places = range(self._row_count, self._row_count + len(rows.seconds))
        self._add_optional("statuses", self._statuses.renumber(rows.statuses), places, 0)
        self._add_optional("groups", self._groups.renumber(rows.groups), places, 0)
        for name in SCORES:
            self._add_optional(name, rows.scores.get(name), places, math.nan)

    def _add_alt_texts(self, alt_texts: AltTexts, groups: Labels | None) -> None:
        places = range(self._alt_text_count, self._alt_text_count + len(alt_texts))
        self._append("alt_rows", alt_texts.rows + self._row_count)
        self._append("alt_tokens", alt_texts.tokens)
        self._add_optional("alt_statuses", self._statuses.renumber(alt_texts.statuses), places, 0)
        self._add_optional("alt_groups", self._groups.renumber(groups), places, 0)
        self._alt_text_count = places.stop

    def _add_optional(
        self, name: str, values: NDArray[Any] | None, places: range, default: float
    ) -> None:
        """Fill these places of a column that stays empty until some block has values for it."""
        if not self._buffers[name]:
            if values is None:
                return
            self._append(name, np.full(places.start, default))
        self._append(name, np.full(len(places), default) if values is None else values)

    def _add_offsets(self, name: str, values: Integers) -> None:
        """Store values that mostly rise by 1 from row to row, by the rows at which they do not."""
        offsets = values - np.arange(self._row_count, self._row_count + len(values))
        changes = np.append(0, np.flatnonzero(offsets[1:] != offsets[:-1]) + 1)
        self._append(f"{name}_rows", changes + self._row_count)
        self._append(f"{name}_offsets", offsets[changes])

    def _add_supervisions(self, rows: RowBlock) -> None:
        if not self._buffers["supervisions"]:
            if rows.supervisions is None:
                return
            self._buffers["supervised_seconds"] += self._buffers["seconds"]
            self._append("supervisions", np.ones(self._row_count, np.int32))
        if rows.supervisions is None:
            self._append("supervised_seconds", rows.seconds)
            self._append("supervisions", np.ones(len(rows.seconds), np.int32))
        else:
            self._append("supervised_seconds", rows.supervised_seconds)
            self._append("supervisions", rows.supervisions)

    def _add_shards(self, rows: RowBlock, source_number: int) -> None:
        """Number the files, and the tars of a tarred source, in the order of their first rows."""

        def number_shard(stated: int) -> int:
            known = self._shard_numbers
            return known.setdefault((source_number, stated), len(known))

        if rows.shards is None:
            numbers = np.full(len(rows.seconds), number_shard(NO_SHARD), np.int32)
        else:
            stated, firsts, which = np.unique(rows.shards, return_index=True, return_inverse=True)
            for shard in stated[np.argsort(firsts)].tolist():
                number_shard(shard)
            numbers = np.array([number_shard(shard) for shard in stated.tolist()])[which]
        if len(self._shard_numbers) > 1:
            if not self._buffers["shards"]:
                self._append("shards", np.zeros(self._row_count, np.int32))
            self._append("shards", numbers)

    def _number_repeats(self) -> NDArray[np.int32]:
        hashes = np.frombuffer(self._id_hashes, np.uint64)
        self._id_hashes = bytearray()
        hashes.sort()
        repeated = np.unique(hashes[1:][hashes[1:] == hashes[:-1]])
        del hashes
        if not len(repeated):
            return np.zeros(0, np.int32)
        ids, bounds, first_rows = map(self._view, ("ids", "id_bounds", "block_rows"))
        claims = [
            self._claims.get(block, (ids[start:stop].data, None))
            for block, (start, stop) in enumerate(itertools.pairwise(bounds))
        ]
        suffixes = np.zeros(self._row_count, np.int32)
        for block, found in enumerate(find_suffixes((ids for ids, _ in claims), repeated)):
            is_used = claims[block][1]
            used = found if is_used is None else found[is_used]
            suffixes[first_rows[block] : first_rows[block + 1]] = used
        return suffixes

    def _append(self, name: str, values: Any) -> None:
        self._buffers[name] += np.ascontiguousarray(values, _ARRAY_TYPES[name]).data

    def _view(self, name: str) -> NDArray[Any]:
        return np.frombuffer(self._buffers[name], _ARRAY_TYPES[name])
