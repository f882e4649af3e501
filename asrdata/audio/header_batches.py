"""The headers of many local files at once, where they are plainly intact WAV or FLAC."""

import contextlib
import functools
import os
from collections.abc import Iterable

from asrdata.audio.containers import flac, wave
from asrdata.audio.containers.crc import check_crc16s
from asrdata.audio.headers import HEAD_BYTES, AudioInfo, describe_flac, describe_wave
from asrdata.runtime import storage

_EXTENSIONS = (".wav", ".flac", ".WAV", ".FLAC")  # Opening any other file would be in vain.
_LONGEST_FRAME_BYTES = 1 << 15  # One frame sets the room that each of a batch takes.


def read_intact_headers(paths: Iterable[str]) -> dict[str, AudioInfo]:
    """Give what `read_info` would for a few hundred local paths, in about half the time.

    A file is left out when in any doubt, and is then for `read_info` to judge.
    """
    infos: dict[str, AudioInfo] = {}
    last_frames: dict[str, bytes] = {}
    for path in dict.fromkeys(paths):
        if path.endswith(_EXTENSIONS) and (found := _read_ends(path)):
            infos[path], frame = found
            if frame:
                last_frames[path] = frame
    for path, holds in zip(last_frames, check_crc16s(list(last_frames.values())), strict=True):
        if not holds:
            del infos[path]
    return infos


def _read_ends(path: str) -> tuple[AudioInfo, bytes | None] | None:
    """Read a file's header, and a FLAC file's last frame, whose checksum is still to be tested."""
    with contextlib.suppress(OSError):
        descriptor, size = storage.open_descriptor(path)
        try:
            head = os.pread(descriptor, HEAD_BYTES, 0)
            if head.startswith(wave.MAGIC) and (plain := wave.read_intact_header(head, size)):
                return describe_wave(plain), None
            if head.startswith(flac.MAGIC):
                info = flac.parse_stream_info(head)
                read_at = functools.partial(os.pread, descriptor)
                frame = next(flac.find_last_frames(read_at, info, size), None)
                if frame and len(frame) <= _LONGEST_FRAME_BYTES:
                    return describe_flac(info), frame
        finally:
            os.close(descriptor)
    return None
