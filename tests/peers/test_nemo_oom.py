"""`oom --model nemo` on small models of each kind, against training them for real."""

import json
from pathlib import Path

import pytest

from tests.helpers import ROOT, row, write_audio, write_rows
from tests.tokenizer_files import TEXTS, write_aggregate, write_tokenizer

pytestmark = pytest.mark.peer

MODULES = "nemo.collections.asr.modules"
LABELS = list(" abcdefghijklmnopqrstuvwxyz")
WIDTH = 128
CLASSES = {
    ("ctc", "chars"): "EncDecCTCModel",
    ("ctc", "bpe"): "EncDecCTCModelBPE",
    ("rnnt", "chars"): "EncDecRNNTModel",
    ("rnnt", "bpe"): "EncDecRNNTBPEModel",
    ("hybrid", "chars"): "EncDecHybridRNNTCTCModel",
    ("hybrid", "bpe"): "EncDecHybridRNNTCTCBPEModel",
    ("transformer", "bpe"): "EncDecTransfModelBPE",
    ("canary", "bpe"): "EncDecMultiTaskModel",
}


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    """One batch. It is short, because NeMo's transducer loss is a Python loop on a CPU."""
    write_audio("a.wav", 2.0)
    prompt = {
        "source_lang": "en",
        "target_lang": "en",
        "lang": "en",
        "pnc": "no",
        "taskname": "asr",
    }
    rows = [
        row(Path("a.wav").absolute(), 2.0, TEXTS["en"][:9], id=f"u{n}", **prompt) for n in (0, 1)
    ]
    write_rows("m.json", rows)


def describe_ctc_decoder(labels):
    return {
        "_target_": f"{MODULES}.ConvASRDecoder",
        "feat_in": None,
        "num_classes": -1,
        "vocabulary": labels,
    }


def describe_transducer(kind, labels):
    sections = {
        "model_defaults": {"enc_hidden": WIDTH, "pred_hidden": WIDTH},
        "decoder": {
            "_target_": f"{MODULES}.RNNTDecoder",
            "prednet": {"pred_hidden": WIDTH, "pred_rnn_layers": 1},
        },
        "joint": {
            "_target_": f"{MODULES}.RNNTJoint",
            "fuse_loss_wer": kind == "rnnt",
            "fused_batch_size": 1,
            "jointnet": {"joint_hidden": 1024, "activation": "relu"},
        },
        "decoding": {"strategy": "greedy", "greedy": {}, "beam": {}},
    }
    if kind == "tdt":
        sections["joint"]["num_extra_outputs"] = 3
        sections["decoding"] |= {"durations": [0, 1, 2], "model_type": "tdt"}
        sections["loss"] = {"loss_name": "tdt", "tdt_kwargs": {"durations": [0, 1, 2]}}
    if kind == "hybrid":
        sections["aux_ctc"] = {"decoder": describe_ctc_decoder(labels)}
    return sections


def describe_attention_decoder(kind):
    decoder = {
        "hidden_size": WIDTH,
        "inner_size": WIDTH,
        "num_layers": 1,
        "num_attention_heads": 2,
        "max_sequence_length": 64,
    }
    head = {"num_layers": 1, "activation": "relu", "log_softmax": True, "dropout": 0.0}
    if kind == "transformer":
        return {
            "transf_encoder": {"num_layers": 0},
            "transf_decoder": decoder,
            "head": {**head, "use_transformer_init": True},
            "beam_search": {"beam_size": 1, "len_pen": 0.0, "max_generation_delta": 5},
            "label_smoothing": 0.0,
        }
    return {
        "prompt_format": "canary",
        "tokenizer": write_aggregate(is_canary=True),
        "model_defaults": dict.fromkeys(
            ("asr_enc_hidden", "lm_enc_hidden", "lm_dec_hidden"), WIDTH
        ),
        "transf_decoder": {
            "_target_": f"{MODULES}.transformer.get_nemo_transformer",
            "config_dict": decoder,
            "encoder": False,
        },
        "head": {
            "_target_": "nemo.collections.asr.parts.submodules.token_classifier.TokenClassifier",
            "hidden_size": WIDTH,
            **head,
        },
        "loss": {"_target_": "nemo.collections.common.losses.SmoothedCrossEntropyLoss"},
    }


def make_config(kind, vocabulary, **trainer):
    labels = LABELS if vocabulary == "chars" else []
    model = {
        "sample_rate": 16_000,
        "train_ds": {
            "manifest_filepath": "m.json",
            "sample_rate": 16_000,
            "batch_size": 2,
            "shuffle": True,
        },
        "preprocessor": {"_target_": f"{MODULES}.AudioToMelSpectrogramPreprocessor"},
        "encoder": {
            "_target_": f"{MODULES}.ConformerEncoder",
            "feat_in": 64,
            "n_layers": 1,
            "d_model": WIDTH,
            "subsampling": "dw_striding",
            "subsampling_factor": 8,
            "pos_emb_max_len": 100,
        },
        # Without its scheduler, this rate would ruin the model in one step.
        "optim": {"name": "adamw", "lr": 5.0, "sched": {"name": "NoamAnnealing", "d_model": 9999}},
    }
    model["optim"]["sched"]["warmup_steps"] = 9999
    model |= {"labels": labels} if labels else {"tokenizer": write_tokenizer("en")}
    if kind == "ctc":
        model["decoder"] = describe_ctc_decoder(labels)
    elif kind in ("transformer", "canary"):
        model |= describe_attention_decoder(kind)
        model["train_ds"] |= {"use_lhotse": True, "num_workers": 0}
    else:
        model |= describe_transducer(kind, labels)
    if labels:
        model["train_ds"]["labels"] = labels
    return {"model": model, "trainer": {"devices": 1, **trainer}}


def check_job(config, **arguments):
    return "oom_side:check", {"config": config, "model": "nemo", **arguments}


def find_peak(result):
    batch = result["batches"]["single_longest_cut"]
    assert batch["loss_is_finite"] is not False
    assert result["probing"]["optimizer_stepped"]
    return batch["peak_bytes"]


@pytest.mark.parametrize(("kind", "vocabulary"), CLASSES)
def test_each_kind_of_model_takes_what_it_takes_in_training(nemo, kind, vocabulary):
    config = make_config(kind, vocabulary)
    trained, real, dry = nemo(
        ("oom_side:train", CLASSES[kind, vocabulary], config),
        check_job(config),
        check_job(config, dry_run=True),
    )
    assert find_peak(real) == pytest.approx(trained, rel=0.05)
    assert find_peak(dry) == pytest.approx(find_peak(real), rel=0.1)


def test_a_fused_joint_is_sized_for_a_long_row_in_each_of_its_parts(nemo):
    """Two batches of one padded shape may differ in this, and only one of them is tried."""
    config = make_config("rnnt", "bpe")
    long, short = row("a.wav", 20.0, TEXTS["en"]), row("b.wav", 1.0, TEXTS["en"][:3])
    write_rows("uneven.json", [long, short])
    write_rows("even.json", [long, {**long, "audio_filepath": "c.wav"}])
    on_gpu = {"dry_run": True, "device": "cuda", "memory_limit": "80GiB"}
    jobs = [check_job(config, sources=name, **on_gpu) for name in ("uneven.json", "even.json")]
    uneven, even = (result["estimate"]["activations_bytes"] for result in nemo(*jobs))
    assert uneven == pytest.approx(even, rel=0.01)


def test_tdt_is_estimated_although_nemo_cannot_run_it_on_a_cpu(nemo):
    """Its joint has three more outputs than that of an RNN-T, which does run."""
    tdt, rnnt = make_config("tdt", "bpe"), make_config("rnnt", "bpe")
    rnnt["model"]["joint"]["fuse_loss_wer"] = False
    on_gpu = {"dry_run": True, "device": "cuda", "memory_limit": "80GiB"}
    results = nemo(check_job(tdt, **on_gpu), check_job(rnnt, **on_gpu))
    of_tdt, of_rnnt = (result["estimate"]["activations_bytes"] for result in results)
    assert of_tdt == pytest.approx(of_rnnt, rel=0.1)
    with pytest.raises(AssertionError, match="only on a GPU"):
        nemo(check_job(tdt))


@pytest.mark.parametrize(("prompt_format", "count"), [("canary", 6), ("canary2", 10)])
def test_the_prompt_that_canarys_dataset_adds_is_counted(nemo, prompt_format, count):
    """The stock config names its prompt only to the model, so the sampler does not count it."""
    config = make_config("canary", "bpe")
    config["model"]["prompt_format"] = prompt_format
    (lengths,) = nemo(("oom_side:compare_decoder_inputs", config))
    assert lengths["ours"] == lengths["nemos"]
    assert lengths["ours"] == lengths["diagnosed"] + count


@pytest.mark.parametrize(
    "trainer",
    [{"precision": "bf16-mixed"}, {"precision": "bf16-true"}, {"accumulate_grad_batches": 2}],
)
def test_the_configs_precision_and_accumulation_are_those_of_training(nemo, trainer):
    write_rows("m.json", [row(Path("a.wav").absolute(), 2.0, id=f"u{n}") for n in range(4)])
    config = make_config("transformer", "bpe", **trainer)  # CTC has no kernel for bfloat16.
    trained, real = nemo(("oom_side:train", "EncDecTransfModelBPE", config), check_job(config))
    assert find_peak(real) == pytest.approx(trained, rel=0.05)


def test_the_configs_optimizer_is_the_one_that_steps(nemo):
    adam, sgd = make_config("ctc", "chars"), make_config("ctc", "chars")
    sgd["model"]["optim"] = {"name": "sgd", "lr": 0.1}
    with_adam, with_sgd = map(find_peak, nemo(check_job(adam), check_job(sgd)))
    assert with_sgd < 0.8 * with_adam


def test_a_model_comes_from_an_archive_too(nemo):
    config = make_config("ctc", "bpe")
    tuning = {
        "init_from_nemo_model": "m.nemo",
        "model": {key: config["model"][key] for key in ("train_ds", "optim")},
    }
    new_labels = {"update_tokenizer": True, **write_tokenizer("unified")}
    retokenized = {**tuning, "model": {**tuning["model"], "tokenizer": new_labels}}
    _, *results = nemo(
        ("oom_side:save_archive", "EncDecCTCModelBPE", config, "m.nemo"),
        check_job(config),
        check_job("m.nemo", sources="m.json", sampler={"batch_size": 2}),
        check_job(tuning),
        check_job(retokenized),
    )
    built, restored, tuned, with_more_tokens = map(find_peak, results)
    assert restored == pytest.approx(built, rel=0.01)
    assert tuned == restored
    assert with_more_tokens > tuned


@pytest.mark.parametrize("vocabulary", ["chars", "bpe"])
def test_the_example_step(nemo, vocabulary):
    Path("run.yaml").write_text(json.dumps(make_config("ctc", vocabulary)))
    step = f"{ROOT}/examples/nemo_step.py:make_step"
    (result,) = nemo(("oom_side:check_example", "run.yaml", step))
    assert result["batches"]["single_longest_cut"]["loss_is_finite"]
