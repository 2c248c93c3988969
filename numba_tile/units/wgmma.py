"""Hopper's tensor cores. Four warps multiply 64 x K by K x N, for N up to 256, asynchronously.

The right operand is always in shared memory, and the left one may be. The instruction finds such an
operand by a *descriptor*: its address, its swizzle, and the distances between its groups of rows.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from ..language.core.base import Shape, TileSpec, padded
from ..layout import fragments
from ..layout.fragments import STEP_BYTES, matrix_bits, outer_and_depth
from ..layout.linear import Columns, apply, log2
from ..layout.registers import LANE_BITS, Layout
from ..layout.shared import SharedLayout
from ..lowering.builder import TileBuilder
from ..lowering.elements import replaced
from ..lowering.products import Factor, Product, chunks, computed_registers, joined
from ..lowering.registry import Operand, Values
from ..passes.matrix_unit import Surroundings
from ..passes.obstacles import NoWgmma, Obstacle, first_of
from ..primitives import tensor_cores
from ..primitives.assembly import I32
from ..target import WARPGROUP, Target
from .mma_sync import MmaSync

_MOST_COLUMNS = 256
_LEAST_SPLIT_BITS = 5  # Warpgroups that share out the columns take at least 32 each.
_SHARED_ADDRESS_MASK = 0x3FFFF  # In a cluster, the bits above these say which block.


class Wgmma(MmaSync):
    """Each of its warps has the same fragments in registers as for `mma.sync`."""

    name = "wgmma"
    accumulator_registers = 128
    warps = WARPGROUP
    is_asynchronous = True
    can_start_from_zero = True

    def exists_on(self, target: Target) -> bool:
        return target.is_hopper

    def obstacle(self, left: TileSpec, result: TileSpec) -> Obstacle | None:
        return super().obstacle(left, result) or first_of(
            {
                NoWgmma.FEW_ROWS: padded(result.shape)[-2] < 64,
                NoWgmma.FEW_COLUMNS: padded(result.shape)[-1] < 8,
                # It reads whole steps from shared memory, where nothing could mask the padding.
                NoWgmma.RAGGED_DEPTH: left.shape[-1] * left.dtype.itemsize % STEP_BYTES,
            }
        )

    def accumulator_layout(self, shape: Shape, warp_bits: int, around: Surroundings) -> Layout:
        """Four warps stack up 64 rows. More warpgroups take more rows or, failing that, columns.

        Each would sooner compute all of 64 columns than fetch half of them for the next product.
        """
        batch, row, column = matrix_bits(shape)
        wanted = [*row[4:], *batch, *reversed(column[_LEAST_SPLIT_BITS + around.chained :])]
        return fragments.accumulator(shape, wanted, warp_bits)

    def operand_layout(
        self, accumulator: Layout, left: TileSpec, right: TileSpec, side: int
    ) -> Layout | None:
        return None if side else super().operand_layout(accumulator, left, right, side)

    def instruction_registers(self, result: TileSpec) -> int:
        return min(result.shape[-1], _MOST_COLUMNS) // 2

    def can_read(self, layout: SharedLayout, shape: Shape, side: int) -> bool:
        return describe(layout, *outer_and_depth(shape, side)) is not None

    def can_transpose(self, itemsize: int, outer: Columns) -> bool:
        return itemsize == 2 and itemsize << len(outer) >= 32

    def emit(self, product: Product) -> Values:
        builder, left, right, total = product.builder, product.left, product.right, product.total
        accumulates, registers = product.operation.accumulates, _registers_by_instruction(product)
        corners = [product.layout.indices()[piece[0]] for piece in registers]
        if in_registers := isinstance(left.tile.layout, Layout):
            lefts = [left.fragments(step, corners, 4) for step in left.steps()]
        else:
            lefts = list(_descriptors(product, left, corners))
        rights = list(_descriptors(product, right, corners))

        # Every register that the instructions read passes through the fence, so that LLVM can't
        # set one after it.
        words = joined([joined(step) for step in lefts]) if in_registers else []
        if product.operation.copies_left:
            words = tensor_cores.opaque_copies(builder, words)
        read = joined(registers) if accumulates else []
        fenced = tensor_cores.wgmma_fence(builder, words + [total[register] for register in read])
        if in_registers:
            lefts = chunks(chunks(fenced[: len(words)], 4), len(corners))
        total = replaced(total, read, fenced[len(words) :])

        pieces = [[total[register] for register in piece] for piece in registers]
        transposed = (
            not in_registers and _descriptor_of(left).transposed,
            _descriptor_of(right).transposed,
        )
        for step, operands in enumerate(zip(lefts, rights)):
            adds = accumulates or step > 0
            pieces = [
                tensor_cores.wgmma(builder, product.ptx_types, piece, a, b, transposed, adds)
                for piece, a, (b,) in zip(pieces, *operands)
            ]
        tensor_cores.wgmma_commit(builder)
        return replaced(total, joined(registers), joined(pieces))

    def emit_wait(self, builder: TileBuilder, pending: int, result: Operand | None) -> Values:
        total = result.values if result else []
        computed = computed_registers(result.spec, result.layout) if result else []
        sums = tensor_cores.wgmma_wait(builder, pending, [total[r] for r in computed])
        return replaced(total, computed, sums)


def _registers_by_instruction(product: Product) -> list[list[int]]:
    """Each instruction takes two rows of a thread's accumulator, as many columns as it can."""
    columns = matrix_bits(product.spec.shape)[2][: log2(_MOST_COLUMNS)]
    size = 2 << sum(bit in columns for bit in product.layout.registers)
    computed = computed_registers(product.spec, product.layout)
    return [list(group) for _, group in itertools.groupby(computed, lambda r: r // size)]


class Descriptor(NamedTuple):
    transposed: bool  # whether the inner dimension is not the contiguous one
    swizzle: int
    leading_bytes: int
    stride_bytes: int


def describe(shared: SharedLayout, outer: Columns, depth: Columns) -> Descriptor | None:
    """None if `wgmma` can't read this layout. `outer` is the rows' or the columns' bits."""
    if not shared.swizzle:
        return None
    outer, depth = outer[: log2(_MOST_COLUMNS)], depth[: log2(STEP_BYTES // shared.itemsize)]
    transposed = shared.offset(depth[0]) != shared.itemsize
    along, across = (outer, depth) if transposed else (depth, outer)
    in_row = log2(shared.swizzle // shared.itemsize)

    def step(bits: Columns) -> int | None:
        """The distance between neighbours along `bits`, if it is the same all along."""
        offsets = [shared.plain_offset(bit) for bit in bits] or [16]
        evenly = all(offset == offsets[0] << i for i, offset in enumerate(offsets))
        return offsets[0] if evenly else None

    leading, stride = step(along[in_row:]), step(across[3:])
    if step(along[:in_row]) != shared.itemsize or step(across[:3]) != shared.swizzle:
        return None
    if not leading or not stride or (transposed and (shared.itemsize != 2 or len(along) < in_row)):
        return None
    return Descriptor(transposed, shared.swizzle, leading, stride)


def _descriptor_of(factor: Factor) -> Descriptor:
    descriptor = describe(factor.tile.layout, factor.outer, factor.depth)
    assert descriptor
    return descriptor


def _descriptors(product: Product, factor: Factor, corners: list[int]) -> Iterator[list[Values]]:
    """For each step of the inner dimension, the descriptor that each instruction takes."""
    builder, shared, (_, *fields) = product.builder, factor.tile.layout, _descriptor_of(factor)
    group_bits = product.layout.threads[LANE_BITS + log2(WARPGROUP) :]
    groups = [shared.plain_offset(apply(factor.from_product, bit)) for bit in group_bits]
    address = builder.add(factor.tile.scalar, builder.mapped(builder.warpgroup(), groups))
    start = builder.lshr(builder.and_(address, I32(_SHARED_ADDRESS_MASK)), I32(4))
    # Hoisted out of a loop, the descriptors of an invariant tile would each take two registers.
    start = tensor_cores.pinned(builder, start)
    for step in factor.steps():
        offsets = [shared.plain_offset(apply(factor.from_product, c) | step) for c in corners]
        yield [[tensor_cores.matrix_descriptor(builder, start, o, *fields)] for o in offsets]
