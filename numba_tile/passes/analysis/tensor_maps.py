"""Which accesses TMA, the Tensor Memory Accelerator, can make, and in which boxes.

One TMA instruction copies a *box* of an array, whose shape is fixed by a *tensor map* that the host
builds. A box is at most 128 bytes wide, so a float16[64, 256] tile is four boxes of 64 x 64.

A view that the kernel makes uses its argument's map, with the view's start added to the corner. TMA
pads only at the end of a map's axis, so a view that may end inside a tile needs more. Its axis is
*windowed*: the map has three axes for it, whose offsets add up. For a tile that starts at row 40,
with 10 rows left in its view, and a stride of s:

    axis        extent          stride              coordinate
    window      WINDOW          s                   WINDOW - 10     so that the tile overruns it
    end         rows + 1        s                   40 + 10
    wrap        WINDOW + 1      2^64 / WINDOW - s   WINDOW          which subtracts WINDOW rows

The last relies on addresses wrapping around at 2^64. The map can't simply start WINDOW rows early,
since TMA faults unless the map's own address is valid.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ...ir.program import Call, Value
from ...ir.queries import is_zero
from ...language.core.base import ArraySpec, Shape
from ...language.core.elementwise import Elementwise, Select
from ...language.core.memory import Access, Extent, Load, SliceArray, TiledAccess, tiles_before
from ...language.dtypes import int32
from ...language.modes import MemoryOrder, MemoryScope
from ...layout.linear import Columns, axis_bits
from ...layout.registers import VECTOR_BYTES
from ...target import Target
from ..obstacles import NoTma, Obstacle, first_of
from ..operations import AddTile
from .coalescing import axes_by_nearness, shape_of
from .facts import Facts

_MAX_RANK = 5


class Base(NamedTuple):
    """The argument whose tensor map an access uses."""

    parameter: Value
    bounds: dict[int, tuple[Value, Value]]  # the view's start and length, by axis
    windowed: tuple[int, ...]


def base_of(access: TiledAccess, array: Value, shape: Shape, facts: Facts) -> Base | None:
    """None unless `array` is an argument, or a slice of one."""
    bounds = {}
    if isinstance(view := array.operation, SliceArray):
        array, bounds = array.sources[0], view.bounds(array.sources)
    if not (parameter := facts.array(array).whole):
        return None

    def ends_well(axis: int, start: Value, length: Value) -> bool:
        """Whether the view ends between two tiles, or where its array does."""
        if isinstance(length.operation, Select) or length.operation == Elementwise("minimum"):
            return all(ends_well(axis, start, each) for each in length.sources[-2:])
        is_rest = length.operation == Elementwise("sub") and length.sources[1] is start
        end = length.sources[0] if is_rest else length if is_zero(start) else None
        if end and end.operation == Extent(axis) and end.sources[0] is array:
            return True
        return facts.pattern(length).divisor % access.steps[axis] == 0

    windowed = tuple(
        axis
        for axis, (start, length) in bounds.items()
        if access.check_bounds
        and (shape[axis] > access.steps[axis] or not ends_well(axis, start, length))
    )
    return Base(parameter, bounds, windowed)


def tma_axes(call: Call[Access], facts: Facts) -> list[int]:
    """The array's axes, innermost first."""
    return axes_by_nearness(facts.array(call.args[0]).traits, shape_of(call))


def bits_along(call: Call[Access], axes: Sequence[int]) -> list[Columns]:
    bits = axis_bits(shape_of(call))
    return [bits[axis] for axis in axes]


def tma_obstacle(call: Call[Access], facts: Facts, target: Target) -> Obstacle | None:
    """None if TMA can make this access."""
    if not target.has_tma:
        return NoTma.OLD_GPU
    if not isinstance(call.operation, TiledAccess):
        return NoTma.INDEXED
    return obstacle_for(call.operation, call.args[0], shape_of(call), facts, target)


def obstacle_for(
    access: TiledAccess, array: Value, shape: Shape, facts: Facts, target: Target
) -> Obstacle | None:
    if not 1 <= len(shape) <= _MAX_RANK:
        return NoTma.RANK
    if not (base := base_of(access, array, shape, facts)):
        return NoTma.VIEW
    traits, itemsize = facts.array(array).traits, array.dtype.itemsize
    inner = axes_by_nearness(traits, shape)[0]
    assert isinstance(array.spec, ArraySpec)
    adds = isinstance(access, AddTile)
    pads = isinstance(access, Load) and (access.padding.bits or access.extension)
    is_relaxed = access.order is MemoryOrder.RELAXED and access.scope is not MemoryScope.SYS
    return first_of(
        {
            NoTma.FORBIDDEN: not access.allow_tma,
            NoTma.ORDERED: not adds and access.order is not MemoryOrder.WEAK,
            NoTma.ORDERED_ATOMIC: adds and not is_relaxed,
            NoTma.IRREGULAR: not facts.array(base.parameter).traits.regular,
            NoTma.WIDE_INDICES: array.spec.index_dtype is not int32,
            NoTma.STRIDED: not traits.axes[inner].unit_stride,
            NoTma.MISALIGNED: traits.row_alignment(inner, itemsize) < VECTOR_BYTES,
            NoTma.SHORT_ROWS: shape[inner] * itemsize < VECTOR_BYTES,
            NoTma.MISALIGNED_TILES: access.steps[inner] * itemsize % VECTOR_BYTES,
            NoTma.RAGGED_VIEW: not _can_bound(access, shape, base, inner, target),
            NoTma.EXPORTED: not target.has_extended_maps and (adds or base.windowed),
            NoTma.PADDING: pads and access.check_bounds,
        }
    )


def _can_bound(access: TiledAccess, shape: Shape, base: Base, inner: int, target: Target) -> bool:
    """A window has an end but no start, and the contiguous axis has no stride for its other two.

    Only Hopper's TMA has been seen to wrap addresses around.
    """
    return all(
        target.is_hopper
        and axis != inner
        and not tiles_before(shape[axis], access.steps[axis])
        and len(shape) + 2 * len(base.windowed) <= _MAX_RANK
        for axis in base.windowed
    )
