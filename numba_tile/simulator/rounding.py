"""The rounding modes that NumPy lacks. Each corrects the nearest result, by exact arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from ..language.modes import RoundingMode

# Each has the sign of (the exact result - r).
_RESIDUALS: dict[str, Callable[..., Fraction]] = {
    "cast": lambda r, x: x - r,
    "add": lambda r, x, y: x + y - r,
    "sub": lambda r, x, y: x - y - r,
    "mul": lambda r, x, y: x * y - r,
    "truediv": lambda r, x, y: x / y - r,
    "sqrt": lambda r, x: x - r * r,
}


def flush(values: np.ndarray) -> np.ndarray:
    """Subnormal float32s become zeros of the same sign."""
    is_tiny = np.abs(values) < np.finfo(np.float32).tiny
    return np.where(is_tiny, np.copysign(np.float32(0), values), values)


def round_as_asked(
    function: str, mode: RoundingMode | None, operands: Sequence[np.ndarray], nearest: np.ndarray
) -> np.ndarray:
    if mode not in (RoundingMode.RZ, RoundingMode.RM, RoundingMode.RP):
        return nearest
    result, *inputs = (value.astype(np.float64) for value in (nearest, *operands))
    with np.errstate(all="ignore"):
        side = np.vectorize(_side_of_exact, [float], excluded={0})(function, result, *inputs)
        towards = {RoundingMode.RM: -1.0, RoundingMode.RP: 1.0}.get(mode, -np.sign(result))
        following = np.nextafter(nearest, np.asarray(side * np.inf).astype(nearest.dtype))
    rounded = np.where((side == towards) & (side != 0), following, nearest)
    if mode is RoundingMode.RM and function in ("add", "sub"):
        # Terms that cancel give -0.0 in this mode alone.
        any_negative = np.signbit(inputs[0]) | (np.signbit(inputs[1]) ^ (function == "sub"))
        return np.where((rounded == 0) & any_negative, -np.abs(rounded), rounded)
    return rounded


def _side_of_exact(function: str, nearest: float, *operands: float) -> float:
    """1 if the exact result is above the nearest one, -1 if it is below, and otherwise 0."""
    by_zero = function == "truediv" and operands[1] == 0
    if by_zero or math.isnan(nearest) or not all(map(math.isfinite, operands)):
        return 0
    if math.isinf(nearest):
        return -math.copysign(1, nearest)
    residual = _RESIDUALS[function](*map(Fraction, (nearest, *operands)))
    return (residual > 0) - (residual < 0)
