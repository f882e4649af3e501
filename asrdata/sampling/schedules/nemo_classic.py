"""NeMo's classic loader on plain files: a `DataLoader`, into which Lightning puts a sampler."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asrdata.config.nemo.loader_settings import NemoLoader
from asrdata.errors import Notice
from asrdata.limits import check_limit
from asrdata.sampling.epoch import (
    PIECE_ROWS,
    Epoch,
    RowNumbers,
    cut_into_pieces,
    interleave_pieces,
    interleave_ranks,
)
from asrdata.sampling.schedule import Schedule
from asrdata.sampling.schedules.fixed import FixedSchedule, cut_by_size, draw_torch_permutation
from asrdata.sampling.schedules.nemo import NemoSchedule
from asrdata.sampling.twister import make_torch_twister

# Up to this many ranks, each one's noise is drawn. Beyond that, a few orders serve all ranks.
_MOST_OWN_ORDERS = 16


class ClassicSchedule(NemoSchedule):
    """What holds for the classic loader on any data."""

    def list_row_quirks(self) -> list[str]:
        unreadable = self.list_unreadable(readable_traits=("blank lines",))
        return [*sorted(self.supply.table.classic_quirks), *unreadable]


class PlainClassicSchedule(ClassicSchedule):
    def __init__(self, sampler: Schedule, loader: NemoLoader) -> None:
        config = sampler.config
        has_ranks = config.world_size > 1
        # The sampler that Lightning puts in shuffles, whatever the loader says.
        is_replaced = loader.use_distributed_sampler and (has_ranks or loader.has_ddp_strategy)
        self._is_shuffled_by_trainer = is_replaced and not config.shuffle
        self._is_unsharded = has_ranks and not loader.use_distributed_sampler
        if self._is_shuffled_by_trainer:
            sampler = FixedSchedule(sampler.supply, replace(config, shuffle=True))
        if self._is_unsharded:
            check_limit("samplers × rows", int(config.world_size) * len(sampler.pool))
        super().__init__(sampler, loader)
        self.config = config

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        if not self._is_unsharded:
            return super().draw_pieces(number)
        config = self.config
        alone = FixedSchedule(self.supply, replace(config, world_size=1))
        # Each rank shuffles by itself, as if it were in an epoch of its own.
        ranks = range(number * config.world_size, (number + 1) * config.world_size)
        steps_at_once = max(1, PIECE_ROWS // (config.world_size * (config.batch_size or 1)))
        return interleave_pieces(list(map(alone.draw_pieces, ranks)), steps_at_once)

    def find_doubt(self) -> str | None:
        if self.sampler.config.shuffle:
            return "NeMo's classic loader takes its seed from the trainer"
        return None

    def list_warnings(self) -> Iterator[Notice]:
        if self._is_shuffled_by_trainer:
            yield Notice(
                "shuffled_by_trainer",
                "shuffle: false does nothing under DDP, where Lightning replaces the loader's "
                "sampler with one that shuffles.",
            )
        if self._is_unsharded:
            yield Notice(
                "unsharded_ranks",
                "With trainer.use_distributed_sampler: false, every rank goes through all rows of "
                "the classic loader. Set it to true.",
            )
        yield from super().list_warnings()


class SemiSortedSchedule(ClassicSchedule):
    """NeMo's `SemiSortBatchSampler`: rows are sorted by their duration, plus some noise.

    The noise comes from NumPy's global generator, which NeMo's scripts do not seed. So each rank
    sorts in its own way before it takes its share.
    """

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        config = self.config
        world_size = config.world_size
        generator = np.random.default_rng([abs(config.seed), number])
        orders = [
            self._sort_with_noise(generator) for _ in range(min(world_size, _MOST_OWN_ORDERS))
        ]
        ranks = []
        for rank in range(world_size):
            # A rank that shares its order takes a share at random, as if the order were its own.
            first = rank if world_size <= _MOST_OWN_ORDERS else generator.integers(world_size)
            rows = orders[rank % len(orders)][first::world_size]
            ranks.append(cut_by_size(rows, config.batch_size or 1, drop_last=False))
        if config.shuffle:
            twister = make_torch_twister(self.loader.semi_sort_sampler_seed + number + 1)
            order = draw_torch_permutation(min(map(len, ranks)), twister).astype(np.int64)
            ranks = [batches.select(order) for batches in ranks]
        return cut_into_pieces(interleave_ranks(ranks))

    def find_doubt(self) -> str | None:
        return "semi-sorted batching draws its noise without a seed"

    def list_warnings(self) -> Iterator[Notice]:
        for warning in super().list_warnings():
            if warning.code != "sorted_manifest":  # The order of the manifest does not matter.
                yield warning

    def advise_on_missed_rows(self) -> str | None:
        if self.config.world_size > 1 and self.loader.randomization_factor:
            return (
                "With semi-sorted batching each rank sorts with noise of its own, unless your "
                "script calls seed_everything with one seed on all ranks."
            )
        return super().advise_on_missed_rows()

    def _sort_with_noise(self, generator: np.random.Generator) -> RowNumbers:
        """Give one rank's order of all rows, with random ones added to fill the last step."""
        config, size = self.config, self.config.batch_size or 1
        rows = np.flatnonzero(self.eligible).astype(np.int32)
        seconds = self.pool.seconds[rows]
        bound = np.ptp(seconds) * self.loader.randomization_factor / 2
        rows = rows[np.argsort(seconds + generator.uniform(-bound, bound, len(rows)))]
        if config.drop_last:
            rows = np.delete(rows, generator.choice(len(rows), len(rows) % size, replace=False))
        batches = -(-len(rows) // size)
        added_rows = -batches % config.world_size * size
        check_limit("the number of rows that a loader adds", added_rows)
        return np.concatenate([rows, generator.choice(rows, added_rows)]) if added_rows else rows
