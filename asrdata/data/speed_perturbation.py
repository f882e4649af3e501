"""Copies of rows at 0.9 and 1.1 times their speed, as Lhotse's `perturb_speed` makes them."""

import math

import msgspec

from asrdata.audio.samples import to_samples
from asrdata.data import lhotse_objects
from asrdata.data.clips import Clip
from asrdata.data.cut_fields import AS_WRITTEN, list_plain_cuts, measure_cut
from asrdata.data.formats.cuts import make_original_cut
from asrdata.data.ledger import Problem, excerpt
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import RowError, UsageError

SPEEDS = (1.0, 0.9, 1.1)

# Custom fields that hold only at the original speed.
_STALE_FIELDS = (AS_WRITTEN, "id", "offset", "feature_file", "num_frames")


class PerturbedUtterance(Utterance, frozen=True, gc=False, kw_only=True):
    """A copy of an utterance that is to be played at another speed. Its cut needs the audio."""

    original: Utterance
    speed: float

    def problem(self, kind: str, message: str) -> Problem:
        return super().problem(kind, f"at {self.speed} times its speed, {message}")


def copy_at_speed(utterance: Utterance, speed: float) -> Utterance:
    """Make the copy of an utterance for one of `SPEEDS`. At 1, that is the utterance itself."""
    if utterance.id.endswith(tuple(map(_make_suffix, SPEEDS[1:]))):
        raise UsageError(
            f"{utterance.source.path}:{utterance.line}: {excerpt(utterance.id)} is perturbed "
            "already, and its copies would take each other's ids. Leave out --perturb-speed."
        )
    if speed == 1:
        return utterance
    fields = msgspec.structs.asdict(utterance)
    fields.update(id=utterance.id + _make_suffix(speed), duration=utterance.duration / speed)
    return PerturbedUtterance(**fields, original=utterance, speed=speed)


def perturb_clip(clip: Clip, speed: float) -> Clip:
    """Make the clip of a cut that Lhotse plays at this speed each time it loads it."""
    cut = _perturb_cut(make_original_cut(clip), speed)
    seconds = measure_cut(cut)
    utterance = msgspec.structs.replace(
        clip.utterance,
        id=cut["id"],
        audio=(),
        offset=cut.get("start") or None,
        duration=seconds,
        row=cut,
        is_cut=True,
    )
    return Clip(utterance, seconds, cut=cut)


def _perturb_cut(cut: Row, speed: float) -> Row:
    if not all(part.get("recording") for part in list_plain_cuts(cut)):
        raise RowError("missing_audio", "the cut has features but no audio")
    supervisions = cut.get("supervisions") or []
    if "recording" not in cut or any(supervision.get("alignment") for supervision in supervisions):
        return lhotse_objects.perturb_speed(cut, speed)
    recording, suffix = cut["recording"], _make_suffix(speed)
    rate = recording["sampling_rate"]

    def perturb_span(part: Row) -> Row:
        start, duration = (
            _perturb_samples(to_samples(part.get(key, 0), rate), speed) / rate
            for key in ("start", "duration")
        )
        return {**part, "id": part["id"] + suffix, "start": start, "duration": duration}

    perturbed = perturb_span(cut)
    perturbed.pop("features", None)
    perturbed["supervisions"] = [
        {**perturb_span(supervision), "recording_id": supervision["recording_id"] + suffix}
        for supervision in supervisions
    ]
    samples = _perturb_samples(recording["num_samples"], speed)
    transform = {"name": "Speed", "kwargs": {"factor": speed}}
    perturbed["recording"] = {
        **recording,
        "id": recording["id"] + suffix,
        "num_samples": samples,
        "duration": samples / rate,
        "transforms": [*(recording.get("transforms") or ()), transform],
    }
    custom = perturbed.pop("custom", None) or {}
    if kept := {key: value for key, value in custom.items() if key not in _STALE_FIELDS}:
        perturbed["custom"] = kept
    return perturbed


def _perturb_samples(samples: int, speed: float) -> int:
    """Count the samples at another speed. Like Lhotse, round a half down when slowing down."""
    exact = round(samples / speed, 8)
    return math.floor(exact + 0.5) if speed >= 1 else math.ceil(exact - 0.5)


def _make_suffix(speed: float) -> str:
    return f"_sp{speed}"
