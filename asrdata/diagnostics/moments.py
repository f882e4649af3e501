"""Means and variances that merge without losing precision."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]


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
