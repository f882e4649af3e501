"""`report`."""

from dataclasses import replace
from typing import Any

from asrdata.api.check import check_settings
from asrdata.api.inputs import FeaturizerLike, SamplerLike, announce, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import open_workers
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.data.sources import Sources
from asrdata.diagnostics.batches.padding import measure_padding
from asrdata.diagnostics.batches.pessimistic import find_worst_batches
from asrdata.diagnostics.batches.run import read_run
from asrdata.diagnostics.check.survey import check_corpus
from asrdata.diagnostics.stats.survey import compute_stats
from asrdata.reports.verdict import ReportResult
from asrdata.runtime.storage import PathLike


def report(
    sources: Sources | None = None,
    *,
    output: PathLike,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    featurizer: FeaturizerLike = None,
    audio: str = "headers",
    stats: bool = False,
    jobs: int | None = None,
    executor: Any = None,
    scheduler: str | None = None,
    **reading: Any,
) -> ReportResult:
    """All the diagnostics on one self-contained HTML page.

    `audio` is as for `check`. `stats` adds normalization statistics, which decode all the audio.
    """
    from asrdata.reports.page import render_page

    inputs = open_inputs(sources, config, reading)
    settings = check_settings(inputs, featurizer, audio=audio)
    sampling, notes = inputs.sampler(sampler)
    with (
        open_workers(jobs, executor, scheduler) as workers,
        open_outputs(inputs, sampling.memory_profile) as outputs,
    ):
        outputs.claim_file(output)
        run = read_run(inputs.corpus, sampling, notes)
        statistics = None
        if stats:
            statistics = compute_stats(inputs.corpus, settings.featurizer, workers)
            _, preprocessor_notes = inputs.featurizer(featurizer)
            statistics = replace(statistics, warnings=(*preprocessor_notes, *statistics.warnings))
        result = ReportResult(
            output=str(output),
            check=check_corpus(inputs.corpus, settings, None, workers),
            padding=measure_padding(run, None, jobs),
            pessimistic=find_worst_batches(run, None, jobs),
            stats=statistics,
        )
        outputs.write(output, render_page(result, run).encode(errors="backslashreplace"))
    announce(result.warnings)
    return result
