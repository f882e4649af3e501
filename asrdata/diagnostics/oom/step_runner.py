"""Running a training step in this process, and measuring it."""

import contextlib
import gc
import importlib
import importlib.util
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from asrdata.diagnostics.oom.dry_run import DryRunTracker
from asrdata.diagnostics.oom.models.reference import explain_fallback, make_reference_step
from asrdata.diagnostics.oom.probes import (
    Device,
    Item,
    Outcome,
    ProbeSettings,
    StepError,
    format_bytes,
)
from asrdata.diagnostics.oom.snapshot import take_snapshot
from asrdata.diagnostics.oom.step_inputs import make_batch, make_fake_batch
from asrdata.diagnostics.oom.tensor_memory import TensorTracker
from asrdata.errors import AsrDataError, UsageError
from asrdata.frontend.featurizer import Featurizer
from asrdata.live.generators import preserve_generators
from asrdata.runtime import storage
from asrdata.runtime.devices import torch_device

_OUT_OF_MEMORY = (
    *("DefaultCPUAllocator", "std::bad_alloc", "CUDA out of memory", "CUDA error: out of memory"),
    *("CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED"),
)


class StepRunner:
    """Runs the step on batches. The first probe warms it up, so that optimizer state counts."""

    def __init__(self, settings: ProbeSettings, warm_up: Sequence[Item]) -> None:
        self._settings, self._warm_up = settings, warm_up
        self._torch_device = torch_device(settings.device)
        self.device = _describe_device(self._torch_device, settings)
        self._fallback_warning = explain_fallback() if settings.model else None
        if self._fallback_warning:
            self.device = replace(self.device, warnings=(self._fallback_warning,))
        self._featurizer = Featurizer(settings.featurizer).eval()
        self._uses_allocator = self._torch_device.type == "cuda" and not settings.dry_run
        self._tracker = DryRunTracker() if settings.dry_run else TensorTracker()
        self._step: Callable[[Any], Any] | None = None
        self._is_warm = False

    def probe(self, items: Sequence[Item]) -> Outcome:
        try:
            if not self._is_warm:
                self._step = self._step or self._build_step()
                self._run(self._make_batch(self._warm_up, real=True))
                self._is_warm = True
            return self._measure_step(items)
        except Exception as error:
            if _is_out_of_memory(error):
                return Outcome("out_of_memory")
            if isinstance(error, AsrDataError):
                raise
            raise StepError(
                "The step raised an error, which is not about memory:\n"
                + _format_user_traceback(error)
            ) from error

    def start_afresh(self) -> None:
        self._step, self._is_warm = None, False

    @contextlib.contextmanager
    def limit_memory(self) -> Iterator[None]:
        """Make the CUDA allocator refuse to go beyond the limit, inside the block."""
        if not self._uses_allocator:
            yield
            return
        total = torch.cuda.get_device_properties(self._torch_device).total_memory
        read_fraction = getattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
        before = read_fraction(self._torch_device)
        torch.cuda.set_per_process_memory_fraction(
            self.device.available_bytes / total, self._torch_device
        )
        try:
            yield
        finally:
            torch.cuda.set_per_process_memory_fraction(before, self._torch_device)
            gc.collect()
            torch.cuda.empty_cache()

    def _build_step(self) -> Callable[[Any], Any]:
        settings = self._settings
        with self._track_tensors():
            if settings.model:
                return make_reference_step(
                    settings.model,
                    self._torch_device,
                    settings.featurizer.bins,
                    settings.vocabulary,
                    use_torchaudio=self._fallback_warning is None,
                )
            factory: Any = (
                _import_factory(settings.step) if isinstance(settings.step, str) else settings.step
            )
            step: Callable[[Any], Any] = factory(self._torch_device)
        if not callable(step):
            raise UsageError(f"The factory must return a function of a batch, not {type(step)}.")
        return step

    def _measure_step(self, items: Sequence[Item]) -> Outcome:
        gc.collect()  # A step that failed has left its activations behind.
        if self._uses_allocator:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats(self._torch_device)
            loss = self._run(self._make_batch(items, real=True))
            torch.cuda.synchronize(self._torch_device)
            allocated = torch.cuda.max_memory_allocated(self._torch_device)
            reserved = torch.cuda.max_memory_reserved(self._torch_device)
            return Outcome("finished", allocated, reserved, loss)
        batch = self._make_batch(items, real=not self._settings.dry_run)
        self._tracker.reset_peak()
        self._tracker.count(getattr(batch, "__dict__", batch))
        if isinstance(self._tracker, DryRunTracker):
            with self._tracker.fake_large_tensors():
                self._run(batch)
            return Outcome("finished", self._tracker.peak_bytes)
        loss = self._run(batch)
        return Outcome("finished", self._tracker.peak_bytes, loss=loss)

    def _make_batch(self, items: Sequence[Item], real: bool) -> Any:
        dataset = self._settings.dataset
        if isinstance(self._tracker, DryRunTracker) and not real and dataset is None:
            return make_fake_batch(items, self._featurizer, self._tracker, self._torch_device)
        return make_batch(items, self._featurizer, dataset, self._torch_device)

    def _run(self, batch: Any) -> float | None:
        """Run the step once, and return the loss if the step returns it."""
        assert self._step is not None
        precision = getattr(torch, self._settings.autocast or "bfloat16")
        autocast = torch.autocast(
            self._torch_device.type, precision, enabled=bool(self._settings.autocast)
        )
        with self._track_tensors(), torch.enable_grad(), autocast:
            result = self._step(batch)
        if isinstance(result, dict | tuple) and result:
            result = result.get("loss") if isinstance(result, dict) else result[0]
        if isinstance(result, torch.Tensor) and not self._settings.dry_run:
            return float(result.detach().float().sum())
        return float(result) if isinstance(result, float) else None

    def _track_tensors(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self._uses_allocator else self._tracker


class InProcessProber:
    """Probes the caller's own model, whose state is put back after a bad loss and at the end."""

    def __init__(self, runner: StepRunner, restore: Callable[[], None]) -> None:
        self._runner, self._restore, self.device = runner, restore, runner.device

    def probe(self, items: Sequence[Item]) -> Outcome:
        outcome = self._runner.probe(items)
        if not math.isfinite(outcome.loss or 0):  # It has spoilt the weights for later batches.
            self._restore()
            self._runner.start_afresh()
        return outcome


@contextlib.contextmanager
def open_in_process_prober(
    settings: ProbeSettings, warm_up: Sequence[Item]
) -> Iterator[InProcessProber]:
    with preserve_generators():
        runner = StepRunner(settings, warm_up)
        gpus = [runner.device.name] if runner.device.name.startswith("cuda") else []
        restore = take_snapshot()
        try:
            with torch.random.fork_rng(gpus), runner.limit_memory():
                yield InProcessProber(runner, restore)
        finally:
            runner.start_afresh()
            restore()


def _describe_device(target: torch.device, settings: ProbeSettings) -> Device:
    if target.type == "cuda":
        total = torch.cuda.get_device_properties(target).total_memory
        if (settings.limit_bytes or 0) > total and not settings.dry_run:
            raise UsageError(
                f"The limit is above the {format_bytes(total)} of {target}. Try --dry-run."
            )
    else:
        total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    device = Device(str(target), settings.limit_bytes or total, settings.reserve_bytes)
    if device.available_bytes <= 0:
        raise UsageError("The reserve takes all of the memory limit.")
    return device


def _import_factory(location: str) -> Any:
    """Import `file.py:name` or `module:name`, as if it were run from the working directory."""
    where, _, name = location.rpartition(":")
    if not where or not name.isidentifier():
        raise UsageError(f"Write the step as FILE.py:FACTORY or module:factory, not {location!r}.")
    is_file = where.endswith(".py")
    sys.path.insert(0, os.getcwd())
    if is_file:
        sys.path.insert(0, str(Path(where).resolve().parent))
        spec = importlib.util.spec_from_file_location("_asrdata_step", where)
        if not (storage.is_file(where) and spec and spec.loader):
            raise UsageError(f"Cannot open {where}: no such file.")
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    else:
        module = importlib.import_module(where)
    if not hasattr(module, name):
        raise UsageError(f"{where} has no {name!r}.")
    return getattr(module, name)


def _is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in _OUT_OF_MEMORY)


def _format_user_traceback(error: Exception) -> str:
    summary = traceback.TracebackException.from_exception(error)
    ours = os.path.dirname(__file__)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(ours)]
    return "".join(summary.format()).rstrip()
