"""Which tokenizer counts the tokens. Nothing is loaded here."""

import os
from collections.abc import Callable, Iterator, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from asrdata.errors import UsageError

BUILT_IN = ("chars", "words")
PROMPT_FORMATS = ("canary", "canary2")  # those of NeMo's formats that we can fill in
SPECIAL_LANGUAGE = "spl_tokens"  # the member of Canary's tokenizer that has the prompt's tokens
# What a tokenizer's folder may hold: NeMo's or Hugging Face's files, icefall's, or WordPiece's.
FOLDER_FILES = ("tokenizer.model", "tokenizer.json", "bpe.model", "vocab.txt")


class _Encoder(Protocol):
    """A tokenizer of SentencePiece or of Hugging Face."""

    def encode(self, *args: Any, **kwargs: Any) -> Any: ...


class _TokenizerSpec(Protocol):
    """One of NeMo's tokenizers."""

    def text_to_ids(self, *args: Any, **kwargs: Any) -> Any: ...


LoadedTokenizer: TypeAlias = _Encoder | _TokenizerSpec | Callable[[str], Sized | int]
TokenizerLike: TypeAlias = Literal["chars", "words"] | str | os.PathLike[str] | LoadedTokenizer


@dataclass(frozen=True)
class TokenizerFile:
    """A SentencePiece model or a WordPiece vocabulary, as a NeMo config names it."""

    path: str
    member: str | None = None  # its name, if `path` is the archive that holds it
    is_wordpiece: bool = False


@dataclass(frozen=True)
class Aggregate:
    """NeMo's `type: agg`: a tokenizer for each language, in the order of their ids."""

    members: Mapping[str, TokenizerFile]
    is_canary: bool = False  # It knows special tokens and timestamps.


@dataclass(frozen=True, eq=False)
class InMemory:
    """A tokenizer that the caller has loaded, or a function."""

    tokenizer: Any


Model: TypeAlias = str | TokenizerFile | Aggregate | InMemory  # A string is as the user gave it.


class TokenizerName(str):
    """The name that results show for a tokenizer, which also knows the way to that tokenizer.

    So the reading options stay plain values that can be compared, printed and sent to workers.
    """

    model: Model
    prompt_format: str | None

    def __new__(cls, name: str, model: Model, prompt_format: str | None = None) -> "TokenizerName":
        self = super().__new__(cls, name)
        self.model, self.prompt_format = model, prompt_format
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.model, InMemory):  # It may not be picklable, and no worker needs it.
            return str, (str(self),)
        return TokenizerName, (str(self), self.model, self.prompt_format)

    def __deepcopy__(self, _memo: object) -> "TokenizerName":
        return self


def name_tokenizer(tokenizer: TokenizerLike) -> str:
    """Turn whatever `tokenizer=` takes into a string from which it can be loaded."""
    if isinstance(tokenizer, str):
        return tokenizer
    if isinstance(tokenizer, os.PathLike):
        return os.fspath(tokenizer)
    has_method = hasattr(tokenizer, "encode") or hasattr(tokenizer, "text_to_ids")
    if isinstance(tokenizer, type) or not (has_method or callable(tokenizer)):
        raise UsageError(
            "tokenizer must be chars, words, a path, a loaded tokenizer or a function, "
            f"not {tokenizer!r:.60}."
        )
    function_name = getattr(tokenizer, "__name__", None)
    name = f"{function_name}()" if function_name else f"a loaded {type(tokenizer).__name__}"
    return TokenizerName(name, InMemory(tokenizer))


def add_prompt(tokenizer: TokenizerLike, prompt_format: object) -> str:
    """Count the tokens of this prompt too, if we know its format.

    Characters and words stay as they are, since no model has those and a prompt.
    """
    name = name_tokenizer(tokenizer)
    if prompt_format not in PROMPT_FORMATS or name in BUILT_IN:
        return name
    return TokenizerName(f"{name} with {prompt_format} prompts", get_model(name), prompt_format)


def get_model(name: str) -> Model:
    return name.model if isinstance(name, TokenizerName) else name


def list_tokenizer_files(name: str) -> Iterator[str]:
    """Yield the paths from which a tokenizer may be read."""
    model = get_model(name)
    if isinstance(model, Aggregate):
        yield from (member.path for member in model.members.values())
    elif isinstance(model, TokenizerFile):
        yield model.path
    elif isinstance(model, str) and model not in BUILT_IN:
        yield from (model, *(os.path.join(model, file) for file in FOLDER_FILES))
