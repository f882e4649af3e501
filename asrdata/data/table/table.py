"""A corpus as columns, with one entry for each readable row, before the duration filters."""

import copy
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.data.ledger import Ledger
from asrdata.data.reading import Block, read_blocks
from asrdata.data.row_fields import get_stated_rate
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Lengths, Origin, Origins, lengths_of
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.data.utterance import Utterance
from asrdata.runtime.parallel import Jobs

Fetch = Callable[[NDArray[np.int32]], list[Utterance]]


@dataclass(frozen=True)
class Table:
    corpus: Corpus
    seconds: NDArray[np.float64]
    tokens: NDArray[np.int32]
    supervised_seconds: NDArray[np.float64]  # the very array `seconds`, unless there are cuts
    supervisions: NDArray[np.int32]
    shards: NDArray[np.int32]  # Rows of one file, or of one tar, share a number.
    dataset_rows: tuple[int, ...]  # how many rows each dataset has
    nemo_quirks: frozenset[str]  # kinds of row that NeMo's Lhotse loader drops or shortens
    _ledger: Ledger
    _origins: Origins
    _fetch: Fetch

    @classmethod
    def of(
        cls,
        corpus: Corpus,
        lengths: Lengths,
        ledger: Ledger,
        fetch: Fetch,
        quirks: frozenset[str] = frozenset(),
    ) -> "Table":
        return cls(
            corpus,
            lengths.seconds,
            lengths.tokens,
            lengths.supervised_seconds,
            lengths.supervisions,
            lengths.shards,
            lengths.dataset_rows,
            quirks,
            ledger,
            lengths.origins,
            fetch,
        )

    def __len__(self) -> int:
        return len(self.seconds)

    def find_origins(self, rows: NDArray[np.int32]) -> list[Origin]:
        return self._origins.of(rows.tolist())

    def fetch_utterances(self, rows: NDArray[np.int32]) -> list[Utterance]:
        return self._fetch(rows)

    def read_blocks(self, rows: NDArray[np.integer] | None = None) -> Iterator[Block]:
        """Stream the utterances of these ascending rows, or of all rows, in order and by blocks.

        No block is empty or spans sources.
        """
        start = 0
        for block in read_blocks(self.corpus, Ledger(skip_bad=True)):
            stop = start + len(block)
            if rows is None:
                yield block
            else:
                first, last = np.searchsorted(rows, [start, stop])
                if first < last:
                    yield [block[row - start] for row in rows[first:last].tolist()]
                if last == len(rows):
                    return
            start = stop

    def encode_ids(self) -> Iterator[bytes]:
        """Give all ids in order, each in UTF-8 and followed by a zero byte, to take a digest of."""
        return self._origins.ids()

    def copy_ledger(self) -> Ledger:
        """Copy the account of what reading left out, so that filters can add to it."""
        return copy.deepcopy(self._ledger)


def read_table(corpus: Corpus, tokenizer: Tokenizer | None = None, jobs: Jobs = None) -> Table:
    """Read every source once. Bad rows go to the table's ledger, and raise nothing yet."""
    ledger = Ledger(skip_bad=corpus.options.skip_bad)
    tokenizer = tokenizer or load_tokenizer(corpus.options.tokenizer)
    quirks: set[str] = set()
    blocks = read_blocks(corpus, ledger, lengths_only=corpus.options.channel is None)
    lengths = lengths_of(_note_quirks(blocks, quirks), corpus, tokenizer, ledger)
    fetch = functools.partial(_read_again, corpus)
    return Table.of(corpus, lengths, ledger, fetch, frozenset(quirks))


def _note_quirks(blocks: Iterator[Block], quirks: set[str]) -> Iterator[Block]:
    for block in blocks:
        for utterance in block:
            if utterance.offset and not utterance.source.shards and get_stated_rate(utterance.row):
                quirks.add("rows with an offset and a sample rate")
            if utterance.row.get("validation_status", "pass") != "pass":
                quirks.add("rows with a validation_status")
        yield block


def _read_again(corpus: Corpus, rows: NDArray[np.int32]) -> list[Utterance]:
    wanted, found, start = np.unique(rows), {}, 0
    for block in read_blocks(corpus, Ledger(skip_bad=True)):
        first, last = np.searchsorted(wanted, [start, start + len(block)])
        found.update({row: block[row - start] for row in wanted[first:last].tolist()})
        start += len(block)
        if len(found) == len(wanted):
            break
    return [found[row] for row in rows.tolist()]
