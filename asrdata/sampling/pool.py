"""The columns that samplers draw from."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.sampling.epoch import PIECE_ROWS, RowNumbers

Seconds = NDArray[np.float64]
Counts = NDArray[np.int32]
Mask = NDArray[np.bool_]

PERTURBED_SPEEDS = (1.0, 0.9, 1.1)  # in the order in which NeMo's perturb_speed mixes them


@dataclass(frozen=True)
class Pool:
    """The table's columns as a sampler sees them: every row once for each of `speeds`."""

    seconds: Seconds
    tokens: Counts
    supervised_seconds: Seconds
    supervisions: Counts
    speeds: tuple[float, ...] = (1.0,)

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def table_size(self) -> int:
        """How many rows the table has. They are the pool's first rows, at their own speed."""
        return len(self) // len(self.speeds)

    def table_rows_of(self, rows: RowNumbers) -> RowNumbers:
        """Give the row of the table that each of these rows is a copy of."""
        return (rows % self.table_size).astype(np.int32)

    def speeds_of(self, rows: RowNumbers) -> Seconds:
        return np.array(self.speeds)[rows // self.table_size]

    def by_speed(self, column: NDArray[Any]) -> NDArray[Any]:
        """View a column as (speeds, rows of the table)."""
        return column.reshape(len(self.speeds), self.table_size)

    def perturb_speed(self, sample_rate: int) -> "Pool":
        """Add a copy of every row at each further speed, with the length that Lhotse gives it."""

        def copy_at_each_speed(seconds: Seconds) -> Seconds:
            samples = np.floor(seconds * sample_rate + 0.5)
            copies = [np.floor(samples / s + 0.5) / sample_rate for s in PERTURBED_SPEEDS[1:]]
            return np.concatenate([seconds, *copies])

        return Pool(
            seconds=copy_at_each_speed(self.seconds),
            tokens=np.tile(self.tokens, len(PERTURBED_SPEEDS)),
            supervised_seconds=copy_at_each_speed(self.supervised_seconds),
            supervisions=np.tile(self.supervisions, len(PERTURBED_SPEEDS)),
            speeds=PERTURBED_SPEEDS,
        )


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
