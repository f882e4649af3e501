"""The ids of cuts that came as objects. They lie in no file, so only an id leads back to one."""

import functools
import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import msgspec

from asrdata.data.cut_fields import CUT_TYPES
from asrdata.data.ledger import Problem
from asrdata.data.sources import Corpus
from asrdata.data.table.row_text import read_text_blocks
from asrdata.data.utterance import Source


class _Head(msgspec.Struct):
    id: Any = None
    type: Any = None


_decode_head = msgspec.json.Decoder(_Head).decode


class CutIds:
    """The ids in a corpus's CutSets, as Lhotse has them. They are read when first asked for."""

    def __init__(self, corpus: Corpus) -> None:
        self._copies = {source.path: source for source in corpus if source.copy is not None}

    def find(self, source: str, line: int | None) -> str | None:
        """Find the id at a place. A row of a file has none here."""
        if line is None or source not in self._copies:
            return None
        ids = self._ids_by_source[source]
        return ids[line - 1] if line <= len(ids) else None

    def count(self, ids: Collection[str]) -> int:
        """Count the cuts that have any of these ids. Lhotse lets several cuts share one."""
        return sum(each in ids for own in self._ids_by_source.values() for each in own)

    def name_problem(self, problem: Problem) -> Problem:
        cut_id = self.find(problem.source, problem.line)
        return problem if cut_id is None else replace(problem, id=cut_id)

    @functools.cached_property
    def _ids_by_source(self) -> dict[str, list[str | None]]:
        return {name: _read_ids(source) for name, source in self._copies.items()}


def _read_ids(source: Source) -> list[str | None]:
    """Read the id on each line of a copy. That of a Hugging Face dataset has no cuts."""
    ids: list[str | None] = []
    for block in read_text_blocks(source):
        for head in map(_read_head, block.split(b"\n")):
            if not (isinstance(head.type, str) and head.type in CUT_TYPES):
                return ids
            ids.append(head.id if isinstance(head.id, str) else None)
    return ids


def _read_head(line: bytes) -> _Head:
    try:
        return _decode_head(line)
    except msgspec.DecodeError:  # Only Python's parser takes NaN, and half a surrogate pair.
        row = json.loads(line or b"{}")
        return _Head(row.get("id"), row.get("type"))
