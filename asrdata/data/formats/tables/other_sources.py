"""A source that is no text, such as Parquet with paths, taken as a table of transcripts."""

from asrdata.data.formats.interface import Format
from asrdata.data.formats.tables.rows import AudioLookup
from asrdata.data.formats.tables.table_format import NumberedRows, TableFormat
from asrdata.data.ledger import Ledger
from asrdata.data.utterance import Source
from asrdata.errors import UsageError


class SourceAsTable(TableFormat):
    """Gives the rows of another format, with their audio looked up as a table's is."""

    def __init__(self, format: Format) -> None:
        self._format = format

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        if self._format.keeps_audio_in_shards:
            raise UsageError(
                f"{source.path} holds its own audio, so there is nothing to pair it with. "
                "Give it as a source to any command, such as `asrdata convert`."
            )
        for records in self._format.read_blocks(source, Ledger(skip_bad=True)):
            for line, row in records:
                if isinstance(row, dict):
                    row["audio_filepath"] = audio.find_path(str(row.get("audio_filepath", "")))
                    if not audio.needs_lengths and "duration" in row and "offset" not in row:
                        row["table_duration"] = row.pop("duration")
                yield line, row
