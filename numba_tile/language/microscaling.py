"""The formats of block-scaled products, converted to and from float32 by integer arithmetic.

The compiler only ever moves their bits, each in a byte of its own.
"""

import math
from dataclasses import dataclass

from ..errors import TileValueError
from .arithmetic import abs, maximum, minimum, where
from .casts import CODECS, cast, from_bits, to_bits
from .dtypes import DType, float4_e2m1fn, float8_e5m3fnu, float8_e8m0fnu, float32, uint8, uint32
from .modes import RoundingMode
from .values import Number, Tile

_FRACTION_BITS, _BIAS = 23, 127  # of float32
_NAN = 0xFF  # in the formats without a sign


@dataclass(frozen=True)
class Format:
    dtype: DType
    fraction_bits: int
    bias: int
    largest: int  # the bits of the largest finite value
    sign: int = 0  # the mask of the sign, if there is one

    @property
    def dropped_bits(self) -> int:
        return _FRACTION_BITS - self.fraction_bits

    @property
    def rebias(self) -> int:
        return (_BIAS - self.bias) << _FRACTION_BITS

    @property
    def least(self) -> float:
        """The least positive value. A format with no fraction has no zero, and no subnormals."""
        return 2.0 ** (1 - self.bias - self.fraction_bits if self.fraction_bits else -self.bias)

    def check_constant(self, number: Number) -> None:
        if self.sign and math.isnan(number):
            raise TileValueError(
                f"NaN cannot be represented in a finite-only float format ({self.dtype})"
            )
        if not self.sign and math.copysign(1, number) < 0:
            raise TileValueError(
                f"Negative values cannot be represented in an unsigned float format ({self.dtype})"
            )

    def decode(self, tile: Tile) -> Tile:
        bits = cast(to_bits(tile), uint32)
        magnitude = bits & (0xFF ^ self.sign)
        normal = from_bits((magnitude << self.dropped_bits) + self.rebias, float32)
        tiny = cast(magnitude if self.fraction_bits else 1, float32) * self.least
        value = where(magnitude < 1 << self.fraction_bits, tiny, normal)
        if self.sign:
            return where(bits == magnitude, value, -value)
        return where(bits == _NAN, math.nan, value)

    def encode(self, value: Tile, mode: RoundingMode) -> Tile:
        """Saturates. An unsigned format takes the magnitude, and one without NaN saturates NaN."""
        value = cast(value, float32)
        magnitude = abs(value)
        bits = _nearest(magnitude, self) if self.fraction_bits else _exponent(magnitude, self, mode)
        bits = minimum(bits, self.largest)
        if self.sign:
            bits |= (to_bits(value) >> 31) * self.sign
        else:
            bits = where(value != value, _NAN, bits)
        return from_bits(cast(bits, uint8), self.dtype)


for form in (
    Format(float4_e2m1fn, fraction_bits=1, bias=1, largest=0x7, sign=0x8),
    Format(float8_e5m3fnu, fraction_bits=3, bias=15, largest=0xFE),
    Format(float8_e8m0fnu, fraction_bits=0, bias=127, largest=0xFE),
):
    CODECS[form.dtype] = form


def _nearest(magnitude: Tile, form: Format) -> Tile:
    bits, half = to_bits(magnitude) - form.rebias, 1 << form.dropped_bits - 1
    normal = (bits + (half - 1) + (bits >> form.dropped_bits & 1)) >> form.dropped_bits
    # A float32 this large has the subnormals' spacing, so adding it does the rounding.
    large = cast(form.least * 2**_FRACTION_BITS, float32)
    subnormal = to_bits(magnitude + large) - to_bits(large)
    return where(magnitude < form.least * 2**form.fraction_bits, subnormal, normal)


def _exponent(magnitude: Tile, form: Format, mode: RoundingMode) -> Tile:
    unit = 1 << _FRACTION_BITS
    carry = {RoundingMode.RZ: 0, RoundingMode.RN: unit // 2, RoundingMode.RP: unit - 1}[mode]
    # The least value is subnormal as a float32. Doubled it is normal, with an exponent one higher.
    tiny = to_bits(maximum(magnitude, form.least) * 2) - unit
    return (where(magnitude < 1, tiny, to_bits(magnitude)) + carry) >> _FRACTION_BITS
