"""Functions that give the same elements other axes: reshaping, transposing and broadcasting."""

import math
from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import cast
from ..language.dtypes import int64
from ..language.machine import BadArgument
from ..language.shapes import broadcast_together, common_shape
from ..language.values import Array, Tile
from .array_arguments import array_like, axes_of, one_of
from .registry import attribute, implements, method


@implements(np.shape)
def shape(a: Any) -> tuple[Any, ...]:
    return a.shape if isinstance(a, Array) else array_like(a).shape


@implements(np.ndim)
def ndim(a: Any) -> int:
    return len(shape(a))


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    # Each of an array's extents fits its index dtype, but their product may not.
    sizes = [cast(extent, int64) if isinstance(extent, Tile) else extent for extent in shape(a)]
    return math.prod(sizes[number] for number in axes_of(axis, len(sizes)))


@implements(np.reshape)
def reshape(a: Any, /, shape: Any, order: Any = "C") -> Tile:
    x = array_like(a)
    if one_of(order, ("C", "F"), "order") == "C":
        return ct.reshape(x, shape)
    return transpose(ct.reshape(transpose(x), checks.integers(shape, "shape")[::-1]))


@method("ravel")
@method("flatten")
@implements(np.ravel)
def ravel(a: Any, order: Any = "C") -> Tile:
    return reshape(a, -1, order)


@implements(np.transpose)  # `np.permute_dims` is the same function.
def transpose(a: Any, axes: Any = None) -> Tile:
    x = array_like(a)
    return ct.permute(x, tuple(reversed(range(x.ndim))) if axes is None else axes)


@attribute("mT")
@implements(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> Tile:
    return ct.transpose(array_like(x, "x"), -2, -1)


@method("swapaxes")
@implements(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Tile:
    x = array_like(a)
    first, second = checks.axis(axis1, x.ndim, "axis1"), checks.axis(axis2, x.ndim, "axis2")
    return x if first == second else ct.transpose(x, first, second)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tile:
    x = array_like(a)
    moved, places = axes_of(source, x.ndim, "source"), axes_of(destination, x.ndim, "destination")
    if len(moved) != len(places):
        raise BadArgument("destination", f"Expected {len(moved)} axes, as `source` has")
    arriving = dict(zip(places, moved))
    others = (axis for axis in range(x.ndim) if axis not in moved)
    order = [arriving[place] if place in arriving else next(others) for place in range(x.ndim)]
    return ct.permute(x, tuple(order))


@method("squeeze")
@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tile:
    x = array_like(a)
    dropped = [number for number in axes_of(axis, x.ndim) if x.shape[number] == 1]
    if axis is not None and len(dropped) < len(axes_of(axis, x.ndim)):
        raise BadArgument("axis", f"Only an axis of size 1 can go, and the shape is {x.shape}")
    return ct.reshape(x, tuple(n for number, n in enumerate(x.shape) if number not in dropped))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tile:
    x = array_like(a)
    rank = x.ndim + len(checks.integers(axis, "axis"))
    added, sizes = axes_of(axis, rank), iter(x.shape)
    return ct.reshape(x, tuple(1 if number in added else next(sizes) for number in range(rank)))


def with_rank(a: Any, rank: int) -> Tile:
    """Puts axes of size 1 in front, until there are at least `rank`."""
    x = array_like(a)
    return ct.reshape(x, (1,) * (rank - x.ndim) + x.shape)


def with_depth(a: Any) -> Tile:
    x = with_rank(a, 2)
    return x if x.ndim > 2 else ct.expand_dims(x, 2)


def _one_or_all(tiles: list[Tile]) -> Any:
    return tiles[0] if len(tiles) == 1 else tuple(tiles)


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _one_or_all([with_rank(each, 1) for each in arys])


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _one_or_all([with_rank(each, 2) for each in arys])


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    return _one_or_all([with_depth(each) for each in arys])


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Tile:
    return ct.broadcast_to(array_like(array, "array"), shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any) -> tuple[Tile, ...]:
    return tuple(broadcast_together(*map(array_like, args)))


@implements(np.broadcast_shapes)
def broadcast_shapes(*args: Any) -> tuple[int, ...]:
    return common_shape(*map(checks.tile_shape, args))
