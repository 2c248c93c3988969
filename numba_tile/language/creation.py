"""Making tiles from scalars."""

from typing import Any

from ..errors import TileTypeError
from . import checks
from .arithmetic import where
from .casts import as_tile, cast, cast_exactly
from .core.base import Shape
from .core.views import Iota
from .dtypes import DType, Kind, float32, float64, int32
from .machine import BadArgument, apply, builtin
from .promotion import common_dtype
from .shapes import broadcast, reshape
from .values import Scalar, Tile, describe, is_number


@builtin
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tile:
    """A tile with `fill_value` in every element, converted to `dtype` if that is given."""
    shape = checks.tile_shape(shape)
    dtype = as_tile(fill_value, "fill_value").dtype if dtype is None else checks.dtype(dtype)
    if isinstance(fill_value, Tile) and fill_value.spec.size == 1:
        fill_value = reshape(fill_value, ())
    return broadcast(cast(checks.scalar(fill_value, "fill_value"), dtype), shape)


@builtin
def zeros(shape: Any, dtype: Any = float32) -> Tile:
    """A tile of zeros."""
    return full(checks.tile_shape(shape), 0, checks.dtype(dtype))


@builtin
def ones(shape: Any, dtype: Any = float32) -> Tile:
    """A tile of ones."""
    return full(checks.tile_shape(shape), 1, checks.dtype(dtype))


@builtin
def arange(size: int, /, *, dtype: Any = None, start: Any = 0, step: Any = 1) -> Tile:
    """The `size` values `start`, `start + step` and so on.

    By default they are int32, unless `start` or `step` is a float or a wider integer.
    """
    size = checks.integer(size, "size")
    checks.tile_shape(size, "size")
    start, step = checks.scalar(start, "start"), checks.scalar(step, "step")
    dtype = _counting_dtype(start, step) if dtype is None else checks.dtype(dtype)
    if dtype.kind == Kind.BOOL:
        raise BadArgument("dtype", "Expected a numeric dtype, got bool_")
    # Narrow floats hold few integers exactly, so the values are rounded only at the end.
    working = float32 if dtype.is_float and dtype is not float64 else dtype
    values = cast(apply(Iota(size)), working)
    if not (is_number(step) and step == 1):
        values = values * cast(step, working)
    if not (is_number(start) and start == 0):
        values = values + cast_exactly(start, working)
    return cast(values, dtype)


def _counting_dtype(start: Scalar, step: Scalar) -> DType:
    dtype = common_dtype(start, step)
    return dtype if dtype.is_float or dtype.bitwidth >= 32 else int32


def positions(shape: Shape, axis: int) -> Tile:
    """Each element's index along `axis`, in a tile that broadcasts to `shape`."""
    return reshape(arange(shape[axis], dtype=int32), (-1,) + (1,) * (len(shape) - 1 - axis))


def _flatten(value: Any, path: str) -> tuple[Shape, list[Scalar]]:
    if is_number(value) or (isinstance(value, Tile) and not value.shape):
        return (), [value]
    if not isinstance(value, tuple):
        raise TileTypeError(
            f"Expected scalar elements at {path}, got {describe(value)}."
            " Expected a scalar or (possibly nested) tuple of scalars."
        )
    if not value:
        raise TileTypeError(f"The tuple at {path} is empty, and a tile can't be")
    shapes, rows = zip(*(_flatten(item, f"{path}[{i}]") for i, item in enumerate(value)))
    if len(set(shapes)) > 1:
        raise TileTypeError(f"Tuple has non-uniform inner shapes at {path}: {shapes}")
    return (len(value), *shapes[0]), [leaf for row in rows for leaf in row]


@builtin
def astile(value: Any, /, *, dtype: Any) -> Tile:
    """A tile from a scalar or from nested tuples of scalars, each converted to `dtype`."""
    (shape, leaves), dtype = _flatten(value, "value"), checks.dtype(dtype)
    tiles = [cast(leaf, dtype) for leaf in leaves]
    index = arange(len(tiles), dtype=int32)
    # Each bit of an element's index halves the candidates.
    while len(tiles) > 1:
        is_even, index = index % 2 == 0, index // 2
        tiles = [where(is_even, *pair) for pair in zip(tiles[::2], [*tiles[1::2], tiles[-1]])]
    return reshape(tiles[0], shape)
