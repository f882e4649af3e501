"""A stand-in for cuDNN's LSTM, GRU and plain RNN, which have no meta kernel for their gradient.

The tensors are those of ATen's cudnn/RNN.cpp. cuDNN does not publish the sizes of its reserve and
its workspace. They are taken to hold every gate and two states for each frame: the reserve for
all layers, and the workspace for one.
"""

import functools
from typing import Any

import torch
from torch import Tensor

_GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}


def register_cudnn_layers(library: torch.library.Library, dispatch_key: str) -> None:
    """Register the stand-in in `library`, for padded and for packed input."""
    for name, gates in _GATES.items():
        library.impl(f"{name}.input", functools.partial(_run_padded, gates), dispatch_key)
        library.impl(f"{name}.data", functools.partial(_run_packed, gates), dispatch_key)


def _run_padded(gates: int, frames: Tensor, states: Any, weights: list[Tensor], *flags: Any) -> Any:
    *_, is_bidirectional, is_batch_first = flags
    if not is_batch_first:
        return _run_layers(gates, frames, states, weights, is_bidirectional)
    output, *final = _run_layers(gates, frames.transpose(0, 1), states, weights, is_bidirectional)
    return output.transpose(0, 1), *final


def _run_packed(
    gates: int, frames: Tensor, _sizes: Tensor, states: Any, weights: list[Tensor], *flags: Any
) -> Any:
    return _run_layers(gates, frames, states, weights, is_bidirectional=flags[-1])


def _run_layers(
    gates: int, frames: Tensor, states: Any, weights: list[Tensor], is_bidirectional: bool
) -> Any:
    states = [states] if isinstance(states, Tensor) else states
    inputs = [frames, *states, *weights]
    if torch.is_autocast_enabled("cuda"):  # It is float16 even under bfloat16.
        inputs = [tensor.half() for tensor in inputs]
    return _Layers.apply(gates, 2 if is_bidirectional else 1, len(states), *inputs)


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, gates: int, directions: int, state_count: int, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        frames, states = inputs[0].contiguous(), inputs[1 : 1 + state_count]
        positions = frames.shape[:-1]
        # With a projection, an LSTM's cell is wider than its output.
        floats_per_layer = positions.numel() * (gates + 2) * states[-1].shape[-1]
        output = frames.new_zeros((*positions, directions * states[0].shape[-1]))
        final_states = [torch.zeros_like(state) for state in states]
        workspace = frames.new_empty(directions * floats_per_layer)
        reserve = frames.new_empty(len(states[0]) * floats_per_layer)
        context.workspace_size = len(workspace)
        context.save_for_backward(output, reserve, *inputs)
        return output, *final_states

    @staticmethod
    def backward(context: Any, output_gradient: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
        _output, reserve, *inputs = context.saved_tensors
        _scratch = (
            inputs[0].contiguous(),
            output_gradient.contiguous(),
            reserve.new_empty(context.workspace_size),
        )
        return None, None, None, *(tensor.new_zeros(tensor.shape) for tensor in inputs)
