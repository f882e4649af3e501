"""The ways in which a batch can be the worst."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.errors import UsageError
from asrdata.sampling.bins import find_sampler_cost
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.shapes import BatchShapes

Criterion = Callable[[BatchShapes], Any]

CRITERIA: Mapping[str, Criterion] = {
    # Lhotse's six, under its own names.
    "single_longest_cut": lambda b: b.longest_seconds,
    "single_longest_supervision": lambda b: b.longest_supervised_seconds,
    "largest_batch_cuts_duration": lambda b: b.total_seconds,
    "largest_batch_supervisions_duration": lambda b: b.total_supervised_seconds,
    "max_num_cuts": lambda b: b.size,
    "max_num_supervisions": lambda b: b.supervisions,
    # Memory follows the padded shapes.
    "padded_duration": lambda b: b.padded_seconds,
    "padded_attention": lambda b: b.size * b.longest_seconds**2,
    "padded_tokens": lambda b: b.padded_tokens,
    "padded_lattice": lambda b: b.padded_seconds * b.longest_tokens,
    "longest_transcript": lambda b: b.longest_tokens,
}


def evaluate(name: str, criterion: Criterion, shapes: BatchShapes) -> NDArray[Any]:
    values = np.asarray(criterion(shapes))
    if values.shape != shapes.size.shape or not np.isfinite(values).all():
        raise UsageError(f"The criterion {name!r} must give one finite number for each batch.")
    return values


def measure_budget_use(shapes: BatchShapes, config: SamplerConfig) -> NDArray[np.float64] | None:
    """Measure each padded batch as a share of `batch_duration`, as the sampler counts."""
    if config.batch_duration is None:
        return None
    use: NDArray[np.float64] = shapes.size * find_sampler_cost(shapes.longest_seconds, config)
    return use / config.batch_duration
