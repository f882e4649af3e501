"""Stand-ins for the losses that have no meta kernel. Each allocates what the real one does."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from asrdata.diagnostics.oom.dry_run.shapes import Layout

_NEMO_KERNELS = "nemo.collections.asr.parts.numba.rnnt_loss.rnnt"


@contextlib.contextmanager
def replace_nemo_losses() -> Iterator[None]:
    """Replace the kernels of NeMo's RNN-T, TDT and multi-blank losses, if NeMo is in use.

    The code around them still runs, and allocates the gradient in the forward pass.
    """
    if _NEMO_KERNELS not in sys.modules:
        yield
        return
    # A GPU keeps alphas, betas and the softmax's denominators. A CPU keeps two scores for these.
    on_gpu = functools.partial(_allocate_nemo_workspace, lattices=3)
    with mock.patch.multiple(
        sys.modules[_NEMO_KERNELS],
        rnnt_loss_cpu=functools.partial(_allocate_nemo_workspace, lattices=4),
        rnnt_loss_gpu=on_gpu,
        tdt_loss_gpu=on_gpu,
        multiblank_rnnt_loss_gpu=on_gpu,
    ):
        yield


def _allocate_nemo_workspace(logits: Tensor, *_: Any, lattices: int, **_named: Any) -> None:
    logits.new_empty((lattices, *logits.shape[:3]), dtype=torch.float32)


def _size_ctc_loss(
    log_probabilities: Tensor,
    targets: Tensor,
    _frame_lengths: Any,
    target_lengths: Tensor | Sequence[int],
    *_: Any,
) -> tuple[Tensor, Tensor]:
    """Make each row's loss, and the alphas that are kept for the backward pass."""
    frames, size, _classes = log_probabilities.shape
    longest = int(torch.as_tensor(target_lengths).max())
    alphas = _make_like(log_probabilities, size, frames, 2 * longest + 1)
    return _make_like(log_probabilities, size), alphas


def _size_ctc_gradient(_loss_gradient: Tensor, log_probabilities: Tensor, *_: Any) -> Tensor:
    return _make_like(log_probabilities, *log_probabilities.shape)


def _size_rnnt_loss(logits: Tensor, *_: Any, **_named: Any) -> tuple[Tensor, Tensor]:
    """Make each row's loss, and the gradient that is kept for the backward pass."""
    return _make_like(logits, len(logits)), _make_like(logits, *logits.shape)


def _make_like(tensor: Tensor, *shape: int) -> Tensor:
    return Layout(shape, None, tensor.dtype).make_tensor(tensor.device)


TORCHAUDIO_RNNT_LOSSES = ("torchaudio::rnnt_loss", "torchaudio::rnnt_loss_forward")
LOSS_OPERATORS: dict[str, Callable[..., Any]] = {
    "aten::_use_cudnn_ctc_loss": lambda *_: False,
    "aten::_ctc_loss": _size_ctc_loss,
    "aten::_ctc_loss_backward": _size_ctc_gradient,
    "asrdata::rnnt_loss": _size_rnnt_loss,
    **dict.fromkeys(TORCHAUDIO_RNNT_LOSSES, _size_rnnt_loss),
}
