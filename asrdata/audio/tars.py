"""Where each member of a tar lies, so that it can be read by offset."""

import bisect
import itertools
import os
import re
import tarfile
import threading
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping

from asrdata.audio.location import AudioFile, describe_open_failure, read_into_memory
from asrdata.errors import RowError, UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, read_chunks

_INDEX_ENTRY = re.compile(r"\S+ (\d+) (\d+) (\S+)")  # extension, offset, size, name


# Shuffled rows need the indexes of all their tars at once. So many members take about 600 MB.
_MAX_KEPT_MEMBERS = 10_000_000
_MEMBERS_PER_REMOTE_TAR = 10_000  # what one counts as, since it holds a stream and is read lazily
_HEADERS_AHEAD = 16  # how far beyond a wanted member a remote tar is searched for repeated names


class _KeptIndexes:
    """The indexes that have been read. All are dropped when they hold too many members."""

    def __init__(self) -> None:
        self.by_key: dict[object, Mapping[str, AudioFile]] = {}
        self._members = 0

    def add(self, key: object, members: Mapping[str, AudioFile]) -> Mapping[str, AudioFile]:
        """Keep an index, and return it, or the one that another thread has added meanwhile."""
        count = _MEMBERS_PER_REMOTE_TAR if isinstance(members, _RemoteMembers) else len(members)
        self._members += count
        if self._members > _MAX_KEPT_MEMBERS:
            self.by_key, self._members = {}, count
        return self.by_key.setdefault(key, members)


_kept = _KeptIndexes()


def index_tar(path: str, index: str | None = None) -> Mapping[str, AudioFile]:
    """Map names to members, from DALI's `.index` file if given, or else from the tar's headers."""
    try:
        # A forked worker must not wait for a lock that a thread of its parent has held.
        process = os.getpid() if storage.is_url(path) else None
        fingerprint = storage.take_fingerprint(path)
        key = path, index, fingerprint, process
        if (members := _kept.by_key.get(key)) is not None:
            return members
        return _kept.add(key, _index_members(path, index, fingerprint.size))
    except OSError as error:
        raise describe_open_failure(error.filename or path, error) from error


def guess_member_name(path: str, stem: str) -> str | None:
    """Find the member of a remote tar that has this stem and the first member's extension.

    Unlike a search through all names, this reads no further than that member.
    """
    members = index_tar(path) if storage.is_url(path) else None
    if not isinstance(members, _RemoteMembers):
        return None
    name = stem + os.path.splitext(members.read_first_name())[1]
    return name if name in members else None


def _index_members(path: str, index: str | None, tar_bytes: int) -> Mapping[str, AudioFile]:
    indexed = _read_index(path, index) if index else []
    if not indexed and storage.is_url(path):
        return _RemoteMembers(path, tar_bytes)
    return _PackedMembers(path, tar_bytes, indexed or _read_headers(path))


def _locate_member(path: str, tar_bytes: int, name: str, start: int, size: int) -> AudioFile:
    # The last member of a tar that was cut short keeps the bytes that are there.
    return AudioFile(path, name, start, min(size, tar_bytes - start))


class _PackedMembers(Mapping[str, AudioFile]):
    """The members of a tar in a few arrays, which take a fifth of the memory of a dict.

    Of two members with one name, the last counts.
    """

    def __init__(self, path: str, tar_bytes: int, members: Iterable[tuple[str, int, int]]) -> None:
        self._path, self._tar_bytes = path, tar_bytes
        spans = {name: (start, size) for name, start, size in members}
        self._names = "".join(spans)
        self._name_bounds = array("I", itertools.accumulate(map(len, spans), initial=0))
        # A damaged header may state any number.
        self._starts = array("Q", [min(start, tar_bytes) for start, _ in spans.values()])
        self._sizes = array("Q", [max(0, min(size, tar_bytes)) for _, size in spans.values()])
        hashes = list(map(hash, spans))
        self._by_hash = array("I", sorted(range(len(spans)), key=hashes.__getitem__))
        self._hashes = array("q", sorted(hashes))

    def __getitem__(self, name: str) -> AudioFile:
        first = bisect.bisect_left(self._hashes, hash(name))
        for number in self._by_hash[first : bisect.bisect_right(self._hashes, hash(name), first)]:
            if self._get_name(number) == name:
                start, size = self._starts[number], self._sizes[number]
                return _locate_member(self._path, self._tar_bytes, name, start, size)
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        return map(self._get_name, range(len(self)))

    def __len__(self) -> int:
        return len(self._starts)

    def _get_name(self, number: int) -> str:
        return self._names[self._name_bounds[number] : self._name_bounds[number + 1]]


class _RemoteMembers(Mapping[str, AudioFile]):
    """The members of a remote tar, whose headers are read little further than they are asked for.

    A member's bytes then arrive together with its header, and so a shard that is read in order is
    downloaded once. On disk the last of two members with one name counts, but here the first may
    already be in use, so they must be equal. Those that `tar --append` adds come after all others,
    which is why the headers are read ahead.
    """

    def __init__(self, path: str, size: int) -> None:
        self._path, self._size = path, size
        self._found: dict[str, tuple[int, AudioFile]] = {}  # each with its number
        self._headers = _read_headers(path)
        self._lock = threading.Lock()

    def __getitem__(self, name: str) -> AudioFile:
        if not self._has_passed(name):
            self._read_until(lambda: self._has_passed(name))
        return self._found[name][1]

    def __iter__(self) -> Iterator[str]:
        self._read_until(lambda: False)
        return iter(self._found)

    def __len__(self) -> int:
        self._read_until(lambda: False)
        return len(self._found)

    def read_first_name(self) -> str:
        """Give the name of the first member, or "" if there is none."""
        self._read_until(lambda: bool(self._found))
        with self._lock:
            return next(iter(self._found), "")

    def _has_passed(self, name: str) -> bool:
        return name in self._found and len(self._found) > self._found[name][0] + _HEADERS_AHEAD

    def _read_until(self, is_enough: Callable[[], bool]) -> None:
        with self._lock:
            try:
                while not is_enough() and (header := next(self._headers, None)):
                    self._add_member(*header)
            except BaseException as error:
                # A failed generator would end at once, and all later members would seem missing.
                self._headers = _read_headers(self._path)
                if isinstance(error, OSError):
                    raise describe_open_failure(self._path, error) from error
                raise

    def _add_member(self, name: str, start: int, size: int) -> None:
        member = _locate_member(self._path, self._size, name, start, size)
        _, first = self._found.setdefault(name, (len(self._found), member))
        if first != member and read_into_memory(first).content != read_into_memory(member).content:
            raise UsageError(
                f"{self._path} has two different members named {name!r}. Download the tar, in "
                "which the last then counts, or pack it again without the other."
            )


def _read_headers(path: str) -> Iterator[tuple[str, int, int]]:
    """Yield the name, offset and size of each file in a tar."""
    has_members = False
    try:
        with storage.open_file(path) as file, tarfile.open(fileobj=file, mode="r:") as tar:
            for member in tar:
                if member.isfile():
                    has_members = True
                    yield member.name, member.offset_data, member.size
    except tarfile.TarError as error:
        # After a break, each row that needs a later member reports it missing.
        if not has_members:
            message = f"{path} is not an uncompressed tar ({error})"
            raise RowError("undecodable_audio", message) from error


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
    # To compare every header of a remote tar would be to download it, which an index is to avoid.
    compared = members[:1] + members[-1:] if storage.is_url(path) else members
    with storage.open_file(path) as tar:
        for name, start, size in compared:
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
