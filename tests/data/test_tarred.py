import io
import os
import tarfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from lhotse import CutSet

import asrdata
from asrdata.errors import UsageError
from tests.helpers import (
    noise,
    read_rows,
    row,
    snapshot,
    wav_bytes,
    write_audio,
    write_rows,
    write_tar,
)


@pytest.fixture
def shards():
    write_tar("set/audio_1.tar", {"a.wav": wav_bytes(2.0, 1), "real-sub1.wav": wav_bytes(1.0, 2)})
    write_tar("set/audio_2.tar", {"./b.1.wav": wav_bytes(1.0, 3)})
    return [
        row("a.wav", 1.0, offset=0),
        row("a-sub1.wav", 1.0, offset=1.0),
        row("real-sub1.wav"),
        row("some/folder/b.1.flac"),
    ]


@pytest.mark.parametrize("form", ["beside", "folder", "shard_id", "sharded", "named"])
def test_every_row_finds_its_member(shards, form):
    source, options = "set/tarred_audio_manifest.json", {}
    if form == "shard_id":
        shards = [{**r, "shard_id": n} for r, n in zip(shards, (1, 1, "1", 2), strict=True)]
    write_rows(source, shards)
    if form == "folder":
        source = "set"
    elif form == "sharded":
        write_rows("set/sharded_manifests/manifest_1.json", shards[:3])
        write_rows("set/sharded_manifests/manifest_2.json", shards[3:])
        source = "set/sharded_manifests/manifest__OP_1..2_CL_.json"
    elif form == "named":
        source, options = write_rows("other.json", shards), {"tarred": "set/audio_[1..2].tar"}
    with pytest.warns(asrdata.AsrDataWarning, match="--to shar is the form to train from"):
        asrdata.convert(source, output="cuts.jsonl", **options)
    expected = [*np.split(noise(2.0, seed=1), 2), noise(1.0, seed=2), noise(1.0, seed=3)]
    for cuts in CutSet.from_file("cuts.jsonl"), asrdata.read_cuts(source, **options):
        for cut, samples in zip(cuts, expected, strict=True):
            assert np.array_equal(cut.load_audio(), samples.T)


def test_check_matches_rows_and_members(shards):
    write_rows(
        "set/tarred_audio_manifest.json",
        [{**r, "shard_id": 1} for r in [*shards[:3], row("no.wav")]],
    )
    result = asrdata.check("set")
    assert {(p.kind, p.line) for p in result.problems} == {
        ("nemo_drops", 2),
        ("nemo_fails", 3),
        ("missing_member", 4),
        ("unlisted_member", None),
    }
    assert [(shard.members, shard.usable_rows) for shard in result.shards] == [(2, 3), (1, 0)]


def test_a_shard_that_was_cut_short_loses_no_row_silently():
    write_tar("audio_0.tar", {f"{n}.wav": wav_bytes(seed=n) for n in range(3)})
    os.truncate("audio_0.tar", 50_000)
    write_rows("tarred_audio_manifest.json", [row(f"{n}.wav", shard_id=0) for n in range(3)])
    found = [(p.line, p.kind) for p in asrdata.check(".").problems]
    assert found == [(2, "truncated_audio"), (3, "missing_member")]


def test_a_dali_index_is_used_and_a_stale_one_refused():
    write_tar("audio_0.tar", {"a.wav": wav_bytes()})
    write_rows("tarred_audio_manifest.json", [row(shard_id=0)])
    Path("audio_0.index").write_text("v1.2 1\nwav 512 32044 a.wav\n")
    assert asrdata.check(".", tar_index="audio_0.index", audio="decode").passed
    Path("stale.index").write_text("v1.2 1\nwav 1024 32044 a.wav\n")
    with pytest.raises(UsageError, match="does not describe"):
        asrdata.check(".", tar_index="stale.index")


@pytest.mark.parametrize("indexed", [False, True])
def test_nemos_own_tarred_set_is_sample_identical(shared, indexed):
    folder = shared / "data/an4-tarred"
    options = {"tar_index": f"{folder}/dali_index/audio_{{0..1}}.index"} if indexed else {}
    asrdata.convert(folder / "tarred_audio_manifest.json", output="cuts.jsonl", **options)
    members = {}
    for path in folder.glob("*.tar"):
        with tarfile.open(path) as tar:
            members |= {member.name: tar.extractfile(member).read() for member in tar}
    cuts = [*CutSet.from_file("cuts.jsonl"), *asrdata.read_cuts(folder, **options)]
    for cut in cuts:
        samples, _ = soundfile.read(io.BytesIO(members[f"{cut.id}.wav"]), dtype="float32")
        assert np.array_equal(cut.load_audio()[0], samples)
    assert len(cuts) == 2 * 32


def test_our_tarred_sets_hold_every_row_and_pass_our_own_check():
    long = write_audio("long.1.flac", 4.0)
    other = write_audio("x-sub1.wav", seed=1)
    rows = [row("long.1.flac", offset=n, speaker=n, sampling_rate=16_000) for n in range(4)]
    write_rows("m.json", [*rows, row("x-sub1.wav")])
    asrdata.convert("m.json", output="set", to="tarred", shards=5)
    assert asrdata.convert("m.json", output="set", to="tarred", shards=2).shards == 2
    assert sorted(Path("set").glob("*.tar")) == [Path("set/audio_0.tar"), Path("set/audio_1.tar")]
    assert [r["shard_id"] for r in read_rows("set/tarred_audio_manifest.json")] == [0, 0, 0, 1, 1]
    assert asrdata.check("set", audio="decode").problems == ()
    cuts = list(asrdata.read_cuts(config="set/tarred_audio_config.yaml"))
    assert [cut.id for cut in cuts] == [cut.id for cut in asrdata.read_cuts("m.json")]
    assert np.array_equal(np.hstack([cut.load_audio() for cut in cuts]), np.hstack([long, other]))


@pytest.mark.parametrize("to", ["tarred", "shar"])
def test_an_id_cannot_lead_out_of_a_shard(to):
    write_audio("a.wav")
    write_rows("m.json", [row(id=name) for name in ("../../x", "/abs", "a.b", "a_b")])
    asrdata.convert("m.json", output="out", to=to)
    with tarfile.open(next(Path("out").glob("*.tar"))) as tar:
        names = tar.getnames()
    assert len(set(names)) == (4 if to == "tarred" else 8)
    assert not any("/" in name for name in names)


@pytest.mark.parametrize("to", ["tarred", "shar"])
def test_shards_that_the_rows_point_into_are_never_replaced(to):
    write_audio("a.wav")
    asrdata.convert(write_rows("m.json", [row()] * 2), output="set", to=to, shards=2)
    asrdata.convert("set", output="cuts.jsonl")
    before = snapshot(".")
    with pytest.raises(UsageError, match="is an input"):
        asrdata.convert("cuts.jsonl", output="set", to=to)
    with pytest.raises(UsageError, match="is an input"):
        asrdata.convert("m.json", output="a.wav")
    assert snapshot(".") == before


def test_a_row_never_gets_another_rows_member():
    write_tar("audio_0.tar", {"x/1.wav": wav_bytes()})
    write_rows("tarred_audio_manifest.json", [row("y/1.wav"), row("x/1.wav", shard_id=1)])
    assert [p.line for p in asrdata.check(".").problems if p.kind == "missing_member"] == [1, 2]
