"""JSON rows with their line numbers: from JSON lines, arrays and pretty-printed objects."""

import codecs
import contextlib
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import msgspec
import numpy as np

from asrdata.data.textfiles import MAX_LINE_BYTES, BrokenFile, OnHabit, line_blocks
from asrdata.errors import RowError
from asrdata.limits import LIMITS

MAX_DEPTH = int(LIMITS["the depth of a row"].largest)


class BadRecord(msgspec.Struct, frozen=True):
    error: RowError
    text: str


Records = list[tuple[int, Any]]  # (line, a JSON value or a BadRecord)
Decode = Callable[[bytes], Any]

_decode = msgspec.json.Decoder().decode
# Python writes NaN and Infinity, which strict JSON lacks. As `Raw`, they are written back as such.
_lenient = json.JSONDecoder(parse_constant=lambda name: msgspec.Raw(name.encode()), strict=False)
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?')
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
_STARTS_ARRAY = re.compile(rb"\s*\[\s*[{\]]")
_STARTS_PRETTY = re.compile(rb'\s*\{[ \t\r]*\n\s*"')
_TOO_DEEP = f"the row is nested more than {MAX_DEPTH} deep"


def json_records(
    chunks: Iterator[bytes], on_habit: OnHabit, shortcut: Decode | None = None
) -> Iterator[Records]:
    """`shortcut` is a quicker decoder to try first on each block of lines."""
    head = next(chunks, b"")
    chunks = itertools.chain([head], chunks)
    if _STARTS_ARRAY.match(head) or _is_pretty(head):
        on_habit("JSON that is not one object per line")
        yield from _document_records(chunks)
        return
    for first_line, block in line_blocks(chunks):
        yield _block_records(first_line, block, on_habit, shortcut)


def _block_records(
    first_line: int, block: bytes, on_habit: OnHabit, shortcut: Decode | None
) -> Records:
    lines = block.split(b"\n")
    if not _has_many_brackets(block):
        for decode in filter(None, (shortcut, _decode)):
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                return list(enumerate(map(decode, lines), first_line))
    # Only blocks with something unusual in them pay for the careful way.
    records = []
    for number, line in enumerate(lines, first_line):
        if line := _trimmed(line):
            records.append((number, _careful_record(line)))
        else:
            on_habit("blank lines")
    return records


def line_record(line: bytes) -> Any:
    """A line that has been read as a good row before."""
    try:
        return _decode(line)
    except msgspec.DecodeError:
        return _careful_record(_trimmed(line))


def _trimmed(line: bytes) -> bytes:
    # Files that were joined with `cat` have a BOM at each seam; DOS ends a file with ^Z.
    return line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\f\x1a")


def _has_many_brackets(block: bytes) -> bool:
    """Whether any one line opens enough brackets to be nested too deep."""
    codes = np.frombuffer(block, np.uint8)
    openers = np.flatnonzero(codes | 0x20 == ord("{"))  # "[" differs from "{" in that bit alone
    lines = np.searchsorted(np.flatnonzero(codes == ord("\n")), openers)
    return bool((lines[MAX_DEPTH:] == lines[:-MAX_DEPTH]).any())


def _is_too_deep(text: bytes) -> bool:
    if text.count(b"{") + text.count(b"[") <= MAX_DEPTH:
        return False
    codes = np.frombuffer(_STRING.sub(b"", text), np.uint8) | 0x20
    steps = (codes == ord("{")).view(np.int8) - (codes == ord("}")).view(np.int8)
    return bool(np.cumsum(steps, dtype=np.int32).max(initial=0) > MAX_DEPTH)


def _careful_record(line: bytes) -> Any:
    def bad(kind: str, message: str) -> BadRecord:
        return BadRecord(RowError(kind, message), line.decode(errors="backslashreplace"))

    if _is_too_deep(line):
        return bad("too_deep", _TOO_DEEP)
    try:
        return _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    try:
        value = _lenient.decode(line.decode())
        msgspec.json.encode(value)
    except UnicodeDecodeError as error:
        return bad("bad_encoding", not_utf8(error))
    except UnicodeEncodeError:
        return bad("bad_encoding", "a string holds half of a \\u surrogate pair")
    except json.JSONDecodeError as error:
        cause = "more follows the row" if error.msg == "Extra data" else error.msg
        cause = cause[0].lower() + cause[1:].removesuffix(" at")
        return bad("bad_json", f"not valid JSON: {cause} at column {error.colno}")
    except ValueError:
        return bad("bad_json", "not valid JSON: a number is too long")
    return value


def not_utf8(error: UnicodeDecodeError) -> str:
    byte = error.object[error.start]
    return f"byte 0x{byte:02x} is not UTF-8; the file may be in a legacy code page"


def _is_pretty(head: bytes) -> bool:
    if _STARTS_PRETTY.match(head):
        return True
    text = head[: 1 << 16].decode(errors="replace").lstrip()
    try:
        return "\n" in text[: json.JSONDecoder().raw_decode(text)[1]]
    except (ValueError, RecursionError):
        return False


def _document_records(chunks: Iterator[bytes]) -> Iterator[Records]:
    """Values that may span lines. With no line to start afresh from, an error ends the file."""
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    text, line, in_array = "", 1, False
    for chunk in itertools.chain(chunks, [None]):
        text += decoder.decode(chunk or b"", final=chunk is None)
        records: Records = []
        position = 0
        failure = None
        while failure is None:
            start = _BETWEEN_ROWS.match(text, position).end()  # type: ignore[union-attr]
            line += text.count("\n", position, start)
            position = start
            if start == len(text):
                break
            if text[start] == ("]" if in_array else "["):
                in_array, position = not in_array, start + 1
                continue
            try:
                position = _lenient.raw_decode(text, start)[1]
            except RecursionError:
                failure = BrokenFile("unreadable_file", _TOO_DEEP, line)
            except ValueError as error:
                if chunk is not None and len(text) - start <= MAX_LINE_BYTES:
                    break  # The row may go on in the next chunk.
                failure = _document_failure(error, text, start, line)
            else:
                row = text[start:position].encode(errors="surrogateescape")
                records.append((line, _careful_record(row)))
                line += row.count(b"\n")
        text = text[position:]
        yield records
        if failure:
            raise failure
    if in_array:
        raise BrokenFile("unreadable_file", "the JSON array is never closed", line)


def _document_failure(error: ValueError, text: str, start: int, line: int) -> BrokenFile:
    if not isinstance(error, json.JSONDecodeError):
        return BrokenFile("unreadable_file", "not valid JSON: a number is too long", line)
    ran_out = error.msg.startswith("Unterminated") or error.pos - start >= MAX_LINE_BYTES
    if ran_out and len(text) - start > MAX_LINE_BYTES:
        return BrokenFile("line_too_long", "the row is longer than 16 MiB", line)
    line += text.count("\n", start, error.pos)
    return BrokenFile("unreadable_file", f"not valid JSON: {error.msg.removesuffix(' at')}", line)
