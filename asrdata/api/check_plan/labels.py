"""The `labels` of a check: the characters themselves, or a file that lists them."""

import os
import re
from collections.abc import Iterable
from typing import TypeAlias

import msgspec

from asrdata.data.ledger import excerpt
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.storage import PathLike
from asrdata.runtime.textfiles import describe_bad_byte, read_document

LabelsLike: TypeAlias = Iterable[str] | PathLike

_SUFFIXES = (".json", ".txt", ".vocab")
_SPACES = frozenset(("|", "▁", "<space>"))
# Such as <pad> and [UNK], and the symbols #0, #1, ... that icefall adds for its graphs.
_SPECIAL_TOKEN = re.compile(r"<.+>|\[.+\]|#\d+")
_TOKEN_AND_NUMBER = re.compile(r"(.+?)[ \t]+-?\d+(?:\.\d+)?[ \t]*")
_STARTS_JSON = re.compile(r'\s*[\[{]\s*"')


def find_labels_file(labels: LabelsLike | None) -> str | None:
    """Give the file that `labels` names, if it is not an alphabet itself."""
    if isinstance(labels, os.PathLike):
        return os.fspath(labels)
    if not isinstance(labels, str):
        return None
    # The alphabet "abc" stays one, even beside a file of that name.
    looks_like_path = "." in labels or "/" in labels
    is_file = labels.lower().endswith(_SUFFIXES) or (looks_like_path and storage.is_file(labels))
    return labels if is_file else None


def read_labels(labels: LabelsLike) -> Iterable[str]:
    """Give the labels, from their file if they name one."""
    if (path := find_labels_file(labels)) is None:
        assert not isinstance(labels, os.PathLike)
        return labels
    tokens = [" " if token in _SPACES else token for token in _read_tokens(path)]
    tokens = [token for token in tokens if token and not _SPECIAL_TOKEN.fullmatch(token)]
    if not tokens:
        raise UsageError(f"{path} lists no labels. Give the model's vocabulary, or its characters.")
    pieces = [token for token in tokens if len(token) > 1]
    if 2 * len(pieces) > len(tokens):
        raise UsageError(
            f"{path} lists subwords or words, such as {excerpt(pieces[-1])}, and --labels takes "
            "characters. Give the model's --tokenizer instead."
        )
    return tokens


def _drop_number(line: str) -> str:
    found = _TOKEN_AND_NUMBER.fullmatch(line)
    return found[1] if found else line.strip(" \t") or line[:1]  # The space is a token too.


def _read_tokens(path: str) -> list[str]:
    try:
        text = read_document(path, "the size of a row").decode()
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: {describe_bad_byte(error)}. Save it as UTF-8.") from error
    if not (path.lower().endswith(".json") or _STARTS_JSON.match(text)):
        lines = text.replace("\r\n", "\n").split("\n")
        return list(map(_drop_number, lines))
    try:
        return list(msgspec.json.decode(text, type=dict[str, int] | list[str]))
    except msgspec.DecodeError as error:
        raise UsageError(
            f"{path} is neither a JSON object from tokens to ids nor a list of tokens ({error}). "
            "Give the vocabulary of one language, or for a tokenizer.json use --tokenizer."
        ) from error
