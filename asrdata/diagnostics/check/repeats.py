"""Audio that occurs twice: within the data, or in a held-out set."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from asrdata.data.utterance import Utterance
from asrdata.diagnostics.check.nemo_rules import Finding

_WORD = re.compile(r"\w+")
_DISTINCTIVE_CHARACTERS = 25  # "yes" and "thank you very much" may well be said twice
_OVERLAP_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Heard:
    """What can show that two rows are the same speech."""

    utterance: Utterance
    audio: tuple[str, ...]  # resolved paths; empty if they are not known
    channels: tuple[int, ...] = ()
    digest: bytes | None = None  # of the samples, if they were decoded
    derived_from: tuple[str, ...] = ()  # the files behind a mixed or transformed cut

    @property
    def place(self) -> str:
        return f"{self.utterance.source.path}:{self.utterance.line}"

    @property
    def span(self) -> tuple[float, float]:
        start = self.utterance.offset or 0.0
        return start, start + (self.utterance.duration or float("inf"))


class Duplicates:
    def __init__(self) -> None:
        self._first: dict[int, tuple[str, int]] = {}

    def findings(self, heard: Heard) -> Iterator[Finding]:
        utterance = heard.utterance
        span = heard.audio, heard.channels, utterance.offset or 0.0, round(utterance.duration, 2)
        here = utterance.source.path, utterance.line
        for known, key, what in (
            (heard.audio, span, "audio"),
            (heard.digest, heard.digest, "samples"),
        ):
            if known and (first := self._first.setdefault(hash(key), here)) is not here:
                yield "duplicate_audio", f"the same {what} as {first[0]}:{first[1]}"
                return


class HeldOut:
    def __init__(self, rows: Iterable[Heard]) -> None:
        self._by_file: dict[tuple[str, ...], list[Heard]] = defaultdict(list)
        self._by_text: dict[str, list[Heard]] = defaultdict(list)
        self._by_digest: dict[bytes | None, Heard] = {}
        for heard in rows:
            self._by_file[_real(heard.audio)].append(heard)
            self._by_text[_bare(heard.utterance.text)].append(heard)
            self._by_digest[heard.digest] = heard

    def findings(self, heard: Heard) -> Iterator[Finding]:
        for other in self._by_file.get(_real(heard.audio), []) if heard.audio else []:
            shared = min(heard.span[1], other.span[1]) - max(heard.span[0], other.span[0])
            if shared > _OVERLAP_SECONDS or heard.span == other.span:
                yield "held_out_overlap", f"shares audio with the held-out {other.place}"
                return
        for path in heard.derived_from:
            # Its span in the file is not known, so the text has to agree as well.
            for other in self._by_file.get(_real((path,)), []):
                if _bare(other.utterance.text) in _bare(heard.utterance.text):
                    yield "held_out_overlap", f"is made from the held-out {other.place}"
                    return
        if heard.digest and (same := self._by_digest.get(heard.digest)):
            yield "held_out_overlap", f"has the same samples as the held-out {same.place}"
            return
        text = _bare(heard.utterance.text)
        distinctive = len(text.encode()) >= _DISTINCTIVE_CHARACTERS
        others = self._by_text.get(text, []) if text else []
        for other in others:
            same_length = abs(heard.utterance.duration - other.utterance.duration) < 0.006
            if same_length and (distinctive or heard.utterance.id == other.utterance.id):
                yield "held_out_overlap", f"has the text and length of the held-out {other.place}"
                return
        if others and distinctive:
            yield "held_out_text", f"has the same text as the held-out {others[0].place}"


def _bare(text: str | None) -> str:
    return " ".join(_WORD.findall((text or "").casefold()))


def _real(paths: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(os.path.realpath, paths))
