"""`check` as a gate for Lhotse's `K2SpeechRecognitionDataset`."""

import copy
import os
from pathlib import Path

import numpy as np
import pytest
from lhotse import CutSet, Fbank, FbankConfig, SupervisionSegment
from lhotse.cut import PaddingCut
from lhotse.dataset import (
    AudioSamples,
    CutMix,
    K2SpeechRecognitionDataset,
    PrecomputedFeatures,
    SimpleCutSampler,
)
from lhotse.features.io import NumpyFilesWriter
from torch.utils.data import DataLoader

import asrdata
from tests.diagnostics import cut_damage
from tests.helpers import read_rows, write_audio, write_rows

REPEATS = {"duplicate_audio", "duplicate_id", "token_rate"}


@pytest.fixture(scope="module")
def sound_cuts(tmp_path_factory):
    return cut_damage.make_sound_cuts(tmp_path_factory.mktemp("cuts"))


@pytest.fixture
def cut(sound_cuts):
    """The JSON of a cut of 1 s, with audio and stored features."""
    return copy.deepcopy(sound_cuts[0][0])


def find_kinds(cuts, **arguments):
    """Returns the kinds of problem of each cut, but for those that come of sharing audio."""
    result = asrdata.check(write_rows("cuts.jsonl", cuts), **arguments)
    kinds = [set() for _ in cuts]
    for problem in result.problems:
        kinds[problem.line - 1].add(problem.kind)
    return [found - REPEATS for found in kinds]


def store_features(cut, bins=80):
    with NumpyFilesWriter(os.path.abspath(f"features{bins}")) as storage:
        return cut.compute_and_store_features(Fbank(FbankConfig(num_mel_bins=bins)), storage)


@pytest.mark.filterwarnings("ignore")
def test_every_damaged_cut_that_check_passes_loads_in_the_dataset(sound_cuts):
    comparison = cut_damage.compare_with_dataset(sound_cuts, 240, seed=0, folder=".")
    assert comparison.missed == []
    assert comparison.counts["passed", "loads"] > 30
    assert comparison.counts["refused", "fails"] > 100


@pytest.mark.parametrize("audio", ["none", "headers", "decode"])
def test_sound_cuts_of_every_type_are_not_blamed(sound_cuts, audio):
    with_features, with_audio = sound_cuts
    assert find_kinds(with_features, audio=audio) == [set()] * 10
    assert set().union(*find_kinds(with_audio, audio=audio)) <= {"multi_channel"}


def test_the_sound_cuts_do_load(sound_cuts):
    for cuts, strategy in zip(sound_cuts, (PrecomputedFeatures(), AudioSamples()), strict=True):
        assert [cut_damage.find_failure(cut, cuts[0], strategy) for cut in cuts] == [None] * len(
            cuts
        )


@pytest.mark.parametrize(
    ("part", "change", "kind", "cause"),
    [
        ("supervision", {"duration": 2}, "supervision_outside_cut", "from 0 to 2 s in a cut of 1"),
        ("supervision", {"start": -0.5}, "supervision_outside_cut", "from -0.5 to 0.5 s"),
        ("supervision", {"recording_id": "other"}, "bad_supervision", "the recording 'other'"),
        ("supervision", {"channel": 1}, "bad_supervision", "has channel 1, and the cut 0"),
        ("supervision", {"duration": 0}, "bad_supervision", "lasts 0 s"),
        ("supervision", {"words": "x"}, "bad_value", "unexpected keyword argument 'words'"),
        ("recording", {"num_samples": 1}, "bad_value", "the recording states 1 s"),
        ("features", {"storage_path": "/gone"}, "bad_features", "/gone"),
        ("features", {"num_frames": 150}, "bad_features", "Lhotse requires 100 for 1 s"),
        ("features", {"num_features": 40}, "bad_features", "has 80 bins"),
        ("features", {"channels": 1}, "bad_features", "and its features 1"),
        ("features", {"start": 0.5}, "bad_features", "before its stored features"),
    ],
)
def test_a_cut_that_stops_the_dataset_is_an_error_with_its_cause(cut, part, change, kind, cause):
    sound = copy.deepcopy(cut)
    (cut["supervisions"][0] if part == "supervision" else cut[part]).update(change)
    assert cut_damage.find_failure(cut, sound, PrecomputedFeatures())
    (problem,) = asrdata.check(write_rows("cuts.jsonl", [cut])).problems
    assert (problem.kind, problem.severity) == (kind, "error")
    assert cause in problem.message


@pytest.mark.parametrize("speed", [None, 1.1])
@pytest.mark.parametrize(("seconds", "kind"), [(0.3, "span_outside_audio"), (2, "bad_value")])
def test_a_recording_is_held_against_the_header_of_its_file(speed, seconds, kind):
    cut = cut_damage.make_cut("a.wav", 1.0, seed=0)
    cut = (cut.perturb_speed(speed) if speed else cut).to_dict()
    write_audio("a.wav", seconds)
    assert cut_damage.find_failure(cut, cut, AudioSamples())
    assert find_kinds([cut]) == [{kind}]


def test_a_neighbours_supervision_that_hangs_out_of_a_trimmed_cut():
    long = cut_damage.make_cut("call.wav", 3.2, seed=0)
    long.supervisions = [
        SupervisionSegment(f"turn{n}", long.recording_id, n, 1.1, text="words") for n in range(3)
    ]
    assert find_kinds([long.to_dict()]) == [{"several_supervisions"}]
    trimmed = [cut.to_dict() for cut in long.trim_to_supervisions()]
    assert find_kinds(trimmed) == [{"supervision_outside_cut", "several_supervisions"}] * 3
    alone = [cut.to_dict() for cut in long.trim_to_supervisions(keep_overlapping=False)]
    assert find_kinds(alone) == [set()] * 3


def test_padding_at_another_rate_than_its_cut():
    cut = cut_damage.make_cut("a.wav", 1.0, seed=0).pad(1.5, direction="left").to_dict()
    cut["tracks"][0]["cut"]["sampling_rate"] = 1
    assert find_kinds([cut], audio="none") == [{"bad_value"}]


def test_a_cut_without_text_is_a_warning(cut):
    padding = PaddingCut("pad", 1.0, 16_000, -23.0, 100, 80, 0.01, 16_000).to_dict()
    second = {**cut["supervisions"][0], "id": "second"}
    del second["text"]
    cuts = [{**cut, "supervisions": each} for each in ([], [cut["supervisions"][0], second])]
    assert find_kinds([*cuts, padding]) == [
        {"empty_text"},
        {"empty_text", "several_supervisions"},
        {"empty_text"},
    ]
    assert asrdata.check("cuts.jsonl").passed


@pytest.mark.parametrize("audio", ["headers", "decode"])
@pytest.mark.parametrize("speed", [None, 1.1])
def test_features_and_audio_are_judged_separately(audio, speed):
    cut = cut_damage.make_cut("a.wav", 1.0, seed=0)
    cut = store_features(cut.perturb_speed(speed) if speed else cut)
    cuts = [cut.to_dict(), cut_damage.drop_recording(cut).to_dict()]
    os.rename("features80", "elsewhere")
    assert find_kinds(cuts, audio=audio) == [{"bad_features"}] * 2
    os.remove("a.wav")
    assert find_kinds(cuts, audio=audio) == [{"bad_features", "missing_audio"}, {"bad_features"}]
    os.rename("elsewhere", "features80")
    assert find_kinds(cuts, audio=audio) == [{"features_without_audio"}, set()]
    assert asrdata.check("cuts.jsonl", audio=audio).usable == 2


def test_dropping_the_recording_leaves_a_cut_that_lhotse_refuses():
    cut = store_features(cut_damage.make_cut("a.wav", 1.0, seed=0)).drop_recording().to_dict()
    assert "mismatched recording_id" in str(
        cut_damage.find_failure(cut, cut, PrecomputedFeatures())
    )
    (problem,) = asrdata.check(write_rows("cuts.jsonl", [cut])).problems
    assert problem.message.endswith("must state as the recording_id of its features")


def test_only_decoding_reads_the_values_of_features():
    cut = store_features(cut_damage.make_cut("a.wav", 1.0, seed=0))
    np.save(Path(cut.features.storage_path, cut.features.storage_key), np.full((100, 80), np.nan))
    assert find_kinds([cut.to_dict()]) == [set()]
    assert find_kinds([cut.to_dict()], audio="decode") == [{"bad_features"}]


def test_features_that_differ_from_those_of_most_cuts():
    plain = cut_damage.make_cut("a.wav", 1.0, seed=0)
    usual, narrow = store_features(plain).to_dict(), store_features(plain, 40).to_dict()
    for odd in narrow, plain.to_dict():
        assert cut_damage.find_failure(odd, usual, PrecomputedFeatures())
        assert find_kinds([odd, usual, usual]) == [{"mixed_features"}, set(), set()]
    assert "cuts.jsonl:2 has 80 bins every 10 ms" in str(asrdata.check("cuts.jsonl").problems[0])
    without_audio = cut_damage.drop_recording(store_features(plain)).to_dict()
    cuts = [plain.to_dict()] * 3 + [usual, without_audio]
    assert find_kinds(cuts) == [set()] * 4 + [{"mixed_features"}]


def test_fix_keeps_the_cuts_that_load_with_their_features():
    cuts = [store_features(cut_damage.make_cut(f"{n}.wav", 1.0, n)).to_dict() for n in range(3)]
    cuts[1]["supervisions"][0]["duration"] = 2
    os.remove("2.wav")
    asrdata.check(write_rows("cuts.jsonl", cuts), fix="out/fixed.jsonl")
    batch = K2SpeechRecognitionDataset()[CutSet.from_file("out/fixed.jsonl").to_eager()]
    assert batch["inputs"].shape == (2, 100, 80)
    assert [row["line"] for row in read_rows("out/fixed.rejected.jsonl")] == [2]


def test_shar_with_features_serves_without_its_audio():
    cut = store_features(cut_damage.make_cut("a.wav", 1.0, seed=0))
    os.mkdir("shar")
    CutSet.from_cuts([cut]).to_shar("shar", fields={"recording": "wav", "features": "numpy"})
    assert asrdata.check("shar", audio="decode").problems == ()
    os.remove("shar/recording.000000.tar")
    (problem,) = asrdata.check("shar", audio="decode", fix="fixed.jsonl").problems
    assert problem.kind == "features_without_audio"


def test_a_path_that_lhotse_would_not_find_from_here_is_a_warning(monkeypatch):
    write_rows("cuts.jsonl", [cut_damage.make_cut("a.wav", 1.0, seed=0).to_dict()])
    assert asrdata.check("cuts.jsonl").problems == ()
    os.mkdir("elsewhere")
    monkeypatch.chdir("elsewhere")
    (cut,) = read_rows("../cuts.jsonl")
    assert cut_damage.find_failure(cut, cut, AudioSamples())
    assert [problem.kind for problem in asrdata.check("../cuts.jsonl").problems] == [
        "relative_path"
    ]


@pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")
def test_a_live_loaders_dataset_decides_what_its_cuts_need():
    def find_errors(cut, strategy):
        sampler = SimpleCutSampler(CutSet.from_cuts([cut]), max_cuts=1)
        dataset = K2SpeechRecognitionDataset(input_strategy=strategy)
        loader = DataLoader(dataset, sampler=sampler, batch_size=None)
        problems = asrdata.report(loader, output="r.html").check.problems
        return [problem.kind for problem in problems if problem.severity == "error"]

    plain = cut_damage.make_cut("a.wav", 1.0, seed=0)
    assert find_errors(plain, PrecomputedFeatures()) == ["bad_features"]
    stored = store_features(plain)
    os.remove("a.wav")
    assert find_errors(stored, AudioSamples()) == ["missing_audio"]


@pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")
def test_a_live_loader_is_not_ready_if_its_noise_or_a_transform_would_stop_it():
    def report_with(*noise):
        mix = CutMix(CutSet.from_cuts(noise), p=0.01)
        dataset = K2SpeechRecognitionDataset(cut_transforms=[mix])
        sampler = SimpleCutSampler(CutSet.from_cuts([speech]), max_cuts=1)
        loader = DataLoader(dataset, sampler=sampler, batch_size=None)
        result = asrdata.report(loader, output="r.html")
        assert (mix.p, mix.rng) == (0.01, None)
        return " ".join([result.verdict, *result.changes])

    speech = store_features(cut_damage.make_cut("a.wav", 1.0, seed=0))
    supervised = cut_damage.make_cut("n.wav", 1.0, seed=1)
    noise = supervised.drop_supervisions()
    good = store_features(noise)
    assert report_with(good).startswith("Ready to train")
    assert "the first in its cut 'bare'" in report_with(good, noise.with_id("bare"))
    assert "more texts than inputs" in report_with(store_features(supervised))
    other_bins = report_with(store_features(noise, bins=40))
    assert other_bins.startswith("Fix the data")
    assert "The first batch does not load" in other_bins
