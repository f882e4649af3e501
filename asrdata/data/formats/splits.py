"""Telling the splits of a corpus, such as train and test, by the names of its files and folders."""

import re

# The words by which Hugging Face tells each split. It takes them only in lower case, but a corpus
# with TRAIN and TEST must not be read as one either.
_WORDS_BY_SPLIT = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
SPLITS = tuple(_WORDS_BY_SPLIT)
SPLIT_WORDS = tuple(word for words in _WORDS_BY_SPLIT.values() for word in words)

_MENTIONS = {
    split: re.compile(rf"(^|[-._ 0-9/])({'|'.join(words)})([-._ 0-9/]|$)", re.IGNORECASE)
    for split, words in _WORDS_BY_SPLIT.items()
}


def find_split(name: str) -> str:
    """Find the split that a name or a relative path mentions. If none, return ""."""
    return next((split for split, mention in _MENTIONS.items() if mention.search(name)), "")
