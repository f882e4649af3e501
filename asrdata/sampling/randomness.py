"""How random an order is. Less padding costs randomness, so we report both."""

from collections.abc import Sequence

import numpy as np

from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import Epoch, Integers, RowNumbers
from asrdata.sampling.pool import Counts, Pool, Seconds

_SAMPLE_ROWS = 200_000


def measure_mates(epoch: Sequence[Epoch], following: Sequence[Epoch], rows: int) -> float | None:
    """Measure the share of pairs in a batch that meet again in the next epoch, if there are pairs.

    Both epochs are given as pieces, and `rows` is the size of the pool.
    """
    pairs = sum(int((piece.sizes * (piece.sizes - 1) // 2).sum()) for piece in epoch)
    if not pairs:
        return None
    next_batch = np.full(rows, -1, np.int32)
    batches = 0
    for piece in following:
        numbers = np.arange(batches, batches + len(piece), dtype=np.int32)
        next_batch[piece.rows] = np.repeat(numbers, piece.sizes)
        batches += len(piece)
    again = sum(_count_pairs(next_batch[piece.rows], piece.bounds, batches) for piece in epoch)
    return again / pairs


def measure_order_correlation(epoch: Sequence[Epoch], pool: Pool) -> float:
    """Correlate a row's place in the manifest with its place in the epoch: 0 if well shuffled."""
    stride = -(-sum(len(piece.rows) for piece in epoch) // _SAMPLE_ROWS)
    parts: list[RowNumbers] = []
    passed = 0
    for piece in epoch:
        parts.append(piece.rows[-passed % stride :: stride])
        passed += len(piece.rows)
    return correlate_with_order(pool.table_rows_of(np.concatenate(parts)).astype(np.float64))


def correlate_with_order(values: Seconds) -> float:
    """Give Spearman's correlation between the values and their order, or 0 if it is undefined."""
    distinct, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) < 2:
        return 0.0
    ranks = (np.cumsum(counts) - counts / 2)[which]
    return float(np.corrcoef(ranks, np.arange(len(values)))[0, 1])


@compiled
def _count_pairs(labels: Counts, bounds: Integers, label_count: int) -> int:
    """Count the pairs within a batch that have the same label. A negative label is none."""
    met = np.zeros(label_count, np.int32)
    pairs = 0
    for batch in range(len(bounds) - 1):
        own = labels[bounds[batch] : bounds[batch + 1]]
        for label in own:
            if label >= 0:
                pairs += met[label]
                met[label] += 1
        for label in own:
            if label >= 0:
                met[label] = 0
    return pairs
