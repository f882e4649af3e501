"""The entries of a table. An archive does not say what it holds, so each value's start decides."""

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from asrdata.errors import AsrDataError
from asrdata.kaldi import matrices, tokens
from asrdata.kaldi.chain import read_chain_example
from asrdata.kaldi.cursor import Array, Cursor
from asrdata.kaldi.locations import Location, parse_location
from asrdata.kaldi.opening import open_cursor
from asrdata.kaldi.waves import BYTE_ORDERS, read_wave, skip_wave
from asrdata.runtime import storage
from asrdata.runtime.textfiles import convert_to_utf8

_END_OF_BLANKS = re.compile(rb"[^ \t]")
_FLOAT_MATRIX, _SHAPE = b"\0BFM \4", struct.Struct("<ibi")
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def archive_keys(cursor: Cursor) -> Iterator[str]:
    """Each key, with the cursor at its value. The caller moves it past that value."""
    cursor.accept(_BYTE_ORDER_MARK)
    while True:
        cursor.key = None
        if not (word := cursor.take_until(tokens.END_OF_WORD)):
            tokens.skip_space(cursor)
            if not cursor.peek(1):
                return
            if not (word := cursor.take_until(tokens.END_OF_WORD)):
                raise cursor.unexpected("a key")
        cursor.key = key = word.decode(errors="surrogateescape")
        # The line ends at once for an empty vector of integers, in text.
        if not (cursor.accept(b" ") or cursor.accept(b"\t") or cursor.peek(1) in (b"\n", b"\r")):
            raise cursor.unexpected("a space after the key")
        yield key


def read_value(
    cursor: Cursor, place: Location | None = None, text_dtype: DTypeLike = np.float32
) -> Any:
    """An array, a `Wave` or a `ChainExample`."""
    if not (place and (place.rows or place.columns)):
        if (matrix := _float_matrix(cursor)) is not None:
            return matrix
        place = None
    binary = cursor.accept(tokens.BINARY_MARK)
    if binary and matrices.starts_header(cursor):
        return matrices.read_body(cursor, matrices.read_header(cursor), place)
    if not binary:
        cursor.take_until(_END_OF_BLANKS)
    start = cursor.peek(1)
    if start in (b"R", b"<") and place:
        raise cursor.error("only a matrix or a vector can have a range", "Correct the scp.")
    if start == b"<":
        return read_chain_example(cursor, binary)
    if start == b"R" and not binary:
        return read_wave(cursor)
    if start == b"[" and not binary:
        return matrices.select(cursor, matrices.read_text(cursor, text_dtype), place)
    if not start or (start != b"\4" if binary else start not in b"+-0123456789\r\n"):
        raise cursor.unexpected("a matrix, a vector, a WAV file or a chain example")
    return matrices.select(cursor, matrices.read_integers(cursor, binary), place)


def _float_matrix(cursor: Cursor) -> Array | None:
    """A short cut for the usual value, whose header would take as long to read as its data."""
    if not cursor.accept(_FLOAT_MATRIX):
        return None
    rows, size, columns = _SHAPE.unpack(cursor.take(_SHAPE.size, "the header"))
    if size != 4 or rows < 0 or columns < 0:
        raise cursor.error(f"the header claims {rows:,} × {columns:,} values")
    return cursor.array("<f4", rows * columns, f"a matrix of {rows} × {columns}").reshape(
        rows, columns
    )


def skip_value(cursor: Cursor) -> None:
    """In a file, bulk data are passed over without being read."""
    start = cursor.position
    if cursor.peek(4) in BYTE_ORDERS:
        skip_wave(cursor)
    elif cursor.accept(tokens.BINARY_MARK) and matrices.starts_header(cursor):
        header = matrices.read_header(cursor)
        cursor.skip(header.body_bytes, str(header))
    else:
        cursor.seek(start)
        read_value(cursor)


def script_entries(script: str, allow_pipes: bool) -> dict[str, Location]:
    """An scp file. A relative path is tried in the working directory, and then beside the file."""
    with open_cursor(parse_location(script), allow_pipes) as cursor:
        content = convert_to_utf8(bytes(cursor.take_rest()), script)
    if b"\0" in content:
        raise AsrDataError(f"{script} is not an scp file in UTF-8. For an archive, write ark:FILE.")
    entries: dict[str, Location] = {}
    lines: dict[str, int] = {}
    found: dict[str, str] = {}
    for number, line in enumerate(content.splitlines(), 1):
        if not (words := [word.decode(errors="surrogateescape") for word in line.split(None, 1)]):
            continue
        key, written = words[0], "".join(words[1:])
        try:
            if (first := lines.setdefault(key, number)) != number:
                raise AsrDataError(f"The key {key!r} is also on line {first}. Remove one of them.")
            place = parse_location(written)
        except AsrDataError as error:
            raise AsrDataError(f"{script}:{number}: {error}") from None
        if not place.is_pipe and place.path not in found:
            beside = os.path.join(os.path.dirname(script), place.path)
            is_beside = not storage.exists(place.path) and storage.exists(beside)
            found[place.path] = beside if is_beside else place.path
        path = found.get(place.path, place.path)
        entries[key] = place if place.is_pipe or path == place.path else replace(place, path=path)
    return entries
