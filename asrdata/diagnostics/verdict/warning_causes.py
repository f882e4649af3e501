"""The warnings of a report's parts as causes, with a measured fix where a setting mends one."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from asrdata.data.ledger import RowCounts
from asrdata.data.problem_kinds import KINDS
from asrdata.diagnostics.batches.padding import PaddingResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter
from asrdata.diagnostics.verdict.trials import (
    AUDIO_PADDING,
    LARGEST_BATCH,
    MISSED_ROWS,
    MOST_ROWS,
    STEPS,
    Figure,
    Trial,
    describe_effect,
)
from asrdata.errors import Notice
from asrdata.sampling.settings import DEFAULT_BATCH_SECONDS, SamplerConfig

# With one of these a run stops, hangs, or trains on other data than its owner believes.
_BLOCKING = (
    *("uneven_ranks", "identical_ranks", "same_batches", "unsharded_ranks", "no_batch_limit"),
    *("beyond_bins", "beyond_fixed_length", "sample_rates_differ", "cropped_transcripts"),
    *("unmodelled_hf_data_cfg", "misstated_durations", "text_field_ignored"),
)
# Each of these warnings only follows from another cause, if that is there.
_FOLLOWS_FROM = {
    "beyond_fixed_length": "too_long",
    "no_text": "empty_text",
    "unrepresentative_bins": "sorted_manifest",
    "no_batch_limit": "nemo_refuses",
    "use_lhotse_assumed": "nemo_refuses",
    "tokenizer_missing": "nemo_refuses",
    "misstated_durations": "duration_mismatch",
}
# Each of these causes is told as evidence of the first of the others that is there.
_CONSEQUENCES = {
    "rows_missed": ("ranks_disagree", "unread_shards"),
    "uneven_ranks": ("ranks_disagree",),
    "buckets_unused": ("high_padding",),
    "empty_buckets": ("high_padding",),
}
_DESCRIPTIONS = ("mixed_by_weight",)  # These say how the run works, and nothing is wrong.
# A filter is the user's choice, and only a cause if it removes more than these shares.
_FILTERED_ROWS, _FILTERED_HOURS = 0.01, 0.05
_MOST_ROWS_IN_BATCH = 512


class _Remedy(NamedTuple):
    choose_change: Callable[[PaddingResult], Change | None]
    figures: tuple[Figure, ...]


def _choose_buffer(padding: PaddingResult) -> Change:
    rows = sum(bucket.max_size for bucket in padding.buckets) * padding.settings.sampler.world_size
    return Change("buffer_size", 2 * max(rows, padding.settings.sampler.buffer_size))


def _choose_last_edge(padding: PaddingResult) -> Change | None:
    """Leave out the rows beyond the bins, if they are too few to deserve a bucket."""
    edges = [edge[0] if isinstance(edge, tuple | list) else edge for edge in padding.settings.bins]
    in_buckets = sum(bucket.utterances for bucket in padding.buckets)
    if not edges or in_buckets < (1 - _FILTERED_ROWS) * padding.rows.utterances:
        return None
    return Change("max_duration", max(edges))


_REMEDIES = {
    "beyond_bins": _Remedy(_choose_last_edge, (MISSED_ROWS,)),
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
    warnings: Sequence[Notice], known: Collection[str], trial: Trial | None, fixes: FixWriter
) -> list[Cause]:
    """Make a cause of each warning, unless it follows from one of the `known` codes."""
    present = {*known, *(warning.code for warning in warnings)}
    causes = []
    for warning in warnings:
        if warning.code in _DESCRIPTIONS or _FOLLOWS_FROM.get(warning.code) in present:
            continue
        if trial and _is_small_filter(warning.code, trial.padding.rows):
            continue
        if trial and warning.code == "rows_missed" and _drops_few_rows(trial.padding):
            continue
        cause = _describe_warning(warning, trial)
        causes.append(_try_remedy(cause, trial, fixes) if trial else cause)
    return causes


def _describe_warning(warning: Notice, trial: Trial | None) -> Cause:
    code = warning.code
    cause = describe_message(code, warning)
    if code in ("nemo_refuses", "nothing_usable"):
        return replace(cause, severity="error")
    if code in KINDS and KINDS[code].effect == "filter":
        return replace(cause, advice="Make sure that you mean to train without these rows.")
    if code == "too_many_buckets" and trial and is_run_by_nemo(trial.run.config):
        return replace(cause, blocks=True, advice="Lower num_buckets in the config.")
    if code == "ranks_disagree" and trial and _can_end_apart(trial.padding):
        evidence = "The ranks can then run different numbers of steps, which hangs DDP."
        return replace(cause, blocks=True, evidence=evidence)
    return replace(cause, blocks=code in _BLOCKING)


def is_run_by_nemo(sampler: SamplerConfig) -> bool:
    """Tell whether NeMo's loader would get these settings, and not a sampler of asrdata."""
    return sampler.nemo is not None and not sampler.takes_budget


def _can_end_apart(padding: PaddingResult) -> bool:
    """Tell whether the order of the rows decides how many steps an epoch has."""
    sampler, limit = padding.settings.sampler, padding.settings.steps
    is_cut_short = limit is not None and limit <= padding.steps
    return bool(sampler.batch_duration) and not is_cut_short


def fold_consequences(causes: Sequence[Cause]) -> list[Cause]:
    """Tell each cause that comes with another as evidence of that one."""
    codes = {cause.code for cause in causes}
    owners = {
        code: owner
        for code, others in _CONSEQUENCES.items()
        if (owner := next((other for other in others if other in codes), None))
    }
    folded = []
    for cause in causes:
        if cause.code in owners:
            continue
        others = [other for other in causes if owners.get(other.code) == cause.code]
        evidence = " ".join((cause.evidence, *(other.title for other in others))).strip()
        blocks = cause.blocks or any(other.blocks for other in others)
        folded.append(replace(cause, evidence=evidence, blocks=blocks))
    return folded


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


def _drops_few_rows(padding: PaddingResult) -> bool:
    """Tell whether drop_last, which is the user's choice, costs a few other rows in each epoch."""
    sampler = padding.settings.sampler
    are_few = max(padding.dropped.by_epoch) <= _FILTERED_ROWS * padding.rows.utterances
    return sampler.drop_last and sampler.shuffle and are_few


def _try_remedy(cause: Cause, trial: Trial, fixes: FixWriter) -> Cause:
    """Add a fix to a cause, if the run no longer has the warning with it."""
    if not (remedy := _REMEDIES.get(cause.code)):
        return cause
    if not (change := remedy.choose_change(trial.padding)):
        return cause
    changes = [change]
    seconds = trial.run.config.batch_duration
    # Beside no stated duration, a batch size would choose the sampler of fixed batches.
    if change.name == "batch_size" and seconds is DEFAULT_BATCH_SECONDS:
        changes.append(Change("batch_duration", seconds))
    fix = fixes.write_change(*changes)
    changed = trial.try_change(change) if fix else None
    if changed is None or cause.code in (warning.code for warning in changed.padding.warnings):
        return cause
    advice, figures = fixes.explain_change(change), remedy.figures
    if change.name == "drop_last" and trial.run.config.world_size > 1:
        advice += " The ranks then share an epoch's last batches, which can exceed the budget."
        figures += (LARGEST_BATCH,)
    effect = describe_effect(trial.padding, changed.padding, *figures)
    return replace(cause, advice=advice, fix=fix, effect=effect)
