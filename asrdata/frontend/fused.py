"""Windowing, FFT and mel filters in one compiled pass, for statistics on a CPU.

Each array holds `LANES` consecutive frames side by side, so every step is a plain loop over
frames, which becomes vector code, and everything stays in the cache. Unsigned indices spare
Numba's test for negative ones, which would stop that.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asrdata.compiled import compiled
from asrdata.config.features import FeaturizerConfig
from asrdata.frontend import filters

Floats = NDArray[np.float32]

LANES = 64
_u = np.uint64


@dataclass(frozen=True)
class FusedMel:
    hop: int
    window: Floats  # filled up with zeros to the size of the FFT
    cosines: Floats
    sines: Floats
    mel_filters: Floats  # (mel bins, frequencies)

    @classmethod
    def if_suited(cls, config: FeaturizerConfig) -> "FusedMel | None":
        size = config.fft_size
        works_on_frames = config.remove_dc or config.use_energy or config.preemph_mode == "frame"
        is_plain_mel = config.mag_power == 2 and not config.power_offset and config.mel_scale
        if size & (size - 1) or size < 8 or works_on_frames or not is_plain_mel:
            return None
        angles = 2 * np.pi * np.arange(size // 2 + 1) / size
        window = np.pad(filters.window(config), (0, size - config.window_samples))
        arrays = window, np.cos(angles), np.sin(angles), filters.mel_filters(config).T
        return cls(config.hop_samples, *(np.ascontiguousarray(a, np.float32) for a in arrays))

    def __call__(self, signal: Floats, count: int, window_samples: int) -> Floats:
        """Mel energies of the first `count` windows, as (windows, mel bins)."""
        out = np.empty((len(self.mel_filters), -(-count // LANES) * LANES), np.float32)
        _mel_energies(
            signal,
            count,
            self.hop,
            window_samples,
            self.window,
            self.cosines,
            self.sines,
            self.mel_filters,
            out,
        )
        return out[:, :count].T


@compiled
def _mel_energies(
    signal: Floats,
    count: int,
    hop: int,
    used: int,
    window: Floats,
    cosines: Floats,
    sines: Floats,
    mel_filters: Floats,
    out: Floats,
) -> None:
    half = len(window) // 2
    # A real FFT as a complex one of half the size: even samples are real, odd ones imaginary.
    real, imag = np.zeros((half, LANES), np.float32), np.zeros((half, LANES), np.float32)
    spare_real, spare_imag = np.empty_like(real), np.empty_like(imag)
    power = np.empty((half + 1, LANES), np.float32)
    spans = [np.flatnonzero(weights) for weights in mel_filters]
    for first in range(0, count, LANES):
        _load(signal[first * hop :], min(LANES, count - first), hop, used, window, real, imag)
        stride = 1
        while stride < half:
            _butterflies(real, imag, spare_real, spare_imag, stride, cosines, sines)
            real, imag, spare_real, spare_imag = spare_real, spare_imag, real, imag
            stride *= 2
        _real_power(real, imag, cosines, sines, power)
        for mel in range(len(mel_filters)):
            total = out[mel, first : first + LANES]
            total[:] = 0
            for frequency in spans[mel]:
                weight, row = mel_filters[mel, frequency], _u(frequency)
                for lane in range(LANES):
                    total[_u(lane)] += weight * power[row, _u(lane)]


@compiled
def _load(
    signal: Floats, lanes: int, hop: int, used: int, window: Floats, real: Floats, imag: Floats
) -> None:
    for pair in range(used // 2):
        even, odd, row = window[2 * pair], window[2 * pair + 1], _u(pair)
        for lane in range(lanes):
            at = _u(lane * hop + 2 * pair)
            real[row, _u(lane)] = signal[at] * even
            imag[row, _u(lane)] = signal[at + _u(1)] * odd
    real[used // 2 :], imag[used // 2 :] = 0, 0
    for lane in range(lanes * (used % 2)):
        real[used // 2, lane] = signal[lane * hop + used - 1] * window[used - 1]


@compiled
def _butterflies(
    real: Floats,
    imag: Floats,
    out_real: Floats,
    out_imag: Floats,
    stride: int,
    cosines: Floats,
    sines: Floats,
) -> None:
    """One radix-2 stage of Stockham's FFT, which needs no reordering at the end."""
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
def _real_power(real: Floats, imag: Floats, cosines: Floats, sines: Floats, power: Floats) -> None:
    """Part the spectra of the even and the odd samples, and join them into that of all."""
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
