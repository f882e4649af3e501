"""`stats`."""

import functools
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from typing_extensions import Unpack

from asrdata.api.inputs import (
    DeviceLike,
    FeaturizerLike,
    Inputs,
    chooses_features,
    emit_warnings,
    open_inputs,
)
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import ExecutorLike, open_workers
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice, check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.reading import ReadKwargs, document_reading_options
from asrdata.config.statistics import ESTIMATORS, Estimator
from asrdata.data.sources import Corpus, Sources, holds_objects
from asrdata.diagnostics.earlier_outputs import was_written_by_stats
from asrdata.diagnostics.stats.corpus_stats import compute_stats
from asrdata.diagnostics.stats.exports import FILES
from asrdata.diagnostics.stats.result import StatsResult, load_stats
from asrdata.diagnostics.stats.totals import Grouping
from asrdata.errors import Notice, UsageError
from asrdata.limits import check_limit
from asrdata.results import add_warnings
from asrdata.runtime.checkpoint import open_workspace
from asrdata.runtime.outputs import Outputs, atomic_outputs
from asrdata.runtime.storage import PathLike

_PLOT = "stats.svg"


@document_reading_options
def stats(
    sources: Sources | None = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    featurizer: FeaturizerLike = None,
    estimator: Estimator | None = None,
    by: Literal["speaker", "language", "source"] | None = None,
    sample: float | None = None,
    seed: int = 0,
    merge: bool = False,
    device: DeviceLike = "cpu",
    jobs: int | None = None,
    executor: ExecutorLike = None,
    scheduler: str | None = None,
    **reading: Unpack[ReadKwargs],
) -> StatsResult:
    """Compute the mean and standard deviation of each feature bin, for normalization.

    With `output`, the same call goes on where an interrupted one stopped.

    Parameters
    ----------
    sources : path, lhotse.CutSet or list of them, optional
        The rows to read: NeMo manifests, a tarred set, Lhotse cuts, a Shar folder, a Kaldi data
        directory, an input_cfg list or DALI's file_list. By default, the training data of `config`.
    output : path, optional
        A folder for stats.json, mean.npy, std.npy and the files of other toolkits.
    config : path or mapping, optional
        A NeMo training config or a .nemo archive. It supplies whatever the other arguments leave
        out.
    featurizer : Featurizer, FeaturizerConfig, dict or str, optional
        The features. A name chooses a preset, and a dict of fields changes what `config` says. By
        default, the preprocessor of `config`, or else the features that the sources have stored,
        or else the "nemo" preset.
    estimator : {"pooled", "utterance"}, optional
        What `mean`, `std` and the .npy files hold: the statistics of all frames together, or the
        average of each utterance's own. By default "utterance" if the featurizer normalizes each
        utterance, and else "pooled". Both are always computed.
    by : {"speaker", "language", "source"}, optional
        Also compute statistics for each such group.
    sample : float, optional
        Use a random subset, and give standard errors: a number of utterances or, below 1, a share.
    seed : int, default 0
        The seed of that subset.
    merge : bool, default False
        Take `sources` for the folders or stats.json files of earlier runs, and join them.
    device : str or torch.device, default "cpu"
        Where the features are computed.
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
    StatsResult
        The statistics, which `Featurizer.with_statistics` takes.

    Examples
    --------
    >>> result = asrdata.stats("dev.json", featurizer={"features": 40})
    >>> result.mean.shape
    (40,)
    """
    check_choice("estimator", estimator, (None, *ESTIMATORS))
    check_choice("grouping", by, (None, *get_args(Grouping)))
    if sample is not None:
        check_limit("seed", seed)
        check_number("sample", sample)
    if merge:
        choices = {"by": by, "sample": sample, "config": config, **reading}
        unused = [name for name, value in choices.items() if value is not None]
        if chooses_features(featurizer):
            unused.append("featurizer")
        return _merge_statistics(sources, estimator, output, unused)
    inputs = open_inputs(sources, config, reading)
    corpus, features, notes = _choose_features(inputs, featurizer)
    with ExitStack() as opened:
        workers = opened.enter_context(open_workers(jobs, executor, scheduler))
        outputs = opened.enter_context(open_outputs(inputs))
        files = _claim_files(output, outputs)
        workspace = None
        if output is not None:
            workspace = opened.enter_context(open_workspace(outputs, Path(output), "stats"))
        result = compute_stats(
            corpus,
            features,
            workers,
            estimator=estimator,
            by=by,
            sample=sample,
            seed=seed,
            device=str(device),
            workspace=workspace,
        )
        result = add_warnings(result, first=notes)
        result = _write_files(result, files, outputs)
    emit_warnings(result.warnings)
    return result


def _choose_features(
    inputs: Inputs, featurizer: FeaturizerLike
) -> tuple[Corpus, FeaturizerConfig | None, tuple[Notice, ...]]:
    """Return the corpus to read, the featurizer's config, and the warnings about that config.

    If every source has stored features and no featurizer is asked for, those are read.
    """
    if not inputs.asks_for_features(featurizer) and (stored := inputs.corpus.stored_features()):
        return stored, None, ()
    return inputs.corpus, *inputs.choose_featurizer(featurizer)


def _claim_files(output: PathLike | None, outputs: Outputs) -> dict[str, Path]:
    """Lock the folder and check its files first, so that a wrong name does not cost hours."""
    if output is None:
        return {}
    outputs.claim_folder(output, was_written_by_stats)
    files = {name: Path(output, name) for name in (*FILES, _PLOT)}
    for path in files.values():
        outputs.check(path)
    return files


def _merge_statistics(
    sources: Sources | None, estimator: Estimator | None, output: PathLike | None, unused: list[str]
) -> StatsResult:
    if holds_objects(sources):
        raise UsageError("merge takes the paths of stored statistics, and no CutSet.")
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources or ())
    if not given:
        raise UsageError("Name the statistics to merge.")
    result = functools.reduce(StatsResult.__add__, map(load_stats, given))
    with atomic_outputs([*given, *(Path(path, "stats.json") for path in given)]) as outputs:
        files = _claim_files(output, outputs)
        result = replace(result, estimator=estimator or result.estimator)
        result = _write_files(result, files, outputs)
    if unused:
        message = f"Merging adds up stored statistics as they are, and ignores {', '.join(unused)}."
        result = add_warnings(result, last=[Notice("ignored_by_merge", message)])
    emit_warnings(result.warnings)
    return result


def _write_files(result: StatsResult, files: dict[str, Path], outputs: Outputs) -> StatsResult:
    for name, path in files.items():
        encode = _draw_plot if name == _PLOT else FILES[name]
        outputs.write(path, encode(result))
    return replace(result, files=tuple(map(str, files.values())))


def _draw_plot(result: StatsResult) -> bytes:
    from asrdata.reports.plots import plot_statistics

    return plot_statistics(result)
