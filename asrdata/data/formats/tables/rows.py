"""From the cells of a table's row to a NeMo row."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.tables.preview import Preview
from asrdata.data.formats.tables.roles import assign_roles
from asrdata.data.formats.tables.spans import SpanReader
from asrdata.data.ledger import excerpt
from asrdata.data.row_fields import as_text
from asrdata.data.utterance import Row, Source
from asrdata.errors import RowError


class AudioLookup(Protocol):
    """Finds the audio that the rows of one table name."""

    # Whether a row for a whole file is to state its length. If not, the audio will be asked.
    needs_lengths: bool

    def find_path(self, written: str) -> str:
        """Give the path for a name in the table. A name that is not found still gives one."""

    def read_rate(self, path: str) -> int:
        """Read the sample rate at such a path, or raise a `RowError`."""


class RowMaker:
    """Makes the rows of one table. `layout` has the columns that its format prescribes."""

    def __init__(
        self, preview: Preview, source: Source, audio: AudioLookup, layout: Mapping[str, str]
    ) -> None:
        options = source.options
        # The options that name a key of NeMo's rows can name a column too.
        self._aliases = {
            role: key
            for role, key in (("text", options.text_field), ("lang", options.lang_field))
            if key != role and preview.find_column(key) is not None
        }
        assign = functools.partial(
            assign_roles,
            chosen=options.columns,
            layout={**layout, **self._aliases},
            needs_lengths=audio.needs_lengths,
        )
        self._spans = SpanReader(preview, assign)
        self.roles = self._spans.roles
        self._names, self._audio = preview.names, audio
        self._fields = list(self.roles.fields.items())

    def make_record(self, cells: Sequence[Any]) -> Row | BadRecord:
        """Make the row of these cells, of which there is one for each column."""
        try:
            return self._make_row(cells)
        except RowError as error:
            return BadRecord(error, "\t".join(map(str, cells)))

    def _make_row(self, cells: Sequence[Any]) -> Row:
        roles = self.roles
        name = as_text(cells[roles.audio])
        if not name or "\0" in name:
            heading, cell = self._names[roles.audio], excerpt(cells[roles.audio])
            raise RowError("missing_field", f"{heading} must name the audio, and is {cell}")
        path = self._audio.find_path(name)
        row: Row = {"audio_filepath": path}
        if roles.text is not None:
            text = cells[roles.text]
            row["text"] = " ".join(text.split()) if type(text) is str else text
        if self._spans.columns:
            row |= self._spans.read_span(cells, lambda: self._audio.read_rate(path))
        for column, key in self._fields:
            if cells[column] not in ("", None):
                row[key] = cells[column]
        for role, key in self._aliases.items():
            row[key] = row.get(role)
        return row
