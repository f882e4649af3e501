"""We replace only what we wrote, and one run at a time."""

import errno
import fcntl
import functools
import os
import stat
import subprocess
import tarfile
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import yaml
from lhotse import CutSet

import asrdata
from asrdata.errors import AsrDataWarning, UsageError
from asrdata.kaldi import RandomAccessReader, SequentialReader, Writer
from tests.helpers import (
    read_rows,
    row,
    snapshot,
    start,
    wait_until,
    write_audio,
    write_rows,
    write_tables,
    write_tar,
)

FOLDER_COMMANDS = {
    "tarred": "convert m.json --to tarred",
    "shar": "convert m.json --to shar",
    "kaldi": "convert m.json --to kaldi --sample-rate 8000",
    "npy": "features m.json",
    "ark": "features m.json --format ark",
    "lhotse": "features m.json --format lhotse",
    "stats": "stats m.json",
    "pessimistic": "pessimistic m.json",
    "tune": "tune m.json --num-buckets 2",
    "prepare": "prepare folder train",
}
FILE_COMMANDS = [
    "convert m.json -o",
    "convert m.json --to nemo --trust-manifest -o",
    "check m.json --fix",
    "check m.json --no-audio --csv",
    "padding m.json --csv",
    "pessimistic m.json --csv",
    "report m.json --no-audio -o",
]
PROFILE = {"format_version": 1, "tokenizer": "chars"}
PROFILE["buckets"] = [{"seconds": 9, "tokens": 99, "batch_size": 4}]


@pytest.fixture(autouse=True)
def corpus(in_empty_folder):
    write_audio("train/a.wav", 0.2)
    write_audio("train/b.wav", 0.3, seed=1)
    write_rows("m.json", [row("train/a.wav", 0.2), row("train/b.wav", 0.3)])


@pytest.fixture
def refused(cli):
    """Runs a command that must be refused and leave everything as it was. Returns the message."""

    def run(command):
        before = snapshot("."), sorted(Path().rglob("*"))
        ran = cli(*command.split())
        assert ran.code == 2, ran.err
        assert (snapshot("."), sorted(Path().rglob("*"))) == before
        return " ".join(ran.err.split())

    return run


def write_yaml(path, content):
    Path(path).write_text(yaml.safe_dump(content))


@pytest.mark.parametrize("command", FILE_COMMANDS)
def test_a_rows_audio_is_never_replaced(refused, command):
    Path("soft").symlink_to("train/b.wav")
    os.link("train/b.wav", "hard")
    for name in "train/b.wav", "soft", "hard":
        assert "is an input" in refused(f"{command} {name}")


CUT = {"id": "c", "start": 0, "duration": 0.2, "channel": 0, "type": "MonoCut"}
ROWS_THAT_NAME_A_FILE = {
    "through a link": row("link.wav"),
    "a bad row": row("x.dat", duration=-1),
    "a filtered row": row("x.dat", duration=99.0),
    "a skipped row": row("x.dat", _skipme=True),
    "a second channel": {"audio_filepath": ["train/a.wav", "x.dat"], "duration": 0.2},
    "a command": row("pipe:cat x.dat|cat"),
    "an archive": row("x.dat:12"),
    "a text file": {"audio_filepath": "train/a.wav", "duration": 0.2, "text_filepath": "x.dat"},
    "stored features": row("train/a.wav", feature_file="x.dat"),
    "a cut's audio": {**CUT, "recording": {"sources": [{"type": "file", "source": "x.dat"}]}},
    "a cut's features": {
        **CUT,
        "features": {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "x.dat"},
    },
}


@pytest.mark.parametrize("case", ROWS_THAT_NAME_A_FILE)
def test_no_file_that_a_row_names_is_replaced(refused, case):
    Path("x.dat").write_text("precious")
    Path("link.wav").symlink_to("x.dat")
    write_rows("m.json", [row("train/a.wav", 0.2), ROWS_THAT_NAME_A_FILE[case]])
    assert "is an input" in refused("padding m.json --skip-bad --max-duration 9 --csv x.dat")


def test_no_file_that_a_data_directory_names_is_replaced(refused):
    write_tables("dir", wav=["a train/a.wav", "unused cat train/b.wav |"], segments=["u a 0 0.1"])
    for name in "train/a.wav", "train/b.wav":
        assert "is an input" in refused(f"padding dir --skip-bad --csv {name}")


def test_rows_are_not_searched_for_an_output_that_cannot_be_their_audio(cli, monkeypatch):
    looked_at, real_stat = [], os.stat
    monkeypatch.setattr(
        os, "stat", lambda path, **rest: looked_at.append(str(path)) or real_stat(path, **rest)
    )
    for command in ["padding m.json --csv b.csv", "convert m.json --trust-manifest -o c.gz"] * 2:
        write_rows("m.json", [row("/nowhere/a.wav")])
        assert cli(*command.split()).code == 0
    assert any(path.endswith("b.csv") for path in looked_at)
    assert "/nowhere/a.wav" not in looked_at


@pytest.mark.parametrize(
    "command",
    [
        "convert outer.yaml --to nemo -o outer.yaml",
        "convert outer.yaml --to nemo -o inner.yaml",
        "padding --config run.yaml --csv run.yaml",
        "padding --config run.yaml --csv inner.yaml",
        "padding --config run.yaml --csv dev.json",
        "padding m.json --config run.yaml --csv noise.json",
        "padding m.json --config run.yaml --csv noise.wav",
        "padding m.json --config run.yaml --csv tokens/vocab.txt",
        "padding m.json --memory-profile profile.json --csv profile.json",
        "pessimistic m.json --memory-profile profile.json --csv profile.json",
        "report m.json --memory-profile profile.json -o profile.json",
        "check m.json --against outer.yaml --csv inner.yaml",
        "check m.json --against noise.json --fix noise.wav",
        "padding m.json --tarred audio.tar --tar-index audio.index --csv audio.index",
        "oom m.json --step step.py:make --search --memory-profile profile.json -o profile.json",
    ],
)
def test_nothing_that_an_input_names_is_replaced(refused, command):
    write_yaml("inner.yaml", [{"type": "nemo", "manifest_filepath": "m.json"}])
    write_yaml("outer.yaml", [{"type": "group", "input_cfg": "inner.yaml"}])
    write_audio("noise.wav")
    write_rows("noise.json", [row("noise.wav")])
    write_rows("dev.json", [row()])
    write_rows("tokens/vocab.txt", ["a"])
    write_rows("profile.json", [PROFILE])
    write_tar("audio.tar", {"a.wav": b""})
    write_rows("audio.index", ["v1.2 1"])
    train_ds = {"input_cfg": "outer.yaml", "use_lhotse": True, "batch_duration": 9}
    train_ds["augmentor"] = {"noise": {"manifest_path": "${noise}"}}
    model = {"train_ds": train_ds, "validation_ds": {"manifest_filepath": "dev.json"}}
    model |= {"tokenizer": {"dir": "tokens"}, "only_for_nemo": "${multiply:2,3}"}
    write_yaml("run.yaml", {"noise": "noise.json", "model": model})
    assert "is an input" in refused(command)


@pytest.mark.parametrize("step", ["steps/mine.py:make", "steps.mine:make"])
def test_the_file_of_a_step_is_never_replaced(refused, step):
    write_rows("steps/__init__.py", [])
    write_rows("steps/mine.py", ["def make(device): raise SystemExit"])
    Path("link.json").symlink_to("steps/mine.py")
    assert "is an input" in refused(f"oom m.json --step {step} --search -o link.json")


def test_a_config_that_refers_to_itself_still_protects_its_files(refused):
    write_rows("noise.json", [row()])
    sections = {"a": "${model}", "b": "${model}", "train_ds": {"noise_path": "noise.json"}}
    write_yaml("run.yaml", {"model": sections})
    assert "is an input" in refused("convert m.json --config run.yaml -o noise.json")


def test_the_manifest_of_a_config_can_be_made_again_from_another_source(cli):
    write_yaml("run.yaml", {"train_ds": {"manifest_filepath": "fixed.json"}})
    for _ in range(2):
        assert cli("check", "m.json", "--config", "run.yaml", "--fix", "fixed.json").code == 0


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("kaldi", name) for name in ("text", "segments", "utt2spk", "wav.ark")),
        *(("tarred", name) for name in ("audio_0.tar", "tarred_audio_manifest.json")),
        *(("shar", name) for name in ("recording.000000.tar", "cuts.000007.jsonl.gz")),
        *(("npy", name) for name in ("manifest.json", "features.json", "b.npy")),
        *(("ark", name) for name in ("feats.scp", "feats.ark")),
        ("lhotse", "cuts.jsonl.gz"),
        *(("stats", name) for name in ("mean.npy", "stats.json")),
        *(("tune", name) for name in ("sampler.py", "train_ds.yaml")),
        ("pessimistic", "single_longest_cut.json"),
        *(("prepare", name) for name in ("train.json", "cuts_train.jsonl.gz")),
    ],
)
def test_a_users_file_is_kept_in_a_folder_of_theirs_and_in_one_of_ours(cli, refused, kind, name):
    command = FOLDER_COMMANDS[kind]
    assert cli(*command.split(), "-o", "ours").code == 0
    for folder in "theirs", "ours":
        write_rows(f"{folder}/{name}", [row("/mine.wav")])
    assert name in refused(f"{command} -o theirs")
    refused(f"{command} -o ours")


def test_what_other_tools_wrote_is_kept(refused):
    Path("shar").mkdir()
    asrdata.read_cuts("m.json").to_shar("shar", {"recording": "wav"})
    assert "did not write" in refused("convert m.json --to shar -o shar")
    write_tables("dir", wav=["u /u.wav"], text=["u hi"], utt2spk=["u s"], spk2utt=["s u"])
    assert "only its own files" in refused("convert m.json --to kaldi -o dir")
    Path("stats").mkdir()
    np.save("stats/mean.npy", np.zeros(64, np.float32))
    assert "only its own files" in refused("stats m.json -o stats")
    write_rows("fixed.rejected.jsonl", [row()])
    assert "only its own files" in refused("check m.json --fix fixed.json")
    write_rows("oom/profile.json", [PROFILE])
    assert "only its own files" in refused("oom m.json --step s.py:make --search -o oom")


@pytest.mark.parametrize(("kind", "name"), [("kaldi", "text"), ("tune", "sampler.py")])
def test_a_file_of_ours_that_was_edited_later_is_kept(cli, refused, kind, name):
    assert cli(*FOLDER_COMMANDS[kind].split(), "-o", "out").code == 0
    an_hour_later = os.stat(f"out/{name}").st_mtime + 3600
    os.utime(f"out/{name}", (an_hour_later, an_hour_later))
    assert name in refused(f"{FOLDER_COMMANDS[kind]} -o out")


def test_only_our_own_earlier_shards_are_removed():
    asrdata.convert("m.json", output="out", to="tarred", shards=2)
    write_tar("out/audio_2023.tar", {"mine.wav": b"mine"})
    Path("out/audio_5.tar").symlink_to("audio_2023.tar")
    write_rows("out/sharded_manifests/manifest_2023.json", [row("mine.wav", shard_id=2023)])
    asrdata.convert("m.json", output="out", to="tarred", shards=1)
    tars = sorted(path.name for path in Path("out").glob("*.tar"))
    assert tars == ["audio_0.tar", "audio_2023.tar", "audio_5.tar"]
    assert sorted(os.listdir("out/sharded_manifests")) == ["manifest_0.json", "manifest_2023.json"]


@pytest.mark.parametrize(("kind", "name"), [("tarred", "audio_0.tar"), ("npy", "a.npy")])
def test_nothing_is_written_through_a_link_in_an_output_folder(cli, refused, kind, name):
    assert cli(*FOLDER_COMMANDS[kind].split(), "-o", "out").code == 0
    os.rename(f"out/{name}", "archived")
    Path("out", name).symlink_to("../archived")
    assert "is a link" in refused(f"{FOLDER_COMMANDS[kind]} -o out")


@pytest.mark.parametrize("kind", FOLDER_COMMANDS)
def test_a_folder_of_the_first_release_is_written_again_and_keeps_its_modes(cli, kind):
    # asrdata 0.1.0 wrote these with FOLDER_COMMANDS, from other audio under the same names.
    with tarfile.open(Path(__file__).with_name("folders_v1.tar.gz")) as tar:
        tar.extractall(members=[m for m in tar if m.name.startswith(f"{kind}/")], filter="data")
    before = snapshot(kind)
    assert len(before) >= 2
    for name in before:
        os.chmod(name, 0o600)
    assert cli(*FOLDER_COMMANDS[kind].split(), "-o", kind).code == 0
    after = snapshot(kind)
    assert after != before
    assert after.keys() - {"tune/nemo.yaml", "tune/overrides.sh"} == before.keys()
    assert {stat.S_IMODE(os.stat(name).st_mode) for name in before} == {0o600}


def test_features_of_any_format_and_size_may_follow_each_other():
    for format, bins in ("npy", 8), ("ark", 4), ("lhotse", 6), ("ark", 4), ("npy", 5):
        asrdata.features("m.json", output="out", format=format, featurizer={"features": bins})
    assert np.load("out/a.npy").shape[1] == 5


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_a_named_file_is_replaced_and_keeps_its_mode(mode):
    write_rows("mine.jsonl", ["my notes"])
    os.chmod("mine.jsonl", mode)
    asrdata.convert("m.json", output="mine.jsonl")
    assert len(read_rows("mine.jsonl")) == 2
    assert stat.S_IMODE(os.stat("mine.jsonl").st_mode) == mode


class PausedPool(ThreadPoolExecutor):
    """Holds a command at its first piece of work on audio."""

    def __init__(self):
        super().__init__(1)
        self.reached, self.go_on = threading.Event(), threading.Event()

    def submit(self, *task):
        self.reached.set()
        assert self.go_on.wait(60)
        return super().submit(*task)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        *(({"to": to}, f"convert m.json --to {to} -o out") for to in ("cuts", "shar", "kaldi")),
        *(({"to": "tarred"}, f"{command} -o out") for command in FOLDER_COMMANDS.values()),
        *(({"to": "nemo"}, f"{command} out") for command in FILE_COMMANDS),
    ],
)
def test_a_second_thread_is_kept_out(refused, first, second):
    with PausedPool() as pool, ThreadPoolExecutor(1) as thread:
        running = thread.submit(asrdata.convert, "m.json", output="out", executor=pool, **first)
        try:
            assert pool.reached.wait(60)
            assert "Another run is writing out" in refused(second)
        finally:
            pool.go_on.set()
    assert running.result().rows.utterances == 2
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize(
    ("command", "settings"), [("convert", {"to": "kaldi"}), ("features", {"format": "ark"})]
)
def test_a_file_that_appears_during_a_run_is_kept(command, settings):
    run = functools.partial(getattr(asrdata, command), "m.json", output="out", **settings)
    name = "out/text" if command == "convert" else "out/feats.scp"
    with PausedPool() as pool, ThreadPoolExecutor(1) as thread:
        running = thread.submit(run, executor=pool)
        assert pool.reached.wait(60)
        write_rows(name, ["mine"])
        pool.go_on.set()
    assert isinstance(running.exception(), UsageError)
    with pytest.raises(UsageError, match="only its own files"):
        run()
    assert snapshot("out") == {name: b"mine\n"}


# Its worker is a fork, which outlives it when it is killed.
RUN_WITH_A_FORK = """
import concurrent.futures, os, pathlib, sys
import asrdata

class Forking(concurrent.futures.Executor):
    def submit(self, task):
        if os.fork():
            pathlib.Path("forked").touch()
        sys.stdin.read()
        os._exit(0)

asrdata.convert("m.json", output="out", to="shar", executor=Forking())
"""


def test_a_second_process_is_kept_out_until_the_first_is_killed(cli):
    command = "convert", "m.json", "--to", "shar", "-o", "out"
    with start("-c", RUN_WITH_A_FORK, stdin=subprocess.PIPE) as process:
        try:
            wait_until(Path("forked").exists)
            assert "Another run is writing out" in cli(*command).err
        finally:
            process.kill()
        process.wait()
        assert cli(*command).code == 0
    assert sorted(os.listdir("out")) == ["cuts.000000.jsonl.gz", "recording.000000.tar"]
    assert len(list(CutSet.from_shar(in_dir="out"))) == 2


def test_what_a_run_on_another_machine_left_is_removed():
    write_rows("out/.recording.000000.tar.00000000-1-0123abcd.partial", ["half"])
    asrdata.convert("m.json", output="out", to="shar")
    assert not list(Path("out").glob(".*"))


@pytest.mark.filterwarnings("ignore:flock not supported")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_is_written_all_the_same(monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    asrdata.convert("m.json", output="out", to="shar")
    assert sorted(os.listdir("out")) == ["cuts.000000.jsonl.gz", "recording.000000.tar"]


def test_two_kaldi_writers_share_a_folder_but_not_a_file():
    with Writer("ark:1.ark"), Writer("ark:2.ark"):
        with pytest.raises(UsageError, match="Another run"), Writer("ark:1.ark"):
            pass
        assert not Path("1.ark").exists()
    assert sorted(os.listdir()) == ["1.ark", "2.ark", "m.json", "train"]


def test_an_scp_cannot_point_into_a_folder_with_a_line_break_in_its_name():
    with pytest.raises(UsageError, match="line break"):
        asrdata.convert("m.json", output="a\nb", to="kaldi", sample_rate=8000)
    with pytest.raises(UsageError, match="line break"):
        asrdata.features("m.json", output="a\nb", format="ark")
    with pytest.raises(UsageError, match="line break"):
        Writer("ark,scp:a\nb/x.ark,x.scp")
    assert not Path("a\nb").exists()
    asrdata.convert("m.json", output="a\nb", to="kaldi")  # This needs no archive.
    assert asrdata.check("a\nb").usable == 2


@pytest.mark.parametrize("form", ["nemo", "cuts", "tarred", "shar", "kaldi", "file_root"])
def test_a_change_of_folder_does_not_change_what_is_read(monkeypatch, form):
    reading = {}
    if form == "file_root":
        write_rows("set", [row("a.wav", 0.2), row("b.wav", 0.3)])
        reading = {"file_root": "train"}
    else:
        asrdata.convert("m.json", output="set", to=form)
    cuts = asrdata.read_cuts("set", **reading)
    sampler = asrdata.PlannedSampler("set", batch_duration=9, num_buckets=1, **reading)
    expected = {cut.id: cut.load_audio().tolist() for cut in cuts}
    write_audio("other/train/a.wav", 0.2, seed=7)
    write_rows("other/set", [row("train/a.wav", 0.2)])
    monkeypatch.chdir("other")
    assert len(expected) == len(cuts) == 2
    for source in cuts, next(iter(sampler)):
        assert {cut.id: cut.load_audio().tolist() for cut in source} == expected


def test_after_a_change_of_folder_a_bad_row_is_still_named_as_the_user_did(monkeypatch):
    cuts = asrdata.read_cuts(write_rows("bad.json", ["{"]))
    monkeypatch.chdir("train")
    with pytest.raises(asrdata.AsrDataError, match=r"(^|\s)bad\.json:1"):
        list(cuts)


def test_a_loader_goes_on_after_a_change_of_folder(monkeypatch):
    noise = {"noise": {"manifest_path": "m.json"}}
    config = {"manifest_filepath": "m.json", "batch_size": 2, "augmentor": noise}
    loader = asrdata.make_dataloader(config)
    monkeypatch.chdir("train")
    assert [sorted(batch.ids) for batch in loader] == [["a", "b"]]


@pytest.mark.parametrize("table", ["ark:x.ark", "scp:x.scp"])
def test_kaldi_readers_go_on_after_a_change_of_folder(monkeypatch, table):
    with Writer("ark,scp:x.ark,x.scp") as writer:
        writer["u"] = np.ones(2, np.float32)
    with RandomAccessReader(table) as by_key, SequentialReader(table) as in_order:
        monkeypatch.chdir("train")
        assert by_key["u"].tolist() == [1, 1]
        assert dict(in_order)["u"].tolist() == [1, 1]


@pytest.mark.parametrize(
    "name",
    ["report.html", "converted.jsonl.gz", "synthetic-corpus/train-synthetic/102/1/102-1-0000.flac"],
)
def test_the_demo_keeps_a_users_file(refused, name):
    write_rows(f"out/{name}", ["mine"])
    assert name in refused("demo -o out")


def test_read_cuts_warns_that_it_does_not_apply_weights():
    entry = {"type": "nemo", "manifest_filepath": "m.json"}
    write_yaml("blend.yaml", [{**entry, "weight": 9}, {**entry, "weight": 1}])
    with pytest.warns(AsrDataWarning, match="does not apply the weights"):
        assert len(asrdata.read_cuts("blend.yaml")) == 4
    write_yaml("one.yaml", [{**entry, "weight": 9}])
    with warnings.catch_warnings():
        warnings.simplefilter("error", AsrDataWarning)
        assert len(asrdata.read_cuts(["one.yaml", "m.json"])) == 4
