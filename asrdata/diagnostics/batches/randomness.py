"""How random an order is. Less padding costs randomness, so we report both."""

import numpy as np

from asrdata.sampling.advice import rank_correlation
from asrdata.sampling.epoch import Epoch, Integers

_SAMPLE_ROWS = 200_000
_BATCHES_AT_ONCE = 1000  # bounds the memory


def mates(epoch: Epoch, following: Epoch, rows: int) -> float | None:
    """The share of pairs in a batch that meet again in the next epoch, if there are pairs."""
    pairs = _pairs(epoch.sizes)
    if not pairs:
        return None
    next_batch = np.full(rows, -1, np.int32)
    next_batch[following.rows] = np.repeat(
        np.arange(len(following), dtype=np.int32), following.sizes
    )
    again = 0
    for start in range(0, len(epoch), _BATCHES_AT_ONCE):
        bounds = epoch.bounds[start : start + _BATCHES_AT_ONCE + 1]
        later = next_batch[epoch.rows[bounds[0] : bounds[-1]]]
        both = np.repeat(np.arange(len(bounds) - 1) * len(following), np.diff(bounds)) + later
        again += _pairs(np.unique(both[later >= 0], return_counts=True)[1])
    return again / pairs


def order_correlation(epoch: Epoch, manifest_rows: int) -> float:
    """Between a row's place in the manifest and its place in the epoch: 0 when well shuffled."""
    sample = epoch.rows[:: -(-len(epoch.rows) // _SAMPLE_ROWS)] % manifest_rows
    return rank_correlation(sample.astype(np.float64))


def _pairs(sizes: Integers) -> int:
    return int((sizes * (sizes - 1) // 2).sum())
