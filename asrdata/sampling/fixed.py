"""NeMo's classic loader: batches with a fixed number of rows."""

import numpy as np

from asrdata.config.sampler import NemoLoader, SamplerConfig
from asrdata.errors import UsageError
from asrdata.runtime.jit import compiled
from asrdata.sampling.epoch import Epoch, Rows, bounds_of, in_turn, side_by_side
from asrdata.sampling.pool import Counts
from asrdata.sampling.replay import streaming_shuffle
from asrdata.sampling.streams import by_shuffled_shard
from asrdata.sampling.twister import Twister, next_word, python_twister, torch_twister


def fixed_epoch(rows: Rows, config: SamplerConfig, epoch: int) -> Epoch:
    """A torch `DataLoader` over a `DistributedSampler`, which repeats rows to even out ranks."""
    if config.shuffle:
        rows = rows[_torch_permutation(len(rows), torch_twister(config.seed + epoch))]
    ranks = config.world_size
    rows = np.resize(rows, -(-len(rows) // ranks) * ranks)
    sizes = batch_sizes(config, 1)
    return side_by_side([_batched([rows[rank::ranks]], sizes, config) for rank in range(ranks)])


def tarred_epoch(
    buckets: list[Rows], shards: Counts, config: SamplerConfig, loader: NemoLoader, epoch: int
) -> Epoch:
    """A simulation of tarred sets, each a bucket that a rank reads to its end before the next."""
    sizes = batch_sizes(config, len(buckets))
    epochs = []
    for rank in range(config.world_size):
        generator = np.random.default_rng([abs(config.seed), epoch, rank])
        shares = [_share(rows, shards, rank, config, loader) for rows in buckets]
        if config.shuffle:
            shares = [_buffered(rows, shards, config, loader, generator) for rows in shares]
        order = _bucket_order(len(buckets), loader, epoch, generator)
        epochs.append(_batched([shares[b] for b in order], [sizes[b] for b in order], config))
    return side_by_side(epochs)


def batch_sizes(config: SamplerConfig, buckets: int) -> list[int]:
    """For each bucket. A single `bucketing_batch_size` is the last's; others get multiples."""
    adaptive = config.nemo.bucketing_batch_size if config.nemo and buckets > 1 else None
    if adaptive is None:
        return [config.batch_size or 1] * buckets
    if isinstance(adaptive, int):
        return [adaptive * (buckets - bucket) for bucket in range(buckets)]
    if len(adaptive) != buckets:
        raise UsageError(f"bucketing_batch_size has {len(adaptive)} values for {buckets} buckets.")
    return list(adaptive)


def _share(
    rows: Rows, shards: Counts, rank: int, config: SamplerConfig, loader: NemoLoader
) -> Rows:
    """Each rank gets an equal run of shards, and the shards left over are never read."""
    if loader.tarred_shard_strategy == "replicate":
        return rows
    numbers, shard_of_row = np.unique(shards[rows], return_inverse=True)
    if len(numbers) == 1:  # The manifest does not say which shard holds a row.
        return rows[rank :: config.world_size]
    per_rank = len(numbers) // config.world_size
    return rows[shard_of_row // per_rank == rank] if per_rank else rows[:0]


def _buffered(
    rows: Rows,
    shards: Counts,
    config: SamplerConfig,
    loader: NemoLoader,
    generator: np.random.Generator,
) -> Rows:
    """Shards in a random order, and their rows through a buffer of `shuffle_n`."""
    rows = by_shuffled_shard(rows, shards, generator)
    held = 4 * (config.batch_size or 1) if loader.shuffle_n is None else loader.shuffle_n
    twister = python_twister(int(generator.integers(2**32)))
    return rows[streaming_shuffle(len(rows), min(held, len(rows) + 1), twister)] if held else rows


def _bucket_order(
    count: int, loader: NemoLoader, epoch: int, generator: np.random.Generator
) -> list[int]:
    order = np.arange(count)
    if loader.bucketing_strategy == "fully_randomized":
        order = generator.permutation(count)
    elif loader.bucketing_strategy == "synced_randomized":
        shared = np.random.RandomState(0)
        for _ in range(epoch + 1):
            order = shared.permutation(count)
    return [int(bucket) for bucket in order]


def _batched(parts: list[Rows], sizes: list[int], config: SamplerConfig) -> Epoch:
    if config.nemo is None or config.nemo.bucketing_batch_size is None or len(parts) == 1:
        # The DataLoader does the batching, and runs on from one bucket into the next.
        parts, sizes, keep_rest = [np.concatenate(parts)], sizes[:1], not config.drop_last
    else:
        keep_rest = True
    counts: list[int] = []
    for rows, size in zip(parts, sizes, strict=True):
        whole, rest = divmod(len(rows), size)
        counts += [size] * whole + [rest] * (rest > 0 and keep_rest)
    return in_turn(np.concatenate(parts), bounds_of(counts))


@compiled
def _torch_permutation(count: int, twister: Twister) -> Rows:
    order = np.arange(count).astype(np.int32)
    for here in range(count - 1):
        there = here + next_word(twister) % (count - here)
        order[here], order[there] = order[there], order[here]
    return order
