"""What a running Lightning `Trainer` knows, and does not tell its samplers.

Lightning saves no sampler's state, and on resuming it starts the loader's workers before it calls
`set_epoch`. Its checkpoint does hold how many batches were trained on, which is all that we need,
since an epoch follows from its number. So a sampler finds the trainer among its callers and reads
those counters. Nothing here imports Lightning or changes it.
"""

import inspect
import math
from dataclasses import dataclass
from typing import Any

_PACKAGES = ("lightning.pytorch.", "pytorch_lightning.")


@dataclass(frozen=True)
class Place:
    """The part of an epoch that a pass has to give: the steps from `step` up to `stop`."""

    epoch: int
    step: int
    stop: int


@dataclass(frozen=True)
class TrainingPass:
    """A call of `Trainer.fit`, at the moment when it starts a pass over its training loader."""

    trainer: Any
    precedes_set_epoch: bool  # The trainer is still setting up its data.

    def find_resumed_place(self, steps: int, saved_step: int | None) -> Place | None:
        """Find where the unbroken run would go on, in a loader with `steps` steps to an epoch.

        `saved_step` is that of a state which has been loaded. Returns None if the trainer has not
        resumed from a checkpoint.
        """
        if self.trainer.ckpt_path is None:
            return None
        fit_loop = self.trainer.fit_loop
        batches = fit_loop.epoch_loop.batch_progress
        epoch = fit_loop.epoch_progress.current.processed
        length = self._count_epoch_batches()
        total = batches.total.processed
        done = batches.current.processed

        # A finished epoch's count stays in the checkpoint, until the next epoch resets it.
        is_unfinished = fit_loop.restarting or total == epoch * length + done
        if self.precedes_set_epoch and not is_unfinished:
            done = 0

        # Lightning's epoch number runs ahead when `max_steps` has stopped a run in mid-epoch, and
        # before 2.5 its count within an epoch loses a batch at each restart. The total is exact,
        # and gives both as long as all epochs have been equally long.
        if math.isfinite(length):
            lost = (total - done) % length
            if lost <= total - batches.total.completed or done + lost == saved_step:
                done += lost
                epoch = (total - done) // length

        if done >= length and self._goes_straight_to_next_epoch():
            epoch, done = epoch + 1, 0
        stop = min(steps, length)
        # Beside a longer loader, Lightning cycles through this one several times in an epoch.
        step = stop if done >= length else done % steps
        return Place(epoch, step, int(stop))

    def _count_epoch_batches(self) -> Any:
        """Count the batches in the trainer's epoch, after `limit_train_batches`. May be `inf`."""
        loaders = self.trainer.fit_loop._combined_loader
        choose = min if loaders._mode == "min_size" else max
        return max(1, choose(loaders.limits))

    def _goes_straight_to_next_epoch(self) -> bool:
        """Tell whether this pass serves the epoch after one whose last batch has been trained on.

        Since 2.5 that is so for a checkpoint from `on_train_batch_end`. In all other cases,
        Lightning spends a pass on what is left of the old epoch, which is nothing.
        """
        fit_loop = self.trainer.fit_loop
        batches = fit_loop.epoch_loop.batch_progress
        is_from_batch_end = batches.total.completed == batches.total.processed - 1
        knows_restart_stages = hasattr(fit_loop.epoch_loop, "restarted_on_train_batch_end")
        return all(
            (fit_loop.restarting, batches.is_last_batch, is_from_batch_end, knows_restart_stages)
        )


def find_trainer() -> Any:
    """Find the `Trainer` that the current call comes from, or None."""
    return _pick_trainer(_list_lightning_callers())


def find_training_pass() -> TrainingPass | None:
    """Find the `Trainer.fit` whose training loop is calling. A hook or validation is not that."""
    callers = _list_lightning_callers()
    trainer = _pick_trainer(callers)
    if trainer is None:
        return None
    fit_loop = trainer.fit_loop
    if not any(caller is fit_loop._data_fetcher for caller in callers):
        return None
    is_inside_epoch = any(caller is fit_loop.epoch_loop for caller in callers)
    return TrainingPass(trainer, precedes_set_epoch=not is_inside_epoch)


def would_split_sampler(trainer: Any) -> bool:
    """Tell whether the trainer divides an ordinary sampler's batches among its ranks."""
    return bool(trainer._accelerator_connector.use_distributed_sampler)


def _pick_trainer(callers: list[Any]) -> Any:
    return next((caller for caller in callers if hasattr(caller, "fit_loop")), None)


def _list_lightning_callers() -> list[Any]:
    """List the objects of Lightning whose methods are on the call stack, innermost first."""
    callers = []
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith(_PACKAGES):
            caller = frame.f_locals.get("self")
            if caller is not None:
                callers.append(caller)
        frame = frame.f_back
    return callers
