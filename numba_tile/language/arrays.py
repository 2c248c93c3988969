"""The grid, and what a kernel can ask about an array."""

from typing import Any

from ..errors import TileTypeError
from . import checks, methods
from .array_views import View, parts, view_of
from .casts import cast_exactly
from .core.effects import LetLaterGridStart, WaitForEarlierGrid
from .core.memory import BlockId, Extent, NumBlocks, SliceArray, Stride
from .machine import BadArgument, apply, builtin
from .values import Array, Tile, is_number, loosen


def _grid_axis(axis: Any) -> int:
    if checks.integer(axis, "axis") not in (0, 1, 2):
        raise BadArgument("axis", f"Axis must be 0, 1 or 2, but {loosen(axis)} was given")
    return loosen(axis)


@builtin
def bid(axis: int) -> Tile:
    """This block's index along axis 0, 1 or 2 of the grid, as an int32."""
    return apply(BlockId(_grid_axis(axis)))


@builtin
def num_blocks(axis: int) -> Tile:
    """The size of the grid along axis 0, 1 or 2, as an int32."""
    return apply(NumBlocks(_grid_axis(axis)))


@builtin
def grid_dependency_control_wait() -> None:
    """In a dependent launch, waits until the kernel before has finished and its writes show."""
    apply(WaitForEarlierGrid())


@builtin
def grid_dependency_control_launch_dependents() -> None:
    """Lets a dependent launch start, once every block has called this or has finished."""
    apply(LetLaterGridStart())


def extent(array: Array, axis: int) -> Any:
    return _size(Extent, array, axis, array.static_shape)


def _size(kind: type[Extent | Stride], array: Array, axis: int, known: dict[int, int]) -> Any:
    base, axes, _ = parts(array)
    behind = axes[axis]
    return known[axis] if behind is None or axis in known else apply(kind(behind), base)


@methods.register
def extents(array: Array) -> tuple[Any, ...]:
    return tuple(extent(array, axis) for axis in range(array.ndim))


@methods.register
def strides(array: Array) -> tuple[Any, ...]:
    return tuple(_size(Stride, array, axis, array.static_strides) for axis in range(array.ndim))


@methods.register
@builtin
def slice(array: Array, axis: int, start: Any, stop: Any) -> Array:
    axis = checks.axis(axis, array.ndim)
    if isinstance(array, View):
        base, axes, fixed = parts(array)
        if (behind := axes[axis]) is not None:
            return view_of(slice(base, behind, start, stop), axes, fixed)
    start, stop = checks.signed_scalar(start, "start"), checks.signed_scalar(stop, "stop")
    for name, bound in (("start", loosen(start)), ("stop", loosen(stop))):
        if is_number(bound) and bound < 0:
            raise TileTypeError(f"Slice {name} must be non-negative, got {bound}")
    start, stop = (cast_exactly(bound, array.spec.index_dtype) for bound in (start, stop))
    length = stop - start
    known_length = loosen(length)
    if is_number(known_length) and known_length < 0:
        raise TileTypeError("Slice stop must be greater than or equal to start")
    view = apply(SliceArray((axis,)), array, start, length)
    view.static_strides = array.static_strides
    view.static_shape = {other: size for other, size in array.static_shape.items() if other != axis}
    if is_number(known_length):
        view.static_shape[axis] = known_length
    return view
