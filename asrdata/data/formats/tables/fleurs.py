"""FLEURS: a TSV of seven columns without a header for each split, and the audio in `audio/`."""

import contextlib
from collections.abc import Sequence

from asrdata.config.columns import NO_COLUMN
from asrdata.data.formats.tables.cells import Cells, NumberedCells, Shape, read_literal_cells
from asrdata.data.formats.tables.delimited import DelimitedTable
from asrdata.data.formats.tables.headings import names_audio
from asrdata.data.formats.tables.preview import Preview
from asrdata.data.formats.tables.rows import AudioLookup
from asrdata.data.formats.tables.table_format import NumberedRows, name_split
from asrdata.data.utterance import Source, locate_source

# The first is the number of the sentence, which several speakers read, and so is no row's id.
_NAMES = (
    *("sentence_id", "file_name", "raw_transcription", "transcription", "characters"),
    *("num_samples", "gender"),
)
_GENDERS = ("MALE", "FEMALE", "OTHER")
_SAMPLE_RATE = 16_000


class FleursTable(DelimitedTable):
    """One split of a language. The text is the normalized one, as in the corpus's own loader."""

    is_recognized_by_guess = False
    comes_in_splits = True

    def has_shape(self, path: str, head: str, shape: Shape) -> bool:
        cells = [cell.strip() for cell in head.partition("\n")[0].strip().split("\t")]
        if len(cells) != len(_NAMES):
            return False
        number, name, *_, samples, gender = cells
        return (number + samples).isdecimal() and names_audio(name) and gender.upper() in _GENDERS

    def list_audio_folders(self, path: str) -> Sequence[str]:
        return f"audio/{name_split(path)}", name_split(path), "audio"

    def describe_layout(self, preview: Preview) -> dict[str, str]:
        return {"audio": "file_name", "text": "transcription", "duration": NO_COLUMN}

    def split_rows(self, source: Source) -> tuple[Cells, NumberedCells]:
        return list(_NAMES), read_literal_cells(locate_source(source), "\t")

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        for line, row in super().read_rows(source, audio):
            if audio.needs_lengths and isinstance(row, dict):
                with contextlib.suppress(KeyError, ValueError):  # The audio is then measured.
                    row.setdefault("duration", float(row["num_samples"]) / _SAMPLE_RATE)
            yield line, row
