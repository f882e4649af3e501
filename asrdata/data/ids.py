"""Unique, stable ids, and the forms in which the table holds many of them."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

JoinedIds = bytes  # each in UTF-8, and followed by _END
PackedIds = bytes | memoryview  # the same, compressed

_END = 0xFF  # UTF-8 never has this byte.
_HASH_BASE = 0x9E3779B97F4A7C15


def file_stem(path: str) -> str:
    if "?" in path and path.startswith(("http://", "https://")):
        path = path.partition("?")[0]  # The query may be a signature, and ids go into reports.
    name = path[path.rfind("/") + 1 :]
    if "\\" in name:
        name = name.rpartition("\\")[2]
    return name.rpartition(".")[0] or name


def list_file_stems(paths: list[str]) -> list[str]:
    """List the `file_stem` of each path."""
    joined = "".join(paths)
    if "\\" in joined or "?" in joined:
        return list(map(file_stem, paths))
    return [(name := path.rpartition("/")[2]).rpartition(".")[0] or name for path in paths]


def derived_id(path: str, offset: float | None, duration: float) -> str:
    """Make the id of a row that states none."""
    if offset is None:
        return file_stem(path)
    return f"{file_stem(path)}-{round(offset * 1000)}-{round(duration * 1000)}"


def add_suffix(name: str, number: int) -> str:
    """Name the nth repeat of an id. Number 0 is the id itself."""
    return f"{name}-dup{number}" if number else name


def join_ids(ids: list[str]) -> JoinedIds:
    return bytes([_END]).join([*map(str.encode, ids), b""])


def join_file_stems(paths: list[str]) -> JoinedIds | None:
    """Join the `file_stem` of each path. Returns None if one is empty or holds a zero byte."""
    joined = b"\0%b\0" % "\0".join(paths).encode()
    codes = np.frombuffer(joined, np.uint8)
    marks = np.flatnonzero((codes | 1 == ord("/")) | (codes == 0))  # "." differs in that bit alone.
    kinds = codes[marks]
    zeros = np.flatnonzero(kinds == 0)[1:]
    if len(zeros) != len(paths) or not all(paths):
        return None
    # A name starts behind the last mark that is not a dot, and its stem ends at the last dot.
    starts = np.maximum.accumulate(marks * (kinds != ord(".")))[zeros - 1] + 1
    ends = marks[zeros - 1]
    # Some name may not be a stem and an extension.
    if b"\\" in joined or b"?" in joined or (ends <= starts).any():
        return join_ids(list(map(file_stem, paths)))
    # Take each stem with the dot behind it, which then becomes its end.
    runs = np.diff(np.stack([starts, ends + 1], axis=1).ravel(), prepend=0)
    is_kept = np.repeat(np.tile([False, True], len(paths)), runs)
    stems = codes[: len(is_kept)][is_kept]
    stems[np.cumsum(runs[1::2]) - 1] = _END
    return bytes(stems.data)


def pack_ids(ids: JoinedIds) -> PackedIds:
    return isal_zlib.compress(ids, 1)


def unpack_ids(ids: PackedIds) -> list[str]:
    return _split_ids(isal_zlib.decompress(ids))


def pick_ids(ids: PackedIds, indexes: NDArray[np.int64]) -> list[str]:
    """Unpack only the ids at these indexes."""
    joined = isal_zlib.decompress(ids)
    bounds = _find_bounds(joined)
    spans = zip(bounds[indexes].tolist(), bounds[indexes + 1].tolist(), strict=True)
    return [joined[start : stop - 1].decode() for start, stop in spans]


def end_ids_with_zeros(ids: PackedIds) -> bytes:
    """Unpack the ids as UTF-8, with a zero byte after each."""
    return isal_zlib.decompress(ids).replace(bytes([_END]), b"\0")


def hash_ids(ids: JoinedIds) -> NDArray[np.uint64]:
    """Hash each id, the same in every process. Equal hashes only show where to compare the ids."""
    codes = np.frombuffer(ids, np.uint8)
    starts = _find_bounds(ids)[:-1]
    powers, inverse_powers = _list_powers(1 << len(codes).bit_length())
    # This is a polynomial of each id's bytes: sum them where they lie, and shift each sum back.
    sums = np.add.reduceat(codes * powers[: len(codes)], starts)
    hashes: NDArray[np.uint64] = sums * inverse_powers[starts]
    return hashes


def find_suffixes(
    blocks: Iterable[PackedIds], repeated_hashes: NDArray[np.uint64]
) -> Iterator[NDArray[np.int32]]:
    """Give, for each block, the number that `IdRegistry` would add to each id, or else 0.

    `repeated_hashes` lists, sorted, those that occur more than once in all the blocks.
    """
    registry = IdRegistry()
    for packed in blocks:
        joined = isal_zlib.decompress(packed)
        hashes = hash_ids(joined)
        may_clash = (
            repeated_hashes.take(repeated_hashes.searchsorted(hashes), mode="clip") == hashes
        )
        suffixes = np.zeros(len(hashes), np.int32)
        if may_clash.any() or b"-dup" in joined:
            ids = _split_ids(joined)
            may_clash |= ["-dup" in name for name in ids]
            wanted = [ids[index] for index in np.flatnonzero(may_clash).tolist()]
            pairs = zip(wanted, registry.claim(wanted), strict=True)
            suffixes[may_clash] = [
                int(given[len(name) + len("-dup") :] or 0) for name, given in pairs
            ]
        yield suffixes


class IdRegistry:
    """Makes ids unique: the first holder keeps an id, and later ones get `-dup1`, `-dup2`.

    Ids are remembered as 64-bit hashes, in a few sorted runs: 8 MB for a million rows, where a
    set of strings takes 130.
    """

    def __init__(self) -> None:
        self._runs: list[NDArray[np.int64]] = []
        self._last_suffix: dict[str, int] = {}
        self._stated_with_suffix: set[str] = set()  # a new suffix must not collide with these

    def claim(self, ids: list[str]) -> list[str]:
        """Return `ids` itself if all are free, and else a list with the taken ones renamed."""
        if "-dup" in "".join(ids):
            self.reserve(ids)
        hashes = _hash_in_process(ids)
        in_order = np.sort(hashes)
        if self._find_taken(in_order).any() or (in_order[1:] == in_order[:-1]).any():
            ids = self._rename_taken(ids, self._find_taken(hashes).tolist())
            in_order = np.sort(_hash_in_process(ids))
        while self._runs and len(self._runs[-1]) <= 2 * len(in_order):
            in_order = np.concatenate([self._runs.pop(), in_order])
            in_order.sort(kind="stable")  # This merely merges the two sorted halves.
        if len(in_order):
            self._runs.append(in_order)
        return ids

    def reserve(self, ids: Iterable[str]) -> None:
        """Keep these ids, which will be claimed later, from being given to a repeated one."""
        self._stated_with_suffix.update([name for name in ids if "-dup" in name])

    def _find_taken(self, hashes: NDArray[np.int64]) -> NDArray[np.bool_]:
        taken = np.zeros(len(hashes), bool)
        for run in self._runs:
            taken |= run.take(run.searchsorted(hashes), mode="clip") == hashes
        return taken

    def _rename_taken(self, ids: list[str], taken: list[bool]) -> list[str]:
        given: dict[str, None] = {}
        for name, was_taken in zip(ids, taken, strict=True):
            given[self._take_next_suffix(name) if was_taken or name in given else name] = None
        return list(given)

    def _take_next_suffix(self, name: str) -> str:
        while True:
            self._last_suffix[name] = number = self._last_suffix.get(name, 0) + 1
            renamed = add_suffix(name, number)
            if renamed not in self._stated_with_suffix:
                return renamed


def _find_bounds(ids: JoinedIds) -> NDArray[np.int64]:
    """Find where each id starts, and where the last one's end mark ends."""
    return np.append(0, np.flatnonzero(np.frombuffer(ids, np.uint8) == _END) + 1)


def _split_ids(ids: JoinedIds) -> list[str]:
    return list(map(bytes.decode, ids.split(bytes([_END]))[:-1]))


@functools.lru_cache(maxsize=3)
def _list_powers(count: int) -> NDArray[np.uint64]:
    """List the first powers of the hash's base and, in a second row, of its inverse."""
    bases = np.array([[_HASH_BASE], [pow(_HASH_BASE, -1, 2**64)]], np.uint64)
    return np.cumprod(np.broadcast_to(bases, (2, count)), axis=1, dtype=np.uint64)


def _hash_in_process(ids: list[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, ids), np.int64, len(ids))
