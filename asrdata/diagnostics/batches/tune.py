"""Bins and batch sizes for a bucketing sampler: the least padding, and never over the budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.config.budget import Budget
from asrdata.config.sampler import SamplerConfig
from asrdata.data.table.columns import Origin
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.batches.snippets import lhotse_snippet, nemo_snippet
from asrdata.errors import AsrDataError
from asrdata.results import frame, result_dict
from asrdata.sampling.building import checked_budget
from asrdata.sampling.optimal_bins import optimal_bins, optimal_edges, rounded_up
from asrdata.sampling.shapes import batch_shapes

if TYPE_CHECKING:
    import pandas as pd

_TRIED_BUCKETS = (2, 5, 10, 20, 30, 50, 100)
_TRIMMED_SHARES = (0.0001, 0.001, 0.01)
_OUTLIERS = 5
_NEARLY_FEWEST_STEPS = 1.02
_NEARLY_LEAST_PADDING = 0.01
_MANY_MORE_STEPS = 1.1
_MANY_MATES = 0.2


@dataclass(frozen=True)
class TradeOff:
    num_buckets: int  # by duration
    audio: float
    tokens: float
    steps: int
    mates: float | None


@dataclass(frozen=True)
class Outlier:
    row: Origin
    seconds: float
    tokens: int
    batch_size: int  # the most that the budget allows beside it


@dataclass(frozen=True)
class Saving:
    """The tuned run with this `max_duration`."""

    max_duration: float
    rows_lost: int
    hours_lost: float
    audio: float
    steps: int


@dataclass(frozen=True)
class TuneResult:
    bucket_duration_bins: tuple[Any, ...]
    bucket_batch_size: tuple[int, ...]
    before: PaddingResult
    after: PaddingResult
    trade_offs: tuple[TradeOff, ...]
    recommended_buckets: int
    outliers: tuple[Outlier, ...]
    savings: tuple[Saving, ...]
    nemo_snippet: str
    lhotse_snippet: str
    warnings: tuple[str, ...]
    files: tuple[str, ...] = ()

    def __str__(self) -> str:
        before, after = self.before, self.after
        return (
            f"{len(self.bucket_batch_size)} tuned buckets: audio padding {before.audio:.2%} -> "
            f"{after.audio:.2%}, token padding {before.tokens:.2%} -> {after.tokens:.2%}, "
            f"steps {before.steps:,} -> {after.steps:,}"
        )

    def to_dict(self) -> dict[str, Any]:
        same = ("bucket_duration_bins", "bucket_batch_size", "recommended_buckets", "files")
        tables = ("trade_offs", "outliers", "savings")
        return result_dict(
            self.warnings,
            None,
            **{name: getattr(self, name) for name in (*same, "nemo_snippet", "lhotse_snippet")},
            **{name: list(map(asdict, getattr(self, name))) for name in tables},
            before=self.before.to_dict(),
            after=self.after.to_dict(),
        )

    def to_frame(self) -> "pd.DataFrame":
        """One row for each number of buckets that was tried."""
        return frame(map(asdict, self.trade_offs))


def tune_run(run: Run, limits: dict[str, Any], token_buckets: int, jobs: int | None) -> TuneResult:
    """`limits` may hold a `budget` and a `memory_profile`, which replace the run's own limits."""
    config = run.plan.config
    budget, notes = _budget(run, limits)

    def tuned(of: Run, num_buckets: int, epochs: int = 1) -> PaddingResult:
        settings = _tuned_config(of, budget, num_buckets, token_buckets)
        return measure_padding(of.with_sampler(replace(settings, epochs=epochs)), None, jobs)

    wanted = len({np.ravel(edge)[0] for edge in config.bins}) if config.bins else config.num_buckets
    before, after = measure_padding(run, None, jobs), tuned(run, wanted, config.epochs)
    distinct = len(np.unique(run.plan.pool.seconds[run.plan.kept]))
    trade_offs = []
    for count in sorted({min(count, distinct) for count in (*_TRIED_BUCKETS, wanted)}):
        point = after if (count, config.epochs) == (wanted, 1) else tuned(run, count)
        trade_offs.append(TradeOff(count, point.audio, point.tokens, point.steps, point.mates))
    savings = []
    for longest in _trimmed_durations(run):
        point = tuned(run.with_max_duration(longest), wanted)
        lost = run.rows.utterances - point.rows.utterances, run.rows.hours - point.rows.hours
        savings.append(Saving(longest, *lost, point.audio, point.steps))
    settings, best = after.settings.sampler, _recommended(trade_offs)
    if after.steps > _MANY_MORE_STEPS * best.steps and wanted > best.num_buckets:
        notes.append(
            f"The snippets have {wanted} buckets, too many for these rows to fill: an epoch takes "
            f"{after.steps:,} steps, and {best.steps:,} with --num-buckets {best.num_buckets}."
        )
    if config.world_size > 1 and after.settings.steps is None:
        notes.append(
            "Lhotse shares out an epoch's last few batches among the ranks, which mixes buckets, "
            "so that step can exceed the budget. drop_last avoids it, as does PlannedSampler."
        )
    return TuneResult(
        bucket_duration_bins=tuple(settings.bins or ()),
        bucket_batch_size=tuple(settings.bucket_batch_sizes or ()),
        before=before,
        after=after,
        trade_offs=tuple(trade_offs),
        recommended_buckets=best.num_buckets,
        outliers=tuple(_outliers(run, budget)),
        savings=tuple(savings),
        nemo_snippet=nemo_snippet(settings, run.corpus),
        lhotse_snippet=lhotse_snippet(settings, run.corpus),
        warnings=(*after.warnings, *notes, *_lost_randomness(before, after)),
    )


def _budget(run: Run, limits: dict[str, Any]) -> tuple[Budget, list[str]]:
    config, notes = run.plan.config, []
    if limits.keys() & {"budget", "memory_profile"}:
        config = SamplerConfig(kind="planned", min_speed=config.min_speed, **limits)
    elif config.kind != "planned" and not config.batch_duration:
        worst = batch_shapes(run.plan.epoch(0), run.plan.pool, config).padded_seconds.max()
        config = SamplerConfig(batch_duration=math.ceil(worst), min_speed=config.min_speed)
        notes.append(
            f"No budget is given, so this keeps the largest B·T of epoch 0: {math.ceil(worst)} s. "
            "Set --batch-duration or --budget for another."
        )
    return checked_budget(run.plan, config, run.lengths, run.corpus.options), notes


def _tuned_config(run: Run, budget: Budget, num_buckets: int, token_buckets: int) -> SamplerConfig:
    plan, config = run.plan, run.plan.config
    seconds, tokens = plan.pool.seconds[plan.kept], plan.pool.tokens[plan.kept]
    edges = optimal_edges(seconds, num_buckets)
    bins, buckets = optimal_bins(seconds, tokens, edges, token_buckets)
    most_tokens = np.zeros(len(bins), np.int64)
    np.maximum.at(most_tokens, buckets, tokens)
    own_edges = np.array([np.ravel(edge)[0] for edge in bins])
    sizes = budget.max_size(own_edges / (config.min_speed or 1.0), most_tokens)
    if not sizes.all():
        raise AsrDataError(
            f"In the bucket up to {own_edges[sizes.argmin()]:g} s, the longest audio and the "
            "longest transcript together exceed the budget. Raise it, or remove the outliers "
            "that `asrdata check` lists."
        )
    sizes = np.minimum(sizes, len(seconds))
    loader = config.nemo if config.nemo and config.nemo.use_lhotse else None
    return replace(
        config,
        kind="bucketing",
        bins=rounded_up(bins),
        bucket_batch_sizes=sizes.tolist(),
        batch_duration=None,
        batch_size=None,
        quadratic_duration=None,
        budget=None,
        memory_profile=None,
        token_buckets=1,
        buffer_size=max(config.buffer_size, 2 * int(sizes.sum()) * config.world_size),
        nemo=loader
        and replace(
            loader,
            shard_seed="randomized" if run.corpus.is_tarred else config.seed,
            num_workers=max(loader.num_workers, int(run.corpus.is_tarred)),
            concurrent_bucketing=False,
            max_tps=None if isinstance(loader.max_tps, tuple) else loader.max_tps,
        ),
    )


def _lost_randomness(before: PaddingResult, after: PaddingResult) -> Iterator[str]:
    """Lhotse draws all buckets equally often, so one with few rows never has a choice of them."""
    sampler, rows = after.settings.sampler, after.rows.utterances
    if before.mates is None or after.mates is None or not sampler.shuffle:
        return
    if rows > sampler.buffer_size and after.mates > max(2 * before.mates, _MANY_MATES):
        yield (
            f"The tuned batches are less random: {after.mates:.0%} of batch mates meet again next "
            f"epoch, against {before.mates:.0%}, because Lhotse empties the smaller buckets in "
            f"manifest order. Raise --buffer-size to {rows:,}, shuffle the cuts anew each epoch, "
            "or use PlannedSampler."
        )


def _recommended(points: Sequence[TradeOff]) -> TradeOff:
    """The fewest buckets, and so the most randomness, that give nearly all of the gain."""
    fewest_steps = min(point.steps for point in points)
    efficient = [point for point in points if point.steps <= _NEARLY_FEWEST_STEPS * fewest_steps]
    least = min(point.audio for point in efficient)
    return next(point for point in efficient if point.audio <= least + _NEARLY_LEAST_PADDING)


def _trimmed_durations(run: Run) -> list[float]:
    originals = run.plan.kept[: len(run.lengths)]
    seconds = np.sort(run.lengths.seconds[originals])[::-1]
    counts = {min(math.ceil(share * len(seconds)), len(seconds) - 1) for share in _TRIMMED_SHARES}
    limits = {math.ceil(seconds[count] * 10) / 10 for count in counts}
    return sorted((limit for limit in limits if limit < seconds[0]), reverse=True)


def _outliers(run: Run, budget: Budget) -> Iterator[Outlier]:
    """The rows that force the smallest batches."""
    rows = np.flatnonzero(run.plan.kept[: len(run.lengths)]).astype(np.int32)
    seconds, tokens = run.lengths.seconds[rows], run.lengths.tokens[rows]
    sizes = budget.max_size(seconds, tokens)
    worst = np.lexsort((-seconds, sizes))[:_OUTLIERS]
    for at, origin in zip(worst, run.origins(rows[worst]), strict=True):
        yield Outlier(origin, float(seconds[at]), int(tokens[at]), int(sizes[at]))
