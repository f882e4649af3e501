"""The description of a corpus, as facts and tables of bounded length."""

import textwrap
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from asrdata.diagnostics.batches.grouping import find_common_folder
from asrdata.errors import counted
from asrdata.reports.views.elements import (
    FactList,
    Facts,
    TextTable,
    View,
    describe_rows,
    format_share,
    make_text,
    render_table,
)
from asrdata.reprs import shorten

if TYPE_CHECKING:
    from asrdata.data.table import Origin
    from asrdata.diagnostics.describe.alphabet import Character
    from asrdata.diagnostics.describe.breakdowns import Breakdown, Group
    from asrdata.diagnostics.describe.result import DescribeResult
    from asrdata.diagnostics.describe.vocabulary import Overlap, Vocabulary, WordList

_MOST_GROUPS = 50  # sources or languages
_MOST_SPEAKERS = 5
_MOST_VALUES = 6  # sample rates or numbers of channels
_MOST_RARE = 20
_MOST_RARE_OF_A_SCRIPT = 5
_MOST_SCRIPTS = 40
_MOST_COUNTED_CHARACTERS = 120  # A larger alphabet is shown without the count of each character.
_MOST_CHARACTERS_OF_A_SCRIPT = 24
_MOST_WORDS = 8
_LONGEST_NAME = 40  # Common Voice's speakers have 128 characters.
_LINE_WIDTH = 64
_SHOWN_QUANTILES = ("min", "p1", "p25", "p50", "p75", "p99", "max")


def render_describe(result: "DescribeResult") -> View:
    yield FactList(list_facts(result))
    for _, table in list_tables(result):
        yield ""
        yield from render_table(table)
    yield ""
    yield make_text(result.scope, "dim")


def list_facts(result: "DescribeResult") -> Facts:
    """List the figures that take one line each."""
    total = result.rows.utterances
    facts = [
        ("Data", f"{describe_rows(result.rows)}; tokens: {result.tokenizer}"),
        ("Speakers", _count_groups(result.speakers, total)),
        ("Languages", _count_groups(result.languages, total)),
        ("Sample rates", _describe_sample_rates(result.sample_rates, total)),
        ("Channels", _list_values(result.channels, total)),
    ]
    if result.rows_without_text:
        facts.append(("Without text", counted(result.rows_without_text, "row")))
    alphabet = counted(len(result.alphabet), "character")
    if rare := sum(character.is_rare for character in result.alphabet):
        alphabet += f", {rare:,} of them rare"
    facts.append(("Alphabet", alphabet))
    if result.vocabulary and result.vocabulary.size:
        facts.append(("Vocabulary", _describe_vocabulary(result.vocabulary)))
        facts.append(("Commonest", _list_words(result.vocabulary.commonest)))
    return facts


def list_tables(result: "DescribeResult") -> list[tuple[str, TextTable]]:
    """List the tables that say more than the facts do, each after its title."""
    tables = [("Lengths", tabulate_lengths(result)), ("Extreme rows", tabulate_extremes(result))]
    for title, breakdown, most in (
        ("Sources", result.sources, _MOST_GROUPS),
        ("Languages", result.languages, _MOST_GROUPS),
        ("Speakers", result.speakers, _MOST_SPEAKERS),
    ):
        if len(breakdown.groups) > 1:
            noun = title.lower().removesuffix("s")
            tables.append((title, tabulate_groups(breakdown, noun, result.rows.hours, most)))
    if result.alphabet:
        tables.append(("Alphabet", tabulate_alphabet(result)))
    # A stray invisible character needs its name and a line, however common it is.
    invisible = [one for one in result.alphabet if one.is_stray and not one.is_rare]
    if odd := [*invisible, *result.rare_characters]:
        kind = "rare or invisible" if invisible else "rare"
        tables.append((f"{kind.capitalize()} characters", tabulate_characters(odd, kind)))
    if result.held_out:
        tables.append(("Held-out sets", tabulate_held_out(result.held_out)))
    if any(overlap.unseen_words for overlap in result.held_out):
        tables.append(("Unseen words", tabulate_unseen_words(result.held_out)))
    unseen = [character for one in result.held_out for character in one.unseen_characters]
    if unseen:
        tables.append(("Unseen characters", tabulate_characters(unseen, "unseen")))
    return tables


def tabulate_lengths(result: "DescribeResult") -> TextTable:
    rows = []
    for title, distribution, decimals in (
        ("seconds", result.duration, 2),
        ("tokens", result.tokens, 0),
        ("tokens/s", result.tokens_per_second, 1),
    ):
        values = [*map(distribution.quantiles.__getitem__, _SHOWN_QUANTILES), distribution.mean]
        rows.append((title, *(_format_value(value, decimals) for value in values)))
    return TextTable(("<of a row", "min", "1%", "25%", "median", "75%", "99%", "max", "mean"), rows)


def tabulate_extremes(result: "DescribeResult") -> TextTable:
    rows = []
    for low, high, distribution, decimals, unit in (
        ("shortest", "longest", result.duration, 2, "s"),
        ("slowest", "fastest", result.tokens_per_second, 1, "tokens/s"),
    ):
        ends = (low, "min", distribution.lowest), (high, "max", distribution.highest)
        for title, quantile, origin in ends:
            value = _format_value(distribution.quantiles[quantile], decimals)
            rows.append((title, f"{value} {unit}", _write_place(origin), _clip_name(origin.id)))
    return TextTable(("<row", "", "<line", "<id"), rows)


def tabulate_groups(breakdown: "Breakdown", noun: str, total_hours: float, most: int) -> TextTable:
    """List the groups with the most hours, and sum up the others."""
    groups, others = breakdown.groups[:most], breakdown.groups[most:]
    folder = find_common_folder([group.name for group in groups]) if noun == "source" else ""

    def make_line(name: str, members: Sequence["Group"]) -> tuple[str, ...]:
        hours = sum(group.hours for group in members)
        tokens = sum(group.tokens for group in members)
        rate = _format_value(tokens / hours / 3600, 1) if hours else ""
        rows = sum(group.rows for group in members)
        return name, f"{rows:,}", f"{hours:,.2f}", format_share(hours / total_hours), rate

    def name_group(group: "Group") -> str:
        return group.name.removeprefix(folder) if noun == "source" else _clip_name(group.name)

    lines = [make_line(name_group(group), [group]) for group in groups]
    if others:
        lines.append(make_line(f"({len(others):,} more)", others))
    for name, rest in ("(beyond the limit)", breakdown.unlisted), ("(unknown)", breakdown.unknown):
        if rest.rows:
            lines.append(make_line(name, [rest]))
    note = f"The sources are in {folder}." if folder else ""
    return TextTable((f"<{noun}", "rows", "hours", "hour share", "tokens/s"), lines, note)


def tabulate_alphabet(result: "DescribeResult") -> TextTable:
    """List the characters by script, with the commonest first."""
    by_script: defaultdict[str, list[Character]] = defaultdict(list)
    for character in result.alphabet:
        by_script[character.script].append(character)
    scripts = result.scripts
    total = sum(script.count for script in scripts)
    shows_counts = len(result.alphabet) <= _MOST_COUNTED_CHARACTERS
    rows = []
    for script in scripts[:_MOST_SCRIPTS]:
        characters = by_script[script.name]
        if shows_counts:
            # Words are wrapped at spaces, so a character is tied to its count until they have been.
            entries = " ".join(f"{one.shown}\0{one.count:,}\0" for one in characters)
            wrapped = textwrap.wrap(entries, _LINE_WIDTH, break_on_hyphens=False)
            lines = [line.replace("\0", " ").rstrip() for line in wrapped]
        else:
            shown = [one.shown for one in characters[:_MOST_CHARACTERS_OF_A_SCRIPT]]
            lines = [" ".join(shown) + (" …" if len(shown) < len(characters) else "")]
        share = format_share(script.count / total)
        rows.append((script.name, f"{script.distinct:,}", share, lines[0]))
        rows += [("", "", "", line) for line in lines[1:]]
    heading = "<characters and their counts" if shows_counts else "<commonest characters"
    note = "" if shows_counts else "--json and --csv list every character with its count."
    return TextTable(("<script", "distinct", "share", heading), rows, note)


def tabulate_characters(characters: Sequence["Character"], kind: str) -> TextTable:
    """List characters with a line that has each. Of a long list, every script gets a few places."""
    shown = characters
    if len(characters) > _MOST_RARE:
        shown = list(_thin_by_script(characters))[:_MOST_RARE]
    rows = [
        (
            "" if one.is_invisible else one.shown,
            f"{one.code} {one.name}",
            f"{one.count:,}",
            _write_place(one.first),
        )
        for one in shown
    ]
    more = len(characters) - len(shown)
    note = f"--json and --csv list {more:,} more." if more else ""
    return TextTable((f"<{kind}", "<name", "count", "<first line"), rows, note)


def tabulate_held_out(overlaps: Sequence["Overlap"]) -> TextTable:
    def format_rate(unseen: int, total: int) -> str:
        return f"{unseen:,} of {total:,} ({format_share(unseen / total)})" if total else "no text"

    rows = [
        (
            one.name,
            f"{one.rows:,}",
            format_rate(one.unseen_running_words, one.running_words),
            format_rate(one.unseen_words, one.words),
        )
        for one in overlaps
    ]
    headings = "<held-out set", "rows", "unseen running words", "unseen distinct words"
    return TextTable(headings, rows)


def tabulate_unseen_words(overlaps: Sequence["Overlap"]) -> TextTable:
    rows = [(one.name, _list_words(one.commonest_unseen)) for one in overlaps if one.unseen_words]
    return TextTable(("<held-out set", "<commonest unseen words"), rows)


def _thin_by_script(characters: Sequence["Character"]) -> Iterable["Character"]:
    seen: defaultdict[str, int] = defaultdict(int)
    for character in characters:
        seen[character.script] += 1
        if seen[character.script] <= _MOST_RARE_OF_A_SCRIPT:
            yield character


def _count_groups(breakdown: "Breakdown", total_rows: int) -> str:
    """Say how many groups there are, and how much audio each has."""
    groups = breakdown.groups
    if len(groups) < 2:
        return _add_unknown([_clip_name(group.name) for group in groups], breakdown, total_rows)
    smallest, median, largest = (_format_hours(groups[n].hours) for n in (-1, len(groups) // 2, 0))
    count = f"more than {len(groups):,}" if breakdown.unlisted.rows else f"{len(groups):,}"
    text = f"{count}, with {smallest} to {largest} each (median {median})"
    return _add_unknown([text], breakdown, total_rows)


def _describe_sample_rates(rates: "Breakdown", total_rows: int) -> str:
    listing = _list_values(rates, total_rows, " Hz")
    return listing if rates.groups else f"{listing}; check reads them from the audio"


def _list_values(breakdown: "Breakdown", total_rows: int, unit: str = "") -> str:
    """List the sample rates, or the numbers of channels, each with its rows."""
    groups = breakdown.groups
    parts = [
        f"{_clip_name(group.name)}{unit}"
        + ("" if group.rows == total_rows else f" in {counted(group.rows, 'row')}")
        for group in groups[:_MOST_VALUES]
    ]
    if len(groups) > _MOST_VALUES:
        parts.append(f"{len(groups) - _MOST_VALUES:,} more")
    return _add_unknown(parts, breakdown, total_rows)


def _add_unknown(parts: list[str], breakdown: "Breakdown", total_rows: int) -> str:
    if breakdown.unknown.rows == total_rows:
        return "not stated by any row"
    if breakdown.unknown.rows:
        parts = [*parts, f"not stated by {counted(breakdown.unknown.rows, 'row')}"]
    return "; ".join(parts)


def _describe_vocabulary(vocabulary: "Vocabulary") -> str:
    size = ("more than " if vocabulary.unlisted else "") + counted(vocabulary.size, "distinct word")
    text = f"{size} in {vocabulary.running_words:,}; {vocabulary.singletons:,} occur once"
    if vocabulary.single_characters:
        text += ". In scripts without spaces, each character counts as a word"
    return text


def _list_words(words: "WordList") -> str:
    return ", ".join(f"{_clip_name(word)} ({count:,})" for word, count in words[:_MOST_WORDS])


def _clip_name(name: str) -> str:
    return shorten(name, _LONGEST_NAME)


def _write_place(origin: "Origin") -> str:
    return f"{origin.source}:{origin.line}"


def _format_value(value: float, decimals: int) -> str:
    """Round a number, but never to zero or to dozens of digits."""
    is_extreme = value >= 1e9 or 0 < value < 0.5 * 10**-decimals
    return f"{value:.2g}" if is_extreme else f"{value:,.{decimals}f}"


def _format_hours(hours: float) -> str:
    if hours >= 1:
        return f"{hours:,.1f} h"
    return f"{hours * 60:.1f} min" if hours * 60 >= 1 else f"{hours * 3600:.1f} s"
