"""Lhotse's lazy iterators, on row numbers: read in order, mixed at random, or flattened."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import Integers, RowNumbers, make_bounds
from asrdata.sampling.pool import Copies, Counts
from asrdata.sampling.twister import make_python_generator

_NEVER_EMPTY = 2**62


class RowStream(Protocol):
    size: int  # the rows of one pass
    is_endless: bool

    def take(self, count: int) -> RowNumbers:
        """Take the next rows. A stream gives fewer than `count` only at its end."""


class Runs(NamedTuple):
    """Runs of consecutive places. A place is a row, or an index of `rows` if there are any."""

    starts: Integers
    sizes: Integers
    rows: RowNumbers | None = None


class DatasetStream:
    """A dataset's runs, one after the other. `first_row` is added to the numbers of its rows."""

    def __init__(self, runs: Runs, first_row: int, is_endless: bool) -> None:
        starts, sizes, rows = runs
        self._ends = np.cumsum(sizes)
        self._shifts = starts - (self._ends - sizes)
        self._rows = rows
        self._first_row = first_row
        self.is_endless = is_endless
        self._position = 0
        self.size = int(sizes.sum())

    def take(self, count: int) -> RowNumbers:
        if not (self.is_endless and self.size):
            count = min(count, self.size - self._position)
        if not count:
            return np.zeros(0, np.int32)
        places = np.arange(self._position, self._position + count)
        self._position += count
        if self.is_endless:
            places %= self.size
        if len(self._ends) == 1:
            places += self._shifts[0]
        else:
            places += self._shifts[np.searchsorted(self._ends, places, "right")]
        rows = places.astype(np.int32) if self._rows is None else self._rows[places]
        return rows + np.int32(self._first_row)


class MixedStream:
    """Lhotse's `CutSet.mux`."""

    def __init__(self, parts: Sequence[RowStream], weights: Sequence[float], seed: int) -> None:
        self._parts = parts
        self._weights = np.array(weights, np.float64)
        self._generator = make_python_generator(seed)
        self._spare_draws = np.zeros(0)
        self._left = np.array([_count_rows_ahead(part) for part in parts], np.int64)
        self.is_endless = any(part.is_endless for part in parts)
        self.size = sum(part.size for part in parts)

    def take(self, count: int) -> RowNumbers:
        count = min(count, sum(self._left.tolist()))
        # Each part may use up one draw, when it is found to be empty.
        missing = max(0, count + len(self._parts) - len(self._spare_draws))
        draws = np.concatenate([self._spare_draws, self._generator.random_sample(missing)])
        choices, used = _choose_parts(draws, self._weights, self._left, count)
        self._spare_draws = draws[used:].copy()
        return _take_in_turn(self._parts, choices)


class FewOpenStreams:
    """Lhotse's `CutSet.infinite_mux`: a few parts are open, and one that ends makes room.

    Parts are drawn by weight, with replacement, and each starts from its top. One that never ends
    keeps its place for ever.
    """

    is_endless = True

    def __init__(
        self,
        openers: Sequence[Callable[[], RowStream]],
        weights: Sequence[float],
        most_open: int,
        seed: int,
    ) -> None:
        parts = [open_part() for open_part in openers]
        self.size = sum(part.size for part in parts)
        self._openers = openers
        self._sizes = np.array([_count_rows_ahead(part) for part in parts], np.int64)
        self._weights = np.where(self._sizes, np.array(weights, np.float64), 0.0)
        self._generator = make_python_generator(seed)
        self._spare_draws = np.zeros(0)
        draws = self._generator.random_sample(min(most_open, len(parts)))
        cumulative = np.cumsum(self._weights)
        self._open_parts = np.array([_choose_by_weight(cumulative, draw) for draw in draws])
        self._left = self._sizes[self._open_parts]
        self._streams = [openers[part]() for part in self._open_parts]

    def take(self, count: int) -> RowNumbers:
        if not self.size:
            return np.zeros(0, np.int32)
        missing = max(0, 2 * count - len(self._spare_draws))  # A row may also open a part.
        draws = np.concatenate([self._spare_draws, self._generator.random_sample(missing)])
        choices, opened, holders, used = _choose_open_streams(
            draws, self._weights, self._sizes, self._open_parts, self._left, count
        )
        self._spare_draws = draws[used:].copy()
        streams = [*self._streams, *(self._openers[part]() for part in opened)]
        self._streams = [streams[number] for number in holders]
        return _take_in_turn(streams, choices)


class FlattenedStream:
    """Each row of a stream, followed by its copies. `shift` is added to the numbers of all."""

    def __init__(self, stream: RowStream, copies: Copies, size: int, shift: int = 0) -> None:
        self.size = size
        self.is_endless = stream.is_endless
        self._stream = stream
        self._copies = copies
        self._shift = shift
        self._waiting = np.zeros(0, np.int32)
        self._rows_per_original = 1 + len(copies) / copies.originals

    def take(self, count: int) -> RowNumbers:
        while len(self._waiting) < count:
            wanted = int((count - len(self._waiting)) / self._rows_per_original) + 1
            originals = self._stream.take(wanted)
            self._waiting = np.concatenate([self._waiting, self._flatten(originals)])
            if len(originals) < wanted:
                break
        taken, self._waiting = self._waiting[:count], self._waiting[count:]
        return taken + np.int32(self._shift)

    def _flatten(self, originals: RowNumbers) -> RowNumbers:
        first_copies, counts = self._copies.find_copies(originals)
        bounds = make_bounds(counts + 1)
        rows = np.repeat(first_copies - 1 - bounds[:-1], counts + 1) + np.arange(bounds[-1])
        rows[bounds[:-1]] = originals
        return rows.astype(np.int32)


def _count_rows_ahead(stream: RowStream) -> int:
    return _NEVER_EMPTY if stream.is_endless and stream.size else stream.size


def _take_in_turn(streams: Sequence[RowStream], choices: Counts) -> RowNumbers:
    """Take a row from each chosen stream, in the order of the choices."""
    counts = np.bincount(choices, minlength=len(streams))
    taken = [stream.take(int(own)) for stream, own in zip(streams, counts, strict=True)]
    return _interleave_parts(np.concatenate(taken), make_bounds(counts), choices)


@compiled
def _choose_by_weight(cumulative: NDArray[np.float64], draw: float) -> int:
    """Choose as Python's `random.choices` does."""
    point = draw * cumulative[-1]
    return min(int(np.searchsorted(cumulative, point, "right")), len(cumulative) - 1)


@compiled
def _choose_open_streams(
    draws: NDArray[np.float64],
    weights: NDArray[np.float64],
    sizes: Integers,
    open_parts: Integers,
    left: Integers,
    count: int,
) -> tuple[Counts, Counts, Integers, int]:
    """Choose the stream for each of `count` rows, and update `open_parts` and the rows `left`.

    The streams that are open have the first numbers, and each new one the next. Returns the
    choices, the part of each new stream, the stream in each place, and how many draws were used.
    """
    choices, opened = np.zeros(count, np.int32), np.zeros(count, np.int32)
    holders = np.arange(len(open_parts))
    of_all, of_open = np.cumsum(weights), np.cumsum(weights[open_parts])
    new = used = 0
    for position in range(count):
        place = _choose_by_weight(of_open, draws[used])
        used += 1
        if not left[place]:
            part = _choose_by_weight(of_all, draws[used])
            used += 1
            open_parts[place], left[place] = part, sizes[part]
            holders[place], opened[new] = len(open_parts) + new, part
            new += 1
            of_open = np.cumsum(weights[open_parts])
        left[place] -= 1
        choices[position] = holders[place]
    return choices, opened[:new], holders, used


@compiled
def _choose_parts(
    draws: NDArray[np.float64], weights: NDArray[np.float64], left: Integers, count: int
) -> tuple[Counts, int]:
    """Choose the part for each of `count` rows, and say how many draws that took.

    A part leaves the mix when it is drawn and found empty, which uses up that draw.
    """
    choices = np.zeros(count, np.int32)
    cumulative = np.cumsum(weights)
    made = used = 0
    while made < count and used < len(draws):
        part = _choose_by_weight(cumulative, draws[used])
        used += 1
        if left[part]:
            left[part] -= 1
            choices[made] = part
            made += 1
        else:
            weights[part] = 0.0
            cumulative = np.cumsum(weights)
    return choices[:made], used


@compiled
def _interleave_parts(by_part: RowNumbers, starts: Integers, choices: Counts) -> RowNumbers:
    rows = np.empty(len(choices), np.int32)
    for position, part in enumerate(choices):
        rows[position] = by_part[starts[part]]
        starts[part] += 1
    return rows
