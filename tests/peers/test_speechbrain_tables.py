"""Against real SpeechBrain: the rows, text and samples of its CSV and JSON annotations."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import asrdata
from tests.helpers import python, write_audio, write_rows

pytestmark = pytest.mark.peer


def test_speechbrain_reads_the_same_rows_and_samples(peer_releases):
    write_audio("audio/a.wav", 3.0, seed=1)
    write_audio("audio/b.flac", 2.0, rate=44_100, seed=2)
    spans = {"x": ("a.wav", 16_001, 40_000), "y": ("b.flac", 7, 44_107), "z": ("a.wav", 100, 100)}
    lines = [
        f'{name}, 3.0, $data_root/{file}, {start}, {stop}, s{name}, "SO, {name}"'
        for name, (file, start, stop) in spans.items()
    ]
    write_rows("t.csv", ["ID, duration, wav, start, stop, spk_id, wrd", *lines])
    entries = {
        name: {"wav": {"file": f"{{data_root}}/{file}", "start": start, "stop": stop}}
        for name, (file, start, stop) in spans.items()
    }
    entries["whole"] = {"wav": "{data_root}/b.flac", "length": 2.0}
    entries = {name: {**entry, "wrd": name, "spk_id": "s"} for name, entry in entries.items()}
    Path("t.json").write_text(json.dumps(entries, indent=2))

    ran = python(
        Path(__file__).with_name("speechbrain_tables_side.py"),
        *("theirs.pt", "audio", "t.csv", "t.json"),
        env={"PYTHONPATH": str(peer_releases / "speechbrain-1.1.2")},
    )
    assert ran.returncode == 0, ran.stderr[-3000:]
    theirs = torch.load("theirs.pt")
    assert [len(rows) for rows in theirs.values()] == [3, 4]
    for table, rows in theirs.items():
        cuts = asrdata.read_cuts(table, file_root="audio")
        for cut, (name, text, speaker, samples) in zip(cuts, rows, strict=True):
            (supervision,) = cut.supervisions
            assert (cut.id, supervision.text, supervision.speaker) == (name, text, speaker)
            np.testing.assert_array_equal(cut.load_audio()[0], samples.numpy())
