"""Decoding, resampling and encoding. Samples are float32 within ±1, as (channels, samples)."""

import io
import math
from collections.abc import Iterable, Iterator

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from asrdata.audio.headers import FLOAT_SUBTYPES
from asrdata.audio.location import AudioFile, open_sound
from asrdata.errors import RowError

Samples = NDArray[np.float32]

_FLAC_MAX_CHANNELS, _FLAC_MAX_RATE = 8, 384_000


def to_samples(seconds: float, sample_rate: int) -> int:
    """Round half up after dropping float noise, exactly as Lhotse does."""
    return int(seconds * sample_rate + 0.500000005)


def read_samples(file: AudioFile, start: int, count: int) -> Samples:
    """Read exactly `count` samples of every channel, from sample `start`."""
    with open_sound(file) as sound:
        # An MP3 frame borrows bits from earlier ones, so decoding needs a run-up.
        run_up = min(start, sound.samplerate) if sound.format == "MP3" else 0
        try:
            if start > run_up:
                sound.seek(start - run_up)
            # NumPy turns 16 bits into floats faster than libsndfile does.
            dtype = "int16" if sound.subtype == "PCM_16" else "float32"
            samples: Samples = sound.read(run_up + count, dtype, always_2d=True)[run_up:]
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            raise RowError("undecodable_audio", f"{file} is damaged: {cause}") from error
        # libsndfile skips a page whose checksum is wrong, and only logs it.
        if sound.format == "OGG" and "reports a hole" in sound.extra_info:
            raise RowError("undecodable_audio", f"{file} is damaged: an Ogg page is corrupt")
        may_overflow = sound.subtype in FLOAT_SUBTYPES
    if len(samples) < count:
        raise RowError("truncated_audio", f"{file} gave {len(samples):,} of {count:,} samples")
    if may_overflow and not np.isfinite(samples).all():
        raise RowError("non_finite_audio", f"{file} holds NaN or infinite samples")
    return (samples * np.float32(2**-15) if dtype == "int16" else samples).T


def resample(samples: Samples, from_rate: int, to_rate: int) -> Samples:
    """Resample as NeMo does through librosa: at soxr's high quality, rounding the length up."""
    if from_rate == to_rate:
        return samples
    length = math.ceil(samples.shape[1] * to_rate / from_rate)
    resampled = soxr.resample(samples.T, from_rate, to_rate, "HQ").T[:, :length]
    return np.pad(resampled, ((0, 0), (0, length - resampled.shape[1])))


def resample_chunks(
    chunks: Iterable[Samples], count: int, from_rate: int, to_rate: int
) -> Iterator[tuple[Samples, bool]]:
    """Resample `count` mono samples that come in chunks. Yield each with whether it is the last."""
    stream = soxr.ResampleStream(from_rate, to_rate, 1) if from_rate != to_rate else None
    owed = math.ceil(count * to_rate / from_rate)
    for chunk in chunks:
        count -= len(chunk)
        if stream:
            chunk = stream.resample_chunk(np.ascontiguousarray(chunk), last=not count)[:owed]
        owed -= len(chunk)
        yield (chunk, False) if count else (np.pad(chunk, (0, owed)), True)


def encode(samples: Samples, sample_rate: int) -> tuple[bytes, str]:
    """Encode samples as 16-bit FLAC where that is exact, and else as 24-bit FLAC or float WAV.

    Returns the file's content and its extension.
    """
    scaled = samples.T * 32768.0
    content = io.BytesIO()
    suits_flac = len(samples) <= _FLAC_MAX_CHANNELS and sample_rate <= _FLAC_MAX_RATE
    if not suits_flac or scaled.max() > 32767 or scaled.min() < -32768:
        soundfile.write(content, samples.T, sample_rate, "FLOAT", format="WAV")
        return content.getvalue(), "wav"
    if np.array_equal(scaled, whole := scaled.astype(np.int16)):
        soundfile.write(content, whole, sample_rate, "PCM_16", format="FLAC")
    else:
        top_bits = np.rint(scaled * 256).astype(np.int32) << 8
        soundfile.write(content, top_bits, sample_rate, "PCM_24", format="FLAC")
    return content.getvalue(), "flac"
