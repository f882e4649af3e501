"""NeMo's tarred sets: manifests whose rows name the members of tar shards."""

import functools
import os
import posixpath
import re
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from asrdata.audio.location import AudioFile
from asrdata.audio.tars import index_tar
from asrdata.config.datasets import Dataset
from asrdata.config.reading import ReadOptions
from asrdata.data.clips import Clip
from asrdata.data.formats.json_lines import (
    JsonManifest,
    encode_lines,
    read_our_first_row,
    starts_like_json,
)
from asrdata.data.formats.nemo import keep_id, set_audio, to_nemo_fields
from asrdata.data.formats.packing import PackedAudio, list_matching, read_first_member_name
from asrdata.data.formats.tar_members import MemberWriter
from asrdata.data.ids import IdRegistry, file_stem
from asrdata.data.patterns import list_existing_paths, list_possible_paths
from asrdata.data.row_fields import RATE_KEYS
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import RowError, UsageError
from asrdata.runtime import storage
from asrdata.runtime.outputs import Outputs
from asrdata.runtime.storage import read_start

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion

TARRED_MANIFEST = "tarred_audio_manifest.json"
_SHARDED_MANIFEST = re.compile(r"manifest.*_\d+\.json")  # as NeMo tells them

# NeMo stores a file once, and names its later rows a-sub1.wav, a-sub2.wav in the manifest only.
SUB_SUFFIX = re.compile(r"-sub\d+(?=\.[^./]*$|$)")
_LAST_NUMBER = re.compile(r"(\d+)\D*$")

# A dot or a slash in a member's name, or an ending like -sub1, makes one of NeMo's loaders fail.
_UNSAFE_IN_MEMBER = re.compile(r"[^\w-]|-(?=sub\d+$)")
_MAX_MEMBER_CHARACTERS = 200
_TARRED_CONFIG = "tarred_audio_config.yaml"
_SHARDED_MANIFESTS = "sharded_manifests"
_TARRED_SHARD = re.compile(r"audio_(\d+)\.tar")


class NemoTarredSet(JsonManifest):
    """A folder of tars and their manifests.

    A manifest is read as any other. Its source's `shards` then lead each row to its member.
    """

    writes_folder = True
    can_store_audio = True
    writes_shards = True

    def recognize(self, path: str, head: str) -> bool:
        return starts_like_json(head) and find_tarred_folder(path) is not None

    def find_sources(self, path: str) -> list[str]:
        manifest = os.path.join(path, TARRED_MANIFEST)
        return [manifest] if storage.exists(manifest) else []

    def write(self, conversion: "Conversion") -> None:
        """Give each row a member of its own, which both of NeMo's loaders read alike."""
        # It builds on the code that reads sources, which imports this module.
        from asrdata.data.formats.sharding import ShardLayout, write_shards

        folder, outputs = conversion.path, conversion.outputs
        outputs.claim_folder(folder, _is_our_file)
        _clear_folder(folder, conversion.count_shards(), outputs)
        with outputs.open(folder / TARRED_MANIFEST) as whole_manifest:

            def write_rows(number: int, blocks: Iterable[list[Row]]) -> None:
                with outputs.open(_name_shard_files(folder, number)[1]) as manifest:
                    for rows in blocks:
                        for row in rows:
                            row["shard_id"] = number
                        lines = encode_lines(rows)
                        manifest.write(lines)
                        whole_manifest.write(lines)

            layout = ShardLayout(
                name_members=functools.partial(_name_members, IdRegistry()),
                add_clip=_add_clip,
                name_tar=lambda number: _name_shard_files(folder, number)[0],
                write_rows=write_rows,
            )
            write_shards(conversion, layout)
        outputs.write(folder / _TARRED_CONFIG, _make_tarred_config(conversion.shards or 0))


# Reading


@dataclass(frozen=True, eq=False)
class Shards:
    """The tars of one set, in which a row's audio is found by name."""

    paths: tuple[str, ...]
    indexes: tuple[str, ...] = ()  # DALI's index files, one for each path
    _token: str = field(default_factory=secrets.token_hex, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Give a worker the same object for every task, so that it indexes the members once."""
        return _share_on_worker, (self.paths, self.indexes, self._token)

    def members(self, position: int) -> Mapping[str, AudioFile]:
        """Map the names in one of the tars to its members."""
        return index_tar(self.paths[position], self.indexes[position] if self.indexes else None)

    def get_path(self, shard: int | None) -> str | None:
        """Get the tar that has this number in its name, if there is one."""
        position = None if shard is None else self._positions.get(shard)
        return None if position is None else self.paths[position]

    def find(self, name: str, shard: int | None) -> AudioFile:
        """Find the member that a row means. The row's own shard is tried first, and then all."""
        if not self.paths:
            raise RowError("missing_audio", "no shards lie beside the manifest; give --tarred")
        spellings = (name, SUB_SUFFIX.sub("", name))
        position = self._positions.get(shard) if shard is not None else None
        if position is not None:
            members = self.members(position)
            if found := members.get(spellings[0]) or members.get(spellings[1]):
                return found
        elif shard is not None and None not in self._positions:
            raise RowError("missing_member", f"the row is in shard {shard}, which is not there")
        for spelling in spellings:
            same_stem = self._members_by_stem.get(_strip_to_stem(spelling), [])
            matches = [file for file in same_stem if _could_match(file, name)]
            # Among several, prefer those in the row's shard, and then those with the very name.
            if position is not None:
                matches = [file for file in matches if file.path == self.paths[position]] or matches
            matches = [file for file in matches if file.member == spelling] or matches
            if len(matches) > 1:
                message = f"{name} could be {matches[0]} or {matches[1]}; add shard_id to the row"
                raise RowError("missing_member", message)
            if matches:
                return matches[0]
        raise RowError("missing_member", f"no shard has a member {name}")

    @functools.cached_property
    def _positions(self) -> dict[int | None, int]:
        return {parse_shard_number(path): position for position, path in enumerate(self.paths)}

    @functools.cached_property
    def _members_by_stem(self) -> dict[str, list[AudioFile]]:
        """All members without folder and extension, which is how NeMo's classic loader matches."""
        members: dict[str, list[AudioFile]] = {}
        for position in range(len(self.paths)):
            for name, member in self.members(position).items():
                if not name.endswith((".json", ".txt")):
                    members.setdefault(_strip_to_stem(name), []).append(member)
        return members


def parse_shard_number(path: str) -> int | None:
    """Return the last number in a file's name, by which NeMo pairs tars and manifests."""
    match = _LAST_NUMBER.search(posixpath.basename(path))
    return int(match[1]) if match else None


def parse_manifest_number(path: str) -> int | None:
    """Return the number of the shard whose rows a sharded manifest has. Other files have none."""
    return parse_shard_number(path) if _SHARDED_MANIFEST.search(os.path.basename(path)) else None


def find_tarred_folder(path: str) -> str | None:
    """Find the folder with the shards of a manifest, if it has the name that NeMo gives one."""
    folder, name = os.path.split(path if storage.is_url(path) else str(Path(path).absolute()))
    if name.removesuffix(".gz") == TARRED_MANIFEST:
        return folder
    return os.path.dirname(folder) if os.path.basename(folder) == _SHARDED_MANIFESTS else None


def find_shards(dataset: Dataset, options: ReadOptions, folder: str | None) -> Shards | None:
    """Find the shards that the options name, or else the config, or else those in `folder`."""

    def list_paths(option: str | None, from_config: tuple[str, ...]) -> list[str]:
        patterns = (option,) if option else from_config
        return [path for name in patterns for path in list_possible_paths(name, dataset.base)]

    if options.tarred:
        list_existing_paths(options.tarred)  # It refuses a shard that is missing.
    tars = list_paths(options.tarred, dataset.tarred)
    if not tars:
        if folder is None:
            return None
        names = storage.list_folder(folder) if storage.is_folder(folder) else []
        beside = (os.path.join(folder, name) for name in names if name.endswith(".tar"))
        found = map(storage.make_absolute, beside)
        tars = sorted(found, key=lambda path: (parse_shard_number(path) or 0, path))
    indexes = list_paths(options.tar_index, dataset.tar_index)
    if indexes and len(indexes) != len(tars):
        raise UsageError(f"There are {len(indexes)} index files for {len(tars)} shards.")
    return Shards(tuple(tars), tuple(indexes))


@functools.lru_cache(maxsize=64)
def _share_on_worker(paths: tuple[str, ...], indexes: tuple[str, ...], token: str) -> Shards:
    return Shards(paths, indexes, token)


def _strip_to_stem(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def _could_match(member: AudioFile, name: str) -> bool:
    """Tell whether a row's name could mean a member. It cannot if their folders differ."""
    ours, theirs = (posixpath.dirname(posixpath.normpath(n)) for n in (name, member.member or ""))
    return not (ours and theirs) or f"/{ours}".endswith(f"/{theirs}")


# Writing


def _is_our_file(path: Path) -> bool:
    """Tell whether a file is part of a tarred set that we wrote, and not one of NeMo's."""
    folder = path.parent.parent if path.name.startswith("manifest_") else path.parent
    config = read_start(folder / _TARRED_CONFIG)
    last = re.search(rb"_OP_0\.\.(\d+)_CL_", config)
    if not last or config != _make_tarred_config(int(last[1]) + 1):
        return False
    if shard := _TARRED_SHARD.fullmatch(path.name):
        row = read_our_first_row(_name_shard_files(folder, int(shard[1]))[1])
        return bool(row) and read_first_member_name(path) == row["audio_filepath"]
    return path.name == _TARRED_CONFIG or "shard_id" in read_our_first_row(path)


def _clear_folder(folder: Path, shards: int, outputs: Outputs) -> None:
    """Check all names before the work starts, and mark our earlier shards for removal."""
    outputs.check(folder / _TARRED_CONFIG)
    outputs.check(folder / TARRED_MANIFEST)
    for number in range(shards):
        for path in _name_shard_files(folder, number):
            outputs.check(path)
    outputs.supersede(list_matching(folder, _TARRED_SHARD.pattern))
    outputs.supersede(list_matching(folder / _SHARDED_MANIFESTS, r"manifest_\d+\.json"))


def _name_shard_files(folder: Path, number: int) -> tuple[Path, Path]:
    """Return the paths of a shard's tar and of its manifest."""
    return folder / f"audio_{number}.tar", folder / _SHARDED_MANIFESTS / f"manifest_{number}.json"


def _make_tarred_config(shards: int) -> bytes:
    settings = {
        "is_tarred": True,
        "manifest_filepath": f"{_SHARDED_MANIFESTS}/manifest__OP_0..{shards - 1}_CL_.json",
        "tarred_audio_filepaths": f"audio__OP_0..{shards - 1}_CL_.tar",
    }
    return yaml.safe_dump({"train_ds": settings}).encode()


def _name_members(taken: IdRegistry, utterances: list[Utterance]) -> list[str]:
    """Name each row's member, without its extension."""
    endings = [utterance.id[-_MAX_MEMBER_CHARACTERS:] for utterance in utterances]
    return taken.claim([_UNSAFE_IN_MEMBER.sub("_", ending) or "_" for ending in endings])


def _add_clip(tar: MemberWriter, stem: str, clip: Clip, audio: PackedAudio) -> Row:
    member = f"{stem}.{audio.extension}"
    tar.add(member, audio.content)
    return make_packed_row(clip, audio, member)


def make_packed_row(clip: Clip, audio: PackedAudio, member: str) -> Row:
    """Make a clip's row. Its `shard_id` is filled in later."""
    row = to_nemo_fields(clip.utterance)
    set_audio(row, member)
    row.update(duration=audio.seconds, shard_id=None)
    row.update({key: audio.sample_rate for key in RATE_KEYS if key in row})
    if row.pop("offset", None) is not None or clip.offset:
        row["source_audio_offset"] = clip.offset  # NeMo's own name for it
    row.pop("_skipme", None)  # We read "false" as false; NeMo would drop the row.
    keep_id(row, clip.utterance.id, file_stem(member))
    return row
