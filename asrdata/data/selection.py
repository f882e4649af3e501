"""The rows of a table that a pass over the audio will work on."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from asrdata.config.reading import ReadOptions
from asrdata.data.ledger import Ledger
from asrdata.data.sources import Corpus
from asrdata.data.speed_perturbation import SPEEDS, copy_at_speed
from asrdata.data.table import Table, read_table
from asrdata.data.tokenizers import load_tokenizer
from asrdata.data.utterance import Utterance
from asrdata.runtime.parallel import Cluster, Jobs

_SHUFFLED_BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Selection:
    """Some rows of a table, and the account of all others."""

    table: Table
    rows: NDArray[np.intp]  # ascending
    ledger: Ledger  # A pass adds the problems of the audio to it, and closes it.
    speeds: tuple[float, ...] = (1.0,)  # Each row comes once at each, and counts as so many rows.
    shuffle_seed: int | None = None

    def __len__(self) -> int:
        return len(self.rows) * len(self.speeds)

    def read_utterances(self) -> Iterator[Utterance]:
        """Stream the selected rows from their sources. Unless shuffled, copies follow their row."""
        if self.shuffle_seed is not None:
            return self._read_shuffled(self.shuffle_seed)
        utterances = itertools.chain.from_iterable(self.table.fetch_blocks(self.rows))
        if len(self.speeds) == 1:
            return utterances
        return (copy_at_speed(one, speed) for one in utterances for speed in self.speeds)

    def perturb_speed(self) -> "Selection":
        """Add a copy of every row at 0.9 and at 1.1 times its speed."""
        ledger = copy.deepcopy(self.ledger)
        ledger.rows += len(self.rows) * (len(SPEEDS) - 1)
        return replace(self, ledger=ledger, speeds=SPEEDS)

    def shuffle(self, seed: int) -> "Selection":
        """Put the rows in a random order. The table must have been read for `random_access`."""
        return replace(self, shuffle_seed=seed)

    def draw_sample(self, size: int, seed: int) -> "Selection":
        """Choose `size` of the rows at random, and count the others as left out."""
        if size >= len(self):
            return self
        is_chosen = np.random.RandomState(seed % 2**32).permutation(len(self)) < size
        ledger = copy.deepcopy(self.ledger)
        _count_left_out(ledger, "sample", self.table.seconds[self.rows[~is_chosen]])
        return Selection(self.table, self.rows[is_chosen], ledger)

    def _read_shuffled(self, seed: int) -> Iterator[Utterance]:
        """Hold only the order in memory, and fetch the rows by their numbers."""
        order = np.random.RandomState(seed % 2**32).permutation(len(self))
        for start in range(0, len(order), _SHUFFLED_BLOCK_ROWS):
            block = order[start : start + _SHUFFLED_BLOCK_ROWS]
            places, copies = np.divmod(block, len(self.speeds))
            utterances = self.table.fetch_utterances(self.rows[places])
            if len(self.speeds) == 1:
                yield from utterances
            else:
                yield from map(copy_at_speed, utterances, (self.speeds[n] for n in copies))


def read_selection(corpus: Corpus, jobs: Jobs, *, random_access: bool = False) -> Selection:
    """Read a corpus into a table and filter it, for a pass. Only a filter needs token counts."""
    # The caller hands out every row anyway, so a cluster's workers need to see only the audio.
    local_jobs = None if isinstance(jobs, Cluster) else jobs
    tokenizer = load_tokenizer(corpus.options.tokenizer if corpus.options.max_tokens else "chars")
    table = read_table(corpus, tokenizer, local_jobs, random_access=random_access)
    return select_by_length(table)


def select_by_length(table: Table) -> Selection:
    """Select the rows within the limits on seconds and tokens.

    It raises if reading found bad rows or no row is left, so slow work never starts in vain.
    """
    is_kept, ledger = apply_length_filters(table, table.corpus.options)
    ledger.stop_if_bad()
    if not is_kept.any():
        raise ledger.make_empty_error()
    return Selection(table, np.flatnonzero(is_kept), ledger)


def apply_length_filters(table: Table, options: ReadOptions) -> tuple[NDArray[np.bool_], Ledger]:
    """Say which rows are within the limits on seconds and tokens, and account for the others."""
    ledger = table.copy_ledger()
    is_kept = np.ones(len(table), bool)
    for name, is_filtered in options.length_filters(table.seconds, table.tokens).items():
        _count_left_out(ledger, name, table.seconds[is_filtered & is_kept])
        is_kept &= ~is_filtered
    return is_kept, ledger


def _count_left_out(ledger: Ledger, kind: str, seconds: NDArray[np.float64]) -> None:
    if len(seconds):
        # Added one by one, as a ledger does, so that every command reports the very same hours.
        ledger.add_unlisted(kind, len(seconds), float(np.cumsum(seconds)[-1]))
