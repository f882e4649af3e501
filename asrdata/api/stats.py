"""`stats`."""

import functools
import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.api.inputs import FeaturizerLike, Inputs, announce, open_inputs
from asrdata.api.outputs import open_outputs
from asrdata.api.workers import open_workers
from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice, check_number
from asrdata.config.nemo.training_config import ConfigLike
from asrdata.config.statistics import ESTIMATORS
from asrdata.data.sources import Corpus, Sources
from asrdata.diagnostics.own_files import is_own_statistics_file
from asrdata.diagnostics.stats.exports import FILES
from asrdata.diagnostics.stats.result import StatsResult, load_stats
from asrdata.diagnostics.stats.survey import GROUPINGS, compute_stats
from asrdata.errors import UsageError
from asrdata.limits import check_limit
from asrdata.runtime.checkpoint import open_workspace
from asrdata.runtime.outputs import Outputs, atomic_outputs
from asrdata.runtime.storage import PathLike

_PLOT = "stats.svg"


def stats(
    sources: Sources | None = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    featurizer: FeaturizerLike = None,
    estimator: str | None = None,
    by: str | None = None,
    sample: float | None = None,
    seed: int = 0,
    merge: bool = False,
    device: Any = "cpu",
    jobs: int | None = None,
    executor: Any = None,
    scheduler: str | None = None,
    **reading: Any,
) -> StatsResult:
    """The mean and standard deviation of each feature bin, by both estimators.

    `output` is a folder for `stats.json`, other toolkits' files, and `mean.npy` and `std.npy`,
    which hold `estimator`: by default `utterance` if the featurizer normalizes each utterance, and
    `pooled` if not. With `merge`, the sources are the folders or `stats.json` of earlier runs.
    After an interruption, the same call goes on from the finished shards.
    """
    check_choice("estimator", estimator, (None, *ESTIMATORS))
    check_choice("grouping", by, (None, *GROUPINGS))
    if sample is not None:
        check_limit("seed", seed)
        check_number("sample", sample)
    if merge:
        return _merge_statistics(sources, estimator, output)
    inputs = open_inputs(sources, config, reading)
    corpus, features, notes = _what_to_measure(inputs, featurizer)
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
        result = _written(replace(result, warnings=(*notes, *result.warnings)), files, outputs)
    announce(result.warnings)
    return result


def _what_to_measure(
    inputs: Inputs, featurizer: FeaturizerLike
) -> tuple[Corpus, FeaturizerConfig | None, tuple[str, ...]]:
    """Stored features, if every source has a feats.scp and nobody asks for other features."""
    if not inputs.chooses_featurizer(featurizer) and (stored := inputs.corpus.stored_features()):
        return stored, None, ()
    return inputs.corpus, *inputs.featurizer(featurizer)


def _claim_files(output: PathLike | None, outputs: Outputs) -> dict[str, Path]:
    """Lock the folder and check its files first, so that a wrong name does not cost hours."""
    if output is None:
        return {}
    outputs.claim_folder(output, is_own_statistics_file)
    files = {name: Path(output, name) for name in (*FILES, _PLOT)}
    for path in files.values():
        outputs.check(path)
    return files


def _merge_statistics(
    sources: Sources | None, estimator: str | None, output: PathLike | None
) -> StatsResult:
    given = [sources] if isinstance(sources, str | os.PathLike) else list(sources or ())
    if not given:
        raise UsageError("Name the statistics to merge.")
    result = functools.reduce(StatsResult.__add__, map(load_stats, given))
    with atomic_outputs([*given, *(Path(path, "stats.json") for path in given)]) as outputs:
        files = _claim_files(output, outputs)
        result = _written(replace(result, estimator=estimator or result.estimator), files, outputs)
    announce(result.warnings)
    return result


def _written(result: StatsResult, files: dict[str, Path], outputs: Outputs) -> StatsResult:
    for name, path in files.items():
        outputs.write(path, FILES.get(name, _plot)(result))
    return replace(result, files=tuple(map(str, files.values())))


def _plot(result: StatsResult) -> bytes:
    from asrdata.reports.plots import statistics

    return statistics(result)
