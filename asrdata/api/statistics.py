"""`stats`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from asrdata.api.inputs import FeaturizerLike, announce, open_inputs
from asrdata.config.fields import check_choice
from asrdata.config.nemo import ConfigLike
from asrdata.diagnostics.normalization import FILE_NAMES, StatsResult, compute_stats, write_stats
from asrdata.files import PathLike, atomic_outputs
from asrdata.manifests.sources import Sources


def stats(
    sources: Sources | None = None,
    *,
    output: PathLike | None = None,
    config: ConfigLike | None = None,
    featurizer: FeaturizerLike = None,
    estimator: str | None = None,
    jobs: int | None = None,
    **reading: Any,
) -> StatsResult:
    """The mean and standard deviation of each feature bin, by both estimators.

    `output` is a folder for `stats.json`, and for `mean.npy` and `std.npy`, which hold
    `estimator`: by default `utterance` if the featurizer normalizes, and `pooled` if not.
    """
    check_choice("estimator", estimator, (None, "pooled", "utterance"))
    inputs = open_inputs(sources, config, reading)
    features, notes = inputs.featurizer(featurizer)
    with atomic_outputs(inputs.paths) as outputs:
        # Staged first, so that a folder we cannot write to does not cost hours.
        paths = [] if output is None else [Path(output) / name for name in FILE_NAMES]
        staged = {path: outputs.stage(path) for path in paths}
        result = compute_stats(inputs.corpus, features, estimator, jobs)
        result = replace(result, warnings=(*notes, *result.warnings))
        if staged:
            result = write_stats(result, staged)
    announce(result.warnings)
    return result
