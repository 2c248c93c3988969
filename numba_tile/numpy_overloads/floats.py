"""NumPy's functions that round a float, classify it, or take it apart."""

import math
from typing import Any

import numpy as np

from ..errors import TileTypeError
from ..language import checks
from ..language.arithmetic import elementwise, where
from ..language.casts import cast, from_bits, to_bits
from ..language.dtypes import bool_, float16, float64, int32
from ..language.markers import with_derivative_of
from ..language.shapes import broadcast
from ..language.values import Tile, is_number
from .operands import checked, widened
from .registry import implements, method
from .ufuncs import call_ufunc, folded, refuse_out, ufunc

# Scaling by more than this power of two overflows or underflows, whatever the float.
_WIDEST_SCALING = 4096


def _whole(x: Tile, row: str) -> Tile:
    return elementwise(row, x) if x.dtype.is_float else x


@ufunc(np.floor)
def floor(x: Tile) -> Tile:
    return _whole(x, "floor")


@ufunc(np.ceil)
def ceil(x: Tile) -> Tile:
    return _whole(x, "ceil")


@ufunc(np.trunc)
def trunc(x: Tile) -> Tile:
    return _whole(x, "trunc")


@ufunc(np.rint)
def rint(x: Tile) -> Tile:
    return _whole(x, "rint")


@method("round")
@implements(np.round, np.around)
def round_to_decimals(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    """It scales, rounds and scales back in the tile's own dtype, with the same errors as NumPy."""
    refuse_out(out)
    decimals = checks.integer(decimals, "decimals")
    if is_number(checked(a, "a")):
        return folded(np.round, a, decimals)
    if a.dtype is bool_:
        if decimals:
            raise TileTypeError("A bool can't be rounded to decimals. Cast it with astype().")
        return cast(a, float16)
    if a.dtype.is_integer:
        return a if decimals >= 0 else cast(round_to_decimals(cast(a, float64), decimals), a.dtype)
    if not decimals:
        return rint(a)
    scale = float(f"1e{abs(decimals)}")  # It is infinite where `10.0 ** n` would raise.
    return rint(a * scale) / scale if decimals > 0 else rint(a / scale) * scale


def _everywhere(x: Tile, answer: bool) -> Tile:
    return broadcast(cast(answer, bool_), x.shape)


@ufunc(np.isnan)
def isnan(x: Tile) -> Tile:
    return x != x


@ufunc(np.isinf)
def isinf(x: Tile) -> Tile:
    return abs(x) == math.inf if x.dtype.is_float else _everywhere(x, False)


@ufunc(np.isfinite)
def isfinite(x: Tile) -> Tile:
    return abs(x) < math.inf if x.dtype.is_float else _everywhere(x, True)


@implements(np.isposinf)
def isposinf(x: Any, out: Any = None) -> Any:
    refuse_out(out)
    return checked(x) == math.inf


@implements(np.isneginf)
def isneginf(x: Any, out: Any = None) -> Any:
    refuse_out(out)
    return checked(x) == -math.inf


def _sign_mask(x: Tile) -> int:
    return 1 << x.dtype.bitwidth - 1


@ufunc(np.signbit)
def signbit(x: Tile) -> Tile:
    return to_bits(x) >= _sign_mask(x)


@ufunc(np.copysign)
def copysign(x: Tile, y: Tile) -> Tile:
    mask = _sign_mask(x)
    signed = from_bits(to_bits(x) & mask - 1 | to_bits(y) & mask, x.dtype)
    return with_derivative_of(lambda: where(signbit(x) == signbit(y), x, -x), signed)


@ufunc(np.nextafter)
def nextafter(x: Tile, toward: Tile) -> Tile:
    """Floats of one sign are in the same order as their bits."""
    bits = to_bits(x)
    neighbour = from_bits(where((x < toward) == (x > 0), bits + 1, bits - 1), x.dtype)
    least = from_bits(cast(1, bits.dtype), x.dtype)
    moved = where(x == 0, copysign(least, toward), neighbour)
    nearest = where(isnan(x), x, where(isnan(toward) | (x == toward), toward, moved))
    return with_derivative_of(lambda: broadcast(x, nearest.shape), nearest)


@ufunc(np.modf)
def modf(x: Tile) -> tuple[Tile, Tile]:
    whole = trunc(x)
    fraction = where(isinf(x), 0, x - whole)
    return with_derivative_of(lambda: fraction, copysign(fraction, x)), whole


@ufunc(np.frexp)
def frexp(x: Tile) -> tuple[Tile, Tile]:
    x = widened(x)
    exponent = where(isfinite(x) & (x != 0), elementwise("logb", x) + 1, 0)
    return elementwise("ldexp", x, -exponent), cast(exponent, int32)


@ufunc(np.ldexp)
def ldexp(x: Tile, exponent: Tile) -> Tile:
    x = widened(x)
    limit = cast(_WIDEST_SCALING, x.dtype)
    bounded = elementwise("minimum", elementwise("maximum", cast(exponent, x.dtype), -limit), limit)
    return elementwise("ldexp", x, bounded)


@implements(np.fix)
def fix(x: Any, out: Any = None) -> Any:
    return call_ufunc(np.trunc, trunc, [x], out=out)


@ufunc(np.spacing)
def spacing(x: Tile) -> Tile:
    """The step away from zero. For float16 alone, NumPy always steps upward."""
    infinity = cast(math.inf, x.dtype)
    toward = infinity if x.dtype.bitwidth == 16 else where(x < 0, -infinity, infinity)
    return where(isinf(x), math.nan, nextafter(x, toward) - x)
