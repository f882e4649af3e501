"""A config that names a model to start from, and describes none itself."""

import io
import json
from pathlib import Path

import pytest
import sentencepiece

import asrdata
from asrdata.errors import UsageError
from tests.helpers import row, write_audio, write_rows, write_tar

TEXT = "the quick brown fox jumps over the lazy dog"
FINE_TUNING = {
    "init_from_nemo_model": "base.nemo",
    "model": {
        "train_ds": {"manifest_filepath": "m.json", "batch_size": 2},
        "char_labels": {"update_labels": False, "labels": None},
        "tokenizer": {"update_tokenizer": False, "dir": "new", "type": "bpe"},
    },
}


def train_tokenizer(pieces):
    """Return a SentencePiece model, and the tokens that it makes of the text."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT] * 9),
        model_writer=model,
        vocab_size=pieces,
        model_type="bpe",
        minloglevel=2,
    )
    tokens = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(TEXT)
    return model.getvalue(), len(tokens)


@pytest.fixture(autouse=True)
def archived_tokens(in_empty_folder):
    write_audio("a.wav")
    write_rows("m.json", [row(text=TEXT)])
    tokenizer, tokens = train_tokenizer(40)
    config = {
        "preprocessor": {"features": 80, "sample_rate": 16_000, "window_size": 0.025},
        "tokenizer": {"type": "bpe", "model_path": "nemo:1_tokenizer.model"},
        "train_ds": {"manifest_filepath": "old.json", "batch_size": 99, "max_duration": 0.5},
        "test_ds": {"manifest_filepath": "old_test.json"},
    }
    members = {"./model_config.yaml": json.dumps(config).encode(), "./1_tokenizer.model": tokenizer}
    write_tar("base.nemo", members)
    return tokens


def count_tokens(*overrides):
    result = asrdata.pessimistic(config=FINE_TUNING, overrides=list(overrides))
    return result.batches["longest_transcript"].value


def test_the_features_are_the_archives():
    assert len(asrdata.stats(config=FINE_TUNING).to_dict()["pooled"]["mean"]) == 80
    assert asrdata.Featurizer.from_nemo(FINE_TUNING).config.window_samples == 400


def test_a_speech_language_model_has_the_features_of_the_archive_that_it_builds_on():
    train_ds = FINE_TUNING["model"]["train_ds"]
    config = {"model": {"pretrained_asr": "base.nemo"}, "data": {"train_ds": train_ds}}
    assert asrdata.Featurizer.from_nemo(config).config.window_samples == 400


def test_the_tokenizer_is_the_archives_unless_it_is_updated(archived_tokens):
    tokenizer, new_tokens = train_tokenizer(55)
    Path("new").mkdir()
    Path("new/tokenizer.model").write_bytes(tokenizer)
    assert new_tokens < archived_tokens
    assert count_tokens() == archived_tokens
    assert count_tokens("model.tokenizer.update_tokenizer=true") == new_tokens


def test_a_config_that_describes_a_model_takes_only_weights_from_the_archive():
    result = asrdata.stats(config=FINE_TUNING, overrides=["+model.preprocessor={features:40}"])
    assert len(result.to_dict()["pooled"]["mean"]) == 40


@pytest.mark.parametrize(
    "overrides",
    [
        ["init_from_nemo_model=gone.nemo"],
        ["init_from_nemo_model=null", "+init_from_pretrained_model=stt_en_conformer_ctc_small"],
        ["~init_from_nemo_model", "+model.pretrained_model=the_base_of_an_adapter"],
    ],
)
def test_a_model_that_is_not_here_stops_only_what_needs_its_features(overrides):
    result = asrdata.padding(config=FINE_TUNING, overrides=overrides)
    assert "tokenizer_missing" in [warning.code for warning in result.warnings]
    with pytest.raises(UsageError, match="init_from_nemo_model=FILE"):
        asrdata.stats(config=FINE_TUNING, overrides=overrides)
    chosen = asrdata.stats(config=FINE_TUNING, overrides=overrides, featurizer={"features": 20})
    assert len(chosen.to_dict()["pooled"]["mean"]) == 20


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        (["init_from_nemo_model=null"], "no model to fine-tune"),
        (["+init_from_pretrained_model=parakeet"], "only one of"),
        (["+init_from_ptl_ckpt=last.ckpt"], "refuses init_from_ptl_ckpt"),
        (["model.tokenizer={update_tokenizer:true,dir:null}"], "model.tokenizer.dir=FOLDER"),
        (["model.char_labels.update_labels=true"], "no labels to update"),
    ],
)
def test_check_refuses_what_the_fine_tuning_script_refuses(overrides, words):
    assert asrdata.check(config=FINE_TUNING).passed
    (problem,) = asrdata.check(config=FINE_TUNING, overrides=overrides).problems
    assert problem.kind == "nemo_refuses"
    assert words in problem.message


def test_audio_at_another_rate_than_the_archives_gets_a_warning():
    for rate, codes in (16_000, []), (8000, ["sample_rates_differ"]):
        overrides = [f"+model.train_ds.sample_rate={rate}"]
        result = asrdata.check(config=FINE_TUNING, overrides=overrides)
        assert [warning.code for warning in result.warnings] == codes
