"""FLAC's CRC-16, without a loop over bytes.

A frame is intact if, as a polynomial over bits, it is a multiple of (x + 1)(x^15 + x + 1). The
first factor asks for an even number of set bits. Modulo the second, x^(15k) = x^k + 1 for any power
of two k, so the top of the frame folds onto the rest in a few steps.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

_FOLDS = [(k, 15 * k, 2 ** (15 * k) - 1) for k in (2**n for n in range(16, -1, -1))]


def crc16_holds(frame: bytes) -> bool:
    """Tell whether a frame ends in its checksum."""
    number = int.from_bytes(frame, "big")
    if number.bit_count() % 2:
        return False
    for k, low_bits, mask in _FOLDS:
        while top := number >> low_bits:
            number = number & mask ^ top << k ^ top
    return number == 0


def check_crc16s(frames: Sequence[bytes]) -> list[bool]:
    """Tell the same of many frames, in a fraction of the time. Each is padded to the longest."""
    if not frames:
        return []
    # Zeros at the end multiply a polynomial by a power of x, which adds or removes neither factor.
    word_count = -(-max(map(len, frames)) // 8)
    padded = np.array(frames, f"S{8 * word_count}")
    words = padded.view(np.uint64).reshape(len(frames), word_count)
    total = np.bitwise_xor.reduce(words, axis=1, keepdims=True)
    is_odd = np.unpackbits(total.view(np.uint8), axis=1).sum(axis=1) % 2
    # Words, bytes and bits all fold by the same rule, since their sizes are powers of two.
    last_words = np.ascontiguousarray(_fold(words))
    last_bytes = _fold(np.asfortranarray(last_words.view(np.uint8)))
    remainders = _fold(np.asfortranarray(np.unpackbits(last_bytes, axis=1)))
    holds: list[bool] = (~remainders.any(axis=1) & (is_odd == 0)).tolist()
    return holds


def _fold(rows: NDArray[np.unsignedinteger]) -> NDArray[np.unsignedinteger]:
    """Fold each row, in place, onto its last 15 elements, and return those."""
    k = 1 << (rows.shape[1] // 15).bit_length()
    while k:
        while (count := min(rows.shape[1] - 15 * k, 14 * k)) > 0:
            top = rows[:, :count].copy(order="K")
            rows[:, 14 * k : 14 * k + count] ^= top
            rows[:, 15 * k : 15 * k + count] ^= top
            rows = rows[:, count:]
        k //= 2
    return rows
