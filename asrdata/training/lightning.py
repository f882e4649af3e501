"""What a running Lightning `Trainer` knows, and does not tell its samplers.

Lightning saves no sampler's state, and on resuming it starts the loader's workers before it calls
`set_epoch`. Its checkpoint does hold how many batches were trained on, which is all that we need,
since an epoch follows from its number. So a sampler finds the trainer among its callers and reads
those counters. Nothing here imports Lightning or changes it.
"""

import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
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

        if self.precedes_set_epoch and not self._goes_on_with_epoch(epoch * length + done):
            done = 0

        # Before 2.5, Lightning's count within an epoch loses a batch at each restart. And its epoch
        # number runs ahead when `max_steps` has stopped a run in mid-epoch. The total is exact, and
        # gives both as long as all epochs have been equally long.
        if math.isfinite(length):
            lost = (total - done) % length
            if lost <= total - batches.total.completed or done + lost == saved_step:
                done += lost
                if self.trainer.max_steps != -1:
                    epoch = (total - done) // length

        stop = int(min(steps, length))
        is_finished = done >= length or (done > 0 and batches.is_last_batch)
        if not is_finished:
            # Beside a longer loader, Lightning cycles through this one several times in an epoch.
            return Place(epoch, done % steps, stop)
        if self._goes_straight_to_next_epoch():
            return Place(epoch + 1, 0, stop)
        return Place(epoch, stop, stop)

    def _goes_on_with_epoch(self, total_if_so: int) -> bool:
        """Tell whether the checkpoint's count of batches is of the epoch that is about to run.

        A finished epoch's count stays in the checkpoint, until the next epoch resets it.
        """
        fit_loop = self.trainer.fit_loop
        if fit_loop.restarting:
            return True
        # Lightning 2.5 and 2.6 can overlook that they were stopped within an epoch.
        batches = fit_loop.epoch_loop.batch_progress
        has_left_last_batch = batches.current.completed == batches.current.processed
        if batches.is_last_batch and has_left_last_batch:
            return False
        return bool(batches.total.processed == total_if_so)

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


def is_trainer_setting_epoch() -> bool:
    """Tell whether Lightning itself is calling `set_epoch`, and not a hook of the user's."""
    return any(frame.f_code.co_name == "_set_sampler_epoch" for frame in _walk_stack())


def has_finished_epoch(trainer: Any) -> bool:
    """Tell whether the trainer has trained on the last batch of the epoch that it was in."""
    return bool(trainer.fit_loop.epoch_loop.batch_progress.is_last_batch)


def would_split_sampler(trainer: Any) -> bool:
    """Tell whether the trainer divides an ordinary sampler's batches among its ranks."""
    return bool(trainer._accelerator_connector.use_distributed_sampler)


def _pick_trainer(callers: list[Any]) -> Any:
    return next((caller for caller in callers if hasattr(caller, "fit_loop")), None)


def _list_lightning_callers() -> list[Any]:
    """List the objects of Lightning whose methods are on the call stack, innermost first."""
    callers = []
    for frame in _walk_stack():
        if frame.f_globals.get("__name__", "").startswith(_PACKAGES):
            caller = frame.f_locals.get("self")
            if caller is not None:
                callers.append(caller)
    return callers


def _walk_stack() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    # This generator's own frame loses its caller whenever it yields.
    frame = frame and frame.f_back
    while frame is not None:
        yield frame
        frame = frame.f_back
