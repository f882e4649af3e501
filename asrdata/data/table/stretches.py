"""The stretches of a corpus that are cheap to read from front to back: shards, or row groups."""

import numpy as np
from numpy.typing import NDArray

from asrdata.data.sources import Corpus
from asrdata.data.table.table import Table


def number_stretches(table: Table) -> NDArray[np.int32]:
    """Give each row a number that it shares with the rest of its row group, or else its shard."""
    groups_by_source = [source.format.list_row_groups(source) for source in table.corpus]
    if not any(groups_by_source):
        return table.shards
    numbers = np.array(table.shards)
    first_free = int(numbers.max()) + 1
    for first_lines, rows in zip(groups_by_source, table.source_slices, strict=True):
        if first_lines:
            lines = table.find_lines(np.arange(rows.start, rows.stop))
            numbers[rows] = first_free + np.searchsorted(first_lines, lines, "right")
            first_free += len(first_lines)
    return np.unique(numbers, return_inverse=True)[1].astype(np.int32)


def count_row_group_rows(corpus: Corpus) -> int | None:
    """Count the rows of the largest row group. It is None if the corpus has none."""
    sizes = (np.diff(source.format.list_row_groups(source)) for source in corpus)
    return max((int(rows.max()) for rows in sizes if len(rows)), default=None)
