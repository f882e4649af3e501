"""How large a tuned batch may be: as the caller says, or as large as the run's batches are now."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asrdata.config.budget import Budget, Shape
from asrdata.diagnostics.batches.run import Run
from asrdata.errors import Notice
from asrdata.sampling.settings import SamplerConfig


@dataclass(frozen=True)
class ProvenSizes:
    """The batches that are no larger than one which the run's own `bucket_batch_size` gives.

    Such sizes have been fitted to a model whose costs we do not know. So a batch has to be within
    one of them by every measure: B·T, B·T², B·U and B·T·U.
    """

    shapes: tuple[Shape, ...]

    def max_size(self, seconds: Any, tokens: Any) -> NDArray[np.int64]:
        """Count the most rows in a batch that is padded to these lengths, and at least 1."""
        sizes = np.ones(len(seconds))
        for own_seconds, own_tokens, own_size in self.shapes:
            longer = seconds / own_seconds
            wordier = tokens / own_tokens
            growth = np.maximum.reduce([longer, longer**2, wordier, longer * wordier])
            sizes = np.maximum(sizes, own_size / growth + 1e-9)
        # No measure covers what a row costs whatever its length.
        return np.minimum(sizes, max(size for _, _, size in self.shapes)).astype(np.int64)


SizeLimit = Budget | ProvenSizes


def choose_size_limit(
    own: Run, base: Run, limits: Mapping[str, Any]
) -> tuple[SizeLimit, list[Notice]]:
    """Choose the limit on a tuned batch of `base`: the caller's `limits`, or else `own`'s."""
    min_speed = base.config.min_speed
    if limits.keys() & {"budget", "memory_profile"}:
        given = {name: value for name, value in limits.items() if name != "bucket_batch_sizes"}
        config = SamplerConfig(kind="planned", min_speed=min_speed, **given)
        return base.supply.make_budget(config), []
    run = base if limits else own
    config = run.config
    if config.bucket_batch_sizes:
        # A row that is slowed after sampling is longer than the edge of its bucket.
        shapes = config.to_budget().shapes
        return ProvenSizes(tuple((t / (min_speed or 1.0), u, size) for t, u, size in shapes)), []
    if config.takes_budget or config.batch_duration:
        return base.supply.make_budget(config), []
    pieces = run.schedule.pieces(0)
    largest = math.ceil(max(run.schedule.measure(p, 0).padded_seconds.max() for p in pieces))
    note = Notice(
        "budget_assumed",
        f"No budget is given, so this keeps the largest B·T of epoch 0: {largest} s. "
        "Set --batch-duration or --budget for another.",
    )
    config = SamplerConfig(batch_duration=largest, min_speed=min_speed)
    return base.supply.make_budget(config), [note]
