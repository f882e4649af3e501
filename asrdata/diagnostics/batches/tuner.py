"""Bins and batch sizes for a bucketing sampler: the least padding, and never over the budget."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from asrdata.data.table import Origin
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.batches.tuning_budget import SizeLimit
from asrdata.errors import AsrDataError
from asrdata.sampling.choosing import choose_tuned_sampler
from asrdata.sampling.optimal_bins import find_optimal_edges, make_optimal_bins, round_up_last_edge
from asrdata.sampling.settings import SamplerConfig

_TRIED_BUCKETS = (2, 5, 10, 20, 30, 50, 100)
_TRIMMED_SHARES = (0.0001, 0.001, 0.01)
_OUTLIERS = 5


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
class Tuner:
    """Puts tuned samplers into one pass over a run's rows, and measures them."""

    run: Run
    limit: SizeLimit
    token_buckets: int
    jobs: int | None

    @functools.cached_property
    def most_buckets(self) -> int:
        """There cannot be more buckets than distinct durations."""
        return len(np.unique(self.run.pool.seconds[self.run.supply.kept]))

    def make_pass(self, num_buckets: int) -> Run:
        config = _make_tuned_config(self.run, self.limit, num_buckets, self.token_buckets)
        return self.run.with_sampler(config)

    def try_counts(self, further_count: int, *, is_required: bool) -> dict[int, PaddingResult]:
        """Measure the usual numbers of buckets and one more, in rising order.

        A number that gives no batches is left out, unless it is the first or is required.
        """
        counts = {min(count, self.most_buckets) for count in (*_TRIED_BUCKETS, further_count)}
        trials: dict[int, PaddingResult] = {}
        for count in sorted(counts):
            trial = self.make_pass(count)
            if not trials or (is_required and count == further_count) or _has_batches(trial):
                trials[count] = measure_padding(trial, None, self.jobs)
        return trials

    def measure_savings(self, num_buckets: int) -> Iterator[Saving]:
        """Measure what leaving out the longest rows would save."""
        rows = self.run.rows
        for longest in _choose_duration_limits(self.run):
            trial = replace(self, run=self.run.with_max_duration(longest)).make_pass(num_buckets)
            if _has_batches(trial):
                point = measure_padding(trial, None, self.jobs)
                lost = rows.utterances - point.rows.utterances, rows.hours - point.rows.hours
                yield Saving(longest, *lost, point.audio, point.steps)

    def find_outliers(self) -> Iterator[Outlier]:
        """Find the rows that force the smallest batches."""
        pool, supply = self.run.pool, self.run.supply
        rows = np.flatnonzero(supply.kept[: pool.table_size]).astype(np.int32)
        seconds, tokens = pool.seconds[rows], pool.tokens[rows]
        sizes = self.limit.max_size(seconds, tokens)
        worst = np.lexsort((-seconds, sizes))[:_OUTLIERS]
        for at, origin in zip(worst, supply.find_origins(rows[worst]), strict=True):
            yield Outlier(origin, float(seconds[at]), int(tokens[at]), int(sizes[at]))


def _has_batches(run: Run) -> bool:
    """Tell whether `drop_last` leaves a step. With many buckets, it may not."""
    return not run.config.drop_last or next(run.schedule.pieces(0), None) is not None


def _make_tuned_config(
    run: Run, limit: SizeLimit, num_buckets: int, token_buckets: int
) -> SamplerConfig:
    config, kept = run.config, run.supply.kept
    seconds, tokens = run.pool.seconds[kept], run.pool.tokens[kept]
    repeats = None
    if run.schedule.is_endless:  # Only then do a blend's weights say how often a row is drawn.
        repeats = run.schedule.datasets.expect_repeats(run.pool, kept)
    edges = find_optimal_edges(seconds, num_buckets, None if repeats is None else repeats[kept])
    bins, buckets = make_optimal_bins(seconds, tokens, edges, token_buckets)
    most_tokens = np.zeros(len(bins), np.int64)
    np.maximum.at(most_tokens, buckets, tokens)
    own_edges = bins.seconds
    sizes = limit.max_size(own_edges / (config.min_speed or 1.0), most_tokens)
    if not sizes.all():
        raise AsrDataError(
            f"In the bucket up to {own_edges[sizes.argmin()]:g} s, the longest audio and the "
            "longest transcript together exceed the budget. Raise it, or remove the outliers "
            "that `asrdata check` lists."
        )
    sizes = np.minimum(sizes, len(seconds))
    return choose_tuned_sampler(
        config, round_up_last_edge(bins), sizes.tolist(), is_tarred=run.corpus.is_tarred
    )


def _choose_duration_limits(run: Run) -> list[float]:
    originals = run.supply.kept[: run.pool.table_size]
    seconds = np.sort(run.pool.seconds[: run.pool.table_size][originals])[::-1]
    counts = {min(math.ceil(share * len(seconds)), len(seconds) - 1) for share in _TRIMMED_SHARES}
    limits = {math.ceil(seconds[count] * 10) / 10 for count in counts}
    return sorted((limit for limit in limits if limit < seconds[0]), reverse=True)
