"""Changing a value's dtype, and giving one to a loose constant."""

import functools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..errors import TileTypeError, TileValueError
from . import checks, methods
from .complex_values import ComplexTile, is_complex
from .core.base import TileSpec
from .core.elementwise import Select
from .core.numbers import Bitcast, Cast
from .core.rounding import DIRECTED
from .core.views import Broadcast
from .dtypes import (
    FLOAT8,
    UNSIGNED,
    DType,
    bfloat16,
    bool_,
    default_dtype,
    fits,
    float4_e2m1fn,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    tfloat32,
    uint32,
)
from .machine import apply, builtin, current_machine
from .markers import with_derivative_of
from .modes import RoundingMode
from .promotion import casts_implicitly
from .python_floats import python_float, to_double, with_unrounded
from .values import Number, Scalar, Tile, describe, is_number

_SINGLE_DIGITS = 24
# The rounding modes that each result has besides RN. A conversion that is always exact takes any.
_ROUNDINGS_TO = {
    **dict.fromkeys((float32, float16, bfloat16), DIRECTED),
    tfloat32: (*DIRECTED, RoundingMode.RA),
    float8_e8m0fnu: (RoundingMode.RZ, RoundingMode.RP),
}


class Codec(Protocol):
    """Casts in tile code, to and from a dtype that has no instructions for that."""

    def check_constant(self, number: Number) -> None: ...
    def decode(self, tile: Tile) -> Tile: ...
    def encode(self, value: Tile, mode: RoundingMode) -> Tile: ...


CODECS: dict[DType, Codec] = {}  # `microscaling.py` and `nibbles.py` add them.


def constant(number: Number, dtype: DType) -> Tile:
    """A loose constant as a scalar of `dtype`. An integer wraps if it does not fit."""
    if dtype in CODECS:
        CODECS[dtype].check_constant(number)
    exact = float64 if isinstance(number, float) else default_dtype(number)
    return cast(Tile(TileSpec(exact), constant=np.array(number, exact.numpy)), dtype)


def as_tile(value: Any, parameter: str = "x") -> Tile:
    if isinstance(value, complex):
        return ComplexTile(as_float(value.real), as_float(value.imag))
    value = checks.operand(value, parameter)
    if isinstance(value, Tile):
        return value
    return as_float(value) if isinstance(value, float) else constant(value, default_dtype(value))


def is_python_number(value: Scalar) -> bool:
    """Whether arithmetic in Python would give this value 64 bits, on making a float of it."""
    return not isinstance(value, Tile) or not value.dtype.is_float or bool(value.unrounded)


def as_float(value: Scalar) -> Tile:
    """A tile of floats, as it is. Anything else, as a Python float."""
    if isinstance(value, Tile) and value.dtype.is_float:
        return value
    return python_float(cast(value, float32), cast(value, float64))


def cast(value: Any, dtype: DType, rounding: RoundingMode | None = None) -> Tile:
    if dtype.is_complex or is_complex(value):
        return _cast_complex(value, dtype)
    if not isinstance(value, Tile):
        return constant(value, dtype)
    if value.unrounded:
        if dtype is float64:
            return to_double(value)
        value = with_unrounded(value, None)
    if value.dtype is dtype:
        return value
    if value.dtype in CODECS:
        decoded = with_derivative_of(lambda: value, CODECS[value.dtype].decode(value))
        return cast(decoded, dtype, rounding)
    if dtype.is_float and dtype not in (float32, float64):
        value = _round_to_odd(value, dtype)
    if dtype in CODECS:
        encoded = CODECS[dtype].encode(value, rounding or RoundingMode.RN)
        return with_derivative_of(lambda: value, encoded)
    return apply(Cast(dtype, rounding), value)


def _cast_complex(value: Any, dtype: DType) -> Tile:
    if not is_complex(value):
        real, zero = cast(value, dtype.part), constant(0, dtype.part)
        return ComplexTile(real, apply(Broadcast(real.shape), zero) if real.shape else zero)
    z: Any = as_tile(complex(value) if isinstance(value, np.generic) else value)
    if dtype is bool_:
        return cast(z.real, bool_) | cast(z.imag, bool_)
    if not dtype.is_complex:
        raise TileTypeError(
            f"Cannot cast {z.dtype} to {dtype}, which would lose the imaginary part",
            note="Take .real, .imag or abs() first.",
        )
    return ComplexTile(cast(z.real, dtype.part), cast(z.imag, dtype.part))


def rebuild_complex(parts: Sequence[Any]) -> Any:
    """A complex value whose parts have been replaced, perhaps only one of them by a constant."""
    if all(map(is_number, parts)):
        return complex(*parts)
    if any(map(is_number, parts)):
        (like,) = (part for part in parts if not is_number(part))
        convert = as_float if like.unrounded else functools.partial(cast, dtype=like.dtype)
        parts = [convert(part) if is_number(part) else part for part in parts]
    return ComplexTile(*parts)


def _round_to_odd(tile: Tile, dtype: DType) -> Tile:
    """Rounds `tile` to odd, so that it fits in a float32 on the way to the narrower `dtype`.

    Rounding to nearest twice could give the wrong neighbour. Rounding to odd sets the last bit that
    is kept if any dropped bit was set, and that sticky bit makes the second rounding correct.
    """
    if tile.dtype is float64:
        single = cast(tile, float32, RoundingMode.RZ)
        inexact = cast(cast(single, float64) != tile, uint32)
        return with_derivative_of(lambda: tile, from_bits(to_bits(single) | inexact, float32))
    if tile.dtype.is_integer and dtype in (bfloat16, tfloat32, float8_e8m0fnu):
        # Each step keeps at least 13 leading bits: tfloat32's digits, and two more.
        for top in range(_SINGLE_DIGITS, tile.dtype.bitwidth, 12):
            low = (1 << top - 12) - 1
            cut = (tile | ((tile & low) + low)) >> top - 12 << top - 12
            kept = apply(Select(), tile < 1 << top, tile, cut)
            signed = tile.dtype.is_signed_integer
            tile = apply(Select(), tile < -1 << top, cut, kept) if signed else kept
    return tile


def cast_exactly(value: Scalar, dtype: DType) -> Tile:
    """Like `cast`, but a loose integer must fit."""
    if isinstance(value, int) and dtype.is_integer and not fits(value, dtype):
        raise TileValueError(f"Integer constant {value} is out of range of {dtype}")
    return cast(value, dtype)


def cast_implicitly(value: Any, dtype: DType, parameter: str) -> Tile:
    operand: Any = value if isinstance(value, complex) else checks.operand(value, parameter)
    if not casts_implicitly(operand, dtype):
        raise TileTypeError(
            f"`{parameter}` has the wrong dtype: cannot implicitly cast"
            f" {as_tile(value).dtype} to {dtype}. Use astype()."
        )
    return cast_exactly(value, dtype)


@methods.register
def make_scalar(value: Any, dtype: DType) -> Tile:
    """What calling a dtype does."""
    current_machine()
    if isinstance(value, str) and dtype.is_float:
        try:
            value = float(value)
        except ValueError:
            raise TileTypeError(f"Cannot make a {dtype} from {value!r}") from None
    if not isinstance(value, Scalar | complex):
        raise TileTypeError(f"Cannot make a {dtype} from {describe(value)}")
    return cast(value, dtype)


@methods.register
@builtin
def astype(x: Any, dtype: Any, /, *, rounding_mode: RoundingMode | None = None) -> Tile:
    """Converts each element to `dtype`.

    Floats round to nearest, or by `rounding_mode`. Integers wrap. A float becomes an integer by
    rounding toward zero and saturating, and a NaN becomes 0.
    """
    x, dtype = checks.operand(x, "x"), checks.dtype(dtype)
    if rounding_mode is None:
        return cast(x, dtype)
    mode, x = checks.member(rounding_mode, RoundingMode, "rounding_mode"), as_tile(x)
    if not (x.dtype.is_float and dtype.is_float):
        raise TileTypeError("rounding_mode is only valid for float to float conversions")
    if mode not in _roundings(x.dtype, dtype):
        raise TileTypeError(
            f"rounding_mode={mode} is not supported for conversion from {x.dtype} to {dtype}"
        )
    rounds = mode is not RoundingMode.RN and not _is_exact(x.dtype, dtype)
    return cast(x, dtype, mode if rounds else None)


def _is_exact(source: DType, result: DType) -> bool:
    if source is result or result is float64:
        return True
    if result is float16:
        return source in (*FLOAT8, float4_e2m1fn)
    return result is float32 and source is not float64


def _roundings(source: DType, result: DType) -> tuple[RoundingMode, ...]:
    if source is float8_e8m0fnu and result is not float64:
        return (RoundingMode.RN, RoundingMode.RZ)
    if _is_exact(source, result):
        return (RoundingMode.RN, RoundingMode.RA, *DIRECTED)
    return (RoundingMode.RN, *_ROUNDINGS_TO.get(result, ()))


def to_bits(tile: Tile) -> Tile:
    """Each element's bits, as an unsigned integer of the same storage size."""
    dtype = UNSIGNED[8 * tile.dtype.itemsize]
    return cast(tile, dtype) if tile.dtype in (bool_, dtype) else apply(Bitcast(dtype), tile)


def from_bits(bits: Tile, dtype: DType) -> Tile:
    return cast(bits, dtype) if dtype in (bool_, bits.dtype) else apply(Bitcast(dtype), bits)


@builtin
def bitcast(x: Any, /, dtype: Any) -> Tile:
    """Reads the bits of each element as a `dtype`, which must be as wide."""
    x, dtype = as_tile(x), checks.dtype(dtype)
    if bool_ in (x.dtype, dtype):
        raise TileTypeError(f"Cannot bitcast from {x.dtype} to {dtype}: use astype() for bool")
    if x.dtype.bitwidth != dtype.bitwidth:
        raise TileTypeError(
            f"Cannot bitcast from {x.dtype} to {dtype}: bit width is different"
            f" ({x.dtype.bitwidth} vs. {dtype.bitwidth})"
        )
    return cast(x, dtype) if x.dtype is dtype else apply(Bitcast(dtype), x)
