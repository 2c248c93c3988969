"""Moves a small load above the stores before it, so that it is in flight with the previous load.

ptxas does not know that two arrays are apart, so it keeps a load behind every earlier store. That
store waits for its own data, and so a kernel that updates two arrays waits for memory twice.

    %1 = load(q, %i)                    %1 = load(q, %i)
    store(q, %i, neg(%1))       ->      %2 = load(k, %i)
    %2 = load(k, %i)                    store(q, %i, neg(%1))
"""

from ...ir.builder import insert_after
from ...ir.program import Call, Program, is_call
from ...ir.queries import backward_slice
from ...language.core.base import Operation
from ...language.core.memory import Load, Scatter, Store
from ...language.modes import MemoryOrder
from ...target import WARP_SIZE
from ..analysis.effects import written_by
from ..operations import UnitMma
from ..plan import Plan

_MOST_EARLY_BYTES = 64  # that each thread holds for loads that have moved to one place


def start_loads_early(program: Program, plan: Plan) -> None:
    if program.calls_of(UnitMma):  # Products need the registers.
        return
    for run in program.all_straight_runs():
        previous: Call[Load] | None = None
        room = 0
        between: list[Call[Operation]] = []
        for call in run:
            if not is_call(call, Load) or call.operation.has_effect:
                between.append(call)
                continue
            room -= call.result.padded_bytes
            moving = _to_move(call, between, plan) if previous and room >= 0 else []
            if previous and moving:
                for each in moving:
                    each.remove()
                insert_after(previous, *moving)
                between = [each for each in between if each not in moving]
            else:
                between, room = [], _MOST_EARLY_BYTES * WARP_SIZE * plan.warps
            previous = call


def _to_move(load: Call[Load], between: list[Call[Operation]], plan: Plan) -> list[Call[Operation]]:
    """The load, after the calls that compute its index. Empty if it can't or need not move."""
    origins = plan.facts.array(load.args[0]).origins
    effects = [call for call in between if call.operation.has_effect]
    can_pass = all(
        isinstance(call.operation, Store | Scatter)
        and call.operation.order is MemoryOrder.WEAK
        and origins.isdisjoint(written_by(call, plan.facts))
        for call in effects
    )
    if not (effects and can_pass):
        return []
    needed = backward_slice(load.args, through=lambda value: value.definition in between)
    index = [call for call in between if call.result in needed]
    is_cheap = all(call.operation.can_speculate and not call.result.is_tile for call in index)
    reads_tiles = any(arg.is_tile for call in index for arg in call.args)
    return [*index, load] if is_cheap and not reads_tiles else []
