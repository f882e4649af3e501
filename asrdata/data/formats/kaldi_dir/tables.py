"""The text files of a Kaldi data directory: a key and a value on each line."""

import functools
import os
from collections.abc import Iterator
from typing import NamedTuple

from asrdata.errors import RowError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, describe_bad_byte, read_chunks, split_line_blocks

# Of these, the first that a directory has lists its utterances.
MAIN_TABLES = ("segments", "wav.scp", "feats.scp")
TABLES = (
    *MAIN_TABLES,
    *("text", "utt2spk", "utt2dur", "utt2num_frames", "utt2lang"),
    *("spk2utt", "spk2gender", "reco2dur", "frame_shift"),
)


class Entry(NamedTuple):
    """One line of a table."""

    line: int
    key: str
    value: bytes


def find_tables(folder: str, names: tuple[str, ...] = TABLES) -> list[str]:
    """List the paths of those tables that a folder has."""
    return [path for name in names if storage.is_file(path := os.path.join(folder, name))]


def read_entry_blocks(path: str) -> Iterator[list[Entry]]:
    """Yield the lines of a table in blocks. Only ASCII spaces end a key, as in Kaldi."""
    for first_line, block in split_line_blocks(read_chunks(path, chunk_bytes=1 << 17)):
        # Files that were joined with `cat` have a BOM at each seam; DOS ends a file with ^Z.
        lines = block.replace(b"\n\xef\xbb\xbf", b"\n").removesuffix(b"\x1a").split(b"\n")
        yield [
            Entry(number, words[0].decode(errors="surrogateescape"), b"".join(words[1:]))
            for number, line in enumerate(lines, first_line)
            if (words := line.rstrip().split(None, 1))
        ]


class TableReader:
    """Looks up keys as they are asked for. A file in that same order is never held in memory."""

    def __init__(self, path: str) -> None:
        self.path, self.name = path, os.path.basename(path)
        self._unread = self._read_entries()
        self._passed: dict[str, Entry] = {}
        self._repeats: list[Entry] = []

    def take(self, key: str) -> Entry | None:
        """Return the entry of a key, which no later call gets again."""
        if self._passed and (entry := self._passed.pop(key, None)):
            return entry
        for entry in self._unread:
            if entry.key == key:
                return entry
            if self._passed.setdefault(entry.key, entry) is not entry:
                self._repeats.append(entry)
        return None

    def list_untaken(self) -> list[Entry]:
        """List the entries that were never taken, repeated keys included."""
        return sorted([*self._passed.values(), *self._repeats, *self._unread])

    @functools.cached_property
    def first_lines(self) -> dict[str, int]:
        """The first line of each key. It is needed only once something is wrong."""
        lines: dict[str, int] = {}
        for entry in self._read_entries():
            lines.setdefault(entry.key, entry.line)
        return lines

    def decode_value(self, entry: Entry) -> str:
        try:
            return entry.value.decode()
        except UnicodeDecodeError as error:
            raise RowError(
                "bad_encoding", f"in {self.describe_place(entry)}, {describe_bad_byte(error)}"
            ) from None

    def describe_place(self, entry: Entry) -> str:
        return f"{self.path}:{entry.line}"

    def _read_entries(self) -> Iterator[Entry]:
        try:
            for block in read_entry_blocks(self.path):
                yield from block
        except BrokenFile as error:
            raise BrokenFile(error.kind, f"in {self.path}:{error.line}, {error}") from error
