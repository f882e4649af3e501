"""A cut's stored features, as Lhotse's `load_features` gives them. Its audio is never touched.

Features that cannot be used raise a `RowError`, most often of the kind `bad_features`.
"""

import math
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from asrdata.data import feature_storage, lhotse_objects
from asrdata.data.archived_features import (
    check_stored_features,
    find_archived_features,
    read_stored_features,
    read_stored_shape,
)
from asrdata.data.audio_paths import relocate_features
from asrdata.data.cut_fields import (
    MALFORMED_ERRORS,
    describe_malformed_cut,
    find_stored_parts,
    has_stored_features,
    list_plain_cuts,
    measure_cut,
)
from asrdata.data.paths import is_url, require_remote
from asrdata.data.row_fields import MAX_RATE, MAX_SECONDS
from asrdata.data.utterance import Row, Utterance
from asrdata.errors import RowError
from asrdata.kaldi.cursor import Array

_EARLY_START_SECONDS = 1e-3  # Lhotse lets a cut start so much before its features.

_Seconds = Annotated[float, msgspec.Meta(ge=0, le=MAX_SECONDS)]


class FeatureShape(NamedTuple):
    """The size of the matrix that a cut loads."""

    frames: int
    bins: int


class _Features(msgspec.Struct):
    """The fields of Lhotse's `Features` that loading relies on."""

    num_frames: int
    num_features: Annotated[int, msgspec.Meta(ge=0)]
    frame_shift: _Seconds
    sampling_rate: Annotated[int, msgspec.Meta(gt=0, le=int(MAX_RATE))]
    start: _Seconds
    duration: _Seconds
    storage_type: str
    storage_key: Any
    storage_path: str | None = None


def get_stated_shape(cut: Row) -> FeatureShape:
    """Get the frames and bins that a cut with stored features states, opening nothing."""
    try:
        features = _check_fields(next(list_plain_cuts(cut))["features"])
        return FeatureShape(_count_frames(measure_cut(cut), features), features["num_features"])
    except MALFORMED_ERRORS as error:
        raise describe_malformed_cut(error) from error


def check_features(utterance: Utterance) -> FeatureShape:
    """Check from their headers that a cut's features are there and span it, and give the shape."""
    cut = _locate_features(utterance)
    shape = get_stated_shape(cut)
    for part in _list_parts(cut, shape):
        if archived := find_archived_features(utterance, part):
            check_stored_features(*archived, utterance.source)
            stored: tuple[int, ...] | None = read_stored_shape(archived[0], utterance.source)
        else:
            stored = feature_storage.read_shape(part["features"])
        if stored is not None:
            _check_stored_shape(part, stored)
    return shape


def load_features(utterance: Utterance) -> Array:
    """Load a cut's features as (frames, bins). They are all finite."""
    cut = _locate_features(utterance)
    shape = get_stated_shape(cut)
    # The tracks of a mix are loaded here too, so that a bad one is named with its cause.
    parts = [_load_plain_cut(part, utterance) for part in _list_parts(cut, shape)]
    if "tracks" not in cut:
        return parts[0]
    return _require_finite(lhotse_objects.mix_features(cut), "the mix of the stored features")


def _locate_features(utterance: Utterance) -> Row:
    if not (utterance.is_cut and has_stored_features(utterance.row)):
        raise RowError("bad_features", "the row has no stored features")
    cut = relocate_features(utterance)
    for part in find_stored_parts(cut):
        if "num_features" in part and is_url(part.get("storage_path")):
            require_remote(part["storage_path"], utterance.source)
    return cut


def _list_parts(cut: Row, shape: FeatureShape) -> Iterator[Row]:
    """Yield a plain cut, or each track of a mix that is not padding."""
    for part in list_plain_cuts(cut):
        if not part.get("features"):
            raise RowError("bad_features", "only some tracks of the mix have stored features")
        if _check_fields(part["features"])["num_features"] != shape.bins:
            raise RowError("bad_features", "the tracks of the mix differ in their number of bins")
        if part["features"]["storage_type"] == "shar":
            message = "the cut's features belong in a Shar folder's features tar, and are not there"
            raise RowError("bad_features", message)
        yield part


def _load_plain_cut(cut: Row, utterance: Utterance) -> Array:
    features = cut["features"]
    start, stop = _find_frames(cut)
    if archived := find_archived_features(utterance, cut):
        matrix = read_stored_features(*archived, utterance.source)
        _check_stored_shape(cut, matrix.shape)
        if _spans_its_features(cut):
            return matrix
        matrix = matrix[start:stop]
    else:
        if (stored := feature_storage.read_shape(features)) is not None:
            _check_stored_shape(cut, stored)
        matrix = feature_storage.read_frames(features, start, stop)
        _check_stored_shape(cut, (start + len(matrix), *matrix.shape[1:]))
    if len(matrix) < stop - start:  # Lhotse repeats the last frame if just one is missing.
        matrix = np.concatenate((matrix, matrix[-1:]))
    return _require_finite(matrix, feature_storage.name_matrix(features))


def _check_stored_shape(cut: Row, shape: tuple[int, ...]) -> None:
    """Refuse a matrix that has other bins than the cut states, or ends before the cut does."""
    features = cut["features"]
    name = feature_storage.name_matrix(features)
    if len(shape) != 2:
        raise RowError("bad_features", f"{name} has the shape {shape}, not (frames, bins)")
    frames, bins = shape
    if bins != features["num_features"]:
        message = f"{name} has {bins} bins, and the cut states {features['num_features']}"
        raise RowError("bad_features", message)
    start, stop = _find_frames(cut)
    # Kaldi's matrices are as long as their tables say, whatever the rate makes of the duration.
    if features["storage_type"] == "kaldiio" and _spans_its_features(cut):
        return
    if frames < max(stop - 1, start + 1):
        message = f"the cut needs the frames up to {stop:,}, but {name} has {frames:,}"
        raise RowError("bad_features", message)


def _find_frames(cut: Row) -> tuple[int, int]:
    """Find where a plain cut starts and stops in its matrix, as Lhotse does."""
    features = cut["features"]
    delay = cut.get("start", 0) - features["start"]
    if delay < -_EARLY_START_SECONDS:
        message = f"the cut starts {-delay:g} s before its stored features do"
        raise RowError("bad_features", message)
    start = max(0, _count_frames(delay, features))
    return start, start + _count_frames(cut["duration"], features)


def _spans_its_features(cut: Row) -> bool:
    features = cut["features"]
    return all(math.isclose(cut.get(key, 0), features[key]) for key in ("start", "duration"))


def _count_frames(seconds: float, features: Row) -> int:
    """Count the frames of a duration, as Lhotse's `compute_num_frames` does."""
    rate = features["sampling_rate"]
    hop = round(features["frame_shift"] * rate)
    return int((round(seconds * rate) + hop // 2) // hop)


def _check_fields(features: Row) -> Row:
    try:
        stated = msgspec.convert(features, _Features)
    except msgspec.ValidationError as error:
        raise RowError("bad_features", f"the cut's features are malformed: {error}") from error
    if not round(stated.frame_shift * stated.sampling_rate):
        raise RowError("bad_features", "the frame_shift of the cut's features is under a sample")
    return features


def _require_finite(matrix: Array, name: str) -> Array:
    if not np.isfinite(matrix).all():
        raise RowError("bad_features", f"{name} holds NaN or infinite values")
    return matrix
