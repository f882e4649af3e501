"""A corpus as columns, with one entry for each readable row, before the duration filters."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray

from asrdata.data.cut_trimming import describe_untrimmed_cut, is_untrimmed
from asrdata.data.ids import (
    IdRegistry,
    PackedIds,
    add_suffix,
    derived_id,
    end_ids_with_zeros,
    pick_ids,
    unpack_ids,
)
from asrdata.data.ledger import LISTED, Ledger, Problem
from asrdata.data.reading import Block
from asrdata.data.row_fields import get_stated_id
from asrdata.data.sources import Corpus
from asrdata.data.table import quirks
from asrdata.data.table.attributes import find_attributes
from asrdata.data.table.careful_rows import collect_columns
from asrdata.data.table.columns import AltTexts, Columns, Integers
from asrdata.data.table.contents import Contents, ContentsBuilder, Gatherer
from asrdata.data.table.fetching import RowReader
from asrdata.data.table.labels import Labels
from asrdata.data.utterance import Utterance

AnyRows = NDArray[np.integer[Any]]

_BLOCK_ROWS = 2048  # how many utterances `fetch_blocks` makes at a time


@dataclass(frozen=True)
class Origin:
    """Where a row came from."""

    id: str
    source: str
    line: int


class Table:
    """The lengths of all rows, and the way back from a row's number to all that it states."""

    def __init__(self, corpus: Corpus, columns: Columns, reader: RowReader) -> None:
        self.corpus = corpus
        self._summary, self._arrays, self._reader = columns.summary, columns.arrays, reader
        self._paths = corpus.names
        self.source_rows = tuple(source.rows for source in columns.summary.sources)
        self._first_rows = np.cumsum([0, *self.source_rows])  # of each source, and the total
        dataset_bounds = np.cumsum([0, *map(len, corpus.files)])
        # How many rows each dataset has.
        self.dataset_rows: tuple[int, ...] = tuple(
            np.diff(self._first_rows[dataset_bounds]).tolist()
        )
        # How many lines, with those of the rows that are left out. NeMo weights manifests by that.
        lines = np.cumsum([0, *(source.line_count for source in columns.summary.sources)])
        self.dataset_lines: tuple[int, ...] = tuple(np.diff(lines[dataset_bounds]).tolist())
        # The kinds of row that NeMo's Lhotse loader, and its classic one, treat otherwise than we.
        found = set(columns.summary.nemo_quirks)
        self.nemo_quirks = quirks.OF_LHOTSE_LOADER & found
        self.classic_quirks = quirks.OF_CLASSIC_LOADER & found
        self.characters = columns.summary.characters  # of all texts, if they were asked for

    def __len__(self) -> int:
        return len(self.seconds)

    @property
    def seconds(self) -> NDArray[np.float64]:
        return self._arrays["seconds"]

    @property
    def tokens(self) -> NDArray[np.int32]:
        return self._arrays["tokens"]

    @property
    def supervised_seconds(self) -> NDArray[np.float64]:
        """This is the very array `seconds` if one supervision spans every row."""
        stored = self._arrays["supervised_seconds"]
        return stored if len(stored) else self.seconds

    @property
    def supervisions(self) -> NDArray[np.int32]:
        return self._find_column("supervisions", default=1)

    @property
    def shards(self) -> NDArray[np.int32]:
        """Rows of one file, or of one tar, share a number."""
        return self._find_column("shards", default=0)

    @property
    def statuses(self) -> Labels:
        """The `validation_status` of the rows that NeMo's filter looks at."""
        return self._find_labels("statuses", self._summary.statuses, len(self))

    @property
    def cer(self) -> NDArray[np.float64]:
        """What a cut's first supervision states, and otherwise NaN. NeMo looks nowhere else."""
        return self._find_scores("cer")

    @property
    def speaker_similarity(self) -> NDArray[np.float64]:
        """The `context_speaker_similarity`, likewise."""
        return self._find_scores("context_speaker_similarity")

    @property
    def alt_texts(self) -> AltTexts:
        rows = self._arrays["alt_rows"]
        statuses = self._find_labels("alt_statuses", self._summary.statuses, len(rows))
        return AltTexts(rows, self._arrays["alt_tokens"], statuses)

    @property
    def source_slices(self) -> list[slice]:
        """The rows of each source."""
        return [slice(*pair) for pair in itertools.pairwise(self._first_rows.tolist())]

    def find_lines(self, rows: AnyRows) -> Integers:
        """Give each row's line in its source."""
        return self._look_up("line", rows)

    def find_groups(self, by: str) -> Labels:
        """Give the value of a tag or field for each row, and after those for each alt_text.

        Unless it is the corpus's `group_by`, the rows are read again.
        """
        if by != self._summary.group_by:
            groups, alt_groups = [], []
            for block in self.fetch_blocks():
                decoded = collect_columns(block, block[0].source, by)
                groups += decoded.groups or []
                alt_groups += decoded.alt_groups or []
            return Labels.collect(groups + alt_groups)
        of_rows = self._find_labels("groups", self._summary.groups, len(self))
        if not len(self.alt_texts):
            return of_rows
        of_alt_texts = self._find_labels("alt_groups", self._summary.groups, len(self.alt_texts))
        return Labels(of_rows.names, np.append(of_rows.codes, of_alt_texts.codes))

    def find_contents(self) -> Contents:
        """Give the sums that describe the rows which pass the limits on seconds and tokens.

        Unless the corpus asked for them, with `describes`, the rows are read again. Only
        "words" gives the vocabulary.
        """
        counts_words = self.corpus.describes == "words"
        if self.corpus.describes != "nothing" and len(self._arrays["contents"]):
            contents = msgspec.msgpack.decode(self._arrays["contents"].data, type=Contents)
            # The cache may have had a fuller table, which must not change the result.
            return contents if counts_words else replace(contents, words=None)
        gatherer, builder = Gatherer(self.corpus.described_options, counts_words), ContentsBuilder()
        first_row = 0
        for block in self.fetch_blocks():
            rows = slice(first_row, first_row + len(block))
            texts = [utterance.text or "" for utterance in block]
            attributes = find_attributes(block, block[0].source)
            sums = gatherer.gather(texts, attributes, self.seconds[rows], self.tokens[rows])
            builder.add(sums, first_row)
            first_row = rows.stop
        return builder.finish()

    def find_origins(self, rows: AnyRows) -> list[Origin]:
        """Give the id, source and line of each row, without opening any source."""
        first_rows = self._arrays["block_rows"]
        blocks = first_rows.searchsorted(rows, "right") - 1
        ids = np.empty(len(rows), object)
        for block in np.unique(blocks).tolist():
            is_inside = blocks == block
            ids[is_inside] = pick_ids(self._get_ids(block), rows[is_inside] - first_rows[block])
        suffixes = self._find_column("suffixes", default=0)[rows].tolist()
        paths = [
            self._paths[n] for n in (self._first_rows.searchsorted(rows, "right") - 1).tolist()
        ]
        lines = self._look_up("line", rows).tolist()
        return list(map(Origin, map(add_suffix, ids, suffixes), paths, lines))

    def fetch_utterances(self, rows: AnyRows) -> list[Utterance]:
        """Read these rows again. They may come in any order, and repeat."""
        wanted, order = np.unique(rows, return_inverse=True)
        found = [utterance for block in self.fetch_blocks(wanted) for utterance in block]
        return [found[index] for index in order.tolist()]

    def fetch_blocks(self, rows: AnyRows | None = None) -> Iterator[Block]:
        """Stream the utterances of these ascending rows, or of all rows, in order and by blocks.

        No block is empty or spans sources.
        """
        bounds = self._first_rows
        if rows is not None and len(rows):
            # In the type of the rows, or NumPy would convert all of them for the search.
            bounds = rows.searchsorted(bounds.astype(rows.dtype))
        elif rows is not None:
            return
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            first, last = bounds[number : number + 2].tolist()
            with self._reader.open_source(number) as read_rows:
                for start in range(first, last, _BLOCK_ROWS):
                    stop = min(start + _BLOCK_ROWS, last)
                    part = np.arange(start, stop) if rows is None else rows[start:stop]
                    block = read_rows(self._look_up("position", part), self._look_up("line", part))
                    yield self._complete_block(block, part)

    def encode_ids(self) -> Iterator[bytes]:
        """Give all ids in order, each in UTF-8 and followed by a zero byte, to take a digest of."""
        suffixes = self._find_column("suffixes", default=0)
        for block, (start, stop) in enumerate(itertools.pairwise(self._arrays["block_rows"])):
            if suffixes[start:stop].any():
                stated = unpack_ids(self._get_ids(block))
                ids = map(add_suffix, stated, suffixes[start:stop].tolist())
                yield "\0".join([*ids, ""]).encode()
            else:
                yield end_ids_with_zeros(self._get_ids(block))

    def encode_first_released_ids(self) -> Iterator[bytes]:
        """Give the ids as `encode_ids` did when a stem still took in the query of a URL.

        States that were saved then have a digest of these. All rows are read again.
        """
        registry, first = IdRegistry(), 0
        for block in self.fetch_blocks():
            rows = np.arange(first, first + len(block))
            first += len(block)
            suffixes = self._find_column("suffixes", default=0)[rows].tolist()
            ids = registry.claim(list(map(_name_as_first_released, block, suffixes)))
            yield "\0".join([*ids, ""]).encode()

    def copy_ledger(self) -> Ledger:
        """Copy the account of what reading left out, so that filters can add to it."""
        ledger = Ledger(skip_bad=self.corpus.options.skip_bad)
        ledger.rows = self._summary.rows_read
        ledger.sources = dict.fromkeys(self._summary.paths)
        ledger.traits = dict.fromkeys(self._summary.traits)
        ledger.absorb(self._summary.entries)
        self._note_untrimmed_cuts(ledger)
        return ledger

    def _note_untrimmed_cuts(self, ledger: Ledger) -> None:
        if self.supervised_seconds is self.seconds:
            return
        seconds, supervisions = self.seconds, self.supervisions
        rows = np.flatnonzero(is_untrimmed(seconds, supervisions, self.supervised_seconds))
        listed, unlisted = rows[:LISTED], rows[LISTED:]
        for row, origin in zip(listed, self.find_origins(listed), strict=True):
            length = float(seconds[row])
            message = describe_untrimmed_cut(length, int(supervisions[row]))
            ledger.add(Problem("untrimmed_cut", origin.source, origin.line, message, length))
        ledger.add_unlisted("untrimmed_cut", len(unlisted), float(seconds[unlisted].sum()))

    def _complete_block(self, block: Block, rows: AnyRows) -> Block:
        """Add what a row does not state by itself: a duration from its audio, and a unique id."""
        suffixes = self._find_column("suffixes", default=0)[rows].tolist()
        for index, utterance in enumerate(block):
            if not (utterance.duration or utterance.is_cut):
                seconds = float(self.seconds[rows[index]])
                name = get_stated_id(utterance.row) or derived_id(
                    utterance.audio[0], utterance.offset, seconds
                )
                block[index] = utterance = replace(utterance, id=name, duration=seconds)
            if suffixes[index]:
                block[index] = replace(utterance, id=add_suffix(utterance.id, suffixes[index]))
        return block

    def _find_column(self, name: str, default: int) -> NDArray[np.int32]:
        stored = self._arrays[name]
        return stored if len(stored) else np.broadcast_to(np.int32(default), len(self))

    def _find_scores(self, name: str) -> NDArray[np.float64]:
        stored = self._arrays[name]
        return stored if len(stored) else np.broadcast_to(np.nan, len(self))

    def _find_labels(self, name: str, names: list[str | None], count: int) -> Labels:
        stored = self._arrays[name]
        return Labels(tuple(names), stored if len(stored) else np.broadcast_to(np.int32(0), count))

    def _look_up(self, name: str, rows: AnyRows) -> Integers:
        """Give the position or the line of each row."""
        runs = self._arrays[f"{name}_rows"].searchsorted(rows, "right") - 1
        values: Integers = rows + self._arrays[f"{name}_offsets"][runs]
        return values

    def _get_ids(self, block: int) -> PackedIds:
        start, stop = self._arrays["id_bounds"][block : block + 2]
        return self._arrays["ids"][start:stop].data


def _name_as_first_released(utterance: Utterance, suffix: int) -> str:
    """Give a row's id before it is made unique, with a stem that may come from a URL's query."""
    path = utterance.audio[0] if utterance.audio else ""
    if "?" in path and not get_stated_id(utterance.row):
        # Behind a slash, the URL is taken for a plain path.
        return derived_id(f"/{path}", utterance.offset, utterance.duration)
    return utterance.id.removesuffix(add_suffix("", suffix))
