"""The estimate for a GPU, on NeMo's models and losses."""

import pytest

from tests.helpers import row, write_rows
from tests.peers.test_nemo_oom import make_config

pytestmark = pytest.mark.peer

ROWS, SECONDS, TOKENS = 64, 16.0, 200
JOINT_WIDTH = 1024


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    prompt = {"source_lang": "en", "target_lang": "en", "lang": "en", "pnc": "no"}
    rows = [row(f"{n}.wav", SECONDS, "a" * TOKENS, taskname="asr", **prompt) for n in range(ROWS)]
    write_rows("m.json", rows)


def estimate_job(config):
    config["model"]["train_ds"]["batch_size"] = ROWS
    return "estimate_side:estimate", {"config": config}


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("warprnnt_numba", {}),
        ("tdt", {"durations": [0, 1]}),
        ("multiblank_rnnt", {"big_blank_durations": [2, 4]}),
    ],
)
def test_a_stand_in_allocates_what_nemos_code_for_a_gpu_does(nemo, name, settings):
    real, stand_in = nemo(
        *(("estimate_side:measure_loss", name, settings, uses) for uses in (False, True))
    )
    assert real > 10e6
    assert stand_in == pytest.approx(real, rel=0.001)


@pytest.mark.parametrize(
    ("kind", "precision"), [("ctc", "16-mixed"), ("tdt", "bf16-mixed"), ("hybrid", "bf16-true")]
)
def test_half_precision_shrinks_the_activations_of_each_kind_of_model(nemo, kind, precision):
    full, half = nemo(
        *(estimate_job(make_config(kind, "bpe", precision=each)) for each in (32, precision))
    )
    assert isinstance(half, dict), half
    assert half["probing"]["optimizer_stepped"]
    ratio = half["estimate"]["activations_bytes"] / full["estimate"]["activations_bytes"]
    assert 0.45 < ratio < 0.8


def test_a_transducers_joint_takes_what_it_does_on_a_gpu(nemo):
    """On a CPU, NeMo would keep two log-softmaxes of the logits as well."""
    few, many = make_config("rnnt", "chars"), make_config("rnnt", "chars")
    more_labels = [chr(0x4E00 + n) for n in range(2000)]
    many["model"]["labels"] = many["model"]["train_ds"]["labels"] = [
        *few["model"]["labels"],
        *more_labels,
    ]
    small, large = (each["estimate"] for each in nemo(estimate_job(few), estimate_job(many)))
    nodes = ROWS * (SECONDS * 100 / 8) * (TOKENS + 1)
    one_gradient = 4 * nodes * len(more_labels)
    growth = large["activations_bytes"] - small["activations_bytes"]
    assert growth == pytest.approx(one_gradient, rel=0.05)


def test_a_loss_that_loops_in_python_is_named(nemo):
    config = make_config("rnnt", "chars")
    config["model"]["loss"] = {"loss_name": "pytorch"}
    (message,) = nemo(estimate_job(config))
    assert "a Python loop" in message
    assert "losses/rnnt_pytorch.py" in message
