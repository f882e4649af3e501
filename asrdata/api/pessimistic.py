"""`pessimistic`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from asrdata.api.inputs import FeaturizerLike, SamplerLike, emit_warnings
from asrdata.api.runs import RunOpener, RunSources
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.diagnostics.batches.pessimistic import PessimisticResult, find_worst_batches
from asrdata.diagnostics.batches.saved_batches import is_own_batch, save_batches
from asrdata.reports.csv_export import write_csv
from asrdata.results import add_warnings
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike
from asrdata.sampling.criteria import Criterion


@document_reading_options
def pessimistic(
    sources: RunSources = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    featurizer: FeaturizerLike = None,
    criteria: Mapping[str, Criterion] | None = None,
    csv: PathLike | None = None,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> PessimisticResult:
    """Find the worst batch that a run will ever see, under each criterion.

    No audio is opened, unless the batches are saved.

    Parameters
    ----------
    sources : path, lhotse.CutSet, list of them, sampler or DataLoader, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
        Given a Lhotse sampler, a `PlannedSampler`, a `DataLoader` over either, or the result of
        `make_dataloader`, the result describes its batches on every rank, and leaves it as it is.
        It brings its own data and settings, so `sampler` may only have `epochs` and `steps`.
    output : path, optional
        A folder in which each worst batch is saved, as cuts and as a NeMo manifest.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    sampler : SamplerConfig or dict, optional
        How rows become batches. A `SamplerConfig` stands alone, and a dict of its fields changes
        what `config` says. By default, Lhotse's bucketing with 600 seconds in a batch.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        It matters only if it pads every row to one length, as the preset "whisper" does to 30 s.
    criteria : dict of str to callable, optional
        Further criteria, by name. Each takes arrays with one entry for each batch (`size`,
        `longest_seconds`, `longest_tokens`, `total_seconds`, `total_tokens` and others) and returns
        each batch's value, of which the highest is the worst.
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
    PessimisticResult
        For each criterion, the batch's shape and rows, and its epoch, step and rank.

    Examples
    --------
    >>> result = asrdata.pessimistic(
    ...     "train.json",
    ...     sampler={"batch_duration": 10, "num_buckets": 3, "epochs": 5},
    ...     criteria={"with_context": lambda b: b.size * (b.longest_seconds + 2)},
    ... )
    >>> worst = result.batches["with_context"]
    >>> len(worst.ids) == worst.size
    True
    """
    check_jobs(jobs)
    opener = RunOpener(sources, config, sampler, reading, compares_epochs=False)
    opener.follow_featurizer(featurizer)
    with opener.open_outputs() as outputs:
        outputs.claim_file(csv)
        if output is not None:
            outputs.claim_folder(output, is_own_batch)
        with open_workers(jobs, executor, scheduler) as workers:
            run = opener.open_run(workers)
        result = find_worst_batches(run, criteria, jobs)
        write_csv(result, csv, outputs)
        if output is not None:
            batches = {name: batch._rows for name, batch in result.batches.items()}
            files, notes = save_batches(run, batches, Path(output), outputs)
            result = add_warnings(replace(result, files=tuple(files)), last=notes)
    emit_warnings(result.warnings)
    return result
