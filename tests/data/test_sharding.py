"""Shards that are put together from the workers' parcels are the tars that `tarfile` writes."""

import io
import os
import resource
import tarfile
from pathlib import Path

import pytest

import asrdata
from asrdata.audio import tars
from asrdata.data.formats.tar_members import make_header
from tests.helpers import read_rows, row, snapshot, write_audio, write_rows


@pytest.mark.parametrize("name", ["a.wav", "x" * 100, "x" * 101, "größe.flac", "a/b c.json"])
@pytest.mark.parametrize("size", [0, 1, 123_456_789, 8**11 - 1, 8**11])
def test_a_header_is_that_of_tarfile(name, size):
    member = tarfile.TarInfo(name)
    member.size = size
    assert make_header(name, size) == member.tobuf()


def write_again(path):
    """Copy a tar's members into a new one with `tarfile`, and return its bytes and their names."""
    content = io.BytesIO()
    with tarfile.open(path) as old, tarfile.open(fileobj=content, mode="w") as new:
        for member in old:
            fresh = tarfile.TarInfo(member.name)
            fresh.size = member.size
            new.addfile(fresh, old.extractfile(member))
        names = old.getnames()
    return content.getvalue(), names


@pytest.fixture
def manifest(monkeypatch):
    """Write 23 usable rows and two bad ones, for tasks that do not end where shards do."""
    monkeypatch.setattr("asrdata.data.passes._TASK_ROWS", 7)
    write_audio("a.wav", 2.0)
    rows = [row("a.wav", 0.1 + n / 100, offset=n / 50, id=f"größe.{n}") for n in range(21)]
    alike = [row("a.wav", 2.0, id=name) for name in ("a.b", "a/b")]
    return write_rows("m.json", [*rows[:5], row("gone.wav"), *rows[5:], row("lost.wav"), *alike])


@pytest.mark.parametrize(("shards", "sizes"), [(1, [23]), (4, [7, 6, 6, 4]), (25, [1] * 23)])
def test_shards_are_whole_tars_with_the_members_of_their_rows(manifest, shards, sizes):
    result = asrdata.convert(manifest, output="out", to="tarred", shards=shards, skip_bad=True)
    assert result.shards == len(sizes)
    for number, size in enumerate(sizes):
        tar = Path(f"out/audio_{number}.tar")
        rows = read_rows(f"out/sharded_manifests/manifest_{number}.json")
        assert [one["shard_id"] for one in rows] == [number] * size
        assert write_again(tar) == (tar.read_bytes(), [one["audio_filepath"] for one in rows])
    names = [one["audio_filepath"] for one in read_rows("out/tarred_audio_manifest.json")]
    assert names[-2:] == ["a_b.wav", "a_b-dup1.wav"]


@pytest.mark.parametrize("to", ["tarred", "shar"])
def test_parcels_too_large_for_memory_give_the_same_shards(manifest, monkeypatch, to):
    options = {"output": "out", "to": to, "shards": 4, "skip_bad": True}
    asrdata.convert(manifest, **options)
    from_memory = snapshot("out")
    monkeypatch.setattr("asrdata.runtime.parcels._MAX_BYTES_IN_MEMORY", 5000)
    asrdata.convert(manifest, **options)
    assert snapshot("out") == from_memory
    assert not list(Path("out").glob(".*"))


@pytest.mark.parametrize("to", ["tarred", "shar"])
@pytest.mark.parametrize("options", [{}, {"channel": 1}, {"channel": "average"}])
def test_long_recordings_are_packed_in_chunks_to_the_same_bytes(monkeypatch, to, options):
    write_audio("a.flac", 3.0, channels=2)
    damaged = bytearray(Path("a.flac").read_bytes())
    damaged[-20_000:-19_000] = bytes(1000)
    Path("b.flac").write_bytes(damaged)
    rows = [row("a.flac", 3.0), row("b.flac", 3.0), row("a.flac", 2.0, offset=0.5)]
    options = {"output": "out", "to": to, "skip_bad": True, **options}
    whole = asrdata.convert(write_rows("m.json", rows), **options), snapshot("out")
    assert whole[0].rows.utterances == 2
    monkeypatch.setattr("asrdata.audio.samples.CHUNK_SAMPLES", 5000)
    monkeypatch.setattr("asrdata.data.clip_chunks.CHUNK_SAMPLES", 5000)
    monkeypatch.delattr("asrdata.data.formats.packing.load_audio")
    assert asrdata.convert("m.json", **options).rows.utterances == 2
    assert snapshot("out") == whole[1]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_disk_that_fills_up_while_a_long_recording_is_encoded_is_one_error(monkeypatch):
    write_audio("a.wav", 3.0)
    write_rows("m.json", [row("a.wav", 2.0, offset=0.5)])
    monkeypatch.setattr("asrdata.data.clip_chunks.CHUNK_SAMPLES", 5000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(asrdata.AsrDataError, match="Free some space"):
            asrdata.convert("m.json", output="out", to="tarred")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not Path("out").exists()


@pytest.mark.parametrize("to", ["tarred", "shar"])
def test_shuffled_rows_read_the_headers_of_each_of_many_tars_once(monkeypatch, to):
    shards = {"tarred": 1100, "shar": 40}[to]  # more than the usual caches hold
    write_audio("a.wav", 0.01)
    rows = [row("a.wav", 0.01, id=str(number)) for number in range(2 * shards)]
    asrdata.convert(write_rows("m.json", rows), output="set", to=to, shards=shards)
    listed = []
    read_headers = tars._read_headers
    monkeypatch.setattr(tars, "_read_headers", lambda tar: listed.append(tar) or read_headers(tar))
    monkeypatch.delattr("asrdata.data.formats.shar._index_members_by_cut")
    result = asrdata.convert("set", output="out", to="tarred", shuffle=True, jobs=1)
    assert result.rows.utterances == len(rows)
    assert len(listed) == shards


def test_a_shar_folder_is_not_listed_for_each_shard(monkeypatch):
    write_audio("a.wav", 0.01)
    rows = [row("a.wav", 0.01, id=str(number)) for number in range(40)]
    asrdata.convert(write_rows("m.json", rows), output="set", to="shar", shards=40)
    monkeypatch.setattr("asrdata.data.formats.shar._CLOCK_TICK_NS", 0)
    listed, list_folder = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(str(path)) or list_folder(path))
    assert asrdata.convert("set", output="cuts.jsonl").rows.utterances == 40
    assert 0 < sum(path.endswith("set") for path in listed) < 10
