"""FLAC, as RFC 9639 lays it out in sections 8 and 9: a header, and then numbered frames."""

import re
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO

import msgspec

from asrdata.audio.containers.crc import crc16_holds

MAGIC = b"fLaC"

ReadAt = Callable[[int, int], bytes]  # takes a size and a position, as `os.pread` does

# As far as we read it: the largest block, the largest frame in two parts, and the packed rest.
_STREAM_INFO = struct.Struct(">10xH3xBHQ")
_LONGEST_FRAME_HEADER = 16
# A stream's marker with the header of its first block, or a frame's sync code.
_STREAM_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_FRAME_SYNC = re.compile(rb"\xff[\xf8\xf9]")
_BLOCK_SIZES = (0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << shift for shift in range(8)))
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

    def read_at(count: int, position: int) -> bytes:
        stream.seek(position)
        return stream.read(count)

    info = parse_stream_info(head)
    return info if any(map(crc16_holds, find_last_frames(read_at, info, size))) else None


def find_last_frames(read_at: ReadAt, info: StreamInfo, size: int) -> Iterator[bytes]:
    """Yield each end of the file that starts as its last frame should. Audio may mimic that."""
    if not (info.sample_rate and info.block_size and 0 < info.largest_frame < size):
        return
    # Two files of equal length that were joined end in the right frame too, but are too large.
    most_audio_bytes = -(-info.samples // info.block_size) * info.largest_frame
    if size > most_audio_bytes and size - _find_first_frame(read_at, size) > most_audio_bytes:
        return
    tail = read_at(info.largest_frame, size - info.largest_frame)
    start = len(tail)
    while (start := tail.rfind(b"\xff\xf8", 0, start)) >= 0:
        frame = _parse_frame(tail[start : start + _LONGEST_FRAME_HEADER], info.block_size)
        if frame and frame.first_sample + frame.samples == info.samples:
            yield tail[start:]


def measure_contents(content: bytes) -> Contents:
    """Add up the frames of every stream in the file, whatever the headers state."""
    starts = [found.start() for found in _STREAM_START.finditer(content)]
    seconds = 0.0
    for start, end in zip(starts, [*starts[1:], len(content)], strict=False):
        info = parse_stream_info(content[start : start + _STREAM_INFO.size])
        if info.sample_rate:
            seconds += _count_frame_samples(content, start, end, info) / info.sample_rate
    return Contents(seconds, len(starts))


def parse_stream_info(head: bytes) -> StreamInfo:
    """Read the block that a stream starts with. If it is cut short, it states nothing."""
    if len(head) < _STREAM_INFO.size:
        return StreamInfo(0, 0, 0, 0, 0)
    block_size, frame_high, frame_low, packed = _STREAM_INFO.unpack_from(head)
    sample_rate, channels, samples = packed >> 44, (packed >> 41 & 7) + 1, packed & (2**36 - 1)
    return StreamInfo(sample_rate, channels, samples, block_size, frame_high << 16 | frame_low)


def _find_first_frame(read_at: ReadAt, size: int) -> int:
    """Return the position after the last block of metadata."""
    position = len(MAGIC)
    while position < size:
        block_header = int.from_bytes(read_at(4, position), "big")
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
