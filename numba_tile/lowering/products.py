"""What the lowerings of all matrix units share. Each unit's own is in `numba_tile.units`."""

import abc
from typing import Any

from llvmlite import ir

from ..ir.program import Call
from ..language.core.base import TileSpec
from ..layout.fragments import STEP_BYTES, operand_maps, outer_and_depth
from ..layout.linear import apply, log2, position_in, span
from ..layout.padding import is_padding
from ..layout.registers import Layout
from ..layout.shared import SharedLayout
from ..passes.matrix_unit import MatrixUnit
from ..passes.operations import UnitMma, WaitMma
from ..primitives.assembly import I32
from .builder import TileBuilder
from .casts import ptx_name
from .elements import pack, register_type
from .registry import Operand, Values, lowers
from .shared_access import SharedTile, part_of


class Factor:
    """The left or the right operand, taken one step of the inner dimension at a time."""

    def __init__(
        self, builder: TileBuilder, call: Call[UnitMma], operands: tuple[Operand, ...], side: int
    ) -> None:
        left, right = (operand.spec for operand in operands[:2])
        self.builder, self.tile, self.dtype = builder, operands[side], operands[side].spec.dtype
        # The layout in which the threads read it, if they do.
        accumulator = call.result.register_layout
        self.layout: Any = call.operation.unit.operand_layout(accumulator, left, right, side)
        self.outer, self.depth = outer_and_depth(self.tile.spec.shape, side)
        self.from_product = operand_maps(left.shape, right.shape)[side]
        self.step_bits, self.depth_size = log2(STEP_BYTES // self.dtype.itemsize), left.shape[-1]

    def steps(self) -> list[int]:
        """The index at which each step starts, leaving out the steps that are all padding."""
        return span(self.depth[self.step_bits :])[: -(-self.depth_size >> self.step_bits)]

    def step_layout(self) -> Layout:
        return self.layout.without(self.depth[self.step_bits :])

    def read(self, step: int, further: ir.Value | None = None, **where: Any) -> Values:
        """`further` is a number of bytes, known at run time, to add to a shared address."""
        if not isinstance(self.tile.layout, SharedLayout):
            return part_of(self.tile.values, self.tile.layout, self.step_layout(), step)
        address = self.builder.add(self.tile.scalar, further) if further else self.tile.scalar
        shared = SharedTile(address, self.tile.layout, self.tile.spec, step, **where)
        return shared.read(self.builder, self.step_layout())

    def zero_padded(self, step: int) -> Values:
        """Reads a step with its padding along K zeroed, which would otherwise be summed in."""
        values, left_over = self.read(step), self.depth_size - position_in(self.depth, step)
        if left_over >= 1 << self.step_bits:
            return values
        depths = self.step_layout()
        own = self.builder.mapped_thread([position_in(self.depth, bit) for bit in depths.threads])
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
        """The words that each instruction takes, for the pieces of the product at `corners`.

        An element that is wider than a word takes the place of one, and is not packed.
        """
        values, count = self.zero_padded(step), 4 * words // self.dtype.itemsize
        firsts = [self.register_for(corner) for corner in corners]
        if self.dtype.itemsize > 4:
            return [values[first : first + words] for first in firsts]
        packed = {
            first: pack(self.builder, values[first : first + count], self.dtype)
            for first in dict.fromkeys(firsts)
        }
        return [packed[first] for first in firsts]


class Product:
    """One product, while it is being lowered. `total` is this thread's part of the accumulator."""

    def __init__(
        self, builder: TileBuilder, call: Call[UnitMma], operands: tuple[Operand, ...]
    ) -> None:
        self.builder, self.operation = builder, call.operation
        self.spec, self.layout = call.operation.spec, call.result.register_layout
        self.left, self.right = (Factor(builder, call, operands, side) for side in (0, 1))
        zeros = [register_type(self.spec.dtype)(0)] * self.layout.register_count
        self.total = operands[2].values if call.operation.accumulates else zeros

    @property
    def ptx_types(self) -> tuple[str, str]:
        return ptx_name(self.left.dtype), ptx_name(self.right.dtype)


class LoweredUnit(MatrixUnit):
    """A matrix unit with its code. The passes see only the half that decides."""

    @abc.abstractmethod
    def emit(self, product: Product) -> Values:
        """Returns this thread's part of the result."""

    def emit_wait(self, builder: TileBuilder, pending: int, result: Operand | None) -> Values:
        """For an asynchronous unit: waits until at most `pending` products are in flight."""
        raise NotImplementedError


def chunks(values: Values, size: int) -> list[Values]:
    return [values[first : first + size] for first in range(0, len(values), size)]


def joined(pieces: list[Values]) -> Values:
    return [value for piece in pieces for value in piece]


def computed_registers(spec: TileSpec, layout: Layout) -> list[int]:
    """The accumulator's registers, without those of instructions that compute only padding."""
    # Tensor cores compute 8 columns at a time, which is 4 registers, or 16 columns of integers.
    together, indices = 4 if spec.dtype.is_float else 8, layout.indices()
    return [r for r in range(len(indices)) if not is_padding(spec.shape, indices[r & -together])]


@lowers(UnitMma)
def lower_product(builder: TileBuilder, call: Call[UnitMma], *operands: Operand) -> Values:
    assert isinstance(call.operation.unit, LoweredUnit)
    return call.operation.unit.emit(Product(builder, call, operands))


@lowers(WaitMma)
def lower_wait(builder: TileBuilder, call: Call[WaitMma], *operands: Operand) -> Values:
    wait = call.operation
    assert isinstance(wait.unit, LoweredUnit)
    return wait.unit.emit_wait(builder, wait.pending, operands[0] if call.result.spec else None)
