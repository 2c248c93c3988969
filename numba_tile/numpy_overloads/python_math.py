"""Python's `math` and `round`, on each element of a tile. The front end folds them on constants.

They promote as the operators do. A float tile keeps its dtype, and an integer becomes a Python
float. Where Python would raise, they give C's NaN or infinity, as they do in Numba.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from ..language import checks
from ..language.arithmetic import elementwise, promoted
from ..language.casts import as_tile, cast, is_python_number
from ..language.dtypes import DType, float64, int64
from ..language.promotion import promote
from ..language.values import Scalar, Tile
from . import arithmetic, floats, transcendental
from .operands import checked, in_both_precisions, widened
from .registry import implements


def _on_floats(body: Callable[..., Any], *operands: Any) -> Any:
    """Calls `body` with float tiles of one dtype, and gives any float result that dtype too."""
    for operand in operands:
        checked(operand)
    if typed := [each.dtype for each in operands if not is_python_number(each)]:
        return _in_dtype(body, operands, functools.reduce(promote, typed))
    return in_both_precisions(functools.partial(_in_dtype, body, operands), operands)


def _in_dtype(body: Callable[..., Any], operands: Sequence[Scalar], dtype: DType) -> Any:
    def narrowed(result: Tile) -> Tile:
        return cast(result, dtype) if result.dtype.is_float else result

    results = body(*(cast(operand, dtype) for operand in operands))
    return tuple(map(narrowed, results)) if isinstance(results, tuple) else narrowed(results)


def _register(function: Any, body: Callable[..., Any], operands: int = 1) -> None:
    if operands == 1:
        implements(function)(lambda x, /: _on_floats(body, x))
    else:
        implements(function)(lambda x, y, /: _on_floats(body, x, y))


def _row(name: str) -> Callable[..., Tile]:
    return functools.partial(elementwise, name)


for _ufunc, _name in transcendental.ROWS.items():
    if _name not in ("log", "hypot"):  # Python's take other numbers of arguments.
        _register(getattr(math, _name), _row(_name), _ufunc.nin)

_register(math.erf, _row("erf"))
_register(math.erfc, _row("erfc"))
_register(math.gamma, _row("tgamma"))
_register(math.lgamma, _row("lgamma"))
_register(math.fabs, _row("abs"))
_register(math.degrees, transcendental.degrees)
_register(math.radians, transcendental.radians)
_register(math.isnan, floats.isnan)
_register(math.isinf, floats.isinf)
_register(math.isfinite, floats.isfinite)
_register(math.modf, floats.modf)
_register(math.frexp, floats.frexp)
_register(math.copysign, floats.copysign, 2)
_register(math.nextafter, floats.nextafter, 2)
_register(math.fmod, arithmetic.fmod, 2)
_register(math.pow, arithmetic.power, 2)


@implements(math.log)
def log(x: Any, base: Any = None, /) -> Tile:
    def in_base(x: Tile, base: Tile) -> Tile:
        return elementwise("log", widened(x)) / elementwise("log", widened(base))

    return _on_floats(_row("log"), x) if base is None else _on_floats(in_base, x, base)


@implements(math.hypot)
def hypot(*coordinates: Any) -> Tile:
    def length(first: Tile, *others: Tile) -> Tile:
        if not others:
            return abs(first)
        return functools.reduce(_row("hypot"), map(widened, others), widened(first))

    return _on_floats(length, *coordinates)


def _integer(value: Any, parameter: str) -> Tile:
    if not checks.is_integer(value):
        raise checks.unexpected(parameter, "an integer", value)
    return as_tile(value)


@implements(math.ldexp)
def ldexp(x: Any, i: Any, /) -> Tile:
    return _on_floats(lambda x: floats.ldexp(x, _integer(i, "i")), x)


def _of_integers(function: Any, body: Callable[[Tile, Tile], Tile]) -> None:
    @implements(function)
    def combine(*integers: Any) -> Tile:
        for value in integers:
            _integer(value, "integers")
        return abs(functools.reduce(lambda x, y: body(*promoted(x, y)), integers))


_of_integers(math.gcd, arithmetic.gcd)
_of_integers(math.lcm, arithmetic.lcm)


def _to_integer(row: str, x: Any, /) -> Tile:
    """The result is int64, as in Numba. A Python float is rounded with all its digits."""
    x = as_tile(checked(x))
    if not x.dtype.is_float:
        return x if x.dtype.is_integer else cast(x, int64)
    return cast(elementwise(row, cast(x, float64) if x.unrounded else x), int64)


def _rounding(function: Any, row: str) -> None:
    implements(function)(lambda x, /: _to_integer(row, x))


_rounding(math.floor, "floor")
_rounding(math.ceil, "ceil")
_rounding(math.trunc, "trunc")


@implements(round)
def round_half_to_even(number: Any, ndigits: Any = None) -> Tile:
    if ndigits is None:
        return _to_integer("rint", number)
    digits = checks.integer(ndigits, "ndigits")
    if not as_tile(checked(number, "number")).dtype.is_float:
        return floats.round_to_decimals(_to_integer("rint", number), digits)
    return _on_floats(lambda x: floats.round_to_decimals(widened(x), digits), number)


@implements(math.isclose)
def isclose(a: Any, b: Any, *, rel_tol: Any = 1e-9, abs_tol: Any = 0.0) -> Tile:
    def close(a: Tile, b: Tile) -> Tile:
        a, b = widened(a), widened(b)
        gap = abs(a - b)
        near = (gap <= rel_tol * abs(a)) | (gap <= rel_tol * abs(b)) | (gap <= abs_tol)
        return (a == b) | (near & floats.isfinite(a) & floats.isfinite(b))

    return _on_floats(close, a, b)
