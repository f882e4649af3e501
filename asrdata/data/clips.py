"""An utterance held against its audio."""

import os
from collections.abc import Callable, Iterator, Sequence

import msgspec
import numpy as np

from asrdata.audio.containers.shortfall import NEGLIGIBLE_SECONDS, Shortfall
from asrdata.audio.headers import AudioInfo, read_info
from asrdata.audio.location import AudioFile
from asrdata.audio.samples import Samples, read_samples, resample, resample_chunks, to_samples
from asrdata.data import lhotse_objects
from asrdata.data.archived_features import check_stored_features, find_archived_features
from asrdata.data.audio_paths import find_audio_files, get_source_path, relocate_cut
from asrdata.data.cut_fields import MALFORMED_ERRORS, describe_malformed_cut, find_stored_parts
from asrdata.data.ledger import Problem
from asrdata.data.paths import find_holding_file, is_url, locate_audio, may_open_url
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import RowError
from asrdata.runtime import storage

ROUNDING_SECONDS = 0.01  # manifests round durations to two or three decimals
OVERRUN_SECONDS = 0.5  # Lhotse's own tolerance; MP3 headers are off by less
_COARSE_ROUNDING_SECONDS = 0.1  # The columns of a table often have only one decimal.
_LOUDEST_PEAK = 16.0  # Mixing and resampling overshoot ±1, but not by 24 dB.

ReadInfo = Callable[[AudioFile], AudioInfo]


class Clip(msgspec.Struct, frozen=True, gc=False):
    """A span of audio that exists. `files` is empty for a cut that only Lhotse can load."""

    utterance: Utterance
    duration: float  # seconds: as stated, or what the audio has if that is less or is embedded
    files: list[AudioFile] = []
    infos: list[AudioInfo] = []
    channels: list[int] = []  # of all the files' channels in order, those that the row means
    cut: Row | None = None  # if the row is a cut: with absolute paths
    notes: tuple[Problem, ...] = ()  # caveats that do not stop the row from being used

    @property
    def offset(self) -> float:
        return self.utterance.offset or 0.0

    @property
    def sample_rate(self) -> int:
        return self.infos[0].sample_rate

    @property
    def file_seconds(self) -> float:
        return min(info.seconds for info in self.infos)

    @property
    def has_all_channels(self) -> bool:
        return self.channels == list(range(sum(info.channels for info in self.infos)))

    @property
    def is_whole_file(self) -> bool:
        return len(self.files) == 1 and self.has_all_channels and self.spans_its_files

    @property
    def spans_its_files(self) -> bool:
        """Whether it runs from start to end, give or take the rounding of its duration."""
        return not self.offset and self.file_seconds - self.duration <= ROUNDING_SECONDS


def inspect_audio(utterance: Utterance, read_header: ReadInfo = read_info) -> Clip:
    """Find the audio, read its headers, and fit the row's span to it."""
    cut = None
    if utterance.is_cut:
        cut = relocate_cut(utterance)
        try:
            files, channels = _find_plain_audio(cut, utterance.source)
            if not files:
                return _inspect_complex_cut(utterance, cut, read_header)
        except MALFORMED_ERRORS as error:
            raise describe_malformed_cut(error) from error
    else:
        files = find_audio_files(utterance)
    infos = [read_header(file) for file in files]
    if len(files) > 1 and len({(info.sample_rate, info.samples) for info in infos}) > 1:
        raise RowError("bad_value", "the files of the channels differ in sample rate or length")
    available = sum([info.channels for info in infos])
    if cut is not None:
        _check_recording(cut["recording"], infos[0].sample_rate, available)
    elif utterance.channel is None:
        channels = list(range(available))
    else:
        check_channel(utterance.channel, available)
        channels = [utterance.channel]
    notes: list[Problem] = []
    for file, info in zip(files, infos, strict=True):
        if info.shortfall:
            notes += _check_shortfall(utterance, file, info.shortfall, info.seconds)
        if info.probed_peak and (message := describe_wrong_scale(file, info.probed_peak)):
            notes.append(utterance.problem("unscaled_audio", message))
    duration, mismatch = _fit_duration(utterance, files[0], infos[0])
    if mismatch:
        notes.append(mismatch)
    return Clip(utterance, duration, files, infos, channels, cut, tuple(notes))


def load_audio(
    clip: Clip, sample_rate: int | None, channel: int | str | None
) -> tuple[Samples, int]:
    """Load a clip's samples as (channels, samples), and return them with their rate."""
    if clip.files:
        rate = clip.sample_rate
        start, count = to_samples(clip.offset, rate), to_samples(clip.duration, rate)
        samples = join_files(clip, [read_samples(file, start, count) for file in clip.files])
    else:
        assert clip.cut is not None
        samples, rate = lhotse_objects.load_audio(clip.cut, clip.utterance.source)
    samples = choose_channel(samples, channel)
    return resample(samples, rate, sample_rate or rate), sample_rate or rate


def join_files(clip: Clip, parts: Sequence[Samples]) -> Samples:
    """Stack the samples of each of a clip's files, and keep the channels that its row means."""
    samples = parts[0] if len(parts) == 1 else np.concatenate(parts)
    return samples if clip.has_all_channels else samples[clip.channels]


def choose_channel(samples: Samples, channel: int | str | None) -> Samples:
    """Keep one channel, the average of all, or with None every one."""
    if channel == "average":
        samples = samples.mean(axis=0, keepdims=True)
    elif isinstance(channel, int):
        check_channel(channel, len(samples))
        samples = samples[channel : channel + 1]
    return samples


def load_mono_samples(clip: Clip, sample_rate: int) -> Samples:
    """Load a clip as (samples,), with the channel that the source's options choose."""
    samples, _ = load_audio(clip, sample_rate, clip.utterance.source.options.channel)
    if len(samples) > 1:
        raise RowError("channel_mismatch", f"the audio has {len(samples)} channels")
    return samples.reshape(-1)


def load_mono_chunks(
    clip: Clip, sample_rate: int, seconds: float
) -> Iterator[tuple[Samples, bool]]:
    """Load those samples in chunks of about `seconds`, each with whether it is the last."""
    if not clip.files or clip.duration <= seconds:
        yield load_mono_samples(clip, sample_rate), True
        return
    rate = clip.sample_rate
    start, count, size = (to_samples(time, rate) for time in (clip.offset, clip.duration, seconds))

    def load_chunk(at: int) -> Samples:
        utterance = msgspec.structs.replace(clip.utterance, offset=(start + at) / rate)
        return load_mono_samples(
            msgspec.structs.replace(
                clip, utterance=utterance, duration=min(size, count - at) / rate
            ),
            rate,
        )

    yield from resample_chunks(map(load_chunk, range(0, count, size)), count, rate, sample_rate)


def check_channel(channel: int, available: int) -> None:
    if channel >= available:
        message = f"there is no channel {channel}: the audio has {available}, counted from 0"
        raise RowError("channel_mismatch", message)


def describe_wrong_scale(audio: object, peak: float) -> str | None:
    """Say so if a peak shows that float samples were never scaled to ±1."""
    if peak <= _LOUDEST_PEAK:
        return None
    return f"{audio} has float samples that reach {peak:.5g}, where full scale is 1"


def _check_shortfall(
    utterance: Utterance, file: AudioFile, shortfall: Shortfall, seconds: float
) -> list[Problem]:
    """Refuse a row that needs the audio beyond the `seconds` that decode. Return any caveat.

    A row for the whole file needs it even if it states the short length, which was most likely
    measured with the same decoder: its text is still that of the whole recording.
    """
    message = f"{file} {shortfall.description}"
    offset = utterance.offset or 0.0
    overrun = offset + utterance.duration - seconds
    reaches_end = not utterance.duration or overrun >= -ROUNDING_SECONDS
    is_segment = utterance.is_cut or utterance.offset is not None
    if is_segment and not reaches_end:
        return []
    # Where nothing may be missing, the row can be off by as much as for an intact file.
    if shortfall.is_certain or overrun > NEGLIGIBLE_SECONDS:
        raise RowError(shortfall.kind, message)
    return [utterance.problem("abrupt_end", message)]


def fit_rounded_duration(offset: float, stated: float, info: AudioInfo) -> float | None:
    """Return a span's duration, or what the audio has left if that differs only by rounding.

    It is None for a span that the audio does not hold.
    """
    rate = info.sample_rate
    left, wanted = info.samples - to_samples(offset, rate), to_samples(stated, rate)
    if 0 < wanted <= left:
        return stated
    if left <= 0 or (stated and not wanted) or stated - left / rate > ROUNDING_SECONDS:
        return None
    return left / rate


def _fit_duration(
    utterance: Utterance, file: AudioFile, info: AudioInfo
) -> tuple[float, Problem | None]:
    """Return the row's duration, or what the audio has left if that is less, with a caveat."""
    offset, stated, rate = utterance.offset or 0.0, utterance.duration, info.sample_rate
    if _understates_embedded_audio(utterance, info):
        if info.seconds - stated <= _COARSE_ROUNDING_SECONDS:
            return info.seconds, None
        message = f"the row states {stated:g} s, but has {info.seconds:g} s, all of which is used"
        return info.seconds, utterance.problem("duration_mismatch", message)
    if duration := fit_rounded_duration(offset, stated, info):
        return duration, None
    if stated and not to_samples(stated, rate):
        raise RowError("too_short", f"the duration, {stated:g} s, is less than one sample")
    ends = f"{file} ends at {info.seconds:g} s"
    seconds_left = (info.samples - to_samples(offset, rate)) / rate
    if seconds_left <= 0:
        raise RowError("span_outside_audio", f"the offset is {offset:g} s, but {ends}")
    message = f"the row runs to {offset + stated:g} s, but {ends}"
    # A whole file's row merely has its length wrong. A segment names audio that is not there.
    if stated - seconds_left > OVERRUN_SECONDS and (offset or utterance.is_cut):
        raise RowError("span_outside_audio", message)
    return seconds_left, utterance.problem("duration_mismatch", message)


def _understates_embedded_audio(utterance: Utterance, info: AudioInfo) -> bool:
    """Tell whether a row holds more audio than it states. To cut that would lose its last words."""
    is_longer = utterance.offset is None and 0 < utterance.duration < info.seconds
    return is_longer and utterance.source.format.embeds_audio(utterance)


def _find_plain_audio(cut: Row, source: Source) -> tuple[list[AudioFile], list[int]]:
    """Find the files and channels of a cut that is just a span of audio files. Others have none."""
    recording = cut.get("recording")
    if not recording or recording.get("transforms") or "tracks" in cut:
        return [], []
    entries = recording["sources"]
    if not all(_can_open(entry, source) and not entry.get("video") for entry in entries):
        return [], []
    ids = [channel for entry in entries for channel in entry["channels"]]
    wanted = cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"]]
    files = [locate_audio(get_source_path(entry), source) for entry in entries]
    return files, sorted(map(ids.index, wanted))


def _inspect_complex_cut(utterance: Utterance, cut: Row, read_header: ReadInfo) -> Clip:
    """Check that every file is there for a cut that is mixed, transformed, or only features."""
    if archived := find_archived_features(utterance, cut):
        check_stored_features(*archived, utterance.source)
    for part in find_stored_parts(cut):
        if "channels" in part and "source" in part:
            if _can_open(part, utterance.source) and not part.get("video"):
                file = locate_audio(get_source_path(part), utterance.source)
                shortfall = read_header(file).shortfall
                if shortfall and shortfall.is_certain and _uses_end_of(part, cut):
                    raise RowError(shortfall.kind, f"{file} {shortfall.description}")
            continue
        _check_stored_array(part)
    return Clip(utterance, utterance.duration, cut=cut)


def _check_stored_array(array: Row) -> None:
    path = str(array.get("storage_path"))
    if not path.startswith("/"):
        return
    holder = find_holding_file(path)
    if not storage.exists(holder):
        raise RowError("missing_audio", f"the stored features {path} do not exist")
    file = (
        os.path.join(holder, str(array.get("storage_key"))) if storage.is_folder(holder) else holder
    )
    if storage.is_special_file(file):
        raise RowError("missing_audio", f"the stored features {file} are not a regular file")


def _uses_end_of(entry: Row, cut: Row) -> bool:
    """Tell whether a cut, or one of its tracks, runs to the end of the recording with a source."""
    if "tracks" in cut:
        return any(_uses_end_of(entry, track["cut"]) for track in cut["tracks"])
    recording = cut.get("recording")
    if not recording or entry not in recording["sources"]:
        return False
    return bool(cut["start"] + cut["duration"] >= recording["duration"] - ROUNDING_SECONDS)


def _can_open(entry: Row, source: Source) -> bool:
    location = str(entry["source"])
    if entry["type"] == "command" or location.startswith("/"):
        return True
    return is_url(location) and may_open_url(location, source)


def _check_recording(recording: Row, sample_rate: int, channels: int) -> None:
    stated = recording.get("sampling_rate"), sum(len(s["channels"]) for s in recording["sources"])
    if stated != (sample_rate, channels):
        raise RowError(
            "bad_value",
            f"the cut says {stated[0]} Hz and {stated[1]} channel(s), "
            f"but its audio has {sample_rate} Hz and {channels}",
        )


def describe_overflow() -> RowError:
    """Make the error for audio whose features are not finite."""
    return RowError("non_finite_audio", "the audio is too loud for finite features")
