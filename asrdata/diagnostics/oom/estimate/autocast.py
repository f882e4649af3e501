"""CUDA's autocast rules, for tensors that are on the CPU.

The two devices differ most in norms, softmax and sums, which CUDA runs in float32. The dispatcher
tells which operators have a rule on CUDA, and ATen/autocast_mode.h tells which rule.
"""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor

_TO_HALF_PRECISION = {
    *("_convolution", "convolution", "conv1d", "conv2d", "conv3d", "conv_tbc", "prelu"),
    *("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"),
    *("addmm", "addmv", "addr", "addbmm", "baddbmm", "bmm", "mm", "mv", "matmul", "linear"),
    *("einsum", "chain_matmul", "linalg_multi_dot", "linalg_vecdot"),
    *("lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"),
    *("_thnn_fused_lstm_cell", "_thnn_fused_gru_cell", "_cudnn_rnn"),
    *("scaled_dot_product_attention", "_scaled_dot_product_flash_attention"),
}
_TO_WIDEST_INPUT = {
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "grid_sampler"),
    *("index_put", "tensordot", "scatter_add"),
}
_WITH_FLOAT32_RESULT = {
    *("softmax", "log_softmax", "sum", "cumsum", "prod", "cumprod"),
    *("linalg_vector_norm", "linalg_matrix_norm"),
}
# Every other operator with a rule gets its inputs in float32.

_CASTABLE_TYPES = (torch.float32, torch.float16, torch.bfloat16)
_AUTOCAST_KEY = torch._C.DispatchKeySet(torch._C.DispatchKey.AutocastCPU)


@contextlib.contextmanager
def follow_cuda_autocast(library: torch.library.Library) -> Iterator[None]:
    """Make autocast on either device act on CPU tensors, and by CUDA's rules.

    The rules are registered in `library`, and go when it does.
    """
    caster = _Caster()
    on_cuda, on_cpu = _list_operators("AutocastCUDA"), _list_operators("AutocastCPU")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Torch warns that its kernels are overridden.
        for name in on_cpu - on_cuda:
            library.impl(name, torch.library.fallthrough_kernel, "AutocastCPU")
        for name in on_cuda:
            library.impl(name, caster.make_kernel(name), "AutocastCPU")
    clear_torchs_cache = torch.clear_autocast_cache
    dtypes = {device: torch.get_autocast_dtype(device) for device in ("cpu", "cuda")}

    def clear_caches() -> None:
        clear_torchs_cache()
        caster.weights.clear()

    try:
        with mock.patch.multiple(
            torch,
            set_autocast_enabled=_set_on_both_devices(torch.set_autocast_enabled),
            set_autocast_dtype=_set_on_both_devices(torch.set_autocast_dtype),
            clear_autocast_cache=clear_caches,
        ):
            yield
    finally:  # Leaving an autocast block has given both devices the default type of one.
        for device, dtype in dtypes.items():
            torch.set_autocast_dtype(device, dtype)


class _Caster:
    def __init__(self) -> None:
        # Autocast keeps each weight's cast until its outermost block ends. Holding the weight
        # too keeps its id from being used again.
        self.weights: dict[int, tuple[Tensor, Tensor]] = {}

    def make_kernel(self, name: str) -> Callable[..., Any]:
        packet, _, overload = name.partition(".")
        operator = getattr(getattr(torch.ops.aten, packet), overload or "default")

        def run_operator(*args: Any, **kwargs: Any) -> Any:
            with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEY):
                if packet in _WITH_FLOAT32_RESULT:
                    return operator(*args, **_ask_for_float32(args, kwargs))
                cast = functools.partial(self._cast, dtype=_choose_input_type(packet, args))
                return operator(*map(cast, args), **{key: cast(kwargs[key]) for key in kwargs})

        return run_operator

    def _cast(self, value: Any, dtype: torch.dtype) -> Any:
        if isinstance(value, list):
            return [self._cast(item, dtype) for item in value]
        if not _is_castable(value) or value.dtype == dtype:
            return value
        is_weight = value.requires_grad and value.is_leaf and not value._is_view()
        if not (is_weight and value.dtype == torch.float32 and torch.is_autocast_cache_enabled()):
            return value.to(dtype)
        if id(value) not in self.weights:
            with torch.enable_grad():  # A later use of the cast may need its gradient.
                self.weights[id(value)] = value, value.to(dtype)
        return self.weights[id(value)][1]


def _choose_input_type(packet: str, args: tuple[Any, ...]) -> torch.dtype:
    half_precision = torch.get_autocast_dtype("cpu")
    if packet in _TO_HALF_PRECISION:
        return half_precision
    if packet in _TO_WIDEST_INPUT:
        has_float32 = any(_is_castable(value) and value.dtype == torch.float32 for value in args)
        return torch.float32 if has_float32 else half_precision
    return torch.float32


def _ask_for_float32(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Add the argument `dtype`, unless the caller has chosen one."""
    has_chosen = any(isinstance(value, torch.dtype) for value in (*args, *kwargs.values()))
    if has_chosen or not _is_castable(args[0]):
        return kwargs
    return {**kwargs, "dtype": torch.float32}


def _is_castable(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in _CASTABLE_TYPES


def _set_on_both_devices(set_state: Callable[..., None]) -> Callable[..., None]:
    """Wrap a setter of autocast's state. The step reads CUDA's, and the dispatcher the CPU's."""

    def set_both(*arguments: Any) -> None:
        set_state("cuda", arguments[-1])
        set_state("cpu", arguments[-1])

    return set_both


def _list_operators(dispatch_key: str) -> set[str]:
    names = torch._C._dispatch_get_registrations_for_dispatch_key(dispatch_key)
    return {name.removeprefix("aten::") for name in names if name.startswith("aten::")}
