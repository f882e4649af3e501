"""The order in which a dry run takes and frees memory, and what each piece of it is for."""

import collections
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import torch
from torch import Tensor

from asrdata.diagnostics.oom.dry_run.losses import TORCHAUDIO_RNNT_LOSSES
from asrdata.diagnostics.oom.dry_run.tracker import DryRunTracker
from asrdata.diagnostics.oom.estimate.workspace import list_workspaces
from asrdata.diagnostics.oom.tensor_memory import list_storages, list_tensors

Purpose = Literal["weights", "gradients", "optimizer", "activations", "other", "ddp", "workspace"]


@dataclass(slots=True, eq=False)
class Allocation:
    size: int
    purpose: Purpose  # It may be learnt only after the memory has been taken.


@dataclass
class Timeline:
    """One call of a step, starting with the tensors that were alive before it."""

    events: list[tuple[Allocation, int]] = field(default_factory=list)  # bytes taken or freed
    peak_bytes: int = 0  # of the tensors, without kernels' workspace
    events_until_peak: int = 0
    most_torchaudio_logits: int = 0  # in one call of its transducer loss

    def sum_peak_by_purpose(self) -> dict[Purpose, int]:
        totals: dict[Purpose, int] = collections.defaultdict(int)
        for allocation, change in self.events[: self.events_until_peak]:
            totals[allocation.purpose] += change
        return totals


class TimelineTracker(DryRunTracker):
    """Follows a dry run, and records a timeline from each `reset_peak` on."""

    def __init__(self) -> None:
        super().__init__()
        self.timeline = Timeline()
        self._allocations: dict[int, Allocation] = {}  # by the storage's key
        self._weights: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()

    @property
    def weights(self) -> list[Tensor]:
        """The live parameters that have been counted."""
        return list(self._weights.values())

    def reset_peak(self) -> None:
        super().reset_peak()
        for allocation in list(self._allocations.values()):
            if allocation.purpose == "activations":  # It has outlived a step.
                allocation.purpose = "other"
        events = [(allocation, allocation.size) for allocation in list(self._allocations.values())]
        self.timeline = Timeline(events, self.live_bytes, len(events))

    def label(self, tensors: Any, purpose: Purpose) -> None:
        """Count some tensors, and say what they are for."""
        self.count(tensors)
        for tensor in list_tensors(tensors):
            for storage in list_storages(tensor):
                self._allocations[id(storage)].purpose = purpose

    def _count_tensor(self, tensor: Tensor) -> None:
        super()._count_tensor(tensor)
        if type(tensor) is torch.nn.Parameter:
            self._weights[id(tensor)] = tensor

    def _allocate(self, key: int, size: int) -> None:
        super()._allocate(key, size)
        timeline = self.timeline
        self._allocations[key] = Allocation(size, "activations")
        timeline.events.append((self._allocations[key], size))
        if self.live_bytes > timeline.peak_bytes:
            timeline.peak_bytes, timeline.events_until_peak = self.live_bytes, len(timeline.events)

    def _free(self, key: int) -> None:
        super()._free(key)
        allocation = self._allocations.pop(key)
        self.timeline.events.append((allocation, -allocation.size))

    def _finish_operation(self, operator: str, args: Sequence[Any], result: Any) -> None:
        timeline = self.timeline
        if sizes := list_workspaces(operator, args, result):
            buffers = [Allocation(size, "workspace") for size in sizes]
            timeline.events += [(buffer, buffer.size) for buffer in buffers]
            timeline.events += [(buffer, -buffer.size) for buffer in buffers]
        if operator in TORCHAUDIO_RNNT_LOSSES:
            timeline.most_torchaudio_logits = max(timeline.most_torchaudio_logits, args[0].numel())
