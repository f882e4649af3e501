"""Padding in the experiment log of Hugging Face's `Trainer`."""

import threading
from typing import Any

import torch

from asrdata.errors import UsageError
from asrdata.training.hugging_face_batches import is_hugging_face_batch
from asrdata.training.meter import PaddingMeter

try:
    from transformers import TrainerCallback
except ImportError as error:
    message = "TrainerPaddingCallback needs one more package: pip install transformers"
    raise UsageError(message) from error


class TrainerPaddingCallback(TrainerCallback):  # type: ignore[misc]
    """Logs the padding of the training batches through a Hugging Face `Trainer`.

    `padding/*` covers the steps since the trainer last logged its loss, and `padding_epoch/*` an
    epoch. The figures are those of the process that logs.

    Parameters
    ----------
    trainer : transformers.Trainer
        The trainer that the callback is added to. Its `log` reaches all of `report_to`.

    Examples
    --------
    >>> def train_and_log_padding(trainer):
    ...     trainer.add_callback(asrdata.TrainerPaddingCallback(trainer))
    ...     trainer.train()
    """

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._recent, self._epoch = PaddingMeter(), PaddingMeter()
        self._hook: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Start watching the model's inputs, which a trainer does not show to its callbacks.

        Parameters
        ----------
        args, state, control, **others
            As in `transformers.TrainerCallback`.
        """
        self._stop_watching()  # An earlier run may have ended in an error.
        lock = threading.Lock()  # `DataParallel` calls the model on a thread for each GPU.

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def count_batch(model: torch.nn.Module, _positional: Any, inputs: dict[str, Any]) -> None:
            if model.training and is_hugging_face_batch(inputs):
                with lock:
                    self._recent.update(inputs)
                    self._epoch.update(inputs)

        self._hook = others["model"].register_forward_pre_hook(count_batch, with_kwargs=True)

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Log the recent padding whenever the trainer is about to log its loss.

        Parameters
        ----------
        args, state, control, **others
            As in `transformers.TrainerCallback`.
        """
        if control.should_log:
            self._log_padding(self._recent, "padding/", control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Log the padding of the epoch, and the recent one if the trainer logs by epochs.

        Parameters
        ----------
        args, state, control, **others
            As in `transformers.TrainerCallback`.
        """
        if control.should_log:
            self._log_padding(self._recent, "padding/", control)
        self._log_padding(self._epoch, "padding_epoch/", control)

    def on_train_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        """Leave the model as it was found.

        Parameters
        ----------
        args, state, control, **others
            As in `transformers.TrainerCallback`.
        """
        self._stop_watching()

    def _log_padding(self, meter: PaddingMeter, prefix: str, control: Any) -> None:
        should_log = control.should_log
        if meter.batches:
            self._trainer.log(meter.scalars(prefix))
        control.should_log = should_log  # `log` clears it, and the loss has still to be logged.
        meter.reset()

    def _stop_watching(self) -> None:
        if self._hook is not None:
            self._hook.remove()
        self._recent.reset()
        self._epoch.reset()
