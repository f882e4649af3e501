"""The peak of live tensor memory, where there is no allocator to ask."""

import weakref
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode


class TensorTracker(TorchDispatchMode):
    """Counts each storage from the first operation that touches it until it is freed.

    Memory that an operation takes and gives back before it returns is not seen.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live_bytes = self.peak_bytes = 0
        self._sizes: dict[int, int] = {}  # by the storage's key

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.count((args, kwargs))
        result = func(*args, **(kwargs or {}))
        self.count(result)
        return result

    def count(self, tensors: Any) -> None:
        """Count a tensor, or all those in nested lists, tuples and mappings."""
        for tensor in list_tensors(tensors):
            self._count_tensor(tensor)

    def reset_peak(self) -> None:
        self.peak_bytes = self.live_bytes

    def _count_tensor(self, tensor: torch.Tensor) -> None:
        for storage in list_storages(tensor):
            key = id(storage)  # torch keeps this Python object for as long as the storage lives.
            known_size = self._sizes.get(key)
            if known_size == storage.nbytes():
                continue
            if known_size is None:
                weakref.finalize(storage, self._free, key).atexit = False
            else:  # It has been resized.
                self._free(key)
            self._allocate(key, storage.nbytes())

    def _allocate(self, key: int, size: int) -> None:
        self._sizes[key] = size
        self.live_bytes += size
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def _free(self, key: int) -> None:
        self.live_bytes -= self._sizes.pop(key)


def list_storages(tensor: torch.Tensor) -> list[torch.UntypedStorage]:
    if tensor.is_meta:
        return []
    if tensor.is_sparse:
        return [tensor._indices().untyped_storage(), tensor._values().untyped_storage()]
    return [tensor.untyped_storage()]


def list_tensors(tree: Any) -> list[torch.Tensor]:
    """List the tensors in nested containers. Torch's pytree would double a dry run's time."""
    found, waiting = [], [tree]
    for item in waiting:
        if isinstance(item, int | float) or item is None:
            continue
        if isinstance(item, list | tuple):
            waiting += item
        elif isinstance(item, torch.Tensor):
            found.append(item)
        elif isinstance(item, Mapping):
            waiting += item.values()
    return found
