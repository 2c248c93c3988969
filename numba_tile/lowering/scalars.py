"""The grid, and the fields of an array."""

from __future__ import annotations

from typing import NamedTuple

from llvmlite import ir

from ..frontend.numba_types import Site
from ..language.core.memory import BlockId, Extent, NumBlocks, SliceArray, Stride
from ..passes.operations import Resident
from ..primitives.assembly import I64
from ..primitives.threads import special_register
from .builder import TileBuilder
from .registry import Operand, Values, lowers


class ArrayFields(NamedTuple):
    address: ir.Value
    extents: Values
    strides: Values

    @classmethod
    def of(cls, array: Operand) -> ArrayFields:
        address, *rest = array.values
        return cls(address, rest[: array.spec.ndim], rest[array.spec.ndim :])


@lowers(BlockId, NumBlocks)
def lower_grid(builder: TileBuilder, site: Site) -> Values:
    register = "ctaid" if isinstance(site.operation, BlockId) else "nctaid"
    return [special_register(builder, f"{register}.{'xyz'[site.operation.axis]}")]


@lowers(Resident)
def lower_resident(builder: TileBuilder, site: Site) -> Values:
    return [special_register(builder, "nctaid.x" if site.operation.count else "ctaid.x")]


@lowers(Extent)
def lower_extent(builder: TileBuilder, site: Site, array: Operand) -> Values:
    return [ArrayFields.of(array).extents[site.operation.axis]]


@lowers(Stride)
def lower_stride(builder: TileBuilder, site: Site, array: Operand) -> Values:
    return [ArrayFields.of(array).strides[site.operation.axis]]


@lowers(SliceArray)
def lower_slice(
    builder: TileBuilder, site: Site, array: Operand, start: Operand, length: Operand
) -> Values:
    (address, extents, strides), axis = ArrayFields.of(array), site.operation.axis
    elements = builder.mul(builder.sext(start.scalar, I64), builder.sext(strides[axis], I64))
    extents[axis] = length.scalar
    moved = builder.add(address, builder.mul(elements, I64(array.spec.dtype.itemsize)))
    return [moved, *extents, *strides]
