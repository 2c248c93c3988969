"""Which elements of an access are neighbours in global memory, and which layouts suit it.

An access is coalesced when each thread moves an aligned vector of up to 16 bytes, and the lanes of
a warp move vectors that lie side by side. In a float16[8, 64] tile of a row-major array, the index
bits 1, 2 and 4 make such a vector, so the best layout gives them to registers, and gives the bits
8, 16 and 32 to the lanes.
"""

from dataclasses import dataclass
from typing import NamedTuple

from ...ir.program import Call
from ...language.core.base import Operation
from ...language.core.memory import Access, Atomic, IndexedAccess, Load, TiledAccess
from ...language.dtypes import DType
from ...language.modes import MemoryOrder
from ...layout.linear import Columns, Shape, axis_bits, index_bits, log2
from ...layout.padding import deciding_bits
from ...layout.registers import SCALAR, VECTOR_BYTES, Layout, blocked, leading_run
from ..obstacles import NoVector
from ..operations import AddTile, FillByCpAsync
from .facts import Facts
from .integer_facts import power_of_two_in
from .traits import ArrayTraits

SECTOR_BYTES = 32  # Memory moves this much, however little of it is asked for.

# For each obstacle to wider vectors, the most bytes that it lets one instruction move.
Limits = dict[NoVector, int]


@dataclass(frozen=True)
class AccessPlan:
    layout: Layout
    vector: Columns  # the bits of the index that one instruction moves
    whole_vectors: bool  # whether a vector is always all in bounds or all out
    unit_strides: tuple[bool, ...]
    reads: bool = True  # whether an atomic must fetch the old elements
    read_only: bool = False  # whether nothing writes the array while the kernel runs


@dataclass(frozen=True)
class Footprint:
    """Where an access's tile lies in memory.

    `bits` are those of the tile's index, from the one that moves the least far in memory to the
    one that moves the farthest. Each of the three counts is of bits at the start of that list.
    """

    shape: Shape
    bits: Columns
    itemsize: int
    contiguous: int  # how many step through neighbouring elements
    aligned: int  # how many make a vector that one instruction can move
    masked_alike: int  # how many never lead from inside the array to outside it
    unit_strides: tuple[bool, ...]
    limit: NoVector | None  # what keeps `aligned` short of a full vector

    def best_layout(self, warps: int) -> Layout:
        return blocked(self.bits, self.aligned, log2(warps), self.shape) if self.bits else SCALAR

    def widest_layout(self, warps: int) -> Layout:
        """Keeps whole vectors, even if that leaves some threads with nothing of their own."""
        vector, rest = self.bits[: self.aligned], blocked(self.bits[self.aligned :], 0, log2(warps))
        return Layout((*vector, *rest.registers), rest.lanes, rest.warps)

    def layout_near(self, layout: Layout, warps: int) -> Layout:
        """`layout` itself, unless it wastes so much of each sector that converting is cheaper."""
        run = self.bits[: self.contiguous]
        own = leading_run(run, layout.registers)
        together = len(own) + len(leading_run(run[len(own) :], layout.lanes))
        fills_sectors = together >= min(len(run), log2(SECTOR_BYTES // self.itemsize))
        scattered = self.itemsize << len(own) > 2 * SECTOR_BYTES
        if layout.register_count <= 2 or (fills_sectors and not scattered):
            return layout
        return self.best_layout(warps)

    def plan(self, layout: Layout) -> AccessPlan:
        vector = leading_run(self.bits[: self.aligned], layout.registers)
        return AccessPlan(layout, vector, len(vector) <= self.masked_alike, self.unit_strides)

    def obstacle(self, plan: AccessPlan) -> NoVector | None:
        if len(plan.vector) == self.aligned:
            return self.limit
        has_more = len(plan.layout.registers) > len(plan.vector)
        return NoVector.LAYOUT if has_more else NoVector.SMALL_TILE


class _Contiguity(NamedTuple):
    """The part of a `Footprint` that depends on whether the access is tiled or indexed."""

    bits: Columns
    contiguous: int
    limits: Limits
    masked_alike: int


def access_of(call: Call[Operation]) -> Access | None:
    operation = call.operation
    if isinstance(operation, FillByCpAsync):
        return operation.access
    return operation if isinstance(operation, Access) else None


def shape_of(call: Call[Operation]) -> Shape:
    access = access_of(call)
    return access.shape if isinstance(access, Load) else call.args[-1].shape


def axes_by_nearness(traits: ArrayTraits, shape: Shape) -> list[int]:
    """The axis of unit stride, and then the rest in C's order or, if that was 0, in Fortran's."""
    axes = list(reversed(range(len(shape))))
    unit = max(axes, key=lambda axis: (traits.axes[axis].unit_stride, shape[axis] > 1), default=0)
    if unit == 0 or not axes:
        return axes[::-1]
    return [unit, *(axis for axis in axes if axis != unit)]


def _atomic_limits(atomic: Atomic | AddTile, dtype: DType, vector_atomics: bool) -> Limits:
    """Only sums of floats of up to 32 bits have vectors. Any GPU can add a pair of 16-bit ones."""
    if atomic.function != "add" or not dtype.is_float or dtype.itemsize > 4:
        return {NoVector.SCALAR_ATOMIC: dtype.itemsize}
    return {} if vector_atomics else {NoVector.NARROW_ATOMIC: 4}


def footprint(call: Call[Operation], facts: Facts, vector_atomics: bool = False) -> Footprint:
    access, traits = access_of(call), facts.array(call.args[0]).traits
    itemsize = call.args[0].dtype.itemsize
    if isinstance(access, TiledAccess):
        bits, contiguous, limits, alike = _tiled(access, shape_of(call), traits, itemsize)
    else:
        assert isinstance(access, IndexedAccess)
        bits, contiguous, limits, alike = _indexed(access, call, facts, itemsize)
    if isinstance(access, Atomic | AddTile):
        limits = _atomic_limits(access, call.args[0].dtype, vector_atomics) | limits
    elif access.order is not MemoryOrder.WEAK:
        limits = {NoVector.ORDERED: itemsize}
    limit = min(limits, key=limits.__getitem__)
    width = min(max(limits[limit], itemsize), VECTOR_BYTES)
    alike = min(alike, len(leading_run(bits, set(bits) - deciding_bits(shape_of(call)))))
    if isinstance(access, Load) and access.extension:
        alike = -1  # No mask will do at an edge, not even for a single element.
    return Footprint(
        shape_of(call),
        bits,
        itemsize,
        contiguous,
        log2(width // itemsize),
        alike,
        tuple(axis.unit_stride for axis in traits.axes),
        limit if width < VECTOR_BYTES else None,
    )


def _alignments(traits: ArrayTraits, axis: int, itemsize: int) -> Limits:
    return {
        NoVector.MISALIGNED_START: traits.alignment,
        NoVector.MISALIGNED_ROWS: traits.row_alignment(axis, itemsize),
    }


def _tiled(access: TiledAccess, shape: Shape, traits: ArrayTraits, itemsize: int) -> _Contiguity:
    axes, by_axis = axes_by_nearness(traits, shape), axis_bits(shape)
    bits = tuple(bit for axis in axes for bit in by_axis[axis])
    if not axes or not traits.axes[axes[0]].unit_stride:
        return _Contiguity(bits, 0, {NoVector.STRIDED: itemsize}, 0)
    inner = axes[0]
    limits = {
        NoVector.SHORT_ROWS: itemsize << len(by_axis[inner]),
        NoVector.MISALIGNED_TILES: itemsize * power_of_two_in(access.steps[inner]),
        **_alignments(traits, inner, itemsize),
    }
    alike = log2(traits.axes[inner].extent_divisor) if access.check_bounds else len(bits)
    return _Contiguity(bits, len(by_axis[inner]), limits, alike)


def _indexed(
    access: IndexedAccess, call: Call[Operation], facts: Facts, itemsize: int
) -> _Contiguity:
    operands = access.split(call.args)
    array, indices = facts.array(operands.array), list(map(facts.pattern, operands.indices))
    mask = facts.pattern(operands.mask) if operands.mask else None
    every = index_bits(shape_of(call))
    has_rows = any(axis.unit_stride for axis in array.traits.axes)
    limits = {NoVector.SCATTERED if has_rows else NoVector.STRIDED: itemsize}
    best = _Contiguity(every, 0, limits, 0)
    for axis, index in enumerate(indices):
        others = [other for position, other in enumerate(indices) if position != axis]
        # The bits that move along this axis alone, by how far. Steps of 1, 2, 4... are a run.
        free = {index.step(bit) or 0: bit for bit in every if all(o.step(bit) == 0 for o in others)}
        run = tuple(free[step] for step in leading_run([1 << i for i in range(len(every))], free))
        if array.traits.axes[axis].unit_stride and len(run) > best.contiguous:
            first = index.keeping([log2(bit) for bit in run]).divisor
            limits = {
                NoVector.SCATTERED: itemsize << len(run),
                **_alignments(array.traits, axis, itemsize),
                NoVector.MISALIGNED_INDICES: itemsize * first,
            }
            alike = leading_run(run, [bit for bit in run if mask is None or mask.step(bit) == 0])
            rest = [bit for bit in every if bit not in run]
            best = _Contiguity((*run, *rest), len(run), limits, len(alike))
    return best
