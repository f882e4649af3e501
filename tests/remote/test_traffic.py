"""What is fetched: ranges for headers, and each byte of a shard once."""

from pathlib import Path

import numpy as np
import pytest

import asrdata
from asrdata.runtime import storage
from asrdata.runtime.remote import files
from asrdata.runtime.remote.permission import permit
from tests.helpers import row, write_audio, write_rows


def test_any_reads_give_the_files_bytes(own_web, monkeypatch):
    monkeypatch.setattr(files, "KEPT_BYTES", 5 * files.BLOCK_BYTES)
    generator = np.random.default_rng(0)
    content = generator.bytes(300_001)
    Path("served").mkdir()
    Path("served/a").write_bytes(content)
    permit(own_web.url)
    with storage.open_unbuffered(f"{own_web.url}/a") as file:
        for start, size in generator.integers(0, [310_000, 50_000], (60, 2)).tolist():
            file.seek(start)
            assert file.read(size) == content[start : start + size]
    assert len(own_web.requests) > 20


def test_headers_are_read_by_range(own_web):
    for name in "a.wav", "b.flac":
        write_audio(f"served/{name}", 60)
    write_rows("served/m.json", [row("a.wav", 60), row("b.flac", 60)])
    assert asrdata.check(f"{own_web.url}/m.json").problems == ()
    assert own_web.sent_bytes < 100_000


def test_a_segment_is_read_by_range(own_web):
    samples = write_audio("served/a.wav", 120)
    write_rows("served/m.json", [row("a.wav", 1.0, offset=100.0)])
    (batch,) = asrdata.make_dataloader(
        {"manifest_filepath": f"{own_web.url}/m.json", "batch_size": 1}
    )
    assert np.array_equal(batch.audio[0], samples[0, 1_600_000:1_616_000])
    assert own_web.sent_bytes < 200_000


@pytest.mark.parametrize("kind, key", [("tarred", "manifest_filepath"), ("shar", "shar_path")])
def test_a_shard_larger_than_the_memory_is_downloaded_once_in_an_epoch(
    own_web, monkeypatch, kind, key
):
    monkeypatch.setattr(files, "KEPT_BYTES", 1 << 20)
    monkeypatch.setattr(files, "_MOST_AHEAD_BYTES", 1 << 18)
    write_audio("a.wav")
    write_rows("m.json", [row(id=str(number)) for number in range(100)])
    asrdata.convert("m.json", output="served/set", to=kind, shards=1)
    (tar,) = Path("served/set").glob("*.tar")
    assert tar.stat().st_size > 2 * files.KEPT_BYTES
    config = {key: f"{own_web.url}/set", "batch_size": 10, "shuffle": True}
    assert sum(len(batch.cuts) for batch in asrdata.make_dataloader(config)) == 100
    assert own_web.sent_bytes < 1.05 * tar.stat().st_size
    assert len(own_web.requests) < 40


def test_a_second_sampler_sees_the_manifest_as_it_is_now(own_web):
    for count in 2, 5:
        write_rows("served/m.json", [row(f"{n}.wav", sample_rate=16_000) for n in range(count)])
        sampler = asrdata.PlannedSampler(f"{own_web.url}/m.json", batch_size=1, trust_manifest=True)
        assert sum(map(len, sampler)) == count
