"""The quick path: a block of ordinary JSON lines, decoded straight into the fields we need.

Each struct admits only rows that the careful path would take as they are. If one line of a block
does not fit, the whole block is left to that path. tests/data/test_table.py holds the two together.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Annotated, Any, Literal, TypedDict

import msgspec
import numpy as np
from msgspec import UNSET, Meta, Struct, UnsetType
from numpy.typing import NDArray

from asrdata.data.formats.json_lines import decode_lines
from asrdata.data.groups import get_group, get_tagged_group, list_group_keys
from asrdata.data.ids import JoinedIds, derived_id, join_file_stems, join_ids
from asrdata.data.row_fields import MAX_SECONDS, get_stated_rate
from asrdata.data.row_structs import Absent, Duration, RequiredFields, Time, rename_text_field
from asrdata.data.table.attributes import (
    Attributes,
    Column,
    choose_labels,
    list_attribute_keys,
    share_among_supervisions,
)
from asrdata.data.table.columns import NO_SHARD
from asrdata.data.table.quirks import (
    OFFSET_QUIRK,
    SHARED_MEMBER_QUIRK,
    has_quirky_tags,
    share_members,
)
from asrdata.data.transcripts import Transcript
from asrdata.data.utterance import Source
from asrdata.limits import LIMITS

_MAX_DEPTH = int(LIMITS["the depth of a row"].largest)
_LONG_LINE = 4300  # bytes: enough for an integer that Python refuses to read

_SignedTime = Annotated[float, Meta(ge=-MAX_SECONDS, le=MAX_SECONDS)]
_Rate = Annotated[float, Meta(le=LIMITS["a sample rate in a row"].largest)]
_Shard = Annotated[int, Meta(ge=0, le=int(LIMITS["shard_id"].largest))]
_SPEED = LIMITS["a speed in a cut"]


@dataclass
class DecodedRows:
    """What some usable rows state, as columns."""

    ids: JoinedIds
    seconds: NDArray[np.float64]
    texts: list[str]
    spans: list[list[float]] | None = None  # the supervisions' durations, if they tell anything
    shards: list[int] | None = None
    transcripts: list[Transcript] | None = None  # only for a tokenizer that goes by their fields
    statuses: list[str | None] | None = None
    scores: dict[str, NDArray[np.float64]] = field(default_factory=dict)
    alt_texts: list[tuple[int, Transcript]] = field(default_factory=list)  # each after its row
    groups: list[str | None] | None = None  # only if the rows are grouped by a tag or field
    alt_groups: list[str | None] | None = None
    nemo_quirks: frozenset[str] = frozenset()
    attributes: Attributes | None = None  # only for a description


class _BareRow(RequiredFields, forbid_unknown_fields=True):
    """A NeMo row with no other fields. Since none is skipped, the decoder checks every byte."""

    shard_id: _Shard = NO_SHARD


class _PlainNemoRow(RequiredFields):
    """A NeMo row whose id is its file's stem, and whose other fields change nothing."""

    shard_id: _Shard = NO_SHARD
    id: None = None
    offset: None = None
    skipme: Literal["", 0] | None = msgspec.field(default=None, name="_skipme")
    validation_status: Literal["pass"] | UnsetType = UNSET
    alt_text: None = None
    token_labels: None = None
    input_ids: None = None


class _NemoRow(RequiredFields):
    shard_id: _Shard = NO_SHARD
    id: str | int | None = None
    offset: Time | None = None
    skipme: str | int | bool | None = msgspec.field(default=None, name="_skipme")
    validation_status: str | UnsetType = UNSET
    alt_text: None = None
    token_labels: None = None
    input_ids: None = None
    sampling_rate: float | None = None
    sample_rate: float | None = None


class _SupervisionCustom(Struct, gc=False):
    cer: Absent = 0
    context_speaker_similarity: Absent = 0


class _Supervision(Struct, gc=False):
    duration: Time
    start: _SignedTime = 0.0
    text: str | None = None
    custom: _SupervisionCustom | None = None


class _NamedSupervision(_Supervision):
    speaker: Any = None
    language: Any = None


class _Factor(Struct, gc=False):
    factor: Annotated[float, Meta(ge=_SPEED.smallest, le=_SPEED.largest)]


class _Rates(Struct, gc=False):
    source_sampling_rate: _Rate
    target_sampling_rate: _Rate


class _Speed(Struct, tag_field="name", tag="Speed", gc=False):
    kwargs: _Factor


class _Tempo(_Speed, tag="Tempo"):
    pass


class _Resample(Struct, tag_field="name", tag="Resample", gc=False):
    kwargs: _Rates


class _Volume(Struct, tag_field="name", tag="Volume", gc=False):
    pass


class _Recording(Struct, gc=False):
    duration: Time
    sampling_rate: _Rate
    transforms: list[_Speed | _Tempo | _Resample | _Volume] | None = None
    start: Absent = 0


class _Custom(Struct, gc=False):
    skipme: Literal["", 0] | None = msgspec.field(default=None, name="_skipme")
    validation_status: Absent = 0
    alt_text: None = None


class _Cut(Struct, gc=False):
    type: Literal["MonoCut", "MultiCut", "Cut"]
    id: str
    duration: Duration
    supervisions: list[_Supervision]
    start: Time = 0.0
    recording: _Recording | None = None
    custom: _Custom | None = None
    tracks: Absent = 0
    audio_filepath: Absent = 0
    sampling_rate: Absent = 0
    shard_id: Absent = 0


_NEMO_KEYS = frozenset(_NemoRow.__struct_encode_fields__)
_Decode = Callable[[bytes], list[Any]]
_Collect = Callable[[list[Any], Source], DecodedRows | None]


def decode_block(
    text: bytes,
    line_ends: NDArray[np.int64],
    source: Source,
    group_by: str | None = None,
    *,
    reads_attributes: bool = False,
) -> DecodedRows | None:
    """Decode lines that are all ordinary rows of one kind. Returns None for any other block."""
    text_field = source.options.text_field
    if text_field in _NEMO_KEYS - {"text"} or source.tags.keys() & _NEMO_KEYS:
        return None
    if has_quirky_tags(source):
        return None
    if reads_attributes and source.options.lang_field in {text_field, *_NEMO_KEYS}:
        return None
    attempts: list[tuple[type[Struct], _Collect]] = [
        (_BareRow, _collect_plain_rows),
        (_PlainNemoRow, _collect_plain_rows),
        (_NemoRow, _collect_nemo_rows),
    ]
    needs_fields = group_by and not get_tagged_group(group_by, source)
    # A channel picks among a cut's supervisions, and a cut's fields lie in several places.
    if not (isinstance(source.options.channel, int) or needs_fields):
        attempts.append((_Cut, _collect_cuts))
    keys = tuple(itertools.chain(*list_attribute_keys(source).values())) if reads_attributes else ()
    for row_type, collect in attempts:
        try:
            rows = _make_decoder(row_type, text_field, keys)(text)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
        if len(rows) != len(line_ends) or not _is_one_object_per_line(text, line_ends):
            return None
        if row_type is not _BareRow and not _are_skipped_fields_valid(text, line_ends):
            return None
        decoded = collect(rows, source)
        if decoded and reads_attributes:
            decoded.attributes = _collect_attributes(rows, row_type, source)
        return _add_groups(decoded, text, source, group_by) if decoded and group_by else decoded
    return None


def _collect_attributes(rows: list[Any], row_type: type[Struct], source: Source) -> Attributes:
    """Collect the attributes of rows that have the fields which `_add_attribute_fields` adds."""
    holders = [] if row_type is _BareRow else rows  # A bare row has no other field.
    own_columns = []
    if row_type is _Cut:
        holders = [cut.custom for cut in rows]
        own_columns = _collect_own_values(rows)
    first_holder = next((holder for holder in holders if holder is not None), None)

    def read_field(key: str) -> Column | None:
        if first_holder is None:
            return None
        name = first_holder.__struct_fields__[first_holder.__struct_encode_fields__.index(key)]
        if row_type is not _Cut:
            return list(map(attrgetter(name), holders))
        return [getattr(holder, name, None) for holder in holders]

    return choose_labels(source, len(rows), read_field, own_columns)


def _collect_own_values(cuts: list[Any]) -> list[Column]:
    """Collect the speaker, language, sample rate and number of channels of each cut."""
    spoken = [cut.supervisions for cut in cuts]
    if set(map(len, spoken)) == {1}:
        speakers = [only.speaker for (only,) in spoken]
        languages = [only.language for (only,) in spoken]
    else:
        spoken = [sorted(several, key=attrgetter("start")) for several in spoken]
        speakers, languages = (
            [share_among_supervisions(map(attrgetter(key, "duration"), own)) for own in spoken]
            for key in ("speaker", "language")
        )
    rates = [cut.recording and cut.recording.sampling_rate for cut in cuts]
    channels = [
        cut.recording and (len(cut.channel) if type(cut.channel) is list else 1) for cut in cuts
    ]
    return [speakers, languages, rates, channels]


def _add_groups(decoded: DecodedRows, text: bytes, source: Source, by: str) -> DecodedRows | None:
    if tagged := get_tagged_group(by, source):
        decoded.groups = [tagged] * len(decoded.texts)
        return decoded
    keys = list_group_keys(by, source)
    if not source.tags.keys().isdisjoint(keys):  # An empty tag hides what the row states.
        return None
    try:
        decoded.groups = [get_group(fields, keys) for fields in _make_field_decoder(keys)(text)]
    except msgspec.DecodeError:
        return None
    return decoded


@functools.cache
def _make_field_decoder(keys: tuple[str, ...]) -> _Decode:
    fields = TypedDict("fields", dict.fromkeys(keys, Any), total=False)  # type: ignore[misc]
    decode: _Decode = msgspec.json.Decoder(fields).decode_lines
    return decode


@functools.cache
def _make_decoder(
    row_type: type[Struct], text_field: str, attribute_keys: tuple[str, ...]
) -> _Decode:
    is_bare = row_type is _BareRow
    if row_type is not _Cut:
        row_type = rename_text_field(row_type, text_field)
    if attribute_keys and not is_bare:
        row_type = _add_attribute_fields(row_type, attribute_keys)
    decode: _Decode = msgspec.json.Decoder(row_type).decode_lines
    return decode


def _add_attribute_fields(row_type: type[Struct], keys: tuple[str, ...]) -> type[Struct]:
    """Make a row, or a cut, also keep what a description needs. It admits the same lines."""
    if row_type is not _Cut:
        return _add_fields(row_type, keys)
    fields: list[Any] = [
        ("supervisions", list[_NamedSupervision]),
        ("custom", _add_fields(_Custom, keys) | None, None),
        ("channel", Any, 0),
    ]
    return msgspec.defstruct(row_type.__name__, fields, bases=(row_type,))


def _add_fields(base: type[Struct], keys: tuple[str, ...]) -> type[Struct]:
    """Add fields that take any value. A key need not be a name that Python allows."""
    new_keys = [key for key in dict.fromkeys(keys) if key not in base.__struct_encode_fields__]
    fields = [
        (f"field_{number}", Any, msgspec.field(default=None, name=key))
        for number, key in enumerate(new_keys)
    ]
    return msgspec.defstruct(base.__name__, fields, bases=(base,))


def _is_one_object_per_line(text: bytes, line_ends: NDArray[np.int64]) -> bool:
    """Check that no line is blank and no row spans lines, both of which msgspec would allow."""
    codes = np.frombuffer(text, np.uint8)
    starts = np.append(0, line_ends[:-1] + 1)
    if (line_ends - starts).min() < len("{}"):
        return False
    # No JSON value holds "}", a line break and "{" in a row.
    lasts = line_ends - 1 - (codes[line_ends - 1] == ord("\r"))
    return bool((codes[starts] == ord("{")).all() and (codes[lasts] == ord("}")).all())


def _are_skipped_fields_valid(text: bytes, line_ends: NDArray[np.int64]) -> bool:
    """Check what msgspec overlooks in the fields that it skips: UTF-8, depth and huge numbers."""
    if not text.isascii():
        try:
            text.decode()
        except UnicodeDecodeError:
            return False
    codes = np.frombuffer(text, np.uint8)
    starts = np.append(0, line_ends[:-1] + 1)
    is_suspect = line_ends - starts > _LONG_LINE
    if b"[" in text or np.count_nonzero(codes == ord("{")) >= len(starts) + _MAX_DEPTH:
        openers = np.flatnonzero(codes | 0x20 == ord("{"))  # "[" differs in that bit alone.
        is_suspect |= np.diff(np.searchsorted(openers, line_ends), prepend=0) > _MAX_DEPTH
    if not is_suspect.any():
        return True
    bounds = zip(starts[is_suspect].tolist(), line_ends[is_suspect].tolist(), strict=True)
    suspects = b"\n".join([text[start:end] for start, end in bounds])
    return all(type(row) is dict for _, row in decode_lines(1, suspects, lambda _: None))


def _collect_plain_rows(rows: list[_BareRow | _PlainNemoRow], source: Source) -> DecodedRows | None:
    ids = join_file_stems([row.audio_filepath for row in rows])
    return None if ids is None else _collect_lengths(rows, ids, source)


def _collect_nemo_rows(rows: list[_NemoRow], source: Source) -> DecodedRows | None:
    paths = [row.audio_filepath for row in rows]
    if "\0" in "".join(paths) or any(map(attrgetter("skipme"), rows)):
        return None
    ids = [
        derived_id(row.audio_filepath, row.offset, row.duration)
        if row.id is None or row.id == ""
        else str(row.id)
        for row in rows
    ]
    decoded = _collect_lengths(rows, join_ids(ids), source)
    rates = {row.sampling_rate or row.sample_rate for row in rows if row.offset}
    if not source.shards and any(get_stated_rate({"sample_rate": rate}) for rate in rates):
        decoded.nemo_quirks |= {OFFSET_QUIRK}
    return decoded


def _collect_lengths(
    rows: Sequence[_BareRow | _PlainNemoRow | _NemoRow], ids: JoinedIds, source: Source
) -> DecodedRows:
    seconds = np.fromiter([row.duration for row in rows], np.float64, len(rows))
    decoded = DecodedRows(ids, seconds, [row.text for row in rows])
    if source.shards is not None and source.shard is None:
        decoded.shards = [row.shard_id for row in rows]
    if source.shards is not None and share_members([row.audio_filepath for row in rows]):
        decoded.nemo_quirks |= {SHARED_MEMBER_QUIRK}
    if not isinstance(rows[0], _BareRow):
        statuses = list(map(attrgetter("validation_status"), rows))
        if statuses.count(UNSET) < len(rows):
            decoded.statuses = [None if status is UNSET else status for status in statuses]
    return decoded


def _collect_cuts(cuts: list[_Cut], _source: Source) -> DecodedRows:
    ids = join_ids([cut.id for cut in cuts])
    durations = [cut.duration for cut in cuts]
    seconds = np.fromiter(durations, np.float64, len(cuts))
    spoken = [cut.supervisions for cut in cuts]
    if set(map(len, spoken)) == {1}:
        texts = [only.text or "" for (only,) in spoken]
        if [only.duration for (only,) in spoken] == durations:
            return DecodedRows(ids, seconds, texts)
    else:
        spoken = [sorted(several, key=attrgetter("start")) for several in spoken]
        texts = [" ".join([s.text for s in several if s.text is not None]) for several in spoken]
    return DecodedRows(ids, seconds, texts, [[s.duration for s in several] for several in spoken])
