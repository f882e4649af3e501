"""FLAC, as RFC 9639 lays it out in sections 8 and 9: a header, and then numbered frames."""

import re
from typing import BinaryIO

import msgspec

MAGIC = b"fLaC"

_STREAM_INFO_END = 26  # as far as we read it
_LONGEST_FRAME_HEADER = 16
# A stream's marker with the header of its first block, or a frame's sync code.
_STREAM_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_FRAME_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << shift for shift in range(8)))
_CRC16_FOLDS = [(k, 15 * k, 2 ** (15 * k) - 1) for k in (2**n for n in range(16, -1, -1))]
_RATE_BYTES = {12: 1, 13: 2, 14: 2}


class StreamInfo(msgspec.Struct, frozen=True, gc=False):
    sample_rate: int
    channels: int
    samples: int  # 0 if the encoder did not know
    block_size: int  # samples in each frame but the last
    largest_frame: int  # bytes; 0 if the encoder did not know


class _Frame(msgspec.Struct, frozen=True, gc=False):
    first_sample: int
    samples: int
    header_bytes: int


class Contents(msgspec.Struct, frozen=True, gc=False):
    seconds: float
    streams: int  # more than one if files have been joined


def read_intact_header(stream: BinaryIO, head: bytes, size: int) -> StreamInfo | None:
    """Return the header if a whole last frame ends just where it says; None when in any doubt.

    This is several times as fast as opening the file and seeking to its end with libsndfile.
    """
    info = _parse_stream_info(head)
    if not (info.sample_rate and info.block_size and 0 < info.largest_frame < size):
        return None
    # Two files of equal length that were joined end in the right frame too, but are too large.
    most_audio_bytes = -(-info.samples // info.block_size) * info.largest_frame
    if size > most_audio_bytes and size - _find_first_frame(stream, size) > most_audio_bytes:
        return None
    stream.seek(size - info.largest_frame)
    tail = stream.read(info.largest_frame)
    start = len(tail)
    while (start := tail.rfind(b"\xff\xf8", 0, start)) >= 0:
        frame = _parse_frame(tail[start : start + _LONGEST_FRAME_HEADER], info.block_size)
        is_last = frame is not None and frame.first_sample + frame.samples == info.samples
        if is_last and _crc16_holds(tail[start:]):
            return info
    return None


def measure_contents(content: bytes) -> Contents:
    """Add up the frames of every stream in the file, whatever the headers state."""
    starts = [found.start() for found in _STREAM_START.finditer(content)]
    seconds = 0.0
    for start, end in zip(starts, [*starts[1:], len(content)], strict=False):
        info = _parse_stream_info(content[start : start + _STREAM_INFO_END])
        if info.sample_rate:
            seconds += _count_frame_samples(content, start, end, info) / info.sample_rate
    return Contents(seconds, len(starts))


def _parse_stream_info(head: bytes) -> StreamInfo:
    packed = int.from_bytes(head[18:_STREAM_INFO_END], "big")
    sample_rate, channels, samples = packed >> 44, (packed >> 41 & 7) + 1, packed & (2**36 - 1)
    block_size = int.from_bytes(head[10:12], "big")
    largest_frame = int.from_bytes(head[15:18], "big")
    return StreamInfo(sample_rate, channels, samples, block_size, largest_frame)


def _find_first_frame(stream: BinaryIO, size: int) -> int:
    """Return the position after the last block of metadata."""
    position = len(MAGIC)
    while position < size:
        stream.seek(position)
        block_header = int.from_bytes(stream.read(4), "big")
        position += 4 + (block_header & 0xFFFFFF)
        if block_header >> 31:
            break
    return position


def _count_frame_samples(content: bytes, start: int, end: int, info: StreamInfo) -> int:
    """Count the samples in frames that follow on from each other. Audio may mimic a sync code."""
    samples = 0
    previous = None
    for sync in _FRAME_SYNC.finditer(content, start, end):
        header = content[sync.start() : sync.start() + _LONGEST_FRAME_HEADER]
        frame = _parse_frame(header, info.block_size)
        if frame is None or not _crc8_holds(header[: frame.header_bytes]):
            continue
        if frame.first_sample == samples:
            samples += frame.samples
            previous = frame
        elif previous and frame.first_sample == previous.first_sample + info.block_size:
            samples = frame.first_sample + frame.samples  # The previous one was a mimic.
            previous = frame
    return samples


def _parse_frame(header: bytes, block_size: int) -> _Frame | None:
    """Read a frame's header: a sync code, two bytes of settings, and a number coded like UTF-8."""
    if len(header) < 6:
        return None
    leading_ones = 8 - (header[4] ^ 0xFF).bit_length()
    if leading_ones in (1, 8):
        return None
    number = header[4] & (0x7F >> leading_ones)
    position = 4 + (leading_ones or 1)
    for byte in header[5:position]:
        number = number << 6 | byte & 0x3F
    size_code = header[2] >> 4
    samples = _BLOCK_SIZES[size_code]
    if size_code in (6, 7):  # The size follows, in one byte or two.
        size_end = position + size_code - 5
        samples = int.from_bytes(header[position:size_end], "big") + 1
        position = size_end
    header_bytes = position + _RATE_BYTES.get(header[2] & 15, 0) + 1
    numbers_samples = header[1] & 1
    return _Frame(number if numbers_samples else number * block_size, samples, header_bytes)


def _crc8_holds(header: bytes) -> bool:
    """Tell whether the header, as a polynomial over bits, is a multiple of x^8 + x^2 + x + 1."""
    number = int.from_bytes(header, "big")
    while top := number >> 8:
        number = number & 0xFF ^ top << 2 ^ top << 1 ^ top
    return number == 0


def _crc16_holds(frame: bytes) -> bool:
    """Tell whether the frame, as a polynomial over bits, is a multiple of (x + 1)(x^15 + x + 1).

    That product is FLAC's CRC-16. Modulo the second factor, x^(15k) = x^k + 1 for any power of two
    k, so the top of the number folds onto the rest in a few steps, with no loop over bytes.
    """
    number = int.from_bytes(frame, "big")
    if number.bit_count() % 2:
        return False
    for k, low_bits, mask in _CRC16_FOLDS:
        while top := number >> low_bits:
            number = number & mask ^ top << k ^ top
    return number == 0
