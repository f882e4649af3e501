"""What a number of buckets gains and costs against the run as it is, and which one to choose."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.errors import Notice, counted

Trials = Mapping[int, PaddingResult]  # the tuned run for each number of buckets, in rising order

# Smaller differences than these are neither a gain nor a cost.
_PADDING_MARGIN = 0.001
_SIZE_MARGIN = 1.05
_MATES_MARGIN = 0.05
_ORDER_MARGIN = 0.3

_NEARLY_LEAST_PADDING = 0.01
_NEARLY_FULLEST = 0.8
_FEW_ROWS = 0.01
_MANY_MATES = 0.5


@dataclass(frozen=True)
class TradeOff:
    """One pass of the tuned run with so many buckets."""

    num_buckets: int  # by duration
    audio: float
    tokens: float
    steps: int
    mates: float | None
    dropped: int  # An endless run drops no row: it draws the others later.
    costs: tuple[str, ...]  # which of "rows", "steps" and "randomness" get worse


def describe_trade_off(num_buckets: int, before: PaddingResult, after: PaddingResult) -> TradeOff:
    is_cost = {
        "rows": _count_lost_rows(before, after) > 0,
        "steps": _takes_more_steps(before, after),
        "randomness": _is_less_random(before, after),
    }
    return TradeOff(
        num_buckets=num_buckets,
        audio=after.audio,
        tokens=after.tokens,
        steps=after.steps,
        mates=after.mates,
        dropped=0 if _is_cut_short(after) else after.dropped.rows,
        costs=tuple(name for name in is_cost if is_cost[name]),
    )


def recommend_buckets(before: PaddingResult, trials: Trials) -> int:
    """Choose the number of buckets that suits the rows, and if possible costs the run nothing."""
    counts = list(trials)

    def prefer(is_good: Callable[[PaddingResult], bool]) -> None:
        """Narrow the choice, unless that would leave none."""
        counts[:] = [count for count in counts if is_good(trials[count])] or counts

    # Buckets that the rows cannot fill give part-filled batches, which drop_last throws away.
    fewest_lost = min(_count_lost_rows(before, trial) for trial in trials.values())
    most_lost = max(fewest_lost, 0) + _FEW_ROWS * before.rows.utterances
    prefer(lambda trial: _count_lost_rows(before, trial) <= most_lost)
    fewest_batches = min(_count_distinct_batches(trials[count]) for count in counts)
    prefer(lambda trial: _NEARLY_FULLEST * _count_distinct_batches(trial) <= fewest_batches)

    prefer(lambda trial: pads_less(before, trial))
    prefer(lambda trial: _count_lost_rows(before, trial) <= 0)
    prefer(lambda trial: not _takes_more_steps(before, trial))
    prefer(lambda trial: not _is_less_random(before, trial))
    prefer(lambda trial: (trial.mates or 0) < _MANY_MATES or not _has_more_mates(before, trial))

    least = min(trials[count].audio for count in counts)
    return next(count for count in counts if trials[count].audio <= least + _NEARLY_LEAST_PADDING)


def pads_less(before: PaddingResult, after: PaddingResult) -> bool:
    """Tell whether the tuned run has less padding: of audio, or of tokens if it has token bins."""
    if after.settings.sampler.has_token_bins and after.tokens < before.tokens - _PADDING_MARGIN:
        return after.audio + after.tokens < before.audio + before.tokens
    return after.audio < before.audio - _PADDING_MARGIN


def _find_mean_batch_size(run: PaddingResult) -> float:
    """Find the mean rows in a batch. Unlike steps, this compares runs that are cut short."""
    rows = sum(bucket.batches * bucket.mean_size for bucket in run.buckets)
    return rows / sum(bucket.batches for bucket in run.buckets)


def warn_if_already_better(
    before: PaddingResult, after: PaddingResult, trials: Trials, recommended: int
) -> Iterator[Notice]:
    """Say so if the run pads no more as it is, and what the tuned one would still gain."""
    if pads_less(before, after):
        return
    gains = []
    sizes = _find_mean_batch_size(after), _find_mean_batch_size(before)
    if sizes[0] > _SIZE_MARGIN * sizes[1]:
        gains.append(f"fuller batches ({sizes[0]:.1f} rows against {sizes[1]:.1f})")
    largest = after.largest_padded_seconds, before.largest_padded_seconds
    if _SIZE_MARGIN * largest[0] < largest[1]:
        gains.append(f"a smaller largest batch ({largest[0]:,.0f} s against {largest[1]:,.0f} s)")
    if (kept := -_count_lost_rows(before, after)) > 0:
        gains.append(f"{counted(kept, 'row')} more in an epoch")
    message = (
        f"Your run is already as good or better: it pads {before.audio:.1%} of its audio, and the "
        f"tuned one {after.audio:.1%}. Keep it"
    )
    message += f", unless you need {' or '.join(gains)}." if gains else "."
    if pads_less(before, trials[recommended]):
        message += f" --num-buckets {recommended} gives {trials[recommended].audio:.1%}."
    elif after.settings.sampler.drop_last:
        message += _offer_keeping_last_batches(before, trials)
    yield Notice("already_better", message)


def _offer_keeping_last_batches(before: PaddingResult, trials: Trials) -> str:
    """Name the fewest buckets that pad less, if they were passed over for what drop_last loses."""
    for count, trial in trials.items():
        if pads_less(before, trial) and (lost := _count_lost_rows(before, trial)) > 0:
            return (
                f" --num-buckets {count} gives {trial.audio:.1%}, but drops "
                f"{counted(lost, 'row')} more than your run. Tune with --no-drop-last to keep them."
            )
    return ""


def warn_of_costs(before: PaddingResult, after: PaddingResult) -> Iterator[Notice]:
    """Name the rows, steps and randomness that the tuned run costs."""
    sampler = after.settings.sampler
    if (lost := _count_lost_rows(before, after)) > 0:
        is_filtered = after.rows.utterances < before.rows.utterances
        remedy = "The filters leave them out." if is_filtered else "--no-drop-last keeps them."
        yield Notice(
            "fewer_rows",
            f"A tuned epoch has {counted(lost, 'row')} fewer than yours "
            f"({lost / before.rows.utterances:.1%}). {remedy}",
        )
    if _takes_more_steps(before, after):
        sizes = _find_mean_batch_size(after), _find_mean_batch_size(before)
        yield Notice(
            "more_steps",
            f"The tuned run takes {sizes[1] / sizes[0] - 1:.0%} more steps for the same rows: a "
            f"batch has {sizes[0]:.1f} rows on average, against {sizes[1]:.1f}.",
        )
    if _is_less_random(before, after):
        if _has_more_mates(before, after):
            loss = f"{after.mates:.0%} of batch mates meet again next epoch, against "
            loss += f"{before.mates:.0%}"
        else:
            loss = f"their order follows the manifest's (correlation {after.order_correlation:.2f})"
        remedy = "Fewer buckets give each row more mates to choose from."
        if after.rows.utterances > sampler.buffer_size:
            remedy = (
                "Lhotse shuffles only within its buffer. Raise --buffer-size to "
                f"{after.rows.utterances:,}, shuffle the cuts anew each epoch, or use "
                "PlannedSampler."
            )
        yield Notice("less_random", f"The tuned batches are less random: {loss}. {remedy}")


def warn_of_too_many_buckets(trials: Trials, chosen: int, recommended: int) -> Iterator[Notice]:
    batches, fewer = (_count_distinct_batches(trials[count]) for count in (chosen, recommended))
    if chosen > recommended and _NEARLY_FULLEST * batches > fewer:
        yield Notice(
            "too_many_buckets",
            f"The advice has {chosen} buckets, too many for these rows to fill: they make "
            f"{batches:,} batches, and {fewer:,} with --num-buckets {recommended}.",
        )


def _count_distinct_batches(tuned: PaddingResult) -> int:
    """Count the batches that hold each row once. An endless run fills them up with repeats."""
    sizes = tuned.settings.sampler.bucket_batch_sizes or ()
    return sum(math.ceil(bucket.utterances / sizes[bucket.bucket]) for bucket in tuned.buckets)


def _count_lost_rows(before: PaddingResult, after: PaddingResult) -> int:
    """Count how many rows fewer an epoch has. One that a limit on steps ends drops none."""
    filtered = before.rows.utterances - after.rows.utterances
    if _is_cut_short(after):
        return filtered
    return filtered + after.dropped.rows - (0 if _is_cut_short(before) else before.dropped.rows)


def _is_cut_short(run: PaddingResult) -> bool:
    return run.settings.steps is not None and run.steps >= run.settings.steps


def _takes_more_steps(before: PaddingResult, after: PaddingResult) -> bool:
    return _SIZE_MARGIN * _find_mean_batch_size(after) < _find_mean_batch_size(before)


def _is_less_random(before: PaddingResult, after: PaddingResult) -> bool:
    follows_manifest = after.order_correlation > before.order_correlation + _ORDER_MARGIN
    return follows_manifest or _has_more_mates(before, after)


def _has_more_mates(before: PaddingResult, after: PaddingResult) -> bool:
    if before.mates is None or after.mates is None:
        return False
    return after.mates > before.mates + _MATES_MARGIN
