"""JSON lines with other keys than NeMo's: WeNet's `data.list`, and `metadata.jsonl`."""

import itertools
import os
import re
from collections.abc import Iterator
from typing import Any

from asrdata.config.columns import NO_COLUMN, ROLES
from asrdata.data.formats.interface import BadRecord
from asrdata.data.formats.json_lines import read_json_file, starts_like_json
from asrdata.data.formats.tables.headings import AUDIO_SUFFIXES, PATH_HEADINGS
from asrdata.data.formats.tables.preview import PREVIEW_ROWS, Preview
from asrdata.data.formats.tables.rows import AudioLookup, RowMaker
from asrdata.data.formats.tables.table_format import NumberedRows, TableFormat
from asrdata.data.ledger import excerpt
from asrdata.data.row_fields import AUDIO_KEYS, as_text
from asrdata.data.utterance import Row, Source, locate_source
from asrdata.errors import RowError
from asrdata.runtime.textfiles import BrokenFile

_MAX_KEYS = 256
_LHOTSE_KEYS = ("recording_id", "sources", "supervisions", "tracks")
_OF_MANIFEST = re.compile(rf'"({"|".join((*AUDIO_KEYS, *_LHOTSE_KEYS))})"\s*:')
_NAMES_AUDIO = re.compile(
    rf'"({"|".join(PATH_HEADINGS)})"\s*:\s*"|({"|".join(map(re.escape, AUDIO_SUFFIXES))})"',
    re.IGNORECASE,
)
_CUT_TYPE = re.compile(r'"type"\s*:\s*"\w*Cut"')


class JsonTable(TableFormat):
    """Each row is an object, whose keys are the table's columns."""

    def recognize(self, path: str, head: str) -> bool:
        if not starts_like_json(head):
            return False
        if os.path.basename(path) == "metadata.jsonl" and '"audio_filepath"' not in head:
            return 'file_name"' in head or is_foreign_json(head)
        return is_foreign_json(head)

    def read_objects(self, source: Source) -> Iterator[tuple[int, Any]]:
        """Yield each JSON value, or a `BadRecord` in its place, after its line."""
        return read_json_file(locate_source(source))

    def describe_layout(self, preview: Preview) -> dict[str, str]:
        """Give the columns that the layout prescribes, as `--columns` would."""
        is_wenet = {"key", "wav", "txt"} <= {*preview.names}
        return {"id": "key", "audio": "wav", "text": "txt"} if is_wenet else {}

    def read_rows(self, source: Source, audio: AudioLookup) -> NumberedRows:
        values = self.read_objects(source)
        first_values = list(itertools.islice(values, PREVIEW_ROWS))
        examples = [value for _, value in first_values if type(value) is dict]
        examples += self._find_rows_with_chosen_keys(source, examples)
        keys: dict[str, None] = {}
        maker = None
        for line, value in itertools.chain(first_values, values):
            if type(value) is not dict:
                yield line, _reject_value(value)
                continue
            # A key that first appears far down may be a time, so the columns are judged again.
            if maker is None or not value.keys() <= keys.keys():
                if maker is not None or not examples:
                    examples.append(value)
                keys = dict.fromkeys(_list_keys(examples))
                if len(keys) > _MAX_KEYS:
                    message = f"the rows have more than {_MAX_KEYS} different keys"
                    raise BrokenFile("unreadable_file", message, line)
                preview = _make_preview(source.path, list(keys), examples)
                layout = self.describe_layout(preview)
                maker = RowMaker(preview, source, audio, layout)
            yield line, maker.make_record(list(map(value.get, keys)))

    def _find_rows_with_chosen_keys(self, source: Source, first_rows: list[Row]) -> list[Row]:
        """Find a row for each key that `--columns` names and that the first rows lack."""
        preview = _make_preview(source.path, _list_keys(first_rows), [])
        named = (name for role, name in source.options.columns.items() if role in ROLES)
        missing = {name for name in named if preview.find_column(name) is None} - {NO_COLUMN}
        found = []
        for _, value in self.read_objects(source) if missing else ():
            if type(value) is dict and not missing.isdisjoint(value):
                found.append(value)
                missing -= value.keys()
                if not missing:
                    break
        return found


def is_foreign_json(head: str) -> bool:
    """Tell whether JSON names audio, and is none of NeMo's or Lhotse's manifests."""
    is_manifest = _OF_MANIFEST.search(head) or _CUT_TYPE.search(head)
    return not is_manifest and _NAMES_AUDIO.search(head) is not None


def _list_keys(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def _make_preview(path: str, keys: list[str], rows: list[Row]) -> Preview:
    return Preview(path, keys, [[_show_cell(row.get(key)) for key in keys] for row in rows])


def _show_cell(value: Any) -> str:
    """Write a value as text. Of the lists, only a pair of numbers matters: it may be a span."""
    is_pair = type(value) is list and len(value) == 2
    if is_pair and all(type(item) in (int, float) for item in value):
        return str(value)
    return as_text(value) or ""


def _reject_value(value: Any) -> BadRecord:
    if isinstance(value, BadRecord):
        return value
    error = RowError("bad_json", f"expected a JSON object, not {excerpt(value)}")
    return BadRecord(error, str(value))
