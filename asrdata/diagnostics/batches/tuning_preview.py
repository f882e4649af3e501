"""What `tune` would gain for a run, cheaply enough for every report."""

from dataclasses import dataclass
from typing import Any

from asrdata.diagnostics.batches import trade_offs
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.batches.tune import count_own_buckets, describe_one_pass
from asrdata.diagnostics.batches.tuner import Tuner
from asrdata.diagnostics.batches.tuning_budget import choose_size_limit
from asrdata.errors import AsrDataError
from asrdata.reprs import ShortRepr

# More rows than this fill the run's own number of buckets, so no other number is tried.
_MOST_ROWS_TO_COMPARE = 30_000


@dataclass(frozen=True, repr=False)
class TuningPreview(ShortRepr):
    """One pass over the rows as the run has it, and with the advice of `tune --num-buckets`."""

    before: PaddingResult
    after: PaddingResult
    num_buckets: int

    @property
    def improves(self) -> bool:
        return trade_offs.pads_less(self.before, self.after)

    @property
    def costs(self) -> tuple[str, ...]:
        """The rows, steps and randomness that the tuned run costs, in a sentence each."""
        notices = trade_offs.warn_of_costs(self.before, self.after)
        return tuple(notice.partition(". ")[0].rstrip(".") + "." for notice in notices)

    def to_dict(self) -> dict[str, Any]:
        return {
            "num_buckets": self.num_buckets,
            "improves": self.improves,
            "costs": list(self.costs),
            "before": _summarize(self.before),
            "after": _summarize(self.after),
        }


def _summarize(padding: PaddingResult) -> dict[str, Any]:
    names = "audio", "tokens", "steps", "largest_padded_seconds", "mates"
    return {name: getattr(padding, name) for name in names}


def preview_tuning(run: Run, padding: PaddingResult, jobs: int | None) -> TuningPreview | None:
    """Tune a run whose `padding` is known. Give None if it cannot be tuned, or nothing can gain."""
    loader = run.config.nemo
    if run.config.pad_duration or (loader and loader.sub_configs):
        return None
    try:
        one_pass = run.with_sampler(describe_one_pass(run.config))
        before = padding if one_pass.config == run.config else measure_padding(one_pass, None, jobs)
        limit, _ = choose_size_limit(run, one_pass, {})
        own_buckets, token_buckets = count_own_buckets(run.config)
        tuner = Tuner(one_pass, limit, token_buckets, jobs)
        if len(run.pool) > _MOST_ROWS_TO_COMPARE:
            count = min(own_buckets, tuner.most_buckets)
            after = measure_padding(tuner.make_pass(count), None, jobs)
            return TuningPreview(before, after, count)
        trials = tuner.try_counts(own_buckets, is_required=False)
    except AsrDataError:  # A row exceeds the budget by itself, or drop_last leaves no batch.
        return None
    count = trade_offs.recommend_buckets(before, trials)
    return TuningPreview(before, trials[count], count)
