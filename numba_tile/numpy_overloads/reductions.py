"""Sums, products, extremes and tests along axes, and their running forms."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import cast, cast_exactly
from ..language.core.base import Shape
from ..language.dtypes import DType, bool_, int32, int64, uint64
from ..language.machine import BadArgument
from ..language.values import Tile
from .array_arguments import array_like, axes_of, flag, implements_and_folds
from .operands import as_dtype, checked
from .registry import implements, method
from .ufuncs import refuse_out


def count_along(shape: Shape, axis: Any) -> int:
    return math.prod(shape[number] for number in axes_of(axis, len(shape)))


def masked(x: Tile, where: Any, filler: Any) -> Tile:
    """`x`, with `filler` for the elements that a reduction's `where` leaves out."""
    if where is True:
        return x
    mask = ct.broadcast_to(array_like(where, "where", bool_), x.shape)
    return ct.where(mask, x, cast(filler, x.dtype))


def without_nans(x: Tile, filler: Any) -> Tile:
    return x if x.dtype.is_integer or x.dtype is bool_ else masked(x, x == x, filler)


def _total_dtype(x: Tile, dtype: Any) -> DType:
    if dtype is not None:
        return as_dtype(dtype)
    if x.dtype is bool_ or x.dtype.is_signed_integer:
        return int64
    return uint64 if x.dtype.is_integer else x.dtype


def _terms(x: Tile, dtype: DType, *, count: int | None = None) -> Tile:
    """`x` in the dtype in which to find a total of `dtype`. `count` is the length of a sum.

    That is int32 where it gives the same result, since 64-bit integers take two registers.
    """
    if not (dtype.is_integer or dtype is bool_):
        return cast(x, dtype)
    if dtype.bitwidth < 32:
        return cast(cast(x, dtype), int32)
    is_narrow = x.dtype is bool_ or x.dtype.is_integer
    if is_narrow and count and count * (x.dtype.limits[1] + 1) < 2**31:
        return cast(x, int32)
    return cast(x, dtype)


@method("sum")
@implements_and_folds(np.sum)
def sum_(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Tile:
    refuse_out(out)
    x = array_like(a)
    dtype = _total_dtype(x, dtype)
    terms = masked(_terms(x, dtype, count=count_along(x.shape, axis)), where, 0)
    total = cast(ct.sum(terms, axis, keepdims=flag(keepdims, "keepdims")), dtype)
    if initial is None:
        return total
    return (ct.bitwise_or if dtype is bool_ else ct.add)(total, _initial(initial, dtype))


@method("prod")
@implements_and_folds(np.prod)
def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Tile:
    refuse_out(out)
    x = array_like(a)
    dtype = _total_dtype(x, dtype)
    factors = masked(_terms(x, dtype), where, 1)
    total = cast(ct.prod(factors, axis, keepdims=flag(keepdims, "keepdims")), dtype)
    if initial is None:
        return total
    return (ct.bitwise_and if dtype is bool_ else ct.mul)(total, _initial(initial, dtype))


def _initial(value: Any, dtype: DType) -> Tile:
    return cast_exactly(checked(value, "initial"), dtype)


@implements_and_folds(np.nansum)
def nansum(a: Any, *args: Any, **kwargs: Any) -> Tile:
    return sum_(without_nans(array_like(a), 0), *args, **kwargs)


@implements_and_folds(np.nanprod)
def nanprod(a: Any, *args: Any, **kwargs: Any) -> Tile:
    return prod(without_nans(array_like(a), 1), *args, **kwargs)


def _extreme(reduce: Any, pair: Any, *, propagate_nan: bool) -> Callable[..., Tile]:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Tile:
        refuse_out(out)
        x = array_like(a)
        options = {"propagate_nan": propagate_nan and x.dtype.is_float}
        if initial is None and where is not True:
            raise BadArgument("where", "It needs `initial` too, in case it leaves nothing")
        if initial is not None:
            initial = _initial(initial, x.dtype)
            x = masked(x, where, initial)
        found = reduce(x, axis, keepdims=flag(keepdims, "keepdims"), **options)
        return found if initial is None else pair(found, initial, **options)

    return extreme


max_ = _extreme(ct.max, ct.maximum, propagate_nan=True)
min_ = _extreme(ct.min, ct.minimum, propagate_nan=True)
nanmax = _extreme(ct.max, ct.maximum, propagate_nan=False)
nanmin = _extreme(ct.min, ct.minimum, propagate_nan=False)
method("max")(implements_and_folds(np.max, np.amax)(max_))
method("min")(implements_and_folds(np.min, np.amin)(min_))
implements_and_folds(np.nanmax)(nanmax)
implements_and_folds(np.nanmin)(nanmin)


@implements_and_folds(np.ptp)
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: Any = False) -> Tile:
    return max_(a, axis, out, keepdims) - min_(a, axis, out, keepdims)


def _position(find: Any) -> Callable[..., Tile]:
    def position(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Tile:
        refuse_out(out)
        x, keepdims = array_like(a), flag(keepdims, "keepdims")
        return cast(find(x, axis, keepdims=keepdims, propagate_nan=x.dtype.is_float), int64)

    return position


method("argmax")(implements_and_folds(np.argmax)(_position(ct.argmax)))
method("argmin")(implements_and_folds(np.argmin)(_position(ct.argmin)))


@method("all")
@implements_and_folds(np.all)
def all_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Tile:
    return min_(masked(array_like(a, dtype=bool_), where, True), axis, out, keepdims)


@method("any")
@implements_and_folds(np.any)
def any_(
    a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
) -> Tile:
    return max_(masked(array_like(a, dtype=bool_), where, False), axis, out, keepdims)


@implements_and_folds(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Tile:
    return sum_(array_like(a, dtype=bool_), axis, keepdims=keepdims)


def along_or_flat(a: Any, axis: Any) -> tuple[Tile, int]:
    """For the functions to which `axis=None` means the flattened array."""
    x = array_like(a)
    if axis is None or not x.ndim:
        x, axis = ct.reshape(x, (-1,)), axis or 0
    return x, checks.axis(axis, x.ndim)


@method("cumsum")
@implements(np.cumsum)
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Tile:
    refuse_out(out)
    x, axis = along_or_flat(a, axis)
    dtype = _total_dtype(x, dtype)
    return cast(ct.cumsum(_terms(x, dtype, count=x.shape[axis]), axis), dtype)


@method("cumprod")
@implements(np.cumprod)
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Tile:
    refuse_out(out)
    x, axis = along_or_flat(a, axis)
    dtype = _total_dtype(x, dtype)
    return cast(ct.cumprod(_terms(x, dtype), axis), dtype)


def _cumulative(scan: Callable[..., Tile], identity: int) -> Callable[..., Tile]:
    def cumulative(
        x: Any,
        /,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Tile:
        if axis is None and array_like(x).ndim > 1:
            raise BadArgument("axis", "It must be given for a tile with more than one axis")
        x, axis = along_or_flat(x, axis)
        totals = scan(x, axis, dtype, out)
        if not flag(include_initial, "include_initial"):
            return totals
        first = ct.full((*x.shape[:axis], 1, *x.shape[axis + 1 :]), identity, totals.dtype)
        return ct.cat((first, totals), axis)

    return cumulative


if hasattr(np, "cumulative_sum"):  # They are new in NumPy 2.1.
    implements(np.cumulative_sum)(_cumulative(cumsum, 0))
    implements(np.cumulative_prod)(_cumulative(cumprod, 1))
