"""The register layouts that tensor cores use, for a product of (batch, M, K) and (batch, K, N).

NVIDIA calls one warp's share of an operand a *fragment*. K is called the depth here, and M or N is
an operand's outer dimension.

A product with fewer than 16 rows or 8 columns lacks some bits of a fragment. The lanes that those
would tell apart hold copies, and so compute the same sums. The registers are left out.
"""

from collections.abc import Sequence

from .linear import Columns, Shape, axis_bits, index_bits, log2
from .registers import Layout

STEP_BYTES = 32  # how much of the depth one instruction covers


def matrix_bits(shape: Shape) -> list[Columns]:
    """The bits of the batch, the rows and the columns."""
    return axis_bits((1, *shape)[-3:])


def outer_and_depth(shape: Shape, side: int) -> tuple[Columns, Columns]:
    """The bits of those two dimensions, in the left operand (side 0) or in the right one."""
    _, rows, columns = matrix_bits(shape)
    return (columns, rows) if side else (rows, columns)


def accumulator(shape: Shape, wanted: Sequence[int], warp_bits: int) -> Layout:
    """Fragments of 16 x 8. The warps take the first `wanted` bits, and registers the rest."""
    batch, row, column = matrix_bits(shape)
    warps = (*wanted, *[0] * warp_bits)[:warp_bits]
    rest = [bit for bit in (*column[3:], *row[4:], *batch) if bit not in warps]
    lanes = (*_first(column[1:], 2), *_first(row, 3))
    return Layout((*column[:1], *row[3:4], *rest), lanes, warps)


def _first(bits: Columns, count: int) -> Columns:
    return (*bits, *[0] * count)[:count]


def interleaved(accumulator: Layout, shape: Shape) -> Layout:
    """The same fragments, with their rows renumbered: a thread has 2r and 2r + 1, not r and r + 8.

    The hardware can't tell, as long as the left operand is in registers, and numbered alike.
    """
    row = matrix_bits(shape)[1]
    renumbered = dict(zip(row, (*row[1:4], row[0])))
    return accumulator.mapped([renumbered.get(bit, bit) for bit in index_bits(shape)])


def has_rows_in_order(accumulator: Layout, shape: Shape) -> bool:
    """Whether it has whole fragments, as `accumulator()` numbers them."""
    return (*accumulator.lanes[2:], *accumulator.registers[1:2]) == matrix_bits(shape)[1][:4]


def operand_maps(left: Shape, right: Shape) -> tuple[Columns, Columns]:
    """Maps from an element of the product to its row of `left`, and to its column of `right`."""
    left_batch, row, _ = matrix_bits(left)
    right_batch, _, column = matrix_bits(right)
    return ((*[0] * len(column), *row, *left_batch), (*column, *[0] * len(row), *right_batch))


def _along_depth(depth: Columns, itemsize: int) -> tuple[Columns, Columns, Columns]:
    """The inner dimension's bits: within a word, across four lanes, and across registers."""
    word = log2(4 // itemsize)
    return depth[:word], depth[word : word + 2], depth[word + 2 :]


def left_operand(accumulator: Layout, left: Shape, right: Shape, itemsize: int) -> Layout:
    rows = accumulator.mapped(operand_maps(left, right)[0])
    _, row, depth = matrix_bits(left)
    word, lanes, rest = _along_depth(depth, itemsize)
    in_fragment = int(len(row) > 3)  # whether a register's bit tells a thread's two rows apart
    own, others = rows.registers[:in_fragment], rows.registers[in_fragment:]
    registers = (*word, *own, rest[0], *others, *rest[1:])
    return Layout(registers, (*lanes, *rows.lanes[2:]), rows.warps)


def right_operand(accumulator: Layout, left: Shape, right: Shape, itemsize: int) -> Layout:
    columns = accumulator.mapped(operand_maps(left, right)[1])
    _, depth, column = matrix_bits(right)
    word, lanes, rest = _along_depth(depth, itemsize)
    others = [bit for bit in columns.registers if bit not in column[:1]]
    registers = (*word, rest[0], *others, *rest[1:])
    return Layout(registers, (*lanes, *_first(column, 3)), columns.warps)
