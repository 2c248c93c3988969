"""Orders the asynchronous products of a region, so that the tensor cores work while the warps do.

The tensor cores take products in the order in which they start. So a product whose result the
region goes on to use starts as soon as its operands are ready, if there are registers for that
result. It passes those that are only carried to the next iteration, since they can wait.

    %1 = wgmma(%k, %q)                          %1 = wgmma(%k, %q)
    %2 = exp(%1)                                %4 = wgmma(%v, %g)
    %3 = wgmma(%2, %g, %sum)            ->      %2 = exp(%1)
    %4 = wgmma(%v, %g)                          %3 = wgmma(%2, %g, %sum)
    %5 = mul(%2, %4)                            %5 = mul(%2, %4)
"""

import itertools
from collections.abc import Mapping, Sequence

from ...ir.builder import insert_before
from ...ir.program import Call, If, Loop, Program, Region, Statement, Value, is_call
from ...ir.queries import users
from ...language.core.base import Operation
from ...language.core.elementwise import Elementwise
from ...language.core.memory import Access
from ...language.core.threads import Map
from ..analysis.liveness import SharedView
from ..analysis.pressure import reads_of, register_pressure, registers_of
from ..layouts.rules import recomputable_tiles
from ..operations import AcquireSlot, ToShared, UnitMma, is_async_mma
from ..plan import Plan
from .warps import MOST_TILE_REGISTERS

_BRANCH_FREE = {"add", "sub", "mul", "negative", "abs", "minimum", "maximum", "exp", "exp2"}

Users = Mapping[Value, Sequence[Statement]]


def async_products(statements: Sequence[Statement]) -> list[Call[UnitMma]]:
    return [each for each in statements if is_call(each, UnitMma) and is_async_mma(each.operation)]


def stretches(region: Region) -> list[list[Statement]]:
    """The region's own statements, in groups all through which a product can stay in flight.

    ptxas can follow a product past a branch, but not into a loop or an arm with other products.
    """

    def is_simple(statement: Statement) -> bool:
        if not isinstance(statement, If):
            return isinstance(statement, Call)
        return not any(arm.loops() or arm.calls_of(UnitMma) for arm in statement.regions)

    groups = itertools.groupby(region.statements, is_simple)
    return [list(group) for is_stretch, group in groups if is_stretch]


def order_products(program: Program, plan: Plan) -> None:
    if len(async_products(program.walk())) < 2:
        return
    readers, recomputable = users(program), recomputable_tiles(program)
    for region in program.all_regions():
        for product in async_products(region.statements)[1:]:
            if not _is_only_carried(product, readers):
                _start_early(product, readers, register_pressure(region, recomputable))
        for slot in [each for each in region.statements if is_call(each, AcquireSlot)]:
            if not slot.operation.ring.rides_along and slot.operation.ring.in_loop:
                _acquire_late(slot, readers)
        for stretch in stretches(region):
            _start_sums_together(stretch, readers)


def _start_sums_together(stretch: Sequence[Statement], readers: Users) -> None:
    """Moves a carried product down to the last one, if there may be a branch between the two.

    ptxas would lose track of the first one's operands there, and serialise them all (C7513).
    """
    sums = [product for product in async_products(stretch) if _is_a_sum(product, readers)]
    for product in sums[:-1]:
        if any(map(_may_branch, stretch[stretch.index(product) : stretch.index(sums[-1])])):
            product.remove()
            insert_before(sums[-1], product)


def _is_a_sum(product: Call[UnitMma], readers: Users) -> bool:
    return product.args[0].in_registers and all(
        isinstance(user, Loop) for user in readers[product.result]
    )


def _may_branch(statement: Statement) -> bool:
    if is_call(statement, Elementwise):
        return statement.result.dtype.is_float and statement.operation.function not in _BRANCH_FREE
    return not isinstance(statement, Call) or isinstance(
        statement.operation, Access | Map | AcquireSlot
    )


def _is_only_carried(product: Call[UnitMma], readers: Users) -> bool:
    """Whether its result goes only to a phi, or on through other such products."""
    return all(
        product.result not in user.args
        or (
            is_call(user, UnitMma)
            and product.result not in user.args[:2]
            and _is_only_carried(user, readers)
        )
        for user in readers[product.result]
    )


def _start_early(product: Call[UnitMma], readers: Users, pressure: Mapping[Statement, int]) -> None:
    """Moves it up, along with the calls that do no more than hand it its operands."""
    (stretch,) = (each for each in stretches(product.parent) if product in each)
    needed, room = set(product.args), MOST_TILE_REGISTERS - registers_of(product.result)
    moving, place = [], None
    for statement in reversed(stretch[: stretch.index(product)]):
        if not needed.isdisjoint(statement.results):
            if not _only_hands_over(statement):
                break
            moving.append(statement)
            needed.update(statement.args)
        elif _must_stay_ahead(statement, readers) or pressure[statement] > room:
            break
        else:
            place = statement, len(moving)
    if place:
        below, count = place
        for statement in (*reversed(moving[:count]), product):
            statement.remove()
            insert_before(below, statement)


def _acquire_late(slot: Call[AcquireSlot], readers: Users) -> None:
    """Moves the wait for a slot down to its first use, which gives the load longer to arrive.

    It passes no carried product, since ptxas loses track of one around a wait's loop (C7513).
    """
    body, moving = slot.parent.statements, list[Call[Operation]]([slot])
    for statement in body[body.index(slot) + 1 :]:
        is_user = any(each.result in reads_of(statement) for each in moving)
        if is_user and isinstance(statement, Call) and isinstance(statement.operation, SharedView):
            moving.append(statement)
        elif is_user or (is_call(statement, UnitMma) and _is_only_carried(statement, readers)):
            for each in moving:
                each.remove()
            return insert_before(statement, *moving)


def _only_hands_over(statement: Statement) -> bool:
    if is_call(statement, AcquireSlot):
        return statement.operation.ring.loads == 1  # A ring's tiles must be taken in order.
    return isinstance(statement, Call) and isinstance(statement.operation, SharedView | ToShared)


def _must_stay_ahead(statement: Statement, readers: Users) -> bool:
    """Products whose results are used keep their order. No slot is awaited before an effect."""
    if is_call(statement, UnitMma):
        return not _is_only_carried(statement, readers)
    calls = [statement, *(call for arm in statement.regions for call in arm.calls())]
    operations = [call.operation for call in calls if isinstance(call, Call)]
    return any(each.has_effect and not isinstance(each, AcquireSlot) for each in operations)
