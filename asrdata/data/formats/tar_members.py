"""Writing the members of a tar, byte for byte as `tarfile` does, apart from the tar itself."""

import os
import tarfile
from collections.abc import Callable
from typing import BinaryIO

_CHUNK_BYTES = 4 << 20
_MAX_PLAIN_SIZE = 8**11  # A header has eleven octal digits for it.

# Headers differ only in the name, the size and the checksum, which these parts lie between.
_EMPTY_HEADER = tarfile.TarInfo("").tobuf(tarfile.PAX_FORMAT)
_MODE_AND_OWNER, _TIME, _REST = _EMPTY_HEADER[100:124], _EMPTY_HEADER[136:148], _EMPTY_HEADER[156:]
# A checksum counts its own eight bytes as spaces.
_FIXED_CHECKSUM = sum(_MODE_AND_OWNER + _TIME + b" " * 8 + _REST)


class MemberWriter:
    """Hands whole members to a function that writes them."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write

    def add(self, name: str, content: bytes | BinaryIO) -> None:
        """Add a member with these bytes, or with all that a file holds."""
        if isinstance(content, bytes):
            size = len(content)
            self._write(make_header(name, size))
            self._write(content)
        else:
            size = content.seek(0, os.SEEK_END)
            self._write(make_header(name, size))
            self._copy_file(content, size)
        self._write(bytes(-size % tarfile.BLOCKSIZE))

    def _copy_file(self, file: BinaryIO, size: int) -> None:
        file.seek(0)
        while size:
            chunk = file.read(min(size, _CHUNK_BYTES))
            if not chunk:
                raise OSError("an audio file became shorter while it was copied")
            self._write(chunk)
            size -= len(chunk)


def make_header(name: str, size: int) -> bytes:
    """Make a member's header. The usual one takes a tenth of the time that `tarfile` needs."""
    if not name.isascii() or len(name) > tarfile.LENGTH_NAME or size >= _MAX_PLAIN_SIZE:
        member = tarfile.TarInfo(name)
        member.size = size
        return member.tobuf(tarfile.PAX_FORMAT)
    name_field, size_field = name.encode(), b"%011o\0" % size
    checksum_field = b"%06o\0 " % (_FIXED_CHECKSUM + sum(name_field) + sum(size_field))
    name_field = name_field.ljust(tarfile.LENGTH_NAME, b"\0")
    return b"".join((name_field, _MODE_AND_OWNER, size_field, _TIME, checksum_field, _REST))


def measure_whole_tar(member_bytes: int) -> int:
    """Compute the size of a tar with its end: two blocks of zeros, and the rest of a record."""
    size = member_bytes + 2 * tarfile.BLOCKSIZE
    return size + -size % tarfile.RECORDSIZE
