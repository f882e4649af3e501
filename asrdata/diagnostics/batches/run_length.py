"""How long a trainer's run is, and which part of it the diagnostics scan."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from asrdata.config.nemo.trainer import TrainerSettings, explain_unreached_validation
from asrdata.errors import Notice
from asrdata.sampling.building import make_schedule
from asrdata.sampling.epoch import cut_epoch
from asrdata.sampling.schedule import Schedule

# What is scanned by default takes a few seconds. A real sampler is a hundred times slower.
_MOST_ROWS = 20_000_000
_MOST_RECORDED_ROWS = 200_000
_MOST_EPOCHS = 100


@dataclass(frozen=True, kw_only=True)
class RunLength:
    """The whole run that a trainer's settings give."""

    epochs: int  # The last may end early.
    batches: int  # of each rank
    optimizer_steps: int
    hours: float  # of audio, on all ranks, without padding
    hours_per_update: float
    is_counted: bool  # Otherwise the figures are extrapolated from the start of the run.
    scanned_batches: int  # of each rank: those that the result describes

    @property
    def is_scanned_whole(self) -> bool:
        return self.scanned_batches >= self.batches


class ScannedRun(NamedTuple):
    """The part of a run that is scanned: the schedule's epochs, of which the last may end early."""

    schedule: Schedule
    length: RunLength | None = None
    last_epoch_steps: int | None = None


class _EpochSize(NamedTuple):
    steps: int
    rows: int
    hours: float


def choose_scan(schedule: Schedule) -> ScannedRun:
    """Measure the trainer's run, and limit the schedule to as much of it as is scanned."""
    trainer = schedule.config.trainer
    if trainer is None:
        return ScannedRun(schedule)
    epoch_limit = _find_epoch_limit(schedule, trainer)
    schedule = _resize(schedule, schedule.config.epochs, schedule.config.steps or epoch_limit)
    most_batches = trainer.max_steps and trainer.max_steps * trainer.accumulation
    first_limit = min(filter(None, (epoch_limit, most_batches)), default=None)
    if not trainer.has_end or (schedule.is_endless and first_limit is None):
        return ScannedRun(schedule)

    # An endless epoch can be too long to draw. A finite one is always drawn whole.
    steps = epoch_limit
    if schedule.is_endless and first_limit:
        steps = min(first_limit, _count_affordable_steps(schedule))
    start = _resize(schedule, 1, steps)
    first = _measure_epoch(start, 0, first_limit)
    if not first.steps:
        return ScannedRun(schedule)  # Whoever scans it says why there are no batches.
    first_steps = first_limit if schedule.is_endless and first_limit else first.steps
    length = _extrapolate(trainer, first_steps, first.hours / first.steps)

    epochs = min(_MOST_EPOCHS, max(1, _count_affordable_rows(schedule) // first.rows))
    is_affordable = length.epochs <= epochs and first.steps == first_steps
    if is_affordable or schedule.config.whole_run:
        whole = _resize(start, length.epochs, first_limit if schedule.is_endless else epoch_limit)
        scan = _count_whole_run(whole, trainer)
    else:
        epochs = epochs if first.steps == first_steps else 1
        part = replace(length, scanned_batches=epochs * first.steps)
        scan = ScannedRun(_resize(start, epochs, steps), part)
    if trainer.sets_scan:
        return scan
    assert scan.length
    chosen_batches = schedule.config.epochs * min(first_steps, schedule.steps or first_steps)
    return ScannedRun(schedule, replace(scan.length, scanned_batches=chosen_batches))


def check_validation_interval(schedule: Schedule) -> Iterator[Notice]:
    """Warn if Lightning would refuse an interval that is longer than the classic loader's epoch."""
    trainer, loader = schedule.config.trainer, schedule.config.nemo
    if not (trainer and trainer.validation_interval and loader) or loader.use_lhotse:
        return
    interval = trainer.validation_interval
    epoch = _resize(schedule, 1, _find_epoch_limit(schedule, trainer))
    steps = _measure_epoch(epoch, 0, interval).steps
    if 0 < steps < interval:
        yield Notice("nemo_refuses", explain_unreached_validation(interval, steps))


def _find_epoch_limit(schedule: Schedule, trainer: TrainerSettings) -> int | None:
    """Turn `limit_train_batches` into steps. An endless epoch has no share to take."""
    limit = trainer.limit_train_batches
    if not isinstance(limit, float):
        return limit
    if schedule.is_endless:
        return None
    return max(1, int(limit * _measure_epoch(_resize(schedule, 1, None), 0).steps))


def _extrapolate(trainer: TrainerSettings, epoch_steps: int, hours_per_step: float) -> RunLength:
    """Work out the run as if every epoch were like the first."""
    epoch_updates = _count_updates(epoch_steps, trainer)
    all_updates = trainer.max_epochs and trainer.max_epochs * epoch_updates
    updates = min(filter(None, (trainer.max_steps, all_updates)))
    whole_epochs, last_updates = divmod(updates, epoch_updates)
    batches = whole_epochs * epoch_steps + last_updates * trainer.accumulation
    return RunLength(
        epochs=whole_epochs + bool(last_updates),
        batches=batches,
        optimizer_steps=updates,
        hours=batches * hours_per_step,
        hours_per_update=batches * hours_per_step / updates,
        is_counted=False,
        scanned_batches=0,
    )


def _count_whole_run(schedule: Schedule, trainer: TrainerSettings) -> ScannedRun:
    """Go through the epochs until the trainer stops. With a dynamic sampler, they all differ."""
    sizes: list[_EpochSize] = []
    updates = 0
    steps_left = None
    for number in itertools.islice(itertools.count(), trainer.max_epochs):
        steps_left = trainer.max_steps and (trainer.max_steps - updates) * trainer.accumulation
        sizes.append(_measure_epoch(schedule, number, steps_left))
        updates += _count_updates(sizes[-1].steps, trainer)
        if updates == trainer.max_steps or not sizes[-1].steps:
            break
    batches = sum(size.steps for size in sizes)
    hours = sum(size.hours for size in sizes)
    length = RunLength(
        epochs=len(sizes),
        batches=batches,
        optimizer_steps=updates,
        hours=hours,
        hours_per_update=hours / updates,
        is_counted=True,
        scanned_batches=batches,
    )
    last_steps = sizes[-1].steps
    if last_steps != steps_left or last_steps == schedule.config.steps:
        return ScannedRun(_resize(schedule, len(sizes), schedule.config.steps), length)
    if len(sizes) == 1:
        return ScannedRun(_resize(schedule, 1, last_steps), length)
    return ScannedRun(_resize(schedule, len(sizes), schedule.config.steps), length, last_steps)


def _count_updates(steps: int, trainer: TrainerSettings) -> int:
    """Count an epoch's optimizer steps. Lightning also steps after its last batch."""
    return math.ceil(steps / trainer.accumulation)


def _measure_epoch(schedule: Schedule, number: int, most_steps: int | None = None) -> _EpochSize:
    steps, rows, seconds = 0, 0, 0.0
    for piece in cut_epoch(schedule.pieces(number), most_steps):
        steps = int(piece.steps[-1]) + 1
        rows += len(piece.rows)
        seconds += float(schedule.measure(piece, number).total_seconds.sum())
    return _EpochSize(steps, rows, seconds / 3600)


def _count_affordable_rows(schedule: Schedule) -> int:
    return _MOST_RECORDED_ROWS if schedule.method.name == "recording" else _MOST_ROWS


def _count_affordable_steps(schedule: Schedule) -> int:
    sample = _measure_epoch(_resize(schedule, 1, 10), 0)
    return max(1, _count_affordable_rows(schedule) * sample.steps // max(sample.rows, 1))


def _resize(schedule: Schedule, epochs: int, steps: int | None) -> Schedule:
    if (epochs, steps) == (schedule.config.epochs, schedule.config.steps):
        return schedule
    return make_schedule(schedule.supply, replace(schedule.config, epochs=epochs, steps=steps))
