"""A dry run: a step on tensors that have shapes but no memory.

Only large tensors are fake. The weights stay real, so any way of building a model works, and so do
lengths and masks, so a model may call `.item()` or `.tolist()` on them.
"""

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import torch
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedOperatorException,
)

from asrdata.diagnostics.oom.tensor_memory import TensorTracker, list_tensors
from asrdata.errors import UsageError

_LARGE_BYTES = 4 << 20
_NEEDS_VALUES = (
    DataDependentOutputException,
    DynamicOutputShapeException,
    UnsupportedOperatorException,
)


class DryRunError(UsageError):
    """The step needs the values of a tensor that is fake."""


class DryRunTracker(TensorTracker):
    """Counts tensors as its base does, and can give the large ones a shape but no memory."""

    def __init__(self) -> None:
        super().__init__()
        self._is_faking = False
        self._fake_mode = FakeTensorMode(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        # It logs a traceback for each operation that it cannot follow, which we report ourselves.
        logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)

    @contextlib.contextmanager
    def fake_large_tensors(self) -> Iterator[None]:
        """Fake the large tensors that are made inside the block. Building the model is outside."""
        self._is_faking = True
        try:
            yield
        finally:
            self._is_faking = False

    def empty(self, shape: tuple[int, ...], device: torch.device) -> torch.Tensor:
        with self._fake_mode:
            return torch.empty(shape, device=device)

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        inputs = list_tensors((args, kwargs))
        has_fake_input = any(isinstance(tensor, FakeTensor) for tensor in inputs)
        makes_nothing_new = func.is_view or func._schema.is_mutable
        if not has_fake_input and (
            not self._is_faking or makes_nothing_new or func.namespace == "profiler"
        ):
            return func(*args, **kwargs)
        try:
            with self._fake_mode:
                result = _STAND_INS.get(func._schema.name, func)(*args, **kwargs)
        except (*_NEEDS_VALUES, RuntimeError) as error:
            if not has_fake_input:
                return func(*args, **kwargs)
            if isinstance(error, _NEEDS_VALUES) or "meta" in str(error).lower():
                raise DryRunError(
                    f"A dry run cannot follow {func}, which needs the values of a large tensor. "
                    "Run the real step: leave out --dry-run."
                ) from error
            raise
        outputs = list_tensors(result)
        if not has_fake_input and sum(t.numel() * t.element_size() for t in outputs) < _LARGE_BYTES:
            return func(*args, **kwargs)
        if func._schema.name.endswith("_") and outputs:
            return args[0]  # In place: a real tensor must not be swapped for its fake twin.
        if isinstance(result, FakeTensor) and result.numel() == 1 and result.is_floating_point():
            # A loss or a norm, which the step may well look at. Any finite value will do.
            return torch.ones(result.shape, dtype=result.dtype, device=result.device)
        return result


def _ctc_loss(
    log_probabilities: torch.Tensor, targets: torch.Tensor, *rest: Any
) -> tuple[torch.Tensor, torch.Tensor]:
    frames, size, _ = log_probabilities.shape
    longest = targets.shape[-1] if targets.ndim == 2 else -(-len(targets) // size)
    losses = log_probabilities.new_empty(size)
    return losses, log_probabilities.new_empty(size, frames, 2 * longest + 1)


def _ctc_gradient(_grad: torch.Tensor, log_probabilities: torch.Tensor, *rest: Any) -> torch.Tensor:
    return torch.empty_like(log_probabilities)


def _rnnt_loss(logits: torch.Tensor, *rest: Any) -> tuple[torch.Tensor, torch.Tensor]:
    return logits.new_empty(len(logits)), torch.empty_like(logits)


# What these operations allocate, as they have no shape-only kernel of their own.
_STAND_INS = {
    "aten::_ctc_loss": _ctc_loss,
    "aten::_ctc_loss_backward": _ctc_gradient,
    "asrdata::rnnt_loss": _rnnt_loss,
    "torchaudio::rnnt_loss": _rnnt_loss,
    "torchaudio::rnnt_loss_forward": _rnnt_loss,
}
