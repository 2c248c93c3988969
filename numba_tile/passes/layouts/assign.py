"""Gives each tile a layout, spreading outward from the operations that care most.

Products choose first, since a matrix unit dictates its accumulator's layout. Accesses to memory
come next, larger tiles before smaller ones. Each choice spreads along links: through element-wise
operations, views and phis, and from a tile to its reductions and to what was broadcast into it.

    %1 = load(x, ...)                   %1 = load(x, ...)     # the layout that coalesces best
    %2 = reduce(%1, axis=1)       ->    %2 = reduce(%1, ...)  # the same, less the bits of axis 1
    %3 = sub(%1, broadcast(%2))         %3 = sub(%1, ...)     # the same as %1

Where two different layouts meet, `conversions.py` bridges them.
"""

from collections import defaultdict
from collections.abc import Mapping

from ...ir.program import Call, Program, Statement, Value
from ...ir.queries import backward_slice
from ...language.core.base import BundleSpec, TileSpec
from ...layout.fragments import outer_and_depth
from ...layout.linear import log2
from ...layout.registers import SCALAR, Layout
from ..analysis.liveness import SharedView
from ..matrix_unit import Surroundings
from ..operations import UnitMma
from ..plan import Plan
from .preferences import Anchor, Link, Reason, Wish, view_in_shared_memory
from .row_order import choose_row_order
from .rules import LAYOUT_RULES, default_anchors, recomputable_tiles, same_layout

_AMENDABLE = (Reason.GLOBAL_READ, Reason.GLOBAL_WRITE, Reason.COMPUTED)


def assign_layouts(program: Program, plan: Plan) -> None:
    _assign_forced_layouts(program)
    statements, recomputable = program.walk(), recomputable_tiles(program)
    links: dict[Value, list[Link]] = defaultdict(list)
    for statement in statements:
        for link in _links(statement, plan):
            # An index tile that two computations share should not tie their layouts together.
            if link.source.definition is statement or link.source not in recomputable:
                links[link.source].append(link)

    products = [call for call in program.calls_of(UnitMma) if call.result.is_tile]
    feeding = products_that_feed_others(program)
    for call in products:
        unit, shape = call.operation.unit, call.result.shape
        chained = call.result in feeding if unit.is_asynchronous else bool(feeding)
        around = Surroundings(chained, tuple(_is_along_depth(call, side) for side in (0, 1)))
        call.result.layout = unit.accumulator_layout(shape, log2(plan.warps), around)
    choose_row_order(products, links)
    for call in products:
        _spread(call.result, call.result.register_layout, links)

    anchors = [
        anchor._replace(reason=Reason.RECOMPUTABLE)
        if anchor.reason is Reason.COMPUTED and anchor.tile in recomputable
        else anchor
        for statement in statements
        for anchor in _anchors(statement, plan)
    ]
    rules = (LAYOUT_RULES[call.operation](call, plan) for call in program.calls())
    wishes = [wish for rule in rules for wish in rule.wishes()]
    for anchor in sorted(anchors, key=Anchor.priority):
        if anchor.tile.layout is None:
            _grant_a_wish(wishes, anchor, _spread(anchor.tile, anchor.layout, links), links)
        if anchor.tile.layout is None:  # The amended layout did not spread back this far.
            _spread(anchor.tile, anchor.layout, links)


def _grant_a_wish(
    wishes: list[Wish], anchor: Anchor, reached: set[Value], links: Mapping[Value, list[Link]]
) -> None:
    """If a tile that the anchor reached wants its layout amended, that one spreads instead."""
    for wish in wishes if anchor.reason in _AMENDABLE else ():
        is_reached = wish.tile in reached and wish.tile.padded_size == anchor.tile.padded_size
        if is_reached and (layout := wish.granted(anchor.vector_bits)) != wish.tile.layout:
            for tile in reached:
                tile.layout = None
            _spread(wish.tile, layout, links)
            return


def products_that_feed_others(program: Program) -> set[Value]:
    """The results from which some product's left operand is computed."""
    sources = backward_slice(call.args[0] for call in program.calls_of(UnitMma))
    return {value for value in sources if isinstance(value.operation, UnitMma)}


def _is_along_depth(product: Call[UnitMma], side: int) -> bool:
    """Whether an operand is contiguous along K. One with no layout yet is taken as row-major."""
    operand = product.args[side]
    if not operand.in_shared_memory:
        return side == 0
    nearest = operand.shared_layout.bit_at(operand.dtype.itemsize)
    return nearest in outer_and_depth(operand.shape, side)[1]


def _assign_forced_layouts(program: Program) -> None:
    """Every thread holds a scalar, and a view of a tile in shared memory stays where it is."""
    for value in (*program.parameters, *(v for each in program.walk() for v in each.values)):
        if isinstance(value.spec, TileSpec | BundleSpec) and not value.is_tile:
            value.layout = SCALAR
        elif isinstance(value.operation, SharedView) and value.sources[0].in_shared_memory:
            value.layout = view_in_shared_memory(value.operation, value.sources[0])


def _links(statement: Statement, plan: Plan) -> list[Link]:
    if isinstance(statement, Call):
        rule = LAYOUT_RULES[statement.operation](statement, plan)
        return list(rule.links(plan.warps_in(statement.parent)))
    phis = [phi for phi in statement.phis if phi.result.is_tile]
    return [link for phi in phis for link in same_layout(phi.result, phi.incoming)]


def _anchors(statement: Statement, plan: Plan) -> list[Anchor]:
    warps = plan.warps_in(statement.parent)
    if isinstance(statement, Call):
        return list(LAYOUT_RULES[statement.operation](statement, plan).anchors(warps))
    return [a for phi in statement.phis for a in default_anchors(phi.result, phi.incoming, warps)]


def _spread(start: Value, layout: Layout, links: Mapping[Value, list[Link]]) -> set[Value]:
    """Returns the tiles that it reaches. It goes breadth first, so each by the shortest way."""
    reached: list[Value] = []

    def give(tile: Value, layout: Layout) -> None:
        for value in tile.phi.values if tile.phi else [tile]:
            value.layout = layout
            reached.append(value)

    give(start, layout)
    for tile in reached:
        for _, other, derive in links[tile]:
            if other.layout is None and (derived := derive(tile.register_layout)):
                give(other, derived)
    return set(reached)
