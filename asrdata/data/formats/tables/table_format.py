"""What all tables have in common: rows that name their audio, which has to be found."""

import functools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from typing import ClassVar

from asrdata.audio.location import PIPE_PREFIX
from asrdata.data.formats.interface import BadRecord, Format, Records
from asrdata.data.formats.tables.headings import AUDIO_SUFFIXES, names_audio
from asrdata.data.formats.tables.rows import AudioLookup
from asrdata.data.ledger import Ledger
from asrdata.data.paths import is_url, resolve_path
from asrdata.data.sample_rates import read_sample_rate
from asrdata.data.utterance import Row, Source
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile

NumberedRows = Iterator[tuple[int, Row | BadRecord]]

_BLOCK_ROWS = 4096


class TableFormat(Format):
    """A table of transcripts. It serves as a source, and `prepare` pairs it with a folder."""

    # Whether a corpus has one such table for each split, side by side.
    comes_in_splits: ClassVar[bool] = False
    # The names of the tables that lie beside those, and list no transcripts.
    side_files: ClassVar[tuple[str, ...]] = ()

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        """Yield each row after its line. A table whose meaning is unclear raises `UsageError`."""
        raise NotImplementedError

    def list_audio_folders(self, path: str) -> Sequence[str]:
        """List the folders beside a table in which its audio lies, if not beside the table."""
        return "wavs", "wav", "clips", "audio"

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        audio = _AudioNearTable(source, self.list_audio_folders(source.path))
        block: Records = []
        try:
            for record in self.read_rows(source, audio):
                block.append(record)
                if len(block) == _BLOCK_ROWS:
                    yield block
                    block = []
        except BrokenFile:
            yield block
            raise
        yield block


def name_split(path: str) -> str:
    """Name the split that a table lists: `train` for `train.tsv` or `train.tsv.gz`."""
    name = os.path.basename(path)
    for packing in ".gz", ".xz", ".zst":
        name = name.removesuffix(packing)
    return os.path.splitext(name)[0]


class _AudioNearTable:
    """Completes a name in a table with its folder, its suffix, and its accents as stored."""

    needs_lengths = True

    def __init__(self, source: Source, folders: Sequence[str]) -> None:
        self._source = source
        present = (f for f in folders if storage.is_folder(os.path.join(source.folder, f)))
        self._folders = ["", *present]  # The one in which audio was last found comes first.
        self._suffixes = list(AUDIO_SUFFIXES)
        self._knows_folder = False  # of the files that are named without one
        self.read_rate = functools.lru_cache(4096)(
            functools.partial(read_sample_rate, source=source)
        )

    def find_path(self, written: str) -> str:
        if written.startswith(PIPE_PREFIX) or is_url(written):
            return written
        has_suffix = names_audio(written)
        if has_suffix and written.isascii():  # Such a name needs no look at the disk, if possible.
            if len(self._folders) == 1 or written.startswith("/"):
                return written
            if self._knows_folder and "/" not in written:
                return os.path.join(self._folders[0], written)
        folders = sorted(self._folders, key=bool) if "/" in written else self._folders
        # macOS stores "é" as two characters, and a table that was typed has it as one.
        forms = (unicodedata.normalize(form, written) for form in ("NFC", "NFD"))
        spellings = dict.fromkeys([written, *forms])
        for suffix in [""] if has_suffix else [*self._suffixes, ""]:
            for folder in folders:
                for spelling in spellings:
                    path = os.path.join(folder, spelling + suffix)
                    if storage.is_file(resolve_path(path, self._source)):
                        self._remember(written, folder, suffix)
                        return path
        return os.path.join(folders[0], written)

    def _remember(self, written: str, folder: str, suffix: str) -> None:
        self._suffixes.sort(key=lambda other: other != suffix)
        if "/" not in written:
            self._folders.sort(key=lambda other: other != folder)
            self._knows_folder = True
