"""A data directory is the same however many runs its lines are sorted in."""

import random
import tracemalloc
from operator import itemgetter
from pathlib import Path

import pytest

import asrdata
from asrdata.data.formats.kaldi_dir import lines
from asrdata.runtime import spool
from asrdata.runtime.spool import Spool
from tests.helpers import row, write_audio, write_rows

pytestmark = pytest.mark.filterwarnings("ignore")


def use_tiny_runs(monkeypatch):
    monkeypatch.setattr(spool, "_BLOCK_ITEMS", 3)
    monkeypatch.setattr(spool, "RUN_BYTES", 200)
    monkeypatch.setattr(lines, "_BLOCK_RECORDINGS", 2)


def read_table(path):
    return [line.split() for line in Path(path).read_text().splitlines()]


@pytest.mark.parametrize("count", [0, 1, 500])
def test_a_spool_sorts_as_a_list_does_and_leaves_no_file(count, tmp_path, monkeypatch):
    use_tiny_runs(monkeypatch)
    chooser = random.Random(0)
    items = [(chooser.choice("abcü"), number) for number in range(count)]
    unsorted = Spool(tuple[str, int], tmp_path, items)
    assert list(unsorted.sort(itemgetter(0))) == sorted(items, key=itemgetter(0))
    assert list(unsorted) == items
    assert not list(tmp_path.iterdir())


def test_sorting_holds_a_small_part_of_the_items(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_BLOCK_ITEMS", 8)
    monkeypatch.setattr(spool, "RUN_BYTES", 1 << 19)
    tracemalloc.start()
    try:
        texts = (str(number * 7919 % 5000).ljust(4000) for number in range(5000))  # 20 MB
        count = sum(1 for _ in Spool(str, tmp_path, texts).sort(str.strip))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 5000
    assert peak_bytes < 5e6


@pytest.mark.parametrize("speakers", [[None], ["ann", "bob"], ["a", "a-b", "a!", "a+"]])
def test_each_segment_keeps_its_recording(speakers, monkeypatch):
    paths = ["1/a.wav", "2/a.wav", "3/a.wav", "3/a-dup1.wav", "3/b.wav"]
    for path in paths:
        Path(path).parent.mkdir(exist_ok=True)
        write_audio(path)
    chooser = random.Random(1)
    rows = []
    for number in range(60):
        path = chooser.choice(paths)
        names = {"id": f"{chooser.choice('az')}{number}", "speaker": chooser.choice(speakers)}
        rows.append(row(path, 0.25, text=path, offset=number / 100, **names))
    write_rows("m.json", rows)
    asrdata.convert("m.json", output="whole", to="kaldi")
    use_tiny_runs(monkeypatch)
    asrdata.convert("m.json", output="runs", to="kaldi")

    names = ["reco2dur", "segments", "spk2utt", "text", "utt2dur", "utt2spk", "wav.scp"]
    assert sorted(path.name for path in Path("runs").iterdir()) == names
    for name in names:
        table = read_table(f"runs/{name}")
        assert table == read_table(f"whole/{name}")
        assert table == sorted(table)
    audio, texts = dict(read_table("runs/wav.scp")), dict(read_table("runs/text"))
    assert list(audio) == ["a", "a-dup1", "a-dup2", "a-dup3", "b"]
    segments = read_table("runs/segments")
    assert len(segments) == 60
    for key, recording, _, _ in segments:
        assert audio[recording] == str(Path(texts[key]).absolute())
