"""Running a training step in this process, and measuring it."""

import contextlib
import functools
import gc
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from asrdata.diagnostics.oom.dry_run_gauge import open_dry_run_gauge
from asrdata.diagnostics.oom.gauges import CudaGauge, Gauge, TensorGauge
from asrdata.diagnostics.oom.live_step import CycleEnd, LiveStep
from asrdata.diagnostics.oom.models.reference import explain_fallback
from asrdata.diagnostics.oom.models.training_step import (
    Recognizer,
    make_ddp_buckets,
    make_training_step,
)
from asrdata.diagnostics.oom.probes import (
    NO_OPTIMIZER_STEP,
    REFERENCE_MODELS,
    BatchError,
    Item,
    Outcome,
    ProbeSettings,
    StepError,
)
from asrdata.diagnostics.oom.snapshot import take_snapshot
from asrdata.diagnostics.oom.step_building import Step, build_user_step, load_recognizer
from asrdata.diagnostics.oom.step_errors import format_user_traceback, is_out_of_memory
from asrdata.diagnostics.oom.step_inputs import BatchMaker
from asrdata.diagnostics.oom.tensor_memory import TensorTracker
from asrdata.errors import AsrDataError, Notice, UsageError, counted
from asrdata.live.generators import preserve_generators
from asrdata.runtime.devices import torch_device

_CAUGHT_REFUSAL = Notice(
    "caught_out_of_memory",
    "A batch ran out of memory, and the step went on. That is harmless if cuDNN chose a leaner "
    "algorithm. If your step catches the error, the batch does not fit.",
)


class StepRunner:
    """Builds the step, warms it up, and runs it on batches. Running out of memory discards it."""

    def __init__(self, settings: ProbeSettings, warm_up: list[Item]) -> None:
        self._settings, self._short_batch = settings, warm_up
        self.gauge = _open_gauge(settings)
        self.device = self.gauge.device
        if self.device.available_bytes <= 0:
            raise UsageError("The reserve takes all of the memory limit.")
        if settings.model in REFERENCE_MODELS and (fallback := explain_fallback()):
            self.device = replace(self.device, warnings=(*self.device.warnings, fallback))
        self._recognizer: Recognizer | None = None  # kept for a rebuild, as it is slow to load
        self._step: LiveStep | None = None
        self._resting_bytes = 0  # what the warm step holds between batches

    def prepare(self) -> Outcome | None:
        """Build and warm up the step, unless it is ready. Return an outcome if it does not fit."""
        if self._step is not None:
            return None
        if self.gauge.live_bytes:
            gc.collect()  # A step that has failed leaves its activations behind.
        stage = "Building the step"
        try:
            step = self._build_step()
            stage = f"The warm-up, on {_describe_noise(self._short_batch)},"
            step.warm_up(self._short_batch)
        except Exception as error:
            return _classify_failure(error, stage, StepError)
        gc.collect()  # What building has left behind is no part of training.
        self._step, self._resting_bytes = step, self.gauge.live_bytes
        return None

    def probe(self, items: list[Item]) -> Outcome:
        if failure := self.prepare():
            return failure
        try:
            outcome = self._measure_cycle(items)
        except Exception as error:
            outcome = _classify_failure(error, "The step", BatchError)
        if outcome.ending == "out_of_memory":
            self._step = None  # It may have stopped halfway through an update.
        return outcome

    def start_afresh(self) -> None:
        self._step = self._recognizer = None

    def _build_step(self) -> LiveStep:
        settings, gauge, device = self._settings, self.gauge, self.gauge.torch_device
        ddp_buckets = None
        with gauge.building():
            if settings.model:
                self._recognizer = self._recognizer or load_recognizer(settings, device)
                step = make_training_step(self._recognizer, settings.training, device)
                ddp_buckets = make_ddp_buckets(self._recognizer, settings.training)
            else:
                step = build_user_step(settings, device)
        maker = BatchMaker(settings, gauge, self._recognizer)
        call = functools.partial(_call_step, step, maker, gauge)
        return LiveStep(call, lambda: gauge.live_bytes, ddp_buckets)

    def _measure_cycle(self, items: list[Item]) -> Outcome:
        step, gauge = self._step, self.gauge
        assert step is not None
        if gauge.live_bytes > self._resting_bytes:
            gc.collect()
            self._resting_bytes = gauge.live_bytes
        refusals = gauge.refusals
        with gauge.measure():
            end = step.run_cycle(items, self._short_batch)
        was_refused = gauge.refusals > refusals
        if was_refused and step.optimizers and not end.has_stepped:
            return Outcome("out_of_memory")  # The step has caught the error, and left the batch.
        outcome = gauge.read_outcome(step)
        caveat = outcome.caveat or step.caveat or _explain_skipped_batch(end)
        if was_refused and not self._settings.model:
            caveat = caveat or _CAUGHT_REFUSAL
        return replace(
            outcome,
            loss=end.loss,
            accumulation=step.cycle if step.optimizers else None,
            caveat=caveat,
        )


class InProcessProber:
    """Probes the caller's own model, whose state is put back after a failure and at the end."""

    def __init__(self, runner: StepRunner, restore: Callable[[], None]) -> None:
        self._runner, self._restore, self.device = runner, restore, runner.device

    def probe(self, items: list[Item]) -> Outcome:
        outcome = self._runner.probe(items)
        # A bad loss has spoilt the weights, and an error may have left half an optimizer's state.
        if outcome.ending != "finished" or not math.isfinite(outcome.loss or 0):
            self._runner.start_afresh()
            gc.collect()
            self._restore()
        return outcome


@contextlib.contextmanager
def open_in_process_prober(
    settings: ProbeSettings, warm_up: list[Item]
) -> Iterator[InProcessProber]:
    with preserve_generators():
        runner = StepRunner(settings, warm_up)
        restore = take_snapshot()
        try:
            with runner.gauge.limit_memory():
                try:
                    yield InProcessProber(runner, restore)
                finally:
                    runner.start_afresh()
        finally:
            restore()


def _open_gauge(settings: ProbeSettings) -> Gauge:
    if settings.dry_run:
        return open_dry_run_gauge(settings)
    target = torch_device(settings.device)
    if target.type == "cuda":
        return CudaGauge(settings, target)
    return TensorGauge(settings, TensorTracker())


def _call_step(step: Step, maker: BatchMaker, gauge: Gauge, items: list[Item]) -> float | None:
    """Run the step once on a new batch, and return the loss if the step returns it."""
    with gauge.building():
        batch = maker.make_batch(items)
    with gauge.watch(batch), torch.enable_grad():
        result: Any = step(batch)
    if isinstance(result, dict | tuple) and result:
        result = result.get("loss") if isinstance(result, dict) else result[0]
    if not gauge.has_values:
        return None
    if isinstance(result, torch.Tensor):
        return float(result.detach().float().sum())
    return float(result) if isinstance(result, float) else None


def _classify_failure(error: Exception, stage: str, error_class: type[StepError]) -> Outcome:
    """Turn an error into an outcome if it is about memory, and else raise it as the step's."""
    if is_out_of_memory(error, has_worked=error_class is BatchError):
        return Outcome("out_of_memory")
    if isinstance(error, AsrDataError):
        raise error
    raise error_class(
        f"{stage} raised an error, which is not about memory:\n{format_user_traceback(error)}"
    ) from error


def _describe_noise(items: list[Item]) -> str:
    first = items[0]
    tokens = counted(len(first.tokens), "token")
    return f"{counted(len(items), 'row')} of noise with {first.seconds:.3g} s and {tokens}"


def _explain_skipped_batch(end: CycleEnd) -> Notice | None:
    if end.has_stepped or not math.isfinite(end.loss or 0):
        return None
    return Notice(
        NO_OPTIMIZER_STEP,
        "The optimizer stepped in the warm-up, but not on every batch that was tried. If the step "
        "leaves out batches, as after catching an out-of-memory error, their peaks are too low.",
    )
