"""One rank's place in a training run, and how that is saved in a checkpoint."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from asrdata.config.fields import check_number
from asrdata.data.ledger import Ledger
from asrdata.errors import AsrDataWarning, UsageError
from asrdata.sampling.epoch import Epoch, Integers
from asrdata.sampling.for_training import Planner, TrainingSchedule
from asrdata.training.lightning import Place, TrainingPass, find_trainer
from asrdata.training.ranks import RankFinder

STATE_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Share:
    """One rank's batches of one epoch, and the window of rows that is read with each."""

    epoch: int
    batches: Epoch
    windows: Integers


class Position:
    """An epoch follows from data, settings and its number, so a place is just two more numbers."""

    def __init__(self, planner: Planner, rank_finder: RankFinder, ledger: Ledger) -> None:
        self._planner = planner
        self._rank_finder = rank_finder
        self.ranks = rank_finder.find_ranks()
        self._newest_schedule = planner.make_schedule(self.ranks.world_size, ledger)
        self.schedule = self._newest_schedule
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
            epoch, windows = self.schedule.plan_epoch(self.epoch)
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

    def update_ranks(self) -> None:
        """Plan again if the job has turned out to have other ranks than were known so far."""
        ranks = self._rank_finder.find_ranks()
        if ranks == self.ranks:
            return
        if ranks.world_size != self.ranks.world_size:
            schedule = self._planner.make_schedule(ranks.world_size, Ledger(skip_bad=True))
            known = set(self.schedule.list_warnings())
            for warning in set(schedule.list_warnings()) - known:
                warnings.warn(warning, AsrDataWarning, stacklevel=3)
            self._newest_schedule = self.schedule = schedule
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
        if self.follows_trainer and find_trainer() is not None:
            return  # After resuming, the trainer's own epoch number may be off.
        check_number("epoch", epoch, whole=True, minimum=0)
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
        return {
            "format_version": STATE_FORMAT_VERSION,
            "epoch": self.epoch,
            "step": int(step),
            "identity": dict(self.schedule.identity),
        }

    def load_state(self, state: Mapping[str, Any]) -> None:
        if not {"format_version", "epoch", "step", "identity"} <= state.keys():
            raise UsageError("This state was not saved by asrdata. Start from a new epoch instead.")
        if state["format_version"] > STATE_FORMAT_VERSION:
            raise UsageError("This state was saved by a later asrdata. Upgrade to read it.")
        self.update_ranks()
        schedule = self._newest_schedule
        if state["identity"].get("grouping") != schedule.identity["grouping"]:
            schedule = schedule.as_first_released()
        _check_identity(state["identity"], schedule.identity)
        check_number("The state's epoch", state["epoch"], whole=True, minimum=0)
        check_number("The state's step", state["step"], whole=True, minimum=0)
        self._use_schedule(schedule)
        self.epoch = int(state["epoch"])
        self.step = int(state["step"])
        self._trainer_stop = None

    def _use_schedule(self, schedule: TrainingSchedule) -> None:
        self.schedule = schedule
        self._share = None


def _check_identity(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    digests = {"data": "other rows", "grouping": "other weights, bins or limits"}
    for name, value in saved.items():
        if value != ours.get(name):
            difference = digests.get(name, f"{name}={value!r}, not {ours.get(name)!r}")
            raise UsageError(
                f"This state was saved with {difference}, so its position means nothing here. "
                "Start from a new epoch instead."
            )
