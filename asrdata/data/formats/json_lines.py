"""JSON rows with their line numbers: from JSON lines, arrays and pretty-printed objects."""

import codecs
import contextlib
import dataclasses
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec
import numpy as np

from asrdata.data.formats.interface import (
    BadRecord,
    Format,
    Records,
    record_traits,
    starts_with_features,
)
from asrdata.data.ledger import Ledger
from asrdata.data.utterance import Row, Source, locate_source
from asrdata.errors import AsrDataError, Notice, RowError
from asrdata.limits import LIMITS
from asrdata.runtime import storage
from asrdata.runtime.textfiles import (
    MAX_LINE_BYTES,
    BrokenFile,
    OnTrait,
    Text,
    describe_bad_byte,
    open_text,
    read_chunks,
    split_line_blocks,
)

if TYPE_CHECKING:
    from asrdata.data.convert import Conversion


MAX_DEPTH = int(LIMITS["the depth of a row"].largest)

_decode = msgspec.json.Decoder().decode
# Python writes NaN and Infinity, which strict JSON lacks. As `Raw`, they are written back as such.
_lenient = json.JSONDecoder(parse_constant=lambda name: msgspec.Raw(name.encode()), strict=False)
_STRING = re.compile(rb'"[^"\\]*(?:\\.[^"\\]*)*"?')
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")
_STARTS_ARRAY = re.compile(rb"\s*\[\s*[{\]]")
_STARTS_PRETTY = re.compile(rb'\s*\{[ \t\r]*\n\s*"')
_TOO_DEEP = f"the row is nested more than {MAX_DEPTH} deep"

_encoder = msgspec.json.Encoder()
# The thread that writes waits for Python's lock several times in each call, so it gets large ones.
_BATCH_BYTES = 4 << 20

# Unlike gzip and Lhotse, we put neither a name nor a time in the header.
_OUR_GZIP_HEADER = b"\x1f\x8b\x08\x00\x00\x00\x00\x00"

_POINTS_INTO_TARS = Notice(
    "points_into_tars",
    "The output points at shard.tar/member. Plain Lhotse loads that, but scans the tar for "
    "every cut, and NeMo's classic loader cannot: --to shar is the form to train from.",
)


class JsonManifest(Format):
    """What the formats share whose source is one file of JSON. It may mix NeMo's rows and cuts."""

    is_json_manifest = True
    has_self_contained_rows = True

    def read_blocks(self, source: Source, ledger: Ledger) -> Iterator[Records]:
        return read_json_source(source, ledger)

    def find_feature_source(self, source: Source) -> str | None:
        return source.path if starts_with_features(source) else None

    @contextlib.contextmanager
    def open_json_lines(self, source: Source) -> Iterator[Text | None]:
        if source.options.trim_to_supervisions:  # A line may then hold many rows.
            yield None
            return
        with open_text(locate_source(source)) as text:
            head = next(text.chunks, b"")
            chunks = itertools.chain([head], text.chunks)
            yield None if _is_document(head) else dataclasses.replace(text, chunks=chunks)


def starts_like_json(head: str) -> bool:
    return head.startswith(("{", "["))


def write_manifest(conversion: "Conversion", blocks: Iterable[bytes]) -> None:
    """Write lines that point at the audio where it lies, as the one file of a conversion."""
    conversion.outputs.claim_file(conversion.path)
    with conversion.outputs.open(conversion.path) as stream:
        _write_behind(stream, blocks)
    warn_of_tars(conversion)


def _write_behind(stream: BinaryIO, blocks: Iterable[bytes]) -> None:
    """Write on a second thread, which compresses one batch while this one makes the next."""
    with ThreadPoolExecutor(1) as thread:
        writing = None
        for batch in _join_into_batches(blocks):
            if writing:
                writing.result()
            writing = thread.submit(stream.write, batch)
        if writing:
            writing.result()


def _join_into_batches(blocks: Iterable[bytes]) -> Iterator[bytes]:
    gathered, size = [], 0
    for block in blocks:
        gathered.append(block)
        size += len(block)
        if size >= _BATCH_BYTES:
            yield b"".join(gathered)
            gathered, size = [], 0
    yield b"".join(gathered)


def warn_of_tars(conversion: "Conversion") -> None:
    """Warn if an output that holds no audio of its own points into tars."""
    if conversion.corpus.is_tarred:
        conversion.warnings.append(_POINTS_INTO_TARS)


def encode_line(row: Row) -> bytes:
    """Encode one row as a JSON line."""
    return encode_lines((row,))


def encode_lines(rows: Iterable[object]) -> bytes:
    """Encode rows, or any other values that msgspec takes, as a JSON line each."""
    try:
        return _encoder.encode_lines(rows)
    except UnicodeEncodeError as error:  # Rows are read as UTF-8, so this is the name of a file.
        raise AsrDataError(
            f"A manifest cannot hold the path {error.object!r}, which is not UTF-8. Rename that "
            "file or folder."
        ) from error


def read_our_first_row(path: Path) -> Row:
    """Read the first row of a manifest. It is empty unless we would have written the same bytes.

    NeMo, Lhotse and Python's `json` all put spaces between fields, and we do not.
    """
    our_start = _OUR_GZIP_HEADER if path.suffix == ".gz" else b'{"'
    if not storage.read_start(path).startswith(our_start):
        return {}
    _, lines = next(split_line_blocks(read_chunks(path, chunk_bytes=1 << 14)), (1, b""))
    line = lines.partition(b"\n")[0]
    row = decode_line(line)
    return row if isinstance(row, dict) and _encoder.encode(row) == line else {}


def read_json_source(source: Source, ledger: Ledger) -> Iterator[Records]:
    """Yield the JSON rows of a source's file in blocks. The ledger notes how it was saved."""
    on_trait = record_traits(source, ledger)
    return read_json_records(read_chunks(locate_source(source), on_trait), on_trait)


def read_json_file(path: str) -> Iterator[tuple[int, Any]]:
    """Yield each JSON row of a file after its line, where it does not matter how it was saved."""
    blocks = read_json_records(read_chunks(path), lambda _trait: None)
    return itertools.chain.from_iterable(blocks)


def read_json_records(chunks: Iterator[bytes], on_trait: OnTrait) -> Iterator[Records]:
    """Yield the rows of a JSON text in blocks."""
    head = next(chunks, b"")
    chunks = itertools.chain([head], chunks)
    if _is_document(head):
        on_trait("JSON that is not one object per line")
        yield from _read_document_records(chunks)
        return
    for first_line, block in split_line_blocks(chunks):
        yield decode_lines(first_line, block, on_trait)


def decode_lines(first_line: int, block: bytes, on_trait: OnTrait) -> Records:
    """Decode a block of whole lines. A line that is not valid JSON gives a `BadRecord`."""
    lines = block.split(b"\n")
    if not _has_many_brackets(block):
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            return list(enumerate(map(_decode, lines), first_line))
    # Only blocks with something unusual in them pay for the careful way.
    records = []
    for number, line in enumerate(lines, first_line):
        if line := _trim_line(line):
            records.append((number, _decode_carefully(line)))
        else:
            on_trait("blank lines")
    return records


def decode_line(line: bytes) -> Any:
    """Decode one line. If it is not valid JSON, this gives a `BadRecord`."""
    try:
        return _decode(line)
    except msgspec.DecodeError:
        return _decode_carefully(_trim_line(line))


def _trim_line(line: bytes) -> bytes:
    # Files that were joined with `cat` have a BOM at each seam; DOS ends a file with ^Z.
    return line.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n\f\x1a")


def _has_many_brackets(block: bytes) -> bool:
    """Tell whether any one line opens enough brackets to be nested too deep."""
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


def _decode_carefully(line: bytes) -> Any:
    """Decode a row as leniently as Python's `json` would, or else say what is wrong with it."""

    def reject(kind: str, message: str) -> BadRecord:
        return BadRecord(RowError(kind, message), line.decode(errors="backslashreplace"))

    if _is_too_deep(line):
        return reject("too_deep", _TOO_DEEP)
    try:
        return _decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        pass
    try:
        value = _lenient.decode(line.decode())
        msgspec.json.encode(value)
    except UnicodeDecodeError as error:
        return reject("bad_encoding", describe_bad_byte(error))
    except UnicodeEncodeError:
        return reject("bad_encoding", "a string holds half of a \\u surrogate pair")
    except json.JSONDecodeError as error:
        cause = "more follows the row" if error.msg == "Extra data" else error.msg
        cause = cause[0].lower() + cause[1:].removesuffix(" at")
        return reject("bad_json", f"not valid JSON: {cause} at column {error.colno}")
    except ValueError:
        return reject("bad_json", "not valid JSON: a number is too long")
    return value


def _is_document(head: bytes) -> bool:
    """Tell whether a file starts as an array or an indented object, and not as JSON lines."""
    return bool(_STARTS_ARRAY.match(head)) or _is_pretty(head)


def _is_pretty(head: bytes) -> bool:
    """Tell whether the first JSON value spans several lines."""
    if _STARTS_PRETTY.match(head):
        return True
    text = head[: 1 << 16].decode(errors="replace").lstrip()
    try:
        return "\n" in text[: json.JSONDecoder().raw_decode(text)[1]]
    except (ValueError, RecursionError):
        return False


def _read_document_records(chunks: Iterator[bytes]) -> Iterator[Records]:
    """Read values that may span lines. An error ends the file, as no line marks a new start."""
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
                failure = _describe_document_error(error, text, start, line)
            else:
                row = text[start:position].encode(errors="surrogateescape")
                records.append((line, _decode_carefully(row)))
                line += row.count(b"\n")
        text = text[position:]
        yield records
        if failure:
            raise failure
    if in_array:
        raise BrokenFile("unreadable_file", "the JSON array is never closed", line)


def _describe_document_error(error: ValueError, text: str, start: int, line: int) -> BrokenFile:
    if not isinstance(error, json.JSONDecodeError):
        return BrokenFile("unreadable_file", "not valid JSON: a number is too long", line)
    ran_out = error.msg.startswith("Unterminated") or error.pos - start >= MAX_LINE_BYTES
    if ran_out and len(text) - start > MAX_LINE_BYTES:
        return BrokenFile("line_too_long", "the row is longer than 16 MiB", line)
    line += text.count("\n", start, error.pos)
    return BrokenFile("unreadable_file", f"not valid JSON: {error.msg.removesuffix(' at')}", line)
