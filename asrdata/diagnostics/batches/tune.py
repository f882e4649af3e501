"""Bins and batch sizes for a bucketing sampler: the least padding, and never over the budget."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.config.budget import Budget
from asrdata.data.table import Origin
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.batches.snippets import make_lhotse_snippet, make_nemo_snippet
from asrdata.errors import AsrDataError, Notice
from asrdata.results import Result, frame, result_dict
from asrdata.sampling.bins import Bins
from asrdata.sampling.choosing import choose_tuned_sampler
from asrdata.sampling.optimal_bins import find_optimal_edges, make_optimal_bins, round_up_last_edge
from asrdata.sampling.settings import SamplerConfig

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


@dataclass(frozen=True, repr=False)
class TuneResult(Result):
    """The result of `tune`.

    Attributes
    ----------
    bucket_duration_bins : tuple
        Each bucket's inclusive upper edge: seconds, or (seconds, tokens).
    bucket_batch_size : tuple of int
        Each bucket's number of rows in a batch.
    before, after : PaddingResult
        The run as it is, and with these settings.
    trade_offs : tuple of TradeOff
        The padding, steps and repeated pairs for each number of buckets that was tried.
    recommended_buckets : int
        The smallest number of buckets that does about as well as any.
    outliers : tuple of Outlier
        The rows that force the smallest batches.
    savings : tuple of Saving
        What a lower `max_duration` would lose and save.
    nemo_snippet, lhotse_snippet : str
        The settings as YAML for NeMo's `train_ds`, and as Python for Lhotse.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.
    files : tuple of str
        The files that were written.

    Examples
    --------
    >>> result = asrdata.tune("train.json", sampler={"batch_duration": 10, "num_buckets": 3})
    >>> saved = result.before.audio - result.after.audio
    >>> trade_offs = result.to_frame()
    """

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
    warnings: tuple[Notice, ...]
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
        """Return a pandas table with one row for each number of buckets that was tried."""
        return frame(map(asdict, self.trade_offs))


def tune_run(run: Run, limits: dict[str, Any], token_buckets: int, jobs: int | None) -> TuneResult:
    """Find the best bins and batch sizes for a run, and measure it before and after.

    `limits` may hold a `budget` and a `memory_profile`, which replace the run's own limits.
    """
    config = run.config
    budget, notes = _choose_budget(run, limits)

    def measure_tuned(of: Run, num_buckets: int, epochs: int = 1) -> PaddingResult:
        settings = _make_tuned_config(of, budget, num_buckets, token_buckets)
        return measure_padding(of.with_sampler(replace(settings, epochs=epochs)), None, jobs)

    wanted = len(set(Bins(config.bins).seconds)) if config.bins else config.num_buckets
    before, after = measure_padding(run, None, jobs), measure_tuned(run, wanted, config.epochs)
    distinct = len(np.unique(run.pool.seconds[run.schedule.kept]))
    trade_offs = []
    for count in sorted({min(count, distinct) for count in (*_TRIED_BUCKETS, wanted)}):
        point = after if (count, config.epochs) == (wanted, 1) else measure_tuned(run, count)
        trade_offs.append(TradeOff(count, point.audio, point.tokens, point.steps, point.mates))
    savings = []
    for longest in _choose_duration_limits(run):
        point = measure_tuned(run.with_max_duration(longest), wanted)
        lost = run.rows.utterances - point.rows.utterances, run.rows.hours - point.rows.hours
        savings.append(Saving(longest, *lost, point.audio, point.steps))
    settings, best = after.settings.sampler, _recommend_buckets(trade_offs)
    if after.steps > _MANY_MORE_STEPS * best.steps and wanted > best.num_buckets:
        notes.append(
            Notice(
                "too_many_buckets",
                f"The snippets have {wanted} buckets, too many for these rows to fill: an epoch "
                f"takes {after.steps:,} steps, and {best.steps:,} with "
                f"--num-buckets {best.num_buckets}.",
            )
        )
    if config.world_size > 1 and after.settings.steps is None:
        notes.append(
            Notice(
                "last_step_mixes_buckets",
                "Lhotse shares out an epoch's last few batches among the ranks, which mixes "
                "buckets, so that step can exceed the budget. drop_last avoids it, as does "
                "PlannedSampler.",
            )
        )
    return TuneResult(
        bucket_duration_bins=tuple(settings.bins or ()),
        bucket_batch_size=tuple(settings.bucket_batch_sizes or ()),
        before=before,
        after=after,
        trade_offs=tuple(trade_offs),
        recommended_buckets=best.num_buckets,
        outliers=tuple(_find_outliers(run, budget)),
        savings=tuple(savings),
        nemo_snippet=make_nemo_snippet(settings, run.corpus),
        lhotse_snippet=make_lhotse_snippet(settings, run.corpus),
        warnings=(*after.warnings, *notes, *_warn_of_lost_randomness(before, after)),
    )


def _choose_budget(run: Run, limits: dict[str, Any]) -> tuple[Budget, list[Notice]]:
    config = run.config
    notes: list[Notice] = []
    if limits.keys() & {"budget", "memory_profile"}:
        config = SamplerConfig(kind="planned", min_speed=config.min_speed, **limits)
    elif not config.takes_budget and not config.batch_duration:
        worst = max(
            run.schedule.measure(piece, 0).padded_seconds.max() for piece in run.schedule.pieces(0)
        )
        config = SamplerConfig(batch_duration=math.ceil(worst), min_speed=config.min_speed)
        notes.append(
            Notice(
                "budget_assumed",
                f"No budget is given, so this keeps the largest B·T of epoch 0: "
                f"{math.ceil(worst)} s. Set --batch-duration or --budget for another.",
            )
        )
    return run.supply.make_budget(config), notes


def _make_tuned_config(
    run: Run, budget: Budget, num_buckets: int, token_buckets: int
) -> SamplerConfig:
    config, kept = run.config, run.supply.kept
    seconds, tokens = run.pool.seconds[kept], run.pool.tokens[kept]
    edges = find_optimal_edges(seconds, num_buckets)
    bins, buckets = make_optimal_bins(seconds, tokens, edges, token_buckets)
    most_tokens = np.zeros(len(bins), np.int64)
    np.maximum.at(most_tokens, buckets, tokens)
    own_edges = bins.seconds
    sizes = budget.max_size(own_edges / (config.min_speed or 1.0), most_tokens)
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


def _warn_of_lost_randomness(before: PaddingResult, after: PaddingResult) -> Iterator[Notice]:
    """Warn if the tuned batches are much less random.

    Lhotse draws all buckets equally often, so one with few rows never has a choice of them.
    """
    sampler, rows = after.settings.sampler, after.rows.utterances
    if before.mates is None or after.mates is None or not sampler.shuffle:
        return
    if rows > sampler.buffer_size and after.mates > max(2 * before.mates, _MANY_MATES):
        yield Notice(
            "less_random",
            f"The tuned batches are less random: {after.mates:.0%} of batch mates meet again next "
            f"epoch, against {before.mates:.0%}, because Lhotse empties the smaller buckets in "
            f"manifest order. Raise --buffer-size to {rows:,}, shuffle the cuts anew each epoch, "
            "or use PlannedSampler.",
        )


def _recommend_buckets(points: Sequence[TradeOff]) -> TradeOff:
    """Pick the fewest buckets, and so the most randomness, that give nearly all of the gain."""
    fewest_steps = min(point.steps for point in points)
    efficient = [point for point in points if point.steps <= _NEARLY_FEWEST_STEPS * fewest_steps]
    least = min(point.audio for point in efficient)
    return next(point for point in efficient if point.audio <= least + _NEARLY_LEAST_PADDING)


def _choose_duration_limits(run: Run) -> list[float]:
    originals = run.supply.kept[: run.pool.table_size]
    seconds = np.sort(run.supply.table.seconds[originals])[::-1]
    counts = {min(math.ceil(share * len(seconds)), len(seconds) - 1) for share in _TRIMMED_SHARES}
    limits = {math.ceil(seconds[count] * 10) / 10 for count in counts}
    return sorted((limit for limit in limits if limit < seconds[0]), reverse=True)


def _find_outliers(run: Run, budget: Budget) -> Iterator[Outlier]:
    """Find the rows that force the smallest batches."""
    rows = np.flatnonzero(run.supply.kept[: run.pool.table_size]).astype(np.int32)
    seconds, tokens = run.pool.seconds[rows], run.pool.tokens[rows]
    sizes = budget.max_size(seconds, tokens)
    worst = np.lexsort((-seconds, sizes))[:_OUTLIERS]
    for at, origin in zip(worst, run.supply.find_origins(rows[worst]), strict=True):
        yield Outlier(origin, float(seconds[at]), int(tokens[at]), int(sizes[at]))
