import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

import asrdata
from asrdata.diagnostics.moments import Moments
from asrdata.manifests.problems import BadRowsError
from tests.helpers import noise, row, snapshot, write_audio, write_rows


@pytest.fixture
def clips():
    clips = [noise(0.3 + 1.3 * n, seed=n)[:, 0] / 2**n for n in range(10)]
    for number, samples in enumerate(clips):
        soundfile.write(f"{number}.wav", samples, 16_000, "FLOAT")
    write_rows("m.json", [row(f"{n}.wav", len(clip) / 16_000) for n, clip in enumerate(clips)])
    return clips


def test_both_estimators_equal_a_float64_reference(clips):
    featurizer = asrdata.Featurizer.from_preset("nemo", normalize=None, features=40)
    frames = [featurizer(clip[None])[0][0].double().numpy() for clip in clips]
    result = asrdata.stats("m.json", featurizer={"features": 40, "dither": 0.1, "pad_to": 16})
    assert result.frames == sum(map(len, frames))
    for ours, reference in (
        (result.pooled.mean, np.vstack(frames).mean(0)),
        (result.pooled.std, np.vstack(frames).std(0)),
        (result.utterance.mean, np.mean([f.mean(0) for f in frames], 0)),
        (result.utterance.std, np.mean([f.std(0, ddof=1) + 1e-5 for f in frames], 0)),
    ):
        np.testing.assert_allclose(ours, reference, atol=1e-6)
    assert result.to_frame().shape == (40, 4)


def test_results_do_not_depend_on_jobs_and_torch_keeps_its_threads(clips):
    threads = torch.get_num_threads()
    assert asrdata.stats("m.json", jobs=1).to_dict() == asrdata.stats("m.json", jobs=3).to_dict()
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, "utterance"),
        ({"featurizer": {"normalize": "NA"}}, "pooled"),
        ({"estimator": "pooled"}, "pooled"),
    ],
)
def test_the_files_hold_the_chosen_estimator(clips, options, chosen):
    asrdata.stats("m.json", output="out", **options)
    stored = json.loads(Path("out/stats.json").read_text())
    assert (stored["format_version"], stored["estimator"], stored["utterances"]) == (1, chosen, 10)
    assert stored["featurizer"]["features"] == 64
    for name in "mean", "std":
        values = np.load(f"out/{name}.npy")
        assert values.dtype == np.float32
        assert np.array_equal(values, np.float32(stored[chosen][name]))


def test_two_constant_utterances_differ_only_when_pooled():
    up, down = Moments.of(np.full((5, 1), 1e9 + 3)), Moments.of(np.full((5, 1), 1e9 - 3))
    assert ((up + down).std()[0], up.std()[0], down.std()[0]) == (3.0, 0.0, 0.0)


def test_stereo_and_short_audio_are_located_errors_and_old_results_stay(clips):
    asrdata.stats("m.json", output="out")
    before = snapshot("out")
    write_audio("stereo.wav", rate=8000, channels=2)
    write_rows("bad.json", [row("stereo.wav"), row("1.wav", 0.01)])
    with pytest.raises(BadRowsError, match=r"(?s)bad.json:1: .*2 channels.*bad.json:2: .*short"):
        asrdata.stats("bad.json", output="out")
    assert snapshot("out") == before
    result = asrdata.stats("bad.json", channel="average", skip_bad=True)
    assert (result.frames, result.warnings[-1]) == (100, "Resampled 1 row to 16000 Hz.")


def test_statistics_match_nemos(shared, librispeech):
    golden = np.load(shared / "golden/stats/train-clean-100_nemo.npz")
    result = asrdata.stats(librispeech / "cuts_train-clean-100.jsonl.gz")
    assert result.rows.utterances == 140
    for estimator in "pooled", "utterance":
        for name in "mean", "std":
            ours = getattr(getattr(result, estimator), name)
            assert np.abs(ours - golden[f"{estimator}_{name}"]).max() < 1e-3
