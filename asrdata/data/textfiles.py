"""Text files as people save them, as a stream of UTF-8."""

import codecs
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from isal import igzip, igzip_lib

from asrdata.errors import UsageError
from asrdata.limits import LIMITS, check_limit

MAX_LINE_BYTES = int(LIMITS["the size of a row"].largest)
_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 14

OnHabit = Callable[[str], None]


class BrokenFile(Exception):
    """Nothing can be read beyond this point."""

    def __init__(self, kind: str, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.kind, self.line = kind, line


def utf8_chunks(
    path: str, on_habit: OnHabit = lambda _: None, size: int = _CHUNK_BYTES
) -> Iterator[bytes]:
    """The content, unpacked, without a BOM and with LF or CRLF line ends."""
    try:
        with contextlib.ExitStack() as stack:
            stream: Any = stack.enter_context(_open(path))
            if stream.peek(2)[:2] == b"\x1f\x8b":
                on_habit("gzip")
                stream = stack.enter_context(igzip.IGzipFile(fileobj=stream))  # type: ignore[no-untyped-call]
            chunk = stream.read(size)
            decoder = None
            if encoding := _wide_encoding(chunk):
                on_habit("UTF-16")
                decoder = codecs.getincrementaldecoder(encoding)()
            elif chunk.startswith(codecs.BOM_UTF8):
                on_habit("a byte-order mark")
                chunk = chunk[3:]
            if old_mac := b"\n" not in chunk and b"\r" in chunk:
                on_habit("CR line ends")
            while chunk:
                chunk = decoder.decode(chunk).encode() if decoder else chunk
                yield chunk.replace(b"\r", b"\n") if old_mac else chunk
                chunk = stream.read(size)
            if decoder:
                decoder.decode(b"", final=True)
    except UnicodeError as error:
        raise BrokenFile("unreadable_file", f"the UTF-16 is broken ({error})") from error
    except (EOFError, OSError, igzip_lib.IsalError) as error:  # type: ignore[misc]
        raise BrokenFile(
            "unreadable_file", f"the file is cut short or damaged ({error})"
        ) from error


def line_blocks(chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Runs of whole lines without the last line break, each with the number of its first line."""
    line, pending = 1, b""
    try:
        for chunk in chunks:
            if len(pending) + len(chunk.partition(b"\n")[0]) > MAX_LINE_BYTES:
                raise BrokenFile("line_too_long", "the line is longer than 16 MiB")
            block, newline, pending = (pending + chunk).rpartition(b"\n")
            if newline:
                yield line, block
                line += block.count(b"\n") + 1
    except BrokenFile as error:
        error.line = line
        raise
    if pending:
        yield line, pending


def first_text(path: str) -> str:
    """The start of a file, to tell its format. Damage is left for the real reader to report."""
    with contextlib.suppress(BrokenFile):
        for chunk in utf8_chunks(path, size=_HEAD_BYTES):
            return chunk.decode(errors="replace")
    return ""


def read_text(path: str, limit: str | None = None) -> str:
    """A small file, whole. Raises `UnicodeDecodeError` for a legacy code page.

    With `limit`, reading stops with an error beyond `LIMITS[limit]` bytes.
    """
    blocks, size = [], 0
    for _, block in line_blocks(utf8_chunks(path)):
        blocks.append(block)
        size += len(block)
        if limit:
            check_limit(limit, size, f"{path}: the size in bytes")
    return b"\n".join(blocks).decode()


def _open(path: str) -> Any:
    try:
        return open(path, "rb")
    except OSError as error:
        raise UsageError(f"Cannot open {path}: {error.strerror}.") from error


def _wide_encoding(head: bytes) -> str | None:
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a BOM, ASCII characters give UTF-16 away: every other byte is zero.
    zeros = [byte == 0 for byte in head[:4]]
    if zeros == [False, True, False, True]:
        return "utf-16-le"
    return "utf-16-be" if zeros == [True, False, True, False] else None
