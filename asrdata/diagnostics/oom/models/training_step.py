"""One training step for any model that we load: precision, optimizer, accumulation and DDP."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from asrdata.audio.samples import Samples
from asrdata.diagnostics.oom.training_setup import TrainingSetup

Collate = Callable[[Sequence[Samples], Sequence[Sequence[int]]], dict[str, Tensor]]

# A config's own rate may be meant for a scheduler to scale down, as Noam's 5.0 is.
_LEARNING_RATE = 1e-6


@dataclass(frozen=True, kw_only=True)
class Recognizer:
    """A model, and what a training step needs to know of it."""

    module: nn.Module
    compute_loss: Callable[[Any], Tensor]  # of a batch
    make_optimizer: Callable[[], Optimizer]
    sample_rate: int | None = None  # if the model computes its own features
    collate: Collate | None = None  # makes its batches from audio and tokens, in place of a Batch
    clears_gradients_late: bool = False  # Lightning frees them only after the next forward pass.


def make_training_step(
    recognizer: Recognizer, setup: TrainingSetup, device: torch.device
) -> Callable[[Any], Tensor]:
    """Make a step that takes as much memory as the worst batch of an accumulation cycle.

    That batch finds the earlier ones' gradients in place, and is followed by the optimizer. So
    under accumulation, every call keeps its gradients for the next and steps the optimizer.
    """
    module = recognizer.module
    module.zero_grad()
    module.to(device=device).to(dtype=getattr(torch, setup.weights)).train()
    optimizer = recognizer.make_optimizer()
    for group in optimizer.param_groups:
        group["lr"] = _LEARNING_RATE
    # The scale changes no memory, and the default one would only make the warm-up longer.
    scaler = torch.amp.GradScaler(device.type, init_scale=1.0, enabled=setup.autocast == "float16")
    weights = _list_trained_weights(module) if setup.averages_weights else []
    averages = [weight.detach().clone() for weight in weights]

    def compute_loss(batch: Any) -> Tensor:
        if setup.autocast is None:
            return recognizer.compute_loss(batch)
        with torch.autocast(device.type, getattr(torch, setup.autocast)):
            return recognizer.compute_loss(batch)

    def clear_gradients() -> None:
        optimizer.zero_grad(set_to_none=not setup.keeps_gradients)

    def step(batch: Any) -> Tensor:
        if not recognizer.clears_gradients_late:
            clear_gradients()
        loss = compute_loss(batch)
        if recognizer.clears_gradients_late:
            clear_gradients()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        for average, weight in zip(averages, weights, strict=True):
            average.lerp_(weight.detach(), 0.001)
        return loss.detach()

    return step


def make_ddp_buckets(recognizer: Recognizer, setup: TrainingSetup) -> Tensor | None:
    """Take the memory of DDP's copy of the gradients, if it keeps one."""
    if not setup.uses_ddp or setup.gradients_in_buckets:
        return None
    weights = _list_trained_weights(recognizer.module)
    return weights[0].new_empty(_count_values(weights))


def _list_trained_weights(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def _count_values(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.numel() for tensor in tensors)
