"""Sums, products and comparisons of complex numbers.

A part that is the constant zero takes no part in a product. So a real tile times a complex one is
two multiplications, `1j * z` is none, and an infinity that meets such a zero makes no NaN.
"""

from collections.abc import Callable
from typing import Any

from .. import arithmetic
from ..complex_values import is_complex
from ..values import is_number
from .parts import from_parts, parts_of, promoted_parts, rule

Pair = tuple[Any, Any]


def _is_constant(part: Any, value: float) -> bool:
    return is_number(part) and part == value


def is_real(z: Pair) -> bool:
    return _is_constant(z[1], 0)


def _times(x: Any, y: Any) -> Any:
    return x if _is_constant(y, 1) else x * y


def product(x: Pair, y: Pair) -> Pair:
    if is_number(x[1]) and not (is_number(y[1]) and is_number(y[0])):
        x, y = y, x
    (a, b), (c, d) = x, y
    if is_real(y):
        return _times(a, c), 0.0 if is_real(x) else _times(b, c)
    if _is_constant(c, 0):
        return 0.0 if is_real(x) else _times(-b, d), _times(a, d)
    return (a * c, a * d) if is_real(x) else (a * c - b * d, a * d + b * c)


def combined(function: Callable[[Pair, Pair], Pair], x: Any, y: Any) -> Any:
    return from_parts(*function(*promoted_parts(x, y)))


def make_complex(real: Any = 0.0, imag: Any = 0.0) -> Any:
    """Python's `complex`, which in a kernel also takes tiles."""
    return add(real, mul(1j, imag)) if is_complex((real, imag)) else from_parts(real, imag)


@rule(arithmetic.add)
def add(x: Any, y: Any, /) -> Any:
    return combined(lambda x, y: (x[0] + y[0], x[1] + y[1]), x, y)


@rule(arithmetic.sub)
def sub(x: Any, y: Any, /) -> Any:
    return combined(lambda x, y: (x[0] - y[0], x[1] - y[1]), x, y)


@rule(arithmetic.mul)
def mul(x: Any, y: Any, /) -> Any:
    return combined(product, x, y)


@rule(arithmetic.negative)
def negative(x: Any, /) -> Any:
    real, imag = parts_of(x)
    return from_parts(-real, -imag)


@rule(arithmetic.equal)
def equal(x: Any, y: Any, /) -> Any:
    (a, b), (c, d) = promoted_parts(x, y)
    return (a == c) & (b == d)


@rule(arithmetic.not_equal)
def not_equal(x: Any, y: Any, /) -> Any:
    return arithmetic.bitwise_not(equal(x, y))
