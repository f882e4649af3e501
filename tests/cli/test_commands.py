import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.helpers import ROOT, durations, python, row, write_audio, write_lengths, write_rows


@pytest.fixture(autouse=True)
def manifest(in_empty_folder):
    write_lengths("m.json", durations(300))


@pytest.mark.parametrize(
    "arguments",
    [
        ["--help"],
        ["padding", "m.json"],
        ["pessimistic", "m.json", "-o", "w"],
        ["check", "m.json", "--no-audio"],
        ["convert", "m.json", "-o", "c.jsonl", "--trust-manifest"],
    ],
)
def test_light_commands_import_neither_torch_nor_lhotse_nor_pandas(arguments):
    ran = python("-X", "importtime", "-m", "asrdata", *arguments)
    imported = set(re.findall(r"\| +(\w+)$", ran.stderr, re.MULTILINE))
    assert (ran.returncode, "click" in imported) == (0, True)
    assert not imported & {"torch", "lhotse", "pandas", "matplotlib"}


def test_json_has_the_keys_of_the_contract(cli):
    padding = cli("padding", "m.json", "--json", "--batch-duration", 90, "--no-shuffle").json
    assert {"schema_version", "utterances", "hours", "steps"} <= padding.keys()
    assert 0 < padding["padding"]["audio"] < padding["padding"]["tokens"] < 1
    assert padding["settings"]["sampler"]["shuffle"] is False
    batches = cli("pessimistic", "m.json", "--json").json["batches"]
    assert len(batches) == 11
    assert all({"value", "epoch", "step", "rank", "ids"} <= b.keys() for b in batches.values())
    ran = cli("check", "m.json", "--json")
    assert (ran.code, ran.json["rows"], ran.json["usable"]) == (1, 300, 0)
    assert list(ran.json["problems"][0]) == ["kind", "severity", "source", "line", "message"]


def test_defaults_and_list_options(cli):
    def sampler(*options):
        return cli("padding", "m.json", "--json", *options).json["settings"]["sampler"]

    defaults = {
        "kind": "bucketing",
        "batch_duration": 600,
        "num_buckets": 30,
        "shuffle": True,
        "seed": 0,
    }
    assert defaults.items() <= sampler().items()
    assert sampler("--batch-size", 8)["kind"] == "fixed"
    assert sampler("--batch-size", 8, "--batch-duration", 50)["kind"] == "bucketing"
    assert sampler("--bins", "5,10")["bins"] == sampler("--bins", "[5, 10]")["bins"] == [5, 10]
    assert sampler("--bins", "[[40,900]]", "--bucket-batch-sizes", "4")["bins"] == [[40, 900]]


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["padding", "gone.json"], 2, "Cannot open gone.json"),
        (["padding", "."], 2, "is a folder"),
        (["padding", "a.wav"], 2, "not a manifest"),
        (["padding"], 2, "There is no data"),
        (["padding", "m.json", "--epochs", "0"], 2, "epochs must be"),
        (["padding", "m.json", "--wrong"], 2, "No such option"),
        (["padding", "m.json", "--max-padding", "5"], 2, "give 0.05"),
        (["stats", "m.json", "--set", "feature=80"], 2, "Did you mean 'features'"),
        (["convert", "m.json", "-o", "m.json"], 2, "is an input"),
        (["padding", "bad.json"], 1, "bad.json:2: not valid JSON"),
        (["padding", "empty.json"], 1, "no rows in empty.json"),
        (["convert", "m.json", "-o", "c.jsonl"], 1, "m.json:1: cannot open"),
    ],
)
def test_errors_have_a_message_an_exit_code_and_no_traceback(cli, arguments, code, message):
    write_audio("a.wav")
    write_rows("bad.json", [row(), "{"])
    Path("empty.json").touch()
    ran = cli(*arguments)
    assert (ran.code, ran.out) == (code, "")
    assert message in ran.err
    assert "Traceback" not in ran.err
    assert message in cli(*arguments, "--json").json["error"]
    assert "Traceback" in cli(*arguments, "--debug").err


def test_warnings_go_to_stderr_and_limits_set_the_exit_code(cli):
    write_rows("bad.json", [row(), "{"])
    ran = cli("padding", "bad.json", "--skip-bad", "--json")
    assert (ran.code, ran.json["utterances"], "bad.json:2" in ran.err) == (0, 1, True)
    assert cli("padding", "bad.json", "--skip-bad", "--quiet").err == ""
    assert [cli("padding", "m.json", "--max-padding", limit).code for limit in (0.01, 0.9)] == [
        1,
        0,
    ]


def test_a_terminated_command_leaves_no_partial_file():
    write_audio("a.wav", 60.0)
    write_rows("long.json", [row(duration=59.0, offset=1)] * 5000)
    command = [sys.executable, "-m", "asrdata", "convert", "long.json", "-o", "out", "--to", "shar"]
    with subprocess.Popen(
        command, env={**os.environ, "PYTHONPATH": str(ROOT)}, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None and len(list(Path("out").glob(".*"))) < 2:
            time.sleep(0.02)
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, Path("out").exists()) == (130, False)


def test_the_demo_says_that_it_is_synthetic_and_shows_every_step(cli, warm_steps):
    ran = cli("demo", "-o", "demo")
    assert ran.code == 0
    assert "synthetic" in ran.out.splitlines()[0]
    for step in (
        "prepare",
        "convert",
        "check",
        "padding",
        "pessimistic",
        "tune",
        "oom",
        "stats",
        "report",
    ):
        assert f"== asrdata {step}" in ran.out


def test_the_make_targets_of_a_recipe(demo_folder, tmp_path):
    out = tmp_path / "it's a $folder"

    def make(*arguments):
        # --old-file: the tests already run in an installed environment.
        variables = [f"BIN={Path(sys.executable).parent}", f"OUT={out}", "ARGS="]
        command = ["make", "-C", ROOT, "--old-file=install", *arguments, *variables]
        return subprocess.run(
            command, capture_output=True, text=True, env={**os.environ, "MAKEFLAGS": ""}
        )

    assert "run make prepare-librispeech first" in make("report-librispeech").stderr
    ran = make(
        "prepare-librispeech",
        "report-librispeech",
        "stats-librispeech",
        f"CORPUS={demo_folder}/synthetic-corpus",
    )
    assert ran.returncode == 0, ran.stderr
    for text in "of the audio is padding", "the largest is", "Ready to train", "80 mel bins":
        assert text in ran.stdout
    assert "padded_lattice" in (out / "report.html").read_text()
    assert (out / "stats/mean.npy").exists()


@pytest.mark.parametrize("recipe", ["librispeech", "an4", "aishell", "folder"])
def test_every_recipes_config_is_understood(cli, recipe):
    ran = cli("padding", "m.json", "--config", ROOT / f"recipes/{recipe}/config.yaml", "--json")
    assert ran.code == 0
    assert not [warning for warning in ran.json["warnings"] if "max_duration" not in warning]
