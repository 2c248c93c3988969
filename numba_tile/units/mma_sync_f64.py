"""The float64 tensor cores of the A100 and the H100. One warp multiplies 16 x 8 by 8 x 8.

The fragments are those of tfloat32, with a double in place of each word. But `ldmatrix` can't load
doubles, and plain loads of those fragments from a swizzled tile would have two-way bank conflicts.
So the lanes number the rows, the columns and the depth with bits 1 and 2 exchanged. The product is
the same, since both operands and the accumulator agree. Then the 16 lanes that are served together
use all the banks, whichever axis of an operand is contiguous, if a tile has 16 elements along it.
"""

from ..language.core.base import Shape, TileSpec, padded
from ..language.dtypes import float32, float64
from ..layout import fragments
from ..layout.linear import log2
from ..layout.registers import Layout
from ..lowering.builder import TileBuilder
from ..lowering.products import Product
from ..lowering.registry import Values
from ..passes.matrix_unit import Surroundings
from ..passes.obstacles import NoTensorCores, Obstacle, first_of
from ..primitives.tensor_cores import mma_sync_f64
from ..target import Target
from .mma_sync import MmaSync

_STEP_DEPTH = 8


class MmaSyncF64(MmaSync):
    name = "mma.sync.f64"
    accumulator_registers = 128

    def exists_on(self, target: Target) -> bool:
        """Other GPUs have the instruction too, but NVIDIA rates it no faster than FMA there."""
        return target.capability in (80, 90)

    def obstacle(self, left: TileSpec, result: TileSpec) -> Obstacle | None:
        (rows, columns), depth = padded(result.shape)[-2:], padded(left.shape)[-1]
        return first_of(
            {
                NoTensorCores.DTYPE: left.dtype is not float64,
                NoTensorCores.SMALL_TILE: rows < 16 or columns < 8 or depth < _STEP_DEPTH,
            }
        )

    def instruction_registers(self, result: TileSpec) -> int:
        """m16n8k8 reads ten doubles of each thread, and writes four."""
        return 28

    def accumulator_layout(self, shape: Shape, warp_bits: int, around: Surroundings) -> Layout:
        return _renumbered(super().accumulator_layout(shape, warp_bits, around), shape)

    def operand_layout(
        self, accumulator: Layout, left: TileSpec, right: TileSpec, side: int
    ) -> Layout | None:
        layout_of = fragments.right_operand if side else fragments.left_operand
        usual = _renumbered(accumulator, (*left.shape[:-1], right.shape[-1]))
        layout = layout_of(usual, left.shape, right.shape, float32.itemsize)
        return _renumbered(layout, (left, right)[side].shape)

    def emit(self, product: Product) -> Values:
        product.left.step_bits = product.right.step_bits = log2(_STEP_DEPTH)
        return super().emit(product)

    def multiply(self, product: Product, total: Values, left: Values, right: Values) -> Values:
        if product.builder.target.is_hopper:
            return mma_sync_f64(product.builder, total, left, right)
        return _in_quarters(product.builder, total, left, right)


def _renumbered(layout: Layout, shape: Shape) -> Layout:
    """Exchanges bits 1 and 2 of the row, and of the column. It is its own inverse."""
    _, row, column = fragments.matrix_bits(shape)
    exchanged = {row[1]: row[2], row[2]: row[1], column[1]: column[2], column[2]: column[1]}
    bits = [1 << position for position in range(max(layout.bits).bit_length())]
    return layout.mapped([exchanged.get(bit, bit) for bit in bits])


def _in_quarters(builder: TileBuilder, total: Values, left: Values, right: Values) -> Values:
    """Ampere's only instruction takes half of the rows and half of the depth."""
    upper, lower = total[:2], total[2:]
    for upper_left, lower_left, column in zip(left[::2], left[1::2], right):
        upper = mma_sync_f64(builder, upper, [upper_left], [column])
        lower = mma_sync_f64(builder, lower, [lower_left], [column])
    return upper + lower
