"""Deciding, for each operation of a dry run, between computing it and only sizing it.

The model is built for real, so any way of building it works. In the step, what is large has only
a shape, and so has all that is computed from it. Lengths and masks keep their values, so a model
may call `.item()` or `.tolist()` on them.
"""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from asrdata.diagnostics.oom.dry_run.losses import LOSS_OPERATORS, replace_nemo_losses
from asrdata.diagnostics.oom.dry_run.obstacles import DryRunError, LoopDetector, stop_dry_run
from asrdata.diagnostics.oom.dry_run.shapes import (
    ShapeTensor,
    find_traits,
    infer_layouts,
    list_layouts,
    protect_real_tensors,
    run_on_shapes,
)
from asrdata.diagnostics.oom.tensor_memory import TensorTracker, list_tensors

_LARGE_FLOAT_BYTES = 4 << 20
_LARGE_INTEGER_BYTES = 256 << 20  # Lengths are often computed from a mask over all samples.
_LARGE_WEIGHT_ELEMENTS = 4096


class DryRunTracker(TensorTracker):
    """Counts tensors as its base does, and can give the large ones a shape but no memory."""

    def __init__(self) -> None:
        super().__init__()
        self._loop_detector: LoopDetector | None = None  # There is one during a step.
        # Storages of integers or flags, into which unknown values have been written.
        self._stale: set[int] = set()

    @contextlib.contextmanager
    def follow_step(self, batch: Any) -> Iterator[None]:
        """Size the operations of one step, while the tracker is active."""
        rows = max((len(tensor) for tensor in list_tensors(batch) if tensor.ndim), default=0)
        self._loop_detector = LoopDetector(rows)
        try:
            with replace_nemo_losses(), protect_real_tensors():
                yield
        finally:
            self._loop_detector = None

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C.DisableTorchFunction():  # The estimate's disguise is only for the step.
            inputs = list_tensors((args, kwargs))
            for tensor in inputs:
                self._count_tensor(tensor)
            result = self._run_operation(func, args, kwargs, inputs)
            self.count(result)
            self._finish_operation(func._schema.name, args, result)
        return result

    def _run_operation(
        self, func: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]
    ) -> Any:
        if self._loop_detector is None or func.namespace == "profiler":
            return func(*args, **kwargs)
        self._loop_detector.note_operation()
        if any(map(self._lacks_values, inputs)) or _is_costly(func, args, kwargs, inputs):
            return self._size_operation(func, args, kwargs)
        return func(*args, **kwargs)

    def _finish_operation(self, operator: str, args: Sequence[Any], result: Any) -> None:
        """Let a subclass see an operation whose results have been counted."""

    def _free(self, key: int) -> None:
        super()._free(key)
        self._stale.discard(key)

    def _lacks_values(self, tensor: Tensor) -> bool:
        if isinstance(tensor, ShapeTensor):
            return True
        return bool(self._stale) and id(tensor.untyped_storage()) in self._stale

    def _size_operation(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # A loss or a norm is something that the step may well look at. Any finite value will do.
        if func is torch.ops.aten._local_scalar_dense.default and args[0].is_floating_point():
            return 1.0
        result = _run_stand_in_or_meta_kernel(func, args, kwargs)
        traits = find_traits(func)
        if traits.is_in_place and not traits.is_view:
            self._mark_stale(args[0])
        elif _is_one_number(result) and not (traits.is_view or traits.out_names):
            return torch.ones(result.shape, dtype=result.dtype, device=result.device)
        return result

    def _mark_stale(self, written: Any) -> None:
        for tensor in list_tensors(written):
            if not (isinstance(tensor, ShapeTensor) or tensor.is_floating_point()):
                self._stale.add(id(tensor.untyped_storage()))


def _is_costly(
    func: Any, args: Sequence[Any], kwargs: dict[str, Any], inputs: list[Tensor]
) -> bool:
    """Tell whether an operation is not worth computing, although its inputs have values."""
    traits = find_traits(func)
    if traits.is_view or traits.shape_depends_on_values:
        return False
    if not traits.runs_on_cpu or func._schema.name in LOSS_OPERATORS:
        return True
    reads_weights = any(map(_is_large_weight, inputs))
    if traits.is_in_place:
        return reads_weights
    try:
        layouts = list_layouts(infer_layouts(func, args, kwargs))
    except (RuntimeError, TypeError, ValueError):  # The real kernel knows better.
        return False
    for layout in layouts:
        size = math.prod(layout.shape) * layout.dtype.itemsize
        if layout.dtype.is_floating_point or layout.dtype.is_complex:
            if reads_weights or size >= _LARGE_FLOAT_BYTES:
                return True
        elif size >= _LARGE_INTEGER_BYTES:
            return True
    return False


def _run_stand_in_or_meta_kernel(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if stand_in := LOSS_OPERATORS.get(func._schema.name):
        return stand_in(*args, **kwargs)
    try:
        return run_on_shapes(func, args, kwargs)
    except DryRunError:
        raise
    except RuntimeError as error:
        has_no_meta_kernel = isinstance(error, NotImplementedError) or "meta" in str(error).lower()
        if has_no_meta_kernel or find_traits(func).shape_depends_on_values:
            stop_dry_run(f"{func}, which needs the values of a large tensor")
        raise


def _is_large_weight(tensor: Tensor) -> bool:
    return type(tensor) is torch.nn.Parameter and tensor.numel() >= _LARGE_WEIGHT_ELEMENTS


def _is_one_number(result: Any) -> bool:
    return isinstance(result, ShapeTensor) and result.numel() == 1 and result.is_floating_point()
