"""Waits for each asynchronous product at its first use, and releases each slot after its last.

Between a product's start and its wait, the warps are free to do other work. A wait names the
product's operands, so that they stay in their registers and slots until it is over.

    %1 = acquire_slot(ring=ring0)               %1 = acquire_slot(ring=ring0)
    %2 = wgmma(%1, ...)                         %4 = wgmma(%1, ...)
    ...                                  ->     ...
    %3 = exp(%2)                                %2 = wait_mma(%4, %1, ..., pending=0)
                                                release_slot(ring=ring0)
                                                %3 = exp(%2)

`overlap.py` has already placed the waits and releases of products that outlast their iteration.
"""

from collections.abc import Collection, Iterable

from ...ir.builder import insert_after, insert_before
from ...ir.program import Call, If, Program, Statement, Value, is_call
from ...language.core.base import Operation
from ..analysis.liveness import SharedLiveness, shared_tiles_used_by
from ..operations import AcquireSlot, ProxyFence, ReleaseSlot, Ring, UnitMma, WaitMma, is_async_mma
from ..plan import Plan
from .overlap import async_products, wait_for


def place_waits(program: Program, plan: Plan) -> None:
    """No product stays in flight into a loop or a branch, where ptxas could not follow it."""
    overlapped = {product for loop in plan.overlapped for product in loop.in_flight}
    for run in program.all_straight_runs():
        if async_products(run):
            _wait_at_first_use(run, overlapped)


def _wait_at_first_use(run: list[Call[Operation]], overlapped: Collection[Statement]) -> None:
    issued: list[Call[UnitMma]] = []
    awaited: dict[Value, Call[UnitMma]] = {}  # the products in flight, by their final results

    def wait(result: Value) -> Call[WaitMma]:
        product = awaited.pop(result)
        product.define(Value(result.spec, result.layout))
        later = len(issued) - 1 - issued.index(product)
        call = wait_for(product, later, product.result, *product.args[:2])
        call.define(result)
        return call

    for call in run:
        insert_before(call, *map(wait, [result for result in awaited if result in call.args]))
        for product in async_products([call]):
            issued.append(product)
            if product not in overlapped:
                awaited[product.result] = product
    insert_after(run[-1], *map(wait, list(awaited)))


def release_slots(program: Program, plan: Plan) -> None:
    if not plan.producer:
        return
    liveness = SharedLiveness(program)
    held = {slot for loop in plan.overlapped for slot in loop.slots}

    def releases(dead: Iterable[Statement]) -> list[Statement]:
        slots = [each for each in dead if is_call(each, AcquireSlot) and each not in held]
        slots.sort(key=lambda slot: slot.operation.ring.number)
        return [Call(ReleaseSlot(slot.operation.ring), [], slot.location) for slot in slots]

    for statement in program.walk():
        before = liveness.before[statement]
        if isinstance(statement, If):
            # Each arm releases what it uses after that use, and the rest at its start.
            for arm in statement.regions:
                arm.insert(0, *releases(before - liveness.before[arm]))
        elif calls := releases({statement, *before} - liveness.after[statement]):
            insert_after(statement, *calls)
    rings = _rings_read_by_threads(program)
    _fence_before_releases(program, {ring for ring in rings if ring.by_tma})
    # One lane could signal for its warp, but compute-sanitizer would report the others' reads.
    for ring in rings:
        ring.freed_by_every_lane = not ring.by_tma


def _rings_read_by_threads(program: Program) -> set[Ring]:
    return {
        owner.operation.ring
        for call in program.calls()
        if not (is_async_mma(call.operation) or isinstance(call.operation, WaitMma))
        if not call.result.in_shared_memory
        for owner in shared_tiles_used_by(call)
        if isinstance(owner.operation, AcquireSlot)
    }


def _fence_before_releases(program: Program, rings: set[Ring]) -> None:
    """A wait ends the reads of a product, but TMA can overtake a thread's loads unless fenced."""
    for region in program.all_regions():
        fenced = False
        for statement in region.take_all():
            if not is_call(statement, ReleaseSlot):
                fenced = False
            elif statement.operation.ring in rings and not fenced:
                region.append(Call(ProxyFence(), [], statement.location))
                fenced = True
            region.append(statement)
