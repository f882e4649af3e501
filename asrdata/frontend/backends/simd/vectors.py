"""Vectors of `LANES` floats, as a type that Numba keeps in the processor's registers.

Numba vectorizes only simple loops, and at half the width on some processors. These vectors are
LLVM's own, which it maps to AVX-512, AVX2 or NEON. They take `+`, `-`, `*` and `/`, and exist
only in compiled code.

Places count floats from the start of a contiguous float32 array. Nothing checks their bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Vector: TypeAlias = Any

_CPU_FEATURES = numba.config.CPU_FEATURES
if _CPU_FEATURES is None:
    _CPU_FEATURES = get_host_cpu_features()
# A register's worth. With wider vectors, a pass of the FFT would run out of registers.
LANES = 16 if "+avx512f" in (_CPU_FEATURES) else 8
_FLOAT_BYTES = 4
_FLOATS = ir.VectorType(ir.FloatType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA_BITS = 23


class _VectorType(types.Type):  # type: ignore[misc]
    """Numba's name for a vector."""


_VECTOR = _VectorType(f"float32x{LANES}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: _VectorType) -> None:
        super().__init__(manager, numba_type, _FLOATS)


def allocate_vectors(count: int) -> Floats:
    """Make an array of zeros for `count` vectors, none of which straddles two cache lines."""
    spare = np.zeros((count + 1) * LANES, np.float32)
    start = -(spare.ctypes.data // _FLOAT_BYTES) % LANES
    return spare[start : start + count * LANES]


def view_as_input(values: NDArray[Any]) -> Floats:
    """Give values as a read-only contiguous array. Numba would compile again for any other kind."""
    view: Floats = np.require(values, np.float32, ("C", "ALIGNED")).view()
    view.flags.writeable = False
    return view


def instruction(definition: Callable[..., Any]) -> Callable[..., Any]:
    """Register a function that takes its arguments' types, and gives a signature and an emitter."""
    function: Callable[..., Any] = intrinsic(definition)
    return function


@instruction
def load(_: Any, array: Any, place: Any) -> Any:
    """Read the vector that starts at a place."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return builder.load(_point_at(builder, data, values[1]), align=_FLOAT_BYTES)

    return _VECTOR(array, types.intp), emit


@instruction
def store(_: Any, array: Any, place: Any, vector: Any) -> Any:
    """Write a vector from a place on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(array)(context, builder, values[0]).data
        builder.store(values[2], _point_at(builder, data, values[1]), align=_FLOAT_BYTES)

    return types.void(array, types.intp, _VECTOR), emit


@instruction
def broadcast(_: Any, number: Any) -> Any:
    """Make a vector with one number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        empty = ir.Constant(_FLOATS, ir.Undefined)
        first = builder.insert_element(empty, values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, empty, _INTEGERS([0] * LANES))

    return _VECTOR(types.float32), emit


@instruction
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Compute `left * right + addend`, where it matters that just this product is not rounded."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, name = ir.FunctionType(_FLOATS, [_FLOATS] * 3), f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return _VECTOR(_VECTOR, _VECTOR, _VECTOR), emit


@instruction
def clamp(_: Any, vector: Any, floor: Any) -> Any:
    """Raise each lane to a floor. A NaN stays one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_below = builder.fcmp_ordered("<", values[0], values[1])
        return builder.select(is_below, values[1], values[0])

    return _VECTOR(_VECTOR, _VECTOR), emit


@instruction
def split_exponent(_: Any, vector: Any) -> Any:
    """Split positive normal numbers into a mantissa from √½ to √2, and an exponent of 2."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lowest_mantissa = int(np.float32(math.sqrt(0.5)).view(np.int32))
        shift = _INTEGERS([_MANTISSA_BITS] * LANES)
        bits = builder.bitcast(values[0], _INTEGERS)
        exponent = builder.ashr(builder.sub(bits, _INTEGERS([lowest_mantissa] * LANES)), shift)
        mantissa = builder.sub(bits, builder.shl(exponent, shift))
        parts = builder.bitcast(mantissa, _FLOATS), builder.sitofp(exponent, _FLOATS)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_VECTOR, 2)(_VECTOR), emit


@instruction
def transpose_tile(
    _: Any, source: Any, start: Any, step: Any, target: Any, target_start: Any, target_step: Any
) -> Any:
    """Copy a square of `LANES` vectors that lie `step` apart, turning its rows into columns."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def point_at_rows(array_type: Any, array: Any, first: Any, distance: Any) -> list[Any]:
            data = context.make_array(array_type)(context, builder, array).data
            offsets = (builder.mul(distance, distance.type(row)) for row in range(LANES))
            return [_point_at(builder, data, builder.add(first, offset)) for offset in offsets]

        sources, targets = point_at_rows(source, *values[:3]), point_at_rows(target, *values[3:])
        rows = [builder.load(pointer, align=_FLOAT_BYTES) for pointer in sources]
        for row, pointer in zip(_transpose_rows(builder, rows), targets, strict=True):
            builder.store(row, pointer, align=_FLOAT_BYTES)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _transpose_rows(builder: Any, rows: list[Any]) -> list[Any]:
    """Swap the two blocks off the diagonal of the whole square, then of its quarters, and so on."""
    size = LANES // 2
    while size:
        # A shuffle numbers the lanes of its second vector from LANES on.
        upper = [LANES + lane - size if lane & size else lane for lane in range(LANES)]
        lower = [lane + size for lane in upper]
        rows = [
            builder.shuffle_vector(
                rows[row & ~size], rows[row | size], _INTEGERS(lower if row & size else upper)
            )
            for row in range(LANES)
        ]
        size //= 2
    return rows


def _point_at(builder: Any, data: Any, place: Any) -> Any:
    return builder.bitcast(builder.gep(data, [place]), _FLOATS.as_pointer())


def _define_operator(operators: tuple[Any, ...], name: str) -> None:
    """Make operators on two vectors stand for LLVM's instruction of that name."""

    @instruction
    def operate(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            # "contract" lets a product and a sum become one instruction, and reorders nothing.
            return getattr(builder, name)(*values, flags=("contract",))

        return _VECTOR(_VECTOR, _VECTOR), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the annotations.
        if left == right == _VECTOR:
            return lambda left, right: operate(left, right)
        return None

    for function in operators:
        overload(function)(choose)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub,), "fsub")
_define_operator((operator.mul,), "fmul")
_define_operator((operator.truediv,), "fdiv")
