"""The quick path of `check --no-audio`: finding, by blocks, the rows that have no problem.

The screening only ever clears a row. Any row that it doubts is checked by itself, and that alone
names problems. So a new rule in row_checks.py needs its doubt here.
tests/diagnostics/test_check_screening.py holds the two paths together.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from operator import attrgetter
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.data.formats.interface import Records
from asrdata.data.formats.nemo_tarred import SUB_SUFFIX
from asrdata.data.ids import derived_id, list_file_stems
from asrdata.data.paths import resolve_path
from asrdata.data.row_fields import get_stated_shard
from asrdata.data.row_structs import Absent, RequiredFields, Time, rename_text_field
from asrdata.data.tokenizers import Tokenizer
from asrdata.data.utterance import Source
from asrdata.diagnostics.check.control_codes import find_control_codes
from asrdata.diagnostics.check.languages import list_languages
from asrdata.diagnostics.check.overlap import HeldOut
from asrdata.diagnostics.check.plan import CheckSettings
from asrdata.diagnostics.check.text_checks import check_length
from asrdata.diagnostics.check.text_traits import INVISIBLES, Traits, find_traits
from asrdata.errors import RowError

Doubts = Iterator[Sequence[bool] | NDArray[np.bool_]]  # for each reason, a flag for each row


class _PlainRow(RequiredFields):
    """A NeMo row that we and both of NeMo's loaders read as it stands."""

    offset: Time | None = None
    id: str | int | None = None
    sampling_rate: Any = None
    sample_rate: Any = None
    shard_id: Any = None
    skipme: Literal["", 0] | None = msgspec.field(default=None, name="_skipme")
    validation_status: Literal["pass"] = "pass"
    audio_filename: Absent = 0


_PLAIN_KEYS = frozenset(_PlainRow.__struct_encode_fields__)


@dataclass(frozen=True)
class SoundRows:
    """The rows of a block in which no check of a single row would find anything, as columns."""

    source: Source
    positions: NDArray[np.int64]  # among the block's records
    lines: list[int]
    ids: list[str]  # as they would be if each row were alone
    paths: list[str]  # resolved
    offsets: list[float]
    seconds: NDArray[np.float64]
    texts: list[str]
    tokens: NDArray[np.int32]
    traits: Traits
    languages: list[str | None]


@dataclass(frozen=True)
class Screen:
    """Clears rows whose audio is not to be opened."""

    settings: CheckSettings
    tokenizer: Tokenizer
    held_out: HeldOut | None

    def find_sound_rows(self, records: Records, source: Source) -> SoundRows | None:
        """Find the sound rows of a block, if it has any."""
        if not self._can_judge(source):
            return None
        positions, rows = _take_plain_rows(records, source.options.text_field)
        if not rows:
            return None
        paths = _resolve_paths(rows, source)
        seconds = np.array([row.duration for row in rows])
        texts = [row.text for row in rows]
        traits = find_traits(texts)
        spelling = self.settings.spelling
        # Spelling also drops the characters outside the labels, but such a row is doubted.
        tokens = list(map(spelling.normalize, texts)) if spelling else self.tokenizer.split(texts)
        counts = np.fromiter(map(len, tokens), np.int32, len(tokens))

        is_sound = np.ones(len(rows), bool)
        for doubts in (
            *_doubt_fields(rows, paths, source),
            *source.options.duration_filters(seconds).values(),
            *self._doubt_token_limit(texts, counts, source),
            *_doubt_invisibles(texts, traits),
            *self._doubt_texts(texts, tokens),
            *self._doubt_lengths(seconds, tokens),
        ):
            is_sound &= np.logical_not(doubts)
        if self.held_out:
            is_sound &= np.logical_not(list(map(self.held_out.may_have, paths, texts)))
        if not is_sound.any():
            return None

        select = _make_selector(is_sound)
        rows, positions = select(rows), positions[is_sound]
        if len(positions) < len(records):
            records = [records[position] for position in positions.tolist()]
        return SoundRows(
            source=source,
            positions=positions,
            lines=[line for line, _ in records],
            ids=_list_ids(rows),
            paths=select(paths),
            offsets=[row.offset or 0.0 for row in rows],
            seconds=seconds[is_sound],
            texts=select(texts),
            tokens=counts[is_sound],
            traits=traits[is_sound],
            languages=list_languages([row for _, row in records], source),
        )

    def _can_judge(self, source: Source) -> bool:
        """Tell whether the fields of `_PlainRow`, as they are written, are all that matters."""
        text_field = source.options.text_field
        return not (
            self.tokenizer.rules
            or self.settings.prompt_format
            or source.format.is_keyed_by_id
            or text_field in _PLAIN_KEYS - {"text"}
            or not source.tags.keys().isdisjoint({text_field, *_PLAIN_KEYS})
        )

    def _doubt_token_limit(
        self, texts: list[str], counts: NDArray[np.int32], source: Source
    ) -> Doubts:
        """Doubt the rows that `max_tokens` removes. It counts a text as written, not as spelled."""
        if most := source.options.max_tokens:
            if self.settings.spelling:
                counts = np.array(list(map(len, self.tokenizer.split(texts))))
            yield counts > most

    def _doubt_texts(self, texts: list[str], tokens: Sequence[Sequence[object]]) -> Doubts:
        """Doubt the rows in which `check_text` may find something other than a control code."""
        labels, spelling = self.settings.labels, self.settings.spelling
        if not all(texts) or any(map(str.isspace, texts)):
            yield [not text or text.isspace() for text in texts]
        if labels is not None:
            spelled = list(map(spelling.normalize, texts)) if spelling else texts
            yield from _doubt_characters(spelled, labels.__contains__)
        if unknown_ids := self.tokenizer.unknown_ids:
            yield [not unknown_ids.isdisjoint(each) for each in tokens]

    def _doubt_lengths(
        self, seconds: NDArray[np.float64], tokens: Sequence[Sequence[object]]
    ) -> Doubts:
        """Doubt the rows in which `check_length` finds something."""

        def is_faulty(row_seconds: float, row_tokens: Sequence[object]) -> bool:
            return any(check_length(row_seconds, row_tokens, self.settings))

        # Without an alignment, only a length beyond some bound is a fault.
        extremes = float(seconds.min()), float(seconds.max())
        longest = max(tokens, key=len) if self.settings.most_tokens else ()
        if self.settings.checks_alignment or any(is_faulty(each, longest) for each in extremes):
            yield list(map(is_faulty, seconds.tolist(), tokens))


def _take_plain_rows(
    records: Records, text_field: str
) -> tuple[NDArray[np.int64], list[_PlainRow]]:
    """Give the plain rows among some records, after their positions."""
    row_type, written = rename_text_field(_PlainRow, text_field), [row for _, row in records]
    try:
        return np.arange(len(records)), msgspec.convert(written, list[row_type])  # type: ignore[valid-type]
    except msgspec.ValidationError:
        pass
    positions, rows = [], []
    for position, row in enumerate(written):
        if type(row) is dict and "audio_filepath" in row:  # A cut is spared the exception.
            try:
                rows.append(msgspec.convert(row, row_type))
            except msgspec.ValidationError:
                continue
            positions.append(position)
    return np.array(positions, np.int64), rows


def _resolve_paths(rows: list[_PlainRow], source: Source) -> list[str]:
    """Resolve each row's path. One that is doubtful gives an empty string."""
    paths = []
    for row in rows:
        written = row.audio_filepath
        try:
            paths.append(
                "" if "\0" in written or "\\" in written else resolve_path(written, source)
            )
        except RowError:
            paths.append("")
    return paths


def _doubt_fields(rows: list[_PlainRow], paths: list[str], source: Source) -> Doubts:
    """Doubt the plain rows in which `check_audio` or `check_nemo_rules` may find something."""
    if not all(paths):
        yield [not path for path in paths]
    if any(map(attrgetter("offset"), rows)):
        yield [bool(row.offset and (row.sampling_rate or row.sample_rate)) for row in rows]
    if source.shards is not None:
        yield [SUB_SUFFIX.search(row.audio_filepath) is not None for row in rows]
        if source.shard is None:
            yield [get_stated_shard({"shard_id": row.shard_id}) is None for row in rows]


def _doubt_characters(texts: list[str], is_allowed: Callable[[str], bool]) -> Doubts:
    """Doubt the texts that have a character that is not allowed."""
    # Deleting bytes is far quicker than making a set, and leaves little of most texts.
    allowed_ascii = bytes(code for code in range(128) if is_allowed(chr(code)))
    rest = "".join(texts).encode().translate(None, allowed_ascii).decode()
    if refused := {character for character in set(rest) if not is_allowed(character)}:
        yield [not refused.isdisjoint(text) for text in texts]


def _doubt_invisibles(texts: list[str], traits: Traits) -> Doubts:
    """Doubt the texts that have a control code."""
    is_doubted = traits & INVISIBLES != 0
    for row in np.flatnonzero(is_doubted).tolist():
        is_doubted[row] = bool(find_control_codes(texts[row]))
    yield is_doubted


def _list_ids(rows: list[_PlainRow]) -> list[str]:
    paths = [row.audio_filepath for row in rows if row.id is None and row.offset is None]
    if len(paths) == len(rows):
        return list_file_stems(paths)
    return [
        derived_id(row.audio_filepath, row.offset, row.duration)
        if row.id is None or row.id == ""
        else str(row.id)
        for row in rows
    ]


def _make_selector(is_kept: NDArray[np.bool_]) -> Callable[[list[Any]], list[Any]]:
    """Make a function that keeps these items of a list."""
    if is_kept.all():
        return lambda items: items
    flags = is_kept.tolist()
    return lambda items: list(compress(items, flags))
