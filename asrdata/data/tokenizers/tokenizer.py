"""What every tokenizer can do, whatever it was made from."""

import functools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from asrdata.data.prompts import blame_alt_text
from asrdata.data.transcripts import Transcript, list_alt_texts, read_transcript
from asrdata.data.utterance import Utterance
from asrdata.errors import RowError, UsageError

Tokens = Sequence[Any]  # ids, or pieces of text
Split = Callable[[list[str]], Sequence[Tokens]]

WHISPER_TOKEN = "<|notimestamps|>"  # by which Whisper's vocabularies are known


@dataclass(frozen=True)
class FieldRules:
    """How a tokenizer goes by a row's fields: by its language, or for its prompt."""

    split: Callable[[Sequence[Transcript]], Sequence[Tokens]]  # A faulty one gets no tokens.
    find_fault: Callable[[Transcript], RowError | None]


@dataclass(frozen=True)
class Tokenizer:
    """Splits texts into tokens. One that has an `identity` can be pickled, for workers."""

    name: str
    split: Split  # gives each text as a sequence of its tokens, without any prompt
    # It differs whenever the number of tokens in a text could. Code of the caller's has none.
    identity: str | None
    vocabulary: int = 0  # how many ids there are; 0 if that is unknown, or the tokens are not ids
    unknown_ids: frozenset[int] = frozenset()  # the id of <unk>, in each language
    rules: FieldRules | None = None
    unprompted: "Tokenizer | None" = None  # the same without its prompt, if it has one
    edge_tokens: int = 0  # how many of <s> and </s> it has, which NeMo may put around a text
    is_whispers: bool = False

    def split_transcripts(self, transcripts: Sequence[Transcript]) -> Sequence[Tokens]:
        if self.rules:
            return self.rules.split(transcripts)
        return self.split([transcript.text for transcript in transcripts])

    def split_utterances(self, utterances: Sequence[Utterance]) -> Sequence[Tokens]:
        """Give each row's tokens, with its prompt. A row that has a fault gets none."""
        if self.rules:
            return self.rules.split(list(map(read_transcript, utterances)))
        return self.split([utterance.text or "" for utterance in utterances])

    def find_fault(self, utterance: Utterance, *, with_alt_texts: bool = True) -> RowError | None:
        """Say why NeMo could make no tokens of a row, for want of its language or its prompt."""
        if not self.rules:
            return None
        transcript = read_transcript(utterance)
        if (fault := self.rules.find_fault(transcript)) or not with_alt_texts:
            return fault
        try:
            faults = map(self.rules.find_fault, list_alt_texts(transcript.fields))
        except RowError as error:
            return error
        return next(map(blame_alt_text, filter(None, faults)), None)

    def without_prompt(self) -> "Tokenizer":
        return self.unprompted or self

    def with_ids(self) -> "Tokenizer":
        """Make the tokens ids, for measuring memory, where any ids will do in place of words."""
        if self.vocabulary:
            return self
        return replace(self._convert_tokens(_invent_ids), vocabulary=3)

    def require_ids(self) -> "Tokenizer":
        """Refuse a tokenizer whose tokens are not a model's ids. A function shows that in use."""
        if self.vocabulary:
            return self
        if self.identity:
            raise _describe_lack_of_ids(self.name)
        return self._convert_tokens(functools.partial(_check_ids, self.name))

    def _convert_tokens(self, convert: Callable[[Tokens], Tokens]) -> "Tokenizer":
        def follow(split: Callable[[Any], Sequence[Tokens]]) -> Callable[[Any], list[Tokens]]:
            return functools.partial(_split_and_convert, split, convert)

        rules = replace(self.rules, split=follow(self.rules.split)) if self.rules else None
        return replace(self, split=follow(self.split), rules=rules)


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


def _split_and_convert(
    split: Callable[[Any], Sequence[Tokens]], convert: Callable[[Tokens], Tokens], texts: Any
) -> list[Tokens]:
    return list(map(convert, split(texts)))


def _invent_ids(tokens: Tokens) -> list[int]:
    return [1 + place % 2 for place in range(len(tokens))]


def _check_ids(name: str, tokens: Tokens) -> Tokens:
    if not all(isinstance(token, numbers.Integral) for token in tokens):
        raise _describe_lack_of_ids(name)
    return tokens


def _describe_lack_of_ids(name: str) -> UsageError:
    return UsageError(
        f"Token ids need labels, or the model's tokenizer, and {name} gives no ids. "
        "Give tokenizer=FILE, or a function that returns a list of integers."
    )


def _look_up_characters(ids: dict[str, int], unknown_id: int, texts: list[str]) -> list[list[int]]:
    return [[n for c in text if (n := ids.get(c, unknown_id)) >= 0] for text in texts]
