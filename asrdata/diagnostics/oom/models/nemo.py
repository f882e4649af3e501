"""The model of a NeMo config, built by NeMo itself and stepped by its own `training_step`."""

import contextlib
import logging
import sys
from collections.abc import Iterator
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from asrdata.diagnostics.oom.models.nemo_choice import NemoChoice
from asrdata.diagnostics.oom.models.training_step import Recognizer
from asrdata.errors import UsageError
from asrdata.training.batch import Batch

_CUDA_LOSSES = ("tdt", "multiblank_rnnt")
_PROMPT_TOKENS = {"canary": 6, "canary2": 10}  # with the token that ends the text


def load_nemo_model(choice: NemoChoice, device: torch.device) -> Recognizer:
    """Build or restore a model that is to run on `device`, with no datasets and no logging."""
    from lightning.pytorch import Trainer
    from nemo.utils import logging as nemo_logging

    nemo_logging.setLevel(logging.ERROR)
    for package in "lightning.pytorch", "pytorch_lightning":  # Either may speak for the trainer.
        logging.getLogger(package).setLevel(logging.ERROR)
    # The model asks its trainer when to log, and then it also decodes the batch: never.
    trainer = Trainer(
        accelerator="cpu",
        devices=1,
        logger=False,
        enable_checkpointing=False,
        log_every_n_steps=sys.maxsize,
    )
    model = _build_model(choice, trainer) if choice.class_name else _restore_model(choice, trainer)
    loss_name = (model.cfg.get("loss") or {}).get("loss_name")
    if device.type == "cpu" and loss_name in _CUDA_LOSSES:
        raise UsageError(
            f"NeMo computes the {loss_name} loss only on a GPU. Without one, estimate the peaks: "
            "add --dry-run --device cuda --memory-limit SIZE."
        )
    model.log = model.log_dict = lambda *arguments, **keywords: None
    optimizer_settings = choice.optimizer or _read_optimizer_settings(model)
    added_tokens = _count_added_tokens(model, choice)
    return Recognizer(
        module=model,
        compute_loss=lambda batch: _compute_loss(model, batch, added_tokens),
        make_optimizer=lambda: model.setup_optimization(OmegaConf.create(optimizer_settings))[0],
        sample_rate=model.cfg.get("sample_rate") or model.cfg.preprocessor.sample_rate,
        clears_gradients_late=True,
    )


def _build_model(choice: NemoChoice, trainer: Any) -> Any:
    from nemo.collections.asr import models

    model_class = getattr(models, str(choice.class_name))
    return model_class(cfg=OmegaConf.create(choice.settings), trainer=trainer)


def _restore_model(choice: NemoChoice, trainer: Any) -> Any:
    """Load the model that fine-tuning starts from, and give it the run's vocabulary."""
    from nemo.collections.asr.models import ASRModel

    if choice.archive:
        model = ASRModel.restore_from(choice.archive, map_location="cpu")
    else:
        model = ASRModel.from_pretrained(choice.pretrained_name, map_location="cpu")
    model.set_trainer(trainer)
    if choice.new_vocabulary:
        model.change_vocabulary(**choice.new_vocabulary)
    return model


def _read_optimizer_settings(model: Any) -> dict[str, Any]:
    if not model.cfg.get("optim"):
        raise UsageError(
            "Neither the config nor the model has an optim section. Add one, such as "
            "++model.optim.name=adamw."
        )
    return {key: value for key, value in model.cfg.optim.items() if key != "sched"}


def _count_added_tokens(model: Any, choice: NemoChoice) -> int:
    """Count the tokens that the model's dataset adds to each row, after the sampler has seen it."""
    if hasattr(model, "prompt_format"):
        longest = max(_PROMPT_TOKENS.values())
        return _PROMPT_TOKENS.get(model.prompt_format, longest) if choice.adds_prompt else 0
    if not choice.adds_start_and_end:
        return 0
    tokenizer = getattr(model, "tokenizer", None)
    return sum((getattr(tokenizer, name, None) or 0) > 0 for name in ("bos_id", "eos_id"))


def _compute_loss(model: Any, batch: Batch, added_tokens: int) -> Tensor:
    # An id that the model lacks would only stop the step, and any other takes as much memory.
    tokens = torch.nn.functional.pad(batch.tokens, (added_tokens, 0), value=1) % _count_labels(
        model
    )
    dtype = next(model.parameters()).dtype  # Lightning casts the audio to this.
    lengths = [batch.audio_lengths, batch.token_lengths + added_tokens]
    if _joins_in_parts(model, len(tokens)):
        # Each part is cut to its own longest row, and all are kept for the backward pass. The
        # worst batch has a long row in every part, and no padded shape tells which batch that is.
        lengths = [each.max().repeat(len(each)) for each in lengths]
    inputs: Any = batch.audio.to(dtype), lengths[0], tokens, lengths[1]
    if hasattr(model, "prompt_format"):
        inputs = _make_prompted_batch(*inputs)
    with _use_default_dtype(dtype):
        loss: Tensor = model.training_step(inputs, 0)["loss"]
    return loss


def _joins_in_parts(model: Any, rows: int) -> bool:
    """Tell whether a transducer's joint takes a batch of this size a few rows at a time."""
    joint = getattr(model, "joint", None)
    return bool(joint is not None and joint.fuse_loss_wer and rows > joint.fused_batch_size)


def _count_labels(model: Any) -> int:
    if getattr(model, "tokenizer", None) is not None:
        return int(model.tokenizer.vocab_size)
    return len(getattr(model, "joint", model.decoder).vocabulary)


def _make_prompted_batch(
    audio: Tensor, audio_lengths: Tensor, tokens: Tensor, token_lengths: Tensor
) -> Any:
    """Make the batch of a multitask model, from tokens that include the prompt."""
    from nemo.collections.asr.data.audio_to_text_lhotse_prompted import PromptedAudioToTextMiniBatch

    return PromptedAudioToTextMiniBatch(
        audio=audio,
        audio_lens=audio_lengths,
        transcript=tokens[:, 1:],
        transcript_lens=token_lengths - 1,
        prompt=tokens[:, :1],
        prompt_lens=torch.ones_like(token_lengths),
        prompted_transcript=tokens,
        prompted_transcript_lens=token_lengths,
    )


@contextlib.contextmanager
def _use_default_dtype(dtype: torch.dtype) -> Iterator[None]:
    """Make new tensors in the type of the weights, as Lightning does under `bf16-true`."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)
