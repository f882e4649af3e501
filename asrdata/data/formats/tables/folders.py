"""Finding the tables of a corpus in its folder, and the split that each belongs to."""

import os
from collections.abc import Iterable, Sequence

from asrdata.data.formats import load_formats
from asrdata.data.formats.interface import Format
from asrdata.data.formats.json_lines import starts_like_json
from asrdata.data.formats.splits import SPLIT_WORDS, SPLITS, find_split
from asrdata.data.formats.tables.delimited import DelimitedTable
from asrdata.data.formats.tables.json_table import JsonTable
from asrdata.data.formats.tables.other_sources import SourceAsTable
from asrdata.data.formats.tables.table_format import TableFormat, name_split
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import read_head

METADATA_NAMES = ("metadata.csv", "metadata.jsonl")
_DEEPEST_METADATA = 3  # folders below the one that is given as a source


class TableFolder(Format):
    """A folder that stands for its table, such as a Hugging Face audio folder."""

    def find_sources(self, path: str) -> list[str]:
        if not storage.is_folder(path):
            return []
        tables = list_top_tables(path)
        if len(tables) == 1:
            return tables
        splits = find_table_splits(tables) or find_metadata_splits(
            path, _list_metadata(path, _DEEPEST_METADATA)
        )
        if len(splits) > 1:
            # Read as one, they would put the test set into the training data.
            names = " ".join(table for tables in splits.values() for table in tables[:3])
            raise UsageError(f"{path} holds several splits. Name those that you mean: {names}")
        return [table for tables in splits.values() for table in tables]


def recognize_table(path: str) -> TableFormat:
    """Tell the format of a file that is known to be a table of transcripts."""
    head = read_head(path).lstrip()
    if "\0" in head:
        for format in load_formats():
            if not isinstance(format, TableFormat) and format.recognize(path, head):
                return SourceAsTable(format)
        head = head.replace("\0", "")  # It is text with a stray zero.
    for format in load_formats():
        if isinstance(format, TableFormat) and format.recognize(path, head):
            return format
    return JsonTable() if starts_like_json(head) else DelimitedTable()


def list_top_tables(folder: str) -> list[str]:
    """List the CSV and TSV files in a folder, or else the JSON tables that are known by name."""
    names = [name for name in storage.list_folder(folder) if not name.startswith(".")]
    tables = [name for name in names if name.lower().endswith((".csv", ".tsv"))]
    tables = tables or [name for name in names if name in ("metadata.jsonl", "data.list")]
    paths = (os.path.join(folder, name) for name in tables)
    return [path for path in paths if not storage.is_folder(path)]


def find_table_splits(tables: Sequence[str]) -> dict[str, list[str]]:
    """Name the split of each of a folder's tables. If some are no splits, return none."""
    formats = {table: recognize_table(table) for table in tables}
    side_files = {name for format in formats.values() for name in format.side_files}
    wanted = [table for table in tables if os.path.basename(table) not in side_files]
    splits = {name_split(table): [table] for table in wanted}
    are_splits = all(formats[t].comes_in_splits or name_split(t) in SPLIT_WORDS for t in wanted)
    return splits if are_splits and len(splits) == len(wanted) else {}


def find_metadata_splits(folder: str, tables: Iterable[str]) -> dict[str, list[str]]:
    """Group the metadata files below a folder by split. Those that are in none come under ""."""
    splits: dict[str, list[str]] = {split: [] for split in (*SPLITS, "")}
    by_folder: dict[str, str] = {}
    for table in tables:
        if (other := by_folder.setdefault(os.path.dirname(table), table)) != table:
            raise UsageError(f"There are both {other} and {table}. Name one, or remove the other.")
        splits[find_split(os.path.dirname(table)[len(folder) :])].append(table)
    return {split: tables for split, tables in splits.items() if tables}


def _list_metadata(folder: str, depth: int) -> list[str]:
    """List the metadata files in a folder, or else those of the folders below it."""
    paths = [os.path.join(folder, name) for name in METADATA_NAMES]
    if (found := list(filter(storage.is_file, paths))) or not depth:
        return found
    _, folders, _ = next(storage.walk_folder(folder, lambda _error: None), ("", [], []))
    below = (os.path.join(folder, name) for name in sorted(folders) if not name.startswith("."))
    return [table for child in below for table in _list_metadata(child, depth - 1)]
