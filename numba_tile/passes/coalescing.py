"""Which elements of an access are neighbours in global memory, and which layouts suit it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ..frontend.program import Call
from ..language.core.memory import Access, Atomic, IndexedAccess, Load, TiledAccess
from ..language.modes import MemoryOrder
from ..layout.linear import Columns, Shape, axis_bits, index_bits, log2
from ..layout.padding import deciding_bits
from ..layout.registers import SCALAR, VECTOR_BYTES, Layout, blocked, leading_run
from .facts import Facts
from .integer_facts import power_of_two_in
from .obstacles import NoVector
from .operations import FillByCopy
from .traits import ArrayTraits

SECTOR_BYTES = 32  # Memory moves this much, however little of it is asked for.

# The most bytes that each thing in the way would let one instruction move.
Limits = dict[NoVector, int]


@dataclass(frozen=True)
class AccessPlan:
    layout: Layout
    vector: Columns  # the bits of the index that one instruction moves
    whole_vectors: bool  # whether a vector is always all in bounds or all out
    unit_strides: tuple[bool, ...]


@dataclass(frozen=True)
class Footprint:
    """The bits of the tile's index, from near to far in memory. The counts are of leading ones."""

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


class _Reach(NamedTuple):
    """What the kind of access decides of a `Footprint`."""

    bits: Columns
    contiguous: int
    limits: Limits
    masked_alike: int


def access_of(call: Call) -> Access | None:
    operation = call.operation
    if isinstance(operation, FillByCopy):
        return operation.access
    return operation if isinstance(operation, Access) else None


def shape_of(call: Call) -> Shape:
    access = access_of(call)
    return access.shape if isinstance(access, Load) else call.args[-1].shape


def axes_by_nearness(traits: ArrayTraits, shape: Shape) -> list[int]:
    """The axis of unit stride, and then the rest in C's order or, if that was 0, in Fortran's."""
    axes = list(reversed(range(len(shape))))
    unit = max(axes, key=lambda axis: (traits.axes[axis].unit_stride, shape[axis] > 1), default=0)
    if unit == 0 or not axes:
        return axes[::-1]
    return [unit, *(axis for axis in axes if axis != unit)]


def footprint(call: Call, facts: Facts) -> Footprint:
    access, traits = access_of(call), facts[call.args[0]].traits
    itemsize = call.args[0].spec.dtype.itemsize
    if isinstance(access, TiledAccess):
        bits, contiguous, limits, alike = _tiled(access, shape_of(call), traits, itemsize)
    else:
        assert isinstance(access, IndexedAccess)
        bits, contiguous, limits, alike = _indexed(access, call, facts, itemsize)
    if isinstance(access, Atomic) or access.order is not MemoryOrder.WEAK:
        limits = {NoVector.ORDERED: itemsize}
    limit = min(limits, key=limits.__getitem__)
    width = min(max(limits[limit], itemsize), VECTOR_BYTES)
    alike = min(alike, len(leading_run(bits, set(bits) - deciding_bits(shape_of(call)))))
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


def _tiled(access: TiledAccess, shape: Shape, traits: ArrayTraits, itemsize: int) -> _Reach:
    axes, by_axis = axes_by_nearness(traits, shape), axis_bits(shape)
    bits = tuple(bit for axis in axes for bit in by_axis[axis])
    if not axes or not traits.axes[axes[0]].unit_stride:
        return _Reach(bits, 0, {NoVector.STRIDED: itemsize}, 0)
    inner = axes[0]
    limits = {
        NoVector.SHORT_ROWS: itemsize << len(by_axis[inner]),
        NoVector.MISALIGNED_TILES: itemsize * power_of_two_in(access.steps[inner]),
        **_alignments(traits, inner, itemsize),
    }
    alike = log2(traits.axes[inner].extent_divisor) if access.check_bounds else len(bits)
    return _Reach(bits, len(by_axis[inner]), limits, alike)


def _indexed(access: IndexedAccess, call: Call, facts: Facts, itemsize: int) -> _Reach:
    array, indices, _, mask = access.split([facts[arg] for arg in call.args])
    every = index_bits(shape_of(call))
    has_rows = any(axis.unit_stride for axis in array.traits.axes)
    limits = {NoVector.SCATTERED if has_rows else NoVector.STRIDED: itemsize}
    best = _Reach(every, 0, limits, 0)
    for axis, index in enumerate(indices):
        others = [other for position, other in enumerate(indices) if position != axis]
        # The bits that move along this axis alone, by how far. Steps of 1, 2, 4... are a run.
        free = {index.step(bit): bit for bit in every if all(o.step(bit) == 0 for o in others)}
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
            best = _Reach((*run, *rest), len(run), limits, len(alike))
    return best
