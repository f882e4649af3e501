"""LJSpeech's `id|text|normalized text` and Piper's `id|speaker|text`, which have the same shape."""

import difflib
import re

from asrdata.data.formats.tables.cells import Shape
from asrdata.data.formats.tables.delimited import DelimitedTable
from asrdata.data.formats.tables.headings import is_number, names_audio
from asrdata.data.formats.tables.preview import Preview

_SIMILARITY = 0.6  # Spelling out numbers and abbreviations leaves far more of a sentence than this.
_COMPARED_CHARACTERS = 200
_NAME_WORDS = 3
_PLAIN_NAME = re.compile(r"[A-Za-z][\w.-]*", re.ASCII)
_SENTENCE_END = re.compile(r"[.!?\u3002\uff01\uff1f\u0964\u061f]\W*$")
_UNSPACED_SENTENCE = re.compile(r"[\u3040-\u9fff].{7}")  # Chinese or Japanese, longer than a name
_TWO_WORDS = re.compile(r"[^\W\d]{2}\S*\s.*[^\W\d]{2}")


class BarTable(DelimitedTable):
    """Three columns between bars, without a header. Their content tells which has the text."""

    def has_shape(self, path: str, head: str, shape: Shape) -> bool:
        return (shape.delimiter, shape.header_line, len(shape.first_cells)) == ("|", 0, 3)

    def describe_layout(self, preview: Preview) -> dict[str, str]:
        if len(preview.names) != 3:
            return super().describe_layout(preview)
        if any(map(names_audio, preview.list_cells(1) + preview.list_cells(2))):
            return {}
        pairs = [(row[1], row[2]) for row in preview.rows if len(row) >= 3]
        if 2 * sum(_is_same_sentence(*pair) for pair in pairs) >= len(pairs):
            return {"audio": "1", "text": "2"}
        if _are_speakers_and_sentences(pairs):
            return {"audio": "1", "speaker": "2", "text": "3"}
        if _are_speakers_and_sentences([(third, second) for second, third in pairs]):
            return {"audio": "1", "text": "2"}
        # The third column may also be a reading, phonemes, or empty.
        sentences = {second for second, _ in pairs if _is_sentence(second)}
        return {"audio": "1", "text": "2"} if 2 * len(sentences) > len(pairs) else {"audio": "1"}


def _is_sentence(text: str) -> bool:
    """Tell whether a text cannot well be a speaker's name."""
    is_long = len(text.split()) > _NAME_WORDS or _UNSPACED_SENTENCE.search(text)
    return bool(is_long or _SENTENCE_END.search(text[-_COMPARED_CHARACTERS:]))


def _is_full_name(text: str) -> bool:
    return text.istitle() and not _is_sentence(text)


def _is_same_sentence(written: str, normalized: str) -> bool:
    texts = [re.sub(r"\W", "", text.casefold()) for text in (written, normalized)]
    first, second = (text[:_COMPARED_CHARACTERS] for text in texts)
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio() >= _SIMILARITY


def _are_speakers_and_sentences(pairs: list[tuple[str, str]]) -> bool:
    """Tell whether each pair is a speaker's name and then a sentence. One pair shows nothing."""
    names = {name for name, _ in pairs}
    sentences = [text for _, text in pairs if not (is_number(text) or _is_full_name(text))]
    if len(pairs) < 2 or any(len(name.split()) > _NAME_WORDS for name in names):
        return False
    if 2 * len(set(sentences)) <= len(sentences) and not any(map(_is_sentence, sentences)):
        return False  # Both columns repeat, as spoken commands and their speakers do.
    # A name that comes with several sentences is no spelling of either.
    if 2 * len(names) <= len(set(pairs)):
        return 2 * sum(" " in text or not text.isascii() for text in sentences) >= len(pairs)
    are_plain_names = all(map(_PLAIN_NAME.fullmatch, names))
    return are_plain_names and 2 * sum(bool(_TWO_WORDS.search(t)) for t in sentences) > len(pairs)
