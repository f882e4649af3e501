"""`tune`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from asrdata.api.inputs import SamplerLike, emit_warnings, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.fields import check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.data.sources import Sources
from asrdata.diagnostics.batches.run import read_run
from asrdata.diagnostics.batches.tune import TuneResult, tune_run
from asrdata.diagnostics.earlier_outputs import was_written_by_tune
from asrdata.errors import UsageError
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike
from asrdata.sampling.choosing import list_chosen_fields
from asrdata.sampling.settings import SamplerConfig

_GOALS = ("budget", "memory_profile", "token_buckets")
_LIMITS = ("batch_duration", "batch_size", "quadratic_duration")
_FILES = ("train_ds.yaml", "sampler.py", "trade_offs.svg")


@document_reading_options
def tune(
    sources: Sources | None = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    budget: str | None = None,
    memory_profile: PathLike | None = None,
    token_buckets: int | None = None,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> TuneResult:
    """Choose the bins with the least padding, and for each a batch size that is always safe.

    `sampler` and `config` describe the run as it is now. Its limits on a batch are the budget,
    unless `budget` or `memory_profile` is given.

    Parameters
    ----------
    sources : path or list of paths, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
    output : path, optional
        A folder for the snippets and a plot.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    sampler : SamplerConfig or dict, optional
        How rows become batches. A `SamplerConfig` stands alone, and a dict of its fields changes
        what `config` says. By default, Lhotse's bucketing with 600 seconds in a batch.
    budget : str, optional
        Limits on a padded batch of B rows, T seconds and U tokens, such as ``"B*T + 0.01*B*T*U <=
        900, B <= 128"``.
    memory_profile : path, optional
        A file from ``oom(search=True)``, with the batch sizes that were seen to fit.
    token_buckets : int, optional
        Into how many buckets to divide each bucket by tokens, by default 1. More than one needs the
        model's `tokenizer`.
    jobs : int, optional
        The number of parallel workers, by default one for each core. It never changes the result.
    executor : concurrent.futures.Executor or distributed.Client, optional
        Workers on which to read a large corpus, in place of our own. They are left running.
    scheduler : str, optional
        The address of a Dask scheduler to read on, in place of `executor`.
    **reading
        Which rows to read, and how: `min_duration` and `max_duration` (seconds), `skip_bad`,
        `tokenizer`, `text_field`, `lang_field`, `remap`, `tarred`, `tar_index`, `file_root`,
        `sample_rate` (Hz), `channel`, `allow_pipes` and `cache`. See `ReadKwargs`.

    Returns
    -------
    TuneResult
        The settings, snippets to paste, and the run before and after.

    Examples
    --------
    >>> result = asrdata.tune("train.json", sampler={"batch_duration": 10, "num_buckets": 3})
    >>> len(result.bucket_batch_size)
    3
    """
    limits, sampler = _split_off_goals(sampler)
    arguments = zip(_GOALS, (budget, memory_profile, token_buckets), strict=True)
    limits |= {name: value for name, value in arguments if value is not None}
    check_jobs(jobs)
    inputs = open_inputs(sources, config, reading)
    settings, notes = inputs.choose_sampler(sampler)
    token_buckets = limits.pop("token_buckets", settings.token_buckets)
    check_number("token_buckets", token_buckets, whole=True)
    if token_buckets > 1 and not (inputs.knows_tokenizer or inputs.config.labels()):
        raise UsageError(
            "Token buckets need the model's tokenizer: counted with another, NeMo would drop rows. "
            "Give --tokenizer FILE, or --tokenizer chars for a character model."
        )
    with open_outputs(inputs, limits.get("memory_profile")) as outputs:
        paths = []
        if output is not None:
            outputs.claim_folder(output, was_written_by_tune)
            paths = [Path(output, name) for name in _FILES]
        for path in paths:
            outputs.check(path)
        with open_workers(jobs, executor, scheduler) as workers:
            run = read_run(inputs.corpus, settings, notes, workers)
        result = tune_run(run, limits, token_buckets, jobs)
        if paths:
            from asrdata.reports.plots import plot_trade_offs

            snippets = result.nemo_snippet.encode(), result.lhotse_snippet.encode()
            for path, content in zip(paths, (*snippets, plot_trade_offs(result)), strict=True):
                outputs.write(path, content)
            result = replace(result, files=tuple(map(str, paths)))
    emit_warnings(result.warnings)
    return result


def _split_off_goals(sampler: SamplerLike) -> tuple[dict[str, Any], SamplerLike]:
    """Return the limits that the caller chose, and the sampler as it is before tuning.

    A budget, a profile and token buckets are what to tune for, and no part of the run as it is.
    """
    if isinstance(sampler, SamplerConfig):
        fields = list_chosen_fields(sampler)
    else:
        fields = dict(sampler or {})
    limits = {name: fields[name] for name in (*_GOALS, *_LIMITS) if fields.get(name) is not None}
    before = {name: value for name, value in fields.items() if name not in _GOALS}
    return limits, SamplerConfig(**before) if isinstance(sampler, SamplerConfig) else before
