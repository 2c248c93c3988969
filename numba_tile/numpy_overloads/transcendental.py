"""NumPy's roots, exponentials, logarithms and trigonometry."""

import math
from typing import Any

import numpy as np

from ..language.arithmetic import elementwise, where
from ..language.casts import cast
from ..language.dtypes import float64
from ..language.markers import with_derivative_of
from ..language.values import Tile, is_number
from .operands import checked, widened
from .registry import implements
from .ufuncs import folded, ufunc, ufuncs_from_table

ROWS: dict[np.ufunc, str] = {
    np.sqrt: "sqrt",
    np.cbrt: "cbrt",
    np.hypot: "hypot",
    np.exp: "exp",
    np.exp2: "exp2",
    np.expm1: "expm1",
    np.log: "log",
    np.log2: "log2",
    np.log10: "log10",
    np.log1p: "log1p",
    np.sin: "sin",
    np.cos: "cos",
    np.tan: "tan",
    np.arcsin: "asin",
    np.arccos: "acos",
    np.arctan: "atan",
    np.arctan2: "atan2",
    np.sinh: "sinh",
    np.cosh: "cosh",
    np.tanh: "tanh",
    np.arcsinh: "asinh",
    np.arccosh: "acosh",
    np.arctanh: "atanh",
}
ufuncs_from_table(ROWS)


def _log_of_sum(x: Tile, y: Tile, exponential: str, log_of_base: float) -> Tile:
    """Only the smaller power's ratio to the larger is computed, which can't overflow."""
    x, y = widened(x), widened(y)
    gap = where(x == y, 0, abs(x - y))  # Equal infinities would give NaN.
    excess = elementwise("log1p", elementwise(exponential, -gap))
    return elementwise("maximum", x, y) + excess * (1 / log_of_base)


@ufunc(np.logaddexp)
def logaddexp(x: Tile, y: Tile) -> Tile:
    return _log_of_sum(x, y, "exp", 1)


@ufunc(np.logaddexp2)
def logaddexp2(x: Tile, y: Tile) -> Tile:
    return _log_of_sum(x, y, "exp2", math.log(2))


@ufunc(np.deg2rad, np.radians)
def radians(x: Tile) -> Tile:
    return widened(x) * (math.pi / 180)


@ufunc(np.rad2deg, np.degrees)
def degrees(x: Tile) -> Tile:
    return widened(x) * (180 / math.pi)


@implements(np.sinc)
def sinc(x: Any) -> Any:
    if is_number(checked(x)):
        return folded(np.sinc, x)
    x = x if x.dtype.is_float else cast(x, float64)
    angle = x * math.pi
    found = where(x == 0, 1, elementwise("sin", angle) / angle)
    return with_derivative_of(lambda: where(abs(angle) < 0.125, _sinc_series(angle), found), found)


def _sinc_series(angle: Tile) -> Tile:
    """Near zero, the derivative of the quotient would be a difference of two huge terms."""
    square, series = angle * angle, cast(1, angle.dtype)
    for n in (10, 8, 6, 4, 2):
        series = 1 - series * square / (n * (n + 1))
    return series
