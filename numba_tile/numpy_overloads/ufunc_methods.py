"""`np.add.reduce`, `np.maximum.accumulate`, `np.subtract.outer` and their kin."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import language as ct
from ..language import checks
from ..language.casts import cast
from ..language.dtypes import DType, bool_
from ..language.machine import current_machine
from ..language.values import Tile
from .array_arguments import array_like, axes_of, flag
from .axes import squeeze
from .operands import as_dtype
from .reductions import cumprod, cumsum, prod, sum_
from .registry import implements
from .ufuncs import refuse_out

_OUTER: tuple[np.ufunc, ...] = (
    *(np.add, np.subtract, np.multiply, np.divide, np.power, np.hypot, np.maximum, np.minimum),
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.logical_and, np.logical_or, np.logical_xor),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor),
)


def _limits(dtype: DType) -> tuple[Any, Any]:
    return (-math.inf, math.inf) if dtype.is_float else dtype.limits


# For each dtype, the value that leaves the other operand as it is.
_IDENTITIES: dict[np.ufunc, Callable[[DType], Any]] = {
    np.maximum: lambda dtype: _limits(dtype)[0],
    np.minimum: lambda dtype: _limits(dtype)[1],
    np.fmax: lambda dtype: math.nan if dtype.is_float else dtype.limits[0],
    np.fmin: lambda dtype: math.nan if dtype.is_float else dtype.limits[1],
    np.bitwise_and: lambda dtype: cast(-1, dtype),
    np.bitwise_or: lambda dtype: 0,
    np.bitwise_xor: lambda dtype: 0,
    np.logical_and: lambda dtype: True,
    np.logical_or: lambda dtype: False,
    np.logical_xor: lambda dtype: False,
}


def _register_outer(ufunc: np.ufunc) -> None:
    @implements(ufunc.outer)
    def outer(A: Any, B: Any, /) -> Tile:
        x, y = array_like(A, "A"), array_like(B, "B")
        return current_machine().call(ufunc, ct.reshape(x, x.shape + (1,) * y.ndim), y)


def _register_total(ufunc: np.ufunc, total: Any, running_total: Any) -> None:
    @implements(ufunc.reduce)
    def reduce(array: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Tile:
        return total(array, axis, *args, **kwargs)

    @implements(ufunc.accumulate)
    def accumulate(array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Tile:
        return running_total(array, checks.integer(axis, "axis"), dtype, out)


def _register_combination(ufunc: np.ufunc, identity_for: Callable[[DType], Any]) -> None:
    def operand(array: Any, dtype: Any) -> Tile:
        dtype = bool_ if ufunc.__name__.startswith("logical") and dtype is None else dtype
        return array_like(array, "array", None if dtype is None else as_dtype(dtype))

    @implements(ufunc.reduce)
    def reduce(
        array: Any, axis: Any = 0, dtype: Any = None, out: Any = None, keepdims: Any = False
    ) -> Tile:
        refuse_out(out)
        x = operand(array, dtype)
        for number in (axes := axes_of(axis, x.ndim)):
            x = ct.reduce(x, number, ufunc, identity_for(x.dtype), keepdims=True)
        return x if flag(keepdims, "keepdims") else squeeze(x, axes)

    @implements(ufunc.accumulate)
    def accumulate(array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Tile:
        refuse_out(out)
        x = operand(array, dtype)
        return ct.scan(x, axis, ufunc, identity_for(x.dtype))


for _ufunc in _OUTER:
    _register_outer(_ufunc)
for _ufunc, _identity_for in _IDENTITIES.items():
    _register_combination(_ufunc, _identity_for)
_register_total(np.add, sum_, cumsum)
_register_total(np.multiply, prod, cumprod)
