"""The characters of a transcript that no one can see, and that a model would learn all the same."""

import re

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

# Arabic, Syriac, the scripts of South and Southeast Asia, and Mongolian
_JOINING_SCRIPTS = re.compile(
    r"[\u0600-\u109f\u1780-\u1cff\ua800-\uabff\ufb50-\ufdff\ufe70-\ufefc]"
)
# Thai, Lao, Tibetan, Myanmar and Khmer
_UNSPACED_SCRIPTS = re.compile(r"[\u0e00-\u109f\u1780-\u17ff]")
# The characters that belong to the spelling of some scripts, with those scripts
_PROPER_BESIDE = {
    "\N{ZERO WIDTH NON-JOINER}": _JOINING_SCRIPTS,
    "\N{ZERO WIDTH JOINER}": _JOINING_SCRIPTS,
    "\N{ZERO WIDTH SPACE}": _UNSPACED_SCRIPTS,
}


def find_control_codes(text: str) -> list[str]:
    """List a text's control codes and invisible characters, except where its script uses them."""
    codes = []
    for match in INVISIBLE.finditer(text):
        scripts = _PROPER_BESIDE.get(match[0])
        if not (scripts and scripts.search(text, match.start() - 1, match.end() + 1)):
            codes.append(match[0])
    return codes
