import json
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
import yaml

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.config.presets import PRESETS
from asrdata.data.ledger import BadRowsError, Ledger
from asrdata.data.passes import Task
from asrdata.data.reading import read_utterances
from asrdata.diagnostics.stats.moments import Moments
from asrdata.diagnostics.stats.totals import measure_features
from asrdata.errors import UsageError
from asrdata.extraction.torch_featurizing import featurize_in_batches
from tests.helpers import noise, python, read_rows, row, snapshot, write_audio, write_rows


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
        np.testing.assert_allclose(ours, reference, atol=1e-5)
    assert result.to_frame().shape == (40, 4)


def test_filter_banks_on_a_cpu_need_no_torch(clips):
    code = (
        "import sys, asrdata; asrdata.stats('m.json', featurizer='dali-rnnt');"
        "print({'torch', 'lhotse'} & set(sys.modules))"
    )
    ran = python("-c", code)
    assert ran.stdout.strip() == "set()", ran.stderr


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


@pytest.mark.parametrize("preset", ["nemo", "dali", "kaldi-fbank", "lhotse-fbank"])
def test_upsampled_audio_gets_a_warning_about_its_empty_bins(preset):
    for rate, warns in (8000, True), (16_000, False):
        write_audio("a.wav", 20.0, rate)
        result = asrdata.stats(write_rows("m.json", [row(duration=20.0)]), featurizer=preset)
        assert ("nearly constant" in " ".join(result.warnings)) == warns


def test_statistics_match_nemos(shared, librispeech):
    golden = np.load(shared / "golden/stats/train-clean-100_nemo.npz")
    result = asrdata.stats(librispeech / "cuts_train-clean-100.jsonl.gz")
    assert result.rows.utterances == 140
    for estimator in "pooled", "utterance":
        for name in "mean", "std":
            ours = getattr(getattr(result, estimator), name)
            assert np.abs(ours - golden[f"{estimator}_{name}"]).max() < 1e-3


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_gives_the_statistics_of_its_own_features(clips, preset):
    result = asrdata.stats("m.json", featurizer=preset)
    featurizer = asrdata.Featurizer(result.featurizer.for_statistics())
    frames = np.vstack([featurizer(clip[None])[0][0].double() for clip in clips])
    assert result.frames == len(frames) > 2000
    np.testing.assert_allclose(
        [result.pooled.mean, result.pooled.std], [frames.mean(0), frames.std(0)], atol=1e-4
    )
    # The way of a GPU, here on the CPU.
    corpus = open_inputs("m.json", None, {}).corpus
    task = Task(list(read_utterances(corpus, Ledger(skip_bad=False))))
    batched = [moments for _, moments in featurize_in_batches(task, featurizer, measure_features)]
    np.testing.assert_allclose(sum(batched[1:], batched[0]).std(), frames.std(0), atol=1e-4)


@pytest.mark.parametrize("rate", [16_000, 22_050])
def test_a_long_recording_is_read_in_pieces_with_the_same_result(rate):
    write_audio("long.wav", 100.0, rate)
    write_rows("m.json", [row("long.wav", 90.123, offset=3.3)])
    train_ds = {"manifest_filepath": "m.json", "batch_size": 1}
    (batch,) = asrdata.make_dataloader(train_ds, featurizer={"normalize": None})
    result = asrdata.stats("m.json")
    assert result.frames == batch.feature_lengths[0] == 9012
    np.testing.assert_allclose(
        result.pooled.std, batch.features[0].double().std(0, correction=0), atol=1e-5
    )


def test_all_features_has_one_value_for_all_bins(clips):
    featurizer = asrdata.Featurizer.from_preset("nemo", normalize=None)
    frames = [featurizer(clip[None])[0][0].double().numpy() for clip in clips]
    result = asrdata.stats("m.json", featurizer={"normalize": "all_features"})
    np.testing.assert_allclose(
        result.std, [np.mean([f.std(ddof=1) + 1e-5 for f in frames])] * 64, atol=1e-5
    )
    assert result.to_dict()["all_features"]["pooled"]["std"] == pytest.approx(
        np.vstack(frames).std()
    )


def test_groups_and_partial_results_merge_to_the_whole(clips, cli):
    rows = [{**r, "speaker": n % 2} for n, r in enumerate(read_rows("m.json"))]
    whole = asrdata.stats(write_rows("m.json", rows), by="speaker")
    odd = asrdata.stats(write_rows("odd.json", rows[1::2]))
    np.testing.assert_allclose(whole.groups["1"].estimate("pooled").std, odd.pooled.std, atol=1e-9)
    for name, part in ("a", rows[:3]), ("b", rows[3:]):
        asrdata.stats(write_rows(f"{name}.json", part), by="speaker", output=name)
    merged = cli("stats", "a", "b/stats.json", "--merge", "-o", "both", "--json").json
    assert (merged["utterances"], merged["groups"]["1"]["frames"]) == (10, odd.frames)
    for estimator in "pooled", "utterance":
        np.testing.assert_allclose(
            merged[estimator]["std"], getattr(whole, estimator).std, atol=1e-9
        )
    asrdata.stats("a.json", featurizer="nemo-2.4", by="speaker", output="other")
    assert "edge is 'reflect' there" in cli("stats", "a", "other", "--merge").err


def test_a_sample_is_seeded_and_knows_its_error():
    for number in range(200):
        soundfile.write(f"{number}.wav", noise(0.2, seed=number) / (1 + number % 17), 16_000)
    write_rows("m.json", [row(f"{n}.wav", 0.2) for n in range(200)])
    samples = [asrdata.stats("m.json", sample=0.25, seed=seed) for seed in (*range(12), 0)]
    assert (samples[0].rows.utterances, samples[0].rows.left_out["sample"].rows) == (50, 150)
    assert samples[0].to_dict() == samples[-1].to_dict()
    scatter = np.std([sample.mean[30] for sample in samples[:-1]], ddof=1)
    stated = np.mean([sample.standard_errors["utterance"].mean[30] for sample in samples])
    assert stated == pytest.approx(scatter, rel=0.5)


def test_the_exports_hold_the_same_statistics(clips):
    result = asrdata.stats("m.json", output="out", estimator="pooled")
    kaldi = Path("out/kaldi_cmvn.mat").read_bytes()
    assert kaldi[:15] == b"\0BDM \4" + struct.pack("<i", 2) + b"\4" + struct.pack("<i", 65)
    matrix = np.frombuffer(kaldi[15:]).reshape(2, 65)
    wenet, espnet = (
        json.loads(Path("out/wenet_cmvn.json").read_text()),
        np.load("out/espnet_feats_stats.npz"),
    )
    for count, sums, squares in (
        (matrix[0, -1], *matrix[:, :-1]),
        (wenet["frame_num"], np.array(wenet["mean_stat"]), np.array(wenet["var_stat"])),
        (espnet["count"], espnet["sum"], espnet["sum_square"]),
    ):
        np.testing.assert_allclose(
            [sums / count, np.sqrt(squares / count - (sums / count) ** 2)],
            [result.mean, result.std],
        )
    np.testing.assert_allclose(
        torch.load("out/speechbrain_normalizer.ckpt")["glob_std"], result.std, rtol=1e-6
    )
    nemo = Path("out/nemo_normalize.yaml").read_text()
    assert "batch size 1" in nemo
    np.testing.assert_allclose(
        asrdata.Featurizer.from_nemo(yaml.safe_load(nemo)).config.fixed_std, result.std
    )


def test_the_speechbrain_export_has_every_key_that_its_loaders_read(clips):
    result = asrdata.stats("m.json", output="out")
    state = torch.load("out/speechbrain_normalizer.ckpt")
    assert state["count"] == result.frames
    np.testing.assert_allclose(state["glob_mean"], result.pooled.mean, rtol=1e-6)
    for key in "spk_dict_mean", "spk_dict_std", "spk_dict_count":
        assert state[key] == {}


def test_statistics_normalize_their_own_featurizer_and_no_other(clips):
    asrdata.stats("m.json", output="out")
    fixed = asrdata.Featurizer.from_preset("nemo", pad_to=4).with_statistics("out", "pooled")
    streams = [(fixed.stream(), clip) for clip in clips]
    frames = torch.cat(
        [part for stream, clip in streams for part in (stream.feed(clip), stream.finish())]
    ).numpy()
    np.testing.assert_allclose([frames.mean(0), frames.std(0)], [[0] * 64, [1] * 64], atol=1e-3)
    with pytest.raises(UsageError, match=r"window_size is 0.02 there and 0.025 here"):
        asrdata.Featurizer.from_preset("nemo", window_size=0.025).with_statistics("out")


def test_statistics_of_format_1_open_and_later_ones_are_refused():
    path = Path(__file__).with_name("stats_v1.json")
    assert asrdata.Featurizer.from_preset("nemo", features=2).with_statistics(path).config.fixed_std
    assert asrdata.stats([path, path], merge=True).rows.utterances == 2
    Path("later.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(UsageError, match="Upgrade"):
        asrdata.stats("later.json", merge=True)


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_statistics(clips):
    np.testing.assert_allclose(
        asrdata.stats("m.json", device="cuda").std, asrdata.stats("m.json").std, atol=1e-4
    )


def test_merging_says_which_arguments_it_has_no_use_for():
    write_audio("a.wav")
    asrdata.stats(write_rows("m.json", [row()]), output="part")
    merged = asrdata.stats("part", merge=True, by="speaker", max_duration=5)
    assert merged.warnings[-1].endswith("ignores by, max_duration.")
