"""Sums by name, such as the hours of each speaker, in bounded memory."""

import itertools
from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]  # Counts are exact in this type too, up to 2**53.

_MAX_CHARACTERS = 128_000_000  # of all names together, since a damaged file may have very long ones


class Sums(msgspec.Struct):
    """Some sums for each name, in the order in which the names were first met."""

    names: list[str]
    packed: bytes  # the array `values`
    unlisted: list[float]  # the same sums for all the names for which there was no room

    @property
    def values(self) -> Numbers:
        """The sums, with one row for each name."""
        return np.frombuffer(self.packed, np.float64).reshape(len(self.names), len(self.unlisted))


class SumBuilder:
    """Adds up `width` numbers for each of the first `max_names` names that it meets."""

    def __init__(self, width: int, max_names: int) -> None:
        self._max_names = max_names
        self._place_of: dict[str, int] = {}
        self._characters = 0
        self._values = np.zeros((0, width))
        self._unlisted = np.zeros(width)

    def add(self, names: Sequence[str], values: Numbers) -> None:
        """Add one row of values for each of some distinct names."""
        found = map(self._place_of.get, names, itertools.repeat(-1))
        places = np.fromiter(found, np.int64, len(names))
        room = self._max_names - len(self._place_of) if self._characters < _MAX_CHARACTERS else 0
        admitted = np.flatnonzero(places < 0)[:room]
        places[admitted] = self._admit([names[index] for index in admitted.tolist()])
        is_listed = places >= 0
        self._values[places[is_listed]] += values[is_listed]
        self._unlisted += values[~is_listed].sum(axis=0)

    def finish(self) -> Sums:
        values = self._values[: len(self._place_of)]
        return Sums(list(self._place_of), values.tobytes(), self._unlisted.tolist())

    def _admit(self, names: list[str]) -> range:
        """Make room for new names, and return their places."""
        places = range(len(self._place_of), len(self._place_of) + len(names))
        self._place_of.update(zip(names, places, strict=True))
        self._characters += sum(map(len, names))
        if places.stop > len(self._values):
            self._values = np.pad(self._values, ((0, places.stop), (0, 0)))
        return places
