"""A list that lies on disk, and can be sorted in little memory."""

import heapq
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from asrdata.runtime.parallel import split_into_blocks

Item = TypeVar("Item")
Other = TypeVar("Other")

_BLOCK_ITEMS = 256  # A merge holds one block of each run.
RUN_BYTES = 8 << 20  # So much is sorted at once. As objects, it takes about four times as much.


class _Block(NamedTuple):
    start: int
    size: int


class Spool(Generic[Item]):
    """Items in a nameless file, which goes when the spool does. It can be read many times.

    `item_type` is any type that msgspec can decode. The file takes its room in `folder`.
    """

    def __init__(self, item_type: type[Item], folder: Path, items: Iterable[Item] = ()) -> None:
        self._item_type, self._folder = item_type, folder
        self._decode = msgspec.msgpack.Decoder(list[item_type]).decode  # type: ignore[valid-type]
        self._blocks: list[_Block] = []
        self._file = tempfile.TemporaryFile(dir=folder, buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._append(items)

    def __iter__(self) -> Iterator[Item]:
        return self._read(self._blocks)

    def spool_beside(self, item_type: type[Other], items: Iterable[Other]) -> "Spool[Other]":
        """Make another spool in the same folder."""
        return Spool(item_type, self._folder, items)

    def sort(self, key: Callable[[Item], Any]) -> "Spool[Item]":
        """Return a sorted copy. Items with equal keys keep their order."""
        scratch = self.spool_beside(self._item_type, ())
        runs = [scratch._append(sorted(self._read(run), key=key)) for run in self._split_runs()]
        if len(runs) <= 1:
            return scratch
        return self.spool_beside(self._item_type, heapq.merge(*map(scratch._read, runs), key=key))

    def _append(self, items: Iterable[Item]) -> list[_Block]:
        """Write items at the end, and return the blocks that they fill."""
        first = len(self._blocks)
        with open(self._file.fileno(), "ab", closefd=False) as file:
            for block in split_into_blocks(items, _BLOCK_ITEMS):
                start = file.tell()
                self._blocks.append(_Block(start, file.write(msgspec.msgpack.encode(block))))
        return self._blocks[first:]

    def _read(self, blocks: Sequence[_Block]) -> Iterator[Item]:
        for start, size in blocks:
            yield from self._decode(os.pread(self._file.fileno(), size, start))

    def _split_runs(self) -> Iterator[list[_Block]]:
        """Gather the blocks into runs that are small enough to be sorted in memory."""
        run: list[_Block] = []
        for block in self._blocks:
            if run and block.start + block.size - run[0].start > RUN_BYTES:
                yield run
                run = []
            run.append(block)
        yield run
