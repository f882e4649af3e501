"""Lhotse's cut JSON, written directly: Lhotse's objects and writer take over ten times as long."""

import hashlib
from typing import Any

from msgspec.structs import replace

from asrdata.audio.samples import to_samples
from asrdata.data import lhotse_objects
from asrdata.data.audio_paths import audio_paths, relocated_cut, source_entry
from asrdata.data.clips import ROUNDING_SECONDS, Clip, ReadInfo, check_channel, inspect
from asrdata.data.formats.cuts import escaped, recording_entry, stored_parts
from asrdata.data.formats.nemo import as_text, language, stated_rate
from asrdata.data.ids import file_stem
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Row, Utterance
from asrdata.errors import RowError

# In `custom`: the row's own path and duration, where the cut's differ, for an exact way back.
AS_WRITTEN = "asrdata_as_written"
_IN_THE_CUT = ("audio_filepath", "duration", "text")


def cut_from_clip(clip: Clip) -> Row:
    """The cut, at the rate and with the channel that the source's options ask for."""
    cut = unadapted_cut(clip)
    if clip.utterance.source.format == "shar":
        _refuse_shar_arrays(cut)
    rate = clip.sample_rate if clip.files else None
    return _adapted(cut, clip.utterance, rate, len(clip.channels) if clip.files else None)


def stated_cut(utterance: Utterance, info_of: ReadInfo) -> tuple[Row, RowError | None]:
    """A cut of the stated duration. Where the audio fails us, a trusted cut and the reason."""
    try:
        clip = inspect(utterance, info_of)
    except RowError as error:
        return trusted_cut(utterance), error
    return cut_from_clip(replace(clip, duration=utterance.duration)), None


def unadapted_cut(clip: Clip) -> Row:
    if clip.cut is not None:
        return _shortened(clip.cut, clip) if clip.duration < clip.utterance.duration else clip.cut
    paths = [str(file) for file in clip.files]
    channels = [info.channels for info in clip.infos]
    return _cut(clip.utterance, paths, channels, clip.sample_rate, clip.file_seconds, clip.duration)


def trusted_cut(utterance: Utterance) -> Row:
    """The cut that the row describes, made without opening its audio."""
    if utterance.is_cut:
        return _adapted(relocated_cut(utterance), utterance, None, None)
    options = utterance.source.options
    paths = audio_paths(utterance)
    rate = stated_rate(utterance.row) or options.sample_rate or ASSUMED_SAMPLE_RATE
    seconds = utterance.duration
    if utterance.offset is not None:
        # The file may go on. Lhotse reads it all if a cut is as long as its recording.
        seconds += utterance.offset + ROUNDING_SECONDS
    # sph2pipe picks a channel only from the two sides of a call.
    channels = [1] * len(paths) if utterance.channel is None else [max(2, utterance.channel + 1)]
    cut = _cut(utterance, paths, channels, rate, seconds, utterance.duration, shared=False)
    return _adapted(cut, utterance, rate, len(paths))


def _cut(
    utterance: Utterance,
    paths: list[str],
    file_channels: list[int],
    sample_rate: int,
    file_seconds: float,
    duration: float,
    shared: bool = True,
) -> Row:
    """`shared` says that all segments of a file describe it alike, and so can share its id."""
    row, name = utterance.row, utterance.id
    channel: Any = 0
    if file_channels == [1]:
        sources = [source_entry(paths[0], [0])]
    else:
        sources, channel = [], []
        for path, count in zip(paths, file_channels, strict=True):
            sources.append(source_entry(path, list(range(len(channel), len(channel) + count))))
            channel += sources[-1]["channels"]
    if utterance.channel is not None:
        channel, row = utterance.channel, {k: v for k, v in row.items() if k != "channel"}
    recording_id = _recording_id(paths) if shared and utterance.offset is not None else name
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
        "recording": recording_entry(recording_id, sources, sample_rate, file_seconds),
        "type": "MultiCut" if isinstance(channel, list) else "MonoCut",
    }
    custom = {key: escaped(value) for key, value in row.items() if key not in _IN_THE_CUT}
    if custom:
        lang = language(row, utterance.source.options.lang_field)
        about = ("language", lang), ("speaker", row.get("speaker")), ("gender", row.get("gender"))
        supervision.update({key: text for key, value in about if (text := as_text(value))})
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


def _recording_id(paths: list[str]) -> str:
    digest = hashlib.blake2b("\0".join(paths).encode(errors="replace"), digest_size=4)
    return f"{file_stem(paths[0])}-{digest.hexdigest()}"


def _shortened(cut: Row, clip: Clip) -> Row:
    samples = to_samples(clip.file_seconds, clip.sample_rate)
    return {
        **cut,
        "duration": clip.duration,
        "recording": {**cut["recording"], "duration": clip.file_seconds, "num_samples": samples},
        "supervisions": [
            {**s, "duration": min(s["duration"], room)}
            if (room := clip.duration - s.get("start", 0)) > 0
            else s
            for s in cut.get("supervisions") or []
        ],
    }


def _adapted(cut: Row, utterance: Utterance, rate: int | None, channels: int | None) -> Row:
    """`rate` and `channels` are None where only Lhotse can tell."""
    options = utterance.source.options
    if isinstance(options.channel, int) and channels:
        check_channel(options.channel, channels)
    if options.sample_rate in (None, rate) and (options.channel is None or channels == 1):
        return cut
    return lhotse_objects.adapted(cut, options.sample_rate, options.channel)


def _refuse_shar_arrays(cut: Row) -> None:
    if any(part.get("storage_type") == "shar" for part in stored_parts(cut)):
        message = "the cut has arrays inside Shar, which only CutSet.from_shar can reach"
        raise RowError("not_convertible", message)
