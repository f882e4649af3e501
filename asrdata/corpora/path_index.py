"""Millions of paths in little memory, to be found by their path or name, with or without suffix."""

import array
import bisect
import os
import unicodedata
from collections.abc import Callable, Iterator

import numpy as np

Spelling = Callable[[str], str]


def spell_path(path: str) -> str:
    return path


def spell_path_without_suffix(path: str) -> str:
    return path.rpartition(".")[0]


def spell_name(path: str) -> str:
    return path.rpartition("/")[2]


def spell_stem(path: str) -> str:
    return spell_path_without_suffix(spell_name(path))


class PathIndex:
    """Paths below one folder, numbered in the order in which they were added.

    A file takes the bytes of its relative path and 8 more, and 16 for each spelling that is
    searched. A dict of strings takes ten times that.
    """

    def __init__(self, folder: str) -> None:
        self._prefix = os.path.join(folder, "")
        self._names = bytearray()
        self._bounds = array.array("q", [0])
        self._hash_tables: dict[Spelling, tuple[memoryview, memoryview]] = {}

    def add(self, path: str) -> None:
        """Add a path that starts with the folder. All must be added before the first search."""
        self._names += path[len(self._prefix) :].encode(errors="surrogateescape")
        self._bounds.append(len(self._names))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, number: int) -> str:
        name = self._names[self._bounds[number] : self._bounds[number + 1]]
        return self._prefix + name.decode(errors="surrogateescape")

    def __iter__(self) -> Iterator[str]:
        return map(self.__getitem__, range(len(self)))

    def find(self, spelling: Spelling, wanted: str) -> list[tuple[int, str]]:
        """Find the number and the path of each file that is spelled so.

        An accented letter may be one character, or two as macOS stores it. If files differ only in
        that, the one that is spelled exactly so is found.
        """
        hashes, numbers = self._hash_tables.get(spelling) or self._make_hash_table(spelling)
        key = _compose(wanted)
        key_hash = hash(key)
        position = bisect.bisect_left(hashes, key_hash)
        exact, equivalent = [], []
        while position < len(hashes) and hashes[position] == key_hash:
            path = self[numbers[position]]
            if spelling(path) == wanted:
                exact.append((numbers[position], path))
            elif _compose(spelling(path)) == key:
                equivalent.append((numbers[position], path))
            position += 1
        return exact or equivalent

    def count(self, spelling: Spelling, wanted: str) -> int:
        """Count the files that are spelled so, by their hashes and so at once."""
        hashes, _ = self._hash_tables.get(spelling) or self._make_hash_table(spelling)
        key_hash = hash(_compose(wanted))
        return bisect.bisect_right(hashes, key_hash) - bisect.bisect_left(hashes, key_hash)

    def _make_hash_table(self, spelling: Spelling) -> tuple[memoryview, memoryview]:
        """List the hashes of all spellings in order, and beside each the number of its path."""
        keys = map(_compose, map(spelling, self))
        hashes = np.fromiter(map(hash, keys), np.int64, len(self))
        order = np.argsort(hashes, kind="stable")
        table = self._hash_tables[spelling] = hashes[order].data, order.data
        return table


def _compose(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)
