"""The checks and the statistics of a corpus, from one pass over its rows and its audio."""

import functools

from asrdata.data.passes import run_pass
from asrdata.data.selection import select_by_length
from asrdata.data.table import Table
from asrdata.diagnostics.check.corpus_checks import CorpusChecker, check_corpus
from asrdata.diagnostics.check.plan import CheckPlan, CheckSettings
from asrdata.diagnostics.check.result import CheckResult
from asrdata.diagnostics.check.row_checks import CheckedRow, CheckTask, check_task
from asrdata.diagnostics.check.true_durations import is_beyond_limits
from asrdata.diagnostics.stats.corpus_stats import gather_totals, make_stats_result
from asrdata.diagnostics.stats.result import StatsResult
from asrdata.diagnostics.stats.totals import StatsSettings, Totals, summarize_task
from asrdata.extraction.featurizing import prepare_featurizing
from asrdata.runtime.parallel import Jobs


def check_and_compute_stats(
    table: Table, plan: CheckPlan, jobs: Jobs
) -> tuple[CheckResult, StatsResult]:
    """Give the very results that `check` and `stats` would give, each by itself."""
    settings = plan.settings
    selection = select_by_length(table)
    config = settings.featurizer.for_statistics()
    stats_settings = StatsSettings(config=config)
    if settings.audio == "none":
        # These checks see rows without the durations that only their audio has. Statistics need
        # those, so the two cannot share their rows.
        totals = gather_totals(selection, stats_settings, jobs)
        stats = make_stats_result(totals, selection, settings.featurizer)
        return check_corpus(table.corpus, plan, jobs), stats

    checker, totals = CorpusChecker(table.corpus, plan, jobs), Totals()
    with prepare_featurizing(jobs, stats_settings.device, [config]) as workers:
        for rows, task_totals in run_pass(
            functools.partial(_check_and_summarize, settings, stats_settings),
            checker.read_tasks(decoding=True),
            selection.ledger,
            jobs=workers,
            title="Checking and featurizing",
            total=len(selection),
        ):
            for row in rows:
                checker.add(row)
            totals.merge(task_totals)
    return checker.make_result(), make_stats_result(totals, selection, settings.featurizer)


def _check_and_summarize(
    check_settings: CheckSettings, stats_settings: StatsSettings, task: CheckTask
) -> tuple[list[CheckedRow], Totals]:
    task.keeps_audio = True
    rows = check_task(task, check_settings)
    # Statistics leave out a row that the check has kept only to name its wrong duration.
    task.utterances = [each for each in task.utterances if not is_beyond_limits(each)]
    return rows, summarize_task(stats_settings, task)
