"""Pairing the recordings of a folder with transcripts: from a table, or from files beside them."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from asrdata.config.reading import ReadOptions
from asrdata.corpora.parts import Transcript, read_text_file
from asrdata.corpora.path_index import (
    PathIndex,
    spell_name,
    spell_path,
    spell_path_without_suffix,
    spell_stem,
)
from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.json_lines import decode_line
from asrdata.data.formats.tables.folders import recognize_table
from asrdata.data.ledger import escape_control_codes
from asrdata.data.problem_kinds import KINDS
from asrdata.data.row_fields import as_text
from asrdata.data.sample_rates import read_sample_rate
from asrdata.data.utterance import ASSUMED_SAMPLE_RATE, Row, Source
from asrdata.errors import AsrDataError, RowError, UsageError
from asrdata.runtime.spool import Spool
from asrdata.runtime.textfiles import BrokenFile

TEXT_SUFFIXES = (".txt", ".lab", ".normalized.txt")


# A transcript after the number of its recording, or after None if the folder has no such file.
Match = tuple[int | None, Transcript]


class _StoredPair(msgspec.Struct, array_like=True, gc=False):
    number: int
    text: str
    source: bytes  # A path need not be UTF-8.
    line: int
    fields: bytes  # as JSON, or empty


class Pairing:
    """The transcripts of one part. Those that have a recording lie on disk, and are its pairs.

    `has_text` has a flag for each recording, which is set for those that get a transcript.
    """

    def __init__(
        self, matches: Iterable[Match], audio: PathIndex, has_text: bytearray, folder: Path
    ) -> None:
        self.has_text = has_text
        self.without_audio: list[Transcript] = []
        self._audio, self._count = audio, 0
        self._pairs = Spool(_StoredPair, folder, self._sort_out(matches))

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[str, Transcript]]:
        for pair in self._pairs:
            path, source = self._audio[pair.number], pair.source.decode(errors="surrogateescape")
            fields = decode_line(pair.fields) if pair.fields else {}
            yield path, Transcript(path, pair.text, source, pair.line, fields)

    def _sort_out(self, matches: Iterable[Match]) -> Iterator[_StoredPair]:
        for number, transcript in matches:
            if number is None:
                self.without_audio.append(transcript)
                continue
            self.has_text[number] = True
            self._count += 1
            source = transcript.source.encode(errors="surrogateescape")
            fields = msgspec.json.encode(transcript.fields) if transcript.fields else b""
            yield _StoredPair(number, transcript.text, source, transcript.line, fields)


def match_text_files(audio: PathIndex, texts: PathIndex) -> Iterator[Match]:
    """Read `a.txt` or `a.wav.txt` for `a.wav`: beside it, or anywhere if both names are unique."""
    if not len(texts):
        return
    is_claimed = bytearray(len(texts))
    for number, path in enumerate(audio):
        if found := next(_find_text_files(path, audio, texts), None):
            text_number, text_path = found
            is_claimed[text_number] = True
            yield (
                number,
                Transcript(path, " ".join(read_text_file(text_path).split()), text_path, 1),
            )
    for path, claimed in zip(texts, is_claimed, strict=True):
        if not claimed:
            yield None, Transcript(path, "", path, 1)


def _find_text_files(path: str, audio: PathIndex, texts: PathIndex) -> Iterator[tuple[int, str]]:
    """Yield the text files that may belong to a recording, the best first."""
    for start in spell_path_without_suffix(path), path:
        for suffix in TEXT_SUFFIXES:
            yield from texts.find(spell_path, start + suffix)
    stem = spell_stem(path)
    if audio.count(spell_stem, stem) == 1:
        for suffix in TEXT_SUFFIXES:
            if texts.count(spell_name, stem + suffix) == 1:
                yield from texts.find(spell_name, stem + suffix)


def match_table(
    table: str,
    columns: Mapping[str, str],
    audio: PathIndex,
    root: str,
    *,
    stays_in_its_folder: bool = False,
) -> Iterator[Match]:
    """Find the recording of each row of a table. A row that cannot be read is an error.

    With `stays_in_its_folder`, a bare name means only a file below the table's own folder.
    """
    format = recognize_table(table)
    folder = os.path.dirname(os.path.abspath(table))
    source = Source(table, ReadOptions(columns=columns), format, folder)
    lookup = _AudioInFolder(audio, root, source, format.list_audio_folders(table))
    if stays_in_its_folder:
        lookup.keep_to(folder)
    try:
        for line, row in format.read_rows(source, lookup):
            if not isinstance(row, BadRecord):
                yield _match_row(row, table, line)
            elif row.error.kind == "missing_field":  # It names no audio, as a row of totals.
                yield None, Transcript("", row.text, table, line)
            else:
                raise _refuse_row(f"{table}:{line}", row.error.kind, row.error.message)
    except BrokenFile as error:
        raise AsrDataError(f"{table}:{error.line}: {error}.") from error


def _match_row(row: Row, table: str, line: int) -> Match:
    name: _Name = row.pop("audio_filepath")
    text = row.pop("text", None)
    if text is not None and as_text(text) is None:
        raise _refuse_row(f"{table}:{line}", "bad_value", "the text must be a string")
    transcript = Transcript(str(name), as_text(text) or "", table, line, row)
    if len(name.numbers) > 1:
        raise UsageError(
            f"{table}:{line}: {len(name.numbers)} files are called {transcript.key!r}. "
            "Write the file's path below the corpus, with its suffix."
        )
    return name.numbers[0] if name.numbers else None, transcript


def _refuse_row(place: str, kind: str, message: str) -> AsrDataError:
    return AsrDataError(f"{place}: {escape_control_codes(message)}. {KINDS[kind].advice}")


class _Name(str):
    """The path of the one file that a row names, or else the name as it is written."""

    numbers: Sequence[int] = ()  # of the files that it may mean


class _AudioInFolder:
    """Finds each row's file by its path, or by its name if unique, with or without the suffix."""

    needs_lengths = False

    def __init__(
        self, audio: PathIndex, root: str, source: Source, audio_folders: Sequence[str]
    ) -> None:
        self._audio, self._root, self._source = audio, root, source
        is_inside = source.folder.startswith(os.path.join(root, ""))
        starts = [source.folder, root] if is_inside else [root, source.folder]
        self._starts = [os.path.join(folder, "") for folder in dict.fromkeys(starts)]
        self._audio_folders = [os.path.join(source.folder, folder) for folder in audio_folders]
        self._boundary = ""
        self._last_rate = "", 0

    def keep_to(self, folder: str) -> None:
        """Look only below this folder, so that no split borrows a file from another."""
        self._root, self._boundary = folder, os.path.join(folder, "")
        self._starts = [self._boundary]

    def find_path(self, written: str) -> str:
        found = self._find_files(written.replace("\\", "/"))
        name = _Name(found[0][1] if len(found) == 1 else written)
        name.numbers = [number for number, _ in found]
        return name

    def read_rate(self, path: str) -> int:
        if self._last_rate[0] != path:
            try:
                self._last_rate = path, read_sample_rate(str(path), self._source)
            except RowError:  # The row is left out later, with the cause.
                self._last_rate = path, ASSUMED_SAMPLE_RATE
        return self._last_rate[1]

    def _find_files(self, written: str) -> list[tuple[int, str]]:
        for path in self._list_possible_paths(written):
            found = self._audio.find(spell_path, path)
            if found := found or self._audio.find(spell_path_without_suffix, path):
                return found
        named = self._audio.find(spell_name, written) + self._audio.find(spell_stem, written)
        named = [(number, path) for number, path in named if path.startswith(self._boundary)]
        if len(named) > 1:  # The layout may say in which folder the table's audio lies.
            return [
                (number, path)
                for number, path in named
                if os.path.dirname(path) in self._audio_folders
            ] or named
        return named

    def _list_possible_paths(self, written: str) -> Iterator[str]:
        is_absolute = written.startswith("/")
        for start in [""] if is_absolute else self._starts:
            yield os.path.normpath(start + written)
        if is_absolute or ":/" in written:  # It may have moved: try its path's tails.
            steps = written.split("/")
            for skipped in range(1, len(steps)):
                yield os.path.normpath(os.path.join(self._root, *steps[skipped:]))
