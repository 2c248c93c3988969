"""Reductions and scans, as a butterfly over the index bits of the axis.

Each step combines the two elements that differ in one bit. The layout says where the other one is:
in another register, in another lane (a shuffle) or in another warp (through shared memory). Unless
the function commutes, low bits come first, so that elements are always combined in order.

    bit 1 selects a register:   x = add(r0, r1)
    bit 2 selects a lane:       x = add(x, shuffle_xor(x, 1))
"""

from collections.abc import Sequence
from typing import Any

from ..ir.program import Call
from ..language.core.base import TileSpec
from ..language.core.collective import Combining, Reduce, Scan, Step
from ..language.dtypes import DType
from ..layout.conversion import WithinWarps, with_all_partials
from ..layout.linear import Columns
from ..layout.padding import is_padding
from ..layout.registers import Layout
from .builder import TileBuilder
from .elements import from_other_lane, literal
from .elementwise import compute
from .moves import convert, within_warps
from .registry import Operand, TileOperand, Values, lowers
from .shared_access import part_of

Items = list[Any]  # For each register, a tuple with an element of each tile.


class Combination:
    """One reduction or scan, of one or several tiles, while it is being lowered."""

    def __init__(
        self, builder: TileBuilder, call: Call[Combining], operands: Sequence[TileOperand]
    ) -> None:
        self.builder, self.call, self.operation = builder, call, call.operation
        self.bits = builder.plan.combining_order[call]
        count = len(self.operation.identities)
        self.identity = tuple(map(literal, self.operation.identities))
        tiles = [
            builder.without_padding(tile.values, tile.layout, tile.spec.shape, identity)
            for tile, identity in zip(operands[:count], self.identity)
        ]
        self.items = list(zip(*tiles))
        self.captures = [capture.values for capture in operands[count:]]
        self.backwards = getattr(self.operation, "reverse", False)
        self.commutes = getattr(self.operation, "commutes", False)
        self.shape = operands[0].spec.shape

    def is_identity(self, item: Any) -> bool:
        return all(element is identity for element, identity in zip(item, self.identity))

    def combine(self, earlier: Items, later: Items) -> Items:
        def do(step: Step, dtypes: list[DType], operands: list[Values]) -> Values:
            return compute(self.builder, step.operation, dtypes, operands)

        def once(left: Any, right: Any) -> tuple[Any, ...]:
            if self.is_identity(left) or self.is_identity(right):
                return right if self.is_identity(left) else left
            inputs = [[element] for element in (*left, *right)] + self.captures
            return tuple(values[0] for values in self.operation.combiner.run(inputs, do))

        return [once(left, right) for left, right in zip(earlier, later)]

    def select(self, condition: Any, if_true: Items, if_false: Items) -> Items:
        return [
            tuple(self.builder.select(condition, *pair) for pair in zip(*items))
            for items in zip(if_true, if_false)
        ]

    def unless_padding(self, items: Items, otherwise: Items, rest: Layout, bit: int) -> Items:
        """Selects `otherwise` where the half that has `bit` set is all padding, else `items`.

        Combining two identities may give a NaN, as a running mean does with 0 / 0.
        """
        size = self.shape[self.operation.axis]
        if self.commutes or not size & (size - 1):
            return items

        def choose(index: int, item: Any, other: Any) -> Any:
            if is_padding(self.shape, index | bit):
                return other
            real = self.builder.is_element(rest, self.shape, index | bit)
            return self.select(real, [item], [other])[0] if real else item

        return list(map(choose, rest.indices(), items, otherwise))

    def combine_halves(self, earlier: Items, later: Items, rest: Layout, bit: int) -> Items:
        low = later if self.backwards else earlier
        return self.unless_padding(self.combine(earlier, later), low, rest, bit)

    def is_later(self, layout: Layout, bit: int) -> Any:
        return self.builder.holds(layout, bit, 0 if self.backwards else bit)

    def halves_along(self, items: Items, layout: Layout, bit: int) -> tuple[Items, Items]:
        """The earlier and the later of each two elements that differ in `bit`."""
        if bit in layout.registers:
            low, high = (part_of(items, layout, layout.without([bit]), half) for half in (0, bit))
            return (high, low) if self.backwards else (low, high)
        builder, lanes = self.builder, 1 << layout.lanes.index(bit)
        others = [
            item
            if self.is_identity(item)
            else tuple(from_other_lane(builder, x, lanes) for x in item)
            for item in items
        ]
        if self.commutes:
            return items, others
        is_later = self.is_later(layout, bit)
        return self.select(is_later, others, items), self.select(is_later, items, others)

    def across_warps(self, items: Items, layout: Layout, bits: Columns) -> tuple[Items, Layout]:
        """Gives each thread the partial results of the other warps along the axis."""
        across = [bit for bit in bits if bit in layout.warps]
        wide = with_all_partials(layout, across, isinstance(self.operation, Reduce))
        plan, tiles, scratch = self.builder.plan, [], self.builder.scratch(self.call)
        exchanges = zip(plan.exchanges[self.call], plan.scratch_sizes(self.call))
        for values, dtype, (exchange, size) in zip(zip(*items), self.operation.dtypes, exchanges):
            partials = Operand(list(values), TileSpec(dtype), layout)
            tiles.append(convert(self.builder, exchange, partials, wide, scratch))
            scratch += size
        return list(zip(*tiles)), wide

    def totals(self, layout: Layout, bits: Columns) -> Items:
        items = self.items
        for bit in bits:
            if bit in layout.warps:
                items, layout = self.across_warps(items, layout, bits)
            halves, layout = self.halves_along(items, layout, bit), layout.without([bit])
            items = self.combine_halves(*halves, layout, bit)
        return items

    def prefixes(self, items: Items, layout: Layout, bits: Columns) -> Items:
        """An exclusive scan: for each element, the combination of those before it along `bits`."""
        if not bits:
            return [self.identity] * len(items)
        bit = bits[0]
        if bit in layout.warps:
            all_partials, wide = self.across_warps(items, layout, bits)
            own = WithinWarps(False, tuple(bit for bit in bits if bit in layout.warps))
            tiles = zip(zip(*self.prefixes(all_partials, wide, bits)), self.operation.dtypes)
            operands = (Operand(list(values), TileSpec(dtype), wide) for values, dtype in tiles)
            return list(zip(*(within_warps(self.builder, own, tile, layout) for tile in operands)))
        (earlier, later), rest = self.halves_along(items, layout, bit), layout.without([bit])
        before_both = self.prefixes(self.combine_halves(earlier, later, rest, bit), rest, bits[1:])
        before_later = self.combine(before_both, earlier)
        if self.backwards:
            before_later = self.unless_padding(before_later, before_both, rest, bit)
        if bit in layout.lanes:
            return self.select(self.is_later(layout, bit), before_later, before_both)
        return [
            (before_later if bool(index & bit) != self.backwards else before_both)[
                rest.register_of(index)
            ]
            for index in layout.indices()
        ]


@lowers(Reduce)
def lower_reduce(builder: TileBuilder, call: Call[Reduce], *operands: TileOperand) -> Values:
    reduction = Combination(builder, call, operands)
    return reduction.totals(operands[0].layout, reduction.bits)


@lowers(Scan)
def lower_scan(builder: TileBuilder, call: Call[Scan], *operands: TileOperand) -> Values:
    scan = Combination(builder, call, operands)
    prefixes = scan.prefixes(scan.items, call.result.register_layout, scan.bits)
    return scan.combine(prefixes, scan.items)
