"""Where each member of a tar lies, so that it can be read by offset."""

import functools
import re
import tarfile
from collections.abc import Mapping

from asrdata.audio.location import AudioFile, describe_open_failure
from asrdata.errors import RowError, UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, read_chunks

_INDEX_ENTRY = re.compile(r"\S+ (\d+) (\d+) (\S+)")  # extension, offset, size, name


def index_tar(path: str, index: str | None = None) -> Mapping[str, AudioFile]:
    """Map names to members, from DALI's `.index` file if given, or else from the tar's headers."""
    try:
        return _index_members(path, index, storage.take_fingerprint(path))
    except OSError as error:
        raise describe_open_failure(error.filename or path, error) from error


@functools.lru_cache(maxsize=1024)
def _index_members(
    path: str, index: str | None, fingerprint: storage.Fingerprint
) -> dict[str, AudioFile]:
    members = (_read_index(path, index) if index else []) or _read_headers(path)
    # The last member of a tar that was cut short keeps the bytes that are there.
    return {
        name: AudioFile(path, name, start, min(length, fingerprint.size - start))
        for name, start, length in members
    }


def _read_headers(path: str) -> list[tuple[str, int, int]]:
    members = []
    try:
        with storage.open_file(path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                if member.isfile():
                    members.append((member.name, member.offset_data, member.size))
    except tarfile.TarError as error:
        # After a break, each row that needs a later member reports it missing.
        if not members:
            message = f"{path} is not an uncompressed tar ({error})"
            raise RowError("undecodable_audio", message) from error
    return members


def _read_index(path: str, index: str) -> list[tuple[str, int, int]]:
    """List the members that an index names. One older than v1.2 has no names, and gives none."""
    storage.check_regular_file(index)  # A missing index is a problem of the rows, as its tar is.
    try:
        text = b"".join(read_chunks(index)).decode(errors="replace")
    except BrokenFile as error:
        raise UsageError(f"{index} is not an index written by DALI's wds2idx: {error}.") from error
    version, _, entries = text.partition("\n")
    if not version.startswith("v1."):
        raise UsageError(f"{index} is not an index written by DALI's wds2idx.")
    if version.split()[0] in ("v1.0", "v1.1"):
        return []
    members = [(name, int(start), int(size)) for start, size, name in _INDEX_ENTRY.findall(entries)]
    with storage.open_file(path) as tar:
        for name, start, size in members:
            tar.seek(max(0, start - tarfile.BLOCKSIZE))
            if not _matches_header(tar.read(tarfile.BLOCKSIZE), name, size):
                raise UsageError(
                    f"{index} does not describe {path}: {name} is not where it says. "
                    "Run wds2idx again, or leave the index out."
                )
    return members


def _matches_header(header: bytes, name: str, size: int) -> bool:
    try:
        member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
    except tarfile.HeaderError:
        return False
    # Long and non-ASCII names are spelled in full only in an extra header before this one.
    return member.size == size and (not name.isascii() or name.startswith(member.name))
