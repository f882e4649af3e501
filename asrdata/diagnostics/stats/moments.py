"""Means and variances that merge without losing precision."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.statistics import ESTIMATORS
from asrdata.reprs import ShortRepr

Vector = NDArray[np.float64]

STD_GUARD = 1e-5  # NeMo adds this to an utterance's standard deviation before dividing by it


@dataclass(frozen=True, repr=False)
class Moments(ShortRepr):
    """The mean and the spread of `count` vectors, in float64. `a + b` merges by Chan's method."""

    count: int
    mean: Vector
    squared_deviations: Vector  # summed

    @classmethod
    def of(cls, vectors: NDArray[np.floating]) -> "Moments":
        """Compute the moments of the rows of a (count, size) array."""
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

    def pool_bins(self) -> "Moments":
        """Give the moments of the same values, as if all were in one bin."""
        mean = self.mean.mean(keepdims=True)
        between = self.count * ((self.mean - mean) ** 2).sum()
        return Moments(
            self.count * len(self.mean), mean, self.squared_deviations.sum(keepdims=True) + between
        )


@dataclass(frozen=True, repr=False)
class Estimate(ShortRepr):
    mean: Vector
    std: Vector


@dataclass(frozen=True, repr=False)
class Summary(ShortRepr):
    """What both estimators need to know of any number of utterances. `a + b` merges."""

    utterances: int
    frames: Moments
    # The sums of the utterances' means and standard deviations. Each has one value for each bin,
    # and a last one for all bins together.
    means: Vector
    stds: Vector

    @classmethod
    def of_utterance(cls, frames: Moments) -> "Summary":
        parts = frames, frames.pool_bins()
        stds = np.concatenate([part.std(ddof=1) for part in parts]) + STD_GUARD
        return cls(1, frames, np.concatenate([part.mean for part in parts]), stds)

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Summary":
        utterances, frames, pooled = stored["utterances"], stored["frames"], stored["pooled"]
        by_bin, overall = stored["utterance"], stored["all_features"]["utterance"]
        return cls(
            utterances=utterances,
            frames=Moments(frames, np.array(pooled["mean"]), frames * np.square(pooled["std"])),
            means=utterances * np.append(by_bin["mean"], overall["mean"]),
            stds=utterances * np.append(by_bin["std"], overall["std"]),
        )

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.utterances + other.utterances,
            self.frames + other.frames,
            self.means + other.means,
            self.stds + other.stds,
        )

    def estimate(self, estimator: str, all_features: bool = False) -> Estimate:
        if estimator == "pooled":
            frames = self.frames.pool_bins() if all_features else self.frames
            return Estimate(frames.mean, frames.std())
        part = slice(-1, None) if all_features else slice(-1)
        return Estimate(self.means[part] / self.utterances, self.stds[part] / self.utterances)

    def to_dict(self) -> dict[str, Any]:
        overall = {name: self.estimate(name, all_features=True) for name in ESTIMATORS}
        return {
            "utterances": self.utterances,
            "frames": self.frames.count,
            **{name: vars(self.estimate(name)) for name in ESTIMATORS},
            "all_features": {
                name: {"mean": estimate.mean.item(), "std": estimate.std.item()}
                for name, estimate in overall.items()
            },
        }


def estimate_standard_error(folds: Sequence[Summary], estimator: str, share: float) -> Estimate:
    """Estimate how far the statistics of a sample lie from those of the whole corpus.

    This is the jackknife over random folds of a sample that is `share` of the corpus.
    """
    estimates = []
    for left_out in range(len(folds)):
        others = [*folds[:left_out], *folds[left_out + 1 :]]
        estimate = reduce(Summary.__add__, others).estimate(estimator)
        estimates.append([estimate.mean, estimate.std])
    of_mean, of_std = np.std(estimates, axis=0) * np.sqrt((len(folds) - 1) * (1 - share))
    return Estimate(of_mean, of_std)
