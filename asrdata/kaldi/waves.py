"""Wave archives, in which every value is a whole WAV file of 16-bit PCM."""

import hashlib
import re
import struct
from dataclasses import dataclass

import numpy as np
import soundfile

from asrdata.errors import AsrDataError
from asrdata.kaldi.cursor import Array, Cursor
from asrdata.kaldi.opening import open_cursor
from asrdata.kaldi.rxfilenames import Location
from asrdata.reprs import ShortRepr
from asrdata.runtime import storage

BYTE_ORDERS = {b"RIFF": "<", b"RIFX": ">"}
_FULL_SCALE = 32768
_PCM, _EXTENSIBLE = 1, 0xFFFE
# A program that writes to a pipe cannot go back to fill in the size. It gives 0 or about this.
_UNKNOWN_SIZE = 0x7FFF0000
_UNKNOWN_FLAC_LENGTH = 2**62  # libsndfile reports more than this when the header states none
_FLAC_MD5 = slice(26, 42)
_SPHERE_SAMPLES = re.compile(rb"sample_count -i (\d{1,18})")
_PLAIN_HEADER = struct.Struct("<4sI4s4sIHHIIHH4sI")


@dataclass(frozen=True, eq=False, repr=False)
class Wave(ShortRepr):
    """Audio in a Kaldi table.

    Parameters
    ----------
    samples : numpy.ndarray, shaped (channels, samples)
        float32 within ±1; Kaldi's own scale is 32768 times that. For writing, the samples may also
        be int16, and one channel may be a vector.
    rate : int
        The sample rate, in Hz.

    Examples
    --------
    >>> asrdata.kaldi.Wave(np.zeros((1, 8000), np.float32), 16_000).duration
    0.5
    """

    samples: Array
    rate: int

    @property
    def duration(self) -> float:
        """The length of the audio, in seconds."""
        return int(np.shape(self.samples)[-1]) / self.rate


@dataclass(frozen=True)
class _Header:
    order: str
    channels: int
    rate: int
    data_bytes: int | None  # None: up to the end of the stream
    end: int | None  # the position after the last chunk; None outside an archive


def measure_wave_bytes(path: str, offset: int) -> int:
    """Measure the WAV file that starts at this offset of a wave archive, in bytes."""
    with open_cursor(Location(path, offset)) as cursor:
        skip_wave(cursor)
        return cursor.position - offset


def decode_wave(path: str, channel: int | None) -> Wave:
    """Decode a file as `flac` or `sph2pipe` would, and like them refuse one that is not whole."""
    if not storage.is_file(path):
        raise _make_decoding_error(path, "It is missing, or is not a regular file.")
    try:
        with soundfile.SoundFile(path) as sound:
            if sound.frames >= _UNKNOWN_FLAC_LENGTH:
                raise _make_decoding_error(path, "Its header states no length.")
            samples = sound.read(dtype="float32", always_2d=True)
            rate, has_16_bits = sound.samplerate, sound.subtype == "PCM_16"
    except soundfile.LibsndfileError as error:
        raise _make_decoding_error(path, error.error_string) from error
    _check_whole(path, samples, has_16_bits)
    if channel is None:
        return Wave(samples.T, rate)
    if channel >= samples.shape[1]:
        raise _make_decoding_error(path, "It lacks that channel.")
    return Wave(samples.T[[channel]], rate)


def _check_whole(path: str, samples: Array, has_16_bits: bool) -> None:
    """Hold the samples against a SPHERE header's count, or a FLAC header's checksum."""
    head = storage.read_start(path)
    if head.startswith(b"NIST"):
        stated = _SPHERE_SAMPLES.search(head)
        if stated and len(samples) < int(stated[1]):
            raise _make_decoding_error(path, "It ends before its header says it should.")
    elif head.startswith(b"fLaC") and has_16_bits and any(head[_FLAC_MD5]):
        pcm = (samples * _FULL_SCALE).astype("<i2")
        if hashlib.md5(pcm.tobytes(), usedforsecurity=False).digest() != head[_FLAC_MD5]:
            raise _make_decoding_error(path, "The samples that decode do not have its checksum.")


def _make_decoding_error(path: str, cause: str) -> AsrDataError:
    advice = "Check the file, or let the command run with allow_pipes=True."
    return AsrDataError(f"Cannot decode {path}: {cause} {advice}")


def read_wave(cursor: Cursor) -> Wave:
    header = _read_header(cursor)
    if header.data_bytes is None:
        content = cursor.take_rest()
        frames = len(content) // (2 * header.channels)
        values = np.frombuffer(content, f"{header.order}i2", frames * header.channels)
    else:
        values = cursor.array(f"{header.order}i2", header.data_bytes // 2, "the audio")
    _skip_trailer(cursor, header)
    samples = values.reshape(-1, header.channels).T.astype(np.float32, order="C")
    samples /= _FULL_SCALE
    return Wave(samples, header.rate)


def skip_wave(cursor: Cursor) -> None:
    header = _read_header(cursor)
    if header.data_bytes is None:
        cursor.take_rest()
    else:
        cursor.skip(header.data_bytes, "the audio")
    _skip_trailer(cursor, header)


def _read_header(cursor: Cursor) -> _Header:
    start = cursor.position
    if not (order := BYTE_ORDERS.get(cursor.peek(4))):
        raise cursor.make_mismatch_error("a WAV file")
    _, riff_bytes = _read_chunk_header(cursor, order)
    if not cursor.accept(b"WAVE"):
        raise cursor.make_mismatch_error("WAVE")
    channels = rate = 0
    while (chunk := _read_chunk_header(cursor, order))[0] != b"data":
        name, size = chunk
        if name == b"fmt ":
            channels, rate = _read_format(cursor, order, size + size % 2)
        else:
            cursor.skip(size + size % 2, f"the chunk {name!r}")
    size, end = chunk[1], start + 8 + riff_bytes
    if not channels:
        raise cursor.error("the audio comes before its format")
    is_alone = start == 0  # In an archive, a key comes first.
    if is_alone and (size == 0 or size >= _UNKNOWN_SIZE):
        return _Header(order, channels, rate, None, None)
    if size % (2 * channels) or (not is_alone and cursor.position + size > end):
        cause = f"{size:,} bytes of audio do not agree with the rest of the WAV header"
        raise cursor.error(cause, at=cursor.position - 4)
    return _Header(order, channels, rate, size, None if is_alone else end)


def _read_chunk_header(cursor: Cursor, order: str) -> tuple[bytes, int]:
    return struct.unpack(f"{order}4sI", cursor.take(8, "the WAV header"))


def _read_format(cursor: Cursor, order: str, size: int) -> tuple[int, int]:
    start, content = cursor.position, cursor.take(size, "the WAV format")
    if size < 16:
        raise cursor.error(f"the WAV format has only {size} bytes", at=start)
    encoding, channels, rate, byte_rate, frame_bytes, bits = struct.unpack_from(
        f"{order}HHIIHH", content
    )
    if encoding == _EXTENSIBLE and size >= 26:
        (encoding,) = struct.unpack_from(f"{order}H", content, 24)
    if (encoding, bits) != (_PCM, 16):
        cause = f"the audio is not 16-bit PCM (encoding {encoding}, {bits} bits)"
        raise cursor.error(cause, "Kaldi reads nothing else: convert it.", at=start)
    if not byte_rate or frame_bytes != 2 * channels or byte_rate != rate * frame_bytes:
        cause = f"{channels} channels at {rate} Hz do not make {byte_rate} bytes a second"
        raise cursor.error(cause, at=start)
    return channels, rate


def _skip_trailer(cursor: Cursor, header: _Header) -> None:
    """Skip the chunks after the audio one by one, so that a bad size swallows no other entry."""
    while header.end is not None and cursor.position < header.end:
        start, (name, size) = cursor.position, _read_chunk_header(cursor, header.order)
        if size > (left := header.end - cursor.position):
            raise cursor.error("the WAV header claims more bytes than its chunks have", at=start)
        cursor.skip(min(size + size % 2, left), f"the chunk {name!r}")


def encode_wave(wave: Wave) -> bytes:
    samples = _convert_to_int16(np.atleast_2d(wave.samples))
    channels, size = len(samples), samples.nbytes
    if not 0 < wave.rate * 2 * channels < 2**32 or wave.rate != int(wave.rate):
        raise AsrDataError(f"The sample rate is {wave.rate!r}. Give a whole number of Hz.")
    if size >= _UNKNOWN_SIZE:
        raise AsrDataError("This audio takes more than 2 GB, too much for WAV. Split it.")
    rate = int(wave.rate)
    audio_format = _PCM, channels, rate, rate * 2 * channels, 2 * channels, 16
    header = b"RIFF", 36 + size, b"WAVE", b"fmt ", 16, *audio_format, b"data", size
    return _PLAIN_HEADER.pack(*header) + samples.T.tobytes()


def _convert_to_int16(samples: Array) -> Array:
    # (samples, channels), as soundfile gives it, would pass for thousands of channels.
    if samples.ndim != 2 or not samples.size or len(samples) > 256:
        raise AsrDataError(
            f"The samples have the shape {samples.shape}. Give (channels, samples), not empty."
        )
    if samples.dtype.kind == "i" and samples.itemsize == 2:
        return samples.astype("<i2", copy=False)
    if samples.dtype.kind != "f" or not np.abs(samples).max() <= 1:
        raise AsrDataError(
            "Samples must be int16, or floats within ±1. "
            f"Divide floats on Kaldi's scale by {_FULL_SCALE}, and clip overshoots."
        )
    scaled = np.rint(samples * np.float64(_FULL_SCALE)).clip(max=_FULL_SCALE - 1)
    return np.asarray(scaled, "<i2")
