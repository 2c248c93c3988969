"""The layout rule of a matrix product, which asks the product's unit what it needs."""

from collections.abc import Iterator

from ...ir.program import Call, Value, is_call
from ...language.core.base import TileSpec
from ...language.slicing import Slice
from ...layout.conversion import ROUND_BYTES
from ...layout.fragments import has_rows_in_order, matrix_bits, outer_and_depth
from ...layout.linear import log2
from ...layout.registers import Layout
from ...layout.shared import SharedLayout, boxed, plan_transfer, transposing
from ..analysis.liveness import SharedView
from ..operations import (
    ToShared,
    UnitMma,
)
from .mover import Mover
from .preferences import Anchor, Link, Reason, layout_for_shared_memory, view_in_shared_memory
from .rules import LAYOUT_RULES, SameLayout, same_layout


def _uncut(tile: Value) -> Value:
    while isinstance(tile.operation, SharedView) and not tile.in_shared_memory:
        (tile,) = tile.sources
    return tile


@LAYOUT_RULES.register(UnitMma)
class MatrixProduct(SameLayout):
    """The unit fixes the accumulator's layout. An operand is in its layout or in shared memory."""

    call: Call[UnitMma]

    def links(self, warps: int) -> Iterator[Link]:
        return same_layout(self.result, [tile for tile in self.call.args[2:] if tile.is_tile])

    def anchors(self, warps: int) -> Iterator[Anchor]:
        for side, operand in enumerate(self.call.args[:2]):
            if layout := self._operand_layout(side):
                yield Anchor(operand, layout, Reason.MMA_OPERAND, whole=_uncut(operand))
            else:
                yield Anchor(operand, layout_for_shared_memory(operand, warps), Reason.SHARED_WRITE)

    def fit(self, mover: Mover) -> None:
        self.put_in(mover, self.result.register_layout, slice(2, None))
        self.call.args[:2] = [self._operand(mover, side) for side in (0, 1)]

    def _operand_layout(self, side: int) -> Layout | None:
        left, right = (TileSpec(arg.dtype, arg.shape) for arg in self.call.args[:2])
        unit = self.call.operation.unit
        return unit.operand_layout(self.result.register_layout, left, right, side)

    def _operand(self, mover: Mover, side: int) -> Value:
        operand, unit = self.call.args[side], self.call.operation.unit
        layout, total = self._operand_layout(side), self.result.register_layout
        if layout and unit.is_asynchronous and not has_rows_in_order(total, self.result.shape):
            return mover.in_layout(operand, layout)
        if operand.in_shared_memory and unit.can_read(operand.shared_layout, operand.shape, side):
            return operand
        # If the unit reads shared memory by itself, a loop invariant is better off there.
        frees_registers = unit.is_asynchronous and mover.invariant_in(operand)
        if layout and mover.invariant_in(operand) and self._reserve(operand, layout):
            return mover.in_layout(operand, layout)
        if layout and not frees_registers and mover.is_cheap_in(operand, layout):
            return mover.in_layout(operand, layout)
        if part := self._part_of_staged_tile(mover, operand, side):
            return part
        if operand.in_shared_memory:
            operand = mover.in_layout(operand, self._on_the_way(operand, side, mover.warps))
        staged = self._staged(operand, operand.register_layout, side)
        return mover.moved(ToShared(unit.is_asynchronous), operand, staged)

    def _reserve(self, operand: Value, layout: Layout) -> bool:
        """Takes free registers to hold an operand through a loop, if there are enough."""
        needed = layout.register_count * operand.dtype.itemsize // 4
        if needed > self.plan.free_registers:
            return False
        self.plan.free_registers -= needed
        return True

    def _part_of_staged_tile(self, mover: Mover, operand: Value, side: int) -> Value | None:
        """Products that each take a slice of one tile share one copy of it, and one barrier."""
        if not is_call(cut := operand.definition, Slice):
            return None
        (whole,), unit = cut.args, self.call.operation.unit
        if isinstance(whole.operation, ToShared):
            (whole,) = whole.sources
        if not whole.in_registers or mover.slices[whole] < 2 or whole.padded_bytes > ROUND_BYTES:
            return None
        layout = self._staged(whole, whole.register_layout, side)
        view = view_in_shared_memory(cut.operation, Value(whole.spec, layout))
        if not (view and unit.can_read(view, operand.shape, side)):
            return None
        staged, part = (
            mover.moved(ToShared(unit.is_asynchronous), whole, layout),
            Value(operand.spec, view),
        )
        mover.region.append(Call(cut.operation, [staged], cut.location, part))
        return part

    def _on_the_way(self, operand: Value, side: int, warps: int) -> Layout:
        """The layout that takes an operand most quickly from one arrangement to the other."""
        outer, depth = outer_and_depth(operand.shape, side)
        layouts = [layout_for_shared_memory(operand, warps)]
        layouts += transposing(outer, depth, operand.shape, operand.dtype.itemsize, log2(warps))

        def cycles(layout: Layout) -> int:
            ends = operand.shared_layout, self._staged(operand, layout, side)
            return sum(plan_transfer(layout, end, True).cycles(layout, end) for end in ends)

        return min(layouts, key=cycles)

    def _staged(self, operand: Value, layout: Layout, side: int) -> SharedLayout:
        """Keeps contiguous what the operand's registers have contiguous, if the unit allows it."""
        outer, depth = outer_and_depth(operand.shape, side)
        nearest, itemsize = next(iter(layout.bits), 0), operand.dtype.itemsize
        transposed = nearest in outer and self.call.operation.unit.can_transpose(itemsize, outer)
        axes = [outer, depth] if transposed else [depth, outer]
        return boxed([*axes, matrix_bits(operand.shape)[0]], itemsize)
