"""The characters of the transcripts: how common each is, its script, and where it first occurs."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from asrdata.data import characters
from asrdata.data.table import Origin, Table
from asrdata.data.table.contents import Contents

# A character is rare if it occurs once in this many, or less often, or at most twice in all.
RARE_ONE_IN = 10_000
_RARE_COUNT = 2
_LARGEST_ALPHABET = 300  # distinct characters. A script with more writes syllables or words.

INVISIBLE = "Invisible"
SPACES = "Spaces"
# What is no letter is grouped by the first letter of its Unicode category.
_GROUPS = {"N": "Digits", "P": "Punctuation", "S": "Symbols", "Z": SPACES, "C": INVISIBLE}
# Unicode gives control codes no names, only aliases, which Python cannot look up by character.
_CONTROL_NAMES = {"\0": "NULL", "\t": "TAB", "\n": "LINE FEED", "\r": "CARRIAGE RETURN"}
_UNNAMED = {"Cc": "CONTROL CODE", "Co": "PRIVATE USE", "Cn": "UNASSIGNED"}


@dataclass(frozen=True, slots=True)
class Character:
    """One character of the transcripts."""

    character: str
    count: int
    is_rare: bool
    first: Origin  # the first row that has it
    is_spelling: bool = False  # invisible, but part of a script of the corpus, as in Persian

    @property
    def code(self) -> str:
        return f"U+{ord(self.character):04X}"

    @property
    def name(self) -> str:
        """The character's name in Unicode."""
        unnamed = _UNNAMED.get(unicodedata.category(self.character), "UNNAMED")
        return unicodedata.name(self.character, _CONTROL_NAMES.get(self.character, unnamed))

    @property
    def script(self) -> str:
        """The script of a letter, and for any other character its kind, such as "Digits"."""
        if characters.INVISIBLE.match(self.character) or "VARIATION SELECTOR" in self.name:
            return INVISIBLE
        category = unicodedata.category(self.character)
        return _GROUPS.get(category[0]) or characters.name_script(self.character)

    @property
    def is_invisible(self) -> bool:
        """Whether it is a control code, a format mark, or any space but the ordinary one."""
        return self.script in (INVISIBLE, SPACES) and self.character != " "

    @property
    def is_stray(self) -> bool:
        """Whether it is invisible, and no script of the corpus spells with it."""
        return self.is_invisible and not self.is_spelling

    @property
    def shown(self) -> str:
        """The character as it can be printed alone: a mark on a dotted circle, a blank by code."""
        if self.character == " ":
            return "space"
        if self.is_invisible:
            return self.code
        is_mark = unicodedata.category(self.character).startswith("M")
        return f"\N{DOTTED CIRCLE}{self.character}" if is_mark else self.character

    def to_dict(self) -> dict[str, Any]:
        keys = "character", "code", "name", "script", "count", "is_rare"
        return {**{key: getattr(self, key) for key in keys}, "first": asdict(self.first)}


@dataclass(frozen=True)
class Script:
    """The characters of one script, or of one kind such as "Digits"."""

    name: str
    distinct: int
    count: int


def list_alphabet(table: Table, contents: Contents) -> tuple[Character, ...]:
    """List the characters of a table, with the commonest first."""
    origins = table.find_origins(np.array(contents.first_rows, np.int64))
    found = zip(contents.characters, contents.character_counts, origins, strict=True)
    alphabet = [Character(chr(code), count, False, origin) for code, count, origin in found]
    alphabet.sort(key=lambda character: -character.count)
    total = sum(contents.character_counts)
    # A script that is in real use is its own measure, or every letter of a small language in a
    # large blend would be rare.
    measure_of = {
        script.name: script.count if script.count >= RARE_ONE_IN else total
        for script in list_scripts(alphabet)
    }

    def is_rare(character: Character) -> bool:
        return character.count <= max(_RARE_COUNT, measure_of[character.script] // RARE_ONE_IN)

    common = "".join(one.character for one in alphabet if not is_rare(one))
    return tuple(
        replace(
            one,
            is_rare=is_rare(one),
            is_spelling=characters.is_spelled_with(one.character, common),
        )
        for one in alphabet
    )


def list_scripts(alphabet: Sequence[Character]) -> tuple[Script, ...]:
    """Sum an alphabet by script, with the commonest first."""
    distinct: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    for character in alphabet:
        script = character.script
        distinct[script] += 1
        counts[script] += character.count
    return tuple(Script(name, distinct[name], count) for name, count in counts.most_common())


def rank_by_oddity(
    chosen: Iterable[Character], alphabet: Sequence[Character]
) -> tuple[Character, ...]:
    """Order some characters of an alphabet, with the likeliest mistakes first.

    Those are the stray invisible ones, and then the ones of the least used scripts. Last come the
    scripts such as Han, in which hundreds of proper characters are rare, and the proper joiners.
    """
    scripts = {script.name: script for script in list_scripts(alphabet)}

    def rank(character: Character) -> tuple[bool, bool, bool, int, str, int, str]:
        script = scripts[character.script]
        is_large = script.distinct > _LARGEST_ALPHABET
        by_kind = character.is_spelling, not character.is_invisible, is_large
        return *by_kind, script.count, script.name, character.count, character.character

    return tuple(sorted(chosen, key=rank))
