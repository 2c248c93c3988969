"""Making tiles. As in NumPy, the dtype is float64 or int64 unless something says otherwise."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import cast
from ..language.creation import positions
from ..language.dtypes import DType, bool_, float64, int64
from ..language.machine import BadArgument
from ..language.shapes import broadcast_together
from ..language.values import Tile, is_number, loosen
from .array_arguments import array_like, flag, one_of, tile_or_number
from .axes import moveaxis, with_rank
from .operands import as_dtype, result_type, widened
from .rearranging import diagonal, diagonal_numbers, pad
from .reductions import masked
from .registry import implements, method


def _dtype_or(dtype: Any, default: Any) -> DType:
    return default if dtype is None else as_dtype(dtype)


def _ignore(order: Any) -> None:
    """The order of an array in memory changes none of its values, and a tile has no such order."""
    one_of(order, ("C", "F", "A", "K", None), "order")


@implements(np.array)
def array(
    object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0
) -> Tile:
    """A tile never changes, so a copy is the tile itself."""
    _ignore(order)
    x = array_like(object, "object", _dtype_or(dtype, None))
    return with_rank(x, checks.integer(ndmin, "ndmin"))


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Tile:
    return array(a, dtype, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Tile:
    return array(a, dtype, ndmin=1)


@method("copy")
@implements(np.copy)
def copy(a: Any, order: Any = "K") -> Tile:
    return array(a, order=order)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Tile:
    _ignore(order)
    return ct.broadcast_to(array_like(fill_value, "fill_value", _dtype_or(dtype, None)), shape)


@implements(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Tile:
    x = array_like(a)
    return full(x.shape if shape is None else shape, fill_value, _dtype_or(dtype, x.dtype), order)


def _filled(value: int) -> Callable[..., Tile]:
    def filled(shape: Any, dtype: Any = None, order: Any = "C") -> Tile:
        return full(shape, value, _dtype_or(dtype, float64), order)

    return filled


def _filled_like(value: int) -> Callable[..., Tile]:
    def filled_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Tile:
        return full_like(a, value, dtype, order, shape=shape)

    return filled_like


implements(np.zeros, np.empty)(_filled(0))
implements(np.ones)(_filled(1))
implements(np.zeros_like, np.empty_like)(_filled_like(0))
implements(np.ones_like)(_filled_like(1))


@implements(np.arange)
def arange(start: Any = 0, stop: Any = None, step: Any = None, dtype: Any = None) -> Tile:
    start, stop = (0, start) if stop is None else (start, stop)
    start, stop, step = map(loosen, (start, stop, 1 if step is None else step))
    for name, bound in (("start", start), ("stop", stop), ("step", step)):
        if not is_number(bound):
            raise BadArgument(name, "It decides the shape, so write `start + np.arange(constant)`")
    if step == 0 or not 0 < (stop - start) / step < math.inf:
        raise BadArgument("stop", f"No tile goes from {start} to {stop} in steps of {step}")
    dtype = _dtype_or(dtype, result_type(start, stop, step, int64))
    # NumPy converts the first two values, and continues with the difference between those.
    first, second = (loosen(cast(value, dtype)) for value in (start, start + step))
    return ct.arange(
        math.ceil((stop - start) / step), dtype=dtype, start=first, step=second - first
    )


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
    axis: Any = 0,
) -> Any:
    ends = tile_or_number(start, "start"), tile_or_number(stop, "stop")
    natural = result_type(*ends, 1.0)
    first, last = broadcast_together(*(widened(cast(end, natural)) for end in ends))
    (count,) = checks.tile_shape(checks.integer(num, "num"), "num")
    gaps, index = count - flag(endpoint, "endpoint"), positions((count, *first.shape), 0)
    step = (last - first) / max(gaps, 1)
    # A fused multiply-add would round only once, and so could differ from NumPy's in the last bit.
    values = ct.mul(cast(index, first.dtype), step, rounding_mode=ct.RoundingMode.RN) + first
    if 0 < gaps < count:
        values = ct.where(index == gaps, last, values)
    dtype = _dtype_or(dtype, natural)
    values = moveaxis(cast(ct.floor(values) if dtype.is_integer else values, dtype), 0, axis)
    if not flag(retstep, "retstep"):
        return values
    return values, cast(step, natural) if gaps else math.nan


def _diagonals(rows: Any, columns: Any) -> Tile:
    return diagonal_numbers(*checks.tile_shape((rows, rows if columns is None else columns), "N"))


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = None, order: Any = "C") -> Tile:
    _ignore(order)
    return cast(_diagonals(N, M) == checks.scalar(k, "k"), _dtype_or(dtype, float64))


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Tile:
    return eye(n, dtype=dtype)


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tile:
    return cast(_diagonals(N, M) <= checks.scalar(k, "k"), _dtype_or(dtype, float64))


def _triangle(m: Any, k: Any, keeps: Callable[[Tile, Any], Tile]) -> Tile:
    x = array_like(m, "m")
    if not x.ndim:
        raise BadArgument("m", "Expected a matrix, got a scalar")
    x = x if x.ndim > 1 else ct.broadcast_to(x, x.shape * 2)
    return masked(x, keeps(diagonal_numbers(*x.shape[-2:]), checks.scalar(k, "k")), 0)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Tile:
    return _triangle(m, k, ct.less_equal)


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Tile:
    return _triangle(m, k, ct.greater_equal)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Tile:
    x, k = array_like(v, "v"), checks.integer(k, "k")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise BadArgument("v", f"Expected a vector or a matrix, got the shape {x.shape}")
    row = pad(x, (max(k, 0), max(-k, 0)))
    return masked(ct.broadcast_to(row, row.shape * 2), eye(row.shape[0], k=k, dtype=bool_), 0)


def _along(vector: Tile, axis: int, rank: int) -> Tile:
    return ct.reshape(vector, tuple(-1 if number == axis else 1 for number in range(rank)))


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: Any = True, sparse: Any = False, indexing: Any = "xy"
) -> tuple[Tile, ...]:
    axes = list(range(len(xi)))
    if one_of(indexing, ("xy", "ij"), "indexing") == "xy":
        axes[:2] = reversed(axes[:2])
    lines = [_along(array_like(x, "xi"), axis, len(xi)) for x, axis in zip(xi, axes)]
    return tuple(lines if flag(sparse, "sparse") else broadcast_together(*lines))


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = None, sparse: Any = False) -> Any:
    sizes, dtype = checks.tile_shape(dimensions, "dimensions"), _dtype_or(dtype, int64)
    grids = meshgrid(*(arange(size, dtype=dtype) for size in sizes), sparse=sparse, indexing="ij")
    return grids if flag(sparse, "sparse") else array_like(grids, "dimensions")
