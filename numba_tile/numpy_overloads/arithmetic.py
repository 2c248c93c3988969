"""NumPy's element-wise arithmetic."""

import numpy as np

from ..errors import TileValueError
from ..language import arithmetic
from ..language.arithmetic import elementwise, where
from ..language.casts import cast, to_bits
from ..language.dtypes import bool_
from ..language.values import Tile, is_number, loosen
from .ufuncs import ufunc, ufuncs_from_table

ufuncs_from_table(
    {
        np.subtract: "sub",
        np.divide: "truediv",
        np.floor_divide: "floordiv",
        np.remainder: "mod",
        np.negative: "negative",
        np.absolute: "abs",
        np.fabs: "abs",
        np.fmax: "maximum",
        np.fmin: "minimum",
    }
)


@ufunc(np.add)
def add(x: Tile, y: Tile) -> Tile:
    return x | y if x.dtype is bool_ else x + y


@ufunc(np.multiply)
def multiply(x: Tile, y: Tile) -> Tile:
    return x & y if x.dtype is bool_ else x * y


@ufunc(np.maximum)
def maximum(x: Tile, y: Tile) -> Tile:
    return arithmetic.maximum(x, y, propagate_nan=x.dtype.is_float)


@ufunc(np.minimum)
def minimum(x: Tile, y: Tile) -> Tile:
    return arithmetic.minimum(x, y, propagate_nan=x.dtype.is_float)


@ufunc(np.positive, np.conjugate)
def unchanged(x: Tile) -> Tile:
    return x


@ufunc(np.square)
def square(x: Tile) -> Tile:
    return x * x


@ufunc(np.reciprocal)
def reciprocal(x: Tile) -> Tile:
    """An integer's is rounded toward zero, and is 0 for 0, like any integer divided by zero."""
    return where(abs(x) == 1, x, 0) if x.dtype.is_integer else 1 / x


@ufunc(np.sign)
def sign(x: Tile) -> Tile:
    signs = cast(x > 0, x.dtype) - cast(x < 0, x.dtype)
    return where(x != x, x, signs) if x.dtype.is_float else signs


@ufunc(np.heaviside)
def heaviside(x: Tile, at_zero: Tile) -> Tile:
    return where(x == 0, at_zero, where(x != x, x, cast(x > 0, x.dtype)))


@ufunc(np.divmod)
def quotient_and_remainder(x: Tile, y: Tile) -> tuple[Tile, Tile]:
    return elementwise("floordiv", x, y), elementwise("mod", x, y)


@ufunc(np.fmod)
def fmod(x: Tile, y: Tile) -> Tile:
    """C's remainder, which has the sign of `x`."""
    if x.dtype.is_float:
        return elementwise("fmod", x, y)
    remainder = x % y
    return where((remainder != 0) & ((x < 0) != (y < 0)), remainder - y, remainder)


@ufunc(np.power, np.float_power)
def power(x: Tile, y: Tile) -> Tile:
    # The operator multiplies if the exponent is a small Python number.
    return _integer_power(x, y) if x.dtype.is_integer else arithmetic.pow(x, loosen(y))


def _integer_power(x: Tile, y: Tile) -> Tile:
    """A kernel can't raise for a negative exponent at run time, so that rounds toward zero."""
    if is_number(loosen(y)) and loosen(y) < 0:
        raise TileValueError(
            "An integer can't be raised to a negative power", note="Use np.float_power()."
        )
    return where((y < 0) & (abs(x) != 1), 0, elementwise("integer_power", x, y))


def magnitude(x: Tile) -> Tile:
    """An integer's absolute value in an unsigned dtype, which holds that of the least one too."""
    return to_bits(abs(x))


@ufunc(np.gcd)
def gcd(x: Tile, y: Tile) -> Tile:
    return cast(elementwise("gcd", magnitude(x), magnitude(y)), x.dtype)


@ufunc(np.lcm)
def lcm(x: Tile, y: Tile) -> Tile:
    first, second = magnitude(x), magnitude(y)
    return cast(first // gcd(first, second) * second, x.dtype)
