"""The columns that samplers draw from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.sampling.epoch import PIECE_ROWS, Integers, RowNumbers

Seconds = NDArray[np.float64]
Counts = NDArray[np.int32]
Mask = NDArray[np.bool_]

PERTURBED_SPEEDS = (1.0, 0.9, 1.1)  # in the order in which NeMo's perturb_speed mixes them


@dataclass(frozen=True)
class Copies:
    """Rows that are added behind `originals` others, each as a further form of one of those."""

    originals: int
    parents: RowNumbers  # for each copy, in ascending order

    def __len__(self) -> int:
        return len(self.parents)

    def find_parents(self, rows: RowNumbers) -> RowNumbers:
        """Give the original of each row, which may be the row itself."""
        is_copy = rows >= self.originals
        parents = rows.astype(np.int32)
        parents[is_copy] = self.parents[rows[is_copy] - self.originals]
        return parents

    def find_copies(self, originals: RowNumbers) -> tuple[Integers, Integers]:
        """Give the number of each original's first copy, and how many it has."""
        wanted = originals.astype(self.parents.dtype)
        first = self.parents.searchsorted(wanted, "left")
        return first + self.originals, self.parents.searchsorted(wanted, "right") - first

    def number_copies(self, rows: RowNumbers) -> Integers:
        """Say which form of its original each row is. The original itself is 0."""
        first, _ = self.find_copies(self.find_parents(rows))
        return np.where(rows >= self.originals, rows - first + 1, 0)

    def extend(self, column: NDArray[Any]) -> NDArray[Any]:
        """Give every copy the value of its original."""
        return np.concatenate([column, column[self.parents]])


@dataclass(frozen=True)
class Pool:
    """The table's columns as a sampler sees them, with every form in which a row is sampled.

    The table's rows come first, and then a copy for each alternative text. All of those follow
    again at each further speed. Last come the windows that are not the first of their row.
    """

    seconds: Seconds
    tokens: Counts
    supervised_seconds: Seconds
    supervisions: Counts
    speeds: tuple[float, ...] = (1.0,)
    texts: Copies | None = None
    windows: Copies | None = None
    starts: Seconds | None = None  # if rows are cropped: where in its audio each one starts

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def table_size(self) -> int:
        """How many rows the table has. They are the pool's first rows."""
        return self.texts.originals if self.texts else self.rows_per_speed

    @property
    def rows_per_speed(self) -> int:
        return (self.windows.originals if self.windows else len(self)) // len(self.speeds)

    def table_rows_of(self, rows: RowNumbers) -> RowNumbers:
        """Give the row of the table that each of these rows is a form of."""
        texts = self._join_windows(rows) % self.rows_per_speed
        return self.texts.find_parents(texts) if self.texts else texts.astype(np.int32)

    def alt_texts_of(self, rows: RowNumbers) -> RowNumbers:
        """Give each row's place in the table's `alt_texts`, or -1 if it has its own text."""
        places = self._join_windows(rows) % self.rows_per_speed - self.table_size
        return np.maximum(places, -1).astype(np.int32)

    def speeds_of(self, rows: RowNumbers) -> Seconds:
        return np.array(self.speeds)[self._join_windows(rows) // self.rows_per_speed]

    def spread(self, column: NDArray[Any], of_texts: NDArray[Any] | None = None) -> NDArray[Any]:
        """Give each row the value of its row of the table. Alternative texts may have their own."""
        if self.texts:
            own = column[self.texts.parents] if of_texts is None else of_texts
            column = np.concatenate([column, own])
        if len(self.speeds) > 1:
            column = np.tile(column, len(self.speeds))
        return self.windows.extend(column) if self.windows else column

    def count_by_table_row(self, chosen: Mask) -> NDArray[Any]:
        """Count, for each row of the table, how many of its forms are chosen."""
        if len(self) == self.table_size:
            return chosen
        rows = self.table_rows_of(np.flatnonzero(chosen).astype(np.int32))
        return np.bincount(rows, minlength=self.table_size)

    def add_texts(self, rows: RowNumbers, tokens: Counts) -> "Pool":
        """Add a copy of each of these rows, which has so many tokens."""
        texts = Copies(len(self), rows.astype(np.int32))
        extended = self._extend(texts)
        return replace(extended, tokens=np.concatenate([self.tokens, tokens]), texts=texts)

    def add_windows(self, counts: Integers) -> "Pool":
        """Add copies until each row is there so many times."""
        parents = np.repeat(np.arange(len(self), dtype=np.int32), counts - 1)
        windows = Copies(len(self), parents)
        return replace(self._extend(windows), windows=windows)

    def perturb_speed(self, sample_rate: int) -> "Pool":
        """Add a copy of every row at each further speed, with the length that Lhotse gives it."""

        def copy_at_each_speed(seconds: Seconds) -> Seconds:
            samples = count_samples(seconds, sample_rate)
            copies = [np.floor(samples / s + 0.5) / sample_rate for s in PERTURBED_SPEEDS[1:]]
            return np.concatenate([seconds, *copies])

        return replace(
            self,
            seconds=copy_at_each_speed(self.seconds),
            tokens=np.tile(self.tokens, len(PERTURBED_SPEEDS)),
            supervised_seconds=copy_at_each_speed(self.supervised_seconds),
            supervisions=np.tile(self.supervisions, len(PERTURBED_SPEEDS)),
            speeds=PERTURBED_SPEEDS,
        )

    def _extend(self, copies: Copies) -> "Pool":
        return replace(
            self,
            seconds=copies.extend(self.seconds),
            tokens=copies.extend(self.tokens),
            supervised_seconds=copies.extend(self.supervised_seconds),
            supervisions=copies.extend(self.supervisions),
            starts=None if self.starts is None else copies.extend(self.starts),
        )

    def _join_windows(self, rows: RowNumbers) -> RowNumbers:
        return self.windows.find_parents(rows) if self.windows else rows


def count_samples(seconds: Any, sample_rate: int) -> Any:
    """Turn seconds into whole samples as Lhotse does, which rounds a half up."""
    return np.floor(np.round(seconds * sample_rate, 8) + 0.5)


def slice_rows(count: int) -> Iterator[slice]:
    """Divide a column into slices, so that work on it never copies it whole."""
    return (slice(start, start + PIECE_ROWS) for start in range(0, count, PIECE_ROWS))


def sample_evenly(column: NDArray[Any], chosen: Mask, at_most: int) -> NDArray[Any]:
    """Take every n-th of the chosen values, with n as small as `at_most` allows."""
    stride = max(1, -(-int(np.count_nonzero(chosen)) // at_most))
    parts, passed = [], 0
    for part in slice_rows(len(column)):
        values = column[part][chosen[part]]
        parts.append(values[-passed % stride :: stride].copy())
        passed += len(values)
    return np.concatenate(parts)
