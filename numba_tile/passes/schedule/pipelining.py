"""Builds a software pipeline by warp specialisation: a producer warpgroup loads ahead of the rest.

A product can't start until its operands have arrived, which takes about as long as several
products. So the loads that feed products move to warps of their own, which fill ring buffers in
shared memory. The producer is a *slice* of the kernel: a copy that keeps only those loads, and
the indices, loops and branches that they depend on. Both roles follow the same control flow, so
they meet each ring's tiles in the same order, whatever that control flow is.

    for k in range(0, n, 1) carrying (...):         if is_consumer():
        %1 = load(a, i, k)                              for k in range(0, n, 1) carrying (...):
        yield wgmma(%1, ...)                 ->             %1 = acquire_slot(ring=ring0)
                                                            yield wgmma(%1, ...)
                                                    else:
                                                        for k in range(0, n, 1):
                                                            fill_by_tma(a.map, i, k, ring=ring0)
"""

from collections.abc import Collection, Sequence
from types import UnionType

from ...ir.builder import insert_after, insert_before
from ...ir.program import Call, If, Program, Statement, Value, is_call
from ...ir.queries import backward_slice, dependencies, loops_around, may_run_before, users
from ...ir.rewriting import clone, keep_only
from ...language.core.base import Operation, WindowSpec
from ...language.core.collective import Combining, Reduce
from ...language.core.elementwise import Elementwise, Select
from ...language.core.memory import Access, Atomic, Gather, Load
from ...language.core.numbers import Bitcast, Cast
from ...language.core.threads import Map
from ...language.core.views import Broadcast
from ...language.pieces import Concatenate
from ...target import WARPGROUP
from ...transforms.simplify import remove_dead_code
from ..analysis.effects import thread_code_in, written_arrays
from ..analysis.facts import find_facts
from ..analysis.liveness import SharedView
from ..analysis.tensor_maps import tma_obstacle
from ..obstacles import NoPipeline, Obstacle, first_of
from ..operations import AcquireSlot, BeginRole, EndRole, Fill, IsConsumer, UnitMma
from ..plan import PipelinedLoad, Plan
from ..window_operations import CopyToWindow
from .fills import add_rings, async_copy_obstacle
from .warps import fits_beside_a_producer

_BETWEEN_LOAD_AND_PRODUCT = SharedView | Concatenate | Cast | Bitcast | Elementwise | Select
_SMALLEST_TILE_BYTES = 512  # A quarter of that will do for TMA, or for a tile that rides along.
_LARGEST_COPIED_RIDER_BYTES = 2048
_MOST_INDEX_ELEMENTS = 2048  # The producer has few registers for a tile that it scans or reduces.


def choose_pipelined_loads(program: Program, plan: Plan) -> None:
    """Chooses none unless at least one feeds a product in a loop."""
    factors = [arg for call in program.calls_of(UnitMma) for arg in call.args[:2]]
    operands = _sources(factors, _BETWEEN_LOAD_AND_PRODUCT)
    ingredients = _sources(factors, _BETWEEN_LOAD_AND_PRODUCT | Broadcast)
    indirect = _reaching_products_from_loops(factors)
    acquires = _waits_for_others(program)
    obstacles = {
        load: _obstacle(program, plan, load, acquires, load.result not in operands)
        if load.result in operands or _can_ride_along(program, plan, load, ingredients)
        else (NoPipeline.INDIRECT if load.result in indirect else NoPipeline.NO_PRODUCT)
        for load in program.calls_of(Access)
        if isinstance(load.operation, Load | Gather)
    }
    loads = [load for load, obstacle in obstacles.items() if not obstacle]
    looped = [load for load in loads if load.result in operands and loops_around(load.parent)]
    # The barriers of a calling kernel, or of linked C++, would wait for the producer's warps too.
    has_foreign_barriers = plan.cooperative or any(c.linked_files for c in thread_code_in(program))
    common = first_of(
        {
            NoPipeline.NO_LOOP: not looped,
            NoPipeline.THREAD_CODE: has_foreign_barriers,
        }
    )
    for load, obstacle in obstacles.items():
        plan.record(load, obstacle or common)
    for copy in (copy for copy in program.calls_of(CopyToWindow) if copy.result in indirect):
        plan.record(copy, NoPipeline.INDIRECT)
    if not common:
        plan.pipelined = {load: PipelinedLoad(bool(loops_around(load.parent))) for load in loads}
        for load in (load for load in loads if load.result not in operands):
            plan.pipelined[load].rides_along = True
            _move_above_products(load)


def _sources(tiles: Sequence[Value], kinds: UnionType) -> set[Value]:
    return backward_slice(tiles, through=lambda value: isinstance(value.operation, kinds))


def _reaching_products_from_loops(factors: Sequence[Value]) -> set[Value]:
    """The tiles and windows in loops whose elements become these factors, by whatever way."""

    def passes_elements_on(value: Value) -> bool:
        ends = Access | CopyToWindow | Broadcast | Reduce | UnitMma
        return has_elements(value) and not isinstance(value.operation, ends)

    def has_elements(value: Value) -> bool:
        return value.is_tile or isinstance(value.spec, WindowSpec)

    found = filter(has_elements, backward_slice(factors, through=passes_elements_on))
    return {value for value in found if value.call and loops_around(value.call.parent)}


def _move_above_products(load: Call[Access]) -> None:
    """A wait for a slot is a loop, and ptxas loses track of products around one (warning C7513)."""
    body, needed = load.parent.statements, dependencies([load])
    first = next((each for each in body if is_call(each, UnitMma)), load)
    moving = [each for each in body[body.index(first) : body.index(load) + 1] if each in needed]
    if first is not load and all(isinstance(each, Call) for each in moving):
        for statement in moving:
            statement.remove()
            insert_before(first, statement)


def _waits_for_others(program: Program) -> list[Statement]:
    """The calls that acquire. A block that uses no atomic's result can't rely on what they saw."""
    acquires, readers = [c for c in program.calls() if c.operation.acquires], users(program)
    ordered = [call for call in program.calls_of(Access) if call.operation.has_effect]
    looks = any(readers[call.result] for call in ordered)
    return [call for call in acquires if looks or not isinstance(call.operation, Atomic)]


def _can_ride_along(
    program: Program, plan: Plan, load: Call[Access], ingredients: Collection[Value]
) -> bool:
    """Whether it is in a loop with products, and the producer can afford to make it.

    TMA costs the producer one instruction. Any other way needs all of its warps, and registers that
    the consumers then lack. That pays for a scale of an operand, which a product would wait for,
    and for a small tile beside a lone product, which leaves no other work to hide the load behind.
    """
    loops = loops_around(load.parent)
    products = loops[0].body.calls_of(UnitMma) if loops and not loops[0].body.loops() else []
    if not (products and load.result.is_tile):
        return False
    if not tma_obstacle(load, plan.facts, plan.target):
        return True
    can_copy = not async_copy_obstacle(plan, load)
    if load.result in ingredients:
        return can_copy or (plan.target.has_tma and fits_beside_a_producer(program, plan))
    is_lone = len({product.location for product in products}) == 1
    is_small = load.result.padded_bytes <= _LARGEST_COPIED_RIDER_BYTES
    return can_copy and is_lone and is_small and plan.target.has_tma


def _obstacle(
    program: Program, plan: Plan, load: Call[Access], acquires: Sequence[Statement], is_rider: bool
) -> Obstacle | None:
    """None if the producer could run ahead with this load, and that would pay."""
    written = written_arrays(program, plan.facts)
    needed = [each for each in dependencies([load]) - {load} if isinstance(each, Call)]

    def may_change(call: Call[Operation]) -> bool:
        is_access = isinstance(call.operation, Access)
        return is_access and not written.isdisjoint(plan.facts.array(call.args[0]).origins)

    def needs_consumers(call: Call[Operation]) -> bool:
        operation = call.operation
        if isinstance(operation, Combining):
            return call.args[0].padded_size > _MOST_INDEX_ELEMENTS or not operation.can_speculate
        return operation.has_effect or isinstance(operation, UnitMma | Map)

    size = load.result.size * load.result.dtype.itemsize
    is_cheap = is_rider or not tma_obstacle(load, plan.facts, plan.target)
    least = _SMALLEST_TILE_BYTES // (4 if is_cheap else 1)
    return first_of(
        {
            NoPipeline.ORDERED: load.operation.has_effect,
            NoPipeline.WRITTEN: may_change(load),
            NoPipeline.INDEX_WRITTEN: any(map(may_change, needed)),
            NoPipeline.INDEX_COMPUTED: any(map(needs_consumers, needed)),
            NoPipeline.AFTER_ACQUIRE: any(may_run_before(call, load) for call in acquires),
            NoPipeline.SMALL_TILE: size < least,
            NoPipeline.NO_ROOM: load.result.padded_bytes > plan.most_slot_bytes,
        }
    )


def add_producer(program: Program, plan: Plan) -> None:
    if not plan.pipelined or plan.own_copies:
        return
    plan.warps = max(plan.warps, WARPGROUP)
    plan.facts = find_facts(program, plan.traits)
    # The fills go beside their loads at first, so that they are cloned along with everything else.
    fills = add_rings(program, plan)
    for load, calls in fills.items():
        insert_after(load, *calls)
    is_consumer = Call(IsConsumer())
    roles = If(is_consumer.result)
    consumer, plan.producer = roles.regions
    consumer.append(*program.take_all())
    program.append(is_consumer, roles)
    clone(consumer, plan.producer)
    keep_only(plan.producer, dependencies(plan.producer.calls_of(Fill)))
    for load, calls in fills.items():
        ring = calls[-1].operation.ring
        load.become(AcquireSlot(ring), [])
        load.result.layout = ring.layout
        calls[-1].remove()
    for role in roles.regions:
        role.insert(0, Call(BeginRole(producer=role is plan.producer)))
        role.append(Call(EndRole()))
    remove_dead_code(program)
    # One thread is enough to drive TMA, but not to hold a tile.
    has_tiles = any(
        call.result.is_tile or isinstance(call.result.spec, WindowSpec)
        for call in plan.producer.calls()
    )
    plan.producer_warps = WARPGROUP if has_tiles or not all(r.by_tma for r in plan.rings) else 1
    plan.facts = find_facts(program, plan.traits)
