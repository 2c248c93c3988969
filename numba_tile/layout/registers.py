"""Tiles that are spread over the registers of a block's threads."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .linear import Columns, Shape, apply, position_in, span
from .padding import coarsest_bits

LANE_BITS = 5
VECTOR_BYTES = 16  # the most that a thread can move with one instruction


@dataclass(frozen=True)
class Layout:
    """A map from the bits of (register, lane, warp) to the bits of an element's index.

    With `registers=(1, 64)`, `lanes=(2, 4, 8, 16, 32)` and `warps=(0,)`, register 2 of lane 3
    holds element 64 ^ 2 ^ 4 = 70. The zero column means that both warps hold the same elements.

    Every column is one bit or zero, and no bit comes twice. A register's column is never zero,
    so a thread holds no element twice.
    """

    registers: Columns
    lanes: Columns
    warps: Columns

    def __str__(self) -> str:
        parts = (("registers", self.registers), ("lanes", self.lanes), ("warps", self.warps))
        return " ".join(f"{name}({','.join(map(str, columns))})" for name, columns in parts)

    @property
    def threads(self) -> Columns:
        """The columns for the bits of a thread's number."""
        return self.lanes + self.warps

    @property
    def bits(self) -> Columns:
        return tuple(bit for bit in self.registers + self.threads if bit)

    @property
    def register_count(self) -> int:
        return 1 << len(self.registers)

    @property
    def has_copies(self) -> bool:
        return not all(self.threads)

    @property
    def owner_bits(self) -> int:
        """The bits of a thread's number that change which elements it holds.

        Of the threads that hold copies, the *owner* is the one whose other bits are all zero. Only
        it stores the elements.
        """
        return sum(1 << bit for bit, column in enumerate(self.threads) if column)

    def indices(self) -> list[int]:
        """The element in each register of thread 0. Other threads add their own bits."""
        return span(self.registers)

    def register_of(self, index: int) -> int:
        return position_in(self.registers, index)

    def mapped(self, columns: Sequence[int]) -> Layout:
        """The layout in which each thread holds the images of the elements that it holds here."""
        registers, lanes, warps = (
            tuple(apply(columns, bit) for bit in part)
            for part in (self.registers, self.lanes, self.warps)
        )
        return Layout(tuple(filter(None, registers)), lanes, warps)

    def without(self, bits: Collection[int]) -> Layout:
        """The layout without these bits of the index, as after a reduction or a slice over them."""
        width = max(self.bits, default=0).bit_length()
        return self.mapped([0 if 1 << bit in bits else 1 << bit for bit in range(width)])

    def with_registers(self, bits: Sequence[int]) -> Layout:
        """The layout in which each thread holds every value of `bits`."""
        rest = self.without(bits)
        return Layout((*rest.registers, *bits), rest.lanes, rest.warps)

    def extended(self, bits: Sequence[int]) -> Layout:
        """Adds new bits. Threads that held copies take them first, and registers take the rest."""
        new = iter(bits)
        lanes = tuple(bit or next(new, 0) for bit in self.lanes)
        warps = tuple(bit or next(new, 0) for bit in self.warps)
        return Layout((*self.registers, *new), lanes, warps)


# A tile of one element, which every thread holds however many warps there are.
SCALAR = Layout((), (0,) * LANE_BITS, ())


def _padded(columns: Sequence[int], count: int) -> Columns:
    return (*columns, *(0,) * (count - len(columns)))


def blocked(bits: Sequence[int], vector_bits: int, warp_bits: int, shape: Shape = ()) -> Layout:
    """The layout for coalesced access, given the index's `bits` in order of increasing stride.

    Each thread takes a vector, and neighbouring lanes take neighbouring vectors. The warps take the
    bits with the largest strides, so that a row stays within one warp if it can. But registers get
    the bits that let whole registers of `shape`'s padding be skipped.
    """
    vector_bits = min(vector_bits, max(len(bits) - LANE_BITS - warp_bits, 0))
    vector, lanes = bits[:vector_bits], bits[vector_bits : vector_bits + LANE_BITS]
    rest = sorted(bits[vector_bits + LANE_BITS :], key=lambda bit: bit not in coarsest_bits(shape))
    split = max(len(rest) - warp_bits, 0)
    registers = (*vector, *sorted(rest[:split], key=bits.index))
    return Layout(registers, _padded(lanes, LANE_BITS), _padded(rest[split:], warp_bits))


def preferring_registers(layout: Layout, wanted: Columns, vector_bits: int, kept: int) -> Layout:
    """A `blocked` layout in which as many as can of the `wanted` bits select registers.

    The vector stays, and so do the lanes among the `kept` bits with the smallest strides.
    """
    vector, spare = layout.registers[:vector_bits], layout.registers[vector_bits:]
    if not spare or layout.has_copies:
        return layout
    fixed = (*vector, *layout.lanes[: max(kept - vector_bits, 0)])
    chosen = [bit for bit in wanted if bit not in fixed][: len(spare)]
    rest = [bit for bit in (*layout.lanes, *spare, *layout.warps) if bit not in chosen]
    split = len(rest) - len(layout.warps)
    registers = (*vector, *sorted([*chosen, *rest[LANE_BITS:split]]))
    return Layout(registers, tuple(rest[:LANE_BITS]), tuple(rest[split:]))


def leading_run(wanted: Sequence[int], available: Collection[int]) -> Columns:
    """The first bits of `wanted`, up to one that is not `available`."""
    count = next((i for i, bit in enumerate(wanted) if bit not in available), len(wanted))
    return tuple(wanted[:count])
