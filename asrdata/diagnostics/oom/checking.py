"""Trying the candidates of a run, and saying what came of it."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.oom.candidates import Candidate, ItemMaker
from asrdata.diagnostics.oom.probes import Item
from asrdata.diagnostics.oom.recommendation import BatchTester
from asrdata.diagnostics.oom.result import OomResult, describe_probe
from asrdata.errors import Notice
from asrdata.results import add_warnings

_WARM_UP_ROWS = 2  # Batch normalization needs more than one.
_WARM_UP_SECONDS = 3.0


def make_warm_up_batch(run: Run, maker: ItemMaker) -> list[Item]:
    """Make a batch of short rows, but not the shortest, which may be too short for the model."""
    pool, kept = run.pool, run.schedule.kept
    seconds = min(float(np.quantile(pool.seconds[kept], 0.1)), _WARM_UP_SECONDS)
    tokens = seconds * np.quantile(pool.tokens[kept] / pool.seconds[kept], 0.1)
    return maker.make_synthetic_batch(_WARM_UP_ROWS, seconds, max(1, int(tokens)))


def check_candidates(
    result: OomResult, tester: BatchTester, candidates: Mapping[str, Candidate]
) -> OomResult:
    """Add each candidate's outcome to a result and, if one does not fit, a setting that does."""
    outcomes = tester.try_candidates(candidates)
    batches = {
        name: describe_probe(candidates[name], outcome, result.device, tester.run)
        for name, outcome in outcomes.items()
    }
    result = replace(result, batches=batches)
    if not result.fits:
        result = replace(result, recommendation=tester.recommend(candidates, outcomes))
    return add_warnings(result, last=_list_warnings(result, tester.run, candidates))


def _list_warnings(
    result: OomResult, run: Run, candidates: Mapping[str, Candidate]
) -> Iterator[Notice]:
    for name, candidate in candidates.items():
        if result.batches[name].loss_is_finite is False:
            epoch, step, rank = candidate.place
            origins = run.supply.find_origins(candidate.rows)
            rows = ", ".join(f"{row.source}:{row.line} ({row.id})" for row in origins)
            place = f"epoch {epoch}, step {step}, rank {rank}"
            yield Notice("loss_not_finite", f"The loss is not finite at {place}. Its rows: {rows}")
    if not result.fits and result.recommendation is None:
        yield Notice(
            "nothing_fits",
            "No smaller setting was found to fit. The model itself may be too large for the limit, "
            "or many rows too long: try --max-duration, or --search.",
        )
