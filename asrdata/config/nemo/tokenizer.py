"""The `tokenizer` section of a NeMo model."""

import os
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from asrdata.config.nemo.references import get_subsection
from asrdata.config.tokenizers import SPECIAL_LANGUAGE, Aggregate, TokenizerFile, TokenizerName
from asrdata.runtime import storage

# For each type, the key that may name its file, and otherwise the file's name in `dir`.
_FILES = {"bpe": ("model_path", "tokenizer.model"), "wpe": ("vocab_path", "vocab.txt")}
_REMEDIES = {
    "tokenizer.model": "Give the SentencePiece model that name, or correct the folder.",
    "vocab.txt": "Put the list of tokens there. Beside a tokenizer.model, an empty file will do.",
}
_CANARY_CLASS = "CanaryTokenizer"
# The classes in `custom_tokenizer` whose tokens we know.
_AGGREGATE_CLASSES = (None, "AggregateTokenizer", _CANARY_CLASS)
_SINGLE_CLASSES = (None, "SentencePieceTokenizer", "CanaryBPETokenizer")
_LISTED_LANGUAGES = 5


def read_tokenizer(model: Mapping[str, Any], archive: str | None) -> TokenizerName | None:
    """Find the model's tokenizer, whose files lie in `archive` if there is one.

    Returns None if the model has none, if a file of it is not here, or if we do not know its kind.
    """
    section = model.get("tokenizer")
    if not isinstance(section, Mapping):
        return None
    if _read_type(section) == "agg":
        return _read_aggregate(section, archive)
    file = _find_file(section, archive) if _read_class(section) in _SINGLE_CLASSES else None
    return TokenizerName(file.path, file) if file else None


def find_tokenizer_refusals(model: Mapping[str, Any], prefix: str) -> Iterator[str]:
    """Say what NeMo would miss in the tokenizer's folders. One that is not here is not judged."""
    section = get_subsection(model, "tokenizer")
    sections = {f"{prefix}tokenizer": section}
    if _read_type(section) == "agg":
        languages = get_subsection(section, "langs")
        sections = {
            f"{prefix}tokenizer.langs.{language}": get_subsection(languages, language)
            for language in languages
            if language != SPECIAL_LANGUAGE  # The training script may yet build that one.
        }
    for key, own in sections.items():
        yield from _check_folder(own, key)


def _check_folder(section: Mapping[str, Any], key: str) -> Iterator[str]:
    folder = section.get("dir")
    if not isinstance(folder, str) or _read_type(section) not in _FILES:
        return
    # Of a SentencePiece model, NeMo registers the vocab.txt too, though it never reads that file.
    needed = _FILES.values() if _read_type(section) == "bpe" else [_FILES["wpe"]]
    names = [name for own_key, name in needed if own_key not in section]
    if names and storage.is_file(folder):
        parent = shlex.quote(f"{key}.dir={os.path.dirname(folder) or '.'}")
        yield f"{key}.dir must be a folder, and {folder} is a file. Set {parent}"
    elif storage.is_folder(folder):
        for name in names:
            # NeMo falls back on a file of that name in the working folder.
            if not (storage.is_file(os.path.join(folder, name)) or storage.is_file(name)):
                yield f"NeMo needs a {name} in {folder}. {_REMEDIES[name]}"
                return


def _read_aggregate(section: Mapping[str, Any], archive: str | None) -> TokenizerName | None:
    sections, class_name = section.get("langs"), _read_class(section)
    if not isinstance(sections, Mapping) or class_name not in _AGGREGATE_CLASSES:
        return None
    is_canary = class_name == _CANARY_CLASS
    members = {}
    for language, own_section in sections.items():
        file = _find_file(own_section, archive) if isinstance(own_section, Mapping) else None
        if file:
            members[str(language)] = file
        elif not (is_canary and language == SPECIAL_LANGUAGE):
            return None  # Only that one is built by the training script, and counting needs none.
    languages = [language for language in members if language != SPECIAL_LANGUAGE]
    if not languages:
        return None
    is_short = len(languages) <= _LISTED_LANGUAGES
    listed = ", ".join(languages) if is_short else f"{len(languages)} languages"
    return TokenizerName(archive or f"agg ({listed})", Aggregate(members, is_canary))


def _find_file(section: Mapping[str, Any], archive: str | None) -> TokenizerFile | None:
    kind = _read_type(section)
    if kind not in _FILES:
        return None
    key, usual_name = _FILES[kind]
    path = str(section.get(key) or os.path.join(str(section.get("dir")), usual_name))
    if archive:
        return TokenizerFile(archive, os.path.basename(path).removeprefix("nemo:"), kind == "wpe")
    if path.startswith("nemo:"):  # The config has been unpacked, and its files may be in `dir`.
        path = os.path.join(str(section.get("dir")), usual_name)
    return TokenizerFile(path, None, kind == "wpe") if storage.is_file(path) else None


def _read_type(section: Mapping[str, Any]) -> str:
    return str(section.get("type") or "bpe").lower()


def _read_class(section: Mapping[str, Any]) -> str | None:
    custom = section.get("custom_tokenizer")
    return str(custom.get("_target_")).rpartition(".")[2] if isinstance(custom, Mapping) else None
