"""The few jobs on cuts that need Lhotse itself. It is imported only when one comes up."""

import json
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from asrdata.audio.location import read_into_memory
from asrdata.audio.samples import Samples
from asrdata.data.cut_fields import (
    MALFORMED_ERRORS,
    check_supervision_is_inside,
    describe_malformed_cut,
    find_stored_parts,
    list_plain_cuts,
)
from asrdata.data.paths import is_url, locate_audio
from asrdata.data.utterance import Row, Source
from asrdata.errors import RowError

# The last three are a PaddingCut's.
_FEATURE_KEYS = ("features", "num_frames", "num_features", "frame_shift")


def to_object(cut: Row) -> Any:
    """Build the Lhotse cut that this JSON would give if it were read from a file."""
    return _deserialize(_copy_json(cut))


def _deserialize(cut: Row) -> Any:
    from lhotse.cut.set import deserialize_cut

    from asrdata.data.shar_arrays import read_arrays_by_offset

    try:
        built = deserialize_cut(cut)
        read_arrays_by_offset(built)
    except (*MALFORMED_ERRORS, AssertionError) as error:
        raise describe_malformed_cut(error) from error
    return built


def _copy_json(cut: Row) -> Any:
    """Copy a cut deeply, since Lhotse takes its argument apart."""
    encoded = msgspec.json.encode(cut)
    try:
        return msgspec.json.decode(encoded)
    except msgspec.DecodeError:  # It holds a NaN.
        return json.loads(encoded)


def has_audio(cut: Row | None) -> bool:
    return cut is not None and bool(to_object(cut).has_recording)


def load_audio(cut: Row, source: Source) -> tuple[Samples, int]:
    """Let Lhotse load a cut's samples, and return them with their rate."""
    loaded = _deserialize(_download_audio(cut, source))
    if not loaded.has_recording:
        raise RowError("missing_audio", "the cut has features but no audio")
    try:
        return np.asarray(loaded.load_audio(), np.float32), loaded.sampling_rate
    except Exception as error:  # Lhotse lets through whatever its back ends raise.
        cause = str(error).strip().partition("\n")[0]
        raise RowError("undecodable_audio", f"Lhotse cannot load the cut: {cause}") from error


def _download_audio(cut: Row, source: Source) -> Row:
    """Copy a cut with its remote audio in memory. Lhotse would open any URL, and without retries.

    A recording's transforms may have audio too, such as the impulse response of a room.
    """
    copied: Row = _copy_json(cut)
    recordings = [part.get("recording") for part in list_plain_cuts(copied)]
    for entry in find_stored_parts(recordings):
        if entry.get("type") != "command" and is_url(entry.get("source")):
            file = read_into_memory(locate_audio(entry["source"], source))
            entry.update(type="memory", source=file.content)
    return copied


def mix_features(cut: Row) -> NDArray[np.floating[Any]]:
    """Let Lhotse load the stored features of a mix's tracks, and mix them."""
    mix = to_object(cut)
    try:
        return np.asarray(mix.load_features())
    except Exception as error:  # The features' extractor does the mixing, and may be anyone's.
        cause = str(error).strip().partition("\n")[0]
        message = f"Lhotse cannot mix the stored features: {type(error).__name__}: {cause}"
        raise RowError("bad_features", message) from error


def trim_mix(cut: Row) -> list[Row]:
    """Let Lhotse make one cut of each supervision of a mix."""
    for part in list_plain_cuts(cut):
        for supervision in part.get("supervisions") or []:
            check_supervision_is_inside(supervision, part)
    try:
        objects = to_object(cut).trim_to_supervisions(keep_overlapping=False)
    except AssertionError as error:
        raise RowError("bad_supervision", f"Lhotse cannot trim the mix: {error}") from error
    cuts = [trimmed.to_dict() for trimmed in objects]
    for trimmed in cuts:
        # Lhotse names the tracks at random, and a source must give the same rows on every reading.
        for number, track in enumerate(trimmed.get("tracks", ())):
            track["cut"]["id"] = f"{trimmed['id']}-{number}"
    return cuts


def perturb_speed(cut: Row, speed: float) -> Row:
    """Let Lhotse make a cut that is played at another speed. It has no stored features."""
    perturbed: Row = to_object(_drop_features(cut)).perturb_speed(speed).to_dict()
    return perturbed


def _drop_features(cut: Row) -> Row:
    """Drop them ourselves, since Lhotse would log a warning for every cut."""
    if "tracks" in cut:
        tracks = [{**track, "cut": _drop_features(track["cut"])} for track in cut["tracks"]]
        return {**cut, "tracks": tracks}
    return {key: value for key, value in cut.items() if key not in _FEATURE_KEYS}


def convert_on_load(cut: Row, sample_rate: int | None, channel: int | str | None) -> Row:
    """Make a cut that Lhotse resamples, or reduces to one channel, each time it loads it."""
    from lhotse.cut import MixedCut, MixTrack, MultiCut

    result = to_object(cut)
    if not result.has_recording:
        return cut
    if sample_rate and result.sampling_rate != sample_rate:
        result = result.resample(sample_rate)
    if channel is not None and result.num_channels > 1:
        if not isinstance(result, MultiCut):
            raise RowError("not_convertible", "a mix of multi-channel cuts cannot be made mono")
        monos = result.to_mono()
        if isinstance(channel, int):
            result = monos[channel]
        else:  # A mixed cut adds up its tracks, so each is turned down first.
            tracks = [mono.perturb_volume(1 / len(monos), affix_id=False) for mono in monos]
            for track in tracks[1:]:
                track.supervisions, track.custom = [], None
            result = MixedCut(cut["id"], [MixTrack(track) for track in tracks])
    return {**result.to_dict(), "id": cut["id"]}
