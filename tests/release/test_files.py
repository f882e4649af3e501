"""Whatever the release wrote opens, whole."""

import io
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lhotse.features.base import FeatureExtractor

import asrdata
from asrdata.config.features import FeaturizerConfig
from asrdata.frontend.featurizer import Featurizer
from asrdata.kaldi import RandomAccessReader, read_matrix
from tests.helpers import read_rows
from tests.release import corpus, stored
from tests.release.corpus import SAMPLES, read_sample, run_command
from tests.release.moving import read_content, restore_outputs, restore_unfinished_run

# Saved models name these three, so they must stay importable at these places.
PICKLED_NAMES = {
    "asrdata.config.features.FeaturizerConfig",
    "asrdata.frontend.featurizer.Featurizer",
    "asrdata.frontend.stages.Constants",
}


@pytest.fixture
def utterances():
    """The release's outputs in the working directory, and each id's text and audio."""
    restore_outputs()
    tiny = corpus.write_tiny_corpus()
    return {name: (text, samples / np.float32(32768)) for name, (text, samples) in tiny.items()}


@pytest.mark.parametrize(
    "source",
    [
        "prepared/tiny.json",
        "prepared/cuts_tiny.jsonl.gz",
        "cuts.jsonl.gz",
        "nemo.json",
        "tarred",
        "tarred/sharded_manifests/manifest_{0..1}.json",
        "shar",
        "kaldi",
        "npy/manifest.json",
        "ark/manifest.json",
        "lhotse/cuts.jsonl.gz",
    ],
)
def test_a_manifest_gives_its_text_and_audio(utterances, source):
    assert asrdata.check(source, audio="decode").usable == 3
    cuts = list(asrdata.read_cuts(source))
    assert [cut.id for cut in cuts] == list(utterances)
    for cut in cuts:
        text, audio = utterances[cut.id]
        assert cut.supervisions[0].text == text
        np.testing.assert_array_equal(cut.load_audio()[0], audio)


def test_a_tarred_sets_config_names_its_data(utterances):
    assert asrdata.check(config="tarred/tarred_audio_config.yaml").usable == 3


@pytest.mark.parametrize("name", [name for name in stored.OUTPUTS if name != "stats-b"])
def test_a_command_writes_again_where_the_release_wrote(utterances, name):
    shutil.copy("tiny.json", "a.json")
    ran = run_command(stored.OUTPUTS[name])
    assert ran.code == 0, ran.err


def load_features(name):
    """Open a folder of features as its format is meant to be opened."""
    if name.startswith("lhotse"):
        return {cut.id: cut.load_features() for cut in asrdata.read_cuts(f"{name}/cuts.jsonl.gz")}
    load = np.load if name == "npy" else read_matrix
    return {row["id"]: load(row["feature_file"]) for row in read_rows(f"{name}/manifest.json")}


@pytest.mark.parametrize("name", stored.FEATURES)
def test_stored_features_are_those_of_the_featurizer_beside_them(utterances, name):
    fields = json.loads(Path(name, "features.json").read_text())["featurizer"]
    featurizer = Featurizer(FeaturizerConfig(**fields))
    features = load_features(name)
    assert list(features) == list(utterances)
    tolerance = 0.02 if "compressed" in name else 1e-3
    for key, (_, audio) in utterances.items():
        expected = featurizer(audio[None])[0][0]
        np.testing.assert_allclose(features[key], expected, atol=tolerance)


@pytest.mark.parametrize("name", ["ark", "ark-compressed"])
def test_an_archive_of_features_is_a_source(utterances, name):
    with RandomAccessReader(f"{name}/feats.scp") as reader:
        frames = np.concatenate([reader[key] for key in utterances])
    result = asrdata.stats(f"{name}/feats.scp")
    assert result.frames == 18
    np.testing.assert_allclose(result.pooled.std, frames.std(axis=0), rtol=1e-5)


@pytest.mark.parametrize("second", ["stats-b/stats.json", "today"])
def test_statistics_merge_with_each_other_and_with_todays(utterances, second):
    corpus.write_training_corpus()
    asrdata.stats("b.json", output="today", by="speaker", featurizer={"features": 4})
    merged = asrdata.stats(["stats-a", second], merge=True).to_dict()
    expected = read_sample("merged_stats.json")
    assert merged["utterances"] == 48
    assert merged["frames"] == expected["frames"]
    pairs = [(merged, expected)]
    pairs += [(merged["groups"][name], expected["groups"][name]) for name in ("s0", "s1")]
    for ours, released in pairs:
        for estimator in "pooled", "utterance":
            for key in "mean", "std":
                assert ours[estimator][key] == pytest.approx(released[estimator][key], rel=1e-4)


def test_statistics_normalize_features(utterances):
    plain = Featurizer.from_preset("nemo", features=4, normalize=None)
    fixed = Featurizer.from_preset("nemo", features=4).with_statistics("stats-a")
    audio = stored.make_audio()
    mean, std = np.load("stats-a/mean.npy"), np.load("stats-a/std.npy")
    np.testing.assert_allclose(fixed(audio)[0], (plain(audio)[0].numpy() - mean) / std, atol=1e-4)


def test_a_profile_sets_the_batch_sizes_of_tune():
    corpus.write_training_corpus()
    profile = read_sample("profile.json")
    result = asrdata.tune(
        "train.json", sampler={"memory_profile": str(SAMPLES / "profile.json"), "num_buckets": 3}
    )
    assert list(result.bucket_batch_size) == profile["bucket_batch_size"]


def read_outputs():
    return {path.name: read_content(path) for path in Path("out").iterdir() if path.name[0] != "."}


def read_numbers(name):
    """Read the statistics or the features of a finished run as one array."""
    if name == "stats":
        return np.concatenate([np.load("out/mean.npy"), np.load("out/std.npy")])
    if name == "features-ark":
        with RandomAccessReader("out/feats.scp") as reader:
            return np.concatenate(list(reader.values()))
    return np.concatenate([np.load(path) for path in sorted(Path("out").glob("*.npy"))])


@pytest.mark.parametrize("name", stored.UNFINISHED_RUNS)
def test_an_unfinished_run_goes_on_from_its_checkpoint(name):
    restore_unfinished_run(name)
    corpus.write_long_corpus()
    # With its size and time kept, this file looks unchanged. A run that starts again gets silence.
    corpus.write_wav("early.wav", np.zeros_like(corpus.make_noise(110, seed=1)))
    resumed = stored.run_long_job(name, "out").to_dict()
    resumed_numbers, resumed_files = read_numbers(name), read_outputs()
    assert not list(Path("out").glob(".asrdata-resume-*"))

    shutil.rmtree("out")
    corpus.write_long_corpus()
    unbroken = stored.run_long_job(name, "out").to_dict()
    np.testing.assert_allclose(resumed_numbers, read_numbers(name), atol=1e-3)
    assert resumed["utterances"] == 5
    assert resumed["left_out"]["missing_audio"]["rows"] == 1
    assert resumed["frames"] == unbroken["frames"]
    assert resumed_files.keys() == read_outputs().keys()
    for index in resumed_files.keys() & {"manifest.json", "cuts.jsonl.gz"}:
        assert len(read_rows(f"out/{index}")) == len(resumed_files[index].splitlines()) == 5


def check_featurizer(featurizer):
    expected = torch.tensor(read_sample("featurizer.json")["features"])
    audio = stored.make_audio()
    assert type(featurizer) is asrdata.Featurizer
    assert featurizer.config == stored.make_featurizer().config
    torch.testing.assert_close(featurizer(audio)[0], expected, atol=1e-3, rtol=0)
    stream = featurizer.stream()
    streamed = torch.cat([stream.feed(audio[0]), stream.finish()])
    torch.testing.assert_close(streamed, expected[0], atol=1e-3, rtol=0)


def check_model(model):
    check_featurizer(model["featurizer"])
    output = model["head"](model["featurizer"](stored.make_audio())[0])
    expected = torch.tensor(read_sample("featurizer.json")["model_output"])
    torch.testing.assert_close(output, expected, atol=1e-3, rtol=0)


def test_a_pickled_featurizer_gives_the_same_features():
    featurizer = pickle.loads((SAMPLES / "featurizer.pickle").read_bytes())
    check_featurizer(featurizer)
    check_featurizer(pickle.loads(pickle.dumps(featurizer)))
    check_featurizer(featurizer.half())


def test_a_saved_model_gives_the_same_output():
    check_model(torch.load(SAMPLES / "model.pt", weights_only=False))


def test_a_models_state_loads_strictly():
    model = stored.make_model()
    model.load_state_dict(torch.load(SAMPLES / "model_state.pt", weights_only=True), strict=True)
    check_model(model)


def test_lhotse_builds_the_featurizer_from_its_stored_config():
    assert Featurizer.name == "asrdata"  # Importing the class tells Lhotse of it.
    check_featurizer(FeatureExtractor.from_dict(read_sample("featurizer.json")["lhotse_config"]))


@pytest.mark.parametrize("sample", ["featurizer.pickle", "model.pt"])
def test_the_releases_pickles_name_three_classes(sample):
    assert stored.list_pickled_names((SAMPLES / sample).read_bytes()) == PICKLED_NAMES


def test_todays_pickles_name_no_other_module():
    """Whatever a pickle names can never be moved again."""
    model, saved = stored.make_model(), io.BytesIO()
    model["featurizer"](stored.make_audio())  # A call may leave caches behind.
    torch.save(model, saved)
    names = stored.list_pickled_names(saved.getvalue())
    assert "asrdata.frontend.featurizer.Featurizer" in names
    kept_modules = "asrdata.frontend.featurizer.", "asrdata.config.features."
    assert [name for name in names - PICKLED_NAMES if not name.startswith(kept_modules)] == []
