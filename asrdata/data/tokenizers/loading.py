"""From whatever names a tokenizer to the tokenizer."""

import os
from dataclasses import replace

from asrdata.config.nemo.documents import is_archive, load_document, read_archive_member
from asrdata.config.nemo.tokenizer import read_tokenizer
from asrdata.config.tokenizers import (
    FOLDER_FILES,
    SPECIAL_LANGUAGE,
    Aggregate,
    InMemory,
    Model,
    TokenizerFile,
    TokenizerLike,
    TokenizerName,
    get_model,
    name_tokenizer,
)
from asrdata.data.tokenizers.hugging_face import (
    CONFIG_FILE,
    fetch_tokenizer_folder,
    is_model_name,
    load_with_transformers,
)
from asrdata.data.tokenizers.in_memory import adopt_tokenizer
from asrdata.data.tokenizers.languages import Languages, join_languages, make_prompted_tokenizer
from asrdata.data.tokenizers.models import list_pieces, load_model, load_wordpiece
from asrdata.data.tokenizers.tokenizer import Tokenizer
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import read_document, read_head


def load_tokenizer(tokenizer: TokenizerLike) -> Tokenizer:
    """Load a tokenizer by its name or path, or take a loaded tokenizer or a function."""
    name = name_tokenizer(tokenizer)
    shown = str(name)
    model = _load(shown, get_model(name))
    if isinstance(name, TokenizerName) and name.prompt_format:
        return make_prompted_tokenizer(shown, model, name.prompt_format)
    if isinstance(model, Languages):
        return model.make_tokenizer(shown)
    return replace(model, name=shown)


def _load(name: str, model: Model) -> Tokenizer | Languages:
    if isinstance(model, InMemory):
        return adopt_tokenizer(name, model.tokenizer)
    if isinstance(model, Aggregate):
        return _load_aggregate(model)
    if isinstance(model, TokenizerFile):
        return _load_file(model, _read_file(model))
    if model == "chars":
        return Tokenizer(model, _split_into_characters, model)
    if model == "words":
        return Tokenizer(model, _split_into_words, model)
    if is_model_name(model):
        return _load_folder(fetch_tokenizer_folder(model))
    return _load_folder(model) if storage.is_folder(model) else _load_path(model)


def _split_into_characters(texts: list[str]) -> list[str]:
    return texts


def _split_into_words(texts: list[str]) -> list[list[str]]:
    return [text.split() for text in texts]


def _load_folder(folder: str) -> Tokenizer | Languages:
    paths = (os.path.join(folder, name) for name in FOLDER_FILES)
    path = next(filter(storage.is_file, paths), None)
    if path is None and storage.is_file(os.path.join(folder, CONFIG_FILE)):
        return adopt_tokenizer(folder, load_with_transformers(folder))
    if path is None:
        raise UsageError(f"{folder} holds no tokenizer: none of {', '.join(FOLDER_FILES)}.")
    if path.endswith(".txt"):
        return load_wordpiece(path, read_document(path))
    return _load_path(path)


def _load_path(path: str) -> Tokenizer | Languages:
    if not storage.is_file(path):
        raise UsageError(
            f"The tokenizer must be chars, words, a file or a folder, and {path} is no file."
        )
    if is_archive(path):
        return _load_archive(path)
    if read_head(path).lstrip(" \t\r\n").startswith("{"):
        return load_model("tokenizers", path, read_document(path))
    return load_model("sentencepiece", path, storage.read_bytes(path))


def _load_archive(path: str) -> Tokenizer | Languages:
    config = load_document(path)
    if not (isinstance(config, dict) and isinstance(config.get("tokenizer"), dict)):
        return _load(path, "chars")  # a character model
    name = read_tokenizer(config, path)
    if name is None:
        raise UsageError(
            f"{path} has a kind of tokenizer that asrdata cannot load. Give one SentencePiece "
            "model or tokenizer.json from it, or in Python the model's own tokenizer."
        )
    return _load(path, name.model)


def _load_aggregate(aggregate: Aggregate) -> Languages:
    contents = {language: _read_file(file) for language, file in aggregate.members.items()}
    members = {
        language: _load_file(file, contents[language])
        for language, file in aggregate.members.items()
    }
    languages = join_languages(members, aggregate.is_canary, None)
    if not (aggregate.is_canary and SPECIAL_LANGUAGE in members):
        return languages
    pieces = list_pieces(members[SPECIAL_LANGUAGE].name, contents[SPECIAL_LANGUAGE])
    numbered = enumerate(pieces, languages.first_ids[SPECIAL_LANGUAGE])
    return replace(languages, special_ids={piece: number for number, piece in numbered})


def _read_file(file: TokenizerFile) -> bytes:
    if file.member:
        return read_archive_member(file.path, file.member)
    return storage.read_bytes(file.path)


def _load_file(file: TokenizerFile, content: bytes) -> Tokenizer:
    if file.is_wordpiece:
        return load_wordpiece(file.path, content)
    return load_model("sentencepiece", file.path, content)
