"""The files of a Lhotse Shar shard that lie beside its cuts."""

import functools
import glob
import os
from collections.abc import Iterator

from asrdata.audio.tars import tar_members
from asrdata.data.formats.json_rows import Records, json_records
from asrdata.data.textfiles import BrokenFile, utf8_chunks
from asrdata.data.utterance import Row, Source
from asrdata.errors import RowError


def with_json_fields(blocks: Iterator[Records], source: Source) -> Iterator[Records]:
    """Cuts with the custom fields that the shard keeps in JSON-lines files of their own."""
    custom: dict[str, Row] = {}
    for path in list_field_files(source.path, "jsonl*"):
        field = os.path.basename(path).partition(".")[0]
        if field == "cuts":
            continue
        for block in json_records(utf8_chunks(path), lambda _: None):
            for line, row in block:
                if not isinstance(row, dict) or not isinstance(row.get("cut_id"), str):
                    raise BrokenFile("unreadable_file", f"{path}:{line} is not a Shar field")
                if field in row:
                    custom.setdefault(row["cut_id"], {})[field] = row[field]
    for block in blocks:
        for _, cut in block:
            if isinstance(cut, dict) and (fields := custom.get(str(cut.get("id")))):
                cut["custom"] = {**(cut.get("custom") or {}), **fields}
        yield block


def list_field_files(cuts: str, extension: str) -> list[str]:
    """List the files of the shard whose cuts are in this file. `extension` is a glob pattern."""
    return sorted(glob.glob(_field_path(glob.escape(cuts), "*", extension)))


def member_path(source: Source, field: str, cut_id: str) -> str:
    """`shard.tar/member` for a cut's recording, or for a custom one."""
    tar = os.path.abspath(
        os.path.join(source.working_folder, _field_path(source.path, field, "tar"))
    )
    if not os.path.isfile(tar):
        raise RowError("missing_audio", f"cannot open {tar}: no such file")
    if name := _names_by_cut(tar, os.stat(tar).st_mtime_ns).get(cut_id):
        return f"{tar}/{name}"
    raise RowError("missing_member", f"{tar} has no audio for the cut {cut_id}")


def _field_path(cuts: str, field: str, extension: str) -> str:
    folder, name = os.path.split(cuts)
    return os.path.join(folder, f"{field}.{name.split('.')[1]}.{extension}")


@functools.lru_cache(maxsize=16)
def _names_by_cut(tar: str, _modified: int) -> dict[str, str]:
    names = (
        name for name in tar_members(tar) if not name.endswith((".json", ".nometa", ".nodata"))
    )
    return {name.rpartition(".")[0]: name for name in names}
