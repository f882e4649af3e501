"""Normalization statistics as a result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from asrdata.config.features import FeaturizerConfig
from asrdata.config.statistics import ESTIMATORS, read_statistics, require_same_features
from asrdata.data.ledger import RowCounts, Tally
from asrdata.diagnostics.stats.moments import Estimate, Summary, Vector
from asrdata.errors import Notice, UsageError, counted
from asrdata.results import Result, frame, result_dict
from asrdata.runtime.storage import PathLike

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class StatsResult(Result):
    """The result of `stats`: statistics of the features before dither, normalization and padding.

    ``a + b`` merges the results of different rows.

    Attributes
    ----------
    summary : Summary
        The sums from which both estimators follow.
    estimator : {"pooled", "utterance"}
        The estimator behind `mean`, `std` and the .npy files.
    featurizer : FeaturizerConfig or None
        The settings of the features, or None if stored features were read.
    sources : tuple of str
        The sources that were read.
    rows : RowCounts
        How many `rows` were read, the `utterances` and `hours` that were used, and what was
        `left_out`.
    by : str or None
        What the rows were grouped by.
    groups : dict of str to Summary
        The statistics of each group.
    standard_errors : dict of str to Estimate, or None
        For a sample, the standard errors of each estimator's `mean` and `std`.
    warnings : tuple of Notice
        What deserves a look. Each is a string with a `code`.
    files : tuple of str
        The files that were written.

    Examples
    --------
    >>> result = asrdata.stats("dev.json")
    >>> len(result.to_frame()) == len(result.pooled.std) == 64
    True
    """

    summary: Summary
    estimator: str
    featurizer: FeaturizerConfig | None
    sources: tuple[str, ...]
    rows: RowCounts
    by: str | None = None
    groups: Mapping[str, Summary] = field(default_factory=dict)
    standard_errors: Mapping[str, Estimate] | None = None
    warnings: tuple[Notice, ...] = ()
    files: tuple[str, ...] = ()

    @property
    def frames(self) -> int:
        """The number of frames in all utterances together."""
        return self.summary.frames.count

    @property
    def pooled(self) -> Estimate:
        """The `mean` and `std` (ddof 0) of all frames together, as in global CMVN."""
        return self.summary.estimate("pooled")

    @property
    def utterance(self) -> Estimate:
        """The average of each utterance's own `mean` and `std` (ddof 1, plus 1e-5)."""
        return self.summary.estimate("utterance")

    @property
    def mean(self) -> Vector:
        """The mean of each bin by `estimator`. Under `all_features`, all bins have one value."""
        return np.resize(self._estimate.mean, len(self.pooled.mean))

    @property
    def std(self) -> Vector:
        """The standard deviation of each bin by `estimator`."""
        return np.resize(self._estimate.std, len(self.pooled.mean))

    @property
    def _estimate(self) -> Estimate:
        all_features = self.featurizer is not None and self.featurizer.normalize == "all_features"
        return self.summary.estimate(self.estimator, all_features)

    def __add__(self, other: "StatsResult") -> "StatsResult":
        require_same_features(self.featurizer, other.to_dict())
        if len(self.mean) != len(other.mean):
            raise UsageError(f"Cannot merge {len(self.mean)} bins with {len(other.mean)}.")
        if self.by != other.by:
            raise UsageError(f"Cannot merge statistics by {self.by} with statistics by {other.by}.")
        groups = dict(self.groups)
        for name, summary in other.groups.items():
            groups[name] = groups[name] + summary if name in groups else summary
        overlaps = [
            Notice("merged_twice", f"Both parts read {source}.")
            for source in sorted(set(self.sources) & set(other.sources))
        ]
        return replace(
            self,
            summary=self.summary + other.summary,
            sources=self.sources + other.sources,
            rows=self.rows + other.rows,
            groups=groups,
            standard_errors=None,
            warnings=(*self.warnings, *other.warnings, *overlaps),
            files=(),
        )

    def __str__(self) -> str:
        return (
            f"{self.estimator} statistics of {counted(self.frames, 'frame')} in "
            f"{counted(self.rows.utterances, 'utterance')}, averaged over {len(self.mean)} bins: "
            f"mean {self.mean.mean():.3f}, std {self.std.mean():.3f}"
        )

    def to_dict(self) -> dict[str, Any]:
        errors = self.standard_errors
        return result_dict(
            self.warnings,
            self.rows,
            **self.summary.to_dict(),
            estimator=self.estimator,
            by=self.by,
            groups={name: summary.to_dict() for name, summary in self.groups.items()},
            standard_errors=errors and {name: vars(error) for name, error in errors.items()},
            featurizer=self.featurizer and self.featurizer.to_dict(),
            sources=self.sources,
            files=self.files,
        )

    def to_frame(self) -> "pd.DataFrame":
        """Return a pandas table with one row for each bin."""
        columns = {
            f"{name}_{key}": values
            for name in ESTIMATORS
            for key, values in vars(getattr(self, name)).items()
        }
        return frame(
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        )


def load_stats(path: PathLike) -> StatsResult:
    """Read the result of an earlier `stats` from its folder or its stats.json."""
    stored = read_statistics(path)
    try:
        left_out = {kind: Tally(**tally) for kind, tally in stored["left_out"].items()}
        return StatsResult(
            summary=Summary.from_dict(stored),
            estimator=stored["estimator"],
            featurizer=stored["featurizer"] and FeaturizerConfig.from_dict(stored["featurizer"]),
            sources=tuple(stored["sources"]),
            rows=RowCounts(stored["rows"], stored["utterances"], stored["hours"], left_out),
            by=stored["by"],
            groups={name: Summary.from_dict(group) for name, group in stored["groups"].items()},
        )
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UsageError(f"{path} is damaged: {error!r}. Compute the statistics again.") from error
