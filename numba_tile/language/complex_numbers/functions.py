"""Division, powers and the elementary functions of complex tiles, from their `formulas`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from ...errors import TileValueError
from .. import arithmetic, maths
from ..casts import cast
from ..complex_values import ComplexTile
from ..dtypes import DType, float32, float64
from ..python_floats import python_float, with_unrounded
from ..shapes import broadcast
from ..values import Tile, Unrounded, is_number, loosen
from . import formulas
from .algebra import is_real
from .parts import from_parts, part_dtype, promoted_parts, rule
from .slopes import differentiably

_LARGEST_UNROLLED_POWER = 100


def evaluate(formula: Callable[..., Any], *values: Any) -> Any:
    """Calls `formula` with both parts of each value. If it returns a pair, that is complex.

    As with real functions, constants give a constant, and Python's numbers keep their 64 bits.
    """
    parts = [part for pair in promoted_parts(*values) for part in pair]

    def results_in(dtype: DType) -> tuple[Tile, ...]:
        found = differentiably(formula, [cast(part, dtype) for part in parts])
        return found if isinstance(found, tuple) else (found,)

    tiles = [part for part in parts if isinstance(part, Tile)]
    if not tiles:
        results = list(map(loosen, results_in(float64)))
    elif all(tile.unrounded for tile in tiles):
        pairs = zip(results_in(float32), results_in(float64))
        results = [_python_float(single, double, tiles) for single, double in pairs]
    else:
        results = list(results_in(part_dtype(*values)))
    return from_parts(*results) if len(results) == 2 else results[0]


def _python_float(single: Tile, double: Tile, sources: list[Tile]) -> Tile:
    if not double.dtype.is_float:
        return double
    flags = [tile.unrounded.applies for tile in sources if tile.unrounded]
    if not (unknown := [flag for flag in flags if loosen(flag) is not True]):
        return python_float(single, double)
    return with_unrounded(single, Unrounded(double, functools.reduce(operator.and_, unknown)))


def _register(function: Any, formula: Callable[..., Any]) -> None:
    rule(function)(lambda x, /: evaluate(formula, x))


for _name in ("exp", "exp2", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _register(getattr(maths, _name), getattr(formulas, _name))
_register(maths.log2, formulas.log2)
_register(maths.isnan, formulas.is_nan)
_register(arithmetic.abs, formulas.modulus)


@rule(maths.rsqrt)
def rsqrt(x: Any, /) -> Any:
    return truediv(1, maths.sqrt(x))


def _in_python(function: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
    try:
        return function(x, y)
    except ArithmeticError as error:
        message = f"`{function.__name__}` of the constants {x} and {y}: {error}"
        raise TileValueError(message) from None


def _are_constants(*values: Any) -> bool:
    return all(isinstance(value, int | float | complex) for value in values)


@rule(arithmetic.truediv)
def truediv(x: Any, y: Any, /) -> Any:
    if _are_constants(x, y):
        return _in_python(operator.truediv, x, y)
    (a, b), divisor = promoted_parts(x, y)
    if is_real(divisor):
        return from_parts(a / divisor[0], b / divisor[0])
    return evaluate(formulas.quotient, x, y)


@rule(arithmetic.pow)
def power(x: Any, y: Any, /) -> Any:
    if _are_constants(x, y):
        return _in_python(operator.pow, x, y)
    if is_number(y) and abs(y) <= _LARGEST_UNROLLED_POWER and y == int(y):
        return _whole_power(x, int(y))
    return maths.sqrt(x) if is_number(y) and y == 0.5 else evaluate(formulas.power, x, y)


def _whole_power(z: ComplexTile, exponent: int) -> Any:
    if exponent == 0:
        return broadcast(cast(1, z.dtype), z.shape)
    if exponent < 0:
        return truediv(1, _whole_power(z, -exponent))
    if exponent == 1:
        return z
    half = _whole_power(z, exponent // 2)
    return half * half * z if exponent % 2 else half * half
