"""What `check` says of a config, against NeMo's real models and Lightning's real trainer."""

import pytest
from omegaconf import OmegaConf

import asrdata
from asrdata.config.nemo.encoders import read_model_lengths
from asrdata.config.nemo.refusals import TRAINER_KEYS
from asrdata.config.nemo.training_config import load_config
from asrdata.diagnostics.check.plan import CheckSettings
from asrdata.diagnostics.check.text_checks import count_model_frames
from tests.helpers import row, write_audio, write_rows
from tests.nemo_runs import CONFORMER, INTERVAL, LAUNCHES, MODULES, WAV2VEC, write_run

pytestmark = pytest.mark.peer


def make_jasper(*blocks, name="ConvASREncoder"):
    usual = {"filters": 4, "repeat": 2, "kernel": [5], "dilation": [1], "dropout": 0.0}
    jasper = [{**usual, "stride": [2], "residual": False, **block} for block in blocks]
    return {"_target_": f"{MODULES}.{name}", "feat_in": 16, "activation": "relu", "jasper": jasper}


RNN = {"_target_": f"{MODULES}.RNNEncoder", "feat_in": 16, "n_layers": 1, "d_model": 8}
REDUCED = {**CONFORMER, "subsampling_factor": 2, "reduction_position": 0, "reduction_factor": 4}
ENCODERS = {
    "fastconformer": CONFORMER,
    "conformer": {**CONFORMER, "subsampling": "striding", "subsampling_factor": 4},
    "streaming": {**CONFORMER, "causal_downsampling": True},
    "stacking": {**CONFORMER, "subsampling": "stacking", "subsampling_factor": 3},
    "no_subsampling": {**CONFORMER, "subsampling_factor": 1},
    "pooling": {**REDUCED, "reduction": "pooling", "reduction_position": -1},
    "striding": {**REDUCED, "reduction": "striding"},
    "lstm": {**RNN, "proj_size": 4},
    "quartznet": make_jasper({"separable": True}, {"stride": [1], "dilation": [2]}),
    "citrinet": make_jasper({"stride_last": True, "kernel": [4]}, {"stride": [3], "repeat": 1}),
    "carnelinet": make_jasper({"stride_last": True}, name="ParallelConvASREncoder"),
}
LENGTHS = list(range(8000, 10_700, 159))


@pytest.mark.parametrize("name", ENCODERS)
def test_the_frames_are_those_that_nemos_encoder_gives_its_loss(nemo, name):
    model = write_run()["model"] | {"encoder": ENCODERS[name]}
    (real,) = nemo(["check_side:count_frames", model["preprocessor"], model["encoder"], LENGTHS])
    lengths = read_model_lengths(model)
    ours = [count_model_frames(samples, lengths, CheckSettings()) for samples in LENGTHS]
    surplus = {mine - theirs for mine, theirs in zip(ours, real, strict=True)}
    # Stacking rounds up or down with the width of the batch, and we give a row the benefit.
    assert surplus == ({0, 1} if name == "stacking" else {0})


def test_nemo_cannot_import_its_wav2vec_modules(nemo):
    config = write_run()
    config["model"]["preprocessor"] = WAV2VEC
    (raised,) = nemo(["check_side:train", config])
    assert "wav2vec_modules" in raised


@pytest.mark.parametrize("adds_ends", [False, True])
def test_unalignable_rows_are_those_that_nemos_ctc_loss_ignores(nemo, adds_ends):
    config = write_run()
    config["model"]["train_ds"] |= {"batch_size": 1, "use_start_end_token": adds_ends}
    write_audio("long.wav", 2.0)
    texts = ["the fox jumps over", "a dog ooo"]
    rows = [row("long.wav", n / 25, text, offset=0) for text in texts for n in range(8, 40)]
    write_rows("train.json", rows)
    (has_loss,) = nemo(["check_side:list_rows_with_ctc_loss", config])
    found = {p.line for p in asrdata.check(config=config).problems if p.kind == "unalignable"}
    assert [line not in found for line in range(1, len(rows) + 1)] == has_loss
    assert 10 < len(found) < len(rows) - 10


def test_a_transducer_aligns_any_transcript_to_one_frame(nemo):
    (losses,) = nemo(["check_side:compute_transducer_losses", 12])
    assert all(0 < loss < 100 for loss in losses)


@pytest.mark.parametrize("name", LAUNCHES)
def test_nemo_raises_on_just_the_launch_lines_that_check_refuses(nemo, name):
    config, (overrides, _) = write_run(), LAUNCHES[name]
    composed = OmegaConf.to_container(load_config(config, overrides).composed)
    (raised,) = nemo(["check_side:train", composed])
    assert asrdata.check(config=config, overrides=overrides).passed == (raised is None), raised


def test_no_key_of_the_trainer_is_refused(nemo):
    (keys,) = nemo(["check_side:list_trainer_keys"])
    assert "max_steps" in keys
    assert set(keys) <= set(TRAINER_KEYS)


def test_lightning_refuses_to_validate_after_more_batches_than_an_epoch_has(nemo):
    composed = OmegaConf.to_container(load_config(write_run(), [INTERVAL]).composed)
    (raised,) = nemo(["check_side:train", composed])
    assert "number of the training batches (2)" in raised
