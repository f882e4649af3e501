"""Jobs for NeMo's environment: real models, trained as NeMo's scripts train them."""

import contextlib
import os
from unittest import mock

import hydra
import lightning.pytorch as pl
import torch
from hydra.core.global_hydra import GlobalHydra
from nemo.collections.asr.models import EncDecCTCModelBPE
from nemo.utils.trainer_utils import resolve_trainer_cfg


class Recorder(pl.Callback):
    def __init__(self):
        self.batches, self.losses, self.validated_at = [], [], []

    def on_train_batch_end(self, trainer, _model, outputs, batch, _index):
        _, lengths, tokens, token_lengths = batch
        rows = [ids[:count].tolist() for ids, count in zip(tokens, token_lengths, strict=True)]
        self.batches.append(
            {"epoch": trainer.current_epoch, "samples": lengths.tolist(), "tokens": rows}
        )
        self.losses.append(float(outputs["loss"]))

    def on_validation_end(self, _trainer, _model):
        self.validated_at.append(len(self.batches))

    def summarize(self, trainer):
        (schedule,) = trainer.lr_scheduler_configs
        return {
            **{name: getattr(self, name) for name in ("batches", "losses", "validated_at")},
            "updates": trainer.global_step,
            "schedule_end": schedule.scheduler.max_steps,
        }


@contextlib.contextmanager
def launch(overrides):
    """Compose run.yaml as a script's launch line does. Afterwards, undo what DDP has set up."""
    GlobalHydra.instance().clear()
    with hydra.initialize_config_dir(os.getcwd(), version_base=None):
        cfg = hydra.compose("run", overrides)
    with mock.patch.dict(os.environ):
        try:
            yield cfg
        finally:
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()


def train(overrides):
    """Do what NeMo's speech_to_text_ctc_bpe.py does, and say what the model saw."""
    with launch(overrides) as cfg:
        recorder = Recorder()
        trainer = pl.Trainer(**resolve_trainer_cfg(cfg.trainer), callbacks=[recorder])
        trainer.fit(EncDecCTCModelBPE(cfg=cfg.model, trainer=trainer))
        return recorder.summarize(trainer)


def find_training_error(overrides):
    try:
        train(overrides)
    except TypeError as error:
        return str(error)
    return None


def train_by_example(overrides, code):
    """Run an example of the manual, which ends in `trainer.fit`."""
    before_fit, fit = code.rstrip().rsplit("\n", 1)
    with launch(overrides) as cfg:
        names, recorder = {"cfg": cfg}, Recorder()
        exec(before_fit, names)
        names["trainer"].callbacks.append(recorder)
        exec(fit, names)
        return recorder.summarize(names["trainer"])


def normalize_by_example(overrides, code, audio, lengths):
    """Give a batch's features after an example has run, and its first row's once restored."""
    audio, lengths = torch.tensor(audio), torch.tensor(lengths)
    with launch(overrides) as cfg:
        names = {"cfg": cfg, "trainer": None, "EncDecCTCModelBPE": EncDecCTCModelBPE}
        exec(code, names)
    model = names["model"].eval()
    features, frames = model.preprocessor(input_signal=audio, length=lengths)
    model.save_to("model.nemo")
    restored = EncDecCTCModelBPE.restore_from("model.nemo").eval()
    alone, _ = restored.preprocessor(input_signal=audio[:1], length=lengths[:1])
    return features.tolist(), frames.tolist(), alone[0].tolist()
