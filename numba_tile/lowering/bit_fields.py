"""Follows small integers back to the bits of the words that they were cut from.

Quantised weights are unpacked by shifts and masks, one element at a time. Each result remembers
which bits of which word it is, so that a cast to a float can take them from there, two elements at
once (`small_integers.py`). The shifts and masks are then dead code.

    b = byte 1 of w             BitField(w, offset=8, width=8)
    h = b >> 4                  BitField(w, offset=12, width=4)
    q = h - 8                   BitField(w, offset=12, width=4, bias=-8)
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace

from llvmlite import ir

from ..language.dtypes import DType

_ON_CONSTANTS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}


@dataclass(frozen=True)
class BitField:
    """The number `((bits ^ flipped) + bias << zeros) - less`, for some `bits` of `word`.

    A constant has no bits. A signed number has its top bit flipped, and that bit's value taken off.
    """

    word: ir.Value
    offset: int
    width: int
    flipped: int = 0
    bias: int = 0
    zeros: int = 0
    less: BitField | None = None

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1

    @property
    def limits(self) -> tuple[int, int]:
        least, greatest = self.less.limits if self.less else (0, 0)
        return (self.bias << self.zeros) - greatest, (self.mask + self.bias << self.zeros) - least

    def is_within(self, least: int, greatest: int) -> bool:
        return least <= self.limits[0] and self.limits[1] <= greatest

    def plus(self, constant: int) -> BitField | None:
        return None if self.zeros else replace(self, bias=self.bias + constant)

    def shifted_right(self, count: int) -> BitField | None:
        dropped = max(count - self.zeros, 0)
        if self.less or dropped >= self.width or self.bias % (1 << dropped):
            return None
        offset, width, zeros = self.offset + dropped, self.width - dropped, self.zeros - count
        flipped, bias = self.flipped >> dropped, self.bias >> dropped
        return BitField(self.word, offset, width, flipped, bias, max(zeros, 0))

    def wrapped(self, count: int, signed: bool = False) -> BitField | None:
        """Its lowest `count` bits, as an integer of that width."""
        least = -(signed << count - 1)
        if self.is_within(least, least + (1 << count) - 1):
            return self
        width = count - self.zeros
        # A bias of half the modulus flips the top bit. Any other would carry between the bits.
        if self.less or not 0 < width <= self.width or self.bias % (1 << width - 1):
            return None
        sign = signed << width - 1
        flipped = (self.flipped ^ self.bias ^ sign) % (1 << width)
        return replace(self, width=width, flipped=flipped, bias=-sign)

    def masked(self, mask: int) -> BitField | None:
        """Only for a mask that is one run of ones."""
        zeros = (mask & -mask).bit_length() - 1
        if mask <= 0 or (mask >> zeros) + 1 & mask >> zeros:
            return None
        high = self.shifted_right(zeros) if zeros else self
        run = high and high.wrapped(mask.bit_length() - zeros)
        return run and replace(run, zeros=run.zeros + zeros)


def remember(value: ir.Value, dtype: DType, field: BitField | None) -> ir.Value:
    """An integer is equal to its field once that has wrapped around. A float is exactly equal."""
    if field:
        value.bit_field = _reading(dtype), field
    return value


def _reading(dtype: DType) -> DType | None:
    """A bitcast may keep the same value, but then its bits mean another number."""
    return None if dtype.is_integer else dtype


def constant(value: ir.Value, number: int) -> BitField:
    return BitField(value, 0, 0, bias=number)


def field_of(value: ir.Value, dtype: DType) -> BitField | None:
    """If nothing more is known of an integer, its field is all of its bits."""
    reading, known = getattr(value, "bit_field", (None, None))
    known = known if reading is _reading(dtype) else None
    bits, signed = dtype.bitwidth, dtype.is_signed_integer
    if not dtype.is_integer or bits > 32:
        return known if dtype.is_float else None
    if known and (field := known.wrapped(bits, signed)):
        return field
    word, position = getattr(value, "unpacked_from", (value, 0))
    sign = signed << bits - 1
    return BitField(word, position * bits, bits, sign, -sign)


def is_less(dtype: DType, first: ir.Value, second: ir.Value) -> bool | None:
    """None unless the fields' limits settle it."""
    x, y = field_of(first, dtype), field_of(second, dtype)
    if x and y and (x.limits[1] < y.limits[0] or x.limits[0] >= y.limits[1]):
        return x.limits[1] < y.limits[0]
    return None


def after(function: str, dtype: DType, operands: Sequence[ir.Value]) -> BitField | None:
    """The field of the result of a row of the element-wise table, if it has one."""
    x, y = (field_of(value, dtype) for value in (operands[0], operands[-1]))
    if not x or not y or (dtype.is_float and function not in ("add", "sub")):
        return None
    if function in ("add", "and", "xor") and not x.width:
        x, y = y, x
    if y.width:
        return replace(x, less=y) if function == "sub" and x.width and not x.less else None
    number = y.limits[0]
    if not x.width and function in _ON_CONSTANTS:
        return constant(x.word, _ON_CONSTANTS[function](x.limits[0], number))
    return _with_constant(function, x, number, dtype.bitwidth)


def _with_constant(function: str, x: BitField, number: int, bits: int) -> BitField | None:
    is_power_of_two = number > 0 and not number & number - 1
    if function in ("add", "sub"):
        return x.plus(number if function == "add" else -number)
    if function == "and":
        return x.masked(number % (1 << bits))
    if function == "mod" and is_power_of_two:
        return x.masked(number - 1)
    if function == "floordiv" and is_power_of_two:
        return x.shifted_right(number.bit_length() - 1)
    if function == "rshift" and 0 <= number < bits:
        return x.shifted_right(number)
    if function == "lshift" and 0 <= number < bits and not x.less:
        return replace(x, zeros=x.zeros + number)
    if function == "xor" and 0 <= number <= x.mask and not (x.bias or x.zeros or x.less):
        return replace(x, flipped=x.flipped ^ number)
    return None
