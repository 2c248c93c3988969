"""Matrix products, on `wgmma`, on `mma.sync` or on plain multiply-adds."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir

from .._numba import cgutils
from ..frontend.numba_types import Site
from ..language.core.base import TileSpec
from ..layout.fragments import MAX_WGMMA_N, STEP_BYTES, Descriptor, matrix_bits, operand_maps
from ..layout.linear import apply, log2, position_in, span, union
from ..layout.padding import is_padding
from ..layout.registers import LANE_BITS, Layout
from ..layout.shared import SharedLayout
from ..passes.operations import Await, Product, Unit
from ..primitives import tensor_cores
from ..primitives.assembly import I32
from ..target import WARPGROUP
from .builder import TileBuilder
from .casts import cast, ptx_name
from .elements import pack, register_type, replaced
from .registry import Operand, Values, lowers
from .shared_access import SharedTile, part_of

_FMA_STEP_BITS = 2
_MOST_UNROLLED_FMAS = 512
_SHARED_ADDRESS_MASK = 0x3FFFF  # In a cluster, the bits above these say which block.


class Factor:
    """The left or the right operand, taken one step of the inner dimension at a time."""

    def __init__(self, builder: TileBuilder, site: Site, operands: tuple[Operand, ...], side: int):
        self.builder, self.tile, self.reading = builder, operands[side], site.plan.operands[side]
        self.dtype = self.tile.spec.dtype
        self.depth = matrix_bits(self.tile.spec.shape)[2 - side]
        self.from_product = operand_maps(operands[0].spec.shape, operands[1].spec.shape)[side]
        self.step_bits = log2(STEP_BYTES // self.dtype.itemsize)
        self.accumulator = site.layout
        self.depth_size = operands[0].spec.shape[-1]

    @property
    def is_transposed(self) -> bool:
        return isinstance(self.reading, Descriptor) and self.reading.transposed

    def steps(self) -> list[int]:
        return span(self.depth[self.step_bits :])[: -(-self.depth_size >> self.step_bits)]

    def step_layout(self) -> Layout:
        return self.reading.without(self.depth[self.step_bits :])

    def read(self, step: int, **where: Any) -> Values:
        if not isinstance(self.tile.layout, SharedLayout):
            return part_of(self.tile.values, self.tile.layout, self.step_layout(), step)
        shared = SharedTile(self.tile.scalar, self.tile.layout, self.tile.spec, step, **where)
        return shared.read(self.builder, self.step_layout())

    def zero_padded(self, step: int) -> Values:
        """Padding along the inner dimension would be summed into every element of the product."""
        values, left_over = self.read(step), self.depth_size - position_in(self.depth, step)
        if left_over >= 1 << self.step_bits:
            return values
        depths = self.step_layout()
        own = self.builder.thread_part([position_in(self.depth, bit) for bit in depths.threads])
        return [
            self.zero_unless_below(value, own, left_over - position_in(self.depth, index))
            for value, index in zip(values, depths.indices())
        ]

    def zero_unless_below(self, value: ir.Value, depth: ir.Value, limit: int) -> ir.Value:
        below = self.builder.icmp_signed("<", depth, I32(limit))
        return self.builder.select(below, value, value.type(0))

    def register_for(self, product_index: int, depth: int = 0) -> int:
        return self.step_layout().register_of(apply(self.from_product, product_index) | depth)

    def fragments(self, step: int, corners: list[int], words: int) -> list[Values]:
        """The words that each instruction takes, for the pieces of the product at `corners`."""
        values, count = self.zero_padded(step), 4 * words // self.dtype.itemsize
        firsts = [self.register_for(corner) for corner in corners]
        packed = {
            first: pack(self.builder, values[first : first + count], self.dtype)
            for first in dict.fromkeys(firsts)
        }
        return [packed[first] for first in firsts]

    def descriptors(self, corners: list[int]) -> Iterator[list[Values]]:
        """For each step, the descriptor that each instruction takes."""
        builder, shared, reading = self.builder, self.tile.layout, self.reading
        within_group = LANE_BITS + log2(WARPGROUP)
        groups = [
            shared.plain_offset(apply(self.from_product, bit))
            for bit in self.accumulator.threads[within_group:]
        ]
        address = builder.add(self.tile.scalar, builder.mapped(builder.warpgroup(), groups))
        start = builder.lshr(builder.and_(address, I32(_SHARED_ADDRESS_MASK)), I32(4))
        fields = (reading.swizzle, reading.leading_bytes, reading.stride_bytes)
        for step in self.steps():
            offsets = [shared.plain_offset(apply(self.from_product, c) | step) for c in corners]
            yield [[tensor_cores.matrix_descriptor(builder, start, o, *fields)] for o in offsets]


def _pieces(values: Values, size: int) -> list[Values]:
    return [values[first : first + size] for first in range(0, len(values), size)]


def _joined(pieces: list[Values]) -> Values:
    return [value for piece in pieces for value in piece]


def _computed(spec: TileSpec, layout: Layout) -> list[int]:
    """The accumulator's registers, but for whole instructions' worth of padding."""
    # Tensor cores compute 8 columns at a time, which is 4 registers, or 16 columns of integers.
    together, indices = 4 if spec.dtype.is_float else 8, layout.indices()
    return [r for r in range(len(indices)) if not is_padding(spec.shape, indices[r & -together])]


def _wgmma_pieces(spec: TileSpec, layout: Layout) -> list[list[int]]:
    """The accumulator's registers for each instruction: two rows, of as many columns as it can."""
    columns = matrix_bits(spec.shape)[2][: log2(MAX_WGMMA_N)]
    size = 2 << sum(bit in columns for bit in layout.registers)
    groups = itertools.groupby(_computed(spec, layout), lambda register: register // size)
    return [list(registers) for _, registers in groups]


def _wgmma(builder: TileBuilder, site: Site, left: Factor, right: Factor, total: Values) -> Values:
    accumulates, in_registers = site.operation.accumulates, isinstance(left.reading, Layout)
    registers = _wgmma_pieces(site.operation.spec, site.layout)
    corners = [site.layout.indices()[piece[0]] for piece in registers]
    if in_registers:
        lefts = [left.fragments(step, corners, 4) for step in left.steps()]
    else:
        lefts = list(left.descriptors(corners))
    rights = list(right.descriptors(corners))

    # Every register that the instructions read passes through the fence, so none is set after it.
    words = _joined([_joined(step) for step in lefts]) if in_registers else []
    if site.plan.copies_left:
        words = tensor_cores.opaque_copies(builder, words)
    read = _joined(registers) if accumulates else []
    fenced = tensor_cores.wgmma_fence(builder, words + [total[register] for register in read])
    if in_registers:
        lefts = _pieces(_pieces(fenced[: len(words)], 4), len(corners))
    total = replaced(total, read, fenced[len(words) :])

    pieces = [[total[register] for register in piece] for piece in registers]
    kinds = (ptx_name(left.dtype), ptx_name(right.dtype))
    transposed = (left.is_transposed, right.is_transposed)
    for step, operands in enumerate(zip(lefts, rights)):
        pieces = [
            tensor_cores.wgmma(builder, kinds, piece, a, b, transposed, accumulates or step > 0)
            for piece, a, (b,) in zip(pieces, *operands)
        ]
    tensor_cores.wgmma_commit(builder)
    return replaced(total, _joined(registers), _joined(pieces))


def _mma_sync(
    builder: TileBuilder, site: Site, left: Factor, right: Factor, total: Values
) -> Values:
    computed = _computed(site.operation.spec, site.layout)
    corners = [site.layout.indices()[register] for register in computed[::4]]
    pieces = _pieces([total[register] for register in computed], 4)
    kinds = (ptx_name(left.dtype), ptx_name(right.dtype))
    for left_step, right_step in zip(left.steps(), right.steps()):
        operands = left.fragments(left_step, corners, 4), right.fragments(right_step, corners, 2)
        pieces = [tensor_cores.mma_sync(builder, kinds, *row) for row in zip(pieces, *operands)]
    return replaced(total, computed, _joined(pieces))


def _fma(builder: TileBuilder, site: Site, left: Factor, right: Factor, total: Values) -> Values:
    """A real loop over the inner dimension, around as much of it as is worth unrolling."""
    dtype, indices = site.operation.spec.dtype, site.layout.indices()
    unrolled = min(len(left.depth), max(log2(_MOST_UNROLLED_FMAS // len(total)), _FMA_STEP_BITS))
    left.step_bits = right.step_bits = unrolled
    multiply, add = (builder.fmul, builder.fadd) if dtype.is_float else (builder.mul, builder.add)
    slots = [cgutils.alloca_once_value(builder, value) for value in total]
    with cgutils.for_range(builder, I32(len(left.steps()))) as loop:
        x, y = (
            cast(builder, _read_at(factor, loop.index), factor.dtype, dtype)
            for factor in (left, right)
        )
        depths = [
            span([factor.register_for(0, bit) for bit in factor.depth[:unrolled]])
            for factor in (left, right)
        ]
        for slot, index in zip(slots, indices):
            value = builder.load(slot)
            row, column = left.register_for(index), right.register_for(index)
            for i, j in zip(*depths):
                value = add(value, multiply(x[row | i], y[column | j]))
            builder.store(value, slot)
    return [builder.load(slot) for slot in slots]


def _read_at(factor: Factor, step: ir.Value) -> Values:
    columns = [factor.tile.layout.offset(bit) for bit in factor.depth[factor.step_bits :]]
    values = factor.read(0, shift=(factor.builder.mapped(step, columns), union(columns)))
    if factor.depth_size % (1 << factor.step_bits) == 0:
        return values
    first = factor.builder.shl(step, I32(factor.step_bits))
    return [
        factor.zero_unless_below(value, first, factor.depth_size - position_in(factor.depth, index))
        for value, index in zip(values, factor.step_layout().indices())
    ]


@lowers(Product)
def lower_product(builder: TileBuilder, site: Site, *operands: Operand) -> Values:
    left, right = (Factor(builder, site, operands, side) for side in (0, 1))
    unset = [register_type(site.operation.spec.dtype)(0)] * site.layout.register_count
    emit = {Unit.WGMMA: _wgmma, Unit.MMA_SYNC: _mma_sync, Unit.FMA: _fma}[site.operation.unit]
    return emit(builder, site, left, right, operands[2].values if operands[2:] else unset)


@lowers(Await)
def lower_await(builder: TileBuilder, site: Site, *operands: Operand) -> Values:
    total = operands[0].values if operands else []
    computed = _computed(operands[0].spec, operands[0].layout) if operands else []
    sums = tensor_cores.wgmma_wait(builder, site.operation.pending, [total[r] for r in computed])
    return replaced(total, computed, sums)
