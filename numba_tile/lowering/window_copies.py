"""Copies a tile from its array to its window, along the paths that `direct_copies.py` plans."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from llvmlite import ir

from ..ir.program import Call
from ..layout.copying import LEAST_ASYNC_BYTES, CopyPath, Strip
from ..layout.linear import Shape
from ..layout.registers import SCALAR
from ..layout.shared import round_up
from ..passes.analysis.coalescing import AccessPlan
from ..passes.window_operations import AwaitCopies, CopyToWindow
from ..primitives import copies, memory
from ..primitives.assembly import ALWAYS, I32, I64
from .addressing import ExtendedAddressing, TiledAddressing
from .builder import TileBuilder
from .edges import has_elements
from .elements import literal, pack
from .registry import ArrayOperand, Operand, Values, lowers
from .windows import weighted_sum

_LOADS_IN_FLIGHT = 24  # for each thread, in a copy through registers


class _Vector(NamedTuple):
    """What a thread copies in one step. Its position in the tile is `own` plus `corner`."""

    own: list[ir.Value]
    corner: Shape
    source: ir.Value
    target: ir.Value
    in_strip: ir.Value | None


class _Copier:
    def __init__(
        self, builder: TileBuilder, call: Call[CopyToWindow], array: ArrayOperand, *index: Operand
    ) -> None:
        self.builder, self.copy, self.window = builder, call.operation, builder.plan.windows[call]
        self.dtype, self.inner, self.load = array.spec.dtype, self.copy.axes[0], self.copy.load
        self.target = builder.next_buffer(call, self.window.size)
        plan = AccessPlan(SCALAR, (), True, self.copy.unit_strides)
        checked, shape = replace(self.load, check_bounds=True), self._reach(self.copy.widest_bytes)
        self.array = TiledAddressing(builder, checked, plan, shape, array, index)

    def _reach(self, size: int) -> Shape:
        """The tile's shape, with its rows rounded up to whole vectors of `size` bytes."""
        shape = list(self.window.shape)
        shape[self.inner] = round_up(shape[self.inner], size // self.dtype.itemsize)
        return tuple(shape)

    def take_first_of(self, paths: Sequence[CopyPath]) -> Values:
        path, *others = paths
        if not others:
            return self._follow(path, at_edge=True)
        return self.builder.either(
            self._suits(path.size),
            lambda: self._follow(path, at_edge=False),
            lambda: self.take_first_of(others),
        )

    def _suits(self, size: int) -> ir.Value | None:
        """Whether every vector of `size` bytes is inside the array, and aligned."""
        builder, array, reach = self.builder, self.array, self._reach(size)
        tests = [builder.icmp_signed(">=", end, I32(reach[a])) for a, end in array.ends.items()]
        tests += [builder.icmp_signed("<=", start, I32(0)) for start in array.beginnings.values()]
        if size > self.copy.aligned_bytes:
            outer = [array.byte_strides[axis] for axis in self.copy.axes[1:] if reach[axis] > 1]
            bits = builder.and_(functools.reduce(builder.or_, outer, array.first), I64(size - 1))
            tests.append(builder.icmp_unsigned("==", bits, I64(0)))
        return builder.all_of(*tests)

    def _follow(self, path: CopyPath, at_edge: bool) -> Values:
        vectors = [each for strip in path.strips for each in self._vectors(strip, path.size)]
        if at_edge and self.load.extension:
            extended = ExtendedAddressing(self.array)
            vectors = [it._replace(source=extended.address_at(it.own, it.corner)) for it in vectors]
        if path.size >= LEAST_ASYNC_BYTES:
            for vector in vectors:
                self._copy_async(vector, path.size, at_edge)
        else:
            for first in range(0, len(vectors), _LOADS_IN_FLIGHT):
                self._through_registers(vectors[first:][:_LOADS_IN_FLIGHT], path.size, at_edge)
        return []

    def _vectors(self, strip: Strip, size: int) -> Iterator[_Vector]:
        builder, own = self.builder, [I32(0)] * len(strip.box)
        rest, count = builder.thread, 1
        for axis in self.copy.axes:
            each = size // self.dtype.itemsize if axis == self.inner else 1
            side = strip.box[axis] // each
            own[axis] = builder.mul(builder.urem(rest, I32(side)), I32(each))
            rest, count = builder.udiv(rest, I32(side)), count * side
        in_box = builder.icmp_unsigned("==", rest, I32(0)) if count < builder.thread_count else None
        source = self.array.moved(self.array.first, own)
        target = builder.add(self.target, weighted_sum(builder, zip(own, self.window.pitches)))
        for corner in strip.corners():
            in_strip = (
                builder.icmp_signed("<", at, I32(stop - first))
                for at, first, side, stop in zip(own, corner, strip.box, strip.stops)
                if first + side > stop
            )
            yield _Vector(
                own,
                corner,
                self.array.moved(source, [I64(at) if at else None for at in corner]),
                builder.add(target, I32(self.window.offset(corner))),
                builder.all_of(in_box, *in_strip),
            )

    def _padding(self, size: int) -> Values:
        count = size // self.dtype.itemsize
        return pack(self.builder, [literal(self.load.padding)] * count, self.dtype)

    def _through_registers(self, vectors: list[_Vector], size: int, at_edge: bool) -> None:
        builder, loaded = self.builder, []
        for vector in vectors:
            reads = builder.all_of(vector.in_strip, self._in_array(vector) if at_edge else None)
            blank, poison = self._padding(size), self.load.poison
            words = memory.load(builder, "global", vector.source, size, blank, reads, poison=poison)
            loaded.append(words)
        for vector, words in zip(vectors, loaded):
            memory.store(builder, "shared", vector.target, size, words, vector.in_strip)

    def _copy_async(self, vector: _Vector, size: int, at_edge: bool) -> None:
        builder, acts, valid = self.builder, vector.in_strip, I32(size)
        in_array = self._in_array(vector) if at_edge else None
        if in_array and self.load.padding.bits:
            is_padding = builder.all_of(acts, builder.not_(in_array))
            memory.store(builder, "shared", vector.target, size, self._padding(size), is_padding)
            acts = builder.all_of(acts, in_array)
        elif at_edge:
            valid = builder.select(in_array or ALWAYS, self._bytes_in_row(vector, size), I32(0))
        # A row with a lead shares its first line with another block's, which will want the rest.
        copies.copy_async(
            builder,
            vector.target,
            vector.source,
            size,
            valid,
            self.load.poison,
            acts,
            whole_line=self.copy.lead_bytes > 0,
        )

    def _in_array(self, vector: _Vector) -> ir.Value | None:
        """Whether its first element is. A vector never lies across the array's start."""
        builder, array = self.builder, self.array
        if self.load.extension:
            return has_elements(builder, array.fields.extents)
        tests = (
            builder.icmp_signed(test, I32(vector.corner[axis]), builder.sub(end, vector.own[axis]))
            for test, limits in (("<", array.ends), (">=", array.beginnings))
            for axis, end in limits.items()
        )
        return builder.all_of(*tests) if self.load.check_bounds else None

    def _bytes_in_row(self, vector: _Vector, size: int) -> ir.Value:
        builder, inner = self.builder, self.inner
        if self.copy.whole_vectors:
            return I32(size)
        end = self.array.ends[inner] if self.load.check_bounds else I32(self.window.shape[inner])
        left = builder.sub(builder.sub(end, vector.own[inner]), I32(vector.corner[inner]))
        left = builder.mul(left, I32(self.dtype.itemsize))
        return builder.select(builder.icmp_signed("<", left, I32(size)), left, I32(size))


@lowers(CopyToWindow)
def lower_copy(builder: TileBuilder, call: Call[CopyToWindow], *operands: Operand) -> Values:
    copier = _Copier(builder, call, *operands)
    copier.take_first_of(builder.plan.window_copies[call])
    return [copier.target]


@lowers(AwaitCopies)
def lower_await(builder: TileBuilder, call: Call[AwaitCopies], window: Operand) -> Values:
    copies.wait_for_copies(builder)
    return window.values
