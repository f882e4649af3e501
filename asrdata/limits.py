"""How large any number, pattern or config may be.

Each limit is far above real use. It is there so that a slip of the finger gets an answer at once,
and does not fill the machine's memory. docs/limits.md lists this table, and a test holds the
two together.
"""

import numbers
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from asrdata.errors import UsageError


@dataclass(frozen=True)
class Limit:
    """Bounds on a number's magnitude. Whether it may be 0 or negative is up to its setting."""

    largest: float
    smallest: float = 0
    advice: str = ""


# These are for numbers that cost nothing however large they are, and that people set to something
# huge to mean "no limit". They only have to fit the type that they are computed in.
_FLOAT64 = Limit(sys.float_info.max)
_FLOAT32 = Limit((2 - 2**-23) * 2**127)
_INT64 = Limit(2**63 - 1)

_FRACTION = Limit(1)
_SPEED = Limit(100, smallest=0.01)
_DECIBELS = Limit(600)  # an amplitude of 1e30, which float32 still holds
_IN_SECONDS = "window_size and window_stride are in seconds."
_FEWER_STEPS = "A blend or a tarred set has no end, so give fewer steps."


def _each(names: str, limit: Limit) -> dict[str, Limit]:
    return dict.fromkeys(names.split(), limit)


LIMITS: Mapping[str, Limit] = {
    # Reading
    **_each("min_duration max_duration", _FLOAT64),
    **_each("max_tokens gradient_accumulation_steps", Limit(1_000_000_000)),
    "sample_rate": Limit(1_000_000),
    "channel": Limit(65_535),
    "ASRDATA_CACHE_GB": Limit(1_000_000_000),
    "weight": Limit(1e30, smallest=1e-30, advice="Only the ratios between weights matter."),
    "temperature": Limit(10, advice="It is a power of the hours, usually from 0 to 1."),
    # Samplers and loaders
    **_each("batch_size bucket_batch_sizes bucketing_batch_size steps step", _INT64),
    **_each("buffer_size shuffle_buffer_size bucket_buffer_size shuffle_n", _INT64),
    "bins_estimate_rows": _INT64,
    **_each("seed shard_seed bins min_tps max_tps", _FLOAT64),
    **_each("batch_duration quadratic_duration", Limit(_FLOAT64.largest, smallest=1e-6)),
    **_each("world_size rank epochs num_buckets token_buckets", Limit(100_000)),
    "epoch": Limit(2**32 - 1),
    "num_workers": Limit(1024),
    "min_speed": Limit(1, smallest=0.01, advice="It is a factor, such as 0.9."),
    **_each("concatenate concatenate_gap", Limit(1_000_000)),
    **_each("max_utts max_open_streams semi_sort_sampler_seed", _INT64),
    **_each("max_cer min_context_speaker_similarity", _FLOAT64),
    **_each("truncate_duration pad_min_duration", Limit(10_000_000, smallest=1e-3)),
    **_each("cut_into_windows_duration cut_into_windows_hop", Limit(10_000_000, smallest=1e-3)),
    **_each("reweight_temperature randomization_factor bucketing_weights", Limit(1000)),
    "the number of rows that a loader adds": Limit(
        200_000_000, advice="Look at its windows, its bucketing_weights or its batch_size."
    ),
    "the number of bins": Limit(100_000),
    "a number in a budget": Limit(1e30, smallest=1e-30),
    "the length of a budget": Limit(1000),
    "epochs × world_size": Limit(100_000_000),
    "epochs × rows": Limit(1e12, advice="Give fewer epochs."),
    "world_size × num_workers": Limit(1_000_000),
    "samplers × rows": Limit(
        1e13, advice="Each rank or worker samples all rows by itself, so give fewer of them."
    ),
    # Sources without an end
    "steps × world_size": Limit(500_000_000, advice=_FEWER_STEPS),
    "the number of rows in an endless epoch": Limit(1e11, advice=_FEWER_STEPS),
    "the size of a batch of an endless source": Limit(1_000_000, advice="Make batches smaller."),
    "a buffer of an endless source": Limit(100_000_000),
    "the number of rows drawn for each that is kept": Limit(
        10_000, advice="Loosen the filters, or leave out the datasets that they empty."
    ),
    # The featurizer
    **_each("window_size window_stride", Limit(100, advice=_IN_SECONDS)),
    **_each("n_fft n_window_size n_window_stride", Limit(2**18)),
    **_each("features n_mfcc", Limit(16_384)),
    "frame_splicing": Limit(1000),
    **_each("pad_to pad_frames normalize_ddof", Limit(1_000_000)),
    **_each("pad_audio pad_duration", Limit(3600)),
    **_each("mag_power preemph", Limit(100)),
    "lifter": Limit(1_000_000, smallest=1e-6),
    "lowfreq": Limit(500_000),
    "highfreq": Limit(500_000, smallest=1e-6),
    **_each("scale output_scale output_shift dither power_offset", Limit(1e12)),
    **_each("log_base log_zero_guard_value dynamic_range normalize_guard trim_db", _FLOAT32),
    **_each("pad_value window fixed_mean fixed_std", _FLOAT32),
    "window_size × sample_rate": Limit(2**18, advice=_IN_SECONDS),
    "window_stride × sample_rate": Limit(2**18, advice=_IN_SECONDS),
    "features × n_fft": Limit(2**25),
    "n_mfcc × spectral bins": Limit(2**25),
    "the number of values computed for a second of audio": Limit(
        20_000_000, advice="Raise window_stride, or lower n_fft, features or frame_splicing."
    ),
    "the number of values in a padded utterance": Limit(
        250_000_000, advice="Lower pad_audio, pad_frames or pad_to."
    ),
    # Augmentation
    **_each("min_speed_rate max_speed_rate", _SPEED),
    "num_rates": Limit(1_000_000),
    **_each("min_gain_dbfs max_gain_dbfs min_level max_level", _DECIBELS),
    **_each("min_snr_db max_snr_db", _DECIBELS),
    **_each("prob max_gain_db", _FLOAT64),
    **_each("freq_masks time_masks rect_masks", Limit(10_000)),
    **_each("freq_width time_width rect_time rect_freq", _INT64),
    "mask_value": _FLOAT32,
    # Single commands
    **_each("jobs frontier", Limit(100_000)),
    "listen": Limit(100),
    "shards": Limit(1_000_000),
    "subsampling": Limit(1_000_000),
    **_each("max_padding margin", _FRACTION),
    **_each("memory_limit reserve n_samples max_batches", _INT64),
    **_each("sample mean_tolerance max_tolerance", _FLOAT64),
    # Rows
    "a time in a row": Limit(10_000_000),  # seconds, or 115 days; more would overflow sums
    "a duration in a row": Limit(10_000_000, smallest=1e-30),
    "a speed in a cut": _SPEED,
    "frame_shift": Limit(10, smallest=1e-6),
    "a sample rate in a row": Limit(10_000_000),
    "a count of frames in a row": Limit(1_000_000_000),
    "shard_id": Limit(2**31 - 1),
    "the size of a row": Limit(16 << 20),
    "the depth of a row": Limit(100),
    "the number of values of a field": Limit(1_000_000),  # by which rows are grouped or filtered
    # Patterns
    "the number of files in a pattern": Limit(1_000_000),
    "the number of files in all patterns": Limit(10_000_000),
    "the number of ranges and choices in a name": Limit(100),
    "the length of all names in a pattern": Limit(250_000_000),
    # Configs
    "the size of a config": Limit(16 << 20),
    "the number of values in a config": Limit(500_000),
    "the length of all text in a config": Limit(64 << 20),
    "the depth of a config": Limit(100),
    "the length of a number in a config": Limit(400),
    "the length of a chain of references": Limit(50),
    "the length of a text with references": Limit(200_000),
    "a product in a config": _FLOAT64,
    "the length of all overrides": Limit(200_000),
    "the number of times that defaults name a file": Limit(2000),
    "the number of datasets in an input_cfg": Limit(100_000),
    "the number of paths and tags in an input_cfg": Limit(10_000_000),
    "the depth of an input_cfg": Limit(20),
    "the size of a file in an archive": Limit(256 << 20),
    "the size of a memory profile": Limit(16 << 20),
    "the size of stored statistics": Limit(4 << 30),
}


def check_limit(name: str, value: Any, subject: str | None = None) -> None:
    """Refuse a number beyond `LIMITS[name]`. The message calls it `subject`, or else `name`."""
    if subject is None:
        is_phrase = name.startswith(("the ", "a "))
        subject = name.capitalize() if is_phrase else name
    _check(LIMITS[name], value, subject)


def check_setting(subject: str, value: Any) -> None:
    """Refuse a number beyond the limit of a setting.

    `subject` is the setting's name or a phrase that ends in it, such as "Each edge in bins". A
    number without a limit of its own has to fit a float.
    """
    _check(LIMITS.get(subject.split()[-1], _FLOAT64), value, subject)


def _check(limit: Limit, value: Any, subject: str) -> None:
    # NumPy's scalars would do the comparison in their own type, which the limit may overflow.
    magnitude = abs(int(value) if isinstance(value, numbers.Integral) else float(value))
    if magnitude > limit.largest:
        side, bound = "beyond", limit.largest
    elif 0 < magnitude < limit.smallest:
        side, bound = "below", limit.smallest
    else:
        return
    advice = limit.advice
    if limit is _FRACTION and 1 < value <= 100:
        advice = f"It is a fraction: for {value:g}%, give {value / 100:g}."
    message = f"{subject} is {show_number(value)}, {side} the limit of {show_number(bound)}."
    raise UsageError(f"{message} {advice}".rstrip())


def show_number(value: Any) -> str:
    """Write a number as 1,000,000, 0.01 or 1e+308."""
    if abs(value) < 1e20 and value == int(value):
        return f"{int(value):,}"
    if isinstance(value, int) and abs(value) > sys.float_info.max:
        return f"{Decimal(value):.1e}"
    return f"{float(value):.8g}"
