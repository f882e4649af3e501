"""Unique, stable ids."""

import numpy as np
from numpy.typing import NDArray


def file_stem(path: str) -> str:
    name = path[path.rfind("/") + 1 :]
    if "\\" in name:
        name = name.rpartition("\\")[2]
    return name.rpartition(".")[0] or name


def derived_id(path: str, offset: float | None, duration: float) -> str:
    """The id of a row that states none."""
    if offset is None:
        return file_stem(path)
    return f"{file_stem(path)}-{round(offset * 1000)}-{round(duration * 1000)}"


class IdRegistry:
    """The first holder keeps an id, and later ones get `-dup1`, `-dup2`.

    Ids are remembered as 64-bit hashes, in a few sorted runs: 8 MB for a million rows, where a
    set of strings takes 130.
    """

    def __init__(self) -> None:
        self._runs: list[NDArray[np.int64]] = []
        self._last_suffix: dict[str, int] = {}
        self._stated_with_suffix: set[str] = set()  # a new suffix must not collide with these

    def claim(self, ids: list[str]) -> list[str]:
        """`ids` itself if all are free, and otherwise a list with the taken ones renamed."""
        self._stated_with_suffix.update([name for name in ids if "-dup" in name])
        hashes = _hashes(ids)
        in_order = np.sort(hashes)
        if self._taken(in_order).any() or (in_order[1:] == in_order[:-1]).any():
            ids = self._renamed(ids, self._taken(hashes).tolist())
            in_order = np.sort(_hashes(ids))
        while self._runs and len(self._runs[-1]) <= 2 * len(in_order):
            in_order = np.concatenate([self._runs.pop(), in_order])
            in_order.sort()
        if len(in_order):
            self._runs.append(in_order)
        return ids

    def _taken(self, hashes: NDArray[np.int64]) -> NDArray[np.bool_]:
        taken = np.zeros(len(hashes), bool)
        for run in self._runs:
            taken |= run.take(run.searchsorted(hashes), mode="clip") == hashes
        return taken

    def _renamed(self, ids: list[str], taken: list[bool]) -> list[str]:
        given: dict[str, None] = {}
        for name, was_taken in zip(ids, taken, strict=True):
            given[self._with_suffix(name) if was_taken or name in given else name] = None
        return list(given)

    def _with_suffix(self, name: str) -> str:
        while True:
            self._last_suffix[name] = number = self._last_suffix.get(name, 0) + 1
            if (renamed := f"{name}-dup{number}") not in self._stated_with_suffix:
                return renamed


def _hashes(ids: list[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, ids), np.int64, len(ids))
