"""Means, variances, medians, and comparisons of whole tiles."""

from typing import Any

import numpy as np

from .. import language as ct
from ..language.casts import cast
from ..language.dtypes import DType, bool_, float32, float64
from ..language.machine import BadArgument, current_machine
from ..language.values import Tile, is_number
from .array_arguments import array_like, axes_of, flag, implements_and_folds, tile_or_number
from .axes import expand_dims, moveaxis, with_rank
from .operands import as_dtype, checked, result_type, widened
from .reductions import all_, count_along, masked, sum_
from .registry import method
from .ufuncs import refuse_out


def _mean_dtype(x: Tile, dtype: Any) -> DType:
    if dtype is None:
        return float64 if x.dtype is bool_ or x.dtype.is_integer else x.dtype
    dtype = as_dtype(dtype)
    if dtype is bool_ or dtype.is_integer:
        raise BadArgument("dtype", f"Expected a float. Cast the result to {dtype} with astype().")
    return dtype


def _count(x: Tile, axis: Any, keepdims: Any, where: Any) -> Any:
    """How many elements each mean has: a Python number, unless there is a mask."""
    if where is True:
        return count_along(x.shape, axis)
    mask = ct.broadcast_to(array_like(where, "where", bool_), x.shape)
    return sum_(mask, axis, float64 if x.dtype is float64 else float32, keepdims=keepdims)


@method("mean")
@implements_and_folds(np.mean)
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Tile:
    x = array_like(a)
    dtype = _mean_dtype(x, dtype)
    x = widened(cast(x, dtype))
    total = sum_(x, axis, None, out, keepdims, where=where)
    return cast(total / _count(x, axis, keepdims, where), dtype)


def _wide_variance(x: Tile, axis: Any, lost: Any, keepdims: Any, where: Any) -> Tile:
    """`lost` is the number of degrees of freedom that are lost."""
    x = widened(x)
    deviation = x - mean(x, axis, keepdims=True, where=where)
    total = sum_(masked(deviation * deviation, where, 0), axis, keepdims=keepdims)
    lost = lost if is_number(lost) else cast(lost, total.dtype)
    return total / ct.maximum(_count(x, axis, keepdims, where) - lost, 0)


def _spread(finish: Any) -> Any:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        where: Any = True,
        correction: Any = None,
    ) -> Tile:
        refuse_out(out)
        if correction is not None and not (is_number(ddof) and ddof == 0):
            raise BadArgument("correction", "It is another name for `ddof`. Give only one.")
        lost = checked(ddof if correction is None else correction, "ddof")
        x = array_like(a)
        dtype = _mean_dtype(x, dtype)
        return cast(finish(_wide_variance(cast(x, dtype), axis, lost, keepdims, where)), dtype)

    return spread


method("var")(implements_and_folds(np.var)(_spread(lambda variance: variance)))
method("std")(implements_and_folds(np.std)(_spread(ct.sqrt)))


@implements_and_folds(np.nanmean)
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Tile:
    x = array_like(a)
    return mean(x, axis, dtype, out, keepdims, where=x == x)


def _weights_for(x: Tile, weights: Tile, axis: Any) -> Tile:
    """Weights have the shape of the tile, or that of the axes to average over."""
    if weights.shape == x.shape:
        return weights
    axes = axes_of(axis, x.ndim)
    if axis is None or weights.shape != tuple(x.shape[number] for number in axes):
        raise BadArgument("weights", f"The shape {weights.shape} suits neither `a` nor `axis`")
    return moveaxis(with_rank(weights, x.ndim), tuple(range(-len(axes), 0)), axes)


@implements_and_folds(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    x = array_like(a)
    if weights is None:
        found = mean(x, axis, keepdims=keepdims)
        weight = cast(count_along(x.shape, axis), found.dtype)
    else:
        weights = _weights_for(x, array_like(weights, "weights"), axis)
        dtype = result_type(_mean_dtype(x, None), weights.dtype)
        x, weights = (widened(cast(tile, dtype)) for tile in (x, weights))
        weight = sum_(weights, axis, keepdims=keepdims)
        found = cast(sum_(x * weights, axis, keepdims=keepdims) / weight, dtype)
    if not flag(returned, "returned"):
        return found
    return found, ct.broadcast_to(cast(weight, found.dtype), found.shape)


@implements_and_folds(np.median)
def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: Any = False, keepdims: Any = False
) -> Tile:
    refuse_out(out)
    x = array_like(a)
    axes, count = axes_of(axis, x.ndim), count_along(x.shape, axis)
    kept = tuple(size for number, size in enumerate(x.shape) if number not in axes)
    rows = ct.sort(ct.reshape(moveaxis(x, axes, tuple(range(-len(axes), 0))), (*kept, count)))
    found = mean(rows[..., (count - 1) // 2 : count // 2 + 1], -1)
    if x.dtype.is_float:  # A NaN is sorted last.
        found = ct.where(ct.isnan(rows[..., -1]), rows[..., -1], found)
    return expand_dims(found, axes) if flag(keepdims, "keepdims") else found


@implements_and_folds(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Tile:
    a, b = tile_or_number(a, "a"), tile_or_number(b, "b")
    return all_(current_machine().call(np.isclose, a, b, rtol, atol, equal_nan))


@implements_and_folds(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: Any = False) -> Any:
    x, y = array_like(a1, "a1"), array_like(a2, "a2")
    if x.shape != y.shape:
        return False
    same = current_machine().call(np.equal, x, y)
    return all_(same | ((x != x) & (y != y)) if flag(equal_nan, "equal_nan") else same)
