"""What a config's `trainer` section says about the ranks and the length of the run."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from asrdata.config.fields import check_number
from asrdata.errors import Notice, UsageError


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """When Lightning's trainer stops. None stands for no limit."""

    max_epochs: int | None = None
    max_steps: int | None = None  # of the optimizer
    accumulation: int = 1  # batches for each step of the optimizer
    limit_train_batches: int | float | None = None  # a number of batches, or a share of an epoch's
    has_max_time: bool = False  # which may end the run sooner
    sets_scan: bool = True  # The caller gave no epochs or steps, so these settings choose them.

    @property
    def has_end(self) -> bool:
        return bool(self.max_epochs or self.max_steps)

    def apply_choices(self, sampler: Mapping[str, Any]) -> "TrainerSettings":
        """Take the caller's `steps` for the limit on an epoch, and leave the scan to the caller."""
        return replace(
            self,
            limit_train_batches=sampler.get("steps", self.limit_train_batches),
            sets_scan=bool(sampler.get("whole_run")) or not sampler.keys() & {"epochs", "steps"},
        )


def read_trainer_fields(
    trainer: Mapping[str, Any], knows_world_size: bool
) -> tuple[dict[str, Any], list[Notice]]:
    """Read fields of `SamplerConfig`, and warn of what the section leaves open."""
    if not trainer:
        return {}, []
    settings = TrainerSettings(
        max_epochs=_read_count(trainer, "max_epochs"),
        max_steps=_read_count(trainer, "max_steps"),
        accumulation=_read_count(trainer, "accumulate_grad_batches") or 1,
        limit_train_batches=_read_batch_limit(trainer),
        has_max_time=bool(trainer.get("max_time")),
    )
    fields: dict[str, Any] = {"trainer": settings}
    warnings = []
    if isinstance(settings.limit_train_batches, int):
        fields["steps"] = settings.limit_train_batches
    if ranks := _read_world_size(trainer):
        fields["world_size"] = ranks
    elif "devices" in trainer and not knows_world_size:
        message = (
            "trainer.devices does not say how many ranks there are, so this is for one. "
            "Give --world-size, or an override such as trainer.devices=8."
        )
        warnings.append(Notice("unknown_world_size", message))
    return fields, warnings


def _read_count(trainer: Mapping[str, Any], key: str) -> int | None:
    """Read a positive whole number. Lightning takes -1 for no limit."""
    value = trainer.get(key)
    if value in (None, -1, 0):
        return None
    if isinstance(value, float) and value.is_integer():  # such as 1e5
        value = int(value)
    check_number(f"trainer.{key}", value, whole=True)
    return int(value)


def _read_batch_limit(trainer: Mapping[str, Any]) -> int | float | None:
    """Read `limit_train_batches`. Lightning takes a float up to 1 for a share of the batches."""
    limit = trainer.get("limit_train_batches")
    if isinstance(limit, float) and 0 < limit <= 1:
        return limit if limit < 1 else None
    return _read_count(trainer, "limit_train_batches")


def _read_world_size(trainer: Mapping[str, Any]) -> int | None:
    """Count the ranks. Return None for `-1`, `auto`, or what only the launcher can fill in."""
    try:
        devices, nodes = trainer.get("devices"), trainer.get("num_nodes") or 1
        if isinstance(devices, str) and "," in devices:
            devices = [index for index in devices.split(",") if index.strip()]
        count = len(devices) if isinstance(devices, list) else int(str(devices))
        return count * int(nodes) if count > 0 else None
    except (UsageError, ValueError, TypeError, OverflowError):
        return None
