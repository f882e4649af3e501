"""How a transcript is written: its letter case, scripts, digits, tags and punctuation.

The traits of a text are the bits of one integer, so that NumPy finds them for a block at a time.
"""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterator
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from asrdata.data.characters import INVISIBLE, name_script

Traits = NDArray[np.int64]  # for each text

# A text has these if one of its characters does. Those of ASCII fit into a byte.
LOWER_CASE = 1 << 0
UPPER_CASE = 1 << 1
DIGITS = 1 << 2
PUNCTUATION = 1 << 3
INVISIBLES = 1 << 4  # which may be proper in their place
_OPENING_BRACKET = 1 << 5
_CLASSIFIED = 1 << 6  # Every character has this, so that 0 in a table means "not yet known".
LATIN = 1 << 7
# Only a whole text has these.
TAGS = 1 << 8
LOOK_ALIKES = 1 << 9
LONG = 1 << 10

LONG_CHARACTERS = 30  # A shorter text may be all capitals, or all loanwords, by chance.

_OTHER_SCRIPT = "non-Latin"
_SCRIPT_NAMES = (
    *("Cyrillic", "Greek", "Armenian", "Georgian", "Hebrew", "Arabic", "Syriac", "Thaana"),
    *("Devanagari", "Bengali", "Gurmukhi", "Gujarati", "Oriya", "Tamil", "Telugu", "Kannada"),
    *("Malayalam", "Sinhala", "Thai", "Lao", "Tibetan", "Myanmar", "Khmer", "Mongolian"),
    *("Ethiopic", "Tifinagh", "Cherokee", "Hangul", "Kana", "Han", "Bopomofo", "Yi", "Vai"),
    *("Adlam", "N'Ko", "Ol Chiki", "Meetei Mayek", "Canadian", "Coptic", _OTHER_SCRIPT),
)
SCRIPTS = {"Latin": LATIN} | {name: LONG << (1 + n) for n, name in enumerate(_SCRIPT_NAMES)}
ANY_SCRIPT = sum(SCRIPTS.values())

TAG = re.compile(r"\[[^\[\]]{1,40}\]|<[^<>]{1,40}>|\{[^{}]{1,40}\}")
# Apostrophes, hyphens and the like are part of words, even in text without punctuation.
_WORD_MARKS = "'\u2018\u2019-\u2010\u2011_\u00b7\u05be\u05f3\u05f4\u30fb"

_WORD = re.compile(r"([^\W\d_]+)")
_ASCII_LETTER = re.compile("[A-Za-z]")
_LATIN_TWINS = "aceijopsxyABCEHIJKMOPSTXY"
_CYRILLIC_TWINS = (
    "\u0430\u0441\u0435\u0456\u0458\u043e\u0440\u0455\u0445\u0443\u0410\u0412\u0421"
    "\u0415\u041d\u0406\u0408\u041a\u041c\u041e\u0420\u0405\u0422\u0425\u0423"
)
_GREEK_TWINS = (
    "\u03bf\u03bd\u0391\u0392\u0395\u0396\u0397\u0399\u039a\u039c\u039d\u039f\u03a1\u03a4\u03a5"
    "\u03a7"
)
# For each script that can pass for Latin: its letters that do, and those that they pass for
_TWINS = {
    SCRIPTS["Cyrillic"]: frozenset(_CYRILLIC_TWINS + _LATIN_TWINS),
    SCRIPTS["Greek"]: frozenset(_GREEK_TWINS + "ovABEZHIKMNOPTYX"),
}


def find_traits(texts: list[str]) -> Traits:
    """Find the traits of each text.

    A tag, or a word with look-alike letters, gives its own trait and no other. So `<UNK>` does not
    make a text upper case.
    """
    traits = _combine_characters(texts)
    invisibles = traits & INVISIBLES
    if len(rows := np.flatnonzero(traits & _OPENING_BRACKET)):
        texts = list(texts)
        _remove_tags(texts, rows, traits)
    may_mix = (traits & LATIN != 0) & (traits & sum(_TWINS) != 0)
    for row in np.flatnonzero(may_mix).tolist():
        if words := [word for word, _ in find_look_alikes(texts[row])]:
            rest = " ".join(part for part in _WORD.split(texts[row]) if part not in words)
            traits[row] = _combine_characters([rest])[0] | traits[row] & TAGS | LOOK_ALIKES
    return traits & ~(_OPENING_BRACKET | _CLASSIFIED) | invisibles


def find_look_alikes(text: str) -> Iterator[tuple[str, str]]:
    """Yield each word that has letters of another script which pass for its own, with the first."""
    for word in _WORD.findall(text):
        if word.isascii() or not _ASCII_LETTER.search(word):
            continue
        latin = select_characters(word, LATIN)
        for script, twins in _TWINS.items():
            fewer, more = sorted((select_characters(word, script), latin), key=len)
            # A loanword with a native ending, such as "SMS" with a Russian one, has other letters.
            if fewer and twins.issuperset(fewer):
                yield word, fewer[0]
            elif fewer and len(fewer) == len(more) and twins.issuperset(more):
                yield word, more[0]


def select_characters(text: str, traits: int) -> str:
    """Keep the characters of a text that have any of these traits."""
    return "".join(character for character in text if classify_character(character) & traits)


def name_scripts(traits: int) -> list[str]:
    return [name for name, script in SCRIPTS.items() if traits & script]


@functools.cache
def classify_character(character: str) -> int:
    """Give the traits that a character lends to its text."""
    category = unicodedata.category(character)
    traits = _CLASSIFIED
    if INVISIBLE.match(character):
        return traits | INVISIBLES
    if category in ("Ll", "Lu", "Lt", "Lo"):
        traits |= SCRIPTS.get(name_script(character), SCRIPTS[_OTHER_SCRIPT])
        traits |= _find_case(character)
    elif category in ("Nd", "No"):
        traits |= DIGITS
    elif category[0] in "PS" and category != "Sk" and character not in _WORD_MARKS:
        traits |= PUNCTUATION
    if character in "[<{":
        traits |= _OPENING_BRACKET
    return traits


def _find_case(letter: str) -> int:
    """Give a letter's case. One without a counterpart, such as German's sharp s, has none."""
    counterpart = letter.swapcase()
    if letter.isupper() and counterpart != letter:
        return UPPER_CASE
    return LOWER_CASE if letter.islower() and len(counterpart) == 1 and counterpart != letter else 0


_ASCII_TRAITS = bytes(classify_character(chr(code)) for code in range(128)).ljust(256)
# This is filled in as characters are met. Its untouched pages take no memory.
_TRAITS_BY_CODE = np.zeros(sys.maxunicode + 1, np.int64)


def _combine_characters(texts: list[str]) -> Traits:
    """Give each text the traits of all its characters, and `LONG` if it is."""
    joined = " ".join([*texts, ""])  # With a space after it, even an empty text has a character.
    if joined.isascii():
        # A bytearray is translated twice as fast as bytes.
        of_characters = bytearray(joined, "ascii").translate(_ASCII_TRAITS)
        return _combine_by_text(np.frombuffer(of_characters, np.uint8), texts)
    is_ascii = np.fromiter(map(str.isascii, texts), bool, len(texts))
    if not is_ascii.any():
        return _combine_by_text(_look_up_characters(joined), texts)
    # ASCII is several times as quick, so a few other texts must not slow down their block.
    traits = np.empty(len(texts), np.int64)
    for is_chosen in is_ascii, ~is_ascii:
        traits[is_chosen] = _combine_characters(list(compress(texts, is_chosen.tolist())))
    return traits


def _combine_by_text(of_characters: NDArray[np.integer], texts: list[str]) -> Traits:
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    starts = np.cumsum(lengths + 1) - (lengths + 1)
    traits: Traits = np.bitwise_or.reduceat(of_characters, starts).astype(np.int64)
    traits[lengths >= LONG_CHARACTERS] |= LONG
    return traits


def _look_up_characters(text: str) -> NDArray[np.int64]:
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    traits = _TRAITS_BY_CODE.take(codes)
    if traits.all():
        return traits
    for code in np.unique(codes[traits == 0]).tolist():
        _TRAITS_BY_CODE[code] = classify_character(chr(code))
    return _TRAITS_BY_CODE.take(codes)


def _remove_tags(texts: list[str], rows: NDArray[np.intp], traits: Traits) -> None:
    """Take the tags out of these rows of `texts`, and bring their traits up to date."""
    tagged = []
    for row in rows.tolist():
        texts[row], count = TAG.subn(" ", texts[row])
        if count:
            tagged.append(row)
    traits[tagged] = _combine_characters([texts[row] for row in tagged]) | TAGS
