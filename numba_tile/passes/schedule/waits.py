"""Waits for each asynchronous product at its first use, and releases each slot after its last.

Between a product's start and its wait, the warps are free to do other work. A wait names the
product's operands, so that they stay in their registers and slots until it is over.

    %1 = acquire_slot(ring=ring0)               %1 = acquire_slot(ring=ring0)
    %2 = wgmma(%1, ...)                         %4 = wgmma(%1, ...)
    ...                                  ->     ...
    %3 = exp(%2)                                %2 = wait_mma(%4, %1, ..., pending=0)
                                                release_slot(ring=ring0)
                                                %3 = exp(%2)

A product that only adds to an earlier one's result starts at once, and the wait comes after it.
`overlap.py` has already placed the waits and releases of products that outlast their iteration.
"""

from collections.abc import Collection, Iterable

from ...ir.builder import insert_after, insert_before
from ...ir.program import Call, If, Program, Statement, Value, is_call
from ...ir.queries import users
from ..analysis.liveness import SharedLiveness, shared_tiles_used_by
from ..analysis.pressure import reads_of
from ..operations import AcquireSlot, ProxyFence, ReleaseSlot, Ring, UnitMma, WaitMma, is_async_mma
from ..plan import Plan
from .overlap import wait_for
from .product_order import Users, async_products, stretches


def place_waits(program: Program, plan: Plan) -> None:
    if not async_products(program.walk()):
        return
    overlapped = {product for loop in plan.overlapped for product in loop.in_flight}
    readers = users(program)
    for stretch in [each for region in program.all_regions() for each in stretches(region)]:
        if async_products(stretch):
            _wait_at_first_use(stretch, overlapped, readers)


def _wait_at_first_use(
    stretch: list[Statement], overlapped: Collection[Statement], readers: Users
) -> None:
    issued: list[Call[UnitMma]] = []
    awaited: list[Call[UnitMma]] = []  # those in flight, oldest first

    def waits_up_to(last: Call[UnitMma], continued: bool = False) -> list[Call[WaitMma]]:
        """Products end in order, so the wait for one is also the wait for those before it."""
        count, later = awaited.index(last) + 1, len(issued) - 1 - issued.index(last)
        ended, awaited[:count] = awaited[:count], []
        return [_wait(each, later, gives=not (continued and each is last)) for each in ended]

    for statement in stretch:
        reads, after = reads_of(statement), []
        needed = [product for product in awaited if product.result in reads]
        continued = next((each for each in needed if _continues(statement, each, readers)), None)
        if others := [product for product in needed if product is not continued]:
            insert_before(statement, *waits_up_to(others[-1]))
        for product in async_products([statement]):
            issued.append(product)
            awaited += [product] * (product not in overlapped)
        if continued in awaited:
            after += waits_up_to(continued, continued=True)
        if awaited and statement is stretch[-1]:
            after += waits_up_to(awaited[-1])
        insert_after(statement, *after)


def _continues(statement: Statement, product: Call[UnitMma], readers: Users) -> bool:
    """Whether it only adds to the product's result, which the unit can do before that is ready."""
    adds = bool(async_products([statement])) and statement.args[2:] == [product.result]
    return adds and list(readers[product.result]) == [statement]


def _wait(product: Call[UnitMma], pending: int, gives: bool) -> Call[WaitMma]:
    """If it `gives` the result, every reader of the product now reads the wait."""
    if not gives:
        wait = WaitMma(product.operation.unit, pending, gives_result=False)
        return Call(wait, product.args[:2], product.location)
    result = product.result
    product.define(Value(result.spec, result.layout))
    call = wait_for(product, pending, product.result, *product.args[:2])
    call.define(result)
    return call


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
    # These are small, so it is better to hold them than to pay a fence for each.
    for region in {slot.parent for slot in program.calls_of(AcquireSlot)}:
        for release in [each for each in region.statements if is_call(each, ReleaseSlot)]:
            if release.operation.ring.rides_along:
                release.remove()
                region.append(release)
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
