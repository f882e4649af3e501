"""What is wrong with the batches, although no row is to blame."""

from collections.abc import Iterator
from dataclasses import replace

from asrdata.data.problem_kinds import is_error
from asrdata.diagnostics.batches.pessimistic import PessimisticResult, find_worst_batches
from asrdata.diagnostics.batches.tuning_preview import TuningPreview
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import Change, FixWriter
from asrdata.diagnostics.verdict.trials import (
    AUDIO_PADDING,
    LARGEST_BATCH,
    STEPS,
    Trial,
    describe_effect,
)

_HIGH_PADDING = 0.15
_OVER_BUDGET = 1.05
_LONG_TAIL = 3.0  # times the median batch
_QUADRATIC_SECONDS = 15  # what NeMo's manual suggests for transducers


def find_sampler_causes(
    trial: Trial, tuning: TuningPreview | None, fixes: FixWriter
) -> Iterator[Cause]:
    """Find too much padding, and batches over the budget. One tuning may mend both."""
    padding = trial.padding
    is_padded = padding.audio > _HIGH_PADDING
    is_over_budget = (padding.budget_use or {}).get("max", 0) > _OVER_BUDGET
    if is_padded:
        cause = _describe_padding(trial, tuning, fixes)
        if is_over_budget and cause.effect and tuning and _shrinks_largest_batch(tuning):
            yield replace(cause, evidence=f"{cause.evidence} {_describe_excess(trial)}")
            return
        yield cause
    if is_over_budget:
        yield _describe_over_budget(trial, tuning, fixes)


def _describe_padding(trial: Trial, tuning: TuningPreview | None, fixes: FixWriter) -> Cause:
    padding = trial.padding
    title = f"{padding.audio:.0%} of the audio is padding"
    cause = Cause(
        code="high_padding", title=title + (" without the outliers." if trial.changes else ".")
    )
    if seconds := padding.settings.sampler.pad_duration:
        return replace(
            cause,
            evidence=f"The featurizer fills every row to {seconds:g} s.",
            advice="No sampler changes that; only longer rows do.",
        )
    cause = replace(cause, evidence="Rows of very different lengths share a batch.")
    if tuning is None or not tuning.improves:
        return replace(cause, advice="`asrdata tune` compares numbers of buckets for these rows.")
    return _offer_tuning(cause, trial, tuning, fixes)


def _describe_over_budget(trial: Trial, tuning: TuningPreview | None, fixes: FixWriter) -> Cause:
    sampler = trial.padding.settings.sampler
    cause = Cause(
        code="over_budget",
        title="Some batches exceed the budget.",
        evidence=_describe_excess(trial),
        advice=f"Size memory for a batch of {trial.padding.largest_padded_seconds:,.0f} s.",
    )
    if sampler.min_speed or sampler.concatenate or sampler.pad_duration:
        return replace(cause, evidence=f"{cause.evidence} They grow after they are sampled.")
    if sampler.world_size > 1 and not sampler.drop_last:
        change = Change("drop_last", True)
        dropped = trial.try_change(change)
        if dropped and (dropped.padding.budget_use or {})["max"] <= _OVER_BUDGET:
            missed = max(dropped.padding.dropped.by_epoch)
            cost = f"an epoch misses up to {missed:,} of {trial.padding.rows.utterances:,} rows"
            return replace(
                cause,
                evidence=f"{cause.evidence} Lhotse shares out an epoch's last batches among the "
                "ranks, which mixes buckets.",
                advice=f"{cause.advice} Or drop those last batches. {fixes.explain_change(change)}",
                fix=fixes.write_change(change),
                effect=describe_effect(trial.padding, dropped.padding, LARGEST_BATCH, cost),
            )
    reason = "Lhotse adds a row to a batch before it looks at the budget."
    cause = replace(cause, evidence=f"{cause.evidence} {reason}")
    if tuning and _shrinks_largest_batch(tuning):
        return _offer_tuning(cause, trial, tuning, fixes)
    return cause


def _describe_excess(trial: Trial) -> str:
    padding = trial.padding
    use, budget = (padding.budget_use or {})["max"], padding.settings.sampler.batch_duration
    return f"Once it is padded, the largest batch takes {use:.0%} of the budget of {budget:,g} s."


def _shrinks_largest_batch(tuning: TuningPreview) -> bool:
    after, before = tuning.after.largest_padded_seconds, tuning.before.largest_padded_seconds
    return _OVER_BUDGET * after < before


def _offer_tuning(cause: Cause, trial: Trial, tuning: TuningPreview, fixes: FixWriter) -> Cause:
    effect = describe_effect(tuning.before, tuning.after, AUDIO_PADDING, LARGEST_BATCH, STEPS)
    advice = "`asrdata tune` prints bins, and a batch size for each, to paste into the run."
    if trial.changes:
        advice += " These figures are for the run without its outliers, so leave those out first."
    reading = list(trial.changes)
    if any(map(is_error, trial.padding.rows.left_out)):
        reading.append(Change("skip_bad", True))
    return replace(
        cause,
        advice=advice,
        fix=fixes.write_tuning(tuning.num_buckets, reading),
        effect=" ".join((effect, *tuning.costs)),
    )


def find_lattice_cause(trial: Trial, fixes: FixWriter) -> Cause | None:
    """Find a transducer's batches of long rows, which need far more memory than the usual one."""
    worst = find_worst_batches(trial.run, None, trial.jobs)
    batch = worst.batches["padded_lattice"]
    if (batch.over_median or 0) <= _LONG_TAIL:
        return None
    cause = Cause(
        code="large_lattice",
        title=f"The transducer's lattice (B·T·U) reaches {batch.over_median:.1f} times the median.",
        evidence=f"That batch has B = {batch.size:,}, T = {batch.longest_seconds:,.1f} s and "
        f"U = {batch.longest_tokens:,}. Memory that is sized for it lies idle in most steps.",
        advice="`asrdata tune --budget` can limit the lattice.",
    )
    sampler = trial.run.config
    if not sampler.batch_duration or sampler.quadratic_duration:
        return cause
    change = Change("quadratic_duration", _QUADRATIC_SECONDS)
    if not (changed := trial.try_change(change)):
        return cause
    lesser = find_worst_batches(changed.run, None, trial.jobs)
    return replace(
        cause,
        advice=f"Give long rows smaller batches. {fixes.explain_change(change)}",
        fix=fixes.write_change(change),
        effect=describe_effect(
            trial.padding, changed.padding, _describe_lattice(worst, lesser), STEPS
        ),
    )


def _describe_lattice(worst: PessimisticResult, lesser: PessimisticResult) -> str:
    before, after = (result.batches["padded_lattice"].value for result in (worst, lesser))
    return f"the largest lattice goes from {before:,.0f} to {after:,.0f}"
