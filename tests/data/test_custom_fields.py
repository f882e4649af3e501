"""A cut whose `custom` is no mapping is for `check` to name, and crashes no other command."""

import gzip
import json
from pathlib import Path

import pytest

import asrdata
from tests.helpers import read_rows, row, write_audio, write_rows


@pytest.mark.parametrize("place", ["supervision", "track"])
def test_such_a_cut_keeps_its_speaker_and_check_names_it(place):
    write_audio("a.wav")
    asrdata.convert(write_rows("m.json", [row(speaker="ann")]), output="cuts.jsonl")
    (cut,) = read_rows("cuts.jsonl")
    if place == "supervision":
        cut["supervisions"][0]["custom"] = "x"
    else:
        track = {"cut": {**cut, "custom": "x"}, "type": "MonoCut", "offset": 0}
        cut = {"id": "mix", "type": "MixedCut", "tracks": [track]}
    write_rows("cuts.jsonl", [cut])
    result = asrdata.padding("cuts.jsonl", sampler={"batch_size": 1}, by="speaker")
    assert [group.name for group in result.exposure] == ["ann"]
    assert "custom" in asrdata.check("cuts.jsonl").problems[0].message


def test_check_names_such_a_cut_in_a_shar_folder_with_another_field():
    write_audio("a.wav")
    asrdata.convert(write_rows("m.json", [row()]), output="shar", to="shar")
    cuts = Path("shar/cuts.000000.jsonl.gz")
    (cut,) = read_rows(cuts)
    cuts.write_bytes(gzip.compress(json.dumps({**cut, "custom": "x"}).encode()))
    write_rows("shar/topic.000000.jsonl", [{"cut_id": cut["id"], "topic": "news"}])
    with pytest.warns(asrdata.AsrDataWarning, match="Every row is bad"):
        (problem,) = asrdata.check("shar").problems
    assert (problem.kind, problem.source, problem.line) == ("bad_value", str(cuts), 1)
