"""Reshaping, permuting and broadcasting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import TileTypeError
from . import checks, methods
from .casts import as_tile
from .core.base import Composite, Shape, TileSpec
from .core.views import Broadcast, Iota, Permute, Pick, Reshape
from .machine import BadArgument, apply, builtin
from .python_floats import apply_unrounded_too
from .values import Tile


def common_shape(*shapes: Shape) -> Shape:
    try:
        return checks.tile_shape(np.broadcast_shapes(*shapes))
    except ValueError:
        raise TileTypeError(
            f"Shapes are not broadcastable: {' and '.join(map(str, shapes))}"
        ) from None
    except BadArgument as error:
        raise TileTypeError(error.message) from None


def broadcasts_to(shape: Shape, wanted: Shape) -> bool:
    aligned = zip(reversed(shape), reversed(wanted))
    return len(shape) <= len(wanted) and all(size in (1, other) for size, other in aligned)


def broadcast(tile: Tile, shape: Shape) -> Tile:
    if tile.shape == shape:
        return tile
    if not broadcasts_to(tile.shape, shape):
        raise TileTypeError(f"Shape {tile.shape} is not broadcastable to {shape}")
    return apply_unrounded_too(Broadcast(shape), tile)


def broadcast_together(*tiles: Tile) -> list[Tile]:
    shape = common_shape(*(tile.shape for tile in tiles))
    return [broadcast(tile, shape) for tile in tiles]


@builtin
def broadcast_to(x: Any, /, shape: Any) -> Tile:
    """Repeats `x` to fill `shape`, by NumPy's rules."""
    return broadcast(as_tile(x), checks.tile_shape(shape))


@methods.register
@builtin
def reshape(x: Any, /, shape: Any) -> Tile:
    """The same elements, in row-major order, with a new shape. One size may be -1."""
    x, sizes = as_tile(x), checks.integers(shape, "shape")
    if sizes.count(-1) > 1:
        raise BadArgument("shape", f"Only one dimension can be -1, got {sizes}")
    rest = max(x.spec.size // max(-math.prod(sizes), 1), 1)
    shape = checks.tile_shape(tuple(rest if size == -1 else size for size in sizes))
    if math.prod(shape) != x.spec.size:
        raise TileTypeError(f"Cannot reshape {x.shape} to {sizes}")
    if _padded_runs(shape) != _padded_runs(x.shape):
        return apply_unrounded_too(Repack(shape), x)
    return x if shape == x.shape else apply_unrounded_too(Reshape(shape), x)


def _padded_runs(shape: Shape) -> list[int]:
    """The sizes of the runs of axes that flatten with no padding between their elements."""
    runs = [1]
    for size in shape:
        runs += [size] if size & (size - 1) else [runs.pop() * size]
    return [run for run in runs if run > 1]


@dataclass(frozen=True)
class Repack(Composite):
    """A reshape that moves the padding, such as (4, 3) to (12,), and so moves elements."""

    shape: Shape

    def result(self, tile: TileSpec) -> TileSpec:
        return TileSpec(tile.dtype, self.shape)

    def expand(self, x: Tile) -> Tile:
        shape, flat = self.shape, as_tile(0)
        for axis, size in enumerate(shape):
            flat = flat * size + reshape(apply(Iota(size)), (size, *(1,) * len(shape[axis + 1 :])))
        indices = [flat // math.prod(x.shape[a + 1 :]) % size for a, size in enumerate(x.shape)]
        return pick(x, indices, shape)


def pick(tile: Tile, indices: Sequence[Tile], shape: Shape) -> Tile:
    """The elements of `tile` at `indices`, which broadcast to `shape`."""
    if tile.spec.size == 1:
        return broadcast(reshape(tile, ()), shape)
    return apply_unrounded_too(Pick(), tile, *(broadcast(index, shape) for index in indices))


@methods.register
@builtin
def permute(x: Any, /, axes: Any) -> Tile:
    """Reorders the axes: axis `i` of the result is axis `axes[i]` of `x`."""
    x = as_tile(x)
    axes = checks.permutation(axes, x.ndim, "axes")
    return x if axes == tuple(range(x.ndim)) else apply_unrounded_too(Permute(axes), x)


@methods.register
@builtin
def transpose(x: Any, /, axis0: int | None = None, axis1: int | None = None) -> Tile:
    """Swaps two axes. For a matrix they need not be named."""
    x = as_tile(x)
    if x.ndim < 2:
        raise TileTypeError("Cannot transpose a tile with fewer than 2 dimensions")
    if (axis0 is None) != (axis1 is None):
        raise TileTypeError("transpose axes must either both be specified or both be None")
    if axis0 is None:
        if x.ndim > 2:
            raise TileTypeError("`axes` must be specified for tile with more than 2 dimensions")
        axis0, axis1 = 0, 1
    first, second = checks.axis(axis0, x.ndim, "axis0"), checks.axis(axis1, x.ndim, "axis1")
    swapped = {first: second, second: first}
    return permute(x, tuple(swapped.get(axis, axis) for axis in range(x.ndim)))


@builtin
def expand_dims(x: Any, /, axis: int) -> Tile:
    """Inserts an axis of size 1, as `x[:, None]` does."""
    x = as_tile(x)
    axis = checks.axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
