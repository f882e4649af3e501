"""Plain 16-bit WAV. For a short span, opening libsndfile takes longer than reading the samples."""

import os
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from asrdata.audio.containers.wave import MAGIC, read_intact_header

_HEAD_BYTES = 1024


def read_plain_wave(stream: BinaryIO, start: int, count: int) -> NDArray[np.int16] | None:
    """Read a span as (samples, channels). Return None unless the file is plain and holds it all."""
    stream.seek(0)
    head = stream.read(_HEAD_BYTES)
    if not head.startswith(MAGIC):
        return None
    size = stream.seek(0, os.SEEK_END)
    info = read_intact_header(head, size)
    if info is None or start + count > info.samples:
        return None
    frame_bytes = 2 * info.channels
    stream.seek(size - (info.samples - start) * frame_bytes)
    content = stream.read(count * frame_bytes)
    if len(content) < count * frame_bytes:
        return None
    return np.frombuffer(content, "<i2").reshape(count, info.channels)
