"""Parquet and WebDataset on a server: the local results, from no more bytes than are needed."""

import os

import pytest

import asrdata
from asrdata.runtime import storage
from tests.embedded import (
    describe_batches,
    describe_cuts,
    describe_records,
    encode_noise,
    make_records,
    write_parquet,
)
from tests.helpers import write_tar
from tests.remote.servers import BUCKET, fail_now_and_then, start_s3

RECORDS = make_records(8)
ROOT = f"s3://{BUCKET}"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("embedded")
    for number, part in enumerate((RECORDS[:5], RECORDS[5:])):
        write_parquet(root / f"parquet/train-{number}.parquet", part, row_group_size=2)
    members = {}
    for number, record in enumerate(RECORDS):
        members[f"{number}.flac"] = record["audio"]["bytes"]
        members[f"{number}.txt"] = record["text"].encode()
    write_tar(root / "tars/train.tar", members)
    long = [
        {"audio": encode_noise(30, n, "WAV"), "text": "some words", "duration": 30.0}
        for n in range(16)
    ]
    write_parquet(root / "long.parquet", long, row_group_size=4)
    return root


@pytest.fixture(scope="module")
def running_server(folder):
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    with start_s3(folder) as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch, new_clients):
    monkeypatch.setenv("AWS_ENDPOINT_URL", running_server.url)
    running_server.reset()
    return running_server


@pytest.mark.parametrize("source", ["parquet", "parquet/train-*.parquet", "tars"])
def test_s3_gives_the_same_samples_although_requests_fail(server, source):
    server.reset(fail_now_and_then)
    url, expected = f"{ROOT}/{source}", describe_records(RECORDS)
    assert asrdata.check(url, audio="decode").problems == ()
    assert describe_cuts(asrdata.read_cuts(url)) == expected
    loader = asrdata.make_dataloader({"manifest_filepath": url, "batch_size": 3, "shuffle": True})
    assert sorted(describe_batches(loader)) == expected
    assert server.faults > 0


def test_lengths_leave_the_audio_on_the_server_and_an_epoch_fetches_it_once(server, folder):
    url, size = f"{ROOT}/long.parquet", os.path.getsize(folder / "long.parquet")
    asrdata.padding(url, sampler={"batch_size": 2})
    assert server.sent_bytes < size / 10
    server.reset()
    loader = asrdata.make_dataloader({"manifest_filepath": url, "batch_size": 4, "shuffle": True})
    assert sum(len(batch.cuts) for batch in loader) == 16
    assert server.sent_bytes < 1.2 * size


def test_an_outage_is_no_damage_to_the_rows(server):
    cuts = list(asrdata.read_cuts(f"{ROOT}/long.parquet", trust_manifest=True))
    server.reset(lambda *_: 503)
    with pytest.raises(storage.SourceUnavailable):
        cuts[6].recording.sources[0].load_audio()
    server.reset()
    assert cuts[6].load_audio().shape == (1, 480_000)
