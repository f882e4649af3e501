"""Padding in the experiment log of a Lightning `Trainer`."""

import importlib
import importlib.util
from collections.abc import Callable
from typing import Any

from asrdata.config.tokenizers import TokenizerLike
from asrdata.errors import UsageError
from asrdata.training.meter import PaddingMeter


def _find_callback_classes() -> list[type]:
    """Find `Callback` under both of Lightning's names. A trainer takes only its own kind."""
    modules = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
    classes = [
        importlib.import_module(module).Callback
        for package, module in modules.items()
        if importlib.util.find_spec(package)
    ]
    if not classes:
        raise UsageError("PaddingCallback needs one more package: pip install lightning")
    return classes


class PaddingCallback(*_find_callback_classes()):  # type: ignore[misc]
    """Logs the padding of the training batches to the loggers of a Lightning `Trainer`.

    `padding/*` covers the last `log_every_n_steps` steps, and `padding_epoch/*` an epoch. The
    figures are those of rank 0, which is the rank that logs.

    Parameters
    ----------
    select : callable, optional
        Takes a batch, and returns it in a form that `PaddingMeter.update` knows.
    tokenizer : str, path, tokenizer or callable, default "chars"
        Counts the tokens of Lhotse's batches, as in `PaddingMeter`.

    Examples
    --------
    >>> import lightning
    >>> trainer = lightning.Trainer(callbacks=[asrdata.PaddingCallback()], accelerator="cpu")
    """

    def __init__(
        self, select: Callable[[Any], Any] | None = None, tokenizer: TokenizerLike = "chars"
    ) -> None:
        self._select = select
        self._recent, self._epoch = PaddingMeter(tokenizer), PaddingMeter(tokenizer)

    def on_train_batch_start(
        self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int
    ) -> None:
        """Count a batch, and log if it is time. Lightning calls this.

        Parameters
        ----------
        trainer, pl_module, batch, batch_idx
            As in Lightning's `Callback`.
        """
        selected = self._select(batch) if self._select else batch
        self._recent.update(selected)
        self._epoch.update(selected)
        if self._recent.batches >= trainer.log_every_n_steps * trainer.accumulate_grad_batches:
            _log_padding(trainer, self._recent, "padding/")

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        """Log the padding of the epoch. Lightning calls this.

        Parameters
        ----------
        trainer, pl_module
            As in Lightning's `Callback`.
        """
        _log_padding(trainer, self._epoch, "padding_epoch/")


def _log_padding(trainer: Any, meter: PaddingMeter, prefix: str) -> None:
    for logger in trainer.loggers:
        logger.log_metrics(meter.scalars(prefix), step=trainer.global_step)
    meter.reset()
