"""When the CPU kernel may stand in for torch's operators."""

import functools
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from asrdata.config.features import FeaturizerConfig
from asrdata.frontend.stages import Constants

if TYPE_CHECKING:
    from asrdata.frontend.backends.kernel import CpuKernel


def choose_kernel(
    audio: Tensor, config: FeaturizerConfig, constants: Constants
) -> "CpuKernel | None":
    """Give the kernel if it computes what torch would, and nothing needs to see torch's steps."""
    if _is_torch_recording() or not _is_plain_cpu_data(audio):
        return None

    # Numba is slow to import, and a featurizer on a GPU never needs it.
    from asrdata.frontend.backends.kernel import kernel_for

    kernel = kernel_for(config)
    return kernel if kernel and _are_unchanged(constants, config) else None


def _is_torch_recording() -> bool:
    """Tell whether operators are being compiled, exported, traced, transformed or watched."""
    return bool(
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
    )


def _is_plain_cpu_data(tensor: Tensor) -> bool:
    """Tell whether a tensor is only numbers in memory: no subclass, and no gradient of any kind."""
    return (
        type(tensor) is Tensor
        and tensor.is_cpu
        and not torch.overrides.has_torch_function((tensor,))
        and not (tensor.requires_grad and torch.is_grad_enabled())
        and unpack_dual(tensor).tangent is None
    )


def _are_unchanged(constants: Constants, config: FeaturizerConfig) -> bool:
    """Tell whether a module's arrays are still its config's. A model may replace or learn them."""
    for name, original in _make_original_bytes(config).items():
        array = getattr(constants, name)
        if not _is_plain_cpu_data(array) or array.numpy(force=True).tobytes() != original:
            return False
    return True


@functools.lru_cache(maxsize=16)
def _make_original_bytes(config: FeaturizerConfig) -> dict[str, bytes]:
    arrays = Constants(config).named_buffers()
    return {name: array.numpy().tobytes() for name, array in arrays}
