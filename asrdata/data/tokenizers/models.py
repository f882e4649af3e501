"""Tokenizers made from the bytes of a model: SentencePiece, `tokenizer.json` and WordPiece."""

import functools
import hashlib
import importlib
import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from asrdata.data.tokenizers.tokenizer import WHISPER_TOKEN, Split, Tokenizer, Tokens
from asrdata.errors import UsageError

Library = Literal["sentencepiece", "tokenizers"]

_MODELS_KEPT = 256  # An aggregate tokenizer has one for each language.
_BERT_UNKNOWN = "[UNK]"
_BERT_SPECIAL_TOKENS = (_BERT_UNKNOWN, "[SEP]", "[PAD]", "[CLS]", "[MASK]")


class _Model(NamedTuple):
    split: Split
    vocabulary: int
    unknown_id: int | None
    edge_tokens: int = 0
    is_whispers: bool = False


def load_model(library: Library, name: str, content: bytes) -> Tokenizer:
    model = _build_model(library, name, content)
    version = getattr(import_extra(library), "__version__", "")
    return Tokenizer(
        name,
        split=functools.partial(_split_with_model, library, name, content),
        identity=f"{library} {version} {hashlib.sha256(content).hexdigest()}",
        vocabulary=model.vocabulary,
        unknown_ids=frozenset([] if model.unknown_id is None else [model.unknown_id]),
        edge_tokens=model.edge_tokens,
        is_whispers=model.is_whispers,
    )


def load_wordpiece(name: str, content: bytes) -> Tokenizer:
    """Load a `vocab.txt` as NeMo's `type: wpe` does: with the rules of cased BERT."""
    library = import_extra("tokenizers")
    lines = content.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
    ids = {piece: number for number, piece in enumerate(lines)}
    if _BERT_UNKNOWN not in ids:
        raise UsageError(f"{name} is not a WordPiece vocabulary: it has no {_BERT_UNKNOWN}.")
    tokenizer = library.Tokenizer(library.models.WordPiece(ids, unk_token=_BERT_UNKNOWN))
    tokenizer.normalizer = library.normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = library.pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens([token for token in _BERT_SPECIAL_TOKENS if token in ids])
    return load_model("tokenizers", name, tokenizer.to_str().encode())


def list_pieces(name: str, content: bytes) -> list[str]:
    """List the pieces of a SentencePiece model in the order of their ids."""
    processor = _load_processor(name, content)
    return [processor.id_to_piece(number) for number in range(processor.get_piece_size())]


def _split_with_model(
    library: Library, name: str, content: bytes, texts: list[str]
) -> Sequence[Tokens]:
    return _build_model(library, name, content).split(texts)


@functools.lru_cache(maxsize=_MODELS_KEPT)
def _build_model(library: Library, name: str, content: bytes) -> _Model:
    """Build a model once in each process."""
    if library == "tokenizers":
        return _build_hugging_face(name, content)
    processor = _load_processor(name, content)
    edge_tokens = (processor.bos_id() > 0) + (processor.eos_id() > 0)
    return _Model(processor.encode, processor.get_piece_size(), processor.unk_id(), edge_tokens)


def _load_processor(name: str, content: bytes) -> Any:
    processor = import_extra("sentencepiece").SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(content)
    except (RuntimeError, ValueError) as error:
        raise UsageError(
            f"{name} is neither a SentencePiece model nor a tokenizer.json."
        ) from error
    return processor


def _build_hugging_face(name: str, content: bytes) -> _Model:
    library = import_extra("tokenizers")
    try:
        settings: Any = {**json.loads(content), "padding": None, "truncation": None}
        tokenizer = library.Tokenizer.from_str(json.dumps(settings))
        model = settings["model"]
        added = {token["content"]: token["id"] for token in settings.get("added_tokens") or ()}
        vocabulary = max(len(model["vocab"]), 1 + max(added.values(), default=0))
        # A unigram model states the id, and the others state the token.
        unknown = model.get("unk_token")
        unknown_id = model["vocab"].get(unknown) if unknown else model.get("unk_id")
        if hasattr(tokenizer, "compile"):  # Since tokenizers 1.0, only a compiled one encodes.
            tokenizer = tokenizer.compile()
    except Exception as error:  # The library raises nothing more specific.
        raise UsageError(f"{name} is not a tokenizer.json: {error}") from error
    split = functools.partial(_encode_texts, tokenizer)
    return _Model(split, vocabulary, unknown_id, is_whispers=WHISPER_TOKEN in added)


def _encode_texts(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return [
        list(encoding.ids) for encoding in tokenizer.encode_batch(texts, add_special_tokens=False)
    ]


def import_extra(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(f"This tokenizer needs one more package: pip install {module}") from error
