"""The global address of each of a thread's elements, and whether it is in bounds and unmasked.

Addresses are computed in 64 bits, which costs one widening multiply, so no array is too large.
"""

from __future__ import annotations

from collections.abc import Sequence

from llvmlite import ir

from ..ir.program import Statement
from ..language.core.memory import Access, IndexedAccess, Load, TiledAccess, tiles_before
from ..layout.linear import Columns, Shape, axis_bits, position_in, span, union
from ..layout.padding import is_padding, ragged_axes
from ..passes.analysis.coalescing import AccessPlan
from ..primitives.assembly import I32, I64
from .builder import TileBuilder
from .edges import ExtendedAxis, has_elements
from .elements import literal
from .registry import ArrayOperand, Operand, Values
from .scalars import ArrayFields


class Addressing:
    """The addresses of one access. A condition of None means "always true", and costs no code.

    An `index` argument names a register, by the element that thread 0 has in it (`Layout.indices`).
    """

    values: Sequence[Values]  # the operands that have a value for each register

    def __init__(
        self, builder: TileBuilder, plan: AccessPlan, array: ArrayOperand, shape: Shape
    ) -> None:
        self.builder, self.plan, self.shape = builder, plan, shape
        self.dtype = array.spec.dtype
        self.fields = ArrayFields.of(array)
        itemsize = I64(self.dtype.itemsize)
        self.byte_strides = [
            itemsize if unit else builder.mul(builder.sext(stride, I64), itemsize)
            for stride, unit in zip(self.fields.strides, plan.unit_strides)
        ]

    def address(self, index: int) -> ir.Value:
        raise NotImplementedError

    def in_array(self, index: int) -> ir.Value | None:
        raise NotImplementedError

    def allowed(self, index: int) -> ir.Value | None:
        """Whether the element is to be accessed: it is inside the array, and is not padding."""
        real = self.builder.is_element(self.plan.layout, self.shape, index)
        return self.builder.all_of(self.in_array(index), real)

    def all_allowed(self) -> ir.Value | None:
        """Whether `allowed` holds for every element of this thread's vectors."""
        raise NotImplementedError

    def whole_tile_allowed(self) -> ir.Value | None:
        """A test that the whole block agrees on, and that shows every element to be allowed.

        None if there is no such test, or nothing to test.
        """
        return None

    def at_edge(self) -> Addressing:
        """The addressing for elements that may lie outside the array."""
        return self

    def vectors(self, vector: Columns) -> list[tuple[int, list[int]]]:
        """The first index and the registers of each vector that is not all padding."""
        layout = self.plan.layout
        firsts = span([bit for bit in layout.registers if bit not in vector])
        return [
            (first, [layout.register_of(first | step) for step in span(vector)])
            for first in firsts
            if not is_padding(self.shape, first)
        ]

    def vector_ends(self) -> list[int]:
        return [first | union(self.plan.vector) for first, _ in self.vectors(self.plan.vector)]

    def moved(self, address: ir.Value, coordinates: Sequence[ir.Value | None]) -> ir.Value:
        for coordinate, stride in zip(coordinates, self.byte_strides):
            if coordinate is not None:
                distance = self.builder.mul(self.builder.sext(coordinate, I64), stride)
                address = self.builder.add(address, distance)
        return address


class TiledAddressing(Addressing):
    """For `load` and `store`: a rectangle, whose corner is the tile's index times its step."""

    def __init__(
        self,
        builder: TileBuilder,
        access: TiledAccess,
        plan: AccessPlan,
        shape: Shape,
        array: ArrayOperand,
        index: Sequence[Operand],
    ) -> None:
        super().__init__(builder, plan, array, shape)
        self.access, self.array, self.index = access, array, index
        self.axes = axis_bits(shape)
        before = list(map(tiles_before, shape, access.steps))
        corner = list(map(self._corner, [each.scalar for each in index], access.steps, before))
        self.own = own = [
            builder.mapped_thread([position_in(bits, bit) for bit in plan.layout.threads])
            for bits in self.axes
        ]
        self.first = self.moved(self.moved(self.fields.address, corner), own)
        # By axis, where the array ends and where it begins, counted from this thread's first
        # element. Only a tile that overlaps its neighbours can lie across the beginning.
        self.ends: dict[int, ir.Value] = {}
        self.beginnings: dict[int, ir.Value] = {}
        self.tile_ends: dict[int, ir.Value] = {}  # the same, counted from the tile's corner
        for axis, extent in enumerate(self.fields.extents if access.check_bounds else ()):
            end = self._in_bounds(corner[axis], extent, shape[axis], bool(before[axis]))
            self.ends[axis], self.tile_ends[axis] = builder.sub(end, own[axis]), end
            if before[axis]:
                beginning = self._clamped(builder.neg(corner[axis]), shape[axis])
                self.beginnings[axis] = builder.sub(beginning, own[axis])

    def _corner(self, position: ir.Value, step: int, before: int) -> ir.Value:
        builder = self.builder
        if position.type == I64:
            # Clamp the index first: if index * step overflowed, it could land inside the array.
            far = I64(2**62 // step)
            number = builder.add(position, I64(before)) if before else position
            position = builder.select(builder.icmp_unsigned("<", number, far), position, far)
        return builder.mul(builder.sext(position, I64), I64(step))

    def _in_bounds(self, corner: ir.Value, extent: ir.Value, size: int, overlaps: bool) -> ir.Value:
        """The position along an axis of the tile, from 0 to `size`, at which the array ends."""
        builder = self.builder
        extent = builder.sext(extent, I64)
        left = builder.sub(extent, corner)
        if overlaps:
            return self._clamped(left, size)
        clamped = builder.select(builder.icmp_signed("<", left, I64(size)), left, I64(size))
        starts_inside = builder.icmp_unsigned("<", corner, extent)
        return builder.select(starts_inside, builder.trunc(clamped, I32), I32(0))

    def _clamped(self, position: ir.Value, size: int) -> ir.Value:
        builder = self.builder
        for comparison, limit in (("<", I64(size)), (">", I64(0))):
            position = builder.select(
                builder.icmp_signed(comparison, position, limit), position, limit
            )
        return builder.trunc(position, I32)

    def address(self, index: int) -> ir.Value:
        coordinates = [position_in(bits, index) for bits in self.axes]
        return self.moved(self.first, [I64(value) if value else None for value in coordinates])

    def in_array(self, index: int) -> ir.Value | None:
        return self.builder.all_of(
            *(
                self.builder.icmp_signed(
                    comparison, I32(position_in(self.axes[axis], index)), limit
                )
                for comparison, limits in (("<", self.ends), (">=", self.beginnings))
                for axis, limit in limits.items()
            )
        )

    def all_allowed(self) -> ir.Value | None:
        lasts = (
            self.vector_ends() if ragged_axes(self.shape) else [union(self.plan.layout.registers)]
        )
        first = self.in_array(0) if self.beginnings else None
        return self.builder.all_of(first, *map(self.allowed, lasts))

    def whole_tile_allowed(self) -> ir.Value | None:
        if self.beginnings or ragged_axes(self.shape):
            return None
        sizes = [(end, I32(self.shape[axis])) for axis, end in self.tile_ends.items()]
        return self.builder.all_of(*(self.builder.icmp_signed("==", *pair) for pair in sizes))

    def at_edge(self) -> Addressing:
        is_extended = isinstance(self.access, Load) and self.access.extension
        return ExtendedAddressing(self) if is_extended else self


class ExtendedAddressing(Addressing):
    """For single elements of a load whose array has an `extension`, so that all are inside it."""

    def __init__(self, tiled: TiledAddressing) -> None:
        builder, load = tiled.builder, tiled.access
        assert isinstance(load, Load) and load.extension
        super().__init__(builder, tiled.plan, tiled.array, tiled.shape)
        self._tiled, self.has_elements = tiled, has_elements(builder, self.fields.extents)
        self._axes = [
            ExtendedAxis(
                builder, load.extension, builder.mul(builder.sext(it.scalar, I64), I64(step)), size
            )
            for it, step, size in zip(tiled.index, load.steps, self.fields.extents)
        ]

    def address_at(self, own: Sequence[ir.Value], further: Sequence[int]) -> ir.Value:
        """Of the element whose position in the tile is the sum of these two."""
        positions = map(self.builder.add, own, map(I32, further))
        return self.moved(self.fields.address, list(map(ExtendedAxis.index, self._axes, positions)))

    def address(self, index: int) -> ir.Value:
        further = [position_in(bits, index) for bits in self._tiled.axes]
        return self.address_at(self._tiled.own, further)

    def in_array(self, index: int) -> ir.Value | None:
        return self.has_elements


class IndexedAddressing(Addressing):
    """For gathers, scatters and atomics: each element has its own coordinates."""

    def __init__(
        self,
        builder: TileBuilder,
        access: IndexedAccess,
        plan: AccessPlan,
        operands: Sequence[Operand],
    ) -> None:
        array, self.indices, values, self.mask = access.split(operands)
        super().__init__(builder, plan, array, operands[-1].spec.shape)
        self.values = [operand.values for operand in values]

    def address(self, index: int) -> ir.Value:
        register = self.plan.layout.register_of(index)
        return self.moved(self.fields.address, [tile.values[register] for tile in self.indices])

    def in_array(self, index: int) -> ir.Value | None:
        return self.mask.values[self.plan.layout.register_of(index)] if self.mask else None

    def all_allowed(self) -> ir.Value | None:
        registers = [
            register for _, vector in self.vectors(self.plan.vector) for register in vector
        ]
        masks = [self.mask.values[register] for register in registers] if self.mask else []
        distinct = {id(mask): mask for mask in masks}
        return self.builder.all_of(*distinct.values(), *map(self.allowed, self.vector_ends()))


def addressing_of(
    builder: TileBuilder, call: Statement, access: Access, operands: Sequence[Operand]
) -> Addressing:
    plan = builder.plan.accesses[call]
    if isinstance(access, IndexedAccess):
        return IndexedAddressing(builder, access, plan, operands)
    assert isinstance(access, TiledAccess)
    array, *index = operands
    if isinstance(access, Load):
        shape, values = access.shape, [literal(access.padding)] * plan.layout.register_count
    else:
        values, spec, _ = index.pop()
        shape = spec.shape
    addressing = TiledAddressing(builder, access, plan, shape, array, index)
    addressing.values = [values]
    return addressing
