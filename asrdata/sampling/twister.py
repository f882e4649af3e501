"""Python's `random.Random`, draw for draw, inside compiled loops.

Lhotse shuffles with it, so an exact replay needs the same Mersenne Twister and the same way of
turning its 32-bit words into indices. A generator is one array: the state, the words that the
state gives, and the position of the next word.
"""

import random

import numpy as np
from numpy.typing import NDArray

from asrdata.runtime.jit import compiled

Twister = NDArray[np.uint32]
Indices = NDArray[np.int32]

_WORDS = 624
_MIDDLE = 397
_POSITION = 2 * _WORDS


def make_python_twister(seed: int) -> Twister:
    """Make the twister of `random.Random(seed)`."""
    return _make_twister(_seed_like_python(seed))


def make_torch_twister(seed: int) -> Twister:
    """Make the twister of `torch.Generator().manual_seed(seed)`, which seeds as NumPy does."""
    return _make_twister(np.random.RandomState(seed & 0xFFFFFFFF).get_state()[1])  # type: ignore[index]


def make_python_generator(seed: int) -> np.random.RandomState:
    """Make a generator whose `random_sample` gives what `random.Random(seed).random` gives."""
    generator = np.random.RandomState()
    generator.set_state(("MT19937", _seed_like_python(seed), _WORDS, 0, 0.0))
    return generator


def _seed_like_python(seed: int) -> Twister:
    return np.array(random.Random(int(seed)).getstate()[1][:_WORDS], np.uint32)


def _make_twister(state: Twister) -> Twister:
    twister = np.zeros(_POSITION + 1, np.uint32)
    twister[:_WORDS], twister[_POSITION] = state, _WORDS
    return twister


@compiled
def _twist(word: np.uint32, following: np.uint32, middle: np.uint32) -> np.uint32:
    mixed = np.uint32((word & 0x80000000) | (following & 0x7FFFFFFF))
    return np.uint32(middle ^ (mixed >> 1) ^ (np.uint32(mixed & 1) * np.uint32(0x9908B0DF)))


@compiled
def _refill(twister: Twister) -> None:
    # Three plain loops, with no wrap-around in their indices, so that they become vector code.
    split = _WORDS - _MIDDLE
    for i in range(split):
        twister[i] = _twist(twister[i], twister[i + 1], twister[i + _MIDDLE])
    for i in range(_MIDDLE - 1):
        twister[i + split] = _twist(twister[i + split], twister[i + split + 1], twister[i])
    twister[_WORDS - 1] = _twist(twister[_WORDS - 1], twister[0], twister[_MIDDLE - 1])
    for i in range(_WORDS):
        word = twister[i]
        word = np.uint32(word ^ (word >> 11))
        word = np.uint32(word ^ ((word << 7) & 0x9D2C5680))
        word = np.uint32(word ^ ((word << 15) & 0xEFC60000))
        twister[_WORDS + i] = word ^ (word >> 18)
    twister[_POSITION] = 0


@compiled
def draw_word(twister: Twister) -> np.int64:
    if twister[_POSITION] == _WORDS:
        _refill(twister)
    twister[_POSITION] += 1
    return np.int64(twister[_WORDS + twister[_POSITION] - 1])


@compiled
def _bit_length(number: int) -> int:
    bits = 0
    while number >> bits:
        bits += 1
    return bits


@compiled
def draw_below(twister: Twister, limit: int) -> int:
    """Draw as `randrange(limit)` does: take a word's top bits, and again if they are too many."""
    shift = 32 - _bit_length(limit)
    while True:
        value = draw_word(twister) >> shift
        if value < limit:
            return int(value)


@compiled
def shuffle_range(twister: Twister, count: int, order: Indices, picks: Indices) -> None:
    """Fill `order[:count]` as `shuffle(list(range(count)))` would. `picks` is scratch space.

    Nearly all of a replay's time is spent here. A rejected draw cannot be predicted, so the draws
    are collected first, without a branch: a rejected one is overwritten by the next. Unsigned
    indices spare Numba's test for negative ones.
    """
    one = np.uint64(1)
    last = np.uint64(max(count - 1, 0))
    position = np.uint64(twister[_POSITION])
    words = twister[_WORDS:_POSITION]
    while last > 0:
        bits = _bit_length(int(np.int64(last)) + 1)
        shift, floor = np.uint64(32 - bits), np.uint64(max((1 << (bits - 1)) - 1, 1))
        while last >= floor:
            if position == _WORDS:
                _refill(twister)
                position = np.uint64(0)
            pick = np.uint64(words[position]) >> shift
            position += one
            picks[last] = pick
            last -= np.uint64(pick <= last)
    twister[_POSITION] = position
    for i in range(count):
        order[i] = i
    for i in range(count - 1, 0, -1):
        here = np.uint64(i)
        there = np.uint64(np.uint32(picks[here]))
        order[here], order[there] = order[there], order[here]
