"""Counting the tokens of transcripts."""

import functools
import importlib
import json
import os
import tarfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from asrdata.config.nemo.documents import archive_member, load_document
from asrdata.errors import UsageError

Pieces = Sequence[Any]


@dataclass(frozen=True)
class Tokenizer:
    name: str
    split: Callable[[list[str]], Sequence[Pieces]]  # each text as a sequence of its tokens
    vocabulary: int = 0  # how many ids there are; 0 if the tokens are not ids

    def with_ids(self) -> "Tokenizer":
        """For measuring memory, where any ids will do in place of words."""
        if self.vocabulary:
            return self
        return Tokenizer(
            self.name,
            lambda texts: [[1 + n % 2 for n in range(len(tokens))] for tokens in self.split(texts)],
            3,
        )


class Alphabet:
    """Token ids for a character model: places in `labels`, or from 1 among those observed."""

    def __init__(self, labels: Sequence[str] | None = None, unknown_id: int = -1) -> None:
        self._given, self._unknown_id = labels, unknown_id
        self._observed: set[str] = set()

    @property
    def labels(self) -> tuple[str, ...]:
        return ("<blank>", *sorted(self._observed)) if self._given is None else tuple(self._given)

    @property
    def unknown(self) -> list[str]:
        return sorted(self._observed - set(self.labels))

    def observer(self) -> Tokenizer:
        """Counts characters, and notes which there are."""

        def split(texts: list[str]) -> list[str]:
            self._observed.update("".join(texts))
            return texts

        return Tokenizer("chars", split)

    def tokenizer(self) -> Tokenizer:
        ids = {label: number for number, label in enumerate(self.labels)}
        return Tokenizer(
            "chars", functools.partial(_character_ids, ids, self._unknown_id), len(ids)
        )


def _character_ids(ids: dict[str, int], unknown_id: int, texts: list[str]) -> list[list[int]]:
    return [[n for c in text if (n := ids.get(c, unknown_id)) >= 0] for text in texts]


def load_tokenizer(name: str) -> Tokenizer:
    """`chars`, `words`, a SentencePiece model, a `tokenizer.json`, or a `.nemo` archive."""
    if name == "chars":
        return Tokenizer(name, lambda texts: texts)
    if name == "words":
        return Tokenizer(name, lambda texts: [text.split() for text in texts])
    if not os.path.isfile(name):
        raise UsageError(f"The tokenizer must be chars, words or a file, and {name} is no file.")
    if tarfile.is_tarfile(name):
        return _from_archive(name)
    with open(name, "rb") as file:
        content = file.read()
    is_json = content.removeprefix(b"\xef\xbb\xbf").lstrip(b" \t\r\n").startswith(b"{")
    return _hugging_face(name, content) if is_json else _sentencepiece(name, content)


def _from_archive(path: str) -> Tokenizer:
    config = load_document(path)
    section = config.get("tokenizer") if isinstance(config, dict) else None
    if not isinstance(section, dict):  # a character model
        return Tokenizer(path, load_tokenizer("chars").split)
    if section.get("type", "bpe") != "bpe":
        raise UsageError(
            f"{path} has a tokenizer of type {section['type']}. Unpack the archive and give one "
            "SentencePiece model or tokenizer.json."
        )
    member = os.path.basename(str(section.get("model_path") or "tokenizer.model"))
    return _sentencepiece(path, archive_member(path, member.removeprefix("nemo:")))


def _sentencepiece(name: str, content: bytes) -> Tokenizer:
    processor = _extra("sentencepiece").SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(content)
    except (RuntimeError, ValueError) as error:
        raise UsageError(
            f"{name} is neither a SentencePiece model nor a tokenizer.json."
        ) from error
    return Tokenizer(name, processor.encode, processor.vocab_size())


def _hugging_face(name: str, content: bytes) -> Tokenizer:
    library = _extra("tokenizers")
    try:
        settings: Any = {**json.loads(content), "padding": None, "truncation": None}
        tokenizer = library.Tokenizer.from_str(json.dumps(settings))
        vocabulary = len(settings["model"]["vocab"]) + len(settings.get("added_tokens") or ())
        if hasattr(tokenizer, "compile"):  # Since tokenizers 1.0, only a compiled one encodes.
            tokenizer = tokenizer.compile()
    except Exception as error:  # The library raises nothing more specific.
        raise UsageError(f"{name} is not a tokenizer.json: {error}") from error
    return Tokenizer(name, functools.partial(_encoded_ids, tokenizer), vocabulary)


def _encoded_ids(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return [
        list(encoding.ids) for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)
    ]


def _extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"This tokenizer needs one more package: pip install {module}") from error
