"""Matrices and vectors of floats, and vectors of integers, to and from bytes."""

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from asrdata.errors import AsrDataError
from asrdata.kaldi import primitives
from asrdata.kaldi.compression import (
    HEADER,
    check_method,
    compress,
    count_compressed_bytes,
    decompress,
)
from asrdata.kaldi.cursor import Array, Cursor
from asrdata.kaldi.opening import open_value
from asrdata.kaldi.primitives import BINARY_MARK, INT32
from asrdata.kaldi.rxfilenames import Location, parse_location

_PLAIN = {b"FM": "<f4", b"DM": "<f8", b"FV": "<f4", b"DV": "<f8"}
_TOKEN = re.compile(rb"([FD][MV]|CM[23]?) ")
_SIZED_INT32 = np.dtype([("size", "u1"), ("value", "<i4")])
_END_OF_ROW = re.compile(rb"[\n;]")
# Segment times and frame counts round differently, so Kaldi lets a range overshoot.
_SPARE_ROWS = 3


@dataclass(frozen=True)
class Header:
    """What precedes the values of a binary matrix or vector."""

    token: bytes
    shape: tuple[int, ...]
    body_bytes: int
    minimum: float = 0  # These two are for compressed matrices.
    span: float = 0

    def __str__(self) -> str:
        if len(self.shape) == 1:
            return f"a vector of {self.shape[0]:,} values"
        return f"a matrix of {self.shape[0]:,} × {self.shape[1]:,}"


def read_matrix(location: str, *, allow_pipes: bool = False) -> Array:
    """Read one matrix. Threads may call this at the same time.

    Parameters
    ----------
    location : str
        ``feats.ark:123`` with an offset in bytes, ``feats.ark:123[0:99]`` with an inclusive range
        of rows, or a file without keys.
    allow_pipes : bool, default False
        Whether a location that is a shell command may run.

    Returns
    -------
    numpy.ndarray, shaped (rows, columns)
        float64 if it is stored so, and otherwise float32.

    Examples
    --------
    >>> asrdata.kaldi.read_matrix("feats.ark:5[0:9]").shape
    (10, 80)
    """
    parsed = parse_location(str(location))
    with open_value(parsed, allow_pipes) as cursor:
        if cursor.accept(BINARY_MARK):
            return read_body(cursor, _read_matrix_header(cursor), parsed)
        return _read_text_matrix(cursor, parsed)


def read_matrix_shape(location: str, *, allow_pipes: bool = False) -> tuple[int, int]:
    """Find the shape that `read_matrix` would give. Of a binary file, only the header is read."""
    parsed = parse_location(str(location))
    with open_value(parsed, allow_pipes) as cursor:
        if cursor.accept(BINARY_MARK):
            header = _read_matrix_header(cursor)
            cursor.skip(header.body_bytes, str(header))
            rows, columns = (s.stop - s.start for s in _find_slices(cursor, header.shape, parsed))
        else:
            rows, columns = _read_text_matrix(cursor, parsed).shape
    return rows, columns


def _read_matrix_header(cursor: Cursor) -> Header:
    start, header = cursor.position, read_header(cursor)
    if len(header.shape) != 2:
        advice = "Read it with SequentialReader or RandomAccessReader."
        raise cursor.error(f"this is {header}, not a matrix", advice, at=start)
    return header


def _read_text_matrix(cursor: Cursor, location: Location) -> Array:
    primitives.skip_space(cursor)
    if cursor.peek(1) != b"[":
        error = cursor.make_mismatch_error("a matrix")
        if not location.offset and cursor.peek(1):
            hint = "If this is an archive, give FILE:OFFSET or use SequentialReader."
            raise AsrDataError(f"{error} {hint}")
        raise error
    return select_ranges(cursor, as_matrix(read_text(cursor)), location)


def as_matrix(values: Array) -> Array:
    """Make a vector a matrix of one row: in text, the two look alike."""
    return values if values.ndim == 2 else values.reshape(min(1, len(values)), len(values))


def is_at_header(cursor: Cursor) -> bool:
    return _TOKEN.match(cursor.peek(4)) is not None


def read_header(cursor: Cursor) -> Header:
    if not (found := _TOKEN.match(cursor.peek(4))):
        raise cursor.make_mismatch_error("a matrix or a vector")
    token = found[1]
    cursor.accept(found[0])
    if token in _PLAIN:
        names = ["the length"] if token.endswith(b"V") else ["the row count", "the column count"]
        shape = tuple(primitives.read_count(cursor, True, name) for name in names)
        return Header(token, shape, math.prod(shape) * np.dtype(_PLAIN[token]).itemsize)
    start = cursor.position
    minimum, span, rows, columns = HEADER.unpack(cursor.take(HEADER.size, "the header"))
    if rows == columns == 0:
        cursor.accept(bytes(4))  # Kaldi writes an empty matrix with four bytes too many.
        return Header(b"FM", (0, 0), 0)
    if min(rows, columns) <= 0 or not math.isfinite(minimum + span):
        claim = f"{rows:,} × {columns:,} values from {minimum:g} to {minimum + span:g}"
        raise cursor.error(f"the header claims {claim}", at=start)
    return Header(
        token, (rows, columns), count_compressed_bytes(token, rows, columns), minimum, span
    )


def read_body(cursor: Cursor, header: Header, location: Location | None = None) -> Array:
    """Read the values that follow a header, or those in the ranges of `location`."""
    what = str(header)
    cursor.require(header.body_bytes, what)
    rows, *columns = _find_slices(cursor, header.shape, location)
    if header.token in _PLAIN:
        # A segment of a long recording costs only its own rows.
        dtype, width = np.dtype(_PLAIN[header.token]), math.prod(header.shape[1:])
        count, row_bytes = rows.stop - rows.start, width * dtype.itemsize
        if rows.start:
            cursor.skip(rows.start * row_bytes, what)
        values = cursor.array(dtype, count * width, what).reshape(count, *header.shape[1:])
    else:
        body, shape = cursor.array(np.uint8, header.body_bytes, what), header.shape
        values = decompress(
            header.token, header.minimum, header.span, (shape[0], shape[1]), body, rows
        )
    return values[:, columns[0]] if location and location.columns else values


def select_ranges(cursor: Cursor, values: Array, location: Location | None) -> Array:
    """Cut out the rows and columns that `location` names."""
    return values[_find_slices(cursor, values.shape, location)]


def _find_slices(
    cursor: Cursor, shape: tuple[int, ...], location: Location | None
) -> tuple[slice, ...]:
    """Check the ranges of `location` against a shape, and give a slice for each axis."""
    rows, columns = (location.rows, location.columns) if location else (None, None)
    advice = "Correct the range in the scp."
    if rows and (rows.start >= shape[0] or rows.stop > shape[0] + _SPARE_ROWS):
        cause = f"the range asks for rows {rows.start} to {rows.stop - 1} of {shape[0]:,}"
        raise cursor.error(cause, advice)
    width = shape[1] if len(shape) == 2 else 0
    if columns and columns.stop > width:
        cause = f"the range asks for columns {columns.start} to {columns.stop - 1} of {width:,}"
        raise cursor.error(cause, advice)
    rows = slice(rows.start, min(rows.stop, shape[0])) if rows else slice(0, shape[0])
    return (rows, columns or slice(0, width))[: len(shape)]


def read_text(cursor: Cursor, dtype: DTypeLike = np.float32) -> Array:
    """Read numbers in brackets: a matrix if they span lines, and otherwise a vector."""
    start = cursor.position
    lines = _END_OF_ROW.split(primitives.read_between_brackets(cursor))
    rows = [row for line in lines if (row := line.split())]
    width = len(rows[0]) if rows else 0
    for number, row in enumerate(rows):
        if len(row) != width:
            cause = f"row {number} has {len(row)} values, but row 0 has {width}"
            raise cursor.error(cause, at=start)
    values = primitives.parse_numbers(cursor, [word for row in rows for word in row], dtype)
    return values.reshape(len(rows), width) if len(lines) > 1 else values


def read_floats(cursor: Cursor, binary: bool) -> Array:
    return read_body(cursor, read_header(cursor)) if binary else read_text(cursor)


def read_integers(cursor: Cursor, binary: bool) -> Array:
    if not binary:
        return primitives.parse_numbers(cursor, primitives.read_line(cursor).split(), np.int32)
    count, start = primitives.read_count(cursor, True, "the length"), cursor.position
    entries = cursor.array(_SIZED_INT32, count, f"a vector of {count:,} integers")
    if len(wrong := np.flatnonzero(entries["size"] != 4)):
        offset = start + int(wrong[0]) * _SIZED_INT32.itemsize
        raise cursor.error(f"element {wrong[0]} is not a 32-bit integer", at=offset)
    return entries["value"].astype(np.int32)


def encode_matrix(matrix: ArrayLike, *, compression: int | None = None) -> bytes:
    """Encode a matrix as what follows its key and space. `compression` is Kaldi's method."""
    check_method(compression)
    values = _convert_for_storage(matrix)
    if values.ndim != 2:
        raise AsrDataError(f"A matrix has two dimensions, but this has the shape {values.shape}.")
    # Kaldi cannot read its own empty compressed matrices, so those stay plain.
    if compression and values.size:
        return BINARY_MARK + compress(values, compression)
    return _encode_plain(values)


def encode_array(array: ArrayLike, *, binary: bool, compression: int | None = None) -> bytes:
    values = _convert_for_storage(array)
    if not binary:
        return _encode_text(values)
    if values.ndim == 2:
        return encode_matrix(values, compression=compression)
    if values.dtype.kind == "f":
        return _encode_plain(values)
    entries = np.empty(len(values), _SIZED_INT32)
    entries["size"], entries["value"] = 4, values
    return BINARY_MARK + INT32.pack(4, len(values)) + entries.tobytes()


def _convert_for_storage(array: ArrayLike) -> Array:
    """Convert to a vector of int32, or to a vector or matrix of float32 or float64."""
    try:
        values = np.asarray(array)
    except (TypeError, ValueError, RuntimeError) as error:
        raise AsrDataError(f"Cannot make an array of this value: {error}") from error
    if values.dtype.kind not in "biuf" or values.ndim not in (1, 2):
        raise AsrDataError(
            f"Cannot store {type(array).__name__} of {values.dtype} with the shape {values.shape}. "
            "Give a vector or a matrix of real numbers, or a Wave."
        )
    if values.ndim == 1 and values.dtype.kind != "f":
        if not primitives.fits_int32(values):
            raise AsrDataError("Kaldi's integers have 32 bits, and these need more. Give floats.")
        return values.astype(np.int32)
    if values.ndim == 2 and not values.size:
        values = values.reshape(0, 0)  # Kaldi aborts on any other empty shape.
    is_single = np.result_type(values.dtype, np.float32) == np.float32
    return values.astype("<f4" if is_single else "<f8", copy=False)


def _encode_plain(values: Array) -> bytes:
    token = (b"F" if values.itemsize == 4 else b"D") + (b"V " if values.ndim == 1 else b"M ")
    sizes = [INT32.pack(4, size) for size in values.shape]
    return b"".join([BINARY_MARK, token, *sizes, np.ascontiguousarray(values).ravel().data])


def _encode_text(values: Array) -> bytes:
    """Write Kaldi's text layout, with as many digits as it takes to lose nothing."""
    rows = ["".join(f"{word} " for word in row) for row in np.atleast_2d(values).astype(str)]
    if values.dtype.kind == "i":
        return f"{rows[0]}\n".encode()
    if values.ndim == 1 or not values.size:
        return f" [ {''.join(rows)}]\n".encode()
    return (" [\n  " + "\n  ".join(rows) + "]\n").encode()
