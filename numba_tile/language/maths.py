"""Element-wise mathematical functions. Integers are taken as float32."""

from typing import Any

from .arithmetic import Rounding, elementwise, not_equal, promoted
from .casts import as_float, as_tile, constant
from .dtypes import float64
from .machine import builtin
from .values import is_number, loosen


def _unary(function: str, x: Any, **options: Any) -> Any:
    if is_number(x):
        return loosen(elementwise(function, constant(x, float64)))
    return elementwise(function, as_float(as_tile(x)), **options)


@builtin
def exp(x: Any, /, *, rounding_mode: Rounding = None) -> Any:
    """`e ** x`. For float32, `RoundingMode.APPROX` is faster and less exact.

    That is also the default where a matrix product takes the result in 16 bits or fewer, since the
    error is then far below that rounding's. `RoundingMode.FULL` is exact everywhere.
    """
    return _unary("exp", x, rounding=rounding_mode)


@builtin
def exp2(x: Any, /, *, flush_to_zero: bool = False) -> Any:
    """`2 ** x`. With `flush_to_zero` it is one instruction.

    A result that a matrix product takes in 16 bits or fewer is always flushed.
    """
    return _unary("exp2", x, flush=flush_to_zero)


@builtin
def log(x: Any, /) -> Any:
    """The natural logarithm."""
    return _unary("log", x)


@builtin
def log2(x: Any, /) -> Any:
    """The logarithm to base 2."""
    return _unary("log2", x)


@builtin
def sqrt(x: Any, /, *, rounding_mode: Rounding = None, flush_to_zero: bool = False) -> Any:
    """The square root."""
    return _unary("sqrt", x, rounding=rounding_mode, flush=flush_to_zero)


@builtin
def rsqrt(x: Any, /, *, flush_to_zero: bool = False) -> Any:
    """`1 / sqrt(x)`."""
    return _unary("rsqrt", x, flush=flush_to_zero)


@builtin
def sin(x: Any, /) -> Any:
    """The sine of an angle in radians."""
    return _unary("sin", x)


@builtin
def cos(x: Any, /) -> Any:
    """The cosine of an angle in radians."""
    return _unary("cos", x)


@builtin
def tan(x: Any, /) -> Any:
    """The tangent of an angle in radians."""
    return _unary("tan", x)


@builtin
def sinh(x: Any, /) -> Any:
    """The hyperbolic sine."""
    return _unary("sinh", x)


@builtin
def cosh(x: Any, /) -> Any:
    """The hyperbolic cosine."""
    return _unary("cosh", x)


@builtin
def tanh(x: Any, /, *, rounding_mode: Rounding = None) -> Any:
    """The hyperbolic tangent. For float32, `RoundingMode.APPROX` is one instruction."""
    return _unary("tanh", x, rounding=rounding_mode)


@builtin
def atan2(x1: Any, x2: Any, /) -> Any:
    """The angle of the point `(x2, x1)`, from -pi to pi."""
    return elementwise("atan2", *promoted(x1, x2, to_float=True))


@builtin
def floor(x: Any, /) -> Any:
    """Rounds down to a whole number, and keeps the dtype."""
    return _unary("floor", x) if as_tile(x).dtype.is_float else x


@builtin
def ceil(x: Any, /) -> Any:
    """Rounds up to a whole number, and keeps the dtype."""
    return _unary("ceil", x) if as_tile(x).dtype.is_float else x


@builtin
def isnan(x: Any, /) -> Any:
    """True where `x` is not a number."""
    return not_equal(x, x)
