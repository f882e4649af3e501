"""`oom` on cuts with stored features, and on Lhotse's loaders."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lhotse import CutSet, Fbank, NumpyFilesWriter, Recording, SupervisionSegment
from lhotse.dataset import CutMix, K2SpeechRecognitionDataset, SimpleCutSampler
from torch.utils.data import DataLoader

import asrdata
from asrdata.errors import AsrDataError
from tests.helpers import ROOT, row, write_audio, write_rows
from tests.tokenizer_files import train_model

SETTINGS = {"sampler": {"batch_size": 4}, "device": "cpu", "frontier": 0}


@pytest.fixture
def cuts(in_empty_folder):
    """Four cuts with 80 stored bins, which are also in cuts.jsonl."""
    plain = []
    for number in range(4):
        write_audio(f"audio/u{number}.wav", 1 + number / 2, seed=number)
        cut = Recording.from_file(Path(f"audio/u{number}.wav").absolute()).to_cut()
        spoken = {"text": "the fox", "language": "en", "custom": {"origin": "books"}}
        cut.supervisions = [SupervisionSegment(cut.id, cut.id, 0, cut.duration, **spoken)]
        plain.append(cut)
    with NumpyFilesWriter(Path("features").absolute()) as writer:
        stored = CutSet([cut.compute_and_store_features(Fbank(), writer) for cut in plain])
    for cut in stored:
        cut.features.recording_id = cut.id  # Lhotse needs it once the recording is dropped.
    stored.to_file("cuts.jsonl")
    return stored


def collect_batches(sources, **arguments):
    seen = []
    result = asrdata.oom(sources, step=lambda _: seen.append, **{**SETTINGS, **arguments})
    assert result.fits
    return seen


def remove_audio(cuts, how):
    if how == "deleted":
        shutil.rmtree("audio")
    elif how == "dropped":
        cuts.drop_recordings().to_file("cuts.jsonl")


@pytest.mark.parametrize("audio", ["kept", "deleted", "dropped"])
def test_a_batch_holds_the_stored_features_with_or_without_audio(cuts, audio):
    remove_audio(cuts, audio)
    warm_up, *_, batch = collect_batches("cuts.jsonl")
    assert warm_up.features.shape[2] == 80
    assert batch.audio.shape == (4, 40_000 if audio == "kept" else 0)
    assert len(batch.ids) == 4
    for name, features, frames in zip(
        batch.ids, batch.features, batch.feature_lengths, strict=True
    ):
        np.testing.assert_array_equal(features[:frames], cuts[name].load_features())


@pytest.mark.parametrize("mode", ["synthetic", "dry_run"])
def test_noise_has_the_shape_of_the_stored_features(cuts, mode):
    shutil.rmtree("features")
    batch = collect_batches("cuts.jsonl", **{mode: True})[-1]
    assert batch.features.shape == (4, 250, 80)
    assert sorted(batch.feature_lengths.tolist()) == [cut.num_frames for cut in cuts]


def test_a_featurizer_that_is_asked_for_replaces_them(cuts):
    assert collect_batches("cuts.jsonl", featurizer="nemo")[-1].features.shape[2] == 64


def test_a_cut_whose_features_are_gone_is_named(cuts):
    features = cuts[2].features
    Path(features.storage_path, features.storage_key).unlink()
    with pytest.raises(AsrDataError, match=r"cuts.jsonl:3: .*--synthetic"):
        collect_batches("cuts.jsonl")


@pytest.mark.parametrize("synthetic", [False, True])
@pytest.mark.parametrize("audio", ["kept", "deleted", "dropped"])
def test_lhotses_dataset_gets_cuts_with_features_also_in_the_warm_up(cuts, audio, synthetic):
    remove_audio(cuts, audio)
    dataset = K2SpeechRecognitionDataset(return_cuts=True)
    warm_up, *_, batch = collect_batches("cuts.jsonl", dataset=dataset, synthetic=synthetic)
    assert warm_up["inputs"].shape[2] == 80
    assert warm_up["supervisions"]["cut"][0].supervisions[0].origin == "books"
    assert batch["inputs"].shape == (4, 250, 80)
    is_real = torch.equal(batch["inputs"][0], torch.from_numpy(cuts[3].load_features()))
    assert is_real != synthetic


def test_features_in_shar_serve_too(cuts):
    Path("shar").mkdir()
    cuts.drop_recordings().to_shar("shar", fields={"features": "numpy"})
    batch = collect_batches("shar", dataset=K2SpeechRecognitionDataset())[-1]
    np.testing.assert_array_equal(batch["inputs"][0], cuts[3].load_features())


def test_a_loader_brings_its_dataset_and_is_left_as_it_was(cuts):
    def make_loader():
        dataset = K2SpeechRecognitionDataset(cut_transforms=[CutMix(cuts.drop_supervisions())])
        return DataLoader(dataset, sampler=SimpleCutSampler(cuts, max_cuts=4), batch_size=None)

    loader = make_loader()
    assert collect_batches(loader, sampler=None)[-1]["inputs"].shape == (4, 250, 80)
    assert torch.equal(next(iter(loader))["inputs"], next(iter(make_loader()))["inputs"])


def test_a_planned_sampler_gives_stored_features_and_ids_that_are_not_blank(cuts):
    sampler = asrdata.PlannedSampler("cuts.jsonl", batch_size=4, num_buckets=1)
    batch = collect_batches(sampler, sampler=None)[-1]
    assert batch.features.shape == (4, 250, 80)
    assert batch.tokens.min() > 0


def test_a_loader_of_ours_brings_its_featurizer_and_its_labels():
    write_audio("a.wav")
    train_ds = {"manifest_filepath": write_rows("m.json", [row(text="ab")]), "batch_size": 1}
    loader = asrdata.make_dataloader(
        {**train_ds, "labels": list("xyab")}, featurizer={"features": 7}
    )
    batch = collect_batches(loader, sampler=None)[-1]
    assert batch.features.shape[2] == 7
    assert batch.tokens.tolist() == [[2, 3]]


def test_the_icefall_example(cuts):
    cuts.drop_supervisions().modify_ids(lambda name: f"noise-{name}").to_file("noise.jsonl")
    shutil.rmtree("audio")
    Path("bpe.model").write_bytes(train_model("en"))
    main = runpy.run_path(f"{ROOT}/examples/icefall_oom.py")["main"]
    result = main("cuts.jsonl", "noise.jsonl", "bpe.model")
    assert result.fits
    assert result.probing["optimizer_stepped"]
    assert result.batches["single_longest_cut"].loss_is_finite
