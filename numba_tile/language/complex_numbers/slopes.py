"""The derivatives of the holomorphic `formulas`.

A formula takes absolute values and has special cases, mostly on the axes. Its value is right
there, but the chain rule would follow it into a branch that is constant. So each is differentiated
as the function that it stands for: `dw = f'(z) dz`.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from ..arithmetic import where
from ..complex_values import ComplexTile
from ..gradients import stop_gradient
from ..machine import setting
from ..markers import is_differentiating, with_derivative_of
from ..shapes import broadcast, common_shape
from ..values import Tile
from . import formulas


def _at(formula: Callable[..., formulas.Pair], *values: Any) -> Any:
    return ComplexTile(*formula(*(part for z in values for part in (z.real, z.imag))))


def _roots(x: Tile, y: Tile, u: Tile, v: Tile) -> Any:
    """`sqrt(x + iy) * sqrt(u + iv)`. On a branch cut, the signs of the zeros choose the side."""
    return _at(formulas.sqrt, ComplexTile(x, y)) * _at(formulas.sqrt, ComplexTile(u, v))


def _of_power(w: Any, z: Any, exponent: Any) -> tuple[Any, Any]:
    """At `z = 0`, a factor that is zero wins over one that is infinite."""
    along_z = exponent * _at(formulas.power, z, exponent - 1)
    return where(exponent == 0, 0, along_z), where(w == 0, 0, w * _at(formulas.log, z))


# Each row takes the result `w` and the operands, and gives the derivative with respect to each.
_SLOPES: dict[Callable[..., Any], Callable[..., Any]] = {
    formulas.exp: lambda w, z: w,
    formulas.exp2: lambda w, z: w * math.log(2),
    formulas.expm1: lambda w, z: _at(formulas.exp, z),
    formulas.log: lambda w, z: 1 / z,
    formulas.log2: lambda w, z: 1 / (z * math.log(2)),
    formulas.log10: lambda w, z: 1 / (z * math.log(10)),
    formulas.log1p: lambda w, z: 1 / (1 + z),
    formulas.sqrt: lambda w, z: 0.5 / w,
    formulas.sin: lambda w, z: _at(formulas.cos, z),
    formulas.cos: lambda w, z: -_at(formulas.sin, z),
    formulas.tan: lambda w, z: 1 + w * w,
    formulas.sinh: lambda w, z: _at(formulas.cosh, z),
    formulas.cosh: lambda w, z: _at(formulas.sinh, z),
    formulas.tanh: lambda w, z: 1 - w * w,
    formulas.asin: lambda w, z: 1 / _roots(1 - z.real, -z.imag, 1 + z.real, z.imag),
    formulas.acos: lambda w, z: -1 / _roots(1 - z.real, -z.imag, 1 + z.real, z.imag),
    formulas.atan: lambda w, z: 1 / ((z - 1j) * (z + 1j)),
    formulas.asinh: lambda w, z: 1 / _roots(1 + z.imag, -z.real, 1 - z.imag, z.real),
    formulas.acosh: lambda w, z: 1 / _roots(z.real - 1, z.imag, z.real + 1, z.imag),
    formulas.atanh: lambda w, z: 1 / ((1 - z) * (1 + z)),
    formulas.power: _of_power,
}


def differentiably(formula: Callable[..., Any], parts: Sequence[Tile]) -> Any:
    """`formula(*parts)`, with the derivative of its row if it has one."""
    if not (is_differentiating.get() and formula in _SLOPES):
        return formula(*parts)
    shape = common_shape(*(part.shape for part in parts))
    parts = [broadcast(part, shape) for part in parts]
    operands = [ComplexTile(*pair) for pair in zip(parts[::2], parts[1::2])]
    with setting(is_differentiating, False):
        w = _at(formula, *operands)
        slopes = _SLOPES[formula](w, *operands)
    slopes = stop_gradient(slopes if isinstance(slopes, tuple) else (slopes,))
    linear = functools.reduce(operator.add, map(operator.mul, slopes, operands))
    return (
        with_derivative_of(lambda: linear.real, w.real),
        with_derivative_of(lambda: linear.imag, w.imag),
    )
