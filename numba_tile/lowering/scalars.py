"""The block's position in the grid, and an array's address, extents and strides."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from ..ir.program import Call
from ..language.core.memory import (
    BlockId,
    ChooseAxes,
    ConstantArray,
    Extent,
    FlatArray,
    NumBlocks,
    SliceArray,
    StepArray,
    Stride,
)
from ..layout.registers import VECTOR_BYTES
from ..passes.operations import ResidentBlock
from ..primitives.assembly import ALWAYS, I32, I64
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


def _distance(builder: TileBuilder, array: ArrayOperand, axis: int, count: ir.Value) -> ir.Value:
    """The bytes that `count` elements along an axis span."""
    stride = builder.sext(ArrayFields.of(array).strides[axis], I64)
    return builder.mul(
        builder.mul(builder.sext(count, I64), stride), I64(array.spec.dtype.itemsize)
    )


@lowers(StepArray)
def lower_step_array(builder: TileBuilder, call: Call[StepArray], array: ArrayOperand) -> Values:
    axis, step = call.operation.axis, call.operation.step
    address, extents, strides = ArrayFields.of(array)
    extent = builder.sext(extents[axis], I64)
    if step < 0:
        address = builder.add(address, _distance(builder, array, axis, builder.sub(extent, I64(1))))
    extents[axis] = builder.udiv(builder.add(extent, I64(abs(step) - 1)), I64(abs(step)))
    strides[axis] = builder.mul(builder.sext(strides[axis], I64), I64(step))
    kind = register_type(call.operation.result(array.spec).index_dtype)
    narrow = builder.sext if kind == I64 else builder.trunc
    return [address, *(narrow(size, kind) for size in (*extents, *strides))]


@lowers(ChooseAxes)
def lower_choose_axes(builder: TileBuilder, call: Call[ChooseAxes], *operands: Operand) -> Values:
    array, kind, inside = operands[0], register_type(operands[0].spec.index_dtype), ALWAYS
    address, extents, strides = ArrayFields.of(array)
    for axis, index in call.operation.fixed(operands).items():
        number = builder.sext(index.scalar, I64)
        fits = builder.icmp_unsigned("<", number, builder.sext(extents[axis], I64))
        moved = _distance(builder, array, axis, builder.select(fits, number, I64(0)))
        address, inside = builder.add(address, moved), builder.and_(inside, fits)
    axes = call.operation.axes
    return [
        address,
        *(builder.select(inside, kind(1) if a is None else extents[a], kind(0)) for a in axes),
        *(kind(0) if axis is None else strides[axis] for axis in axes),
    ]


@lowers(SliceArray)
def lower_slice_array(builder: TileBuilder, call: Call[SliceArray], *operands: Operand) -> Values:
    address, extents, strides = ArrayFields.of(operands[0])
    for axis, (start, length) in call.operation.bounds(operands).items():
        address = builder.add(address, _distance(builder, operands[0], axis, start.scalar))
        extents[axis] = length.scalar
    return [address, *extents, *strides]
