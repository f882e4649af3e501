"""Kaldi's lossy matrix formats: CM (a byte a value, by column quantiles), CM2 and CM3 (uniform).

Results equal Kaldi's bit for bit, so it matters which steps are float32 and which float64.
"""

import struct
import warnings
from typing import Any

import numpy as np

from asrdata.errors import AsrDataError, AsrDataWarning, Notice, UsageError
from asrdata.kaldi.cursor import Array

HEADER = struct.Struct("<ffii")  # minimum, range, rows, columns

# Kaldi's --compression-method: the format, and (minimum, range) unless the values decide them.
_METHODS = {
    2: (b"CM", None),
    3: (b"CM2", None),
    4: (b"CM2", (-32768, 65535)),
    5: (b"CM3", None),
    6: (b"CM3", (0, 255)),
    7: (b"CM3", (0, 1)),
}
_UNIFORM_CODES: dict[bytes, np.dtype[Any]] = {b"CM2": np.dtype("<u2"), b"CM3": np.dtype("u1")}
_QUANTILE_BYTES = 8  # a column
_KNOTS = np.array([0, 64, 192, 255])  # the codes of a column's minimum, quartiles and maximum
_PIECES = [(0, 0, 65), (64, 65, 193), (192, 193, 256)]  # knot, first code, code after the last


def check_method(method: object) -> None:
    """Refuse a value that is not one of Kaldi's compression methods, or None."""
    is_number = isinstance(method, int | np.integer) and not isinstance(method, bool)
    if method is not None and not (is_number and method in (1, *_METHODS)):
        raise UsageError(f"compression is {method!r}. Give Kaldi's method, 1 to 7, or None.")


def count_compressed_bytes(token: bytes, rows: int, columns: int) -> int:
    """Count the bytes that follow the header of a compressed matrix."""
    if token == b"CM":
        return columns * (_QUANTILE_BYTES + rows)
    return rows * columns * _UNIFORM_CODES[token].itemsize


def decompress(
    token: bytes, minimum: float, span: float, shape: tuple[int, int], body: Array, part: slice
) -> Array:
    """Decode the rows in `part` of a compressed matrix, as float32."""
    rows, columns = shape
    with np.errstate(all="ignore"):
        if token != b"CM":
            codes = body.view(_UNIFORM_CODES[token]).reshape(shape)[part]
            values: Array = codes.astype(np.float32)
            values *= np.float32(span * (1 / np.iinfo(codes.dtype).max))
            values += np.float32(minimum)
            return values
        quantiles = body[: columns * _QUANTILE_BYTES].view("<u2").reshape(columns, 4)
        table = _build_value_table(_decode_quantiles(quantiles, minimum, span))
    codes = body[columns * _QUANTILE_BYTES :].reshape(columns, rows)[:, part]
    cells = codes.T.astype(np.intp, order="C")
    cells += np.arange(0, table.size, 256)
    return table.ravel().take(cells, mode="wrap")  # No cell is out of bounds, so skip the check.


def _decode_quantiles(quantiles: Array, minimum: float, span: float) -> Array:
    step = np.float32(span) * np.float32(1 / 65535)
    return np.float32(minimum) + step * quantiles.astype(np.float32)


def _build_value_table(quantiles: Array) -> Array:
    """Compute what each of the 256 codes means in each column, as (columns, 256)."""
    table = np.empty((len(quantiles), 256), np.float32)
    widths = quantiles[:, 1:] - quantiles[:, :-1]
    for piece, (knot, start, stop) in enumerate(_PIECES):
        steps = np.arange(start - knot, stop - knot, dtype=np.float32)
        rises = (widths[:, piece, None] * steps).astype(np.float64)
        rises *= 1 / (stop - 1 - knot)
        rises += quantiles[:, piece, None]
        table[:, start:stop] = rises
    return table


def compress(matrix: Array, method: int) -> bytes:
    """Encode a matrix that is not empty, as its token, header and body."""
    if method == 1:
        method = 2 if len(matrix) > 8 else 3
    token, fixed_range = _METHODS[method]
    with np.errstate(all="ignore"):
        matrix = matrix.astype(np.float32, copy=False)
        minimum, span = _find_range(matrix)
        if not np.isfinite(span):
            raise AsrDataError(
                "Cannot compress a matrix whose range is NaN or infinite in float32. "
                "Repair the values, or write it without compression."
            )
        if fixed_range:
            minimum, span = map(np.float32, fixed_range)
            if matrix.min() < minimum or matrix.max() > minimum + span:
                limits = f"{minimum:g} to {minimum + span:g}"
                message = (
                    f"Compression method {method} clips values to {limits}. Method 1 does not."
                )
                warnings.warn(Notice("values_clipped", message), AsrDataWarning, stacklevel=2)
        if token == b"CM":
            body = _encode_by_quantiles(matrix, minimum, span)
        else:
            body = _encode_uniformly(matrix, minimum, span, token).tobytes()
    return token + b" " + HEADER.pack(minimum, span, *matrix.shape) + body


def _find_range(matrix: Array) -> tuple[np.float32, np.float32]:
    # argmin takes the first of 0.0 and -0.0, as Kaldi does.
    minimum, maximum = matrix.flat[matrix.argmin()], matrix.max()
    if maximum == minimum:
        maximum = np.float32(float(minimum) + (1 + abs(float(minimum))))
    return minimum, maximum - minimum


def _encode_uniformly(values: Array, minimum: np.float32, span: np.float32, token: bytes) -> Array:
    dtype = _UNIFORM_CODES[token]
    scaled = ((values - minimum) / span).clip(0, 1) * np.float32(np.iinfo(dtype).max)
    codes: Array = (scaled.astype(np.float64) + 0.499).astype(dtype)
    return codes


def _encode_by_quantiles(matrix: Array, minimum: np.float32, span: np.float32) -> bytes:
    columns = np.ascontiguousarray(matrix.T)
    quantiles = _encode_quantiles(columns, minimum, span)
    edges = _decode_quantiles(quantiles, float(minimum), float(span))
    piece = (columns >= edges[:, 1:2]).astype(np.intp) + (columns >= edges[:, 2:3])
    cells = piece + np.arange(0, 3 * len(columns), 3)[:, None]
    fractions = (columns - edges[:, :3].take(cells)) / np.diff(edges).take(cells)
    levels = np.diff(_KNOTS).astype(np.float32).take(piece)
    steps = (fractions * levels).astype(np.float64) + 0.5
    # Where quantiles coincide in float32, the fraction is not finite. Kaldi then writes the knot.
    steps[~(steps < 2**31)] = 0
    codes = _KNOTS.take(piece) + steps.clip(0, levels).astype(np.intp)
    return quantiles.tobytes() + bytes(codes.astype(np.uint8))


def _encode_quantiles(columns: Array, minimum: np.float32, span: np.float32) -> Array:
    """Encode each column's minimum, quartiles and maximum as four rising uint16 codes."""
    rows = columns.shape[1]
    ranks = [0, rows // 4, 3 * (rows // 4), rows - 1] if rows > 4 else list(range(rows))
    codes = np.zeros((len(columns), 4), np.int64)
    codes[:, : len(ranks)] = _encode_uniformly(np.sort(columns)[:, ranks], minimum, span, b"CM2")
    # Less its place in the row, a strictly increasing code is merely non-decreasing.
    places = np.arange(4)
    lowered: Array = np.maximum.accumulate(codes - places, axis=1).clip(max=65535 - 3)
    return (lowered + places).astype("<u2")
