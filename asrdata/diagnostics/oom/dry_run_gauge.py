"""Measuring a dry run."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from asrdata.diagnostics.oom.dry_run import DryRunTracker
from asrdata.diagnostics.oom.gauges import Gauge, TensorGauge
from asrdata.diagnostics.oom.probes import ProbeSettings


class DryRunGauge(TensorGauge):
    """Counts tensors as its base does, while the large ones have a shape but no memory."""

    has_values = False
    _tracker: DryRunTracker

    @contextlib.contextmanager
    def watch(self, batch: Any) -> Iterator[None]:
        with super().watch(batch), self._tracker.fake_large_tensors():
            yield

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return self._tracker.empty(shape, self.torch_device).to(dtype)


def open_dry_run_gauge(settings: ProbeSettings) -> Gauge:
    return DryRunGauge(settings, DryRunTracker())
