"""What Lhotse's `K2SpeechRecognitionDataset` requires of a cut's JSON. No file is opened.

The rules are those of Lhotse 1.33. Stating them here gives each failure its cause, and spares
ordinary cuts the seconds that importing Lhotse takes. Any other cut is also shown to Lhotse.
"""

import logging
from collections.abc import Iterator
from typing import Any

from asrdata.data import lhotse_objects
from asrdata.data.clips import OVERRUN_SECONDS
from asrdata.data.cut_fields import MALFORMED_ERRORS, describe_malformed_cut, list_supervisions
from asrdata.data.ledger import excerpt
from asrdata.data.problem_kinds import is_error
from asrdata.data.utterance import Row, Utterance
from asrdata.diagnostics.check.cut_schema import (
    Channels,
    Features,
    PlainCut,
    Recording,
    is_ordinary,
    read_plain_cut,
)
from asrdata.diagnostics.check.nemo_rules import Finding
from asrdata.errors import RowError

_OVERHANG_SECONDS = 2e-3  # The dataset lets a supervision reach so far beyond its cut.
_MONO_TYPES = ("MonoCut", "Cut")
_SOURCE_TYPES = ("file", "command", "url", "memory", "shar", "shar_ptr")


def is_lhotse_cut(utterance: Utterance) -> bool:
    """Tell whether a row was written as a cut. A Kaldi directory's rows only pass for cuts."""
    return utterance.is_cut and not utterance.source.format.has_archived_features


def check_cut_rules(utterance: Utterance) -> list[Finding]:
    """List what is wrong with a cut as it is written. A malformed one raises a `RowError`."""
    cut = utterance.row
    findings: list[Finding] = []
    needs_lhotse = cut["type"] in ("MixedCut", "PaddingCut")
    try:
        for part, cut_type in _list_plain_parts(cut, cut["type"]):
            fields = read_plain_cut(part)
            findings += _check_plain_cut(fields, cut_type)
            needs_lhotse = needs_lhotse or not is_ordinary(part, fields)
        if cut["type"] == "MixedCut" and len(set(_list_sample_rates(cut))) > 1:
            findings.append(("bad_value", "the tracks of the mix differ in their sample rate"))
        findings += _check_supervised_spans(list_supervisions(cut), utterance.duration)
    except MALFORMED_ERRORS as error:
        raise describe_malformed_cut(error) from error
    if needs_lhotse:
        loaded = lhotse_objects.to_object(cut)
        if not any(is_error(kind) for kind, _ in findings):
            _validate_with_lhotse(loaded)
    return findings


def find_absent_texts(utterance: Utterance) -> Iterator[Finding]:
    """Find the supervisions whose text is None. An empty text is one that can be trained on."""
    for supervision in list_supervisions(utterance.row):
        if supervision.get("text") is None:
            name = excerpt(supervision["id"])
            yield (
                "missing_field",
                f"the supervision {name} has the text None, which stops training",
            )


def _list_plain_parts(cut: Row, cut_type: str) -> Iterator[tuple[Row, str]]:
    """Yield a cut, or all the tracks of a mix but its padding, each with its type."""
    if cut_type == "MixedCut":
        for track in cut["tracks"]:
            yield from _list_plain_parts(track["cut"], track["type"])
    elif cut_type != "PaddingCut":
        yield cut, cut_type


def _list_sample_rates(cut: Row) -> Iterator[float]:
    """Yield the rate that Lhotse gives each track of a mix, its padding included."""
    if "tracks" in cut:
        for track in cut["tracks"]:
            yield from _list_sample_rates(track["cut"])
    elif rate := (cut.get("features") or cut.get("recording") or cut).get("sampling_rate"):
        yield rate


def _check_plain_cut(cut: PlainCut, cut_type: str) -> Iterator[Finding]:
    if cut.recording:
        yield from _check_recording(cut, cut.recording)
    if cut.features:
        yield from _check_features(cut, cut.features)
    if not (cut.recording or cut.features):
        yield "missing_field", "the cut has neither a recording nor features"
    elif cut_type in _MONO_TYPES:
        yield from _check_mono_supervisions(cut)


def _check_recording(cut: PlainCut, recording: Recording) -> Iterator[Finding]:
    if recording.sampling_rate <= 0 or recording.duration <= 0:
        yield "bad_value", "the recording's sampling_rate and duration must be above 0"
        return
    seconds = recording.num_samples / recording.sampling_rate
    if abs(seconds - recording.duration) > OVERRUN_SECONDS:
        yield (
            "bad_value",
            f"the recording states {recording.duration:g} s, but its num_samples are {seconds:g} s",
        )
    for source in recording.sources:
        if source.type not in _SOURCE_TYPES:
            yield "bad_value", f"Lhotse has no audio source of the type {excerpt(source.type)}"
    channels = recording.list_channels()
    if recording.channel_ids is not None:
        channels = [channel for channel in channels if channel in recording.channel_ids]
    if not _as_set(cut.channel) <= set(channels):
        yield "bad_value", f"the cut has channel {cut.channel}, and its recording only {channels}"


def _check_features(cut: PlainCut, features: Features) -> Iterator[Finding]:
    for name in "num_frames", "num_features", "frame_shift", "sampling_rate", "duration":
        if not getattr(features, name) > 0:
            yield "bad_features", f"the {name} of the features must be above 0"
            return
    if features.start < 0:
        yield "bad_features", f"the features start at {features.start:g} s"
    if features.channels != cut.channel:
        yield (
            "bad_features",
            f"the cut has channel {cut.channel}, and its features {features.channels}",
        )
    hop = round(features.frame_shift * features.sampling_rate, 12)
    if not hop.is_integer():
        yield "bad_features", f"the frame_shift of the features is {hop:g} samples, not whole ones"
        return
    frames = (round(features.duration * features.sampling_rate) + int(hop) // 2) // int(hop)
    if frames != features.num_frames:
        yield (
            "bad_features",
            f"the features state {features.num_frames:,} frames, but Lhotse requires {frames:,} "
            f"for {features.duration:g} s",
        )


def _check_mono_supervisions(cut: PlainCut) -> Iterator[Finding]:
    """Lhotse holds supervisions against their cut in this way only if it has one channel."""
    recording_id = cut.recording.id if cut.recording else cut.features and cut.features.recording_id
    for supervision in cut.supervisions:
        name = f"the supervision {excerpt(supervision.id)}"
        if not supervision.duration > 0:
            yield "bad_supervision", f"{name} lasts {supervision.duration:g} s"
        if recording_id is None:  # `drop_recordings` leaves most cuts so.
            yield (
                "bad_supervision",
                f"{name} is of the recording {excerpt(supervision.recording_id)}, which a cut "
                "without its recording must state as the recording_id of its features",
            )
        elif supervision.recording_id != recording_id:
            yield (
                "bad_supervision",
                f"{name} is of the recording {excerpt(supervision.recording_id)}, "
                f"and the cut of {excerpt(recording_id)}",
            )
        if _as_set(supervision.channel) != _as_set(cut.channel):
            yield (
                "bad_supervision",
                f"{name} has channel {supervision.channel}, and the cut {cut.channel}",
            )


def _check_supervised_spans(supervisions: list[Row], seconds: float) -> Iterator[Finding]:
    for supervision in supervisions:
        start = supervision["start"]
        end = round(start + supervision["duration"], 8)
        if not (start >= -_OVERHANG_SECONDS and end <= seconds + _OVERHANG_SECONDS):
            yield (
                "supervision_outside_cut",
                f"the supervision {excerpt(supervision['id'])} runs from {start:g} to {end:g} s "
                f"in a cut of {seconds:g} s",
            )
    if len(supervisions) > 1:
        yield (
            "several_supervisions",
            f"the cut has {len(supervisions)} supervisions, so a batch has more texts than inputs",
        )
        for supervision in supervisions:
            if supervision.get("text") is None:
                yield "empty_text", f"the supervision {excerpt(supervision['id'])} has no text"


def _validate_with_lhotse(loaded: Any) -> None:
    from lhotse.qa import validate

    logging_level = logging.root.manager.disable
    logging.disable(logging.WARNING)  # Lhotse would log its doubts about custom arrays.
    try:
        validate(loaded)
    except (*MALFORMED_ERRORS, AssertionError, ZeroDivisionError) as error:
        raise RowError("bad_value", f"Lhotse refuses the cut: {error}") from error
    finally:
        logging.disable(logging_level)


def _as_set(channels: Channels) -> set[int]:
    return set(channels) if isinstance(channels, list) else {channels}
