"""A Lhotse sampler that cannot exceed its budget."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lhotse import CutSet
from lhotse.dataset.sampling.base import CutSampler, attach_dataloading_info

from asrdata.config.fields import build
from asrdata.config.reading import ReadOptions
from asrdata.data.ledger import Ledger
from asrdata.errors import AsrDataWarning, Notice, UsageError
from asrdata.runtime.storage import PathLike
from asrdata.sampling.epoch import RowNumbers
from asrdata.sampling.settings import SamplerConfig
from asrdata.training.cut_stores import open_store
from asrdata.training.lightning import find_training_pass
from asrdata.training.positions import Position
from asrdata.training.ranks import RankFinder, SplitByRank


class PlannedSampler(CutSampler, SplitByRank):  # type: ignore[misc]
    """Batches from a CutSet or any source, planned a whole epoch at a time.

    No batch exceeds the budget. Each row appears once in an epoch, after a global shuffle. Every
    rank has `len(sampler)` steps in every epoch, with batches of similar cost at each step.

    `batch_duration`, `batch_size`, `budget` and `memory_profile` all hold if several are given.
    With `weights`, `cuts` is a list of sources to mix. Sources that cannot seek are copied once
    into `cache_dir`, or a temporary folder. Other keywords are the reading options.
    """

    _just_restored_state: bool  # Lhotse's flag: the next pass goes on, and does not start again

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
        rank_finder = RankFinder(rank, world_size, lets_trainer_split=True)
        ranks = rank_finder.find_ranks()
        super().__init__(shuffle=shuffle, world_size=ranks.world_size, rank=ranks.rank, seed=seed)
        if "max_cuts" in reading:
            raise UsageError("PlannedSampler has no max_cuts. Its name for that is batch_size.")
        config = SamplerConfig(
            kind="planned",
            batch_duration=batch_duration,
            batch_size=batch_size,
            quadratic_duration=quadratic_duration,
            budget=budget,
            memory_profile=None if memory_profile is None else os.path.abspath(memory_profile),
            num_buckets=num_buckets,
            token_buckets=token_buckets,
            shuffle=shuffle,
            seed=seed,
        )
        options = build(ReadOptions, reading, "option")
        ledger = Ledger(skip_bad=options.skip_bad)
        self._store = open_store(cuts, weights, options, ledger, cache_dir, trust_manifest)
        self._position = Position(self._store.table, config, rank_finder)
        notes = list(self._position.list_warnings())
        if options.max_duration and not (batch_duration or batch_size or budget or memory_profile):
            notes.append(
                Notice(
                    "max_duration_is_a_filter",
                    f"max_duration={options.max_duration:g} only leaves out longer rows, and "
                    f"batches hold up to {config.batch_duration:g} s. What Lhotse calls "
                    "max_duration, the seconds in a batch, is batch_duration here.",
                )
            )
        for note in notes:
            warnings.warn(note, AsrDataWarning, stacklevel=2)

    def __len__(self) -> int:
        self._update_ranks()
        return self._position.steps

    def __iter__(self) -> "PlannedSampler":
        self._update_ranks()
        position = self._position
        training = find_training_pass()
        place = position.find_trainer_place(training, has_loaded_state=self._just_restored_state)
        position.follow_trainer(place)
        if place:
            super().set_epoch(position.epoch)
            self._just_restored_state = True
        elif training and training.precedes_set_epoch:
            # Workers take their first batches now, before the trainer says which epoch it is.
            self.set_epoch(training.trainer.current_epoch)
        if not self._just_restored_state:
            position.step = 0
            self.diagnostics.reset_current_epoch()
        return self

    def __next__(self) -> CutSet:
        self._just_restored_state = False
        if self._position.step >= self._position.stop:
            raise StopIteration
        rows = self._position.share.batches.batch(self._position.step)
        batch = CutSet.from_cuts(_with_unique_ids(self._store.cuts(rows)))
        self._position.step += 1
        self._log_diagnostics(batch)
        for transform in self._transforms:
            batch = transform(batch)
        attach_dataloading_info(batch, rank=self.rank, world_size=self.world_size)
        return batch

    def set_epoch(self, epoch: int) -> None:
        self._position.set_epoch(epoch)
        super().set_epoch(self._position.epoch)

    def state_dict(self, steps_done: int | None = None) -> dict[str, Any]:
        """Plain values, the same on every rank.

        A `DataLoader` with workers takes batches ahead of your loop, so with one, pass the number
        of this epoch's steps that you have finished.
        """
        return self._position.save_state(steps_done)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """The next iteration goes on with the very next batch. Nothing is replayed."""
        self._update_ranks()
        self._position.load_state(state_dict)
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
        return len(self._position.share.batches.rows)

    @property
    def remaining_cuts(self) -> int:
        return len(self._remaining_rows())

    @property
    def remaining_duration(self) -> float:
        return float(self._position.schedule.pool.seconds[self._remaining_rows()].sum())

    def _remaining_rows(self) -> RowNumbers:
        batches = self._position.share.batches
        return batches.rows[batches.bounds[self._position.step] :]

    def _update_ranks(self) -> None:
        self._position.update_ranks()
        self.rank = self._position.ranks.rank
        self.world_size = self.num_replicas = self._position.ranks.world_size


def _with_unique_ids(cuts: list[Any]) -> list[Any]:
    """A weighted mix may draw a row twice for one batch."""
    seen: Counter[str] = Counter()
    unique = []
    for cut in cuts:
        unique.append(cut.with_id(f"{cut.id}_dup{seen[cut.id] - 1}") if cut.id in seen else cut)
        seen[cut.id] += 1
    return unique
