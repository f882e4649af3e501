"""The one reader behind every command: sources in, utterances out, every row accounted for."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from asrdata.audio.headers import read_info
from asrdata.data.clips import inspect
from asrdata.data.formats.cut_schema import decode_brief_cut
from asrdata.data.formats.cuts import CUT_TYPES, cut_utterance
from asrdata.data.formats.file_list import file_list_records
from asrdata.data.formats.json_rows import BadRecord, Records, json_records
from asrdata.data.formats.kaldi_dir import kaldi_records
from asrdata.data.formats.nemo import is_skipped, nemo_utterance, stated_id
from asrdata.data.formats.shar import with_json_fields
from asrdata.data.ids import IdRegistry, derived_id
from asrdata.data.ledger import Ledger, Problem, excerpt
from asrdata.data.sources import Corpus, locate_source
from asrdata.data.textfiles import BrokenFile, utf8_chunks
from asrdata.data.utterance import Source, Utterance
from asrdata.errors import RowError
from asrdata.runtime import progress
from asrdata.runtime.parallel import split_into_blocks

Block = list[Utterance]
OnRename = Callable[[Utterance], None]

_SKIPPED = "the row is marked with _skipme, which NeMo's classic loader ignores"


def read_blocks(
    corpus: Corpus,
    ledger: Ledger,
    *,
    fill_durations: bool = True,
    lengths_only: bool = False,
    on_rename: OnRename | None = None,
) -> Iterator[Block]:
    """Utterances in source order, with unique ids, before the duration filters.

    A block never spans files. Audio is opened only for rows that state no duration. With
    `lengths_only`, a cut's `row` may lack its recording and features.
    """
    ids = IdRegistry()
    for source in corpus:
        for records in read_records(source, ledger, lengths_only):
            ledger.rows += len(records)
            block = _parsed(records, source, ledger)
            if fill_durations and not all(map(attrgetter("duration"), block)):
                block = _with_durations(block, ledger)
            wanted = [utterance.id for utterance in block]
            if (given := ids.claim(wanted)) is not wanted:
                for position, name in enumerate(given):
                    if name != wanted[position]:
                        if on_rename:
                            on_rename(block[position])
                        block[position] = replace(block[position], id=name)
            for utterance in (skipped := [u for u in block if u.skipped]):
                ledger.add(utterance.problem("skipme", _SKIPPED))
            if block := [u for u in block if not u.skipped] if skipped else block:
                yield block


def within_limits(blocks: Iterable[Block], corpus: Corpus, ledger: Ledger) -> Iterator[Utterance]:
    """The utterances that pass the duration filters."""
    options = corpus.options
    for block in blocks:
        if options.min_duration is None and options.max_duration is None:
            yield from block
            continue
        for utterance in block:
            for name, removes in options.duration_filters(utterance.duration).items():
                if removes and utterance.duration:
                    message = (
                        f"{utterance.duration:g} s is beyond {name} {getattr(options, name):g}"
                    )
                    ledger.add(utterance.problem(name, message))
                    break
            else:
                yield utterance


def read_utterances(corpus: Corpus, ledger: Ledger) -> Iterator[Utterance]:
    return within_limits(read_blocks(corpus, ledger), corpus, ledger)


def count_utterances(corpus: Corpus) -> int:
    """A quick first pass, so that slow work knows its length and never starts on a bad manifest."""
    ledger = Ledger(skip_bad=corpus.options.skip_bad)
    count = 0
    with progress.task("Counting") as advance:
        for rows in split_into_blocks(read_utterances(corpus, ledger), 4096):
            count += len(rows)
            advance(len(rows))
    return ledger.close(count, 0.0).utterances


def read_records(source: Source, ledger: Ledger, lengths_only: bool = False) -> Iterator[Records]:
    """Read the rows of one file as they are written, each with its line."""

    def on_habit(habit: str) -> None:
        ledger.habits.setdefault((source.path, habit))

    ledger.sources.setdefault(source.path)
    located = dataclasses.replace(source, path=locate_source(source))
    chunks = utf8_chunks(located.path, on_habit)
    try:
        if source.format == "file_list":
            yield from file_list_records(chunks)
        elif source.format == "kaldi":
            yield from kaldi_records(located, ledger)
        elif source.format == "shar":
            yield from with_json_fields(json_records(chunks, on_habit), located)
        else:
            yield from json_records(chunks, on_habit, decode_brief_cut if lengths_only else None)
    except BrokenFile as error:
        message = f"{error}; the rest of the file was not read"
        ledger.add(Problem(error.kind, source.path, error.line, message))


def utterance_of(row: Any, source: Source, line: int) -> Utterance:
    """What one record states, with the id that it would have if it were alone."""
    if type(row) is not dict:
        raise _not_a_row(row)
    if "type" in row and row["type"] in CUT_TYPES and "audio_filepath" not in row:
        if source.tags and "tracks" not in row and isinstance(row.get("custom", {}), dict):
            row["custom"] = {**row.get("custom", {}), **source.tags}
        return cut_utterance(row, source, line)
    if source.tags:
        row.update(source.tags)
    return nemo_utterance(row, source, line)


def _parsed(records: Records, source: Source, ledger: Ledger) -> Block:
    block = []
    for line, row in records:
        try:
            block.append(utterance_of(row, source, line))
        except RowError as error:
            kind, message = error.kind, error.message
            if isinstance(row, dict) and is_skipped(row):
                kind, message = "skipme", _SKIPPED
            written = row.text if isinstance(row, BadRecord) else row
            ledger.add(Problem(kind, source.path, line, message, row=written))
    return block


def _not_a_row(value: Any) -> RowError:
    if isinstance(value, BadRecord):
        return value.error
    return RowError("bad_json", f"expected a JSON object, not {excerpt(value)}")


def _with_durations(block: Block, ledger: Ledger) -> Block:
    info_of = functools.cache(read_info)
    filled = []
    for utterance in block:
        if not (utterance.duration or utterance.skipped):
            try:
                duration = inspect(utterance, info_of).duration
            except RowError as error:
                ledger.add(utterance.problem(error.kind, f"no duration is stated, and {error}"))
                continue
            name = stated_id(utterance.row) or derived_id(
                utterance.audio[0], utterance.offset, duration
            )
            utterance = replace(utterance, id=name, duration=duration)
        filled.append(utterance)
    return filled
