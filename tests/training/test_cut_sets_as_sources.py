"""Every function that takes sources takes a CutSet, and gives what it gives for the file."""

import gc
import itertools
import os
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from lhotse import CutSet, Fbank, MonoCut, RecordingSet
from lhotse.dataset import DynamicCutSampler, K2SpeechRecognitionDataset
from lhotse.features.io import NumpyFilesWriter
from lhotse.supervision import AlignmentItem

import asrdata
from asrdata.errors import UsageError
from asrdata.live.encoding import CutEncoder
from tests.helpers import read_rows, row, snapshot, write_audio, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


@pytest.fixture
def cuts():
    rows = []
    for n in range(12):
        seconds = 0.3 + n * 5 % 12 / 20
        write_audio(f"u{n}.wav", seconds, seed=n)
        rows.append(row(f"u{n}.wav", seconds, f"word {'ab'[n % 2] * (1 + n)}", speaker=f"s{n % 3}"))
    asrdata.convert(write_rows("m.json", rows), output="cuts.jsonl.gz")
    return CutSet.from_file("cuts.jsonl.gz")


@pytest.fixture
def with_features(cuts):
    stored = cuts.to_eager().compute_and_store_features(
        Fbank(), "feats", storage_type=NumpyFilesWriter, progress_bar=False
    )
    for cut in stored:
        cut.features.recording_id = cut.recording_id  # Without audio, Lhotse's dataset needs it.
    return stored


def build_pipeline(cuts):
    short, long = cuts.filter(lambda c: c.duration < 0.5), cuts.filter(lambda c: c.duration > 0.6)
    return CutSet.mux(short.perturb_speed(0.9), long.modify_ids(str.upper), seed=3)


SMALL = {"batch_duration": 2, "num_buckets": 2}
CALLS = {
    "check": lambda s: (r := asrdata.check(s, audio="decode")).usable + r.hours,
    "stats": lambda s: asrdata.stats(s).mean.tolist(),
    "compare": lambda s: (
        asrdata.compare(s, a="nemo", b=asrdata.FeaturizerConfig(preemph=0.5)).mean_error
    ),
    "features": lambda s: asrdata.features(s, output=tempfile.mkdtemp(dir=".")).frames,
    "read_cuts": lambda s: [(c.id, c.load_audio().sum()) for c in asrdata.read_cuts(s)],
    "padding": lambda s: asrdata.padding(s, sampler=SMALL).scalars(),
    "pessimistic": lambda s: asrdata.pessimistic(s, sampler=SMALL).batches["max_num_cuts"].ids,
    "tune": lambda s: asrdata.tune(s, sampler=SMALL).bucket_duration_bins,
    "convert": lambda s: asrdata.convert(s, output="o.jsonl") and read_rows("o.jsonl"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_lazy_pipeline_gives_the_result_of_its_file(cuts, name):
    build_pipeline(cuts).to_file("saved.jsonl")
    assert CALLS[name](build_pipeline(cuts)) == CALLS[name]("saved.jsonl")


def test_eager_sets_lists_and_held_out_sets(cuts):
    eager = cuts.to_eager()
    assert asrdata.check(eager).usable == 12
    result = asrdata.padding([eager.subset(first=3), "m.json", cuts], sampler=SMALL)
    assert result.rows.utterances == 27
    assert result.settings.sources == ("CutSet 0", "m.json", "CutSet 2")
    overlap = asrdata.check(cuts, against=cuts.filter(lambda cut: cut.id == "u4"))
    assert [(p.kind, p.source, p.line) for p in overlap.problems] == [
        ("held_out_overlap", "CutSet", 5)
    ]


def test_the_quick_encoder_writes_what_lhotse_writes(with_features):
    first, second, third, *rest = with_features
    second.supervisions[0].alignment = {"word": [AlignmentItem("word", 0.0, 0.1)]}
    varied = [first.drop_features().perturb_speed(1.1), second, third.pad(2.0), *rest]
    varied += [rest[0].with_custom("score", float("nan")), rest[1].with_custom("n", {"a": [1]})]
    CutSet(varied).to_file("theirs.jsonl")
    encoder = CutEncoder(None)
    Path("ours.jsonl").write_bytes(b"\n".join(map(encoder.encode, varied)))
    assert repr(read_rows("ours.jsonl")) == repr(read_rows("theirs.jsonl"))
    assert encoder.is_exact


@pytest.mark.parametrize("output", ["cuts.jsonl.gz", "u3.wav"])
@pytest.mark.parametrize("read", [CutSet.from_file, asrdata.read_cuts])
def test_no_output_replaces_a_file_that_the_cut_set_reads(cuts, read, output):
    before = snapshot(".")
    live = CutSet.mux(read("cuts.jsonl.gz").filter(bool), read("cuts.jsonl.gz"))
    with pytest.raises(UsageError, match="input"):
        asrdata.convert(live, output=output)
    with pytest.raises(UsageError, match="input"):
        asrdata.padding(DynamicCutSampler(live, max_cuts=2), csv=output)
    assert snapshot(".") == before


class Cycle:
    def __init__(self, cuts):
        self.few = list(cuts)

    def __iter__(self):
        return itertools.cycle(self.few)


def test_an_endless_cut_set_gets_an_answer(cuts, monkeypatch):
    monkeypatch.setattr("asrdata.live.cut_sets._FEWEST_CUTS_TO_JUDGE", 10)
    endless = cuts.repeat(), CutSet.infinite_mux(cuts, cuts).filter(bool), CutSet(Cycle(cuts))
    for one, call in itertools.product(endless, (asrdata.check, asrdata.PlannedSampler)):
        with pytest.raises(UsageError, match="has no end"):
            call(one)
    finite = CutSet.mux(cuts.to_eager(), cuts.repeat(), stop_early=True)
    assert asrdata.check(finite, audio="none").rows == sum(1 for _ in finite)


def test_what_is_no_cut_set_is_named(cuts):
    with pytest.raises(UsageError, match="generator"):
        asrdata.check(CutSet(cut for cut in cuts))
    with pytest.raises(UsageError, match="not a RecordingSet"):
        asrdata.check(RecordingSet.from_recordings(cut.recording for cut in cuts))
    with pytest.raises(UsageError, match="take a sampler or a loader"):
        asrdata.stats(DynamicCutSampler(cuts, max_cuts=2))
    with pytest.raises(asrdata.BadRowsError, match="CutSet:2"):
        asrdata.padding(CutSet([next(iter(cuts)), MonoCut("empty", 0, 0.0, 0)]))


def test_reading_leaves_no_trace(cuts, monkeypatch):
    os.mkdir("temp")
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("temp"))
    own = random.Random(1)
    live = CutSet.from_files(["cuts.jsonl.gz"] * 2).shuffle().filter(lambda _: own.random() < 0.9)
    states = random.getstate(), own.getstate()
    assert asrdata.check(live, audio="none").rows > 12
    assert (random.getstate(), own.getstate()) == states
    gc.collect()
    assert os.listdir("temp") == []


def test_data_in_memory_serves_for_lengths_only(cuts):
    in_memory = cuts.map(lambda cut: cut.move_to_memory().with_custom("ids", torch.arange(3)))
    assert asrdata.padding(in_memory, sampler=SMALL).rows.utterances == 12
    assert asrdata.check(in_memory, audio="none").usable == 12
    with pytest.raises(UsageError, match="in memory"):
        asrdata.convert(in_memory, output="o.jsonl")
    assert not Path("o.jsonl").exists()


def write_shar(cuts, **fields):
    os.mkdir("shar")
    cuts.to_shar("shar", fields=fields, shard_size=5, warn_unused_fields=False)


def test_cuts_from_shar_point_into_their_tars(with_features):
    write_shar(with_features, recording="wav", features="numpy")
    live = CutSet.from_shar(in_dir="shar").modify_ids(str.upper)
    assert asrdata.check(live, audio="decode").usable == 12
    for read, cut in zip(asrdata.read_cuts(live), with_features, strict=True):
        np.testing.assert_array_equal(read.load_audio(), cut.load_audio())
        np.testing.assert_array_equal(read.load_features(), cut.load_features())


def remove_tars(field):
    for tar in Path("shar").glob(f"{field}.*.tar"):
        tar.unlink()


@pytest.mark.parametrize(
    "form", ["manifest", "no audio", "shar", "lilcom shar", "live shar", "shar without its audio"]
)
def test_stored_features_serve_a_planned_sampler(with_features, form):
    expected = {cut.id: cut.load_features() for cut in with_features}
    source = "shar"
    if form in ("manifest", "no audio"):
        source = "f.jsonl"
        (with_features.drop_recordings() if form == "no audio" else with_features).to_file(source)
    elif form == "lilcom shar":
        write_shar(with_features.drop_recordings(), features="lilcom")
    else:
        write_shar(with_features, recording="wav", features="numpy")
    if form == "live shar":
        source = CutSet.from_shar(in_dir="shar")
    if form == "shar without its audio":
        remove_tars("recording")
    for audio in Path().glob("*.wav"):
        audio.unlink()
    dataset = K2SpeechRecognitionDataset(return_cuts=True)
    for batch in map(dataset.__getitem__, asrdata.PlannedSampler(source, batch_size=4)):
        for inputs, cut in zip(batch["inputs"], batch["supervisions"]["cut"], strict=True):
            np.testing.assert_allclose(inputs[: cut.num_frames], expected.pop(cut.id), atol=0.02)
    assert not expected


def test_shar_without_the_tars_of_its_features_is_named_at_once(with_features):
    write_shar(with_features, recording="wav", features="numpy")
    remove_tars("features")
    with pytest.warns(asrdata.AsrDataWarning, match="features are in no tar"):
        asrdata.PlannedSampler("shar", batch_size=4)
    remove_tars("recording")
    with pytest.raises(asrdata.AsrDataError, match="features are in no tar"):
        asrdata.PlannedSampler("shar", batch_size=4)
