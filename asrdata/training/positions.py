"""One rank's place in a training run, and how that is saved in a checkpoint."""

import hashlib
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from asrdata.config.fields import check_number
from asrdata.data.table import Table
from asrdata.errors import AsrDataWarning, Notice, UsageError
from asrdata.sampling.building import make_schedule
from asrdata.sampling.epoch import Epoch, Integers
from asrdata.sampling.schedule import Schedule
from asrdata.sampling.schedules.own_loader import Loading
from asrdata.sampling.settings import SamplerConfig
from asrdata.sampling.supply import select_rows
from asrdata.training.lightning import (
    Place,
    TrainingPass,
    find_trainer,
    has_finished_epoch,
    is_trainer_setting_epoch,
)
from asrdata.training.ranks import RankFinder

STATE_FORMAT_VERSION = 1
_SAVED_SETTINGS = (
    *("kind", "batch_duration", "batch_size", "quadratic_duration", "budget"),
    *("num_buckets", "token_buckets", "shuffle", "drop_last", "seed", "world_size"),
)
# The schedule's other warnings are advice for the diagnostics to give.
_TRAINING_WARNINGS = ("repeated_rows", "mixed_by_weight")


@dataclass(frozen=True)
class Share:
    """One rank's batches of one epoch, and the window of rows that is read with each."""

    epoch: int
    batches: Epoch
    windows: Integers


class Position:
    """Where a rank is in its run: an epoch, and a step in it.

    An epoch follows from the data, the settings and its number, so nothing else needs saving.
    """

    def __init__(
        self,
        table: Table,
        config: SamplerConfig,
        rank_finder: RankFinder,
        loading: Loading | None = None,
    ) -> None:
        self.loading = loading
        self._supply = select_rows(table, config)
        self._rank_finder = rank_finder
        self.ranks = rank_finder.find_ranks()
        config = replace(config, world_size=self.ranks.world_size)
        self._newest_schedule = make_schedule(self._supply, config, loading)
        self.schedule = self._newest_schedule
        self._identity: dict[str, Any] | None = None
        self._share: Share | None = None
        self.epoch = 0
        self.step = 0
        # How far our epoch is ahead of a trainer's, if a loaded state has said so.
        self.epoch_lead = 0
        self._trainer_stop: int | None = None  # where a resumed trainer ends its passes

    @property
    def share(self) -> Share:
        """This rank's part of the current epoch."""
        if self._share is None or self._share.epoch != self.epoch:
            epoch, windows = self.schedule.epoch_with_windows(self.epoch)
            own = np.flatnonzero(epoch.ranks == self.ranks.rank)
            self._share = Share(self.epoch, epoch.select(own), windows[own])
        return self._share

    @property
    def steps(self) -> int:
        """How many steps the current epoch has."""
        return len(self.share.batches)

    @property
    def stop(self) -> int:
        """The step before which the current pass ends."""
        return self.steps if self._trainer_stop is None else min(self._trainer_stop, self.steps)

    @property
    def follows_trainer(self) -> bool:
        """Whether a resumed trainer's counters decide the place."""
        return self._trainer_stop is not None

    def list_warnings(self) -> Iterator[Notice]:
        """Name the rows that are left out, and the exceptions to one of each row in an epoch."""
        yield from self._supply.warnings
        for warning in self.schedule.list_warnings():
            if getattr(warning, "code", None) in _TRAINING_WARNINGS:
                yield warning

    def remake_schedule(self, table: Table | None = None, **changes: Any) -> Schedule:
        """Make the current schedule again, with some settings changed or on a copy of its table."""
        config = replace(self.schedule.config, **changes)
        supply = self._supply if table is None else select_rows(table, config)
        schedule = make_schedule(supply, config, self.loading)
        is_newest = self.schedule is self._newest_schedule
        return schedule if is_newest else schedule.as_first_released()

    def update_ranks(self) -> None:
        """Plan again if the job has turned out to have other ranks than were known so far."""
        ranks = self._rank_finder.find_ranks()
        if ranks == self.ranks:
            return
        if ranks.world_size != self.ranks.world_size:
            known = set(self.list_warnings())
            config = replace(self.schedule.config, world_size=ranks.world_size)
            self._newest_schedule = make_schedule(self._supply, config, self.loading)
            self._use_schedule(self._newest_schedule)
            for warning in self.list_warnings():
                if warning not in known:
                    warnings.warn(warning, AsrDataWarning, stacklevel=3)
            self.step = 0
        self.ranks = ranks
        self._share = None

    def find_trainer_place(
        self, training: TrainingPass | None, *, has_loaded_state: bool
    ) -> Place | None:
        """Find where a trainer that has resumed goes on. Returns None if there is no such one."""
        saved_step = self.step if has_loaded_state else None
        place = training.find_resumed_place(self.steps, saved_step) if training else None
        if place and saved_step and saved_step == place.step < place.stop:
            # Only the order that the epoch began with gives each of its rows once.
            self.epoch_lead = self.epoch - place.epoch
        return place

    def follow_trainer(self, place: Place | None) -> None:
        """Go to the place of a trainer that has resumed. With None, go by `set_epoch` again."""
        self._trainer_stop = None
        if place is None:
            return
        self.epoch = max(0, place.epoch + self.epoch_lead)
        self.step = place.step
        self._trainer_stop = place.stop
        if self.step == 0 and self.schedule is not self._newest_schedule:
            self._use_schedule(self._newest_schedule)  # A trainer needs equally long epochs.

    def set_epoch(self, epoch: int) -> None:
        check_number("epoch", epoch, whole=True, minimum=0)
        trainer = find_trainer() if self.follows_trainer else None
        if trainer is not None:
            # After resuming, the trainer's epoch number may be off, and its counters decide. From
            # a hook of the user's, we take how far ahead of the trainer they want to be.
            if not is_trainer_setting_epoch():
                lead = epoch - trainer.current_epoch
                self.epoch = max(0, self.epoch + lead - self.epoch_lead)
                self.epoch_lead = lead
            return
        self._trainer_stop = None
        if epoch != self.epoch:
            self.epoch = int(epoch)
            self.step = 0

    def save_state(self, steps_done: int | None = None) -> dict[str, Any]:
        self.update_ranks()
        step = self.step if steps_done is None else steps_done
        if not 0 <= step <= self.steps:
            raise UsageError(
                f"steps_done counts within an epoch of {self.steps} steps, so not {step}."
            )
        if self._identity is None:
            self._identity = _describe_identity(self.schedule)
        return {
            "format_version": STATE_FORMAT_VERSION,
            "epoch": self.epoch,
            "step": int(step),
            "identity": dict(self._identity),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        if not {"format_version", "epoch", "step", "identity"} <= state.keys():
            raise UsageError("This state was not saved by asrdata. Start from a new epoch instead.")
        if state["format_version"] > STATE_FORMAT_VERSION:
            raise UsageError("This state was saved by a later asrdata. Upgrade to read it.")
        self.update_ranks()
        schedule = self._newest_schedule
        if state["identity"].get("grouping") != _digest(*schedule.describe_grouping()[1]):
            schedule = schedule.as_first_released()
        identity = _describe_identity(schedule)
        if state["identity"].get("data") != identity["data"]:
            ids = schedule.supply.table.encode_first_released_ids()
            identity["data"] = _digest_rows(schedule, ids)
        difference = _find_difference(state["identity"], identity)
        if difference:
            trainer = find_trainer()
            if trainer is not None and has_finished_epoch(trainer):
                return  # With `max_steps`, Lightning loads a state also where none is needed.
            raise UsageError(
                f"This state was saved with {difference}, so its position means nothing here. "
                "Start from a new epoch instead."
            )
        check_number("The state's epoch", state["epoch"], whole=True, minimum=0)
        check_number("The state's step", state["step"], whole=True, minimum=0)
        self._use_schedule(schedule)
        self.epoch = int(state["epoch"])
        self.step = int(state["step"])
        self._trainer_stop = None

    def _use_schedule(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self._identity = None
        self._share = None


def _describe_identity(schedule: Schedule) -> dict[str, Any]:
    """Give all that a saved position depends on: settings, and digests of the rows and groups."""
    data = _digest_rows(schedule, schedule.supply.table.encode_ids())
    settings = {name: _to_plain(getattr(schedule.config, name)) for name in _SAVED_SETTINGS}
    further_settings, grouping = schedule.describe_grouping()
    return {"data": data, **settings, **further_settings, "grouping": _digest(*grouping)}


def _digest_rows(schedule: Schedule, ids: Iterator[bytes]) -> str:
    return _digest(schedule.pool.seconds, schedule.pool.tokens, schedule.kept, *ids)


def _to_plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _digest(*buffers: Any) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:32]


def _find_difference(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    """Name the first thing in which a saved identity differs from ours."""
    digests = {"data": "other rows", "grouping": "other weights, bins or limits"}
    for name, value in saved.items():
        if value != ours.get(name):
            return digests.get(name, f"{name}={value!r}, not {ours.get(name)!r}")
    return None
