"""Operations on each element alone, as the rows of one table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..dtypes import bool_, float64
from ..modes import RoundingMode
from .base import Pure, TileSpec
from .numbers import convert
from .rounding import DIRECTED, exact_excess, flush_subnormals, redirect

_IEEE = (RoundingMode.RN, *DIRECTED)
_PRECISIONS = (RoundingMode.FULL, RoundingMode.APPROX)


@dataclass(frozen=True)
class Row:
    meaning: Callable[..., Any]
    gives_bool: bool = False
    roundings: tuple[RoundingMode, ...] = ()


def _ordering_zeros(choose: np.ufunc, zero: float) -> Callable[..., Any]:
    """NumPy may take either of 0.0 and -0.0, where the GPU takes `zero`."""

    def extremum(x: np.ndarray, y: np.ndarray) -> Any:
        if x.dtype.kind != "f":
            return choose(x, y)
        return np.where(x == y, np.where(np.signbit(x) == np.signbit(zero), x, y), choose(x, y))

    return extremum


def _from_math(function: Callable[[float], float], on_error: Callable[[float], float]) -> Row:
    """For a function that NumPy lacks. Where Python raises, C gives `on_error(x)`."""

    def of_one(x: float) -> float:
        try:
            return function(x)
        except (OverflowError, ValueError):
            return on_error(x)

    return Row(np.vectorize(of_one, otypes=[np.float64]))


def _gamma_out_of_range(x: float) -> float:
    return math.nan if x <= -1 else math.copysign(math.inf, x)


def _binary_exponent(x: np.ndarray) -> Any:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def _integer_power(x: np.ndarray, y: np.ndarray) -> Any:
    """The exponent's bits are read as an unsigned number."""
    unsigned = f"u{x.itemsize}"
    return np.power(x.astype(unsigned), y.astype(unsigned))


# Integers wrap. Division by zero gives 0, and a shift by the width or more shifts every bit out.
TABLE = {
    "add": Row(np.add, roundings=_IEEE),
    "sub": Row(np.subtract, roundings=_IEEE),
    "mul": Row(np.multiply, roundings=_IEEE),
    # For the chain rule, in which zero times an infinity or a NaN must be zero.
    "mul_or_zero": Row(lambda x, y: np.where((x == 0) | (y == 0), 0, x * y)),
    "truediv": Row(np.divide, roundings=_IEEE + _PRECISIONS),
    "floordiv": Row(np.floor_divide),
    "mod": Row(np.mod),
    "pow": Row(np.power),
    "atan2": Row(np.arctan2),
    "minimum": Row(_ordering_zeros(np.fmin, -0.0)),
    "maximum": Row(_ordering_zeros(np.fmax, 0.0)),
    "minimum_or_nan": Row(_ordering_zeros(np.minimum, -0.0)),
    "maximum_or_nan": Row(_ordering_zeros(np.maximum, 0.0)),
    "and": Row(np.bitwise_and),
    "or": Row(np.bitwise_or),
    "xor": Row(np.bitwise_xor),
    "lshift": Row(np.left_shift),
    "rshift": Row(np.right_shift),
    "equal": Row(np.equal, gives_bool=True),
    "not_equal": Row(np.not_equal, gives_bool=True),
    "less": Row(np.less, gives_bool=True),
    "less_equal": Row(np.less_equal, gives_bool=True),
    "invert": Row(np.invert),
    "negative": Row(np.negative),
    "abs": Row(np.abs),
    "floor": Row(np.floor),
    "ceil": Row(np.ceil),
    "sqrt": Row(np.sqrt, roundings=(*_IEEE, RoundingMode.APPROX)),
    "rsqrt": Row(lambda x: 1 / np.sqrt(x)),
    "exp": Row(np.exp, roundings=_PRECISIONS),
    "exp2": Row(np.exp2),
    # The power that `exp2` needs for `exp(x * scale - offset)`. Every element has the same scale.
    "in_base_two": Row(lambda x, scale, offset: (x * scale - offset) * np.float32(np.log2(np.e))),
    "log": Row(np.log),
    "log2": Row(np.log2),
    "sin": Row(np.sin),
    "cos": Row(np.cos),
    "tan": Row(np.tan),
    "sinh": Row(np.sinh),
    "cosh": Row(np.cosh),
    "tanh": Row(np.tanh, roundings=_PRECISIONS),
    # These have C's names, by which the lowering finds them in libdevice.
    "asin": Row(np.arcsin),
    "acos": Row(np.arccos),
    "atan": Row(np.arctan),
    "asinh": Row(np.arcsinh),
    "acosh": Row(np.arccosh),
    "atanh": Row(np.arctanh),
    "expm1": Row(np.expm1),
    "log1p": Row(np.log1p),
    "log10": Row(np.log10),
    "cbrt": Row(np.cbrt),
    "hypot": Row(np.hypot),
    "rint": Row(np.rint),
    "trunc": Row(np.trunc),
    "fmod": Row(np.fmod),
    "logb": Row(_binary_exponent),
    "erf": _from_math(math.erf, lambda x: math.nan),
    "erfc": _from_math(math.erfc, lambda x: math.nan),
    "tgamma": _from_math(math.gamma, _gamma_out_of_range),
    "lgamma": _from_math(math.lgamma, lambda x: math.inf),
    # The exponent is a float too, which holds a small whole number.
    "ldexp": Row(lambda x, exponent: np.ldexp(x, exponent.astype(np.int32))),
    # These are only for integers, and the last two only for unsigned ones.
    "integer_power": Row(_integer_power),
    "gcd": Row(np.gcd),
    "count_bits": Row(np.bitwise_count),
}


@dataclass(frozen=True)
class Elementwise(Pure):
    """A row of the table, on operands of one type. 16-bit floats are computed as float32."""

    function: str
    rounding: RoundingMode | None = None
    flush_to_zero: bool = False

    @property
    def name(self) -> str:
        return self.function

    def result(self, *operands: TileSpec) -> TileSpec:
        (tile,) = set(operands)
        return TileSpec(bool_, tile.shape) if TABLE[self.function].gives_bool else tile

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        dtype = specs[0].dtype
        if dtype.is_float and dtype is not float64:
            values = [value.astype(np.float32) for value in values]
        if self.flush_to_zero:
            values = [flush_subnormals(value) for value in values]
        meaning = TABLE[self.function].meaning
        with np.errstate(all="ignore"):
            result = convert(np.asarray(meaning(*values)), self.result(*specs).dtype)
            if self.rounding is RoundingMode.RM and self.function in ("add", "sub"):
                # Rounded down, a sum that cancels is -0.0.
                result = convert(np.asarray(-meaning(*(-value for value in values))), dtype)
        if self.rounding in DIRECTED:
            result = redirect(result, exact_excess(meaning, result, *values), self.rounding)
        return flush_subnormals(result) if self.flush_to_zero else result


@dataclass(frozen=True)
class Select(Pure):
    def result(self, condition: TileSpec, if_true: TileSpec, if_false: TileSpec) -> TileSpec:
        assert if_true == if_false and condition == TileSpec(bool_, if_true.shape)
        return if_true

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return np.where(*values)


@dataclass(frozen=True)
class AssumeDivisible(Pure):
    """The operand itself, with the user's promise about it."""

    divisor: int

    def result(self, scalar: TileSpec) -> TileSpec:
        return scalar

    def evaluate(self, specs: list[TileSpec], values: list[np.ndarray]) -> np.ndarray:
        return values[0]
