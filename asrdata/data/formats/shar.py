"""Lhotse's Shar: for each shard a file of cuts, a tar of their audio, and files of other fields."""

import contextlib
import functools
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from asrdata.audio.tars import guess_member_name, index_tar
from asrdata.data.clips import Clip
from asrdata.data.cut_fields import AS_WRITTEN, get_custom_fields, list_supervisions, make_recording
from asrdata.data.feature_storage import LILCOM_FILES, NUMPY_FILES
from asrdata.data.formats.cuts import make_original_cut
from asrdata.data.formats.interface import Format, Records, starts_with_features
from asrdata.data.formats.json_lines import (
    encode_line,
    encode_lines,
    read_json_file,
    read_json_source,
    read_our_first_row,
    starts_like_json,
)
from asrdata.data.formats.packing import PackedAudio, list_matching, read_first_member_name
from asrdata.data.formats.tar_members import MemberWriter
from asrdata.data.ledger import Ledger
from asrdata.data.utterance import Row, Source, locate_source
from asrdata.errors import RowError, UsageError
from asrdata.runtime import storage
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.textfiles import BrokenFile

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion

_SHAR_CUTS = re.compile(r"cuts\.\d+\.jsonl(\.gz)?")
_PLACEHOLDER = re.compile(r'"(storage_)?type"\s*:\s*"shar"')
_SHAR_NUMBER = re.compile(r"\.\d{6,}\.jsonl(\.gz)?$")
_NOT_DATA = (".json", ".nometa", ".nodata")
_SHAR_SHARD = re.compile(r"recording\.(\d{6,})\.tar")
_USUAL_EXTENSIONS = ("flac", "wav", "opus", "mp3", "llc", "npy")
_REMOTE_LISTING_SECONDS = 10
_CLOCK_TICK_NS = 1_000_000_000  # of the coarsest file systems
_UNSAFE_AS_PATH = re.compile(r"^/|//|/$|(^|/)\.\.?(/|$)|\0")


class Shar(Format):
    """A folder in which each `cuts.N.jsonl.gz` is a source."""

    has_self_contained_rows = True
    keeps_audio_in_shards = True
    writes_folder = True
    can_store_audio = True
    writes_shards = True

    def recognize(self, path: str, head: str) -> bool:
        is_named = starts_like_json(head) and _SHAR_CUTS.fullmatch(os.path.basename(path))
        # `lhotse split` gives such names to plain cuts, which have no other field beside them.
        return bool(is_named) and bool(_PLACEHOLDER.search(head) or _list_other_fields(path))

    def find_sources(self, path: str) -> list[str]:
        _group_names_by_number.cache_clear()  # Each command sees a folder as it is now.
        names = storage.list_folder(path) if storage.is_folder(path) else []
        return [os.path.join(path, name) for name in names if _SHAR_CUTS.fullmatch(name)]

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        custom = _read_json_fields(locate_source(source))
        for block in read_json_source(source, ledger):
            for _, cut in block:
                if isinstance(cut, dict) and (fields := custom.get(str(cut.get("id")))):
                    _add_custom_fields(cut, fields)
            yield block

    def list_files(self, source: Source) -> list[str]:
        path = locate_source(source)
        return list(dict.fromkeys([path, *_list_field_files(path)]))

    def find_feature_source(self, source: Source) -> str | None:
        return source.path if starts_with_features(source) else None

    def attach_audio(self, cut: Row, source: Source) -> None:
        fields = {**(cut.get("custom") or {}), "recording": cut.get("recording")}
        for field, value in fields.items():
            if not isinstance(value, dict):
                continue
            for entry in value.get("sources", []):
                if entry["type"] == "shar":
                    tar, member = _find_member(source, field, cut["id"])
                    entry.update(type="file", source=f"{tar}/{member}")

    def attach_arrays(self, cut: Row, source: Source) -> None:
        fields = {**(cut.get("custom") or {}), "features": cut.get("features")}
        for field, value in fields.items():
            array = value.get("array", value) if isinstance(value, dict) else None
            if not isinstance(array, dict) or array.get("storage_type") != "shar":
                continue
            with contextlib.suppress(RowError):  # Audio serves without them.
                tar, member = _find_member(source, field, cut["id"])
                # As with audio, the tar stands for a folder of files.
                storage_type = LILCOM_FILES if member.endswith(".llc") else NUMPY_FILES
                array.update(storage_type=storage_type, storage_path=tar, storage_key=member)

    def write(self, conversion: "Conversion") -> None:
        # It builds on the code that reads sources, which imports this module.
        from asrdata.data.formats.sharding import ShardLayout, write_shards

        folder, outputs = conversion.path, conversion.outputs
        outputs.claim_folder(folder, _is_our_file)
        _clear_folder(folder, outputs)

        def write_cuts(number: int, blocks: Iterable[list[Row]]) -> None:
            with outputs.open(folder / f"cuts.{number:06d}.jsonl.gz") as file:
                for cuts in blocks:
                    file.write(encode_lines(cuts))

        layout = ShardLayout(
            name_members=lambda utterances: [_name_cut(one.id) for one in utterances],
            add_clip=_add_clip,
            name_tar=lambda number: folder / f"recording.{number:06d}.tar",
            write_rows=write_cuts,
        )
        write_shards(conversion, layout)


# Reading


def _read_json_fields(cuts: str) -> dict[str, Row]:
    """Read the custom fields that a shard keeps in JSON-lines files of their own, by cut id."""
    custom: dict[str, Row] = {}
    for path in _list_field_files(cuts, "jsonl"):
        field = os.path.basename(path).partition(".")[0]
        if field == "cuts":
            continue
        for line, row in read_json_file(path):
            if not isinstance(row, dict) or not isinstance(row.get("cut_id"), str):
                raise BrokenFile("unreadable_file", f"{path}:{line} is not a Shar field")
            if field in row:
                custom.setdefault(row["cut_id"], {})[field] = row[field]
    return custom


def _add_custom_fields(cut: Row, fields: Row) -> None:
    """Add fields to a cut's `custom`. One that is no mapping stays, for `check` to name."""
    stated = cut.get("custom") or {}
    if isinstance(stated, dict):
        cut["custom"] = {**stated, **fields}


def _list_field_files(cuts: str, extension: str = "") -> list[str]:
    """List the files of the shard whose cuts are in this file, by how their extension starts."""
    folder, number = os.path.dirname(cuts), os.path.basename(cuts).split(".")[1]
    by_number = _group_names_by_number(folder or ".", _find_folder_version(folder or "."))
    names = [name for name in by_number.get(number, []) if f".{number}.{extension}" in name]
    return [os.path.join(folder, name) for name in names]


@functools.lru_cache(maxsize=8)
def _group_names_by_number(folder: str, _version: object) -> dict[str, list[str]]:
    """List a folder once for all its shards, by what stands between the dots of each name."""
    by_number: dict[str, list[str]] = {}
    for name in storage.list_folder(folder):
        if not name.startswith("."):
            for part in set(name.split(".")[1:-1]):
                by_number.setdefault(part, []).append(name)
    return by_number


def _find_folder_version(folder: str) -> object:
    """Give a value that stays the same only while a folder's listing may be used again."""
    if storage.is_url(folder):
        return time.monotonic() // _REMOTE_LISTING_SECONDS
    fingerprint = storage.take_fingerprint(folder, any_kind=True)
    # A second change within one tick of the file system's clock would not show.
    is_settled = abs(time.time_ns() - fingerprint.changed_ns) > _CLOCK_TICK_NS
    return fingerprint if is_settled else object()


def _list_other_fields(cuts: str) -> list[str]:
    """List the files of a shard's fields other than its cuts. Shar's numbers have six digits."""
    files = _list_field_files(cuts) if _SHAR_NUMBER.search(cuts) else []
    return [path for path in files if not os.path.basename(path).startswith("cuts.")]


def _find_member(source: Source, field: str, cut_id: str) -> tuple[str, str]:
    """Find the tar and the member that hold a cut's recording, or another of its fields."""
    tar = storage.make_absolute(_name_field_file(locate_source(source), field, "tar"))
    if not storage.is_file(tar):
        raise RowError("missing_audio", f"cannot open {tar}: no such file")
    if (name := guess_member_name(tar, cut_id)) and not name.endswith(_NOT_DATA):
        return tar, name
    # Shuffled cuts come from a new tar every time, so the usual names are tried without a listing.
    members = index_tar(tar)
    for extension in _USUAL_EXTENSIONS:
        if (name := f"{cut_id}.{extension}") in members:
            return tar, name
    if other := _index_members_by_cut(tar, storage.take_fingerprint(tar)).get(cut_id):
        return tar, other
    raise RowError("missing_member", f"{tar} has no audio for the cut {cut_id}")


def _name_field_file(cuts: str, field: str, extension: str) -> str:
    folder, name = os.path.split(cuts)
    return os.path.join(folder, f"{field}.{name.split('.')[1]}.{extension}")


@functools.lru_cache(maxsize=16)
def _index_members_by_cut(tar: str, _version: storage.Fingerprint) -> dict[str, str]:
    names = (name for name in index_tar(tar) if not name.endswith(_NOT_DATA))
    return {name.rpartition(".")[0]: name for name in names}


# Writing


def _is_our_file(path: Path) -> bool:
    """Tell whether a file is part of a Shar shard that we wrote, and not Lhotse or a user."""
    if shard := _SHAR_SHARD.fullmatch(path.name):
        cut = read_our_first_row(path.with_name(f"cuts.{shard[1]}.jsonl.gz"))
        return bool(cut) and read_first_member_name(path).rpartition(".")[0] == cut["id"]
    is_cuts = re.fullmatch(r"cuts\.\d{6,}\.jsonl\.gz", path.name) is not None
    return is_cuts and read_our_first_row(path)["recording"]["sources"][0]["type"] == "shar"


def _clear_folder(folder: Path, outputs: Outputs) -> None:
    """Mark our earlier shards for removal, and refuse a folder that holds anything else."""
    earlier = list_matching(folder, r"(?s)[^.].*")
    for path in earlier:
        if not outputs.owns(path):
            raise UsageError(
                f"{folder} holds {path.name}, which asrdata did not write, and Lhotse takes every "
                "file in a Shar folder for a field. Write to a folder of its own."
            )
    outputs.supersede(earlier)


def _name_cut(name: str) -> str:
    """Escape an id where it could not also be a path inside the tar."""
    if not _UNSAFE_AS_PATH.search(name):
        return name
    return re.sub(r"[/\0]", lambda match: f"%{ord(match[0]):02X}", name).replace(".", "%2E")


def _add_clip(tar: MemberWriter, name: str, clip: Clip, audio: PackedAudio) -> Row:
    cut = _make_cut(name, clip, audio)
    tar.add(f"{name}.{audio.extension}", audio.content)
    tar.add(f"{name}.json", encode_line(cut["recording"]))
    return cut


def _make_cut(name: str, clip: Clip, audio: PackedAudio) -> Row:
    """Make the cut that spans the whole of a clip's packed audio."""
    original = make_original_cut(clip)
    channels = list(range(audio.channels))
    channel = channels if audio.channels > 1 else 0
    source = {"type": "shar", "channels": channels, "source": ""}
    cut = {
        "id": name,
        "start": 0.0,
        "duration": audio.seconds,
        "channel": channel,
        "supervisions": [
            _fit_supervision({**supervision, "recording_id": name, "channel": channel}, clip, audio)
            for supervision in list_supervisions(original, clip.utterance.source.options.channel)
        ],
        "recording": make_recording(name, [source], audio.sample_rate, audio.seconds),
        "type": "MultiCut" if audio.channels > 1 else "MonoCut",
    }
    custom = {
        k: v for k, v in get_custom_fields(original).items() if k not in (AS_WRITTEN, "offset")
    }
    if clip.offset:
        custom["source_audio_offset"] = clip.offset
    return {**cut, "custom": custom} if custom else cut


def _fit_supervision(supervision: Row, clip: Clip, audio: PackedAudio) -> Row:
    """Let a supervision of the whole clip stay one, now that its length is exact to the sample."""
    if not supervision.get("start") and supervision["duration"] == clip.duration:
        return {**supervision, "duration": audio.seconds}
    return supervision
