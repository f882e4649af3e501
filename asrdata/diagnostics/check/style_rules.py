"""Which ways of writing are those of a minority, among rows that ought to be written alike.

A warning that is often wrong teaches users to ignore all of them. So each rule stays silent about
whatever a corpus of one convention may have by chance.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from asrdata.diagnostics.check.text_traits import (
    ANY_SCRIPT,
    DIGITS,
    LATIN,
    LONG,
    LOOK_ALIKES,
    LOWER_CASE,
    PUNCTUATION,
    SCRIPTS,
    TAGS,
    UPPER_CASE,
    name_scripts,
)

MIN_ROWS = 20  # Fewer rows show no convention.
RARE_SHARE = 0.05
# Text with punctuation was written to be read, and has a number in every few dozen sentences.
RARE_SHARE_OF_DIGITS_IN_PROSE = 0.02
RARE_SHARE_OF_LOANWORDS = 0.01

MIXED_CASE = LOWER_CASE | UPPER_CASE
CASE_NAMES = {LOWER_CASE: "lower case", UPPER_CASE: "upper case", MIXED_CASE: "mixed case"}
_CASED_SCRIPTS = LATIN | SCRIPTS["Cyrillic"] | SCRIPTS["Greek"] | SCRIPTS["Armenian"]
_WRITTEN = ANY_SCRIPT | DIGITS | PUNCTUATION | TAGS | LOOK_ALIKES


@dataclass(frozen=True)
class TraitCounts:
    """Some rows, as the number of them that has each combination of traits."""

    counts: Counter[int]

    def __len__(self) -> int:
        return self.counts.total()

    def __or__(self, other: "TraitCounts") -> "TraitCounts":
        return TraitCounts(self.counts | other.counts)

    def where(self, is_chosen: Callable[[int], object]) -> "TraitCounts":
        chosen = {traits: n for traits, n in self.counts.items() if is_chosen(traits)}
        return TraitCounts(Counter(chosen))

    def having(self, any_of: int) -> "TraitCounts":
        return self.where(lambda traits: traits & any_of)

    def lacking(self, all_of: int) -> "TraitCounts":
        return self.where(lambda traits: not traits & all_of)

    def are_rare_among(self, others: "TraitCounts", share: float = RARE_SHARE) -> bool:
        return len(self) <= share * len(others)

    def are_most_of(self, others: "TraitCounts") -> bool:
        return 2 * len(self) > len(others)


@dataclass(frozen=True)
class Minority:
    """Rows that differ from the rest in one way."""

    kind: str
    rows: TraitCounts
    odd_traits: int  # those of a row that set it apart
    usual: str  # what the rest do, as the end of a sentence: "are in upper case"
    usual_rows: int
    all_rows: int


def find_minorities(rows: TraitCounts) -> Iterator[Minority]:
    """Find the minorities among the rows of one language or source. Some may have no rows."""
    rows = rows.having(_WRITTEN)
    # No convention has such words, so they are named however many there are.
    yield _set_apart("look_alike_letters", rows, LOOK_ALIKES, "have no such word")
    if len(rows) < MIN_ROWS:
        return
    yield from _find_other_case(rows)
    yield from _find_other_scripts(rows)
    is_prose = not rows.having(PUNCTUATION).are_rare_among(rows)
    for kind, trait, share in (
        ("unusual_digits", DIGITS, RARE_SHARE_OF_DIGITS_IN_PROSE if is_prose else RARE_SHARE),
        ("unusual_tags", TAGS, RARE_SHARE),
        ("unusual_punctuation", PUNCTUATION, RARE_SHARE),
    ):
        if rows.having(trait).are_rare_among(rows, share):
            yield _set_apart(kind, rows, trait, "have none")


def _set_apart(kind: str, rows: TraitCounts, trait: int, usual: str) -> Minority:
    return Minority(kind, rows.having(trait), trait, usual, len(rows.lacking(trait)), len(rows))


def _find_other_case(rows: TraitCounts) -> Iterator[Minority]:
    # The Latin words in a Chinese sentence are names, each with a case of its own.
    cased = rows.having(MIXED_CASE).lacking(ANY_SCRIPT & ~_CASED_SCRIPTS)
    if not cased.are_most_of(rows):
        return
    lower, upper = cased.lacking(UPPER_CASE), cased.lacking(LOWER_CASE)
    mixed = cased.having(LOWER_CASE).having(UPPER_CASE)
    by_case = {MIXED_CASE: mixed, LOWER_CASE: lower, UPPER_CASE: upper}
    usual = max(by_case, key=lambda case: len(by_case[case]))

    if usual == UPPER_CASE:
        odd = lower | mixed
    elif usual == LOWER_CASE:
        # Many rows with a capital are a convention: that of names, or of the starts of sentences.
        has_odd_capitals = mixed.are_rare_among(cased) or _are_two_conventions(lower, mixed)
        odd = mixed | upper if has_odd_capitals else upper.having(LONG)
    else:
        odd = upper.having(LONG)
        # A few rows lack a capital by chance, as where a segment starts within a sentence.
        if not lower.having(LONG).are_rare_among(cased) and _are_two_conventions(lower, mixed):
            odd |= lower.lacking(PUNCTUATION)
    phrase = f"are in {CASE_NAMES[usual]}"
    yield Minority("unusual_case", odd, MIXED_CASE, phrase, len(by_case[usual]), len(rows))


def _are_two_conventions(lower: TraitCounts, mixed: TraitCounts) -> bool:
    """Tell whether the rows in lower case were stripped of punctuation, and the others were not."""
    return (
        len(lower) >= MIN_ROWS
        and lower.having(PUNCTUATION).are_rare_among(lower)
        and mixed.having(PUNCTUATION).are_most_of(mixed)
    )


def _find_other_scripts(rows: TraitCounts) -> Iterator[Minority]:
    non_latin = rows.having(ANY_SCRIPT & ~LATIN)
    usual = sum(
        script
        for script in SCRIPTS.values()
        if script != LATIN and not rows.having(script).are_rare_among(rows)
    )
    only_latin = rows.having(LATIN).lacking(ANY_SCRIPT & ~LATIN)
    if not only_latin.are_rare_among(rows):
        usual |= LATIN
    allowed = usual
    if usual & (SCRIPTS["Kana"] | SCRIPTS["Hangul"]):
        allowed |= SCRIPTS["Han"]

    # Every script borrows Latin words, so only a row that is all Latin can be odd for them.
    odd = non_latin.having(ANY_SCRIPT & ~allowed & ~LATIN)
    if not usual & LATIN:
        # Where loanwords are in use, a short row may consist of them by chance.
        has_few_loanwords = non_latin.having(LATIN).are_rare_among(rows, RARE_SHARE_OF_LOANWORDS)
        odd |= only_latin if has_few_loanwords else only_latin.having(LONG)
    # Many rare scripts make a corpus of many languages, which its rows do not state.
    if usual and odd.are_rare_among(rows):
        phrase = f"are in {' or '.join(name_scripts(usual))} script"
        usual_rows = rows.having(usual).where(lambda traits: traits not in odd.counts)
        odd_scripts = ANY_SCRIPT & ~allowed
        yield Minority("unusual_script", odd, odd_scripts, phrase, len(usual_rows), len(rows))
