"""docs/json.md has every key that a command prints, with its type, and no other."""

import json
from pathlib import Path

import pytest
import torch

import asrdata
from asrdata.cli.commands import commands
from tests.estimate.steps import needs_estimates
from tests.helpers import read_rows, row, write_audio, write_rows
from tests.manual.inputs import write_common_inputs
from tests.manual.json_tables import JsonTables

# Between them, these give every key a value that is neither null nor empty.
COMMAND_LINES = """
    prepare folder recordings -o prepared --transcripts metadata.csv
    convert dev.json -o tarred --to tarred --shards 2
    check tarred --against dev.json --labels abc --subsampling 4
    check messy.json --fix fixed.json --no-audio
    check --config run.yaml --no-audio --min-duration 2 --max-duration 9
    describe messy.json --against unseen.json --max-duration 30
    padding --config run.yaml --min-duration 2 --max-duration 9 --max-tokens 99 --max-padding 0.5
    padding train.json --batch-size 7 --world-size 4 --drop-last
    padding blend.yaml --batch-duration 40 --num-buckets 4 --steps 5
    pessimistic train.json --batch-duration 40 --num-buckets 4 -o worst
    tune messy.json --skip-bad --batch-duration 60 -o tuned
    tune blend.yaml --batch-duration 40 --token-buckets 2 --tokenizer chars --temperature 0.5
    report messy.json --batch-duration 40 --num-buckets 4 --oom oom.json -o messy.html
    report dev.json --batch-duration 20 --num-buckets 2 --stats -o dev.html
    stats dev.json --by speaker --sample 8 -o stats
    features dev.json -o stored
    compare dev.json --a nemo --b nemo-2.4
    icefall-librispeech corpora/LibriSpeech -o icefall --parts dev-clean
    cache
"""
ONLY_ON_A_GPU = [("tried-batch", "reserved_bytes")]
ONLY_WITH_NEMO = [("oom", "probing.model")]


def make_step(device):
    """Make a step that takes about 400 kB for each second of audio."""
    layer = torch.nn.Linear(64, 500, device=device)
    optimizer = torch.optim.SGD(layer.parameters(), lr=0.0)

    def step(batch):
        loss = layer(batch.features).square().mean()
        loss.backward()
        optimizer.step()
        return loss

    return step


def write_inputs():
    write_common_inputs()
    write_audio("recordings/no-text.wav")
    with open("metadata.csv", "a") as table:
        print("no-audio.wav,some words", file=table)
    write_rows("messy.json", [*read_rows("train.json"), "{", row("audio/train-000.wav", 55.0)])
    write_rows("unseen.json", [row(text="café")])
    entry = "- {{type: nemo, manifest_filepath: {}, weight: 1}}"
    write_rows("blend.yaml", map(entry.format, ["train.json", "dev.json"]))


def run_oom_checks():
    """Check a run that does not fit, and estimate and search for a GPU."""
    run = {"step": make_step, "sampler": {"batch_duration": 60, "num_buckets": 2}, "frontier": 0}
    tight = {"device": "cpu", "synthetic": True, "memory_limit": "20MB", "skip_bad": True}
    estimate = {"device": "cuda", "dry_run": True, "memory_limit": "2GiB", "autocast": True}
    return [
        asrdata.oom("messy.json", **run, **tight, output="too-large"),
        asrdata.oom("dev.json", **run, **estimate),
        asrdata.oom("dev.json", **run, **estimate, featurizer={"pad_audio": 30}),
        asrdata.oom("dev.json", **run, **estimate, search=True),
    ]


@needs_estimates
@pytest.mark.skipif(torch.cuda.is_available(), reason="a function would be given the real GPU")
def test_the_tables_of_keys_agree_with_what_the_commands_print(cli):
    write_inputs()
    results = [("oom", result.to_dict()) for result in run_oom_checks()]
    Path("oom.json").write_text(json.dumps(results[0][1]))
    for arguments in map(str.split, COMMAND_LINES.strip().splitlines()):
        results.append((arguments[0], cli(*arguments, "--json").json))

    tables = JsonTables()
    assert set(tables.commands) == {"demo", *dict(results)} == set(commands.commands)
    for name, result in results:
        assert "error" not in result
        tables.check_object(json.loads(json.dumps(result)), name)
    tables.check_object(cli("padding", "messy.json", "--json").json, "failure")
    assert len(tables.seen) > 350
    unseen = [key for key in tables.list_unseen_keys() if key[0] != "demo"]
    assert unseen == [*ONLY_WITH_NEMO, *ONLY_ON_A_GPU]


def test_the_table_of_the_demo_agrees_with_its_result(demo):
    tables = JsonTables()
    tables.check_object(json.loads(json.dumps(demo.to_dict())), "demo")
    assert "demo" not in dict(tables.list_unseen_keys())


@pytest.mark.parametrize(
    "change",
    [{"new_key": 1}, {"line": "7"}, {"line": 7.5}, {"line": True}, {"line": None}, {"id": ...}],
)
def test_a_new_or_missing_key_and_a_wrong_type_are_noticed(change):
    right = {"id": "a", "source": "train.json", "line": 7}
    JsonTables().check_object(right, "row")
    wrong = {key: value for key, value in (right | change).items() if value is not ...}
    with pytest.raises(AssertionError):
        JsonTables().check_object(wrong, "row")
