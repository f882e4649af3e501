"""NeMo's Lhotse loader, which may run a sampler of its own in each rank or each worker."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asrdata.config.datasets import list_datasets
from asrdata.config.nemo.loader import NemoLoader
from asrdata.errors import Notice
from asrdata.limits import check_limit
from asrdata.sampling.epoch import PIECE_ROWS, BatchQueue, Epoch, interleave_pieces, merge_by_step
from asrdata.sampling.schedules.bucketing import BucketingSchedule
from asrdata.sampling.schedules.lhotse import LhotseSchedule
from asrdata.sampling.schedules.nemo import NemoSchedule

# Up to this many ranks, each one's sampler is run. Beyond that, a few samplers serve all ranks.
_MOST_OWN_SAMPLERS = 8
_SHARED_SAMPLERS = 4


class NemoLhotseSchedule(NemoSchedule):
    sampler: LhotseSchedule

    def __init__(self, sampler: LhotseSchedule, loader: NemoLoader) -> None:
        table = sampler.supply.table
        # NeMo samples some rows otherwise than they say, and we follow what they say.
        unmodelled = set(table.nemo_quirks)
        if any(dataset.has_loader_settings for dataset in list_datasets(table.corpus.data)):
            unmodelled.add("loader settings inside input_cfg")
        added = sorted(unmodelled.difference(loader.unmodelled))
        loader = replace(loader, unmodelled=(*loader.unmodelled, *added))
        super().__init__(sampler, loader)
        self.config = replace(self.config, nemo=loader)
        self._workers = max(int(loader.num_workers), 1)
        differs_by_worker = self.is_tarred and loader.num_workers > 0
        self._has_own_seeds = loader.shard_seed == "trng" or (
            loader.shard_seed == "randomized" and differs_by_worker
        )
        if self.is_tarred:
            samplers = int(self.config.world_size) * self._workers
            rows = len(self.pool) + (int(self.config.buffer_size) if self.is_endless else 0)
            check_limit("world_size × num_workers", samplers)
            check_limit("samplers × rows", samplers * rows)

    def draw_pieces(self, number: int) -> Iterator[Epoch]:
        if self.is_tarred:
            ranks = [self._draw_tarred_rank(number, rank) for rank in range(self.config.world_size)]
            return interleave_pieces(ranks, self._count_steps_at_once(len(ranks)))
        if self._has_own_seeds:
            return self._draw_with_own_seeds(number)
        return self.sampler.draw_pieces(number)

    def find_doubt(self) -> str | None:
        config, seed = self.config, self.loader.shard_seed
        if not isinstance(seed, int) and (config.shuffle or self.datasets.is_blend):
            return f"shard_seed is {seed}; an integer makes it repeatable"
        if isinstance(self.sampler, BucketingSchedule) and self.loader.concurrent_bucketing:
            return "a thread fills the buckets; concurrent_bucketing: false makes it repeatable"
        if config.shuffle and any(len(files) > 1 for files in self.supply.table.corpus.files):
            return "NeMo reads the files of a pattern in a random order"
        return None

    def list_warnings(self) -> Iterator[Notice]:
        ranks = self.config.world_size
        if quirks := sorted(self.supply.table.nemo_quirks):
            message = f"NeMo drops or shortens {' and '.join(quirks)}: see `asrdata check`."
            yield Notice("nemo_changes_rows", message)
        if self.is_tarred:
            if not self._has_own_seeds and ranks * self._workers > 1:
                yield Notice(
                    "identical_ranks",
                    f"With shard_seed: {self.loader.shard_seed} on tarred data, every rank and "
                    "worker gets the same batches (100% overlap). Set shard_seed: randomized, "
                    "with num_workers of at least 1.",
                )
        elif self._has_own_seeds and ranks > 1 and self.config.shuffle and not self.is_endless:
            yield Notice(
                "ranks_disagree",
                f"With shard_seed: trng (NeMo's default) each of the {ranks} ranks shuffles "
                "differently, so an epoch misses 20 to 35% of the rows and repeats others. "
                "Set shard_seed to an integer.",
            )
        yield from super().list_warnings()

    def advise_on_missed_rows(self) -> str | None:
        if self._has_own_seeds and self.config.world_size > 1:
            return "Set shard_seed to an integer."
        return super().advise_on_missed_rows()

    def _draw_tarred_rank(self, number: int, rank: int) -> Iterator[Epoch]:
        """On tarred data each worker samples all shards as if alone, and they take turns."""
        samplers = self.config.world_size * self._workers
        workers = []
        for worker in range(self._workers):
            seed = (
                self._make_seed(number, rank, worker) if self._has_own_seeds else self.config.seed
            )
            config = replace(self.config, seed=seed, world_size=1)
            workers.append(
                self.sampler.run_sampler(
                    config, number, samplers=samplers, shuffle_shards=config.shuffle
                )
            )
        return interleave_pieces(workers, self._count_steps_at_once(samplers))

    def _draw_with_own_seeds(self, number: int) -> Iterator[Epoch]:
        """Each rank samples for all ranks with its own seed, and keeps one batch of each step.

        Doing just that takes ranks × rows of time. So many ranks share a few samplers, and each
        keeps a batch that it picks at random. As with a sampler of its own, every row then
        reaches it with the same chance, whatever the other ranks get.
        """
        ranks = self.config.world_size
        has_own_sampler = ranks <= _MOST_OWN_SAMPLERS
        samplers = ranks if has_own_sampler else _SHARED_SAMPLERS
        queues = []
        for first_rank in range(samplers):
            config = replace(self.config, seed=self._make_seed(number, first_rank, 0))
            queues.append(BatchQueue(self.sampler.run_sampler(config, number, samplers=samplers)))
        picker = np.random.default_rng([abs(self.config.seed), number])
        steps_at_once = self._count_steps_at_once(samplers * ranks)
        while True:
            parts = []
            for first_rank, queue in enumerate(queues):
                batches = queue.take(steps_at_once * ranks)
                served = np.arange(first_rank, ranks, samplers)
                step_starts = np.arange(0, len(batches), ranks)[:, None]
                shape = len(step_starts), len(served)
                picks = served if has_own_sampler else picker.integers(ranks, size=shape)
                kept = batches.select((step_starts + picks).ravel())
                parts.append(replace(kept, ranks=np.tile(served, len(step_starts))))
            piece = merge_by_step(parts)
            if not len(piece):
                return
            yield piece

    def _count_steps_at_once(self, batches_per_step: int) -> int:
        steps = max(1, int(PIECE_ROWS / (batches_per_step * self.sampler.rows_per_batch)))
        return min(steps, self.steps or steps)

    def _make_seed(self, *place: int) -> int:
        return int(np.random.SeedSequence([abs(self.config.seed), *place]).generate_state(1)[0])
