"""FLAC through our own kernel, after libsndfile has accepted the file's metadata."""

from typing import BinaryIO, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray

from asrdata.audio.containers.flac import MAGIC

_BIT_DEPTHS = {"PCM_S8": 8, "PCM_16": 16, "PCM_24": 24}
# After a seek, libFLAC has read the frame that it sought, and at most 8 KiB more.
_READ_AHEAD_BYTES = 1 << 14

_STREAM_STARTS = (MAGIC + b"\x00\x00\x00\x22", MAGIC + b"\x80\x00\x00\x22")
_STREAM_INFO_END = 42
_LAST_BLOCK = 0x80
_PADDING, _SEEK_TABLE, _COMMENTS = 1, 3, 4
_SEEK_POINT_BYTES = 18

# Loading the kernel takes half a second, and compiling it several. So a process leaves its first
# minutes of audio to libsndfile, and a small job never waits.
_samples_before_kernel = 1 << 22


class _Layout(NamedTuple):
    block_size: int  # samples in each frame but the last
    first_frame: int  # its position in the file
    has_plain_metadata: bool


def is_kernel_worth_loading(count: int) -> bool:
    """Note that `count` samples are to be decoded, and tell whether the kernel should do it."""
    global _samples_before_kernel
    _samples_before_kernel -= count
    return _samples_before_kernel <= 0


def decode_flac(
    sound: soundfile.SoundFile,
    stream: BinaryIO,
    start: int,
    count: int,
    out: NDArray[np.float32] | None,
) -> NDArray[np.float32] | None:
    """Decode a span as (channels, samples). Return None if anything about it is irregular.

    `sound` is a decoder that has just been opened on `stream`, and cannot be read afterwards. It
    makes the same seeks as for reading the span itself, so a file in which others could not seek
    fails here too. Those seeks also show which bytes hold the span.
    """
    # Numba is slow to import, and most commands decode nothing.
    from asrdata.audio.decoders.flac_kernel import Settings, decode_frames

    stop = start + count
    if sound.subtype not in _BIT_DEPTHS or not start < stop <= sound.frames:
        return None
    decoder_position = stream.tell()
    layout = _read_layout(stream)
    stream.seek(decoder_position)
    if layout is None:
        return None
    block_size, first_byte = layout.block_size, layout.first_frame
    settings = Settings(sound.samplerate, sound.channels, _BIT_DEPTHS[sound.subtype], block_size)

    if start:
        sound.seek(start)
        largest_frame = block_size * settings.channels * 4
        first_byte = max(first_byte, stream.tell() - _READ_AHEAD_BYTES - largest_frame)
    elif not layout.has_plain_metadata:
        sound.read(1)  # libFLAC reports some faults of the metadata only at the first frame.
    byte_count = -1
    if stop < sound.frames:
        # soundfile seeks after a read, and the search depends on the frame that was decoded last.
        sound.seek(stop - 1)
        sound.seek(stop)
        byte_count = max(0, stream.tell() - first_byte)
    stream.seek(first_byte)
    if out is None or out.shape != (settings.channels, count):
        out = np.empty((settings.channels, count), np.float32)
    return out if decode_frames(stream.read(byte_count), settings, start, out) else None


def compile_flac_decoder() -> None:
    """Compile or load the kernel now, so that processes forked from this one need not."""
    from asrdata.audio.decoders.flac_kernel import load_machine_code

    global _samples_before_kernel
    load_machine_code()
    _samples_before_kernel = 0


def _read_layout(stream: BinaryIO) -> _Layout | None:
    """Read the metadata, if the file is of the usual kind.

    That excludes a leading ID3 tag, an unknown length, and frames of different sizes.
    """
    stream.seek(0)
    head = stream.read(_STREAM_INFO_END)
    fewest_samples, most_samples = head[8:10], head[10:12]
    length = int.from_bytes(head[21:26], "big") % 2**36
    if head[:8] not in _STREAM_STARTS or fewest_samples != most_samples or not length:
        return None
    position = _STREAM_INFO_END
    is_last_block = head[4] & _LAST_BLOCK
    is_plain = True
    while not is_last_block:
        stream.seek(position)
        header = stream.read(4)
        if len(header) < 4:
            return None
        is_last_block = header[0] & _LAST_BLOCK
        kind, size = header[0] & ~_LAST_BLOCK, int.from_bytes(header[1:], "big")
        is_plain = is_plain and _is_plain_block(stream, kind, size)
        position += 4 + size
    return _Layout(int.from_bytes(most_samples, "big"), position, is_plain)


def _is_plain_block(stream: BinaryIO, kind: int, size: int) -> bool:
    """Tell whether the next block of metadata is padding, a seek table or whole comments."""
    if kind != _COMMENTS:
        return kind == _PADDING or (kind == _SEEK_TABLE and size % _SEEK_POINT_BYTES == 0)
    block = stream.read(size)
    position = 4 + int.from_bytes(block[:4], "little")  # after the encoder's name
    comments = int.from_bytes(block[position : position + 4], "little")
    position += 4
    for _ in range(min(comments, size)):
        position += 4 + int.from_bytes(block[position : position + 4], "little")
    return position == size
