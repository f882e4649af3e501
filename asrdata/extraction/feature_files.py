"""Each format's bytes for one utterance, and the lines that point to them."""

import contextlib
import functools
import hashlib
import io
import math
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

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
from asrdata.extraction.clip_samples import Frames
from asrdata.extraction.featurizing import featurize_task
from asrdata.frontend.lhotse_frames import select_lhotse_frames
from asrdata.kaldi.matrices import encode_matrix
from asrdata.kaldi.writer import make_key
from asrdata.runtime.checkpoint import Workspace
from asrdata.runtime.parcels import Courier, Delivery, Depot, Parcel, ParcelWriter

MANIFEST, CUTS, ARK, LILCOM = "manifest.json", "cuts.jsonl.gz", "feats.ark", "feats.lca"

_UNSAFE_IN_NAME = re.compile(r"[\0-\x1f\x7f/\\%]|^\.")
_MAX_NAME_BYTES = 240
_OUR_FEATURE_TYPE = "asrdata"  # `Featurizer.name`, whose import would load torch
_LILCOM_TICK_POWER = -5  # as Lhotse's LilcomChunkyWriter has it


class StoredMatrix(NamedTuple):
    """One utterance's features, once a worker has put them away."""

    id: str
    row: Row  # for the manifest, without the place of the features
    seconds: float
    frames: int
    offset: int  # in its task's part of the archive
    chunk_bytes: list[int]


class EncodedTask(NamedTuple):
    """All that a worker has made of one task."""

    matrices: list[StoredMatrix]
    parcel: Parcel  # its part of the archive
    files: Path | dict[str, bytes]  # the folder of its arrays, or else the arrays by name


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

    def encode_task(self, depot: Depot, task: Task) -> EncodedTask:
        """Featurize and encode the usable clips of a task. This runs on a worker."""
        files: Path | dict[str, bytes] = {}
        if not self.archive and depot.is_reachable():
            files = depot.name_entry()
            files.mkdir()
        with contextlib.closing(ParcelWriter(depot)) as parcel:
            store_clip = functools.partial(self._store_clip, parcel, files)
            results = featurize_task(task, self.config, self.device, store_clip)
            matrices = [matrix for _, matrix in results]
            return EncodedTask(matrices, parcel.finish(), files)

    def _store_clip(
        self,
        parcel: ParcelWriter,
        files: Path | dict[str, bytes],
        clip: Clip,
        frames: Iterable[Frames],
    ) -> StoredMatrix:
        name = clip.utterance.id
        row, features = self._describe_clip(clip, _join_frames(frames))
        chunks = []
        if self.format == "ark":
            chunks = [encode_matrix(features, compression=1 if self.compress else None)]
            parcel.write(f"{make_key(name)} ".encode())
        elif self.compress:
            chunks = _encode_lilcom(features)
        elif isinstance(files, dict):
            files[name_feature_file(name)] = _encode_npy(features)
        else:
            (files / name_feature_file(name)).write_bytes(_encode_npy(features))
        offset = parcel.size
        for chunk in chunks:
            parcel.write(chunk)
        return StoredMatrix(name, row, clip.duration, len(features), offset, list(map(len, chunks)))

    def _describe_clip(self, clip: Clip, features: Frames) -> tuple[Row, Frames]:
        """Make a clip's row, and give it the features that its reader expects."""
        if self.format != "lhotse":
            return _make_manifest_row(clip, self.folder), features
        cut = _make_single_cut(clip)
        return cut, features[select_lhotse_frames(len(features), cut["duration"], self.config)]

    def write_task(self, encoded: EncodedTask, workspace: Workspace, courier: Courier) -> None:
        """Add a task to the output. This runs in the caller, which knows the archive's offsets."""
        start, size = workspace.size(self.archive or ""), encoded.parcel.size
        if self.archive and size:
            archive = workspace.reserve(self.archive, size)
            courier.deliver(encoded.parcel, [Delivery(0, size, archive, start)])
        if not encoded.matrices:
            indexes = {}
        elif self.format == "ark":
            indexes = self._index_ark(encoded.matrices, start)
        elif self.format == "npy":
            indexes = self._index_arrays(encoded.matrices)
        else:
            indexes = self._index_cuts(encoded.matrices, start, workspace)
        workspace.write_step(indexes, encoded.files)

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

    def _index_ark(self, matrices: list[StoredMatrix], start: int) -> dict[str, bytes]:
        """Make the lines of Kaldi's tables and of the manifest, for matrices from byte `start`."""
        archive = os.path.join(self.folder, ARK)
        scp, frame_counts, manifest = [], [], []
        for matrix in matrices:
            key, location = make_key(matrix.id), f"{archive}:{start + matrix.offset}"
            scp.append(f"{key} {location}\n")
            frame_counts.append(f"{key} {matrix.frames}\n")
            manifest.append(_encode_manifest_row(matrix, location))
        return {
            "feats.scp": "".join(scp).encode(),
            "utt2num_frames": "".join(frame_counts).encode(),
            MANIFEST: b"".join(manifest),
        }

    def _index_arrays(self, matrices: list[StoredMatrix]) -> dict[str, bytes]:
        prefix = os.path.join(self.folder, "")
        lines = [_encode_manifest_row(one, prefix + name_feature_file(one.id)) for one in matrices]
        return {MANIFEST: b"".join(lines)}

    def _index_cuts(
        self, matrices: list[StoredMatrix], start: int, workspace: Workspace
    ) -> dict[str, bytes]:
        feature_type = self._choose_feature_type(workspace)
        lines = [encode_line(self._attach_features(one, start, feature_type)) for one in matrices]
        # Gzip streams may simply follow each other.
        return {CUTS: igzip.compress(b"".join(lines), 1, mtime=0)}

    def _attach_features(self, matrix: StoredMatrix, start: int, feature_type: str) -> Row:
        """Make the cut that points to a matrix, as Lhotse would have stored it."""
        cut = matrix.row
        if self.compress:
            key = ",".join(map(str, [start + matrix.offset, *matrix.chunk_bytes]))
            storage_type, path = LILCOM_CHUNKS, os.path.join(self.folder, LILCOM)
        else:
            key = name_feature_file(matrix.id)
            storage_type, path = NUMPY_FILES, self.folder
        features = {
            "type": feature_type,
            "num_frames": matrix.frames,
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
        return _OUR_FEATURE_TYPE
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


def _join_frames(frames: Iterable[Frames]) -> Frames:
    chunks = list(frames)
    features = chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
    if not np.isfinite(features).all():
        raise describe_overflow()
    return features


def _encode_npy(features: Frames) -> bytes:
    return _make_npy_header(features.shape, features.dtype.str) + features.tobytes()


@functools.lru_cache(maxsize=4096)
def _make_npy_header(shape: tuple[int, ...], dtype: str) -> bytes:
    """Make what `np.save` puts before the values, which takes longer than a short clip's FFTs."""
    header = io.BytesIO()
    fields = {"descr": dtype, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def _encode_manifest_row(matrix: StoredMatrix, location: str) -> bytes:
    place = {"id": matrix.id, "feature_file": location, "num_frames": matrix.frames}
    return encode_line({**matrix.row, **place})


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
