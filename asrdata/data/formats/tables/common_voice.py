"""Common Voice: a TSV for each split, the audio in `clips/`, and `clip_durations.tsv`."""

import os
from collections.abc import Sequence

from asrdata.data.formats.tables.cells import Shape, read_literal_cells
from asrdata.data.formats.tables.delimited import DelimitedTable
from asrdata.data.formats.tables.rows import AudioLookup
from asrdata.data.formats.tables.table_format import NumberedRows
from asrdata.data.ids import file_stem
from asrdata.data.utterance import Source, locate_source
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile

_HEADINGS = {"client_id", "path", "sentence"}
_DURATIONS = "clip_durations.tsv"


class CommonVoiceTable(DelimitedTable):
    """One split of a language. A clip that the durations file lacks is measured."""

    is_recognized_by_guess = False
    comes_in_splits = True
    side_files = (
        _DURATIONS,
        "reported.tsv",
        "validated_sentences.tsv",
        "unvalidated_sentences.tsv",
    )

    def has_shape(self, path: str, head: str, shape: Shape) -> bool:
        return {*shape.headings} >= _HEADINGS

    def list_audio_folders(self, path: str) -> Sequence[str]:
        return ("clips",)

    def list_files(self, source: Source) -> list[str]:
        return [locate_source(source), *_find_durations_file(source)]

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        milliseconds: dict[str, float] = {}
        if audio.needs_lengths:
            for path in _find_durations_file(source):
                milliseconds = _read_durations(path)
        for line, row in super().read_rows(source, audio):
            if isinstance(row, dict) and (stem := file_stem(row["audio_filepath"])) in milliseconds:
                row.setdefault("duration", milliseconds[stem] / 1000)
            yield line, row


def _find_durations_file(source: Source) -> list[str]:
    path = os.path.join(os.path.dirname(locate_source(source)), _DURATIONS)
    return [path] if storage.is_file(path) else []


def _read_durations(path: str) -> dict[str, float]:
    """Read the milliseconds of each clip, by the stem of its name."""
    try:
        return {
            file_stem(cells[0]): float(cells[1])
            for _, cells in read_literal_cells(path, "\t")
            if isinstance(cells, list) and len(cells) == 2 and cells[1].isdecimal()
        }
    except BrokenFile as error:
        raise BrokenFile(error.kind, f"in {path}:{error.line}, {error}") from error
