"""The mean and the spread of each bin of (frames, bins) features, and normalizing by them."""

import numpy as np
from numpy.typing import NDArray

from asrdata.frontend.backends.simd.vectors import Floats
from asrdata.runtime.jit import compiled

Doubles = NDArray[np.float64]


def compute_moments(features: Floats) -> tuple[Doubles, Doubles]:
    """Compute each bin's mean and the sum of its squared deviations, in float64."""
    sums, squares = np.zeros((2, features.shape[1]))
    _sum_deviations(features, sums, squares)
    shifts = sums / len(features)
    return features[0] + shifts, np.maximum(squares - sums * shifts, 0)


def standardize(features: Floats, mean: Doubles, std: Doubles) -> None:
    """Subtract each bin's mean and divide by its standard deviation, in place."""
    _standardize(features, mean, 1 / std)


@compiled
def _sum_deviations(features: Floats, sums: Doubles, squares: Doubles) -> None:
    """Add up the distances from the first frame, so that a constant bin has exactly no spread."""
    for frame in range(len(features)):
        for column in range(features.shape[1]):
            deviation = np.float64(features[frame, column]) - np.float64(features[0, column])
            sums[column] += deviation
            squares[column] += deviation * deviation


@compiled
def _standardize(features: Floats, mean: Doubles, factors: Doubles) -> None:
    for frame in range(len(features)):
        for column in range(features.shape[1]):
            features[frame, column] = (features[frame, column] - mean[column]) * factors[column]
