"""Tiny real tokenizers, for the tests of aggregate tokenizers and of Canary's prompts."""

import functools
import io
from pathlib import Path

import sentencepiece

TEXTS = {
    "en": "the quick brown fox jumps over the lazy dog",
    "de": "zwölf boxkämpfer jagen viktor quer über den großen deich",
}
SPECIAL_NAMES = (
    *("nospeech", "endoftext", "startoftranscript", "startofcontext", "transcribe", "translate"),
    *(prefix + name for name in ("pnc", "itn", "timestamp", "diarize") for prefix in ("", "no")),
    *("emo:undefined", "emo:sad", "en", "de", *map(str, range(6))),
)
SPECIAL_TOKENS = ("<pad>", *(f"<|{name}|>" for name in SPECIAL_NAMES))
CANARY = {"_target_": "nemo.collections.common.tokenizers.canary_tokenizer.CanaryTokenizer"}


@functools.cache
def train_model(name):
    """Train the model of a language, of Canary's special tokens, or `unified` of all of them."""
    symbols = [] if name in TEXTS else list(SPECIAL_TOKENS)
    texts = [TEXTS[name]] if name in TEXTS else list(TEXTS.values())
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts * 9),
        model_writer=model,
        vocab_size=50 + len(symbols),
        user_defined_symbols=symbols,
        model_type="bpe",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def load_processor(name):
    return sentencepiece.SentencePieceProcessor(model_proto=train_model(name))


def write_tokenizer(name):
    """Write a tokenizer's folder as NeMo's script does. Returns its section of a config."""
    folder = Path("tokenizers", name).absolute()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.model").write_bytes(train_model(name))
    (folder / "vocab.txt").touch()
    return {"type": "bpe", "dir": str(folder)}


def write_aggregate(is_canary=False):
    names = ["spl_tokens", *TEXTS] if is_canary else TEXTS
    section = {"type": "agg", "dir": None, "langs": {name: write_tokenizer(name) for name in names}}
    return {**section, "custom_tokenizer": CANARY} if is_canary else section
