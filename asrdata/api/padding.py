"""`padding`."""

from typing_extensions import Unpack

from asrdata.api.inputs import FeaturizerLike, SamplerLike, emit_warnings
from asrdata.api.runs import RunOpener, RunSources
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.fields import check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.diagnostics.batches.grouping import check_grouping
from asrdata.diagnostics.batches.padding import PaddingResult, measure_padding
from asrdata.reports.csv_export import write_csv
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike


@document_reading_options
def padding(
    sources: RunSources = None,
    *,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    featurizer: FeaturizerLike = None,
    max_padding: float | None = None,
    by: str | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> PaddingResult:
    """Measure padding, steps and the balance between ranks, over every batch of a run.

    No audio is opened.

    Parameters
    ----------
    sources : path, lhotse.CutSet, list of them, sampler or DataLoader, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
        Given a Lhotse sampler, a `PlannedSampler`, a `DataLoader` over either, or the result of
        `make_dataloader`, the result describes its batches on every rank, and leaves it as it is.
        It brings its own data and settings, so `sampler` may only have `epochs` and `steps`.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    sampler : SamplerConfig or dict, optional
        How rows become batches. A `SamplerConfig` stands alone, and a dict of its fields changes
        what `config` says. By default, Lhotse's bucketing with 600 seconds in a batch.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        It matters only if it pads every row to one length, as the preset "whisper" does to 30 s.
    max_padding : float, optional
        A fraction from 0 to 1. If the audio padding exceeds it, the result's `passed` is false.
    by : str, optional
        What the result's `exposure` is grouped by: "language", or any tag or field of the rows. By
        default, the source.
    csv : path, optional
        A file for the result's table, as CSV.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Workers on which to read a large corpus, in place of our own. They are left running.
    scheduler : str, optional
        The address of a Dask scheduler to read on, in place of `executor`.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `max_tokens`,
        `skip_bad`, `tokenizer`, `text_field`, `lang_field`, `columns`, `remap`, `tarred`,
        `tar_index`, `file_root`, `sample_rate` (Hz), `channel`, `trim_to_supervisions`,
        `allow_pipes`, `allow_remote` and `cache`.
        Also `overrides`, the launch line's changes to `config`. See `ReadKwargs`.

    Returns
    -------
    PaddingResult
        The shares of padding in `audio` and `tokens`, the `steps` of each rank, and more.

    Examples
    --------
    >>> result = asrdata.padding("train.json", sampler={"batch_duration": 10, "num_buckets": 3})
    >>> 0 < result.audio < 1
    True

    Describe the loader that you train with:

    >>> loader = asrdata.make_dataloader({"manifest_filepath": "train.json", "batch_size": 8})
    >>> asrdata.padding(loader).steps == len(loader)
    True
    """
    if max_padding is not None:
        check_number("max_padding", max_padding, minimum=0)
    check_grouping(by)
    check_jobs(jobs)
    opener = RunOpener(sources, config, sampler, reading)
    opener.follow_featurizer(featurizer)
    with opener.open_outputs() as outputs:
        outputs.claim_file(csv)
        with open_workers(jobs, executor, scheduler) as workers:
            run = opener.open_run(workers, group_by=by)
        result = measure_padding(run, max_padding, jobs, by)
        write_csv(result, csv, outputs)
    emit_warnings(result.warnings)
    return result
