"""What a recipe finds in a corpus: parts, in which recordings are paired with transcripts."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asrdata.errors import AsrDataError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, describe_bad_byte, read_text

AUDIO_SUFFIXES = (".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph")


@dataclass(frozen=True, slots=True)
class Transcript:
    key: str  # what pairs it with a recording
    text: str
    source: str
    line: int
    fields: Mapping[str, Any] = field(default_factory=dict)  # further fields for the manifest


@dataclass(frozen=True)
class Part:
    name: str
    pairs: list[tuple[str, Transcript]]  # (absolute path of the audio, its transcript)
    without_text: list[str]  # paths
    without_audio: list[Transcript]
    warnings: tuple[str, ...] = ()


def paired(name: str, audio: Mapping[str, str], transcripts: Iterable[Transcript]) -> Part:
    """`audio` maps keys to paths. Pairs come in the order of the transcripts."""
    transcripts = list(transcripts)
    keys = {transcript.key for transcript in transcripts}
    return Part(
        name,
        [(audio[t.key], t) for t in transcripts if t.key in audio],
        [path for key, path in audio.items() if key not in keys],
        [t for t in transcripts if t.key not in audio],
    )


def files_under(folder: Path, suffixes: tuple[str, ...] = AUDIO_SUFFIXES) -> Iterator[str]:
    """Absolute paths in sorted order, through links, without hidden files such as `._a.wav`."""
    visited = set()
    for parent, folders, names in storage.walk_folder(os.path.abspath(folder), _refuse):
        visited.add(storage.follow_links(parent))
        folders[:] = [
            name
            for name in sorted(folders)
            if not name.startswith(".")
            and storage.follow_links(os.path.join(parent, name)) not in visited
        ]
        for name in sorted(names):
            if name.lower().endswith(suffixes) and not name.startswith("."):
                yield os.path.join(parent, name)


def by_stem(paths: Iterable[str]) -> dict[str, str]:
    """A second file with the same stem keeps its path for a key, and so is listed as unmatched."""
    found: dict[str, str] = {}
    for path in paths:
        stem = os.path.splitext(os.path.basename(path))[0]
        found[path if stem in found else stem] = path
    return found


def text_of(path: str | Path) -> str:
    try:
        return read_text(str(path))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise AsrDataError(
            f"{path}:{line}: {describe_bad_byte(error)}. Save it as UTF-8."
        ) from error
    except BrokenFile as error:
        raise AsrDataError(f"{path}:{error.line}: {error}.") from error


def numbered_lines(path: str | Path) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped."""
    for number, line in enumerate(text_of(path).split("\n"), 1):
        if line := line.strip(" \t\r\ufeff\x1a"):
            yield number, line


def _refuse(error: OSError) -> None:
    raise AsrDataError(f"Cannot read the folder {error.filename}: {error.strerror}.") from error
