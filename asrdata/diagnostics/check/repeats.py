"""Audio that occurs twice: within the data, or in a held-out set."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass

from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.nemo_rules import Finding
from asrdata.runtime import storage

_WORD = re.compile(r"\w+")
_DISTINCTIVE_TEXT_BYTES = 25  # "yes" and "thank you very much" may well be said twice
_OVERLAP_SECONDS = 0.05
_SAME_LENGTH_SECONDS = 0.006  # Durations are often rounded to two decimals.


@dataclass(frozen=True, slots=True)
class Signature:
    """What can show that two rows are the same speech."""

    utterance: Utterance
    audio: tuple[str, ...]  # resolved paths; empty if they are not known
    channels: tuple[int, ...] = ()  # empty if the row uses all
    digest: bytes | None = None  # of the samples, if they were decoded
    derived_from: tuple[str, ...] = ()  # the files behind a mixed or transformed cut

    @property
    def place(self) -> str:
        return f"{self.utterance.source.path}:{self.utterance.line}"

    @property
    def span(self) -> tuple[float, float]:
        """The row's start and end in its file, in seconds."""
        start = self.utterance.offset or 0.0
        return start, start + (self.utterance.duration or math.inf)


class Duplicates:
    """Finds rows whose audio an earlier row has too."""

    def __init__(self) -> None:
        self._first_place_by_hash: dict[int, tuple[str, int]] = {}

    def check(self, row: Signature) -> Iterator[Finding]:
        """Compare the next row with all before it, by its span of a file and by its samples."""
        utterance = row.utterance
        place = utterance.source.path, utterance.line
        keys: dict[str, Hashable] = {}
        if row.audio:
            span = utterance.offset or 0.0, round(utterance.duration, 2)
            keys["audio"] = row.audio, row.channels, *span
        if row.digest:
            keys["samples"] = row.digest
        for what, key in keys.items():
            first = self._first_place_by_hash.setdefault(hash(key), place)
            # Not `!=`: a source that is given twice repeats its places too.
            if first is not place:
                yield "duplicate_audio", f"the same {what} as {first[0]}:{first[1]}"
                return


class HeldOut:
    """Finds rows that repeat the speech or the text of a held-out set."""

    def __init__(self, rows: Iterable[Signature]) -> None:
        self._by_file: dict[tuple[str, ...], list[Signature]] = defaultdict(list)
        self._by_text: dict[str, list[Signature]] = defaultdict(list)
        self._by_digest: dict[bytes | None, Signature] = {}
        for row in rows:
            self._by_file[_resolve_links(row.audio)].append(row)
            self._by_text[_normalize_text(row)].append(row)
            self._by_digest[row.digest] = row

    def check(self, row: Signature) -> Iterator[Finding]:
        """Yield the strongest evidence that the held-out set has this row, if there is any."""
        if message := self._find_same_audio(row):
            yield "held_out_overlap", message
            return
        text = _normalize_text(row)
        if not text or text not in self._by_text:
            return
        others = self._by_text[text]
        is_distinctive = len(text.encode()) >= _DISTINCTIVE_TEXT_BYTES
        for other in others:
            difference = abs(row.utterance.duration - other.utterance.duration)
            has_same_id = row.utterance.id == other.utterance.id
            if difference < _SAME_LENGTH_SECONDS and (is_distinctive or has_same_id):
                yield "held_out_overlap", f"has the text and length of the held-out {other.place}"
                return
        if is_distinctive:
            yield "held_out_text", f"has the same text as the held-out {others[0].place}"

    def _find_same_audio(self, row: Signature) -> str | None:
        if row.audio:
            for other in self._by_file.get(_resolve_links(row.audio), []):
                overlap = min(row.span[1], other.span[1]) - max(row.span[0], other.span[0])
                if overlap > _OVERLAP_SECONDS or row.span == other.span:
                    return f"shares audio with the held-out {other.place}"
        for path in row.derived_from:
            # Its span in the file is not known, so the text has to agree as well.
            for other in self._by_file.get(_resolve_links((path,)), []):
                if _normalize_text(other) in _normalize_text(row):
                    return f"is made from the held-out {other.place}"
        if row.digest and row.digest in self._by_digest:
            return f"has the same samples as the held-out {self._by_digest[row.digest].place}"
        return None


def _normalize_text(row: Signature) -> str:
    """Give a row's words without their case and punctuation."""
    return " ".join(_WORD.findall((row.utterance.text or "").casefold()))


def _resolve_links(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(storage.follow_links, paths))
