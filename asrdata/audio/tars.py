"""Where each member of a tar lies, so that it can be read by offset."""

import functools
import re
import tarfile
from collections.abc import Mapping

from asrdata.audio.location import AudioFile, stat_regular_file
from asrdata.errors import RowError, UsageError

_INDEX_ENTRY = re.compile(r"\S+ (\d+) (\d+) (\S+)")  # extension, offset, size, name


def tar_members(path: str, index: str | None = None) -> Mapping[str, AudioFile]:
    """Members by name, from DALI's `.index` file if given, or else from one pass over headers."""
    try:
        status = stat_regular_file(path)
        return _members(path, index, status.st_size, status.st_mtime_ns)
    except OSError as error:
        message = f"cannot open {error.filename or path}: {error.strerror}"
        raise RowError("missing_audio", message) from error


@functools.lru_cache(maxsize=1024)
def _members(path: str, index: str | None, size: int, _modified: int) -> dict[str, AudioFile]:
    members = (_from_index(path, index) if index else []) or _from_headers(path)
    # The last member of a tar that was cut short keeps the bytes that are there.
    return {
        name: AudioFile(path, name, start, min(length, size - start))
        for name, start, length in members
    }


def _from_headers(path: str) -> list[tuple[str, int, int]]:
    members = []
    try:
        with tarfile.open(path, "r:") as tar:
            for member in tar:
                if member.isfile():
                    members.append((member.name, member.offset_data, member.size))
    except tarfile.TarError as error:
        # After a break, each row that needs a later member reports it missing.
        if not members:
            message = f"{path} is not an uncompressed tar ({error})"
            raise RowError("undecodable_audio", message) from error
    return members


def _from_index(path: str, index: str) -> list[tuple[str, int, int]]:
    """Nothing for an index older than v1.2, which has no names."""
    stat_regular_file(index)
    with open(index, encoding="utf-8-sig", errors="replace") as file:
        version, entries = file.readline(), file.read()
    if not version.startswith("v1."):
        raise UsageError(f"{index} is not an index written by DALI's wds2idx.")
    if version.split()[0] in ("v1.0", "v1.1"):
        return []
    members = [(name, int(start), int(size)) for start, size, name in _INDEX_ENTRY.findall(entries)]
    with open(path, "rb") as tar:
        for name, start, size in members:
            tar.seek(max(0, start - tarfile.BLOCKSIZE))
            if not _describes(tar.read(tarfile.BLOCKSIZE), name, size):
                raise UsageError(
                    f"{index} does not describe {path}: {name} is not where it says. "
                    "Run wds2idx again, or leave the index out."
                )
    return members


def _describes(header: bytes, name: str, size: int) -> bool:
    try:
        member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    # Long and non-ASCII names are spelled in full only in an extra header before this one.
    return member.size == size and (not name.isascii() or name.startswith(member.name))
