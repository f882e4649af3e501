"""From the lines that NeMo reads to the rows of our table, and from its batches to an epoch."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from asrdata.data.table import Table
from asrdata.errors import AsrDataError
from asrdata.runtime import storage
from asrdata.sampling.epoch import Epoch, Integers, assign_in_turn, interleave_ranks, make_bounds
from asrdata.sampling.pool import Counts, Seconds

_MOST_PASSES = 100  # over the rows, in an epoch that is taken to be finite


class Example(NamedTuple):
    """One member of a batch, as NeMo has made it."""

    row: int  # of the pool
    seconds: float
    tokens: int


@dataclass(frozen=True)
class RecordedEpoch:
    """An epoch's batches, and the lengths that their rows had in them."""

    batches: Epoch
    seconds: Seconds  # for each of `batches.rows`
    tokens: Counts

    @classmethod
    def of_rank(
        cls, batches: Iterable[Sequence[Example]], steps: int | None, pool_size: int
    ) -> "RecordedEpoch":
        """Take one rank's batches, up to the limit on its steps."""
        parts, taken = [np.zeros((0, len(Example._fields)))], 0
        for batch in itertools.islice(batches, steps):
            parts.append(np.array(batch, np.float64))
            taken += len(batch)
            if steps is None and taken > _MOST_PASSES * pool_size:
                raise AsrDataError("NeMo's loader does not come to an end. Give --steps.")
        rows, seconds, tokens = np.concatenate(parts).T
        bounds = make_bounds([len(part) for part in parts[1:]])
        return cls(assign_in_turn(rows.astype(np.int32), bounds), seconds, tokens.astype(np.int32))

    @classmethod
    def of_ranks(cls, ranks: Sequence["RecordedEpoch"]) -> "RecordedEpoch":
        """Put the ranks' batches in order of step."""
        starts = make_bounds([len(rank.seconds) for rank in ranks])
        places = interleave_ranks(
            [
                replace(rank.batches, rows=np.arange(start, stop, dtype=np.int32))
                for rank, (start, stop) in zip(ranks, itertools.pairwise(starts), strict=True)
            ]
        )
        return cls(
            replace(places, rows=np.concatenate([r.batches.rows for r in ranks])[places.rows]),
            np.concatenate([rank.seconds for rank in ranks])[places.rows],
            np.concatenate([rank.tokens for rank in ranks])[places.rows],
        )


class _File(NamedTuple):
    dataset: int
    first_row: int
    lines: Integers  # of its rows, ascending


class RowFinder:
    """Finds the row of the table that a line of a file is."""

    def __init__(self, table: Table) -> None:
        # A blend may name a file more than once, and then has its rows once for each.
        self._files: defaultdict[str, list[_File]] = defaultdict(list)
        datasets = (number for number, files in enumerate(table.corpus.files) for _ in files)
        for source, dataset, rows in zip(table.corpus, datasets, table.source_slices, strict=True):
            lines = table.find_lines(np.arange(rows.start, rows.stop))
            self._files[storage.follow_links(source.path)].append(_File(dataset, rows.start, lines))

    def find_row(self, path: str, line: int, *, first_dataset: int = 0, reading: int = 0) -> int:
        """Find a line of a real path, in its n-th reading from a dataset on."""
        files = [file for file in self._files.get(path, ()) if file.dataset >= first_dataset]
        if not files:
            raise AsrDataError(f"NeMo reads {path}, which is not among the sources here.")
        file = files[reading % len(files)]
        place = int(file.lines.searchsorted(line))
        if place == len(file.lines) or file.lines[place] != line:
            raise AsrDataError(
                f"{path}:{line}: NeMo trains on this row, which asrdata leaves out as bad or for "
                "its _skipme, so that its batches cannot be traced. Remove the row."
            )
        return file.first_row + place
