"""Renumbers the rows of the accumulators, if their left operands can then be read more quickly.

A thread's two rows of a fragment are eight apart. If the operand is made from bytes that are
contiguous along its rows, the thread must fetch them one by one. With neighbouring rows instead, it
takes two bytes at once, which `ldmatrix` can transpose: sixteen bytes with one instruction.
"""

from collections.abc import Mapping, Sequence

from ...ir.program import Call, Value
from ...language.core.base import TileSpec
from ...layout.fragments import has_rows_in_order, interleaved
from ...layout.registers import Layout
from ...layout.shared import plan_transfer
from ..operations import UnitMma
from .preferences import Link

Links = Mapping[Value, list[Link]]


def choose_row_order(products: Sequence[Call[UnitMma]], links: Links) -> None:
    """It is for all of the products or none, since they may pass tiles to each other."""
    if all(_gains(product, links) for product in products):
        for total in (product.result for product in products):
            total.layout = interleaved(total.register_layout, total.shape)


def _gains(product: Call[UnitMma], links: Links) -> bool:
    unit, total, left = product.operation.unit, product.result, product.args[0]
    if not has_rows_in_order(total.register_layout, total.shape):
        return False
    is_readable = left.in_shared_memory and unit.can_read(left.shared_layout, left.shape, 0)
    if unit.is_asynchronous and is_readable:
        return False
    specs = [TileSpec(arg.dtype, arg.shape) for arg in product.args[:2]]

    def cycles(accumulator: Layout) -> int:
        layout = unit.operand_layout(accumulator, specs[0], specs[1], 0)
        return _reading_cycles(left, layout, links) if layout else 0

    return cycles(interleaved(total.register_layout, total.shape)) < cycles(total.register_layout)


def _reading_cycles(operand: Value, layout: Layout, links: Links) -> int:
    """The cost of reading, from shared memory, all that the operand is computed from."""
    layouts, reached, cycles = {operand: layout}, [operand], 0
    for tile in reached:
        if tile.in_shared_memory:
            transfer = plan_transfer(layouts[tile], tile.shared_layout, matrices=True)
            cycles += transfer.cycles(layouts[tile], tile.shared_layout)
            continue
        for _, source, derive in links[tile] if tile.call else ():
            is_new = source in tile.sources and source not in layouts
            if is_new and (derived := derive(layouts[tile])):
                layouts[source] = derived
                reached.append(source)
    return cycles
