"""Transcripts that are written otherwise than the rest of their language or source."""

import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asrdata.data.formats.nemo_tarred import parse_manifest_number
from asrdata.data.ledger import Problem, excerpt
from asrdata.diagnostics.check.row_log import LoggedRows
from asrdata.diagnostics.check.style_rules import CASE_NAMES, Minority, TraitCounts, find_minorities
from asrdata.diagnostics.check.text_traits import (
    LATIN,
    TAG,
    classify_character,
    find_look_alikes,
    name_scripts,
    select_characters,
)

_SHARD_NUMBER = re.compile(r"\d{5,}")  # as in cuts.000007.jsonl.gz or train-00007-of-00064.parquet
_NOUNS = {
    "unusual_digits": "digits",
    "unusual_tags": "a tag",
    "unusual_punctuation": "punctuation",
    "look_alike_letters": "a word of two scripts",
}


class _Peers(NamedTuple):
    """Rows that ought to be written alike: those of a language, or else those of a source."""

    language: str | None = None
    source: str | None = None

    def __str__(self) -> str:
        return "this source" if self.language is None else f"language {excerpt(self.language)}"


def find_unusual_texts(log: LoggedRows) -> Iterator[Problem]:
    """Find the rows in another case or script than their peers, or with what those do not have.

    A row's peers are the rows of its language or, if it states none, those of its source.
    """
    # Rows of one source and style share their fate, so each such pair is judged once.
    pair_by_row = log.entries["source"].astype(np.int64) * len(log.styles) + log.entries["style"]
    pairs, counts = np.unique(pair_by_row, return_counts=True)
    counts_by_peers: defaultdict[_Peers, Counter[int]] = defaultdict(Counter)
    pairs_by_style = defaultdict(list)
    for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
        source, style = divmod(pair, len(log.styles))
        language, traits = log.styles[style]
        peers = _find_peers(language, log.sources[source])
        counts_by_peers[peers][traits] += count
        pairs_by_style[peers, traits].append(pair)

    findings_by_pair = defaultdict(list)
    for peers, counts_by_traits in counts_by_peers.items():
        for minority in find_minorities(TraitCounts(counts_by_traits)):
            for traits in minority.rows.counts:
                for pair in pairs_by_style[peers, traits]:
                    findings_by_pair[pair].append((minority, traits, peers))

    for row in np.flatnonzero(np.isin(pair_by_row, list(findings_by_pair))).tolist():
        for minority, traits, peers in findings_by_pair[int(pair_by_row[row])]:
            text = log.first_texts.get(row)
            gist = _describe_oddity(minority, traits, text)
            message = _write_message(gist, minority, peers, text)
            yield log.make_problem(row, minority.kind, message, gist)


def _find_peers(language: str | None, path: str) -> _Peers:
    """Find the rows that a row is compared with. The shards of one set are one source."""
    if language is not None:
        return _Peers(language=language)
    folder, name = os.path.split(path)
    if parse_manifest_number(path) is not None or _SHARD_NUMBER.search(name):
        path = os.path.join(folder, re.sub(r"\d+(?=\D*$)|\d{5,}", "*", name))
    return _Peers(source=path)


def _describe_oddity(minority: Minority, traits: int, text: str | None) -> str:
    """Say what sets a row apart."""
    odd_traits = traits & minority.odd_traits
    if minority.kind == "unusual_case":
        own = f"the text is in {CASE_NAMES[odd_traits]}"
    elif minority.kind == "unusual_script":
        odd_traits = odd_traits & ~LATIN or LATIN
        own = f"the text has {' and '.join(name_scripts(odd_traits))} letters"
    else:
        own = f"the text has {_NOUNS[minority.kind]}"
    if text is not None and minority.kind != "unusual_case":
        own += f" ({_show_evidence(minority.kind, odd_traits, text)})"
    return own


def _write_message(gist: str, minority: Minority, peers: _Peers, text: str | None) -> str:
    """Add what a row's peers have to its gist, and quote its text if that was kept."""
    # Rounding down keeps the share below 100%.
    percent = math.floor(1000 * minority.usual_rows / minority.all_rows) / 10
    rest = f"{percent:g}% of the {minority.all_rows:,} rows of {peers} {minority.usual}"
    message = f"{gist}, while {rest}" if minority.usual_rows else gist
    return message if text is None else f"{message}: {excerpt(text)}"


def _show_evidence(kind: str, odd_traits: int, text: str) -> str:
    """Show the part of a text that sets it apart, which its excerpt may not reach."""
    if kind == "unusual_tags":
        return excerpt(TAG.findall(text)[0])
    text = TAG.sub(" ", text)
    if kind == "look_alike_letters":
        word, letter = next(find_look_alikes(text))
        (script,) = name_scripts(classify_character(letter))
        return f"{excerpt(word)} with the {script} {letter!r}, U+{ord(letter):04X}"
    if kind == "unusual_punctuation":
        return excerpt("".join(dict.fromkeys(select_characters(text, odd_traits))))
    return excerpt(next(word for word in text.split() if select_characters(word, odd_traits)))
