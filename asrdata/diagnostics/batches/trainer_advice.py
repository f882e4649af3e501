"""The keys that a NeMo trainer needs beside a tuned loader, for a run that is as long as it was.

NeMo's Lhotse loader has no length. So whatever NeMo or Lightning would work out from that has to
be given in steps.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.trainer import TrainerSettings
from asrdata.config.nemo.training_config import NemoConfig


class Pass(NamedTuple):
    """One pass of a loader over as many rows as it has."""

    steps: int
    is_endless: bool  # The loader goes on after it.

    def count_epoch_steps(self, limit: int | float | None) -> int:
        """Count an epoch's steps under `limit_train_batches`. Without one, that is a pass."""
        if isinstance(limit, float):
            return max(1, int(limit * self.steps))
        if limit is None:
            return self.steps
        return limit if self.is_endless else min(limit, self.steps)


@dataclass(frozen=True)
class TrainerAdvice:
    changes: Mapping[str, Any]  # by dotted key
    settings: TrainerSettings  # with those changes
    epoch_steps: int

    @property
    def counts_steps(self) -> bool:
        """Whether a change holds only for the number of ranks that it was made for."""
        return any(type(value) is int and value > 1 for value in self.changes.values())


def advise_on_trainer(
    config: NemoConfig, trainer: TrainerSettings, own: Pass, tuned: Pass, *, is_iterable: bool
) -> TrainerAdvice:
    """Choose the trainer's keys for a run whose pass over the rows goes from `own` to `tuned`.

    `is_iterable` says whether the loader's dataset is an iterable one, as on tarred data.
    """
    own_limit = trainer.limit_train_batches
    own_steps, steps = own.count_epoch_steps(own_limit), tuned.count_epoch_steps(own_limit)
    was_one_epoch = own.is_endless and own_limit is None and trainer.max_steps is not None
    interval = config.trainer.get("val_check_interval")
    if was_one_epoch and isinstance(interval, int):
        steps = interval
    # NeMo asks an iterable dataset for its length, unless it is given a number of batches.
    # Plain files are better off without: each epoch would start again at the top of each file.
    limit = steps if own_limit is not None or is_iterable else None
    is_one_epoch = tuned.is_endless and limit is None

    # Lhotse divides the batches among the ranks itself.
    changes: dict[str, Any] = {"trainer.use_distributed_sampler": False}
    if limit is not None:
        changes["trainer.limit_train_batches"] = limit
    if not (was_one_epoch and is_one_epoch):
        own_epoch = None if was_one_epoch else own_steps
        changes |= _keep_run_length(config, trainer, own_epoch, steps, is_one_epoch)
        changes |= _keep_validation(config.trainer, steps, is_one_epoch)
    settings = replace(
        trainer,
        limit_train_batches=limit,
        max_steps=changes.get("trainer.max_steps", trainer.max_steps),
        max_epochs=None if "trainer.max_epochs" in changes else trainer.max_epochs,
    )
    return TrainerAdvice(changes, settings, steps)


def _keep_run_length(
    config: NemoConfig,
    trainer: TrainerSettings,
    own_steps: int | None,
    steps: int,
    is_one_epoch: bool,
) -> dict[str, int]:
    """Keep the run's epochs if `max_epochs` ends it, and its updates if `max_steps` does."""
    if trainer.max_epochs is None:
        return {}
    max_steps = trainer.max_steps
    updates = trainer.max_epochs * math.ceil(steps / trainer.accumulation)
    own_updates = math.inf  # if its one epoch never ends
    if own_steps is not None:
        own_updates = trainer.max_epochs * math.ceil(own_steps / trainer.accumulation)
    if max_steps and max_steps <= own_updates:
        return {"trainer.max_epochs": -1} if updates < max_steps else {}
    # The learning rate's schedule ends at the trainer's max_steps, or else at its own. One that
    # does not end with the run keeps its proportion to it.
    own_end = get_subsection(get_subsection(config.model, "optim"), "sched").get("max_steps")
    if max_steps and not is_one_epoch:
        return {"trainer.max_steps": math.ceil(max_steps * updates / own_updates)}
    if isinstance(own_end, int) and own_end > 0 and not is_one_epoch:
        return {"model.optim.sched.max_steps": math.ceil(own_end * updates / own_updates)}
    return {"trainer.max_steps": updates}


def _keep_validation(section: Mapping[str, Any], steps: int, is_one_epoch: bool) -> dict[str, Any]:
    """Validate as often as before, where an epoch, or what stands for one, has so many steps."""
    interval = section.get("val_check_interval") or 1.0
    every_epochs = section.get("check_val_every_n_epoch", 1)
    changes: dict[str, Any] = {}
    if is_one_epoch and every_epochs not in (1, None):
        changes["trainer.check_val_every_n_epoch"] = 1
        steps *= every_epochs
    if isinstance(interval, float) and (interval < 1 or is_one_epoch):
        changes["trainer.val_check_interval"] = max(1, int(interval * steps))
    elif isinstance(interval, int) and interval > steps and every_epochs and not is_one_epoch:
        changes["trainer.val_check_interval"] = 1.0  # No epoch would reach the old one.
    return changes
