"""Trying a run's candidates, and finding a setting under which they all fit."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrdata.data.table import Origin
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.candidates import Candidate, ItemMaker, find_candidates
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
    """Every candidate of the run was tried with these changes, and fitted."""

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
class Trial:
    run: Run
    prober: Prober
    maker: ItemMaker
    frontier: int
    jobs: int | None

    def outcomes(self, candidates: Mapping[str, Candidate]) -> dict[str, Outcome]:
        """A batch that is the worst in several ways is tried once."""
        distinct = {candidate.place: candidate for candidate in candidates.values()}
        batches = self.maker.of_batches(list(distinct.values()))
        by_place = {}
        with progress.task("Trying batches", len(distinct), "batches") as advance:
            for place, items in zip(distinct, batches, strict=True):
                by_place[place] = self.prober.probe(items)
                advance(1)
        return {name: by_place[candidate.place] for name, candidate in candidates.items()}

    def recommend(
        self, candidates: Mapping[str, Candidate], outcomes: Mapping[str, Outcome]
    ) -> Recommendation | None:
        """Remove rows that cannot fit, and shrink batches, until a whole trial passes."""
        run, device = self.run, self.prober.device
        floor = self.prober.probe(
            self.maker.of_shape(1, float(run.pool.seconds[run.schedule.kept].min()), 1)
        )
        if floor.peak_bytes is None or not device.fits(floor):
            return None
        alone: dict[int, bool] = {}
        changes: dict[str, Any] = {}
        for _ in range(_ROUNDS):
            failing = [name for name, outcome in outcomes.items() if not device.fits(outcome)]
            suspects = {row for name in failing for row in self._extremes(candidates[name].rows)}
            fresh = {row: self._fits_alone(row) for row in sorted(suspects - alone.keys())}
            alone |= fresh
            removed = np.array([row for row, fits in alone.items() if not fits], np.int32)
            if len(removed) >= run.rows.utterances:
                return None
            if all(fresh.values()):
                peaks = [outcomes[name].peak_bytes for name in failing]
                room = device.available_bytes - floor.peak_bytes
                factors = (
                    room / (p - floor.peak_bytes) * _SAFETY if p else _BLIND_SHRINK for p in peaks
                )
                changes = _shrunk(replace(self.run.config, **changes), min(factors), candidates)
            run = self.run.without(removed).with_sampler(replace(self.run.config, **changes))
            candidates = find_candidates(run, self.frontier, self.jobs)
            outcomes = self.outcomes(candidates)
            if all(map(device.fits, outcomes.values())):
                peak = max(outcome.peak_bytes or 0 for outcome in outcomes.values())
                return Recommendation(changes, tuple(self.run.supply.find_origins(removed)), peak)
        return None

    def _extremes(self, rows: RowNumbers) -> set[int]:
        pool = self.run.pool
        return {int(rows[column[rows].argmax()]) for column in (pool.seconds, pool.tokens)}

    def _fits_alone(self, row: int) -> bool:
        pool = self.run.pool
        shape = 1, float(pool.seconds[row]), int(pool.tokens[row])
        (items,) = self.maker.of_batches([Candidate((0, 0, 0), shape, np.array([row], np.int32))])
        return self.prober.device.fits(self.prober.probe(items))


def _shrunk(
    config: SamplerConfig, factor: float, candidates: Mapping[str, Candidate]
) -> dict[str, Any]:
    """The run's own limits, made smaller."""
    if config.bucket_batch_sizes:
        return {
            "bucket_batch_sizes": tuple(max(1, int(s * factor)) for s in config.bucket_batch_sizes)
        }
    if config.takes_budget:  # It takes any limit, so we cap every padded shape.
        b, t, u = np.array([candidate.shape for candidate in candidates.values()]).T
        costs = {
            "B": (b, 1),
            "B*T": (b * t, t),
            "B*T^2": (b * t * t, t * t),
            "B*T*U": (b * t * u, t * u),
        }
        caps = {
            name: max(np.max(cost) * factor, np.max(one), 1) for name, (cost, one) in costs.items()
        }
        return {"budget": ", ".join(f"{name} <= {math.ceil(cap)}" for name, cap in caps.items())}
    changes: dict[str, Any] = {}
    if config.batch_size:
        changes["batch_size"] = max(1, int(config.batch_size * factor))
    if config.batch_duration:
        # On little data, no batch comes near the limit, which then has to come down further.
        used = max(b * t for b, t, _ in (candidate.shape for candidate in candidates.values()))
        start = (
            config.batch_duration if config.quadratic_duration else min(config.batch_duration, used)
        )
        changes["batch_duration"] = max(1, int(start * factor))
    return changes
