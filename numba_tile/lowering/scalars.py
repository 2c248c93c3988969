"""The block's position in the grid, and an array's address, extents and strides."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from ..ir.program import Call
from ..language.core.memory import (
    BlockId,
    ConstantArray,
    Extent,
    FlatArray,
    NumBlocks,
    SliceArray,
    Stride,
)
from ..layout.registers import VECTOR_BYTES
from ..passes.operations import ResidentBlock
from ..primitives.assembly import I32, I64
from ..primitives.constants import address_of_constant
from ..primitives.threads import special_register
from .builder import TileBuilder
from .elements import register_type
from .registry import ArrayOperand, Operand, Values, lowers


class ArrayFields(NamedTuple):
    address: ir.Value
    extents: Values
    strides: Values

    @classmethod
    def of(cls, array: ArrayOperand) -> ArrayFields:
        address, *rest = array.values
        return cls(address, rest[: array.spec.ndim], rest[array.spec.ndim :])


@lowers(BlockId, NumBlocks)
def lower_grid(builder: TileBuilder, call: Call[BlockId | NumBlocks]) -> Values:
    register = "ctaid" if isinstance(call.operation, BlockId) else "nctaid"
    if call.operation.axis == 0 and builder.plan.split > 1:
        register = register.replace("cta", "cluster")
    return [special_register(builder, f"{register}.{'xyz'[call.operation.axis]}")]


@lowers(ResidentBlock)
def lower_resident(builder: TileBuilder, call: Call[ResidentBlock]) -> Values:
    return [special_register(builder, "nctaid.x" if call.operation.count else "ctaid.x")]


@lowers(Extent)
def lower_extent(builder: TileBuilder, call: Call[Extent], array: ArrayOperand) -> Values:
    return [ArrayFields.of(array).extents[call.operation.axis]]


@lowers(Stride)
def lower_stride(builder: TileBuilder, call: Call[Stride], array: ArrayOperand) -> Values:
    return [ArrayFields.of(array).strides[call.operation.axis]]


@lowers(FlatArray)
def lower_flat_array(builder: TileBuilder, call: Call[FlatArray], array: ArrayOperand) -> Values:
    """The same memory as an array of one axis, with unit stride and the largest possible extent."""
    index = array.spec.index_dtype
    kind = register_type(index)
    return [ArrayFields.of(array).address, kind(index.limits[1]), kind(1)]


@lowers(ConstantArray)
def lower_constant_array(builder: TileBuilder, call: Call[ConstantArray]) -> Values:
    array = call.operation
    address = address_of_constant(builder, array.data, VECTOR_BYTES)
    return [address, *map(I32, (*array.shape, *array.strides))]


@lowers(SliceArray)
def lower_slice_array(builder: TileBuilder, call: Call[SliceArray], *operands: Operand) -> Values:
    address, extents, strides = ArrayFields.of(operands[0])
    for axis, (start, length) in call.operation.bounds(operands).items():
        elements = builder.mul(builder.sext(start.scalar, I64), builder.sext(strides[axis], I64))
        address = builder.add(address, builder.mul(elements, I64(call.result.dtype.itemsize)))
        extents[axis] = length.scalar
    return [address, *extents, *strides]
