"""Gives each tile a layout, spreading outward from the operations that care.

Products and memory accesses are the anchors, and larger tiles choose first. A layout spreads
through element-wise operations and views, and from a tile to its reductions and to what was
broadcast into it. Where two layouts meet, `conversions.py` bridges them.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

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

Link = tuple[Variable, Callable[[Layout], Layout]]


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
    anchors: list[tuple[tuple[int, int], Variable, Layout]] = []
    for block in program.blocks.values():
        warps = plan.warps_in(block.in_producer)
        for call in block.calls:
            for source, link in _links(call, facts, warps):
                # An index tile that two computations share should not tie their layouts together.
                if source is call.target or source not in recomputable:
                    links[source].append(link)
            anchors += _anchors(call, facts, warps, call.target in recomputable)

    chained, calls = products.has_chained_products(program), program.calls_of(Product)
    for call in calls:
        call.target.layout = products.accumulator_layout(call, plan.warps, chained)
    for call in calls:
        _spread(call.target, links)
    for call in calls:
        for side, operand in enumerate(call.args[:2]):
            layout = products.register_operand(call, side)
            anchors.append(
                ((2, 0), operand, layout or products.unstaged_layout(operand, plan.warps))
            )
    for _, tile, layout in sorted(anchors, key=lambda anchor: (-anchor[1].padded_size, anchor[0])):
        if tile.layout is None:
            tile.layout = layout
            _spread(tile, links)


def _follow_shared_views(program: Program) -> None:
    for call in program.calls_of(Reshape | Permute):
        if call.args[0].in_shared_memory:
            call.target.layout = call.args[0].layout.viewed(
                view_map(call.operation, call.args[0].shape)
            )


def _spread(start: Variable, links: dict[Variable, list[Link]]) -> None:
    reached = [start]
    for tile in reached:
        for other, derive in links[tile]:
            if other.layout is None:
                other.layout = derive(tile.layout)
                reached.append(other)


def _links(call: Call, facts: Facts, warps: int) -> Iterator[tuple[Variable, Link]]:
    operation, target = call.operation, call.target
    unrelated = 2 if isinstance(operation, Product) else isinstance(operation, Pick)
    tiles = [arg for arg in call.args[unrelated:] if is_tile(arg)]
    if access_of(call):
        memory = footprint(call, facts)
        for source in filter(is_tile, (target, *tiles)):
            for tile in tiles:
                yield source, (tile, lambda layout: memory.layout_near(layout, warps))
    elif isinstance(operation, Permute | Broadcast) and tiles:
        columns = view_map(call.operation, call.args[0].shape)
        yield target, (tiles[0], lambda layout: layout.mapped(columns))
        if isinstance(operation, Permute):
            yield tiles[0], (target, lambda layout: layout.mapped(linear.inverse(columns)))
    elif isinstance(operation, Reduce):
        for source in tiles:
            yield source, (target, lambda layout: reduced_layout(call, layout))
            yield from ((source, (tile, _same)) for tile in tiles)
    elif is_tile(target):
        for tile in tiles:
            yield target, (tile, _same)
            yield tile, (target, _same)


def _same(layout: Layout) -> Layout:
    return layout


def _anchors(
    call: Call, facts: Facts, warps: int, recomputable: bool
) -> Iterator[tuple[tuple[int, int], Variable, Layout]]:
    """Layouts that suit this call's tiles. Among tiles of one size, the lowest rank goes first."""
    if access_of(call):
        memory = footprint(call, facts)
        rank = (0 if is_tile(call.target) else 1, -memory.aligned)
        for tile in filter(is_tile, (call.target, *call.args)):
            yield rank, tile, memory.best_layout(warps)
    elif isinstance(call.operation, Flip):
        # Flips come by the dozen, most of them of low bits, and are free between registers.
        along = linear.axis_bits(call.target.shape)[call.operation.axis]
        bits = (*along, *(bit for bit in linear.index_bits(call.target.shape) if bit not in along))
        yield (-1, 0), call.target, blocked(bits, len(bits), linear.log2(warps))
    elif is_tile(call.target):
        shape = call.target.shape
        layout = blocked(linear.index_bits(shape), 2, linear.log2(warps), shape)
        yield (3, recomputable), call.target, layout
