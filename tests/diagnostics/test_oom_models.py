"""`oom --model`: Hugging Face's models, and what a config's trainer does to any model.

NeMo's own models are in tests/peers/test_nemo_oom.py.
"""

import json
import shutil
import sys
import types
from importlib.machinery import ModuleSpec
from pathlib import Path
from unittest import mock

import pytest
import torch

import asrdata
import asrdata.api.oom
from asrdata.diagnostics.oom.models.reference import build_reference_model
from asrdata.diagnostics.oom.step_runner import open_in_process_prober
from asrdata.diagnostics.oom.tensor_memory import TensorTracker
from asrdata.errors import UsageError
from tests.helpers import noise, require_model, row, write_audio, write_rows

transformers = pytest.importorskip("transformers")


SETTINGS = {"sampler": {"batch_size": 2}, "device": "cpu", "frontier": 0}
PROMPTED = {"joint": {}, "model_defaults": {"initialize_prompt_feature": True}}
LETTERS = "abcdefghijklmnopqrstuvwxyz"
LAYERS = {"num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(autouse=True)
def manifest(in_empty_folder, monkeypatch):
    write_audio("a.wav", 1.0)
    write_rows("m.json", [row(duration=1.0, id="u1"), row(duration=1.0, text="more", id="u2")])
    # This spares the seconds that a new process takes to import torch.
    monkeypatch.setattr(asrdata.api.oom, "open_subprocess_prober", open_in_process_prober)


def write_vocabulary(folder, tokens):
    path = folder / "vocab.json"
    path.write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    return str(path)


@pytest.fixture(scope="module")
def tiny_wav2vec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wav2vec")
    vocabulary = write_vocabulary(folder, ["<pad>", "<s>", "</s>", "<unk>", "|", *LETTERS])
    tokenizer = transformers.Wav2Vec2CTCTokenizer(vocabulary)
    extractor = transformers.Wav2Vec2FeatureExtractor()
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(folder)
    config = transformers.Wav2Vec2Config(
        vocab_size=31,
        hidden_size=64,
        intermediate_size=2048,
        conv_dim=[16] * 7,
        num_conv_pos_embeddings=16,
        layerdrop=0.99,
        **LAYERS,
    )
    transformers.Wav2Vec2ForCTC(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def tiny_whisper(tmp_path_factory):
    """It hears two seconds, and its labels end at 20 tokens, each of which is a letter."""
    folder = tmp_path_factory.mktemp("whisper")
    specials = ["<|endoftext|>", "<|startoftranscript|>", "<|notimestamps|>"]
    write_vocabulary(folder, [*LETTERS, "Ġ", *specials])
    (folder / "merges.txt").write_text("#version: 0.2\n")
    tokenizer = transformers.WhisperTokenizer.from_pretrained(
        folder, additional_special_tokens=specials[1:]
    )
    extractor = transformers.WhisperFeatureExtractor(chunk_length=2)
    transformers.WhisperProcessor(extractor, tokenizer).save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 512}
    config = transformers.WhisperConfig(
        vocab_size=30,
        d_model=64,
        max_source_positions=100,
        max_target_positions=20,
        decoder_start_token_id=28,
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 27),
        **{f"{part}_{key}": size for part in ("encoder", "decoder") for key, size in sizes.items()},
    )
    transformers.WhisperForConditionalGeneration(config).save_pretrained(folder)
    return folder


def find_peak(result):
    return result.batches["single_longest_cut"].peak_bytes


def train_by_the_book(folder, model_class, **changes):
    """Take two steps as Hugging Face's examples do, and return the peak of live tensors."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    audio = [noise(1.0)[:, 0]] * 2
    inputs = processor.feature_extractor(audio, sampling_rate=16_000, return_tensors="pt")
    labels = processor.tokenizer(["some words"] * 2, return_tensors="pt").input_ids
    model = model_class.from_pretrained(folder, **changes).train()
    optimizer = torch.optim.AdamW(model.parameters())
    with TensorTracker() as tracker:
        for _ in range(2):
            model(**inputs, labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return tracker.peak_bytes


def test_a_ctc_model_is_measured_with_all_its_layers(tiny_wav2vec):
    result = asrdata.oom("m.json", model=f"hf:{tiny_wav2vec}", **SETTINGS)
    trained = train_by_the_book(tiny_wav2vec, transformers.Wav2Vec2ForCTC, layerdrop=0.0)
    assert find_peak(result) == pytest.approx(trained, rel=0.05)
    assert result.batches["single_longest_cut"].loss_is_finite
    assert result.settings.reading.tokenizer == str(tiny_wav2vec)


def test_rows_of_one_length_still_get_the_mask_that_training_has(tiny_wav2vec, monkeypatch):
    pytest.importorskip("torch", "2.4")  # A dry run on 2.3 cannot follow weight normalization.
    folder = shutil.copytree(tiny_wav2vec, "masked")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.feature_extractor.return_attention_mask = True
    processor.save_pretrained(folder)
    attend = mock.Mock(wraps=torch.nn.functional.scaled_dot_product_attention)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attend)
    asrdata.oom("m.json", model=f"hf:{folder}", dry_run=True, **SETTINGS)
    assert attend.call_args.kwargs["attn_mask"] is not None


def test_a_sequence_to_sequence_model_is_measured_really_and_in_a_dry_run(tiny_whisper):
    real, dry = (
        asrdata.oom("m.json", model=f"hf:{tiny_whisper}", dry_run=dry_run, **SETTINGS)
        for dry_run in (False, True)
    )
    trained = train_by_the_book(tiny_whisper, transformers.WhisperForConditionalGeneration)
    assert find_peak(real) == pytest.approx(trained, rel=0.05)
    assert find_peak(dry) == pytest.approx(trained, rel=0.1)


def test_no_rows_length_is_blamed_where_whisper_pads_them_all(tiny_whisper, cli):
    options = "--batch-size", "2", "--device", "cpu", "--dry-run", "--synthetic", "--frontier", "0"
    ran = cli("oom", "m.json", "--model", f"hf:{tiny_whisper}", *options, "--memory-limit", "4MiB")
    assert "every row padded to 2 s" in ran.out
    blames = [line for line in ran.out.splitlines() if "pads a failing batch" in line]
    assert blames
    assert all(line.endswith("tokens.") for line in blames)


def test_a_transcript_beyond_whispers_last_position_is_named(tiny_whisper):
    def check(letters):
        write_rows("m.json", [row(id="u1"), row(text="x" * letters, id="u2")])
        return asrdata.oom("m.json", model=f"hf:{tiny_whisper}", **SETTINGS)

    assert check(18).fits  # With its two special tokens, it just has room.
    with pytest.raises(asrdata.StepError, match=r"m.json:2 \(u2\) has 1 s and 19 tokens"):
        check(19)


@pytest.mark.parametrize(
    ("name", "weights"), [("openai/whisper-tiny", 37e6), ("facebook/wav2vec2-base-960h", 94e6)]
)
def test_published_models(name, weights):
    if "wav2vec2" in name:
        pytest.importorskip("torch", "2.4")  # A dry run on 2.3 cannot follow weight normalization.
    result = asrdata.oom("m.json", model=f"hf:{require_model(name)}", dry_run=True, **SETTINGS)
    assert result.probing["optimizer_stepped"]
    assert find_peak(result) > 16 * weights  # with their gradients and Adam's two moments


@pytest.mark.parametrize(
    ("trainer", "more", "copies"),
    [
        ({"devices": -1}, {}, 1),
        ({"strategy": {"_target_": "DDPStrategy", "gradient_as_bucket_view": True}}, {}, 1),
        ({"accumulate_grad_batches": 4}, {}, 1),
        ({"accumulate_grad_batches": 4, "devices": 2}, {}, 2),
        ({}, {"exp_manager": {"ema": {"enable": True}}}, 1),
    ],
)
def test_ddp_accumulation_and_ema_each_add_a_copy_of_the_weights(trainer, more, copies):
    write_rows("m.json", [row(duration=4.0, id=f"u{n}") for n in range(4)])

    def measure(**config):
        arguments = {"config": {"train_ds": {}, **config}, "synthetic": True, **SETTINGS}
        return find_peak(asrdata.oom("m.json", model="conformer-ctc", **arguments))

    weights = sum(
        p.nbytes for p in build_reference_model("conformer-ctc", 64, 9).module.parameters()
    )
    added = measure(trainer=trainer, **more) - measure()
    assert added == pytest.approx(copies * weights, rel=0.1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "whisper"}, "hf:NAME_OR_FOLDER"),
        ({"model": "hf:"}, "hf:NAME_OR_FOLDER"),
        ({"model": "hf:./no/such/folder"}, "Cannot load the processor of ./no/such/folder"),
        ({"model": "conformer-ctc", "dataset": []}, "a step of your own"),
        ({"model": "nemo"}, "Give one with --config"),
        ({"model": "nemo", "config": {"train_ds": {}}}, "no model.encoder"),
        ({"model": "nemo", "config": {"train_ds": {}, "encoder": {}}}, "not that of a CTC"),
        (
            {"model": "nemo", "config": {"train_ds": {}, "encoder": {}, **PROMPTED}},
            "prompt feature",
        ),
        (
            {"model": "nemo", "config": {"train_ds": {}, "init_from_nemo_model": "gone.nemo"}},
            "gone.nemo: no such file",
        ),
        (
            {"model": "nemo", "config": {"train_ds": {}, "encoder": {"d_model": "???"}}},
            "encoder.d_model",
        ),
    ],
)
def test_a_model_that_cannot_be_had_is_refused_at_once(arguments, message, monkeypatch):
    installed = types.ModuleType("nemo")
    installed.__spec__ = ModuleSpec("nemo", None)
    monkeypatch.setitem(sys.modules, "nemo", installed)
    with pytest.raises(UsageError, match=message):
        asrdata.oom("m.json", **arguments, **SETTINGS)


def test_without_nemo_the_command_says_so(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "nemo", None)
    Path("run.yaml").write_text("model: {train_ds: {manifest_filepath: m.json}}")
    ran = cli("oom", "--config", "run.yaml", "--model", "nemo")
    assert ran.code == 2
    assert "needs NeMo" in ran.err
