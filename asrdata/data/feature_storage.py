"""The ways in which Lhotse stores a matrix of features, read without Lhotse where they are common.

Each function takes the JSON of Lhotse's `Features`, with its paths resolved.
"""

import contextlib
import io
import itertools
from collections.abc import Iterator
from types import ModuleType
from typing import BinaryIO

import numpy as np

from asrdata.audio.location import open_bytes
from asrdata.data.paths import can_read_url, is_url, locate_audio
from asrdata.data.utterance import Row
from asrdata.errors import RowError, UsageError
from asrdata.kaldi.cursor import Array
from asrdata.runtime import storage

NUMPY_FILES = "numpy_files"
LILCOM_FILES = "lilcom_files"
LILCOM_CHUNKS = "lilcom_chunky"
FRAMES_PER_CHUNK = 500

_NUMPY_HEADER_READERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def read_shape(features: Row) -> tuple[int, ...] | None:
    """Read the shape of the stored matrix, or return None if only loading it would tell."""
    with _blame_the_row(features):
        if not _is_read_by_us(features):
            if str(features.get("storage_path")).startswith("/"):
                storage.check_regular_file(features["storage_path"])
            return None
        with _open_matrix(features) as file:
            if features["storage_type"] == NUMPY_FILES:
                return _read_numpy_header(file)[0]
            if features["storage_type"] == LILCOM_FILES:
                return _read_lilcom_shape(file.read())
            # Every chunk but the last is full.
            *full_chunks, last_chunk = _list_chunks(features)
            frames, *others = _read_lilcom_shape(_read_chunk(file, *last_chunk))
            return FRAMES_PER_CHUNK * len(full_chunks) + frames, *others


def read_frames(features: Row, start: int, stop: int) -> Array:
    """Read the frames from `start` to `stop`, or as many of them as the matrix has."""
    with _blame_the_row(features):
        if not _is_read_by_us(features):
            return _read_with_lhotse(features, start, stop)
        with _open_matrix(features) as file:
            if features["storage_type"] == NUMPY_FILES:
                return _read_numpy_frames(file, start, stop)
            if features["storage_type"] == LILCOM_FILES:
                return _decompress(file.read(), features)[start:stop]
            first, skipped = divmod(start, FRAMES_PER_CHUNK)
            chunks = _list_chunks(features)[first : -(-stop // FRAMES_PER_CHUNK)]
            parts = [_decompress(_read_chunk(file, *chunk), features) for chunk in chunks]
            return np.concatenate(parts)[skipped : skipped + stop - start]


def name_matrix(features: Row) -> str:
    """Name the place of the matrix, for a message."""
    path = features.get("storage_path") or "memory"
    is_folder = features.get("storage_type") in (NUMPY_FILES, LILCOM_FILES)
    return f"{path}/{str(features.get('storage_key')).removeprefix('/')}" if is_folder else path


def require_lilcom() -> ModuleType:
    """Import lilcom, or say how to install it."""
    try:
        import lilcom
    except ImportError as error:
        raise UsageError("Lhotse's compression needs lilcom: pip install lilcom") from error
    module: ModuleType = lilcom
    return module


def _is_read_by_us(features: Row) -> bool:
    is_common = features["storage_type"] in (NUMPY_FILES, LILCOM_FILES, LILCOM_CHUNKS)
    path = name_matrix(features)
    return is_common and (path.startswith("/") or can_read_url(path))


def _open_matrix(features: Row) -> BinaryIO:
    """Open the file that holds the matrix, which may be a member of a Shar tar."""
    return open_bytes(locate_audio(name_matrix(features)))


def _read_numpy_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    """Read the shape, whether it is column-major, and the type. The values must all be there."""
    shape, is_column_major, dtype = _NUMPY_HEADER_READERS[np.lib.format.read_magic(file)](file)
    if dtype.kind not in "fiu":
        raise ValueError(f"it holds {dtype}, not numbers")
    start = file.seek(0, io.SEEK_CUR)
    if file.seek(0, io.SEEK_END) - start < dtype.itemsize * np.prod(shape, dtype=float):
        raise ValueError("the file is cut short")
    file.seek(start)
    return shape, is_column_major, dtype


def _read_numpy_frames(file: BinaryIO, start: int, stop: int) -> Array:
    (frames, bins), is_column_major, dtype = _read_numpy_header(file)
    matrix: Array
    if is_column_major:
        matrix = np.frombuffer(file.read(), dtype, frames * bins).reshape(bins, frames).T
        return matrix[start:stop].copy()
    # A short cut of a long recording reads only its own frames.
    frame_bytes = bins * dtype.itemsize
    file.seek(start * frame_bytes, io.SEEK_CUR)
    content = file.read(max(0, min(stop, frames) - start) * frame_bytes)
    matrix = np.frombuffer(content, dtype).reshape(-1, bins)
    return matrix.copy()


def _list_chunks(features: Row) -> list[tuple[int, int]]:
    """List the byte range of each chunk. The key is the first's offset, and then each size."""
    bounds = itertools.accumulate(map(int, features["storage_key"].split(",")))
    return list(itertools.pairwise(bounds))


def _read_chunk(file: BinaryIO, start: int, stop: int) -> bytes:
    if not 0 <= start < stop <= file.seek(0, io.SEEK_END):
        raise ValueError(f"the file is cut short: it lacks the bytes from {start:,} to {stop:,}")
    file.seek(start)
    return file.read(stop - start)


def _read_lilcom_shape(content: bytes) -> tuple[int, ...]:
    if not content.startswith(b"L"):
        raise ValueError("it is not compressed with lilcom")
    return tuple(require_lilcom().get_shape(content))


def _decompress(content: bytes, features: Row) -> Array:
    # lilcom allocates whatever a damaged header asks for, though no value takes less than a bit.
    shape = _read_lilcom_shape(content)
    if shape[1:] != (features["num_features"],) or shape[0] * shape[1] > 8 * len(content):
        raise ValueError(f"a part of it has the shape {shape}")
    matrix: Array = require_lilcom().decompress(content)
    return matrix


def _read_with_lhotse(features: Row, start: int, stop: int) -> Array:
    if is_url(path := features.get("storage_path") or ""):
        raise RowError("remote_audio", f"{path} is not a local file")
    from lhotse.features.io import get_reader

    reader = get_reader(features["storage_type"])(path)
    return np.asarray(reader.read(features["storage_key"], start, stop))


@contextlib.contextmanager
def _blame_the_row(features: Row) -> Iterator[None]:
    """Turn any failure to read a matrix into a bad row."""
    try:
        yield
    except RowError as error:
        if error.kind == "remote_audio":
            raise
        raise RowError("bad_features", f"the stored features: {error.message}") from error
    except (UsageError, storage.SourceUnavailable):
        raise
    except storage.NotRegularFile as error:
        message = f"the stored features {name_matrix(features)} are not a regular file"
        raise RowError("bad_features", message) from error
    except Exception as error:  # NumPy, lilcom and Lhotse's readers each raise their own kinds.
        cause = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0]
        message = f"cannot read the stored features {name_matrix(features)}: {cause}"
        raise RowError("bad_features", message) from error
