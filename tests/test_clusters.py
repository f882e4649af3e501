"""Real workers in other processes and folders give what this machine's threads give."""

import contextlib
import json
import multiprocessing
import os
import re
import shutil
import socket
import subprocess
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest

import asrdata
from asrdata.data.table import scanning
from asrdata.runtime import checkpoint, parcels, progress
from tests.helpers import (
    durations,
    python,
    read_rows,
    row,
    snapshot,
    start,
    wait_until,
    write_audio,
    write_lengths,
    write_rows,
)
from tests.interrupting import interrupt_after_first_task

distributed = pytest.importorskip("distributed")
pytestmark = pytest.mark.xdist_group("cluster")


@contextlib.contextmanager
def start_cluster(folder, workers):
    """Give a scheduler's address, and its process followed by the workers', all on loopback."""
    shared = ["--host", "127.0.0.1", "--scheduler-file", "at.json", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    roles = [["scheduler", "--port", "0"], *[["worker", "--nthreads", "1", "--no-nanny"]] * workers]
    processes = [
        start("-m", "dask", *role, *shared, cwd=folder, stderr=subprocess.DEVNULL) for role in roles
    ]
    try:
        wait_until(
            lambda: (folder / "at.json").exists() and (folder / "at.json").read_text().endswith("}")
        )
        address = json.loads((folder / "at.json").read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=120)
        yield address, processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A scheduler's address and two workers."""
    with start_cluster(tmp_path_factory.mktemp("cluster"), workers=2) as (address, processes):
        yield address, processes[1:]


@pytest.fixture
def corpus():
    """Relative paths of both kinds, a tarred set and a bad row, in several shards."""
    write_audio("data/a.flac", 30.0)
    write_audio("b.wav", 30.0, seed=1)
    write_rows("data/a.txt", ["words"])
    rows = [row(path, 25.0, offset=n / 10) for n in range(13) for path in ("a.flac", "b.wav")]
    asrdata.convert(write_rows("data/m.json", rows[:2]), output="tarred", to="tarred")
    return [write_rows("data/m.json", [*rows, row("gone.wav")]), "tarred"]


def outcome(call):
    result, files = call().to_dict(), snapshot("out")
    files.pop("out/.asrdata-prepared", None)  # It holds times.
    shutil.rmtree("out", ignore_errors=True)
    return result, files


CALLS = {
    "prepare": lambda _, **on: asrdata.prepare("folder", "data", output="out", **on),
    "check": lambda corpus, **on: asrdata.check(corpus, audio="decode", fix="out/m.json", **on),
    "cuts": lambda corpus, **on: asrdata.convert(corpus, output="out/c.jsonl", skip_bad=True, **on),
    "kaldi": lambda corpus, **on: asrdata.convert(
        corpus, output="out", to="kaldi", skip_bad=True, **on
    ),
    "shar": lambda corpus, **on: asrdata.convert(
        corpus, output="out", to="shar", skip_bad=True, **on
    ),
    "stats": lambda corpus, **on: asrdata.stats(corpus, by="source", skip_bad=True, **on),
    "features": lambda corpus, **on: asrdata.features(
        corpus, output="out", format="ark", skip_bad=True, **on
    ),
    "tarred": lambda corpus, **on: asrdata.convert(
        corpus, output="out", to="tarred", shards=5, skip_bad=True, **on
    ),
    "arrays": lambda corpus, **on: asrdata.features(corpus, output="out", skip_bad=True, **on),
    "lilcom": lambda corpus, **on: asrdata.features(
        corpus, output="out", format="lhotse", compress=True, skip_bad=True, **on
    ),
}


@pytest.mark.parametrize("command", ["padding", "pessimistic", "tune"])
def test_dask_reads_the_table_of_a_batch_diagnostic(cluster, cli, monkeypatch, command):
    sources = [write_lengths(f"{name}.json.gz", durations(100)) for name in "ab"]
    arguments = command, *sources, "--batch-duration", 100, "--num-buckets", 3, "--json"
    local = cli(*arguments).json
    monkeypatch.setattr(scanning, "_PACKING_RATIO", 1 << 20)  # Each file becomes a task.
    monkeypatch.setattr(scanning, "decode_block", None)  # This process can no longer read.
    assert cli(*arguments, "--scheduler", cluster[0]).json == local


@pytest.mark.parametrize("name", CALLS)
def test_dask_gives_the_local_result(cluster, corpus, monkeypatch, name):
    local = outcome(lambda: CALLS[name](corpus, jobs=1))
    assert local[1] or local[0]["utterances"] == 28
    # This process can no longer write audio or features.
    monkeypatch.delattr(parcels, "_copy_ranges")
    append = checkpoint._append_to_files

    def append_to_indexes(folder, files):
        assert not any(file.endswith(".npy") for file in files)
        append(folder, files)

    monkeypatch.setattr(checkpoint, "_append_to_files", append_to_indexes)
    assert outcome(lambda: CALLS[name](corpus, scheduler=cluster[0])) == local


@pytest.mark.parametrize("name", ["tarred", "features", "arrays"])
@pytest.mark.parametrize("blind_to", ["parcels", "partial|feats.ark"], ids=["depot", "outputs"])
def test_the_caller_writes_for_workers_that_cannot(corpus, monkeypatch, name, blind_to):
    local = outcome(lambda: CALLS[name](corpus, jobs=1))
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, mode: not re.search(blind_to, str(path)) and access(path, mode)
    )
    with ThreadPoolExecutor(2) as pool:
        assert outcome(lambda: CALLS[name](corpus, executor=pool)) == local


@pytest.mark.parametrize("name", ["features", "arrays"])
def test_a_run_that_dask_began_is_resumed(cluster, corpus, monkeypatch, name):
    whole = outcome(lambda: CALLS[name](corpus, jobs=1))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_after_first_task(patch)
        CALLS[name](corpus, scheduler=cluster[0])
    assert os.listdir("out") == [".asrdata-resume-features"]
    notes = []
    display = progress.Display(lambda *_: contextlib.nullcontext(lambda _: None), notes.append)
    with progress.shown_by(display):
        assert outcome(lambda: CALLS[name](corpus, scheduler=cluster[0])) == whole
    assert notes == ["Resuming after 12 of 29 rows."]


@pytest.mark.parametrize("name", ["tarred", "features"])
def test_a_failed_run_on_dask_leaves_the_earlier_output(cluster, corpus, name):
    CALLS[name](corpus, jobs=1)
    earlier = snapshot("out")
    call = asrdata.features if name == "features" else asrdata.convert
    options = {"format": "ark"} if name == "features" else {"to": "tarred"}
    with pytest.raises(asrdata.AsrDataError, match=r"gone\.wav"):
        call(corpus, output="out", scheduler=cluster[0], **options)
    assert snapshot("out") == earlier
    assert not list(Path("out").glob(".*"))


def test_a_worker_that_is_killed_midway_changes_nothing(cluster, cli):
    address, workers = cluster
    write_audio("a.wav", 20.0)
    rows = [row("a.wav", 15.0, offset=n / 100) for n in range(200)]
    # Whichever worker first opens this row is killed by it.
    pids = " ".join(str(worker.pid) for worker in workers)
    killer = f"for p in {pids}; do [ $p = $PPID ] && mkdir {Path.cwd()}/killed && kill -9 $p; done"
    rows[90] = row(f"pipe:{killer}; cat {Path.cwd()}/a.wav", 20.0, id="fatal")
    arguments = "features", write_rows("m.json", rows), "-o", "out", "--format", "ark"
    arguments += "--allow-pipes", "--json", "--set", "features=4"
    on_cluster = cli(*arguments, "--scheduler", address).json, snapshot("out")
    assert (cli(*arguments).json, snapshot("out")) == on_cluster
    assert sorted(worker.poll() is None for worker in workers) == [False, True]


def test_any_executor_serves_and_its_failure_is_explained(corpus):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        asrdata.convert(corpus, output="c.jsonl", skip_bad=True, executor=pool)
        assert len(read_rows("c.jsonl")) == 28
        pool.submit(os._exit, 1).exception()
        with pytest.raises(asrdata.AsrDataError, match="The workers failed: BrokenProcessPool"):
            asrdata.check(corpus, executor=pool)


def test_a_wrong_address_is_a_wrong_call(corpus, cli):
    ran = cli("check", *corpus, "--scheduler", "nonsense://127.0.0.1:1")
    assert (ran.code, "Cannot reach a Dask scheduler" in ran.err) == (2, True)


def test_a_scheduler_that_dies_midway_is_one_clear_error(tmp_path):
    write_audio("a.wav")
    with (
        start_cluster(tmp_path, workers=1) as (address, (scheduler, _)),
        distributed.Client(address, set_as_default=False) as client,
    ):
        write_rows("m.json", [row(f"pipe:kill -9 {scheduler.pid}; cat {tmp_path}/a.wav")])
        ran = python("-m", "asrdata", "check", "m.json", "--allow-pipes", "--scheduler", address)
        assert ran.returncode == 1
        assert len(ran.stderr.splitlines()) == 1
        assert "The connection to the Dask scheduler is lost" in ran.stderr
        with pytest.raises(asrdata.AsrDataError, match="connection to the Dask scheduler is lost"):
            asrdata.check(write_rows("m.json", [row()]), executor=client)


@pytest.mark.parametrize("is_listening", [False, True], ids=["refusing", "silent"])
def test_a_port_without_a_live_scheduler_is_given_up(monkeypatch, is_listening):
    monkeypatch.setattr("asrdata.api.workers._CONNECT_SECONDS", 0.5)
    write_rows("m.json", [row()])
    # The port closes first, which frees the thread if it still waits.
    with ThreadPoolExecutor(1) as thread, socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_listening:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(
            asrdata.AsrDataError, match=f"Cannot reach a Dask scheduler at {address}"
        ):
            thread.submit(asrdata.check, "m.json", scheduler=address).result(timeout=30)
