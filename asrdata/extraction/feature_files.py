"""Each format's bytes for one utterance, and the lines that point to them."""

import hashlib
import io
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from isal import igzip

from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, not_finite
from asrdata.data.formats.cuts import custom_fields, cut_duration, supervisions
from asrdata.data.formats.cuts_writer import cut_from_clip
from asrdata.data.formats.nemo_writer import row_fields, row_from_clip
from asrdata.data.formats.shard_writers import json_line
from asrdata.data.ledger import Problem
from asrdata.data.reading import Block
from asrdata.data.utterance import Row
from asrdata.errors import RowError, UsageError
from asrdata.extraction.featurizing import Frames, featurized
from asrdata.frontend.featurizer import Featurizer, lhotse_frames
from asrdata.kaldi.matrices import encode_matrix
from asrdata.kaldi.writing import as_key
from asrdata.runtime.checkpoint import Workspace

MANIFEST, CUTS, ARK, LILCOM = "manifest.json", "cuts.jsonl.gz", "feats.ark", "feats.lca"

_UNSAFE_IN_NAME = re.compile(r"[\0-\x1f\x7f/\\%]|^\.")
_MAX_NAME_BYTES = 240
_LILCOM_TICK_POWER, _LILCOM_FRAMES = -5, 500  # as Lhotse's LilcomChunkyWriter has them


@dataclass(frozen=True)
class Encoded:
    id: str
    row: Row  # for the manifest, without the place of the features
    seconds: float
    frames: int
    chunks: list[bytes]


@dataclass(frozen=True, kw_only=True)
class Extraction:
    format: str
    compress: bool
    config: FeaturizerConfig
    device: str
    folder: str  # absolute

    @property
    def archive(self) -> str | None:
        """The one file for all utterances, unless each has its own."""
        return ARK if self.format == "ark" else LILCOM if self.compress else None

    @property
    def indexes(self) -> tuple[str, ...]:
        """The files that describe the features, with the manifest last."""
        if self.format == "ark":
            return "utt2num_frames", "feats.scp", MANIFEST
        return (CUTS if self.format == "lhotse" else MANIFEST,)

    def encode_shard(self, shard: Block, problems: list[Problem]) -> list[Encoded]:
        """This runs on a worker."""
        done = featurized(shard, problems, self.config, self.device, self._encoded)
        return [encoded for _, encoded in done]

    def _encoded(self, clip: Clip, blocks: Iterable[Frames]) -> Encoded:
        features = np.concatenate(list(blocks))
        if not np.isfinite(features).all():
            raise not_finite()
        if self.format == "lhotse":
            row = _single_cut(clip)
            features = features[lhotse_frames(len(features), row["duration"], self.config).numpy()]
        else:
            row = _row(clip, self.folder)
        if self.format == "ark":
            chunks = [encode_matrix(features, compression=1 if self.compress else None)]
        else:
            chunks = _lilcom_chunks(features) if self.compress else [_npy(features)]
        return Encoded(clip.utterance.id, row, clip.duration, len(features), chunks)

    def write_shard(self, shard: list[Encoded], workspace: Workspace) -> None:
        """This runs where the pass does, since only there are an archive's offsets known."""
        step = _Step(workspace.size(self.archive or ""))
        for encoded in shard:
            if self.format == "ark":
                step.add_row(encoded, self._in_ark(encoded, step))
            elif self.format == "npy":
                step.add_row(encoded, os.path.join(self.folder, step.add_file(encoded)))
            else:
                step.extend(CUTS, json_line(self._with_features(encoded, step)))
        extended = {name: b"".join(parts) for name, parts in step.extended.items()}
        if CUTS in extended:  # Gzip streams may simply follow each other.
            extended[CUTS] = igzip.compress(extended[CUTS], 1, mtime=0)
        workspace.write_step(extended, step.added)

    def _in_ark(self, encoded: Encoded, step: "_Step") -> str:
        key = as_key(encoded.id)
        step.archive(ARK, f"{key} ".encode())
        location = f"{os.path.join(self.folder, ARK)}:{step.archive(ARK, encoded.chunks[0])}"
        step.extend("feats.scp", f"{key} {location}\n".encode())
        step.extend("utt2num_frames", f"{key} {encoded.frames}\n".encode())
        return location

    def _with_features(self, encoded: Encoded, step: "_Step") -> Row:
        cut = encoded.row
        if self.compress:
            offset = step.archive(LILCOM, b"".join(encoded.chunks))
            key = ",".join(map(str, [offset, *map(len, encoded.chunks)]))
            storage = "lilcom_chunky", os.path.join(self.folder, LILCOM), key
        else:
            storage = "numpy_files", self.folder, step.add_file(encoded)
        features = {
            "type": Featurizer.name,
            "num_frames": encoded.frames,
            "num_features": self.config.bins,
            "frame_shift": self.config.frame_seconds,
            "sampling_rate": self.config.sample_rate,
            "start": cut["start"],
            "duration": cut["duration"],
            **dict(zip(("storage_type", "storage_path", "storage_key"), storage, strict=True)),
            "channels": cut["channel"],
        }
        return {**cut, "features": features}


@dataclass
class _Step:
    """All that one shard adds to the output."""

    archive_bytes: int
    extended: dict[str, list[bytes]] = field(default_factory=dict)
    added: dict[str, bytes] = field(default_factory=dict)

    def extend(self, name: str, content: bytes) -> None:
        self.extended.setdefault(name, []).append(content)

    def archive(self, name: str, content: bytes) -> int:
        """Returns the content's offset."""
        self.extend(name, content)
        self.archive_bytes += len(content)
        return self.archive_bytes - len(content)

    def add_file(self, encoded: Encoded) -> str:
        self.added[name := file_name(encoded.id)] = encoded.chunks[0]
        return name

    def add_row(self, encoded: Encoded, location: str) -> None:
        place = {"id": encoded.id, "feature_file": location, "num_frames": encoded.frames}
        self.extend(MANIFEST, json_line({**encoded.row, **place}))


def file_name(name: str) -> str:
    """`<id>.npy`, escaped so that it stays in its folder and no two ids share it."""
    stem = _UNSAFE_IN_NAME.sub(lambda found: f"%{ord(found[0]):02X}", name) or "%"
    if len(content := stem.encode()) > _MAX_NAME_BYTES:
        start = content[: _MAX_NAME_BYTES - 34].decode(errors="ignore")
        stem = f"{start}%%{hashlib.blake2b(content, digest_size=16).hexdigest()}"
    return f"{stem}.npy"


def require_lilcom() -> Any:
    try:
        import lilcom
    except ImportError as error:
        raise UsageError("Lhotse's compression needs lilcom: pip install lilcom") from error
    return lilcom


def _lilcom_chunks(features: Frames) -> list[bytes]:
    compress, size = require_lilcom().compress, _LILCOM_FRAMES
    parts = (features[at : at + size].astype(np.float32) for at in range(0, len(features), size))
    return [compress(part, tick_power=_LILCOM_TICK_POWER) for part in parts]


def _npy(features: Frames) -> bytes:
    np.save(content := io.BytesIO(), features)
    return content.getvalue()


def _row(clip: Clip, folder: str) -> Row:
    try:
        return row_from_clip(clip, folder)
    except RowError:  # No path stands for its audio, and the features need none.
        return {**row_fields(clip.utterance), "audio_filepath": None, "duration": clip.duration}


def _single_cut(clip: Clip) -> Row:
    cut = cut_from_clip(clip)
    if "recording" in cut:
        return cut
    # Like Lhotse, we give a mix's features to a cut without audio.
    spoken = [{**one, "recording_id": cut["id"], "channel": 0} for one in supervisions(cut)]
    return {
        "id": cut["id"],
        "start": 0.0,
        "duration": cut_duration(cut),
        "channel": 0,
        "supervisions": spoken,
        "custom": custom_fields(cut),
        "type": "MonoCut",
    }
