"""Sixteen floats as one numba value, for kernels that must not depend on auto-vectorisation.

LLVM maps a vector to whatever the CPU has: one AVX-512 register, two of AVX2, or four of NEON.
Vectors have `+`, `-`, `*` and `/`. Nothing here checks bounds or wraps negative indices.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
LOG2_E = np.log2(np.e)

_INT = ir.IntType(32)
_FLOATS, _INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(_INT, LANES)
_FUSABLE = ("contract",)  # full fast-math would let NaN go unnoticed


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__("mmseg_mining.Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, _FLOATS)


VECTOR = _VectorType()
_intrinsic: Any = intrinsic
_inlined: Any = numba.njit(forceinline=True)


def _define_operator(symbols: tuple[Callable, Callable], instruction: str) -> None:
    @_intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=_FUSABLE)

        return VECTOR(a, b), generate

    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if a == b == VECTOR else None)


_define_operator((operator.add, operator.iadd), "fadd")
_define_operator((operator.sub, operator.isub), "fsub")
_define_operator((operator.mul, operator.imul), "fmul")
_define_operator((operator.truediv, operator.itruediv), "fdiv")


@_intrinsic
def splat(_: Any, number: Any) -> Any:
    """The same number in every lane."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _repeated(builder, values[0])

    return VECTOR(types.float32), generate


@_intrinsic
def zero_vectors(_: Any, count: Any) -> Any:
    """So many vectors on the caller's stack, to be indexed like a list."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.alloca(_FLOATS, values[0])
        first.align = 4 * LANES
        cgutils.memset(builder, first, builder.mul(values[0], values[0].type(4 * LANES)), 0)
        return first

    return types.CPointer(VECTOR)(types.intp), generate


@_intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """A contiguous array's values from `index` on. Lanes past the end of the row are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, is_whole, mask = _row(context, builder, signature, values)
        result = cgutils.alloca_once(builder, _FLOATS)
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(address, align=4), result)
            with partial:
                name, zeros = f"llvm.masked.load.v{LANES}f32.p0", _FLOATS(None)
                builder.store(_call(builder, name, _FLOATS, address, _INT(4), mask, zeros), result)
        return builder.load(result)

    return VECTOR(array, types.UniTuple(types.intp, array.ndim)), generate


@_intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """The reverse of `load`. Lanes past the end of the row are dropped."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address, is_whole, mask = _row(context, builder, signature, values)
        with builder.if_else(is_whole, likely=True) as (whole, partial):
            with whole:
                builder.store(values[2], address, align=4)
            with partial:
                name = f"llvm.masked.store.v{LANES}f32.p0"
                _call(builder, name, ir.VoidType(), values[2], address, _INT(4), mask)

    return types.void(array, types.UniTuple(types.intp, array.ndim), VECTOR), generate


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching what `load` or `store` will need, into the L2 cache."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_row(context, builder, signature, values)[0], cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(2), _INT(1))

    return types.void(array, types.UniTuple(types.intp, array.ndim)), generate


@_intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name, real = f"llvm.vector.reduce.fadd.v{LANES}f32", ir.FloatType()
        return _call(builder, name, real, real(-0.0), values[0], fastmath=("reassoc",))

    return types.float32(VECTOR), generate


@_intrinsic
def where_less(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """For each lane, `then if a < b else otherwise`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *values[:2]), *values[2:])

    return VECTOR(*[VECTOR] * 4), generate


@_intrinsic
def _as_exponent(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.shl(builder.bitcast(values[0], _INTS), _INTS([23] * LANES))
        return builder.bitcast(bits, _FLOATS)

    return VECTOR(VECTOR), generate


@_inlined
def exp2(power: Any) -> Any:
    """2**power, within 3e-7."""
    power = where_less(power, splat(-127), splat(-127), power)
    power = where_less(splat(128), power, splat(128), power)
    # Adding 1.5 * 2**23 rounds to a whole number and leaves it in the low bits; 127 is the
    # exponent's bias.
    shift = splat(1.5 * 2**23 + 127)
    shifted = power + shift
    f = power - (shifted - shift)
    # A minimax fit to 2**f on [-0.5, 0.5].
    value = (splat(1.3264727e-3) * f + splat(9.6715129e-3)) * f + splat(5.5507336e-2)
    value = ((value * f + splat(2.4022242e-1)) * f + splat(6.9314698e-1)) * f + splat(1)
    return value * _as_exponent(shifted)


@_inlined
def softplus(x: Any) -> tuple[Any, Any]:
    """log(1 + exp(x)), and its slope."""
    zero, one = splat(0), splat(1)
    e = exp2(where_less(x, zero, x, zero - x) * splat(LOG2_E))
    s = e / (e + splat(2))  # log(1 + e) = 2 atanh(s), and s is at most a third
    square, series = s * s, splat(2 / 13)
    for odd in (11, 9, 7, 5, 3, 1):
        series = series * square + splat(2 / odd)
    return where_less(x, zero, zero, x) + s * series, where_less(x, zero, e, one) / (one + e)


def _repeated(builder: Any, scalar: Any) -> Any:
    empty = ir.VectorType(scalar.type, LANES)(ir.Undefined)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _INT(0)), empty, _INTS(None)
    )


def _row(context: Any, builder: Any, signature: Any, values: Any) -> tuple[Any, Any, Any]:
    """The address of an index, whether its row has a whole vector left, and which lanes it has."""
    kind, index = signature.args[0], cgutils.unpack_tuple(builder, values[1])
    array = context.make_array(kind)(context, builder, values[0])
    address = cgutils.get_item_pointer(context, builder, kind, array, index)
    left = builder.trunc(
        builder.sub(builder.extract_value(array.shape, kind.ndim - 1), index[-1]), _INT
    )
    return (
        builder.bitcast(address, _FLOATS.as_pointer()),
        builder.icmp_signed(">=", left, _INT(LANES)),
        builder.icmp_signed("<", _INTS(list(range(LANES))), _repeated(builder, left)),
    )


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, arguments, **options)
