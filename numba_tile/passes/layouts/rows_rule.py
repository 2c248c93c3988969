"""The layout rules of the operations on whole rows."""

import functools
from collections.abc import Iterator

from ...ir.program import Value
from ...language.core.rows import MapRows, TakeAlong
from ...layout import linear
from ...layout.conversion import through_shared
from ...layout.registers import Layout, blocked
from .mover import Mover
from .preferences import Anchor, Link, Reason
from .rules import LAYOUT_RULES, LayoutRule, default_anchors, to_part


def _whole_rows(tile: Value, warps: int) -> Layout:
    """Lanes take neighbouring rows. Tiles that differ only in width give a row to one thread."""
    bits, row = linear.index_bits(tile.shape), linear.axis_bits(tile.shape)[-1]
    rows = blocked(bits[len(row) :], 0, linear.log2(warps))
    return Layout((*row, *rows.registers), rows.lanes, rows.warps)


@LAYOUT_RULES.register(MapRows)
class WholeRows(LayoutRule):
    """No link leads from an operand to the result, so the data moves just before the call."""

    def links(self, warps: int) -> Iterator[Link]:
        for tile in self.tiles:
            yield Link(self.result, tile, functools.partial(_regardless, _whole_rows(tile, warps)))

    def anchors(self, warps: int) -> Iterator[Anchor]:
        yield Anchor(self.result, _whole_rows(self.result, warps), Reason.FLIP)

    def fit(self, mover: Mover) -> Layout:
        self.call.args = [mover.in_layout(a, _whole_rows(a, mover.warps)) for a in self.call.args]
        return _whole_rows(self.result, mover.warps)


def _regardless(wanted: Layout, source: Layout) -> Layout:
    return wanted


@LAYOUT_RULES.register(TakeAlong)
class OneOfEachLine(LayoutRule):
    """Like a reduction, it works in its operand's layout, and all threads along the axis get it."""

    def links(self, warps: int) -> Iterator[Link]:
        if self.result.is_tile:
            yield to_part(self.call.args[0], self.result)
            yield Link(self.result, self.call.args[1])

    def anchors(self, warps: int) -> Iterator[Anchor]:
        return default_anchors(self.result, [], warps)

    def fit(self, mover: Mover) -> Layout | None:
        self.call.args[0] = tile = mover.in_registers(self.call.args[0])
        layout, bits = tile.register_layout, linear.axis_bits(tile.shape)[self.call.operation.axis]
        if across := [bit for bit in bits if bit in layout.warps]:
            candidates = layout.without(set(bits) - set(across))
            everyones = candidates.with_registers(across)
            trip = through_shared(candidates, everyones, tile.dtype.itemsize, stmatrix=False)
            self.plan.exchanges[self.call] = [trip]
        result = layout.mapped(linear.projecting(tile.shape, self.result.shape))
        self.put_in(mover, result, slice(1, None))
        return result
