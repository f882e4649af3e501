"""How much of a run's work is padding, and how else its batches fall short."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.datasets import Mix
from asrdata.data.ledger import LISTED, RowCounts
from asrdata.diagnostics.batches.pessimistic import size_warnings
from asrdata.diagnostics.batches.randomness import mates, order_correlation
from asrdata.diagnostics.batches.run import Run, RunSettings
from asrdata.errors import counted
from asrdata.results import frame, result_dict
from asrdata.sampling.bins import sampler_cost, size_limits
from asrdata.sampling.criteria import budget_use
from asrdata.sampling.epoch import Epoch, Rows
from asrdata.sampling.schedule import Plan
from asrdata.sampling.shapes import BatchShapes, batch_shapes

if TYPE_CHECKING:
    import pandas as pd

_BEYOND_CHANCE = 0.1
QUANTILES = {"min": 0.0, "p5": 0.05, "median": 0.5, "p95": 0.95, "max": 1.0}


@dataclass(frozen=True)
class BucketPadding:
    bucket: int
    edge: Any  # inclusive: seconds, (seconds, tokens), or None for the bucket past the last bin
    utterances: int
    shortest_seconds: float
    longest_seconds: float
    batches: int  # in all epochs
    mean_size: float
    max_size: int
    audio: float
    tokens: float


@dataclass(frozen=True)
class Coverage:
    """Rows that an epoch leaves out, or gives more than once."""

    by_epoch: tuple[int, ...]
    first_ids: tuple[str, ...]  # up to 20, from epoch 0

    @property
    def rows(self) -> int:
        """In epoch 0."""
        return self.by_epoch[0]


@dataclass(frozen=True)
class PaddingResult:
    """Ratios are padded minus real, over padded, for all ranks and epochs together."""

    audio: float
    tokens: float
    buckets: tuple[BucketPadding, ...]
    steps_by_epoch: tuple[tuple[int, ...], ...]  # for each epoch, each rank's
    batch_size: Mapping[str, float]  # quantiles
    budget_use: Mapping[str, float] | None  # quantiles, as shares of batch_duration
    largest_padded_seconds: float  # B·T
    over_budget: float | None  # the share of batches
    underfilled_batches: int | None  # in epoch 0, with room for another row; None if planned
    dropped: Coverage
    duplicated: Coverage
    waiting: float  # the share of ranks' time spent waiting, if a step takes as long as its B·T
    mates: float | None  # the share of a batch's pairs that meet again in the next epoch
    order_correlation: float  # between manifest order and training order
    max_padding: float | None
    rows: RowCounts
    settings: RunSettings
    warnings: tuple[str, ...]

    @property
    def steps(self) -> int:
        """For each rank, in epoch 0."""
        return min(self.steps_by_epoch[0])

    @property
    def limit_train_batches(self) -> int:
        """The steps that every rank reaches in every epoch."""
        return min(map(min, self.steps_by_epoch))

    @property
    def passed(self) -> bool:
        return self.max_padding is None or self.audio <= self.max_padding

    def __str__(self) -> str:
        return (
            f"padding: audio {self.audio:.2%}, tokens {self.tokens:.2%}; "
            f"{counted(self.steps, 'step')} per epoch and rank; "
            f"{counted(self.rows.utterances, 'utterance')}, {self.rows.hours:.2f} h "
            f"({self.settings.sampler.kind}, {self.settings.method})"
        )

    def scalars(self, prefix: str = "padding/") -> dict[str, float]:
        """Flat numbers for any tracker."""
        names = ("audio", "tokens", "steps", "over_budget", "waiting", "mates", "order_correlation")
        values = {name: getattr(self, name) for name in names}
        values |= {"dropped": self.dropped.rows, "duplicated": self.duplicated.rows}
        values |= {f"batch_size_{name}": value for name, value in self.batch_size.items()}
        values |= {f"budget_use_{name}": value for name, value in (self.budget_use or {}).items()}
        return {prefix + name: float(value) for name, value in values.items() if value is not None}

    def to_dict(self) -> dict[str, Any]:
        same = (
            *("steps", "steps_by_epoch", "limit_train_batches", "batch_size", "budget_use"),
            *("over_budget", "underfilled_batches", "waiting", "mates", "order_correlation"),
            *("largest_padded_seconds", "max_padding", "passed"),
        )
        return result_dict(
            self.warnings,
            self.rows,
            padding={"audio": self.audio, "tokens": self.tokens},
            **{name: getattr(self, name) for name in same},
            dropped={"rows": self.dropped.rows, **asdict(self.dropped)},
            duplicated={"rows": self.duplicated.rows, **asdict(self.duplicated)},
            buckets=[asdict(bucket) for bucket in self.buckets],
            settings=self.settings.to_dict(),
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row for each bucket."""
        return frame(map(asdict, self.buckets))


@dataclass(frozen=True)
class _Totals:
    """Of one or more epochs. Its size does not grow with their number."""

    by_bucket: NDArray[np.float64]  # batches, B, real and padded seconds, real and padded tokens
    max_size: NDArray[np.int64]
    max_padded_seconds: float
    seen: NDArray[np.bool_]  # for each row, in any epoch
    sizes: Counter[float]
    uses: Counter[float]
    over_budget: int
    held_seconds: float  # B·T, with every rank as slow as the slowest of its step
    steps: tuple[tuple[int, ...], ...]
    dropped: tuple[int, ...]
    duplicated: tuple[int, ...]

    def __add__(self, later: "_Totals") -> "_Totals":
        def merged(key: str) -> Any:
            ours, theirs = getattr(self, key), getattr(later, key)
            return np.maximum(ours, theirs) if key.startswith("max_") else ours + theirs

        return _Totals(**{key: merged(key) for key in vars(self)})


def measure_padding(run: Run, max_padding: float | None, jobs: int | None) -> PaddingResult:
    plan = run.plan
    first_two: dict[int, Epoch] = {}

    def totals_of(number: int, epoch: Epoch) -> _Totals:
        if number < 2:
            first_two[number] = epoch
        return _totals(epoch, plan)

    totals = functools.reduce(_Totals.__add__, run.map_epochs(totals_of, jobs))
    first, second = first_two[0], first_two[1] if 1 in first_two else plan.epoch(1)
    batches, _, real, padded, real_tokens, padded_tokens = totals.by_bucket.sum(axis=1)
    times_seen = np.bincount(first.rows, minlength=len(plan.pool))

    def coverage(by_epoch: tuple[int, ...], affected: NDArray[np.bool_]) -> Coverage:
        rows = np.flatnonzero(affected)[:LISTED].astype(np.int32)
        return Coverage(by_epoch, tuple(origin.id for origin in run.origins(rows)))

    return PaddingResult(
        audio=_ratio(real, padded),
        tokens=_ratio(real_tokens, padded_tokens),
        buckets=tuple(_buckets(totals, plan)),
        steps_by_epoch=totals.steps,
        batch_size=_quantiles(totals.sizes),
        budget_use=_quantiles(totals.uses) if totals.uses else None,
        largest_padded_seconds=float(totals.max_padded_seconds),
        over_budget=float(totals.over_budget / batches) if totals.uses else None,
        underfilled_batches=None if plan.packing else _underfilled(first, plan),
        dropped=coverage(totals.dropped, plan.kept & (times_seen == 0)),
        duplicated=coverage(totals.duplicated, times_seen > 1),
        waiting=_ratio(padded, totals.held_seconds) if plan.config.world_size > 1 else 0.0,
        mates=mates(first, second, len(plan.pool)),
        order_correlation=order_correlation(first, len(run.lengths)),
        max_padding=max_padding,
        rows=run.rows,
        settings=run.settings,
        warnings=(
            *run.warnings,
            *size_warnings(int(totals.max_size.max())),
            *_losses(totals, plan),
        ),
    )


def _totals(epoch: Epoch, plan: Plan) -> _Totals:
    config = plan.config
    shapes = batch_shapes(epoch, plan.pool, config)
    buckets, count = _batch_buckets(epoch, plan), len(plan.bins) + 1
    max_size = np.zeros(count, np.int64)
    np.maximum.at(max_size, buckets, shapes.size)
    use = budget_use(shapes, config)
    seen = np.zeros(len(plan.pool), bool)
    seen[epoch.rows] = True
    distinct = int(seen.sum())
    first_of_step = np.flatnonzero(np.diff(epoch.steps, prepend=-1))
    slowest = np.maximum.reduceat(shapes.padded_seconds, first_of_step)
    return _Totals(
        by_bucket=np.array([np.bincount(buckets, column, count) for column in _summed(shapes)]),
        max_size=max_size,
        seen=seen,
        max_padded_seconds=float(shapes.padded_seconds.max()),
        sizes=_histogram(shapes.size),
        uses=Counter() if use is None else _histogram(use.round(4)),
        over_budget=0 if use is None else int((use > 1 + 1e-12).sum()),
        held_seconds=float(slowest.sum()) * config.world_size,
        steps=(tuple(np.bincount(epoch.ranks, minlength=config.world_size).tolist()),),
        dropped=(int(plan.kept.sum()) - distinct,),
        duplicated=(len(epoch.rows) - distinct,),
    )


def _summed(shapes: BatchShapes) -> tuple[NDArray[Any], ...]:
    return (
        *(np.ones(len(shapes.size)), shapes.size),
        *(shapes.total_seconds, shapes.padded_seconds),
        *(shapes.total_tokens, shapes.padded_tokens),
    )


def _batch_buckets(epoch: Epoch, plan: Plan) -> Rows:
    return plan.buckets[epoch.rows[epoch.bounds[:-1]]]


def _buckets(totals: _Totals, plan: Plan) -> Iterator[BucketPadding]:
    buckets, seconds = plan.buckets[plan.eligible], plan.pool.seconds[plan.eligible]
    for bucket in np.flatnonzero(np.bincount(buckets)).tolist():
        batches, size, real, padded, real_tokens, padded_tokens = totals.by_bucket[:, bucket]
        own = seconds[buckets == bucket]
        yield BucketPadding(
            bucket=bucket,
            edge=plan.bins[bucket] if bucket < len(plan.bins) else None,
            utterances=len(own),
            shortest_seconds=float(own.min()),
            longest_seconds=float(own.max()),
            batches=int(batches),
            mean_size=float(size / max(batches, 1)),
            max_size=int(totals.max_size[bucket]),
            audio=_ratio(real, padded),
            tokens=_ratio(real_tokens, padded_tokens),
        )


def _underfilled(epoch: Epoch, plan: Plan) -> int:
    config = plan.config
    longest = np.maximum.reduceat(plan.pool.seconds[epoch.rows], epoch.bounds[:-1])
    has_room = (epoch.sizes + 1) * sampler_cost(longest, config) <= (
        config.batch_duration or np.inf
    )
    limits = size_limits(plan.bins, config)[_batch_buckets(epoch, plan)]
    return int((has_room & (epoch.sizes < limits)).sum())


def _losses(totals: _Totals, plan: Plan) -> Iterator[str]:
    config = plan.config
    kept = int(plan.kept.sum())
    missed = max(totals.dropped) - (kept - int(plan.eligible.sum()))
    if plan.steps is not None and max(map(max, totals.steps)) >= plan.steps:
        passes = totals.by_bucket[1].sum() / kept
        never = float((plan.eligible & ~totals.seen).sum()) / kept
        # Chance alone leaves exp(-passes) of the rows unseen; weights leave more on purpose.
        if never > np.exp(-passes) + _BEYOND_CHANCE and not isinstance(plan.layout.data, Mix):
            yield (
                f"No epoch reaches {never:.0%} of the rows: each starts at the top of the manifest "
                f"and stops after {plan.steps:,} steps. Raise limit_train_batches or --buffer-size."
            )
    elif missed and not (plan.packing and plan.packing.repeats is not None):
        if plan.ranks_disagree and config.world_size > 1:
            remedy = "Set shard_seed to an integer."
        elif config.drop_last:
            remedy = "--no-drop-last keeps them."
        elif config.kind == "bucketing" and not config.sync_buckets:
            remedy = "Lhotse ends an epoch early without sync_buckets: set --sync-buckets."
        else:
            remedy = "Give every rank the same number of shards."
        yield f"An epoch misses up to {counted(missed, 'row')} ({missed / kept:.1%}). {remedy}"
    if uneven := next((steps for steps in totals.steps if min(steps) != max(steps)), None):
        yield (
            f"Ranks run {min(uneven):,} to {max(uneven):,} steps in one epoch, which hangs DDP. "
            f"Set limit_train_batches to {min(map(min, totals.steps)):,}."
        )


def _ratio(real: float, padded: float) -> float:
    return max(0.0, float((padded - real) / padded)) if padded else 0.0


def _histogram(values: NDArray[Any]) -> Counter[float]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def _quantiles(histogram: Counter[float]) -> dict[str, float]:
    values = sorted(histogram)
    cumulative = np.cumsum([histogram[value] for value in values])
    return {
        name: values[np.searchsorted(cumulative, share * cumulative[-1])]
        for name, share in QUANTILES.items()
    }
