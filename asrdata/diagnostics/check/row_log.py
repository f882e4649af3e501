"""The few numbers that a check keeps of every row, for the checks across rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.data.ledger import Problem
from asrdata.diagnostics.check.languages import find_language
from asrdata.diagnostics.check.row_checks import CheckedRow
from asrdata.diagnostics.check.screening import SoundRows
from asrdata.diagnostics.check.signatures import hash_starts
from asrdata.diagnostics.check.text_styles import FirstTexts, Style, StyleNumbers, keep_first_texts
from asrdata.diagnostics.check.text_traits import find_traits

NO_HASH = -1  # Python's `hash` never gives this.
_NO_ID = -1
_NO_STYLE = -1  # until the pending rows get theirs, all at once
_PENDING_ROWS = 4096

_ENTRY = np.dtype(
    [
        ("source", np.int32),  # a place in `LoggedRows.sources`
        ("id", np.int32),  # a place in `LoggedRows.ids`, if the row's problems name its id
        ("line", np.uint32),
        ("style", np.int32),  # a place in `LoggedRows.styles`
        ("stated_seconds", np.float64),
        ("seconds", np.float64),  # as its audio has them, if that was opened
        ("start_hash", np.int64),  # of its files, channels and offset
        ("samples_hash", np.int64),
        ("tokens", np.int32),
        ("bytes_per_character", np.int8),  # on average, in UTF-8; 0 without text
        ("is_usable", np.bool_),
    ],
    align=True,
)


@dataclass(frozen=True)
class LoggedRows:
    """An entry for each row that was checked, in source order."""

    entries: NDArray[np.void]
    sources: list[str]
    ids: list[str]
    styles: list[Style]
    first_texts: dict[int, str]  # by row, for the first rows of each style

    def sum_usable_seconds(self) -> float:
        seconds = self.entries["seconds"][self.entries["is_usable"]]
        # Unlike `sum`, this adds from left to right on every machine.
        return float(np.cumsum(seconds)[-1]) if len(seconds) else 0.0

    def locate(self, row: int) -> tuple[str, int]:
        """Give a row's file and line."""
        entry = self.entries[row]
        return self.sources[entry["source"]], int(entry["line"])

    def make_problem(self, row: int, kind: str, message: str, gist: str | None = None) -> Problem:
        """Make the problem that the row's utterance would make, without the row as written."""
        entry = self.entries[row]
        if entry["id"] != _NO_ID:
            message = f"{self.ids[entry['id']]}: {message}"
            gist = gist and f"{self.ids[entry['id']]}: {gist}"
        seconds = float(entry["stated_seconds"])
        return Problem(kind, *self.locate(row), message, seconds, gist=gist)


class RowLog:
    """Takes rows that were checked one by one, and blocks of rows that passed the screening.

    Each of the two comes in source order, but the blocks run ahead of the single rows.
    """

    def __init__(self) -> None:
        self._source_numbers: dict[str, int] = {}
        self._ids: list[str] = []
        self._pending: list[tuple[object, ...]] = []
        self._pending_texts: list[str] = []
        self._pending_languages: list[str | None] = []
        self._styles = StyleNumbers()
        self._single_texts, self._sound_texts = FirstTexts(), FirstTexts()
        # A large bytearray grows in place.
        self._single_entries, self._sound_entries = bytearray(), bytearray()
        self._sound_places = bytearray()

    def add_row(self, row: CheckedRow, is_usable: bool) -> None:
        utterance, signature = row.utterance, row.signature
        id_number = _NO_ID
        if utterance.source.format.is_keyed_by_id:
            id_number = len(self._ids)
            self._ids.append(utterance.id)
        self._pending.append(
            (
                self._number_source(utterance.source.path),
                id_number,
                utterance.line,
                _NO_STYLE,
                utterance.duration,
                row.seconds,
                signature.hash_start() if signature.audio else NO_HASH,
                hash(signature.digest) if signature.digest else NO_HASH,
                row.tokens,
                _measure_characters(utterance.text),
                is_usable,
            )
        )
        self._pending_texts.append(utterance.text or "")
        self._pending_languages.append(find_language(utterance))
        if len(self._pending) == _PENDING_ROWS:
            self._store_pending()

    def add_sound_rows(self, rows: SoundRows, places: NDArray[np.int64]) -> None:
        """Add rows that have these places among all the rows of the log."""
        entries = np.zeros(len(places), _ENTRY)
        entries["source"] = self._number_source(rows.source.path)
        entries["id"] = _NO_ID
        entries["line"] = rows.lines
        entries["style"] = self._styles.number_rows(rows.languages, rows.traits)
        entries["stated_seconds"] = entries["seconds"] = rows.seconds
        entries["start_hash"] = hash_starts(rows.paths, rows.offsets)
        entries["samples_hash"] = NO_HASH
        entries["tokens"] = rows.tokens
        is_ascii = all(map(str.isascii, rows.texts))
        entries["bytes_per_character"] = (
            1 if is_ascii else list(map(_measure_characters, rows.texts))
        )
        entries["is_usable"] = True
        self._sound_texts.add(entries["style"], rows.texts)
        self._sound_entries += entries.tobytes()
        self._sound_places += places.tobytes()

    def finish(self) -> LoggedRows:
        """Put all rows in source order, and empty the log."""
        self._store_pending()
        # As plain bytes, entries are copied several times as fast as field by field.
        raw_entry = np.dtype((np.void, _ENTRY.itemsize))
        single = np.frombuffer(self._single_entries, raw_entry)
        sound = np.frombuffer(self._sound_entries, raw_entry)
        is_sound = np.zeros(len(single) + len(sound), bool)
        is_sound[np.frombuffer(self._sound_places, np.int64)] = True
        entries = np.empty(len(is_sound), raw_entry)
        entries[is_sound] = sound
        entries[~is_sound] = single
        self._single_entries, self._sound_entries = bytearray(), bytearray()
        self._sound_places = bytearray()
        texts = _place_texts(self._single_texts, ~is_sound) | _place_texts(
            self._sound_texts, is_sound
        )
        return LoggedRows(
            entries=entries.view(_ENTRY),
            sources=list(self._source_numbers),
            ids=self._ids,
            styles=self._styles.list_styles(),
            first_texts=keep_first_texts(texts, entries.view(_ENTRY)["style"]),
        )

    def _number_source(self, path: str) -> int:
        return self._source_numbers.setdefault(path, len(self._source_numbers))

    def _store_pending(self) -> None:
        entries, traits = np.array(self._pending, _ENTRY), find_traits(self._pending_texts)
        entries["style"] = self._styles.number_rows(self._pending_languages, traits)
        self._single_texts.add(entries["style"], self._pending_texts)
        self._single_entries += entries.tobytes()
        self._pending, self._pending_texts, self._pending_languages = [], [], []


def _place_texts(texts: FirstTexts, has_come: NDArray[np.bool_]) -> dict[int, str]:
    """Key texts by their rows in the whole log, given which of those rows came to `texts`."""
    rows = np.flatnonzero(has_come)[list(texts.by_row)]
    return dict(zip(rows.tolist(), texts.by_row.values(), strict=True))


def _measure_characters(text: str | None) -> int:
    """Give the bytes that a text's average character takes in UTF-8."""
    return round(len(text.encode()) / len(text)) if text else 0
