"""Measuring a dry run: of a CPU's tensors, or as an estimate for a GPU."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import torch

from asrdata.diagnostics.oom.dry_run.shapes import Layout
from asrdata.diagnostics.oom.dry_run.tracker import DryRunTracker
from asrdata.diagnostics.oom.estimate.gauge import EstimateGauge, OnDeviceEstimateGauge
from asrdata.diagnostics.oom.gauges import Gauge, TensorGauge
from asrdata.diagnostics.oom.probes import ProbeSettings
from asrdata.errors import UsageError
from asrdata.runtime.devices import torch_device


class DryRunGauge(TensorGauge):
    """Counts tensors as its base does, while the large ones have a shape but no memory."""

    has_values = False
    _tracker: DryRunTracker

    @contextlib.contextmanager
    def watch(self, batch: Any) -> Iterator[None]:
        with super().watch(batch), self._tracker.follow_step(getattr(batch, "__dict__", batch)):
            yield

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return Layout(shape, None, dtype).make_tensor(self.torch_device)


def open_dry_run_gauge(settings: ProbeSettings) -> Gauge:
    """Choose the gauge for the device that is asked for, which need not be here if it is a GPU."""
    if re.fullmatch(r"cuda(:\d+)?", settings.device or "") and not torch.cuda.is_available():
        if settings.limit_bytes is None:
            raise UsageError("There is no GPU here, so give the card's size: --memory-limit 80GiB.")
        return _open_estimate_gauge(settings, settings.limit_bytes)
    target = torch_device(settings.device)
    if target.type == "cpu":
        return DryRunGauge(settings, DryRunTracker())
    card_bytes = settings.limit_bytes or torch.cuda.get_device_properties(target).total_memory
    if callable(settings.step):
        return OnDeviceEstimateGauge(settings, card_bytes, target)
    return _open_estimate_gauge(settings, card_bytes)


def _open_estimate_gauge(settings: ProbeSettings, card_bytes: int) -> Gauge:
    if torch.__version__ < "2.5":  # Before it, CUDA's attention has no meta kernels.
        raise UsageError(f"An estimate for a GPU needs torch 2.5, and this is {torch.__version__}.")
    return EstimateGauge(settings, card_bytes)
