"""The entries of a table. An archive does not say what it holds, so each value's start decides."""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from asrdata.errors import AsrDataError
from asrdata.kaldi import matrices, primitives
from asrdata.kaldi.chain import ChainExample, read_chain_example
from asrdata.kaldi.cursor import Array, Cursor
from asrdata.kaldi.opening import open_cursor
from asrdata.kaldi.rxfilenames import Location, parse_location
from asrdata.kaldi.waves import BYTE_ORDERS, Wave, read_wave, skip_wave
from asrdata.runtime import storage
from asrdata.runtime.textfiles import convert_to_utf8

_END_OF_BLANKS = re.compile(rb"[^ \t]")
_FLOAT_MATRIX, _SHAPE = b"\0BFM \4", struct.Struct("<ibi")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def read_archive_keys(cursor: Cursor) -> Iterator[str]:
    """Yield each key, with the cursor at its value. The caller moves it past that value."""
    cursor.accept(_BYTE_ORDER_MARK)
    while True:
        cursor.key = None
        if not (word := cursor.take_until(primitives.END_OF_WORD)):
            primitives.skip_space(cursor)
            if not cursor.peek(1):
                return
            if not (word := cursor.take_until(primitives.END_OF_WORD)):
                raise cursor.make_mismatch_error("a key")
        cursor.key = key = word.decode(errors="surrogateescape")
        # The line ends at once for an empty vector of integers, in text.
        if not (cursor.accept(b" ") or cursor.accept(b"\t") or cursor.peek(1) in (b"\n", b"\r")):
            raise cursor.make_mismatch_error("a space after the key")
        yield key


def read_value(
    cursor: Cursor, location: Location | None = None, text_dtype: DTypeLike = np.float32
) -> Array | Wave | ChainExample:
    """Read the value at the cursor: an array, a `Wave` or a `ChainExample`."""
    has_range = location is not None and bool(location.rows or location.columns)
    if not has_range:
        if (matrix := _read_plain_float_matrix(cursor)) is not None:
            return matrix
        location = None
    binary = cursor.accept(primitives.BINARY_MARK)
    if binary and matrices.is_at_header(cursor):
        return matrices.read_body(cursor, matrices.read_header(cursor), location)
    if not binary:
        cursor.take_until(_END_OF_BLANKS)
    start = cursor.peek(1)
    if start in (b"R", b"<") and location:
        raise cursor.error("only a matrix or a vector can have a range", "Correct the scp.")
    if start == b"<":
        return read_chain_example(cursor, binary)
    if start == b"R" and not binary:
        return read_wave(cursor)
    if start == b"[" and not binary:
        return matrices.select_ranges(cursor, matrices.read_text(cursor, text_dtype), location)
    starts_integers = start == b"\4" if binary else start in b"+-0123456789\r\n"
    if not start or not starts_integers:
        raise cursor.make_mismatch_error("a matrix, a vector, a WAV file or a chain example")
    return matrices.select_ranges(cursor, matrices.read_integers(cursor, binary), location)


def _read_plain_float_matrix(cursor: Cursor) -> Array | None:
    """Read the usual kind of value quickly, or return None if this is another kind."""
    if not cursor.accept(_FLOAT_MATRIX):
        return None
    rows, size, columns = _SHAPE.unpack(cursor.take(_SHAPE.size, "the header"))
    if size != 4 or rows < 0 or columns < 0:
        raise cursor.error(f"the header claims {rows:,} × {columns:,} values")
    values = cursor.array("<f4", rows * columns, f"a matrix of {rows} × {columns}")
    return values.reshape(rows, columns)


def skip_value(cursor: Cursor) -> None:
    """Move past the value at the cursor. In a file, its bulk is not read."""
    start = cursor.position
    if cursor.peek(4) in BYTE_ORDERS:
        skip_wave(cursor)
    elif cursor.accept(primitives.BINARY_MARK) and matrices.is_at_header(cursor):
        header = matrices.read_header(cursor)
        cursor.skip(header.body_bytes, str(header))
    else:
        cursor.seek(start)
        read_value(cursor)


def read_script(script: str, allow_pipes: bool) -> dict[str, Location]:
    """Read an scp file. A relative path is tried in the working directory, and then beside it."""
    with open_cursor(parse_location(script), allow_pipes) as cursor:
        content = convert_to_utf8(bytes(cursor.take_rest()), script)
    if b"\0" in content:
        raise AsrDataError(f"{script} is not an scp file in UTF-8. For an archive, write ark:FILE.")
    entries: dict[str, Location] = {}
    lines: dict[str, int] = {}
    found: dict[str, str] = {}
    for number, line in enumerate(content.splitlines(), 1):
        words = [word.decode(errors="surrogateescape") for word in line.split(None, 1)]
        if not words:
            continue
        key, written = words[0], "".join(words[1:])
        try:
            if (first := lines.setdefault(key, number)) != number:
                raise AsrDataError(f"The key {key!r} is also on line {first}. Remove one of them.")
            location = parse_location(written)
        except AsrDataError as error:
            raise AsrDataError(f"{script}:{number}: {error}") from None
        if not location.is_pipe and location.path not in found:
            beside = os.path.join(os.path.dirname(script), location.path)
            is_beside = not storage.exists(location.path) and storage.exists(beside)
            found[location.path] = beside if is_beside else location.path
        path = found.get(location.path, location.path)
        entries[key] = (
            location if location.is_pipe or path == location.path else replace(location, path=path)
        )
    return entries
