"""A training step that has been built, and its cycle of batches for each update of the weights.

The step is an opaque function. Whether a call has stepped an optimizer is told by torch's global
hook, and whether a gradient scaler has skipped that step is told by its falling scale.
"""

import gc
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from asrdata.diagnostics.oom.probes import NO_OPTIMIZER_STEP, Item
from asrdata.errors import Notice

Ending = Literal["accumulated", "skipped", "stepped"]

_LONGEST_CYCLE = 128  # calls that we wait for an optimizer
_MOST_SKIPS = 32  # A default scaler has then gone from 2^16 to 2^-16.


@dataclass(frozen=True)
class CycleEnd:
    """How a batch went through an accumulation cycle."""

    loss: float | None
    has_stepped: bool


class LiveStep:
    """Calls a step, and keeps track of where in its accumulation cycle it is."""

    def __init__(
        self,
        call: Callable[[list[Item]], float | None],
        count_live_bytes: Callable[[], int],
        ddp_buckets: torch.Tensor | None = None,
    ) -> None:
        self._call, self._count_live_bytes = call, count_live_bytes
        self.ddp_buckets = ddp_buckets  # held in place of DDP's copy of the gradients
        self.cycle = 1  # calls for each step of the optimizer
        self.caveat: Notice | None = None  # what the warm-up has failed to bring about
        self._stepped: dict[int, Optimizer] = {}
        self._scalers: list[torch.amp.GradScaler] = []
        self._position = 0  # calls since the last cycle ended
        self._held_bytes: list[int] = []  # after each of those calls
        self._holds_batches = False  # Memory grows with every batch of a cycle.

    @property
    def optimizers(self) -> list[Optimizer]:
        """The optimizers that have been seen to step."""
        return list(self._stepped.values())

    def warm_up(self, short: list[Item]) -> None:
        """Call the step until its optimizers have their state, and a whole cycle has been seen."""
        steps = int(self._advance(short)[0] == "stepped")
        # A step may make these in its first call.
        optimizers, self._scalers = _find_optimizers_and_scalers()
        skips = waited = 0
        while optimizers and skips < _MOST_SKIPS and waited < _LONGEST_CYCLE:
            ending, _ = self._advance(short)
            steps += ending == "stepped"
            skips += ending == "skipped"
            is_progress = ending == "skipped" or (ending == "stepped" and steps == 1)
            waited = 0 if is_progress else waited + 1
            # The first cycle may be a part of one, as under `if batch_index % 8 == 0`.
            if steps >= 2 and ending == "stepped" and not any(map(self._is_waiting, optimizers)):
                return
        self.caveat = _explain_missing_step(bool(optimizers), steps, skips)

    def run_cycle(self, worst: list[Item], short: list[Item]) -> CycleEnd:
        """Take a batch through the worst point of a cycle.

        That is its end, where the earlier batches' gradients are held and the optimizer steps.
        Short batches lead up to it, unless the step keeps something of each.
        """
        if not self._stepped:
            return CycleEnd(self._advance(worst)[1], has_stepped=False)
        skips = waited = 0
        loss, patience = None, 2 * self.cycle
        while skips < _MOST_SKIPS and waited < patience:
            is_worst = self._holds_batches or self._position >= self.cycle - 1
            ending, latest_loss = self._advance(worst if is_worst else short)
            if is_worst:
                loss = latest_loss
                if ending == "stepped" or not math.isfinite(loss or 0):
                    return CycleEnd(loss, has_stepped=ending == "stepped")
            skips += ending == "skipped"
            waited = waited + 1 if ending == "accumulated" else 0
        return CycleEnd(loss, has_stepped=False)

    def _advance(self, items: list[Item]) -> tuple[Ending, float | None]:
        """Call the step once. Return what became of the gradients, and the loss."""
        stepped: dict[int, Optimizer] = {}
        scale = self._sum_scales()

        def note_step(optimizer: Optimizer, *_: Any) -> None:
            stepped[id(optimizer)] = optimizer

        with register_optimizer_step_post_hook(note_step):
            loss = self._call(items)
        self._stepped |= stepped
        self._position += 1
        if not stepped and self._sum_scales() >= scale:
            self._held_bytes.append(self._count_live_bytes())
            return "accumulated", loss
        self._end_cycle()
        return "stepped" if stepped else "skipped", loss

    def _end_cycle(self) -> None:
        held = self._held_bytes
        self.cycle = self._position
        # A cycle of two has one such measurement, which cannot show growth.
        self._holds_batches = len(held) == 1 or (len(held) > 1 and held[-1] > held[0])
        self._position, self._held_bytes = 0, []

    def _sum_scales(self) -> float:
        return sum(scaler.get_scale() for scaler in self._scalers)

    def _is_waiting(self, optimizer: Optimizer) -> bool:
        """Tell whether an optimizer has gradients, but has yet to take its first step."""
        if id(optimizer) in self._stepped or optimizer.state:
            return False
        groups = optimizer.param_groups
        return any(weight.grad is not None for group in groups for weight in group["params"])


def _find_optimizers_and_scalers() -> tuple[list[Optimizer], list[torch.amp.GradScaler]]:
    """Find those that exist in this process. Some may have nothing to do with the step."""
    kinds = Optimizer, torch.amp.GradScaler
    # Not `isinstance`, which would wake up lazy modules and proxies by asking for their class.
    found = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
    optimizers = [item for item in found if isinstance(item, Optimizer)]
    return optimizers, [item for item in found if not isinstance(item, Optimizer)]


def _explain_missing_step(has_optimizer: bool, steps: int, skips: int) -> Notice | None:
    if not has_optimizer:
        cause = "The step uses no torch optimizer"
    elif skips >= _MOST_SKIPS:
        cause = f"The gradient scaler skipped {skips} steps, as the gradients were never finite"
    else:
        which = "One of the optimizers never" if steps >= 2 else "No optimizer"
        cause = f"{which} stepped in {_LONGEST_CYCLE} calls"
    return Notice(
        NO_OPTIMIZER_STEP,
        f"{cause}, so the peaks leave out optimizer state. Adam's is twice the weights.",
    )
