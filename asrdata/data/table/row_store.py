"""Random access to the rows of a corpus, without holding them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from asrdata.data.formats.json_lines import decode_line, encode_line
from asrdata.data.ledger import Ledger
from asrdata.data.reading import Block, parse_row, read_blocks
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Lengths, lengths_of
from asrdata.data.table.spools import Spool
from asrdata.data.tokenizers import Tokenizer
from asrdata.data.utterance import Source, Utterance
from asrdata.errors import AsrDataError
from asrdata.runtime.storage import PathLike

_SEEKABLE_HABITS = ("a byte-order mark", "blank lines")
_CHUNK_BYTES = 1 << 24


@dataclass(frozen=True)
class IndexedLines:
    path: str
    starts: NDArray[np.int64]  # of each line, and the end of the file
    stamp: tuple[int, ...]
    spool: Spool | None  # if the file is one; holding it keeps the file

    @classmethod
    def of(cls, file: str | Spool) -> "IndexedLines":
        spool = file if isinstance(file, Spool) else None
        path = os.path.abspath(file.path if isinstance(file, Spool) else file)
        starts, position = [np.zeros(1, np.int64)], 0
        with open(path, "rb") as stream:
            while chunk := stream.read(_CHUNK_BYTES):
                starts.append(np.flatnonzero(np.frombuffer(chunk, np.uint8) == 10) + position + 1)
                position += len(chunk)
        return cls(path, np.concatenate([*starts, [position]]), _stamp(path, spool), spool)

    def read(self, indices: NDArray[np.integer]) -> list[bytes]:
        """These lines, counted from 0."""
        with open(self.path, "rb", buffering=0) as file:
            if _stamp(file.fileno(), self.spool) != self.stamp:
                raise AsrDataError(f"{self.path} has changed while it was being sampled.")
            spans = zip(
                self.starts[indices].tolist(), self.starts[indices + 1].tolist(), strict=True
            )
            return [os.pread(file.fileno(), end - start, start) for start, end in spans]


class RowStore:
    """Plain JSON lines are read where they lie. Any other source is spooled to such a file."""

    def __init__(
        self, corpus: Corpus, tokenizer: Tokenizer, ledger: Ledger, cache_dir: PathLike | None
    ) -> None:
        self._cache_dir = cache_dir
        self._files: list[tuple[Source, IndexedLines]] = []
        self._first_rows = [0]
        self._lines: list[NDArray[np.int32]] = []
        self._own_ids: dict[int, str] = {}  # only those that a row by itself would not give
        self.lengths: Lengths = lengths_of(self._noted(corpus, ledger), corpus, tokenizer, ledger)

    def utterances(self, rows: NDArray[np.integer]) -> list[Utterance]:
        found = {}
        files = np.searchsorted(self._first_rows, rows, "right") - 1
        for number in np.unique(files).tolist():
            source, lines = self._files[number]
            own = rows[files == number]
            positions = own - self._first_rows[number]
            numbers = self._lines[number][positions]
            texts = lines.read(positions if lines.spool else numbers - 1)
            for row, line, text in zip(own.tolist(), numbers.tolist(), texts, strict=True):
                utterance = parse_row(decode_line(text), source, line)
                if row in self._own_ids:
                    duration = float(self.lengths.seconds[row])
                    utterance = replace(utterance, id=self._own_ids[row], duration=duration)
                found[row] = utterance
        return [found[row] for row in rows.tolist()]

    def _noted(self, corpus: Corpus, ledger: Ledger) -> Iterator[Block]:
        blocks = read_blocks(corpus, ledger)
        for source, own in groupby(blocks, lambda block: block[0].source):
            habits = {habit for name, habit in ledger.habits if name == source.path}
            is_spool = not source.format.is_json_manifest or not habits.issubset(_SEEKABLE_HABITS)
            spool = Spool(self._cache_dir) if is_spool else None
            lines = []
            rows = self._first_rows[-1]
            for block in own:
                if spool:
                    spool.extend(encode_line(utterance.row) for utterance in block)
                lines.append(np.array([utterance.line for utterance in block], np.int32))
                self._own_ids |= {
                    row: u.id for row, u in enumerate(block, rows) if _was_completed(u)
                }
                rows += len(block)
                yield block
            if spool and not ledger.count("stop", "bad"):
                spool.publish()
            self._files.append((source, IndexedLines.of(spool or source.path)))
            self._first_rows.append(rows)
            self._lines.append(np.concatenate(lines))


def _was_completed(utterance: Utterance) -> bool:
    """Whether reading may have given it an id or a duration that its row does not state."""
    stated = utterance.is_cut or utterance.row.get("duration") == utterance.duration
    return "-dup" in utterance.id or not stated


def _stamp(file: PathLike | int, spool: Spool | None) -> tuple[int, ...]:
    """Take what shows a change. Another rank may replace a spool, but only with the same bytes."""
    status = os.stat(file)
    return (status.st_size,) if spool else (status.st_size, status.st_mtime_ns)
