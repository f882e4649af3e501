"""Each format's bytes for one utterance, and the lines that point to them."""

import hashlib
import io
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from isal import igzip

from asrdata.config.features import FeaturizerConfig
from asrdata.data.clips import Clip, describe_overflow
from asrdata.data.cut_fields import (
    check_text_is_own,
    get_custom_fields,
    list_supervisions,
    measure_cut,
)
from asrdata.data.feature_storage import (
    FRAMES_PER_CHUNK,
    LILCOM_CHUNKS,
    NUMPY_FILES,
    require_lilcom,
)
from asrdata.data.formats.cuts import make_converted_cut
from asrdata.data.formats.json_lines import encode_line, read_our_first_row
from asrdata.data.formats.nemo import row_from_clip, to_nemo_fields
from asrdata.data.passes import Task
from asrdata.data.utterance import Row
from asrdata.errors import Notice, RowError
from asrdata.extraction.featurizing import Frames, featurize_task
from asrdata.frontend.featurizer import Featurizer, select_lhotse_frames
from asrdata.kaldi.matrices import encode_matrix
from asrdata.kaldi.writer import make_key
from asrdata.runtime.checkpoint import Workspace

MANIFEST, CUTS, ARK, LILCOM = "manifest.json", "cuts.jsonl.gz", "feats.ark", "feats.lca"

_UNSAFE_IN_NAME = re.compile(r"[\0-\x1f\x7f/\\%]|^\.")
_MAX_NAME_BYTES = 240
_LILCOM_TICK_POWER = -5  # as Lhotse's LilcomChunkyWriter has it


@dataclass(frozen=True)
class EncodedFeatures:
    """One utterance's features, as the bytes that will be stored."""

    id: str
    row: Row  # for the manifest, without the place of the features
    seconds: float
    frames: int
    chunks: list[bytes]


@dataclass(frozen=True, kw_only=True)
class Extraction:
    """How features are made and stored. A checkpoint's digest covers these fields, in order."""

    format: Literal["npy", "ark", "lhotse"]
    compress: bool
    config: FeaturizerConfig
    device: str
    folder: str  # absolute

    @property
    def archive(self) -> str | None:
        """The one file for all utterances, unless each has its own."""
        if self.format == "ark":
            return ARK
        return LILCOM if self.compress else None

    @property
    def indexes(self) -> tuple[str, ...]:
        """The files that describe the features, with the manifest last."""
        if self.format == "ark":
            return "utt2num_frames", "feats.scp", MANIFEST
        return (CUTS if self.format == "lhotse" else MANIFEST,)

    def encode_task(self, task: Task) -> list[EncodedFeatures]:
        """Featurize and encode the usable clips of a task. This runs on a worker."""
        results = featurize_task(task, self.config, self.device, self._encode_clip)
        return [encoded for _, encoded in results]

    def _encode_clip(self, clip: Clip, frames: Iterable[Frames]) -> EncodedFeatures:
        features = np.concatenate(list(frames))
        if not np.isfinite(features).all():
            raise describe_overflow()
        if self.format == "lhotse":
            row = _make_single_cut(clip)
            features = features[
                select_lhotse_frames(len(features), row["duration"], self.config).numpy()
            ]
        else:
            row = _make_manifest_row(clip, self.folder)
        if self.format == "ark":
            chunks = [encode_matrix(features, compression=1 if self.compress else None)]
        elif self.compress:
            chunks = _encode_lilcom(features)
        else:
            chunks = [_encode_npy(features)]
        return EncodedFeatures(clip.utterance.id, row, clip.duration, len(features), chunks)

    def write_task(self, results: list[EncodedFeatures], workspace: Workspace) -> None:
        """Write what a task gave. This runs in the caller, which knows the archive's offsets."""
        output = _TaskOutput(workspace.size(self.archive or ""))
        feature_type = self._choose_feature_type(workspace)
        for encoded in results:
            if self.format == "ark":
                output.add_row(encoded, self._store_in_ark(encoded, output))
            elif self.format == "npy":
                output.add_row(encoded, os.path.join(self.folder, output.add_file(encoded)))
            else:
                output.extend(
                    CUTS, encode_line(self._store_for_lhotse(encoded, feature_type, output))
                )
        extended = {name: b"".join(parts) for name, parts in output.extended.items()}
        if CUTS in extended:  # Gzip streams may simply follow each other.
            extended[CUTS] = igzip.compress(extended[CUTS], 1, mtime=0)
        workspace.write_step(extended, output.added)

    def warn_of_old_type(self, workspace: Workspace) -> Iterator[Notice]:
        """Warn if the cuts cannot be mixed, only because an earlier release began to write them."""
        if self._choose_feature_type(workspace) != name_feature_type(self.config):
            yield Notice(
                "features_not_mixable",
                "An earlier asrdata began these features, under a type that Lhotse cannot mix "
                "with noise. For mixing, run the same command once more.",
            )

    def _choose_feature_type(self, workspace: Workspace) -> str:
        """Choose Lhotse's name for the features. A resumed run keeps the one that it began with."""
        if workspace.size(CUTS) and (cut := read_our_first_row(workspace.locate(CUTS))):
            return str(cut["features"]["type"])
        return name_feature_type(self.config)

    def _store_in_ark(self, encoded: EncodedFeatures, output: "_TaskOutput") -> str:
        """Add a matrix to the archive and its tables, and return its place as an scp has it."""
        key = make_key(encoded.id)
        output.add_to_archive(ARK, f"{key} ".encode())
        offset = output.add_to_archive(ARK, encoded.chunks[0])
        location = f"{os.path.join(self.folder, ARK)}:{offset}"
        output.extend("feats.scp", f"{key} {location}\n".encode())
        output.extend("utt2num_frames", f"{key} {encoded.frames}\n".encode())
        return location

    def _store_for_lhotse(
        self, encoded: EncodedFeatures, feature_type: str, output: "_TaskOutput"
    ) -> Row:
        """Store features as Lhotse does, and return the cut that points to them."""
        cut = encoded.row
        if self.compress:
            offset = output.add_to_archive(LILCOM, b"".join(encoded.chunks))
            key = ",".join(map(str, [offset, *map(len, encoded.chunks)]))
            storage_type, path = LILCOM_CHUNKS, os.path.join(self.folder, LILCOM)
        else:
            key = output.add_file(encoded)
            storage_type, path = NUMPY_FILES, self.folder
        features = {
            "type": feature_type,
            "num_frames": encoded.frames,
            "num_features": self.config.bins,
            "frame_shift": self.config.frame_seconds,
            "sampling_rate": self.config.sample_rate,
            "start": cut["start"],
            "duration": cut["duration"],
            "storage_type": storage_type,
            "storage_path": path,
            "storage_key": key,
            "channels": cut["channel"],
        }
        # Without the recording, as after `drop_recordings`, Lhotse holds supervisions against this.
        features["recording_id"] = (cut.get("recording") or cut)["id"]
        return {**cut, "features": features}


@dataclass
class _TaskOutput:
    """All that one task adds to the output."""

    archive_bytes: int
    extended: dict[str, list[bytes]] = field(default_factory=dict)
    added: dict[str, bytes] = field(default_factory=dict)

    def extend(self, name: str, content: bytes) -> None:
        self.extended.setdefault(name, []).append(content)

    def add_to_archive(self, name: str, content: bytes) -> int:
        """Append to the archive, and return the offset at which the content starts."""
        self.extend(name, content)
        self.archive_bytes += len(content)
        return self.archive_bytes - len(content)

    def add_file(self, encoded: EncodedFeatures) -> str:
        name = name_feature_file(encoded.id)
        self.added[name] = encoded.chunks[0]
        return name

    def add_row(self, encoded: EncodedFeatures, location: str) -> None:
        place = {"id": encoded.id, "feature_file": location, "num_frames": encoded.frames}
        self.extend(MANIFEST, encode_line({**encoded.row, **place}))


def name_feature_type(config: FeaturizerConfig) -> str:
    """Name features for Lhotse, which finds by that name how to mix them with noise.

    Kaldi's kinds get the names of Lhotse's own extractors, which work where asrdata is not
    installed. Lhotse mixes "kaldi-fbank" as the natural logarithm of power, so it must be that.
    """
    is_log_power = (
        config.mag_power == 2
        and config.log
        and config.log_base == math.e
        and (config.output_shift, config.output_scale) == (0, 1)
        and config.normalize is None
        and config.frame_splicing == 1
    )
    if config.mel_scale != "kaldi" or not is_log_power:
        return Featurizer.name
    return "kaldi-mfcc" if config.n_mfcc else "kaldi-fbank"


def name_feature_file(name: str) -> str:
    """Return `<id>.npy`, escaped so that it stays in its folder and no two ids share it."""
    stem = _UNSAFE_IN_NAME.sub(lambda found: f"%{ord(found[0]):02X}", name) or "%"
    content = stem.encode()
    if len(content) > _MAX_NAME_BYTES:
        start = content[: _MAX_NAME_BYTES - 34].decode(errors="ignore")
        stem = f"{start}%%{hashlib.blake2b(content, digest_size=16).hexdigest()}"
    return f"{stem}.npy"


def _encode_lilcom(features: Frames) -> list[bytes]:
    compress, size = require_lilcom().compress, FRAMES_PER_CHUNK
    parts = (features[at : at + size].astype(np.float32) for at in range(0, len(features), size))
    return [compress(part, tick_power=_LILCOM_TICK_POWER) for part in parts]


def _encode_npy(features: Frames) -> bytes:
    content = io.BytesIO()
    np.save(content, features)
    return content.getvalue()


def _make_manifest_row(clip: Clip, folder: str) -> Row:
    if clip.utterance.is_cut:
        check_text_is_own(clip.utterance.row)
    try:
        return row_from_clip(clip, folder)
    except RowError:  # No path stands for its audio, and the features need none.
        return {**to_nemo_fields(clip.utterance), "audio_filepath": None, "duration": clip.duration}


def _make_single_cut(clip: Clip) -> Row:
    cut = make_converted_cut(clip)
    if "recording" in cut:
        return cut
    # Like Lhotse, we give a mix's features to a cut without audio.
    moved = [{**one, "recording_id": cut["id"], "channel": 0} for one in list_supervisions(cut)]
    return {
        "id": cut["id"],
        "start": 0.0,
        "duration": measure_cut(cut),
        "channel": 0,
        "supervisions": moved,
        "custom": get_custom_fields(cut),
        "type": "MonoCut",
    }
