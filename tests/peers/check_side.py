"""Runs in NeMo's environment: what its real models make of the configs that `check` judges."""

import inspect
import os
from unittest import mock

import lightning.pytorch as pl
import torch
from hydra.utils import instantiate
from nemo.collections.asr.losses.rnnt_pytorch import RNNTLossPytorch, TDTLossPytorch
from nemo.collections.asr.models import EncDecCTCModelBPE
from omegaconf import OmegaConf

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def count_frames(preprocessor, encoder, lengths):
    """Gives the length that the loss gets for audio of each number of samples, one at a time."""
    preprocessor, encoder = (instantiate(each).eval() for each in (preprocessor, encoder))
    counts = []
    for samples in lengths:
        audio, length = torch.randn(1, samples), torch.tensor([samples])
        with torch.no_grad():
            features, frames = preprocessor(input_signal=audio, length=length)
            counts.append(int(encoder(audio_signal=features, length=frames)[1]))
    return counts


def train(config):
    """Trains as NeMo's example scripts do. Gives what is raised, or None."""
    config, environment = OmegaConf.create(config), dict(os.environ)
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    try:
        trainer = pl.Trainer(**config.trainer, **QUIET, accelerator="cpu")
        trainer.fit(EncDecCTCModelBPE(cfg=config.model, trainer=trainer))
        assert trainer.global_step > 0, "nothing was trained"
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()
        os.environ.clear()
        os.environ.update(environment)
    return None


def list_trainer_keys():
    return list(inspect.signature(pl.Trainer).parameters)


def list_rows_with_ctc_loss(config):
    """Says of each training row whether the model's loss teaches it anything."""
    model = EncDecCTCModelBPE(cfg=OmegaConf.create(config).model).eval()
    has_loss = []
    for audio, samples, tokens, count in model.train_dataloader():
        scores, frames, _ = model(input_signal=audio, input_signal_length=samples)
        loss = model.loss(
            log_probs=scores, targets=tokens, input_lengths=frames, target_lengths=count
        )
        has_loss.append(bool(loss > 0))
    return has_loss


def compute_transducer_losses(tokens):
    """Gives the RNN-T and the TDT loss of so many tokens in a single frame."""
    labels = torch.zeros(1, tokens, dtype=torch.long)
    lengths = torch.tensor([1]), torch.tensor([tokens])
    plain = RNNTLossPytorch(blank=2, reduction="sum")
    timed = TDTLossPytorch(blank=2, durations=[0, 1, 2], reduction="sum")
    # The TDT loss moves its table to a GPU, though it needs none.
    with mock.patch.object(torch.Tensor, "cuda", lambda tensor: tensor):
        return [
            float(loss(torch.zeros(1, 1, tokens + 1, width), labels, *lengths))
            for loss, width in ((plain, 3), (timed, 6))
        ]
