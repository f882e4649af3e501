"""`stats`."""

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.api.inputs import FeaturizerLike, announce, open_inputs
from asrdata.config.fields import check_choice, check_number
from asrdata.config.nemo import ConfigLike
from asrdata.config.statistics import ESTIMATORS
from asrdata.diagnostics.statistics.exports import FILES
from asrdata.diagnostics.statistics.result import StatsResult, load_stats
from asrdata.diagnostics.statistics.survey import GROUPINGS, compute_stats
from asrdata.errors import UsageError
from asrdata.files import PathLike, atomic_outputs
from asrdata.manifests.sources import Sources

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
    **reading: Any,
) -> StatsResult:
    """The mean and standard deviation of each feature bin, by both estimators.

    `output` is a folder for `stats.json`, other toolkits' files, and `mean.npy` and `std.npy`,
    which hold `estimator`: by default `utterance` if the featurizer normalizes each utterance, and
    `pooled` if not. With `merge`, the sources are the folders or `stats.json` of earlier runs.
    """
    check_choice("estimator", estimator, (None, *ESTIMATORS))
    check_choice("grouping", by, (None, *GROUPINGS))
    if sample is not None:
        check_number("sample", sample)
    if merge:
        given = [sources] if isinstance(sources, str | os.PathLike) else list(sources or ())
        if not given:
            raise UsageError("Name the statistics to merge.")
        paths = [*given, *(Path(path) / "stats.json" for path in given)]
    else:
        inputs = open_inputs(sources, config, reading)
        features, notes = inputs.featurizer(featurizer)
        paths = list(inputs.paths)
    with atomic_outputs(paths) as outputs:
        # Staged first, so that a folder we cannot write to does not cost hours.
        names = () if output is None else (*FILES, _PLOT)
        staged = {name: outputs.stage(Path(output or "") / name) for name in names}
        if merge:
            result = functools.reduce(StatsResult.__add__, map(load_stats, given))
            result = replace(result, estimator=estimator or result.estimator)
        else:
            choices = {"estimator": estimator, "by": by, "sample": sample, "seed": seed}
            result = compute_stats(inputs.corpus, features, jobs, device=str(device), **choices)
            result = replace(result, warnings=(*notes, *result.warnings))
        for name, path in staged.items():
            path.write_bytes(FILES.get(name, _plot)(result))
    announce(result.warnings)
    return replace(result, files=tuple(str(Path(output or "") / name) for name in names))


def _plot(result: StatsResult) -> bytes:
    from asrdata.reports.plots import statistics

    return statistics(result)
