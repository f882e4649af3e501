"""Ogg, as RFC 3533 lays it out: numbered pages, of which the first and the last are marked."""

import struct
from dataclasses import dataclass
from typing import BinaryIO

from asrdata.audio.containers.shortfall import (
    NEGLIGIBLE_SECONDS,
    Shortfall,
    describe_cut,
    describe_damage,
    describe_unread_end,
)

_MAGIC = b"OggS"
_PAGE_HEADER = struct.Struct("<4sxBqII4xB")  # magic, flags, granule, serial, number, segments
_FIRST_PAGE, _LAST_PAGE = 2, 4
_PEEK_BYTES = _PAGE_HEADER.size + 255 + 16  # with the longest table, and a codec's first fields
_LARGEST_PAGE = _PAGE_HEADER.size + 255 + 255 * 255
_OPUS_GRANULE_RATE = 48_000


@dataclass
class _Link:
    """One stream of audio in a chain of them."""

    serial: int
    granule_rate: int
    skipped_granules: int
    next_page: int
    granule: int = 0
    has_ended: bool = False

    @property
    def seconds(self) -> float:
        return max(0, self.granule - self.skipped_granules) / self.granule_rate


@dataclass
class _Contents:
    links: list[_Link]
    lacks_pages: bool = False
    ends_within_page: bool = False


def find_shortfall(stream: BinaryIO, size: int, seconds: float) -> Shortfall | None:
    """Compare the file's pages with the `seconds` that libsndfile reads."""
    held = _walk_pages(stream, size)
    if not held.links:
        return None
    if held.lacks_pages:
        return describe_damage("some of its pages are missing or overwritten")
    first, *others = held.links
    unread_seconds = sum(link.seconds for link in others)
    if unread_seconds > NEGLIGIBLE_SECONDS:
        cause = f"it is a chain of {len(held.links)} Ogg streams"
        return describe_unread_end(seconds, seconds + unread_seconds, cause)
    if first.has_ended:
        return None
    if held.ends_within_page:
        return describe_cut(seconds, "in the middle of an Ogg page")
    return describe_cut(seconds, "without the mark that ends an Ogg stream", is_certain=False)


def _walk_pages(stream: BinaryIO, size: int) -> _Contents:
    held = _Contents([])
    position = 0
    while position < size:
        stream.seek(position)
        page = stream.read(_PEEK_BYTES)
        if len(page) < _PAGE_HEADER.size:
            held.ends_within_page = _MAGIC.startswith(page[: len(_MAGIC)])
            break
        magic, flags, granule, serial, number, segments = _PAGE_HEADER.unpack_from(page)
        if magic != _MAGIC:
            position = _find_page(stream, position, size)
            continue
        body = _PAGE_HEADER.size + segments
        position += body + sum(page[_PAGE_HEADER.size : body])
        if position > size:
            held.ends_within_page = True
        elif flags & _FIRST_PAGE:
            if new_link := _start_link(serial, number, page[body:]):
                held.links.append(new_link)
        elif held.links and held.links[-1].serial == serial and not held.links[-1].has_ended:
            link = held.links[-1]
            # A recording of a live stream goes from the codec's headers to any later page.
            held.lacks_pages |= number != link.next_page and link.granule > 0
            link.next_page = number + 1
            link.granule = max(link.granule, granule)
            link.has_ended = bool(flags & _LAST_PAGE)
    return held


def _start_link(serial: int, number: int, packet: bytes) -> _Link | None:
    """Read a stream's first packet. None if it is not audio, as for a picture or an index."""
    if packet.startswith(b"OpusHead"):
        pre_skip = int.from_bytes(packet[10:12], "little")
        return _Link(serial, _OPUS_GRANULE_RATE, pre_skip, number + 1)
    if packet.startswith(b"\x01vorbis") and (rate := int.from_bytes(packet[12:16], "little")):
        return _Link(serial, rate, 0, number + 1)
    return None


def _find_page(stream: BinaryIO, position: int, size: int) -> int:
    """Return where the next page starts, or else the end of the file."""
    while position < size:
        stream.seek(position)
        found = stream.read(_LARGEST_PAGE + len(_MAGIC)).find(_MAGIC)
        if found >= 0:
            return position + found
        position += _LARGEST_PAGE
    return size
