"""Decoding, resampling and encoding. Samples are float32 within ±1, as (channels, samples)."""

import io
import math
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from asrdata.audio.decoders.flac import decode_flac, is_kernel_worth_loading
from asrdata.audio.decoders.mp3 import RUN_UP_SECONDS, SequentialSound, decode_mp3_excerpt
from asrdata.audio.decoders.wave import read_plain_wave
from asrdata.audio.headers import FLOAT_SUBTYPES
from asrdata.audio.location import AudioFile, open_bytes, open_decoder
from asrdata.errors import RowError

Samples = NDArray[np.float32]

CHUNK_SAMPLES = 1 << 20  # of each channel, when a long span is read in chunks

_HALF_UP = 0.500000005
_FLAC_MAX_CHANNELS, _FLAC_MAX_RATE = 8, 384_000


class Encoded(NamedTuple):
    """What `encode_chunks` has written."""

    extension: str
    channels: int
    samples: int


def to_samples(seconds: float, sample_rate: int) -> int:
    """Round half up after dropping float noise, exactly as Lhotse does."""
    return int(seconds * sample_rate + _HALF_UP)


def list_sample_counts(seconds: list[float], sample_rates: list[int]) -> list[int]:
    """Apply `to_samples` to each pair."""
    exact = np.array(seconds, np.float64) * np.array(sample_rates, np.float64)
    counts: list[int] = (exact + _HALF_UP).astype(np.int64).tolist()
    return counts


def read_samples(file: AudioFile, start: int, count: int, out: Samples | None = None) -> Samples:
    """Read exactly `count` samples of every channel, from sample `start`, into `out` if given."""
    with open_bytes(file) as stream:
        samples = _read_span(file, stream, start, count, out)
    if out is None or samples is out:
        return samples
    if samples.shape != out.shape:
        raise RowError("channel_mismatch", f"{file} has {len(samples)} channels, not {len(out)}")
    out[:] = samples
    return out


def read_sample_chunks(file: AudioFile, start: int, count: int) -> Iterator[Samples]:
    """Read what `read_samples` would, in chunks of `CHUNK_SAMPLES` and a last one with the rest."""
    stop = start + count
    spans = [(at, min(CHUNK_SAMPLES, stop - at)) for at in range(start, stop, CHUNK_SAMPLES)]
    with open_bytes(file) as stream:
        with open_decoder(file, stream) as sound:
            format = sound.format
        if format == "FLAC":  # Its frames are independent, and `_read_span` is quicker.
            yield from (_read_span(file, stream, at, size, None) for at, size in spans)
            return
        # A lossy decoder has a state, so one must go through the whole span.
        stream.seek(0)
        with SequentialSound(stream) if format == "MP3" else open_decoder(file, stream) as sound:
            for at, size in spans:
                yield _read_from_decoder(file, sound, start if at == start else None, size)


def _read_span(
    file: AudioFile, stream: BinaryIO, start: int, count: int, out: Samples | None
) -> Samples:
    """Read a span in the quickest way that takes it. That way may put it in `out`."""
    if (integers := read_plain_wave(stream, start, count)) is not None:
        return _scale_16_bits(integers.T, out)
    with open_decoder(file, stream) as sound:
        try:
            if sound.format == "FLAC" and is_kernel_worth_loading(count):
                samples = decode_flac(sound, stream, start, count, out)
            elif sound.format == "MP3":
                excerpt = decode_mp3_excerpt(file, sound, stream, start, count)
                samples = None if excerpt is None else excerpt.T
            else:
                return _read_from_decoder(file, sound, start, count)
        except soundfile.LibsndfileError:
            samples = None
    if samples is not None:
        return samples
    # Whatever is irregular, the general decoder reads or names.
    with open_decoder(file, stream) as sound:
        return _read_from_decoder(file, sound, start, count)


def _read_from_decoder(
    file: AudioFile, sound: soundfile.SoundFile, start: int | None, count: int
) -> Samples:
    """Read a span with a new decoder. With no `start`, go on from the decoder's last read."""
    run_up = 0
    # NumPy turns 16 bits into floats faster than libsndfile does.
    dtype = "int16" if sound.subtype == "PCM_16" else "float32"
    try:
        if start:
            run_up = min(start, RUN_UP_SECONDS * sound.samplerate) if sound.format == "MP3" else 0
            if start > run_up:
                sound.seek(start - run_up)
        samples: Samples = sound.read(run_up + count, dtype, always_2d=True)[run_up:]
    except soundfile.LibsndfileError as error:
        cause = error.error_string.rstrip(".")
        raise RowError("undecodable_audio", f"{file} is damaged: {cause}") from error
    # libsndfile skips a page whose checksum is wrong, and only logs it.
    if sound.format == "OGG" and "reports a hole" in sound.extra_info:
        raise RowError("undecodable_audio", f"{file} is damaged: an Ogg page is corrupt")
    if len(samples) < count:
        raise RowError("truncated_audio", f"{file} gave {len(samples):,} of {count:,} samples")
    if sound.subtype in FLOAT_SUBTYPES and not np.isfinite(samples).all():
        raise RowError("non_finite_audio", f"{file} holds NaN or infinite samples")
    return _scale_16_bits(samples.T, None) if dtype == "int16" else samples.T


def _scale_16_bits(integers: NDArray[np.number], out: Samples | None) -> Samples:
    fits = out is not None and out.shape == integers.shape
    samples: Samples = np.multiply(integers, np.float32(2**-15), out=out if fits else None)
    return samples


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
    """Resample `count` samples that come in chunks. Yield each with whether it is the last.

    Chunks are (channels, samples), or (samples,) for one channel.
    """
    stream = None
    owed = math.ceil(count * to_rate / from_rate)
    for chunk in chunks:
        count -= chunk.shape[-1]
        if from_rate != to_rate:
            channels = len(np.atleast_2d(chunk))
            stream = stream or soxr.ResampleStream(from_rate, to_rate, channels)
            chunk = stream.resample_chunk(np.ascontiguousarray(chunk.T), last=not count)[:owed].T
        owed -= chunk.shape[-1]
        if owed and not count:
            chunk = np.concatenate([chunk, np.zeros((*chunk.shape[:-1], owed), np.float32)], -1)
        yield chunk, not count


def encode(samples: Samples, sample_rate: int) -> tuple[bytes, str]:
    """Encode samples as 16-bit FLAC where that is exact, and else as 24-bit FLAC or float WAV.

    Returns the file's content and its extension.
    """
    content = io.BytesIO()
    encoded = encode_chunks(lambda: [samples], sample_rate, content)
    return content.getvalue(), encoded.extension


def encode_chunks(
    read_chunks: Callable[[], Iterable[Samples]], sample_rate: int, output: BinaryIO
) -> Encoded:
    """Write to an empty, seekable file what `encode` makes of the chunks when they are joined.

    The first chunk chooses the encoding. If a later one needs more, all are read again.
    """
    subtype = "PCM_16"
    while True:
        chunks = (chunk for chunk in read_chunks() if chunk.size)
        subtype, stored = _quantize(next(chunks), sample_rate, subtype)
        format = "WAV" if subtype == "FLOAT" else "FLAC"
        samples, channels = stored.shape
        with soundfile.SoundFile(
            output, "w", sample_rate, channels, subtype, format=format
        ) as sound:
            sound.write(stored)
            for chunk in chunks:
                needed, stored = _quantize(chunk, sample_rate, subtype)
                if needed != subtype:
                    break
                sound.write(stored)
                samples += len(stored)
            else:
                return Encoded(format.lower(), channels, samples)
        subtype = needed
        output.seek(0)
        output.truncate()


def _quantize(samples: Samples, sample_rate: int, least: str) -> tuple[str, NDArray[np.number]]:
    """Choose a subtype no smaller than `least`, and give the (samples, channels) to write in it."""
    scaled = samples.T * 32768.0
    suits_flac = len(samples) <= _FLAC_MAX_CHANNELS and sample_rate <= _FLAC_MAX_RATE
    if least == "FLOAT" or not suits_flac or scaled.max() > 32767 or scaled.min() < -32768:
        return "FLOAT", samples.T
    if least == "PCM_16" and np.array_equal(scaled, whole := scaled.astype(np.int16)):
        return "PCM_16", whole
    return "PCM_24", np.rint(scaled * 256).astype(np.int32) << 8
