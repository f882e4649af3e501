"""MP3 and its older layers: frames of a fixed duration, and perhaps a Xing header before them."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

from asrdata.audio.containers.shortfall import (
    MISCOUNT_SECONDS,
    NEGLIGIBLE_SECONDS,
    Shortfall,
    describe_cut,
    describe_damage,
    describe_missing_end,
    describe_unread_end,
)

# Encoders and decoders disagree by a few frames about where an intact MP3 ends.
_HEADER_SLACK_SECONDS = 0.5
_FRAMES_TO_RESYNC = 4  # Tags and pictures mimic one frame's header, but not so many in a row.
_MPEG_1 = 3
_SAMPLE_RATES = {3: (44100, 48000, 32000), 2: (22050, 24000, 16000), 0: (11025, 12000, 8000)}
_LOW_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_KILOBITS = {  # by whether the version is MPEG-1, and by layer
    (True, 1): (32, 64, 96, 128, 160, 192, 224, 256, 288, 320, 352, 384, 416, 448),
    (True, 2): (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    (True, 3): (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
    (False, 1): (32, 48, 56, 64, 80, 96, 112, 128, 144, 160, 176, 192, 224, 256),
    (False, 2): _LOW_KILOBITS,
    (False, 3): _LOW_KILOBITS,
}
_XING_FIELD_BYTES = {1: 4, 2: 4, 4: 100, 8: 4}  # by flag: frames, bytes, seek table, quality


class Frame(NamedTuple):
    size: int  # bytes
    samples: int
    sample_rate: int
    xing_offset: int  # where a Xing header would start


@dataclass
class _Contents:
    seconds: float = 0.0
    stated_seconds: float | None = None  # by a Xing header at the start
    is_joined: bool = False  # A second file starts in the middle.
    has_gap: bool = False  # Between two frames lies something that is no frame and no tag.
    ends_within_frame: bool = False


def find_shortfall(content: bytes, seconds: float) -> Shortfall | None:
    """Compare the file's frames with the `seconds` that libsndfile decodes."""
    held = _walk_frames(content)
    if not held.seconds:  # Frames of a free bit rate do not state their size.
        return None
    stated = held.stated_seconds
    lacks_frames = stated is not None and stated - held.seconds > NEGLIGIBLE_SECONDS
    has_unread_frames = held.seconds - seconds > NEGLIGIBLE_SECONDS
    if held.has_gap and not held.is_joined and (lacks_frames or not seconds):
        return describe_damage("some of its frames are missing or overwritten")
    if has_unread_frames:
        return describe_unread_end(seconds, held.seconds, _explain_early_stop(held))
    if stated is None:
        if held.ends_within_frame:
            return describe_cut(seconds, "in the middle of a frame", is_certain=False)
        return None
    slack = MISCOUNT_SECONDS if held.ends_within_frame else _HEADER_SLACK_SECONDS
    return describe_missing_end(seconds, stated) if stated - seconds > slack else None


def _explain_early_stop(held: _Contents) -> str:
    if held.is_joined:
        return "it is several MP3 files joined together"
    if held.stated_seconds is not None:
        return "its Xing header states too few frames"
    return "it has no Xing header, so its length is guessed from the first frame's bit rate"


def _walk_frames(content: bytes) -> _Contents:
    held = _Contents()
    position = find_frames(content, 0)
    first = None
    while frame := parse_frame(content[position : position + 4]):
        if position + frame.size > len(content):
            held.ends_within_frame = True
            break
        xing = position + frame.xing_offset
        if content.startswith((b"Xing", b"Info"), xing):
            frames, trimmed_samples = _parse_xing(content[xing : position + frame.size])
            held.seconds -= trimmed_samples / frame.sample_rate
            if first:
                held.is_joined = True
            elif frames:
                held.stated_seconds = (frames * frame.samples - trimmed_samples) / frame.sample_rate
        else:
            held.seconds += frame.samples / frame.sample_rate
        first = first or frame
        held.is_joined |= frame.sample_rate != first.sample_rate
        position += frame.size
        if not parse_frame(content[position : position + 4]):
            is_tag = content.startswith((b"ID3", b"TAG", b"APETAGEX"), position)
            position = find_frames(content, position)
            if position < len(content):
                held.is_joined |= is_tag
                held.has_gap |= not is_tag
    held.seconds = max(0.0, held.seconds)
    return held


def skip_id3_tags(content: bytes, position: int) -> int:
    """Return the position after any ID3v2 tags that start at `position`."""
    while content.startswith(b"ID3", position):
        tag_bytes = 0
        for byte in content[position + 6 : position + 10]:
            tag_bytes = tag_bytes << 7 | byte & 0x7F
        position += 10 + tag_bytes
    return position


def find_frames(content: bytes, position: int) -> int:
    """Return where the next run of frames starts, or else the end of the file."""
    position = skip_id3_tags(content, position)
    while (position := content.find(b"\xff", position)) >= 0:
        if _starts_run(content, position):
            return position
        position += 1
    return len(content)


def _starts_run(content: bytes, position: int) -> bool:
    sample_rates = set()
    for _ in range(_FRAMES_TO_RESYNC):
        frame = parse_frame(content[position : position + 4])
        if frame is None:
            return False
        sample_rates.add(frame.sample_rate)
        position += frame.size
    return len(sample_rates) == 1


@functools.lru_cache(maxsize=1024)
def parse_frame(header: bytes) -> Frame | None:
    """Read the four bytes of a frame's header. Return None if they are not one."""
    if len(header) < 4 or header[0] != 0xFF or header[1] < 0xE0:
        return None
    version, layer = header[1] >> 3 & 3, 4 - (header[1] >> 1 & 3)
    bit_rate_code, rate_code, padding = header[2] >> 4, header[2] >> 2 & 3, header[2] >> 1 & 1
    if version not in _SAMPLE_RATES or layer == 4 or bit_rate_code in (0, 15) or rate_code == 3:
        return None
    is_mpeg_1, is_mono = version == _MPEG_1, header[3] >> 6 == 3
    sample_rate = _SAMPLE_RATES[version][rate_code]
    bit_rate = 1000 * _KILOBITS[is_mpeg_1, layer][bit_rate_code - 1]
    samples = {1: 384, 2: 1152, 3: 1152 if is_mpeg_1 else 576}[layer]
    slot_bytes = 4 if layer == 1 else 1
    slots = samples * bit_rate // (8 * slot_bytes * sample_rate) + padding
    side_info_bytes = (17 if is_mono else 32) if is_mpeg_1 else (9 if is_mono else 17)
    return Frame(slots * slot_bytes, samples, sample_rate, 4 + side_info_bytes)


def _parse_xing(header: bytes) -> tuple[int, int]:
    """Return the stated number of frames, and the samples that LAME's extension says to trim."""
    flags = int.from_bytes(header[4:8], "big")
    frames = int.from_bytes(header[8:12], "big") if flags & 1 else 0
    extension = 8 + sum(size for flag, size in _XING_FIELD_BYTES.items() if flags & flag)
    delay, padding = divmod(int.from_bytes(header[extension + 21 : extension + 24], "big"), 4096)
    return frames, delay + padding
