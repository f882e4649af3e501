"""A compiled decoder for FLAC frames, as RFC 9639 lays them out in section 9.

It takes only frames that are beyond doubt: each follows the last without a gap, has the next
number and the stream's settings, passes both checksums, and holds samples within its bit depth.
At anything else it gives up.

A sample is predicted from those before it, so one subframe cannot be restored in parallel. But
subframes are independent: 16 are read into the lanes of one array, and restored together.

A `position` counts bits from the start of `data`. A function that reads returns the position after
what it read, or `_INVALID`.
"""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from asrdata.runtime.jit import compiled, compiling_in_turn, subroutine

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int32]

_LANES = 16
_TILE_ROWS = 256  # so many rows of all lanes fit the L1 cache
_LONGEST_ORDER = 32
_WORD_BITS = 56  # Of a word read at any position, at least so many bits are the data's.
_INVALID = -1
# Reading is by whole words, and a run of zeros must end somewhere.
_END_PADDING = b"\xff" * 16

_SYNC_CODE = 0x7FFC
_LEFT_SIDE, _SIDE_RIGHT, _MID_SIDE = 8, 9, 10
_CONSTANT, _VERBATIM, _FIRST_FIXED, _LAST_FIXED, _FIRST_LINEAR = 0, 1, 8, 12, 32
# By their codes in a frame's header. A code that is reserved, or has no one value, gives 0.
_BLOCK_SIZES = np.array([0, 192, 576, 1152, 2304, 4608, 0, 0, *(256 << n for n in range(8))])
_SAMPLE_RATES = np.array(
    [0, 88_200, 176_400, 192_000, 8000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000, 96_000]
)
_BIT_DEPTHS = np.array([0, 8, 12, 0, 16, 20, 24, 32])
_FIXED_COEFFICIENTS = np.array(
    [[0, 0, 0, 0], [1, 0, 0, 0], [2, -1, 0, 0], [3, -3, 1, 0], [4, -6, 4, -1]]
)


class Settings(NamedTuple):
    """What a stream's header says of all its frames."""

    sample_rate: int
    channels: int
    bit_depth: int  # at most 24
    block_size: int  # samples in the longest frame


class _Frame(NamedTuple):
    first_sample: int
    samples: int
    channel_coding: int
    subframes_position: int  # `_INVALID` if the header is not one of this stream


class _Lanes(NamedTuple):
    """Subframes side by side. The last axis of each array is the lane."""

    samples: Integers  # residuals until they are restored; after `_LONGEST_ORDER` unused rows
    coefficients: Integers  # the first is for the latest sample
    orders: Integers
    shifts: Integers
    wasted_bits: Integers
    # Of a frame, in the lane of its first channel:
    out_starts: NDArray[np.int64]  # where it starts in the output, which may be before 0
    sizes: Integers
    channel_codings: Integers


def decode_frames(content: bytes, settings: Settings, start: int, out: NDArray[np.float32]) -> bool:
    """Fill `out`, shaped (channels, samples), from sample `start`. Tell whether that succeeded.

    If `start` is 0, `content` must begin with the first frame. Otherwise it may begin earlier
    than the frame that holds `start`.
    """
    if numba.config.DISABLE_JIT:  # Python cannot run the parts that are written for LLVM.
        return False
    load_machine_code()
    return _run_kernel(content, settings, start, out)


@functools.cache
def load_machine_code() -> None:
    """Run the kernel once. Of several processes, one compiles it and the others load that."""
    if numba.config.DISABLE_JIT:
        return
    with compiling_in_turn(_decode_frames):
        _run_kernel(b"", Settings(16_000, 1, 16, 16), 0, np.empty((1, 0), np.float32))


def _run_kernel(content: bytes, settings: Settings, start: int, out: NDArray[np.float32]) -> bool:
    lanes = _Lanes(
        samples=_allocate_rows(_LONGEST_ORDER + settings.block_size),
        coefficients=_allocate_rows(_LONGEST_ORDER),
        orders=np.zeros(_LANES, np.int32),
        shifts=np.zeros(_LANES, np.int32),
        wasted_bits=np.zeros(_LANES, np.int32),
        out_starts=np.zeros(_LANES, np.int64),
        sizes=np.zeros(_LANES, np.int32),
        channel_codings=np.zeros(_LANES, np.int32),
    )
    data = np.frombuffer(content + _END_PADDING, np.uint8)
    return _decode_frames(data, 8 * len(content), settings, start, lanes, out)


def _allocate_rows(count: int) -> Integers:
    """Allocate rows of all lanes so that each is one cache line, and not parts of two."""
    values = np.empty((count + 1) * _LANES, np.int32)
    start = -values.ctypes.data // values.itemsize % _LANES
    return values[start : start + count * _LANES].reshape(count, _LANES)


@compiled
def _decode_frames(
    data: Bytes, end: int, settings: Settings, start: int, lanes: _Lanes, out: NDArray[np.float32]
) -> bool:
    position = _find_frame(data, end, settings, start) if start else 0
    stop = start + out.shape[1]
    next_sample = _read_frame_header(data, position, settings).first_sample if start else 0
    while next_sample < stop:
        used_lanes = 0
        while next_sample < stop and used_lanes + settings.channels <= _LANES:
            frame = _read_frame_header(data, position, settings)
            if frame.subframes_position == _INVALID or frame.first_sample != next_sample:
                return False
            position = _read_frame(data, position, end, settings, frame, lanes, used_lanes)
            if position == _INVALID:
                return False
            lanes.out_starts[used_lanes] = next_sample - start
            lanes.sizes[used_lanes] = frame.samples
            lanes.channel_codings[used_lanes] = frame.channel_coding
            used_lanes += settings.channels
            next_sample += frame.samples
        if not _restore_frames(lanes, used_lanes, settings, out):
            return False
    return True


# Frames


@subroutine
def _find_frame(data: Bytes, end: int, settings: Settings, sample: int) -> int:
    """Return the position of the frame that holds a sample, or else the end."""
    for position in range(0, end, 8):
        if data[position >> 3] == 0xFF:
            frame = _read_frame_header(data, position, settings)
            is_valid = frame.subframes_position != _INVALID
            if is_valid and 0 <= sample - frame.first_sample < frame.samples:
                return position
    return end


@subroutine
def _read_frame_header(data: Bytes, start: int, settings: Settings) -> _Frame:
    invalid = _Frame(0, 0, 0, _INVALID)
    codes = _read_unsigned(data, start, 32)
    numbers_samples = codes >> 16 & 1
    size_code = codes >> 12 & 15
    rate_code = codes >> 8 & 15
    channel_coding = codes >> 4 & 15
    depth_code = codes >> 1 & 7
    if codes >> 17 != _SYNC_CODE or codes & 1 or rate_code == 15 or channel_coding > _MID_SIDE:
        return invalid

    number, position = _read_frame_number(data, start + 32)
    if position == _INVALID or (not numbers_samples and number >> 31):
        return invalid

    samples = _BLOCK_SIZES[size_code]
    if size_code == 6 or size_code == 7:  # The size follows, in one byte or two.
        width = 8 * (size_code - 5)
        samples = _read_unsigned(data, position, width) + 1
        position += width

    if rate_code >= 12:  # The rate follows, in kHz, Hz or tens of Hz.
        width = 8 if rate_code == 12 else 16
        sample_rate = _read_unsigned(data, position, width) * (1000, 1, 10)[rate_code - 12]
        position += width
    else:
        sample_rate = _SAMPLE_RATES[rate_code] if rate_code else settings.sample_rate

    bit_depth = _BIT_DEPTHS[depth_code] if depth_code else settings.bit_depth
    channels = channel_coding + 1 if channel_coding < _LEFT_SIDE else 2
    position += 8  # the checksum
    if (
        sample_rate != settings.sample_rate
        or channels != settings.channels
        or bit_depth != settings.bit_depth
        or not 0 < samples <= settings.block_size
        or _compute_crc8(data[start >> 3 : position >> 3])
    ):
        return invalid
    first_sample = number if numbers_samples else number * settings.block_size
    return _Frame(first_sample, samples, channel_coding, position)


@subroutine
def _read_frame_number(data: Bytes, position: int) -> tuple[int, int]:
    """Read a number that is coded like UTF-8. Return it and the position after it."""
    leading_ones = _count_leading_zeros(~_peek(data, position))
    if leading_ones == 1 or leading_ones > 7:
        return 0, _INVALID
    number = _read_unsigned(data, position, 8) & (0x7F >> leading_ones)
    for _ in range(1, leading_ones):
        position += 8
        byte = _read_unsigned(data, position, 8)
        if byte >> 6 != 2:
            return 0, _INVALID
        number = number << 6 | byte & 0x3F
    return number, position + 8


@subroutine
def _read_frame(
    data: Bytes,
    start: int,
    end: int,
    settings: Settings,
    frame: _Frame,
    lanes: _Lanes,
    first_lane: int,
) -> int:
    """Read each channel's subframe into a lane, and verify the frame's checksum."""
    position = frame.subframes_position
    side_channel = 0 if frame.channel_coding == _SIDE_RIGHT else 1
    for channel in range(settings.channels):
        is_side = frame.channel_coding >= _LEFT_SIDE and channel == side_channel
        bit_depth = settings.bit_depth + is_side
        lane = first_lane + channel
        position = _read_subframe(data, position, frame.samples, bit_depth, lanes, lane)
        if position == _INVALID:
            return _INVALID
    padding_bits = -position % 8
    if _read_unsigned(data, position, padding_bits):
        return _INVALID
    position += padding_bits + 16
    if position > end or _compute_crc16(data[start >> 3 : position >> 3]):
        return _INVALID
    return position


# Subframes


@subroutine
def _read_subframe(
    data: Bytes, position: int, size: int, bit_depth: int, lanes: _Lanes, lane: int
) -> int:
    """Read a subframe as a predictor and its residuals, whichever way it is coded."""
    header = _read_unsigned(data, position, 8)
    position += 8
    kind = header >> 1
    wasted_bits = _count_leading_zeros(_peek(data, position)) + 1 if header & 1 else 0
    position += wasted_bits
    bit_depth -= wasted_bits
    if bit_depth <= 0:
        return _INVALID

    samples = lanes.samples[_LONGEST_ORDER : _LONGEST_ORDER + size, lane]
    coefficients = lanes.coefficients[:, lane]
    for tap in range(_LONGEST_ORDER):
        coefficients[tap] = 0
    lanes.orders[lane] = 0
    lanes.shifts[lane] = 0
    lanes.wasted_bits[lane] = wasted_bits

    if kind == _CONSTANT:
        value = _read_signed(data, position, bit_depth)
        for index in range(size):
            samples[index] = value
        return position + bit_depth
    if kind == _VERBATIM:
        return _read_plain_values(data, position, bit_depth, samples)

    is_fixed = _FIRST_FIXED <= kind <= _LAST_FIXED
    order = kind - _FIRST_FIXED if is_fixed else kind - _FIRST_LINEAR + 1
    if not (is_fixed or 0 < order <= _LONGEST_ORDER) or order >= size:
        return _INVALID
    lanes.orders[lane] = order
    position = _read_plain_values(data, position, bit_depth, samples[:order])
    if is_fixed:
        for tap in range(order):
            coefficients[tap] = _FIXED_COEFFICIENTS[order, tap]
    else:
        precision = _read_unsigned(data, position, 4) + 1
        shift = _read_unsigned(data, position + 4, 5)
        if precision > 15 or shift > 15:
            return _INVALID
        lanes.shifts[lane] = shift
        position = _read_plain_values(data, position + 9, precision, coefficients[:order])
    return _read_residuals(data, position, order, samples)


@subroutine
def _read_residuals(data: Bytes, position: int, order: int, samples: Integers) -> int:
    """Fill the samples after the first `order`, partition by partition."""
    method = _read_unsigned(data, position, 2)
    partitions = 1 << _read_unsigned(data, position + 2, 4)
    position += 6
    size = len(samples) // partitions
    if method > 1 or len(samples) % partitions or size < order:
        return _INVALID
    parameter_bits = 4 + method
    escape_code = (1 << parameter_bits) - 1
    for partition in range(partitions):
        residuals = samples[max(order, partition * size) : (partition + 1) * size]
        parameter = _read_unsigned(data, position, parameter_bits)
        position += parameter_bits
        if parameter == escape_code:
            width = _read_unsigned(data, position, 5)
            position = _read_plain_values(data, position + 5, width, residuals)
        else:
            position = _read_rice_codes(data, position, parameter, residuals)
        if position == _INVALID:
            return _INVALID
    return position


@subroutine
def _read_rice_codes(data: Bytes, position: int, parameter: int, out: Integers) -> int:
    """Read codes that are each a run of zeros, a one, and `parameter` low bits."""
    index = 0
    four_may_fit = 4 * (parameter + 3) <= _WORD_BITS
    while index < len(out):
        # Loading a word takes longer than decoding a code, so take four codes from each.
        while four_may_fit and index + 4 <= len(out):
            word = _peek(data, position)
            used_bits = 0
            for offset in range(4):
                zeros = _count_leading_zeros(word)
                length = zeros + 1 + parameter
                one_and_low_bits = np.int64(word >> np.uint64(-length & 63))
                folded = one_and_low_bits + ((zeros - 1) << parameter)
                out[np.uint64(index + offset)] = _unfold_sign(folded)
                word <<= np.uint64(length & 63)
                used_bits += length
            if used_bits > _WORD_BITS:
                break
            position += used_bits
            index += 4
        if index == len(out):
            break

        code_start = position
        while _read_unsigned(data, position, _WORD_BITS) == 0:
            position += _WORD_BITS
        position += _count_leading_zeros(_peek(data, position))
        folded = (position - code_start) << parameter
        folded |= _read_unsigned(data, position + 1, parameter)
        if folded >> 31:
            return _INVALID
        out[index] = _unfold_sign(folded)
        position += 1 + parameter
        index += 1
    return position


@subroutine
def _unfold_sign(folded: Any) -> Any:
    """Turn 0, 1, 2, 3, ... into 0, -1, 1, -2, ..."""
    return (folded >> 1) ^ -(folded & 1)


@subroutine
def _read_plain_values(data: Bytes, position: int, width: int, out: Integers) -> int:
    for index in range(len(out)):
        out[index] = _read_signed(data, position, width)
        position += width
    return position


# From residuals to samples


@subroutine
def _restore_frames(
    lanes: _Lanes, used_lanes: int, settings: Settings, out: NDArray[np.float32]
) -> bool:
    """Add the predictions to the residuals, and write the frames. Tell whether all is in range."""
    rows = 0
    order = 0
    largest_gain = 0
    for lane in range(used_lanes):
        rows = max(rows, lanes.sizes[lane])
        order = max(order, lanes.orders[lane])
        gain = 0
        for tap in range(lanes.orders[lane]):
            gain += abs(lanes.coefficients[tap, lane])
        largest_gain = max(largest_gain, gain)
    largest_sample = 1 << (settings.bit_depth - (settings.channels != 2))  # A side has a bit more.
    fits_32_bits = largest_gain * largest_sample < 2**31

    for tile_start in range(0, rows, _TILE_ROWS):
        tile_stop = min(rows, tile_start + _TILE_ROWS)
        for row in range(tile_start, tile_stop):
            if fits_32_bits:
                _add_32_bit_predictions(lanes, row, order)
            else:
                _add_64_bit_predictions(lanes, row, order)
        for first_lane in range(0, used_lanes, settings.channels):
            stop = min(tile_stop, lanes.sizes[first_lane])
            tile = lanes.samples[_LONGEST_ORDER + tile_start : _LONGEST_ORDER + stop]
            out_start = lanes.out_starts[first_lane] + tile_start
            for channel in range(settings.channels):
                if not _write_channel(lanes, tile, first_lane, channel, settings, out, out_start):
                    return False
    return True


@subroutine
def _write_channel(
    lanes: _Lanes,
    tile: Integers,
    first_lane: int,
    channel: int,
    settings: Settings,
    out: NDArray[np.float32],
    out_start: int,
) -> bool:
    """Write a channel of a frame's tile as floats. Tell whether it fits the bit depth."""
    full_scale = 1 << (settings.bit_depth - 1)
    scale = np.float32(1 / full_scale)
    coding = lanes.channel_codings[first_lane]
    is_paired = coding >= _LEFT_SIDE
    lane = first_lane if is_paired else first_lane + channel
    firsts, first_shift = tile[:, lane], lanes.wasted_bits[lane]
    seconds, second_shift = tile[:, lane + is_paired], lanes.wasted_bits[lane + is_paired]
    destination = out[channel]

    seen_bits = 0
    if not is_paired and 0 <= out_start <= len(destination) - len(tile):
        # The usual case has a loop of its own, without a branch.
        destination = destination[out_start:]
        for row in range(len(tile)):
            sample = np.int64(firsts[row]) << first_shift
            seen_bits |= sample + full_scale
            destination[row] = np.float32(sample) * scale
    else:
        for row in range(len(tile)):
            sample = np.int64(firsts[row]) << first_shift
            if is_paired:
                second = np.int64(seconds[row]) << second_shift
                left, right = _separate_stereo(sample, second, coding)
                sample = right if channel else left
            seen_bits |= sample + full_scale
            if 0 <= out_start + row < len(destination):
                destination[out_start + row] = np.float32(sample) * scale
    return seen_bits >> settings.bit_depth == 0


@subroutine
def _separate_stereo(first: int, second: int, coding: int) -> tuple[int, int]:
    """Return the left and right samples of a frame that codes their difference, the side."""
    if coding == _LEFT_SIDE:
        return first, first - second
    if coding == _SIDE_RIGHT:
        return first + second, second
    total = first << 1 | second & 1
    return (total + second) >> 1, (total - second) >> 1


def _make_predictor(sum_bits: int) -> Any:
    """Make a function that restores one row of all lanes, from the `order` rows before it.

    In each lane past its warm-up, it adds `sum(coefficients * earlier samples) >> shift`. It is
    written in LLVM's vector instructions, which Numba does not find by itself.
    """
    stored = ir.VectorType(ir.IntType(32), _LANES)
    summed = ir.VectorType(ir.IntType(sum_bits), _LANES)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes, row, order = arguments

        def point_at_rows(field: str) -> Any:
            index = _Lanes._fields.index(field)
            array = builder.extract_value(lanes, index)
            data = context.make_array(signature.args[0][index])(context, builder, array).data
            return builder.bitcast(data, stored.as_pointer())

        def load_row(rows: Any, index: Any = None) -> Any:
            address = rows if index is None else builder.gep(rows, [index])
            return builder.sext(builder.load(address, align=4), summed)

        current = builder.gep(
            point_at_rows("samples"), [builder.add(row, row.type(_LONGEST_ORDER))]
        )
        coefficients = point_at_rows("coefficients")

        # The latest sample comes last, so that the others need not wait for it.
        total = cgutils.alloca_once_value(builder, summed(None))
        with cgutils.for_range(builder, order) as loop:
            distance = builder.sub(order, loop.index)
            earlier = load_row(current, builder.neg(distance))
            coefficient = load_row(coefficients, builder.sub(distance, distance.type(1)))
            builder.store(
                builder.add(builder.load(total), builder.mul(coefficient, earlier)), total
            )
        prediction = builder.ashr(builder.load(total), load_row(point_at_rows("shifts")))

        row = builder.trunc(row, summed.element)
        row_in_first_lane = builder.insert_element(summed(None), row, row.type(0))
        row_in_all_lanes = builder.shuffle_vector(row_in_first_lane, summed(None), stored(None))
        is_warm = builder.icmp_signed(">=", row_in_all_lanes, load_row(point_at_rows("orders")))
        sample = builder.add(load_row(current), builder.select(is_warm, prediction, summed(None)))
        builder.store(builder.trunc(sample, stored), current, align=4)

    def add_predictions(_context: Any, lanes: Any, row: Any, order: Any) -> Any:
        return types.none(lanes, types.int64, types.int64), generate

    return intrinsic(add_predictions)


_add_32_bit_predictions = _make_predictor(32)
_add_64_bit_predictions = _make_predictor(64)


# Bits and checksums


@intrinsic  # type: ignore[untyped-decorator]
def _load_word(_context: Any, data: Any, byte: Any) -> Any:
    """Load eight bytes as a big-endian number. Like Numba, this needs a little-endian machine."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.gep(array.data, [arguments[1]])
        word = builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)
        return builder.bswap(word)

    return types.uint64(data, types.int64), generate


@subroutine
def _peek(data: Bytes, position: int) -> Any:
    """Return a word that starts with the bit at `position`. Beyond the data there are only ones."""
    return _load_word(data, min(position >> 3, len(data) - 8)) << np.uint64(position & 7)


@subroutine
def _read_unsigned(data: Bytes, position: int, width: int) -> Any:
    return np.int64(_peek(data, position) >> np.uint64(64 - width)) if width else 0


@subroutine
def _read_signed(data: Bytes, position: int, width: int) -> Any:
    return np.int64(_peek(data, position)) >> (64 - width) if width else 0


@subroutine
def _count_leading_zeros(word: Any) -> Any:
    return np.int64(leading_zeros(word))


def _make_crc_tables(polynomial: int, width: int, count: int) -> NDArray[np.uint16]:
    """Tabulate the checksum of each byte, when 0 to `count` - 1 bytes of zeros follow it."""
    remainders = np.arange(256) << (width - 8)
    tables = []
    for _ in range(count):
        for _ in range(8):
            remainders = (remainders << 1) ^ (remainders >> (width - 1)) * polynomial
        tables.append(remainders)
    return np.array(tables, np.uint16)


_CRC8_TABLE = _make_crc_tables(0x107, 8, 1)[0]
_CRC16_TABLES = _make_crc_tables(0x18005, 16, 16)


@subroutine
def _compute_crc8(data: Bytes) -> int:
    """Compute a header's checksum, which is 0 if the header ends in the right one."""
    crc = 0
    for byte in data:
        crc = _CRC8_TABLE[crc ^ byte]
    return crc


@subroutine
def _compute_crc16(data: Bytes) -> int:
    """Compute a frame's checksum likewise, 16 bytes at a step."""
    crc = 0
    whole = len(data) - len(data) % 16
    for start in range(0, whole, 16):
        rest = 0
        for offset in range(2, 16):
            rest ^= _CRC16_TABLES[15 - offset, data[np.uint64(start + offset)]]
        high = (crc >> 8) ^ data[np.uint64(start)]
        low = (crc & 0xFF) ^ data[np.uint64(start + 1)]
        crc = rest ^ _CRC16_TABLES[15, high] ^ _CRC16_TABLES[14, low]
    for byte in data[whole:]:
        crc = (crc << 8 & 0xFFFF) ^ _CRC16_TABLES[0, (crc >> 8) ^ byte]
    return crc
