"""A file cannot make us send a request, and the credentials in a URL are shown nowhere."""

import base64
import gzip
import json
import logging
import pickle
import traceback
from pathlib import Path

import pytest
import yaml

import asrdata
from asrdata.cli.main import main
from asrdata.errors import redact_urls
from tests.helpers import python, read_rows, row, snapshot, write_audio, write_rows
from tests.remote.conftest import ROWS
from tests.remote.servers import BUCKET, Server, serve_folder

SECRET = "s3cr3t"


def list_kinds(result):
    return [problem.kind for problem in result.problems if problem.severity == "error"]


def write_yaml(path, document):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(yaml.safe_dump(document))
    return path


def test_audio_that_a_local_manifest_names_needs_allow_remote(web):
    write_rows("m.json", [row(f"{web.url}/plain/audio/clip 0.wav")])
    assert list_kinds(asrdata.check("m.json", allow_remote=True)) == []
    web.reset()
    assert list_kinds(asrdata.check("m.json")) == ["remote_audio"]
    assert web.requests == []


@pytest.mark.parametrize("transforms", [[], [{"name": "Volume", "kwargs": {"factor": 0.5}}]])
def test_audio_that_a_cut_names_needs_allow_remote(web, transforms):
    write_rows("m.json", [row(f"{web.url}/plain/audio/clip 0.wav")])
    asrdata.convert("m.json", output="cuts.jsonl", trust_manifest=True)
    (cut,) = read_rows("cuts.jsonl")
    cut["recording"]["transforms"] = transforms
    write_rows("cuts.jsonl", [cut])
    with pytest.raises(asrdata.BadRowsError, match="--allow-remote"):
        asrdata.stats("cuts.jsonl")
    assert web.requests == []
    assert asrdata.stats("cuts.jsonl", allow_remote=True).frames == 100


def test_an_impulse_response_that_a_cut_names_needs_allow_remote(web, store):
    name = "plain/audio/clip 0.wav"
    write_rows("m.json", [row(str(store / name))])
    asrdata.convert("m.json", output="cuts.jsonl")
    for path, kind, root in ("local.jsonl", "file", store), ("remote.jsonl", "url", web.url):
        (cut,) = read_rows("cuts.jsonl")
        source = {"type": kind, "channels": [0], "source": f"{root}/{name}"}
        room = {"rir": {**cut["recording"], "sources": [source]}}
        cut["recording"]["transforms"] = [{"name": "ReverbWithImpulseResponse", "kwargs": room}]
        write_rows(path, [cut])
    with pytest.raises(asrdata.BadRowsError, match="--allow-remote"):
        asrdata.stats("remote.jsonl")
    assert web.requests == []
    remote = asrdata.stats("remote.jsonl", allow_remote=True)
    assert remote.mean.tolist() == asrdata.stats("local.jsonl").mean.tolist()


def test_a_state_of_the_release_loads_although_its_ids_had_queries(web):
    names = ["get?id=1", "get?id=2", "a.wav?sig=x", "b.wav?sig=x.y/z", "get?file=c.wav", "get?id=1"]
    paths = [*(f"{web.url}/{name}" for name in names), "s3://b/what?.wav", "/data/get.wav"]
    rows = [row(path, 1 + number, "a b") for number, path in enumerate(paths)]
    rows[4]["offset"] = 1.0
    write_rows("m.json", rows)
    sampler = asrdata.PlannedSampler("m.json", batch_size=2, trust_manifest=True)
    unbroken = [[cut.duration for cut in batch] for batch in sampler]
    state = {**sampler.state_dict(), "epoch": 0, "step": 1}
    state["identity"]["data"] = "60f042188983fe444794c49ef89825fc"  # as the release saved it
    sampler.load_state_dict(state)
    assert [[cut.duration for cut in batch] for batch in sampler] == unbroken[1:]
    assert web.requests == []


def test_urls_are_converted_unopened_as_they_are_written(web):
    url = f"{web.url}/a.wav?signature={SECRET}"
    write_rows("m.json", [row(url)])
    asrdata.convert("m.json", output="cuts.jsonl", trust_manifest=True)
    asrdata.convert("cuts.jsonl", output="again.jsonl")
    asrdata.convert("again.jsonl", output="back.json", to="nemo", trust_manifest=True)
    assert read_rows("back.json")[0]["audio_filepath"] == url
    assert web.requests == []


@pytest.mark.parametrize("key", ["manifest_filepath", "tarred_audio_filepaths", "input_cfg"])
def test_data_that_a_local_config_names_needs_allow_remote(store, web, own_web, key):
    manifest = store / "tarred/tarred_audio_manifest.json"
    write_yaml("served/blend.yaml", [{"type": "nemo", "manifest_filepath": str(manifest)}])
    urls = {
        "manifest_filepath": f"{web.url}/plain/train.json",
        "tarred_audio_filepaths": f"{web.url}/tarred/audio_{{0..1}}.tar",
        "input_cfg": f"{own_web.url}/blend.yaml",
    }
    train_ds = {"manifest_filepath": str(manifest), "use_lhotse": True, "batch_size": 2}
    config = write_yaml("c.yaml", {"train_ds": {**train_ds, key: urls[key]}})
    assert asrdata.stats(config=config, allow_remote=True).rows.utterances == ROWS
    web.reset(), own_web.reset()
    with pytest.raises(asrdata.UsageError, match="--allow-remote"):
        asrdata.stats(config=config)
    assert web.requests + own_web.requests == []
    assert asrdata.stats(config=config, overrides=[f"++train_ds.{key}='{urls[key]}'"]).frames


def test_no_other_url_in_a_config_is_asked_for(store, web):
    url = f"{web.url}/plain/train.json"
    noise = {"noise": {"prob": 1.0, "manifest_path": url}}
    train_ds = {"manifest_filepath": str(store / "plain/train.json"), "batch_size": 2}
    model = {
        "train_ds": {**train_ds, "augmentor": noise},
        "validation_ds": {"manifest_filepath": url},
    }
    config = write_yaml("c.yaml", {"model": model, "init_from_nemo_model": url})
    assert "held_out_unreadable" in list_kinds(asrdata.check(config=config))
    for _ in range(2):  # The second time, it looks whether its output is an input.
        asrdata.convert(config=config, output="cuts.jsonl")
    with pytest.raises(asrdata.UsageError, match="--allow-remote"):
        asrdata.make_dataloader(config)
    assert web.requests == []


def test_a_remote_manifest_leads_only_into_its_own_store(web, own_web):
    write_audio("served/a.wav")
    urls = f"{own_web.url}/a.wav", f"{web.url}/plain/audio/clip 0.wav"
    write_rows("served/m.json", map(row, urls))
    assert list_kinds(asrdata.check(f"{own_web.url}/m.json")) == ["remote_audio"]
    assert web.requests == []


@pytest.mark.parametrize("mark", "#?")
def test_a_password_cannot_lead_to_another_server(web, own_web, mark):
    write_audio("served/a.wav")
    write_rows(
        "served/m.json", [row(own_web.url.replace("http://", f"{web.url}{mark}@") + "/a.wav")]
    )
    result = asrdata.check(f"{own_web.url}/m.json")
    assert web.requests == []
    assert list_kinds(result) == []


def test_remap_and_file_root_name_a_store(store, s3):
    write_rows("m.json", [row("/old/audio/clip 0.wav")])
    assert list_kinds(asrdata.check("m.json", remap={"/old": f"s3://{BUCKET}/plain"})) == []
    s3.reset()
    result = asrdata.check(store / "plain/train.json", file_root=f"s3://{BUCKET}/plain")
    assert list_kinds(result) == []
    assert len(s3.requests) >= ROWS


def test_a_remote_config_finds_its_groups_and_its_data_beside_it(own_web):
    write_rows("served/m.json", [row(), row("b.wav")])
    write_yaml("served/train_ds/small.yaml", {"manifest_filepath": "m.json", "batch_size": 2})
    write_yaml("served/c.yaml", {"defaults": [{"train_ds": "small"}]})
    assert asrdata.padding(config=f"{own_web.url}/c.yaml").rows.utterances == 2


@pytest.fixture
def guarded(tmp_path):
    """A server for `served` that wants a password or a signature."""
    serve = serve_folder(tmp_path / "served")
    password = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()

    def answer(method, target, headers, body):
        is_signed = target.endswith(f"?part=1,2&sig={SECRET}%2F/x.{SECRET}")
        is_allowed = is_signed or headers.get("Authorization") == password
        return serve(method, target, headers, body) if is_allowed else (403, {}, b"")

    with Server(answer) as server:
        yield server


def sign(url):
    return f"{url}?part=1,2&sig={SECRET}%2F/x.{SECRET}"


def add_password(url):
    return url.replace("://", f"://ann:{SECRET}@")


@pytest.mark.parametrize("is_in_rows", [False, True])
@pytest.mark.parametrize("protect", [sign, add_password])
def test_credentials_are_used_and_never_shown(
    guarded, monkeypatch, capfd, caplog, protect, is_in_rows
):
    monkeypatch.setenv("ASRDATA_CACHE_DIR", "out/cache")
    monkeypatch.setattr("asrdata.data.table.opening.MIN_CACHED_BYTES", 0)
    caplog.set_level(logging.DEBUG, "fsspec")
    write_audio("served/a.wav")
    names = ["a.wav", "gone.wav"]
    if is_in_rows:
        rows = [row(protect(f"{guarded.url}/{name}")) for name in names]
        source = "m.json.gz"
        Path(source).write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    else:
        write_rows("served/m.json", map(row, names))
        source = protect(f"{guarded.url}/m.json")
    config = {"train_ds": {"manifest_filepath": source, "batch_size": 2}}
    write_yaml("c.yaml", config)

    for command in [
        ["check", source, "--json"],
        ["stats", source, "--skip-bad", "-o", "out/stats"],
        ["report", "--config", "c.yaml", "-o", "out/report.html"],
        ["padding", source, "--csv", "out/padding.csv", "--json"],
    ]:
        with pytest.raises(SystemExit, match=r"[01]"):
            main([*command, "--allow-remote"])
    loader = asrdata.make_dataloader(config, allow_remote=True)
    shown = [repr(loader.state_dict())]
    for fault in None, 503, "drop":
        guarded.reset(lambda *_, fault=fault: fault)
        with pytest.raises(asrdata.AsrDataError) as caught:
            list(loader)
        shown += traceback.format_exception(caught.value)

    assert json.loads(Path("out/stats/stats.json").read_text())["frames"] == 100
    written = snapshot("out")
    assert any(name.endswith(".table") for name in written)
    assert [name for name, content in written.items() if SECRET.encode() in content] == []
    text = "".join([*shown, *capfd.readouterr(), caplog.text])
    assert "gone.wav" in text
    assert SECRET not in text


@pytest.mark.parametrize("protect", [sign, add_password])
def test_the_credentials_of_a_remap_serve_its_files_and_are_not_written(guarded, protect):
    write_audio("served/new/a.wav")
    write_rows("m.json", [row("/old/a.wav")])
    asrdata.convert("m.json", output="cuts.jsonl", remap={"/old": protect(f"{guarded.url}/new")})
    assert "/new/a.wav" in Path("cuts.jsonl").read_text()
    assert SECRET not in Path("cuts.jsonl").read_text()


def test_a_tokenizers_credentials_are_not_shown(guarded):
    tokenizers = pytest.importorskip("tokenizers")
    write_rows("served/m.json", [row()])
    tokenizers.Tokenizer(tokenizers.models.WordLevel({"?": 0}, "?")).save("served/tokenizer.json")
    result = asrdata.padding("served/m.json", tokenizer=sign(f"{guarded.url}/tokenizer.json"))
    shown = json.dumps(result.to_dict())
    assert "tokenizer.json" in shown
    assert SECRET not in shown


def test_another_process_gets_the_credentials_with_the_rows(guarded):
    write_audio("served/a.wav")
    write_rows("served/m.json", [row("a.wav")])
    cuts = asrdata.read_cuts(add_password(f"{guarded.url}/m.json"))
    Path("corpus").write_bytes(pickle.dumps(cuts.data.corpus))
    program = (
        "import pickle; from asrdata.data import clips, ledger, reading;"
        "corpus = pickle.load(open('corpus', 'rb'));"
        "(one,) = reading.read_utterances(corpus, ledger.Ledger(skip_bad=False));"
        "print(clips.inspect_audio(one).sample_rate)"
    )
    assert python("-c", program).stdout.strip() == "16000"


@pytest.mark.parametrize(
    "text, shown",
    [
        ("https://a:b@host:80/c d.wav?s=e/f&g=h: no", "https://***@host:80/c d.wav?***: no"),
        ("s3://KEY:a/b+c@bucket/d, and", "s3://***@bucket/d, and"),
        ("['https://token@host/a?b']", "['https://***@host/a?***']"),
        (f"Cannot open {Path('s3://KEY:a@bucket')}", "Cannot open s3://***@bucket"),
        ("http://host:8080/a@b", None),
        ("hf://datasets/a/b@main/c", None),
        ("s3://bucket/a?.wav", None),
    ],
)
def test_only_credentials_are_redacted(text, shown):
    assert redact_urls(text) == (shown or text)
