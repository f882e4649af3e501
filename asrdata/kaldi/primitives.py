"""The words and numbers from which Kaldi builds its objects, in binary and in text."""

import re
import struct

import numpy as np
from numpy.typing import DTypeLike

from asrdata.kaldi.cursor import CUT_SHORT, Array, Cursor

BINARY_MARK = b"\0B"
INT32 = struct.Struct("<bi")  # A binary number follows a byte that gives its size.
END_OF_WORD = re.compile(rb"[\0-\x20\x7f]")
END_OF_LINE = re.compile(rb"[\0\n]")
_END_OF_SPACE = re.compile(rb"\S")
_END_OF_LIST = re.compile(rb"[\0\[\]]")


def skip_space(cursor: Cursor) -> None:
    cursor.take_until(_END_OF_SPACE)


def accept_token(cursor: Cursor, token: str, binary: bool) -> bool:
    if not binary:
        skip_space(cursor)
    return cursor.accept(f"{token} ".encode() if binary else token.encode())


def expect_token(cursor: Cursor, token: str, binary: bool) -> None:
    if not accept_token(cursor, token, binary):
        raise cursor.make_mismatch_error(token)


def read_word(cursor: Cursor, binary: bool, what: str) -> bytes:
    if not binary:
        skip_space(cursor)
    word = cursor.take_until(END_OF_WORD)
    if not word or (binary and not cursor.accept(b" ")):
        raise cursor.make_mismatch_error(what)
    return word


def read_integer(cursor: Cursor, binary: bool, what: str) -> int:
    if not binary:
        return int(parse_numbers(cursor, [read_word(cursor, binary, what)], np.int32)[0])
    if not cursor.accept(b"\4"):
        raise cursor.make_mismatch_error(what)
    return int.from_bytes(cursor.take(4, what), "little", signed=True)


def read_count(cursor: Cursor, binary: bool, what: str) -> int:
    start = cursor.position
    if (count := read_integer(cursor, binary, what)) < 0:
        raise cursor.error(f"{what} is {count}", at=start)
    return count


def read_float(cursor: Cursor, binary: bool, what: str) -> float:
    if not binary:
        return float(parse_numbers(cursor, [read_word(cursor, binary, what)], np.float32)[0])
    for size, dtype in (b"\4", "<f4"), (b"\10", "<f8"):
        if cursor.accept(size):
            return float(cursor.array(dtype, 1, what)[0])
    raise cursor.make_mismatch_error(what)


def read_line(cursor: Cursor) -> bytes:
    line = cursor.take_until(END_OF_LINE)
    if not cursor.accept(b"\n"):
        raise cursor.error("the line has no end", f"{CUT_SHORT} If it is whole, add a newline.")
    return line


def read_between_brackets(cursor: Cursor) -> bytes:
    """Read the text between [ and ]."""
    expect_token(cursor, "[", binary=False)
    content = cursor.take_until(_END_OF_LIST)
    expect_token(cursor, "]", binary=False)
    return content


def parse_numbers(cursor: Cursor, words: list[bytes], dtype: DTypeLike) -> Array:
    """Parse words that the cursor has just passed, so that an error can say where they were."""
    is_integer = np.dtype(dtype).kind == "i"
    try:
        numbers = np.array(list(map(int if is_integer else float, words)))
    except ValueError as error:
        culprit = str(error).partition(": ")[2].removeprefix("b")[:40]
        kind = "an integer" if is_integer else "a number"
        raise cursor.error(f"{culprit}, in the text that ends here, is not {kind}") from None
    if is_integer and not fits_int32(numbers):
        raise cursor.error("an integer in the text that ends here needs more than 32 bits")
    with np.errstate(over="ignore"):
        return numbers.astype(dtype)


def fits_int32(numbers: Array) -> bool:
    return not numbers.size or bool(numbers.min() >= -(2**31) and numbers.max() < 2**31)
