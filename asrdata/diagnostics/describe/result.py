"""The result of `describe`."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from asrdata.data.ledger import Problem, RowCounts
from asrdata.diagnostics.describe.alphabet import (
    Character,
    Script,
    list_scripts,
    rank_by_oddity,
)
from asrdata.diagnostics.describe.breakdowns import Breakdown
from asrdata.diagnostics.describe.distributions import Distribution
from asrdata.diagnostics.describe.vocabulary import Overlap, Vocabulary, WordList
from asrdata.errors import Notice, counted
from asrdata.results import Result, frame, result_dict

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["part", "name", "count", "hours", "value", "detail", "source", "line"]

_Records = Iterator[dict[str, Any]]


@dataclass(frozen=True, repr=False)
class DescribeResult(Result):
    """What is in a corpus. Every figure covers the same rows, which `scope` names.

    Attributes
    ----------
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that are described, and what was
        `left_out`, by reason.
    tokenizer : str
        How tokens were counted.
    filters : dict of str to float
        Those of `min_duration`, `max_duration` (seconds) and `max_tokens` that were in force.
    rows_without_text : int
        The described rows whose transcript is missing or blank.
    duration, tokens, tokens_per_second : Distribution
        The `mean`, `std` and `quantiles` over the rows, the `lowest` and the `highest` row with its
        `source` and `line`, and a histogram as `edges` and `counts`. Durations are in seconds.
    sources, speakers, languages, sample_rates, channels : Breakdown
        The `groups`, each with its `name`, `rows`, `hours` and `tokens`, with the most hours first.
        `unknown` sums the rows that state none, and `unlisted` those beyond a million names.
    alphabet : tuple of Character
        Each `character` with its `count`, its Unicode `code` and `name`, its `script`, whether it
        `is_rare`, and the `first` row that has it. The commonest comes first.
    vocabulary : Vocabulary or None
        Its `size`, the `running_words`, the `singletons` and the 100 `commonest` words. In scripts
        without spaces, each character counts as a word. It is None in a report's description.
    held_out : tuple of Overlap
        For each held-out set, the share of running words (`oov_rate`) and of distinct words
        (`oov_type_rate`) that the corpus lacks, the `commonest_unseen` words, and the
        `unseen_characters`.
    problems : tuple of Problem
        The first 20 bad rows of each kind, each with its `source`, `line` and `message`.
    warnings : tuple of Notice
        What was left out, and any limit that was reached.

    Examples
    --------
    >>> result = asrdata.describe("train.json")
    >>> result.duration.quantiles["p50"] <= result.duration.quantiles["max"]
    True
    >>> alphabet = "".join(sorted(one.character for one in result.alphabet))
    """

    rows: RowCounts
    tokenizer: str
    filters: dict[str, float]
    rows_without_text: int
    duration: Distribution
    tokens: Distribution
    tokens_per_second: Distribution
    sources: Breakdown
    speakers: Breakdown
    languages: Breakdown
    sample_rates: Breakdown
    channels: Breakdown
    alphabet: tuple[Character, ...]
    vocabulary: Vocabulary | None
    held_out: tuple[Overlap, ...]
    problems: tuple[Problem, ...]
    warnings: tuple[Notice, ...]

    @property
    def scope(self) -> str:
        """A sentence that says which rows the figures cover."""
        described, read = self.rows.utterances, self.rows.rows
        is_cut_short = any(problem.ends_file for problem in self.problems)
        ending = " before a file broke off" if is_cut_short else ""
        if described == read:
            return f"Every figure covers all rows that were read{ending}."
        limits = " and ".join(f"{name}={value:g}" for name, value in self.filters.items())
        condition = f"are usable and pass {limits}" if limits else "are usable"
        return (
            f"Every figure covers the {described:,} of {counted(read, 'row')}{ending} that "
            f"{condition}."
        )

    @property
    def rare_characters(self) -> tuple[Character, ...]:
        """The characters that are rare, with the likeliest mistakes first."""
        return rank_by_oddity((one for one in self.alphabet if one.is_rare), self.alphabet)

    @property
    def scripts(self) -> tuple[Script, ...]:
        """The alphabet by script, each with its `distinct` characters and their `count`."""
        return list_scripts(self.alphabet)

    @property
    def distributions(self) -> dict[str, Distribution]:
        """The three distributions, by the names of their attributes."""
        return {name: getattr(self, name) for name in ("duration", "tokens", "tokens_per_second")}

    @property
    def breakdowns(self) -> dict[str, Breakdown]:
        """The five breakdowns, by the names of their attributes."""
        names = "sources", "speakers", "languages", "sample_rates", "channels"
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        parts = [counted(self.rows.utterances, "utterance"), f"{self.rows.hours:,.2f} h"]
        for noun, breakdown in ("speaker", self.speakers), ("language", self.languages):
            if breakdown.groups:
                parts.append(counted(len(breakdown.groups), noun))
        parts.append(counted(len(self.alphabet), "distinct character"))
        if self.vocabulary:
            parts.append(counted(self.vocabulary.size, "distinct word"))
        return ", ".join(parts)

    def to_dict(self) -> dict[str, Any]:
        return result_dict(
            self.warnings,
            self.rows,
            scope=self.scope,
            tokenizer=self.tokenizer,
            filters=self.filters,
            rows_without_text=self.rows_without_text,
            **{name: one.to_dict() for name, one in self.distributions.items()},
            **{name: one.to_dict() for name, one in self.breakdowns.items()},
            scripts=list(map(asdict, self.scripts)),
            alphabet=[character.to_dict() for character in self.alphabet],
            vocabulary=self.vocabulary.to_dict() if self.vocabulary else None,
            held_out=[overlap.to_dict() for overlap in self.held_out],
            problems=[problem.to_dict() for problem in self.problems],
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return the figures as one long table, which `--csv` writes.

        Its column `part` says what a line is of, such as "duration", "speakers" or "alphabet".

        Examples
        --------
        >>> table = asrdata.describe("train.json").to_frame()
        >>> table[table.part == "sources"].name.tolist()
        ['train.json']
        """
        return frame(self._list_records(), _COLUMNS).astype({"count": "Int64", "line": "Int64"})

    def _list_records(self) -> _Records:
        rows = self.rows
        yield {"part": "rows", "name": "described", "count": rows.utterances, "hours": rows.hours}
        for kind, tally in rows.left_out.items():
            yield {"part": "left_out", "name": kind, "count": tally.rows, "hours": tally.hours}
        for part, distribution in self.distributions.items():
            yield from _list_distribution(part, distribution)
        for part, breakdown in self.breakdowns.items():
            yield from _list_groups(part, breakdown)
        yield from _list_characters("alphabet", self.alphabet)
        yield from _list_characters("rare_characters", self.rare_characters)
        if vocabulary := self.vocabulary:
            for name in "size", "running_words", "singletons":
                yield {"part": "vocabulary", "name": name, "count": getattr(vocabulary, name)}
            yield from _list_words("commonest_words", vocabulary.commonest)
        for overlap in self.held_out:
            yield from _list_overlap(overlap)
        for problem in self.problems:
            place = {"source": problem.source, "line": problem.line}
            yield {"part": "problems", "name": problem.kind, "detail": problem.message, **place}


def _list_distribution(part: str, distribution: Distribution) -> _Records:
    origins = {"min": distribution.lowest, "max": distribution.highest}
    values = {**distribution.quantiles, "mean": distribution.mean, "std": distribution.std}
    for name, value in values.items():
        origin = origins.get(name)
        place = (
            {"detail": origin.id, "source": origin.source, "line": origin.line} if origin else {}
        )
        yield {"part": part, "name": name, "value": value, **place}


def _list_groups(part: str, breakdown: Breakdown) -> _Records:
    for group in breakdown.groups:
        yield {"part": part, "name": group.name, "count": group.rows, "hours": group.hours}
    for detail, rest in ("unknown", breakdown.unknown), ("unlisted", breakdown.unlisted):
        if rest.rows:
            yield {"part": part, "count": rest.rows, "hours": rest.hours, "detail": detail}


def _list_characters(part: str, characters: Iterable[Character]) -> _Records:
    for one in characters:
        about = {"name": one.shown, "count": one.count, "detail": f"{one.code} {one.name}"}
        yield {"part": part, **about, "source": one.first.source, "line": one.first.line}


def _list_words(part: str, words: WordList, source: str | None = None) -> _Records:
    for word, count in words:
        yield {"part": part, "name": word, "count": count, "source": source}


def _list_overlap(overlap: Overlap) -> _Records:
    for name, count, value in (
        ("oov_rate", overlap.unseen_running_words, overlap.oov_rate),
        ("oov_type_rate", overlap.unseen_words, overlap.oov_type_rate),
    ):
        about = {"name": name, "count": count, "value": value}
        yield {"part": "held_out", **about, "source": overlap.name}
    yield from _list_words("unseen_words", overlap.commonest_unseen, overlap.name)
    yield from _list_characters("unseen_characters", overlap.unseen_characters)
