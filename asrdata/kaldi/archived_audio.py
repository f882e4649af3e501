"""Where a recording lies in an archive: Kaldi's of WAV files, or ESPnet's of any audio files."""

import os

from asrdata.errors import AsrDataError
from asrdata.kaldi.waves import measure_wave_bytes
from asrdata.runtime import storage

# In ESPnet's archives an entry is this mark, a byte with the width of a little-endian size, that
# size, and then so many bytes of an audio file.
_MARK = b"AUDIO"
_WIDTHS = range(1, 9)
_LONGEST_HEADER = len(_MARK) + 1 + _WIDTHS[-1]


def find_archived_audio(path: str, offset: int) -> tuple[int, int]:
    """Find the first byte and the size of the audio file of the entry at this offset.

    In ESPnet's archives, the offset may also be that of the audio file, as this function gives it.
    """
    try:
        with storage.open_unbuffered(path) as file:
            archive_bytes = file.seek(0, os.SEEK_END)
            start = file.seek(min(max(0, offset - _LONGEST_HEADER), archive_bytes))
            nearby = file.read(2 * _LONGEST_HEADER)
    except OSError as error:
        raise AsrDataError(f"Cannot open {path}: {error.strerror}.") from error
    for width in _WIDTHS:
        header_bytes = len(_MARK) + 1 + width
        for entry in offset - start, offset - start - header_bytes:
            if entry >= 0 and nearby.startswith(_MARK + bytes([width]), entry):
                end = entry + header_bytes
                size = int.from_bytes(nearby[end - width : end], "little")
                if start + end + size > archive_bytes:
                    raise AsrDataError(f"{path} ends inside the audio at byte {offset:,}.")
                return start + end, size
    return offset, measure_wave_bytes(path, offset)
