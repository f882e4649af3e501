"""Allowing for a NeMo `augmentor` that slows rows down after they have been batched."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from asrdata.config.augmentation import Speed
from asrdata.config.fields import check_number
from asrdata.config.nemo.keys import list_resizing_transforms
from asrdata.config.nemo.references import get_subsection
from asrdata.config.nemo.sections import uses_lhotse
from asrdata.errors import Notice
from asrdata.sampling.settings import SamplerConfig


def allow_for_augmentor(
    sampler: SamplerConfig, train_ds: Mapping[str, Any]
) -> tuple[SamplerConfig, tuple[Notice, ...]]:
    """Take every row at its slowest, unless the sampler knows the speeds. Also return warnings."""
    if sampler.min_speed or sampler.engine == "nemo" or uses_lhotse(train_ds):
        return sampler, ()
    names, speed = list_resizing_transforms(train_ds), 1.0
    if "speed" in names:  # Its rate multiplies the length,
        speed /= max(1.0, _read_rate(train_ds, "speed", "max_speed_rate"))
    if "time_stretch" in names:  # and this one divides it.
        speed *= min(1.0, _read_rate(train_ds, "time_stretch", "min_speed_rate"))
    if speed == 1:
        return sampler, ()
    message = f"To allow for train_ds.augmentor, every row is made {1 / speed - 1:.0%} longer."
    return replace(sampler, min_speed=speed), (Notice("rows_slowed", message),)


def _read_rate(train_ds: Mapping[str, Any], transform: str, key: str) -> float:
    settings = get_subsection(get_subsection(train_ds, "augmentor"), transform)
    rate = settings.get(key, getattr(Speed, key))  # The two transforms have the same defaults.
    check_number(key, rate)
    return float(rate)
