"""Downloads, from a server of our own on loopback."""

import contextlib
import gzip
import hashlib
import http.server
import os
import shutil
import socket
import tarfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

import asrdata
from asrdata.corpora import aishell, librispeech
from asrdata.corpora.archives import unpack
from asrdata.errors import AsrDataError
from tests.helpers import snapshot, wav_bytes, write_audio, write_tar


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`, with the mishaps that a test has lined up on the server."""

    def do_GET(self):
        server = self.server
        content = server.files.get(urlsplit(self.path).path)
        if content is None:
            return self.send_error(404)
        if server.statuses:
            return self.send_error(server.statuses.pop(0))
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.honours_ranges else 0
        server.starts.append(start)
        if start >= len(content):
            self.send_response(416)
            self.send_header("Content-Range", f"bytes */{len(content)}")
            return self.end_headers()
        body = content
        self.send_response(206 if start else 200)
        if start:
            start -= start % server.range_alignment
            body = content[start:][: server.longest_range]
            last = start + len(body) - 1
            self.send_header("Content-Range", f"bytes {start}-{last}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if server.stalls:
            server.finished.wait(server.stalls.pop(0))
        with contextlib.suppress(ConnectionError):  # The client may have given up.
            self.wfile.write(body[: server.breaks.pop(0) if server.breaks else None])
        return None

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def waits(monkeypatch):
    """The pauses between retries, which are noted and not made."""
    seconds = []
    monkeypatch.setattr(time, "sleep", seconds.append)
    return seconds


@pytest.fixture
def server(monkeypatch):
    write_audio("a.flac")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.breaks, server.honours_ranges = {}, [], [], True
        server.statuses, server.stalls, server.finished = [], [], threading.Event()
        server.longest_range, server.range_alignment = None, 1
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
        server.finished.set()
        server.shutdown()


def prepare(mirror, **options):
    result = asrdata.prepare("librispeech", output="out", mirror=mirror, **options)
    return {part.name: part.utterances for part in result.parts}


def test_musan_is_one_archive_of_three_parts(server):
    members = {f"musan/{part}/a/{part}-a-0.wav": wav_bytes() for part in ("music", "noise")}
    content = write_tar(Path("musan.tgz"), members, "w:gz").read_bytes()
    server.files["/resources/17/musan.tar.gz"] = content
    with pytest.raises(AsrDataError, match="MUSAN part"):
        asrdata.prepare("musan", output="out", mirror=server.url, parts="noises")
    assert server.starts == []
    result = asrdata.prepare("musan", output="out", mirror=server.url)
    assert {part.name: part.utterances for part in result.parts} == {"music": 1, "noise": 1}
    assert [warning.code for warning in result.warnings] == ["no_checksum", "no_text", "no_text"]


def test_mini_is_the_default_and_is_fetched_once(server):
    assert prepare(server.url) == prepare(server.url) == {"dev-clean-2": 1, "train-clean-5": 1}
    assert server.starts == [0, 0]
    assert prepare(f"{server.url}/resources/12/", parts="dev-clean") == {"dev-clean": 1}


@pytest.mark.parametrize(("ranges", "starts"), [(True, [0, *[5000] * 7, 6000]), (False, [0] * 9)])
def test_a_broken_download_resumes_now_or_in_the_next_run(server, waits, ranges, starts):
    server.breaks, server.honours_ranges = [5000, *[0] * 6, 1000], ranges
    with pytest.raises(AsrDataError, match="connection broke"):
        prepare(server.url, parts="dev-clean")
    assert waits == [1, 2, 4, 8]
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}
    assert server.starts == starts


def test_a_reply_with_part_of_the_range_is_followed_up(server):
    server.breaks, server.longest_range = [5000], 10_000
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}
    assert server.starts == [0, 5000, 15_000, 25_000]


def test_a_reply_that_starts_before_the_range_is_put_in_its_place(server):
    server.breaks, server.range_alignment = [5000], 4096
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}


@pytest.mark.parametrize("status", [429, 500, 503])
def test_a_busy_server_is_asked_again(server, status):
    server.statuses = [status]
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}


def test_a_server_that_stays_busy_is_given_up_on(server, waits):
    server.statuses = [503] * 10
    with pytest.raises(AsrDataError, match="503"):
        prepare(server.url, parts="dev-clean")
    assert len(server.statuses) == 4
    assert waits == [1, 2, 4, 8]


def test_a_stall_of_over_eight_seconds_is_waited_out(server):
    server.stalls = [8.5]
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}


def test_a_stall_without_end_is_retried(server, monkeypatch):
    monkeypatch.setattr("asrdata.corpora.download._STALL_SECONDS", 0.5)
    server.stalls = [600]
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}


@pytest.mark.parametrize("surplus", [b"", b"from another file"])
def test_a_partial_file_that_lacks_nothing_is_used_only_if_its_size_is_right(server, surplus):
    content = server.files["/resources/12/dev-clean.tar.gz"] + surplus
    Path("out/download").mkdir(parents=True)
    Path("out/download/dev-clean.tar.gz.partial").write_bytes(content)
    assert prepare(server.url, parts="dev-clean") == {"dev-clean": 1}
    assert server.starts == ([len(content), 0] if surplus else [len(content)])


def test_the_environments_proxy_is_used(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "")
    monkeypatch.setenv("http_proxy", server.url)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{closed.getsockname()[1]}"
        assert prepare(mirror, parts="dev-clean") == {"dev-clean": 1}


def an4_tar():
    members = {
        "an4/etc/an4_train.transcription": b"<s> GO </s> (an1-fash-b)\n",
        "an4/wav/an4_clstk/fash/an1-fash-b.wav": wav_bytes(),
        "an4/wav/an4_clstk/fash/an2-fash-b.wav": wav_bytes(seed=1),
    }
    return write_tar(Path("an4.tar"), members).read_bytes()


def flip_byte(content, position):
    return content[:position] + bytes([content[position] ^ 1]) + content[position + 1 :]


DAMAGED_ARCHIVES = {
    # Stored without compression, a changed byte upsets nothing but the checksum.
    "a changed sample": lambda tar: flip_byte(gzip.compress(tar, 0), 20_000),
    "no gzip trailer": lambda tar: gzip.compress(tar)[:-8],
    "a broken member header": lambda tar: gzip.compress(flip_byte(tar, tar.index(b"an2-fash"))),
}


@pytest.mark.parametrize("damage", DAMAGED_ARCHIVES)
def test_a_damaged_archive_without_a_checksum_is_refused(server, damage):
    server.files["/an4_sphere.tar.gz"] = DAMAGED_ARCHIVES[damage](an4_tar())
    with pytest.raises(AsrDataError, match="is damaged"):
        asrdata.prepare("an4", output="out", mirror=server.url)
    assert os.listdir("out/download") == []
    server.files["/an4_sphere.tar.gz"] = gzip.compress(an4_tar())
    assert asrdata.prepare("an4", output="out", mirror=server.url).parts[0].utterances == 1


def test_aishell_is_held_against_its_checksum(server):
    server.files[f"/{aishell.ARCHIVE.path}"] = gzip.compress(an4_tar())
    with pytest.raises(AsrDataError, match="not 2f494334227864a8a8fec932999db9d8"):
        asrdata.prepare("aishell", output="out", mirror=server.url)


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


def test_unpacking_keeps_a_file_that_the_user_has_corrected():
    archive = write_tar("a.tar.gz", {"corpus/a.txt": b"as published", "corpus/b.txt": b"b"}, "w:gz")
    Path("out/corpus").mkdir(parents=True)
    Path("out/corpus/a.txt").write_text("corrected")
    with pytest.raises(asrdata.AsrDataError, match=r"a.txt differs from the archive's file"):
        unpack(Path(archive), Path("out"), "a.tar.gz")
    assert snapshot("out") == {"out/corpus/a.txt": b"corrected"}
