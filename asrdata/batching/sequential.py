"""An epoch of tarred data that reads its shards from front to back.

The shuffled shards are laid end to end and cut into windows, and batches are made within a window.
Each worker of each rank gets an unbroken run of those batches. Since runs end between batches and
not between shards, any number of shards serves any number of ranks.
"""

from collections.abc import Iterator

import numpy as np

from asrdata.batching.epoch import Epoch, Integers, Rows, bounds_of, in_turn
from asrdata.batching.planned import epoch_generator
from asrdata.batching.pool import Counts, Mask, Pool
from asrdata.config.budget import Budget
from asrdata.config.sampler import SamplerConfig


def sequential_epoch(
    pool: Pool,
    kept: Mask,
    shards: Counts,
    budget: Budget,
    config: SamplerConfig,
    number: int,
    *,
    window_rows: int,
    workers: int,
) -> tuple[Epoch, Integers]:
    """The epoch, and each batch's window. Worker `step % workers` is meant to load a step."""
    generator = epoch_generator(config.seed, number)
    rows = np.flatnonzero(kept).astype(np.int32)
    places = generator.permutation(shards.max() + 1)[shards] if config.shuffle else shards
    rows = rows[np.argsort(places[rows], kind="stable")]
    size = config.batch_size if config.kind == "fixed" else None
    window_rows = -(-window_rows // size) * size if size else window_rows
    batches: list[tuple[int, Rows]] = []
    for window, start in enumerate(range(0, len(rows), window_rows)):
        own = rows[start : start + window_rows]
        own = generator.permutation(own) if config.shuffle else own
        if size:
            parts = np.split(own, range(size, len(own), size))
        else:
            parts = list(_packed(own[np.argsort(pool.seconds[own], kind="stable")], pool, budget))
            if config.shuffle:
                parts = [parts[index] for index in generator.permutation(len(parts))]
        batches += [(window, part) for part in parts]
    if size and config.drop_last:
        batches = batches[: len(rows) // size // config.world_size * config.world_size]
    _even_out(batches, config.world_size)
    batches = [batches[index] for index in _runs(len(batches), config.world_size, workers)]
    in_order = np.concatenate([rows[:0], *(part for _, part in batches)])
    epoch = in_turn(in_order, bounds_of([len(part) for _, part in batches]), config.world_size)
    return epoch, np.array([window for window, _ in batches], np.int64)


def _packed(rows: Rows, pool: Pool, budget: Budget) -> Iterator[Rows]:
    while len(rows):
        ahead = rows[: int(budget.max_size(pool.seconds[rows[0]], pool.tokens[rows[0]]))]
        longest = (np.maximum.accumulate(column[ahead]) for column in (pool.seconds, pool.tokens))
        fits = budget.max_size(*longest) >= np.arange(1, len(ahead) + 1)
        size = int(np.logical_and.accumulate(fits).sum())
        yield rows[:size]
        rows = rows[size:]


def _even_out(batches: list[tuple[int, Rows]], world_size: int) -> None:
    """Halve the largest batches until ranks have equally many. A single row has to be repeated."""
    for _ in range(-len(batches) % world_size):
        index = max(range(len(batches)), key=lambda at: (len(batches[at][1]), at))
        window, rows = batches[index]
        halves = np.array_split(rows, 2) if len(rows) > 1 else (rows, rows)
        batches[index : index + 1] = [(window, half) for half in halves]


def _runs(count: int, world_size: int, workers: int) -> list[int]:
    """For each step and rank in turn, its batch's place in reading order."""
    steps = count // world_size
    place_in_rank = np.argsort(np.argsort(np.arange(steps) % workers, kind="stable"))
    places = place_in_rank[:, None] + steps * np.arange(world_size)
    return [int(place) for place in places.ravel()]
