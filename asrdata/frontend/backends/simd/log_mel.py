"""From samples to log-mel features, `LANES` windows at a time.

All steps for these windows share one small work array, so nothing leaves the cache between the
samples and the features. Unsigned indices spare Numba's test for negative ones.
"""

import math
from typing import NamedTuple

import numpy as np

from asrdata.config.features import FeaturizerConfig
from asrdata.frontend import filters
from asrdata.frontend.backends.simd.fft import FftPlan, Places, compute_power_spectra, plan_fft
from asrdata.frontend.backends.simd.vectors import (
    LANES,
    Floats,
    Vector,
    allocate_vectors,
    broadcast,
    clamp,
    load,
    multiply_add,
    split_exponent,
    store,
    transpose_tile,
    view_as_input,
)
from asrdata.runtime.jit import compiled, inlined, subroutine

_LOG_2 = math.log(2)


class Signal(NamedTuple):
    """How samples become the signal that the windows are cut from."""

    scale: float
    preemph: float
    repeats_first_sample: bool  # Pre-emphasis takes the first sample for the one before it.
    has_zero_edges: bool
    mirrors: bool  # The edge sample is repeated.


class Framing(NamedTuple):
    """How windows are cut from the signal, and what is done to each before its FFT."""

    hop: int
    remove_dc: bool
    preemph: float
    window: Floats


class MelFilters(NamedTuple):
    """The weights that are not zero, filter after filter, and the guard of the logarithm."""

    ends: Places  # of each filter's weights
    weights: Floats
    places: Places  # of the power that each weight multiplies
    offsets: Floats  # added to each filter's sum
    floor: float


class LogMelPlan(NamedTuple):
    """A config, as compiled code takes it."""

    signal: Signal
    framing: Framing
    fft: FftPlan
    mel: MelFilters


def plan_log_mel(config: FeaturizerConfig) -> LogMelPlan:
    """Prepare the tables for a config that the kernel supports."""
    preemph, is_by_frame = float(config.preemph or 0), config.preemph_mode == "frame"
    signal = Signal(
        scale=float(config.scale),
        preemph=0.0 if is_by_frame else preemph,
        repeats_first_sample=config.preemph_mode == "signal_clamped",
        has_zero_edges=config.edge == "zeros",
        mirrors=config.edge == "mirror",
    )
    framing = Framing(
        hop=config.hop_samples,
        remove_dc=bool(config.remove_dc),
        preemph=preemph if is_by_frame else 0.0,
        # Half the window, because the FFT gives four times the power.
        window=(filters.make_window(config) / 2).astype(np.float32),
    )
    fft = plan_fft(config.fft_size)
    return LogMelPlan(signal, framing, fft, _plan_mel_filters(config, fft))


def _plan_mel_filters(config: FeaturizerConfig, fft: FftPlan) -> MelFilters:
    matrix = filters.make_mel_filters(config).T
    bins, frequencies = np.nonzero(matrix)
    guard, is_added = float(config.log_zero_guard_value), config.log_zero_guard_type == "add"
    offsets = config.power_offset * matrix.sum(axis=1) + (guard if is_added else 0)
    return MelFilters(
        ends=np.count_nonzero(matrix, axis=1).cumsum().astype(np.uint32),
        weights=matrix[bins, frequencies].astype(np.float32),
        places=fft.places[frequencies],
        offsets=offsets.astype(np.float32),
        floor=guard,
    )


def compute_log_mel(samples: Floats, start: int, plan: LogMelPlan, out: Floats) -> None:
    """Fill the contiguous (windows, mel bins) array `out`. The first window begins at `start`.

    Windows may reach past either end of the samples, of which there must be at least one.
    """
    fft_size = len(plan.fft.twiddles)
    # The samples of `LANES` windows, and one vector more for `_read_near_edge`.
    signal = allocate_vectors(plan.framing.hop + fft_size // LANES + 1)
    work, bins = allocate_vectors(fft_size), allocate_vectors(out.shape[1])
    fill_log_mel(view_as_input(samples), start, plan, signal, work, bins, out)


@compiled
def fill_log_mel(
    samples: Floats,
    start: int,
    plan: LogMelPlan,
    signal: Floats,
    work: Floats,
    bins: Floats,
    out: Floats,
) -> None:
    hop = plan.framing.hop
    signal_length = (LANES - 1) * hop + len(plan.framing.window)
    for first in range(0, len(out), LANES):
        _read_signal(samples, start + first * hop, signal_length, plan.signal, signal)
        _cut_windows(signal, plan.framing, len(plan.fft.twiddles), work)
        compute_power_spectra(work, plan.fft)
        _apply_filters_and_log(work, plan.mel, bins)
        _write_frames(bins, out, first)


@subroutine
def _read_signal(samples: Floats, start: int, length: int, rule: Signal, signal: Floats) -> None:
    """Scale and pre-emphasize `length` samples from `start`. Both ends may lie outside."""
    for at in range(0, length, LANES):
        position = start + at
        if 0 < position <= len(samples) - LANES:
            current, previous = load(samples, position), load(samples, position - 1)
            store(signal, at, _preemphasize(current, previous, rule))
        else:
            _read_near_edge(samples, position, rule, signal, at)


@subroutine
def _read_near_edge(samples: Floats, start: int, rule: Signal, signal: Floats, at: int) -> None:
    """Do the same for one vector, whose samples may lie outside the audio."""
    count = len(samples)
    # Mirroring repeats the edge sample, and reflection skips it. Very short audio goes round again.
    period = 2 * count if rule.mirrors else max(1, 2 * count - 2)
    # The predecessors are gathered in the next vector, which is not yet in use.
    for lane in range(LANES):
        position = start + lane
        current = previous = np.float32(0)
        if 0 <= position < count or not rule.has_zero_edges:
            position %= period
            if position >= count:
                position = period - position - rule.mirrors
            current = samples[position]
            if position or rule.repeats_first_sample:
                previous = samples[max(position - 1, 0)]
        signal[at + lane], signal[at + LANES + lane] = current, previous
    store(signal, at, _preemphasize(load(signal, at), load(signal, at + LANES), rule))


@inlined
def _preemphasize(current: Vector, previous: Vector, rule: Signal) -> Vector:
    """Scale samples and subtract a share of their predecessors, rounding as torch does."""
    scale = broadcast(rule.scale)
    return multiply_add(broadcast(-rule.preemph), previous * scale, current * scale)


@subroutine
def _cut_windows(signal: Floats, framing: Framing, fft_size: int, work: Floats) -> None:
    """Put a window into each lane of `work`, tapered and filled up with zeros."""
    window, size = framing.window, len(framing.window)
    for sample in range(0, size, LANES):
        transpose_tile(signal, sample, framing.hop, work, sample * LANES, LANES)
    mean = _average_samples(work, size) if framing.remove_dc else broadcast(0)
    preemph, previous = broadcast(framing.preemph), load(work, 0) - mean
    for sample in range(size):
        current = load(work, sample * LANES) - mean
        store(work, sample * LANES, (current - preemph * previous) * broadcast(window[sample]))
        previous = current
    for sample in range(size, fft_size):
        store(work, sample * LANES, broadcast(0))


@inlined
def _average_samples(work: Floats, count: int) -> Vector:
    """Average the first vectors. Four at a time, so that not each addition waits for the last."""
    total, whole = broadcast(0), count - count % 4
    for at in range(0, whole * LANES, 4 * LANES):
        first_pair = load(work, at) + load(work, at + LANES)
        total += first_pair + (load(work, at + 2 * LANES) + load(work, at + 3 * LANES))
    for sample in range(whole, count):
        total += load(work, sample * LANES)
    return total / broadcast(count)


@subroutine
def _apply_filters_and_log(work: Floats, mel: MelFilters, bins: Floats) -> None:
    """Turn the power spectra in `work` into one vector for each log-mel bin."""
    start = np.uint32(0)
    for number in range(len(mel.ends)):
        total, end = broadcast(mel.offsets[number]), mel.ends[number]
        for tap in range(start, end):
            index = np.uint64(tap)
            total += broadcast(mel.weights[index]) * load(work, mel.places[index])
        store(bins, number * LANES, total)
        start = end
    floor = broadcast(mel.floor)
    for at in range(0, len(mel.ends) * LANES, LANES):
        store(bins, at, compute_log(clamp(load(bins, at), floor)))


@inlined
def compute_log(values: Vector) -> Vector:
    """Compute the natural logarithm of positive normal numbers. NaN and infinity give NaN."""
    mantissa, exponent = split_exponent(values)
    # log(m) = 2 artanh((m - 1) / (m + 1)). Five terms of that series are exact in float32.
    ratio = (mantissa - broadcast(1)) / (mantissa + broadcast(1))
    square = ratio * ratio
    series = broadcast(2 / 7) + square * broadcast(2 / 9)
    series = broadcast(2 / 5) + square * series
    series = broadcast(2 / 3) + square * series
    series = broadcast(2) + square * series
    nan_unless_finite = values - values
    return exponent * broadcast(_LOG_2) + (ratio * series + nan_unless_finite)


@subroutine
def _write_frames(bins: Floats, out: Floats, first: int) -> None:
    """Write the lanes of `bins` as rows of `out`, from row `first` to at most its end."""
    rows, width = min(LANES, len(out) - first), out.shape[1]
    if rows == LANES and width >= LANES:
        for tile in range(0, width, LANES):
            column = min(tile, width - LANES)  # The last tile may overlap the one before it.
            transpose_tile(bins, column * LANES, LANES, out, first * width + column, width)
        return
    for row in range(rows):
        for column in range(width):
            out[first + row, column] = bins[column * LANES + row]
