"""The worst batch of a whole run, under each criterion."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.data.ledger import RowCounts
from asrdata.data.table.columns import Origin
from asrdata.diagnostics.batches.run import Run, RunSettings
from asrdata.errors import counted
from asrdata.results import frame, result_dict
from asrdata.sampling.bins import sampler_cost, size_limits
from asrdata.sampling.criteria import CRITERIA, Criterion, budget_use, evaluate
from asrdata.sampling.epoch import Epoch, Rows
from asrdata.sampling.fixed import batch_sizes
from asrdata.sampling.schedule import Plan
from asrdata.sampling.shapes import BatchShapes, batch_shapes

if TYPE_CHECKING:
    import pandas as pd

_HUGE_BATCH = 1000


@dataclass(frozen=True)
class WorstBatch:
    value: float
    epoch: int
    step: int
    rank: int
    size: int  # B
    longest_seconds: float  # T
    longest_tokens: int  # U
    median: float  # of this criterion, over the batches of epoch 0
    budget_use: float | None  # the padded batch as a share of batch_duration
    longest_row: Origin
    longest_transcript_row: Origin
    ids: tuple[str, ...]
    _rows: Rows = field(repr=False, compare=False)

    @property
    def over_median(self) -> float | None:
        return self.value / self.median if self.median else None

    def to_dict(self) -> dict[str, Any]:
        public = {key: value for key, value in asdict(self).items() if not key.startswith("_")}
        return {**public, "over_median": self.over_median}


@dataclass(frozen=True)
class BucketBound:
    """No seed gives this bucket a batch with a larger B·T."""

    bucket: int
    max_size: int
    longest_seconds: float
    padded_duration: float


@dataclass(frozen=True)
class PessimisticResult:
    batches: Mapping[str, WorstBatch]
    bounds: tuple[BucketBound, ...]
    batches_seen: int
    rows: RowCounts
    settings: RunSettings
    warnings: tuple[str, ...]
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        labels = {"padded_duration": "B*T", "padded_attention": "B*T^2", "padded_lattice": "B*T*U"}
        parts = [
            f"{label} {b.value:.6g} (epoch {b.epoch}, step {b.step}, rank {b.rank})"
            for name, label in labels.items()
            if (b := self.batches[name])
        ]
        seen = counted(self.batches_seen, "batch")
        return f"worst of {seen} ({self.settings.method}): {', '.join(parts)}"

    def scalars(self, prefix: str = "pessimistic/") -> dict[str, float]:
        """Flat numbers for any tracker."""
        return {prefix + name: float(batch.value) for name, batch in self.batches.items()}

    def to_dict(self) -> dict[str, Any]:
        return result_dict(
            self.warnings,
            self.rows,
            batches={name: batch.to_dict() for name, batch in self.batches.items()},
            bounds=[asdict(bound) for bound in self.bounds],
            batches_seen=self.batches_seen,
            files=self.files,
            settings=self.settings.to_dict(),
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row for each criterion."""
        return frame(
            {"criterion": name, **{k: v for k, v in batch.to_dict().items() if np.isscalar(v)}}
            for name, batch in self.batches.items()
        )


@dataclass(frozen=True)
class _Peak:
    """An epoch's worst batch under one criterion."""

    value: float
    median: float
    place: tuple[int, int, int]  # epoch, step, rank
    shape: tuple[int, float, int]  # B, T, U
    budget_use: float | None
    rows: Rows


def find_worst_batches(
    run: Run, extra: Mapping[str, Criterion] | None, jobs: int | None
) -> PessimisticResult:
    criteria = {**CRITERIA, **(extra or {})}

    def peaks_of(number: int, epoch: Epoch) -> tuple[int, dict[str, _Peak]]:
        shapes = batch_shapes(epoch, run.plan.pool, run.plan.config)
        use = budget_use(shapes, run.plan.config)
        values = {name: evaluate(name, criterion, shapes) for name, criterion in criteria.items()}
        return len(epoch), {
            name: _peak(values[name], number, epoch, shapes, use) for name in values
        }

    summaries = run.map_epochs(peaks_of, jobs)
    seen, first = next(summaries)
    worst = dict(first)
    for batches, peaks in summaries:
        seen += batches
        # Strictly greater: of equally bad batches, the earliest stands.
        worst |= {name: peak for name, peak in peaks.items() if peak.value > worst[name].value}
    found = {name: _described(peak, first[name].median, run) for name, peak in worst.items()}
    warnings = (*run.warnings, *size_warnings(found["max_num_cuts"].size))
    return PessimisticResult(found, bucket_bounds(run.plan), seen, run.rows, run.settings, warnings)


def size_warnings(largest: int) -> Iterator[str]:
    if largest > _HUGE_BATCH:
        yield (
            f"Batches of short rows reach B = {largest:,}, and each row costs memory whatever its "
            "length. Cap them with --batch-size (Lhotse's max_cuts)."
        )


def bucket_bounds(plan: Plan) -> tuple[BucketBound, ...]:
    """As sampled, at `min_speed`. Not for concatenation, or a last step shared among ranks."""
    config = plan.config
    seconds, buckets = plan.pool.seconds[plan.eligible], plan.buckets[plan.eligible]
    limits = size_limits(plan.bins, config)
    bounds = []
    for bucket in np.flatnonzero(np.bincount(buckets)).tolist():
        own = seconds[buckets == bucket]
        most = int(limits[bucket])
        if plan.packing:
            groups = [g for g in plan.packing.groups if plan.buckets[g.rows[0]] == bucket]
            worst = max(groups, key=lambda group: group.sizes[0] * group.longest_seconds)
            size, longest = int(worst.sizes[0]), worst.longest_seconds
            bounds.append(BucketBound(bucket, size, longest, size * longest))
            continue
        if config.kind == "fixed":
            most = max(
                batch_sizes(config, len(plan.layout.dataset_rows) if plan.layout.tarred else 1)
            )
        elif config.batch_duration:
            # A batch takes an n-th row, however long, if n rows as long as its longest so far fit.
            most = min(
                most, max(1, int(config.batch_duration / sampler_cost(own.min(), config) + 1e-9))
            )
        if not plan.layout.endless:
            most = min(most, len(own))
        longest = float(own.max()) / (config.min_speed or 1.0)
        bounds.append(BucketBound(bucket, most, longest, most * longest))
    return tuple(bounds)


def _peak(values: Any, number: int, epoch: Epoch, shapes: BatchShapes, use: Any) -> _Peak:
    at = int(values.argmax())
    return _Peak(
        value=values[at].item(),
        median=float(np.median(values)) if number == 0 else np.nan,
        place=(number, int(epoch.steps[at]), int(epoch.ranks[at])),
        shape=(
            int(shapes.size[at]),
            float(shapes.longest_seconds[at]),
            int(shapes.longest_tokens[at]),
        ),
        budget_use=None if use is None else float(use[at]),
        rows=epoch.batch(at).copy(),
    )


def _described(peak: _Peak, median: float, run: Run) -> WorstBatch:
    origins, pool = run.origins(peak.rows), run.plan.pool
    return WorstBatch(
        peak.value,
        *peak.place,
        *peak.shape,
        median=median,
        budget_use=peak.budget_use,
        longest_row=origins[pool.seconds[peak.rows].argmax()],
        longest_transcript_row=origins[pool.tokens[peak.rows].argmax()],
        ids=tuple(origin.id for origin in origins),
        _rows=peak.rows,
    )
