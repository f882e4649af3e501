"""Describes the public surface of whichever asrdata is imported, as plain values.

`make_samples` records these descriptions of the release, and the tests hold today's against them.
"""

import inspect
import json
import re
from pathlib import Path

import asrdata
import asrdata.kaldi
from tests.helpers import row, write_rows
from tests.release.corpus import run_command, write_tiny_corpus, write_training_corpus

METHODS = {
    "ChainDataset": "__getitem__ __len__",
    "Featurizer": "from_preset from_nemo from_dict to_dict with_statistics stream forward extract "
    "feature_dim",
    "FeaturizerConfig": "from_dict to_dict",
    "PaddingMeter": "update scalars reset",
    "PlannedSampler": "set_epoch state_dict load_state_dict map __iter__ __next__ __len__",
    "kaldi.RandomAccessReader": "close __enter__ __getitem__ __contains__ __iter__ __len__",
    "kaldi.SequentialReader": "close __enter__ __iter__ __next__",
    "kaldi.Writer": "__enter__ __setitem__",
}
COMMANDS = (
    *("prepare", "convert", "check", "padding", "pessimistic", "tune", "oom", "stats"),
    *("features", "compare", "report", "demo"),
)
SMALL_BATCHES = "--batch-duration 4 --num-buckets 3"
# Between them, these calls fill every list and object that the reference names.
JSON_CALLS = {
    "prepare": "prepare folder tiny -o prepared",
    "convert": "convert train.json -o shar --to shar --shards 2 --max-duration 0.8",
    "check": "check shards --against a.json --labels abc --subsampling 4 --csv problems.csv",
    "padding": f"padding train.json {SMALL_BATCHES} --world-size 2 --epochs 2 --max-padding 0.9 "
    "--drop-last --max-duration 0.8",
    "padding of NeMo's loader": "padding --config nemo.json",
    "pessimistic": f"pessimistic train.json {SMALL_BATCHES} -o worst",
    "tune": "tune lengths.json --batch-duration 100 --num-buckets 3 -o tuned",
    "oom": f"oom train.json {SMALL_BATCHES} --step step.py:make_step --device cpu "
    "--memory-limit 300KiB --frontier 1",
    "stats": "stats train.json --by speaker --sample 30 --set features=4",
    "features": "features a.json -o stored --format ark --set features=4",
    "compare": "compare a.json --a nemo --b nemo-2.4",
    "report": f"report train.json {SMALL_BATCHES} -o report.html --stats --set features=4",
    "bad rows": "padding bad.json",
    "a wrong call": "padding gone.json",
}


def find_public(name):
    """Look up a name such as `kaldi.Writer.close`."""
    found = asrdata
    for part in name.split("."):
        found = getattr(found, part)
    return found


def list_public_names():
    names = [*asrdata.__all__, "PaddingCallback"]
    names += [f"kaldi.{name}" for name in asrdata.kaldi.__all__]
    for owner, methods in METHODS.items():
        names += [f"{owner}.{method}" for method in methods.split()]
    return sorted(set(names))


def describe_arguments(function):
    """Say which arguments may be given by position or by keyword, and what they default to."""
    description = {"positional": [], "keywords": [], "required": [], "defaults": {}}
    if inspect.isclass(function) and issubclass(function, Exception):
        return description
    for name, argument in inspect.signature(function).parameters.items():
        if name == "self" or argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD):
            continue
        if argument.kind != argument.KEYWORD_ONLY:
            description["positional"].append(name)
        if argument.kind != argument.POSITIONAL_ONLY:
            description["keywords"].append(name)
        if argument.default is argument.empty:
            description["required"].append(name)
        else:
            description["defaults"][name] = repr(argument.default)
    return description


def describe_options(command):
    """Read from a command's help what each option takes, its choices and its default."""
    help_text = run_command(f"{command} --help").out
    options = {}
    for entry in re.split(r"\n  (?=-)", help_text)[1:]:
        declaration = re.split(r"  |\n", entry)[0]
        words = re.split(r", | / | ", declaration)
        flags = [word for word in words if word.startswith("-")]
        value = " ".join(word for word in words if word not in flags)
        description = {"takes_value": bool(value)}
        if choices := re.fullmatch(r"\[(.+\|.+)\]", value):
            description["choices"] = choices[1].split("|")
        # A default that is explained in several words is wording, which may change.
        if default := re.search(r"\[default:\s+(\S+)\]", entry):
            description["default"] = default[1]
        options.update(dict.fromkeys(flags, description))
    return options


def describe_presets():
    """Give each preset's fields where they differ from `FeaturizerConfig`'s defaults."""
    defaults = asrdata.FeaturizerConfig().to_dict()
    presets = {}
    for name in describe_options("stats")["--preset"]["choices"]:
        fields = asrdata.Featurizer.from_preset(name).config.to_dict()
        presets[name] = {key: value for key, value in fields.items() if value != defaults[key]}
    return presets


def make_step(device):
    """A training step that allocates nothing, so that a batch's own tensors are its peak."""
    return lambda batch: batch.features.mean()


def write_command_inputs():
    write_training_corpus()
    write_tiny_corpus()
    write_rows("bad.json", [row(), "{"])
    lengths = [row(f"{n}.wav", 1 + n / 100, "x" * (10 + n % 30)) for n in range(300)]
    write_rows("lengths.json", [*lengths, row("long.wav", 90.0, "x" * 900)])
    train_ds = {"manifest_filepath": "train.json", "use_lhotse": True, "batch_duration": 4}
    write_rows("nemo.json", [{"model": {"train_ds": train_ds}}])
    Path("step.py").write_text(inspect.getsource(make_step))


def search_batch_sizes(output=None):
    """Run `oom --search` in this process, which saves starting another that imports torch."""
    return asrdata.oom(
        "train.json",
        step=make_step,
        sampler={"num_buckets": 3},
        device="cpu",
        memory_limit="400KiB",
        search=True,
        output=output,
    )


def list_json_keys(value, path=""):
    """List every path with its type, such as `buckets[].edge: number`. A null has no type."""
    if isinstance(value, dict):
        inner = (list_json_keys(item, f"{path}.{key}".lstrip(".")) for key, item in value.items())
    elif isinstance(value, list):
        inner = (list_json_keys(item, f"{path}[]") for item in value)
    else:
        inner = ()
    types = {
        dict: "object",
        list: "list",
        str: "text",
        bool: "flag",
        int: "number",
        float: "number",
    }
    keys = {path} if value is None else {path, f"{path}: {types[type(value)]}"}
    return keys.union(*inner)


def summarize_json_keys(content):
    """Give the keys that a later version must keep, with each path once."""
    keys = list_json_keys(json.loads(json.dumps(content)))
    typed_paths = {key.partition(": ")[0] for key in keys if ": " in key}
    # Whether there are warnings depends on the advice of the day.
    return sorted(key for key in keys - typed_paths if "warnings[]" not in key)
