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

from ...ir.builder import insert_after
from ...ir.program import Call, If, Program
from ...ir.queries import backward_slice, dependencies, loops_around, may_run_before
from ...ir.rewriting import clone, keep_only
from ...language.core.base import Operation
from ...language.core.elementwise import Elementwise, Select
from ...language.core.memory import Access, Gather, Load
from ...language.core.numbers import Bitcast, Cast
from ...language.pieces import Concatenate
from ...target import WARPGROUP
from ...transforms.simplify import remove_dead_code
from ..analysis.effects import thread_code_in, written_arrays
from ..analysis.facts import find_facts
from ..analysis.liveness import SharedView
from ..layouts.rules import LAYOUT_RULES
from ..obstacles import NoPipeline, Obstacle, first_of
from ..operations import AcquireSlot, BeginRole, EndRole, Fill, IsConsumer, UnitMma
from ..plan import PipelinedLoad, Plan
from .fills import add_ring

_BETWEEN_LOAD_AND_PRODUCT = SharedView | Concatenate | Cast | Bitcast | Elementwise | Select
_SMALLEST_TILE_BYTES = 512


def choose_pipelined_loads(program: Program, plan: Plan) -> None:
    """Chooses none unless at least one is in a loop."""
    operands = backward_slice(
        [arg for call in program.calls_of(UnitMma) for arg in call.args[:2]],
        through=lambda value: isinstance(value.operation, _BETWEEN_LOAD_AND_PRODUCT),
    )
    obstacles = {
        load: _obstacle(program, plan, load) if load.result in operands else NoPipeline.NO_PRODUCT
        for load in program.calls_of(Access)
        if isinstance(load.operation, Load | Gather)
    }
    loads = [load for load, obstacle in obstacles.items() if not obstacle]
    # The barriers of a calling kernel, or of linked C++, would wait for the producer's warps too.
    has_foreign_barriers = plan.cooperative or any(c.linked_files for c in thread_code_in(program))
    common = first_of(
        {
            NoPipeline.NO_LOOP: not any(loops_around(load.parent) for load in loads),
            NoPipeline.THREAD_CODE: has_foreign_barriers,
        }
    )
    for load, obstacle in obstacles.items():
        plan.record(load, obstacle or common)
    if not common:
        plan.pipelined = {load: PipelinedLoad(bool(loops_around(load.parent))) for load in loads}


def _obstacle(program: Program, plan: Plan, load: Call[Access]) -> Obstacle | None:
    """None if the producer could run ahead with this load, and that would pay."""
    written = written_arrays(program, plan.facts)
    needed = [each for each in dependencies([load]) - {load} if isinstance(each, Call)]
    acquires = [call for call in program.calls() if call.operation.acquires]

    def may_change(call: Call[Operation]) -> bool:
        is_access = isinstance(call.operation, Access)
        return is_access and not written.isdisjoint(plan.facts.array(call.args[0]).origins)

    def needs_consumers(call: Call[Operation]) -> bool:
        return call.operation.has_effect or not LAYOUT_RULES[call.operation].suits_the_producer

    size = load.result.size * load.result.dtype.itemsize
    return first_of(
        {
            NoPipeline.ORDERED: load.operation.has_effect,
            NoPipeline.WRITTEN: may_change(load),
            NoPipeline.INDEX_WRITTEN: any(map(may_change, needed)),
            NoPipeline.INDEX_COMPUTED: any(map(needs_consumers, needed)),
            NoPipeline.AFTER_ACQUIRE: any(may_run_before(call, load) for call in acquires),
            NoPipeline.SMALL_TILE: size < _SMALLEST_TILE_BYTES,
            NoPipeline.NO_ROOM: load.result.padded_bytes > plan.most_slot_bytes,
        }
    )


def add_producer(program: Program, plan: Plan) -> None:
    if not plan.pipelined or plan.own_copies:
        return
    plan.warps = max(plan.warps, WARPGROUP)
    plan.facts = find_facts(program, plan.traits)
    # The fills go beside their loads at first, so that they are cloned along with everything else.
    fills = {load: add_ring(program, plan, load) for load in plan.pipelined}
    for load, calls in fills.items():
        insert_after(load, *calls)
    is_consumer = Call(IsConsumer())
    roles = If(is_consumer.result)
    consumer, plan.producer = roles.regions
    consumer.append(*program.take_all())
    program.append(is_consumer, roles)
    clone(consumer, plan.producer)
    keep_only(plan.producer, dependencies(plan.producer.calls_of(Fill)))
    for (load, calls), ring in zip(fills.items(), plan.rings):
        load.become(AcquireSlot(ring), [])
        load.result.layout = ring.layout
        calls[-1].remove()
    for role in roles.regions:
        role.insert(0, Call(BeginRole(producer=role is plan.producer)))
        role.append(Call(EndRole()))
    remove_dead_code(program)
    plan.facts = find_facts(program, plan.traits)
