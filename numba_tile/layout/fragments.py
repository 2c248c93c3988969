"""The layouts that tensor cores want, for a product of (batch, M, K) and (batch, K, N)."""

from __future__ import annotations

from dataclasses import dataclass

from .linear import Columns, Shape, axis_bits, log2
from .registers import LANE_BITS, Layout, blocked
from .shared import SharedLayout

STEP_BYTES = 32  # of the inner dimension, in one instruction
MAX_WGMMA_N = 256
_MIN_SPLIT_BITS = 6  # warpgroups that share out the columns take at least 64 each


def matrix_bits(shape: Shape) -> list[Columns]:
    """The bits of the batch, the rows and the columns."""
    return axis_bits((1, *shape)[-3:])


def _fragment(row: Columns, column: Columns, warps: list[int], rest: list[int]) -> Layout:
    """A warp's 16 x 8 piece is the same for both instructions."""
    registers = (column[0], row[3], *(bit for bit in rest if bit not in warps))
    return Layout(registers, (*column[1:3], *row[:3]), tuple(warps))


def wgmma_accumulator(shape: Shape, warp_bits: int) -> Layout:
    """Four warps stack up 64 rows. More warpgroups take more rows, or failing that, columns."""
    batch, row, column = matrix_bits(shape)
    wanted = [*row[4:], *batch, *reversed(column[_MIN_SPLIT_BITS:]), *[0] * warp_bits]
    return _fragment(row, column, wanted[:warp_bits], [*column[3:], *row[4:], *batch])


def mma_accumulator(shape: Shape, warp_bits: int, whole_rows: bool) -> Layout:
    """Each warp takes a piece as near to square as can be, which reads the fewest operands."""
    batch, row, column = matrix_bits(shape)
    by_width = [(whole_rows, width, bit) for width, bit in enumerate(row) if width >= 4]
    by_width += [(False, width, bit) for width, bit in enumerate(column) if width >= 3]
    wanted = [*batch, *(bit for *_, bit in sorted(by_width, reverse=True)), *[0] * warp_bits]
    return _fragment(row, column, wanted[:warp_bits], [*column[3:], *row[4:], *batch])


def fma_accumulator(shape: Shape, warp_bits: int) -> Layout:
    """Each thread takes a piece as near to square as can be, for the same reason."""
    batch, row, column = matrix_bits(shape)
    own = max(len(batch + row + column) - LANE_BITS - warp_bits, 0)
    own_rows = min(max(own // 2, own - len(column)), len(row))
    own_columns = min(own - own_rows, len(column))
    # Four neighbours to a thread make a vector, and the lanes take the next ones.
    vector = column[: min(own_columns, 2)]
    upper = column[len(column) - own_columns + len(vector) :]
    registers = (*vector, *upper, *row[len(row) - own_rows :])
    rest = [bit for bit in (*column, *row, *batch) if bit not in registers]
    spread = blocked(rest, 0, warp_bits)
    return Layout((*registers, *spread.registers), spread.lanes, spread.warps)


def operand_maps(left: Shape, right: Shape) -> tuple[Columns, Columns]:
    """From an index of the product to its row of `left`, and to its column of `right`."""
    left_batch, row, _ = matrix_bits(left)
    right_batch, _, column = matrix_bits(right)
    return ((*[0] * len(column), *row, *left_batch), (*column, *[0] * len(row), *right_batch))


def _along_depth(depth: Columns, itemsize: int) -> tuple[Columns, Columns, Columns]:
    """The inner dimension's bits: within a word, across four lanes, and across registers."""
    word = log2(4 // itemsize)
    return depth[:word], depth[word : word + 2], depth[word + 2 :]


def left_operand(accumulator: Layout, left: Shape, right: Shape, itemsize: int) -> Layout:
    rows = accumulator.mapped(operand_maps(left, right)[0])
    word, lanes, rest = _along_depth(matrix_bits(left)[2], itemsize)
    registers = (*word, rows.registers[0], rest[0], *rows.registers[1:], *rest[1:])
    return Layout(registers, (*lanes, *rows.lanes[2:]), rows.warps)


def right_operand(accumulator: Layout, left: Shape, right: Shape, itemsize: int) -> Layout:
    columns = accumulator.mapped(operand_maps(left, right)[1])
    _, depth, column = matrix_bits(right)
    word, lanes, rest = _along_depth(depth, itemsize)
    registers = (*word, rest[0], *columns.registers[1:], *rest[1:])
    return Layout(registers, (*lanes, *column[:3]), columns.warps)


def fma_operand(accumulator: Layout, left: Shape, right: Shape, side: int) -> Layout:
    """Each thread has all of the rows, or columns, that its part of the product is made from."""
    depth = matrix_bits(right)[1] if side else matrix_bits(left)[2]
    return accumulator.mapped(operand_maps(left, right)[side]).with_registers(depth)


@dataclass(frozen=True)
class Descriptor:
    """What `wgmma` must be told about an operand in shared memory."""

    transposed: bool  # whether the inner dimension is not the contiguous one
    swizzle: int
    leading_bytes: int
    stride_bytes: int


def describe_operand(shared: SharedLayout, outer: Columns, depth: Columns) -> Descriptor | None:
    """None if `wgmma` can't read this layout. `outer` is the rows' or the columns' bits."""
    if not shared.swizzle:
        return None
    outer, depth = outer[: log2(MAX_WGMMA_N)], depth[: log2(STEP_BYTES // shared.itemsize)]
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
