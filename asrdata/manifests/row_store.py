"""Random access to the rows of a corpus, without holding them."""

import hashlib
import os
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from asrdata import __version__
from asrdata.errors import AsrDataError
from asrdata.files import PathLike, atomic_outputs
from asrdata.manifests.lengths import Lengths, lengths_of
from asrdata.manifests.problems import Ledger
from asrdata.manifests.reading import Block, read_blocks, utterance_of
from asrdata.manifests.records import line_record
from asrdata.manifests.sources import Corpus
from asrdata.manifests.to_shards import json_line
from asrdata.manifests.tokenizers import Tokenizer
from asrdata.manifests.utterance import Source, Utterance

_SEEKABLE_HABITS = ("a byte-order mark", "blank lines")
_CHUNK_BYTES = 1 << 24


class SpoolFolder:
    """`cache_dir`, or else a temporary folder that lasts as long as this object."""

    def __init__(self, cache_dir: PathLike | None) -> None:
        self._path = None if cache_dir is None else Path(os.path.abspath(cache_dir))

    def file(self, key: str | None) -> Path:
        """Equal keys give the same file. Without a key, it is one of our own, removed with us."""
        if self._path is None:
            self._path = Path(tempfile.mkdtemp(prefix="asrdata-"))
            weakref.finalize(self, _remove, self._path, os.getpid())
        name = hashlib.sha256((key or secrets.token_hex()).encode()).hexdigest()[:24]
        path = self._path / f"spool-{name}.jsonl"
        if key is None:
            weakref.finalize(self, _remove, path, os.getpid())
        return path


@dataclass(frozen=True)
class IndexedLines:
    path: str
    starts: NDArray[np.int64]  # of each line, and the end of the file
    stamp: tuple[int, int]

    @classmethod
    def of(cls, path: PathLike) -> "IndexedLines":
        starts, position = [np.zeros(1, np.int64)], 0
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                starts.append(np.flatnonzero(np.frombuffer(chunk, np.uint8) == 10) + position + 1)
                position += len(chunk)
        return cls(os.path.abspath(path), np.concatenate([*starts, [position]]), _stamp(path))

    def read(self, indices: NDArray[np.integer]) -> list[bytes]:
        """These lines, counted from 0."""
        with open(self.path, "rb", buffering=0) as file:
            if _stamp(file.fileno()) != self.stamp:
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
        self._spools = SpoolFolder(cache_dir)
        self._files: list[tuple[Source, IndexedLines, bool]] = []  # True: it is a spool
        self._first_rows = [0]
        self._lines: list[NDArray[np.int32]] = []
        self._own_ids: dict[int, str] = {}  # only those that a row by itself would not give
        self.lengths: Lengths = lengths_of(self._noted(corpus, ledger), corpus, tokenizer, ledger)

    def utterances(self, rows: NDArray[np.integer]) -> list[Utterance]:
        found = {}
        files = np.searchsorted(self._first_rows, rows, "right") - 1
        for number in np.unique(files).tolist():
            source, lines, is_spool = self._files[number]
            own = rows[files == number]
            positions = own - self._first_rows[number]
            numbers = self._lines[number][positions]
            texts = lines.read(positions if is_spool else numbers - 1)
            for row, line, text in zip(own.tolist(), numbers.tolist(), texts, strict=True):
                utterance = utterance_of(line_record(text), source, line)
                if row in self._own_ids:
                    duration = float(self.lengths.seconds[row])
                    utterance = replace(utterance, id=self._own_ids[row], duration=duration)
                found[row] = utterance
        return [found[row] for row in rows.tolist()]

    def _noted(self, corpus: Corpus, ledger: Ledger) -> Iterator[Block]:
        blocks = read_blocks(corpus, ledger)
        for source, own in groupby(blocks, lambda block: block[0].source):
            habits = {habit for name, habit in ledger.habits if name == source.path}
            is_spool = source.format != "json" or not habits.issubset(_SEEKABLE_HABITS)
            path = self._spools.file(_spool_key(source)) if is_spool else Path(source.path)
            lines = []
            rows = self._first_rows[-1]
            for block in own if path.exists() else _spooling(own, path):
                lines.append(np.array([utterance.line for utterance in block], np.int32))
                self._own_ids |= {
                    row: u.id for row, u in enumerate(block, rows) if _was_completed(u)
                }
                rows += len(block)
                yield block
            self._files.append((source, IndexedLines.of(path), is_spool))
            self._first_rows.append(rows)
            self._lines.append(np.concatenate(lines))


def _was_completed(utterance: Utterance) -> bool:
    """Whether reading may have given it an id or a duration that its row does not state."""
    stated = utterance.is_cut or utterance.row.get("duration") == utterance.duration
    return "-dup" in utterance.id or not stated


def _spooling(blocks: Iterable[Block], path: Path) -> Iterator[Block]:
    """Ranks may do this at the same time: each writes a whole file, and all write the same."""
    with atomic_outputs() as outputs, outputs.open(path) as spool:
        for block in blocks:
            spool.writelines(json_line(utterance.row) for utterance in block)
            yield block


def _spool_key(source: Source) -> str | None:
    """None where the rows depend on more than the file, so that a spool cannot be used again."""
    if source.format != "json" or source.options.skip_bad:
        return None
    return ascii((__version__, os.path.realpath(source.path), _stamp(source.path), source.tags))


def _stamp(file: PathLike | int) -> tuple[int, int]:
    status = os.stat(file)
    return status.st_size, status.st_mtime_ns


def _remove(path: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked worker must leave it to the parent.
        shutil.rmtree(path, ignore_errors=True)
        path.unlink(missing_ok=True)
