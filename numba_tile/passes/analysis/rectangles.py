"""Finds the gathers, scatters and atomics whose elements make up a rectangle of their array.

The facts must show that each index rises by one along its own axis of the tile, as `top + iota`
does, or is the same for every element. The mask may hold only checks of the array's own bounds, and
conditions that are the same for every element.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...ir.program import Call, Value
from ...ir.queries import backward_slice, is_zero
from ...language.core.base import Shape
from ...language.core.elementwise import Elementwise, Select
from ...language.core.memory import Extent, IndexedAccess, SliceArray
from ...language.core.numbers import Cast
from ...language.core.views import Broadcast, Iota, Permute, Reshape
from ...language.dtypes import int32, int64
from ...layout.linear import Columns, apply, axis_bits, index_bits
from .facts import Facts, view_map

View = Reshape | Permute | Broadcast


class Rectangle(NamedTuple):
    indices: Sequence[Value]
    conditions: Sequence[Value]  # the parts of the mask that are the same for every element
    shape: Shape  # along the array's axes
    steps: Shape
    order: tuple[int, ...]  # the tile's axes, in the order of the array's


def find_rectangle(call: Call[IndexedAccess], facts: Facts) -> Rectangle | None:
    array, indices, _, mask = call.operation.split(call.args)
    tile = call.args[-1].shape
    along = [_rising_axis(index, facts) for index in indices]
    long_axes = [axis for axis in along if axis is not None]
    uniform = [index for index, axis in zip(indices, along) if axis is None]
    parts = _conjuncts(mask, index_bits(tile)) if mask else ()
    conditions = [part for part, view in parts if not _checks_bounds(part, view, array, indices)]
    if (
        sorted(long_axes) != [axis for axis, size in enumerate(tile) if size > 1]
        or any(index.dtype not in (int32, int64) for index in indices)
        or any(set(facts.pattern(each).steps) - {0} for each in (*uniform, *conditions))
        or any(t.is_tile and not is_computed(t) for t in tiles_behind([*indices, *conditions]))
    ):
        return None
    shape = tuple(1 if axis is None else tile[axis] for axis in along)
    steps = tuple(min(facts.pattern(i).divisor, size & -size) for i, size in zip(indices, shape))
    order = (*long_axes, *(axis for axis in range(len(tile)) if axis not in long_axes))
    return Rectangle(indices, conditions, shape, steps, order)


def _rising_axis(index: Value, facts: Facts) -> int | None:
    """The axis of the tile along which `index` rises by one, if it changes along no other."""
    pattern = facts.pattern(index)
    steps = {bit: pattern.step(bit) for bit in index_bits(index.shape) if pattern.step(bit) != 0}
    for axis, bits in enumerate(axis_bits(index.shape)):
        if bits and steps == {bit: 1 << position for position, bit in enumerate(bits)}:
            return axis
    return None


def _unviewed(tile: Value, view: Columns) -> tuple[Value, Columns]:
    """Looks through views. `view` maps the access's index to that of `tile`, before and after."""
    while isinstance(operation := tile.operation, View):
        (tile,) = tile.sources
        view = tuple(apply(view_map(operation, tile.shape), bit) for bit in view)
    return tile, view


def _conjuncts(mask: Value, view: Columns) -> Iterator[tuple[Value, Columns]]:
    mask, view = _unviewed(mask, view)
    if mask.operation != Elementwise("and"):
        yield mask, view
        return
    for source in mask.sources:
        yield from _conjuncts(source, view)


def _checks_bounds(test: Value, view: Columns, array: Value, indices: Sequence[Value]) -> bool:
    """Whether it is `0 <= index` or `index < extent`, for one of the access's indices."""
    if test.operation not in (Elementwise("less"), Elementwise("less_equal")):
        return False
    low, high = (_unviewed(source, view) for source in test.sources)
    own = [_unviewed(index, index_bits(index.shape)) for index in indices]
    if test.operation == Elementwise("less_equal"):
        return is_zero(low[0]) and high in own
    bound = high[0].sources[0] if high[0].operation == Cast(int64) else high[0]
    return any(low == index and _is_extent(bound, array, axis) for axis, index in enumerate(own))


def _is_extent(value: Value, array: Value, axis: int) -> bool:
    """The simplifier has replaced the extents of a view by its lengths, or its base's extents."""
    if isinstance(view := array.operation, SliceArray):
        bounds = view.bounds(array.sources)
        if axis in bounds:
            return value is bounds[axis][1]
        array = array.sources[0]
    return value.operation == Extent(axis) and value.sources[0] is array


def is_computed(tile: Value) -> bool:
    """Whether its first element follows from the first elements of its sources."""
    return bool(tile.phi) or isinstance(tile.operation, View | Elementwise | Select | Cast | Iota)


def tiles_behind(values: Iterable[Value]) -> set[Value]:
    """The tiles that these are computed from, back to scalars, loads and the like."""
    found = backward_slice(values, through=lambda value: bool(value.shape) and is_computed(value))
    return {value for value in found if value.shape}
