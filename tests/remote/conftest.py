import pytest

import asrdata
from asrdata.runtime.remote import clients, files, permission, requests
from tests.helpers import row, write_audio, write_rows
from tests.remote.servers import Server, serve_folder, start_s3

ROWS = 8


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    """A folder with one corpus in several formats, which the servers hand out."""
    root = tmp_path_factory.mktemp("store")
    rows = []
    for number in range(ROWS):
        name = f"audio/clip {number}.{'flac' if number % 2 else 'wav'}"
        seconds = 1 + number / 4
        write_audio(root / "plain" / name, seconds, seed=number)
        rows.append(row(name, seconds, f"words of clip {'abcdefgh'[number]}"))
    manifest = root / "plain/train.json"
    write_rows(manifest, rows)
    write_rows(root / "plain/missing.json", [*rows, row("audio/gone.wav")])
    for kind in "tarred", "shar":
        asrdata.convert(manifest, output=root / kind, to=kind, shards=2)
    return root


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(requests, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(permission, "_open_stores", set())
    files.forget_files()


@pytest.fixture(scope="session")
def s3_server(store):
    pytest.importorskip("s3fs")
    pytest.importorskip("moto")
    with start_s3(store) as server:
        server.clients = {}  # A client keeps the endpoint that it was made with.
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    monkeypatch.setattr(clients, "_clients", s3_server.clients)
    s3_server.reset()
    return s3_server


@pytest.fixture
def web(store):
    pytest.importorskip("aiohttp")
    with Server(serve_folder(store)) as server:
        yield server


@pytest.fixture
def own_web(tmp_path):
    """A web server for the files that a test writes into `served`."""
    pytest.importorskip("aiohttp")
    with Server(serve_folder(tmp_path / "served")) as server:
        yield server


@pytest.fixture
def new_clients(monkeypatch):
    monkeypatch.setattr(clients, "_clients", {})
