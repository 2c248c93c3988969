"""Keeps a thread's part of a tile in shared memory, and recalls it, in the vectors that it came in.

The same vector of all threads lies side by side, so there are no bank conflicts.
"""

from collections.abc import Iterator

from llvmlite import ir

from ..ir.program import Call
from ..layout.registers import Layout
from ..passes.operations import Keep, Recall, Shelf
from ..primitives import memory
from ..primitives.assembly import I32
from .builder import TileBuilder
from .elements import Packing, blank_words, pack
from .registry import TileOperand, Values, lowers


def _vectors(
    builder: TileBuilder, shelf: Shelf, slot: ir.Value, layout: Layout
) -> Iterator[tuple[ir.Value, int, list[int]]]:
    """The address, the bytes and the registers of each of this thread's vectors."""
    size = shelf.spec.dtype.itemsize << len(shelf.vector)
    first = builder.add(builder.shared(shelf.offset), builder.mul(slot, I32(shelf.slot_bytes)))
    own = builder.add(first, builder.mul(builder.thread, I32(size)))
    for number, registers in enumerate(Packing(shelf.spec.dtype, layout, shelf.vector).registers()):
        yield builder.add(own, I32(number * size * builder.thread_count)), size, registers


@lowers(Keep)
def lower_keep(
    builder: TileBuilder, call: Call[Keep], slot: TileOperand, tile: TileOperand
) -> None:
    shelf = call.operation.shelf
    for address, size, registers in _vectors(builder, shelf, slot.scalar, tile.layout):
        words = pack(builder, [tile.values[register] for register in registers], tile.spec.dtype)
        memory.store(builder, "shared", address, size, words)


@lowers(Recall)
def lower_recall(builder: TileBuilder, call: Call[Recall], slot: TileOperand) -> Values:
    shelf, layout, words = call.operation.shelf, call.result.register_layout, []
    for address, size, registers in _vectors(builder, shelf, slot.scalar, layout):
        blank = blank_words(shelf.spec.dtype, len(registers))
        words += memory.load(builder, "shared", address, size, blank)
    return Packing(shelf.spec.dtype, layout, shelf.vector).unpack(builder, words)
