"""Training transforms. Each takes its randomness from the generator that it is given."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from asrdata.audio.samples import Samples, resample
from asrdata.config.augmentation import Gain, Noise, SpecAugment, Speed, Transform, WhiteNoise

if TYPE_CHECKING:
    from torch import Tensor

NoiseSource = Callable[[Generator], Samples]


def augment_audio(
    samples: Samples,
    rate: int,
    transforms: Sequence[Transform],
    noise: NoiseSource | None,
    generator: Generator,
) -> Samples:
    """Apply the transforms in order, each with its probability."""
    for transform in transforms:
        if not transform.draw_is_applied(generator):
            continue
        match transform:
            case Speed():
                factor = transform.draw_length_factor(generator)
                # Rounded down, so that a budget made for max_speed_rate holds.
                length = max(1, int(len(samples) * factor))
                samples = resample(samples[None], rate, round(rate * factor))[0, :length]
            case Gain():
                samples = samples * _decibels_to_amplitude(transform.draw_decibels(generator))
            case WhiteNoise(min_level=low, max_level=high):
                level = _decibels_to_amplitude(generator.uniform(low, high))
                samples = add_white_noise(samples, level, generator)
            case Noise() if noise:
                samples = _mix_in_noise(samples, noise(generator), transform, generator)
    return samples


def add_white_noise(samples: Samples, level: float, generator: Generator) -> Samples:
    """Add Gaussian noise whose standard deviation is `level`."""
    from asrdata.frontend.backends.simd.noise import add_gaussian_noise  # Numba is slow to import.

    return add_gaussian_noise(samples, level, generator)


def mask_in_place(features: "Tensor", settings: SpecAugment, generator: Generator) -> None:
    """Apply SpecAugment to one utterance's (frames, bins), without its padding."""
    frames, bins = features.shape

    def draw_span(size: int, widest: int) -> slice:
        width = int(generator.integers(min(widest, size) + 1))
        start = int(generator.integers(size - width + 1))
        return slice(start, start + width)

    is_share = isinstance(settings.time_width, float) and settings.time_width <= 1
    time_width = max(1, int(frames * settings.time_width)) if is_share else int(settings.time_width)
    for _ in range(settings.rect_masks):
        features[draw_span(frames, settings.rect_time), draw_span(bins, settings.rect_freq)] = 0.0
    for _ in range(settings.freq_masks):
        features[:, draw_span(bins, settings.freq_width)] = settings.mask_value
    for _ in range(settings.time_masks):
        features[draw_span(frames, time_width)] = settings.mask_value


def _mix_in_noise(
    samples: Samples, noise: Samples, settings: Noise, generator: Generator
) -> Samples:
    """Add noise at a random signal-to-noise ratio. Noise that is too short goes round again."""
    noise = np.resize(np.roll(noise, -generator.integers(len(noise))), len(samples))
    snr_db = generator.uniform(settings.min_snr_db, settings.max_snr_db)
    gain_db = _measure_decibels(samples) - _measure_decibels(noise) - snr_db
    return samples + noise * _decibels_to_amplitude(min(gain_db, settings.max_gain_db))


def _measure_decibels(samples: Samples) -> float:
    return float(10 * np.log10(np.square(samples, dtype=float).mean() + 1e-20))


def _decibels_to_amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))
