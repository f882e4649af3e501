"""The fields of a Lhotse cut, read from its JSON without importing Lhotse."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from asrdata.audio.samples import to_samples
from asrdata.data.ledger import excerpt
from asrdata.data.utterance import Row
from asrdata.errors import RowError

CUT_TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
MALFORMED_ERRORS = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)
_SLACK_SECONDS = 0.01  # Times are often rounded to two decimals, and no word is so short.


# In `custom`: the row's own path and duration, where the cut's differ, for an exact way back.
AS_WRITTEN = "asrdata_as_written"


# Lhotse guesses the type of a mapping in `custom` from its keys: one with a "width" is loaded as
# an image, and fails. We wrap such values in a mapping with this one key.
LITERAL_KEY = "asrdata_literal"
_GUESSED_FROM = frozenset(("width", "shape", "array", "sources", LITERAL_KEY))


_Positive = Annotated[float, msgspec.Meta(gt=0)]


class _AudioSource(msgspec.Struct):
    type: str
    channels: list[int]
    source: Annotated[str, msgspec.Meta(pattern=r"^[^\x00]*$")]


class _Recording(msgspec.Struct):
    id: str
    sources: Annotated[list[_AudioSource], msgspec.Meta(min_length=1)]
    sampling_rate: _Positive
    num_samples: int
    duration: _Positive


class _Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: float
    custom: dict[str, Any] | None = None


class _Track(msgspec.Struct):
    cut: "_Cut"


class _Cut(msgspec.Struct):
    channel: int | Annotated[list[int], msgspec.Meta(min_length=1)] = 0
    recording: _Recording | None = None
    supervisions: list[_Supervision] = []
    tracks: list[_Track] = []
    custom: dict[str, Any] | None = None


def check_cut(cut: Row) -> None:
    """Refuse a cut that lacks a part that we rely on, or has one of the wrong type."""
    try:
        msgspec.convert(cut, _Cut)
    except msgspec.ValidationError as error:
        raise RowError("bad_value", f"the cut is malformed: {error}") from error


def describe_malformed_cut(error: Exception) -> RowError:
    """Turn one of `MALFORMED_ERRORS`, raised while a cut was read, into a bad row."""
    if isinstance(error, KeyError):
        return RowError("missing_field", f"the cut lacks the field {error}")
    return RowError("bad_value", f"the cut is malformed: {error}")


def measure_cut(cut: Row) -> Any:
    """Return a cut's duration as Lhotse does: for a mix, the end of its last track."""
    if "tracks" not in cut:
        return cut["duration"]
    ends = (
        track.get("offset", 0) + measure_cut(track["cut"]) for track in _list_audible_tracks(cut)
    )
    return round(max(ends), 8)


def list_supervisions(cut: Row, channel: int | str | None = None) -> list[Row]:
    """List a cut's supervisions in order of time, counted from the start of the cut.

    With the index of a `channel`, those of other channels are left out.
    """
    if "tracks" in cut:
        supervisions = [
            {**supervision, "start": round(supervision["start"] + track.get("offset", 0), 8)}
            for track in _list_audible_tracks(cut)
            for supervision in list_supervisions(track["cut"])
        ]
    else:
        supervisions = cut.get("supervisions") or []
    if (
        isinstance(channel, int)
        and isinstance(ids := cut.get("channel"), list)
        and channel < len(ids)
    ):
        supervisions = [s for s in supervisions if ids[channel] in _as_list(s.get("channel", ids))]
    return (
        sorted(supervisions, key=lambda s: s.get("start", 0))
        if len(supervisions) > 1
        else supervisions
    )


def list_channels(part: Row) -> list[int]:
    """List the channels of a plain cut or of a supervision."""
    return _as_list(part.get("channel", 0))


def check_supervision_is_inside(supervision: Row, cut: Row) -> None:
    """Refuse a supervision that hangs out of its plain cut by more than rounding explains."""
    start, end = supervision["start"], supervision["start"] + supervision["duration"]
    if start < -_SLACK_SECONDS or end > cut["duration"] + _SLACK_SECONDS:
        raise RowError(
            "supervision_outside_cut",
            f"the supervision {excerpt(supervision['id'])} runs from {start:g} to {end:g} s, "
            f"outside audio that lasts {cut['duration']:g} s",
        )


def check_text_is_own(cut: Row) -> None:
    """Refuse a cut with text that is spoken partly outside it, or on another channel."""
    try:
        for part in list_plain_cuts(cut):
            for supervision in part.get("supervisions") or []:
                if supervision.get("text"):
                    check_supervision_is_inside(supervision, part)
                    _check_channel_is_shared(supervision, part)
    except MALFORMED_ERRORS as error:
        raise describe_malformed_cut(error) from error


def get_custom_fields(cut: Row) -> Row:
    """Get a cut's custom fields. A mix has those of its first track that has any."""
    if "tracks" not in cut:
        return cut.get("custom") or {}
    return next(
        filter(None, (get_custom_fields(track["cut"]) for track in _list_audible_tracks(cut))), {}
    )


def list_plain_cuts(cut: Row) -> Iterator[Row]:
    """Yield the cut itself, or the cuts of a mix's tracks. Padding is left out."""
    if "tracks" in cut:
        for track in _list_audible_tracks(cut):
            yield from list_plain_cuts(track["cut"])
    elif "feat_value" not in cut:
        yield cut


def has_stored_features(cut: Row) -> bool:
    """Tell whether a cut points at features. A mix does if its first track with sound does."""
    try:
        return bool(next(list_plain_cuts(cut), {}).get("features"))
    except MALFORMED_ERRORS:
        return False  # Whoever reads the cut says what is wrong with it.


def find_stored_parts(node: Any) -> Iterator[Row]:
    """Yield every mapping that Lhotse would read data through: audio sources and arrays."""
    if isinstance(node, dict):
        if "storage_type" in node or ("source" in node and "type" in node):
            yield node
        for key, value in node.items():
            if key == "custom" and isinstance(value, dict):
                # What we escaped is only data to Lhotse.
                value = [field for field in value.values() if unescape_value(field) is field]
            if isinstance(value, dict | list):
                yield from find_stored_parts(value)
    elif isinstance(node, list):
        for value in node:
            yield from find_stored_parts(value)


def make_recording(name: str, sources: list[Row], sample_rate: int, seconds: float) -> Row:
    """Make the JSON of Lhotse's `Recording`."""
    return {
        "id": name,
        "sources": sources,
        "sampling_rate": sample_rate,
        "num_samples": to_samples(seconds, sample_rate),
        "duration": seconds,
        "channel_ids": [channel for source in sources for channel in source["channels"]],
    }


def escape_value(value: Any) -> Any:
    """Wrap a custom value that Lhotse would mistake for an image, an array or a recording."""
    if isinstance(value, dict) and not _GUESSED_FROM.isdisjoint(value):
        return {LITERAL_KEY: value}
    return value


def unescape_value(value: Any) -> Any:
    """Undo `escape_value`."""
    is_wrapped = isinstance(value, dict) and value.keys() == {LITERAL_KEY}
    return value[LITERAL_KEY] if is_wrapped else value


def _check_channel_is_shared(supervision: Row, cut: Row) -> None:
    if "channel" in supervision and set(list_channels(supervision)).isdisjoint(list_channels(cut)):
        raise RowError(
            "bad_supervision",
            f"the supervision {excerpt(supervision['id'])} is on channel {supervision['channel']}, "
            f"and the cut on {cut.get('channel', 0)}",
        )


def _as_list(channels: Any) -> list[Any]:
    return channels if isinstance(channels, list) else [channels]


def _list_audible_tracks(cut: Row) -> list[Row]:
    return [track for track in cut["tracks"] if not track.get("mute")] or cut["tracks"]
