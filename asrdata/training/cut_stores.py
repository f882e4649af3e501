"""Cuts by row number, from files or from CutSets, built only when they are asked for."""

import functools
import json
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.cut.set import deserialize_cut

from asrdata.audio.headers import read_info
from asrdata.config.datasets import Data, Dataset, Mix
from asrdata.config.fields import check_number
from asrdata.config.reading import ReadOptions
from asrdata.data.formats.cuts import make_stated_cut, make_trusted_cut
from asrdata.data.ledger import Ledger
from asrdata.data.lhotse_objects import to_object
from asrdata.data.reading import Block
from asrdata.data.sources import Corpus, data_from_arguments, open_corpus
from asrdata.data.table import Table
from asrdata.data.table.columns import lengths_of
from asrdata.data.table.row_store import IndexedLines, RowStore
from asrdata.data.table.spools import Spool
from asrdata.data.tokenizers import load_tokenizer
from asrdata.data.utterance import Source, Utterance
from asrdata.errors import AsrDataWarning, RowError, UsageError
from asrdata.runtime.parallel import split_into_blocks
from asrdata.runtime.storage import PathLike
from asrdata.sampling.epoch import RowNumbers
from asrdata.training.cutsets import reading_tars_by_offset, unloadable_warning


@dataclass(frozen=True)
class CutStore:
    table: Table
    cuts: Callable[[RowNumbers], list[Any]]


def open_store(
    given: Any,
    weights: Sequence[float] | None,
    options: ReadOptions,
    ledger: Ledger,
    cache_dir: PathLike | None,
    trust_manifest: bool,
) -> CutStore:
    """`given` is a source or a CutSet, or a list of either kind."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    are_cut_sets = {isinstance(part, CutSet) for part in parts}
    if len(are_cut_sets) != 1:
        raise UsageError("Give paths or CutSets, not both or none. read_cuts(path) is a CutSet.")
    if weights is not None and len(weights) != len(parts):
        raise UsageError(f"There are {len(weights)} weights for {len(parts)} sources.")
    for weight in weights or ():
        check_number("Each weight", weight)
    tokenizer = load_tokenizer(options.tokenizer)
    if True in are_cut_sets:
        sources = [Source(f"CutSet {number}", options) for number in range(len(parts))]
        data = Mix((Dataset(patterns=()),) * len(parts), tuple(weights or [None] * len(parts)))
        corpus = Corpus(data, tuple((source,) for source in sources), options)
        from_sets = _FromCutSets(cache_dir)
        blocks = (
            b for pair in zip(parts, sources, strict=True) for b in from_sets.add(*pair, ledger)
        )
        lengths = lengths_of(blocks, corpus, tokenizer, ledger)
        return CutStore(Table.of(corpus, lengths, ledger, from_sets), from_sets)
    mixed: Data = (
        Mix(tuple(map(data_from_arguments, parts)), tuple(weights))
        if weights
        else data_from_arguments(parts)
    )
    corpus = open_corpus(mixed, options)
    rows = RowStore(corpus, tokenizer, ledger, cache_dir)
    return CutStore(
        Table.of(corpus, rows.lengths, ledger, rows.utterances), _FromFiles(rows, trust_manifest)
    )


class _FromFiles:
    def __init__(self, rows: RowStore, trust_manifest: bool) -> None:
        self._rows, self._trust_manifest, self._warned = rows, trust_manifest, False

    def __call__(self, rows: RowNumbers) -> list[Any]:
        info_of = functools.cache(read_info)
        cuts = []
        for utterance in self._rows.utterances(rows):
            try:
                if self._trust_manifest or utterance.is_cut:  # A cut describes its own audio.
                    cut, doubt = make_trusted_cut(utterance), None
                else:
                    cut, doubt = make_stated_cut(utterance, info_of)
                cuts.append(reading_tars_by_offset(to_object(cut)))
            except RowError as error:
                raise utterance.error(error) from error
            if doubt and not self._warned:
                self._warned = True
                warnings.warn(unloadable_warning(utterance, doubt), AsrDataWarning, stacklevel=3)
        return cuts


class _FromCutSets:
    """An eager CutSet is indexed as it is. A lazy one is iterated once, into a spool."""

    def __init__(self, cache_dir: PathLike | None) -> None:
        self._cache_dir = cache_dir
        self._parts: list[CutSet | IndexedLines] = []
        self._first_rows = [0]

    def add(self, cuts: CutSet, source: Source, ledger: Ledger) -> Iterator[Block]:
        ledger.sources.setdefault(source.path)
        spool = Spool(self._cache_dir) if cuts.is_lazy else None
        if spool:
            spool.extend([])  # An empty CutSet has a file too.
        for shard in split_into_blocks(enumerate(cuts, 1), 1024):
            if spool:
                spool.extend(_encode_cut(cut) for _, cut in shard)
            ledger.rows += len(shard)
            yield [_utterance(cut, source, number) for number, cut in shard]
        self._parts.append(IndexedLines.of(spool) if spool else cuts)
        self._first_rows.append(ledger.rows)

    def __call__(self, rows: RowNumbers) -> list[Any]:
        found: dict[int, Any] = {}
        numbers = np.searchsorted(self._first_rows, rows, "right") - 1
        for number in np.unique(numbers).tolist():
            part, own = self._parts[number], rows[numbers == number]
            positions = own - self._first_rows[number]
            if isinstance(part, IndexedLines):
                loaded = (deserialize_cut(json.loads(line)) for line in part.read(positions))
                cuts = list(map(reading_tars_by_offset, loaded))
            else:
                cuts = [part[position] for position in positions.tolist()]
            found.update(zip(own.tolist(), cuts, strict=True))
        return [found[row] for row in rows.tolist()]


def _encode_cut(cut: Any) -> bytes:
    try:
        return json.dumps(cut.to_dict()).encode() + b"\n"
    except TypeError as error:
        raise UsageError(
            f"The cut {cut.id} holds data in memory, which cannot be spooled ({error}). "
            "Give the path of its Shar folder or manifest instead."
        ) from error


def _utterance(cut: Any, source: Source, number: int) -> Utterance:
    text = " ".join(s.text for s in cut.supervisions if s.text is not None)
    return Utterance(cut.id, (), None, float(cut.duration), text, {}, source, number)
