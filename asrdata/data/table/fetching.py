"""From the positions of rows back to their utterances."""

import contextlib
import functools
import itertools
import multiprocessing
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Protocol

from isal import isal_zlib

from asrdata.data.cache import Cache
from asrdata.data.formats.json_lines import decode_line
from asrdata.data.reading import parse_row
from asrdata.data.table.columns import Columns, Integers, fold_checksum
from asrdata.data.table.row_text import TextCopy, read_text_blocks
from asrdata.data.utterance import Source, Utterance, locate_source
from asrdata.errors import AsrDataError, RowError
from asrdata.runtime import storage
from asrdata.runtime.remote.urls import holds_credentials
from asrdata.runtime.textfiles import BrokenFile

Stamp = tuple[int, int]  # a file's size and time of modification


class _HoldsCredentials(Exception):
    """A row has a signed URL or a password, which the cache must not keep."""


class RowReader(Protocol):
    """Reads rows of one source at a time, as they are stated."""

    def open_source(self, number: int) -> contextlib.AbstractContextManager["ReadRows"]:
        """Open a source for reading rows at rising positions."""


class ReadRows(Protocol):
    def __call__(self, positions: Integers, lines: Integers, /) -> list[Utterance]:
        """Read the rows at these positions, which the source has on these lines."""


class FileRows:
    """Reads the rows of files: where they lie, from a copy, or else by streaming up to them."""

    def __init__(
        self, sources: Sequence[Source], stamps: Sequence[Stamp], columns: Columns
    ) -> None:
        self._sources, self._stamps, self._columns = sources, stamps, columns
        self._copy: TextCopy | None = None
        self._needs_copy = False
        summaries = columns.summary.sources
        self._first_positions = _add_up([summary.line_count for summary in summaries])
        self._first_bytes = _add_up([summary.text_bytes for summary in summaries])
        self._starts_in_copy = _add_up(
            [0 if summary.checksum is None else summary.text_bytes for summary in summaries]
        )

    def copy_text(self, cache: Cache | None, made_from: object) -> None:
        """Copy the text of the sources in which one cannot seek, so that any row comes at once."""
        if size_bytes := self._starts_in_copy[-1]:
            texts = [(text.text_bytes, text.checksum) for text in self._columns.summary.sources]
            entry = cache.name_entry("rows", (made_from, texts)) if cache else None
            read_text = self._read_text_to_cache if entry else self._read_text_to_copy
            try:
                self._copy = TextCopy.write(read_text, size_bytes, entry)
            except _HoldsCredentials:
                self._copy = TextCopy.write_temporary(self._read_text_to_copy())
            self._needs_copy = True

    @contextlib.contextmanager
    def open_source(self, number: int) -> Iterator[ReadRows]:
        source = self._sources[number]
        with contextlib.ExitStack() as stack:
            if self._columns.summary.sources[number].checksum is None:
                self._check_unchanged(number)
                # Only a local file is ever read in place.
                file = stack.enter_context(storage.open_unbuffered(locate_source(source)))
                read_lines = self._seek_in(file.fileno(), number, 0)
            elif self._needs_copy:
                read_lines = self._seek_in(self._open_copy(), number, self._starts_in_copy[number])
            else:
                blocks = stack.enter_context(contextlib.closing(self._read_text(number)))
                read_lines = _LineStream(blocks, self._first_positions[number])

            def read_rows(positions: Integers, lines: Integers) -> list[Utterance]:
                try:
                    texts = zip(read_lines(positions), lines.tolist(), strict=True)
                    return [parse_row(decode_line(text), source, line) for text, line in texts]
                except (RowError, IndexError) as error:
                    raise _describe_change(source, error) from error

            yield read_rows

    def _seek_in(
        self, descriptor: int, number: int, start: int
    ) -> Callable[[Integers], list[bytes]]:
        shift = start - self._first_bytes[number]
        return functools.partial(read_marked_lines, self._columns, descriptor, shift)

    def _open_copy(self) -> int:
        if not (self._copy and self._copy.is_unchanged()):
            self._copy = TextCopy.write_temporary(self._read_text_to_copy())
            if multiprocessing.parent_process():  # A loader's worker ends without cleaning up.
                os.unlink(self._copy.path)
        return self._copy.fileno()

    def _read_text_to_cache(self) -> Iterator[bytes]:
        for text in self._read_text_to_copy():
            if holds_credentials(text):
                raise _HoldsCredentials
            yield text

    def _read_text_to_copy(self) -> Iterator[bytes]:
        for number, summary in enumerate(self._columns.summary.sources):
            if summary.checksum is None:
                continue
            checksum = None
            for text in self._read_text(number):
                checksum = fold_checksum(checksum, isal_zlib.crc32(text))
                yield text + b"\n"
            if checksum != summary.checksum:
                raise _describe_change(self._sources[number])

    def _read_text(self, number: int) -> Generator[bytes, None, None]:
        source = self._sources[number]
        self._check_unchanged(number)
        try:
            yield from read_text_blocks(source)
        except BrokenFile as error:
            raise _describe_change(source, error) from error

    def _check_unchanged(self, number: int) -> None:
        try:
            fingerprint = storage.take_fingerprint(locate_source(self._sources[number]))
        except OSError as error:
            raise _describe_change(self._sources[number], error) from error
        if fingerprint.size_and_time != self._stamps[number]:
            raise _describe_change(self._sources[number])


def read_marked_lines(
    columns: Columns, descriptor: int, shift: int, positions: Integers
) -> list[bytes]:
    """Read the lines at these rising positions from a file that has them `shift` bytes later."""
    mark_positions, mark_bytes = columns.arrays["mark_positions"], columns.arrays["mark_bytes"]
    marks = mark_positions.searchsorted(positions, "right") - 1
    wanted = zip(
        (mark_bytes[marks] + shift).tolist(),
        (mark_bytes[marks + 1] + shift).tolist(),
        (positions - mark_positions[marks]).tolist(),
        strict=True,
    )
    found: list[bytes] = []
    lines: list[bytes] = []
    last_start = None
    for start, stop, index in wanted:
        if start != last_start:
            lines, last_start = os.pread(descriptor, stop - start, start).split(b"\n"), start
        found.append(lines[index])
    return found


class _LineStream:
    """Picks lines at rising positions out of a text that can only be read from its start."""

    def __init__(self, blocks: Iterator[bytes], first_position: int) -> None:
        self._blocks = blocks
        self._lines: list[bytes] = []
        self._first_position = first_position  # of those lines

    def __call__(self, positions: Integers) -> list[bytes]:
        found = []
        for position in positions.tolist():
            while position >= self._first_position + len(self._lines):
                self._first_position += len(self._lines)
                text = next(self._blocks, None)
                if text is None:
                    raise IndexError("it has fewer rows")
                self._lines = text.split(b"\n")
            found.append(self._lines[position - self._first_position])
        return found


def _add_up(sizes: list[int]) -> list[int]:
    return [0, *itertools.accumulate(sizes)]


def _describe_change(source: Source, cause: Exception | None = None) -> AsrDataError:
    detail = f" ({cause})" if cause else ""
    return AsrDataError(
        f"{source.path} has changed since it was read{detail}. Start again, and leave the data "
        "as it is meanwhile."
    )
