"""A place in a planned run, as it is saved in a checkpoint."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from asrdata.batching.plan import Plan
from asrdata.config.fields import check_number
from asrdata.errors import UsageError
from asrdata.manifests.lengths import Lengths

STATE_FORMAT_VERSION = 1
_SETTINGS = (
    *("kind", "batch_duration", "batch_size", "quadratic_duration", "budget"),
    *("num_buckets", "token_buckets", "shuffle", "drop_last", "seed", "world_size"),
)


@dataclass
class Position:
    """An epoch follows from data, settings and its number, so a place is just two more numbers."""

    identity: dict[str, Any]  # a state with any other is refused
    epoch: int = 0
    step: int = 0

    @classmethod
    def at_start(cls, plan: Plan, lengths: Lengths, **more: Any) -> "Position":
        settings = {name: _plain(getattr(plan.config, name)) for name in _SETTINGS}
        data = _digest(plan.pool.seconds, plan.pool.tokens, plan.kept, *lengths.origins.ids())
        # Weights, bins and a memory profile show in how the rows are grouped.
        groups = plan.packing.groups if plan.packing else ()
        grouping = _digest(
            *(a for g in groups for a in (g.rows, f"{g.quota} {g.batches}".encode()))
        )
        return cls({"data": data, **settings, **more, "grouping": grouping})

    def set_epoch(self, epoch: int) -> None:
        check_number("epoch", epoch, whole=True, minimum=0)
        if epoch != self.epoch:
            self.epoch, self.step = int(epoch), 0

    def state(self, steps_done: int | None, steps: int) -> dict[str, Any]:
        step = self.step if steps_done is None else steps_done
        if not 0 <= step <= steps:
            raise UsageError(f"steps_done counts within an epoch of {steps} steps, so not {step}.")
        place = {"epoch": self.epoch, "step": int(step)}
        return {"format_version": STATE_FORMAT_VERSION, **place, "identity": dict(self.identity)}

    def load(self, state: Mapping[str, Any]) -> None:
        if not {"format_version", "epoch", "step", "identity"} <= state.keys():
            raise UsageError("This state was not saved by asrdata. Start from a new epoch instead.")
        if state["format_version"] > STATE_FORMAT_VERSION:
            raise UsageError("This state was saved by a later asrdata. Upgrade to read it.")
        for name, saved in state["identity"].items():
            if saved != (ours := self.identity.get(name)):
                what = {"data": "other rows", "grouping": "other weights, bins or limits"}
                other = what.get(name, f"{name}={saved!r}, not {ours!r}")
                raise UsageError(
                    f"This state was saved with {other}, so its position means nothing here. "
                    "Start from a new epoch instead."
                )
        check_number("The state's step", state["step"], whole=True, minimum=0)
        self.set_epoch(state["epoch"])
        self.step = state["step"]


def check_rank(rank: int, world_size: int) -> None:
    check_number("world_size", world_size, whole=True)
    check_number("rank", rank, whole=True, minimum=0)
    if rank >= world_size:
        raise UsageError(f"rank counts from 0, so {rank} is not in a world_size of {world_size}.")


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]
