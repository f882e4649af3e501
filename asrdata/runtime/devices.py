"""The torch device that a user names."""

import torch

from asrdata.errors import UsageError


def torch_device(name: str | None) -> torch.device:
    """Find the device of this name. None stands for CUDA if there is a GPU, and else the CPU."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise UsageError(f"The device must be cpu, cuda or cuda:N, not {name!r}.") from error
    if device.type == "cpu":
        return device
    if device.type != "cuda" or (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"There is no device {name} here. Use --device cpu.")
    return torch.device(
        "cuda", torch.cuda.current_device() if device.index is None else device.index
    )
