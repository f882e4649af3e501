"""Measuring an estimate: a dry run as on CUDA, the allocator's replay, and the allowances."""

import contextlib
import itertools
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from asrdata.diagnostics.oom.allowances import (
    CUBLAS_BYTES,
    ESTIMATE_MARGIN,
    MOST_TORCHAUDIO_LOGITS,
    NCCL_BYTES,
    allow_for_context,
)
from asrdata.diagnostics.oom.dry_run.shapes import Layout
from asrdata.diagnostics.oom.estimate.allocator import find_least_reserved
from asrdata.diagnostics.oom.estimate.disguise import GPU, accept_cuda, pose_as_cuda
from asrdata.diagnostics.oom.estimate.parts import MemoryEstimate
from asrdata.diagnostics.oom.estimate.recurrent import register_cudnn_layers
from asrdata.diagnostics.oom.estimate.timeline import Timeline, TimelineTracker
from asrdata.diagnostics.oom.gauges import Gauge
from asrdata.diagnostics.oom.live_step import LiveStep
from asrdata.diagnostics.oom.probes import Device, Outcome, ProbeSettings
from asrdata.errors import Notice

_TOO_MANY_LOGITS = Notice(
    "too_many_logits",
    "torchaudio's rnnt_loss crashes beyond 2³¹ logits, whatever the memory. Batches that give it "
    "more are shown as out of memory. Call it on parts of the batch.",
)


class EstimateGauge(Gauge):
    """Estimates each probe's peak on a GPU. The step's tensors are on the CPU, in disguise."""

    has_values = False

    def __init__(self, settings: ProbeSettings, card_bytes: int) -> None:
        self.torch_device, self._tensor_device = GPU, torch.device("cpu")
        self.device = Device("cuda", card_bytes, settings.reserve_bytes)
        self._settings = settings
        self._tracker = TimelineTracker()
        self._worst_call = Timeline()

    @property
    def live_bytes(self) -> int:
        return self._tracker.live_bytes

    def empty(self, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> torch.Tensor:
        return Layout(shape, None, dtype).make_tensor(self._tensor_device)

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        with self._accept_cuda(), self._tracker:
            yield

    @contextlib.contextmanager
    def watch(self, batch: Any) -> Iterator[None]:
        tracker, tensors = self._tracker, getattr(batch, "__dict__", batch)
        tracker.reset_peak()
        tracker.label(tensors, "activations")
        with (
            register_optimizer_step_pre_hook(lambda *_: self._label_gradients()),
            self._pose_as_cuda(),
            tracker.follow_step(tensors),
            tracker,
        ):
            yield
        self._label_gradients()
        if tracker.timeline.peak_bytes >= self._worst_call.peak_bytes:
            self._worst_call = replace(tracker.timeline, events=list(tracker.timeline.events))

    @contextlib.contextmanager
    def measure(self) -> Iterator[None]:
        self._worst_call = Timeline()
        yield

    def read_outcome(self, step: LiveStep) -> Outcome:
        if self._worst_call.most_torchaudio_logits > MOST_TORCHAUDIO_LOGITS:
            return Outcome("out_of_memory", caveat=_TOO_MANY_LOGITS)
        self._tracker.label([optimizer.state for optimizer in step.optimizers], "optimizer")
        self._tracker.label(self._tracker.weights, "weights")
        self._tracker.label(step.ddp_buckets, "ddp")
        estimate = self._estimate_memory(self._worst_call)
        return Outcome("finished", estimate.total_bytes, estimate=estimate)

    def _accept_cuda(self) -> AbstractContextManager[Any]:
        return accept_cuda(self._tracker.count)

    def _pose_as_cuda(self) -> AbstractContextManager[Any]:
        return pose_as_cuda(self._tracker.count)

    def _label_gradients(self) -> None:
        self._tracker.label([weight.grad for weight in self._tracker.weights], "gradients")

    def _estimate_memory(self, call: Timeline) -> MemoryEstimate:
        tensors = call.sum_peak_by_purpose()
        requested = max(itertools.accumulate(change for _, change in call.events), default=0)
        reserved = find_least_reserved(call.events, self._settings.training.expandable_segments)
        return MemoryEstimate(
            weights_bytes=tensors["weights"],
            gradients_bytes=tensors["gradients"],
            optimizer_bytes=tensors["optimizer"],
            activations_bytes=tensors["activations"],
            other_tensors_bytes=tensors["other"],
            workspace_bytes=requested - call.peak_bytes + CUBLAS_BYTES,
            fragmentation_bytes=reserved - requested,
            ddp_bytes=tensors["ddp"] + self._allow_for_ddp(),
            context_bytes=allow_for_context(self.device.limit_bytes),
            margin_bytes=int(ESTIMATE_MARGIN * (reserved + CUBLAS_BYTES)),
        )

    def _allow_for_ddp(self) -> int:
        """Allow for NCCL, and for buckets of gradients where the step does not hold them."""
        if not self._settings.training.uses_ddp:
            return 0
        if self._settings.model:
            return NCCL_BYTES
        return NCCL_BYTES + sum(each.nbytes for each in self._tracker.weights if each.requires_grad)


class OnDeviceEstimateGauge(EstimateGauge):
    """Estimates for a model that may already be on a real GPU, and so needs no disguise."""

    def __init__(self, settings: ProbeSettings, card_bytes: int, gpu: torch.device) -> None:
        super().__init__(settings, card_bytes)
        self.torch_device = self._tensor_device = gpu
        self.device = replace(self.device, name=str(gpu))

    @contextlib.contextmanager
    def limit_memory(self) -> Iterator[None]:
        with torch.cuda.device(self.torch_device), torch.random.fork_rng([self.torch_device]):
            yield

    def _accept_cuda(self) -> AbstractContextManager[Any]:
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def _pose_as_cuda(self) -> Iterator[None]:
        with torch.library._scoped_library("aten", "IMPL") as library:
            register_cudnn_layers(library, "AutogradCUDA")
            yield
