"""Record the surface of a release, and samples of what it stores, by running its own code.

    git worktree add ../release 8d162db
    python -m tests.release.make_samples ../release

This replaces tests/release/samples. Run it only to add samples: a test that fails
on the existing ones has found a break that users would meet.
"""

import argparse
import contextlib
import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import Executor, Future
from pathlib import Path
from unittest import mock

import torch

import asrdata
from tests.release import corpus, stored, surface
from tests.release.corpus import SAMPLES, run_command
from tests.release.moving import (
    DIGESTED,
    PLACEHOLDER,
    move_paths,
    move_unfinished_run,
    read_content,
)


class InterruptedAfterOneShard(Executor):
    """Does the first shard of work, and answers every other as if Ctrl-C had been pressed."""

    def __init__(self):
        self.has_worked = False

    def submit(self, function, /, *arguments):
        future = Future()
        if self.has_worked:
            future.set_exception(KeyboardInterrupt())
        else:
            future.set_result(function(*arguments))
        self.has_worked = True
        return future


def write_json_entries(name, entries):
    """Write an object with one line for each entry."""
    lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (SAMPLES / name).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


def record_surface():
    names = surface.list_public_names()
    arguments = {name: surface.describe_arguments(surface.find_public(name)) for name in names}
    write_json_entries("arguments.json", arguments)
    options = {command: surface.describe_options(command) for command in surface.COMMANDS}
    write_json_entries("options.json", options)
    write_json_entries("presets.json", surface.describe_presets())

    printed = {}
    for name, line in surface.JSON_CALLS.items():
        ran = run_command(f"{line} --json")
        printed[name] = {"code": ran.code, "keys": surface.summarize_json_keys(ran.json)}
    search = surface.search_batch_sizes().to_dict()
    printed["oom --search"] = {"keys": surface.summarize_json_keys(search)}
    write_json_entries("json_keys.json", printed)


def record_run(ranks, states):
    """Record the saved epoch and the next for each rank, as an unbroken run gives them."""
    epochs = []
    for batches in ranks:
        epochs.append([])
        for epoch in stored.SAVED_EPOCH, stored.SAVED_EPOCH + 1:
            batches.set_epoch(epoch)
            epochs[-1].append(stored.read_pass(batches))
    return {"states": states, "batches_by_rank_and_epoch": epochs}


def save_states(batches):
    """Go through the saved epoch, and take a state in its middle and at its end."""
    states = {}
    batches.set_epoch(stored.SAVED_EPOCH)
    for steps_done, _ in enumerate(batches, 1):
        if steps_done == stored.MIDDLE_STEP:
            states["middle"] = batches.state_dict()
    states["end"] = batches.state_dict()
    assert states["middle"]["step"] < states["end"]["step"]
    return states


def record_states():
    surface.search_batch_sizes(output="profile.json")
    shutil.copy("profile.json", SAMPLES)
    for file, names, make_ranks in (
        ("sampler_states.json", stored.SAMPLERS, stored.make_samplers),
        ("loader_states.json", stored.LOADERS, stored.make_loaders),
    ):
        runs = {n: record_run(make_ranks(n), save_states(make_ranks(n)[0])) for n in names}
        write_json_entries(file, runs)


def record_outputs():
    corpus.write_training_corpus()
    corpus.write_tiny_corpus()
    folder = SAMPLES / "outputs"
    folder.mkdir()
    for name, line in stored.OUTPUTS.items():
        ran = run_command(line)
        assert ran.code == 0, ran.err
        copy = shutil.copytree if Path(name).is_dir() else shutil.copy
        copy(name, folder / name)
    (folder / "stats-b/stats.svg").unlink()  # It is large, and the other folder has one.
    move_paths(folder, {os.getcwd(): PLACEHOLDER})
    merged = asrdata.stats(["stats-a", "stats-b"], merge=True)
    write_json_entries("merged_stats.json", merged.to_dict())


def record_unfinished_runs():
    corpus.write_long_corpus()
    for name in stored.UNFINISHED_RUNS:
        with (
            mock.patch("hashlib.blake2b", wraps=hashlib.blake2b) as blake2b,
            contextlib.suppress(KeyboardInterrupt),
        ):
            stored.run_long_job(name, "out", executor=InterruptedAfterOneShard())
        folder = SAMPLES / "unfinished" / name
        folder.mkdir(parents=True)
        shutil.move("out", folder)
        calls = [call for call in blake2b.call_args_list if call.kwargs == {"digest_size": 16}]
        (folder / DIGESTED).write_bytes(b"".join(call.args[0] + b"\n" for call in calls))
        move_unfinished_run(folder, os.getcwd(), PLACEHOLDER)


def record_featurizer():
    torch.manual_seed(0)
    model = stored.make_model()
    featurizer = model["featurizer"]
    (SAMPLES / "featurizer.pickle").write_bytes(pickle.dumps(featurizer, protocol=2))
    torch.save(model, SAMPLES / "model.pt")
    torch.save(model.state_dict(), SAMPLES / "model_state.pt")
    features, _ = featurizer(stored.make_audio())
    expected = {
        "lhotse_config": featurizer.to_dict(),
        "features": features.tolist(),
        "model_output": model["head"](features).tolist(),
    }
    write_json_entries("featurizer.json", expected)


def require_no_machine_paths(folders):
    for path in SAMPLES.rglob("*"):
        if path.is_file():
            content = read_content(path)
            for folder in folders:
                assert os.fsencode(folder) not in content, f"{path} names {folder}"


def record_samples(checkout):
    warnings.simplefilter("ignore", asrdata.AsrDataWarning)
    shutil.rmtree(SAMPLES, ignore_errors=True)
    SAMPLES.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(tempfile.mkdtemp(dir=scratch))
        surface.write_command_inputs()
        record_surface()
        record_states()
        os.chdir(tempfile.mkdtemp(dir=scratch))
        record_outputs()
        record_unfinished_runs()
        record_featurizer()
        os.chdir(checkout)
    require_no_machine_paths([scratch, checkout, SAMPLES])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path, help="a checkout of the release")
    checkout = parser.parse_args().checkout.resolve()
    if not (checkout / "asrdata/__init__.py").is_file():
        parser.error(f"{checkout} holds no asrdata package")
    if Path(asrdata.__file__).resolve().parent == checkout / "asrdata":
        record_samples(checkout)
        return
    # Start again in the checkout, where `import asrdata` finds the release.
    environment = {**os.environ, "PYTHONPATH": f"{checkout}{os.pathsep}{SAMPLES.parents[2]}"}
    command = [sys.executable, __file__, checkout]
    subprocess.run(command, cwd=checkout, env=environment, check=True)


if __name__ == "__main__":
    main()
