"""From samples to the moments of their log-mel features, in compiled passes, for `stats` on a CPU.

Each array holds `LANES` consecutive frames side by side, so every step is a plain loop over
frames, which becomes vector code, and everything stays in the cache. Unsigned indices spare
Numba's test for negative ones, which would stop that.
"""

import functools
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.config.features import FeaturizerConfig
from asrdata.frontend import filters
from asrdata.frontend.backends.support import list_unsupported_fields
from asrdata.runtime.jit import compiled

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]

LANES = 64
_u = np.uint64  # makes an index unsigned
# The kernel has only the steps that log-mel filter banks usually take, and these variants of them.
_SUPPORTED_VALUES: dict[str, tuple[object, ...]] = {
    "trim": (None,),
    "preemph_mode": ("signal", "signal_clamped", "frame"),
    "edge": ("zeros", "reflect", "mirror"),
    "mag_power": (2,),
    "power_offset": (0,),
    "mel_scale": ("slaney", "htk", "kaldi", "speechbrain"),
    "log": (True,),
    "log_base": (math.e,),
    "log_zero_guard_type": ("add", "clamp"),
    "dynamic_range": (None,),
    "output_shift": (0,),
    "output_scale": (1,),
    "n_mfcc": (None,),
    "frame_splicing": (1,),
}
_FIELDS_WITH_ANY_VALUE = {
    # The kernel or its caller applies these, from the same code as the torch featurizer.
    *("sample_rate", "scale", "preemph", "window_size", "window_stride", "centering"),
    *("frame_count", "remove_dc", "window", "n_fft", "features", "lowfreq", "highfreq"),
    *("mel_norm", "log_zero_guard_value"),
    # These act only in steps that the kernel does not support.
    *("trim_db", "lifter", "use_energy", "splicing"),
    # Statistics are of features without dither, normalization or padding.
    *("pad_audio", "dither", "normalize", "normalize_ddof", "normalize_guard", "fixed_mean"),
    *("fixed_std", "pad_to", "pad_frames", "pad_value", "layout", "dtype"),
}


class Kernel(NamedTuple):
    """A config, as compiled code takes it."""

    lead: int
    hop: int
    scale: float
    signal_preemph: float
    repeats_first_sample: bool  # Pre-emphasis takes the first sample for the one before it.
    mirrors: bool
    has_edges: bool
    remove_dc: bool
    frame_preemph: float
    window: Floats
    cosines: Floats
    sines: Floats
    mel_filters: Floats  # (mel bins, frequencies)
    mel_spans: NDArray[np.int64]  # (mel bins, 2): where each filter is not zero
    log_offset: float  # added before the logarithm
    log_floor: float


@functools.lru_cache(maxsize=4)
def kernel_for(config: FeaturizerConfig) -> Kernel | None:
    """Prepare a config for the compiled code, or return None if that cannot compute it."""
    if list_unsupported_fields(config, _SUPPORTED_VALUES, _FIELDS_WITH_ANY_VALUE):
        return None
    size = config.fft_size
    is_power_of_two = size.bit_count() == 1
    if not is_power_of_two or size < 8:
        return None
    angles = 2 * np.pi * np.arange(size // 2 + 1) / size
    mel_filters = np.ascontiguousarray(filters.make_mel_filters(config).T, np.float32)
    is_used = mel_filters != 0
    span_starts = is_used.argmax(1)
    span_ends = mel_filters.shape[1] - is_used[:, ::-1].argmax(1)
    preemph, guard = float(config.preemph or 0), float(config.log_zero_guard_value)
    return Kernel(
        lead=config.lead_samples,
        hop=config.hop_samples,
        scale=float(config.scale),
        signal_preemph=0.0 if config.preemph_mode == "frame" else preemph,
        repeats_first_sample=config.preemph_mode == "signal_clamped",
        mirrors=config.edge == "mirror",
        has_edges=config.edge != "zeros",
        remove_dc=config.remove_dc,
        frame_preemph=preemph if config.preemph_mode == "frame" else 0.0,
        window=np.ascontiguousarray(filters.make_window(config), np.float32),
        cosines=np.cos(angles).astype(np.float32),
        sines=np.sin(angles).astype(np.float32),
        mel_filters=mel_filters,
        mel_spans=np.stack([span_starts, span_ends], 1),
        log_offset=guard if config.log_zero_guard_type == "add" else 0.0,
        log_floor=guard if config.log_zero_guard_type == "clamp" else 0.0,
    )


def compute_log_mel_moments(
    samples: Floats, frames: int, kernel: Kernel
) -> tuple[Doubles, Doubles]:
    """Compute each log-mel bin's mean, and the sum of its squared deviations."""
    energies = _compute_mel_energies(np.ascontiguousarray(samples), frames, kernel)
    log_mel = np.log(energies, out=energies)  # Numba's logarithm is not vectorized.
    return _compute_moments(log_mel, frames)


@compiled
def _compute_mel_energies(samples: Floats, frames: int, kernel: Kernel) -> Floats:
    """Compute the mel energies of all frames, as (groups of frames, mel bins, lanes)."""
    half, hop, mel_filters = len(kernel.cosines) - 1, kernel.hop, kernel.mel_filters
    out = np.zeros((-(-frames // LANES), len(mel_filters), LANES), np.float32)
    signal = np.empty((LANES + len(kernel.window) // hop + 1) * hop, np.float32)
    by_hop = np.empty((hop, len(signal) // hop), np.float32)
    # A real FFT as a complex one of half the size: even samples are real, odd ones imaginary.
    real, imag = np.empty((half, LANES), np.float32), np.empty((half, LANES), np.float32)
    spare_real, spare_imag = np.empty_like(real), np.empty_like(imag)
    power = np.empty((half + 1, LANES), np.float32)
    offset, floor = np.float32(kernel.log_offset), np.float32(kernel.log_floor)
    for frame_group in range(len(out)):
        _preemphasize(samples, frame_group * LANES * hop - kernel.lead, kernel, signal)
        for row in range(hop):
            for column in range(by_hop.shape[1]):
                by_hop[_u(row), _u(column)] = signal[_u(column * hop + row)]
        _apply_window(by_hop, kernel, real, imag)
        stride = 1
        while stride < half:
            _run_fft_stage(real, imag, spare_real, spare_imag, stride, kernel.cosines, kernel.sines)
            real, imag, spare_real, spare_imag = spare_real, spare_imag, real, imag
            stride *= 2
        _compute_power(real, imag, kernel.cosines, kernel.sines, power)
        totals = out[frame_group]
        for mel in range(len(mel_filters)):
            for frequency in range(kernel.mel_spans[mel, 0], kernel.mel_spans[mel, 1]):
                weight = mel_filters[mel, frequency]
                for lane in range(totals.shape[1]):
                    totals[_u(mel), _u(lane)] += weight * power[_u(frequency), _u(lane)]
            for lane in range(totals.shape[1]):
                value = totals[_u(mel), _u(lane)] + offset
                totals[_u(mel), _u(lane)] = floor if value < floor else value
    return out


@compiled
def _preemphasize(samples: Floats, start: int, kernel: Kernel, signal: Floats) -> None:
    """Fill `signal` with pre-emphasized audio from sample `start`. Both ends may lie outside."""
    scale, preemph = np.float32(kernel.scale), np.float32(kernel.signal_preemph)
    first = min(max(1 - start, 0), len(signal))
    last = max(min(len(samples) - start, len(signal)), first)
    for at in range(last - first):
        now = _u(start + first + at)
        signal[_u(first + at)] = samples[now] * scale - preemph * (samples[now - _u(1)] * scale)
    period = max(1, 2 * len(samples) - (0 if kernel.mirrors else 2))
    for begin, end in (0, first), (last, len(signal)):
        for at in range(begin, end):
            position = (start + at) % period
            if position >= len(samples):
                position = period - position - kernel.mirrors
            has_predecessor = position > 0 or kernel.repeats_first_sample
            before = samples[max(position - 1, 0)] * scale if has_predecessor else 0
            is_zero = not kernel.has_edges and start + at != 0
            signal[at] = 0 if is_zero else samples[position] * scale - preemph * before


@compiled
def _apply_window(by_hop: Floats, kernel: Kernel, real: Floats, imag: Floats) -> None:
    """Window the frames, and put their even samples into `real` and the odd ones into `imag`.

    Sample n of the frame in lane k is `by_hop[n % hop, k + n // hop]`.
    """
    hop, size, preemph = kernel.hop, len(kernel.window), np.float32(kernel.frame_preemph)
    offsets = np.zeros(real.shape[1], np.float32)
    for sample in range(size * kernel.remove_dc):
        row, shift = _u(sample % hop), _u(sample // hop)
        for number in range(len(offsets)):
            offsets[_u(number)] += by_hop[row, shift + _u(number)]
    offsets /= np.float32(size)
    for sample in range(size):
        out, pair, weight = imag if sample % 2 else real, _u(sample // 2), kernel.window[sample]
        row, shift, before = _u(sample % hop), _u(sample // hop), max(sample - 1, 0)
        last_row, last_shift = _u(before % hop), _u(before // hop)
        for number in range(len(offsets)):
            lane = _u(number)
            last = by_hop[last_row, last_shift + lane] - offsets[lane]
            out[pair, lane] = (by_hop[row, shift + lane] - offsets[lane] - preemph * last) * weight
    real[(size + 1) // 2 :], imag[size // 2 :] = 0, 0


@compiled
def _run_fft_stage(
    real: Floats,
    imag: Floats,
    out_real: Floats,
    out_imag: Floats,
    stride: int,
    cosines: Floats,
    sines: Floats,
) -> None:
    """Do one radix-2 stage of Stockham's FFT, which needs no reordering at the end."""
    middle = len(real) // 2
    for group in range(0, middle, stride):
        cosine, sine = cosines[2 * group], sines[2 * group]
        for offset in range(stride):
            a, b = _u(group + offset), _u(group + offset + middle)
            low, high = _u(2 * group + offset), _u(2 * group + offset + stride)
            for number in range(real.shape[1]):
                lane = _u(number)
                x, y, z, w = real[a, lane], imag[a, lane], real[b, lane], imag[b, lane]
                out_real[low, lane], out_imag[low, lane] = x + z, y + w
                out_real[high, lane] = (x - z) * cosine + (y - w) * sine
                out_imag[high, lane] = (y - w) * cosine - (x - z) * sine


@compiled
def _compute_power(
    real: Floats, imag: Floats, cosines: Floats, sines: Floats, power: Floats
) -> None:
    """Compute the power spectrum of real samples from the complex FFT of their pairs."""
    half = len(real)
    for frequency in range(half + 1):
        a, b, row = _u(frequency % half), _u((half - frequency) % half), _u(frequency)
        cosine, sine = cosines[frequency], sines[frequency]
        for number in range(real.shape[1]):
            lane = _u(number)
            x, y, z, w = real[a, lane], imag[a, lane], real[b, lane], imag[b, lane]
            re = x + z + (y + w) * cosine - (x - z) * sine
            im = y - w - (x - z) * cosine - (y + w) * sine
            power[row, lane] = np.float32(0.25) * (re * re + im * im)


@compiled
def _compute_moments(features: Floats, frames: int) -> tuple[Doubles, Doubles]:
    """Compute each bin's mean and the sum of its squared deviations.

    Values are measured from the first frame, so that subtracting the sums loses no precision.
    """
    sums, squares = np.zeros(features.shape[1:]), np.zeros(features.shape[1:])
    for frame_group in range(len(features)):
        for mel in range(len(sums)):
            first, row = np.float64(features[0, mel, 0]), _u(mel)
            for lane in range(min(LANES, frames - frame_group * LANES)):
                value = features[_u(frame_group), row, _u(lane)] - first
                sums[row, _u(lane)] += value
                squares[row, _u(lane)] += value * value
    means = sums.sum(1) / frames
    return features[0, :, 0] + means, np.maximum(squares.sum(1) - frames * means**2, 0)
