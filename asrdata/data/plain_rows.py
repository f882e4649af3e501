"""Ordinary NeMo rows as columns, so that a block of them is handled without an object for each.

Only rows that the careful reader would take as they are get here, and any of them can still be
made an `Utterance`. tests/data/test_plain_rows.py holds the two ways together.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import msgspec

from asrdata.data.formats.interface import Format, Records
from asrdata.data.ids import derived_id, list_file_stems
from asrdata.data.row_fields import get_stated_id, is_skipped
from asrdata.data.row_structs import REQUIRED_KEYS, Duration, RequiredFields, Time
from asrdata.data.utterance import Row, Source, Utterance

Value = TypeVar("Value")

# These say more about a row's audio than its `audio_filepath` does.
_OTHER_AUDIO_KEYS = ("audio_filename", "audio_file", "channel")


class _BareRow(RequiredFields, forbid_unknown_fields=True):
    duration: Duration | int


class _Stated(RequiredFields):
    offset: Time | None = None


_decode_bare_row = msgspec.json.Decoder(_BareRow).decode


@dataclass(frozen=True)
class PlainRows:
    """Usable rows of one source, each with one path, a duration and a text."""

    source: Source
    keys: frozenset[str]  # all that any of the rows may have
    rows: list[Row] | None  # as written; None if the columns say all
    lines: list[int]
    ids: list[str]
    paths: list[str]  # as written
    offsets: list[float | None]
    durations: list[float]
    texts: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def are_bare(self) -> bool:
        """Whether no row has any field but those three."""
        return self.keys == REQUIRED_KEYS

    def select(self, chosen: slice | Sequence[bool]) -> "PlainRows":
        """Keep a slice of the rows, or those whose flag is set."""

        def pick(column: list[Value]) -> list[Value]:
            if isinstance(chosen, slice):
                return column[chosen]
            return list(itertools.compress(column, chosen))

        return replace(
            self,
            rows=self.rows and pick(self.rows),
            lines=pick(self.lines),
            ids=pick(self.ids),
            paths=pick(self.paths),
            offsets=pick(self.offsets),
            durations=pick(self.durations),
            texts=pick(self.texts),
        )

    def list_rows(self) -> list[Row]:
        """List the rows as they are written."""
        if self.rows is not None:
            return self.rows
        return [
            {"audio_filepath": path, "duration": duration, "text": text}
            for path, duration, text in zip(self.paths, self.durations, self.texts, strict=True)
        ]

    def make_utterances(self) -> list[Utterance]:
        """Make what the careful reader would have made of the rows."""
        stated = self.ids, zip(self.paths), self.offsets, self.durations, self.texts
        sources = itertools.repeat(self.source)
        return list(map(Utterance, *stated, self.list_rows(), sources, self.lines))


def decode_bare_rows(first_line: int, block: bytes, source: Source) -> PlainRows | None:
    """Decode JSON lines straight into columns, if each is a plain row with no other field."""
    if not _names_files_plainly(source):
        return None
    try:
        stated = list(map(_decode_bare_row, block.split(b"\n")))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    paths, durations = [row.audio_filepath for row in stated], [row.duration for row in stated]
    # A whole number must be written back as one, so it needs its row.
    if "\0" in "".join(paths) or int in set(map(type, durations)):
        return None
    return PlainRows(
        source=source,
        keys=REQUIRED_KEYS,
        rows=None,
        lines=list(range(first_line, first_line + len(stated))),
        ids=list_file_stems(paths),
        paths=paths,
        offsets=[None] * len(stated),
        durations=durations,
        texts=[row.text for row in stated],
    )


def take_plain_rows(records: Records, source: Source) -> PlainRows | None:
    """Turn records into columns, if all are plain rows. Their ids are not yet unique."""
    if not records or not _names_files_plainly(source):
        return None
    rows = [row for _, row in records]
    try:
        stated = msgspec.convert(rows, list[_Stated])
    except msgspec.ValidationError:
        return None
    are_bare = max(map(len, rows)) == len(REQUIRED_KEYS)
    keys = REQUIRED_KEYS if are_bare else REQUIRED_KEYS.union(*rows)
    paths = [row.audio_filepath for row in stated]
    if not keys.isdisjoint(_OTHER_AUDIO_KEYS) or "\0" in "".join(paths):
        return None
    if "_skipme" in keys and any(map(is_skipped, rows)):
        return None
    offsets, durations = [row.offset for row in stated], [row.duration for row in stated]
    if "offset" in keys:
        ids = list(map(derived_id, paths, offsets, durations))
    else:
        ids = list_file_stems(paths)
    if "id" in keys:
        ids = [get_stated_id(row) or derived for row, derived in zip(rows, ids, strict=True)]
    lines, texts = [line for line, _ in records], [row.text for row in stated]
    return PlainRows(source, keys, rows, lines, ids, paths, offsets, durations, texts)


def _names_files_plainly(source: Source) -> bool:
    """Tell whether a row's path leads to its audio, and nothing changes what its fields mean."""
    options, kind = source.options, type(source.format)
    return (
        (kind.find_audio, kind.list_audio_paths) == (Format.find_audio, Format.list_audio_paths)
        and source.shards is None
        and not source.tags
        and (options.text_field, options.lang_field) == ("text", "lang")
    )
