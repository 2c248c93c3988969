"""The derivatives of the operations that work on each element alone.

Each row of `PARTIALS` takes the result `r` and the operands, and gives the partial derivative with
respect to each operand. Multiplying by one is its own transpose, so a row serves both directions.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ....language.arithmetic import abs, elementwise, where
from ....language.casts import cast
from ....language.core.base import Operation
from ....language.core.elementwise import Elementwise, Select
from ....language.core.numbers import Cast
from ....language.markers import Surrogate
from ....language.maths import cos, cosh, exp, isnan, log, rsqrt, sin, sinh, tan
from ....language.values import Tile
from ..building import widened

Slope = Tile | float  # A tile of bools is a mask.
Lanewise = Elementwise | Select | Cast | Surrogate

# These are constant between their jumps.
STEPWISE = ("floor", "ceil", "rint", "trunc", "floordiv", "logb")
EXTREMA = ("minimum", "maximum", "minimum_or_nan", "maximum_or_nan")


def mul_or_zero(x: Tile, y: Tile) -> Tile:
    return elementwise("mul_or_zero", x, y)


def _larger(x: Tile, y: Tile) -> tuple[Tile, ...]:
    """Operands that tie share the derivative, and a number wins over a NaN.

    It does not compare them with the result, which may have been read back with another rounding.
    """
    wins = (~isnan(ours) & ~(ours <= other) for ours, other in ((x, y), (y, x)))
    return tuple(where(x == y, 0.5, cast(each, x.dtype)) for each in wins)


def _remainder(r: Tile, x: Tile, y: Tile) -> tuple[Slope, ...]:
    return 1, elementwise("rint", (r - x) / y)


def _atan2(r: Tile, y: Tile, x: Tile) -> tuple[Tile, ...]:
    inverse = 1 / elementwise("hypot", x, y)
    return mul_or_zero(mul_or_zero(x, inverse), inverse), -mul_or_zero(
        mul_or_zero(y, inverse), inverse
    )


def _digamma(x: Tile) -> Tile:
    """Reflects a negative argument, steps up to 10 or more, and sums the asymptotic series."""
    z = where(x < 0, 1 - x, x)
    found = where(x < 0, -math.pi / tan(math.pi * (x - elementwise("rint", x))), 0)
    for _ in range(10):
        found, z = found - 1 / z, z + 1
    square, series = 1 / (z * z), 1 / 12
    for coefficient in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = series * square + coefficient
    result: Tile = found + log(z) - 0.5 / z - series * square
    return result


PARTIALS: dict[str, Callable[..., Any]] = {
    "add": lambda r, x, y: (1, 1),
    "sub": lambda r, x, y: (1, -1),
    "mul": lambda r, x, y: (y, x),
    "truediv": lambda r, x, y: (1 / y, -mul_or_zero(r, 1 / y)),
    "mod": _remainder,
    "fmod": _remainder,
    "pow": lambda r, x, y: (mul_or_zero(y, x ** (y - 1)), mul_or_zero(r, log(x))),
    "atan2": _atan2,
    "hypot": lambda r, x, y: (mul_or_zero(x, 1 / r), mul_or_zero(y, 1 / r)),
    "ldexp": lambda r, x, n: (elementwise("ldexp", cast(1, n.dtype), n), 0),
    **dict.fromkeys(("maximum", "maximum_or_nan"), lambda r, x, y: _larger(x, y)),
    **dict.fromkeys(("minimum", "minimum_or_nan"), lambda r, x, y: _larger(-x, -y)),
    "negative": lambda r, x: -1,
    "abs": lambda r, x: cast(x > 0, x.dtype) - cast(x < 0, x.dtype),
    "sqrt": lambda r, x: 0.5 / r,
    "rsqrt": lambda r, x: -0.5 * r * r * r,
    "cbrt": lambda r, x: 1 / (3 * r * r),
    "exp": lambda r, x: r,
    "exp2": lambda r, x: r * math.log(2),
    "expm1": lambda r, x: exp(x),
    "log": lambda r, x: 1 / x,
    "log2": lambda r, x: 1 / (x * math.log(2)),
    "log10": lambda r, x: 1 / (x * math.log(10)),
    "log1p": lambda r, x: 1 / (1 + x),
    "sin": lambda r, x: cos(x),
    "cos": lambda r, x: -sin(x),
    "tan": lambda r, x: 1 + r * r,
    "sinh": lambda r, x: cosh(x),
    "cosh": lambda r, x: sinh(x),
    "tanh": lambda r, x: 1 - r * r,
    "asin": lambda r, x: rsqrt((1 - x) * (1 + x)),
    "acos": lambda r, x: -rsqrt((1 - x) * (1 + x)),
    "atan": lambda r, x: 1 / (1 + x * x),
    "asinh": lambda r, x: 1 / elementwise("hypot", x, cast(1, x.dtype)),
    "acosh": lambda r, x: rsqrt(x - 1) * rsqrt(abs(x + 1)),
    "atanh": lambda r, x: 1 / ((1 - x) * (1 + x)),
    "erf": lambda r, x: 2 / math.sqrt(math.pi) * exp(-x * x),
    "erfc": lambda r, x: -2 / math.sqrt(math.pi) * exp(-x * x),
    "lgamma": lambda r, x: _digamma(x),
    "tgamma": lambda r, x: r * _digamma(x),
}


def slopes(operation: Operation, result: Tile, operands: Sequence[Tile]) -> Sequence[Slope]:
    """The partial derivative of a `Lanewise` operation with respect to each operand."""
    if isinstance(operation, Select):
        return 0, operands[0], ~operands[0]
    if isinstance(operation, Cast | Surrogate):
        return (1,) if isinstance(operation, Cast) else (0, 1)
    assert isinstance(operation, Elementwise)
    if operation.function in STEPWISE:
        return [0] * len(operands)
    found = PARTIALS[operation.function](widened(result), *map(widened, operands))
    return found if isinstance(found, tuple) else (found,)


def times(slope: Slope, tangent: Tile | None) -> Tile | None:
    """A step of the chain rule. A zero on either side gives zero, even beside an infinity or a NaN.

    That is what keeps a lane that was masked out from spoiling a sum: in `where(x > 0, sqrt(x), 0)`
    the slope of `sqrt` is a NaN just where the cotangent is zero.
    """
    if tangent is None:
        return None
    if not isinstance(slope, Tile):
        return None if slope == 0 else tangent if slope == 1 else -tangent
    if not slope.dtype.is_float:
        return where(slope, tangent, 0)
    is_harmless = slope.constant is not None and 0 < math.fabs(slope.constant) < math.inf
    return slope * tangent if is_harmless else mul_or_zero(slope, tangent)
