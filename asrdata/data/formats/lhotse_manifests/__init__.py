"""Lhotse's two manifests: recordings, and the supervisions that say who speaks what and when.

They are read as cuts: one for each supervision, or for each recording if there are none at all.
"""

import os
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from asrdata.data.formats.cuts import CUT_TYPE
from asrdata.data.formats.interface import Format, Records
from asrdata.data.formats.json_lines import read_json_source, starts_like_json
from asrdata.data.formats.lhotse_manifests.reader import (
    RecordingIndex,
    list_companions,
    make_whole_cut,
    read_first_row,
)
from asrdata.data.formats.lhotse_manifests.writer import write_folder
from asrdata.data.ledger import Ledger
from asrdata.data.row_fields import find_audio_key
from asrdata.data.utterance import Source, locate_source
from asrdata.runtime import storage

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion

_IN_FOLDER = re.compile(r"(recordings|supervisions)\.jsonl?(\.gz)?")


class _Manifest(Format):
    """What the two manifests share."""

    has_self_contained_rows = True
    fix_refusal = "--fix rewrites rows. For recordings and supervisions, use `convert --skip-bad`."
    keys: tuple[str, ...]  # that its rows have

    def recognize(self, path: str, head: str) -> bool:
        if not starts_like_json(head) or f'"{self.keys[0]}"' not in head or CUT_TYPE.search(head):
            return False
        row = read_first_row(path)
        is_other_row = "type" in row or find_audio_key(row) is not None
        return row.keys() >= set(self.keys) and not is_other_row


class RecordingManifest(_Manifest):
    """Recordings without supervisions, such as noise. Each is a cut without text."""

    keys = ("sources", "sampling_rate")

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        for records in read_json_source(source, ledger):
            yield [(line, make_whole_cut(row)) for line, row in records]


class SupervisionManifest(_Manifest):
    """Supervisions, whose recordings are in the source's `companions`."""

    keys = ("recording_id", "start", "duration")
    writes_folder = True

    def find_sources(self, path: str) -> list[str]:
        names = storage.list_folder(path) if storage.is_folder(path) else []
        return [os.path.join(path, name) for name in names if _IN_FOLDER.fullmatch(name)]

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        recordings = RecordingIndex(source, ledger)
        for records in read_json_source(source, ledger):
            yield [(line, recordings.make_cut(row)) for line, row in records]
        recordings.report_unused()

    def list_files(self, source: Source) -> list[str]:
        return [locate_source(file) for file in (source, *list_companions(source))]

    def list_locations(self, source: Source) -> Iterator[str]:
        for recordings in list_companions(source):
            yield from recordings.format.list_locations(recordings)

    def write(self, conversion: "Conversion") -> None:
        write_folder(conversion)
