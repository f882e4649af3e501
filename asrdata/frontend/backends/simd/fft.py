"""The power spectra of `LANES` frames at once, computed in place.

Vector n of the work array holds sample n of every frame. Two neighbouring vectors are read as the
real and the imaginary part of one point, which makes the real FFT a complex one of half the size.
That one decimates in frequency, in passes of radix 8 and 4. It leaves its results out of order, and
they stay so: the mel filters look up where each frequency lies.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asrdata.frontend.backends.simd.vectors import LANES, Floats, Vector, broadcast, load, store
from asrdata.runtime.jit import inlined, subroutine

Point = tuple[Vector, Vector]  # the real and the imaginary parts
Places = NDArray[np.uint32]

_POINT = 2 * LANES  # floats
_SQRT_HALF = math.sqrt(0.5)


class FftPlan(NamedTuple):
    """The passes and the tables of a real FFT of one size."""

    radices: Places
    twiddles: Floats  # (size, 2): the cosine and the sine of each multiple of 2π / size
    places: Places  # where in the work array the power of each frequency ends up


def plan_fft(size: int) -> FftPlan:
    """Plan a real FFT whose size is a power of two, and at least 8."""
    points = size // 2
    bits = points.bit_length() - 1
    fours = -bits % 3
    radices = [8] * ((bits - 2 * fours) // 3) + [4] * fours
    # Each pass sorts by the next digit of the frequency, from the lowest.
    order = np.arange(points).reshape(radices).transpose().reshape(-1)
    # The highest frequency has no point of its own, and takes the second half of the first.
    places = np.append(order * _POINT, LANES)
    angles = 2 * np.pi * np.arange(size) / size
    twiddles = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return FftPlan(
        np.array(radices, np.uint32), twiddles.astype(np.float32), places.astype(np.uint32)
    )


@subroutine
def compute_power_spectra(work: Floats, plan: FftPlan) -> None:
    """Replace the frames in `work` with four times their power, at the plan's `places`."""
    points = len(plan.places) - 1
    span = points
    for radix in plan.radices:
        if radix == 8:
            _run_radix_8_pass(work, points, span, plan.twiddles)
        else:
            _run_radix_4_pass(work, points, span, plan.twiddles)
        span //= radix
    _separate_powers(work, plan.places, plan.twiddles)


@inlined
def _run_radix_8_pass(work: Floats, points: int, span: int, twiddles: Floats) -> None:
    """Split each transform of `span` points into eight shorter ones."""
    step, turn_step = span // 8 * _POINT, 2 * points // span
    for first in range(0, points, span):
        for offset in range(span // 8):
            at, turn = (first + offset) * _POINT, offset * turn_step
            sum0, difference0 = _butterfly(_load(work, at), _load(work, at + 4 * step))
            sum1, difference1 = _butterfly(_load(work, at + step), _load(work, at + 5 * step))
            sum2, difference2 = _butterfly(_load(work, at + 2 * step), _load(work, at + 6 * step))
            sum3, difference3 = _butterfly(_load(work, at + 3 * step), _load(work, at + 7 * step))
            x0, x2, x4, x6 = _transform_4(sum0, sum1, sum2, sum3)
            x1, x3, x5, x7 = _transform_4(
                difference0,
                _turn_eighth(difference1),
                _turn_quarter(difference2),
                _turn_quarter(_turn_eighth(difference3)),
            )
            if turn:
                x1 = _turn(x1, twiddles, turn)
                x2 = _turn(x2, twiddles, 2 * turn)
                x3 = _turn(x3, twiddles, 3 * turn)
                x4 = _turn(x4, twiddles, 4 * turn)
                x5 = _turn(x5, twiddles, 5 * turn)
                x6 = _turn(x6, twiddles, 6 * turn)
                x7 = _turn(x7, twiddles, 7 * turn)
            _store_4(work, at, step, x0, x1, x2, x3)
            _store_4(work, at + 4 * step, step, x4, x5, x6, x7)


@inlined
def _run_radix_4_pass(work: Floats, points: int, span: int, twiddles: Floats) -> None:
    """Split each transform of `span` points into four shorter ones."""
    step, turn_step = span // 4 * _POINT, 2 * points // span
    for offset in range(span // 4):
        turn = offset * turn_step
        for first in range(offset, points, span):
            at = first * _POINT
            x0, x1, x2, x3 = _transform_4(
                _load(work, at),
                _load(work, at + step),
                _load(work, at + 2 * step),
                _load(work, at + 3 * step),
            )
            if turn:
                x1 = _turn(x1, twiddles, turn)
                x2 = _turn(x2, twiddles, 2 * turn)
                x3 = _turn(x3, twiddles, 3 * turn)
            _store_4(work, at, step, x0, x1, x2, x3)


@inlined
def _separate_powers(work: Floats, places: Places, twiddles: Floats) -> None:
    """Turn the complex FFT of pairs of samples into the power of the real samples.

    A frequency and its mirror image share two points, which hold the spectra of the even and of
    the odd samples.
    """
    points = len(places) - 1
    for low in range(points // 2 + 1):
        low_place, high_place = places[np.uint64(low)], places[np.uint64(points - low)]
        low_real, low_imag = _load(work, low_place)
        high_real, high_imag = _load(work, high_place if low else low_place)
        even = low_real + high_real, low_imag - high_imag
        odd = low_imag + high_imag, high_real - low_real
        at_low, at_high = _butterfly(even, _turn(odd, twiddles, low))
        store(work, low_place, at_low[0] * at_low[0] + at_low[1] * at_low[1])
        store(work, high_place, at_high[0] * at_high[0] + at_high[1] * at_high[1])


@inlined
def _transform_4(a: Point, b: Point, c: Point, d: Point) -> tuple[Point, Point, Point, Point]:
    """Compute the Fourier transform of four points."""
    even_sum, even_difference = _butterfly(a, c)
    odd_sum, odd_difference = _butterfly(b, d)
    x0, x2 = _butterfly(even_sum, odd_sum)
    x1, x3 = _butterfly(even_difference, _turn_quarter(odd_difference))
    return x0, x1, x2, x3


@inlined
def _butterfly(a: Point, b: Point) -> tuple[Point, Point]:
    """Compute the sum and the difference of two points."""
    return (a[0] + b[0], a[1] + b[1]), (a[0] - b[0], a[1] - b[1])


@inlined
def _turn(point: Point, twiddles: Floats, angle: int) -> Point:
    """Turn a point clockwise by one of the plan's angles."""
    real, imag = point
    row = np.uint64(angle)  # Numba tests a signed index for being negative.
    cosine, sine = broadcast(twiddles[row, 0]), broadcast(twiddles[row, 1])
    return real * cosine + imag * sine, imag * cosine - real * sine


@inlined
def _turn_quarter(point: Point) -> Point:
    real, imag = point
    return imag, real * broadcast(-1)


@inlined
def _turn_eighth(point: Point) -> Point:
    real, imag = point
    return (real + imag) * broadcast(_SQRT_HALF), (imag - real) * broadcast(_SQRT_HALF)


@inlined
def _load(work: Floats, place: int) -> Point:
    return load(work, place), load(work, place + LANES)


@inlined
def _store_4(work: Floats, place: int, step: int, a: Point, b: Point, c: Point, d: Point) -> None:
    _store(work, place, a)
    _store(work, place + step, b)
    _store(work, place + 2 * step, c)
    _store(work, place + 3 * step, d)


@inlined
def _store(work: Floats, place: int, point: Point) -> None:
    store(work, place, point[0])
    store(work, place + LANES, point[1])
