"""Writes and reads windows. Every access is at a constant offset from a thread's base address."""

import functools
import math
from collections.abc import Iterable

from llvmlite import ir

from ..ir.program import Call
from ..language.dtypes import DType
from ..layout.linear import axis_bits, position_in
from ..layout.pitched import PitchedLayout
from ..layout.registers import Layout
from ..passes.analysis.liveness import owner_of
from ..passes.window_operations import ReadWindow, ToWindow
from ..passes.windows.arrange import displacement, sharing_key, wanted_positions, whole
from ..primitives import memory
from ..primitives.assembly import I32
from .builder import TileBuilder
from .elements import blank_words, pack, register_type, unpack
from .registry import Operand, TileOperand, Values, lowers


def weighted_sum(builder: TileBuilder, terms: Iterable[tuple[ir.Value, int]]) -> ir.Value:
    products = (builder.mul(value, I32(factor)) for value, factor in terms if factor)
    return functools.reduce(builder.add, products, I32(0))


def _own_offset(
    builder: TileBuilder, read: ReadWindow, layout: Layout, window: PitchedLayout
) -> ir.Value:
    """The bytes from thread 0's elements to this thread's."""
    terms = [
        (builder.mapped_thread([position_in(bits, bit) for bit in layout.threads]), pitch)
        for bits, (axis, step) in zip(axis_bits(read.shape), read.hops)
        if (pitch := step * window.pitches[axis])
    ]
    return weighted_sum(builder, terms)


@lowers(ToWindow)
def lower_to_window(builder: TileBuilder, call: Call[ToWindow], tile: TileOperand) -> Values:
    window, size = builder.plan.windows[call], builder.plan.window_accesses[call].size
    (values, spec, layout), everything = tile, whole(window.shape)
    own = _own_offset(builder, everything, layout, window)
    address = builder.next_buffer(call, window.size)
    base, owner = builder.add(address, own), builder.owns(layout)
    positions, indices = wanted_positions(everything, layout, window.shape), layout.indices()
    registers = {window.offset(position): register for register, position in positions.items()}
    for offset, first in registers.items():
        if offset % size == 0:
            # What a vector has past the end of its row falls in the gap there.
            run = range(offset, offset + size, window.itemsize)
            words = pack(builder, [values[registers.get(at, first)] for at in run], spec.dtype)
            writes = builder.all_of(owner, builder.is_element(layout, spec.shape, indices[first]))
            memory.store(builder, "shared", builder.add(base, I32(offset)), size, words, writes)
    return [address]


@lowers(ReadWindow)
def lower_read_window(
    builder: TileBuilder, call: Call[ReadWindow], source: Operand, *indices: TileOperand
) -> Values:
    """A vector that an earlier slice has read is not read again."""
    read, layout, dtype = call.operation, call.result.register_layout, call.result.dtype
    owner, key = owner_of(call.args[0]), sharing_key(call)
    window, size = builder.plan.windows[owner], builder.plan.window_accesses[call].size
    jumps = [
        (it.scalar, step * window.pitches[axis]) for it, (axis, step) in zip(indices, read.jumps)
    ]
    own = builder.add(_own_offset(builder, read, layout, window), weighted_sum(builder, jumps))
    base = builder.add(source.scalar, own)
    least, most = _reach(read, layout, window)
    values = [register_type(dtype)(0)] * layout.register_count
    for register, position in wanted_positions(read, layout, window.shape).items():
        number, byte = divmod(window.offset(position), size)
        if (key, number) not in builder.window_reads:
            offset, inside = number * size, None
            # A thread that holds padding here, or another operand of a `cat`, could stray outside.
            if offset + least < 0 or offset + most >= window.size:
                inside = builder.icmp_unsigned("<", builder.add(own, I32(offset)), I32(window.size))
            address = builder.add(base, I32(offset))
            builder.window_reads[key, number] = _load(builder, address, size, dtype, inside)
        values[register] = builder.window_reads[key, number][byte // dtype.itemsize]
    return values


def _reach(read: ReadWindow, layout: Layout, window: PitchedLayout) -> tuple[int, int]:
    """Bounds on the offset of any thread's base address, for any indices."""
    moves = [window.offset(displacement(read, bit)) for bit in layout.threads]
    for axis, step in read.jumps:
        length = math.prod(window.shape) if read.wraps else window.shape[axis]
        moves.append((length - 1) // abs(step or 1) * step * window.pitches[axis])
    return sum(min(move, 0) for move in moves), sum(max(move, 0) for move in moves)


def _load(
    builder: TileBuilder, address: ir.Value, size: int, dtype: DType, predicate: ir.Value | None
) -> Values:
    count = size // dtype.itemsize
    words = memory.load(builder, "shared", address, size, blank_words(dtype, count), predicate)
    return unpack(builder, words, dtype, count)
