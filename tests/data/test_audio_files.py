"""`convert --to files`."""

from pathlib import Path

import numpy as np
import pytest
import soundfile

import asrdata
from tests.helpers import read_rows, row, snapshot, write_audio, write_rows


@pytest.fixture
def manifest():
    write_audio("long.wav", seconds=3)
    write_audio("whole.flac")
    rows = [row("long.wav", offset=1.0, id="Take/1"), row("whole.flac", id="take/1", speaker="x")]
    write_rows("m.json", rows)
    return "m.json"


def test_each_row_gets_a_file_and_keeps_its_id_and_fields(manifest):
    asrdata.convert(manifest, output="out", to="files")
    Path("out").rename("moved")
    segment, whole = read_rows("moved/manifest.json")
    expected = soundfile.read("long.wav", 16_000, 16_000)[0]
    np.testing.assert_array_equal(soundfile.read(f"moved/{segment['audio_filepath']}")[0], expected)
    assert "offset" not in segment
    assert whole["speaker"] == "x"
    assert [cut.id for cut in asrdata.read_cuts("moved/manifest.json")] == ["Take/1", "take/1"]


def test_a_second_run_replaces_our_files_and_no_others(manifest):
    asrdata.convert(manifest, output="out", to="files")
    theirs = Path("out/audio/99999999-theirs.flac")
    theirs.write_bytes(b"not ours")
    write_rows("one.json", [row("whole.flac")])
    asrdata.convert("one.json", output="out", to="files")
    names = sorted(path.name for path in Path("out/audio").iterdir())
    assert names == ["00000000-whole.flac", theirs.name]


def test_a_manifest_of_the_users_is_not_replaced(manifest):
    write_rows("out/manifest.json", [row()])
    before = snapshot(Path("out"))
    with pytest.raises(asrdata.UsageError):
        asrdata.convert(manifest, output="out", to="files")
    assert snapshot(Path("out")) == before
