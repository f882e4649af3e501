"""The words of the transcripts, and those of a held-out set that training lacks."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asrdata.data.table.columns import Integers
from asrdata.data.table.contents import Contents
from asrdata.data.table.text_counts import is_unspaced
from asrdata.diagnostics.describe.alphabet import Character
from asrdata.reprs import ShortRepr

LISTED_WORDS = 100

WordList = tuple[tuple[str, int], ...]  # words with their counts, the commonest first


@dataclass(frozen=True, repr=False)
class Vocabulary(ShortRepr):
    """The words of a corpus. In a script without spaces, each character counts as one."""

    size: int  # distinct words
    running_words: int
    singletons: int  # words that occur once
    single_characters: int  # running words that are a character of a script without spaces
    unlisted: int  # running words that came after the limit on distinct words
    commonest: WordList

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "commonest": _write_words(self.commonest)}


@dataclass(frozen=True, repr=False)
class Overlap(ShortRepr):
    """How much of a held-out set's text the described rows have."""

    name: str  # its key in the config, or its source
    sources: tuple[str, ...]
    rows: int
    hours: float
    words: int  # distinct
    running_words: int
    unseen_words: int  # those of its distinct words that no described row has
    unseen_running_words: int
    commonest_unseen: WordList
    unseen_characters: tuple[Character, ...]  # with their counts and lines in the held-out set

    @property
    def oov_rate(self) -> float | None:
        """The share of its running words that are out of vocabulary. None if it has no text."""
        return self.unseen_running_words / self.running_words if self.running_words else None

    @property
    def oov_type_rate(self) -> float | None:
        """The same share of its distinct words."""
        return self.unseen_words / self.words if self.words else None

    def to_dict(self) -> dict[str, Any]:
        return {
            **vars(self),
            "oov_rate": self.oov_rate,
            "oov_type_rate": self.oov_type_rate,
            "commonest_unseen": _write_words(self.commonest_unseen),
            "unseen_characters": [character.to_dict() for character in self.unseen_characters],
        }


@dataclass(frozen=True, repr=False)
class WordCounts(ShortRepr):
    """Every distinct word of a corpus, with its count."""

    words: list[str]
    counts: Integers
    single_characters: int
    unlisted: int

    @classmethod
    def collect(cls, contents: Contents) -> "WordCounts":
        """Join the words between spaces with the characters of the scripts that have none."""
        assert contents.words is not None
        alphabet = zip(map(chr, contents.characters), contents.character_counts, strict=True)
        singles = {character: count for character, count in alphabet if is_unspaced(character)}
        counts = np.append(contents.words.values, list(singles.values())).astype(np.int64)
        unlisted = int(contents.words.unlisted[0])
        return cls([*contents.words.names, *singles], counts, sum(singles.values()), unlisted)

    def summarize(self) -> Vocabulary:
        return Vocabulary(
            size=len(self.words),
            running_words=int(self.counts.sum()) + self.unlisted,
            singletons=int(np.count_nonzero(self.counts == 1)),
            single_characters=self.single_characters,
            unlisted=self.unlisted,
            commonest=list_commonest(self.words, self.counts),
        )

    def leave_out(self, known: "WordCounts") -> tuple[list[str], Integers]:
        """Give the words that `known` lacks, and their counts."""
        # A held-out set is as a rule the smaller one, so only its words are put into a set.
        unseen = set(self.words)
        unseen.difference_update(known.words)
        places = [place for place, word in enumerate(self.words) if word in unseen]
        return [self.words[place] for place in places], self.counts[places]


def list_commonest(words: Sequence[str], counts: Integers) -> WordList:
    """List the commonest words. Those that are equally common are in alphabetical order."""
    least = np.sort(counts)[-LISTED_WORDS:].min(initial=np.iinfo(np.int64).max)
    places = np.flatnonzero(counts >= least)
    ranked = zip((-counts[places]).tolist(), map(words.__getitem__, places.tolist()), strict=True)
    return tuple((word, -negated) for negated, word in heapq.nsmallest(LISTED_WORDS, ranked))


def _write_words(words: WordList) -> list[dict[str, Any]]:
    return [{"word": word, "count": count} for word, count in words]
