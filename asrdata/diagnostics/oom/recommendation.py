"""Trying a run's candidates, and finding a setting under which they all fit."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrdata.data.table import Origin
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.candidates import Candidate, ItemMaker, Place, Shape, find_candidates
from asrdata.diagnostics.oom.probes import Outcome, Prober
from asrdata.reprs import ShortRepr
from asrdata.runtime import progress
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

    def __str__(self) -> str:
        steps = [f"remove {row.source}:{row.line} ({row.id})" for row in self.remove]
        for name, value in self.sampler.items():
            shown = ",".join(map(str, value)) if isinstance(value, tuple) else str(value)
            steps.append(f"set --{name.replace('_', '-')} {shlex.quote(shown)}")
        return "; ".join(steps)


@dataclass(frozen=True)
class BatchTester:
    """Tries the batches of a run, and of changed runs, on one step."""

    run: Run
    prober: Prober
    maker: ItemMaker
    frontier: int
    jobs: int | None

    def try_candidates(self, candidates: Mapping[str, Candidate]) -> dict[str, Outcome]:
        """Probe each candidate. A batch that is the worst in several ways is tried once."""
        distinct = {candidate.place: candidate for candidate in candidates.values()}
        batches = self.maker.make_batches(list(distinct.values()))
        by_place = {}
        with progress.task("Trying batches", len(distinct), "batches") as advance:
            for place, items in zip(distinct, batches, strict=True):
                by_place[place] = self.prober.probe(items)
                advance(1)
        return {name: by_place[candidate.place] for name, candidate in candidates.items()}

    def recommend(
        self, candidates: Mapping[str, Candidate], outcomes: Mapping[str, Outcome]
    ) -> Recommendation | None:
        """Remove rows that cannot fit, and shrink batches, until all candidates fit."""
        run, device = self.run, self.prober.device
        smallest = self.prober.probe(
            self.maker.make_synthetic_batch(1, float(run.pool.seconds[run.schedule.kept].min()), 1)
        )
        if smallest.peak_bytes is None or not device.fits(smallest):
            return None
        fits_alone: dict[int, bool] = {}
        changes: dict[str, Any] = {}
        for _ in range(_ROUNDS):
            failing = [name for name, outcome in outcomes.items() if not device.fits(outcome)]
            suspects = {
                row for name in failing for row in self._find_longest_rows(candidates[name].rows)
            }
            newly_tried = {
                row: self._fits_alone(row) for row in sorted(suspects - fits_alone.keys())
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
                changes = _shrink_limits(
                    replace(self.run.config, **changes), min(factors), candidates
                )
            run = self.run.without(removed).with_sampler(replace(self.run.config, **changes))
            candidates = find_candidates(run, self.frontier, self.jobs)
            outcomes = self.try_candidates(candidates)
            if all(map(device.fits, outcomes.values())):
                peak = max(outcome.peak_bytes or 0 for outcome in outcomes.values())
                return Recommendation(changes, tuple(self.run.supply.find_origins(removed)), peak)
        return None

    def _find_longest_rows(self, rows: RowNumbers) -> set[int]:
        pool = self.run.pool
        return {int(rows[column[rows].argmax()]) for column in (pool.seconds, pool.tokens)}

    def _fits_alone(self, row: int) -> bool:
        pool = self.run.pool
        shape = Shape(1, float(pool.seconds[row]), int(pool.tokens[row]))
        (items,) = self.maker.make_batches(
            [Candidate(Place(0, 0, 0), shape, np.array([row], np.int32))]
        )
        return self.prober.device.fits(self.prober.probe(items))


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
