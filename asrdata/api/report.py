"""`report`."""

import random
from typing import Literal

from typing_extensions import Unpack

from asrdata.api.check_plan import plan_checks
from asrdata.api.inputs import FeaturizerLike, SamplerLike, emit_warnings
from asrdata.api.runs import RunOpener, RunSources
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.diagnostics.batches.grouping import check_grouping
from asrdata.diagnostics.batches.padding import measure_padding
from asrdata.diagnostics.batches.pessimistic import find_worst_batches
from asrdata.diagnostics.check.during_scan import CheckDuringScan
from asrdata.diagnostics.stats.corpus_stats import compute_stats
from asrdata.reports.verdict import ReportResult
from asrdata.results import add_warnings
from asrdata.runtime.storage import PathLike


@document_reading_options
def report(
    sources: RunSources = None,
    *,
    output: PathLike,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    featurizer: FeaturizerLike = None,
    audio: Literal["headers", "decode", "none"] = "headers",
    stats: bool = False,
    by: str | None = None,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> ReportResult:
    """Put all the diagnostics on one self-contained HTML page.

    Parameters
    ----------
    sources : path, lhotse.CutSet, list of them, sampler or DataLoader, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
        Given a Lhotse sampler, a `PlannedSampler`, a `DataLoader` over either, or the result of
        `make_dataloader`, the result describes its batches on every rank, and leaves it as it is.
        It brings its own data and settings, so `sampler` may only have `epochs` and `steps`.
    output : path
        The HTML file to write.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    sampler : SamplerConfig or dict, optional
        How rows become batches. A `SamplerConfig` stands alone, and a dict of its fields changes
        what `config` says. By default, Lhotse's bucketing with 600 seconds in a batch.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        The features. A name chooses a preset, and a dict of fields changes what `config` says. By
        default, the preprocessor of `config`, or else the "nemo" preset.
    audio : {"headers", "decode", "none"}, default "headers"
        Whether the check reads each file's header, decodes all its samples, or opens no audio.
    stats : bool, default False
        Add normalization statistics, for which all the audio is decoded.
    by : str, optional
        What the table of what the run draws is grouped by: "language", or any tag or field of the
        rows. By default, the source.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Workers to run on, in place of our own. They are left running.
    scheduler : str, optional
        The address of a Dask scheduler to run on, in place of `executor`.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    ReportResult
        The verdict, what to change, what was not checked, and the result of each diagnostic.

    Examples
    --------
    >>> result = asrdata.report("train.json", output="report.html", sampler={"num_buckets": 3})
    >>> result.check.passed
    True
    """
    # Importing rich draws a random number, and the caller may be a training script with a seed.
    random_state = random.getstate()
    from asrdata.reports.page import render_page

    random.setstate(random_state)
    check_grouping(by)
    opener = RunOpener(sources, config, sampler, reading)
    if not opener.is_live:
        opener.follow_featurizer(featurizer)
    inputs = opener.inputs
    plan = plan_checks(
        inputs,
        audio=audio,
        featurizer=featurizer,
        dataset=opener.dataset,
        has_own_loader=opener.is_live and opener.open_run(None).loading is not None,
    )
    reads_stored = stats and not inputs.asks_for_features(featurizer)
    stored = inputs.corpus.stored_features() if reads_stored else None
    # Only statistics need features, so only they stop at a preprocessor that we cannot compute.
    featurizer_notes = inputs.choose_featurizer(featurizer)[1] if stats else ()
    with (
        open_workers(jobs, executor, scheduler) as workers,
        opener.open_outputs() as outputs,
    ):
        outputs.claim_file(output)
        checking = CheckDuringScan(inputs.corpus, plan, workers)
        # Opening audio may take hours. The table comes first then, to stop at a bad row at once.
        opens_audio = audio != "none" or (stats and not stored)
        run = opener.open_run(workers, group_by=by, scan=None if opens_audio else checking.scan)
        if stored:
            checks = checking.finish()
            statistics = compute_stats(stored, None, workers)
        elif stats:
            # This imports torch, which a report without statistics does not need.
            from asrdata.diagnostics.check_and_stats import check_and_compute_stats

            checks, statistics = check_and_compute_stats(run.supply.table, plan, workers)
            statistics = add_warnings(statistics, first=featurizer_notes)
        else:
            checks, statistics = checking.finish(), None
        if opener.dataset is not None:
            # These import Lhotse, as the caller then has.
            from asrdata.diagnostics.check.live_dataset import check_live_dataset
            from asrdata.live.samplers import LiveLoader

            checks = check_live_dataset(LiveLoader.unwrap(sources), checks, plan.settings, workers)
        result = ReportResult(
            output=str(output),
            check=checks,
            padding=measure_padding(run, None, jobs, by),
            pessimistic=find_worst_batches(run, None, jobs),
            stats=statistics,
        )
        outputs.write(output, render_page(result, run).encode(errors="backslashreplace"))
    emit_warnings(result.warnings)
    return result
