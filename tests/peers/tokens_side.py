"""Jobs for NeMo's environment: the tokens that its loader measures, and the rows that it draws."""

from itertools import islice

import torch
from nemo.collections.asr.parts.mixins import ASRBPEMixin
from nemo.collections.common.data.lhotse import get_lhotse_dataloader_from_config
from nemo.core.classes.common import Serialization
from omegaconf import OmegaConf

import asrdata
from asrdata.api.inputs import open_inputs
from asrdata.data.table import read_table


class TokenizerOwner(ASRBPEMixin, Serialization):
    """Builds its tokenizer as every one of NeMo's subword models does."""

    def __init__(self, section):
        self._setup_tokenizer(OmegaConf.create(section))

    def register_artifact(self, _key, path):
        return path


class Identity(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return cuts


def open_loader(train_ds, tokenizer=None, rank=0, world_size=1):
    config = OmegaConf.create(train_ds)
    return get_lhotse_dataloader_from_config(config, rank, world_size, Identity(), tokenizer)


def list_tokens(model):
    """The ids of each example, in order, or None if the loader raises."""
    loader = open_loader(model["train_ds"], TokenizerOwner(model["tokenizer"]).tokenizer)
    try:
        cuts = [cut for batch in loader for cut in batch]
    except (AssertionError, AttributeError, KeyError, RuntimeError, TypeError):
        return None
    return [
        (cut.input_ids if cut.has_custom("input_ids") else cut.supervisions[0].tokens).tolist()
        for cut in cuts
    ]


def count_with_loaded_tokenizer(model):
    """Our counts of the rows' tokens, given NeMo's own object, and the name that results show."""
    tokenizer = TokenizerOwner(model["tokenizer"]).tokenizer
    config = {"train_ds": model["train_ds"]}
    table = read_table(open_inputs(None, config, {"tokenizer": tokenizer}).corpus)
    result = asrdata.padding(config=config, tokenizer=tokenizer)
    return table.tokens.tolist(), result.to_dict()["settings"]["tokenizer"]


def list_draws(train_ds, world_size, steps, fields):
    """The id, the duration and some fields of every example that the ranks get."""
    return [
        [cut.id, cut.duration, *map(cut.custom.get, fields)]
        for rank in range(world_size)
        for batch in islice(open_loader(train_ds, None, rank, world_size), steps)
        for cut in batch
    ]
