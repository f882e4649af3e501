"""Rows that repeat the speech or the text of a held-out set.

The set is indexed, so that a row meets only the held-out rows that it may repeat. Where it repeats
several, the first is named.
"""

import math
import os
import unicodedata
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from asrdata.diagnostics.check.nemo_rules import Finding
from asrdata.diagnostics.check.signatures import Signature, Span
from asrdata.runtime import storage

_WORD_CATEGORIES = ("L", "N", "M")  # Marks are the vowels of Devanagari, among other scripts.
_DISTINCTIVE_TEXT_BYTES = 25  # "yes" and "thank you very much" may well be said twice
_OVERLAP_SECONDS = 0.05
_SAME_LENGTH_SECONDS = 0.006  # Durations are often rounded to two decimals.
_PREFIX_CHARACTERS = 12


class HeldOut:
    """The rows of all held-out sets, by their files, their text and their samples."""

    def __init__(self, rows: Iterable[Signature]) -> None:
        self._by_file: dict[tuple[str, ...], _RowsOfFile] = defaultdict(_RowsOfFile)
        self._by_text: dict[str, _RowsOfText] = defaultdict(_RowsOfText)
        self._by_digest: dict[bytes | None, Signature] = {}
        for row in rows:
            self._by_file[_resolve_links(row.audio)].rows.append(row)
            self._by_text[_normalize_text(row.utterance.text)].rows.append(row)
            self._by_digest[row.digest] = row
        self._file_names = {os.path.basename(path) for paths in self._by_file for path in paths}

    def may_have(self, path: str, text: str) -> bool:
        """Tell quickly whether `check` could find anything in a row whose audio was not opened."""
        if _normalize_text(text) in self._by_text:
            return True
        # Links to folders cannot change a file's name, and following them is slow.
        name = path.rpartition("/")[2]
        if name in self._file_names or name in ("", ".", "..") or os.path.islink(path):
            return _resolve_links((path,)) in self._by_file
        return False

    def check(self, row: Signature) -> Iterator[Finding]:
        """Yield the strongest evidence that the held-out set has this row, if there is any."""
        text = _normalize_text(row.utterance.text)
        if message := self._find_same_audio(row, text):
            yield "held_out_overlap", message
            return
        if not text or text not in self._by_text:
            return
        others, seconds = self._by_text[text], row.utterance.duration
        is_distinctive = len(text.encode()) >= _DISTINCTIVE_TEXT_BYTES
        alike = others.list_by_length(seconds) if is_distinctive else others.list_by_id(row)
        for other in alike:
            if abs(seconds - other.utterance.duration) < _SAME_LENGTH_SECONDS:
                yield "held_out_overlap", f"has the text and length of the held-out {other.place}"
                return
        if is_distinctive:
            yield "held_out_text", f"has the same text as the held-out {others.rows[0].place}"

    def _find_same_audio(self, row: Signature, text: str) -> str | None:
        others = self._by_file.get(_resolve_links(row.audio)) if row.audio else None
        if others and (other := others.find_overlapping(row.span)):
            return f"shares audio with the held-out {other.place}"
        for path in row.derived_from:
            # Its span in the file is not known, so the text has to agree as well.
            others = self._by_file.get(_resolve_links((path,)))
            if others and (other := others.find_spoken_in(text)):
                return f"is made from the held-out {other.place}"
        if row.digest and row.digest in self._by_digest:
            return f"has the same samples as the held-out {self._by_digest[row.digest].place}"
        return None


class _RowsOfFile:
    """The held-out rows of one recording. Each index is built when it is first needed."""

    def __init__(self) -> None:
        self.rows: list[Signature] = []

    def find_overlapping(self, span: Span) -> Signature | None:
        """Find the first row that has this very span, or shares a noticeable part of it."""
        start, end = span
        numbers = []
        for longest, entries in self._spans_by_length.items():
            first = bisect_left(entries, start - longest, key=_get_start)
            last = bisect_right(entries, end, key=_get_start)
            for other, number in entries[first:last]:
                overlap = min(end, other[1]) - max(start, other[0])
                if overlap > _OVERLAP_SECONDS or other == span:
                    numbers.append(number)
        return self.rows[min(numbers)] if numbers else None

    def find_spoken_in(self, text: str) -> Signature | None:
        """Find the first row whose text is a part of this one."""
        numbers = [
            number
            for length, texts_by_prefix in self._texts_by_prefix.items()
            for start in range(len(text) - length + 1)
            for other, number in texts_by_prefix.get(text[start : start + length], ())
            if text.startswith(other, start)
        ]
        return self.rows[min(numbers)] if numbers else None

    @cached_property
    def _spans_by_length(self) -> dict[float, list[tuple[Span, int]]]:
        """Each span with its first row, sorted, and grouped under a power of 2 that is longer.

        A span that reaches some time then starts at most so long before it.
        """
        first_rows: dict[Span, int] = {}
        for number, row in enumerate(self.rows):
            first_rows.setdefault(row.span, number)
        groups = defaultdict(list)
        for (start, end), number in sorted(first_rows.items()):
            longest = end if end == math.inf else 2.0 ** math.frexp(end - start)[1]
            groups[longest].append(((start, end), number))
        return groups

    @cached_property
    def _texts_by_prefix(self) -> dict[int, dict[str, list[tuple[str, int]]]]:
        """Each text with its first row, by the length of its first few characters and by those."""
        first_rows: dict[str, int] = {}
        for number, row in enumerate(self.rows):
            first_rows.setdefault(_normalize_text(row.utterance.text), number)
        index: dict[int, dict[str, list[tuple[str, int]]]] = defaultdict(dict)
        for text, number in first_rows.items():
            prefix = text[:_PREFIX_CHARACTERS]
            index[len(prefix)].setdefault(prefix, []).append((text, number))
        return index


class _RowsOfText:
    """The held-out rows that have one text, as thousands do in a corpus of commands."""

    def __init__(self) -> None:
        self.rows: list[Signature] = []

    def list_by_length(self, seconds: float) -> list[Signature]:
        """List, in order, the first row of each length that is close to this one."""
        entries, margin = self._first_rows_by_length, 2 * _SAME_LENGTH_SECONDS
        close = entries[
            bisect_left(entries, (seconds - margin,)) : bisect_left(entries, (seconds + margin,))
        ]
        return [self.rows[number] for number in sorted(number for _, number in close)]

    def list_by_id(self, row: Signature) -> list[Signature]:
        return self._rows_by_id.get(row.utterance.id, [])

    @cached_property
    def _first_rows_by_length(self) -> list[tuple[float, int]]:
        first_rows: dict[float, int] = {}
        for number, row in enumerate(self.rows):
            first_rows.setdefault(row.utterance.duration, number)
        return sorted(first_rows.items())

    @cached_property
    def _rows_by_id(self) -> dict[str, list[Signature]]:
        index = defaultdict(list)
        for row in self.rows:
            index[row.utterance.id].append(row)
        return index


def _get_start(entry: tuple[Span, int]) -> float:
    return entry[0][0]


class _WordCharacters(dict[int, str]):
    """A table for `str.translate`, which turns all that is no part of a word into spaces."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        is_in_word = character == "_" or unicodedata.category(character)[0] in _WORD_CATEGORIES
        self[code] = character if is_in_word else " "
        return self[code]


_KEEP_WORDS = _WordCharacters()


def _normalize_text(text: str | None) -> str:
    """Give the words of a text without their case and punctuation, however they are composed."""
    folded = unicodedata.normalize("NFC", (text or "").casefold())
    return " ".join(folded.translate(_KEEP_WORDS).split())


def _resolve_links(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(storage.follow_links, paths))
