"""Gives each tile a layout, spreading outward from the operations that care.

Products and memory accesses are the anchors, and larger tiles choose first. A layout spreads
through element-wise operations and views, and from a tile to its reductions and to what was
broadcast into it. Where two layouts meet, `conversions.py` bridges them.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..frontend.program import Call, Copy, Program, Variable
from ..language.core.collective import Combining, Field, Reduce
from ..language.core.threads import Map
from ..language.core.views import Broadcast, Flip, Permute, Pick, Reshape
from ..layout import linear
from ..layout.registers import SCALAR, Layout, blocked
from . import products
from .coalescing import access_of, footprint
from .facts import Facts, view_map
from .operations import Product
from .plan import Plan


class Link(NamedTuple):
    """Once `source` has a layout, `tile` takes the one derived from it, unless it has its own."""

    source: Variable
    tile: Variable
    derive: Callable[[Layout], Layout]


class Rank(enum.IntEnum):
    """Why a tile wants a layout. Among tiles of one size, the first of these chooses first."""

    FLIP = enum.auto()
    READ = enum.auto()
    WRITE = enum.auto()
    FRAGMENT = enum.auto()
    FETCH = enum.auto()
    STAGE = enum.auto()
    COMPUTED = enum.auto()
    RECOMPUTABLE = enum.auto()


class Anchor(NamedTuple):
    tile: Variable
    layout: Layout
    rank: Rank
    vector_bits: int = 0

    def priority(self) -> tuple[int, ...]:
        return -self.tile.padded_size, self.rank, -self.vector_bits


def is_tile(variable: Variable) -> bool:
    """Whether it has elements to spread out, which a scalar has not."""
    return bool(variable.shape) and variable.spec.size > 1


def recomputable_tiles(program: Program) -> set[Variable]:
    """Tiles that are cheaper to compute again than to convert: indices, masks and broadcasts."""
    found: set[Variable] = set()
    for call in program.calls():
        operation = call.operation
        local = operation.is_pure and not isinstance(
            operation, Copy | Combining | Field | Map | Pick | Product
        )
        from_found = all(arg in found for arg in call.args if is_tile(arg))
        if is_tile(call.target) and (isinstance(operation, Broadcast) or (local and from_found)):
            found.add(call.target)
    return found


def reduced_layout(call: Call, layout: Layout) -> Layout:
    return layout.mapped(linear.projecting(call.args[0].shape, call.target.shape))


def assign_layouts(program: Program, plan: Plan, facts: Facts) -> None:
    _follow_shared_views(program)
    for variable in (*program.parameters, *(call.target for call in program.calls())):
        if hasattr(variable.spec, "shape") and not is_tile(variable):
            variable.layout = SCALAR
    recomputable = recomputable_tiles(program)
    links: dict[Variable, list[Link]] = defaultdict(list)
    anchors: list[Anchor] = []
    for block in program.blocks.values():
        warps = plan.warps_in(block.in_producer)
        for call in block.calls:
            for link in _links(call, facts, warps):
                # An index tile that two computations share should not tie their layouts together.
                if link.source is call.target or link.source not in recomputable:
                    links[link.source].append(link)
            anchors += _anchors(call, facts, warps, call.target in recomputable)

    # An accumulator has no choice of layout, so products come before every other anchor.
    chained, calls = products.has_chained_products(program), program.calls_of(Product)
    for call in calls:
        call.target.layout = products.accumulator_layout(call, plan.warps, chained)
    for call in calls:
        _spread(call.target, links)
        anchors += _operand_anchors(call, plan.warps)
    for anchor in sorted(anchors, key=Anchor.priority):
        if anchor.tile.layout is None:
            anchor.tile.layout = anchor.layout
            _spread(anchor.tile, links)


def _follow_shared_views(program: Program) -> None:
    for call in program.calls_of(Reshape | Permute):
        if call.args[0].in_shared_memory:
            columns = view_map(call.operation, call.args[0].shape)
            call.target.layout = call.args[0].layout.viewed(columns)


def _spread(start: Variable, links: dict[Variable, list[Link]]) -> None:
    reached = [start]
    for tile in reached:
        for _, other, derive in links[tile]:
            if other.layout is None:
                other.layout = derive(tile.layout)
                reached.append(other)


def _links(call: Call, facts: Facts, warps: int) -> Iterator[Link]:
    operation, target = call.operation, call.target
    # A product's factors, and the tile that is picked from, are not laid out like the result.
    unrelated = {Product: 2, Pick: 1}.get(type(operation), 0)
    tiles = [arg for arg in call.args[unrelated:] if is_tile(arg)]
    if access_of(call):
        memory = footprint(call, facts)
        for source in filter(is_tile, (target, *tiles)):
            for tile in tiles:
                yield Link(source, tile, lambda layout: memory.layout_near(layout, warps))
    elif isinstance(operation, Permute | Broadcast) and tiles:
        columns = view_map(call.operation, call.args[0].shape)
        yield Link(target, tiles[0], lambda layout: layout.mapped(columns))
        if isinstance(operation, Permute):
            yield Link(tiles[0], target, lambda layout: layout.mapped(linear.inverse(columns)))
    elif isinstance(operation, Reduce):
        for source in tiles:
            yield Link(source, target, lambda layout: reduced_layout(call, layout))
            yield from (Link(source, tile, _same) for tile in tiles)
    elif is_tile(target):
        for tile in tiles:
            yield Link(target, tile, _same)
            yield Link(tile, target, _same)


def _same(layout: Layout) -> Layout:
    return layout


def _anchors(call: Call, facts: Facts, warps: int, recomputable: bool) -> Iterator[Anchor]:
    """Layouts that suit this call's tiles."""
    if access_of(call):
        memory = footprint(call, facts)
        rank = Rank.READ if is_tile(call.target) else Rank.WRITE
        for tile in filter(is_tile, (call.target, *call.args)):
            yield Anchor(tile, memory.best_layout(warps), rank, memory.aligned)
    elif isinstance(call.operation, Flip):
        # Flips come by the dozen, most of them of low bits, and are free between registers.
        along = linear.axis_bits(call.target.shape)[call.operation.axis]
        bits = (*along, *(bit for bit in linear.index_bits(call.target.shape) if bit not in along))
        yield Anchor(call.target, blocked(bits, len(bits), linear.log2(warps)), Rank.FLIP)
    elif is_tile(call.target):
        shape = call.target.shape
        for tile in call.args:
            if tile.in_shared_memory and tile.shape == shape:
                yield Anchor(call.target, products.unstaged_layout(tile, warps), Rank.FETCH)
        layout = blocked(linear.index_bits(shape), 2, linear.log2(warps), shape)
        yield Anchor(call.target, layout, Rank.RECOMPUTABLE if recomputable else Rank.COMPUTED)


def _operand_anchors(product: Call, warps: int) -> Iterator[Anchor]:
    for side, operand in enumerate(product.args[:2]):
        if layout := products.register_operand(product, side):
            yield Anchor(operand, layout, Rank.FRAGMENT)
        else:
            yield Anchor(operand, products.unstaged_layout(operand, warps), Rank.STAGE)
