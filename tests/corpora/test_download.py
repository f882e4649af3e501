"""Downloads, from a server of our own on loopback."""

import hashlib
import http.server
import os
import shutil
import socket
import tarfile
import threading
from pathlib import Path

import pytest

import asrdata
from asrdata.corpora import librispeech
from asrdata.corpora.download import unpack
from asrdata.errors import AsrDataError
from tests.helpers import write_audio, write_tar


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server, content = self.server, self.server.files.get(self.path)
        if content is None:
            return self.send_error(404)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.honours_ranges else 0
        server.starts.append(start)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return self.wfile.write(content[start:][: server.breaks.pop(0) if server.breaks else None])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(monkeypatch):
    write_audio("a.flac")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.breaks, server.honours_ranges = {}, [], [], True
        for table, part, number, digest in (
            (librispeech.MINI, "dev-clean-2", 31, hashlib.md5),
            (librispeech.MINI, "train-clean-5", 31, hashlib.md5),
            (librispeech.FULL, "dev-clean", 12, hashlib.sha256),
        ):
            chapter = f"LibriSpeech/{part}/1/2/1-2"
            members = {
                f"{chapter}-0.flac": Path("a.flac").read_bytes(),
                f"{chapter}.trans.txt": b"1-2-0 HI",
            }
            content = write_tar(Path("part.tgz"), members, "w:gz").read_bytes()
            server.files[f"/resources/{number}/{part}.tar.gz"] = content
            monkeypatch.setitem(table, part, digest(content).hexdigest())
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def prepare(mirror, **options):
    result = asrdata.prepare("librispeech", output="out", mirror=mirror, **options)
    return {part.name: part.utterances for part in result.parts}


def test_mini_is_the_default_and_is_fetched_once(server):
    assert prepare(server.url) == prepare(server.url) == {"dev-clean-2": 1, "train-clean-5": 1}
    assert server.starts == [0, 0]
    assert prepare(f"{server.url}/resources/12/", parts="dev-clean") == {"dev-clean": 1}


@pytest.mark.parametrize(
    ("ranges", "starts"), [(True, [0, 5000, 5000, 6000]), (False, [0, 0, 0, 0])]
)
def test_a_broken_download_resumes_now_or_in_the_next_run(server, ranges, starts):
    server.breaks, server.honours_ranges = [5000, 0, 1000], ranges
    with pytest.raises(AsrDataError, match="connection broke"):
        prepare(server.url, parts="dev-clean")
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}
    assert server.starts == starts


def test_a_wrong_checksum_unpacks_nothing(server):
    server.files["/resources/12/dev-clean.tar.gz"] += b"x"
    with pytest.raises(AsrDataError, match="checksum"):
        prepare(server.url, parts="dev-clean")
    assert os.listdir("out/download") == []


def test_offline_names_the_alternatives_and_makes_nothing_up(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        ran = cli(
            "prepare",
            "librispeech",
            "-o",
            "out",
            "--mirror",
            f"http://127.0.0.1:{closed.getsockname()[1]}",
        )
    assert ran.code == 2
    assert "CORPUS=" in ran.err
    assert "make demo" in ran.err
    assert not Path("out").exists()


@pytest.mark.parametrize("kind", ["parent", "absolute", "link"])
def test_an_archive_cannot_leave_its_folder(kind, tmp_path):
    name = {"parent": "a/../../../evil", "absolute": str(tmp_path / "evil"), "link": "link"}[kind]
    with tarfile.open(write_tar("bad.tar", {"good": b"x"}), "a") as tar:
        member = tarfile.TarInfo(name)
        if kind == "link":
            member.type, member.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(member)
    with pytest.raises(AsrDataError, match="Refusing"):
        unpack(Path("bad.tar"), Path("out"), "bad.tar")
    assert (sorted(os.listdir()), os.listdir("out")) == (["bad.tar", "out"], [])


def test_a_deleted_corpus_is_fetched_again(server):
    prepare(server.url, parts="dev-clean")
    shutil.rmtree("out/download/LibriSpeech")
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}
