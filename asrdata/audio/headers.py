"""The rate, channels and true length of audio, at the least cost that we can trust."""

import os
import re

import msgspec
import numpy as np
import soundfile

from asrdata.audio.location import AudioFile, open_bytes, open_sound
from asrdata.errors import RowError

_UNKNOWN_LENGTH = 2**62  # libsndfile reports more than this when a header has no length
_COUNTING_BLOCK = 1 << 22
_FLAC_HEADER_BYTES = 26
# libsndfile quietly shortens these formats to what the file holds, and only logs it.
_LOGGED_TRUNCATION = re.compile(r"(?:data|SSND) : (\d+) \(should be (\d+)\)|lacks an end-of-stream")
_STREAMED_WAV_BYTES = 0x7FFF0000  # writers that cannot seek put a size above this in the header


class AudioInfo(msgspec.Struct, frozen=True, gc=False):
    sample_rate: int
    channels: int
    samples: int  # per channel; what decodes, whatever the header says
    format: str
    truncated: bool = False

    @property
    def seconds(self) -> float:
        return self.samples / self.sample_rate


def read_info(file: AudioFile) -> AudioInfo:
    """Believe the header if the audio's end is where it says, and count the samples if not."""
    if not file.is_part and file.path.endswith(".flac") and (info := _intact_flac(file.path)):
        return info
    with open_sound(file) as sound:
        declared, rate, channels, kind = (
            sound.frames,
            sound.samplerate,
            sound.channels,
            sound.format,
        )
        truncated = _logs_truncation(sound.extra_info)
        # An MP3's length is an estimate, and a FLAC's is a claim.
        believable = kind != "MP3" and declared < _UNKNOWN_LENGTH and _reaches_end(sound)
    samples = declared if believable else _count_samples(file, kind)
    if kind == "NIST":
        declared = _sphere_samples(file) or declared
    # Decoders disagree by a frame or two about where an intact MP3 ends.
    slack = rate // 2 if kind == "MP3" else 0
    truncated = truncated or samples + slack < declared < _UNKNOWN_LENGTH
    if samples == 0:
        if truncated:
            raise RowError("truncated_audio", f"{file} breaks off before its first sample")
        raise RowError("empty_audio", f"{file} has a header but no samples")
    return AudioInfo(rate, channels, samples, kind, truncated)


def _intact_flac(path: str) -> AudioInfo | None:
    """The header of a FLAC file whose last frame is whole; None when in any doubt.

    This is several times as fast as opening the file and seeking to its end with libsndfile.
    The layout is that of RFC 9639, sections 8.2 and 9.
    """
    try:
        with open(path, "rb", buffering=0) as file:
            header = file.read(_FLAC_HEADER_BYTES)
            block = int.from_bytes(header[10:12], "big")
            largest_frame = int.from_bytes(header[15:18], "big")
            file.seek(-largest_frame, os.SEEK_END)
            tail = file.read(largest_frame)
    except OSError:
        return None
    packed = int.from_bytes(header[18:26], "big")
    rate, channels, samples = packed >> 44, (packed >> 41 & 7) + 1, packed & (2**36 - 1)
    if not (header.startswith(b"fLaC") and rate and 0 < samples <= block * 0x10FFFF):
        return None
    # A frame starts with a sync code, two bytes of settings, and its number coded like UTF-8.
    number = chr((samples - 1) // block).encode("utf-8", "surrogatepass")
    start = len(tail)
    while (start := tail.rfind(b"\xff\xf8", 0, start)) >= 0:
        if tail.startswith(number, start + 4) and _crc_holds(tail[start:]):
            return AudioInfo(rate, channels, samples, "FLAC")
    return None


def _crc_holds(frame: bytes) -> bool:
    """Whether the frame, as a polynomial over bits, is a multiple of (x + 1)(x^15 + x + 1).

    That product is FLAC's CRC-16. Modulo the second factor, x^(15k) = x^k + 1 for any power of two
    k, so the top of the number folds onto the rest in a few steps, with no loop over bytes.
    """
    number = int.from_bytes(frame, "big")
    if number.bit_count() % 2:
        return False
    while number >> 15:
        k = 1 << ((number.bit_length() - 1) // 15).bit_length() - 1
        top = number >> 15 * k
        number ^= top << 15 * k ^ top << k ^ top
    return number == 0


def _logs_truncation(log: str) -> bool:
    match = _LOGGED_TRUNCATION.search(log)
    if match is None or match[1] is None:
        return match is not None
    return int(match[2]) < int(match[1]) < _STREAMED_WAV_BYTES


def _reaches_end(sound: soundfile.SoundFile) -> bool:
    if sound.format == "FLAC" and sound.frames:
        try:
            sound.seek(sound.frames - 1)
        except soundfile.LibsndfileError:
            return False
    return True


def _count_samples(file: AudioFile, kind: str) -> int:
    # soundfile seeks after each read, which upsets an MP3 decoder; but a failed read of a FLAC
    # loses the whole block.
    block = _COUNTING_BLOCK if kind == "MP3" else 1024
    samples = 0
    with open_sound(file) as sound:
        buffer = np.empty((block, sound.channels), np.int16)
        try:
            while count := len(sound.read(out=buffer)):
                samples += count
        except soundfile.LibsndfileError:
            if sound.frames >= _UNKNOWN_LENGTH:
                message = f"{file} was written as a stream and states no length; encode it again"
                raise RowError("undecodable_audio", message) from None
    return samples


def _sphere_samples(file: AudioFile) -> int | None:
    with open_bytes(file) as stream:
        stated = re.search(rb"sample_count -i (\d+)", stream.read(1024))
    return int(stated[1]) if stated else None
