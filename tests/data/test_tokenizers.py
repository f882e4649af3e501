import io
import json
from pathlib import Path

import pytest
import sentencepiece

import asrdata
from asrdata.errors import UsageError
from tests.helpers import row, write_rows, write_tar

TEXT = "the quick brown fox jumps over the lazy dog"


def longest(**options):
    write_rows("m.json", [row(text=TEXT), row(text="a")])
    return asrdata.pessimistic("m.json", **options).batches["longest_transcript"].value


def test_characters_and_words():
    assert (longest(), longest(tokenizer="words")) == (len(TEXT), 9)


def test_sentencepiece_alone_and_in_a_nemo_archive():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT] * 9),
        model_writer=model,
        vocab_size=40,
        model_type="bpe",
        minloglevel=2,
    )
    expected = len(sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(TEXT))
    Path("sp.model").write_bytes(model.getvalue())
    config = b"tokenizer: {type: bpe, model_path: 'nemo:12_tokenizer.model'}\npreprocessor: {}"
    write_tar("m.nemo", {"./model_config.yaml": config, "./12_tokenizer.model": model.getvalue()})
    assert 9 < expected < len(TEXT)
    assert longest(tokenizer="sp.model") == longest(tokenizer="m.nemo") == expected
    assert longest(config="m.nemo") == expected


def test_a_tokenizer_json_is_counted_without_its_padding():
    padding = {"strategy": {"Fixed": 50}, "direction": "Right", "pad_id": 0, "pad_type_id": 0}
    settings = {
        "version": "1.0",
        "model": {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"},
        "pre_tokenizer": {"type": "Whitespace"},
        "padding": {**padding, "pad_token": "?"},
    }
    Path("tokenizer.json").write_text(json.dumps(settings))
    assert longest(tokenizer=Path("tokenizer.json")) == 9


def test_a_file_that_is_no_tokenizer():
    Path("vocab.txt").write_text("a\nb\n")
    with pytest.raises(UsageError, match="neither a SentencePiece model"):
        longest(tokenizer="vocab.txt")
