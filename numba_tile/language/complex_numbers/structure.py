"""Making complex tiles, moving their elements, and adding them up."""

import inspect
from typing import Any

from ...errors import TileTypeError
from .. import arithmetic, casts, checks, creation, pieces, printing, reductions, shapes, slicing
from ..complex_values import is_complex
from ..dtypes import bool_
from ..machine import COMPLEX_RULES
from ..values import Tile
from .parts import as_complex, from_parts, on_each_part, promoted_parts, rule

_LINEAR = (
    shapes.broadcast_to,
    shapes.expand_dims,
    shapes.permute,
    shapes.reshape,
    shapes.transpose,
    pieces.extract,
    reductions.sum,
    reductions.cumsum,
)


def _for_complex_first(function: Any) -> Any:
    """Its other arguments are shapes, axes and indices, which can't be complex."""

    def call(x: Any, /, *args: Any, **kwargs: Any) -> Any:
        if is_complex((*args, *kwargs.values())):
            raise TileTypeError("A shape, an axis or an index can't be complex")
        return on_each_part(function)(x, *args, **kwargs)

    return call


COMPLEX_RULES.update({it: _for_complex_first(it) for it in (*_LINEAR, slicing.subscript)})
COMPLEX_RULES[printing.print] = inspect.unwrap(printing.print)


@rule(casts.astype)
def astype(x: Any, dtype: Any, /) -> Tile:
    return casts.cast(x if is_complex(x) else checks.operand(x, "x"), checks.dtype(dtype))


@rule(creation.full)
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Tile:
    shape, fill = checks.tile_shape(shape), casts.as_tile(fill_value, "fill_value")
    dtype = fill.dtype if dtype is None else checks.dtype(dtype)
    fill = casts.cast(fill_value, dtype)
    form = on_each_part(creation.full) if dtype.is_complex else creation.full
    return form(shape, fill, dtype)


@rule(creation.zeros)
def zeros(shape: Any, dtype: Any = None) -> Tile:
    return full(shape, 0, dtype)


@rule(creation.ones)
def ones(shape: Any, dtype: Any = None) -> Tile:
    return full(shape, 1, dtype)


@rule(creation.astile)
def astile(value: Any, /, *, dtype: Any) -> Tile:
    def converted(item: Any) -> Any:
        return tuple(map(converted, item)) if isinstance(item, tuple) else astype(item, dtype)

    return on_each_part(creation.astile)(converted(value), dtype=dtype)


@rule(arithmetic.where)
def where(cond: Any, x: Any, y: Any, /) -> Tile:
    cond = astype(cond, bool_)
    if not is_complex((x, y)):
        return arithmetic.where(cond, x, y)
    (a, b), (c, d) = promoted_parts(x, y)
    dtype = as_complex(x, y)[0].real.dtype
    if dtype.bitwidth == 64:  # Two constants would otherwise make a float32.
        a, b = casts.cast(a, dtype), casts.cast(b, dtype)
    return from_parts(arithmetic.where(cond, a, c), arithmetic.where(cond, b, d))


@rule(pieces.cat)
def cat(tiles: Any, /, axis: int) -> Tile:
    if not isinstance(tiles, tuple):
        raise checks.unexpected("tiles", "a tuple of tiles", tiles)
    first, *others = (casts.as_tile(tile, "tiles") for tile in tiles)
    for other in others:
        if other.dtype is not first.dtype:
            raise TileTypeError(f"Expected tiles to have the same dtype: {first} and {other}")
    return on_each_part(pieces.cat)(tiles, checks.integer(axis, "axis"))


@rule(pieces.insert)
def insert(x: Any, /, index: Any, value: Any) -> Tile:
    x = casts.as_tile(x)
    value = casts.cast_implicitly(value, x.dtype, "value")
    if is_complex(index):
        raise checks.unexpected("index", "integers", index)
    return on_each_part(pieces.insert)(x, index, value)
