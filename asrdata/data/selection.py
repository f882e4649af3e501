"""The rows of a table that a pass over the audio will work on."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.data.ledger import Ledger
from asrdata.data.sources import Corpus
from asrdata.data.table import Table, read_table
from asrdata.data.tokenizers import load_tokenizer
from asrdata.data.utterance import Utterance
from asrdata.runtime.parallel import Cluster, Jobs


@dataclass(frozen=True)
class Selection:
    """Some rows of a table, and the account of all others."""

    table: Table
    rows: NDArray[np.intp]  # ascending
    ledger: Ledger  # A pass adds the problems of the audio to it, and closes it.

    def __len__(self) -> int:
        return len(self.rows)

    def read_utterances(self) -> Iterator[Utterance]:
        """Stream the selected rows from their sources."""
        return itertools.chain.from_iterable(self.table.fetch_blocks(self.rows))

    def draw_sample(self, size: int, seed: int) -> "Selection":
        """Choose `size` of the rows at random, and count the others as left out."""
        if size >= len(self):
            return self
        is_chosen = np.random.RandomState(seed % 2**32).permutation(len(self)) < size
        ledger = copy.deepcopy(self.ledger)
        _count_left_out(ledger, "sample", self.table.seconds[self.rows[~is_chosen]])
        return Selection(self.table, self.rows[is_chosen], ledger)


def read_selection(corpus: Corpus, jobs: Jobs) -> Selection:
    """Read a corpus into a table and filter it, for a pass that has no use for token counts."""
    # The caller hands out every row anyway, so a cluster's workers need to see only the audio.
    local_jobs = None if isinstance(jobs, Cluster) else jobs
    return select_by_duration(read_table(corpus, load_tokenizer("chars"), local_jobs))


def select_by_duration(table: Table) -> Selection:
    """Select the rows that pass the duration filters.

    It raises if reading found bad rows or no row is left, so slow work never starts in vain.
    """
    ledger = table.copy_ledger()
    is_kept = np.ones(len(table), bool)
    for name, is_filtered in table.corpus.options.duration_filters(table.seconds).items():
        _count_left_out(ledger, name, table.seconds[is_filtered & is_kept])
        is_kept &= ~is_filtered
    ledger.stop_if_bad()
    if not is_kept.any():
        raise ledger.make_empty_error()
    return Selection(table, np.flatnonzero(is_kept), ledger)


def _count_left_out(ledger: Ledger, kind: str, seconds: NDArray[np.float64]) -> None:
    if len(seconds):
        # Added one by one, as a ledger does, so that every command reports the very same hours.
        ledger.add_unlisted(kind, len(seconds), float(np.cumsum(seconds)[-1]))
