"""Stored statistics, and the featurizer that they may be used with."""

import json
import os
from dataclasses import replace
from typing import Any, Literal, get_args

from asrdata.config.features import FeaturizerConfig
from asrdata.config.fields import check_choice
from asrdata.errors import UsageError
from asrdata.runtime import storage
from asrdata.runtime.textfiles import read_document

STATS_FORMAT_VERSION = 1
Estimator = Literal["pooled", "utterance"]
ESTIMATORS: tuple[str, ...] = get_args(Estimator)
_NEEDED = {"featurizer", "estimator", "frames", "utterances", "all_features", *ESTIMATORS}


def read_statistics(statistics: Any) -> dict[str, Any]:
    """Read the content of `stats.json`, from that file, its folder, or a result of `stats`."""
    if hasattr(statistics, "to_dict"):
        return dict(statistics.to_dict())
    path = os.path.join(statistics, "stats.json") if storage.is_folder(statistics) else statistics
    try:
        stored = json.loads(read_document(path, "the size of stored statistics"))
    except (ValueError, RecursionError):
        stored = None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(version, int) and version > STATS_FORMAT_VERSION:
        raise UsageError(f"{path} has format version {version}. Upgrade asrdata to read it.")
    if not version or not stored.keys() >= _NEEDED:
        raise UsageError(f"{path} is not a stats.json from `asrdata stats`.")
    return dict(stored)


def require_same_features(config: FeaturizerConfig | None, stored: dict[str, Any]) -> None:
    """Refuse statistics of other features. A config of None stands for stored features."""
    if config is None or stored["featurizer"] is None:
        if config or stored["featurizer"]:
            raise UsageError(
                "Statistics of stored features do not say how those were made, so they cannot be "
                "matched with a featurizer. Compute them from the audio, with --preset."
            )
        return
    theirs = FeaturizerConfig.from_dict(stored["featurizer"])
    if differences := theirs.for_statistics().differences(config.for_statistics()):
        listed = "; ".join(
            f"{name} is {a!r} there and {b!r} here" for name, (a, b) in differences.items()
        )
        raise UsageError(f"The statistics are of other features: {listed}. Compute them again.")


def with_statistics(
    config: FeaturizerConfig, statistics: Any, estimator: str | None
) -> FeaturizerConfig:
    """Return a config that normalizes with fixed statistics of its own features."""
    check_choice("estimator", estimator, (None, *ESTIMATORS))
    stored = read_statistics(statistics)
    require_same_features(config, stored)
    estimator = estimator or stored["estimator"]
    mean, std = stored[estimator]["mean"], stored[estimator]["std"]
    if config.normalize == "all_features":
        mean, std = (
            [stored["all_features"][estimator][key]] * config.bins for key in ("mean", "std")
        )
    # A bin that never varied would otherwise be divided by 0.
    return replace(config, normalize="fixed", fixed_mean=mean, fixed_std=[s or 1.0 for s in std])
