import copy
import json
import pickle
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import yaml

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data.table import opening, read_table, scanning
from asrdata.data.tokenizers import load_tokenizer
from asrdata.errors import UsageError
from tests.helpers import row, write_audio, write_rows, write_tar
from tests.tokenizer_files import (
    CANARY,
    TEXTS,
    load_processor,
    train_model,
    write_aggregate,
    write_tokenizer,
)

TEXT = TEXTS["en"]
EN_TOKENS = len(load_processor("en").encode(TEXT))
DE_TOKENS = len(load_processor("de").encode(TEXT))
ASR = {"source_lang": "en", "target_lang": "en", "pnc": "yes", "taskname": "asr"}


def longest(**options):
    write_rows("m.json", [row(text=TEXT), row(text="a")])
    return asrdata.pessimistic("m.json", **options).batches["longest_transcript"].value


def test_characters_and_words():
    assert (longest(), longest(tokenizer="words")) == (len(TEXT), 9)


def test_sentencepiece_alone_in_a_folder_and_in_a_nemo_archive():
    folder = write_tokenizer("en")["dir"]
    config = b"tokenizer: {type: bpe, model_path: 'nemo:12_tokenizer.model'}\npreprocessor: {}"
    write_tar("m.nemo", {"./model_config.yaml": config, "./12_tokenizer.model": train_model("en")})
    assert 9 < EN_TOKENS < len(TEXT)
    assert longest(tokenizer=f"{folder}/tokenizer.model") == EN_TOKENS
    assert longest(tokenizer=folder) == longest(tokenizer="m.nemo") == EN_TOKENS
    assert longest(config="m.nemo") == EN_TOKENS
    with pytest.raises(UsageError, match="holds no tokenizer"):
        longest(tokenizer="tokenizers")
    with pytest.raises(asrdata.AsrDataError, match="input"):
        longest(tokenizer=folder, csv=f"{folder}/tokenizer.model")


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


def open_corpus(rows, section, **train_ds):
    train_ds = {"manifest_filepath": write_rows("m.json", rows), "use_lhotse": True, **train_ds}
    return open_inputs(None, {"model": {"tokenizer": section, "train_ds": train_ds}}, {}).corpus


def count_tokens(rows, section, **train_ds):
    return read_table(open_corpus(rows, section, **train_ds)).tokens.tolist()


def list_faults(corpus):
    return [f"{p.kind} {p}" for p in read_table(corpus).copy_ledger().problems("bad")]


def test_wordpiece_and_a_transformers_tokenizer_agree():
    transformers = pytest.importorskip("transformers")
    pieces = ["[PAD]", "[UNK]", "the", "The", "qu", "##ick", ",", "é", "中"]
    Path("vocab.txt").write_text("\n".join(pieces) + "\n")
    bert = transformers.BertTokenizer("vocab.txt", do_lower_case=False)
    texts = ["The quick, the dog", "é中中 [UNK]", ""]
    assert load_tokenizer(".").split(texts) == [[3, 4, 5, 6, 2, 1], [7, 8, 8, 1], []]
    assert load_tokenizer(bert).split(texts) == load_tokenizer(".").split(texts)
    assert load_tokenizer(bert).unknown_ids == load_tokenizer(".").unknown_ids == {1}
    assert count_tokens([row(text=texts[0])], {"type": "wpe", "dir": "."}) == [6]


def test_an_aggregate_goes_by_the_language_of_each_row_and_alt_text():
    alt_text = {"other": {"text": TEXT, "lang": "de"}}
    rows = [row(text=TEXT, tongue="en", alt_text=alt_text), row(text=TEXT, tongue="de")]
    table = read_table(open_corpus(rows, write_aggregate(), lang_field="tongue"))
    assert EN_TOKENS != DE_TOKENS
    assert table.tokens.tolist() == [EN_TOKENS, DE_TOKENS]
    assert table.alt_texts.tokens.tolist() == [DE_TOKENS]
    assert table.corpus.options.tokenizer == "agg (en, de)"


def test_an_aggregate_in_an_archive_numbers_its_languages_in_turn():
    langs = {name: {"type": "bpe", "model_path": f"nemo:{name}_tokenizer.model"} for name in TEXTS}
    config = {"tokenizer": {"type": "agg", "langs": langs}, "preprocessor": {}}
    members = {f"./{name}_tokenizer.model": train_model(name) for name in TEXTS}
    text = yaml.safe_dump(config, sort_keys=False).encode()
    write_tar("m.nemo", {"model_config.yaml": text, **members})
    write_audio("a.wav")
    train_ds = {"manifest_filepath": write_rows("m.json", [row(text="den", lang="de")])}
    (batch,) = asrdata.make_dataloader({**train_ds, "batch_size": 1}, tokenizer="m.nemo")
    assert batch.tokens.tolist() == [[50 + n for n in load_processor("de").encode("den")]]
    assert pickle.loads(pickle.dumps(load_tokenizer("m.nemo"))).unknown_ids == {0, 50}


def test_a_row_without_a_known_language_is_a_bad_row_even_if_a_tag_gives_one():
    rows = [row(text=TEXT, lang="en"), row(), row(lang="fr"), row(lang=["en"])]
    entry = {"type": "nemo", "manifest_filepath": "m.json", "tags": {"lang": "de"}}
    corpus = open_corpus(rows, write_aggregate(), input_cfg=[entry])
    assert read_table(corpus).tokens.tolist() == [EN_TOKENS]
    absent, unknown, _ = list_faults(corpus)
    assert absent.startswith("untokenizable m.json:2: the aggregate tokenizer needs the row's lang")
    assert unknown.endswith("m.json:3: the aggregate tokenizer has no language 'fr', only en, de")


@pytest.mark.parametrize(("prompt_format", "added"), [("canary", 6), ("canary2", 10), (None, 0)])
def test_a_prompt_adds_its_tokens_also_before_its_tokenizer_is_built(prompt_format, added):
    rows, section = [row(text=TEXT, lang="en", **ASR)], write_aggregate(is_canary=True)
    assert count_tokens(rows, section, prompt_format=prompt_format) == [EN_TOKENS + added]
    section["langs"]["spl_tokens"]["dir"] = None
    assert count_tokens(rows, section, prompt_format=prompt_format) == [EN_TOKENS + added]
    only_english = write_tokenizer("en")
    assert count_tokens(rows, only_english, prompt_format=prompt_format) == [EN_TOKENS + added]


def test_what_a_prompt_lacks_is_named():
    rows = [row(**ASR), row(target_lang="en"), row(**ASR | {"pnc": True}), row(**ASR, task="sing")]
    rows.append(row(**ASR | {"source_lang": "xx"}))
    faults = list_faults(open_corpus(rows, write_aggregate(True), prompt_format="canary"))
    causes = ["no source_lang", "pnc must be a string", "not 'sing'", "special token '<|xx|>'"]
    assert len(faults) == len(causes)
    for line, (fault, cause) in enumerate(zip(faults, causes, strict=True), 2):
        assert fault.startswith(f"untokenizable m.json:{line}: ")
        assert cause in fault


def test_a_tokenizer_of_an_unknown_class_is_not_guessed():
    section = {**write_aggregate(), "custom_tokenizer": {"_target_": "mine.Tokenizer"}}
    assert open_corpus([row()], section).options.tokenizer == "chars"


@pytest.fixture
def all_is_large(monkeypatch):
    monkeypatch.setattr(opening, "MIN_CACHED_BYTES", 0)
    monkeypatch.setattr(scanning, "TASK_BYTES", 1 << 20)
    monkeypatch.setattr(scanning, "BYTES_PER_PROCESS", 1)


def test_the_cache_tells_prompts_and_members_apart(all_is_large):
    corpus = open_corpus([row(text=TEXT, lang="en", **ASR)], write_aggregate())
    assert read_table(corpus).tokens.tolist() == [EN_TOKENS]
    Path("tokenizers/en/tokenizer.model").write_bytes(train_model("de"))
    assert read_table(corpus).tokens.tolist() == [DE_TOKENS]
    section = {**write_aggregate(), "custom_tokenizer": CANARY}
    for prompt_format, added in (("canary", 6), ("canary2", 10)):
        train_ds = {"use_lhotse": True, "prompt_format": prompt_format}
        config = {"model": {"tokenizer": section, "train_ds": train_ds}}
        table = read_table(open_inputs("m.json", config, {}).corpus)
        assert table.tokens.tolist() == [EN_TOKENS + added]


def make_hugging_face_tokenizer():
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, unk_token="?"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.enable_padding(length=50)
    return tokenizer


@pytest.mark.parametrize(
    ("tokenizer", "expected"),
    [
        (load_processor("en"), EN_TOKENS),
        (load_processor("en").encode, EN_TOKENS),
        (make_hugging_face_tokenizer(), 9),
        (str.split, 9),
        (len, len(TEXT)),
        (lambda text: np.zeros(len(text) // 2, int), len(TEXT) // 2),
    ],
)
def test_a_loaded_tokenizer_or_a_function_counts(tokenizer, expected):
    assert longest(tokenizer=tokenizer) == expected
    result = asrdata.padding("m.json", tokenizer=tokenizer)
    assert type(result.to_dict()["settings"]["tokenizer"]) is str
    assert pickle.loads(pickle.dumps(result)).to_dict() == copy.deepcopy(result).to_dict()


@pytest.mark.parametrize(
    "tokenizer", [3, dict, lambda text: {"input_ids": [1]}, lambda text: [[1]], lambda text: None]
)
def test_what_gives_no_tokens_is_refused(tokenizer):
    with pytest.raises(UsageError, match=r"tokenizer.* must"):
        longest(tokenizer=tokenizer)


def test_a_function_is_neither_cached_nor_sent_to_other_processes(all_is_large):
    sources = [write_rows(name, [row(text="a" * 2**20)]) for name in ("a.json", "b.json")]
    counts = iter([1, 1, 2, 2])

    def count(text):
        return next(counts)

    with ProcessPoolExecutor(1) as executor:
        for expected, workers in ((1, {"jobs": 2}), (2, {"executor": executor})):
            result = asrdata.pessimistic(sources, tokenizer=count, **workers)
            assert result.batches["longest_transcript"].value == expected


def test_a_loaded_model_is_cached_by_its_content(all_is_large, monkeypatch):
    corpus = open_corpus([row(text=TEXT)], None)
    assert read_table(corpus, load_tokenizer(load_processor("en"))).tokens[0] == EN_TOKENS
    assert read_table(corpus, load_tokenizer(load_processor("de"))).tokens[0] == DE_TOKENS
    monkeypatch.delattr(scanning.Scanner, "scan_corpus")
    assert read_table(corpus, load_tokenizer(load_processor("en"))).tokens[0] == EN_TOKENS


def test_a_function_serves_the_commands_that_read_audio():
    write_audio("a.wav")
    write_rows("m.json", [row(text="ab")] * 3)
    reading = {"tokenizer": lambda text: list(text.encode())}
    assert asrdata.check("m.json", audio="decode", jobs=2, **reading).rows == 3
    assert json.dumps(asrdata.stats("m.json", output="stats", jobs=2, **reading).to_dict())
    train_ds = {"manifest_filepath": "m.json", "batch_size": 3, "num_workers": 1}
    (batch,) = asrdata.make_dataloader(train_ds, **reading)
    assert batch.tokens.tolist() == [[97, 98]] * 3
    with pytest.raises(UsageError, match="gives no ids"):
        asrdata.make_dataloader(train_ds, tokenizer=str.split)


def test_live_cuts_are_counted_by_their_language():
    from lhotse.dataset import SimpleCutSampler

    langs = {name: {"type": "bpe", "model_path": f"nemo:{name}.model"} for name in TEXTS}
    config = yaml.safe_dump({"tokenizer": {"type": "agg", "langs": langs}}).encode()
    models = {f"{name}.model": train_model(name) for name in TEXTS}
    write_tar("m.nemo", {"model_config.yaml": config, **models})
    write_audio("a.wav")
    cuts = asrdata.read_cuts(write_rows("m.json", [row(text=TEXT, lang=name) for name in TEXTS]))
    cuts = cuts.to_eager()
    padding = pytest.approx(1 - (EN_TOKENS + DE_TOKENS) / (2 * DE_TOKENS))
    planned = asrdata.PlannedSampler(cuts, batch_size=2, num_buckets=1, tokenizer="m.nemo")
    result = asrdata.padding(planned, by="language")
    assert result.tokens == padding
    assert [group.name for group in result.exposure] == ["en", "de"]
    sampler = SimpleCutSampler(cuts, max_cuts=2)
    assert asrdata.padding(sampler, tokenizer="m.nemo").tokens == padding
    for tokenizer, expected in ("m.nemo", DE_TOKENS), (lambda text: text.split(), 9):
        _, values = asrdata.find_pessimistic_batches(sampler, tokenizer=tokenizer)
        assert values["longest_transcript"] == expected
