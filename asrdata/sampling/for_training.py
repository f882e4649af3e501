"""The epochs that `PlannedSampler` and `make_dataloader` give, for any number of ranks."""

import functools
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrdata.config.sampler import SamplerConfig
from asrdata.data.ledger import Ledger
from asrdata.data.sources import Corpus
from asrdata.data.table.columns import Lengths
from asrdata.errors import UsageError, counted
from asrdata.sampling.building import checked_budget, make_plan, repeat_warnings
from asrdata.sampling.epoch import Epoch, Integers
from asrdata.sampling.schedule import Plan
from asrdata.sampling.sequential import SequentialSchedule, ShardReading

_SAVED_SETTINGS = (
    *("kind", "batch_duration", "batch_size", "quadratic_duration", "budget"),
    *("num_buckets", "token_buckets", "shuffle", "drop_last", "seed", "world_size"),
)


@dataclass(frozen=True)
class TrainingSchedule:
    """Every epoch of a run. With `sequential`, tarred shards are read from front to back."""

    plan: Plan
    lengths: Lengths
    sequential: SequentialSchedule | None

    def plan_epoch(self, number: int) -> tuple[Epoch, Integers]:
        """Plan an epoch, and give for each batch the window of rows that is read with it."""
        if self.sequential:
            return self.sequential.plan_epoch(number)
        epoch = self.plan.epoch(number)
        return epoch, np.arange(len(epoch))

    @functools.cached_property
    def identity(self) -> dict[str, Any]:
        """What a saved position depends on: the settings, and digests of the rows and groups."""
        plan = self.plan
        pool = plan.pool
        data = _digest(pool.seconds, pool.tokens, plan.kept, *self.lengths.origins.ids())
        settings = {name: _to_plain(getattr(plan.config, name)) for name in _SAVED_SETTINGS}
        # Weights, bins and a memory profile show in how the rows are grouped.
        grouping: list[Any] = []
        for group in plan.packing.groups if plan.packing else ():
            grouping += [group.rows, f"{group.quota} {group.batches}".encode()]
        if self.sequential:
            settings["window_rows"] = self.sequential.reading.window_rows
            settings["workers"] = self.sequential.reading.workers
            if self.sequential.steps is not None:
                grouping.append(f"{self.sequential.steps} steps".encode())
        return {"data": data, **settings, "grouping": _digest(*grouping)}

    def as_first_released(self) -> "TrainingSchedule":
        """Give the schedule that version 0.1.0 had, so that its saved states go on as they did.

        It differs in two cases: tarred epochs varied in length, and a corpus with few rows for
        its ranks repeated some of them needlessly.
        """
        packing = self.plan.packing and self.plan.packing.as_first_released()
        sequential = self.sequential and replace(self.sequential, has_equal_epochs=False)
        return replace(self, plan=replace(self.plan, packing=packing), sequential=sequential)

    def list_warnings(self) -> Iterator[str]:
        """Name the exceptions to the rule that each row appears once in an epoch."""
        if self.sequential is None:
            yield from repeat_warnings(self.plan)
            return
        rows = self.plan_epoch(0)[0].rows
        if extra := len(rows) - len(np.unique(rows)):
            yield (
                f"Too few rows to give each rank a batch: an epoch repeats {counted(extra, 'row')}."
            )


@dataclass(frozen=True)
class Planner:
    """All that a schedule depends on, but for the number of ranks, which may be known later."""

    corpus: Corpus
    lengths: Lengths
    config: SamplerConfig
    shard_reading: ShardReading | None = None

    def make_schedule(self, world_size: int, ledger: Ledger) -> TrainingSchedule:
        """Plan for so many ranks. The rows that filters leave out go to `ledger`."""
        config = replace(self.config, world_size=world_size)
        plan, _ = make_plan(self.corpus, self.lengths, config, ledger)
        sequential = None
        if self.shard_reading:
            sequential = SequentialSchedule(
                pool=replace(plan.pool, seconds=plan.pool.seconds / (config.min_speed or 1.0)),
                kept=plan.kept,
                shards=self.lengths.shards,
                budget=checked_budget(plan, config, self.lengths, self.corpus.options),
                config=config,
                reading=self.shard_reading,
            )
        schedule = TrainingSchedule(plan, self.lengths, sequential)
        if config.drop_last and not len(schedule.plan_epoch(0)[0]):
            raise UsageError("drop_last leaves no batch. Use a smaller batch_size or fewer ranks.")
        return schedule


def _to_plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
