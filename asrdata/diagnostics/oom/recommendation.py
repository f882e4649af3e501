"""Finding a setting under which all of a run's candidates fit."""

import math
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from asrdata.data.table import Origin
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.batch_tester import BatchTester
from asrdata.diagnostics.oom.candidates import Candidate, Shape, choose_short_shape
from asrdata.diagnostics.oom.probes import Outcome
from asrdata.reprs import ShortRepr
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.settings import SamplerConfig

_ROUNDS = 8
_SAFETY = 0.95
_BLIND_SHRINK = 0.7  # when a step did not get far enough to show its peak


@dataclass(frozen=True, repr=False)
class Recommendation(ShortRepr):
    """Changes to a run with which all its candidates were tried, and fitted."""

    sampler: dict[str, Any]  # fields of SamplerConfig
    remove: tuple[Origin, ...]  # rows that do not fit even alone
    peak_bytes: int
    advice: str  # the changes in words, by the names that the run's user has for the settings

    def __str__(self) -> str:
        return self.advice

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if key != "advice"}


def recommend_setting(
    tester: BatchTester,
    candidates: Mapping[str, Candidate],
    outcomes: Mapping[str, Outcome],
    find_candidates: Callable[[Run], dict[str, Candidate]],
) -> Recommendation | None:
    """Remove rows that cannot fit, and shrink batches, until all candidates fit."""
    original, device = tester.run, tester.device
    smallest = tester.try_shape(*choose_short_shape(original)._replace(size=1))
    if smallest.peak_bytes is None or not device.fits(smallest):
        return None
    run = original
    fits_alone: dict[int, bool] = {}
    changes: dict[str, Any] = {}
    for _ in range(_ROUNDS):
        failing = [name for name, outcome in outcomes.items() if not device.fits(outcome)]
        suspects = {
            row for name in failing for row in _find_longest_rows(original, candidates[name].rows)
        }
        newly_tried = {
            row: device.fits(tester.try_row(row)) for row in sorted(suspects - fits_alone.keys())
        }
        fits_alone |= newly_tried
        removed = np.array([row for row, fits in fits_alone.items() if not fits], np.int32)
        if len(removed) >= run.rows.utterances:
            return None
        if all(newly_tried.values()):
            peaks = [outcomes[name].peak_bytes for name in failing]
            room = device.available_bytes - smallest.peak_bytes
            factors = (
                room / (peak - smallest.peak_bytes) * _SAFETY if peak else _BLIND_SHRINK
                for peak in peaks
            )
            changes = _shrink_limits(replace(original.config, **changes), min(factors), candidates)
        run = original.without(removed).with_sampler(replace(original.config, **changes))
        candidates = find_candidates(run)
        outcomes = tester.try_candidates(candidates)
        if all(map(device.fits, outcomes.values())):
            peak = max(outcome.peak_bytes or 0 for outcome in outcomes.values())
            origins = tuple(original.supply.find_origins(removed))
            return Recommendation(changes, origins, peak, _write_advice(original, changes, origins))
    return None


def _write_advice(run: Run, changes: Mapping[str, Any], removed: tuple[Origin, ...]) -> str:
    steps = [f"remove {row.source}:{row.line} ({row.id})" for row in removed]
    for name, value in changes.items():
        shown = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
        steps.append(run.reword(f"set --{name.replace('_', '-')} {shlex.quote(shown)}"))
    return "; ".join(steps)


def _find_longest_rows(run: Run, rows: RowNumbers) -> set[int]:
    return {int(rows[column[rows].argmax()]) for column in (run.pool.seconds, run.pool.tokens)}


def _shrink_limits(
    config: SamplerConfig, factor: float, candidates: Mapping[str, Candidate]
) -> dict[str, Any]:
    """Make the run's limits on a batch smaller by a factor. Return the fields that change."""
    if config.bucket_batch_sizes:
        sizes = tuple(max(1, int(size * factor)) for size in config.bucket_batch_sizes)
        return {"bucket_batch_sizes": sizes}
    shapes = [candidate.shape for candidate in candidates.values()]
    if config.takes_budget:
        return {"budget": _write_budget(shapes, factor)}
    changes: dict[str, Any] = {}
    if config.batch_size:
        changes["batch_size"] = max(1, int(config.batch_size * factor))
    if config.batch_duration:
        seconds = config.batch_duration
        if not config.quadratic_duration:
            # On little data, no batch comes near the limit, which then has to come down further.
            seconds = min(seconds, max(shape.size * shape.seconds for shape in shapes))
        changes["batch_duration"] = max(1, int(seconds * factor))
    return changes


def _write_budget(shapes: list[Shape], factor: float) -> str:
    """Cap each padded size at a share of its largest value, but leave room for any one row."""
    size, seconds, tokens = np.array(shapes).T
    row_costs = {"B": 1, "B*T": seconds, "B*T^2": seconds * seconds, "B*T*U": seconds * tokens}
    caps = {
        name: max(np.max(size * cost) * factor, np.max(cost), 1) for name, cost in row_costs.items()
    }
    return ", ".join(f"{name} <= {math.ceil(cap)}" for name, cap in caps.items())
