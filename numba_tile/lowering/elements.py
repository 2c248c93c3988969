"""How an element sits in a register, and how elements pack into the words that hardware moves."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ..language.core.numbers import Literal
from ..language.dtypes import DType, bool_, float64
from ..layout.linear import Columns, span
from ..layout.registers import Layout
from ..primitives.arithmetic import permute_bytes
from ..primitives.assembly import F32, F64, I1, I16, I32, I64, Builder
from ..primitives.threads import shuffle_xor
from .registry import Values


def _width(dtype: DType) -> int:
    """The bits that an element takes in memory. Even a 4-bit one takes a whole byte."""
    return 8 * dtype.itemsize


def register_type(dtype: DType) -> ir.Type:
    """Floats narrower than float32 are kept as their bits."""
    if dtype is bool_:
        return I1
    if dtype.is_float and _width(dtype) >= 32:
        return F64 if dtype is float64 else F32
    return ir.IntType(_width(dtype))


def literal(constant: Literal) -> ir.Value:
    kind = register_type(constant.dtype)
    if isinstance(kind, ir.IntType):
        return kind(constant.bits)
    return ir.IntType(_width(constant.dtype))(constant.bits).bitcast(kind)


def resize(builder: Builder, value: ir.Value, kind: ir.IntType, signed: bool = False) -> ir.Value:
    if value.type.width > kind.width:
        return builder.trunc(value, kind)
    return builder.sext(value, kind) if signed else builder.zext(value, kind)


def word_type(dtype: DType, count: int) -> ir.IntType:
    return I64 if dtype.itemsize == 8 else I32 if dtype.itemsize * count >= 4 else I16


def blank_words(dtype: DType, count: int) -> Values:
    kind = word_type(dtype, count)
    return [kind(0)] * max(_width(dtype) * count // kind.width, 1)


def pack(builder: Builder, values: Sequence[ir.Value], dtype: DType) -> Values:
    kind = word_type(dtype, len(values))
    per_word = min(kind.width // _width(dtype), len(values))
    return [
        _pack_word(builder, values[first : first + per_word], dtype, kind)
        for first in range(0, len(values), per_word)
    ]


def _pack_word(
    builder: Builder, values: Sequence[ir.Value], dtype: DType, kind: ir.Type
) -> ir.Value:
    if not isinstance(values[0].type, ir.IntType):
        return builder.bitcast(values[0], kind)
    origins = [value.unpacked_from for value in values if hasattr(value, "unpacked_from")]
    size = dtype.itemsize
    places = [(word, at * size + byte) for word, at in origins for byte in range(size)]
    if len(values) > 1 and 8 * len(places) == kind.width:
        return builder.trunc(gathered(builder, places), kind)
    word = builder.zext(values[0], kind)
    for position, value in enumerate(values[1:], 1):
        shifted = builder.shl(builder.zext(value, kind), kind(position * _width(dtype)))
        word = builder.or_(word, shifted)
    return word


def gathered(builder: Builder, places: Sequence[tuple[ir.Value, int]]) -> ir.Value:
    """A word that starts with two or four bytes, each given by a word and a position in it."""
    words = list({id(word): word for word, _ in places}.values())
    if len(words) > 2:
        low, high = gathered(builder, places[:2]), gathered(builder, places[2:])
        return permute_bytes(builder, low, high, (0, 1, 4, 5))
    chosen = [at + 4 * (word is not words[0]) for word, at in places]
    low, high = (builder.zext(word, I32) for word in (words[0], words[-1]))
    if chosen == [2, 3]:
        return builder.lshr(low, I32(16))
    is_in_place = chosen == list(range(len(chosen)))
    return low if is_in_place else permute_bytes(builder, low, high, [*chosen, 0, 0][:4])


def unpack(builder: Builder, words: Sequence[ir.Value], dtype: DType, count: int) -> Values:
    kind, values = register_type(dtype), []
    for word in words:
        if word.type.width == _width(dtype):
            values.append(builder.bitcast(word, kind))
            continue
        for position in range(count // len(words)):
            shifted = builder.lshr(word, word.type(position * _width(dtype))) if position else word
            value = builder.trunc(shifted, ir.IntType(_width(dtype)))
            if dtype is bool_:
                value = builder.icmp_unsigned("!=", value, value.type(0))
            else:
                value.unpacked_from = word, position
            values.append(value)
    return values


class Packing(NamedTuple):
    """A thread's elements as the words of whole vectors, each of which spans the bits `vector`."""

    dtype: DType
    layout: Layout
    vector: Columns

    def registers(self) -> list[list[int]]:
        firsts = span([bit for bit in self.layout.registers if bit not in self.vector])
        steps = span(self.vector)
        return [[self.layout.register_of(first | step) for step in steps] for first in firsts]

    def pack(self, builder: Builder, values: Values) -> Values:
        vectors = ([values[register] for register in each] for each in self.registers())
        return [word for vector in vectors for word in pack(builder, vector, self.dtype)]

    def unpack(self, builder: Builder, words: Values) -> Values:
        registers = [register for each in self.registers() for register in each]
        elements = unpack(builder, words, self.dtype, len(registers))
        return replaced(elements, registers, elements)


def through_words(
    builder: Builder, value: ir.Value, move: Callable[[ir.Value], ir.Value]
) -> ir.Value:
    """Passes an element of any type through an instruction that takes only an i32."""
    kind = value.type
    bits = (
        value
        if isinstance(kind, ir.IntType)
        else builder.bitcast(value, I32 if kind == F32 else I64)
    )
    moved = resize(builder, move(resize(builder, bits, I32)), bits.type)
    if bits.type == I64:
        high = move(builder.trunc(builder.lshr(bits, I64(32)), I32))
        moved = builder.or_(moved, builder.shl(builder.zext(high, I64), I64(32)))
    return builder.bitcast(moved, kind)


def from_other_lane(builder: Builder, value: ir.Value, lanes: int) -> ir.Value:
    """The `value` of the lane whose number differs from this one's in the bits `lanes`."""
    return through_words(builder, value, lambda word: shuffle_xor(builder, word, lanes))


def replaced(values: list[ir.Value], registers: list[int], new: list[ir.Value]) -> list[ir.Value]:
    """A thread's `values`, with `new` ones in some of the registers."""
    by_register = dict(zip(registers, new))
    return [by_register.get(register, old) for register, old in enumerate(values)]
