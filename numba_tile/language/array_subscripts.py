"""`array[...]` and `array[...] = value`, with NumPy's meaning."""

from typing import Any

from ..errors import TileTypeError
from . import arrays, checks, methods
from .arithmetic import maximum, minimum, where
from .array_views import materialised, parts, view_of
from .casts import as_tile, cast, cast_exactly
from .core.base import Shape
from .core.memory import Axes, StepArray
from .dtypes import uint64
from .indexed_access import gather, scatter
from .machine import apply, builtin, traced
from .shapes import broadcast_to, reshape
from .subscripts import Span, Subscript, from_start, position, require
from .tiled_access import as_index, load, store
from .values import Array, Scalar, Tile, describe, is_number, loosen

_FAR = 1 << 61  # Beyond the end of any axis, and twice this still fits an int64.


@methods.register
@traced
def array_item(array: Array, index: Any) -> Array | Tile:
    subscript = Subscript(index, array.ndim, "an array")
    if subscript.has_tiles:
        return gather(array, _elements(array, subscript)[0])
    view = _view(array, subscript)
    return load(view, (), ()) if subscript.is_one_element else view


@methods.register
@traced
def set_array_item(array: Array, index: Any, value: Any) -> None:
    if isinstance(value, Array):
        raise TileTypeError("An array can't be assigned to an array", note="Use ct.load() first.")
    subscript = Subscript(index, array.ndim, "an array")
    operand: Any = value if isinstance(value, complex) else checks.operand(value, "value")
    tile = cast_exactly(operand, array.dtype)
    if subscript.has_tiles:
        indices, shape = _elements(array, subscript)
        return scatter(array, indices, broadcast_to(_with_rank(tile, len(shape)), shape))
    view = _view(array, subscript)
    tile = _with_rank(tile, view.ndim)
    shape = _stored_shape(view, subscript, tile.shape)
    if all(shape):
        store(view, (0,) * view.ndim, broadcast_to(tile, shape))


@methods.register
@traced
def transposed_array(array: Array) -> Array:
    return with_axes(array, tuple(reversed(range(array.ndim))), {})


@builtin
def with_axes(array: Array, axes: Axes, fixed: dict[int, Tile]) -> Array:
    """`view_of`, as a function that has a rule for complex arrays."""
    return view_of(array, axes, fixed)


def _view(array: Array, subscript: Subscript) -> Array:
    fixed = {}
    for axis, (item, size) in enumerate(zip(subscript.by_axis, array.shape)):
        if isinstance(item, slice):
            array = _sliced(array, axis, item, loosen(size))
        else:
            fixed[axis] = position(item, axis, loosen(size))
    numbers = iter(range(array.ndim))
    axes = [None if item is None else next(numbers) for item in subscript.items]
    return with_axes(array, tuple(axis for axis in axes if axis not in fixed), fixed)


def _sliced(array: Array, axis: int, item: slice, size: Scalar) -> Array:
    step = _step(item)
    start, stop = (None if it is None else from_start(it, size) for it in _bounds(item))
    if step < 0:  # The same elements, from the lowest to the highest.
        start, stop = (None if it is None else minimum(it, size - 1) + 1 for it in (stop, start))
    if start is not None or stop is not None:
        start, length = _clamped(0 if start is None else start, stop, size)
        start, length = (cast(it, array.spec.index_dtype) for it in (start, length))
        array = arrays.slice(array, axis, start, start + length)
    return array if step == 1 else stepped(array, axis, step)


def _step(item: slice) -> int:
    if item.step is not None and (isinstance(item.step, Tile) or not checks.is_integer(item.step)):
        raise TileTypeError("A slice's step must be an integer constant")
    return 1 if item.step is None else max(-_FAR, min(item.step, _FAR))


def _bounds(item: slice) -> list[Any]:
    """The start and the stop, each as None or as a signed integer."""

    def signed(bound: Any) -> Any:
        if not checks.is_integer(bound) or (isinstance(bound, Tile) and bound.shape):
            raise TileTypeError(f"A slice's bounds must be integer scalars, not {describe(bound)}")
        if is_number(bound):
            return as_index(max(-_FAR, min(bound, _FAR)), "index")
        return as_index(minimum(bound, _FAR) if bound.dtype is uint64 else bound, "index")

    return [None if bound is None else signed(bound) for bound in (item.start, item.stop)]


def _clamped(start: Any, stop: Any, size: Scalar) -> tuple[Scalar, Scalar]:
    """The start and the length of what the slice has in common with the axis.

    The start keeps its alignment, since it becomes 0 if it is too large, and never `size`. The
    length has a form in which `tensor_maps.py` can see that a clamped view ends with its array.
    """
    start = maximum(start, 0)
    wanted = None if stop is None else maximum(stop, start) - start
    is_inside = True if is_number(loosen(start)) and loosen(start) == 0 else start < size
    start = where(is_inside, start, 0)
    length = size - start if wanted is None else minimum(wanted, size - start)
    return start, where(is_inside, length, 0)


@builtin
def stepped(array: Array, axis: int, step: int) -> Array:
    array = materialised(array) if parts(array)[1][axis] is None else array
    base, axes, fixed = parts(array)
    behind = axes[axis]
    assert behind is not None
    view = apply(StepArray(behind, step), base)
    view.static_shape = {
        other: len(range(0, size, abs(step))) if other == behind else size
        for other, size in base.static_shape.items()
    }
    return view_of(view, axes, fixed)


def _constant_span(item: slice, size: Scalar) -> Span | None:
    """What a slice takes if the axis is long enough. None if its length is not a constant."""
    start, stop = map(loosen, _bounds(item))
    item = slice(start, stop, _step(item))
    if isinstance(start, Tile) or isinstance(stop, Tile):
        return None
    if isinstance(size, int):
        taken = range(size)[item]
        return Span(taken.start, taken.step, len(taken))
    # It is the same for any two long axes, and only a start that counts from the end moves.
    taken, other = range(_FAR // 2)[item], range(_FAR)[item]
    if len(taken) != len(other):
        return None
    start = taken.start if taken.start == other.start else size + (other.start - _FAR)
    return Span(start, taken.step, len(taken))


def _elements(array: Array, subscript: Subscript) -> tuple[tuple[Tile, ...], Shape]:
    """The indices for a gather or a scatter, and the shape that they broadcast to."""
    chosen = [
        (_span if isinstance(item, slice) else position)(item, axis, loosen(size))
        for axis, (item, size) in enumerate(zip(subscript.by_axis, array.shape))
    ]
    indices, shape = subscript.coordinates(chosen)
    return (broadcast_to(indices[0], shape), *indices[1:]), shape


def _span(item: slice, axis: int, size: Scalar) -> Span:
    span = _constant_span(item, size)
    if span is None:
        raise TileTypeError(
            f"Beside a tile of indices, axis {axis} needs a slice of constant length, since that"
            " decides the tile's shape",
            note="Write x[rows, :64], or x[:, k:][rows, :64] for a start that is not a constant.",
        )
    if not span.length:
        raise TileTypeError(f"The slice takes nothing from axis {axis}, and a tile can't be empty")
    first, last = span.start, span.start + span.step * (span.length - 1)
    low, high = (first, last) if span.step > 0 else (last, first)
    require((low >= 0) & (high < size), f"the slice is out of bounds for axis {axis}")
    return span


def _with_rank(tile: Tile, rank: int) -> Tile:
    """Adds or drops leading axes of size 1."""
    extra = max(tile.ndim - rank, 0)
    if any(size > 1 for size in tile.shape[:extra]):
        raise TileTypeError(f"A tile of shape {tile.shape} can't be assigned to {rank} axes")
    return reshape(tile, (*[1] * (rank - tile.ndim), *tile.shape[extra:]))


def _stored_shape(view: Array, subscript: Subscript, shape: Shape) -> Shape:
    """The shape that a tile is broadcast to. The store drops whatever is outside the view."""
    items = [item for item in subscript.items if not checks.is_integer(item)]
    sizes = []
    for axis, (item, size, extent) in enumerate(zip(items, shape, map(loosen, view.shape))):
        if size > 1:
            require(extent == size, f"the tile's size, {size}, is not the view's along axis {axis}")
        elif is_number(extent):
            size = extent
        elif span := _constant_span(item, as_tile(extent)):
            size = span.length
        else:
            raise TileTypeError(
                f"The value would be broadcast along axis {axis}, whose length is not a constant",
                note="Assign a tile of the view's shape, or use ct.store().",
            )
        sizes.append(size)
    return tuple(sizes)
