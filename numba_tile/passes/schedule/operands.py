"""Rewrites pipelined products, so that an asynchronous unit can read its operands from the rings.

Such a unit can take its left operand from registers, but its right one only from shared memory. A
right operand that is computed would have to go back there, between two barriers, and nothing could
overlap with that. Two rewrites avoid it.

`round_while_loading` has TMA do a cast to tfloat32:

    %1 = load(b, k, j)                      ->      %1 = rounding_load(b, k, j)
    %2 = cast(%1) to tfloat32                       %2 = reshape(%1)

`swap_operands` uses (A B)^T = B^T A^T, so that the computed operand is on the left. The loop then
carries the transposed sum, and a transpose is only a change of layout:

    yield wgmma(%a, cast(%b), %sum)         ->      yield wgmma(cast(%b)^T, %a^T, %sum^T)
"""

from collections.abc import Mapping, Sequence

from ...ir.builder import insert_after, insert_before
from ...ir.program import Call, Carried, Loop, Program, Statement, Value
from ...ir.queries import users
from ...ir.rewriting import replace_uses
from ...language.core.base import Operation, TileSpec
from ...language.core.numbers import Cast
from ...language.core.views import Permute, Reshape
from ...language.dtypes import float32, tfloat32
from ...language.modes import RoundingMode
from ...layout.fragments import outer_and_depth
from ...layout.linear import position_in
from ..analysis.coalescing import footprint
from ..analysis.facts import view_map
from ..analysis.liveness import SharedView
from ..operations import RoundingLoad, UnitMma
from ..plan import Plan
from .fills import tma_load_obstacle

_ROUNDINGS = Cast(tfloat32), Cast(tfloat32, RoundingMode.RN)
_TRANSPOSE = Permute((1, 0))


def round_while_loading(program: Program, plan: Plan) -> None:
    for load in plan.pipelined:
        if load.result.dtype is not float32 or tma_load_obstacle(plan, load):
            continue
        if calls := _chain_to_products(load, users(program)):
            load.become(RoundingLoad(**vars(load.operation)), load.args)
            for call in calls:
                call.result.spec = TileSpec(tfloat32, call.result.shape)
                if call.operation in _ROUNDINGS:
                    call.become(Reshape(call.result.shape), call.args)


def _chain_to_products(
    load: Call[Operation], readers: Mapping[Value, Sequence[Statement]]
) -> list[Call[Operation]] | None:
    """The calls from `load` up to its products. None if anything wants its tile as float32."""
    calls = [load]
    for call in calls:
        for user in readers[call.result]:
            if not isinstance(user, Call):
                return None
            if isinstance(user.operation, SharedView) or user.operation in _ROUNDINGS:
                calls.append(user)
            elif not isinstance(user.operation, UnitMma) or call.result.dtype is not tfloat32:
                return None
    return calls


def swap_operands(program: Program, plan: Plan) -> None:
    for product in program.calls_of(UnitMma) if plan.pipelined else ():
        unit, total_spec = product.operation.unit, product.operation.spec
        if not unit.is_asynchronous or len(total_spec.shape) != 2:
            continue
        right = TileSpec(product.args[1].dtype, product.args[1].shape)
        if unit.obstacle(_TRANSPOSE.result(right), _TRANSPOSE.result(total_spec)):
            continue
        is_one_sided = _is_readable(plan, product, 0) and not _is_readable(plan, product, 1)
        if is_one_sided and (total := _running_total(program, product)):
            _transpose(program, product, total)
            plan.swapped.add(product.location)


def _is_readable(plan: Plan, product: Call[UnitMma], side: int) -> bool:
    operand = product.args[side]
    outer, depth = outer_and_depth(operand.shape, side)
    nearest = _contiguous_bit(plan, operand)
    can_transpose = product.operation.unit.can_transpose(operand.dtype.itemsize, outer)
    return bool(nearest) and (nearest in depth or can_transpose)


def _contiguous_bit(plan: Plan, tile: Value) -> int:
    """The bit of its index that steps to the next element in a ring. 0 if it is not in a ring."""
    if tile.call and tile.call in plan.pipelined:
        return footprint(tile.call, plan.facts).bits[0]
    if not isinstance(tile.operation, SharedView):
        return 0
    nearest = _contiguous_bit(plan, tile.sources[0])
    return position_in(view_map(tile.operation, tile.sources[0].shape), nearest)


def _running_total(program: Program, product: Call[UnitMma]) -> Carried | None:
    """The phi in which a loop carries the sum from this product straight back to it."""
    total = product.args[2].phi if product.operation.accumulates else None
    if not isinstance(total, Carried) or len(users(program)[product.result]) != 1:
        return None
    return total if total.current is product.args[2] and total.next is product.result else None


def _transpose(program: Program, product: Call[UnitMma], total: Carried) -> None:
    loop, readers = total.result.definition, users(program)
    assert isinstance(loop, Loop)

    def transposed(tile: Value, user: Statement) -> Value:
        insert_before(user, view := Call(_TRANSPOSE, [tile], user.location))
        return view.result

    spec = _TRANSPOSE.result(product.operation.spec)
    total.initial = transposed(total.initial, loop)
    product.result.spec = total.current.spec = total.result.spec = spec
    left, right = (transposed(tile, product) for tile in product.args[:2])
    product.become(UnitMma(product.operation.unit, spec), [right, left, total.current])

    # Every other reader of the sum gets a view of it the right way round.
    for region in loop.regions:
        view = Call(_TRANSPOSE, [total.current], product.location)
        others = [each for each in region.walk() if each is not product]
        replace_uses(
            [*others, loop] if region is loop.body else others, {total.current: view.result}
        )
        region.insert(0, view)
    insert_after(loop, view := Call(_TRANSPOSE, [total.result], product.location))
    replace_uses(readers[total.result], {total.result: view.result})
