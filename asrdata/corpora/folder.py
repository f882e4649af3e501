"""Any folder of audio: with transcripts beside the files, in a table, or with none."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from asrdata.corpora.parts import Part, Transcript, files_under, paired, text_of
from asrdata.corpora.tables import read_table
from asrdata.errors import UsageError

_BESIDE = (".txt", ".lab", ".normalized.txt")
_TABLES = (".csv", ".tsv")


def scan(corpus: Path, table: Path | None) -> Part:
    root = Path(os.path.abspath(corpus))
    audio = {path: path for path in files_under(root)}
    if not audio:
        raise UsageError(f"{corpus} holds no WAV, FLAC, Ogg, Opus, MP3 or SPHERE file.")
    transcripts = [] if table else list(_beside(root, list(audio)))
    if not any(transcript.key in audio for transcript in transcripts):
        if table := table or _only_table(root):
            transcripts = list(_matched(read_table(table), list(audio), root, table))
        else:
            transcripts = [Transcript(path, "", path, 1) for path in audio]
    return paired(root.name or "audio", audio, transcripts)


def _beside(root: Path, audio: list[str]) -> Iterator[Transcript]:
    """`a.txt` or `a.wav.txt` for `a.wav`. A text that belongs to no audio keeps its own path."""
    unclaimed = dict.fromkeys(files_under(root, _BESIDE))
    texts = set(unclaimed)
    for path in audio:
        names = (stem + end for stem in (os.path.splitext(path)[0], path) for end in _BESIDE)
        if name := next(filter(texts.__contains__, names), None):
            unclaimed.pop(name, None)
            yield Transcript(path, " ".join(text_of(name).split()), name, 1)
    yield from (Transcript(name, "", name, 1) for name in unclaimed)


def _only_table(root: Path) -> Path | None:
    tables = sorted(p for p in root.iterdir() if p.suffix.lower() in _TABLES and p.name[0] != ".")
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
        name = next((n for n in (*tried, os.path.basename(written)) if n in known), None)
        if name and uses[name] > 1:
            raise UsageError(
                f"{table}:{transcript.line}: {uses[name]} files are called {transcript.key!r}. "
                "Write the file's path below the corpus, with its suffix."
            )
        yield replace(transcript, key=known[name]) if name else transcript
