"""Means and variances that merge without losing precision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.statistics import ESTIMATORS

Vector = NDArray[np.float64]

STD_GUARD = 1e-5  # NeMo adds this to an utterance's standard deviation before dividing by it


@dataclass(frozen=True)
class Moments:
    """Of `count` vectors, in float64. `a + b` is Chan's merge, of which Welford's is a case."""

    count: int
    mean: Vector
    squared_deviations: Vector  # summed

    @classmethod
    def of(cls, vectors: NDArray[np.floating]) -> "Moments":
        """From a (count, size) array."""
        deviations = vectors.astype(np.float64)
        mean = deviations.mean(axis=0)
        deviations -= mean
        return cls(len(vectors), mean, np.einsum("ij,ij->j", deviations, deviations))

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.mean - self.mean
        between = shift**2 * (self.count * other.count / count)
        return Moments(
            count,
            self.mean + shift * (other.count / count),
            self.squared_deviations + other.squared_deviations + between,
        )

    def std(self, ddof: int = 0) -> Vector:
        return np.sqrt(self.squared_deviations / (self.count - ddof))

    def of_all_bins(self) -> "Moments":
        """The same values, taken as one bin."""
        mean = self.mean.mean(keepdims=True)
        between = self.count * ((self.mean - mean) ** 2).sum()
        return Moments(
            self.count * len(self.mean), mean, self.squared_deviations.sum(keepdims=True) + between
        )


@dataclass(frozen=True)
class Estimate:
    mean: Vector
    std: Vector


@dataclass(frozen=True)
class Summary:
    """Both estimators for any number of utterances. `a + b` merges."""

    utterances: int
    frames: Moments
    # Each utterance's own, summed: one value for each bin, and a last for all bins together.
    means: Vector
    stds: Vector

    @classmethod
    def of_utterance(cls, frames: Moments) -> "Summary":
        parts = frames, frames.of_all_bins()
        stds = np.concatenate([part.std(ddof=1) for part in parts]) + STD_GUARD
        return cls(1, frames, np.concatenate([part.mean for part in parts]), stds)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Summary":
        count, frames, overall = (
            stored["utterances"],
            stored["frames"],
            stored["all_features"]["utterance"],
        )
        pooled = Moments(
            frames, np.array(stored["pooled"]["mean"]), frames * np.square(stored["pooled"]["std"])
        )
        sums = (
            count * np.append(stored["utterance"][key], overall[key]) for key in ("mean", "std")
        )
        return cls(count, pooled, *sums)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.utterances + other.utterances,
            self.frames + other.frames,
            self.means + other.means,
            self.stds + other.stds,
        )

    def estimate(self, estimator: str, all_features: bool = False) -> Estimate:
        if estimator == "pooled":
            frames = self.frames.of_all_bins() if all_features else self.frames
            return Estimate(frames.mean, frames.std())
        part = slice(-1, None) if all_features else slice(-1)
        return Estimate(self.means[part] / self.utterances, self.stds[part] / self.utterances)

    def to_dict(self) -> dict[str, Any]:
        overall = {name: vars(self.estimate(name, all_features=True)) for name in ESTIMATORS}
        return {
            "utterances": self.utterances,
            "frames": self.frames.count,
            **{name: vars(self.estimate(name)) for name in ESTIMATORS},
            "all_features": {
                name: {k: v.item() for k, v in own.items()} for name, own in overall.items()
            },
        }


def standard_error(folds: Sequence[Summary], estimator: str, share: float) -> Estimate:
    """By the jackknife over random folds of a sample that is `share` of the corpus."""
    rests = [reduce(Summary.__add__, [*folds[:n], *folds[n + 1 :]]) for n in range(len(folds))]
    estimates = np.array([list(vars(rest.estimate(estimator)).values()) for rest in rests])
    return Estimate(*estimates.std(axis=0) * np.sqrt((len(folds) - 1) * (1 - share)))
