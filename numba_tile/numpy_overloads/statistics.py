"""Means, variances and medians."""

from typing import Any

import numpy as np

from .. import language as ct
from ..language.casts import cast
from ..language.dtypes import DType, bool_, float32, float64
from ..language.machine import BadArgument
from ..language.values import Tile, is_number
from .array_arguments import array_like, implements_and_folds, refuse_out, widened
from .operands import as_dtype, checked
from .reductions import count_along, masked, sum_
from .registry import method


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
