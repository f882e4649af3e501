"""The kernels that torch chooses on CUDA, where its choice on a CPU would take other memory.

The choice is that for a GPU of the Ampere generation or later.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from asrdata.diagnostics.oom.dry_run.shapes import ShapeTensor

aten = torch.ops.aten

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_HALF_TYPES = (torch.float16, torch.bfloat16)
_LARGEST_FLASH_HEAD = 256
_ALIGNMENT = 8  # of a flash kernel's heads and of an efficient kernel's mask, in elements
_EFFICIENT_HEAD_BYTES = 16  # An efficient kernel's head is a multiple of this.


def register_cuda_kernels(library: torch.library.Library) -> None:
    """Register the choices in `library`. They go when it does."""
    library.impl("scaled_dot_product_attention", attend, "AutogradCPU")
    library.impl("dropout", _drop_out, "AutogradCPU")
    library.impl("softmax.int", _make_softmax(aten.softmax.int, aten._softmax), "AutogradCPU")
    log_softmax = _make_softmax(aten.log_softmax.int, aten._log_softmax)
    library.impl("log_softmax.int", log_softmax, "AutogradCPU")


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    **grouping: bool,
) -> Any:
    """Run flash attention if it can take the inputs, or else the efficient or the plain kernel.

    cuDNN's kernel, which newer GPUs may prefer, keeps the same tensors as the first two.
    """
    inputs = query, key, value
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill_(mask, -math.inf)
    if mask is None and _suits_flash_kernel(query, key, value, is_causal):
        padded = map(_pad_last_axis, inputs)
        output = aten._scaled_dot_product_flash_attention(*padded, dropout, is_causal)[0]
        return output[..., : query.shape[-1]] if query.shape[-1] % _ALIGNMENT else output
    if _suits_efficient_kernel(query, key, value):
        if mask is not None:
            mask = _pad_last_axis(mask)[..., : mask.shape[-1]]
            mask = mask.expand(*query.shape[:3], key.shape[2])
        needs_gradient = torch.is_grad_enabled() and any(each.requires_grad for each in inputs)
        kernel = aten._scaled_dot_product_efficient_attention
        return kernel(*inputs, mask, needs_gradient, dropout, is_causal)[0]
    return aten._scaled_dot_product_attention_math(*inputs, mask, dropout, is_causal, **grouping)[0]


def _suits_fused_kernels(query: Tensor, key: Tensor, value: Tensor) -> bool:
    inputs = query, key, value
    return all(each.ndim == 4 and each.stride(-1) == 1 and len(each) == len(key) for each in inputs)


def _suits_flash_kernel(query: Tensor, key: Tensor, value: Tensor, is_causal: bool) -> bool:
    return (
        torch.backends.cuda.flash_sdp_enabled()
        and _suits_fused_kernels(query, key, value)
        and query.dtype in _HALF_TYPES
        and query.shape[-1] == value.shape[-1] <= _LARGEST_FLASH_HEAD
        and (not is_causal or query.shape[2] == key.shape[2])
    )


def _suits_efficient_kernel(query: Tensor, key: Tensor, value: Tensor) -> bool:
    head_bytes = (each.shape[-1] * each.element_size() for each in (query, value))
    return (
        torch.backends.cuda.mem_efficient_sdp_enabled()
        and _suits_fused_kernels(query, key, value)
        and query.dtype in (torch.float32, *_HALF_TYPES)
        and query.shape[1] == key.shape[1]
        and all(size % _EFFICIENT_HEAD_BYTES == 0 for size in head_bytes)
    )


def _pad_last_axis(tensor: Tensor) -> Tensor:
    missing = -tensor.shape[-1] % _ALIGNMENT
    return pad(tensor, (0, missing)) if missing else tensor


def _drop_out(inputs: Tensor, probability: float, is_training: bool) -> Any:
    """Keep a mask of one byte for each element, where a CPU keeps a float."""
    if is_training and 0 < probability < 1 and inputs.numel():
        return aten.native_dropout(inputs, probability, is_training)[0]
    return aten.dropout.default._op_dk(_COMPOSITE, inputs, probability, is_training)


def _make_softmax(operator: Any, kernel: Any) -> Any:
    """Make a softmax that goes from float16 to float32 without a float32 copy of its input."""

    def run_softmax(inputs: Tensor, axis: int, dtype: torch.dtype | None = None) -> Any:
        widens = inputs.dtype == torch.float16 and dtype == torch.float32
        if widens and isinstance(inputs, ShapeTensor):  # A CPU cannot compute this.
            return kernel(inputs, axis, True)
        return operator._op_dk(_COMPOSITE, inputs, axis, dtype)

    return run_softmax
