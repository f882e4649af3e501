"""The characters of a transcript that no one can see, and that a model would learn all the same."""

from asrdata.data.characters import INVISIBLE, is_spelled_with


def find_control_codes(text: str) -> list[str]:
    """List a text's control codes and invisible characters, except where its script uses them."""
    codes = []
    for match in INVISIBLE.finditer(text):
        neighbours = text[max(match.start() - 1, 0) : match.end() + 1]
        if not is_spelled_with(match[0], neighbours):
            codes.append(match[0])
    return codes
