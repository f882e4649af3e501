"""What a recipe finds in a corpus: parts, in which recordings are paired with transcripts."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import msgspec

from asrdata.data.formats.tables.headings import SOUND_SUFFIXES
from asrdata.errors import AsrDataError, Notice
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, describe_bad_byte, read_text


class Transcript(msgspec.Struct, frozen=True, gc=False):
    """The text of one recording, and where it was found."""

    key: str  # what pairs it with a recording
    text: str
    source: str
    line: int
    fields: Mapping[str, Any] = {}  # further fields for the manifest


class Pairs(Protocol):
    """The absolute path of each recording, with its transcript: a list, or the like on disk."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[tuple[str, Transcript]]: ...


@dataclass(frozen=True)
class Part:
    """A subset of a corpus that gets a manifest of its own, such as `dev-clean`."""

    name: str
    pairs: Pairs
    without_text: list[str]  # paths
    without_audio: list[Transcript]
    warnings: tuple[Notice, ...] = ()
    is_transcribed: bool = True  # If not, its texts are empty and its cuts have no supervisions.


def pair_recordings(name: str, audio: Mapping[str, str], transcripts: Iterable[Transcript]) -> Part:
    """Pair recordings, given as paths by key, with transcripts, in the order of the latter."""
    transcripts = list(transcripts)
    keys = {transcript.key for transcript in transcripts}
    return Part(
        name=name,
        pairs=[(audio[text.key], text) for text in transcripts if text.key in audio],
        without_text=[path for key, path in audio.items() if key not in keys],
        without_audio=[text for text in transcripts if text.key not in audio],
    )


def make_untranscribed_part(name: str, audio: Iterable[str]) -> Part:
    """Make a part of recordings that have no text, such as noise."""
    pairs = [(path, Transcript(path, "", path, 1)) for path in audio]
    return Part(name, pairs, without_text=[], without_audio=[], is_transcribed=False)


def find_files(folder: Path, suffixes: tuple[str, ...] = SOUND_SUFFIXES) -> Iterator[str]:
    """Yield absolute paths in sorted order, through links, without hidden files like `._a.wav`."""
    visited = set()
    for parent, folders, names in storage.walk_folder(
        os.path.abspath(folder), _refuse_unreadable_folder
    ):
        visited.add(storage.follow_links(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".")
            and storage.follow_links(os.path.join(parent, name)) not in visited
        ]
        start = os.path.join(parent, "")
        for name in sorted(names):
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield start + name


def index_by_stem(paths: Iterable[str]) -> dict[str, str]:
    """Index paths by their stem. A second file of one stem keeps its path, and so finds no text."""
    found: dict[str, str] = {}
    for path in paths:
        stem = os.path.splitext(os.path.basename(path))[0]
        found[path if stem in found else stem] = path
    return found


def read_text_file(path: str | Path) -> str:
    try:
        return read_text(str(path))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AsrDataError(
            f"{path}:{line}: {describe_bad_byte(error)}. Save it as UTF-8."
        ) from error
    except BrokenFile as error:
        raise AsrDataError(f"{path}:{error.line}: {error}.") from error


def read_numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """Yield the lines that are not blank, stripped, each with its number."""
    for number, line in enumerate(read_text_file(path).split("\n"), 1):
        if line := line.strip(" \t\r\ufeff\x1a"):
            yield number, line


def _refuse_unreadable_folder(error: OSError) -> None:
    raise AsrDataError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error
