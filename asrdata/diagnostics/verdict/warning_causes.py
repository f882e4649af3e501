"""The warnings of a report's parts as causes, with a measured fix where a setting mends one."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from asrdata.data.ledger import KINDS, RowCounts
from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter
from asrdata.diagnostics.verdict.trials import (
    AUDIO_PADDING,
    MISSED_ROWS,
    MOST_ROWS,
    STEPS,
    Figure,
    Trial,
    describe_effect,
)
from asrdata.errors import Notice

# With one of these a run stops, hangs, or trains on other data than its owner believes.
_BLOCKING = (
    *("uneven_ranks", "identical_ranks", "same_batches", "unsharded_ranks", "no_batch_limit"),
    *("beyond_bins", "beyond_fixed_length", "sample_rates_differ"),
)
# Each of these warnings only follows from another cause, if that is there.
_FOLLOWS_FROM = {
    "beyond_fixed_length": "too_long",
    "no_text": "empty_text",
    "unrepresentative_bins": "sorted_manifest",
    "no_batch_limit": "nemo_refuses",
}
# A filter is the user's choice, and only a cause if it removes more than these shares.
_FILTERED_ROWS, _FILTERED_HOURS = 0.01, 0.05
_MOST_ROWS_IN_BATCH = 512


class _Remedy(NamedTuple):
    choose_change: Callable[[PaddingResult], Change]
    figures: tuple[Figure, ...]


def _choose_buffer(padding: PaddingResult) -> Change:
    rows = sum(bucket.max_size for bucket in padding.buckets) * padding.settings.sampler.world_size
    return Change("buffer_size", 2 * max(rows, padding.settings.sampler.buffer_size))


_REMEDIES = {
    "rows_missed": _Remedy(lambda _: Change("drop_last", False), (MISSED_ROWS,)),
    "starved_buffer": _Remedy(_choose_buffer, (STEPS, AUDIO_PADDING)),
    "huge_batches": _Remedy(
        lambda _: Change("batch_size", _MOST_ROWS_IN_BATCH), (MOST_ROWS, STEPS)
    ),
    "ranks_disagree": _Remedy(
        lambda padding: Change("shard_seed", padding.settings.sampler.seed), (MISSED_ROWS,)
    ),
    "uneven_ranks": _Remedy(
        lambda padding: Change("steps", padding.limit_train_batches), (MISSED_ROWS,)
    ),
}


def find_warning_causes(
    warnings: Iterable[Notice], known: Collection[str], trial: Trial | None, fixes: FixWriter
) -> Iterator[Cause]:
    """Make a cause of each warning, unless it follows from one of the `known` codes."""
    warnings = list(warnings)
    present = {*known, *(warning.code for warning in warnings)}
    for warning in warnings:
        if _FOLLOWS_FROM.get(warning.code) in present:
            continue
        if trial and _is_small_filter(warning.code, trial.padding.rows):
            continue
        cause = describe_message(warning.code, warning)
        if warning.code == "nemo_refuses":
            yield replace(cause, severity="error")
        else:
            cause = replace(cause, blocks=warning.code in _BLOCKING)
            yield _try_remedy(cause, trial, fixes) if trial else cause


def describe_message(code: str, message: str) -> Cause:
    """Make a cause of a message, which says what is wrong first and what to do afterwards."""
    headline, _, listing = message.partition("\n")
    title, stop, advice = headline.partition(". ")
    evidence = " ".join(line.strip() for line in listing.splitlines())
    return Cause(code=code, title=title + stop.rstrip(), evidence=evidence, advice=advice)


def _is_small_filter(code: str, rows: RowCounts) -> bool:
    if code not in rows.left_out or KINDS[code].effect != "filter":
        return False
    lost = rows.left_out[code]
    has_few_rows = lost.rows <= _FILTERED_ROWS * rows.rows
    return has_few_rows and lost.hours <= _FILTERED_HOURS * (rows.hours + lost.hours)


def _try_remedy(cause: Cause, trial: Trial, fixes: FixWriter) -> Cause:
    """Add a fix to a cause, if the run no longer has the warning with it."""
    if not (remedy := _REMEDIES.get(cause.code)):
        return cause
    change = remedy.choose_change(trial.padding)
    fix = fixes.write_change(change)
    changed = trial.try_change(change) if fix else None
    if changed is None or cause.code in (warning.code for warning in changed.padding.warnings):
        return cause
    effect = describe_effect(trial.padding, changed.padding, *remedy.figures)
    return replace(cause, advice=fixes.explain_change(change), fix=fix, effect=effect)
