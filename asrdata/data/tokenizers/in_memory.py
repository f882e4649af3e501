"""Tokenizers that the caller has loaded, and functions. Each is known by what it can do."""

import functools
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from asrdata.data.ledger import excerpt
from asrdata.data.tokenizers.languages import Languages, join_languages
from asrdata.data.tokenizers.models import load_model
from asrdata.data.tokenizers.tokenizer import WHISPER_TOKEN, Tokenizer, Tokens
from asrdata.errors import UsageError


def adopt_tokenizer(name: str, loaded: Any) -> Tokenizer | Languages:
    """Count with a loaded tokenizer, or with a function from a text to its tokens.

    A model that can be saved whole is copied, and then counts as its file would. Anything else is
    code of the caller's: it is called in this process, and its counts are never cached.
    """
    if hasattr(loaded, "serialized_model_proto"):  # SentencePiece
        return load_model("sentencepiece", name, loaded.serialized_model_proto())
    if hasattr(loaded, "encode_batch") and hasattr(loaded, "to_str"):  # Hugging Face's tokenizers
        return _copy_hugging_face(name, loaded)
    if hasattr(loaded, "tokenizers_dict"):  # NeMo's AggregateTokenizer
        members = {
            language: _adopt_nemo_tokenizer(name, member)
            for language, member in loaded.tokenizers_dict.items()
        }
        special_ids = getattr(loaded, "special_tokens", None)  # Only Canary's has them.
        return join_languages(members, special_ids is not None, special_ids)
    if hasattr(loaded, "text_to_ids"):
        return _adopt_nemo_tokenizer(name, loaded)
    if hasattr(loaded, "convert_tokens_to_ids"):  # transformers
        return _adopt_transformers_tokenizer(name, loaded)
    function = loaded if callable(loaded) else loaded.encode
    return Tokenizer(name, functools.partial(_call_on_each, name, function), None)


def _copy_hugging_face(name: str, loaded: Any) -> Tokenizer:
    try:
        settings = loaded.to_str()
    except Exception as error:  # A part that is written in Python cannot be saved.
        raise UsageError(
            f"Cannot copy {name}: {error}. Give a function instead, such as "
            "lambda text: tokenizer.encode(text).ids."
        ) from error
    return load_model("tokenizers", name, settings.encode())


def _adopt_transformers_tokenizer(name: str, loaded: Any) -> Tokenizer:
    return Tokenizer(
        name,
        split=functools.partial(_call_transformers, loaded),
        identity=None,
        vocabulary=len(loaded),
        unknown_ids=_list_ids(loaded.unk_token_id),
        is_whispers=loaded.convert_tokens_to_ids(WHISPER_TOKEN) not in (None, loaded.unk_token_id),
    )


def _adopt_nemo_tokenizer(name: str, loaded: Any) -> Tokenizer:
    split = functools.partial(_call_on_each, name, loaded.text_to_ids)
    unknown_ids = _list_ids(getattr(loaded, "unk_id", None))
    return Tokenizer(name, split, None, getattr(loaded, "vocab_size", 0), unknown_ids)


def _list_ids(unknown_id: int | None) -> frozenset[int]:
    return frozenset([] if unknown_id is None else [unknown_id])


def _call_transformers(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    if not texts:
        return []
    ids: list[list[int]] = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
    return ids


def _call_on_each(name: str, function: Callable[[str], Any], texts: list[str]) -> list[Tokens]:
    return [_read_tokens(name, function(text)) for text in texts]


def _read_tokens(name: str, result: Any) -> Tokens:
    """Take what a function has returned for one text: its tokens, or their number."""
    if isinstance(result, list):
        tokens = result
    elif isinstance(result, numbers.Integral) and int(result) >= 0:
        return [None] * int(result)
    elif hasattr(result, "tolist"):  # an array or a tensor
        tokens = result.tolist()
    elif hasattr(result, "__len__") and not isinstance(result, Mapping):
        tokens = list(getattr(result, "ids", result))  # Hugging Face's Encoding has `ids`.
    else:
        tokens = None
    # The length of a batch of one text, or of a mapping, would pass for a number of tokens.
    if not isinstance(tokens, list) or (tokens and isinstance(tokens[0], list)):
        raise UsageError(
            f"The tokenizer {name} must return the tokens of one text, or their number, "
            f"and not {excerpt(result)}."
        )
    return tokens
