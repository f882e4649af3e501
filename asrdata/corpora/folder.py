"""Any folder of audio: with transcripts beside the files, in tables, or with none."""

import importlib.util
import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from asrdata.corpora.pairing import TEXT_SUFFIXES, Match, Pairing, match_table, match_text_files
from asrdata.corpora.parts import Part, Transcript, find_files
from asrdata.corpora.path_index import PathIndex, spell_name, spell_path_without_suffix
from asrdata.corpora.recipe import Recipe, ScanRequest
from asrdata.data.formats.splits import find_split
from asrdata.data.formats.tables.folders import (
    METADATA_NAMES,
    find_metadata_splits,
    find_table_splits,
    list_top_tables,
)
from asrdata.data.formats.tables.headings import MEDIA_SUFFIXES, SOUND_SUFFIXES
from asrdata.errors import Notice, UsageError, counted

_UNREADABLE_SUFFIXES = (".aif", ".aiff", ".wma", ".amr")


class _Contents:
    """The files of a folder, by kind."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.name = os.path.basename(root) or "audio"
        self.audio, self.texts, self.unreadable = PathIndex(root), PathIndex(root), PathIndex(root)
        self.metadata: list[str] = []
        self.splits: set[str] = set()  # that the names of the folders with audio mention
        self._reads_media = importlib.util.find_spec("av") is not None
        suffixes = (*SOUND_SUFFIXES, *MEDIA_SUFFIXES, *_UNREADABLE_SUFFIXES, *TEXT_SUFFIXES)
        paths = find_files(Path(root), (*suffixes, *METADATA_NAMES))
        for folder, in_folder in itertools.groupby(paths, lambda path: path.rpartition("/")[0]):
            recordings = len(self.audio)
            self._add_folder(list(in_folder))
            if len(self.audio) > recordings and (split := find_split(folder[len(root) :])):
                self.splits.add(split)

    def list_warnings(self) -> list[Notice]:
        if not len(self.unreadable):
            return []
        message = (
            f"Left out {counted(len(self.unreadable), 'file')} in formats that we do not read, "
            f"such as {self.unreadable[0]}. Convert them to WAV or FLAC."
        )
        if not self._reads_media:
            message += " For M4A, AAC, MP4 and WebM, pip install 'asrdata[av]'."
        return [Notice("unreadable_formats", message)]

    def _add_folder(self, paths: list[str]) -> None:
        sounds: set[str] | None = None
        for path in paths:
            lower_case = path.lower()
            if lower_case.endswith(SOUND_SUFFIXES):
                self.audio.add(path)
            elif lower_case.endswith(TEXT_SUFFIXES):
                self.texts.add(path)
            elif lower_case.endswith(METADATA_NAMES):
                if spell_name(path) in METADATA_NAMES:
                    self.metadata.append(path)
            elif lower_case.endswith(MEDIA_SUFFIXES) and self._reads_media:
                sounds = _collect_sounds(paths) if sounds is None else sounds
                if spell_path_without_suffix(path) not in sounds:  # If it is, it was converted.
                    self.audio.add(path)
            else:
                self.unreadable.add(path)


def scan(request: ScanRequest) -> list[Part]:
    """Make a part for each split of a folder, or else one part of all its audio."""
    contents = _Contents(os.path.abspath(request.corpus))
    if not len(contents.audio):
        cause = f"{request.corpus} holds no WAV, FLAC, Ogg, Opus, MP3, SPHERE or other audio file."
        raise UsageError(" ".join([cause, *contents.list_warnings()]))
    pairings, warnings = _choose_transcripts(contents, request)
    parts = list(_make_parts(contents, pairings))
    if len(parts) == 1 and not request.transcripts:
        warnings += _warn_of_merged_splits(contents)
    if parts:
        parts[0] = replace(parts[0], warnings=(*warnings, *contents.list_warnings()))
    return parts


def _warn_of_merged_splits(contents: _Contents) -> list[Notice]:
    """Warn if one metadata file at the top makes one part of several splits' folders."""
    is_at_top = contents.root in map(os.path.dirname, contents.metadata)
    if not is_at_top or len(contents.splits) < 2:
        return []
    message = (
        f"{contents.name}: the audio of {' and '.join(sorted(contents.splits))} has one table, and "
        "so makes one part. To keep them apart, give each split's folder its own metadata file."
    )
    return [Notice("merged_splits", message)]


def _collect_sounds(paths: list[str]) -> set[str]:
    sounds = (path for path in paths if path.lower().endswith(SOUND_SUFFIXES))
    return set(map(spell_path_without_suffix, sounds))


def _choose_transcripts(
    contents: _Contents, request: ScanRequest
) -> tuple[dict[str, Pairing], list[Notice]]:
    """Take the given table, or else whichever has more texts: files by the audio, or tables."""
    if request.transcripts or request.columns:
        tables = _find_tables(contents, request)
        if not tables:
            raise UsageError(f"--columns describes a table, and {request.corpus} has none.")
        return _read_tables(contents, tables, request), []
    audio = contents.audio

    def pair(matches: Iterator[Match]) -> Pairing:
        return Pairing(matches, audio, bytearray(len(audio)), request.output)

    beside = pair(match_text_files(audio, contents.texts))
    tables = _find_tables(contents, request) if len(beside) < len(audio) else {}
    if not tables and not len(beside):
        empty = ((number, Transcript(path, "", path, 1)) for number, path in enumerate(audio))
        strays = ((None, transcript) for transcript in beside.without_audio)
        return {contents.name: pair(itertools.chain(empty, strays))}, []
    if not tables:
        return {contents.name: beside}, []
    listed = _read_tables(contents, tables, request)
    if not len(beside):
        return listed, []
    uses_tables = sum(map(len, listed.values())) >= len(beside)
    table = os.path.relpath(next(iter(tables.values()))[0], contents.root)
    used = table if uses_tables else "the files beside the audio"
    message = f"Text lies both beside the audio and in {table}. Using {used}."
    chosen = listed if uses_tables else {contents.name: beside}
    return chosen, [Notice("two_kinds_of_transcripts", message)]


def _find_tables(contents: _Contents, request: ScanRequest) -> dict[str, list[str]]:
    """Find the tables of each part: the given one, those at the top, or the metadata below."""
    if request.transcripts:
        return {contents.name: [str(request.transcripts)]}
    tables = list_top_tables(contents.root)
    if len(tables) == 1:
        return {contents.name: tables}
    if not tables:
        splits = find_metadata_splits(contents.root, contents.metadata)
        if "" in splits and contents.name in splits:
            splits["other"] = splits.pop("")
        return {split or contents.name: tables for split, tables in splits.items()}
    if splits := find_table_splits(tables):
        return splits
    names = ", ".join(map(os.path.basename, tables))
    raise UsageError(
        f"{contents.root} has several tables ({names}). Choose one with --transcripts."
    )


def _read_tables(
    contents: _Contents, tables: Mapping[str, list[str]], request: ScanRequest
) -> dict[str, Pairing]:
    wanted = [name for name in tables if not request.parts or name in request.parts]
    # What a table that is not read would have claimed is unknown, so nothing then lacks its text.
    skips_tables = len(wanted) < len(tables)
    has_text = bytearray(b"\1" if skips_tables else b"\0") * len(contents.audio)
    return {
        name: Pairing(
            _match_tables(contents, tables[name], request), contents.audio, has_text, request.output
        )
        for name in wanted
    }


def _match_tables(contents: _Contents, tables: list[str], request: ScanRequest) -> Iterator[Match]:
    for table in tables:
        is_below = not request.transcripts and os.path.dirname(table) != contents.root
        yield from match_table(
            table, request.columns, contents.audio, contents.root, stays_in_its_folder=is_below
        )


def _make_parts(contents: _Contents, pairings: Mapping[str, Pairing]) -> Iterator[Part]:
    """Make the parts. A recording without text is listed with its split, or else with the first."""
    if not pairings:
        return
    first_name, first = next(iter(pairings.items()))
    without_text: dict[str, list[str]] = {name: [] for name in pairings}
    for number, has_text in enumerate(first.has_text):
        if not has_text:
            path = contents.audio[number]
            split = find_split(os.path.dirname(path)[len(contents.root) :])
            without_text[split if split in pairings else first_name].append(path)
    for name, pairing in pairings.items():
        yield Part(
            name,
            pairing,
            without_text[name],
            pairing.without_audio,
            is_transcribed=any(transcript.text for _, transcript in pairing),
        )


RECIPE = Recipe(scan=scan, takes_transcripts=True)
