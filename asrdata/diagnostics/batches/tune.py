"""A run before and after tuning, and the advice that leads from one to the other."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from asrdata.config.nemo.trainer import TrainerSettings
from asrdata.config.nemo.training_config import NemoConfig
from asrdata.config.nemo.writing import format_yaml
from asrdata.diagnostics.batches import trade_offs
from asrdata.diagnostics.batches.lhotse_snippet import make_lhotse_snippet
from asrdata.diagnostics.batches.nemo_advice import (
    NemoAdvice,
    lift_bucket_limits,
    warn_of_run_length,
    warn_of_token_filter,
)
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.run import Run, make_run
from asrdata.diagnostics.batches.trade_offs import TradeOff
from asrdata.diagnostics.batches.trainer_advice import Pass, TrainerAdvice, advise_on_trainer
from asrdata.diagnostics.batches.tuner import Outlier, Saving, Tuner
from asrdata.diagnostics.batches.tuning_budget import choose_size_limit
from asrdata.errors import Notice, counted
from asrdata.results import Result, frame, join_warnings, result_dict
from asrdata.sampling.bins import Bins
from asrdata.sampling.choosing import list_train_ds_keys, samples_in_workers
from asrdata.sampling.settings import SamplerConfig

if TYPE_CHECKING:
    import pandas as pd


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
        verdict = "" if self.improves else "Keep your run, which pads no more. With "
        return (
            f"{verdict}{len(self.bucket_batch_size)} tuned buckets: "
            f"audio padding {before.audio:.2%} -> {after.audio:.2%}, "
            f"token padding {before.tokens:.2%} -> {after.tokens:.2%}, "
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
    before = own_pass = measure_padding(own, None, jobs)
    if own.config.steps or own.length:  # Then its first epoch may not be a whole pass.
        own_pass = measure_padding(own.with_sampler(describe_one_pass(own.config)), None, jobs)

    limit, notes = choose_size_limit(own, base, goals.limits)
    tuner = Tuner(base, limit, goals.token_buckets, jobs)
    asked = goals.num_buckets and min(goals.num_buckets, tuner.most_buckets)
    trials = tuner.try_counts(asked or count_own_buckets(base.config)[0], is_required=bool(asked))
    recommended = trade_offs.recommend_buckets(own_pass, trials)
    chosen = asked or recommended

    tuned = tuner.make_pass(chosen)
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
    warnings = join_warnings(
        # A temperature's weights are meant to give rows and hours different shares.
        (note for note in after.warnings if not (blend and note.code == "weights_count_rows")),
        notes,
        _warn_of_new_sampling(own, whole, trials[chosen]),
        warn_of_token_filter(after),
        warn_of_run_length(before, after, trainer),
        trade_offs.warn_of_too_many_buckets(trials, chosen, recommended),
        trade_offs.warn_of_costs(own_pass, trials[chosen]),
        trade_offs.warn_if_already_better(before, after, trials, recommended),
    )
    improves = trade_offs.pads_less(before, after)
    snippet = make_lhotse_snippet(tuned.config, base.supply.options)
    if not improves:
        figures = f"{before.audio:.1%} of its audio, and this sampler {after.audio:.1%}"
        snippet = f"# Your run pads {figures}, so it saves no padding.\n{snippet}"
    return TuneResult(
        bucket_duration_bins=tuple(tuned.config.bins or ()),
        bucket_batch_size=tuple(tuned.config.bucket_batch_sizes or ()),
        num_buckets=chosen,
        before=before,
        after=after,
        improves=improves,
        trade_offs=tuple(trade_offs.describe_trade_off(n, own_pass, trials[n]) for n in trials),
        recommended_buckets=recommended,
        outliers=tuple(tuner.find_outliers()),
        savings=tuple(tuner.measure_savings(chosen)),
        nemo_yaml=nemo.yaml,
        nemo_overrides=nemo.overrides,
        nemo_snippet=nemo.train_ds_yaml,
        lhotse_snippet=snippet,
        input_cfg=format_yaml({"input_cfg": blend}) if blend else None,
        warnings=tuned.reword_warnings(warnings),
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
        unseen = one_pass.dropped.rows / int(tuned.supply.kept.sum())
        yield Notice(
            "becomes_endless",
            "The tuned loader draws rows without end, where yours gives each once in an epoch. "
            f"An epoch's worth takes {counted(one_pass.steps, 'step')}, which miss "
            f"{unseen:.0%} of the rows and repeat others.",
        )
    if tuned.config.world_size > 1 and not (is_endless or tuned.config.drop_last):
        yield Notice(
            "last_step_mixes_buckets",
            "Lhotse shares out an epoch's last few batches among the ranks, which mixes "
            "buckets, so that step can exceed the budget. drop_last avoids it, as does "
            "PlannedSampler.",
        )
