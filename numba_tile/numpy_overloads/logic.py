"""NumPy's comparisons, logic and operations on bits."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..language import checks
from ..language.arithmetic import elementwise, where
from ..language.casts import cast
from ..language.dtypes import bool_, fits, float64, uint64
from ..language.values import Tile, is_number
from .arithmetic import magnitude
from .floats import isfinite, isnan
from .operands import checked, promoted
from .registry import implements
from .ufuncs import call_ufunc, folded, ufunc, ufuncs_from_table

ufuncs_from_table(
    {
        np.bitwise_and: "and",
        np.bitwise_or: "or",
        np.bitwise_xor: "xor",
        np.invert: "invert",
        np.left_shift: "lshift",
        np.right_shift: "rshift",
    }
)


@ufunc(np.bitwise_count)
def bitwise_count(x: Tile) -> Tile:
    return elementwise("count_bits", magnitude(x))


def _logical(function: np.ufunc, row: str) -> None:
    ufunc(function)(lambda *tiles: elementwise(row, *(cast(tile, bool_) for tile in tiles)))


_logical(np.logical_and, "and")
_logical(np.logical_or, "or")
_logical(np.logical_xor, "xor")
_logical(np.logical_not, "invert")


def _comparable(value: Any, other: Any) -> Any:
    """NumPy compares an integer tile with any Python integer, even one that doesn't fit it."""
    if isinstance(value, int) and isinstance(other, Tile) and other.dtype.is_integer:
        return value if fits(value, other.dtype) else math.copysign(math.inf, value)
    return value


def _comparison(function: np.ufunc, compare: Callable[[Any, Any], Any]) -> None:
    def exactly(x: Tile, y: Tile) -> Tile:
        if x.dtype is y.dtype:
            return compare(x, y)
        # One is int64 and the other uint64. No dtype holds both, but a negative one is the less.
        as_unsigned = compare(cast(x, uint64), cast(y, uint64))
        return where(x < 0, compare(-1, 0), where(y < 0, compare(0, -1), as_unsigned))

    @implements(function)
    def comparison(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
        operands = _comparable(x1, x2), _comparable(x2, x1)
        return call_ufunc(function, exactly, operands, out=out, **options)


_comparison(np.equal, operator.eq)
_comparison(np.not_equal, operator.ne)
_comparison(np.less, operator.lt)
_comparison(np.less_equal, operator.le)
_comparison(np.greater, operator.gt)
_comparison(np.greater_equal, operator.ge)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    equal_nan = checks.boolean(equal_nan, "equal_nan")
    if all(map(is_number, map(checked, (a, b, rtol, atol), ("a", "b", "rtol", "atol")))):
        return folded(np.isclose, a, b, rtol, atol, equal_nan)
    if is_number(b):
        b = float(b)
    elif not b.dtype.is_float:
        b = cast(b, float64)
    allowed = _weakly(operator.add, atol, _weakly(operator.mul, rtol, abs(b)))
    a, b = promoted(a, b)
    close = (_weakly(operator.le, abs(a - b), allowed) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


def _weakly(operation: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    """An operator, as it is for arrays and Python numbers."""
    return operation(x, y) if is_number(x) and is_number(y) else operation(*promoted(x, y))
