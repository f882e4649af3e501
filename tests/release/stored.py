"""The calls that made each stored sample. `make_samples` and the tests share them."""

import io
import pickletools
import zipfile

import torch

import asrdata
from tests.release.corpus import SAMPLES, make_noise

PLAIN = {"manifest_filepath": "train.json", "shuffle": True, "seed": 3}
TARRED = {
    "manifest_filepath": "shards/tarred_audio_manifest.json",
    "tarred_audio_filepaths": "shards/audio_{0..3}.tar",
    "is_tarred": True,
    "shuffle": True,
}
SPEED = {"speed": {"prob": 0.5, "min_speed_rate": 0.9, "max_speed_rate": 1.1}}

# Each has the number of ranks, and the arguments.
SAMPLERS = {
    "plain": (1, {"cuts": "train.json", "batch_duration": 4, "num_buckets": 3, "seed": 5}),
    "default buckets": (1, {"cuts": "train.json", "batch_duration": 4}),
    "unshuffled": (1, {"cuts": "train.json", "batch_size": 6, "shuffle": False}),
    "weighted": (1, {"cuts": ["a.json", "b.json"], "weights": [3, 1], "batch_duration": 4}),
    "two ranks": (2, {"cuts": "train.json", "batch_duration": 3, "quadratic_duration": 5}),
    "tokens": (1, {"cuts": "train.json", "budget": "B*T*U <= 60", "token_buckets": 2}),
    "profile": (1, {"cuts": "train.json", "memory_profile": SAMPLES / "profile.json"}),
    "filtered": (1, {"cuts": "train.json", "batch_duration": 3, "max_duration": 0.8}),
}
LOADERS = {
    "fixed": (1, {**PLAIN, "batch_size": 7}),
    "fixed on two ranks": (2, {**PLAIN, "batch_size": 5, "drop_last": True}),
    "planned": (1, {**PLAIN, "batch_duration": 4}),
    "planned on two ranks": (2, {**PLAIN, "batch_duration": 3}),
    "planned for speed changes": (1, {**PLAIN, "batch_duration": 4, "augmentor": SPEED}),
    "tarred with workers": (1, {**TARRED, "batch_size": 5, "num_workers": 2}),
    "tarred on two ranks": (2, {**TARRED, "batch_size": 5}),
    "tarred by duration": (2, {**TARRED, "batch_duration": 3, "shuffle_n": 10, "num_workers": 2}),
}
SAVED_EPOCH = 1
MIDDLE_STEP = 3

FEW_BINS = "--set features=4"
FEATURES = {
    "npy": "--format npy",
    "ark": "--format ark",
    "ark-compressed": "--format ark --compress",
    "lhotse": "--format lhotse",
    "lhotse-compressed": "--format lhotse --compress",
}
# From what each command writes, to the command.
OUTPUTS = {
    "prepared": "prepare folder tiny -o prepared",
    "cuts.jsonl.gz": "convert tiny.json -o cuts.jsonl.gz",
    "nemo.json": "convert tiny.json -o nemo.json --to nemo",
    "tarred": "convert tiny.json -o tarred --to tarred --shards 2",
    "shar": "convert tiny.json -o shar --to shar --shards 2",
    "kaldi": "convert tiny.json -o kaldi --to kaldi",
    "stats-a": f"stats a.json -o stats-a --by speaker {FEW_BINS}",
    "stats-b": f"stats b.json -o stats-b --by speaker {FEW_BINS}",
    **{
        name: f"features tiny.json -o {name} {options} {FEW_BINS}"
        for name, options in FEATURES.items()
    },
}

FEW_FRAMES = {"features": 4, "window_stride": 2.0}
# Each has the function's name, and the arguments that are also options.
UNFINISHED_RUNS = {
    "stats": ("stats", {"by": "speaker"}),
    "features-npy": ("features", {"format": "npy"}),
    "features-ark": ("features", {"format": "ark"}),
    "features-lhotse": ("features", {"format": "lhotse"}),
}


def make_samplers(name):
    """Make each rank's sampler."""
    ranks, arguments = SAMPLERS[name]
    return [asrdata.PlannedSampler(**arguments, rank=r, world_size=ranks) for r in range(ranks)]


def make_loaders(name):
    """Make each rank's loader."""
    ranks, train_ds = LOADERS[name]
    return [asrdata.make_dataloader(train_ds, rank, ranks) for rank in range(ranks)]


def read_pass(batches):
    """Iterate once over a sampler or a loader, and give each batch's ids as one string."""
    return [" ".join(batch.ids) for batch in batches]


def run_long_job(name, output, **workers):
    function, arguments = UNFINISHED_RUNS[name]
    return getattr(asrdata, function)(
        "long.json",
        output=output,
        featurizer=FEW_FRAMES,
        skip_bad=True,
        **arguments,
        **workers,
    )


def make_featurizer():
    """Make a featurizer that uses every array which one can hold."""
    return asrdata.Featurizer.from_preset(
        "kaldi-mfcc",
        features=6,
        n_mfcc=3,
        normalize="fixed",
        fixed_mean=[20.0, -10.0, -2.0],
        fixed_std=[2.0, 3.0, 4.0],
    )


def make_model():
    return torch.nn.ModuleDict({"featurizer": make_featurizer(), "head": torch.nn.Linear(3, 2)})


def make_audio():
    return torch.from_numpy(make_noise(0.1, seed=0) / 32768).float()[None]


def list_pickled_names(content):
    """List the names in asrdata that a protocol 2 pickle or a file of `torch.save` refers to."""
    if zipfile.is_zipfile(io.BytesIO(content)):
        archive = zipfile.ZipFile(io.BytesIO(content))
        (member,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
        content = archive.read(member)
    operations = pickletools.genops(content)
    names = {name.replace(" ", ".") for code, name, _ in operations if code.name == "GLOBAL"}
    return {name for name in names if name.startswith("asrdata")}
