"""The three ways in which an operation says which layouts it would like."""

import enum
from collections.abc import Callable
from typing import NamedTuple

from ...ir.program import Value
from ...language.core.base import Operation
from ...language.slicing import Slice
from ...layout.linear import Columns, index_bits, index_of, log2, union
from ...layout.registers import VECTOR_BYTES, Layout, blocked, preferring_registers
from ...layout.shared import SharedLayout
from ..analysis.facts import view_map


class Link(NamedTuple):
    """Once `source` has a layout, `tile` takes the one derived from it, unless it has its own."""

    source: Value
    tile: Value
    derive: Callable[[Layout], Layout | None] = lambda layout: layout


class Reason(enum.IntEnum):
    """Why a tile wants a layout. Among tiles of one size, earlier reasons choose first."""

    FLIP = enum.auto()
    GLOBAL_READ = enum.auto()
    GLOBAL_WRITE = enum.auto()
    MMA_OPERAND = enum.auto()
    SHARED_READ = enum.auto()
    SHARED_WRITE = enum.auto()
    COMPUTED = enum.auto()
    RECOMPUTABLE = enum.auto()


class Anchor(NamedTuple):
    """A layout that `tile` takes if no link has given it one by the time its turn comes."""

    tile: Value
    layout: Layout
    reason: Reason
    vector_bits: int = 0
    whole: Value | None = None  # a tile that it was cut from, whose size then counts as its own

    def priority(self) -> tuple[int, ...]:
        return -(self.whole or self.tile).padded_size, self.reason, -self.vector_bits


class Wish(NamedTuple):
    """Bits of `tile` that had better select registers. It amends an anchor that reaches `tile`."""

    tile: Value
    bits: Columns  # the most valuable first
    run_bytes: int  # Neighbouring lanes must still hold this many neighbouring bytes.
    needs_all: bool  # whether it is useless to get only some of the bits

    def granted(self, vector_bits: int) -> Layout:
        """The tile's layout, which has that many bits in a vector, as near the wish as can be."""
        layout = self.tile.register_layout
        run_bits = log2(self.run_bytes // self.tile.dtype.itemsize)
        amended = preferring_registers(layout, self.bits, vector_bits, run_bits)
        gained = set(self.bits) & set(amended.registers) - set(layout.registers)
        is_enough = not self.needs_all or set(self.bits) <= set(amended.registers)
        return amended if gained and is_enough else layout


def layout_for_shared_memory(tile: Value, warps: int) -> Layout:
    """A layout for a tile that has none of its own, on its way to or from shared memory."""
    bits = index_bits(tile.shape)
    in_order = sorted(bits, key=tile.shared_layout.plain_offset) if tile.in_shared_memory else bits
    return blocked(in_order, log2(VECTOR_BYTES // tile.dtype.itemsize), log2(warps))


def view_in_shared_memory(view: Operation, tile: Value) -> SharedLayout | None:
    """None for a slice with a step, or one that starts inside the swizzle's pattern."""
    if isinstance(view, Slice) and set(view.steps) != {1}:
        return None
    layout = tile.shared_layout.viewed(view_map(view, tile.shape))
    start = index_of(view.starts, tile.shape) if isinstance(view, Slice) else 0
    return None if tile.shared_layout.offset(start) & union(layout.offsets) else layout
