"""The peak of live tensor memory, where there is no allocator to ask."""

import weakref
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


class TensorTracker(TorchDispatchMode):
    """Counts each storage from the first operation that touches it until it is freed.

    Memory that an operation takes and gives back before it returns is not seen.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.live_bytes = self.peak_bytes = 0
        self._sizes: dict[int, int] = {}

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self.count((args, kwargs))
        result = self._run(func, args, kwargs or {})
        self.count(result)
        return result

    def count(self, tensors: Any) -> None:
        for tensor in list_tensors(tensors):
            if tensor.is_meta:
                continue
            for part in (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,):
                self._count_storage(part.untyped_storage())
        self.peak_bytes = max(self.peak_bytes, self.live_bytes)

    def reset_peak(self) -> None:
        self.peak_bytes = self.live_bytes

    def _run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)

    def _count_storage(self, storage: torch.UntypedStorage) -> None:
        key = id(storage)  # torch keeps this Python object for as long as the storage lives.
        if key not in self._sizes:
            weakref.finalize(storage, self._free, key).atexit = False
        self.live_bytes += storage.nbytes() - self._sizes.get(key, 0)  # It may have been resized.
        self._sizes[key] = storage.nbytes()

    def _free(self, key: int) -> None:
        self.live_bytes -= self._sizes.pop(key)


def list_tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
