"""Measuring what a change would do, by sampling the run again with it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.verdict.fixes import Change
from asrdata.errors import AsrDataError, counted

_FILTERS = ("max_duration", "max_tokens")


@dataclass(frozen=True)
class Trial:
    """A run, with its batches measured."""

    run: Run
    padding: PaddingResult
    jobs: int | None
    changes: tuple[Change, ...] = ()  # that lead from the user's run to this one

    def try_change(self, change: Change) -> "Trial | None":
        """Measure the run with a change. Give None if the run would have no batch or is refused."""
        try:
            changed = _apply_change(self.run, change)
            padding = measure_padding(changed, None, self.jobs)
            return Trial(changed, padding, self.jobs, (*self.changes, change))
        except AsrDataError:
            return None


def _apply_change(run: Run, change: Change) -> Run:
    config = run.config
    if config.engine != "auto":  # Recording the real loader once more would take too long.
        config = replace(config, engine="auto")
    fields: dict[str, object] = dict([change])
    loader = config.nemo
    has_own_limits = loader and loader.sub_configs and not run.supply.options.max_duration
    if change.name == "max_duration" and loader and has_own_limits:  # A lower one of those stays.
        sub_configs = tuple(
            replace(each, max_duration=min(change.value, each.max_duration or math.inf))
            for each in loader.sub_configs
        )
        return run.with_filters(replace(config, nemo=replace(loader, sub_configs=sub_configs)))
    if change.name in _FILTERS:
        return run.with_filters(config, **fields)
    if change.name == "shard_seed" and config.nemo:
        fields = {"nemo": replace(config.nemo, shard_seed=int(change.value))}
    return run.with_sampler(replace(config, **fields))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Figure:
    """A figure of a run that a fix may be meant to lower."""

    name: str
    measure: Callable[[PaddingResult], float]
    template: str

    def describe_change(self, before: PaddingResult, after: PaddingResult) -> str:
        old, new = self.measure(before), self.measure(after)
        old_text, new_text = self.template.format(old), self.template.format(new)
        if old_text == new_text:
            return f"{self.name} stays at {old_text}"
        return f"{self.name} {'falls' if new < old else 'rises'} from {old_text} to {new_text}"


LARGEST_BATCH: Figure = Figure(
    "the largest batch", lambda run: run.largest_padded_seconds, "{:,.0f} s"
)
AUDIO_PADDING: Figure = Figure("audio padding", lambda run: run.audio, "{:.1%}")
MOST_ROWS: Figure = Figure("the most rows in a batch", lambda run: run.batch_size["max"], "{:,.0f}")
MISSED_ROWS: Figure = Figure(
    "the number of rows that an epoch misses", lambda run: max(run.dropped.by_epoch), "{:,.0f}"
)
STEPS: Figure = Figure("the number of steps in an epoch", lambda run: run.steps, "{:,.0f}")


def describe_effect(before: PaddingResult, after: PaddingResult, *figures: Figure | str) -> str:
    """Say what a fix costs in rows, and how it changes some figures."""
    clauses = [
        figure if isinstance(figure, str) else figure.describe_change(before, after)
        for figure in figures
    ]
    if lost := before.rows.utterances - after.rows.utterances:
        hours = before.rows.hours - after.rows.hours
        clauses.insert(0, f"it leaves out {counted(lost, 'row')} ({hours:,.2f} h)")
    *first, last = clauses
    sentence = f"{', '.join(first)}, and {last}" if first else last
    if after.settings.method == "simulation":
        sentence = f"in a simulation, {sentence}"
    return f"{sentence[0].upper()}{sentence[1:]}."
