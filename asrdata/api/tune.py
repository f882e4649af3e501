"""`tune`."""

import shlex
from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from asrdata.api.inputs import SamplerLike, emit_warnings
from asrdata.api.runs import RunSources
from asrdata.api.tuning_runs import TuningOpener
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.budget import read_profile
from asrdata.config.fields import check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.diagnostics.batches.tune import TuneResult, tune_run
from asrdata.diagnostics.earlier_outputs import sign_advice, was_written_by_tune
from asrdata.runtime.parallel import check_jobs
from asrdata.runtime.storage import PathLike

_FILES = ("train_ds.yaml", "sampler.py", "trade_offs.svg", "nemo.yaml", "overrides.sh")
_BLEND_FILE = "input_cfg.yaml"


@document_reading_options
def tune(
    sources: RunSources = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    sampler: SamplerLike = None,
    budget: str | None = None,
    memory_profile: PathLike | None = None,
    token_buckets: int | None = None,
    temperature: float | None = None,
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> TuneResult:
    """Choose the bins with the least padding, and for each a batch size that is always safe.

    The run as it is comes from `config` or from a live sampler, and `sampler` then says what to
    tune for. Otherwise `sampler` describes the run as well. The run's limits on a batch are the
    budget, unless others are given. Without `num_buckets`, the advice has the recommended number.

    Parameters
    ----------
    sources : path, list of paths, CutSet, sampler or DataLoader, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
        A sampler, or a `DataLoader` over one, brings its own data and settings.
    output : path, optional
        A folder for the advice and a plot.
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
        Into how many buckets to divide each bucket by tokens, by default as in the run. More than
        one needs the model's `tokenizer`.
    temperature : float, optional
        Also weigh the parts of a blend, so that each one's share of the audio follows its hours to
        this power: 1 keeps their proportions, and 0 gives each the same.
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
    TuneResult
        The settings, advice to paste, and the run before and after.

    Examples
    --------
    >>> result = asrdata.tune("train.json", sampler={"batch_duration": 10, "num_buckets": 3})
    >>> len(result.bucket_batch_size)
    3
    """
    check_jobs(jobs)
    if temperature is not None:
        check_number("temperature", temperature, minimum=0)
    goals = {"budget": budget, "memory_profile": memory_profile, "token_buckets": token_buckets}
    opener = TuningOpener(sources, config, sampler, reading, goals, temperature)
    profile = opener.goals.limits.get("memory_profile")
    if profile:
        read_profile(profile)  # A wrong file is refused before the corpus is read.
    with opener.own.open_outputs(profile) as outputs:
        paths = []
        if output is not None:
            outputs.claim_folder(output, was_written_by_tune)
            names = _FILES if temperature is None else (*_FILES, _BLEND_FILE)
            paths = [Path(output, name) for name in names]
        for path in paths:
            outputs.check(path)
        with open_workers(jobs, executor, scheduler) as workers:
            tuning = opener.open_runs(workers)
        result = tune_run(tuning, opener.goals, jobs)
        for path in paths:
            outputs.write(path, _encode_file(path.name, result))
        result = replace(result, files=tuple(map(str, paths)))
    emit_warnings(result.warnings)
    return result


def _encode_file(name: str, result: TuneResult) -> bytes:
    if name == "trade_offs.svg":
        from asrdata.reports.plots import plot_trade_offs

        return plot_trade_offs(result)
    words = "".join(f"  {shlex.quote(override)}\n" for override in result.nemo_overrides)
    texts = {
        "train_ds.yaml": result.nemo_snippet,
        "sampler.py": result.lhotse_snippet,
        "nemo.yaml": result.nemo_yaml,
        "overrides.sh": f"overrides=(\n{words})\n",
        _BLEND_FILE: result.input_cfg or "",
    }
    return sign_advice(texts[name].encode())
