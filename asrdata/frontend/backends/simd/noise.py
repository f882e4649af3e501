"""Gaussian noise, with the values of NumPy's `standard_normal` in a quarter of its time.

A row's generator draws its dither and then its masks, so a run can only be repeated if both the
values and the generator's next state are NumPy's. These are the same methods, O'Neill's PCG64 and
Marsaglia and Tsang's ziggurat, in one loop. It takes no branch on a value's sign, which is where
NumPy's loop spends most of its time.
"""

import functools
import math
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numpy.random import Generator
from numpy.typing import NDArray

from asrdata.frontend.backends.simd.vectors import Floats, instruction, view_as_input
from asrdata.runtime.jit import compiled, compiling_in_turn, inlined, subroutine

Wide = tuple[np.uint64, np.uint64]  # the high and the low half of 128 bits

_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# From its lowest bit on, a word of 32 bits holds a layer, a sign and a magnitude.
_LAYERS = 256
_MAGNITUDE_SHIFT = 9
_MAGNITUDES = 2**23
_TAIL_SIGN_BIT = 17  # In the tail, NumPy takes the sign from the magnitude.
_TAIL_START = 3.6541528853610088  # With this, the layers' equal areas add up to the whole curve.
_NO_WORD = -1


class Pcg(NamedTuple):
    """The state of a PCG64 generator. Each of its steps gives two words."""

    state: Wide
    increment: Wide
    spare_word: int


class Ziggurat(NamedTuple):
    """Layers of equal area that cover the bell curve. Layer 0 is the base, and layer 1 the top."""

    steps: Floats  # a unit of magnitude, for each layer and then for each with a minus sign
    limits: NDArray[np.uint32]  # Smaller magnitudes certainly lie under the curve.
    heights: Floats  # of the curve at each layer's outer edge


def add_gaussian_noise(samples: Floats, level: float, generator: Generator) -> Floats:
    """Give `samples + level * generator.standard_normal(...)` in float32."""
    if not isinstance(generator.bit_generator, np.random.PCG64) or numba.config.DISABLE_JIT:
        return samples + np.float32(level) * generator.standard_normal(len(samples), np.float32)
    load_machine_code()
    noisy, ziggurat = np.empty(len(samples), np.float32), _build_ziggurat()
    pcg = _add_noise(
        view_as_input(samples), np.float32(level), _read_pcg(generator), ziggurat, noisy
    )
    _write_pcg(pcg, generator)
    return noisy


@functools.cache
def load_machine_code() -> None:
    """Run the compiled loop once."""
    if numba.config.DISABLE_JIT:
        return
    samples, pcg = np.zeros(1, np.float32), _read_pcg(np.random.default_rng(0))
    with compiling_in_turn(_add_noise):
        _add_noise(view_as_input(samples), np.float32(1), pcg, _build_ziggurat(), samples)


def _read_pcg(generator: Generator) -> Pcg:
    def split(number: int) -> Wide:
        return np.uint64(number >> 64), np.uint64(number % 2**64)

    fields = generator.bit_generator.state
    spare_word = fields["uinteger"] if fields["has_uint32"] else _NO_WORD
    return Pcg(split(fields["state"]["state"]), split(fields["state"]["inc"]), spare_word)


def _write_pcg(pcg: Pcg, generator: Generator) -> None:
    fields, (high, low) = dict(generator.bit_generator.state), pcg.state
    fields["state"]["state"] = int(high) << 64 | int(low)
    fields["has_uint32"], fields["uinteger"] = (
        int(pcg.spare_word != _NO_WORD),
        max(0, pcg.spare_word),
    )
    generator.bit_generator.state = fields


@functools.cache
def _build_ziggurat() -> Ziggurat:
    def measure_height(x: float) -> float:
        return math.exp(-x * x / 2)

    tail_area = math.sqrt(math.pi / 2) * math.erfc(_TAIL_START / math.sqrt(2))
    area = _TAIL_START * measure_height(_TAIL_START) + tail_area
    edges = [_TAIL_START]
    while len(edges) < _LAYERS - 1:
        edges.append(math.sqrt(-2 * math.log(area / edges[-1] + measure_height(edges[-1]))))
    edges.reverse()
    # The base stands for its own rectangle and the tail together.
    widths = np.array([area / measure_height(_TAIL_START), *edges])
    inner_widths = np.array([_TAIL_START, 0, *edges[:-1]])
    return Ziggurat(
        steps=(np.concatenate([widths, -widths]) / _MAGNITUDES).astype(np.float32),
        limits=np.round(inner_widths / widths * _MAGNITUDES).astype(np.uint32),
        heights=np.array([1, *map(measure_height, edges)], np.float32),
    )


@compiled
def _add_noise(
    samples: Floats, level: np.float32, pcg: Pcg, ziggurat: Ziggurat, noisy: Floats
) -> Pcg:
    """Fill `noisy`, and return the generator's state after that."""
    done = 0
    while done < len(samples):
        # Nearly always, the two words of a step give two values. This loop does only that.
        while pcg.spare_word == _NO_WORD and done + 1 < len(samples):
            first_word, halfway = _draw_word(pcg)
            second_word, following = _draw_word(halfway)
            first, is_first_certain = _propose_value(first_word, ziggurat)
            second, is_second_certain = _propose_value(second_word, ziggurat)
            if not (is_first_certain and is_second_certain):
                break
            noisy[np.uint64(done)] = samples[np.uint64(done)] + level * first
            noisy[np.uint64(done + 1)] = samples[np.uint64(done + 1)] + level * second
            done, pcg = done + 2, following
        if done < len(samples):
            value, pcg = _draw_value(pcg, ziggurat)
            noisy[done] = samples[done] + level * value
            done += 1
    return pcg


@inlined
def _propose_value(word: np.uint32, ziggurat: Ziggurat) -> tuple[np.float32, bool]:
    """Turn a word into a value, and tell whether that certainly lies under the curve."""
    magnitude = word >> _MAGNITUDE_SHIFT
    value = np.float32(magnitude) * ziggurat.steps[word % (2 * _LAYERS)]
    return value, magnitude < ziggurat.limits[word % _LAYERS]


@inlined
def _draw_value(pcg: Pcg, ziggurat: Ziggurat) -> tuple[np.float32, Pcg]:
    """Draw one value, with as many words as that takes."""
    while True:
        word, pcg = _draw_word(pcg)
        value, is_certain = _propose_value(word, ziggurat)
        if is_certain:
            return value, pcg
        layer = word % _LAYERS
        if layer == 0:
            value, pcg = _draw_from_tail(pcg)
            return (-value if (word >> _TAIL_SIGN_BIT) & 1 else value), pcg
        share, pcg = _draw_uniform(pcg)
        bottom, top = ziggurat.heights[layer], ziggurat.heights[layer - 1]
        if (top - bottom) * share + bottom < math.exp(-0.5 * value * value):
            return value, pcg


@subroutine
def _draw_from_tail(pcg: Pcg) -> tuple[np.float32, Pcg]:
    """Draw a positive value from beyond the base layer's rectangle."""
    while True:
        first, pcg = _draw_uniform(pcg)
        second, pcg = _draw_uniform(pcg)
        beyond, depth = np.float32(-1 / _TAIL_START) * np.log1p(-first), -np.log1p(-second)
        if depth + depth > beyond * beyond:
            return np.float32(_TAIL_START) + beyond, pcg


@inlined
def _draw_uniform(pcg: Pcg) -> tuple[np.float32, Pcg]:
    """Draw a number from 0 to 1, of a word's upper 24 bits."""
    word, pcg = _draw_word(pcg)
    return np.float32(word >> 8) * np.float32(2**-24), pcg


@inlined
def _draw_word(pcg: Pcg) -> tuple[np.uint32, Pcg]:
    """Draw 32 bits: the low half of a step's output, and the next time its high half."""
    if pcg.spare_word != _NO_WORD:
        return np.uint32(pcg.spare_word), Pcg(pcg.state, pcg.increment, _NO_WORD)
    high, low = _step_state(pcg.state, pcg.increment)
    folded, turn = high ^ low, high >> np.uint64(58)
    output = folded >> turn | folded << (-turn & np.uint64(63))
    return np.uint32(output), Pcg(
        (high, low), pcg.increment, int(np.int64(output >> np.uint64(32)))
    )


@instruction
def _step_state(_: Any, state: Any, increment: Any) -> Any:
    """Multiply and add in 128 bits, for which Numba has no type."""
    half, whole = ir.IntType(64), ir.IntType(128)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        def join(pair: Any) -> Any:
            high, low = (builder.zext(builder.extract_value(pair, at), whole) for at in (0, 1))
            return builder.or_(builder.shl(high, whole(64)), low)

        result = builder.add(builder.mul(join(values[0]), whole(_PCG_MULTIPLIER)), join(values[1]))
        halves = builder.trunc(builder.lshr(result, whole(64)), half), builder.trunc(result, half)
        return context.make_tuple(builder, signature.return_type, halves)

    wide = types.UniTuple(types.uint64, 2)
    return wide(wide, wide), emit
