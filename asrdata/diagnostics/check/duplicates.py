"""Audio that occurs twice within the data."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from asrdata.data.ledger import Problem
from asrdata.diagnostics.check.row_log import NO_HASH, LoggedRows


def find_duplicates(log: LoggedRows) -> Iterator[Problem]:
    """Find the rows that repeat an earlier row's span of a file, or else its samples."""
    start_hashes = log.entries["start_hash"]
    rows = _find_shared_hashes(start_hashes)
    lengths = [round(seconds, 2) for seconds in log.entries["stated_seconds"][rows].tolist()]
    same_span = _find_first_rows(rows, zip(start_hashes[rows].tolist(), lengths, strict=True))

    samples_hashes = log.entries["samples_hash"].copy()
    samples_hashes[list(same_span)] = NO_HASH
    rows = _find_shared_hashes(samples_hashes)
    same_samples = _find_first_rows(rows, samples_hashes[rows].tolist())

    for row in sorted(same_span.keys() | same_samples.keys()):
        what, firsts = ("audio", same_span) if row in same_span else ("samples", same_samples)
        source, line = log.locate(firsts[row])
        yield log.make_problem(row, "duplicate_audio", f"the same {what} as {source}:{line}")


def _find_shared_hashes(hashes: NDArray[np.int64]) -> NDArray[np.intp]:
    """Find the rows whose hash another row has too."""
    known = np.sort(hashes[hashes != NO_HASH])
    repeated = known[1:][known[1:] == known[:-1]]
    return np.flatnonzero(np.isin(hashes, repeated))


def _find_first_rows(rows: NDArray[np.intp], keys: Iterable[Hashable]) -> dict[int, int]:
    """Map each row whose key an earlier row has to the first row with that key."""
    first_by_key: dict[Hashable, int] = {}
    first_by_row = {}
    for row, key in zip(rows.tolist(), keys, strict=True):
        if (first := first_by_key.setdefault(key, row)) != row:
            first_by_row[row] = first
    return first_by_row
