"""Shards that are put together from the workers' parcels are the tars that `tarfile` writes."""

import io
import tarfile
from pathlib import Path

import pytest

import asrdata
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
