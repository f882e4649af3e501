"""Decoding phone and video recordings (M4A, MP4, MOV, WebM and AAC) through PyAV.

Their headers state lengths and times only roughly. So a file is decoded once to count its samples,
and to note landmarks from which a later read can start at an exact sample.
"""

import bisect
import contextlib
import functools
import importlib
import os
import re
import zlib
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.containers.shortfall import (
    Shortfall,
    describe_cut,
    describe_damage,
    describe_missing_end,
)
from asrdata.errors import RowError

# The demuxer is always named. Left to guess, FFmpeg would also follow playlists to other files.
_DEMUXERS = {"MP4": "mov", "WEBM": "matroska", "AAC": "aac"}
MEDIA_FORMATS = frozenset(_DEMUXERS)

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_EBML_MAGIC = b"\x1a\x45\xdf\xa3"
_ID3_HEADER_BYTES = 10
_TOLERATED_SECONDS = 0.25  # Codec delays and rounded timestamps add up to less than this.
_TOLERATED_DRIFT = 0.001  # A recorder's timestamps and its samples come from different clocks.
_HIGHEST_SAMPLE = 32767 / 32768
_MICROSECONDS = 1e6
_CLOCK_TIME = re.compile(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)")
_SURVEYS_KEPT = 1024
_IDENTIFYING_BYTES = 1 << 16

Frames = NDArray[np.float32]  # (samples, channels)


class _Landmark(NamedTuple):
    """A decoded frame: the number of its first sample, and its timestamp in the file."""

    sample: int
    timestamp: int


@dataclass
class _Survey:
    """What decoding a whole file showed."""

    sample_rate: int = 0
    channels: int = 0
    samples: int = 0
    shortfall: Shortfall | None = None
    landmarks: list[_Landmark] = field(default_factory=list)  # about one for each second


@dataclass
class _Clock:
    """Holds a track's timestamps against its samples."""

    may_start_late: bool  # Fragmented MP4 delays a track by stretching its first frame.
    first_time: float | None = None
    delay: float = 0.0
    lead: float = 0.0  # the seconds by which the timestamps are ahead, with the delay

    def shows_hole(self, time: float, seconds: float) -> bool:
        """Take the timestamp of the frame that follows `seconds` of samples."""
        if self.first_time is None:
            self.first_time = time
            return False
        last_lead, self.lead = self.lead, max(0.0, time - self.first_time - seconds)
        if self.may_start_late:
            self.may_start_late, self.delay = False, self.lead
            return False
        has_jumped = self.lead - last_lead > _TOLERATED_SECONDS
        has_crept = self.lead - self.delay > _TOLERATED_SECONDS + _TOLERATED_DRIFT * seconds
        return has_jumped or has_crept


def recognize_media(stream: BinaryIO) -> str | None:
    """Name the one of `MEDIA_FORMATS` that a stream starts with, if any."""
    stream.seek(0)
    head = stream.read(_ID3_HEADER_BYTES)
    if head[4:8] in _FIRST_BOXES:
        return "MP4"
    if head.startswith(_EBML_MAGIC):
        return "WEBM"
    if head.startswith(b"ID3"):
        tag_bytes = 0
        for byte in head[6:]:
            tag_bytes = tag_bytes << 7 | byte
        stream.seek(_ID3_HEADER_BYTES + tag_bytes)
        head = stream.read(2)
    # ADTS has the sync word of MPEG audio, with a layer of 0.
    is_adts = len(head) >= 2 and head[0] == 0xFF and head[1] & 0xF6 == 0xF0
    return "AAC" if is_adts else None


class MediaSound:
    """The first audio track of a recording, behind the part of `SoundFile` that we use."""

    subtype = "MEDIA"
    extra_info = ""

    def __init__(self, name: str, stream: BinaryIO, format: str) -> None:
        self.format = format
        self._name = name
        self._stream = stream
        self._av = _import_av(name)
        self._survey = self._recall_or_survey()
        self.samplerate = self._survey.sample_rate
        self.channels = self._survey.channels
        self.frames = self._survey.samples
        self.shortfall = self._survey.shortfall
        self._position = 0
        self._blocks = self._decode_from(0)
        self._unread: Frames = np.empty((0, self.channels), np.float32)

    def __enter__(self) -> "MediaSound":
        return self

    def __exit__(self, *_error: object) -> None:
        self.close()

    def close(self) -> None:
        self._blocks.close()

    def seek(self, sample: int) -> int:
        if sample != self._position:
            self._blocks.close()
            self._blocks = self._decode_from(sample)
            self._unread = self._unread[:0]
            self._position = sample
        return sample

    def read(self, frames: int, dtype: str = "float32", always_2d: bool = True) -> Frames:
        """Read float samples as (samples, channels). The end gives fewer."""
        target = np.empty((frames, self.channels), np.float32)
        filled = 0
        while filled < len(target) and self._refill():
            count = min(len(self._unread), len(target) - filled)
            target[filled : filled + count] = self._unread[:count]
            self._unread = self._unread[count:]
            filled += count
        self._position += filled
        # A lossy codec overshoots. FFmpeg's 16-bit output, which trainers get, is clipped too.
        samples: Frames = target[:filled]
        return np.clip(samples, -1, _HIGHEST_SAMPLE, out=samples)

    def _refill(self) -> bool:
        """Make sure that there are unread samples, and tell whether the file has any more."""
        while not len(self._unread):
            block = next(self._blocks, None)
            if block is None:
                return False
            self._unread = block
        return True

    def _recall_or_survey(self) -> _Survey:
        """Survey a recording once, and not again for each of its segments."""
        size = self._stream.seek(0, os.SEEK_END)
        self._stream.seek(size // 2)
        slot = _get_survey_slot(self._name, size, zlib.crc32(self._stream.read(_IDENTIFYING_BYTES)))
        if not slot:
            with self._open_track() as track:
                slot.append(self._survey_track(track))
        return slot[0]

    def _survey_track(self, track: Any) -> _Survey:
        """Decode the whole track, and hold its samples against its timestamps and its header."""
        survey = _Survey()
        clock = _Clock(may_start_late=self.format == "MP4")
        packets = track.container.demux(track)
        for packet in packets:
            try:
                frames = packet.decode()
            except self._av.FFmpegError:
                if any(later.size for later in packets):
                    raise
                seconds = survey.samples / (survey.sample_rate or 1)
                survey.shortfall = describe_cut(seconds, "in the middle of a frame")
                break
            for frame in frames:
                survey.shortfall = _add_frame(survey, frame, clock)
                if survey.shortfall:
                    return survey
        if not survey.samples:
            raise RowError("empty_audio", f"{self._name} has a header but no samples")
        seconds = survey.samples / survey.sample_rate
        stated_seconds = _find_stated_seconds(track, self.format) - clock.lead
        if stated_seconds - seconds > _TOLERATED_SECONDS:
            survey.shortfall = describe_missing_end(seconds, stated_seconds)
        return survey

    def _decode_from(self, start: int) -> Generator[Frames, None, None]:
        """Yield the samples from number `start` on, a frame at a time."""
        for position, frame in self._number_frames(start):
            if position + frame.samples > start:
                yield _convert_to_floats(frame)[max(0, start - position) :]

    def _number_frames(self, start: int) -> Iterator[tuple[int, Any]]:
        """Yield frames from `start` or earlier, each after the number of its first sample."""
        landmarks = self._survey.landmarks
        nearest = bisect.bisect_right(landmarks, start, key=lambda mark: mark.sample) - 1
        if nearest >= 2:
            with self._open_track() as track:
                # A frame depends on those before it, so decoding starts one landmark earlier.
                track.container.seek(landmarks[nearest - 1].timestamp, stream=track)
                frames = track.container.decode(track)
                landmark = landmarks[nearest]
                later = (frame for frame in frames if (frame.pts or 0) >= landmark.timestamp)
                first = next(later, None)
                if first is not None and first.pts == landmark.timestamp:
                    yield landmark.sample, first
                    yield from _count_samples(frames, landmark.sample + first.samples)
                    return
        with self._open_track() as track:
            yield from _count_samples(track.container.decode(track), 0)

    @contextlib.contextmanager
    def _open_track(self) -> Iterator[Any]:
        self._stream.seek(0)
        demuxer = _DEMUXERS[self.format]
        try:
            with self._av.open(self._stream, "r", demuxer, metadata_errors="replace") as container:
                if not container.streams.audio:
                    raise RowError("empty_audio", f"{self._name} has no audio track")
                yield container.streams.audio[0]
        except self._av.FFmpegError as error:
            message = f"{self._name} is damaged or incomplete: {error.strerror}"
            raise RowError("undecodable_audio", message) from error


@functools.lru_cache(maxsize=_SURVEYS_KEPT)
def _get_survey_slot(_name: str, _size: int, _checksum: int) -> list[_Survey]:
    """Get the place for one file's survey, which is empty at first."""
    return []


def _add_frame(survey: _Survey, frame: Any, clock: _Clock) -> Shortfall | None:
    """Count a frame. Return the damage if it does not simply continue those before it."""
    layout = frame.sample_rate, len(frame.layout.channels)
    if not survey.samples:
        survey.sample_rate, survey.channels = layout
    seconds = survey.samples / survey.sample_rate
    if layout != (survey.sample_rate, survey.channels):
        return describe_damage(f"its sample rate or its channels change at {seconds:g} s")
    if frame.pts is not None:
        if clock.shows_hole(frame.time, seconds):
            return describe_damage(
                f"its timestamps show that audio is missing before {seconds:g} s"
            )
        last = survey.landmarks[-1] if survey.landmarks else None
        is_due = last is None or survey.samples - last.sample >= survey.sample_rate
        if is_due and (last is None or frame.pts > last.timestamp):
            survey.landmarks.append(_Landmark(survey.samples, frame.pts))
    survey.samples += frame.samples
    return None


def _find_stated_seconds(track: Any, format: str) -> float:
    """Find the length that the header gives the track. It is 0 if there is none to trust."""
    if format == "MP4":
        return float((track.duration or 0) * track.time_base)
    if format == "AAC":  # FFmpeg only guesses it from the bit rate.
        return 0.0
    start = float((track.start_time or 0) * track.time_base)
    if clock := _CLOCK_TIME.fullmatch(track.metadata.get("DURATION", "")):
        return 3600 * int(clock[1]) + 60 * int(clock[2]) + float(clock[3]) - start
    if len(track.container.streams) == 1:  # A picture may go on for longer than its sound.
        return float((track.container.duration or 0) / _MICROSECONDS) - start
    return 0.0


def _count_samples(frames: Iterator[Any], position: int) -> Iterator[tuple[int, Any]]:
    for frame in frames:
        yield position, frame
        position += frame.samples


def _convert_to_floats(frame: Any) -> Frames:
    stored = frame.to_ndarray()
    samples = stored.T if frame.format.is_planar else stored.reshape(frame.samples, -1)
    if samples.dtype.kind == "f":
        return np.asarray(samples, np.float32)
    full_scale = 1 << (8 * samples.dtype.itemsize - 1)
    silence = full_scale if samples.dtype.kind == "u" else 0
    return np.asarray((samples.astype(np.float64) - silence) / full_scale, np.float32)


def _import_av(name: str) -> Any:
    try:
        return importlib.import_module("av")
    except ImportError as error:
        message = f"cannot decode {name} without one more package: pip install av"
        raise RowError("undecodable_audio", message) from error
