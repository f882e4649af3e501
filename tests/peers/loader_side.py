"""Runs in NeMo's environment: its own lists of keys, and what its untouched loaders do."""

import ast
import dataclasses
import inspect
import os
import random
import textwrap
from itertools import islice
from types import MethodType, SimpleNamespace
from unittest import mock

import lightning
import numpy as np
import torch
from lhotse.cut import MixedCut, PaddingCut
from lightning.pytorch.trainer.connectors.data_connector import _process_dataloader
from lightning.pytorch.trainer.states import RunningStage, TrainerFn
from nemo.collections.asr import models
from nemo.collections.asr.data import audio_to_text_dataset
from nemo.collections.asr.parts.preprocessing import perturb
from nemo.collections.asr.parts.preprocessing.segment import AudioSegment
from nemo.collections.asr.parts.utils import asr_batching
from nemo.collections.common.data.lhotse import cutset, dataloader, nemo_adapters, sampling
from nemo.collections.common.parts.preprocessing import manifest
from omegaconf import OmegaConf

import asrdata

LABELS = list(" abcdefghijklmnopqrstuvwxyz0123456789")
SPEECH_TO_TEXT_MODELS = (
    *(models.EncDecCTCModel, models.EncDecCTCModelBPE, models.EncDecRNNTModel),
    *(models.EncDecRNNTBPEModel, models.EncDecHybridRNNTCTCBPEModel, models.EncDecMultiTaskModel),
    *(models.EncDecHybridRNNTCTCBPEModelWithPrompt, models.EncDecTransfModelBPE),
)


def find_read_keys(holders, *code):
    """The constant keys that the code looks up in variables with these names."""
    keys = set()
    for piece in code:
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(piece)))):
            match node:
                case (
                    ast.Subscript(ast.Name(holder), ast.Constant(key))
                    | ast.Compare(ast.Constant(key), [ast.In() | ast.NotIn()], [ast.Name(holder)])
                    | ast.Call(
                        ast.Attribute(ast.Name(holder), "get" | "pop"), [ast.Constant(key), *_]
                    )
                    | ast.Call(ast.Attribute(_, "has_custom" as holder), [ast.Constant(key), *_])
                ) if holder in holders:
                    keys.add(key)
    return sorted(key for key in keys if isinstance(key, str))


def list_keys():
    setups = [
        method
        for model in SPEECH_TO_TEXT_MODELS
        for method in (model.setup_training_data, model._setup_dataloader_from_config)
    ]
    readers = cutset.read_nemo_manifest, cutset.read_lhotse_manifest, cutset.read_dataset_config
    readers += cutset.parse_group, cutset.parse_and_combine_datasets
    adapters = nemo_adapters.LazyNeMoIterator, nemo_adapters.LazyNeMoTarredIterator
    return {
        "lhotse": [field.name for field in dataclasses.fields(dataloader.LhotseDataLoadingConfig)],
        "classic": find_read_keys({"config", "ds_config"}, audio_to_text_dataset, asr_batching),
        "models": find_read_keys({"config", "train_data_config"}, *setups),
        "entries": find_read_keys({"config", "item", "grp_cfg"}, *readers),
        "types": list(cutset.get_known_config_data_types()),
        "augmentor": list(perturb.perturbation_types),
        "row_fields": [
            *find_read_keys({"data", "has_custom"}, *adapters, sampling),
            *find_read_keys({"item"}, vars(manifest)["__parse_item"]),
        ],
    }


class Lengths(torch.utils.data.Dataset):
    def __getitem__(self, cuts):
        return [
            [cut.name, round(cut.duration, 6), sum(len(s.text or "") for s in cut.supervisions)]
            for cut in cuts
        ]


class Shapes(torch.utils.data.Dataset):
    """In place of its tokens, each cut gets the number of gaps between the rows joined in it."""

    def __getitem__(self, cuts):
        return [["", cut.duration, count_joined_rows(cut) - 1] for cut in cuts]


def count_joined_rows(cut):
    if isinstance(cut, MixedCut):  # Noise has a signal-to-noise ratio.
        return sum(count_joined_rows(track.cut) for track in cut.tracks if track.snr is None)
    return int(not isinstance(cut, PaddingCut))


def run_lhotse_loader(train_ds, world_size, epochs, steps, with_names=True):
    """Each epoch's batches for each rank. Tars are not opened, and `trng` is made repeatable."""
    dataset = Lengths() if with_names else Shapes()
    entropy = random.Random(0)
    by_epoch = [[] for _ in range(epochs)]
    with (
        mock.patch.dict(os.environ, USE_AIS_GET_BATCH="true"),
        mock.patch(
            "secrets.randbelow", lambda limit: (entropy.randrange(limit) + _worker()) % limit
        ),
    ):
        for rank in range(world_size):
            entropy.seed(rank)
            config = OmegaConf.create({"shuffle": True, **train_ds})
            loader = dataloader.get_lhotse_dataloader_from_config(
                config, rank, world_size, dataset, lambda text: list(map(ord, text))
            )
            for number, ranks in enumerate(by_epoch):
                if hasattr(loader.sampler, "set_epoch"):
                    loader.sampler.set_epoch(number)
                ranks.append(list(islice(loader, steps)))
            del loader
    return by_epoch


def _worker():
    worker = torch.utils.data.get_worker_info()
    return 1000 * worker.id if worker else 0


def open_classic_loader(train_ds, trainer_settings, rank):
    """Set up the loader as a model does, and prepare it as Lightning does for one rank."""
    trainer = lightning.Trainer(accelerator="cpu", logger=False, **trainer_settings)
    world_size = trainer_settings["devices"]
    if isinstance(trainer.strategy, lightning.pytorch.strategies.DDPStrategy):
        trainer.strategy.cluster_environment.set_global_rank(rank)
    model = SimpleNamespace(
        cfg={"sample_rate": 16_000, "labels": LABELS},
        _cfg={},
        _trainer=None,
        _update_dataset_config=lambda **_: None,
        local_rank=0,
        global_rank=rank,
        world_size=world_size,
    )
    model._setup_dataloader_from_config = MethodType(
        models.EncDecCTCModel._setup_dataloader_from_config, model
    )
    models.EncDecCTCModel.setup_training_data(model, OmegaConf.create(train_ds))
    return _process_dataloader(trainer, TrainerFn.FITTING, RunningStage.TRAINING, model._train_dl)


def run_classic_loader(train_ds, trainer, epochs):
    """Each epoch's batches for each rank. Only tarred audio is read."""
    by_epoch = [[] for _ in range(epochs)]
    for rank in range(trainer["devices"]):
        torch.manual_seed(rank)
        np.random.seed(rank)
        loader = open_classic_loader(train_ds, trainer, rank)
        for number, ranks in enumerate(by_epoch):
            if hasattr(loader.sampler, "set_epoch"):
                loader.sampler.set_epoch(number)
            if train_ds.get("is_tarred"):
                rate = train_ds["sample_rate"]
                ranks.append([[["", n / rate, 0] for n in batch[1].tolist()] for batch in loader])
                continue
            rows = loader.dataset.manifest_processor.collection
            batches = [[rows[i] for i in batch] for batch in loader.batch_sampler or loader.sampler]
            ranks.append([[[r.speaker, r.duration, len(r.text_raw)] for r in b] for b in batches])
    return by_epoch


def find_failure(train_ds):
    """The error with which a loader stops before its end, or None. No batch at all is one too."""
    try:
        if train_ds.get("use_lhotse"):
            ((batches,),) = run_lhotse_loader(train_ds, 1, 1, 300, with_names=False)
        else:
            ((batches,),) = run_classic_loader(train_ds, {"devices": 1}, 1)
    except Exception as error:
        return repr(error)
    return None if batches else "no batch"


def measure_transforms(augmentor):
    """The numbers of samples that each transform makes of 16,000."""
    lengths = {}
    for name, settings in augmentor.items():
        pipeline = perturb.process_augmentations({name: {"prob": 1.0, **settings}})
        lengths[name] = []
        for seed in range(3):
            audio = AudioSegment(np.random.default_rng(seed).uniform(-0.1, 0.1, 16_000), 16_000)
            pipeline.perturb(audio)
            lengths[name].append(audio.num_samples)
    return lengths


def record_with_engine(config, sampler, reading=None):
    """What `--engine nemo` finds: its method, padding and warnings, and each epoch's batches."""
    from asrdata.api.inputs import open_inputs
    from asrdata.diagnostics.batches.padding import measure_padding
    from asrdata.diagnostics.batches.run import read_run

    state = random.getstate(), torch.get_rng_state()
    try:
        inputs = open_inputs(None, config, {"tokenizer": "chars", **(reading or {})})
        run = read_run(inputs.corpus, *inputs.choose_sampler({**sampler, "engine": "nemo"}))
        result = measure_padding(run, None, 1)
    except asrdata.AsrDataError as error:
        return {"error": str(error)}
    assert random.getstate() == state[0]
    assert torch.equal(torch.get_rng_state(), state[1])
    epochs = [run.schedule.epoch(number) for number in range(run.config.epochs)]
    return {
        "method": result.settings.method,
        "audio": result.audio,
        "tokens": result.tokens,
        "dropped": result.dropped.rows,
        "codes": [warning.code for warning in result.warnings],
        "rows": [epoch.rows.tolist() for epoch in epochs],
        "bounds": [epoch.bounds.tolist() for epoch in epochs],
    }
