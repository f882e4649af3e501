"""Any folder of audio: with transcripts beside the files, in a table, or with none."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from asrdata.corpora.parts import Part, Transcript, files_under, paired, text_of
from asrdata.corpora.tables import read_table
from asrdata.errors import UsageError, counted
from asrdata.runtime import storage

_BESIDE = (".txt", ".lab", ".normalized.txt")
_UNREADABLE = (".m4a", ".mp4", ".aac", ".aif", ".aiff", ".wma", ".webm", ".amr")
_TABLES = (".csv", ".tsv")


def scan(corpus: Path, table: Path | None) -> Part:
    root = Path(os.path.abspath(corpus))
    audio = {path: path for path in files_under(root)}
    if not audio:
        raise UsageError(f"{corpus} holds no WAV, FLAC, Ogg, Opus, MP3 or SPHERE file.")
    chosen, notes = list(() if table else _beside(root, list(audio))), []
    beside = sum(transcript.key in audio for transcript in chosen)
    if beside < len(audio) and (table := table or _only_table(root)):
        listed = list(_matched(read_table(table), list(audio), root, table))
        if beside <= sum(transcript.key in audio for transcript in listed):
            chosen = listed
        if beside:
            used = table.name if chosen is listed else "the files beside the audio"
            notes.append(f"Text lies both beside the audio and in {table.name}. Using {used}.")
    elif not beside:
        chosen += [Transcript(path, "", path, 1) for path in audio]
    if others := list(files_under(root, _UNREADABLE)):
        notes.append(
            f"Left out {counted(len(others), 'file')} in formats that we do not read, such as "
            f"{others[0]}. Convert them to WAV or FLAC."
        )
    return replace(paired(root.name or "audio", audio, chosen), warnings=tuple(notes))


def _beside(root: Path, audio: list[str]) -> Iterator[Transcript]:
    """`a.txt` or `a.wav.txt` for `a.wav`: beside it, or anywhere if both names are unique.

    A text that belongs to no audio keeps its own path for a key.
    """
    unclaimed = dict.fromkeys(files_under(root, _BESIDE))
    uses = Counter(map(os.path.basename, [*unclaimed, *(os.path.splitext(p)[0] for p in audio)]))
    texts = {path: path for path in unclaimed}
    texts |= {name: path for path in unclaimed if uses[name := os.path.basename(path)] == 1}
    for path in audio:
        stems = [os.path.splitext(path)[0], path]
        stems += [bare] if uses[bare := os.path.basename(stems[0])] == 1 else []
        if own := next(filter(None, (texts.get(s + end) for s in stems for end in _BESIDE)), None):
            unclaimed.pop(own, None)
            yield Transcript(path, " ".join(text_of(own).split()), own, 1)
    yield from (Transcript(name, "", name, 1) for name in unclaimed)


def _only_table(root: Path) -> Path | None:
    paths = (root / name for name in storage.list_folder(root))
    tables = sorted(p for p in paths if p.suffix.lower() in _TABLES and p.name[0] != ".")
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise UsageError(f"{root} has several tables ({names}). Choose one with --transcripts.")
    return tables[0] if tables else None


def _matched(
    transcripts: Iterator[Transcript], audio: list[str], root: Path, table: Path
) -> Iterator[Transcript]:
    """A table names a file by its path, or by its name if unique; with or without the suffix."""

    def spellings(path: str) -> set[str]:
        names = path, os.path.basename(path)
        return {*names, *(os.path.splitext(name)[0] for name in names)}

    uses = Counter(spelling for path in audio for spelling in spellings(path))
    known = {spelling: path for path in audio for spelling in spellings(path)}
    for transcript in transcripts:
        written = transcript.key.replace("\\", "/")
        tried = [os.path.abspath(folder / written) for folder in (root, table.parent)]
        if os.path.isabs(written) or ":/" in written:  # It may have moved: try its path's tails.
            steps = written.split("/")
            tried += [os.path.abspath(root.joinpath(*steps[n:])) for n in range(1, len(steps))]
        name = next((spelling for spelling in (*tried, written) if spelling in known), None)
        if name and uses[name] > 1:
            raise UsageError(
                f"{table}:{transcript.line}: {uses[name]} files are called {transcript.key!r}. "
                "Write the file's path below the corpus, with its suffix."
            )
        yield replace(transcript, key=known[name]) if name else transcript
