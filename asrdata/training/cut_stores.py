"""Cuts by row number, from files or from CutSets, built only when they are asked for."""

import contextlib
import functools
import itertools
import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.cut import Cut
from lhotse.cut.set import deserialize_cut

from asrdata.audio.headers import read_info
from asrdata.config.datasets import Dataset, Mix
from asrdata.config.fields import check_number
from asrdata.config.reading import ReadOptions
from asrdata.data.audio_paths import relocate_features
from asrdata.data.cache import Cache
from asrdata.data.clips import ReadInfo
from asrdata.data.cut_fields import has_stored_features
from asrdata.data.formats.cuts import make_stated_cut, make_trusted_cut
from asrdata.data.ids import join_ids
from asrdata.data.lhotse_objects import to_object
from asrdata.data.prefetching import prefetch_headers
from asrdata.data.shar_arrays import read_arrays_by_offset
from asrdata.data.sources import Corpus, data_from_arguments, is_hf_dataset, open_corpus
from asrdata.data.table import Table, read_table
from asrdata.data.table.columns import ColumnBuilder, Integers, ScannedBlock
from asrdata.data.table.decoders import DecodedRows
from asrdata.data.table.fetching import ReadRows, read_marked_lines
from asrdata.data.table.row_text import TextCopy, find_line_ends, measure_text
from asrdata.data.table.scanning import Scanner
from asrdata.data.tokenizers import load_tokenizer
from asrdata.data.utterance import Row, Source, Utterance
from asrdata.errors import AsrDataError, AsrDataWarning, RowError, UsageError
from asrdata.live.cut_sets import copy_cuts, open_cut_sets, read_to_the_end
from asrdata.live.encoding import CutEncoder
from asrdata.live.stages import list_read_files
from asrdata.live.tokens import list_transcripts
from asrdata.runtime.parallel import split_into_blocks
from asrdata.sampling.epoch import RowNumbers, make_bounds
from asrdata.training.cutsets import describe_unloadable, read_tars_by_offset

_BLOCK_CUTS = 1024
_AUDIO_IS_GONE = ("missing_audio", "missing_member")
_CUT_KEY = "cut"  # The row of an utterance from a CutSet holds the cut itself.


class CutStore:
    """Makes Lhotse's cuts of the rows of a table."""

    def __init__(
        self, table: Table, *, trust_manifest: bool = False, holds_cuts: bool = False
    ) -> None:
        self.table = table
        self._trust_manifest, self._holds_cuts = trust_manifest, holds_cuts
        self._has_warned = False

    def fetch_cuts(self, rows: RowNumbers) -> list[Cut]:
        utterances = self.table.fetch_utterances(rows)
        if self._holds_cuts:
            return [utterance.row[_CUT_KEY] for utterance in utterances]
        read_header = functools.cache(read_info)
        cuts = []
        for utterance in utterances if self._trust_manifest else prefetch_headers(utterances):
            try:
                cuts.append(self._make_cut(utterance, read_header))
            except RowError as error:
                raise utterance.error(error) from error
        return cuts

    def read_as_files(self) -> Table:
        """Give a table of the same rows whose sources are files, as the diagnostics need it."""
        if not self._holds_cuts:
            return self.table
        corpus = self.table.corpus
        bounds = itertools.pairwise(make_bounds(self.table.dataset_rows).tolist())
        files = []
        for source, (start, stop) in zip(corpus, bounds, strict=True):
            blocks = self.table.fetch_blocks(np.arange(start, stop))
            cuts = (utterance.row[_CUT_KEY] for block in blocks for utterance in block)
            files.append((copy_cuts(cuts, CutEncoder(None), corpus.options, source.path),))
        copied = replace(corpus, files=tuple(files), cache=None)
        return read_table(copied, jobs=1, lists_characters=corpus.options.tokenizer == "chars")

    def _make_cut(self, utterance: Utterance, read_header: ReadInfo) -> Cut:
        if utterance.is_cut:  # It describes its own audio.
            fields, doubt = _locate_cut(utterance)
        elif self._trust_manifest:
            fields, doubt = make_trusted_cut(utterance), None
        else:
            fields, doubt = make_stated_cut(utterance, read_header)
        cut = read_tars_by_offset(to_object(fields))
        if doubt and not self._has_warned:
            self._has_warned = True
            warnings.warn(describe_unloadable(utterance, doubt), AsrDataWarning, stacklevel=4)
        return cut


def _locate_cut(utterance: Utterance) -> tuple[Row, RowError | None]:
    """Find a cut's audio and stored features, either of which will do. Also returns any caveat."""
    try:
        cut = make_trusted_cut(utterance)
        has_audio = "recording" in cut
    except RowError as error:
        if error.kind not in _AUDIO_IS_GONE or not has_stored_features(utterance.row):
            raise
        cut, has_audio = {**relocate_features(utterance), "id": utterance.id}, False
    if (cut.get("features") or {}).get("storage_type") != "shar":
        return cut, None
    caveat = RowError("bad_features", "the cut's features are in no tar of its Shar folder")
    if not has_audio:
        raise caveat
    return cut, caveat


def open_store(
    given: Any,
    weights: Sequence[float] | None,
    options: ReadOptions,
    cache: Cache | None,
    trust_manifest: bool,
) -> CutStore:
    """Read a source or a CutSet, or a list of either kind, into a table."""
    parts = list(given) if isinstance(given, list | tuple) else [given]
    are_cut_sets = {isinstance(part, CutSet) for part in parts}
    if len(are_cut_sets) != 1:
        raise UsageError("Give paths or CutSets, not both or none. read_cuts(path) is a CutSet.")
    if weights is not None and len(weights) != len(parts):
        raise UsageError(f"There are {len(weights)} weights for {len(parts)} sources.")
    for weight in weights or ():
        check_number("Each weight", weight)
    if True in are_cut_sets:
        files = tuple((Source(f"CutSet {number}", options),) for number in range(len(parts)))
        datasets = (Dataset(patterns=(), listed_in=tuple(list_read_files(part))) for part in parts)
        data = Mix(tuple(datasets), tuple(weights or [None] * len(parts)))
        corpus = Corpus(data, files, options, cache)
        reader = _CutSetRows(parts, corpus)
        table = Table(corpus, reader.columns, reader)
        if not len(table):
            table.copy_ledger().close(0, 0.0)
        return CutStore(table, holds_cuts=True)
    table = read_table(_open_sources(parts, weights, options, cache), random_access=True)
    store = CutStore(table, trust_manifest=trust_manifest)
    if any(source.format.keeps_audio_in_shards for source in table.corpus):
        store.fetch_cuts(np.zeros(1, np.int32))  # A field whose tars are missing shows now.
    return store


def _open_sources(
    parts: list[Any], weights: Sequence[float] | None, options: ReadOptions, cache: Cache | None
) -> Corpus:
    """Open paths and Hugging Face's datasets, as a blend if they have weights."""
    if not any(map(is_hf_dataset, parts)):
        if not weights:
            return open_corpus(data_from_arguments(parts), options, cache)
        blend = Mix(tuple(map(data_from_arguments, parts)), tuple(weights))
        return open_corpus(blend, options, cache)
    if not weights:
        return open_cut_sets(parts, options, cache)
    corpora = [open_cut_sets(part, options, cache) for part in parts]
    blend = Mix(tuple(corpus.data for corpus in corpora), tuple(weights))
    return Corpus(blend, tuple(corpus.files[0] for corpus in corpora), options)


class _CutSetRows:
    """Reads the rows of CutSets. An eager one is indexed, and a lazy one is copied in one pass."""

    def __init__(self, cut_sets: Sequence[CutSet], corpus: Corpus) -> None:
        self._sources = list(corpus)
        self._eager_sets = [None if cuts.is_lazy else cuts for cuts in cut_sets]
        builder = ColumnBuilder(corpus.names)
        text = _scan_cut_sets(cut_sets, Scanner(load_tokenizer(corpus.options.tokenizer)), builder)
        folder = corpus.cache.folder if corpus.cache and corpus.cache.is_chosen else None
        self._copy: TextCopy | None = None
        if any(cuts.is_lazy for cuts in cut_sets):
            self._copy = TextCopy.write_temporary(text, folder)
        else:
            for _ in text:
                pass
        self.columns = builder.finish(renames_repeats=False)

    @contextlib.contextmanager
    def open_source(self, number: int) -> Iterator[ReadRows]:
        def read_rows(positions: Integers, lines: Integers) -> list[Utterance]:
            eager = self._eager_sets[number]
            if eager is None:
                cuts = self._read_copy(positions)
            else:
                cuts = [eager[line - 1] for line in lines.tolist()]
            source = self._sources[number]
            return [
                Utterance(
                    cut.id,
                    (),
                    None,
                    cut.duration,
                    _join_text(cut),
                    {_CUT_KEY: cut},
                    source,
                    line,
                    True,
                )
                for cut, line in zip(cuts, lines.tolist(), strict=True)
            ]

        yield read_rows

    def _read_copy(self, positions: Integers) -> list[Cut]:
        if not (self._copy and self._copy.is_unchanged()):
            raise AsrDataError(
                "The temporary copy of a lazy CutSet is gone or has changed. Make the sampler "
                "again, or give it the path of the cuts."
            )
        lines = read_marked_lines(self.columns, self._copy.fileno(), 0, positions)
        cuts = [read_tars_by_offset(deserialize_cut(json.loads(line))) for line in lines]
        for cut in cuts:
            read_arrays_by_offset(cut)
        return cuts


def _scan_cut_sets(
    cut_sets: Sequence[CutSet], scanner: Scanner, builder: ColumnBuilder
) -> Iterator[bytes]:
    """Add all cuts to the builder, and yield the text of those that are lazy."""
    for number, cut_set in enumerate(cut_sets):
        builder.add(ScannedBlock(number))
        first_line, encoder = 1, CutEncoder(cut_set)
        for cuts in split_into_blocks(read_to_the_end(cut_set), _BLOCK_CUTS):
            decoded = DecodedRows(
                ids=join_ids([cut.id for cut in cuts]),
                seconds=np.array([cut.duration for cut in cuts], np.float64),
                texts=list(map(_join_text, cuts)),
            )
            decoded.transcripts = list_transcripts(cuts, decoded.texts, scanner.tokenizer)
            rows = scanner.make_columns(decoded)
            rows.lines = np.arange(first_line, first_line + len(cuts))
            first_line += len(cuts)
            block = ScannedBlock(number, rows=rows, rows_read=len(cuts))
            if cut_set.is_lazy:
                text = b"\n".join([_encode_cut(cut, encoder) for cut in cuts])
                block.text = measure_text(text, find_line_ends(text), is_in_file=False)
                yield text + b"\n"
            builder.add(block)


def _encode_cut(cut: Cut, encoder: CutEncoder) -> bytes:
    line = encoder.encode(cut)
    if encoder.lost:
        raise UsageError(
            f"The cut {cut.id} holds {encoder.lost}, which cannot be copied to a file. Give the "
            "path of its Shar folder or manifest instead, or cuts.to_eager()."
        )
    return line


def _join_text(cut: Cut) -> str:
    return " ".join(span.text for span in cut.supervisions if span.text is not None)
