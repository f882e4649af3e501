"""The careful reader: sources in, utterances out, and every problem named in the ledger."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

import numpy as np
from msgspec.structs import replace

from asrdata.audio.headers import read_info
from asrdata.config.reading import ReadOptions
from asrdata.data.clips import ReadInfo, inspect_audio
from asrdata.data.cut_fields import CUT_TYPES
from asrdata.data.cut_trimming import trim_records
from asrdata.data.formats.cuts import parse_cut
from asrdata.data.formats.interface import BadRecord, Records, record_traits
from asrdata.data.formats.json_lines import decode_lines
from asrdata.data.formats.nemo import parse_nemo_row
from asrdata.data.ids import IdRegistry, derived_id
from asrdata.data.ledger import Ledger, Problem, excerpt
from asrdata.data.plain_rows import PlainRows, decode_bare_rows, take_plain_rows
from asrdata.data.prefetching import prefetch_missing_durations
from asrdata.data.row_fields import get_stated_id, is_skipped
from asrdata.data.sources import Corpus
from asrdata.data.tokenizers import Tokenizer, load_tokenizer
from asrdata.data.utterance import Source, Utterance, locate_source
from asrdata.errors import RowError
from asrdata.runtime import storage
from asrdata.runtime.parallel import map_tasks, split_into_blocks
from asrdata.runtime.textfiles import BrokenFile, OnTrait, Text, split_line_blocks

Block = list[Utterance]
OnRename = Callable[[Utterance], None]

_TOKENIZED_BLOCK_ROWS = 4096
_MEASURED_TASK_ROWS = 16
_DECODED_TO_MEASURE = ".mp3"  # Only decoding all of such a file tells its true length.
_USUAL_ROW_BYTES = 250
_SKIPPED = "the row is marked with _skipme, which NeMo's classic loader ignores"


def stream_utterances(
    corpus: Corpus,
    ledger: Ledger,
    *,
    fill_durations: bool = True,
    on_rename: OnRename | None = None,
    jobs: int | None = 1,
) -> Iterator[Block]:
    """Yield the utterances in source order, with unique ids, before the length filters.

    A block never spans files. Audio is opened only for rows that state no duration.
    """
    ids = IdRegistry()
    for source in corpus:
        for records in read_records(source, ledger):
            block = parse_records(records, source, ledger, fill_durations=fill_durations, jobs=jobs)
            _make_ids_unique(block, ids, on_rename)
            block = drop_skipped_rows(block, ledger)
            if block:
                yield block


def parse_records(
    records: Records,
    source: Source,
    ledger: Ledger,
    *,
    fill_durations: bool = True,
    jobs: int | None = 1,
) -> Block:
    """Turn records into utterances. The ledger counts all of them, and takes the bad ones.

    Ids are not yet unique, and rows marked `_skipme` are still there, since they hold an id too.
    `jobs` is the number of threads that may measure audio whose duration is not stated.
    """
    ledger.rows += len(records)
    block = []
    for line, row in records:
        try:
            block.append(parse_row(row, source, line))
        except RowError as error:
            kind, message = error.kind, error.message
            if isinstance(row, dict) and is_skipped(row):
                kind, message = "skipme", _SKIPPED
            written = row.text if isinstance(row, BadRecord) else row
            ledger.add(Problem(kind, source.path, line, message, row=written))
    if fill_durations and not all(map(attrgetter("duration"), block)):
        return _fill_durations(block, ledger, jobs)
    return block


def drop_skipped_rows(block: Block, ledger: Ledger) -> Block:
    """Move the rows that are marked `_skipme` from a block to the ledger."""
    skipped = [utterance for utterance in block if utterance.skipped]
    if not skipped:
        return block
    for utterance in skipped:
        ledger.add(utterance.problem("skipme", _SKIPPED))
    return [utterance for utterance in block if not utterance.skipped]


class LengthFilter:
    """The limits on a row's seconds and tokens. Making one may load a tokenizer, so keep it."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._tokenizer = load_tokenizer(options.tokenizer) if options.max_tokens else None

    def apply(self, block: Block, ledger: Ledger) -> Block:
        """Keep the utterances within the limits. The ledger takes the others."""
        options = self._options
        if options.min_duration is not None or options.max_duration is not None:
            block = _keep_within_durations(block, options, ledger)
        if block and self._tokenizer and options.max_tokens:
            block = _keep_within_tokens(block, self._tokenizer, options.max_tokens, ledger)
        return block


def filter_by_length(
    blocks: Iterable[Block], corpus: Corpus, ledger: Ledger
) -> Iterator[Utterance]:
    """Yield the utterances within the limits on seconds and tokens. The ledger takes the others."""
    length_filter = LengthFilter(corpus.options)
    for block in blocks:
        yield from length_filter.apply(block, ledger)


def _keep_within_durations(block: Block, options: ReadOptions, ledger: Ledger) -> Block:
    kept = []
    for utterance in block:
        for name, removes in options.duration_filters(utterance.duration).items():
            if removes and utterance.duration:
                message = f"{utterance.duration:g} s is beyond {name} {getattr(options, name):g}"
                ledger.add(utterance.problem(name, message))
                break
        else:
            kept.append(utterance)
    return kept


def _keep_within_tokens(block: Block, tokenizer: Tokenizer, most: int, ledger: Ledger) -> Block:
    kept = []
    for utterance, tokens in zip(block, tokenizer.split_utterances(block), strict=True):
        if len(tokens) > most:
            message = f"{len(tokens):,} tokens are beyond max_tokens {most:,}"
            ledger.add(utterance.problem("max_tokens", message))
        else:
            kept.append(utterance)
    return kept


def read_utterances(corpus: Corpus, ledger: Ledger, jobs: int | None = 1) -> Iterator[Utterance]:
    """Yield the usable utterances of a corpus, in source order and after the length filters."""
    return filter_by_length(stream_utterances(corpus, ledger, jobs=jobs), corpus, ledger)


def read_blocks(
    corpus: Corpus, ledger: Ledger, jobs: int | None = 1
) -> Iterator[PlainRows | Block]:
    """Yield the rows of `read_utterances` in blocks, as columns wherever all are plain."""
    if corpus.options.max_tokens:  # Only an utterance can be tokenized.
        yield from split_into_blocks(read_utterances(corpus, ledger, jobs), _TOKENIZED_BLOCK_ROWS)
        return
    ids, length_filter = IdRegistry(), LengthFilter(corpus.options)
    for source in corpus:
        for rows in _read_plain_rows_or_records(source, ledger):
            if isinstance(rows, PlainRows):
                ledger.rows += len(rows)
                renamed = dataclasses.replace(rows, ids=ids.claim(rows.ids))
                yield _filter_plain_rows(renamed, corpus, ledger)
            else:
                block = parse_records(rows, source, ledger, jobs=jobs)
                _make_ids_unique(block, ids, None)
                yield length_filter.apply(drop_skipped_rows(block, ledger), ledger)


def _read_plain_rows_or_records(source: Source, ledger: Ledger) -> Iterator[PlainRows | Records]:
    """Give the blocks of `read_records`, each as columns if it can be."""
    ledger.sources.setdefault(source.path)
    try:
        with source.format.open_json_lines(source) as text:
            if text:
                yield from _decode_text(text, source, record_traits(source, ledger))
                return
    except BrokenFile as error:
        ledger.add(describe_broken_file(error, source))
        return
    for records in read_records(source, ledger):
        yield take_plain_rows(records, source) or records


def _decode_text(text: Text, source: Source, on_trait: OnTrait) -> Iterator[PlainRows | Records]:
    for trait in text.traits:
        on_trait(trait)
    for first_line, block in split_line_blocks(text.chunks):
        if bare := decode_bare_rows(first_line, block, source):
            yield bare
        else:
            records = decode_lines(first_line, block, on_trait)
            yield take_plain_rows(records, source) or records


def _filter_plain_rows(rows: PlainRows, corpus: Corpus, ledger: Ledger) -> PlainRows:
    """Keep the rows that pass the duration filters. The ledger takes the others."""
    if corpus.options.min_duration is None and corpus.options.max_duration is None:
        return rows
    filters = corpus.options.duration_filters(np.array(rows.durations))
    is_removed = np.any(list(filters.values()), axis=0)
    if not is_removed.any():
        return rows
    removed = rows.select(is_removed.tolist()).make_utterances()
    _keep_within_durations(removed, corpus.options, ledger)  # It keeps none, and says why.
    return rows.select((~is_removed).tolist())


def read_records(source: Source, ledger: Ledger) -> Iterator[Records]:
    """Read the rows of one source as they are written, each with its line."""
    ledger.sources.setdefault(source.path)
    try:
        blocks = source.format.read_blocks(source, ledger)
        if source.options.trim_to_supervisions:
            blocks = (trim_records(records, source, ledger) for records in blocks)
        yield from blocks
    except BrokenFile as error:
        ledger.add(describe_broken_file(error, source))


def guess_rows(corpus: Corpus) -> int | None:
    """Guess the rows of plain manifests from their size. It is None for any other source."""
    size = 0
    for source in corpus:
        path = locate_source(source)
        if not source.format.is_json_manifest or path.endswith(".gz") or storage.is_url(path):
            return None
        with contextlib.suppress(OSError):  # Reading it will say what is wrong.
            size += storage.take_fingerprint(path).size
    return size // _USUAL_ROW_BYTES


def read_first_rows(source: Source, ledger: Ledger) -> Block:
    """Read the first block of a source, without opening any audio."""
    records = next(read_records(source, ledger), [])
    return parse_records(records, source, ledger, fill_durations=False)


def describe_broken_file(error: BrokenFile, source: Source) -> Problem:
    """Make the problem that ends the reading of a source."""
    message = f"{error}; the rest of the file was not read"
    return Problem(error.kind, source.path, error.line, message)


def parse_row(row: Any, source: Source, line: int) -> Utterance:
    """Read what a NeMo row or a cut states, with the id that it would have if it were alone."""
    if type(row) is not dict:
        raise _explain_bad_record(row)
    if "type" in row and row["type"] in CUT_TYPES and "audio_filepath" not in row:
        if source.tags and "tracks" not in row and isinstance(row.get("custom", {}), dict):
            row["custom"] = {**row.get("custom", {}), **source.tags}
        return parse_cut(row, source, line)
    if not source.tags:
        return parse_nemo_row(row, source, line)
    language = row.get(source.options.lang_field)
    row.update(source.tags)
    return replace(parse_nemo_row(row, source, line), untagged_language=language)


def _make_ids_unique(block: Block, ids: IdRegistry, on_rename: OnRename | None) -> None:
    wanted = [utterance.id for utterance in block]
    given = ids.claim(wanted)
    if given is wanted:
        return
    for position, name in enumerate(given):
        if name != wanted[position]:
            if on_rename:
                on_rename(block[position])
            block[position] = replace(block[position], id=name)


def _explain_bad_record(value: Any) -> RowError:
    if isinstance(value, BadRecord):
        return value.error
    return RowError("bad_json", f"expected a JSON object, not {excerpt(value)}")


def _measure_duration(utterance: Utterance, read_header: ReadInfo) -> float:
    is_whole_file = utterance.offset is None
    if is_whole_file and (seconds := utterance.source.format.find_known_length(utterance)):
        return seconds
    return inspect_audio(utterance, read_header).duration


def _fill_durations(block: Block, ledger: Ledger, jobs: int | None) -> Block:
    """Read from the audio the durations that rows do not state."""
    # Threads would only queue up for Python's lock over a header that states its length.
    must_decode = all(
        one.audio[0].lower().endswith(_DECODED_TO_MEASURE) for one in block if not one.duration
    )
    fill_task = functools.partial(_fill_task, functools.cache(read_info))
    tasks = split_into_blocks(prefetch_missing_durations(block), _MEASURED_TASK_ROWS)
    filled = []
    for outcomes in map_tasks(fill_task, tasks, jobs if must_decode else 1):
        for outcome in outcomes:
            if isinstance(outcome, Problem):
                ledger.add(outcome)
            else:
                filled.append(outcome)
    return filled


def _fill_task(read_header: ReadInfo, task: Block) -> list[Utterance | Problem]:
    return [_fill_duration(utterance, read_header) for utterance in task]


def _fill_duration(utterance: Utterance, read_header: ReadInfo) -> Utterance | Problem:
    if utterance.duration or utterance.skipped:
        return utterance
    try:
        duration = _measure_duration(utterance, read_header)
    except RowError as error:
        return utterance.problem(error.kind, f"no duration is stated, and {error}")
    name = get_stated_id(utterance.row) or derived_id(
        utterance.audio[0], utterance.offset, duration
    )
    return replace(utterance, id=name, duration=duration)
