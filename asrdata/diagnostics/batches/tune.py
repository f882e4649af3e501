"""Bins and batch sizes for a bucketing sampler: the least padding, and never over the budget."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.config.nemo.trainer import TrainerSettings
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.config.nemo.writing import format_yaml
from asrdata.data.table import Origin
from asrdata.diagnostics.batches import trade_offs
from asrdata.diagnostics.batches.lhotse_snippet import make_lhotse_snippet
from asrdata.diagnostics.batches.nemo_advice import (
    NemoAdvice,
    lift_bucket_limits,
    warn_of_run_length,
)
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.run import Run, make_run
from asrdata.diagnostics.batches.trade_offs import TradeOff
from asrdata.diagnostics.batches.trainer_advice import Pass, TrainerAdvice, advise_on_trainer
from asrdata.diagnostics.batches.tuning_budget import SizeLimit, choose_size_limit
from asrdata.errors import AsrDataError, Notice, counted
from asrdata.results import Result, frame, join_warnings, result_dict
from asrdata.sampling.bins import Bins
from asrdata.sampling.choosing import choose_tuned_sampler, list_train_ds_keys, samples_in_workers
from asrdata.sampling.optimal_bins import find_optimal_edges, make_optimal_bins, round_up_last_edge
from asrdata.sampling.settings import SamplerConfig

if TYPE_CHECKING:
    import pandas as pd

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


@dataclass(frozen=True, repr=False)
class TuneResult(Result):
    """The result of `tune`.

    Attributes
    ----------
    bucket_duration_bins : tuple
        Each bucket's inclusive upper edge: seconds, or (seconds, tokens).
    bucket_batch_size : tuple of int
        Each bucket's number of rows in a batch.
    num_buckets : int
        For how many buckets by duration those are: as asked, or else `recommended_buckets`.
    before, after : PaddingResult
        The run as it is, and with the advice.
    improves : bool
        Whether the advice gives less padding than the run has now.
    trade_offs : tuple of TradeOff
        For each number of buckets that was tried: the padding, steps, repeated pairs and dropped
        rows of one pass, and what it `costs` against the run as it is.
    recommended_buckets : int
        The smallest number of buckets that does about as well as any, if possible at no cost.
    outliers : tuple of Outlier
        The rows that force the smallest batches.
    savings : tuple of Saving
        What a lower `max_duration` would lose and save.
    nemo_yaml : str
        All changes to a NeMo config, those of its trainer too.
    nemo_overrides : tuple of str
        The same as Hydra's overrides. `shlex.join` quotes them for a shell.
    nemo_snippet : str
        The keys of `train_ds` alone, as YAML.
    lhotse_snippet : str
        Python that builds the sampler from `cuts`.
    input_cfg : str or None
        With a `temperature`, the blend and its new weights, as YAML.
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
    num_buckets: int
    before: PaddingResult
    after: PaddingResult
    improves: bool
    trade_offs: tuple[TradeOff, ...]
    recommended_buckets: int
    outliers: tuple[Outlier, ...]
    savings: tuple[Saving, ...]
    nemo_yaml: str
    nemo_overrides: tuple[str, ...]
    nemo_snippet: str
    lhotse_snippet: str
    input_cfg: str | None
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
        same = (
            *("bucket_duration_bins", "bucket_batch_size", "num_buckets", "recommended_buckets"),
            *("improves", "nemo_yaml", "nemo_overrides", "nemo_snippet", "lhotse_snippet"),
            *("input_cfg", "files"),
        )
        tables = ("trade_offs", "outliers", "savings")
        return result_dict(
            self.warnings,
            None,
            **{name: getattr(self, name) for name in same},
            **{name: list(map(asdict, getattr(self, name))) for name in tables},
            before=self.before.to_dict(),
            after=self.after.to_dict(),
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each number of buckets that was tried."""
        return frame(map(asdict, self.trade_offs))


@dataclass(frozen=True)
class Goals:
    """What the caller wants of the tuned sampler."""

    limits: Mapping[str, Any] = field(default_factory=dict)  # on a batch, as SamplerConfig's fields
    num_buckets: int | None = None
    token_buckets: int = 1


@dataclass(frozen=True)
class Tuning:
    """The run as it is, and the one that the tuned sampler goes into."""

    own: Run
    base: Run  # one pass, with the rows and the loader that the advice leads to
    config: NemoConfig
    data_keys: Mapping[str, Any] = field(default_factory=dict)  # of train_ds, which lead to `base`


def describe_one_pass(config: SamplerConfig) -> SamplerConfig:
    """Give the settings of one pass over the rows, whatever the length of the run."""
    if config.engine == "nemo":  # It is too slow to try many samplers with.
        config = replace(config, engine="auto")
    return replace(config, epochs=1, steps=None, trainer=None, whole_run=False)


def count_own_buckets(config: SamplerConfig) -> tuple[int, int]:
    """Count a sampler's buckets by duration, and into how many it divides one by tokens."""
    if not config.bins:
        return config.num_buckets, config.token_buckets
    by_duration = Counter(Bins(config.bins).seconds.tolist())
    return len(by_duration), max(by_duration.values()) if config.has_token_bins else 1


def tune_run(tuning: Tuning, goals: Goals, jobs: int | None) -> TuneResult:
    """Find the best bins and batch sizes for a run, and measure it before and after."""
    own, base = tuning.own, tuning.base
    limit, notes = choose_size_limit(own, base, goals.limits)

    def make_tuned_pass(of: Run, num_buckets: int) -> Run:
        return of.with_sampler(_make_tuned_config(of, limit, num_buckets, goals.token_buckets))

    before = measure_padding(own, None, jobs)
    own_pass = before
    if own.config.steps or own.length:  # Then its first epoch may not be a whole pass.
        own_pass = measure_padding(own.with_sampler(describe_one_pass(own.config)), None, jobs)
    counts = _list_bucket_counts(base, goals)
    asked = goals.num_buckets and min(goals.num_buckets, counts[-1])
    trials = {}
    for count in counts:
        trial = make_tuned_pass(base, count)
        if count in (asked, counts[0]) or _has_batches(trial):
            trials[count] = measure_padding(trial, None, jobs)
    recommended = trade_offs.recommend_buckets(own_pass, trials)
    chosen = asked or recommended

    savings = []
    for longest in _choose_duration_limits(base):
        trial = make_tuned_pass(base.with_max_duration(longest), chosen)
        if not _has_batches(trial):
            continue
        point = measure_padding(trial, None, jobs)
        lost = base.rows.utterances - point.rows.utterances, base.rows.hours - point.rows.hours
        savings.append(Saving(longest, *lost, point.audio, point.steps))

    tuned = make_tuned_pass(base, chosen)
    is_tarred = base.corpus.is_tarred
    trainer = advise_on_trainer(
        tuning.config,
        own.config.trainer or TrainerSettings(limit_train_batches=own.config.steps),
        Pass(own_pass.limit_train_batches, own.schedule.is_endless),
        Pass(trials[chosen].limit_train_batches, tuned.schedule.is_endless),
        is_iterable=is_tarred or samples_in_workers(tuned.config, is_tarred),
    )
    whole = _extend_to_whole_run(tuned, own.config, trainer)
    after = trials[chosen] if whole is tuned else measure_padding(whole, None, jobs)
    train_ds = {
        **list_train_ds_keys(tuned.config, base.supply.options, is_tarred=is_tarred),
        **lift_bucket_limits(tuning.config.train_ds),
        **tuning.data_keys,
    }
    nemo = NemoAdvice(tuning.config, train_ds, trainer)
    blend = train_ds.get("input_cfg")
    return TuneResult(
        bucket_duration_bins=tuple(tuned.config.bins or ()),
        bucket_batch_size=tuple(tuned.config.bucket_batch_sizes or ()),
        num_buckets=chosen,
        before=before,
        after=after,
        improves=trade_offs.pads_less(before, after),
        trade_offs=tuple(trade_offs.describe_trade_off(n, own_pass, trials[n]) for n in trials),
        recommended_buckets=recommended,
        outliers=tuple(_find_outliers(base, limit)),
        savings=tuple(savings),
        nemo_yaml=nemo.yaml,
        nemo_overrides=nemo.overrides,
        nemo_snippet=nemo.train_ds_yaml,
        lhotse_snippet=make_lhotse_snippet(tuned.config, base.supply.options),
        input_cfg=format_yaml({"input_cfg": blend}) if blend else None,
        warnings=join_warnings(
            after.warnings,
            notes,
            _warn_of_new_sampling(own, whole, trials[chosen]),
            warn_of_run_length(before, after, trainer),
            trade_offs.warn_of_too_many_buckets(trials, chosen, recommended),
            trade_offs.warn_of_costs(own_pass, trials[chosen]),
            trade_offs.warn_if_already_better(before, after, trials, recommended),
        ),
    )


def _list_bucket_counts(run: Run, goals: Goals) -> list[int]:
    """List the numbers of buckets to try, in rising order."""
    distinct = len(np.unique(run.pool.seconds[run.supply.kept]))
    counts = (*_TRIED_BUCKETS, goals.num_buckets or count_own_buckets(run.config)[0])
    return sorted({min(count, distinct) for count in counts})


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


def _extend_to_whole_run(tuned: Run, own: SamplerConfig, trainer: TrainerAdvice) -> Run:
    """Make one tuned pass into the run that takes the place of `own`."""
    if own.trainer is None:
        config = replace(tuned.config, epochs=own.epochs, steps=own.steps)
        return tuned if config == tuned.config else tuned.with_sampler(config)
    limit = trainer.settings.limit_train_batches
    config = replace(
        tuned.config,
        epochs=1 if own.trainer.sets_scan else own.epochs,
        steps=None if limit is None else int(limit),
        whole_run=own.whole_run,
        trainer=trainer.settings,
    )
    return make_run(tuned.supply, config, tuned.notes)


def _warn_of_new_sampling(own: Run, tuned: Run, one_pass: PaddingResult) -> Iterator[Notice]:
    """Warn of what comes with Lhotse's sampler, whatever its bins."""
    is_endless = tuned.schedule.is_endless
    if is_endless and not own.schedule.is_endless:
        unseen = one_pass.dropped.rows / len(tuned.pool.seconds[tuned.supply.kept])
        yield Notice(
            "becomes_endless",
            "The tuned loader draws rows without end, where yours gives each once in an epoch. "
            f"As many rows as that take {counted(one_pass.steps, 'step')}, which miss "
            f"{unseen:.0%} of the rows and repeat others.",
        )
    if tuned.config.world_size > 1 and not (is_endless or tuned.config.drop_last):
        yield Notice(
            "last_step_mixes_buckets",
            "Lhotse shares out an epoch's last few batches among the ranks, which mixes "
            "buckets, so that step can exceed the budget. drop_last avoids it, as does "
            "PlannedSampler.",
        )


def _choose_duration_limits(run: Run) -> list[float]:
    originals = run.supply.kept[: run.pool.table_size]
    seconds = np.sort(run.pool.seconds[: run.pool.table_size][originals])[::-1]
    counts = {min(math.ceil(share * len(seconds)), len(seconds) - 1) for share in _TRIMMED_SHARES}
    limits = {math.ceil(seconds[count] * 10) / 10 for count in counts}
    return sorted((limit for limit in limits if limit < seconds[0]), reverse=True)


def _find_outliers(run: Run, limit: SizeLimit) -> Iterator[Outlier]:
    """Find the rows that force the smallest batches."""
    rows = np.flatnonzero(run.supply.kept[: run.pool.table_size]).astype(np.int32)
    seconds, tokens = run.pool.seconds[rows], run.pool.tokens[rows]
    sizes = limit.max_size(seconds, tokens)
    worst = np.lexsort((-seconds, sizes))[:_OUTLIERS]
    for at, origin in zip(worst, run.supply.find_origins(rows[worst]), strict=True):
        yield Outlier(origin, float(seconds[at]), int(tokens[at]), int(sizes[at]))
