"""Features in Kaldi's archives, as rows point to them."""

import contextlib
from collections.abc import Iterator

import numpy as np

from asrdata.data.paths import require_pipes
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import AsrDataError, RowError
from asrdata.kaldi.cursor import Array
from asrdata.kaldi.matrices import read_matrix, read_matrix_shape
from asrdata.kaldi.rxfilenames import parse_location
from asrdata.runtime import storage

KALDI_STORAGE = "kaldiio"  # Lhotse's name for it. The path is a location, and the key goes unused.


def find_archived_features(utterance: Utterance, cut: Row | None) -> tuple[str, int | None] | None:
    """Return the location and stated frames of a row's features, if a Kaldi archive has them."""
    if cut is None:
        location, frames = utterance.row.get("feature_file"), utterance.row.get("num_frames")
        is_kaldi = utterance.source.format.has_archived_features or ".ark:" in str(location)
        return (location, frames) if is_kaldi and isinstance(location, str) else None
    features = cut.get("features") or {}
    if features.get("storage_type") != KALDI_STORAGE or features["storage_path"].endswith(".scp"):
        return None
    return features["storage_path"], features["num_frames"]


def read_stored_shape(location: str, source: Source) -> tuple[int, int]:
    """Read the frames and bins of a matrix from its header."""
    with _blame_the_row(location, source):
        return read_matrix_shape(location, allow_pipes=source.options.allow_pipes)


def check_stored_features(location: str, frames: int | None, source: Source) -> None:
    """Check from its header that a matrix is there, and has the stated number of frames."""
    _check_frames(location, read_stored_shape(location, source)[0], frames)


def read_stored_features(location: str, frames: int | None, source: Source) -> Array:
    """Read a matrix, which must be finite and have the stated number of frames."""
    with _blame_the_row(location, source):
        features = read_matrix(location, allow_pipes=source.options.allow_pipes)
    _check_frames(location, len(features), frames)
    if not np.isfinite(features).all():
        raise RowError("bad_features", f"{location} holds NaN or infinite values")
    return features


def _check_frames(location: str, frames: int, stated: int | None) -> None:
    if stated not in (None, frames):
        message = f"{location} has {frames:,} frames, and not the stated {stated}"
        raise RowError("tables_disagree", message)


@contextlib.contextmanager
def _blame_the_row(location: str, source: Source) -> Iterator[None]:
    """Refuse a location that may not be read, and turn any failure to read it into a bad row."""
    try:
        place = parse_location(location)
        if place.is_pipe:
            require_pipes(location, source)
        elif storage.is_url(place.path):
            raise RowError("bad_features", f"{place.path} is a Kaldi archive, which must be local")
        elif place.path == "-" or storage.is_special_file(place.path):
            # Kaldi's readers would take it for a stream, and wait for data.
            raise RowError("bad_features", f"{place.path} is not a regular file")
        yield
    except RowError:
        raise
    except AsrDataError as error:
        raise RowError("bad_features", str(error).rstrip(".")) from error
