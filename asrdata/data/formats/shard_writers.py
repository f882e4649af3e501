"""Formats that hold their own audio: NeMo's tarred sets and Lhotse's Shar."""

import contextlib
import io
import re
import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import yaml

from asrdata.audio.location import open_bytes
from asrdata.audio.samples import encode
from asrdata.data.clips import Clip, load_audio
from asrdata.data.formats.cuts import custom_fields, recording_entry, supervisions
from asrdata.data.formats.cuts_writer import AS_WRITTEN, unadapted_cut
from asrdata.data.formats.nemo import RATE_KEYS
from asrdata.data.formats.nemo_writer import keep_id, row_fields, set_audio
from asrdata.data.ids import IdRegistry, file_stem
from asrdata.data.own_rows import read_own_row
from asrdata.data.sources import TARRED_MANIFEST
from asrdata.data.utterance import Row
from asrdata.errors import UsageError
from asrdata.runtime.outputs import Outputs, read_start

_COPIED_FORMATS = {"WAV": "wav", "WAVEX": "wav", "FLAC": "flac"}
# A dot or a slash in a member's name, or an ending like -sub1, makes one of NeMo's loaders fail.
_UNSAFE_IN_MEMBER = re.compile(r"[^\w-]|-(?=sub\d+$)")
_MAX_MEMBER_CHARACTERS = 200
_TARRED_CONFIG = "tarred_audio_config.yaml"
_SHARDED_MANIFESTS = "sharded_manifests"
_TARRED_SHARD = re.compile(r"audio_(\d+)\.tar")
_SHAR_SHARD = re.compile(r"recording\.(\d{6,})\.tar")


@dataclass(frozen=True)
class Stored:
    """A clip as a file of its own."""

    content: bytes
    extension: str
    sample_rate: int
    channels: int
    seconds: float


Shard = Iterable[tuple[Clip, Stored]]


def store(clip: Clip) -> Stored:
    """A whole WAV or FLAC file is copied byte for byte, and anything else encoded losslessly."""
    options = clip.utterance.source.options
    # Decoded even for a copy, so that damage is found now and not in epoch 7.
    samples, rate = load_audio(clip, options.sample_rate, options.channel)
    info = clip.infos[0] if clip.files and clip.is_whole_file else None
    unchanged = info and (rate, len(samples)) == (info.sample_rate, info.channels)
    if info and unchanged and info.format in _COPIED_FORMATS and not info.truncated:
        with open_bytes(clip.files[0]) as stream:
            return Stored(
                stream.read(), _COPIED_FORMATS[info.format], rate, len(samples), info.seconds
            )
    return Stored(*encode(samples, rate), rate, len(samples), samples.shape[1] / rate)


def is_own_tarred_file(path: Path) -> bool:
    """Whether a file is part of a tarred set that we wrote, and not NeMo's script or a user."""
    folder = path.parent.parent if path.name.startswith("manifest_") else path.parent
    config = read_start(folder / _TARRED_CONFIG)
    last = re.search(rb"_OP_0\.\.(\d+)_CL_", config)
    if not last or config != _make_tarred_config(int(last[1]) + 1):
        return False
    if shard := _TARRED_SHARD.fullmatch(path.name):
        row = read_own_row(_tarred_paths(folder, int(shard[1]))[1])
        return bool(row) and _first_member_name(path) == row["audio_filepath"]
    return path.name == _TARRED_CONFIG or "shard_id" in read_own_row(path)


def clear_tarred_folder(folder: Path, shards: int, outputs: Outputs) -> None:
    """Check all names before the work starts, and mark our earlier shards for removal."""
    outputs.check(folder / _TARRED_CONFIG)
    outputs.check(folder / TARRED_MANIFEST)
    for number in range(shards):
        for path in _tarred_paths(folder, number):
            outputs.check(path)
    outputs.supersede(_list_matching(folder, _TARRED_SHARD.pattern))
    outputs.supersede(_list_matching(folder / _SHARDED_MANIFESTS, r"manifest_\d+\.json"))


def write_tarred(shards: Iterable[Shard], folder: Path, outputs: Outputs) -> int:
    """Each row gets a member of its own, which both of NeMo's loaders read alike."""
    names = IdRegistry()
    count = 0
    with outputs.open(folder / TARRED_MANIFEST) as whole_manifest:
        for count, shard in enumerate(shards, 1):
            number = count - 1
            tar_path, manifest_path = _tarred_paths(folder, number)
            with outputs.open(manifest_path) as manifest, _tar(outputs, tar_path) as tar:
                for clip, stored in shard:
                    stem = _UNSAFE_IN_MEMBER.sub("_", clip.utterance.id[-_MAX_MEMBER_CHARACTERS:])
                    member = f"{names.claim([stem or '_'])[0]}.{stored.extension}"
                    _add(tar, member, stored.content)
                    line = json_line(_tarred_row(clip, stored, member, number))
                    manifest.write(line)
                    whole_manifest.write(line)
    outputs.write(folder / _TARRED_CONFIG, _make_tarred_config(count))
    return count


def is_own_shar_file(path: Path) -> bool:
    """Whether a file is part of a Shar shard that we wrote, and not Lhotse or a user."""
    if shard := _SHAR_SHARD.fullmatch(path.name):
        cut = read_own_row(path.with_name(f"cuts.{shard[1]}.jsonl.gz"))
        return bool(cut) and _first_member_name(path).rpartition(".")[0] == cut["id"]
    is_cuts = re.fullmatch(r"cuts\.\d{6,}\.jsonl\.gz", path.name) is not None
    return is_cuts and read_own_row(path)["recording"]["sources"][0]["type"] == "shar"


def clear_shar_folder(folder: Path, outputs: Outputs) -> None:
    """Mark our earlier shards for removal, and refuse a folder that holds anything else."""
    earlier = _list_matching(folder, r"(?s)[^.].*")
    for path in earlier:
        if not outputs.owns(path):
            raise UsageError(
                f"{folder} holds {path.name}, which asrdata did not write, and Lhotse takes every "
                "file in a Shar folder for a field. Write to a folder of its own."
            )
    outputs.supersede(earlier)


def write_shar(shards: Iterable[Shard], folder: Path, outputs: Outputs) -> int:
    count = 0
    for count, shard in enumerate(shards, 1):
        with (
            outputs.open(folder / f"cuts.{count - 1:06d}.jsonl.gz") as cuts,
            _tar(outputs, folder / f"recording.{count - 1:06d}.tar") as tar,
        ):
            for clip, stored in shard:
                cut = _shar_cut(clip, stored)
                _add(tar, f"{cut['id']}.{stored.extension}", stored.content)
                _add(tar, f"{cut['id']}.json", json_line(cut["recording"]))
                cuts.write(json_line(cut))
    return count


def json_line(row: Row) -> bytes:
    return msgspec.json.encode(row) + b"\n"


def _tarred_paths(folder: Path, number: int) -> tuple[Path, Path]:
    """Return the paths of a shard's tar and of its manifest."""
    return folder / f"audio_{number}.tar", folder / _SHARDED_MANIFESTS / f"manifest_{number}.json"


def _make_tarred_config(shards: int) -> bytes:
    settings = {
        "is_tarred": True,
        "manifest_filepath": f"{_SHARDED_MANIFESTS}/manifest__OP_0..{shards - 1}_CL_.json",
        "tarred_audio_filepaths": f"audio__OP_0..{shards - 1}_CL_.tar",
    }
    return yaml.safe_dump({"train_ds": settings}).encode()


def _tarred_row(clip: Clip, stored: Stored, member: str, shard: int) -> Row:
    row = row_fields(clip.utterance)
    set_audio(row, member)
    row.update(duration=stored.seconds, shard_id=shard)
    row.update({key: stored.sample_rate for key in RATE_KEYS if key in row})
    if row.pop("offset", None) is not None or clip.offset:
        row["source_audio_offset"] = clip.offset  # NeMo's own name for it
    row.pop("_skipme", None)  # We read "false" as false; NeMo would drop the row.
    keep_id(row, clip.utterance.id, file_stem(member))
    return row


def _shar_cut(clip: Clip, stored: Stored) -> Row:
    original = unadapted_cut(clip)
    name = clip.utterance.id
    if re.search(r"^/|//|/$|(^|/)\.\.?(/|$)|\0", name):  # An id is also a path inside the tar.
        name = re.sub(r"[/\0]", lambda match: f"%{ord(match[0]):02X}", name).replace(".", "%2E")
    channels = list(range(stored.channels))
    channel = channels if stored.channels > 1 else 0
    source = {"type": "shar", "channels": channels, "source": ""}
    cut = {
        "id": name,
        "start": 0.0,
        "duration": stored.seconds,
        "channel": channel,
        "supervisions": [
            _within({**supervision, "recording_id": name, "channel": channel}, clip, stored)
            for supervision in supervisions(original, clip.utterance.source.options.channel)
        ],
        "recording": recording_entry(name, [source], stored.sample_rate, stored.seconds),
        "type": "MultiCut" if stored.channels > 1 else "MonoCut",
    }
    custom = {k: v for k, v in custom_fields(original).items() if k not in (AS_WRITTEN, "offset")}
    if clip.offset:
        custom["source_audio_offset"] = clip.offset
    return {**cut, "custom": custom} if custom else cut


def _within(supervision: Row, clip: Clip, stored: Stored) -> Row:
    """A supervision of the whole clip stays one, though the clip's length is now to the sample."""
    if not supervision.get("start") and supervision["duration"] == clip.duration:
        return {**supervision, "duration": stored.seconds}
    return supervision


@contextlib.contextmanager
def _tar(outputs: Outputs, path: Path) -> Iterator[tarfile.TarFile]:
    with outputs.open(path) as stream, tarfile.open(fileobj=stream, mode="w") as tar:
        yield tar


def _add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.addfile(member, io.BytesIO(content))


def _first_member_name(path: Path) -> str:
    with tarfile.open(path, "r:") as tar:
        return next(iter(tar)).name


def _list_matching(folder: Path, pattern: str) -> list[Path]:
    return sorted(path for path in folder.glob("*") if re.fullmatch(pattern, path.name))
