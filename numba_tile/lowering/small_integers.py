"""Makes floats of small integers by placing their bits, which is faster than converting them.

The floats from 1024 to 2047 in float16 are 0x6400 plus their fraction, which counts in ones. So an
integer q of up to ten bits becomes 1024 + q by setting the exponent's bits, and q by a subtraction,
which also takes off any bias. Bits further up in the fraction need no shift, only a smaller
exponent. Both steps work on the two halves of a word at once.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from llvmlite import ir

from ..language.dtypes import DType, bfloat16, float16, float32
from ..primitives.arithmetic import fma_pairs, mask_and_flip
from ..primitives.assembly import F32, I32, Builder
from .bit_fields import BitField, remember
from .elements import gathered
from .pairs import PAIRED, constant_pair, halves, in_pairs, on_words
from .registry import Values

_FRACTION_BITS = {float16: 10, bfloat16: 7, float32: 23}
_EXPONENT_BIAS = {float16: 15, bfloat16: 127, float32: 127}


def floats_from(builder: Builder, fields: Iterable[BitField | None], dtype: DType) -> Values | None:
    """None unless every one of the fields suits `dtype`."""
    suitable = []
    for field in fields:
        if not field or not suits(field, dtype):
            return None
        suitable.append(field)
    if dtype is float32:
        values = [_single(builder, field) for field in suitable]
    else:
        words = [_pair(builder, pair, dtype) for pair in in_pairs(suitable)]
        values = halves(builder, words, dtype, len(suitable))
    return [remember(value, dtype, field) for value, field in zip(values, suitable)]


def suits(field: BitField | None, dtype: DType) -> bool:
    """Whether `dtype` holds the field's values exactly, and all the numbers on the way to them."""
    if field is None or dtype not in _FRACTION_BITS or field.zeros or not field.width:
        return False
    top = 2 << _FRACTION_BITS[dtype]
    parts = [field.less, replace(field, less=None)] if field.less else []
    fits = field.width <= max(_FRACTION_BITS[dtype], 8) and field.bias >= -top // 2
    return fits and field.is_within(-top, top) and all(suits(part, dtype) for part in parts)


def _exponent_bits(dtype: DType, offset: int) -> int:
    """Those of the floats in which the fraction's bit at `offset` is worth 1."""
    return _EXPONENT_BIAS[dtype] + _FRACTION_BITS[dtype] - offset << _FRACTION_BITS[dtype]


def _correction(dtype: DType, field: BitField) -> int:
    return field.bias - (1 << _FRACTION_BITS[dtype] - field.offset)


def _shifted(builder: Builder, field: BitField, count: int) -> BitField:
    word = builder.zext(field.word, I32)
    word = builder.lshr(word, I32(count)) if count else word
    return replace(field, word=word, offset=field.offset - count)


def _single(builder: Builder, field: BitField) -> ir.Value:
    if field.less:
        whole = _single(builder, replace(field, less=None))
        return builder.fsub(whole, _single(builder, field.less))
    # The fields of a word's upper half share one shift.
    counts = (0, min(16, field.offset), field.offset)
    count = next(n for n in counts if field.offset - n + field.width <= _FRACTION_BITS[float32])
    field = _shifted(builder, field, count)
    flipped = field.flipped << field.offset | _exponent_bits(float32, field.offset)
    bits = mask_and_flip(builder, field.word, field.mask << field.offset, flipped)
    return builder.fadd(builder.bitcast(bits, F32), F32(_correction(float32, field)))


def _pair(builder: Builder, fields: Sequence[BitField], dtype: DType) -> ir.Value:
    if any(field.less for field in fields):
        whole = _pair(builder, [replace(field, less=None) for field in fields], dtype)
        less = [field.less or BitField(field.word, 0, 0) for field in fields]
        return on_words(builder, "sub", dtype, whole, _pair(builder, less, dtype))
    word, (low, high) = _side_by_side(builder, fields, _FRACTION_BITS[dtype])
    mask = low.mask << low.offset | high.mask << high.offset + 16
    flipped = low.flipped << low.offset | high.flipped << high.offset + 16
    if max(low.width, high.width) > _FRACTION_BITS[dtype]:
        return _bytes_as_bfloat16(builder, mask_and_flip(builder, word, mask, flipped), low, high)
    flipped |= _exponent_bits(dtype, low.offset) | _exponent_bits(dtype, high.offset) << 16
    corrections = constant_pair(dtype, _correction(dtype, low), _correction(dtype, high))
    return on_words(builder, "add", dtype, corrections, mask_and_flip(builder, word, mask, flipped))


def _bytes_as_bfloat16(builder: Builder, bits: ir.Value, low: BitField, high: BitField) -> ir.Value:
    """A byte is one bit too long for the fraction, but the least floats count evenly up to 255.

    They count in units of 2 ** -133, and no one bfloat16 is large enough to undo that.
    """
    small = on_words(builder, "mul", bfloat16, bits, constant_pair(bfloat16, 2.0**127))
    scales = constant_pair(bfloat16, 64 >> low.offset, 64 >> high.offset)
    biases = constant_pair(bfloat16, low.bias, high.bias)
    return fma_pairs(builder, PAIRED[bfloat16], small, scales, biases)


def _side_by_side(
    builder: Builder, fields: Sequence[BitField], room: int
) -> tuple[ir.Value, list[BitField]]:
    """A word with a field in the lowest `room` bits of each half, and their offsets in those."""
    low, high = fields
    apart = high.offset - low.offset
    if low.word is high.word and low.offset == 0 < apart <= 8 - high.width and low.width <= room:
        # Two fields of one byte. A multiplication copies it, on a pipe that has less to do.
        byte = builder.and_(builder.zext(low.word, I32), I32(0xFF))
        return builder.mul(byte, I32(1 + (1 << 16 - apart))), [low, replace(high, offset=0)]
    counts = [each.offset % 8 * (each.offset % 8 + each.width > room) for each in fields]
    low, high = (_shifted(builder, field, count) for field, count in zip(fields, counts))
    if fields[0].word is fields[1].word and counts[0] == counts[1]:
        high = replace(high, word=low.word)
    places = [(each.word, min(each.offset // 8 + i, 3)) for each in (low, high) for i in (0, 1)]
    placed = [replace(each, offset=each.offset % 8) for each in (low, high)]
    return gathered(builder, places), placed
