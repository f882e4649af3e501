"""What a Lhotse cut says, read from its JSON without importing Lhotse."""

from collections.abc import Iterator
from typing import Any

from asrdata.audio.samples import to_samples
from asrdata.data.formats.nemo import (
    MAX_RATE,
    MAX_SECONDS,
    MIN_DURATION,
    check_row_limit,
    is_skipped,
)
from asrdata.data.ledger import excerpt
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import RowError

CUT_TYPES = ("MonoCut", "MultiCut", "MixedCut", "PaddingCut", "Cut")
MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)


def cut_utterance(cut: Row, source: Source, line: int) -> Utterance:
    try:
        name, start, duration = cut["id"], cut.get("start", 0), cut_duration(cut)
        valid = type(name) is str and duration > 0 and start >= 0
        # Each test for the usual case comes first: this function sets the pace of every command.
        if not MIN_DURATION <= duration <= MAX_SECONDS:
            check_row_limit("a duration in a row", duration, "the cut's duration")
        if start > MAX_SECONDS or "recording" in cut or "tracks" in cut or "sampling_rate" in cut:
            _check_numbers(cut)
        text = None
        for supervision in supervisions(cut, source.options.channel):
            seconds = supervision["duration"]
            valid = valid and seconds >= 0
            if seconds > MAX_SECONDS or supervision.get("start"):
                _check_span(supervision, "a supervision")
            if (words := supervision.get("text")) is not None:
                valid = valid and type(words) is str
                text = words if text is None else f"{text} {words}"
        skipped = "custom" in cut and is_skipped(cut["custom"] or {})
    except MALFORMED as error:
        raise malformed(error) from error
    if not valid:
        raise RowError("bad_value", f"the cut {excerpt(name)} has a bad id, time or text")
    offset = float(start) or None
    return Utterance(name, (), offset, float(duration), text, cut, source, line, True, skipped)


def _check_numbers(cut: Row) -> None:
    """Refuse the times, rates and speeds with which loading the cut would fill memory."""
    _check_span(cut, "the cut")
    if "sampling_rate" in cut:  # A PaddingCut makes its own samples.
        _check_rate(cut["sampling_rate"], "the cut's sampling_rate")
    if "tracks" in cut:
        for track in cut["tracks"]:
            check_row_limit("a time in a row", track.get("offset", 0), "a track's offset")
            _check_numbers(track["cut"])
    if isinstance(recording := cut.get("recording"), dict):
        _check_span(recording, "the recording")
        _check_rate(recording.get("sampling_rate"), "the recording's sampling_rate")
        for transform in recording.get("transforms") or ():
            _check_transform(transform)


def _check_span(part: Row, owner: str) -> None:
    for key in ("start", "duration"):
        seconds = part.get(key)
        if isinstance(seconds, int | float) and abs(seconds) > MAX_SECONDS:
            check_row_limit("a time in a row", seconds, f"{owner}'s {key}")


def _check_rate(rate: Any, subject: str) -> None:
    if isinstance(rate, int | float) and rate > MAX_RATE:
        check_row_limit("a sample rate in a row", rate, subject)


def _check_transform(transform: Row) -> None:
    name, settings = transform.get("name"), transform.get("kwargs") or {}
    if name in ("Speed", "Tempo"):
        check_row_limit("a speed in a cut", settings["factor"], f"the factor of {name}")
    elif name == "Resample":
        for key in ("source_sampling_rate", "target_sampling_rate"):
            _check_rate(settings.get(key), f"the {key} of Resample")


def malformed(error: Exception) -> RowError:
    if isinstance(error, KeyError):
        return RowError("missing_field", f"the cut lacks the field {error}")
    return RowError("bad_value", f"the cut is malformed: {error}")


def cut_duration(cut: Row) -> Any:
    if "tracks" not in cut:
        return cut["duration"]
    ends = (track.get("offset", 0) + cut_duration(track["cut"]) for track in _audible(cut))
    return round(max(ends), 8)


def supervisions(cut: Row, channel: int | str | None = None) -> list[Row]:
    """In order of time, counted from the start of the cut. `channel` is the one being kept."""
    if "tracks" in cut:
        spoken = [
            {**supervision, "start": round(supervision["start"] + track.get("offset", 0), 8)}
            for track in _audible(cut)
            for supervision in supervisions(track["cut"])
        ]
    else:
        spoken = cut.get("supervisions") or []
    if (
        isinstance(channel, int)
        and isinstance(ids := cut.get("channel"), list)
        and channel < len(ids)
    ):
        spoken = [s for s in spoken if ids[channel] in _listed(s.get("channel", ids))]
    return sorted(spoken, key=lambda s: s.get("start", 0)) if len(spoken) > 1 else spoken


def _listed(channels: Any) -> list[Any]:
    return channels if isinstance(channels, list) else [channels]


def custom_fields(cut: Row) -> Row:
    if "tracks" not in cut:
        return cut.get("custom") or {}
    return next(filter(None, (custom_fields(track["cut"]) for track in _audible(cut))), {})


def stored_parts(node: Any) -> Iterator[Row]:
    """Every mapping at any depth that Lhotse would read data through: audio sources and arrays."""
    if isinstance(node, dict):
        if "storage_type" in node or ("source" in node and "type" in node):
            yield node
        for key, value in node.items():
            if key == "custom" and isinstance(value, dict):
                # What we escaped is only data to Lhotse.
                value = [field for field in value.values() if unescaped(field) is field]
            if isinstance(value, dict | list):
                yield from stored_parts(value)
    elif isinstance(node, list):
        for value in node:
            yield from stored_parts(value)


def recording_entry(name: str, sources: list[Row], sample_rate: int, seconds: float) -> Row:
    return {
        "id": name,
        "sources": sources,
        "sampling_rate": sample_rate,
        "num_samples": to_samples(seconds, sample_rate),
        "duration": seconds,
        "channel_ids": [channel for source in sources for channel in source["channels"]],
    }


def _audible(cut: Row) -> list[Row]:
    return [track for track in cut["tracks"] if not track.get("mute")] or cut["tracks"]


# Lhotse guesses the type of a mapping in `custom` from its keys: one with a "width" is loaded as
# an image, and fails. We wrap such values in a mapping with this one key.
LITERAL_KEY = "asrdata_literal"
_GUESSED_FROM = frozenset(("width", "shape", "array", "sources", LITERAL_KEY))


def escaped(value: Any) -> Any:
    if isinstance(value, dict) and not _GUESSED_FROM.isdisjoint(value):
        return {LITERAL_KEY: value}
    return value


def unescaped(value: Any) -> Any:
    is_wrapped = isinstance(value, dict) and value.keys() == {LITERAL_KEY}
    return value[LITERAL_KEY] if is_wrapped else value
