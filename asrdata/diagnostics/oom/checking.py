"""Trying the candidates of a run, and saying what came of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.allowances import NCCL_BYTES
from asrdata.diagnostics.oom.batch_tester import BatchTester
from asrdata.diagnostics.oom.candidates import Candidate
from asrdata.diagnostics.oom.infinite_losses import describe_common_rows
from asrdata.diagnostics.oom.probes import NO_OPTIMIZER_STEP, Outcome, ProbeSettings, format_bytes
from asrdata.diagnostics.oom.recommendation import recommend_setting
from asrdata.diagnostics.oom.result import OomResult, describe_probe
from asrdata.errors import Notice
from asrdata.results import add_warnings


def check_candidates(
    result: OomResult,
    tester: BatchTester,
    candidates: Mapping[str, Candidate],
    find_candidates: Callable[[Run], dict[str, Candidate]],
) -> OomResult:
    """Add each candidate's outcome to a result and, if one does not fit, a setting that does."""
    outcomes = tester.try_candidates(candidates)
    batches = {
        name: describe_probe(candidates[name], outcome, result.device, tester.run)
        for name, outcome in outcomes.items()
    }
    result = replace(result, batches=batches)
    if not result.fits:
        recommendation = recommend_setting(tester, candidates, outcomes, find_candidates)
        result = replace(result, recommendation=recommendation)
    return add_warnings(result, last=_list_warnings(result, tester.run, candidates))


def describe_updates(
    result: OomResult, outcomes: list[Outcome], settings: ProbeSettings
) -> OomResult:
    """Add to a result whether, and how often, the optimizer stepped in the probes."""
    finished = [outcome for outcome in outcomes if outcome.ending == "finished"]
    warnings = [outcome.caveat for outcome in outcomes if outcome.caveat]
    has_stepped = all(warning.code != NO_OPTIMIZER_STEP for warning in warnings)
    accumulation = finished[0].accumulation if finished else None
    if settings.model:  # Each call of such a step stands for the end of a cycle.
        accumulation = settings.training.accumulation
    elif accumulation == 1 and settings.training.accumulation > 1:
        message = (
            "The config accumulates gradients, and the step does not. Training may need as much "
            "again as the gradients take."
        )
        warnings.append(Notice("step_does_not_accumulate", message))
    if _leaves_out_ddp(result, settings):
        message = (
            "Nothing is set aside for DDP. Unless the step has it, give --reserve the size of the "
            f"gradients, and {format_bytes(NCCL_BYTES)} more for NCCL."
        )
        warnings.append(Notice("ddp_not_reserved", message))
    facts = {"optimizer_stepped": has_stepped if finished else None, "accumulation": accumulation}
    return add_warnings(replace(result, probing=result.probing | facts), first=warnings)


def _leaves_out_ddp(result: OomResult, settings: ProbeSettings) -> bool:
    is_allowed_for = settings.model or result.is_gpu_estimate or settings.reserve_bytes
    return settings.training.uses_ddp and not is_allowed_for


def _list_warnings(
    result: OomResult, run: Run, candidates: Mapping[str, Candidate]
) -> Iterator[Notice]:
    for name, candidate in candidates.items():
        if result.batches[name].loss_is_finite is False:
            epoch, step, rank = candidate.place
            origins = run.supply.find_origins(candidate.rows)
            rows = ", ".join(f"{row.source}:{row.line} ({row.id})" for row in origins)
            place = f"epoch {epoch}, step {step}, rank {rank}"
            common = describe_common_rows(result.batches.values())
            sentences = f"The loss is not finite at {place}.", common, f"Its rows: {rows}"
            yield Notice("loss_not_finite", " ".join(filter(None, sentences)))
    if not result.fits and result.recommendation is None:
        message = (
            "No smaller setting was found to fit. The model itself may be too large for the limit, "
            "or many rows too long: try --max-duration, or --search."
        )
        yield Notice("nothing_fits", run.reword(message))
