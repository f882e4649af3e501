"""Counting the characters and the words of a block's transcripts."""

import functools
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.data.characters import UNSPACED_RANGES

Integers = NDArray[np.int64]

_SPACE = ord(" ")


@dataclass(frozen=True)
class CharacterCounts:
    """The distinct characters of some texts."""

    codes: Integers  # rising
    counts: Integers
    first_texts: Integers  # for each character, the number of the first text that has it


def is_unspaced(character: str) -> bool:
    """Tell whether a character is of a script that puts no space between words.

    Each such character counts as a word, as it does in the error rates of its language.
    """
    return bool(_mark_unspaced()[ord(character)])


def count_characters(texts: Sequence[str], joined: str) -> CharacterCounts:
    """Count the characters of some texts. `joined` has them all, with a space between each two."""
    if joined.isascii():
        counts = _count_bytes(joined.encode())
        codes = np.flatnonzero(counts)
        places = np.array([joined.find(chr(code)) for code in codes.tolist()], np.int64)
    else:
        all_codes = _list_codes(joined)
        counts = np.bincount(all_codes, minlength=_SPACE + 1)
        codes = np.flatnonzero(counts)
        places = _find_first_places(all_codes, len(counts))[codes]
    ends = np.cumsum(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)
    first_texts = ends.searchsorted(places, "right")
    # The spaces that join the texts are none of theirs.
    counts[_SPACE] -= max(len(texts) - 1, 0)
    if counts[_SPACE]:
        first_texts[codes == _SPACE] = next(n for n, text in enumerate(texts) if " " in text)
    is_present = counts[codes] > 0
    return CharacterCounts(codes[is_present], counts[codes][is_present], first_texts[is_present])


def count_words(text: str, codes: Integers, *, uses_kernel: bool) -> tuple[list[str], Integers]:
    """Count what stands between white space, in the order in which each word first occurs.

    `codes` are the text's distinct characters. Those that are words by themselves are left out,
    since they have been counted as characters.
    """
    is_space = np.fromiter(map(str.isspace, map(chr, codes.tolist())), bool, len(codes))
    separators = codes[(is_space | _mark_unspaced()[codes]) & (codes != _SPACE)]
    if len(separators):
        text = _replace_with_spaces(text, separators)
    if uses_kernel:
        from asrdata.data.table.word_kernel import count_words_quickly

        return count_words_quickly(text.encode())
    counts = Counter(text.split())
    return list(counts), np.fromiter(counts.values(), np.int64, len(counts))


def _list_codes(text: str) -> NDArray[np.uint32]:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def _count_bytes(text: bytes) -> Integers:
    """Count each value of an ASCII byte. Counting pairs of bytes takes half the time."""
    pairs = np.frombuffer(text, np.uint16, len(text) // 2)
    by_pair = np.bincount(pairs, minlength=128 * 256).reshape(128, 256)[:, :128]
    counts: Integers = by_pair.sum(axis=0) + by_pair.sum(axis=1)
    if len(text) % 2:
        counts[text[-1]] += 1
    return counts


def _find_first_places(codes: NDArray[np.uint32], size: int) -> Integers:
    """Give the first place of each code. Where an index repeats, NumPy keeps the last value."""
    places = np.zeros(size, np.int64)
    places[codes[::-1].astype(np.intp)] = np.arange(len(codes) - 1, -1, -1)
    return places


def _replace_with_spaces(text: str, unwanted: Integers) -> str:
    codes = _list_codes(text)
    replacements = np.arange(int(codes.max()) + 1, dtype=np.uint32)
    replacements[unwanted] = _SPACE
    return replacements[codes].tobytes().decode("utf-32-le")


@functools.cache
def _mark_unspaced() -> NDArray[np.bool_]:
    marks = np.zeros(sys.maxunicode + 1, bool)
    for first, last in UNSPACED_RANGES:
        marks[first : last + 1] = True
    return marks
