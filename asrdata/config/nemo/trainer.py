"""What a config's `trainer` section says about the ranks and the length of the run."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from asrdata.config.fields import check_number
from asrdata.errors import Notice, UsageError, counted


@dataclass(frozen=True, kw_only=True)
class TrainerSettings:
    """When Lightning's trainer stops. None stands for no limit."""

    max_epochs: int | None = None
    max_steps: int | None = None  # of the optimizer
    accumulation: int = 1  # batches for each step of the optimizer
    limit_train_batches: int | float | None = None  # a number of batches, or a share of an epoch's
    has_max_time: bool = False  # which may end the run sooner
    validation_interval: int | None = None  # in batches, if an epoch must have so many
    sets_scan: bool = True  # The caller gave no epochs or steps, so these settings choose them.

    @property
    def has_end(self) -> bool:
        return bool(self.max_epochs or self.max_steps)

    def apply_choices(self, sampler: Mapping[str, Any]) -> "TrainerSettings":
        """Take the caller's `steps` for the limit on an epoch, and leave the scan to the caller."""
        return replace(
            self,
            limit_train_batches=sampler.get("steps", self.limit_train_batches),
            validation_interval=None if "steps" in sampler else self.validation_interval,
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
        validation_interval=read_validation_interval(trainer),
    )
    fields: dict[str, Any] = {"trainer": settings}
    warnings = [Notice("nemo_refuses", message) for message in find_limits_of_zero(trainer)]
    for key in filter(trainer.get, ("fast_dev_run", "overfit_batches")):
        message = f"trainer.{key} shortens the run, and is not followed."
        warnings.append(Notice("trainer_key_ignored", message))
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


def find_limits_of_zero(trainer: Mapping[str, Any]) -> Iterator[str]:
    """Say where a 0 looks like no limit, but ends the run before its first batch."""
    for key, unlimited in ("max_epochs", -1), ("max_steps", -1), ("limit_train_batches", 1.0):
        if trainer.get(key) == 0:
            yield f"With trainer.{key}=0, nothing is trained. {unlimited} is no limit."


def read_validation_interval(trainer: Mapping[str, Any]) -> int | None:
    """Read `val_check_interval`, if it is a number of batches that each epoch counts anew."""
    interval = trainer.get("val_check_interval")
    counts_in_epoch = trainer.get("check_val_every_n_epoch", 1) is not None
    return interval if isinstance(interval, int) and counts_in_epoch else None


def explain_unreached_validation(interval: int, epoch_steps: int) -> str:
    return (
        f"trainer.val_check_interval is {interval:,}, and Lightning refuses more than an epoch's "
        f"{counted(epoch_steps, 'batch')}. Lower it, or add ++trainer.check_val_every_n_epoch=null"
    )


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
