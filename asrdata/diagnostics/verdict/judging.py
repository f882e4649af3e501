"""Gathering the causes of all parts of a report, worst first."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from asrdata.diagnostics.batches.pessimistic import PessimisticResult
from asrdata.diagnostics.batches.tuning_preview import TuningPreview
from asrdata.diagnostics.check.plan import CheckPlan, Gap
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.check.true_durations import MISSTATED_DURATIONS
from asrdata.diagnostics.describe.result import DescribeResult
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.diagnostics.verdict.cause import Cause
from asrdata.diagnostics.verdict.fixes import FixWriter
from asrdata.diagnostics.verdict.launch_causes import (
    FindRefusals,
    find_refusal_causes,
    find_token_bins_cause,
    offer_advised_override,
)
from asrdata.diagnostics.verdict.memory import MemoryFindings
from asrdata.diagnostics.verdict.outliers import Outliers, offer_model_limit
from asrdata.diagnostics.verdict.row_causes import find_row_causes, name_filtered_rows
from asrdata.diagnostics.verdict.sample_rates import find_mixed_rates_cause
from asrdata.diagnostics.verdict.sampler_causes import find_lattice_cause, find_sampler_causes
from asrdata.diagnostics.verdict.trials import Trial
from asrdata.diagnostics.verdict.warning_causes import (
    describe_message,
    find_warning_causes,
    fold_consequences,
)
from asrdata.errors import AsrDataError, Notice
from asrdata.results import join_warnings

_TRANSDUCER_LOSSES = ("transducer", "hybrid")
_BEYOND_MODEL = ("too_long", "too_many_tokens")
_OUTLIER_CODES = ("long_rows", "long_transcripts")
_MISHANDLED_BY_NEMO = {"nemo_fails", "nemo_drops", "nemo_misreads"}


@dataclass(frozen=True)
class Batches:
    """A run, and what has been measured of its batches."""

    trial: Trial
    worst: PessimisticResult
    outliers: Sequence[Outliers]
    usual: Trial  # the run without the outliers
    tuning: TuningPreview | None  # of that run


@dataclass(frozen=True, kw_only=True)
class Parts:
    """All that a report has measured."""

    check: CheckResult
    description: DescribeResult | None
    batches: Batches | None
    stats: StatsResult | None
    failures: dict[str, AsrDataError]  # for each part that is missing, what stopped it

    @property
    def gaps(self) -> list[Gap]:
        gaps = [
            Gap(subject, str(error).partition("\n")[0].rstrip(":.") + ".", is_essential=True)
            for subject, error in self.failures.items()
        ]
        for warning in self.batches.trial.padding.warnings if self.batches else ():
            if warning.code == "unknown_world_size":
                gaps.append(Gap("the number of ranks", str(warning), is_essential=True))
        return gaps


def find_causes(
    plan: CheckPlan,
    parts: Parts,
    memory: MemoryFindings,
    fixes: FixWriter,
    find_refusals: FindRefusals,
) -> Iterator[Cause]:
    """Find every cause. `rank_causes` puts them in order."""
    check, batches, loader = parts.check, parts.batches, plan.settings.loader
    outliers = batches.outliers if batches else ()
    padding = batches.trial.padding if batches else None
    causes = [
        # A refusal that the check adds to those of the plan is told with the rows that cause it.
        *find_refusal_causes(_list_refusals(plan), padding, find_refusals),
        *map(offer_advised_override, find_row_causes(check, outliers, loader, fixes)),
        *memory.causes,
    ]
    for cause in causes:
        if batches and cause.code in _BEYOND_MODEL:
            cause = offer_model_limit(cause, plan.settings, batches.trial, fixes)
        is_harmless = cause.code in _OUTLIER_CODES and memory.is_known_to_fit
        yield replace(cause, blocks=False) if is_harmless else cause
    if loader is None and (mixed_rates := find_mixed_rates_cause(check)):  # NeMo resamples.
        yield mixed_rates
    warnings = list(_list_untold_warnings(plan, parts))
    known = {cause.code for cause in causes}
    of_sampler = find_warning_causes(warnings, known, batches.trial if batches else None, fixes)
    if batches:
        of_sampler += find_sampler_causes(batches.usual, batches.tuning, fixes)
        if token_bins := find_token_bins_cause(batches.trial.run.config):
            yield token_bins
        has_lattice = check.settings["loss"] in _TRANSDUCER_LOSSES
        if has_lattice and (lattice := find_lattice_cause(batches.usual, fixes)):
            of_sampler.append(lattice)
    yield from (name_filtered_rows(cause, check) for cause in fold_consequences(of_sampler))
    if check.passed:  # Otherwise the rows' errors are the reason.
        for failure in parts.failures.values():
            yield replace(describe_message("run_fails", str(failure)), severity="error")


def rank_causes(causes: Sequence[Cause], parts: Parts) -> tuple[Cause, ...]:
    """Put errors first, then what else bars the run, and within each what affects the most."""

    def measure_urgency(cause: Cause) -> tuple[bool, bool, bool, bool, float]:
        is_refusal, is_outlier = cause.code == "nemo_refuses", cause.code in _OUTLIER_CODES
        is_error = cause.severity == "error"
        return is_error, cause.blocks, is_refusal, is_outlier, _measure_share(cause, parts)

    return tuple(sorted(dict.fromkeys(causes), key=measure_urgency, reverse=True))


def reword_gaps(gaps: Sequence[Gap], fixes: FixWriter) -> tuple[Gap, ...]:
    return tuple(
        replace(gap, subject=fixes.reword(gap.subject), reason=fixes.reword(gap.reason))
        for gap in gaps
    )


def _measure_share(cause: Cause, parts: Parts) -> float:
    """Measure how much of the run a cause affects."""
    padding = parts.batches.trial.padding if parts.batches else None
    if padding and cause.code == "high_padding":
        return padding.audio
    if padding and cause.code in ("rows_missed", "ranks_disagree"):
        return max(padding.dropped.by_epoch) / padding.rows.utterances
    return cause.rows / max(parts.check.rows, 1)


def _list_refusals(plan: CheckPlan) -> list[str]:
    return [problem.message for problem in plan.problems if problem.kind == "nemo_refuses"]


def _list_untold_warnings(plan: CheckPlan, parts: Parts) -> Iterator[Notice]:
    """List the warnings of all parts, but for those that repeat what the check has found."""
    check, batches, stats = parts.check, parts.batches, parts.stats
    checked_kinds = {group.kind for group in check.groups}
    refusals = _list_refusals(plan)
    of_check = [
        warning
        for warning in check.warnings
        if warning.code != "nothing_usable" or not check.errors
    ]
    of_batches: Sequence[Notice] = ()
    if batches:
        of_batches = join_warnings(batches.trial.padding.warnings, batches.worst.warnings)
        ledger = batches.trial.run.supply.table.copy_ledger()
        has_wrong_durations = any(each.code == MISSTATED_DURATIONS for each in check.warnings)
        told = {
            "bad_rows": ledger.tallies("bad").keys() <= checked_kinds,
            "caveats": ledger.tallies("note").keys() <= checked_kinds,
            "nemo_changes_rows": bool(check.errors or checked_kinds & _MISHANDLED_BY_NEMO),
            # NeMo's Lhotse loader keeps the rows that only a wrong duration puts beyond a limit.
            **dict.fromkeys({"min_duration", "max_duration"} - checked_kinds, has_wrong_durations),
            "unknown_world_size": True,  # It is among the gaps.
        }
        of_batches = [warning for warning in of_batches if not told.get(warning.code)]
    of_stats: Sequence[Notice] = ()
    if stats:
        told = {
            "bad_rows": stats.rows.left_out.keys() <= checked_kinds,
            "caveats": check.settings["audio"] != "none",
        }
        of_stats = [warning for warning in stats.warnings if not told.get(warning.code)]
    for warning in join_warnings(of_check, of_batches, of_stats):
        if not any(warning in refusal for refusal in refusals):
            yield warning
