"""`--perturb-speed` and `--shuffle`, and the features that plain Lhotse mixes with noise."""

import os
from pathlib import Path

import numpy as np
import pytest
from lhotse import CutSet, Fbank, Recording, SupervisionSegment
from lhotse.dataset import CutMix, K2SpeechRecognitionDataset
from lhotse.supervision import AlignmentItem

import asrdata
from asrdata import BadRowsError, UsageError
from tests.helpers import read_rows, row, snapshot, write_audio, write_lengths, write_rows
from tests.interrupting import interrupt_after_first_task

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")


@pytest.fixture
def cuts():
    """A whole file, a segment, a resampled cut, one with an alignment, and a mix."""
    write_audio("a.wav", 1.2345)
    write_audio("b.wav", 1, rate=8000)
    whole = Recording.from_file(os.path.abspath("a.wav")).to_cut()
    whole.supervisions = [SupervisionSegment("s", "a", 0.31, 0.4567, text="some words")]
    segment = whole.truncate(offset=0.2003, duration=0.7771).with_id("segment")
    resampled = Recording.from_file(os.path.abspath("b.wav")).to_cut().resample(16_000)
    words = [AlignmentItem("some", 0.31, 0.2)]
    aligned = whole.with_id("aligned").map_supervisions(lambda s: s.with_alignment("word", words))
    mix = whole.mix(resampled, offset_other_by=0.5).with_id("mix")
    cuts = CutSet([whole, segment, resampled, aligned, mix])
    cuts.to_file("cuts.jsonl")
    return cuts


def perturb(cuts):
    return [copy for cut in cuts for copy in (cut, cut.perturb_speed(0.9), cut.perturb_speed(1.1))]


def list_ids(path):
    return [cut["id"] for cut in read_rows(path)]


def test_perturbed_cuts_are_lhotses(cuts):
    result = asrdata.convert("cuts.jsonl", output="out.jsonl", perturb_speed=True)
    expected = perturb(cuts)
    assert (result.rows.rows, result.rows.utterances) == (15, 15)
    assert result.rows.hours == pytest.approx(sum(cut.duration for cut in expected) / 3600)
    written = [cut.to_dict() for cut in CutSet.from_file("out.jsonl")]
    assert written == [cut.to_dict() for cut in expected]
    with pytest.raises(UsageError, match=r"out.jsonl:2: 'a_sp0.9' is perturbed already"):
        asrdata.convert("out.jsonl", output="again.jsonl", perturb_speed=True)


@pytest.mark.parametrize("to", ["shar", "tarred", "kaldi", "lhotse-manifests"])
def test_other_formats_hold_the_perturbed_audio(to):
    write_audio("a.wav", 2, channels=2)
    write_rows("m.json", [row(id="x", offset=0.5, duration=1.0)])
    asrdata.convert("m.json", output="out", to=to, perturb_speed=True, channel=1)
    cuts = sorted(asrdata.read_cuts("out"), key=lambda cut: cut.id)
    assert [cut.id for cut in cuts] == ["x", "x_sp0.9", "x_sp1.1"]
    for cut, expected in zip(cuts, perturb(asrdata.read_cuts("m.json")), strict=True):
        assert cut.supervisions[0].text == "some words"
        np.testing.assert_allclose(cut.load_audio(), expected.load_audio()[1:], atol=1e-4)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"to": "nemo", "perturb_speed": True}, "cannot carry --perturb-speed"),
        ({"trust_manifest": True, "perturb_speed": True}, "needs the audio"),
        ({"to": "kaldi", "shuffle": True}, "must be sorted"),
        ({"shuffle": True, "seed": 0.5}, "seed must be a whole number"),
    ],
)
def test_what_an_output_cannot_carry_is_refused(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        asrdata.convert(write_rows("m.json", [row()]), output="out", **arguments)


def test_a_bad_row_is_counted_with_its_copies():
    write_audio("a.wav")
    write_rows("m.json", [row(), row("gone.wav")])
    with pytest.raises(BadRowsError, match=r"m.json:2: at 0.9 times its speed, cannot open"):
        asrdata.convert("m.json", output="out.jsonl", perturb_speed=True)
    rows = asrdata.convert("m.json", output="out.jsonl", perturb_speed=True, skip_bad=True).rows
    assert (rows.rows, rows.utterances, rows.left_out["missing_audio"].rows) == (6, 3, 3)


def test_a_shuffle_spans_all_sources_and_follows_its_seed(monkeypatch):
    monkeypatch.setattr("asrdata.data.selection._SHUFFLED_BLOCK_ROWS", 64)
    write_lengths("a.json", np.arange(1, 301) / 10, prefix="a")
    asrdata.convert(write_lengths("b.json", [1] * 300, "b"), output="b.gz", trust_manifest=True)

    def convert(**arguments):
        options = {"trust_manifest": True, "max_duration": 20, **arguments}
        asrdata.convert(["a.json", "b.gz"], output="out.jsonl", **options)
        return read_rows("out.jsonl")

    in_order, shuffled = convert(), convert(shuffle=True)
    assert len(shuffled) == 500
    assert sorted(shuffled, key=in_order.index) == in_order
    positions = list(map(in_order.index, shuffled))
    assert abs(np.corrcoef(positions, np.arange(500))[0, 1]) < 0.15
    assert convert(shuffle=True, jobs=1) == shuffled
    assert convert(shuffle=True, seed=1) != shuffled


def test_copies_are_shuffled_apart_and_shared_among_shards(cuts, cli):
    flags = "--perturb-speed", "--shuffle", "--seed", 3, "--to", "shar", "--shards", 5
    assert cli("convert", "cuts.jsonl", "-o", "shar", *flags).code == 0
    shards = [list_ids(path) for path in sorted(Path("shar").glob("cuts.*"))]
    assert list(map(len, shards)) == [3] * 5
    assert sorted(name for shard in shards for name in shard) == sorted(c.id for c in perturb(cuts))
    assert all(len({name.partition("_")[0] for name in shard}) > 1 for shard in shards)


def test_perturbed_features_are_those_that_lhotse_computes(cuts):
    options = {"format": "lhotse", "featurizer": "lhotse-fbank", "perturb_speed": True}
    result = asrdata.features("cuts.jsonl", output="out", **options)
    stored = CutSet.from_file(result.manifest).to_eager()
    assert len(stored) == 15
    for cut, expected in zip(stored, perturb(cuts), strict=True):
        assert cut.id == expected.id
        assert cut.features.type == "kaldi-fbank"
        # Above the band of upsampled audio there is only rounding noise.
        ours, theirs = cut.load_features()[:, :50], expected.compute_features(Fbank())[:, :50]
        np.testing.assert_allclose(ours, theirs, atol=2e-3)
    K2SpeechRecognitionDataset()[stored.filter(lambda cut: cut.supervisions).to_eager()]


@pytest.mark.parametrize(
    ("preset", "fields", "expected"),
    [
        ("lhotse-fbank", {"features": 40}, "kaldi-fbank"),
        ("lhotse-mfcc", {}, "kaldi-mfcc"),
        ("lhotse-fbank", {"normalize": "per_feature"}, "asrdata"),
        ("lhotse-fbank", {"log_base": 10.0}, "asrdata"),
        ("nemo", {}, "asrdata"),
    ],
)
def test_features_take_lhotses_type_only_where_its_mixing_is_right(cuts, preset, fields, expected):
    featurizer = {"preset": preset, **fields}
    result = asrdata.features("cuts.jsonl", output="out", format="lhotse", featurizer=featurizer)
    assert {cut["features"]["type"] for cut in read_rows(result.manifest)} == {expected}


def test_processes_store_the_same_bytes_as_threads(cuts, monkeypatch):
    options = {"format": "lhotse", "compress": True, "perturb_speed": True, "jobs": 4}
    asrdata.features("cuts.jsonl", output="out", **options)
    in_threads = snapshot("out")
    monkeypatch.setattr("asrdata.extraction.storing._SECONDS_PER_PROCESS", 1)
    monkeypatch.delattr("asrdata.extraction.feature_files.featurize_task")  # in this process only
    asrdata.features("cuts.jsonl", output="out", **options)
    assert snapshot("out") == in_threads


def test_a_resumed_run_keeps_the_type_that_it_began_with(monkeypatch):
    write_audio("a.wav", 0.1)
    write_rows("m.json", [row(duration=0.1)] * 3)
    options = {"output": "out", "format": "lhotse", "featurizer": "lhotse-fbank", "jobs": 1}
    monkeypatch.setattr("asrdata.data.passes._TASK_ROWS", 1)
    with monkeypatch.context() as release:
        release.setattr("asrdata.extraction.feature_files.name_feature_type", lambda _: "asrdata")
        interrupt_after_first_task(release)
        with pytest.raises(KeyboardInterrupt):
            asrdata.features("m.json", **options)
    for expected, codes in ("asrdata", ["features_not_mixable"]), ("kaldi-fbank", []):
        result = asrdata.features("m.json", **options)
        assert [cut["features"]["type"] for cut in read_rows(result.manifest)] == [expected] * 3
        assert [warning.code for warning in result.warnings] == codes


def test_noise_from_a_folder_adds_no_text_to_the_speech(cuts):
    write_audio("noise/hum.wav", 0.4)
    noise = CutSet.from_file(asrdata.prepare("folder", "noise", output="out").parts[0].cuts)
    speech = cuts.subset(first=2)
    mixed = CutMix(noise.to_eager(), p=1.0)(speech)
    assert [len(cut.tracks) > 1 for cut in mixed] == [True, True]
    assert [[s.text for s in cut.supervisions] for cut in mixed] == [["some words"]] * 2
