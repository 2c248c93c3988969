"""Which dtype an operation works in, and which conversions happen without being asked for."""

from ..errors import TileTypeError
from .dtypes import COMPLEX_OF, DType, default_dtype, float64
from .values import Scalar, Tile


def promote(first: DType, second: DType) -> DType:
    """The dtype that holds both, if there is an obvious one."""
    if first is second:
        return first
    lower, higher = sorted((first, second), key=lambda dtype: (dtype.kind, dtype.bitwidth))
    comparable = lower.kind < higher.kind or (
        lower.bitwidth < higher.bitwidth and lower.is_signed_integer == higher.is_signed_integer
    )
    if higher.is_restricted or not comparable:
        raise TileTypeError(
            f"Implicit promotion of {first} and {second} is not supported. Cast one with astype()."
        )
    return COMPLEX_OF[float64] if higher.is_complex and lower is float64 else higher


def common_dtype(first: Scalar, second: Scalar) -> DType:
    """A loose constant takes the other operand's dtype, unless it is of a later kind."""
    if isinstance(first, Tile) and isinstance(second, Tile):
        return promote(first.dtype, second.dtype)
    if isinstance(first, Tile):
        return common_dtype(second, first)
    loose = default_dtype(first)
    if isinstance(second, Tile):
        if loose.is_complex and second.dtype is float64:
            return COMPLEX_OF[float64]
        return loose if loose.kind > second.dtype.kind else second.dtype
    return max(loose, default_dtype(second), key=lambda dtype: (dtype.kind, dtype.bitwidth))


def casts_implicitly(value: Scalar, dtype: DType) -> bool:
    """Whether `value` may go, with no `astype`, where a `dtype` is wanted."""
    if not isinstance(value, Tile):
        if dtype.is_complex or isinstance(value, complex):
            return dtype.is_complex
        return dtype.is_float or (isinstance(value, int) and (dtype.is_integer or value in (0, 1)))
    try:
        return promote(value.dtype, dtype) is dtype
    except TileTypeError:
        return False
