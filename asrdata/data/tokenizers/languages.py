"""Tokens that depend on a row's fields: NeMo's aggregate tokenizers, and Canary's prompts."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from asrdata.config.tokenizers import SPECIAL_LANGUAGE
from asrdata.data.ledger import excerpt
from asrdata.data.prompts import END_OF_TEXT, fill_prompt
from asrdata.data.tokenizers.tokenizer import FieldRules, Tokenizer, Tokens
from asrdata.data.transcripts import UNTOKENIZABLE, Transcript
from asrdata.errors import RowError, UsageError

_ANY_LANGUAGE = "*"  # the only member of a tokenizer that is not an aggregate
_TIMESTAMP = re.compile(r"<\|\d+\|>")
# Canary's first models name a language by two letters, and later ones also by its region.
_WITH_REGION = {"en": "en-US", "es": "es-ES", "fr": "fr-FR", "de": "de-DE"}


class _Stretch(NamedTuple):
    """Some text, and the member that splits it."""

    member: str
    text: str


_Part = _Stretch | list[Any]  # A list holds tokens that are known already.


@dataclass(frozen=True)
class Languages:
    """A tokenizer for each language, whose ids follow one another."""

    members: Mapping[str, Tokenizer]
    first_ids: Mapping[str, int]
    is_canary: bool  # A special token or a timestamp is one token, whatever the members say.
    special_ids: Mapping[str, int] | None  # None if Canary's are not known

    def make_tokenizer(self, name: str) -> Tokenizer:
        identities = [member.identity for member in self.members.values()]
        identity = repr((list(self.members), identities, self.is_canary))
        has_ids = self.special_ids is not None or not self.is_canary
        return Tokenizer(
            name,
            split=_refuse_bare_texts,
            identity=None if None in identities else identity,
            vocabulary=sum(m.vocabulary for m in self.members.values()) if has_ids else 0,
            unknown_ids=frozenset(
                self.first_ids[language] + unknown_id
                for language, member in self.members.items()
                for unknown_id in member.unknown_ids
            ),
            rules=_Splitter(self, None).make_rules(),
        )


def join_languages(
    members: Mapping[str, Tokenizer], is_canary: bool, special_ids: Mapping[str, int] | None
) -> Languages:
    sizes = [member.vocabulary for member in members.values()]
    first_ids = dict(zip(members, itertools.accumulate(sizes, initial=0), strict=False))
    return Languages(members, first_ids, is_canary, special_ids)


def make_prompted_tokenizer(
    name: str, model: Tokenizer | Languages, prompt_format: str
) -> Tokenizer:
    """Make the tokenizer that puts Canary's prompt before each text, and its end mark behind."""
    if isinstance(model, Languages):
        languages, plain = model, model.make_tokenizer(name)
        vocabulary = plain.vocabulary
    else:
        # A model that lacks the special tokens is taken for one member of Canary's tokenizer.
        bare, ended = model.split(["a", f"a{END_OF_TEXT}"])
        is_member = len(ended) != len(bare) + 1
        languages, plain = join_languages({_ANY_LANGUAGE: model}, is_member, None), model
        vocabulary = 0 if is_member else model.vocabulary
    return replace(
        plain,
        name=name,
        identity=plain.identity and f"{plain.identity} {prompt_format}",
        vocabulary=vocabulary,
        rules=_Splitter(languages, prompt_format).make_rules(),
        unprompted=plain,
    )


def _refuse_bare_texts(_texts: list[str]) -> Sequence[Tokens]:
    raise UsageError(
        "An aggregate tokenizer needs the language of each text, which is not known here. Give "
        "the tokenizer of one language."
    )


@dataclass(frozen=True)
class _Splitter:
    """Divides each transcript into parts, and has each member split all of its parts at once."""

    languages: Languages
    prompt_format: str | None

    def make_rules(self) -> FieldRules:
        return FieldRules(self.split, self.find_fault)

    def find_fault(self, transcript: Transcript) -> RowError | None:
        try:
            self._divide(transcript)
        except RowError as error:
            return error
        return None

    def split(self, transcripts: Sequence[Transcript]) -> list[Tokens]:
        divided = []
        for transcript in transcripts:
            try:
                divided.append(self._divide(transcript))
            except RowError:
                divided.append([])
        stretches = (part for parts in divided for part in parts if isinstance(part, _Stretch))
        tokens_of = self._split_stretches(stretches)
        joined: list[Tokens] = []
        for parts in divided:
            tokens: list[Any] = []
            for part in parts:
                tokens += tokens_of[part] if isinstance(part, _Stretch) else part
            joined.append(tokens)
        return joined

    def _split_stretches(self, stretches: Iterator[_Stretch]) -> dict[_Stretch, Tokens]:
        by_member = defaultdict(list)
        for stretch in dict.fromkeys(stretches):
            by_member[stretch.member].append(stretch)
        tokens_of: dict[_Stretch, Tokens] = {}
        for member, own in by_member.items():
            found = self.languages.members[member].split([stretch.text for stretch in own])
            if first_id := self.languages.first_ids[member]:
                found = [[first_id + token for token in tokens] for tokens in found]
            tokens_of.update(zip(own, found, strict=True))
        return tokens_of

    def _divide(self, transcript: Transcript) -> list[_Part]:
        if self.prompt_format is None:
            if not transcript.text:
                return []
            return self._divide_text(transcript.text, transcript.language)
        prompt = fill_prompt(transcript.fields, self.prompt_format)
        target = transcript.fields["target_lang"]
        language = target if transcript.language is None else transcript.language
        answer = self._divide_text(transcript.text + END_OF_TEXT, language)
        if not self.languages.is_canary:
            return [_Stretch(self._find_member(SPECIAL_LANGUAGE), prompt.join()), *answer]
        context = []
        if prompt.context:
            target = target.removeprefix("<|").removesuffix("|>")
            context = self._divide_text(prompt.context, target)
        return [self._look_up(prompt.opening), *context, self._look_up(prompt.closing), *answer]

    def _divide_text(self, text: str, language: Any) -> list[_Part]:
        member = self._find_member(language)
        if not self.languages.is_canary:
            return [_Stretch(member, text)]
        end = self._look_up([END_OF_TEXT] if text.endswith(END_OF_TEXT) else [])
        text = text.removesuffix(END_OF_TEXT)
        times = self._look_up(_TIMESTAMP.findall(text))
        if not times:
            return [_Stretch(member, text), end]
        # Wherever the timestamps stand, Canary puts one before the first word and two behind each.
        # Of any that are left over, it keeps the last.
        words = _TIMESTAMP.sub("", text).split()
        parts: list[_Part] = [times[:1]] if words else []
        for number, word in enumerate(words):
            parts += [_Stretch(member, word), times[1 + 2 * number : 3 + 2 * number]]
        if not words or len(times) > 1 + 2 * len(words):
            parts.append(times[-1:])
        return [*parts, end]

    def _find_member(self, language: Any) -> str:
        members = self.languages.members
        if _ANY_LANGUAGE in members:
            return _ANY_LANGUAGE
        if language is None:
            raise RowError(
                UNTOKENIZABLE,
                "the aggregate tokenizer needs the row's language, under the key that lang_field "
                "names; NeMo does not take it from a tag",
            )
        if isinstance(language, str):
            if language in members:
                return language
            if self.languages.is_canary and _WITH_REGION.get(language) in members:
                return _WITH_REGION[language]
        known = ", ".join(name for name in members if name != SPECIAL_LANGUAGE)
        message = f"the aggregate tokenizer has no language {excerpt(language)}, only {known}"
        raise RowError(UNTOKENIZABLE, message)

    def _look_up(self, special_tokens: Sequence[str]) -> list[Any]:
        ids = self.languages.special_ids
        if ids is None:
            return list(special_tokens)
        try:
            return [ids[token] for token in special_tokens]
        except KeyError as error:
            message = f"Canary's tokenizer has no special token {excerpt(error.args[0])}"
            raise RowError(UNTOKENIZABLE, message) from None
