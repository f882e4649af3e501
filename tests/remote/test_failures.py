"""An outage stops the command, blames no row, and loses no finished work."""

import itertools
import multiprocessing
import re
import sys
import tarfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.audio.location import AudioFile
from asrdata.audio.samples import read_samples
from asrdata.audio.tars import index_tar
from asrdata.cli.main import main
from asrdata.data import passes
from asrdata.runtime import progress, storage
from asrdata.runtime.remote import files
from asrdata.runtime.remote.permission import permit
from asrdata.runtime.storage import SourceUnavailable
from tests.helpers import row, wav_bytes, write_audio, write_rows, write_tar
from tests.remote.conftest import ROWS
from tests.remote.servers import BUCKET, SIGNED, Server, send_file


def fail_on(pattern, fault, method=None):
    def choose_fault(number, asked_with, target):
        return fault if re.search(pattern, target) and method in (None, asked_with) else None

    return choose_fault


@pytest.mark.parametrize("fault", ["drop", "cut", 503, 403])
@pytest.mark.parametrize(
    "source, victim",
    [("plain/train.json", "json$"), ("plain/train.json", "flac"), ("tarred", r"1\.tar")],
)
def test_an_outage_is_never_a_bad_row(web, source, victim, fault):
    web.reset(fail_on(victim, fault, "GET"))
    with pytest.raises(SourceUnavailable, match="Cannot read http"):
        asrdata.check(f"{web.url}/{source}", audio="decode", skip_bad=True)


@pytest.mark.parametrize("source", ["samples.tar", "train.parquet"])
def test_an_outage_at_any_request_passes_through_the_formats_library(own_web, monkeypatch, source):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    monkeypatch.setenv("ASRDATA_RETRIES", "0")
    write_tar("served/samples.tar", {"a.wav": wav_bytes(), "a.txt": b"words"})
    columns = {"audio": [{"bytes": wav_bytes(), "path": "a.wav"}], "text": ["words"]}
    parquet.write_table(pyarrow.table(columns), "served/train.parquet")
    outages = 0
    for first in itertools.count(1):
        own_web.reset(lambda number, *_, first=first: 503 if number >= first else None)
        try:
            result = asrdata.check(f"{own_web.url}/{source}", audio="decode")
            break
        except SourceUnavailable:
            outages += 1
    assert outages >= 3
    assert result.problems == ()


@pytest.mark.parametrize("fault, attempts", [(503, 3), (403, 1)])
def test_s3_is_asked_a_bounded_number_of_times(s3, monkeypatch, capsys, fault, attempts):
    monkeypatch.setenv("ASRDATA_RETRIES", "2")
    s3.reset(lambda *_: fault)
    with pytest.raises(SystemExit, match="2"):
        main(["check", f"s3://{BUCKET}/plain/train.json"])
    assert len(s3.requests) == attempts
    assert f"status {fault}" in " ".join(capsys.readouterr().err.split())


def test_an_outage_inside_the_decoder_is_not_taken_for_damage(own_web, capfd):
    write_audio("served/a.ogg", 20)
    permit(own_web.url)
    own_web.reset(lambda number, *_: 503 if number > 2 else None)
    with pytest.raises(SourceUnavailable):
        read_samples(AudioFile(f"{own_web.url}/a.ogg"), 0, 320_000)
    assert capfd.readouterr().err == ""


def test_a_tar_is_whole_again_after_an_outage(own_web, monkeypatch):
    monkeypatch.setattr(files, "_MOST_AHEAD_BYTES", 0)
    write_tar("served/a.tar", {f"{number}.wav": wav_bytes() for number in range(30)})
    permit(own_web.url)
    members = index_tar(f"{own_web.url}/a.tar")
    assert members["0.wav"].size_bytes == len(wav_bytes())
    own_web.reset(lambda *_: "drop")
    with pytest.raises(SourceUnavailable):
        members.get("29.wav")
    own_web.reset()
    assert list(members) == [f"{number}.wav" for number in range(30)]


@pytest.mark.parametrize(
    "source, victim", [("plain/train.json", r"7\.flac"), ("tarred", r"1\.tar")]
)
def test_a_pass_resumes_after_an_outage(web, store, monkeypatch, source, victim):
    notes = []
    monkeypatch.setattr(passes, "_TASK_ROWS", 2)
    monkeypatch.setattr(progress, "note", notes.append)
    web.reset(fail_on(victim, 503, "GET"))
    with pytest.raises(SourceUnavailable):
        asrdata.stats(f"{web.url}/{source}", output="stats", jobs=1)
    web.reset()
    resumed = asrdata.stats(f"{web.url}/{source}", output="stats", jobs=1)
    assert re.match(rf"Resuming after [246] of {ROWS} rows", notes[-1])
    assert np.array_equal(resumed.mean, asrdata.stats(store / source).mean)
    assert [
        target for method, target in web.requests if "0.wav" in target and method == "GET"
    ] == []


def test_a_loader_resumes_at_the_batch_that_failed(web):
    config = {"manifest_filepath": f"{web.url}/plain/train.json", "batch_size": 2, "shuffle": False}
    loader, ids = asrdata.make_dataloader(config), []
    web.reset(fail_on(r"5\.flac", "drop"))
    with pytest.raises(SourceUnavailable):
        for batch in loader:
            ids += [cut.id for cut in batch.cuts]
    assert len(ids) == 4
    web.reset()
    resumed = asrdata.make_dataloader(config)
    resumed.load_state_dict(loader.state_dict())
    ids += [cut.id for batch in resumed for cut in batch.cuts]
    assert ids == [f"clip {number}" for number in range(ROWS)]


def test_each_call_sees_the_file_as_it_is_now(own_web):
    for text in "ab", "cd":
        write_rows("served/m.json", [row(text=text)])
        (cut,) = asrdata.read_cuts(f"{own_web.url}/m.json", trust_manifest=True)
        assert cut.supervisions[0].text == text


def test_a_worker_that_outlives_a_call_sees_the_file_as_it_is_now(own_web):
    write_rows("served/m.json", [row("a.wav")])
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as worker:
        for content in b"first", b"again":
            Path("served/a.wav").write_bytes(content)
            corpus = open_inputs(f"{own_web.url}/m.json", None, {}).corpus
            worker.submit(bool, corpus).result()  # It comes with each task.
            assert worker.submit(storage.read_bytes, f"{own_web.url}/a.wav").result() == content


def check_replacing(url, replace):
    """Both versions have 100,000 bytes, so only the server can tell them apart."""
    permit(url)
    replace(b"a" * 100_000)
    with storage.open_unbuffered(url) as file:
        assert file.read(2) == b"aa"
        replace(b"b" * 100_000)
        with pytest.raises(SourceUnavailable, match="has changed"):
            file.read()
    assert storage.read_bytes(url) == b"b" * 100_000


def test_a_file_that_is_replaced_on_a_web_server_while_it_is_read_is_an_error(own_web):
    Path("served").mkdir()
    check_replacing(f"{own_web.url}/a", Path("served/a").write_bytes)


def test_an_object_that_is_replaced_on_s3_while_it_is_read_is_an_error(s3):
    def upload(content):
        assert s3.answer("PUT", f"/{BUCKET}/replaced", SIGNED, content)[0] == 200

    check_replacing(f"s3://{BUCKET}/replaced", upload)


def test_a_long_read_notices_a_change_although_the_server_ignores_etags(monkeypatch):
    monkeypatch.setattr(files, "_STATUS_SECONDS", 0)

    def answer(method, target, headers, body):
        del headers["If-Match"]
        return send_file(Path("a"), headers)

    with Server(answer) as server:
        check_replacing(f"{server.url}/a", Path("a").write_bytes)


@pytest.mark.parametrize("seed, is_equal", [(0, True), (1, False)])
def test_a_member_that_was_appended_again_is_never_silently_another(own_web, seed, is_equal):
    names = [f"{number}.wav" for number in range(20)]
    write_tar("served/audio_0.tar", dict.fromkeys(names, wav_bytes(0.1)))
    Path("again.wav").write_bytes(wav_bytes(0.1, seed=seed))
    with tarfile.open("served/audio_0.tar", "a") as tar:
        tar.add("again.wav", "0.wav")
    write_rows("m.json", [row(name, 0.1, shard_id=0) for name in names])
    url = f"{own_web.url}/audio_0.tar"
    if is_equal:
        local = asrdata.stats("m.json", tarred="served/audio_0.tar")
        assert np.array_equal(asrdata.stats("m.json", tarred=url).mean, local.mean)
    else:
        for command in asrdata.check, asrdata.stats:
            with pytest.raises(asrdata.UsageError, match=r"two different members named '0\.wav'"):
                command("m.json", tarred=url, skip_bad=True)


@pytest.mark.parametrize("command", [asrdata.convert, asrdata.stats, asrdata.features])
def test_outputs_stay_local(store, web, command):
    with pytest.raises(asrdata.UsageError, match="outputs are local"):
        command(store / "plain/train.json", output=f"{web.url}/out")
    assert list(Path().iterdir()) == []
    assert web.requests == []


def test_a_missing_library_names_its_extra(s3, monkeypatch, new_clients):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(asrdata.UsageError, match=r"pip install 'asrdata\[s3\]'"):
        asrdata.padding(f"s3://{BUCKET}/plain/train.json")
