"""The tensor cores of every GPU since Ampere. One warp multiplies 16 x K by K x 8, in registers.

A product with fewer rows or columns uses a part of the instruction. It waits on the reads of its
other operand in any case, and those take far fewer instructions here than with plain multiply-adds.
"""

import functools
import math

from ..language.core.base import Shape, TileSpec, padded
from ..language.dtypes import float32, float64
from ..layout import fragments
from ..layout.fragments import STEP_BYTES, matrix_bits
from ..layout.registers import Layout
from ..lowering.elements import replaced
from ..lowering.products import Factor, LoweredUnit, Product, chunks, computed_registers
from ..lowering.registry import Values
from ..passes.matrix_unit import Surroundings
from ..passes.obstacles import NoTensorCores, Obstacle, first_of
from ..primitives import tensor_cores
from ..primitives.assembly import I32

# An instruction takes several times as long to finish as to issue, so a warp wants this many sums
# that do not wait for each other.
_INDEPENDENT_SUMS = 4
_LEAST_STEPS_IN_A_SUM = 4


class MmaSync(LoweredUnit):
    name = "mma.sync"
    accumulator_registers = 64

    def obstacle(self, left: TileSpec, result: TileSpec) -> Obstacle | None:
        depth_bytes = padded(left.shape)[-1] * left.dtype.itemsize
        return first_of(
            {
                NoTensorCores.DTYPE: left.dtype in (float32, float64),
                NoTensorCores.SMALL_TILE: depth_bytes < STEP_BYTES or math.prod(result.shape) == 1,
            }
        )

    def accumulator_layout(self, shape: Shape, warp_bits: int, around: Surroundings) -> Layout:
        """Each warp takes a piece as near to square as can be, which reads the fewest operands.

        In a chain it takes whole rows, which it can then pass to the next product in registers.
        """
        batch, row, column = matrix_bits(shape)
        by_width = [(around.chained, width, bit) for width, bit in enumerate(row) if width >= 4]
        by_width += [(False, width, bit) for width, bit in enumerate(column) if width >= 3]
        wanted = [*batch, *(bit for *_, bit in sorted(by_width, reverse=True))]
        return fragments.accumulator(shape, wanted, warp_bits)

    def operand_layout(
        self, accumulator: Layout, left: TileSpec, right: TileSpec, side: int
    ) -> Layout | None:
        layout_of = fragments.right_operand if side else fragments.left_operand
        return layout_of(accumulator, left.shape, right.shape, left.dtype.itemsize)

    def emit(self, product: Product) -> Values:
        """A warp that has few pieces deals the steps out to several sums, and adds those last."""
        left, right, builder = product.left, product.right, product.builder
        computed, places = computed_registers(product.spec, product.layout), _places(product.spec)
        corners = [product.layout.indices()[register] for register in computed[:: len(places)]]
        zeros = [product.total[0].type(0)] * 4
        own = chunks([product.total[register] for register in computed], len(places))
        steps = list(zip(left.steps(), right.steps()))
        count = max(min(_INDEPENDENT_SUMS // len(own), len(steps) // _LEAST_STEPS_IN_A_SUM), 1)
        sums = [[replaced(zeros, places, piece) for piece in own]]
        sums += [[zeros] * len(own)] * (count - 1)
        for number, (left_step, right_step) in enumerate(steps):
            operands = (
                _left_fragments(left, left_step, corners),
                right.fragments(right_step, corners, 2),
            )
            rows = zip(sums[number % count], *operands)
            sums[number % count] = [self.multiply(product, *row) for row in rows]
        add = builder.fadd if product.spec.dtype.is_float else builder.add
        parts = [[piece[place] for piece in pieces for place in places] for pieces in sums]
        return replaced(product.total, computed, [functools.reduce(add, p) for p in zip(*parts)])

    def multiply(self, product: Product, total: Values, left: Values, right: Values) -> Values:
        """One step of one 16 x 8 piece."""
        return tensor_cores.mma_sync(product.builder, product.ptx_types, total, left, right)


def _places(result: TileSpec) -> list[int]:
    """Which of an instruction's four sums the result has. They are two columns of two rows."""
    rows, columns = result.shape[-2:]
    return [
        2 * half + column for half in range(1 + (rows > 8)) for column in range(min(columns, 2))
    ]


def _left_fragments(left: Factor, step: int, corners: list[int]) -> list[Values]:
    """The second and the fourth word are for rows 8 to 15, and are zero if there are none."""
    if left.tile.spec.shape[-2] > 8:
        return left.fragments(step, corners, 4)
    zero = I32(0)
    return [[first, zero, third, zero] for first, third in left.fragments(step, corners, 2)]
