"""Measuring a step's memory: by its live tensors on a CPU, and by the allocator on a GPU."""

import contextlib
import gc
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch

from asrdata.diagnostics.oom.allowances import NCCL_BYTES
from asrdata.diagnostics.oom.live_step import LiveStep
from asrdata.diagnostics.oom.probes import Device, Outcome, ProbeSettings, format_bytes
from asrdata.diagnostics.oom.tensor_memory import TensorTracker
from asrdata.errors import Notice


class Gauge(ABC):
    """Measures the peak of each probe on one device."""

    device: Device
    torch_device: torch.device  # where the model and its batches go
    has_values = True  # In a dry run, large tensors have only a shape.

    @property
    @abstractmethod
    def live_bytes(self) -> int:
        """The memory that tensors take now."""

    @property
    def refusals(self) -> int:
        """How many allocations have been refused so far, including any that the step caught."""
        return 0

    def limit_memory(self) -> AbstractContextManager[Any]:
        """Surround the whole check."""
        return contextlib.nullcontext()

    def building(self) -> AbstractContextManager[Any]:
        """Surround the building of the step, or of a batch."""
        return contextlib.nullcontext()

    def watch(self, batch: Any) -> AbstractContextManager[Any]:
        """Surround one call of the step, in the warm-up or in a probe."""
        return contextlib.nullcontext()

    @abstractmethod
    def measure(self) -> AbstractContextManager[Any]:
        """Surround one probe, which may take several calls of the step."""

    @abstractmethod
    def read_outcome(self, step: LiveStep) -> Outcome:
        """Give the peak of the probe that has just finished."""

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Make a tensor whose values do not matter."""
        return torch.empty(shape, dtype=dtype, device=self.torch_device)


class TensorGauge(Gauge):
    """Counts the live tensors on a CPU, where there is no allocator to ask."""

    def __init__(self, settings: ProbeSettings, tracker: TensorTracker) -> None:
        self.torch_device = torch.device("cpu")
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        self.device = Device("cpu", settings.limit_bytes or total, settings.reserve_bytes)
        self._tracker, self._peak_bytes = tracker, 0

    @property
    def live_bytes(self) -> int:
        return self._tracker.live_bytes

    def building(self) -> AbstractContextManager[Any]:
        return self._tracker

    def watch(self, batch: Any) -> AbstractContextManager[Any]:
        # The peak starts with each call, since training makes its batches in other processes.
        self._tracker.reset_peak()
        self._tracker.count(getattr(batch, "__dict__", batch))
        return self._note_peak()

    @contextlib.contextmanager
    def measure(self) -> Iterator[None]:
        self._peak_bytes = 0
        yield

    def read_outcome(self, step: LiveStep) -> Outcome:
        return Outcome("finished", self._peak_bytes)

    @contextlib.contextmanager
    def _note_peak(self) -> Iterator[None]:
        with self._tracker:
            yield
        self._peak_bytes = max(self._peak_bytes, self._tracker.peak_bytes)


class CudaGauge(Gauge):
    """Asks CUDA's caching allocator for its peaks, and makes it refuse to go beyond the limit."""

    def __init__(self, settings: ProbeSettings, target: torch.device) -> None:
        self.torch_device = target
        with torch.cuda.device(target):  # Or else a context is made on GPU 0 as well.
            free, self._total_bytes = torch.cuda.mem_get_info(target)
        usable = free + torch.cuda.memory_reserved(target)
        self.device = describe_gpu(str(target), usable, settings)
        if settings.nemo and settings.training.expandable_segments:
            # NeMo's Lhotse loader sets this in training, where it lessens fragmentation.
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", FutureWarning)  # Older torch has no other name.
                torch.cuda.memory._set_allocator_settings("expandable_segments:True")

    @property
    def live_bytes(self) -> int:
        return torch.cuda.memory_allocated(self.torch_device)

    @property
    def refusals(self) -> int:
        return int(torch.cuda.memory_stats(self.torch_device).get("num_ooms", 0))

    @contextlib.contextmanager
    def limit_memory(self) -> Iterator[None]:
        target = self.torch_device
        read_fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
        before = read_fraction(target)
        # It becomes the current device, for a step that says "cuda" and for Numba's kernels.
        with torch.cuda.device(target), torch.random.fork_rng([target]):
            fraction = self.device.available_bytes / self._total_bytes
            torch.cuda.set_per_process_memory_fraction(fraction, target)
            torch.cuda.empty_cache()  # The limit is checked only when the cache has to grow.
            try:
                yield
            finally:
                torch.cuda.set_per_process_memory_fraction(before, target)
                gc.collect()
                torch.cuda.empty_cache()

    @contextlib.contextmanager
    def measure(self) -> Iterator[None]:
        # The cache is left full, since training too meets its worst batch in a fragmented one.
        torch.cuda.reset_peak_memory_stats(self.torch_device)
        yield
        torch.cuda.synchronize(self.torch_device)

    def read_outcome(self, step: LiveStep) -> Outcome:
        allocated = torch.cuda.max_memory_allocated(self.torch_device)
        return Outcome("finished", allocated, torch.cuda.max_memory_reserved(self.torch_device))


def describe_gpu(name: str, usable_bytes: int, settings: ProbeSettings) -> Device:
    """Choose the limit on a GPU of which the context and other processes leave `usable_bytes`."""
    limit, notices = settings.limit_bytes or usable_bytes, []
    if limit > usable_bytes:
        message = (
            f"The limit is lowered from {format_bytes(limit)} to the {format_bytes(usable_bytes)} "
            f"that are free on {name}. To size a job for a larger card, use --dry-run."
        )
        notices.append(Notice("limit_lowered", message))
    reserve = settings.reserve_bytes
    if settings.model and settings.training.uses_ddp:
        reserve += NCCL_BYTES
    return Device(name, min(limit, usable_bytes), reserve, tuple(notices))
