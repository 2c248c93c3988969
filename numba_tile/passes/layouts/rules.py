"""The layout rule of each operation: which layouts it would like, and which it must have.

`assign.py` gathers every call's links and anchors, and gives each tile one layout. Not every wish
can be met, so `conversions.py` then has each rule `fit` its call's operands to what it must have.
The longest have files of their own: `access_rule.py`, `product_rule.py` and `slice_rules.py`.
"""

from collections.abc import Iterator
from typing import Any

from ...ir.program import Call, Program, Value
from ...ir.rules import RuleTable
from ...language.core.collective import Combining, Field, Reduce, Scan
from ...language.core.effects import Assert, LetLaterGridStart, Print, WaitForEarlierGrid
from ...language.core.elementwise import AssumeDivisible, Elementwise, Select
from ...language.core.memory import (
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
from ...language.core.numbers import Bitcast, Cast, Literal, Undefined
from ...language.core.threads import AfterSimt, Map, Return, Simt
from ...language.core.views import Broadcast, Flip, Iota, Permute, Pick, Reshape, Resize
from ...language.lists import ListItem, ListLength
from ...layout import linear
from ...layout.conversion import exchange_between_warps, in_order, through_shared
from ...layout.registers import Layout, blocked
from ...layout.shared import row_major
from ..analysis.facts import view_map
from ..operations import (
    AcquireSlot,
    AwaitGroup,
    BackOff,
    BeginRole,
    CommitGroup,
    EndRole,
    FillByTma,
    FillFromRegisters,
    FromShared,
    IsConsumer,
    Keep,
    Move,
    ProxyFence,
    Recall,
    ReleaseSlot,
    ResidentBlock,
    RingDepth,
    StoreByTma,
    Unpair,
    WaitMma,
)
from ..plan import Plan
from .mover import Mover
from .preferences import Anchor, Link, Reason, Wish, layout_for_shared_memory


class LayoutRule:
    """The rule of an operation that has no wishes, and takes any tiles as long as in registers."""

    # Whether it is cheaper to run again in another layout than to convert its result, provided
    # that the same is true of its operands.
    is_cheap = False

    def __init__(self, call: Call[Any], plan: Plan) -> None:
        self.call, self.plan = call, plan
        self.result = call.result
        self.tiles = [arg for arg in call.args if arg.is_tile]

    def links(self, warps: int) -> Iterator[Link]:
        yield from ()

    def anchors(self, warps: int) -> Iterator[Anchor]:
        yield from ()

    def wishes(self) -> Iterator[Wish]:
        yield from ()

    def fit(self, mover: Mover) -> Layout | None:
        """Moves the operands. Returns the layout that the result comes in, if that may differ."""
        self.call.args = list(map(mover.in_registers, self.call.args))
        return None

    def put_in(self, mover: Mover, layout: Layout, operands: slice = slice(None)) -> None:
        self.call.args[operands] = [mover.in_layout(a, layout) for a in self.call.args[operands]]


LAYOUT_RULES = RuleTable[type[LayoutRule]]("layout rule", __name__)
for _kinds in (
    (Literal, BlockId, NumBlocks, ResidentBlock),
    (Extent, Stride, ListLength, ListItem),
    (SliceArray, StepArray, ChooseAxes, FlatArray, ConstantArray),
    (Assert, Return, WaitForEarlierGrid, LetLaterGridStart, BackOff),
    (CommitGroup, AwaitGroup, RingDepth),
    (Keep, Recall),
    (IsConsumer, BeginRole, EndRole, Unpair),
    (FillByTma, FillFromRegisters, AcquireSlot, StoreByTma),
    (Move, WaitMma, ReleaseSlot, ProxyFence),
):
    LAYOUT_RULES.register(*_kinds)(LayoutRule)


def recomputable_tiles(program: Program) -> set[Value]:
    """Tiles that are cheaper to compute again than to convert: indices, masks and broadcasts."""
    found: set[Value] = set()
    for call in (call for call in program.calls() if call.result.is_tile):
        from_found = all(arg in found for arg in call.args if arg.is_tile)
        is_cheap = LAYOUT_RULES[call.operation].is_cheap
        if isinstance(call.operation, Broadcast) or (is_cheap and from_found):
            found.add(call.result)
    return found


def same_layout(result: Value, tiles: list[Value]) -> Iterator[Link]:
    for tile in tiles:
        yield Link(result, tile)
        yield Link(tile, result)


def default_anchors(result: Value, operands: list[Value], warps: int) -> Iterator[Anchor]:
    """For a tile that nothing else has wishes about."""
    if result.is_tile:
        for tile in operands:
            if tile.in_shared_memory and tile.shape == result.shape:
                yield Anchor(result, layout_for_shared_memory(tile, warps), Reason.SHARED_READ)
        layout = blocked(linear.index_bits(result.shape), 2, linear.log2(warps), result.shape)
        yield Anchor(result, layout, Reason.COMPUTED, vector_bits=2)


@LAYOUT_RULES.register(Map)
class SameLayout(LayoutRule):
    """Each thread works on its own elements, so the operands have the result's layout."""

    def links(self, warps: int) -> Iterator[Link]:
        return same_layout(self.result, self.tiles)

    def anchors(self, warps: int) -> Iterator[Anchor]:
        return default_anchors(self.result, self.tiles, warps)

    def fit(self, mover: Mover) -> Layout | None:
        if self.result.is_tile:
            self.put_in(mover, self.result.register_layout)
        return None


@LAYOUT_RULES.register(Elementwise, Select, Cast, Bitcast, AssumeDivisible, Resize, Iota, Undefined)
class Arithmetic(SameLayout):
    is_cheap = True


@LAYOUT_RULES.register(Reshape, Permute, Broadcast)
class View(Arithmetic):
    """A view moves nothing, if the operand's layout is the image of the result's."""

    @property
    def columns(self) -> linear.Columns:
        return view_map(self.call.operation, self.call.args[0].shape)

    def links(self, warps: int) -> Iterator[Link]:
        for tile in self.tiles:
            yield Link(self.result, tile, lambda layout: layout.mapped(self.columns))
            if not isinstance(self.call.operation, Broadcast):
                yield Link(tile, self.result, lambda it: it.mapped(linear.inverse(self.columns)))

    def fit(self, mover: Mover) -> None:
        if self.result.in_registers:
            self.put_in(mover, self.result.register_layout.mapped(self.columns))


def to_part(whole: Value, part: Value) -> Link:
    columns = linear.projecting(whole.shape, part.shape)
    return Link(whole, part, lambda layout: layout.mapped(columns))


@LAYOUT_RULES.register(Flip)
class Butterfly(Arithmetic):
    def anchors(self, warps: int) -> Iterator[Anchor]:
        """A sort has dozens of flips, most of them of low bits, which are free in registers."""
        along = linear.axis_bits(self.result.shape)[self.call.operation.axis]
        bits = (*along, *(bit for bit in linear.index_bits(self.result.shape) if bit not in along))
        yield Anchor(self.result, blocked(bits, len(bits), linear.log2(warps)), Reason.FLIP)

    def fit(self, mover: Mover) -> None:
        flip, layout = self.call.operation, self.result.register_layout
        self.put_in(mover, layout)
        flipped = linear.apply(linear.axis_bits(self.result.shape)[flip.axis], flip.mask)
        if flipped & linear.union(layout.warps):
            trip = through_shared(layout, layout, self.result.dtype.itemsize, stmatrix=False)
            self.plan.exchanges[self.call] = [trip]


@LAYOUT_RULES.register(Pick)
class Lookup(SameLayout):
    """The tile that is picked from goes through shared memory, so its layout does not matter."""

    def links(self, warps: int) -> Iterator[Link]:
        return same_layout(self.result, self.tiles[1:])

    def fit(self, mover: Mover) -> None:
        self.call.args[0] = table = mover.in_registers(self.call.args[0])
        self.put_in(mover, self.result.register_layout, slice(1, None))
        self.plan.exchanges[self.call] = [in_order(table.register_layout, table.dtype.itemsize)]


@LAYOUT_RULES.register(Scan)
class ScanAlongAxis(SameLayout):
    def fit(self, mover: Mover) -> Layout | None:
        self.combine_in(mover, self.result.register_layout, in_any_order=False)
        return None

    def combine_in(self, mover: Mover, layout: Layout, in_any_order: bool) -> None:
        operation: Combining = self.call.operation
        self.put_in(mover, layout, slice(len(operation.identities)))
        bits = linear.axis_bits(self.call.args[0].shape)[operation.axis]
        if in_any_order:  # Registers come first, which leaves the least to shuffle.
            bits = tuple(bit for bit in layout.bits if bit in bits)
        self.plan.combining_order[self.call] = bits
        if exchange := exchange_between_warps(layout, bits, isinstance(operation, Reduce)):
            self.plan.exchanges[self.call] = [
                through_shared(*exchange, dtype.itemsize, stmatrix=False)
                for dtype in operation.dtypes
            ]


@LAYOUT_RULES.register(Reduce)
class ReduceAlongAxis(ScanAlongAxis):
    """It works in the layout that its operand has. The threads along the axis all get the total."""

    def links(self, warps: int) -> Iterator[Link]:
        for source in self.tiles:
            yield to_part(source, self.result)
            yield from (Link(source, tile) for tile in self.tiles)

    def fit(self, mover: Mover) -> None:
        tiles = self.call.args[: len(self.call.operation.identities)]
        own = [tile.register_layout for tile in tiles if tile.in_registers]
        layout = own[0] if own else layout_for_shared_memory(tiles[0], mover.warps)
        self.combine_in(mover, layout, self.call.operation.commutes)
        if self.result.is_tile:  # Only `Field` reads a bundle, and takes whatever layout it has.
            self.result.layout = to_part(tiles[0], self.result).derive(layout)


@LAYOUT_RULES.register(Field)
class BundleField(SameLayout):
    def fit(self, mover: Mover) -> Layout:
        return self.call.args[0].register_layout


@LAYOUT_RULES.register(Print, Simt)
class WholeTiles(LayoutRule):
    """Every thread sees the whole of each tile. It gets its own copy, which it may write to."""

    def fit(self, mover: Mover) -> None:
        self.call.args = [
            mover.private_copy(arg, row_major(arg.shape, arg.dtype.itemsize)) if arg.shape else arg
            for arg in self.call.args
        ]


@LAYOUT_RULES.register(AfterSimt)
class ReadBack(SameLayout):
    def fit(self, mover: Mover) -> None:
        self.call.become(FromShared(), [self.call.args[0].sources[self.call.operation.position]])
