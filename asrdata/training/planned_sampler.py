"""A Lhotse sampler that cannot exceed its budget."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from lhotse import CutSet
from lhotse.dataset.sampling.base import CutSampler, attach_dataloading_info

from asrdata.batching.epoch import Epoch
from asrdata.config.fields import build
from asrdata.config.reading import ReadOptions
from asrdata.config.sampler import SamplerConfig
from asrdata.errors import AsrDataWarning, UsageError
from asrdata.files import PathLike
from asrdata.manifests.problems import Ledger
from asrdata.training.cut_stores import open_store
from asrdata.training.planning import make_plan, repeat_warnings
from asrdata.training.positions import Position, check_rank


class PlannedSampler(CutSampler):  # type: ignore[misc]
    """Batches from a CutSet or any source, planned a whole epoch at a time.

    No batch exceeds the budget. Each row appears once in an epoch, after a global shuffle. Every
    rank has `len(sampler)` steps in every epoch, with batches of similar cost at each step.

    `batch_duration`, `batch_size`, `budget` and `memory_profile` all hold if several are given.
    With `weights`, `cuts` is a list of sources to mix. Sources that cannot seek are copied once
    into `cache_dir`, or a temporary folder. Other keywords are the reading options.
    """

    def __init__(
        self,
        cuts: Any,
        *,
        batch_duration: float | None = None,
        batch_size: int | None = None,
        quadratic_duration: float | None = None,
        budget: str | None = None,
        memory_profile: PathLike | None = None,
        num_buckets: int = 30,
        token_buckets: int = 1,
        shuffle: bool = True,
        seed: int = 0,
        world_size: int | None = None,
        rank: int | None = None,
        weights: Sequence[float] | None = None,
        cache_dir: PathLike | None = None,
        trust_manifest: bool = False,
        **reading: Any,
    ) -> None:
        if rank is not None and world_size is not None:
            check_rank(rank, world_size)
        super().__init__(shuffle=shuffle, world_size=world_size, rank=rank, seed=seed)
        config = SamplerConfig(
            kind="planned",
            batch_duration=batch_duration,
            batch_size=batch_size,
            quadratic_duration=quadratic_duration,
            budget=budget,
            memory_profile=None if memory_profile is None else os.fspath(memory_profile),
            num_buckets=num_buckets,
            token_buckets=token_buckets,
            shuffle=shuffle,
            seed=seed,
            world_size=self.world_size,
        )
        options = build(ReadOptions, reading, "option")
        ledger = Ledger(skip_bad=options.skip_bad)
        self._store = open_store(cuts, weights, options, ledger, cache_dir, trust_manifest)
        self._plan, _ = make_plan(self._store.corpus, self._store.lengths, config, ledger)
        self._position = Position.at_start(self._plan, self._store.lengths)
        self._planned: tuple[int, Epoch] | None = None
        for warning in (*ledger.warnings(), *repeat_warnings(self._plan)):
            warnings.warn(warning, AsrDataWarning, stacklevel=2)

    def __len__(self) -> int:
        assert self._plan.packing is not None
        return self._plan.packing.steps

    def __iter__(self) -> "PlannedSampler":
        if not self._just_restored_state:
            self._position.step = 0
            self.diagnostics.reset_current_epoch()
        return self

    def __next__(self) -> CutSet:
        self._just_restored_state = False
        if self._position.step >= len(self):
            raise StopIteration
        rows = self._batches().batch(self._position.step)
        batch = CutSet.from_cuts(_with_unique_ids(self._store.cuts(rows)))
        self._position.step += 1
        self._log_diagnostics(batch)
        for transform in self._transforms:
            batch = transform(batch)
        attach_dataloading_info(batch, rank=self.rank, world_size=self.world_size)
        return batch

    def set_epoch(self, epoch: int) -> None:
        super().set_epoch(epoch)
        self._position.set_epoch(epoch)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """Plain values, the same on every rank.

        A `DataLoader` with workers takes batches ahead of your loop, so with one, pass the number
        of this epoch's steps that you have finished.
        """
        return self._position.state(steps_done, len(self))

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next iteration goes on with the very next batch. Nothing is replayed."""
        self._position.load(state_dict)
        super().set_epoch(self._position.epoch)
        self._just_restored_state = True

    def filter(self, predicate: Callable[[Any], bool]) -> "PlannedSampler":
        raise UsageError(
            "An epoch is planned before its cuts are built, so filter them first: "
            "PlannedSampler(cuts.filter(...))."
        )

    @property
    def num_cuts(self) -> int:
        """In this rank's share of the epoch, as are the two properties below."""
        return len(self._batches().rows)

    @property
    def remaining_cuts(self) -> int:
        return len(self._remaining_rows())

    @property
    def remaining_duration(self) -> float:
        return float(self._plan.pool.seconds[self._remaining_rows()].sum())

    def _remaining_rows(self) -> Any:
        batches = self._batches()
        return batches.rows[batches.bounds[self._position.step] :]

    def _batches(self) -> Epoch:
        if self._planned is None or self._planned[0] != self._position.epoch:
            epoch = self._plan.epoch(self._position.epoch)
            own = epoch.select(np.flatnonzero(epoch.ranks == self.rank))
            self._planned = self._position.epoch, own
        return self._planned[1]


def _with_unique_ids(cuts: list[Any]) -> list[Any]:
    """A weighted mix may draw a row twice for one batch."""
    seen: Counter[str] = Counter()
    unique = []
    for cut in cuts:
        unique.append(cut.with_id(f"{cut.id}_dup{seen[cut.id] - 1}") if cut.id in seen else cut)
        seen[cut.id] += 1
    return unique
