"""Hands the loads that feed matrix products to a producer warpgroup, which runs ahead.

The kernel's body is copied. The producer's copy keeps only those loads, what their indices are
computed from, and the branches that lead to them. Both copies follow the same control flow, so
they meet each ring's tiles in the same order, whatever the loops and branches are.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from .._numba import ir
from ..frontend.program import Call, Program, Variable, branch, jump, leave, retargeted
from ..language.core.collective import Combining
from ..language.core.elementwise import Elementwise, Select
from ..language.core.memory import Access, Gather, Load
from ..language.core.numbers import Bitcast, Cast
from ..language.core.threads import Map
from ..language.core.views import Permute, Pick, Reshape
from .effects import written_arrays
from .facts import Facts
from .fills import add_ring
from .obstacles import NoPipeline, Obstacle, first_of, record
from .operations import (
    BeginRole,
    EndRole,
    IsConsumer,
    Product,
    Take,
)
from .pairing import Agreement
from .plan import Plan
from .producer_slice import Slice
from .thread_code import allows_producer

_ON_THE_WAY = (Reshape, Permute, Cast, Bitcast, Elementwise, Select)
_SMALLEST_TILE_BYTES = 512


def _feeding_products(program: Program) -> set[Call]:
    """The calls whose results reach a product's operand through views and element-wise maths."""
    definitions = program.definitions()
    feeding: set[Call] = set()
    waiting = [arg for call in program.calls_of(Product) for arg in call.args[:2]]
    while waiting:
        for call in definitions.get(waiting.pop(), ()):
            if call not in feeding and isinstance(call.operation, _ON_THE_WAY):
                waiting += call.args
            feeding.add(call)
    return feeding


def choose_loads(program: Program, plan: Plan, facts: Facts) -> list[Call]:
    """The loads to pipeline. There are none unless one of them is in a loop."""
    feeding, labels, cfg = _feeding_products(program), program.labels(), program.cfg()
    obstacles = {
        load: _own_obstacle(program, facts, load) if load in feeding else NoPipeline.NO_PRODUCT
        for load in program.calls_of(Load | Gather)
    }
    loads = [load for load, obstacle in obstacles.items() if not obstacle]
    common = first_of(
        {
            NoPipeline.NO_LOOP: not any(cfg.in_loops(labels[load]) for load in loads),
            NoPipeline.THREAD_CODE: not allows_producer(program, plan),
            NoPipeline.NO_ROOM: plan.frugal,
        }
    )
    for load, obstacle in obstacles.items():
        record(load, obstacle or common)
    return [] if common else loads


def _own_obstacle(program: Program, facts: Facts, load: Call) -> Obstacle | None:
    """None if the producer could run ahead with this load, and that would pay."""
    labels, spec = program.labels(), load.target.spec
    written, sources = written_arrays(program, facts), Slice(program, [load]).calls
    waits = [labels[call] for call in program.calls() if call.operation.acquires]

    def may_change(call: Call) -> bool:
        return isinstance(call.operation, Access) and bool(facts[call.args[0]].origins & written)

    def needs_consumers(call: Call) -> bool:
        operation = call.operation
        return operation.has_effect or isinstance(operation, Combining | Map | Pick | Product)

    return first_of(
        {
            NoPipeline.ORDERED: load.operation.has_effect,
            NoPipeline.WRITTEN: may_change(load),
            NoPipeline.INDEX_WRITTEN: any(map(may_change, sources)),
            NoPipeline.INDEX_COMPUTED: any(map(needs_consumers, sources)),
            NoPipeline.AFTER_ACQUIRE: labels[load] in program.reachable(waits),
            NoPipeline.SMALL_TILE: spec.size * spec.dtype.itemsize < _SMALLEST_TILE_BYTES,
        }
    )


def add_producer(
    program: Program,
    plan: Plan,
    facts: Facts,
    loads: Sequence[Call],
    looped: Collection[Call],
    agreements: dict[Call, Agreement],
) -> None:
    needed = Slice(program, loads, [agreement.holds for agreement in agreements.values()])
    consumer = dict(program.blocks)
    fills = {
        load: add_ring(program, plan, facts, load, load in looped, agreements.get(load))
        for load in loads
    }
    labels = {label: program.new_block(in_producer=True) for label in consumer}
    variables: dict[Variable, Variable] = {}
    for label, block in consumer.items():
        kept = []
        for call in block.calls:
            if call in needed.calls:
                kept.append(call)
            kept += fills.get(call, [])
        calls = [program.copy_call(call, variables) for call in kept]
        rejoin = None if label in needed.branches else needed.rejoins.get(label)
        end = block.terminator if rejoin is None else jump(rejoin)
        program.blocks[labels[label]].body = [*calls, retargeted(end, labels, variables)]
    for load, ring in zip(loads, plan.rings):
        load.operation, load.args, load.target.layout = Take(ring), [], ring.layout
    _part_roles(program, 0, labels[0])


def _part_roles(program: Program, consumer: int, producer: int) -> None:
    for label in (consumer, producer):
        program.blocks[label].body.insert(0, program.call(BeginRole(), []))
    for block in program.blocks.values():
        if isinstance(block.terminator, ir.Return):
            block.body[-1:] = [program.call(EndRole(), []), leave()]
    entry, role = program.new_block(), program.call(IsConsumer(), [])
    program.blocks[entry].body = [role, branch(role.target, consumer, producer)]
    program.renumber(entry)
