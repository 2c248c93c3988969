"""Quotients and elementary functions, on the parts `x` and `y` of `z = x + iy`.

The parts are tiles of one dtype. Nothing overflows on the way to a result that does not, and on a
branch cut the sign of a zero chooses the side, as in C. The inverse functions follow W. Kahan,
"Branch Cuts for Complex Elementary Functions" (1987).
"""

import math
from collections.abc import Callable

from ..arithmetic import elementwise as real
from ..arithmetic import where
from ..casts import to_bits
from ..dtypes import float64
from ..values import Tile

Pair = tuple[Tile, Tile]
Formula = Callable[[Tile, Tile], Pair]

_TANH_IS_ONE = 20.0  # From here on, it rounds to 1 even in float64.


def _with_sign_of(size: Tile, sign: Tile) -> Tile:
    """`size`, negated if the sign bit of `sign` is set."""
    is_negative = to_bits(sign) >= 1 << sign.dtype.bitwidth - 1
    return where(is_negative, -size, size)


def _times_sine(factor: Tile, y: Tile) -> Tile:
    """`factor * sin(y)`, which is zero on the real axis even if `factor` is infinite."""
    return where(y == 0, _with_sign_of(y, factor), factor * real("sin", y))


def quotient(a: Tile, b: Tile, c: Tile, d: Tile) -> Pair:
    """`(a + ib) / (c + id)` by Smith's method, which squares nothing."""
    is_flat = abs(c) >= abs(d)
    larger, smaller = where(is_flat, c, d), where(is_flat, d, c)
    ratio = where(larger == 0, 0, smaller / larger)
    scale = 1 / (larger + smaller * ratio)
    first, second = where(is_flat, a, b), where(is_flat, b, -a)
    ratio = where(is_flat, ratio, -ratio)
    return (first + second * ratio) * scale, (second - first * ratio) * scale


def modulus(x: Tile, y: Tile) -> Tile:
    return real("hypot", x, y)


def angle(x: Tile, y: Tile) -> Tile:
    return real("atan2", y, x)


def sign(x: Tile, y: Tile) -> Pair:
    size = modulus(x, y)
    return where(size == 0, 0, x / size), where(size == 0, 0, y / size)


def exp(x: Tile, y: Tile) -> Pair:
    """Where `exp(x)` may overflow, it is applied in two halves, with the cosine between them."""
    is_large = x > (709 if x.dtype is float64 else 88)
    first = real("exp", where(is_large, x * 0.5, x))
    second = where(is_large, first, 1)
    return first * real("cos", y) * second, where(y == 0, y, first * real("sin", y) * second)


def exp2(x: Tile, y: Tile) -> Pair:
    size, turn = real("exp2", x), y * math.log(2)
    return size * real("cos", turn), _times_sine(size, turn)


def expm1(x: Tile, y: Tile) -> Pair:
    half_sine = real("sin", y * 0.5)
    along = real("expm1", x) * real("cos", y) - 2 * half_sine * half_sine
    return along, _times_sine(real("exp", x), y)


def log(x: Tile, y: Tile) -> Pair:
    """The logarithm of a rounded modulus would lose digits near 1."""
    larger, smaller = (real(row, abs(x), abs(y)) for row in ("maximum_or_nan", "minimum"))
    ratio = where(larger == smaller, 1, smaller / larger)
    return real("log", larger) + 0.5 * real("log1p", ratio * ratio), angle(x, y)


def _log_in_base(base: float) -> Formula:
    def formula(x: Tile, y: Tile) -> Pair:
        size, turn = log(x, y)
        return size * (1 / math.log(base)), turn * (1 / math.log(base))

    return formula


log2, log10 = _log_in_base(2), _log_in_base(10)


def log1p(x: Tile, y: Tile) -> Pair:
    size, turn = log(1 + x, y)
    is_small = (abs(x) < 0.25) & (abs(y) < 0.25)
    return where(is_small, 0.5 * real("log1p", x * (2 + x) + y * y), size), turn


def sqrt(x: Tile, y: Tile) -> Pair:
    """The parts are scaled by a power of four, away from both overflow and subnormal numbers."""
    is_large = (abs(x) > 1) | (abs(y) > 1)
    u, v = (where(is_large, part * 0.25, part * 2.0**64) for part in (x, y))
    root = real("sqrt", (abs(u) + modulus(u, v)) * 0.5)
    larger = where(is_large, root * 2, root * 2.0**-32)
    smaller = where(larger == 0, 0, abs(y) / (2 * larger))
    larger, smaller = (where(abs(y) == math.inf, math.inf, it) for it in (larger, smaller))
    return where(x >= 0, larger, smaller), _with_sign_of(where(x >= 0, smaller, larger), y)


def sinh(x: Tile, y: Tile) -> Pair:
    return real("sinh", x) * real("cos", y), _times_sine(real("cosh", x), y)


def cosh(x: Tile, y: Tile) -> Pair:
    return real("cosh", x) * real("cos", y), _times_sine(real("sinh", x), y)


def tanh(x: Tile, y: Tile) -> Pair:
    bounded = where(abs(x) > _TANH_IS_ONE, _TANH_IS_ONE, abs(x))
    tangent, sine = real("tan", y), real("sinh", bounded)
    weight = 1 + tangent * tangent
    divisor = 1 + weight * sine * sine
    along = weight * real("sqrt", 1 + sine * sine) * sine / divisor
    return _with_sign_of(along, x), tangent / divisor * real("exp", 2 * (bounded - abs(x)))


def asin(x: Tile, y: Tile) -> Pair:
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return angle(a * c - b * d, x), real("asinh", a * d - b * c)


def acos(x: Tile, y: Tile) -> Pair:
    (a, b), (c, d) = sqrt(1 - x, -y), sqrt(1 + x, y)
    return 2 * angle(c, a), real("asinh", b * c - a * d)


def acosh(x: Tile, y: Tile) -> Pair:
    (a, b), (c, d) = sqrt(x - 1, y), sqrt(x + 1, y)
    return real("asinh", a * c + b * d), 2 * angle(c, b)


def atanh(x: Tile, y: Tile) -> Pair:
    """It is odd, so the real part is found for `abs(x)`, where the nearer pole is at 1."""
    size = abs(x)
    near, far = modulus(1 - size, y), modulus(1 + size, y)
    beside_pole = (real("log", far) - real("log", near)) * 0.5
    along = where(near < 0.5, beside_pole, real("log1p", 4 * (size / near) / near) * 0.25)
    return _with_sign_of(along, x), angle((1 - size) * (1 + size) * 0.5 - y * y * 0.5, y) * 0.5


def _turned(formula: Formula) -> Formula:
    """`-i * f(i * z)`, which makes a circular function of a hyperbolic one, or the reverse."""

    def turned(x: Tile, y: Tile) -> Pair:
        a, b = formula(-y, x)
        return b, -a

    return turned


def cos(x: Tile, y: Tile) -> Pair:
    return cosh(-y, x)


sin, tan, atan, asinh = map(_turned, (sinh, tanh, atanh, asin))


def is_nan(x: Tile, y: Tile) -> Tile:
    return (x != x) | (y != y)


def is_infinite(x: Tile, y: Tile) -> Tile:
    return (abs(x) == math.inf) | (abs(y) == math.inf)


def is_finite(x: Tile, y: Tile) -> Tile:
    return (abs(x) < math.inf) & (abs(y) < math.inf)


def power(a: Tile, b: Tile, c: Tile, d: Tile) -> Pair:
    """`(a + ib) ** (c + id)`. Zero has no logarithm, but most of its powers are 0."""
    size, turn = log(a, b)
    x, y = exp(size * c - turn * d, size * d + turn * c)
    is_one, is_zero = (c == 0) & (d == 0), (a == 0) & (b == 0) & (c > 0)
    return where(is_one, 1, where(is_zero, 0, x)), where(is_one | is_zero, 0, y)
