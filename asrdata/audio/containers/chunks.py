"""Formats whose header states the size of one block of samples: WAV, AIFF, AU and their kin."""

import re
import struct
from typing import BinaryIO

import msgspec

from asrdata.audio.containers.shortfall import (
    NEGLIGIBLE_SECONDS,
    Shortfall,
    describe_missing_end,
    describe_unread_end,
)

_MOST_CHUNKS = 1000  # A run of zeros would otherwise be walked as millions of empty chunks.
_BLOCK_BYTES = 1 << 16
_SPHERE_FIELD = re.compile(rb"(sample_count|channel_count|sample_n_bytes) -(?:i|s\d) (\d{1,18})")
_CHUNK_NAME = re.compile(rb"[A-Za-z_][ -~]{3}")
_TAGS = (b"LIST", b"ID3", b"id3 ", b"TAG", b"APETAGEX")


class _ChunkStyle(msgspec.Struct, frozen=True, gc=False):
    first_chunk: int  # its position in the file
    header: struct.Struct  # a chunk's name and size
    alignment: int
    audio_name: bytes
    audio_prefix: int = 0  # bytes of the audio chunk that come before the samples
    size_includes_header: bool = False


_RIFF = _ChunkStyle(12, struct.Struct("<4sI"), 2, b"data")
_STYLES = {
    b"RIFF": _RIFF,
    b"RF64": _RIFF,
    b"RIFX": _ChunkStyle(12, struct.Struct(">4sI"), 2, b"data"),
    b"riff": _ChunkStyle(40, struct.Struct("<4s12xQ"), 8, b"data", size_includes_header=True),
    b"FORM": _ChunkStyle(12, struct.Struct(">4sI"), 2, b"SSND", audio_prefix=8),
    b"caff": _ChunkStyle(8, struct.Struct(">4sQ"), 1, b"data", audio_prefix=4),
}
_AU_HEADERS = {b".snd": struct.Struct(">4xII"), b"dns.": struct.Struct("<4xII")}


class SampleBlock(msgspec.Struct, frozen=True, gc=False):
    """Where a file's samples lie."""

    start: int
    stated_bytes: int
    present_bytes: int  # from `start` to the end of the file
    style: _ChunkStyle | None = None  # of the chunks that may follow

    @property
    def is_cut(self) -> bool:
        return self.stated_bytes > self.present_bytes and not _is_placeholder(self.stated_bytes)


def find_sample_block(stream: BinaryIO, head: bytes, size: int) -> SampleBlock | None:
    """Locate the samples of a file that starts with `head`. None for any other format."""
    magic = head[:4]
    if magic in _STYLES:
        return _find_audio_chunk(stream, head, size, _STYLES[magic])
    if magic in _AU_HEADERS and len(head) >= _AU_HEADERS[magic].size:
        start, stated_bytes = _AU_HEADERS[magic].unpack_from(head)
        return SampleBlock(start, stated_bytes, size - start)
    if magic == b"NIST":
        return _find_sphere_samples(head, size)
    return None


def find_shortfall(
    stream: BinaryIO, block: SampleBlock, seconds: float, bytes_per_second: float | None
) -> Shortfall | None:
    """Compare the block with the `seconds` that libsndfile reads of it.

    `bytes_per_second` is None for a compressed encoding.
    """
    if block.stated_bytes == block.present_bytes:
        return None
    if bytes_per_second is None:
        if not seconds:
            return None
        bytes_per_second = max(1, min(block.stated_bytes, block.present_bytes)) / seconds
    if block.is_cut:
        return describe_missing_end(seconds, block.stated_bytes / bytes_per_second)
    # In some formats libsndfile reads on to the end of the file, whatever the header says.
    read_bytes = max(block.stated_bytes, round(seconds * bytes_per_second))
    negligible_bytes = NEGLIGIBLE_SECONDS * bytes_per_second if seconds else 0
    if block.present_bytes - read_bytes <= negligible_bytes:
        return None
    end = block.start + block.present_bytes
    unexplained = _skip_metadata(stream, block.start + read_bytes, end, block.style)
    if end - unexplained <= negligible_bytes or (seconds and _is_padding(stream, unexplained)):
        return None
    held_seconds = (read_bytes + end - unexplained) / bytes_per_second
    cause = f"its header states a data size of {block.stated_bytes:,} bytes"
    return describe_unread_end(seconds, held_seconds, cause)


def _find_audio_chunk(
    stream: BinaryIO, head: bytes, size: int, style: _ChunkStyle
) -> SampleBlock | None:
    position = style.first_chunk
    for _ in range(_MOST_CHUNKS):
        body = position + style.header.size
        if body > size:
            break
        name, length = _read_chunk_header(stream, head, position, style)
        if name == style.audio_name:
            if head.startswith(b"RF64") and head[12:16] == b"ds64":
                length = int.from_bytes(head[28:36], "little")
            start = body + style.audio_prefix
            return SampleBlock(start, max(0, length - style.audio_prefix), size - start, style)
        position = body + length + -length % style.alignment
    return None


def _read_chunk_header(
    stream: BinaryIO, head: bytes, position: int, style: _ChunkStyle
) -> tuple[bytes, int]:
    """Read a chunk's name and the length of its body, from `head` if that reaches far enough."""
    if position + style.header.size <= len(head):
        name, length = style.header.unpack_from(head, position)
    else:
        stream.seek(position)
        name, length = style.header.unpack(stream.read(style.header.size))
    return name, max(0, length - style.header.size) if style.size_includes_header else length


def _find_sphere_samples(head: bytes, size: int) -> SampleBlock | None:
    fields = {name: int(value) for name, value in _SPHERE_FIELD.findall(head)}
    header_bytes = head[8:16].strip()
    is_compressed = b"embedded-" in head
    if b"sample_count" not in fields or not header_bytes.isdigit() or is_compressed:
        return None
    frame_bytes = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 1)
    start = int(header_bytes)
    return SampleBlock(start, fields[b"sample_count"] * frame_bytes, size - start)


def _is_placeholder(size: int) -> bool:
    """Tell whether a size is about the largest integer, as from a writer that cannot seek."""
    return 0x7EFF0000 <= size <= 0x8000FFFF or 0xFFFF0000 <= size <= 0xFFFFFFFF or size >= 2**62


def _skip_metadata(stream: BinaryIO, position: int, end: int, style: _ChunkStyle | None) -> int:
    """Return the position of the first byte that belongs to no chunk and no tag."""
    for _ in range(_MOST_CHUNKS):
        stream.seek(position)
        ahead = stream.read(32)
        # Writers disagree on whether a chunk is padded to its alignment.
        padding = len(ahead) - len(ahead.lstrip(b"\0"))
        ahead = ahead[padding:]
        if ahead.startswith(_TAGS):
            return end
        if style is None or len(ahead) < style.header.size or not _CHUNK_NAME.match(ahead):
            break
        _, length = _read_chunk_header(stream, ahead, 0, style)
        chunk_end = position + padding + style.header.size + length
        if chunk_end > end:
            break
        position = chunk_end
    return position


def _is_padding(stream: BinaryIO, position: int) -> bool:
    """Tell whether the file has only zeros from this position on."""
    stream.seek(position)
    while block := stream.read(_BLOCK_BYTES):
        if block.strip(b"\0"):
            return False
    return True
