"""Matching the rows of a tarred set to the members of its shards."""

import functools
import posixpath
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from asrdata.audio.location import AudioFile
from asrdata.audio.tars import tar_members
from asrdata.errors import RowError

# NeMo stores a file once, and names its later rows a-sub1.wav, a-sub2.wav in the manifest only.
SUB_SUFFIX = re.compile(r"-sub\d+(?=\.[^./]*$|$)")
_LAST_NUMBER = re.compile(r"(\d+)\D*$")


def shard_number(path: str) -> int | None:
    match = _LAST_NUMBER.search(posixpath.basename(path))
    return int(match[1]) if match else None


@dataclass(frozen=True, eq=False)
class Shards:
    paths: tuple[str, ...]
    indexes: tuple[str, ...] = ()  # DALI's index files, one for each path
    _token: str = field(default_factory=secrets.token_hex, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets the same object for every task, and so indexes the members only once."""
        return _on_worker, (self.paths, self.indexes, self._token)

    def members(self, position: int) -> Mapping[str, AudioFile]:
        return tar_members(self.paths[position], self.indexes[position] if self.indexes else None)

    def find(self, name: str, shard: int | None) -> AudioFile:
        """The member that a row means. The row's own shard is tried first, and then all."""
        if not self.paths:
            raise RowError("missing_audio", "no shards lie beside the manifest; give --tarred")
        names = (name, SUB_SUFFIX.sub("", name))
        position = self._positions.get(shard) if shard is not None else None
        if position is not None:
            members = self.members(position)
            if found := members.get(names[0]) or members.get(names[1]):
                return found
        elif shard is not None and None not in self._positions:
            raise RowError("missing_member", f"the row is in shard {shard}, which is not there")
        for candidate in names:
            matches = [m for m in self._by_stem.get(_stem(candidate), []) if _could_be(m, name)]
            if position is not None:
                matches = [m for m in matches if m.path == self.paths[position]] or matches
            matches = [m for m in matches if m.member == candidate] or matches
            if len(matches) > 1:
                message = f"{name} could be {matches[0]} or {matches[1]}; add shard_id to the row"
                raise RowError("missing_member", message)
            if matches:
                return matches[0]
        raise RowError("missing_member", f"no shard has a member {name}")

    @functools.cached_property
    def _positions(self) -> dict[int | None, int]:
        return {shard_number(path): position for position, path in enumerate(self.paths)}

    @functools.cached_property
    def _by_stem(self) -> dict[str, list[AudioFile]]:
        """NeMo's classic loader matches without folder and extension, so we do too."""
        members: dict[str, list[AudioFile]] = {}
        for position in range(len(self.paths)):
            for name, member in self.members(position).items():
                if not name.endswith((".json", ".txt")):
                    members.setdefault(_stem(name), []).append(member)
        return members


@functools.lru_cache(maxsize=64)
def _on_worker(paths: tuple[str, ...], indexes: tuple[str, ...], token: str) -> Shards:
    return Shards(paths, indexes, token)


def _stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _could_be(member: AudioFile, name: str) -> bool:
    """Not if both names have folders, and these differ."""
    ours, theirs = (posixpath.dirname(posixpath.normpath(n)) for n in (name, member.member or ""))
    return not (ours and theirs) or f"/{ours}".endswith(f"/{theirs}")
