"""Any folder of audio: with transcripts beside the files, in a table, or with none."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from asrdata.corpora.parts import Part, Transcript, find_files, pair_recordings, read_text_file
from asrdata.corpora.recipe import Recipe, ScanRequest
from asrdata.corpora.transcript_tables import read_transcript_table
from asrdata.errors import Notice, UsageError, counted
from asrdata.runtime import storage

_TEXT_SUFFIXES = (".txt", ".lab", ".normalized.txt")
_UNREADABLE_SUFFIXES = (".m4a", ".mp4", ".aac", ".aif", ".aiff", ".wma", ".webm", ".amr")
_TABLE_SUFFIXES = (".csv", ".tsv")


def scan(request: ScanRequest) -> list[Part]:
    """Make one part of all the audio in a folder."""
    root = Path(os.path.abspath(request.corpus))
    audio = {path: path for path in find_files(root)}
    if not audio:
        raise UsageError(f"{request.corpus} holds no WAV, FLAC, Ogg, Opus, MP3 or SPHERE file.")
    transcripts, warnings = _choose_transcripts(root, list(audio), request.transcripts)
    if others := list(find_files(root, _UNREADABLE_SUFFIXES)):
        message = (
            f"Left out {counted(len(others), 'file')} in formats that we do not read, such as "
            f"{others[0]}. Convert them to WAV or FLAC."
        )
        warnings.append(Notice("unreadable_formats", message))
    part = pair_recordings(root.name or "audio", audio, transcripts)
    is_transcribed = any(transcript.text for _, transcript in part.pairs)
    return [replace(part, warnings=tuple(warnings), is_transcribed=is_transcribed)]


def _choose_transcripts(
    root: Path, audio: list[str], table: Path | None
) -> tuple[list[Transcript], list[Notice]]:
    """Take the given table, or else whichever has more texts: files by the audio, or a table."""
    recordings = set(audio)
    beside = [] if table else list(_read_texts_beside(root, audio))
    found_beside = sum(transcript.key in recordings for transcript in beside)
    if found_beside >= len(audio):
        return beside, []
    table = table or _find_only_table(root)
    if table is None:
        empty_texts = [] if found_beside else [Transcript(path, "", path, 1) for path in audio]
        return beside + empty_texts, []
    listed = list(_match_to_audio(read_transcript_table(table), audio, root, table))
    if not found_beside:
        return listed, []
    uses_table = sum(transcript.key in recordings for transcript in listed) >= found_beside
    used = table.name if uses_table else "the files beside the audio"
    message = f"Text lies both beside the audio and in {table.name}. Using {used}."
    return listed if uses_table else beside, [Notice("two_kinds_of_transcripts", message)]


def _read_texts_beside(root: Path, audio: list[str]) -> Iterator[Transcript]:
    """Read `a.txt` or `a.wav.txt` for `a.wav`: beside it, or anywhere if both names are unique.

    A text that belongs to no audio keeps its own path for a key.
    """
    unclaimed = dict.fromkeys(find_files(root, _TEXT_SUFFIXES))
    audio_stems = [os.path.splitext(path)[0] for path in audio]
    uses = Counter(map(os.path.basename, [*unclaimed, *audio_stems]))
    texts = {path: path for path in unclaimed}
    texts |= {name: path for path in unclaimed if uses[name := os.path.basename(path)] == 1}
    for path, audio_stem in zip(audio, audio_stems, strict=True):
        stems = [audio_stem, path]
        if uses[os.path.basename(audio_stem)] == 1:
            stems.append(os.path.basename(audio_stem))
        names = (stem + suffix for stem in stems for suffix in _TEXT_SUFFIXES)
        text_path = next((texts[name] for name in names if name in texts), None)
        if text_path:
            unclaimed.pop(text_path, None)
            yield Transcript(path, " ".join(read_text_file(text_path).split()), text_path, 1)
    yield from (Transcript(name, "", name, 1) for name in unclaimed)


def _find_only_table(root: Path) -> Path | None:
    paths = (root / name for name in storage.list_folder(root))
    tables = sorted(p for p in paths if p.suffix.lower() in _TABLE_SUFFIXES and p.name[0] != ".")
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise UsageError(f"{root} has several tables ({names}). Choose one with --transcripts.")
    return tables[0] if tables else None


def _match_to_audio(
    transcripts: Iterator[Transcript], audio: list[str], root: Path, table: Path
) -> Iterator[Transcript]:
    """Find each row's file by its path, or by its name if unique, with or without the suffix."""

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


RECIPE = Recipe(scan=scan, takes_transcripts=True)
