"""The plainest WAV files: 16-bit PCM, laid out as libsndfile, SoX and FFmpeg write it."""

import struct

import msgspec

MAGIC = b"RIFF"

_START = struct.Struct("<4sI8sIHHIIHH")  # up to the end of the `fmt ` chunk
_CHUNK = struct.Struct("<4sI")
_SOFTWARE_NOTE = struct.Struct("<4sI8sI")  # a `LIST` chunk that only names the encoder
_PCM, _FORMAT_BYTES, _SAMPLE_BITS = 1, 16, 16
_MOST_CHANNELS, _HIGHEST_RATE = 64, 768_000
# libsndfile refuses samples that start like one of these formats.
_OTHER_CODECS = (b"wvpk", b"OggS")


class WaveInfo(msgspec.Struct, frozen=True, gc=False):
    sample_rate: int
    channels: int
    samples: int


def read_intact_header(head: bytes, size: int) -> WaveInfo | None:
    """Return the header if all its fields agree with each other and with the file's size.

    This is several times as fast as libsndfile, which judges every file that gives None.
    """
    if len(head) < _START.size + _SOFTWARE_NOTE.size:
        return None
    *layout, channels, rate, bytes_per_second, frame_bytes, bits = _START.unpack_from(head)
    if layout != [MAGIC, size - _CHUNK.size, b"WAVEfmt ", _FORMAT_BYTES, _PCM]:
        return None
    if not (0 < channels <= _MOST_CHANNELS and 0 < rate <= _HIGHEST_RATE):
        return None
    if (bits, frame_bytes, bytes_per_second) != (_SAMPLE_BITS, 2 * channels, 2 * channels * rate):
        return None
    position = _skip_software_note(head, _START.size)
    start = position + _CHUNK.size
    if start + len(_OTHER_CODECS[0]) > len(head) or head.startswith(_OTHER_CODECS, start):
        return None
    samples, rest = divmod(size - start, frame_bytes)
    if rest or _CHUNK.unpack_from(head, position) != (b"data", size - start):
        return None
    return WaveInfo(rate, channels, samples)


def _skip_software_note(head: bytes, position: int) -> int:
    """Return the position after the chunk in which FFmpeg names itself, if there is one."""
    name, length, kind, text_bytes = _SOFTWARE_NOTE.unpack_from(head, position)
    note_bytes = _SOFTWARE_NOTE.size + text_bytes + text_bytes % 2
    is_note = (name, kind, length) == (b"LIST", b"INFOISFT", note_bytes - _CHUNK.size)
    return position + note_bytes if is_note and text_bytes else position
