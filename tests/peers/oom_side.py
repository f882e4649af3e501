"""Jobs for NeMo's environment: the OOM check on NeMo's models, and real training beside it."""

import gc
import os
from unittest import mock

import lightning.pytorch as lightning
import torch
from nemo.collections.asr import models
from omegaconf import OmegaConf

import asrdata
import asrdata.api.oom
from asrdata.diagnostics.oom.step_runner import open_in_process_prober
from asrdata.diagnostics.oom.tensor_memory import TensorTracker


def check(arguments):
    """Run the check in this process, since another would have to import NeMo again."""
    gc.freeze()  # The check looks through all objects, and NeMo's modules have millions.
    try:
        with mock.patch.object(asrdata.api.oom, "open_subprocess_prober", open_in_process_prober):
            return asrdata.oom(**{"device": "cpu", "frontier": 0, **arguments}).to_dict()
    finally:
        gc.unfreeze()


def check_example(config_path, step):
    with mock.patch.dict(os.environ, NEMO_CONFIG=config_path):
        return check({"config": config_path, "step": step})


def train(class_name, config):
    """Train for real, with NeMo's loader and Lightning's loop. Return the peak of live tensors."""
    config = OmegaConf.create(config)
    config.trainer.max_steps = 2
    with TensorTracker() as tracker:
        trainer = lightning.Trainer(
            **config.trainer,
            accelerator="cpu",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            limit_val_batches=0,
            use_distributed_sampler=False,
        )
        trainer.fit(getattr(models, class_name)(config.model, trainer))
    assert trainer.global_step == 2
    return tracker.peak_bytes


def compare_decoder_inputs(config):
    """Give the length of a multitask model's targets: in our step, and from NeMo's own loader."""
    model_class = models.EncDecMultiTaskModel
    loader = model_class(OmegaConf.create(config["model"]))._train_dl
    run_step, lengths = model_class.training_step, []

    def note_and_step(model, batch, number):
        lengths.append(batch.prompted_transcript.shape[1])
        return run_step(model, batch, number)

    with mock.patch.object(model_class, "training_step", note_and_step):
        result = check({"config": config, "model": "nemo"})
    return {
        "ours": lengths[-1],
        "nemos": next(iter(loader)).prompted_transcript.shape[1],
        "diagnosed": result["batches"]["single_longest_cut"]["longest_tokens"],
    }


def save_archive(class_name, config, path):
    model = OmegaConf.create({**config["model"], "train_ds": None})
    torch.manual_seed(0)
    getattr(models, class_name)(model).save_to(path)
