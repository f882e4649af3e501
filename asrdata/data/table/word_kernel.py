"""Counting the words of a large block without making a Python string of each."""

import numpy as np
from numpy.typing import NDArray

from asrdata.runtime.jit import compiled, inlined

Integers = NDArray[np.int64]
Bytes = NDArray[np.uint8]

_SPACE = ord(" ")
_FIRST_BITS = 15  # The table has 2**bits slots, and this many suit a block of ordinary text.
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_FULL = -1


def count_words_quickly(text: bytes) -> tuple[list[str], Integers]:
    """Count the words between the spaces of UTF-8 text, in the order in which each first occurs."""
    # The padding ends the last word, and lets eight bytes be read from the start of any.
    codes = np.frombuffer(text + b" " * 8, np.uint8)
    eights = np.ndarray(len(text) + 1, "<u8", codes, strides=(1,))
    ends = np.flatnonzero(codes[: len(text) + 1] == _SPACE)
    bits = _FIRST_BITS
    while True:
        slots = np.zeros(1 << bits, np.int32)
        words = np.empty((1 << (bits - 1), 4), np.int64)
        count = _tally_words(eights, ends, slots, words, 64 - bits)
        if count != _FULL:
            break
        bits += 2
    joined = np.empty(int(words[:count, 2].sum()) + count, np.uint8)
    _join_words(codes, words[:count], joined)
    return joined.tobytes().decode().split(" ")[:-1], words[:count, 3].copy()


@compiled
def _tally_words(
    eights: NDArray[np.uint64],
    ends: Integers,
    slots: NDArray[np.int32],
    words: Integers,
    shift: int,
) -> int:
    """Fill a row of `words` with the hash, start, length and count of each distinct word.

    `eights` has the eight bytes from each place on. `slots` is a hash table of the rows' numbers
    plus 1. It returns the number of rows, or _FULL if there are too few.
    """
    count, start, last_slot = 0, 0, len(slots) - 1
    for end in ends:
        length = end - start
        if length:
            # For up to eight bytes of a given length, equal hashes mean equal words.
            mixed = np.uint64(0)
            for place in range(start, end, 8):
                mixed = (mixed ^ _read_up_to(eights, place, end)) * _MIXER
            slot, key = np.int64(mixed >> np.uint64(shift)), np.int64(mixed)
            while slots[slot]:
                word = slots[slot] - 1
                if (
                    words[word, 0] == key
                    and words[word, 2] == length
                    and (length <= 8 or _are_equal(eights, words[word, 1], start, length))
                ):
                    words[word, 3] += 1
                    break
                slot = (slot + 1) & last_slot
            else:
                if count == len(words):
                    return _FULL
                words[count, 0], words[count, 1] = key, start
                words[count, 2], words[count, 3] = length, 1
                count += 1
                slots[slot] = count
        start = end + 1
    return count


@inlined
def _read_up_to(eights: NDArray[np.uint64], place: int, end: int) -> np.uint64:
    """Read eight bytes, with zeros for those from `end` on."""
    unwanted_bits = np.uint64(8 * max(place + 8 - end, 0))
    value: np.uint64 = eights[place] << unwanted_bits >> unwanted_bits
    return value


@inlined
def _are_equal(eights: NDArray[np.uint64], first: int, second: int, length: int) -> bool:
    for offset in range(0, length, 8):
        ours = _read_up_to(eights, first + offset, first + length)
        if ours != _read_up_to(eights, second + offset, second + length):
            return False
    return True


@compiled
def _join_words(codes: Bytes, words: Integers, joined: Bytes) -> None:
    """Copy each word with the space that follows it."""
    size = 0
    for word in range(len(words)):
        for place in range(words[word, 1], words[word, 1] + words[word, 2] + 1):
            joined[size] = codes[place]
            size += 1
