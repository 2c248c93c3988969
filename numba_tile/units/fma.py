"""Plain multiply-adds, which take any product. Both operands are read from shared memory.

Each thread keeps a *piece* of the result, such as 8 x 8, in its registers. For each position along
K it reads 8 elements of each operand, as vectors, and does 64 multiply-adds with them. Every other
instruction takes the place of a multiply-add, so the work is in keeping those few.
"""

import itertools
from collections.abc import Sequence

from llvmlite import ir

from .._numba import cgutils
from ..language.core.base import Shape, TileSpec
from ..layout.fragments import matrix_bits
from ..layout.linear import Columns, apply, log2, position_in, span, union
from ..layout.registers import LANE_BITS, Layout, blocked
from ..lowering.casts import cast
from ..lowering.elements import replaced
from ..lowering.products import Factor, LoweredUnit, Product
from ..lowering.registry import Values
from ..passes.matrix_unit import Surroundings
from ..primitives.assembly import I32

_VECTOR_BITS = 2  # A thread reads four neighbours at once, and so takes K in steps of four.
# With more sums than this in one loop, ptxas has too few registers to avoid their bank conflicts.
_PIECE_BITS = 6
_MOST_UNROLLED_FMAS, _MOST_UNROLLED_DEPTH = 1024, 64


class Fma(LoweredUnit):
    name = "FMA"
    accumulator_registers = 1 << _PIECE_BITS
    operand_registers = 48

    def obstacle(self, left: TileSpec, result: TileSpec) -> None:
        return None

    def accumulator_layout(self, shape: Shape, warp_bits: int, around: Surroundings) -> Layout:
        """Each thread, and each warp, takes a nearly square part, to read the fewest operands."""
        batch, row, column = matrix_bits(shape)
        own = max(len(batch + row + column) - LANE_BITS - warp_bits, 0)
        own_rows = min(max(own // 2, own - len(column)), len(row))
        own_columns = min(own - own_rows, len(column))
        registers = (
            *_own_bits(column, own_columns, around.along_depth[1]),
            *_own_bits(row, own_rows, around.along_depth[0]),
        )
        free = ([bit for bit in bits if bit not in registers] for bits in (column, row))
        spread = blocked([*_in_turn(*free), *batch], 0, warp_bits)
        return Layout((*registers, *spread.registers), spread.lanes, spread.warps)

    def operand_layout(
        self, accumulator: Layout, left: TileSpec, right: TileSpec, side: int
    ) -> None:
        return None

    def emit(self, product: Product) -> Values:
        """A thread with more sums than one piece makes a pass over K for each piece."""
        layout, total, outside = product.layout, product.total, _beyond_a_piece(product)
        piece = layout.without(outside)
        for factor in product.left, product.right:
            # A thread reads all of the rows, or columns, that its piece is made from.
            factor.layout = piece.mapped(factor.from_product).with_registers(factor.depth)
            factor.step_bits = min(len(factor.depth), _VECTOR_BITS)
        for corner in span(outside):
            registers = [layout.register_of(corner | index) for index in piece.indices()]
            sums = _pass_over_depth(product, piece, corner, [total[r] for r in registers])
            total = replaced(total, registers, sums)
        return total


def _own_bits(bits: Columns, count: int, along_depth: bool) -> Columns:
    """Which `count` bits of the rows, or of the columns, a thread's registers take.

    If the operand is contiguous along those, they take the lowest two, which make a vector. If it
    is along K, the lanes need the lowest, as a swizzle spreads only adjacent rows over the banks.
    """
    vector = () if along_depth else bits[: min(count, _VECTOR_BITS)]
    return (*vector, *bits[len(bits) - count + len(vector) :])


def _in_turn(*sequences: Sequence[int]) -> Columns:
    return tuple(bit for bits in itertools.zip_longest(*sequences) for bit in bits if bit)


def _beyond_a_piece(product: Product) -> Columns:
    """The register bits that tell a thread's pieces apart. What they leave is nearly square."""
    batch, row, column = (
        [bit for bit in product.layout.registers if bit in bits]
        for bits in matrix_bits(product.spec.shape)
    )
    return (*_in_turn(row, column), *batch)[_PIECE_BITS:]


def _unrolled_bits(product: Product, sums: int) -> int:
    """How much of K one turn of the loop covers. Only a turn of one step may run past K's end."""
    factor = product.left
    # Without loops to keep them apart, ptxas would mix the passes for different pieces.
    every = len(factor.depth) - (sums < len(product.total))
    bits = min(every, log2(min(_MOST_UNROLLED_FMAS // sums, _MOST_UNROLLED_DEPTH)))
    return max(min(bits, log2(factor.depth_size & -factor.depth_size)), factor.step_bits)


def _pass_over_depth(product: Product, piece: Layout, corner: int, sums: Values) -> Values:
    """A real loop over the inner dimension, around as many steps as are worth unrolling."""
    builder, factors = product.builder, (product.left, product.right)
    unrolled = _unrolled_bits(product, len(sums))
    starts = [
        [apply(f.from_product, corner) | step for step in span(f.depth[f.step_bits : unrolled])]
        for f in factors
    ]
    slots = [cgutils.alloca_once_value(builder, value) for value in sums]
    with cgutils.for_range(builder, I32(-(-product.left.depth_size >> unrolled))) as loop:
        sums = [builder.load(slot) for slot in slots]
        for step in zip(*starts):
            x, y = (
                cast(builder, _read_at(f, start, loop.index, unrolled), f.dtype, product.spec.dtype)
                for f, start in zip(factors, step)
            )
            sums = _add_step(product, piece, sums, x, y)
        for slot, value in zip(slots, sums):
            builder.store(value, slot)
    return [builder.load(slot) for slot in slots]


def _add_step(product: Product, piece: Layout, sums: Values, x: Values, y: Values) -> Values:
    """Adds an outer product for each position of one step."""
    builder, factors, sums = product.builder, (product.left, product.right), list(sums)
    is_float = product.spec.dtype.is_float
    multiply, add = (builder.fmul, builder.fadd) if is_float else (builder.mul, builder.add)
    depths = [span([f.register_for(0, bit) for bit in f.depth[: f.step_bits]]) for f in factors]
    places = _back_and_forth(product, piece)
    for i, j in zip(*depths):
        for register, row, column in places:
            sums[register] = add(sums[register], multiply(x[row | i], y[column | j]))
    return sums


def _back_and_forth(product: Product, piece: Layout) -> list[tuple[int, int, int]]:
    """The register of each sum and of its two factors, along one row and back along the next.

    Each multiply-add then shares a factor with the one before, and need not fetch it again. The
    register file can't supply three new operands in each cycle.
    """
    rows: dict[int, list[tuple[int, int, int]]] = {}
    for register, index in enumerate(piece.indices()):
        row, column = product.left.register_for(index), product.right.register_for(index)
        rows.setdefault(row, []).append((register, row, column))
    return [place for n, row in enumerate(rows.values()) for place in (row[::-1] if n % 2 else row)]


def _read_at(factor: Factor, start: int, turn: ir.Value, unrolled: int) -> Values:
    """The factor's elements for the step at `start`, in a turn that is known only at run time."""
    builder, shared = factor.builder, factor.tile.layout
    columns = [shared.offset(bit) for bit in factor.depth[unrolled:]]
    offset = builder.mapped(turn, columns)
    # An addition is made once for the whole warp, and an xor once for each of a thread's addresses.
    if union(columns) & union(set(shared.offsets) - set(columns)):
        values = factor.read(start, shift=(offset, union(columns)))
    else:
        values = factor.read(start, further=offset)
    if factor.depth_size % (1 << unrolled) == 0:
        return values
    first = builder.shl(turn, I32(unrolled))
    return [
        factor.zero_unless_below(value, first, factor.depth_size - position_in(factor.depth, index))
        for value, index in zip(values, factor.step_layout().indices())
    ]
