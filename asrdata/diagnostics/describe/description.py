"""From a table to its description."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType

import numpy as np
from numpy.typing import NDArray

from asrdata.data.ledger import Ledger, RowCounts, escape_control_codes
from asrdata.data.selection import apply_length_filters
from asrdata.data.table import Table
from asrdata.data.table.contents import MAX_LABELS, MAX_WORDS
from asrdata.diagnostics.describe.alphabet import Character, list_alphabet
from asrdata.diagnostics.describe.breakdowns import break_down_attribute, break_down_sources
from asrdata.diagnostics.describe.distributions import measure_distribution
from asrdata.diagnostics.describe.result import DescribeResult
from asrdata.diagnostics.describe.vocabulary import Overlap, WordCounts, list_commonest
from asrdata.errors import Notice, counted
from asrdata.results import add_warnings

_FILTERS = ("min_duration", "max_duration", "max_tokens")


def describe_table(
    table: Table, held_out: Mapping[str, Table] = MappingProxyType({})
) -> DescribeResult:
    """Describe the rows of a table that pass its corpus's limits on seconds and tokens.

    No source is opened if the corpus had `describes` set when it was read, and only "words" gives
    a vocabulary. Bad rows are counted, and the only error is that no row is left. `held_out` has,
    by name, the tables whose words are looked up in this one's; all must then have a vocabulary.
    """
    is_kept, counts, ledger = select_described_rows(table)
    contents, options = table.find_contents(), table.corpus.described_options
    alphabet = list_alphabet(table, contents)
    words = None if contents.words is None else WordCounts.collect(contents)
    attributes = {name: break_down_attribute(sums) for name, sums in contents.attributes.items()}
    result = DescribeResult(
        rows=counts,
        tokenizer=str(options.tokenizer),
        filters={name: getattr(options, name) for name in _FILTERS if getattr(options, name)},
        rows_without_text=contents.rows_without_text,
        duration=measure_distribution(table, table.seconds, is_kept),
        tokens=measure_distribution(table, table.tokens, is_kept),
        tokens_per_second=measure_distribution(table, table.tokens / table.seconds, is_kept),
        sources=break_down_sources(table, is_kept),
        **attributes,
        alphabet=alphabet,
        vocabulary=None if words is None else words.summarize(),
        held_out=(),
        problems=tuple(ledger.problems("stop", "bad")),
        warnings=(*_warn_of_broken_files(ledger), *ledger.warnings()),
    )
    result = add_warnings(result, last=_warn_of_limits(result))
    for name, other in held_out.items():
        assert words is not None
        overlap, warnings = _measure_overlap(name, other, words, alphabet)
        result = add_warnings(replace(result, held_out=(*result.held_out, overlap)), last=warnings)
    return result


def select_described_rows(table: Table) -> tuple[NDArray[np.bool_], RowCounts, Ledger]:
    """Apply the filters, and account for every row. Unlike a pass, this goes on after bad rows."""
    is_kept, ledger = apply_length_filters(table, table.corpus.described_options)
    if not is_kept.any():
        raise ledger.make_empty_error()
    hours = float(table.seconds.sum(where=is_kept)) / 3600
    counts = RowCounts(ledger.rows, int(is_kept.sum()), hours, ledger.tallies("bad", "filter"))
    return is_kept, counts, ledger


def _measure_overlap(
    name: str, table: Table, known_words: WordCounts, alphabet: tuple[Character, ...]
) -> tuple[Overlap, list[Notice]]:
    """Look a held-out set's words and characters up in those of the described rows."""
    _, counts, ledger = select_described_rows(table)
    contents = table.find_contents()
    words = WordCounts.collect(contents)
    unseen, unseen_counts = words.leave_out(known_words)
    known = {character.character for character in alphabet}
    overlap = Overlap(
        name=name,
        sources=table.corpus.names,
        rows=counts.utterances,
        hours=counts.hours,
        words=len(words.words),
        running_words=int(words.counts.sum()),
        unseen_words=len(unseen),
        unseen_running_words=int(unseen_counts.sum()),
        commonest_unseen=list_commonest(unseen, unseen_counts),
        unseen_characters=tuple(
            one for one in list_alphabet(table, contents) if one.character not in known
        ),
    )
    notices = [*_warn_of_broken_files(ledger), *ledger.warnings()]
    if words.unlisted:
        message = f"Only the first {len(words.words):,} distinct words were looked up."
        notices.append(Notice("too_many_words", message))
    return overlap, [Notice(notice.code, f"In {name}: {notice}") for notice in notices]


def _warn_of_broken_files(ledger: Ledger) -> Iterator[Notice]:
    for problem in ledger.problems("stop"):
        message = f"{escape_control_codes(str(problem))}. The rest of that file is not described."
        yield Notice("file_breaks_off", message)


def _warn_of_limits(result: DescribeResult) -> Iterator[Notice]:
    for attribute, breakdown in result.breakdowns.items():
        if rows := breakdown.unlisted.rows:
            yield Notice(
                "too_many_names",
                f"Only the first {len(breakdown.groups):,} {attribute.replace('_', ' ')} are "
                f"told apart (the limit is {MAX_LABELS:,}). Those of {counted(rows, 'row')} are "
                "summed as unlisted.",
            )
    if result.vocabulary and (unlisted := result.vocabulary.unlisted):
        yield Notice(
            "too_many_words",
            f"Only the first {result.vocabulary.size:,} distinct words are counted (the limit is "
            f"{MAX_WORDS:,}), which leaves out {counted(unlisted, 'running word')}. The vocabulary "
            "is larger than stated, and a held-out set may have fewer unseen words.",
        )
