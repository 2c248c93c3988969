"""Keeps a loop's last asynchronous products in flight while its next iteration starts.

If the loop only carries a product's result, nothing has to wait for it until that result is used,
or until the next iteration has given the tensor cores more work. They then never go idle. The slots
that the product reads are released at that later wait.

    for k ... carrying (%sum = ...):            for k ... carrying (%sum = ...):
        %1 = acquire_slot(ring=ring0)               %1 = acquire_slot(ring=ring0)
        yield wgmma(%1, ..., %sum)        ->        %2 = wgmma(%1, ..., %sum)
                                                    wait_mma(pending=1)
                                                    release_slot(ring=ring0, keep=1)
                                                    yield %2
                                                wait_mma(pending=0)
                                                release_slot(ring=ring0)

The numbers C7514 and C7515 below are ptxas's warnings that it has serialised every `wgmma`.
"""

import itertools
from collections.abc import Sequence

from ...ir.builder import insert_after, insert_before
from ...ir.program import Call, Carried, Loop, Program, Statement, Value, While, is_call
from ...ir.queries import backward_slice, is_defined_in, users
from ...ir.rewriting import replace_uses
from ...language.core.base import TileSpec
from ..analysis.liveness import owner_of, shared_tiles_used_by
from ..operations import AcquireSlot, ReleaseSlot, UnitMma, WaitMma
from ..plan import OverlappedLoop, Plan
from .multicast import LARGE_CLUSTER, LARGE_CLUSTER_OCCUPANCY, SMALL_SLOT_BYTES
from .product_order import Users, async_products, stretches


def wait_for(product: Call[UnitMma], pending: int, *operands: Value) -> Call[WaitMma]:
    wait = Call(WaitMma(product.operation.unit, pending), operands, product.location)
    wait.result.layout = operands[0].layout if operands else None
    return wait


def overlap_iterations(program: Program, plan: Plan) -> None:
    if not _has_slots_to_spare(program, plan):
        return
    for loop in program.loops():
        is_innermost = not any(region.loops() for region in loop.regions)
        if is_innermost and async_products(loop.body.statements):
            readers = users(program)
            if (found := _examine(loop, readers)).in_flight:
                _pin_initial_values(found)
                _wait_in_next_iteration(found, readers)
                _wait_after_loop(found, readers)
                plan.overlapped.append(found)


def _has_slots_to_spare(program: Program, plan: Plan) -> bool:
    """A lone product in flight holds two slots of each ring, and loading ahead needs a third."""
    slot_bytes = sum(ring.slot_bytes for ring in plan.rings if ring.in_loop)
    is_crowded = plan.cluster == LARGE_CLUSTER and slot_bytes <= SMALL_SLOT_BYTES
    blocks = LARGE_CLUSTER_OCCUPANCY if is_crowded else 1
    has_three = 3 * slot_bytes * blocks <= plan.shared_limit and plan.hints.stages != 2
    return has_three or any(
        len(async_products(region.statements)) > 1 for region in program.all_regions()
    )


def _examine(loop: Loop, readers: Users) -> OverlappedLoop:
    products = async_products([each for region in loop.regions for each in region.walk()])
    last_run = next((run for run in stretches(loop.body) if products[-1] in run), [])
    in_flight: dict[Call[UnitMma], Carried] = {}
    slots: set[Statement] = set()
    for product in reversed(products):
        carried = _only_carried(product, loop, readers) if product in last_run else None
        renewed = [t for t in shared_tiles_used_by(product) if is_defined_in(t.result, loop)]
        # Any other tile in shared memory has one buffer, which the next iteration would overwrite.
        if not carried or not all(isinstance(tile.operation, AcquireSlot) for tile in renewed):
            break
        in_flight[product] = carried
        slots.update(renewed)
    in_order = [call for call in loop.body.calls_of(AcquireSlot) if call in slots]
    return OverlappedLoop(loop, products, in_flight, in_order)


def _only_carried(product: Call[UnitMma], loop: Loop, readers: Users) -> Carried | None:
    """The phi that carries the product's result, if nothing reads it before the body restarts."""
    if list(readers[product.result]) != [loop]:
        return None
    (carried,) = (phi for phi in loop.phis if phi.next is product.result)
    test = loop.test.walk() if isinstance(loop, While) else []
    return carried if set(test).isdisjoint(readers[carried.current]) else None


def _pin_initial_values(found: OverlappedLoop) -> None:
    """Passes the initial values through a wait that has nothing to wait for.

    LLVM would set constant ones again on the path that skips the loop, which ptxas takes for a
    write to a product in flight (C7515).
    """
    for product, carried in found.in_flight.items():
        insert_before(found.loop, wait := wait_for(product, 0, carried.initial))
        carried.initial = wait.result


def _wait_in_next_iteration(found: OverlappedLoop, all_readers: Users) -> None:
    body, in_flight = found.loop.body, found.in_flight
    first_run = list(itertools.takewhile(lambda each: isinstance(each, Call), body.statements))
    readers = [user for carried in in_flight.values() for user in all_readers[carried.current]]
    if _only_adds_on(found, readers, first_run):
        position = max(map(first_run.index, readers)) + 1
        waits = [wait_for(found.products[-1], len(in_flight))]
    else:
        position = _first_chance_to_wait(
            first_run, {*readers, *_operand_writers(found), *in_flight}
        )
        # The wait is for everything. Were a new product left in flight, ptxas would give C7514.
        waits = [wait_for(product, 0, carried.current) for product, carried in in_flight.items()]
        replace_uses(readers, {wait.args[0]: wait.result for wait in waits})
    taken = [each.operation.ring for each in first_run[:position] if is_call(each, AcquireSlot)]
    releases = [
        Call(ReleaseSlot(slot.operation.ring, taken.count(slot.operation.ring)), [], slot.location)
        for slot in found.slots
    ]
    body.insert(position, *waits, *releases)


def _only_adds_on(
    found: OverlappedLoop, readers: Sequence[Statement], first_run: Sequence[Statement]
) -> bool:
    """Whether the iteration starts with products that add to those in flight, one to each.

    The unit keeps their order, so the wait can come after them.
    """
    first = async_products(first_run)[: len(found.in_flight)]
    totals = {carried.current for carried in found.in_flight.values()}
    return (
        len(readers) == len(first) == len(totals)
        and {total for product in first for total in product.args[2:]} == totals
        and not any(product.args[0].in_registers for product in found.in_flight)
        and all(slot.operation.ring.loads == 1 or len(first) == 1 for slot in found.slots)
    )


def _operand_writers(found: OverlappedLoop) -> list[Statement]:
    """What may write to the registers from which a product in flight takes its left operand."""
    return [
        value.call
        for left in (product.args[0] for product in found.in_flight)
        if left.in_registers
        for value in backward_slice([left])
        if value.call and isinstance(value.spec, TileSpec)
        if value.shape and value.in_registers and value.dtype is left.dtype
    ]


def _first_chance_to_wait(run: Sequence[Statement], dependent: set[Statement]) -> int:
    """Just after the first product has started, unless something needs the wait before that."""
    for position, statement in enumerate(run):
        if statement in dependent:
            return position
        if async_products([statement]):
            return position + 1
    return len(run)


def _wait_after_loop(found: OverlappedLoop, readers: Users) -> None:
    after: list[Statement] = []
    for product, carried in found.in_flight.items():
        owners = [owner_of(arg) for arg in product.args if arg.in_shared_memory]
        lasting = [owner.result for owner in owners if owner not in found.slots]
        after.append(wait := wait_for(product, 0, carried.result, *lasting))
        replace_uses(readers[carried.result], {carried.result: wait.result})
    after += [Call(ReleaseSlot(slot.operation.ring), [], slot.location) for slot in found.slots]
    insert_after(found.loop, *after)
