"""Turning bytes into text. Every text file, however it was saved, is read through `open_text`."""

import codecs
import contextlib
import gzip
import io
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import BinaryIO, Literal, cast

from asrdata.errors import UsageError
from asrdata.limits import LIMITS, check_limit
from asrdata.runtime import storage
from asrdata.runtime.storage import PathLike

MAX_LINE_BYTES = int(LIMITS["the size of a row"].largest)
CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 14

# Ways of saving a file that we read, and on which other programs may fail.
Trait = Literal[
    "gzip",
    "xz or zstd",
    "UTF-16",
    "a byte-order mark",
    "CR line ends",
    "blank lines",
    "JSON that is not one object per line",
]
OnTrait = Callable[[Trait], None]


class BrokenFile(Exception):
    """A file cannot be read beyond some point. `kind` is the kind of problem to report."""

    def __init__(self, kind: str, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.line = kind, line


@dataclass(frozen=True)
class Text:
    """The content of an open text file."""

    # UTF-8 without a byte-order mark, and with LF or CRLF line ends. Bytes that are not valid
    # UTF-8 are passed on, so that only their own row is lost. A chunk may end inside a line.
    chunks: Iterator[bytes]
    traits: tuple[Trait, ...]
    # Where in the file the first chunk starts, if the chunks are the file's own bytes. It is None
    # if they were unpacked, converted or downloaded, and so cannot be found again by seeking.
    file_offset: int | None


@contextlib.contextmanager
def open_text(source: PathLike | bytes, chunk_bytes: int = CHUNK_BYTES) -> Iterator[Text]:
    """Open a text file in any compression and Unicode encoding, whatever its name.

    `source` is its path, or its content. A file that cannot be opened raises `UsageError`. Damage
    raises `BrokenFile`, here or among the chunks.
    """
    from xopen import xopen  # `--help` starts faster without it.

    with _open_without_name(source) as file, contextlib.ExitStack() as opened:
        with _report_damage():
            stream: BinaryIO = file
            # xopen takes these three letters for bzip2, but a Kaldi key may start with them too.
            if not file.peek(3).startswith(b"BZh"):
                stream = opened.enter_context(xopen(file, "rb", threads=0))
            first = stream.read(chunk_bytes)
        encoding = json.detect_encoding(first)
        is_utf8 = encoding.startswith("utf-8")
        ends_lines_with_cr = b"\n" not in first and b"\r" in first

        traits: list[Trait] = []
        if stream is not file:
            traits.append("gzip" if isinstance(stream, gzip.GzipFile) else "xz or zstd")
        if encoding != "utf-8":
            traits.append("a byte-order mark" if is_utf8 else "UTF-16")
        if ends_lines_with_cr:
            traits.append("CR line ends")

        if is_utf8 and not ends_lines_with_cr:
            content = first.removeprefix(codecs.BOM_UTF8)
            chunks = itertools.chain([content], _read_bytes(stream, chunk_bytes))
            can_seek = stream is file and not storage.is_url(source)
            yield Text(chunks, tuple(traits), len(first) - len(content) if can_seek else None)
        else:
            stream.seek(0)
            errors = "surrogateescape" if is_utf8 else "strict"
            newline = None if ends_lines_with_cr else "\n"
            with io.TextIOWrapper(stream, encoding, errors, newline) as text:
                yield Text(_encode_as_utf8(text, chunk_bytes), tuple(traits), None)


def read_chunks(
    path: PathLike, on_trait: OnTrait = lambda _: None, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[bytes]:
    """Yield the chunks of `open_text`. The file is opened when the first is asked for."""
    with open_text(path, chunk_bytes) as text:
        for trait in text.traits:
            on_trait(trait)
        yield from text.chunks


def split_into_lines(chunks: Iterable[bytes], keeps_last_line: bool = True) -> Iterator[bytes]:
    """Yield for each chunk the whole lines that end in it, without the last line break.

    `keeps_last_line` says whether what follows the last line break of all is a line too.
    """
    pending = b""
    for chunk in chunks:
        first_end, last_end = chunk.find(b"\n"), chunk.rfind(b"\n")
        if len(pending) + (len(chunk) if first_end < 0 else first_end) > MAX_LINE_BYTES:
            raise BrokenFile("line_too_long", "the line is longer than 16 MiB")
        if last_end < 0:
            pending += chunk
        else:
            yield b"".join((pending, memoryview(chunk)[:last_end]))
            pending = chunk[last_end + 1 :]
    if pending and keeps_last_line:
        yield pending


def split_line_blocks(chunks: Iterable[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield each block of `split_into_lines` after the number of its first line."""
    line = 1
    try:
        for block in split_into_lines(chunks):
            yield line, block
            line += block.count(b"\n") + 1
    except BrokenFile as error:
        error.line = line
        raise


def read_head(path: PathLike) -> str:
    """Read the start of a file, to tell its format. Damage is left for its reader to report."""
    try:
        with open_text(path, _HEAD_BYTES) as text:
            head = next(text.chunks, b"")
    except BrokenFile:
        return ""
    if not head and text.traits == ("UTF-16",):
        start = storage.read_start(path, 8)
        if b"\0\0" in start:  # It is binary data, whose zeros only made it look like UTF-16.
            head = start
    return head.decode(errors="replace")


def read_document(path: PathLike, limit: str | None = None) -> bytes:
    """Read a whole file, such as JSON or YAML, as UTF-8. Any failure is a `UsageError`.

    With `limit`, the file may have at most `LIMITS[limit]` bytes, both packed and unpacked.
    """
    subject = f"{path}: the size in bytes"
    content = bytearray()
    with _refuse_damage(path), open_text(path) as text:
        if limit:
            check_limit(limit, storage.take_fingerprint(path).size, subject)
        for chunk in text.chunks:
            content += chunk
            if limit:
                check_limit(limit, len(content), subject)
    return bytes(content)


def convert_to_utf8(content: bytes, name: str) -> bytes:
    """Do as `read_document` does with content that is already in memory, as from a pipe."""
    with _refuse_damage(name), open_text(content) as text:
        return b"".join(text.chunks)


def read_text(path: PathLike, limit: str | None = None) -> str:
    """Read the lines of a small file as one string. A legacy code page is a `UnicodeDecodeError`.

    With `limit`, reading stops with an error beyond `LIMITS[limit]` bytes.
    """
    blocks, size = [], 0
    for _, block in split_line_blocks(read_chunks(path)):
        blocks.append(block)
        size += len(block)
        if limit:
            check_limit(limit, size, f"{path}: the size in bytes")
    return b"\n".join(blocks).decode()


def describe_bad_byte(error: UnicodeDecodeError) -> str:
    """Say which byte is not UTF-8, for a message."""
    byte = error.object[error.start]
    return f"byte 0x{byte:02x} is not UTF-8; the file may be in a legacy code page"


def _open_without_name(source: PathLike | bytes) -> io.BufferedReader:
    """Open a stream that has no name, since xopen would trust an extension over the content."""
    if isinstance(source, bytes):
        return io.BufferedReader(cast(io.RawIOBase, io.BytesIO(source)))
    try:
        raw = storage.open_unbuffered(source)
    except OSError as error:
        raise UsageError(f"Cannot open {source}: {error.strerror}.") from error
    raw.name = ""
    return io.BufferedReader(raw)


def _read_bytes(stream: BinaryIO, chunk_bytes: int) -> Iterator[bytes]:
    with _report_damage():
        while chunk := stream.read(chunk_bytes):
            yield chunk


def _encode_as_utf8(text: io.TextIOBase, chunk_bytes: int) -> Iterator[bytes]:
    """Yield chunks of UTF-8. They are read by lines, so that damage costs no line before it."""
    chunk = bytearray()
    try:
        with _report_damage():
            while line := text.readline(chunk_bytes):
                chunk += line.encode(errors="surrogateescape")
                if len(chunk) >= chunk_bytes:
                    yield bytes(chunk)
                    chunk.clear()
    except BrokenFile:
        yield bytes(chunk)
        raise
    yield bytes(chunk)


@contextlib.contextmanager
def _report_damage() -> Iterator[None]:
    try:
        yield
    except storage.SourceUnavailable:
        raise
    except UnicodeError as error:
        raise BrokenFile("unreadable_file", f"the UTF-16 is broken ({error})") from error
    except Exception as error:  # Each decompressor has an error class of its own.
        message = f"the file is cut short or damaged ({error})"
        raise BrokenFile("unreadable_file", message) from error


@contextlib.contextmanager
def _refuse_damage(name: PathLike) -> Iterator[None]:
    try:
        yield
    except BrokenFile as error:
        raise UsageError(f"{name}: {error}.") from error
