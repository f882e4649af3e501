"""Remote data gives what the same data gives on disk, also from a server that keeps failing."""

import functools
import gzip
import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest

import asrdata
from asrdata.runtime.remote.permission import permit
from asrdata.runtime.storage import SourceUnavailable
from asrdata.runtime.textfiles import read_document
from tests.helpers import python, write_audio, write_rows
from tests.remote.conftest import ROWS
from tests.remote.servers import (
    BUCKET,
    Server,
    fail_now_and_then,
    send_file,
    serve_as_gcs,
    serve_as_hub,
    serve_folder,
)
from tests.test_storage import SAVED, TEXT

S3 = f"s3://{BUCKET}"


def check(root, source, audio="decode"):
    result = asrdata.check(f"{root}/{source}", audio=audio).to_dict()
    return json.loads(json.dumps(result).replace(str(root), "ROOT"))


def stats(root, source):
    result = asrdata.stats(f"{root}/{source}")
    return result.frames, result.mean.tolist(), result.std.tolist()


def load_epoch(root, source, workers=0):
    key = "shar_path" if source == "shar" else "manifest_filepath"
    config = {key: f"{root}/{source}", "batch_size": 3, "shuffle": True, "num_workers": workers}
    batches = list(asrdata.make_dataloader(config))
    assert sum(len(batch.cuts) for batch in batches) == ROWS
    return [
        ([cut.id for cut in batch.cuts], batch.audio.numpy().tobytes(), batch.tokens.tolist())
        for batch in batches
    ]


@pytest.mark.parametrize("source", ["plain/train.json", "tarred"])
@pytest.mark.parametrize("command", [check, stats, load_epoch])
def test_s3_gives_the_local_result_although_requests_fail(s3, store, command, source):
    s3.reset(fail_now_and_then)
    assert command(S3, source) == command(store, source)
    assert s3.faults > 0


@pytest.mark.parametrize("source", ["plain/train.json", "tarred", "shar"])
@pytest.mark.parametrize("command", [check, stats, load_epoch])
def test_a_web_server_gives_the_local_result_although_requests_fail(web, store, command, source):
    web.reset(fail_now_and_then)
    assert command(web.url, source) == command(store, source)
    assert web.faults > 0


def test_forked_workers_read_after_their_parent_has(s3, store):
    load_in_workers = functools.partial(load_epoch, source="tarred", workers=2)
    before = check(S3, "tarred")
    assert load_in_workers(S3) == load_in_workers(store)
    assert check(S3, "tarred") == before


@pytest.mark.parametrize("kind", ["s3", "web"])
def test_a_missing_file_is_one_bad_row(request, store, kind):
    server = request.getfixturevalue(kind)
    result = check(S3 if kind == "s3" else server.url, "plain/missing.json", "headers")
    assert result == check(store, "plain/missing.json", "headers")
    assert [(p["kind"], p["line"]) for p in result["problems"]] == [("missing_audio", ROWS + 1)]


def test_a_server_may_ignore_ranges(store):
    with Server(serve_folder(store, ranges=False)) as server:
        assert check(server.url, "tarred") == check(store, "tarred")


@pytest.mark.parametrize("signed", ["/file?path={}&signature=ab/", "/files/?path={}"])
def test_a_server_may_send_us_on_to_a_signed_address(store, signed):
    def answer(method, target, headers, body):
        if query := parse_qs(urlsplit(target).query):
            return send_file(store / query["path"][0], headers)
        return 302, {"Location": signed.format(target.lstrip("/"))}, b""

    with Server(answer) as server:
        assert check(server.url, "plain/missing.json") == check(store, "plain/missing.json")


def test_gcs_gives_the_local_result(store, monkeypatch, new_clients):
    pytest.importorskip("gcsfs")
    from fsspec.config import conf

    with Server(serve_as_gcs(store)) as server:
        settings = {"endpoint_url": server.url, "token": "anon", "project": "dummy"}
        monkeypatch.setitem(conf, "gs", settings)
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", server.url)
        for source in "plain/missing.json", "tarred":
            assert check(f"gs://{BUCKET}", source) == check(store, source)


def test_the_hub_gives_the_local_result(store, monkeypatch, new_clients):
    hub = pytest.importorskip("huggingface_hub", "1.0")  # An older one cannot be redirected here.
    from fsspec.config import conf

    with Server(serve_as_hub(store)) as server:
        # The library has made these from its variables, when it was imported.
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
        monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
        assert hub.hf_hub_url("a/b", "c").startswith(server.url)
        monkeypatch.setitem(conf, "hf", {"endpoint": server.url, "token": "dummy"})
        for source in "plain/missing.json", "tarred":
            assert check(f"hf://datasets/team/{BUCKET}", source) == check(store, source)


@pytest.mark.parametrize("names", ["manifest_{0..1}.json", "manifest_*.json", "../**/*_?.json"])
def test_patterns_stand_for_the_same_files(s3, store, names):
    folder = "tarred/sharded_manifests"
    pattern = f"tarred/{names[3:]}" if names.startswith("..") else f"{folder}/{names}"
    for root in S3, store:
        assert len(list(asrdata.read_cuts(f"{root}/{pattern}"))) == ROWS


def test_cuts_load_their_remote_audio(s3, store):
    remote, local = (list(asrdata.read_cuts(f"{root}/tarred")) for root in (S3, store))
    assert len(remote) == ROWS
    for ours, theirs in zip(remote, local, strict=True):
        assert np.array_equal(ours.load_audio(), theirs.load_audio())


def test_local_data_imports_no_client(store):
    program = (
        f"import asrdata, sys; asrdata.check({str(store / 'tarred')!r}, audio='decode');"
        "print(sorted({'fsspec', 'aiohttp', 'botocore'} & set(sys.modules)))"
    )
    assert python("-c", program).stdout.strip() == "[]"


def test_stored_features_are_read_as_audio_is(own_web, store):
    manifest = store / "plain/train.json"
    stored = asrdata.features(manifest, output="served", format="lhotse")
    moved = {str(Path("served").absolute()): own_web.url}
    assert asrdata.check(stored.manifest, audio="decode", remap=moved).problems == ()
    assert len(own_web.requests) >= ROWS
    own_web.reset(lambda *_: 503)
    with pytest.raises(SourceUnavailable):
        asrdata.check(stored.manifest, audio="decode", remap=moved)


def test_a_kaldi_directory_gets_a_copy_of_remote_audio(web, store):
    asrdata.convert(f"{web.url}/plain/train.json", output="kaldi", to="kaldi")
    assert "://" not in Path("kaldi/wav.scp").read_text()
    assert asrdata.stats("kaldi").frames == stats(store, "plain/train.json")[0]


def test_durations_come_from_remote_headers(own_web):
    for number in range(3):
        write_audio(f"served/{number}.wav", 1 + number)
    write_rows("served/m.json", [{"audio_filepath": f"{n}.wav", "text": "a"} for n in range(3)])
    assert [cut.duration for cut in asrdata.read_cuts(f"{own_web.url}/m.json")] == [1, 2, 3]


@pytest.mark.parametrize("way", SAVED)
def test_text_is_read_however_it_was_saved(own_web, way):
    Path("served").mkdir()
    Path("served/text").write_bytes(SAVED[way][0])
    permit(own_web.url)
    assert read_document(f"{own_web.url}/text") == TEXT.encode()


def test_a_server_may_hand_out_one_file_and_refuse_all_else(store):
    """So it is with a signed URL. This server also states no size and no version."""
    content = gzip.compress((store / "plain/train.json").read_bytes())

    def answer(method, target, headers, body):
        is_allowed = (method, target) == ("GET", "/a/train.json?signature=x")
        return (200, {"Content-Encoding": "gzip"}, content) if is_allowed else (403, {}, b"")

    with Server(answer) as server:
        assert asrdata.padding(f"{server.url}/a/train.json?signature=x").rows.utterances == ROWS
