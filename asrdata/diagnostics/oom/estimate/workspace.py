"""The memory that CUDA's kernels take from the allocator, and give back before they return."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from asrdata.diagnostics.oom.dry_run.losses import TORCHAUDIO_RNNT_LOSSES
from asrdata.diagnostics.oom.tensor_memory import list_tensors

_FLOAT32_BYTES = 4


def list_workspaces(operator: str, args: Sequence[Any], result: Any) -> list[int]:
    """List the sizes in bytes of the buffers that an operation holds beside its results."""
    rule = _RULES.get(operator)
    return rule(args, result) if rule else []


def _copy_strided_inputs(args: Sequence[Any], _result: Any) -> list[int]:
    return [tensor.nbytes for tensor in list_tensors(args) if not tensor.is_contiguous()]


def _convolve(args: Sequence[Any], output: Tensor) -> list[int]:
    inputs, weight = args[:2]
    return _copy_strided_inputs(args, output) + _transpose_for_cudnn(inputs, weight, output)


def _convolve_backward(args: Sequence[Any], result: Any) -> list[int]:
    output_gradient, inputs, weight = args[:3]
    transposed = _transpose_for_cudnn(inputs, weight, output_gradient)
    return _copy_strided_inputs(args, result) + transposed


def _transpose_for_cudnn(inputs: Tensor, weight: Tensor, output: Tensor) -> list[int]:
    """Size the channels-last copies on which tensor cores work. A depthwise kernel needs none."""
    has_one_channel_per_filter = weight.shape[1] == 1
    return [] if has_one_channel_per_filter else [inputs.nbytes + weight.nbytes + output.nbytes]


def _softmax_backward(args: Sequence[Any], result: Any) -> list[int]:
    """The kernel is given the product of the output and its gradient."""
    return [args[0].nbytes, *_copy_strided_inputs(args, result)]


def _attend_backward(args: Sequence[Any], _result: Any) -> list[int]:
    """The query's gradient is summed in float32."""
    _output_gradient, query = args[:2]
    return [query.numel() * _FLOAT32_BYTES]


def _ctc_backward(args: Sequence[Any], _result: Any) -> list[int]:
    """The betas are as large as the alphas, and the blanks' share of the two is summed."""
    alphas = args[6]
    return [alphas.nbytes, alphas.nbytes]


def _rnnt_loss(args: Sequence[Any], _result: Any) -> list[int]:
    """For each node of the lattice, there are a denominator, two scores, an alpha and a beta."""
    return [5 * args[0].shape[:3].numel() * _FLOAT32_BYTES]


_NEED_CONTIGUOUS_INPUTS = (
    *("aten::_softmax", "aten::_log_softmax", "aten::_log_softmax_backward_data"),
    *("aten::native_layer_norm", "aten::native_layer_norm_backward"),
    *("aten::native_batch_norm", "aten::native_batch_norm_backward"),
)
_RULES: dict[str, Callable[[Sequence[Any], Any], list[int]]] = {
    **dict.fromkeys(_NEED_CONTIGUOUS_INPUTS, _copy_strided_inputs),
    "aten::convolution": _convolve,
    "aten::convolution_backward": _convolve_backward,
    "aten::_softmax_backward_data": _softmax_backward,
    "aten::_scaled_dot_product_flash_attention_backward": _attend_backward,
    "aten::_scaled_dot_product_efficient_attention_backward": _attend_backward,
    "aten::_ctc_loss_backward": _ctc_backward,
    **dict.fromkeys(TORCHAUDIO_RNNT_LOSSES, _rnnt_loss),
}
