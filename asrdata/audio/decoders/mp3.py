"""MP3 from the middle of a long file.

To seek, libsndfile walks over every frame from the start, so all the segments of a recording would
take time that grows with the square of its length. We walk once, note where the frames lie, and
hand libsndfile an excerpt.
"""

import array
import functools
import io
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from asrdata.audio.containers.mpeg import Frame, find_frames, parse_frame, skip_id3_tags
from asrdata.audio.location import AudioFile, open_bytes
from asrdata.runtime import storage

# A frame borrows bits from earlier ones, so decoding needs a run-up.
RUN_UP_SECONDS = 1

_NEAR_SECONDS = 10  # So far, libsndfile's own seeking is as quick.
# Frames from one entry of the index to the next. The decoder's filter goes through its phases a
# whole number of times in them, so an excerpt is rounded just as the whole file is.
_STRIDE = 32
_LAYER_BITS, _LAYER_3, _HAS_NO_CHECKSUM = 0b110, 0b010, 0b001  # in a header's second byte
_XING_TAGS = (b"Xing", b"Info")
_XING_HAS_FRAMES, _XING_HAS_BYTES = 1, 2


class SequentialSound(soundfile.SoundFile):  # type: ignore[misc]
    """A decoder that does not seek after each read, as soundfile's does. That upsets libmpg123."""

    def seekable(self) -> bool:
        return False


@dataclass(frozen=True)
class _Index:
    """The frames of a file, as far as they follow each other without a gap or a change."""

    first: Frame
    xing_frame: bytes  # which holds no audio; empty if there is none
    positions: "array.array[int]"  # of every `_STRIDE`th frame of audio, and of the last one's end
    frames: int


def decode_mp3_excerpt(
    file: AudioFile, sound: soundfile.SoundFile, stream: BinaryIO, start: int, count: int
) -> NDArray[np.float32] | None:
    """Decode a span as (samples, channels). Return None if libsndfile should seek to it instead.

    `sound` is a decoder on `stream`, and cannot be read afterwards.
    """
    is_near = start < _NEAR_SECONDS * sound.samplerate
    if is_near or file.is_in_memory or start + count > sound.frames:
        return None
    index = _index_file(file, storage.take_fingerprint(file.path))
    if index is None or start + count > index.frames * index.first.samples:
        return None
    stride_samples = _STRIDE * index.first.samples
    first_entry = (start - RUN_UP_SECONDS * sound.samplerate) // stride_samples
    # One more stride covers the delay, which the decoder trims from an excerpt as from the file.
    last_entry = min((start + count) // stride_samples + 2, len(index.positions) - 1)
    stream.seek(index.positions[first_entry])
    frames = stream.read(index.positions[last_entry] - index.positions[first_entry])
    excerpt = _make_excerpt(index, frames, (last_entry - first_entry) * _STRIDE)

    run_up = start - first_entry * stride_samples
    with SequentialSound(io.BytesIO(excerpt)) as decoder:
        samples: NDArray[np.float32] = decoder.read(run_up + count, "float32", always_2d=True)
    return samples[run_up:] if len(samples) == run_up + count else None


def _make_excerpt(index: _Index, frames: bytes, count: int) -> bytes:
    """Make a file of at most `count` frames, which libsndfile reads as it does the whole one."""
    frames = _mute_first_frames(frames)
    if index.xing_frame:
        # libmpg123 complains on the terminal if the header states another size than the file's.
        return _restate_size(index, len(index.xing_frame) + len(frames)) + frames
    # The length will be guessed from the size of the first frame, and must not come out too short.
    first = parse_frame(frames[:4]) or index.first
    return frames.ljust(count * first.size, b"\0")


def _mute_first_frames(frames: bytes) -> bytes:
    """Silence the frames that borrow bytes from before the excerpt, of which libmpg123 complains.

    They still lend their own bytes to the frames that follow.
    """
    muted = bytearray(frames)
    position = lendable_bytes = 0
    while frame := parse_frame(frames[position : position + 4]):
        flags = frames[position + 1]
        if flags & _LAYER_BITS != _LAYER_3:  # The other layers borrow nothing.
            break
        side_start = position + (4 if flags & _HAS_NO_CHECKSUM else 6)
        side_end = side_start + frame.xing_offset - 4
        # The side information starts with the number of borrowed bytes, in 9 bits or 8.
        other_bits = 8 * (side_end - side_start) - (9 if frame.samples == 1152 else 8)
        borrowed = int.from_bytes(frames[side_start:side_end], "big") >> other_bits
        if borrowed <= lendable_bytes:
            break
        silence = lendable_bytes << other_bits
        muted[side_start:side_end] = silence.to_bytes(side_end - side_start, "big")
        position += frame.size
        lendable_bytes += position - side_end
    return bytes(muted)


def _restate_size(index: _Index, size: int) -> bytes:
    """Return the Xing frame with another number of bytes in it."""
    frame, tag = index.xing_frame, index.first.xing_offset
    flags = int.from_bytes(frame[tag + 4 : tag + 8], "big")
    if not flags & _XING_HAS_BYTES:
        return frame
    field = tag + 8 + (4 if flags & _XING_HAS_FRAMES else 0)
    return frame[:field] + size.to_bytes(4, "big") + frame[field + 4 :]


@functools.lru_cache(maxsize=4096)
def _index_file(file: AudioFile, _version: storage.Fingerprint) -> _Index | None:
    """Index a file once. Return None if libmpg123 might count its frames otherwise."""
    with open_bytes(file) as stream:
        content = stream.read()
    position = content.find(b"\xff", skip_id3_tags(content, 0))
    first = parse_frame(content[position : position + 4])
    if first is None or position != find_frames(content, 0):
        return None
    xing_frame = b""
    if content.startswith(_XING_TAGS, position + first.xing_offset):
        xing_frame = content[position : position + first.size]
        # To libmpg123, the tag counts only after side information that is all zeros.
        if any(xing_frame[6 : first.xing_offset]):
            return None
        position += first.size

    positions = array.array("q")
    frames = 0
    while (frame := parse_frame(content[position : position + 4])) and _is_alike(frame, first):
        if content.startswith(_XING_TAGS, position + frame.xing_offset):  # A second file begins.
            break
        if frames % _STRIDE == 0:
            positions.append(position)
        position += frame.size
        frames += 1
    positions.append(position)
    return _Index(first, xing_frame, positions, frames)


def _is_alike(frame: Frame, other: Frame) -> bool:
    """Tell whether two frames differ at most in their bit rate."""
    return frame[1:] == other[1:]
