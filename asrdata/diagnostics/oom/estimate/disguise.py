"""Letting a step that was written for a GPU run on CPU tensors.

Whatever it sends to CUDA stays on the CPU. While it runs, tensors say that they are on CUDA, so
it takes the branches that it would take there: NeMo skips a log-softmax over its joint, and
optimizers update all weights at once.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from asrdata.diagnostics.oom.dry_run.obstacles import stop_dry_run
from asrdata.diagnostics.oom.estimate.autocast import follow_cuda_autocast
from asrdata.diagnostics.oom.estimate.kernels import register_cuda_kernels
from asrdata.diagnostics.oom.estimate.recurrent import register_cudnn_layers

GPU = torch.device("cuda", 0)

_ANSWERS: dict[Any, Any] = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    Tensor.get_device: GPU.index,
}
# These check a tensor's device against what torch's compiled code has made of it.
_MODULES_TOLD_THE_TRUTH = ("torch.nn.utils.rnn", "torch.utils.checkpoint")
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
_LIBRARIES = ("asrdata", "nemo", "torch", "transformers")  # also if installed from a checkout
_CUDA_FUNCTIONS = {  # and what they return
    "current_device": GPU.index,
    "is_bf16_supported": True,
    "is_current_stream_capturing": False,
    "reset_peak_memory_stats": None,
    "set_device": None,
    "synchronize": None,
    "_exchange_device": GPU.index,
    "_maybe_exchange_device": GPU.index,
}


@contextlib.contextmanager
def accept_cuda(on_move: Callable[[Tensor], None]) -> Iterator[None]:
    """Let a model be built for CUDA. `on_move` is given each tensor that is sent there.

    Tensors still say where they really are, as libraries that load weights expect.
    """
    with _replace_cuda_functions(), _Redirection(on_move, answers={}):
        yield


@contextlib.contextmanager
def pose_as_cuda(on_move: Callable[[Tensor], None]) -> Iterator[None]:
    """Let a step run as on CUDA: with its branches, its kernels and its autocast."""
    redirection = _Redirection(on_move, _ANSWERS)
    run_backward = torch.autograd._engine_run_backward  # type: ignore[attr-defined]

    def run_backward_in_disguise(*args: Any, **kwargs: Any) -> Any:
        # Torch leaves the mode for backward(), in which a checkpointed layer runs once more.
        with redirection:
            return run_backward(*args, **kwargs)

    with torch.library._scoped_library("aten", "IMPL") as library:
        register_cuda_kernels(library)
        register_cudnn_layers(library, "AutogradCPU")
        with (
            follow_cuda_autocast(library),
            _replace_cuda_functions(),
            mock.patch.object(torch.autograd, "_engine_run_backward", run_backward_in_disguise),
            redirection,
        ):
            yield


class _Redirection(TorchFunctionMode):
    """Replaces CUDA by the CPU in every call, and gives set answers to questions of place."""

    def __init__(self, on_move: Callable[[Tensor], None], answers: dict[Any, Any]) -> None:
        super().__init__()
        self._on_move, self._answers = on_move, answers

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in self._answers and not args[0].is_meta:
            asker = sys._getframe(1).f_globals.get("__name__")
            return func(*args) if asker in _MODULES_TOLD_THE_TRUTH else self._answers[func]
        if func is Tensor.pin_memory:
            return args[0]
        if func is Tensor.cuda:
            func, args, kwargs = Tensor.to, (args[0], GPU), {}
        if func is Tensor.to and len(args) > 1 and _is_cuda(args[1]):
            args = args[0], "cpu", *args[2:]
        elif _is_cuda(kwargs.get("device")) and func is not torch._C._nn._parse_to:
            kwargs = {**kwargs, "device": "cpu"}
        else:
            return func(*args, **kwargs)
        moved = func(*args, **kwargs)
        self._on_move(moved)
        return moved


def _is_cuda(device: Any) -> bool:
    if isinstance(device, str | torch.device):
        return str(device).startswith("cuda")
    return type(device) is int


@contextlib.contextmanager
def _replace_cuda_functions() -> Iterator[None]:
    """Answer the harmless calls of `torch.cuda`, and stop at any that needs a missing GPU."""
    functions: dict[str, Any] = {
        name: _make_constant_function(value) for name, value in _CUDA_FUNCTIONS.items()
    }
    if not torch.cuda.is_available():
        functions["_lazy_init"] = lambda: stop_dry_run("a call that needs a real GPU")
        functions["is_available"] = _is_asked_by_users_code
    with (
        mock.patch.multiple(torch.cuda, **functions),
        # Autocast and the gradient scaler would switch themselves off.
        mock.patch.object(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
        # It asks cuDNN, and changes nothing but where the weights lie.
        mock.patch.object(torch.nn.RNNBase, "flatten_parameters", lambda _layer: None),
    ):
        yield


def _is_asked_by_users_code() -> bool:
    """Say that there is a GPU, except to installed libraries, which would go on to open it."""
    asker = sys._getframe(1)
    package = asker.f_globals.get("__name__", "").partition(".")[0]
    is_installed = not _LIBRARY_FOLDERS.isdisjoint(Path(asker.f_code.co_filename).parts)
    return not (is_installed or package in _LIBRARIES)


def _make_constant_function(value: Any) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: value
