# mypy: allow-untyped-defs
"""SIMD vectors for Numba kernels.

All slices share one geometry, so a kernel works out a position once and applies it to a vector of slices. Numba does
not keep such a vector in a register by itself; LLVM lowers these to whatever the processor has.

    total = zeros(width)                       # width = (0,) * 16: a tuple's length is known when compiling
    total = multiply_add(load(flat, at, width), weight, total)
    store(flat, at, total)

`flat` is a one-dimensional contiguous float32 array, and `at` counts whole vectors. Nothing checks bounds.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

LANES = 16

# A kernel calls an intrinsic without its first parameter, and with values in place of types.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic


class Vector(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        self.llvm = ir.VectorType(ir.FloatType(), count)
        super().__init__(f"Vector({count})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        super().__init__(manager, vector, vector.llvm)


def _address(context, builder, array_type, array, at, vector):
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.gep(data, [builder.mul(at, at.type(vector.count))])
    return builder.bitcast(first, vector.llvm.as_pointer())


@intrinsic
def zeros(_, width):
    vector = Vector(len(width))
    return vector(width), lambda *_: ir.Constant(vector.llvm, None)


@intrinsic
def load(_, flat, at, width):
    vector = Vector(len(width))

    def emit(context, builder, _, arguments):
        return builder.load(_address(context, builder, flat, *arguments[:2], vector), align=4)

    return vector(flat, types.intp, width), emit


@intrinsic
def store(_, flat, at, vector):
    def emit(context, builder, _, arguments):
        builder.store(arguments[2], _address(context, builder, flat, *arguments[:2], vector), align=4)

    return types.void(flat, types.intp, vector), emit


@intrinsic
def multiply_add(_, vector, weight, total):
    """`vector * weight + total`, for a scalar weight."""

    def emit(context, builder, _, arguments):
        values, scalar, addend = arguments
        first = builder.insert_element(ir.Constant(vector.llvm, None), scalar, cgutils.int32_t(0))
        spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(cgutils.int32_t, vector.count), None))
        return builder.fadd(builder.fmul(values, spread, flags=["contract"]), addend, flags=["contract"])

    return vector(vector, types.float32, vector), emit
