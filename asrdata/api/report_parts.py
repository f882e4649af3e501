"""Running the diagnostics of a report with as few readings as can be, whatever the rows are."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from asrdata.api.report_fixes import ReportCall
from asrdata.diagnostics.batches.padding import measure_padding
from asrdata.diagnostics.batches.pessimistic import find_worst_batches
from asrdata.diagnostics.batches.run import Run
from asrdata.diagnostics.batches.tuning_preview import preview_tuning
from asrdata.diagnostics.check.during_scan import CheckDuringScan
from asrdata.diagnostics.check.plan import CheckPlan
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.describe.description import describe_table
from asrdata.diagnostics.stats.corpus_stats import compute_stats
from asrdata.diagnostics.verdict.fixes import FixWriter
from asrdata.diagnostics.verdict.judging import Batches, Parts
from asrdata.diagnostics.verdict.outliers import find_outliers
from asrdata.diagnostics.verdict.trials import Trial
from asrdata.errors import AsrDataError, UsageError
from asrdata.results import add_warnings
from asrdata.runtime.parallel import Jobs


def measure_parts(
    call: ReportCall,
    plan: CheckPlan,
    fixes: FixWriter,
    *,
    stats: bool,
    by: str | None,
    workers: Jobs,
    jobs: int | None,
) -> Parts:
    """Run each diagnostic. One that the data defeats is left out, with the reason."""
    opener, inputs = call.opener, call.opener.inputs
    reads_stored = stats and not inputs.asks_for_features(call.featurizer)
    stored = inputs.corpus.stored_features() if reads_stored else None
    # Only statistics need features, so only they stop at a preprocessor that we cannot compute.
    featurizer_notes = inputs.choose_featurizer(call.featurizer)[1] if stats else ()
    checking = CheckDuringScan(inputs.corpus, plan, workers)
    failures: dict[str, AsrDataError] = {}
    run = description = batches = checks = statistics = None

    # Opening audio may take hours. The batches come first then, to stop at a wrong setting at once.
    opens_audio = call.audio != "none" or (stats and not stored)
    with _note_failure("the batches", failures):
        scan = None if opens_audio else checking.scan
        run = opener.open_run(workers, group_by=by, describes=True, scan=scan)
        description = describe_table(run.supply.table)
        batches = _measure_batches(run, by, fixes, jobs)
    with _note_failure("the statistics", failures):
        if stored:
            statistics = compute_stats(stored, None, workers)
        elif stats and run is None:
            raise failures["the batches"]
        elif stats and run:
            # This imports torch, which a report without statistics does not need.
            from asrdata.diagnostics.check_and_stats import check_and_compute_stats

            checks, statistics = check_and_compute_stats(run.supply.table, plan, workers)
            statistics = add_warnings(statistics, first=featurizer_notes)
    checks = checks or checking.finish()
    if opener.dataset is not None:
        # These import Lhotse, as the caller then has.
        from asrdata.diagnostics.check.live_dataset import check_live_dataset
        from asrdata.live.samplers import LiveLoader

        checks = check_live_dataset(LiveLoader.unwrap(call.sources), checks, plan.settings, workers)
    if batches and plan.settings.loader and plan.settings.loader.name == "lhotse":
        batches = _doubt_replay(batches, checks)
    return Parts(
        check=checks, description=description, batches=batches, stats=statistics, failures=failures
    )


def _measure_batches(run: Run, by: str | None, fixes: FixWriter, jobs: int | None) -> Batches:
    trial = Trial(run, measure_padding(run, None, jobs, by), jobs)
    worst = find_worst_batches(run, None, jobs)
    outliers = find_outliers(trial, worst, fixes)
    # What the outliers alone bring about is no cause of its own, and would set the tuned budget.
    usual = outliers[-1].without if outliers else trial
    return Batches(trial, worst, outliers, usual, preview_tuning(usual.run, usual.padding, jobs))


def _doubt_replay(batches: Batches, checks: CheckResult) -> Batches:
    """Withdraw a replay if a row's duration is wrong. The sampler reads only a few headers."""
    padding, worst = batches.trial.padding, batches.worst
    wrong = next((each for each in checks.problems if each.kind == "duration_mismatch"), None)
    if wrong is None or padding.settings.method != "replay":
        return batches
    note = f"The real order cannot be known: {wrong.place} states another duration than it has."
    padding = replace(
        padding, settings=replace(padding.settings, method="simulation", method_note=note)
    )
    worst = replace(worst, settings=replace(worst.settings, method="simulation", method_note=note))
    return replace(batches, trial=replace(batches.trial, padding=padding), worst=worst)


@contextlib.contextmanager
def _note_failure(subject: str, failures: dict[str, AsrDataError]) -> Iterator[None]:
    """Go on after an error in the data. A wrong call still raises."""
    try:
        yield
    except UsageError:
        raise
    except AsrDataError as error:
        failures[subject] = error
