"""The recordings of a cut against their files, as Lhotse will read them."""

import math
from collections.abc import Iterator

from msgspec.structs import asdict

from asrdata.audio.headers import AudioInfo
from asrdata.audio.location import AudioFile
from asrdata.data.audio_paths import get_source_path
from asrdata.data.clips import OVERRUN_SECONDS, ROUNDING_SECONDS, Clip, ReadInfo
from asrdata.data.cut_fields import list_plain_cuts
from asrdata.data.paths import is_url, locate_audio
from asrdata.diagnostics.check.cut_schema import AudioSource, PlainCut, Recording, read_plain_cut
from asrdata.diagnostics.check.nemo_rules import Finding
from asrdata.errors import RowError

_WHOLE_RECORDING_SECONDS = 1e-3  # For a cut so close to its recording's length, Lhotse reads all.


def check_recordings(clip: Clip, read_header: ReadInfo) -> Iterator[Finding]:
    """Hold the recording of a cut, or of each track of a mix, against the headers of its files.

    What would stop Lhotse raises a `RowError`, and caveats are yielded.
    """
    assert clip.cut is not None
    rates = set()
    for cut in map(read_plain_cut, list_plain_cuts(clip.cut)):
        if (recording := cut.recording) is None:
            raise RowError("missing_audio", "the cut, or one of its tracks, has no recording")
        rates.add(recording.sampling_rate)
        # Only decoding shows what another transform makes of a file.
        for source in recording.sources if recording.has_known_transforms else ():
            if file := _locate_source(source):
                info = read_header(file)
                _compare_format(recording, source, file, info)
                lack = _compare_length(cut, recording, file, info)
                if lack and not clip.files:  # A plain clip has this among its notes.
                    yield "duration_mismatch", lack
    if len(rates) > 1:
        raise RowError("bad_value", "the tracks of the mix differ in their sample rate")


def list_recording_files(clip: Clip) -> Iterator[AudioFile]:
    """Yield the files whose headers `check_recordings` reads."""
    assert clip.cut is not None
    for cut in map(read_plain_cut, list_plain_cuts(clip.cut)):
        if cut.recording and cut.recording.has_known_transforms:
            yield from filter(None, map(_locate_source, cut.recording.sources))


def _locate_source(source: AudioSource) -> AudioFile | None:
    """Locate a source's audio, unless it is remote, in memory or part of a video."""
    if source.video or source.type not in ("file", "url", "command"):
        return None
    path = get_source_path(asdict(source))
    return None if is_url(path) else locate_audio(path)


def _compare_format(
    recording: Recording, source: AudioSource, file: AudioFile, info: AudioInfo
) -> None:
    rates = recording.list_arguments("source_sampling_rate", "Resample")
    stated = rates[0] if rates else recording.sampling_rate, len(source.channels)
    if stated != (info.sample_rate, info.channels):
        raise RowError(
            "bad_value",
            f"the cut says {stated[0]} Hz and {stated[1]} channel(s), "
            f"but {file} has {info.sample_rate} Hz and {info.channels}",
        )


def _compare_length(
    cut: PlainCut, recording: Recording, file: AudioFile, info: AudioInfo
) -> str | None:
    """Refuse a cut for which Lhotse would load too little or too much. Describe a small lack."""
    if cut.start > recording.duration:
        message = f"the cut starts at {cut.start:g} s of a recording of {recording.duration:g} s"
        raise RowError("span_outside_audio", message)
    speed = math.prod(recording.list_arguments("factor", "Speed", "Tempo"))
    seconds, end = info.seconds / speed, cut.start + cut.duration
    has = f"{file} has {seconds:g} s" + ("" if speed == 1 else f" at speed {speed:g}")
    lack = f"the cut runs to {end:g} s, but {has}"
    if end - seconds > OVERRUN_SECONDS or cut.start >= seconds:
        raise RowError("span_outside_audio", lack)
    is_whole = abs(cut.duration - recording.duration) <= _WHOLE_RECORDING_SECONDS
    if is_whole and seconds - end > OVERRUN_SECONDS:
        raise RowError("bad_value", f"the recording states {recording.duration:g} s, but {has}")
    return lack if end - seconds > ROUNDING_SECONDS else None
