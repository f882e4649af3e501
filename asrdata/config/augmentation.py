"""Training transforms, under the names and with the defaults of NeMo's configs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from asrdata.config.fields import build, check_numbers
from asrdata.config.nemo.references import to_plain_values
from asrdata.errors import UsageError


def make_row_generator(seed: int, epoch: int, row: int) -> Generator:
    """Make the generator of a row's transforms, which depends on neither batch, rank nor worker."""
    return np.random.default_rng([seed % 2**64, epoch, row])


@dataclass(frozen=True, kw_only=True)
class _Transform:
    prob: float = 1.0

    def __post_init__(self) -> None:
        numeric = [name for name in vars(self) if name != "manifest_path"]
        check_numbers(self, *numeric, minimum=-math.inf)
        for low in (name for name in numeric if name.startswith("min_")):
            high = low.replace("min_", "max_")
            if getattr(self, low) > getattr(self, high):
                raise UsageError(f"{low} must be at most {high}.")

    def draw_is_applied(self, generator: Generator) -> bool:
        return generator.random() < self.prob


@dataclass(frozen=True, kw_only=True)
class Speed(_Transform):
    """Changes a row's speed. As in NeMo, a rate multiplies the length.

    A negative `num_rates` allows any rate.
    """

    min_speed_rate: float = 0.9
    max_speed_rate: float = 1.1
    num_rates: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_speed_rate <= 0:
            raise UsageError("min_speed_rate must be above 0.")

    def draw_length_factor(self, generator: Generator) -> float:
        low, high = self.min_speed_rate, self.max_speed_rate
        if self.num_rates > 0:
            return float(generator.choice(np.linspace(low, high, int(self.num_rates))))
        return generator.uniform(low, high)


@dataclass(frozen=True, kw_only=True)
class Gain(_Transform):
    """Makes a row louder or quieter, by a random number of decibels."""

    min_gain_dbfs: float = -10.0
    max_gain_dbfs: float = 10.0

    def draw_decibels(self, generator: Generator) -> float:
        return generator.uniform(self.min_gain_dbfs, self.max_gain_dbfs)


@dataclass(frozen=True, kw_only=True)
class WhiteNoise(_Transform):
    """Adds white noise of a random level."""

    min_level: float = -90.0  # dBFS
    max_level: float = -46.0


@dataclass(frozen=True, kw_only=True)
class Noise(_Transform):
    """Adds a random recording from a manifest of noises."""

    manifest_path: Any = None
    min_snr_db: float = 10.0
    max_snr_db: float = 50.0
    max_gain_db: float = 300.0


@dataclass(frozen=True, kw_only=True)
class SpecAugment:
    """Masks random bands, spans and rectangles of the features."""

    freq_masks: int = 0
    time_masks: int = 0
    freq_width: int = 10
    time_width: float = 10  # frames; as a float up to 1, a share of the utterance
    rect_masks: int = 0
    rect_time: int = 5
    rect_freq: int = 20
    mask_value: float = 0.0

    def __post_init__(self) -> None:
        counts = [name for name in vars(self) if name not in ("time_width", "mask_value")]
        check_numbers(self, *counts, whole=True, minimum=0)
        check_numbers(self, "time_width", minimum=0)
        check_numbers(self, "mask_value", minimum=-math.inf)


Transform = Speed | Gain | WhiteNoise | Noise

_TRANSFORMS: Mapping[str, type[Transform]] = {
    "speed": Speed,
    "gain": Gain,
    "white_noise": WhiteNoise,
    "noise": Noise,
}
# These only choose among NeMo's ways of computing the same thing.
_IGNORED = (
    "_target_",
    "cls",
    "rng",
    "sr",
    "orig_sr",
    "resample_type",
    "use_vectorized_spec_augment",
    "use_numba_spec_augment",
)


def read_augmentor(section: object) -> tuple[tuple[Transform, ...], list[str]]:
    """Read the transforms in their order, and list the names of those that we do not have."""
    given = to_plain_values(section or {})
    if not isinstance(given, dict):
        raise UsageError("augmentor must map the names of transforms to their settings.")
    transforms = tuple(
        build(_TRANSFORMS[name], _select_used_settings(settings), f"{name} setting")
        for name, settings in given.items()
        if name in _TRANSFORMS
    )
    return transforms, [name for name in given if name not in _TRANSFORMS]


def read_spec_augment(section: object) -> SpecAugment | None:
    given = to_plain_values(section)
    return (
        build(SpecAugment, _select_used_settings(given), "spec_augment setting") if given else None
    )


def _select_used_settings(settings: object) -> dict[str, Any]:
    if not isinstance(settings, dict):
        raise UsageError(f"A transform's settings must be a mapping, not {settings!r}.")
    settings = settings.get("params") or settings
    return {k: v for k, v in settings.items() if k not in _IGNORED and v is not None}
