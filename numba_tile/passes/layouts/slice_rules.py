"""The layout rules of slices, concatenations and windows."""

from collections.abc import Iterator

from ...ir.program import Call, Value, is_call
from ...language.pieces import Concatenate
from ...language.slicing import Slice
from ...layout import linear
from ...layout.conversion import ROUND_BYTES, ThroughShared, through_shared
from ...layout.registers import VECTOR_BYTES, Layout
from ...layout.shared import LINE_BYTES
from ..analysis.coalescing import SECTOR_BYTES
from ..analysis.facts import view_map
from ..operations import ToShared
from ..window_operations import AwaitCopies, ReadWindow, WriteWindow
from .mover import Mover
from .preferences import Anchor, Link, Wish
from .rules import LAYOUT_RULES, LayoutRule, SameLayout, default_anchors, to_part


def _to_whole(part: Value, whole: Value, columns: linear.Columns, if_copies: bool) -> Link:
    """The bits that only the whole has go to registers, where choosing a part by them is free."""
    extra = [bit for bit in linear.index_bits(whole.shape) if bit not in columns]

    def derive(layout: Layout) -> Layout | None:
        allowed = if_copies or not (extra and layout.has_copies)
        return layout.mapped(columns).extended(extra) if allowed else None

    return Link(part, whole, derive)


def _wish_to_cut(whole: Value, columns: linear.Columns) -> Wish:
    fixed = tuple(bit for bit in linear.index_bits(whole.shape) if bit not in columns)
    return Wish(whole, fixed, 2 * SECTOR_BYTES, needs_all=True)


@LAYOUT_RULES.register(Slice)
class AlignedSlice(SameLayout):
    """It takes any layout to any other, as a conversion does, and moves only the part it keeps.

    A slice of a tile in shared memory may instead be a view of it there: see `assign.py`.
    """

    @property
    def columns(self) -> linear.Columns:
        return view_map(self.call.operation, self.call.args[0].shape)

    def links(self, warps: int) -> Iterator[Link]:
        (tile,) = self.call.args
        kept = [linear.position_in(self.columns, bit) for bit in linear.index_bits(tile.shape)]
        yield Link(tile, self.result, lambda layout: layout.mapped(kept))
        # A small slice, which many threads hold copies of, should not lay out a large tile.
        yield _to_whole(self.result, tile, self.columns, if_copies=False)

    def wishes(self) -> Iterator[Wish]:
        return (_wish_to_cut(tile, self.columns) for tile in self.tiles)

    def fit(self, mover: Mover) -> None:
        (tile,) = self.call.args
        if not tile.in_registers:
            return
        part = self.result.register_layout.mapped(self.columns)
        conversion = mover.conversion(tile, part)
        is_shared = mover.slices[tile] > 1 and tile.padded_bytes <= ROUND_BYTES
        if is_shared and isinstance(conversion, ThroughShared):
            # The tile's other slices will find this copy, and need no trips of their own.
            reader, stmatrix = part.with_registers(conversion.fixed), self.plan.target.has_stmatrix
            trip = through_shared(tile.register_layout, reader, tile.dtype.itemsize, stmatrix)
            self.call.args = [mover.moved(ToShared(), tile, trip.shared)]
        else:
            self.plan.exchanges[self.call] = [conversion]


@LAYOUT_RULES.register(Concatenate)
class AlignedConcatenation(SameLayout):
    """Each thread has, of every operand, the elements that could be its own in the result."""

    def links(self, warps: int) -> Iterator[Link]:
        for tile in self.tiles:
            columns = linear.embedding(tile.shape, self.result.shape)
            yield to_part(self.result, tile)
            yield _to_whole(tile, self.result, columns, if_copies=True)

    def wishes(self) -> Iterator[Wish]:
        """Where a thread's number tells the operands apart, it computes both and keeps one."""
        if self.tiles:
            largest = max(self.tiles, key=lambda tile: tile.size)
            yield _wish_to_cut(self.result, linear.embedding(largest.shape, self.result.shape))

    def fit(self, mover: Mover) -> None:
        layout, shape = self.result.register_layout, self.result.shape
        self.call.args = [
            mover.in_layout(tile, layout.mapped(linear.projecting(shape, tile.shape)))
            for tile in self.call.args
        ]


@LAYOUT_RULES.register(WriteWindow, AwaitCopies)
class Window(LayoutRule):
    """A window is written from any layout, and read in any other."""


@LAYOUT_RULES.register(ReadWindow)
class WindowSlice(Window):
    call: Call[ReadWindow]

    def anchors(self, warps: int) -> Iterator[Anchor]:
        return default_anchors(self.result, [], warps)

    def wishes(self) -> Iterator[Wish]:
        """A thread that holds a patch of neighbouring outputs reads each of their inputs once.

        With a halo of 6, a patch of 8 rows reads 14, where 8 rows that lie apart would read 56. So
        the patch doubles again and again, along the axis on which its halo weighs most.
        """
        window, read = self.call.args[0], self.call.operation
        nearby = (each for each in self.call.parent.statements if is_call(each, ReadWindow))
        reads = [each.operation for each in nearby if each.args[0] is window]
        starts = [each.starts for each in reads if each.hops == read.hops]
        weights: dict[int, float] = {}
        for bits, (axis, step) in zip(linear.axis_bits(read.shape), read.hops):
            halo = len({start[axis] for start in starts}) - abs(step)
            weights |= {bit: halo / 2**i for i, bit in enumerate(bits) if halo > 0 and step}
        run_bytes, for_lanes = _lanes_across_the_banks(read, self.result.dtype.itemsize)
        ranked = sorted(weights.keys() - for_lanes, key=lambda bit: (-weights[bit], bit))
        yield Wish(self.result, tuple(ranked), run_bytes, needs_all=False)


def _lanes_across_the_banks(read: ReadWindow, itemsize: int) -> tuple[int, set[int]]:
    """The bytes of a row that lanes must keep and, if those miss some banks, the bits of the rows.

    With a pitch that is an odd number of vectors, rows of 64 bytes that lie 4 apart fill the banks.
    """
    if len(read.shape) < 2:
        return LINE_BYTES, set()
    *_, rows, columns = linear.axis_bits(read.shape)
    row_bytes = min(max(itemsize << len(columns), VECTOR_BYTES), LINE_BYTES)
    first, stop = (linear.log2(size // VECTOR_BYTES) for size in (row_bytes, LINE_BYTES))
    return row_bytes, set(rows[first:stop])
