"""Python's format specs, for numbers that only C's `printf` can write at run time.

Where the two differ, a number is printed between two pieces of text that the kernel chooses. So
`-255` in the format `#x` is "-0x", then C's `%x` of 255, then "".
"""

import re
from dataclasses import dataclass

from ..errors import TileTypeError
from ..limits import check_length
from . import arithmetic
from .casts import as_tile, cast, constant, to_bits
from .dtypes import MICROSCALING, NIBBLES, bool_, float32, float64, int32, uint64
from .values import Scalar, Tile, loosen

_FORMAT_SPEC = re.compile(r"([<>]?)([-+ ]?)(#?)(0?)(\d*)(\.\d+)?([doxXeEfFgG]?)")
_BASES = {"d": 10, "o": 8, "x": 16, "X": 16}
_EXACT_DIGITS = 15  # A float64 holds any decimal with this many.


@dataclass(frozen=True, eq=False)
class Slot:
    """A tile in a string, with C's conversion for its elements or the texts that it picks from."""

    tile: Tile
    format: str | tuple[str, ...]


Pieces = list[str | Slot]


def convert_number(value: Scalar, options: str = "", letter: str = "") -> str | Slot:
    """C's `%{options}{letter}` of each element. Without a letter, the dtype chooses one."""
    tile = constant(value, float64) if isinstance(value, float) else as_tile(value)
    letter = letter or ("f" if tile.dtype.is_float else "d")
    if tile.dtype in (*MICROSCALING, *NIBBLES):
        tile = cast(tile, float32 if tile.dtype.is_float else int32)
    if letter not in "diuoxX":
        tile = tile if tile.dtype.is_float and not tile.unrounded else cast(tile, float64)
    elif tile.dtype.is_float:
        raise TileTypeError(f"The format `{letter}` needs integers, got {tile.dtype}")
    elif tile.dtype is bool_:
        tile = cast(tile, int32)
    elif letter not in "di":
        tile = to_bits(tile)
    # Python's `%` is nearly C's, but has another prefix for octal, and no hexadecimal floats.
    if tile.constant is not None and letter not in "oaA":
        return f"%{options}{letter}" % loosen(tile)
    return Slot(tile, f"%{options}{letter}")


def format_number(value: Scalar, spec: str) -> Pieces:
    """Python's `format(element, spec)` of each element."""
    if not (match := _FORMAT_SPEC.fullmatch(spec)):
        raise TileTypeError(
            f"The format spec {spec!r} is not of the form [<>][sign][#][0][width][.precision][type]"
        )
    align, sign, alternate, zero, width, precision, letter = match.groups("")
    check_length(max(int(width or 0), int(precision[1:] or 0)), "str")
    dtype = value.dtype if isinstance(value, Tile) else None
    is_float = dtype.is_float if dtype else isinstance(value, float)
    if is_float and not (letter or precision):  # Six decimals, as with no spec at all.
        spec, letter = spec + "f", "f"
    try:
        format(0.0 if is_float else 0, spec)
    except ValueError as error:
        raise TileTypeError(f"Invalid format spec {spec!r}: {error}") from None
    if not isinstance(value, Tile) or value.constant is not None:
        return [format(loosen(value), spec)]
    sign, letter = sign.strip("-"), letter or ("" if is_float else "d")
    options = "-" * (align == "<") + sign + alternate + zero + width + precision
    if letter in _BASES:
        is_signed = value.dtype.is_signed_integer
        c_agrees = letter == "d" if is_signed else not sign
        if c_agrees and not (alternate or (align and zero)):
            return [convert_number(value, options, letter)]
    elif letter and not (align and zero):
        return [convert_number(value, options, letter)]
    elif letter or width or alternate or int(precision[1:]) > _EXACT_DIGITS:
        raise TileTypeError(
            f"The format spec {spec!r} is not supported for a run-time float."
            " End it with `e`, `f` or `g`, and don't put `0` after `<` or `>`."
        )
    if value.shape:
        rows = [[", ", *format_number(value[row], spec)] for row in range(value.shape[0])]
        return ["[", *[piece for row in rows for piece in row][1:], "]"]
    if is_float:
        return _significant_digits(cast(value, float64), sign, max(int(precision[1:]), 1))
    return _integer(value, spec, letter, int(width or 0))


def _integer(value: Tile, spec: str, letter: str, width: int) -> Pieces:
    """What surrounds the digits depends only on the sign, and on how many digits there are."""
    base, negative = _BASES[letter], value < 0
    size = arithmetic.where(negative, 0 - cast(value, uint64), cast(value, uint64))
    powers = [base**n for n in range(min(max(width, 1), 22)) if base**n < 2**64]
    case = sum((cast(size >= constant(p, uint64), int32) for p in powers[1:]), as_tile(0))
    case += cast(negative, int32) * len(powers)
    samples = [
        format(sign * p, spec).partition(format(p, letter)) for sign in (1, -1) for p in powers
    ]
    before, _, after = zip(*samples)
    return [Slot(case, before), convert_number(size, "", letter), Slot(case, after)]


def _significant_digits(value: Tile, sign: str, digits: int) -> Pieces:
    """A precision with no type is like `g`, but for two cases.

    With three digits, 12 is "12.0" and not "12", and 123 is "1.23e+02" and not "123".
    """

    def number(exact: float) -> Tile:
        return constant(exact, float64)

    size, scale = arithmetic.abs(value), number(10.0 ** (digits - 1))
    whole = (size + number(2.0**52)) - number(2.0**52)  # This rounds to even, as `printf` does.
    half_a_digit = number(0.0)
    for exponent in range(-1, digits - 1):
        is_reached = size >= number(float(f"1e{exponent}"))
        half = number(float(f"5e{exponent - digits}"))
        half_a_digit = arithmetic.where(is_reached, half, half_a_digit)
    looks_whole = (arithmetic.abs(size - whole) < half_a_digit) | (size == 0)
    fills_digits = ((size >= scale) | (looks_whole & (whole == scale))) & (whole < scale * 10)
    shown = arithmetic.where(
        fills_digits, arithmetic.where(value < 0, -whole, whole) / scale, value
    )
    case = arithmetic.where(fills_digits, 2, cast(looks_whole & (whole < scale), int32))
    endings = "", ".0" if digits > 1 else "e+00", f"e+{digits - 1:02}"
    return [convert_number(shown, f"{sign}.{digits}", "g"), Slot(case, endings)]
