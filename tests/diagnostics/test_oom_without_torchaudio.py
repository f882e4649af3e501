"""`oom --model` and the demo, where torchaudio is missing or was built for another torch."""

import sys
from pathlib import Path

import pytest

import asrdata
import asrdata.api.oom
from asrdata.diagnostics.oom.step_runner import open_in_process_prober
from tests.helpers import write_lengths

SETTINGS = {"sampler": {"batch_size": 3}, "device": "cpu", "synthetic": True, "frontier": 0}


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    write_lengths("m.json", [4.0, 5.0, 6.0])


@pytest.fixture
def step_in_this_process(monkeypatch):
    """Spare the seconds that a new process takes to import torch."""
    monkeypatch.setattr(asrdata.api.oom, "open_subprocess_prober", open_in_process_prober)


@pytest.mark.parametrize("model", ["conformer-ctc", "conformer-rnnt"])
def test_the_plain_model_takes_as_much_memory_as_torchaudios(
    model, step_in_this_process, monkeypatch
):
    with_torchaudio = asrdata.oom("m.json", model=model, **SETTINGS)
    assert not [warning for warning in with_torchaudio.warnings if "torchaudio" in warning]
    expected = with_torchaudio.batches["padded_lattice"].peak_bytes

    monkeypatch.setitem(sys.modules, "torchaudio", None)
    real = asrdata.oom("m.json", model=model, **SETTINGS)
    dry = asrdata.oom("m.json", model=model, dry_run=True, **SETTINGS)
    assert real.batches["padded_lattice"].loss_is_finite
    for result in real, dry:
        assert result.batches["padded_lattice"].peak_bytes == pytest.approx(expected, rel=0.1)
        assert sum("plain torch" in warning for warning in result.warnings) == 1


def test_a_search_says_that_its_model_is_plain(step_in_this_process, monkeypatch):
    monkeypatch.setitem(sys.modules, "torchaudio", None)
    result = asrdata.oom(
        "m.json",
        model="conformer-ctc",
        search=True,
        memory_limit="20MiB",
        device="cpu",
        sampler={"num_buckets": 1},
    )
    assert result.fits
    assert "plain torch" in result.warnings[0]


def test_the_command_runs_beside_a_torchaudio_that_cannot_load(cli, monkeypatch):
    Path("broken").mkdir()
    Path("broken/torchaudio.py").write_text("raise OSError('libcudart.so.13: no such file')")
    monkeypatch.syspath_prepend("broken")  # The step's process gets our path.
    options = "--synthetic", "--batch-size", 1, "--frontier", 0, "--json"
    ran = cli("oom", "m.json", "--model", "conformer-rnnt", *options)
    assert ran.code == 0
    assert "plain torch" in ran.json["warnings"][0]
    assert "libcudart.so.13" in ran.json["warnings"][0]
    assert set(ran.json["device"]) == {"name", "limit_bytes", "reserve_bytes"}
