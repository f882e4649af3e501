"""Counting the tokens of transcripts."""

import functools
import hashlib
import importlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from asrdata.config.nemo.documents import is_archive, load_document, read_archive_member
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import read_document, read_head

Library = Literal["sentencepiece", "tokenizers"]
Tokens = Sequence[Any]  # ids, or pieces of text
Split = Callable[[list[str]], Sequence[Tokens]]


@dataclass(frozen=True)
class Tokenizer:
    """Splits texts into tokens. It can be pickled, for workers."""

    name: str
    split: Split  # gives each text as a sequence of its tokens
    identity: str  # differs whenever the number of tokens in a text could
    vocabulary: int = 0  # how many ids there are; 0 if the tokens are not ids

    def with_ids(self) -> "Tokenizer":
        """Make the tokens ids, for measuring memory, where any ids will do in place of words."""
        if self.vocabulary:
            return self
        return replace(self, split=functools.partial(_invent_ids, self.split), vocabulary=3)


@dataclass(frozen=True)
class Alphabet:
    """Token ids for a character model: places in the given labels, or from 1 if there are none."""

    characters: str  # those that occur in the data
    given_labels: Sequence[str] | None = None
    unknown_id: int = -1  # A negative one leaves such characters out.

    @property
    def labels(self) -> tuple[str, ...]:
        if self.given_labels is None:
            return ("<blank>", *sorted(self.characters))
        return tuple(self.given_labels)

    @property
    def unknown(self) -> list[str]:
        return sorted(set(self.characters) - set(self.labels))

    def make_tokenizer(self) -> Tokenizer:
        ids = {label: number for number, label in enumerate(self.labels)}
        split = functools.partial(_look_up_characters, ids, self.unknown_id)
        return Tokenizer("chars", split, repr((ids, self.unknown_id)), len(ids))


def _invent_ids(split: Split, texts: list[str]) -> list[list[int]]:
    return [[1 + place % 2 for place in range(len(tokens))] for tokens in split(texts)]


def _split_into_characters(texts: list[str]) -> list[str]:
    return texts


def _split_into_words(texts: list[str]) -> list[list[str]]:
    return [text.split() for text in texts]


def _look_up_characters(ids: dict[str, int], unknown_id: int, texts: list[str]) -> list[list[int]]:
    return [[n for c in text if (n := ids.get(c, unknown_id)) >= 0] for text in texts]


def load_tokenizer(name: str) -> Tokenizer:
    """Load `chars`, `words`, a SentencePiece model, a `tokenizer.json`, or a `.nemo` archive."""
    if name == "chars":
        return Tokenizer(name, _split_into_characters, name)
    if name == "words":
        return Tokenizer(name, _split_into_words, name)
    if not storage.is_file(name):
        raise UsageError(f"The tokenizer must be chars, words or a file, and {name} is no file.")
    if is_archive(name):
        return _load_from_archive(name)
    if read_head(name).lstrip(" \t\r\n").startswith("{"):
        return _load_model("tokenizers", name, read_document(name))
    return _load_model("sentencepiece", name, storage.read_bytes(name))


def _load_from_archive(path: str) -> Tokenizer:
    config = load_document(path)
    section = config.get("tokenizer") if isinstance(config, dict) else None
    if not isinstance(section, dict):  # a character model
        return replace(load_tokenizer("chars"), name=path)
    if section.get("type", "bpe") != "bpe":
        raise UsageError(
            f"{path} has a tokenizer of type {section['type']}. Unpack the archive and give one "
            "SentencePiece model or tokenizer.json."
        )
    member = os.path.basename(str(section.get("model_path") or "tokenizer.model"))
    return _load_model(
        "sentencepiece", path, read_archive_member(path, member.removeprefix("nemo:"))
    )


def _load_model(library: Library, name: str, content: bytes) -> Tokenizer:
    _, vocabulary = _build_model(library, name, content)
    version = getattr(_import_extra(library), "__version__", "")
    identity = f"{library} {version} {hashlib.sha256(content).hexdigest()}"
    split = functools.partial(_split_with_model, library, name, content)
    return Tokenizer(name, split, identity, vocabulary)


def _split_with_model(
    library: Library, name: str, content: bytes, texts: list[str]
) -> Sequence[Tokens]:
    split, _ = _build_model(library, name, content)
    return split(texts)


@functools.lru_cache(maxsize=4)
def _build_model(library: Library, name: str, content: bytes) -> tuple[Split, int]:
    """Build a model once in each process. Returns its function and the size of its vocabulary."""
    build = _build_hugging_face if library == "tokenizers" else _build_sentencepiece
    return build(name, content)


def _build_sentencepiece(name: str, content: bytes) -> tuple[Split, int]:
    processor = _import_extra("sentencepiece").SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(content)
    except (RuntimeError, ValueError) as error:
        raise UsageError(
            f"{name} is neither a SentencePiece model nor a tokenizer.json."
        ) from error
    return processor.encode, processor.vocab_size()


def _build_hugging_face(name: str, content: bytes) -> tuple[Split, int]:
    library = _import_extra("tokenizers")
    try:
        settings: Any = {**json.loads(content), "padding": None, "truncation": None}
        tokenizer = library.Tokenizer.from_str(json.dumps(settings))
        vocabulary = len(settings["model"]["vocab"]) + len(settings.get("added_tokens") or ())
        if hasattr(tokenizer, "compile"):  # Since tokenizers 1.0, only a compiled one encodes.
            tokenizer = tokenizer.compile()
    except Exception as error:  # The library raises nothing more specific.
        raise UsageError(f"{name} is not a tokenizer.json: {error}") from error
    return functools.partial(_encode_texts, tokenizer), vocabulary


def _encode_texts(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return [
        list(encoding.ids) for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)
    ]


def _import_extra(module: Library) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"This tokenizer needs one more package: pip install {module}") from error
