"""Taking complex values apart, putting them together, and registering rules."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...errors import TileTypeError
from .. import checks
from ..casts import as_float, as_tile, cast
from ..complex_values import ComplexTile, is_complex
from ..dtypes import COMPLEX_OF, DType, float32, float64
from ..machine import COMPLEX_RULES
from ..shapes import broadcast_together
from ..values import Tile, is_number

F = TypeVar("F", bound=Callable[..., Any])


def rule(*functions: Any) -> Callable[[F], F]:
    """Registers what these functions do when an argument is complex."""

    def register(implementation: F) -> F:
        for function in functions:
            COMPLEX_RULES[function] = without_options(function, implementation)
        return implementation

    return register


def without_options(function: Any, implementation: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses an option of `function` that `implementation` lacks, unless it has its default."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs and (taken := _parameters(implementation)) is not None:
            for name in kwargs.keys() - taken:
                if kwargs.pop(name) is not inspect.signature(function).parameters[name].default:
                    raise TileTypeError(f"`{name}` is not supported for complex numbers")
        return implementation(*args, **kwargs)

    return call


@functools.cache
def _parameters(function: Callable[..., Any]) -> set[str] | None:
    """None if it takes any name."""
    code = function.__code__
    return (
        None
        if code.co_flags & inspect.CO_VARKEYWORDS
        else {*inspect.signature(function).parameters}
    )


def part_dtype(*values: Any) -> DType:
    """The dtype in which the parts of these tiles and constants are computed together."""
    dtypes = [value.dtype.part for value in values if isinstance(value, Tile)]
    if restricted := [dtype for dtype in dtypes if dtype.is_restricted]:
        raise TileTypeError(f"{restricted[0]} has no arithmetic. Cast it with astype().")
    return float64 if float64 in dtypes else float32


def as_part(value: Any, dtype: DType) -> Any:
    """A real value in that dtype. A Python float, or an integer, can still become a float64."""
    if is_number(value):
        return float(value)
    keeps_digits = dtype is float32 and (value.unrounded or not value.dtype.is_float)
    return as_float(value) if keeps_digits else cast(value, dtype)


def from_parts(real: Any, imag: Any) -> Any:
    """`complex(real, imag)`, for real tiles and numbers, which are promoted and broadcast."""
    if is_number(real) and is_number(imag):
        return complex(real, imag)
    dtype = part_dtype(checks.operand(real, "real"), checks.operand(imag, "imag"))
    parts = [as_part(part, dtype) for part in (real, imag)]
    is_weak = all(is_number(part) or part.unrounded for part in parts)
    return ComplexTile(
        *broadcast_together(*(as_tile(p) if is_weak else cast(p, dtype) for p in parts))
    )


def parts_of(value: Any, dtype: DType | None = None) -> tuple[Any, Any]:
    """The real and the imaginary part, which is the constant 0.0 for a real value."""
    if isinstance(value, complex | np.complexfloating):
        return float(value.real), float(value.imag)
    dtype = dtype or part_dtype(checks.operand(value, "x"))
    if isinstance(value, ComplexTile):
        return as_part(value.real, dtype), as_part(value.imag, dtype)
    return as_part(checks.operand(value, "x"), dtype), 0.0


def promoted_parts(*values: Any) -> list[tuple[Any, Any]]:
    dtype = part_dtype(*values)
    return [parts_of(value, dtype) for value in values]


def as_complex(*values: Any) -> list[ComplexTile]:
    """The values as complex tiles of one dtype. They are not broadcast."""
    dtype = COMPLEX_OF[part_dtype(*values)]
    return [cast(value, dtype) for value in values]  # type: ignore[misc]


def conjugate(z: Any) -> Any:
    return from_parts(z.real, -z.imag) if is_complex(z) else z


def on_each_part(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that is linear over the reals, as one that only moves elements is.

    It is called on the real parts of its complex arguments, and again on their imaginary parts.
    """

    def part(value: Any, name: str) -> Any:
        if not is_complex(value):
            return value
        if isinstance(value, tuple):
            return tuple(part(item, name) for item in value)
        if isinstance(value, DType | type | np.dtype):
            return checks.dtype(value).part
        return getattr(checks.operand(as_tile(value), "x"), name)

    def joined(real: Any, imag: Any) -> Any:
        if isinstance(real, tuple | list):
            return tuple(map(joined, real, imag))
        return from_parts(real, imag)

    def call(*args: Any, **kwargs: Any) -> Any:
        real, imag = (
            function(*part(args, name), **{key: part(it, name) for key, it in kwargs.items()})
            for name in ("real", "imag")
        )
        return joined(real, imag)

    return call
