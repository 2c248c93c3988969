"""Making tiles from scalars."""

from __future__ import annotations

from typing import Any

from . import checks
from .casts import cast, cast_exactly
from .core.views import Iota
from .dtypes import Kind, float32, float64
from .machine import BadArgument, apply, builtin
from .shapes import broadcast, reshape
from .values import Tile, is_number


@builtin
def full(shape: Any, fill_value: Any, dtype: Any) -> Tile:
    """A tile with `fill_value`, converted to `dtype`, in every element."""
    shape, dtype = checks.tile_shape(shape), checks.dtype(dtype)
    if isinstance(fill_value, Tile) and fill_value.spec.size == 1:
        fill_value = reshape(fill_value, ())
    return broadcast(cast(checks.scalar(fill_value, "fill_value"), dtype), shape)


@builtin
def zeros(shape: Any, dtype: Any) -> Tile:
    """A tile of zeros."""
    return full(checks.tile_shape(shape), 0, checks.dtype(dtype))


@builtin
def ones(shape: Any, dtype: Any) -> Tile:
    """A tile of ones."""
    return full(checks.tile_shape(shape), 1, checks.dtype(dtype))


@builtin
def arange(size: int, /, *, dtype: Any, start: Any = 0, step: Any = 1) -> Tile:
    """The `size` values `start`, `start + step` and so on."""
    (size,), dtype = checks.tile_shape(checks.integer(size, "size"), "size"), checks.dtype(dtype)
    start, step = checks.scalar(start, "start"), checks.scalar(step, "step")
    if dtype.kind == Kind.BOOL:
        raise BadArgument("dtype", "Expected a numeric dtype, got bool_")
    # Narrow floats can't count far, so they are rounded once, at the end.
    working = float32 if dtype.is_float and dtype is not float64 else dtype
    values = cast(apply(Iota(size)), working)
    if not (is_number(step) and step == 1):
        values = values * cast(step, working)
    if not (is_number(start) and start == 0):
        values = values + cast_exactly(start, working)
    return cast(values, dtype)
