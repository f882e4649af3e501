"""Recordings with supervisions, and long cuts, held against Lhotse's own trimming."""

import os
from pathlib import Path

import lhotse
import numpy as np
import pytest
from lhotse import CutSet, Recording, RecordingSet, SupervisionSegment, SupervisionSet
from lhotse.utils import fastcopy

import asrdata
from asrdata import BadRowsError, UsageError
from tests.helpers import read_rows, row, write_audio, write_rows

pytestmark = pytest.mark.filterwarnings("ignore::asrdata.AsrDataWarning")

RATE = 2000  # It keeps long recordings small.
BOTH = ["recordings.jsonl.gz", "supervisions.jsonl.gz"]


@pytest.fixture
def calls():
    """A mono and a stereo call, each with six turns that overlap their neighbours."""
    write_audio("mono.wav", 31, RATE)
    write_audio("stereo.wav", 31, RATE, channels=2)
    paths = map(os.path.abspath, ("mono.wav", "stereo.wav"))
    recordings = RecordingSet.from_recordings(map(Recording.from_file, paths))
    channels = {"mono": [0] * 6, "stereo": [0, 1, [0, 1], [1], 0, 1]}
    supervisions = SupervisionSet.from_segments(
        SupervisionSegment(f"{name}-{n}", name, 5.00013 * n, 5.1237, channel, f"turn {n}")
        for name, of_turns in channels.items()
        for n, channel in enumerate(of_turns)
    )
    recordings.to_file(BOTH[0])
    supervisions.to_file(BOTH[1])
    cuts = CutSet.from_manifests(recordings, supervisions)
    cuts.to_file("whole.jsonl")
    return cuts


def trim(cuts):
    return cuts.trim_to_supervisions(keep_overlapping=False).to_eager()


def as_dicts(cuts):
    return [cut.to_dict() for cut in cuts]


def test_both_ways_give_lhotses_trimmed_cuts(calls):
    expected = as_dicts(trim(calls))
    assert len(expected) == 12
    assert as_dicts(asrdata.read_cuts("whole.jsonl", trim_to_supervisions=True)) == expected
    for sources in BOTH, BOTH[::-1], BOTH[0], BOTH[1], ".":
        assert as_dicts(asrdata.read_cuts(sources)) == expected


def test_trimmed_rows_can_be_fetched_from_the_table(calls):
    expected = {cut.id: cut.to_dict() for cut in trim(calls)}
    for sources in BOTH, "whole.jsonl":
        sampler = asrdata.PlannedSampler(sources, batch_duration=20, trim_to_supervisions=True)
        fetched = [fastcopy(cut, custom=None) for batch in sampler for cut in batch]
        assert {cut.id: cut.to_dict() for cut in fetched} == expected


def test_manifests_of_any_name_and_order_are_joined(calls):
    os.rename(BOTH[0], "audio.gz")
    rows = read_rows(BOTH[1])[::-1]
    sources = [write_rows("a.jsonl", rows[:5]), "audio.gz", write_rows("b.jsonl", rows[5:])]
    assert [cut.id for cut in asrdata.read_cuts(sources)] == [one["id"] for one in rows]
    with pytest.raises(UsageError, match="manifest of recordings too"):
        asrdata.padding("a.jsonl")
    assert [len(cut.supervisions) for cut in asrdata.read_cuts("audio.gz")] == [0, 0]


def test_empty_supervisions_do_not_turn_speech_into_noise(calls):
    Path(BOTH[1]).write_bytes(b"")
    with pytest.raises(asrdata.AsrDataError, match="no_supervision removed 2"):
        asrdata.padding(BOTH)


def test_every_line_of_both_manifests_is_accounted_for(calls):
    good = read_rows(BOTH[1])[0]
    changes = [
        {},
        {"start": 30.0, "duration": 1.005},
        {"start": 30.0},
        {"recording_id": "gone"},
        {"channel": 1},
        {"duration": 0},
        {"start": "soon"},
    ]
    rows = [{**good, "id": str(n), **change} for n, change in enumerate(changes)]
    recordings = read_rows(BOTH[0])
    sources = [
        write_rows("s.jsonl", [*rows, "{"]),
        write_rows("r.jsonl", [*recordings, recordings[0], {"id": "bare"}, "7"]),
    ]
    result = asrdata.convert(sources, output="cuts.jsonl", skip_bad=True)
    assert {kind: tally.rows for kind, tally in result.rows.left_out.items()} == {
        "bad_json": 1,
        "bad_value": 3,
        "duplicate_key": 1,
        "supervision_outside_cut": 1,
        "bad_supervision": 3,
        "no_supervision": 1,
    }
    assert result.rows.rows == 12
    assert asrdata.padding(sources, skip_bad=True).rows.left_out == result.rows.left_out
    lhotse.dataset.speech_recognition.validate_for_asr(CutSet.from_file("cuts.jsonl").to_eager())


def test_a_change_of_the_recordings_is_seen_through_the_cache(calls, monkeypatch):
    monkeypatch.setattr("asrdata.data.table.opening.MIN_CACHED_BYTES", 0)
    assert asrdata.padding(BOTH).rows.utterances == 12
    RecordingSet.from_recordings([calls[0].recording]).to_file(BOTH[0])
    assert asrdata.padding(BOTH, skip_bad=True).rows.utterances == 6


def test_mixes_and_shar_are_trimmed_too(calls):
    mono = calls[0]
    mix = mono.mix(mono.drop_supervisions().with_id("noise").truncate(duration=7), snr=10)
    os.mkdir("shar")
    CutSet([mono]).to_shar("shar", {"recording": "wav"})
    CutSet([mix, mono.drop_supervisions()]).to_file("mix.jsonl")
    for source, original in ("mix.jsonl", mix), ("shar", mono):
        cuts = list(asrdata.read_cuts(source, trim_to_supervisions=True))
        assert len(cuts) == 6
        for cut, expected in zip(cuts, trim(original), strict=True):
            assert cut.id == expected.id
            np.testing.assert_array_equal(cut.load_audio(), expected.load_audio())
    # A second reading must give the very same text, or the sampler takes the file for changed.
    sampler = asrdata.PlannedSampler("mix.jsonl", batch_duration=20, trim_to_supervisions=True)
    assert sum(map(len, sampler)) == 6
    rows = asrdata.padding("mix.jsonl", trim_to_supervisions=True).rows
    assert (rows.rows, rows.left_out["no_supervision"].rows) == (7, 1)


def test_long_cuts_get_the_advice_to_trim(calls, cli):
    for command in ["padding"], ["convert", "-o", "out.jsonl"]:
        untrimmed = cli(*command, "whole.jsonl")
        assert "whole.jsonl:2: the cut lasts 31 s, and has 6 supervisions" in untrimmed.err
        assert "--trim-to-supervisions" in untrimmed.err
        trimmed = cli(*command, "whole.jsonl", "--trim-to-supervisions", "--json")
        assert trimmed.json["utterances"] == 12
        assert "--trim-to-supervisions" not in trimmed.err


@pytest.mark.parametrize("to", ["cuts", "nemo", "tarred", "shar", "kaldi", "lhotse-manifests"])
def test_audio_never_gets_the_words_of_its_neighbour(calls, to):
    windows = calls[0].cut_into_windows(12).to_eager()
    without_text = windows.transform_text(lambda _: "").to_eager()[0].with_id("unspoken")
    other_channel = trim(calls)["stereo-1"]
    other_channel.channel = 0
    CutSet([*windows, without_text, other_channel]).to_file("windows.jsonl")
    result = asrdata.convert("windows.jsonl", output="out", to=to, skip_bad=True)
    assert result.rows.utterances == 1
    assert result.rows.left_out["supervision_outside_cut"].rows == 3
    assert result.rows.left_out["bad_supervision"].rows == 1


def test_nor_when_the_manifest_is_trusted_or_features_are_stored(calls):
    calls[0].cut_into_windows(12).to_file("windows.jsonl")
    with pytest.raises(BadRowsError, match=r"mono-2' runs from 10.0003 to 15.124 s"):
        asrdata.convert("windows.jsonl", output="m.json", to="nemo", trust_manifest=True)
    with pytest.raises(BadRowsError, match="--trim-to-supervisions"):
        asrdata.features("windows.jsonl", output="npy")


def test_manifests_that_we_write_give_lhotse_the_same_utterances(calls):
    write_audio("elsewhere/mono.wav", 1, RATE, seed=1)
    write_rows("m.json", [row("elsewhere/mono.wav", topic="weather")])
    asrdata.convert([*BOTH, "m.json"], output="out", to="lhotse-manifests")
    recordings, supervisions = (lhotse.load_manifest(f"out/{name}") for name in BOTH)
    lhotse.validate_recordings_and_supervisions(recordings, supervisions)
    assert len(recordings) == 3  # Two of them were called "mono".
    assert supervisions["mono"].custom == {"topic": "weather"}
    cuts = trim(CutSet.from_manifests(recordings, supervisions))
    assert len(cuts) == 13
    for cut, expected in zip(cuts, asrdata.read_cuts([*BOTH, "m.json"]), strict=True):
        assert cut.supervisions[0].text == expected.supervisions[0].text
        np.testing.assert_array_equal(cut.load_audio(), expected.load_audio())


def test_writing_manifests_replaces_only_ours(calls):
    with pytest.raises(UsageError, match="replaces only its own files"):
        asrdata.convert("whole.jsonl", output=".", to="lhotse-manifests")
    asrdata.convert("whole.jsonl", output="out", to="lhotse-manifests")
    calls.drop_supervisions().to_file("noise.jsonl")
    asrdata.convert("noise.jsonl", output="out", to="lhotse-manifests")
    assert os.listdir("out") == ["recordings.jsonl.gz"]
    with pytest.raises(UsageError, match="is an input"):
        asrdata.convert(BOTH[1], output=BOTH[0])


def test_the_pieces_of_lhotse_split_are_plain_cuts(calls):
    Path("split").mkdir()
    for number, piece in enumerate(trim(calls).split(2)):
        piece.to_file(f"split/cuts.{number}.jsonl.gz")
    assert asrdata.convert("split", output="all.jsonl").rows.utterances == 12
    assert asrdata.convert("split/cuts.0.jsonl.gz", output="one.jsonl").warnings == ()
