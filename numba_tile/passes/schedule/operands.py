"""Has TMA do a cast to tfloat32, so that an asynchronous unit can read its operand from the ring.

Such a unit can take its left operand from registers, but its right one only from shared memory. A
right operand that the threads cast would have to go back there, between two barriers.

    %1 = load(b, k, j)                      ->      %1 = rounding_load(b, k, j)
    %2 = cast(%1) to tfloat32                       %2 = reshape(%1)
"""

from collections.abc import Mapping, Sequence

from ...ir.program import Call, Program, Statement, Value
from ...ir.queries import is_defined_in, loops_around, users
from ...language.core.base import Operation, TileSpec
from ...language.core.memory import Gather, Load
from ...language.core.numbers import Cast
from ...language.core.views import Reshape
from ...language.dtypes import float32, tfloat32
from ...language.modes import RoundingMode
from ...layout.fragments import outer_and_depth
from ...layout.linear import position_in
from ..analysis.coalescing import footprint
from ..analysis.facts import view_map
from ..analysis.liveness import SharedView
from ..analysis.tensor_maps import tma_obstacle
from ..operations import RoundingLoad, UnitMma
from ..plan import Plan

_ROUNDINGS = Cast(tfloat32), Cast(tfloat32, RoundingMode.RN)


def round_while_loading(program: Program, plan: Plan) -> None:
    for load in plan.pipelined:
        if load.result.dtype is not float32 or tma_obstacle(load, plan.facts, plan.target):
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


def staged_bytes(plan: Plan, product: Call[Operation], side: int) -> int:
    """What each iteration would write to shared memory, if this operand were the right one."""
    operand, loops = product.args[side], loops_around(product.parent)
    outer, depth = outer_and_depth(operand.shape, side)
    nearest = _contiguous_bit(plan, operand)
    can_transpose = plan.units[0].can_transpose(operand.dtype.itemsize, outer)
    is_readable = nearest in depth or (nearest and can_transpose)
    is_renewed = loops and is_defined_in(operand, loops[0])
    return operand.padded_bytes if is_renewed and not is_readable else 0


def _contiguous_bit(plan: Plan, tile: Value) -> int:
    """The bit of its index that steps to the next element in memory. 0 if it is computed."""
    if tile.call and isinstance(tile.operation, Load | Gather):
        return next(iter(footprint(tile.call, plan.facts).bits), 0)
    if tile.operation in _ROUNDINGS and tile.sources[0].dtype is float32:
        return _contiguous_bit(plan, tile.sources[0])
    if not isinstance(tile.operation, SharedView):
        return 0
    nearest = _contiguous_bit(plan, tile.sources[0])
    return position_in(view_map(tile.operation, tile.sources[0].shape), nearest)
