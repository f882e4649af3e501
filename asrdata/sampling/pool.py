"""The columns that samplers draw from."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Seconds = NDArray[np.float64]
Counts = NDArray[np.int32]
Mask = NDArray[np.bool_]

SPEEDS = (1.0, 0.9, 1.1)  # in the order in which NeMo's perturb_speed mixes them


@dataclass(frozen=True)
class Pool:
    """One entry for each row. With `perturbed`, the rows follow again for each further speed."""

    seconds: Seconds
    tokens: Counts
    supervised_seconds: Seconds
    supervisions: Counts

    def __len__(self) -> int:
        return len(self.seconds)

    def perturbed(self, sample_rate: int) -> "Pool":
        def at_each_speed(seconds: Seconds) -> Seconds:
            samples = np.floor(seconds * sample_rate + 0.5)
            changed = [np.floor(samples / speed + 0.5) / sample_rate for speed in SPEEDS[1:]]
            return np.concatenate([seconds, *changed])

        return Pool(
            at_each_speed(self.seconds),
            np.tile(self.tokens, len(SPEEDS)),
            at_each_speed(self.supervised_seconds),
            np.tile(self.supervisions, len(SPEEDS)),
        )
