"""The 4-bit integers, converted by shifts and masks. Each has the low half of a byte to itself."""

from dataclasses import dataclass

from .arithmetic import maximum, minimum
from .casts import CODECS, cast, from_bits, to_bits
from .dtypes import DType, int4, int8, uint4, uint8
from .modes import RoundingMode
from .values import Number, Tile


@dataclass(frozen=True)
class Nibble:
    dtype: DType
    sign: int  # the mask of the sign, if there is one

    def check_constant(self, number: Number) -> None:
        """Any number will do, as for the other integers."""

    def decode(self, tile: Tile) -> Tile:
        return (cast(to_bits(tile), int8) & 15 ^ self.sign) - self.sign

    def encode(self, value: Tile, mode: RoundingMode) -> Tile:
        """An integer wraps, and a float saturates."""
        byte = cast(value, int8)
        if value.dtype.is_float:
            byte = minimum(maximum(byte, -self.sign), 15 - self.sign)
        return from_bits(cast(byte & 15, uint8), self.dtype)


CODECS.update({int4: Nibble(int4, sign=8), uint4: Nibble(uint4, sign=0)})
