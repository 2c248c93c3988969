"""Python's `cmath`, on each element of a tile. On constants it is Python's own.

A tile keeps its precision, so float32 gives complex64. Where Python would raise, a tile gets C's
NaN or infinity.
"""

import cmath
import functools
from collections.abc import Callable
from typing import Any

from .. import language as ct
from ..errors import TileValueError
from ..language.complex_numbers import evaluate, formulas
from ..language.complex_values import is_complex
from ..language.machine import real_only
from ..language.values import Tile
from .complex_ufuncs import as_it_is, is_constant
from .registry import complex_form, implements


def _register(function: Any, on_tiles: Callable[..., Any]) -> None:
    @functools.wraps(on_tiles)
    def call(*args: Any) -> Any:
        if not all(map(is_constant, args)):
            return on_tiles(*args)
        try:
            return function(*args)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise TileValueError(f"{function.__name__}(): {error}") from None

    implements(function)(call)
    complex_form(function)(as_it_is)


def _of_one(function: Any, formula: Callable[..., Any]) -> None:
    _register(function, lambda z, /: evaluate(formula, z))


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _of_one(getattr(cmath, f"a{_name}"), getattr(formulas, f"a{_name}"))
    _of_one(getattr(cmath, _name), getattr(formulas, _name))
_of_one(cmath.exp, formulas.exp)
_of_one(cmath.sqrt, formulas.sqrt)
_of_one(cmath.log10, formulas.log10)
_of_one(cmath.phase, formulas.angle)
_of_one(cmath.isnan, formulas.is_nan)
_of_one(cmath.isinf, formulas.is_infinite)
_of_one(cmath.isfinite, formulas.is_finite)


def log(z: Any, base: Any = None, /) -> Any:
    natural = evaluate(formulas.log, z)
    return natural if base is None else ct.truediv(natural, evaluate(formulas.log, base))


def polar(z: Any, /) -> tuple[Tile, Tile]:
    return evaluate(formulas.modulus, z), evaluate(formulas.angle, z)


def rect(r: Any, phi: Any, /) -> Any:
    if is_complex((r, phi)):
        raise real_only("rect()")
    return evaluate(lambda r, _, phi, __: (r * ct.cos(phi), r * ct.sin(phi)), r, phi)


for _function in (log, polar, rect):
    _register(getattr(cmath, _function.__name__), _function)
