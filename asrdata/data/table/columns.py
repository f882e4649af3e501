"""A corpus as a few columns: all that batch diagnostics need, in about 30 bytes a row."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from asrdata.data.cut_fields import list_supervisions
from asrdata.data.ledger import Ledger
from asrdata.data.reading import Block
from asrdata.data.row_fields import get_shard_number
from asrdata.data.sources import Corpus
from asrdata.data.tokenizers import Tokenizer
from asrdata.runtime import progress


@dataclass(frozen=True)
class Origin:
    """Where a row came from."""

    id: str
    source: str
    line: int


@dataclass(frozen=True)
class Origins:
    """The origin of every row, packed by block. Only the few that get reported are unpacked."""

    first_rows: Sequence[int]
    blocks: Sequence[bytes]

    def ids(self) -> Iterator[bytes]:
        """All of them, as bytes to take a digest of."""
        for block in self.blocks:
            yield "".join(f"{name}\0" for name in _unpacked(block)[1]).encode()

    def of(self, rows: Iterable[int]) -> list[Origin]:
        unpacked: dict[int, Any] = {}
        origins = []
        for row in rows:
            block = bisect.bisect_right(self.first_rows, row) - 1
            if block not in unpacked:
                unpacked[block] = _unpacked(self.blocks[block])
            source, ids, lines = unpacked[block]
            position = row - self.first_rows[block]
            origins.append(Origin(ids[position], source, lines[position]))
        return origins


@dataclass(frozen=True)
class Lengths:
    """One entry for each readable row, in source order and before the duration filters."""

    seconds: NDArray[np.float64]
    tokens: NDArray[np.int32]
    supervised_seconds: NDArray[np.float64]  # the very array `seconds`, unless there are cuts
    supervisions: NDArray[np.int32]
    shards: NDArray[np.int32]  # rows of one file, or of one tar, share a number
    dataset_rows: tuple[int, ...]  # how many rows each dataset has
    origins: Origins

    def __len__(self) -> int:
        return len(self.seconds)


def lengths_of(
    blocks: Iterable[Block], corpus: Corpus, tokenizer: Tokenizer, ledger: Ledger
) -> Lengths:
    seconds, tokens, supervised, counts, shards = [], [], [], [], []
    first_rows, packed, rows = [], [], 0
    dataset_of = {source: number for number, files in enumerate(corpus.files) for source in files}
    dataset_rows = [0] * len(corpus.files)
    shard_numbers: dict[Any, int] = {}
    with progress.task("Reading lengths") as advance:
        for block in blocks:
            source = block[0].source
            seconds.append(np.array([utterance.duration for utterance in block], np.float64))
            pieces = tokenizer.split([utterance.text or "" for utterance in block])
            tokens.append(np.fromiter(map(len, pieces), np.int32, len(block)))
            supervised_seconds, supervision_counts = _supervised(block, seconds[-1])
            supervised.append(supervised_seconds)
            counts.append(supervision_counts)
            shards.append(_shard_column(block, shard_numbers))
            origins = source.path, [u.id for u in block], [u.line for u in block]
            packed.append(isal_zlib.compress(msgspec.msgpack.encode(origins), 1))
            first_rows.append(rows)
            rows += len(block)
            dataset_rows[dataset_of[source]] += len(block)
            advance(len(block))
    if not rows:
        ledger.close(0, 0.0)
    all_seconds = np.concatenate(seconds)
    no_cuts = all(ours is theirs for ours, theirs in zip(supervised, seconds, strict=True))
    return Lengths(
        seconds=all_seconds,
        tokens=np.concatenate(tokens),
        supervised_seconds=all_seconds if no_cuts else np.concatenate(supervised),
        supervisions=np.concatenate(counts),
        shards=np.concatenate(shards),
        dataset_rows=tuple(dataset_rows),
        origins=Origins(first_rows, packed),
    )


def _unpacked(block: bytes) -> Any:
    return msgspec.msgpack.decode(isal_zlib.decompress(block))


def _supervised(
    block: Block, seconds: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.int32]]:
    if not any(map(attrgetter("is_cut"), block)):
        return seconds, np.broadcast_to(np.int32(1), len(block))
    spans = [
        [s["duration"] for s in list_supervisions(u.row)] if u.is_cut else [u.duration]
        for u in block
    ]
    return np.fromiter(map(sum, spans), np.float64), np.fromiter(map(len, spans), np.int32)


def _shard_column(block: Block, numbers: dict[Any, int]) -> NDArray[np.int32]:
    source = block[0].source
    if source.shards is None:
        return np.broadcast_to(np.int32(numbers.setdefault(source, len(numbers))), len(block))
    keys = ((source, get_shard_number(utterance)) for utterance in block)
    return np.fromiter((numbers.setdefault(key, len(numbers)) for key in keys), np.int32)
