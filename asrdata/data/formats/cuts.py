"""Lhotse's cuts, read and written as plain JSON: Lhotse's own objects take ten times as long."""

import re
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from asrdata.audio.samples import to_samples
from asrdata.data import lhotse_objects
from asrdata.data.audio_paths import list_audio_paths, make_audio_source, relocate_cut
from asrdata.data.clips import ROUNDING_SECONDS, Clip, ReadInfo, check_channel, inspect_audio
from asrdata.data.cut_fields import (
    AS_WRITTEN,
    MALFORMED_ERRORS,
    describe_malformed_cut,
    find_stored_parts,
    list_supervisions,
    make_recording,
    measure_cut,
)
from asrdata.data.feature_storage import NUMPY_FILES
from asrdata.data.formats.cut_parts import collect_custom_fields, describe_voice, name_recording
from asrdata.data.formats.json_lines import JsonManifest, starts_like_json, write_manifest
from asrdata.data.formats.plain_cuts import make_plain_cuts
from asrdata.data.ledger import excerpt
from asrdata.data.row_fields import (
    MAX_RATE,
    MAX_SECONDS,
    MIN_DURATION,
    check_row_limit,
    get_stated_rate,
    is_skipped,
)
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Row, Source, Utterance
from asrdata.errors import Notice, RowError

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion

CUT_TYPE = re.compile(r'"type"\s*:\s*"(Mono|Multi|Mixed|Padding)Cut"')

_LHOTSE_NEEDS_JSONL = Notice(
    "name_not_jsonl",
    "Lhotse opens cuts only if their name ends in .jsonl or .jsonl.gz, so rename the "
    "output. For a NeMo manifest, give --to nemo.",
)


class CutManifest(JsonManifest):
    """JSON lines with one of Lhotse's cuts on each."""

    def recognize(self, path: str, head: str) -> bool:
        return starts_like_json(head) and CUT_TYPE.search(head) is not None

    def write(self, conversion: "Conversion") -> None:
        lines = conversion.encode_rows(_convert_clip, _convert_utterance, make_plain_cuts)
        write_manifest(conversion, lines)
        if not conversion.path.name.endswith((".jsonl", ".jsonl.gz")):
            conversion.warnings.append(_LHOTSE_NEEDS_JSONL)


# Reading


def parse_cut(cut: Row, source: Source, line: int) -> Utterance:
    """Read what a cut states. A bad one raises a `RowError`."""
    try:
        name, start, duration = cut["id"], cut.get("start", 0), measure_cut(cut)
        valid = type(name) is str and duration > 0 and start >= 0
        # Each test for the usual case comes first: this function sets the pace of every command.
        if not MIN_DURATION <= duration <= MAX_SECONDS:
            check_row_limit("a duration in a row", duration, "the cut's duration")
        if start > MAX_SECONDS or "recording" in cut or "tracks" in cut or "sampling_rate" in cut:
            _check_numbers(cut)
        text = None
        for supervision in list_supervisions(cut, source.options.channel):
            seconds = supervision["duration"]
            valid = valid and seconds >= 0
            if seconds > MAX_SECONDS or supervision.get("start"):
                _check_span(supervision, "a supervision")
            if (words := supervision.get("text")) is not None:
                valid = valid and type(words) is str
                text = words if text is None else f"{text} {words}"
        skipped = "custom" in cut and is_skipped(cut["custom"] or {})
    except MALFORMED_ERRORS as error:
        raise describe_malformed_cut(error) from error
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


# Writing


def _convert_clip(clip: Clip) -> Row:
    return _require_loadable_arrays(make_converted_cut(clip), clip.utterance)


def _convert_utterance(utterance: Utterance) -> Row:
    return _require_loadable_arrays(make_trusted_cut(utterance), utterance)


def _require_loadable_arrays(cut: Row, utterance: Utterance) -> Row:
    """Refuse a cut from Shar whose arrays plain Lhotse could not load. It can load lilcom's."""
    if utterance.source.format.keeps_audio_in_shards:
        for part in find_stored_parts(cut):
            kind, path = part.get("storage_type"), str(part.get("storage_path"))
            if kind == "shar" or (kind == NUMPY_FILES and path.endswith(".tar")):
                message = "the cut has arrays inside Shar, which only CutSet.from_shar can reach"
                raise RowError("not_convertible", message)
    return cut


def make_converted_cut(clip: Clip) -> Row:
    """Make a clip's cut, at the rate and with the channel that the source's options ask for."""
    cut = make_original_cut(clip)
    rate = clip.sample_rate if clip.files else None
    return _apply_audio_options(
        cut, clip.utterance, rate, len(clip.channels) if clip.files else None
    )


def make_stated_cut(utterance: Utterance, read_header: ReadInfo) -> tuple[Row, RowError | None]:
    """Make a cut of the duration that the row states, or of all the audio that it embeds.

    If the audio cannot be used, this returns the trusted cut and the reason.
    """
    try:
        clip = inspect_audio(utterance, read_header)
    except RowError as error:
        return make_trusted_cut(utterance), error
    duration = max(utterance.duration, clip.duration)
    return make_converted_cut(replace(clip, duration=duration)), None


def make_original_cut(clip: Clip) -> Row:
    """Make a clip's cut at the audio's own rate and with its own channels."""
    if clip.cut is not None:
        return _shorten_cut(clip.cut, clip) if clip.duration < clip.utterance.duration else clip.cut
    paths = [str(file) for file in clip.files]
    channels = [info.channels for info in clip.infos]
    return _build_cut(
        clip.utterance, paths, channels, clip.sample_rate, clip.file_seconds, clip.duration
    )


def make_trusted_cut(utterance: Utterance) -> Row:
    """Make the cut that a row describes, without opening its audio."""
    if utterance.is_cut:
        return _apply_audio_options(relocate_cut(utterance), utterance, None, None)
    options = utterance.source.options
    paths = list_audio_paths(utterance)
    rate = get_stated_rate(utterance.row) or options.sample_rate or ASSUMED_SAMPLE_RATE
    seconds = utterance.duration
    if utterance.offset is not None:
        # The file may go on. Lhotse reads it all if a cut is as long as its recording.
        seconds += utterance.offset + ROUNDING_SECONDS
    # sph2pipe picks a channel only from the two sides of a call.
    channels = [1] * len(paths) if utterance.channel is None else [max(2, utterance.channel + 1)]
    cut = _build_cut(utterance, paths, channels, rate, seconds, utterance.duration, shared=False)
    return _apply_audio_options(cut, utterance, rate, len(paths))


def _build_cut(
    utterance: Utterance,
    paths: list[str],
    file_channels: list[int],
    sample_rate: int,
    file_seconds: float,
    duration: float,
    shared: bool = True,
) -> Row:
    """Build the cut of a NeMo row.

    `shared` says that all segments of a file describe it alike, and so can share a recording id.
    """
    row, name = utterance.row, utterance.id
    channel: int | list[int] = 0
    if file_channels == [1]:
        sources = [make_audio_source(paths[0], [0])]
    else:
        sources, total = [], 0
        for path, count in zip(paths, file_channels, strict=True):
            sources.append(make_audio_source(path, list(range(total, total + count))))
            total += count
        channel = list(range(total))
    if utterance.channel is not None:
        channel = utterance.channel
        row = {key: value for key, value in row.items() if key != "channel"}
    recording_id = name_recording(paths) if shared and utterance.offset is not None else name
    supervision = {
        "id": name,
        "recording_id": recording_id,
        "start": 0.0,
        "duration": duration,
        "channel": channel,
        "text": utterance.text or "",
    }
    cut = {
        "id": name,
        "start": utterance.offset or 0.0,
        "duration": duration,
        "channel": channel,
        "supervisions": [supervision],
        "recording": make_recording(recording_id, sources, sample_rate, file_seconds),
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
    }
    if custom := collect_custom_fields(row):
        supervision.update(describe_voice(row, utterance.source.options.lang_field))
    as_written = {}
    if row.get("audio_filepath", paths[0]) != paths[0]:
        as_written["audio_filepath"] = row["audio_filepath"]
    stops_early = utterance.offset is None and file_seconds - duration > ROUNDING_SECONDS
    if utterance.duration and (duration != utterance.duration or stops_early):
        as_written["duration"] = utterance.duration
    if row.get("text") is not utterance.text and "text" in row:
        as_written["text"] = row["text"]
    if as_written:
        custom[AS_WRITTEN] = as_written
    if custom:
        cut["custom"] = custom
    return cut


def _shorten_cut(cut: Row, clip: Clip) -> Row:
    """Shorten a cut and its supervisions to the audio that the clip has."""
    supervisions = []
    for supervision in cut.get("supervisions") or []:
        room = clip.duration - supervision.get("start", 0)
        if room > 0:
            supervision = {**supervision, "duration": min(supervision["duration"], room)}
        supervisions.append(supervision)
    samples = to_samples(clip.file_seconds, clip.sample_rate)
    return {
        **cut,
        "duration": clip.duration,
        "recording": {**cut["recording"], "duration": clip.file_seconds, "num_samples": samples},
        "supervisions": supervisions,
    }


def _apply_audio_options(
    cut: Row, utterance: Utterance, rate: int | None, channels: int | None
) -> Row:
    """Resample a cut, or pick its channel. `rate` and `channels` are None if they are unknown."""
    options = utterance.source.options
    if isinstance(options.channel, int) and channels:
        check_channel(options.channel, channels)
    if options.sample_rate in (None, rate) and (options.channel is None or channels == 1):
        return cut
    return lhotse_objects.convert_on_load(cut, options.sample_rate, options.channel)
