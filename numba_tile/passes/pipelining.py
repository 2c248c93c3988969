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
from ..layout.linear import axis_bits
from ..layout.shared import BANK_BYTES, box_bits, boxed
from .coalescing import footprint
from .dead_code import backward_slice
from .effects import written_arrays
from .facts import Facts
from .obstacles import NoAsyncCopy, NoPipeline, NoTma, Obstacle, first_of, record
from .operations import (
    BeginRole,
    EndRole,
    FillByCopy,
    FillByTma,
    FillFromRegisters,
    IsConsumer,
    Product,
    Ring,
    Take,
)
from .plan import Plan
from .products import is_zero
from .tensor_maps import bits_along, describe_boxes, tma_axes, tma_obstacle
from .thread_code import allows_producer

_ON_THE_WAY = (Reshape, Permute, Cast, Bitcast, Elementwise, Select)
_SMALLEST_TILE_BYTES = 512


class Slice:
    """The calls and the branches that the producer needs, to make some loads."""

    def __init__(self, program: Program, loads: Sequence[Call], extra: Collection[Variable] = ()):
        definitions, labels = program.definitions(), program.labels()
        self.rejoins = _rejoins(program)
        self.branches: set[int] = set()
        regions = {
            label: program.reachable(program.successors(label), avoiding=rejoin)
            for label, rejoin in self.rejoins.items()
        }
        while True:
            self.conditions = [program.blocks[label].terminator.cond for label in self.branches]
            indices = [arg for load in loads for arg in load.args]
            self.calls = backward_slice(definitions, [*self.conditions, *indices, *extra])
            busy = {labels[call] for call in (*self.calls, *loads)}
            needed = {
                label
                for label, region in regions.items()
                if region & busy or self.rejoins[label] is None
            }
            if needed == self.branches:
                break
            self.branches = needed


def _rejoins(program: Program) -> dict[int, int | None]:
    """For each branch, the first block that every path from it must reach."""
    after = program.cfg().post_dominators()
    return {
        label: max(after[label] - {label}, key=lambda other: len(after[other]), default=None)
        for label, block in program.blocks.items()
        if isinstance(block.terminator, ir.Branch)
    }


def choose_loads(program: Program, plan: Plan, facts: Facts) -> list[Call]:
    """The loads to pipeline. There are none unless one of them is in a loop."""
    definitions, labels, cfg = program.definitions(), program.labels(), program.cfg()
    feeding: dict[Call, None] = {}
    waiting = [arg for call in program.calls_of(Product) for arg in reversed(call.args[:2])]
    while waiting:
        for call in definitions.get(waiting.pop(), ()):
            if call not in feeding and isinstance(call.operation, _ON_THE_WAY):
                waiting += call.args
            feeding[call] = None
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


def _pads_with_zeros(program: Program, load: Call) -> bool:
    access = load.operation
    if isinstance(access, Load):
        return access.padding.bits == 0 or not access.check_bounds
    return is_zero(access.split(load.args).values[0], program.definitions())


def tma_load_obstacle(program: Program, plan: Plan, facts: Facts, load: Call) -> Obstacle | None:
    padding = None if _pads_with_zeros(program, load) else NoTma.PADDING
    return tma_obstacle(load, facts, plan.target) or padding


def _fill_by_tma(
    program: Program,
    facts: Facts,
    load: Call,
    ring: Ring,
    axes: list[int],
    agreement: list[Variable],
) -> list[Call]:
    box = box_bits(bits_along(load, axes), ring.spec.dtype.itemsize)
    if ring.paired and 1 << sum(map(len, box)) == load.target.padded_size:
        # Each block of a pair needs a box to fetch.
        outermost = max(position for position, bits in enumerate(box) if bits)
        box[outermost] = box[outermost][:-1]
    tensor_map, boxes = describe_boxes(program, load, facts, axes, box, ring.layout)
    operands = [tensor_map, *load.args[1:], *agreement]
    return [program.call(FillByTma(ring, boxes), operands, load.location)]


def _fill(
    program: Program, plan: Plan, facts: Facts, load: Call, in_loop: bool, agreement: list[Variable]
) -> list[Call]:
    """Makes a ring for `load`, and the producer's calls that fill one slot of it."""
    spec, memory = load.target.spec, footprint(load, facts)
    record(load, no_tma := tma_load_obstacle(program, plan, facts, load))
    axes, itemsize = [] if no_tma else tma_axes(load, facts), spec.dtype.itemsize
    nearest_first = sorted(
        filter(None, axis_bits(spec.shape)), key=lambda bits: memory.bits.index(bits[0])
    )
    layout = boxed(bits_along(load, axes) if axes else nearest_first, itemsize)
    ring = Ring(len(plan.rings), spec, layout, bool(axes), in_loop, paired=bool(agreement))
    plan.rings.append(ring)
    if axes:
        return _fill_by_tma(program, facts, load, ring, axes, agreement)
    vector = memory.bits[: memory.aligned]
    copyable = itemsize << len(vector) >= BANK_BYTES and vector == layout.vector()[: len(vector)]
    no_copy = first_of(
        {
            NoAsyncCopy.NARROW: not copyable,
            NoAsyncCopy.PADDING: not _pads_with_zeros(program, load),
            NoAsyncCopy.RAGGED: memory.masked_alike < memory.aligned,
        }
    )
    record(load, no_copy)
    if not no_copy:
        return [program.call(FillByCopy(ring, load.operation), load.args, load.location)]
    ring.through_registers = True
    again = program.call(load.operation, load.args, load.location)
    return [again, program.call(FillFromRegisters(ring), [again.target], load.location)]


def add_producer(
    program: Program,
    plan: Plan,
    facts: Facts,
    loads: Sequence[Call],
    looped: Collection[Call],
    agreements: dict[Call, Variable],
) -> None:
    needed, consumer = Slice(program, loads, agreements.values()), dict(program.blocks)
    fills = {
        load: _fill(
            program,
            plan,
            facts,
            load,
            load in looped,
            [agreements[load]] if load in agreements else [],
        )
        for load in loads
    }
    labels = {label: program.new_block(in_producer=True) for label in consumer}
    variables: dict[Variable, Variable] = {}
    for label, block in consumer.items():
        kept = [
            part
            for call in block.calls
            for part in [call] * (call in needed.calls) + fills.get(call, [])
        ]
        calls = [program.copy_call(call, variables) for call in kept]
        skipped = label in needed.rejoins and label not in needed.branches
        end = jump(needed.rejoins[label] or 0) if skipped else block.terminator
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
