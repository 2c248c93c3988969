"""Steps through a long inner dimension, when a product's operands are too large for shared memory.

The product becomes a chain of two, each with half of the inner dimension, until the halves fit. An
operand is sliced. But if it is a load that no ring has room for, each half is loaded by itself,
just before its product. The halves then follow one another through a single ring.

    %1 = load(a, i, k, shape=(128, 512))            %1 = load(a, i, 2 * k, shape=(128, 256))
    %2 = wgmma(%1, %q, %sum)                ->      %2 = wgmma(%1, %q[:256], %sum)
                                                    %3 = load(a, i, 2 * k + 1, shape=(128, 256))
                                                    %4 = wgmma(%3, %q[256:], %2)
"""

from dataclasses import replace

from ...ir.builder import Builder, building_before
from ...ir.program import Call, Program, Value
from ...ir.queries import users
from ...language.casts import cast
from ...language.core.base import padded
from ...language.dtypes import int64
from ...layout.fragments import STEP_BYTES
from ...layout.shared import LINE_BYTES
from ...transforms.expand import expand
from ...transforms.simplify import simplify
from ..analysis.effects import written_arrays
from ..analysis.facts import find_facts
from ..operations import UnitMma
from ..plan import Plan
from .reloading import LoadedOperand, depth_axis, depth_slice, loaded_operand

# Operands pass through shared memory, and every GPU that we know has room for this much.
_LARGEST_OPERAND_BYTES = 96 * 1024


def split_long_products(program: Program, plan: Plan) -> None:
    while long := [each for each in program.calls_of(UnitMma) if _is_long(program, plan, each)]:
        product = long[0]
        loads = [_large_load(program, plan, product, side) for side in (0, 1)]
        with building_before(product) as builder:
            first = [_half(builder, plan, product, side, 0, loads[side]) for side in (0, 1)]
            total = builder.emit(product.operation, *first, *product.args[2:])
            second = [_half(builder, plan, product, side, 1, loads[side]) for side in (0, 1)]
        product.become(replace(product.operation, accumulates=True), [*second, total])
        expand(program)
        simplify(program)
        plan.facts = find_facts(program, plan.traits)


def _is_long(program: Program, plan: Plan, product: Call[UnitMma]) -> bool:
    left, right = product.args[:2]
    if left.padded_bytes + right.padded_bytes > _LARGEST_OPERAND_BYTES:
        return left.shape[-1] > 1
    return any(_large_load(program, plan, product, side) for side in (0, 1))


def _large_load(
    program: Program, plan: Plan, product: Call[UnitMma], side: int
) -> LoadedOperand | None:
    """The operand's load, if that needs to be made in halves, and can be."""
    tile = product.args[side]
    if tile.padded_bytes <= plan.most_slot_bytes:
        return None
    if not (found := loaded_operand(product, side, users(program))):
        return None
    array = plan.facts.array(found.load.args[0])
    may_change = found.load.operation.has_effect or array.origins & written_arrays(
        program, plan.facts
    )
    # A half should still span a line of L2, or at least one instruction's depth.
    least = LINE_BYTES if array.traits.axes[found.axis].unit_stride else STEP_BYTES
    can_halve = product.args[0].shape[-1] * tile.dtype.itemsize >= 2 * least
    return found if can_halve and not may_change else None


def _half(
    builder: Builder,
    plan: Plan,
    product: Call[UnitMma],
    side: int,
    half: int,
    loaded: LoadedOperand | None,
) -> Value:
    tile, axis = product.args[side], depth_axis(product, side)
    middle = padded(tile.shape)[axis] // 2
    if not loaded:
        return depth_slice(builder, tile, axis, slice(middle, None) if half else slice(middle))
    with builder.tile_code(loaded.load.args[1 + loaded.axis]) as (number,):
        position = builder.value_of(2 * cast(number, int64) + half)
    piece, tile = loaded.again(builder, middle, position)
    plan.pieces[piece] = plan.pieces.get(loaded.load, loaded.load)
    return tile
