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
from asrdata.errors import UsageError
from asrdata.files import Outputs
from asrdata.manifests.clips import Clip, load_audio
from asrdata.manifests.cut_rows import custom_fields, recording_entry, supervisions
from asrdata.manifests.ids import IdRegistry, file_stem
from asrdata.manifests.nemo_rows import RATE_KEYS
from asrdata.manifests.sources import TARRED_MANIFEST
from asrdata.manifests.to_cuts import AS_WRITTEN, unadapted_cut
from asrdata.manifests.to_nemo import keep_id, row_fields, set_audio
from asrdata.manifests.utterance import Row

_COPIED_FORMATS = {"WAV": "wav", "WAVEX": "wav", "FLAC": "flac"}
# A dot or a slash in a member's name, or an ending like -sub1, makes one of NeMo's loaders fail.
_UNSAFE_IN_MEMBER = re.compile(r"[^\w-]|-(?=sub\d+$)")
_MAX_MEMBER_CHARACTERS = 200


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


def write_tarred(shards: Iterable[Shard], folder: Path, outputs: Outputs) -> int:
    """Each row gets a member of its own, which both of NeMo's loaders read alike."""
    outputs.supersede(_numbered(folder, r"audio_\d+\.tar"))
    outputs.supersede(_numbered(folder / "sharded_manifests", r"manifest_\d+\.json"))
    names = IdRegistry()
    count = 0
    with outputs.open(folder / TARRED_MANIFEST) as whole_manifest:
        for count, shard in enumerate(shards, 1):
            number = count - 1
            with (
                outputs.open(folder / "sharded_manifests" / f"manifest_{number}.json") as manifest,
                _tar(outputs, folder / f"audio_{number}.tar") as tar,
            ):
                for clip, stored in shard:
                    stem = _UNSAFE_IN_MEMBER.sub("_", clip.utterance.id[-_MAX_MEMBER_CHARACTERS:])
                    member = f"{names.claim([stem or '_'])[0]}.{stored.extension}"
                    _add(tar, member, stored.content)
                    line = json_line(_tarred_row(clip, stored, member, number))
                    manifest.write(line)
                    whole_manifest.write(line)
    settings = {
        "is_tarred": True,
        "manifest_filepath": f"sharded_manifests/manifest__OP_0..{count - 1}_CL_.json",
        "tarred_audio_filepaths": f"audio__OP_0..{count - 1}_CL_.tar",
    }
    outputs.write(
        folder / "tarred_audio_config.yaml", yaml.safe_dump({"train_ds": settings}).encode()
    )
    return count


def write_shar(shards: Iterable[Shard], folder: Path, outputs: Outputs) -> int:
    earlier = set(_numbered(folder, r"(cuts\.\d{6}\.jsonl\.gz|recording\.\d{6}\.tar)"))
    if other := next((path for path in _numbered(folder, r"[^.].*") if path not in earlier), None):
        raise UsageError(
            f"{folder} holds {other.name}, and Lhotse takes every file in a Shar folder for a "
            "field. Write to a folder of its own."
        )
    outputs.supersede(earlier)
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


def _numbered(folder: Path, pattern: str) -> Iterable[Path]:
    return (path for path in folder.glob("*") if re.fullmatch(pattern, path.name))
