"""Runs in NeMo's environment: what its loader makes of entries of type parquet."""

import hashlib

import torch
from lhotse.audio import AudioLoadingError
from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config
from omegaconf import OmegaConf


class Describe(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return [
            [cut.id, cut.supervisions[0].text, cut.duration, digest(cut.load_audio())]
            for cut in cuts
        ]


def digest(samples):
    return hashlib.sha256(samples.tobytes()).hexdigest()


def load_once(train_ds):
    """The rows of one pass, or the name of the error at which NeMo stops."""
    config = OmegaConf.create({**train_ds, "force_finite": True})
    try:
        loader = get_lhotse_dataloader_from_config(config, 0, 1, Describe())
        return [row for batch in loader for row in batch]
    except (AssertionError, AudioLoadingError, RuntimeError, ValueError) as error:
        return type(error).__name__
