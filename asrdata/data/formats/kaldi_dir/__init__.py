"""Kaldi's data directories: a table of utterances, and tables beside it that say more of each."""

import contextlib
import dataclasses
import os
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from asrdata.data.formats.interface import Format, Records
from asrdata.data.formats.json_lines import starts_like_json
from asrdata.data.formats.kaldi_dir.espnet import ESPNET_FILES
from asrdata.data.formats.kaldi_dir.reader import read_directory
from asrdata.data.formats.kaldi_dir.tables import (
    MAIN_TABLES,
    TABLES,
    find_tables,
    read_entry_blocks,
)
from asrdata.data.formats.kaldi_dir.writer import write_directory
from asrdata.data.ledger import Ledger
from asrdata.data.utterance import Source, locate_source
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import BrokenFile, read_head

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion


class KaldiDirectory(Format):
    """A folder whose source is the first that it has of `segments`, `wav.scp` and `feats.scp`."""

    has_archived_features = True
    picks_channels = True
    is_keyed_by_id = True
    fix_refusal = (
        "--fix writes manifests. For a data directory, use `convert --to kaldi --skip-bad`."
    )
    writes_folder = True
    can_store_audio = True

    def recognize(self, path: str, head: str) -> bool:
        return os.path.basename(path) in MAIN_TABLES and not starts_like_json(head)

    def find_sources(self, path: str) -> list[str]:
        """Find the main table of a folder. Naming `segments` or `wav.scp` names its folder."""
        if storage.is_folder(path):
            return _find_main_table(path)
        folder, name = os.path.split(path)
        if name in ("segments", "wav.scp") and self.recognize(path, read_head(path).lstrip()):
            return _find_main_table(folder)
        return []

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        return read_directory(dataclasses.replace(source, path=locate_source(source)), ledger)

    def list_files(self, source: Source) -> list[str]:
        return find_tables(os.path.dirname(locate_source(source)), (*TABLES, *ESPNET_FILES))

    def find_feature_source(self, source: Source) -> str | None:
        return next(iter(find_tables(os.path.dirname(source.path), ("feats.scp",))), None)

    def list_locations(self, source: Source) -> Iterator[str]:
        folder = os.path.dirname(locate_source(source))
        for table in find_tables(folder, ("wav.scp", "feats.scp")):
            with contextlib.suppress(BrokenFile):  # The command's own reading reports it.
                for block in read_entry_blocks(table):
                    yield from (os.fsdecode(entry.value) for entry in block)

    def check_options(self, given: Collection[str]) -> None:
        if "shuffle" in given:
            raise UsageError("Kaldi's tables must be sorted, so --to kaldi cannot take --shuffle.")

    def write(self, conversion: "Conversion") -> None:
        write_directory(conversion)


def _find_main_table(folder: str) -> list[str]:
    if find_tables(folder, ("wav.scp",)):
        return find_tables(folder, MAIN_TABLES)[:1]
    features = find_tables(folder, ("feats.scp",))
    if not features and find_tables(folder, ("segments",)):
        raise UsageError(f"{folder or '.'} has segments, but no wav.scp and no feats.scp. Add one.")
    return features
