"""Our tokens are those that NeMo's Lhotse loader measures, id for id."""

import random

import numpy as np
import pytest

from asrdata.api.inputs import open_inputs
from asrdata.data.table import read_table
from asrdata.data.tokenizers import load_tokenizer
from tests.helpers import row, write_audio, write_rows
from tests.tokenizer_files import TEXTS, write_aggregate, write_tokenizer

pytestmark = pytest.mark.peer

WORDS = [*TEXTS["en"].split(), *TEXTS["de"].split(), "Ω", ""]
FIELDS = {
    "lang": ["en", "de"],
    "pnc": ["yes", "no", "Yes", "<|nopnc|>", "1"],
    "itn": ["itn", "0"],
    "timestamp": ["True", "notimestamp"],
    "emotion": ["<|emo:sad|>"],
    "decodercontext": ["", "the dog"],
    "task": ["translate", "<|transcribe|>"],
}
UNIFIED = {"_target_": "nemo.collections.common.tokenizers.canary_tokenizer.CanaryBPETokenizer"}


def make_fields(chance):
    """Draw a text, which may have timestamps, with all that a prompt needs and some more."""
    choices = WORDS + ["<|1|>", "<|4|>"] * chance.choice([0, 0, 5, 40])
    optional = chance.sample(list(FIELDS), 3)
    return {
        "text": " ".join(chance.choices(choices, k=chance.randrange(8))),
        **{key: chance.choice(list(TEXTS)) for key in ("source_lang", "target_lang", "lang")},
        "pnc": "yes",
        "taskname": "asr",
        **{key: chance.choice(FIELDS[key]) for key in optional},
    }


def make_model(section, prompt_format, path="m.json", tags=None):
    entry = {"type": "nemo", "manifest_filepath": path, "tags": tags}
    train_ds = {"input_cfg": [entry], "batch_size": 50, "prompt_format": prompt_format}
    return {"tokenizer": section, "train_ds": {**train_ds, "use_lhotse": True}}


def read_model(model):
    corpus = open_inputs(None, {"model": model}, {}).corpus
    return read_table(corpus), load_tokenizer(corpus.options.tokenizer)


def test_tokens_and_prompts_equal_nemos(nemo):
    chance = random.Random(0)
    write_audio("a.wav")
    rows = [row(**make_fields(chance)) for _ in range(150)]
    for fields in rows[::10]:
        fields["alt_text"] = {name: make_fields(chance) for name in "xy"}
    write_rows("m.json", rows)
    canary, unified = write_aggregate(is_canary=True), write_tokenizer("unified")
    models = [
        make_model(write_tokenizer("en"), None),
        make_model(write_aggregate(), None, tags={"lang": "de"}),
        make_model(canary, None),
        make_model(canary, "canary"),
        make_model(canary, "canary2", tags={"target_lang": "de", "itn": None, "lang": "en"}),
        make_model({**unified, "custom_tokenizer": UNIFIED}, "canary2"),
    ]
    all_expected = nemo(*[("tokens_side:list_tokens", model) for model in models])
    with_objects = nemo(*[("tokens_side:count_with_loaded_tokenizer", model) for model in models])
    for model, expected, (counts, name) in zip(models, all_expected, with_objects, strict=True):
        table, tokenizer = read_model(model)
        alt_texts = table.alt_texts
        is_alt_text = np.insert(np.zeros(len(table), bool), alt_texts.rows + 1, True)
        assert len(expected) == len(is_alt_text) == 180
        of_rows = [ids for ids, is_alt in zip(expected, is_alt_text, strict=True) if not is_alt]
        assert tokenizer.split_utterances(table.fetch_utterances(np.arange(150))) == of_rows
        all_counts = np.insert(table.tokens, alt_texts.rows + 1, alt_texts.tokens)
        assert all_counts.tolist() == list(map(len, expected))
        assert counts == table.tokens.tolist()
        assert name.startswith("a loaded ")


def test_a_row_has_a_fault_exactly_where_nemo_raises(nemo):
    write_audio("a.wav")
    whole = {"source_lang": "en", "target_lang": "de", "pnc": "no", "task": "ast", "lang": "de"}
    changes = [
        *({key: value} for key in (*whole, "itn", "emotion") for value in (None, True, "xx")),
        {"text": "<|9|> the"},
        *({"alt_text": value} for value in ([], {"x": {"text": "a", "lang": "en"}})),
        {"alt_text": {"x": {"text": "a", **whole}}},
    ]
    variants = [
        *({**whole, **change} for change in changes),
        *({key: whole[key] for key in whole if key != lost} for lost in whole),
    ]
    canary = write_aggregate(is_canary=True)
    models = [
        make_model(canary, prompt_format, write_rows(f"{number}.json", [row(**fields)]))
        for number, fields in enumerate(variants)
        for prompt_format in (None, "canary", "canary2")
    ]
    raises = [ids is None for ids in nemo(*[("tokens_side:list_tokens", m) for m in models])]
    assert 25 < sum(raises) < len(raises) - 25
    for model, expected in zip(models, raises, strict=True):
        corpus = open_inputs(None, {"model": model}, {}).corpus
        (utterance,) = read_table(corpus, load_tokenizer("chars")).fetch_utterances(np.arange(1))
        fault = load_tokenizer(corpus.options.tokenizer).find_fault(utterance)
        assert (fault is not None) == expected, (utterance.row, model["train_ds"], fault)
