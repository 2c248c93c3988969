"""Chooses the unit for each matrix product, and the layouts that it needs."""

from __future__ import annotations

from dataclasses import dataclass

from ..frontend.program import Call, Program, Variable
from ..language.core.base import padded
from ..language.core.collective import Mma
from ..language.core.numbers import Literal
from ..language.core.views import Broadcast, Permute, Reshape
from ..language.dtypes import float32, float64
from ..layout import fragments
from ..layout.fragments import STEP_BYTES, Descriptor, matrix_bits
from ..layout.linear import index_bits, log2
from ..layout.registers import VECTOR_BYTES, Layout, blocked
from ..layout.shared import SharedLayout, boxed
from ..target import Target
from .dead_code import backward_slice
from .obstacles import NoTensorCores, NoWgmma, Obstacle, first_of, record
from .operations import Product, Unit


def choose_units(program: Program, target: Target) -> None:
    definitions = program.definitions()
    for call in program.calls_of(Mma):
        unit, obstacle = _unit(call, target)
        record(call, obstacle)
        from_zero = unit is Unit.WGMMA and is_zero(call.args[2], definitions)
        call.operation = Product(unit, not from_zero, call.target.spec)
        if from_zero:
            del call.args[2]


def _unit(call: Call, target: Target) -> tuple[Unit, Obstacle | None]:
    left, (rows, columns) = call.args[0].spec, padded(call.target.shape)[-2:]
    too_small = (
        rows < 16 or columns < 8 or padded(left.shape)[-1] * left.dtype.itemsize < STEP_BYTES
    )
    if obstacle := first_of(
        {
            NoTensorCores.DTYPE: left.dtype in (float32, float64),
            NoTensorCores.SMALL_TILE: too_small,
        }
    ):
        return Unit.FMA, obstacle
    if not target.has_wgmma:
        return Unit.MMA_SYNC, None
    # `wgmma` reads whole steps from shared memory, and nothing could hide padding from it there.
    ragged = left.shape[-1] * left.dtype.itemsize % STEP_BYTES
    obstacle = first_of({NoWgmma.FEW_ROWS: rows < 64, NoWgmma.RAGGED_DEPTH: ragged})
    return Unit.MMA_SYNC if obstacle else Unit.WGMMA, obstacle


def is_zero(tile: Variable, definitions: dict[Variable, list[Call]]) -> bool:
    sources = definitions.get(tile, [])
    if len(sources) != 1:
        return False
    operation = sources[0].operation
    if isinstance(operation, Reshape | Permute | Broadcast):
        return is_zero(sources[0].args[0], definitions)
    return isinstance(operation, Literal) and operation.bits == 0


def has_chained_products(program: Program) -> bool:
    """Whether some product's left operand is computed from another's result."""
    products = program.calls_of(Product)
    sources = backward_slice(program.definitions(), [call.args[0] for call in products])
    return not sources.isdisjoint(products)


def accumulator_layout(call: Call, warps: int, chained: bool) -> Layout:
    shape = call.target.shape
    if call.operation.unit is Unit.WGMMA:
        return fragments.wgmma_accumulator(shape, log2(warps))
    if call.operation.unit is Unit.MMA_SYNC:
        # A warp that has whole rows can pass them to the next product in its registers.
        return fragments.mma_accumulator(shape, log2(warps), whole_rows=chained)
    return fragments.fma_accumulator(shape, log2(warps))


def register_operand(call: Call, side: int) -> Layout | None:
    """The layout in which the unit takes operand 0 or 1 from registers, if it can."""
    unit, (left, right) = call.operation.unit, call.args[:2]
    if unit is Unit.FMA or (unit is Unit.WGMMA and side == 1):
        return None
    layout_of = fragments.right_operand if side else fragments.left_operand
    return layout_of(call.target.layout, left.shape, right.shape, left.spec.dtype.itemsize)


def _outer_and_depth(operand: Variable, side: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    _, rows, columns = matrix_bits(operand.shape)
    return (columns, rows) if side else (rows, columns)


def descriptor(operand: Variable, side: int) -> Descriptor | None:
    return fragments.describe_operand(operand.layout, *_outer_and_depth(operand, side))


def reads_in_place(call: Call, side: int) -> bool:
    operand = call.args[side]
    by_descriptor = call.operation.unit is Unit.WGMMA
    return operand.in_shared_memory and (not by_descriptor or bool(descriptor(operand, side)))


def unstaged_layout(operand: Variable, warps: int) -> Layout:
    """A layout for an operand that has none of its own, on its way to or from shared memory."""
    nearness = operand.layout.plain_offset if operand.in_shared_memory else None
    bits = sorted(index_bits(operand.shape), key=nearness)
    return blocked(bits, log2(VECTOR_BYTES // operand.spec.dtype.itemsize), log2(warps))


def staged_layout(call: Call, side: int, source: Layout) -> SharedLayout:
    """Keeps together what `source` has together, if the unit can read it that way."""
    operand, unit = call.args[side], call.operation.unit
    itemsize, batch = operand.spec.dtype.itemsize, matrix_bits(operand.shape)[0]
    outer, depth = _outer_and_depth(operand, side)
    may_transpose = unit is not Unit.WGMMA or (itemsize == 2 and itemsize << len(outer) >= 32)
    nearest = next(iter(source.bits), 0)
    axes = [outer, depth] if may_transpose and nearest in outer else [depth, outer]
    return boxed([*axes, batch], itemsize)


@dataclass(frozen=True)
class ProductPlan:
    """For each operand: its descriptor for `wgmma`, or the layout in which it is read."""

    operands: tuple[Descriptor | Layout, ...]
    copies_left: bool = False  # See `stale_operands`.


def plan_product(call: Call) -> ProductPlan:
    def reading(side: int) -> Descriptor | Layout:
        operand, (left, right) = call.args[side], call.args[:2]
        if call.operation.unit is Unit.FMA:
            return fragments.fma_operand(call.target.layout, left.shape, right.shape, side)
        by_descriptor = call.operation.unit is Unit.WGMMA and operand.in_shared_memory
        found = descriptor(operand, side) if by_descriptor else register_operand(call, side)
        assert found
        return found

    return ProductPlan((reading(0), reading(1)))
