import json
import os
from pathlib import Path

import lhotse
import numpy as np
import pytest

import asrdata
from asrdata import Featurizer
from asrdata.kaldi import SequentialReader, read_matrix
from tests.helpers import read_rows, row, snapshot, write_audio, write_rows


@pytest.fixture
def clips():
    seconds = {"a": 1.0, "b": 2.345, "long": 45.0}
    write_rows("m.json", [row(f"{name}.wav", own, note=name) for name, own in seconds.items()])
    return {name: write_audio(f"{name}.wav", own, seed=len(name)) for name, own in seconds.items()}


def expected(samples, preset="nemo"):
    return Featurizer.from_preset(preset)(samples)[0][0].numpy()


@pytest.mark.parametrize("preset", ["nemo", "dali-rnnt", "kaldi-mfcc", "whisper"])
@pytest.mark.parametrize("format", ["npy", "ark"])
def test_the_manifest_points_to_the_featurizers_own_frames(clips, format, preset):
    changes = {"preset": preset, "dither": 1.0, "pad_to": 64, "layout": "bins_first"}
    result = asrdata.features("m.json", output="out", format=format, featurizer=changes)
    rows = read_rows(result.manifest)
    assert [(r["id"], r["note"]) for r in rows] == [(name, name) for name in clips]
    for r in rows:
        features = (np.load if format == "npy" else read_matrix)(r["feature_file"])
        wanted = np.asarray(expected(clips[r["id"]], preset))
        assert features.shape == wanted.shape
        assert features.dtype == wanted.dtype
        np.testing.assert_allclose(features, wanted, atol=1e-4)
        assert r["num_frames"] == len(features)
    assert json.loads(Path("out/features.json").read_text())["frames"] == result.frames > 1000
    assert asrdata.check(result.manifest).usable == 3


def test_an_archive_is_lossless_unless_compressed(clips):
    for name, options in {
        "npy": {},
        "ark": {"format": "ark"},
        "cm": {"format": "ark", "compress": True},
    }.items():
        asrdata.features("m.json", output=name, **options)
    plain, packed = dict(SequentialReader("ark/feats.ark")), dict(SequentialReader("cm/feats.scp"))
    assert np.array_equal(plain["b"], np.load("npy/b.npy"))
    assert 0 < np.abs(packed["b"] - plain["b"]).max() < 0.1
    assert os.path.getsize("cm/feats.ark") < os.path.getsize("ark/feats.ark") / 3


@pytest.mark.parametrize("compress", [False, True])
def test_lhotse_loads_its_format(clips, compress):
    if compress:
        pytest.importorskip("lilcom")
    result = asrdata.features("m.json", output="out", format="lhotse", compress=compress)
    cuts = lhotse.load_manifest(result.manifest)
    lhotse.validate(cuts, read_data=True)
    assert [cut.num_frames for cut in cuts] == [100, 235, 4500]
    for cut in cuts:
        theirs = cut.compute_features(Featurizer())
        np.testing.assert_allclose(cut.load_features(), theirs, atol=2**-5 if compress else 1e-4)
    part = cuts[2].truncate(offset=6.0, duration=10.0)
    assert np.array_equal(part.load_features(), cuts[2].load_features()[600:1600])


@pytest.mark.parametrize("format", ["npy", "lhotse"])
def test_mixed_and_resampled_cuts_get_features(clips, format):
    a, b, _ = asrdata.read_cuts("m.json")
    lhotse.CutSet([a.append(b).with_id("joined"), b.resample(8000)]).to_file("cuts.jsonl")
    result = asrdata.features("cuts.jsonl", output="out", format=format)
    assert len(np.load("out/joined.npy")) in (334, 335)
    if format == "lhotse":
        joined, resampled = lhotse.load_manifest(result.manifest)
        assert (len(joined.supervisions), len(resampled.load_features())) == (2, 235)


@pytest.mark.parametrize("format", ["npy", "ark", "lhotse"])
def test_no_id_leaves_the_folder_or_takes_anothers_place(format):
    write_audio("a.wav", 0.1)
    ids = [
        "../up",
        "/abs",
        "a/b",
        "a%2Fb",
        "a b",
        "a%20b",
        "..",
        "x\ny",
        "é" * 200,
        "é" * 201,
        "a\\b",
    ]
    write_rows("m.json", [row(duration=0.1, id=name) for name in ids])
    Path("deep/out").mkdir(parents=True)
    Path("deep/out/a b.npy").symlink_to("../../a.wav")
    before = {name: content for name, content in snapshot(".").items() if "deep/out" not in name}
    if format != "ark":
        with pytest.raises(asrdata.AsrDataError, match="is a link"):
            asrdata.features("m.json", output="deep/out", format=format)
        Path("deep/out/a b.npy").unlink()
    asrdata.features("m.json", output="deep/out", format=format)
    assert {k: v for k, v in snapshot(".").items() if os.path.dirname(k) != "deep/out"} == before
    stored = (
        dict(SequentialReader("deep/out/feats.scp"))
        if format == "ark"
        else list(Path("deep/out").glob("*.npy"))
    )
    assert len(stored) == len(ids)


def test_a_bad_row_leaves_the_earlier_output_and_an_input_is_refused(clips, cli):
    assert "4,834 frames of 64 bins for 3 of 3 rows" in cli("features", "m.json", "-o", "out").out
    before = snapshot("out")
    write_rows("bad.json", [row("b.wav", id="a"), row("gone.wav"), row("a.wav", 0.001)])
    ran = cli("features", "bad.json", "-o", "out")
    assert (ran.code, "bad.json:2: " in ran.err, "bad.json:3: " in ran.err) == (1, True, True)
    assert "is an input" in cli("features", "out/manifest.json", "-o", "out").err
    assert "--compress goes with" in cli("features", "m.json", "-o", "out", "--compress").err
    assert snapshot("out") == before
    assert cli("features", "bad.json", "-o", "new", "--skip-bad", "--json").json["utterances"] == 1


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_features(clips):
    asrdata.features("m.json", output="out", device="cuda")
    for name in "b", "long":
        np.testing.assert_allclose(np.load(f"out/{name}.npy"), expected(clips[name]), atol=1e-3)
