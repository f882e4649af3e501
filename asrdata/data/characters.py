"""What `check` and `describe` must agree on about a character: its script, and if it is seen."""

import re
import unicodedata

# The characters that no one can see, and that a model would learn all the same
INVISIBLE = re.compile(
    "["
    r"\x00-\x1f\x7f-\x9f"  # control codes
    r"\xad"  # the soft hyphen
    r"\u200b-\u200d\u2060-\u2064\ufeff"  # what has no width, such as a byte order mark
    r"\u061c\u200e\u200f\u202a-\u202e\u2066-\u206f"  # marks for the direction of writing
    r"\u2028\u2029"  # the separators of lines and paragraphs
    r"\u3164\uffa0"  # Hangul's fillers
    r"\ufff9-\uffff"  # placeholders, such as the one for bytes that could not be decoded
    r"\U000e0000-\U000e007f"  # invisible copies of ASCII
    "]"
)

_UNSPACED_ALPHABETS = (
    (0x0E00, 0x0FFF),  # Thai, Lao and Tibetan
    (0x1000, 0x109F),  # Myanmar
    (0x1780, 0x17FF),  # Khmer
)
# The scripts that put no space between words. Korean has spaces, and is not among them.
UNSPACED_RANGES = (
    *_UNSPACED_ALPHABETS,
    (0x2E80, 0x2FDF),  # Han radicals
    (0x3001, 0x312F),  # the punctuation of Chinese and Japanese, kana, and Bopomofo
    (0x31F0, 0x31FF),  # more Katakana
    (0x3400, 0x9FFF),  # Han
    (0xF900, 0xFAFF),  # more Han
    (0xFF01, 0xFF0F),  # full-width punctuation
    (0xFF1A, 0xFF1F),  # more of that
    (0xFF61, 0xFF9F),  # half-width Katakana
    (0x20000, 0x3FFFF),  # rare Han
)
# Arabic, Syriac, the scripts of South and Southeast Asia, and Mongolian
_JOINING_RANGES = (
    (0x0600, 0x109F),
    (0x1780, 0x1CFF),
    (0xA800, 0xABFF),
    (0xFB50, 0xFDFF),
    (0xFE70, 0xFEFC),
)
# The invisible characters that belong to the spelling of some scripts, with those scripts
_SPELLING_RANGES = {
    "\N{ZERO WIDTH NON-JOINER}": _JOINING_RANGES,
    "\N{ZERO WIDTH JOINER}": _JOINING_RANGES,
    "\N{ZERO WIDTH SPACE}": _UNSPACED_ALPHABETS,
}
_SPELLING_SCRIPTS = {
    invisible: re.compile(f"[{''.join(f'{first:c}-{last:c}' for first, last in ranges)}]")
    for invisible, ranges in _SPELLING_RANGES.items()
}

# A letter's script is the first word of its Unicode name, but for these.
_SCRIPT_BY_WORD = {
    "CJK": "Han",
    "IDEOGRAPHIC": "Han",
    "HIRAGANA": "Kana",
    "KATAKANA": "Kana",
    "KATAKANA-HIRAGANA": "Kana",
    "COMBINING": "Accents",
    "MODIFIER": "Accents",
    "OL": "Ol Chiki",
    "MEETEI": "Meetei Mayek",
    "NKO": "N'Ko",
}


def name_script(letter: str) -> str:
    """Name the script of a letter or a mark. Hiragana and Katakana are both "Kana"."""
    if ord(letter) < 0x100:  # The sign for "micro" would count as Greek.
        return "Latin"
    plain = unicodedata.normalize("NFKC", letter).strip()[:1] or letter  # such as a full-width one
    word = unicodedata.name(plain, "UNNAMED").partition(" ")[0]
    return _SCRIPT_BY_WORD.get(word, word.title())


def is_spelled_with(invisible: str, letters: str) -> bool:
    """Tell whether the script of any of these letters spells with an invisible character."""
    scripts = _SPELLING_SCRIPTS.get(invisible)
    return bool(scripts and scripts.search(letters))
