"""What a description needs of the rows besides their lengths, gathered block by block.

Only sums are kept, so it costs no memory for each row. They cover the rows that pass the filters.
"""

import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.config.reading import ReadOptions
from asrdata.data.table.attributes import ATTRIBUTES, Attributes, Label
from asrdata.data.table.sums import Numbers, SumBuilder, Sums
from asrdata.data.table.text_counts import CharacterCounts, Integers, count_characters, count_words

MAX_WORDS = 2_000_000
MAX_LABELS = 1_000_000  # distinct speakers, and likewise for each other attribute
UNKNOWN = ""  # the name under which the rows that state no label are summed


class Contents(msgspec.Struct):
    """The sums of a whole table."""

    attributes: dict[str, Sums]  # the rows, seconds and tokens of each label
    characters: list[int]  # code points, rising
    character_counts: list[int]
    first_rows: list[int]  # for each character, the first row of the table that has it
    words: Sums | None  # their counts; None if they were not asked for
    rows_without_text: int


@dataclass(frozen=True)
class BlockContents:
    """The sums of one block."""

    attributes: dict[str, tuple[list[str], Numbers]]
    characters: CharacterCounts
    first_rows: Integers  # for each character, the first row of the block that has it
    words: tuple[list[str], Integers] | None
    rows_without_text: int


@dataclass(frozen=True)
class Gatherer:
    """Sums the rows of a block that pass the filters of `options`."""

    options: ReadOptions
    counts_words: bool
    uses_kernel: bool = False  # It is five times as fast, once Numba has taken 0.3 s to load.

    def gather(
        self,
        texts: Sequence[str],
        attributes: Attributes,
        seconds: Numbers,
        tokens: NDArray[np.int32],
    ) -> BlockContents:
        is_kept = np.ones(len(texts), bool)
        for is_filtered in self.options.length_filters(seconds, tokens).values():
            is_kept &= ~is_filtered
        if not is_kept.all():
            flags = is_kept.tolist()
            texts = list(itertools.compress(texts, flags))
            attributes = {
                attribute: list(itertools.compress(labels, flags))
                for attribute, labels in attributes.items()
            }
        values = np.stack([np.ones(len(texts)), seconds[is_kept], tokens[is_kept]])
        joined = " ".join(texts)
        characters, words = count_characters(texts, joined), None
        if self.counts_words:
            words = count_words(joined, characters.codes, uses_kernel=self.uses_kernel)
        return BlockContents(
            attributes={name: _sum_by_label(attributes[name], values) for name in ATTRIBUTES},
            characters=characters,
            first_rows=np.flatnonzero(is_kept)[characters.first_texts],
            words=words,
            rows_without_text=texts.count("") + sum(map(str.isspace, texts)),
        )


class ContentsBuilder:
    """Adds up the sums of blocks, in the order of the corpus."""

    def __init__(self) -> None:
        # One more than the limit leaves room for UNKNOWN, which must never count as unlisted.
        self._attributes = {name: SumBuilder(3, MAX_LABELS + 1) for name in ATTRIBUTES}
        for builder in self._attributes.values():
            builder.add([UNKNOWN], np.zeros((1, 3)))
        # The system gives these arrays memory only where they are written.
        self._character_counts = np.zeros(sys.maxunicode + 1, np.int64)
        self._first_rows = np.zeros(sys.maxunicode + 1, np.int64)
        self._words: SumBuilder | None = None
        self._rows_without_text = 0

    def add(self, block: BlockContents, first_row: int) -> None:
        """Add a block that starts at this row of the table."""
        for attribute, (names, values) in block.attributes.items():
            self._attributes[attribute].add(names, values)
        codes = block.characters.codes
        is_new = self._character_counts[codes] == 0
        self._first_rows[codes[is_new]] = block.first_rows[is_new] + first_row
        self._character_counts[codes] += block.characters.counts
        if block.words:
            words, counts = block.words
            self._words = self._words or SumBuilder(1, MAX_WORDS)
            self._words.add(words, counts[:, None].astype(np.float64))
        self._rows_without_text += block.rows_without_text

    def finish(self) -> Contents:
        characters = np.flatnonzero(self._character_counts)
        return Contents(
            attributes={name: builder.finish() for name, builder in self._attributes.items()},
            characters=characters.tolist(),
            character_counts=self._character_counts[characters].tolist(),
            first_rows=self._first_rows[characters].tolist(),
            words=self._words.finish() if self._words else None,
            rows_without_text=self._rows_without_text,
        )


def _sum_by_label(labels: list[Label], values: Numbers) -> tuple[list[str], Numbers]:
    """Sum the three rows of `values`, which are ones, seconds and tokens, for each label."""
    first = labels[0] if labels else None
    if not isinstance(first, tuple) and labels.count(first) == len(labels):
        return [first or UNKNOWN], values.sum(axis=1)[None]
    code_of = dict(zip(dict.fromkeys(labels), itertools.count()))
    codes = np.fromiter(map(code_of.__getitem__, labels), np.intp, len(labels))
    sums = np.array([np.bincount(codes, weights) for weights in values], np.float64).T
    names = [label or UNKNOWN for label in code_of if not isinstance(label, tuple)]
    if len(names) == len(code_of):
        return names, sums
    return _divide_shared_rows(list(code_of), sums)


def _divide_shared_rows(labels: list[Label], sums: Numbers) -> tuple[list[str], Numbers]:
    """Count a cut with several names as a row of each, and divide its seconds and tokens."""
    by_name: dict[str, Numbers] = {}
    for label, own in zip(labels, sums, strict=True):
        for name, share in label if isinstance(label, tuple) else [(label or UNKNOWN, 1.0)]:
            by_name[name] = by_name.get(name, 0.0) + own * (1, share, share)
    return list(by_name), np.array(list(by_name.values()))
