"""Runs in NeMo's environment: reads jobs as lines of JSON, and answers what its loaders did."""

# ruff: noqa: E402

import hashlib
import importlib
import json
import os
import pkgutil
import sys
import traceback
from itertools import islice

# NeMo logs to standard output from its import on, so the answers keep that to themselves.
ANSWERS = os.fdopen(os.dup(sys.stdout.fileno()), "w")
os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

import torch
from nemo.collections.asr.data import audio_to_text_dataset as classic
from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config
from nemo.collections.common.tokenizers import TokenizerSpec
from omegaconf import OmegaConf


class Characters(TokenizerSpec):
    def text_to_ids(self, text):
        return [ord(character) for character in text]

    text_to_tokens = tokens_to_text = tokens_to_ids = ids_to_tokens = ids_to_text = text_to_ids


class Identity(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return cuts


def digest(samples):
    return hashlib.sha256(torch.as_tensor(samples).float().numpy().tobytes()).hexdigest()


def lhotse_loader(train_ds, rank=0, world_size=1):
    config = OmegaConf.create(train_ds)
    return get_lhotse_dataloader_from_config(config, rank, world_size, Identity(), Characters())


def lhotse_batches(train_ds, world_size, epoch, steps):
    ranks = []
    for rank in range(world_size):
        loader = lhotse_loader(train_ds, rank, world_size)
        loader.sampler.set_epoch(epoch)
        ranks.append([[cut.id for cut in batch] for batch in islice(loader, steps)])
    return ranks


def lhotse_audio(train_ds):
    cuts = [cut for batch in lhotse_loader(train_ds) for cut in batch]
    return [[cut.supervisions[0].text, digest(cut.load_audio()[0])] for cut in cuts]


def classic_dataset(train_ds, rank=0, world_size=1):
    config = OmegaConf.create(train_ds)
    if config.get("is_tarred"):
        return classic.get_tarred_dataset(config, 0, rank, world_size)
    return classic.get_char_dataset(config)


def classic_audio(train_ds):
    items = [(audio, tokens) for audio, _, tokens, _ in classic_dataset(train_ds)]
    return [
        ["".join(train_ds["labels"][t] for t in tokens), digest(audio)] for audio, tokens in items
    ]


def classic_bucket_shapes(train_ds, epochs):
    dataset = classic_dataset(train_ds)
    return [[[len(b), max(int(item[1]) for item in b)] for b in dataset] for _ in range(epochs)]


def import_module(name):
    return importlib.import_module(name).__name__


def find_job(name):
    """A job is a function of this file, or `module:function` of a file beside it."""
    return pkgutil.resolve_name(name) if ":" in name else globals()[name]


def answer_request(folder, jobs):
    os.chdir(folder)
    try:
        return {"results": [find_job(name)(*arguments) for name, *arguments in jobs]}
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    for line in sys.stdin:
        print(json.dumps(answer_request(**json.loads(line))), file=ANSWERS, flush=True)
