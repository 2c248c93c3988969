"""Keeps a loop's tiles in shared memory, for a later loop that loads the same tiles again.

A softmax or a norm over a long row makes two or three passes. The rows of all the resident blocks
soon outgrow L2, and each pass then comes from DRAM. But such a kernel has no other use for shared
memory, so the first pass leaves as many tiles there as fit:

    for k in range(0, n, 1):                for k in range(0, n, 1):
        %1 = load(x, i, k)                      %1 = load(x, i, k)
        ...                                     if k < 6: keep(k, %1)
    for k in range(0, n, 1):         ->     for k in range(0, n, 1):
        %2 = load(x, i, k)                      %2 = if k < 6: recall(k) else: load(x, i, k)

Each thread recalls only what it kept, so no barrier is needed.
"""

import functools

from ...ir.builder import Builder, building_before, insert_after, insert_before
from ...ir.counting import ends_within, trip_count
from ...ir.program import Call, For, If, Program, Value
from ...ir.rewriting import replace_uses
from ...language.arithmetic import minimum
from ...language.core.base import TileSpec
from ...language.core.memory import Access, Gather, Load
from ...layout.registers import SCALAR, VECTOR_BYTES
from ...layout.shared import round_up
from ...target import REGISTER_FILE
from ..analysis.effects import may_change, may_write
from ..analysis.pressure import peak_pressure
from ..layouts.rules import recomputable_tiles
from ..obstacles import NoKeeping
from ..operations import Keep, Recall, Shelf, UnitMma
from ..plan import Plan
from .iterations import scalar_code

Passes = list[Call[Access]]  # loads of the same tiles, each in its own loop

_LEFT_FOR_L1 = 32 * 1024  # L1 is the rest of the same memory, and every load in flight needs some.
_SPARE_REGISTERS = 24


def keep_for_second_pass(program: Program, plan: Plan) -> None:
    """It runs once shared memory has been allocated, and takes what that left."""
    if program.calls_of(UnitMma) or plan.cooperative or plan.split > 1:
        return
    if not (groups := _repeated_loads(program, plan)):
        return
    blocks = plan.blocks_per_sm or _occupancy(program, plan)
    start = round_up(plan.shared_bytes, VECTOR_BYTES)
    room = (plan.shared_limit - _LEFT_FOR_L1) // blocks - start
    count = room // sum(_slot_bytes(plan, first.result) for first, *_ in groups)
    # Unless it is told how many blocks should share a multiprocessor, ptxas may use a few registers
    # too many. Where only two or three fit, to lose one of them costs a lot.
    limit = REGISTER_FILE // (blocks * plan.threads)
    if count and blocks <= 3 and peak_pressure(program, recomputable_tiles(program)) <= limit:
        plan.blocks_per_sm = blocks
    for first, *others in groups:
        slots = min(count, trip_count(_loop_of(first)) or count)
        if slots < 1:
            for again in others:
                plan.record(again, NoKeeping.NO_ROOM)
            continue
        spec = TileSpec(first.result.dtype, first.result.shape)
        shelf = Shelf(
            spec, plan.accesses[first].vector, slots, start, _slot_bytes(plan, first.result)
        )
        start = plan.shared_bytes = start + slots * shelf.slot_bytes
        _keep(first, shelf)
        for again in others:
            _recall(plan, again, shelf)


def _slot_bytes(plan: Plan, tile: Value) -> int:
    return tile.register_layout.register_count * tile.dtype.itemsize * plan.threads


def _occupancy(program: Program, plan: Plan) -> int:
    """An estimate of how many blocks the registers allow. Shared memory must allow as many.

    A thread needs its share of the largest tile, and half as much again for a narrow load.
    """
    tiles = [call.result for call in program.calls() if call.result.in_registers]
    needed = max(tile.register_layout.register_count for tile in tiles) * 3 // 2 + _SPARE_REGISTERS
    threads = min(REGISTER_FILE // needed, plan.target.capacity.threads)
    return max(min(threads // plan.threads, plan.target.capacity.blocks), 2)


def _loop_of(load: Call[Access]) -> For:
    assert isinstance(load.parent.owner, For)
    return load.parent.owner


def _repeated_loads(program: Program, plan: Plan) -> list[Passes]:
    groups: list[Passes] = []
    for load in program.calls_of(Access):
        is_plain = isinstance(load.operation, Load | Gather) and not load.operation.has_effect
        if not (is_plain and isinstance(load.parent.owner, For)):
            continue
        if ends_within(load.parent.owner, 1):  # ptxas merges such loads, and holds the tile.
            continue
        if load.result.is_tile and not load.result.register_layout.has_copies:
            group = next((each for each in groups if _repeats(plan, each[0], load)), None)
            if group:
                group.append(load)
            else:
                groups.append([load])
    return [group for group in groups if len(group) > 1]


def _repeats(plan: Plan, first: Call[Access], again: Call[Access]) -> bool:
    """Whether `again` gives each thread what `first` gave it in the same iteration of its loop."""
    one, other = _loop_of(first), _loop_of(again)

    @functools.cache
    def same(ours: Value, theirs: Value) -> bool:
        if ours is theirs or (ours is one.index and theirs is other.index):
            return True
        if not (ours.operation and ours.operation.is_pure and ours.operation == theirs.operation):
            return False
        return all(map(same, ours.sources, theirs.sources))

    if one is other or one.parent is not other.parent or first.operation != again.operation:
        return False
    if first.result.layout != again.result.layout:
        return False
    if not all(map(same, [*one.args, *first.args], [*other.args, *again.args])):
        return False
    order = one.parent.statements
    passes = order[order.index(one) : order.index(other) + 1]
    calls = [each for s in passes for each in (s, *(c for r in s.regions for c in r.walk()))]
    earlier = [each for each in calls[: calls.index(other)] if isinstance(each, Call)]
    return not (
        any(isinstance(each, Call) and each.operation.acquires for each in calls)
        or any(may_write(call, first, plan.facts) for call in earlier)
        or may_change(again, other, plan.facts)
    )


def _if_on_shelf(load: Call[Access], shelf: Shelf) -> tuple[If, Value]:
    """Also returns the number of the iteration, which the loop now carries."""
    loop = _loop_of(load)
    with building_before(loop) as builder, scalar_code(builder):
        counter = loop.carry(builder.value_of(0))
    counter.current.layout = counter.result.layout = SCALAR
    builder = Builder(location=load.location)
    with scalar_code(builder), builder.tile_code(counter.current) as (number,):
        fits = number < shelf.slots
        counter.next = builder.value_of(minimum(number + 1, shelf.slots))
        branch = If(builder.value_of(fits), load.location)
    loop.body.insert(0, *builder.region.take_all())
    return branch, counter.current


def _keep(load: Call[Access], shelf: Shelf) -> None:
    branch, slot = _if_on_shelf(load, shelf)
    branch.regions[0].append(Call(Keep(shelf), [slot, load.result], load.location))
    insert_after(load, branch)


def _recall(plan: Plan, load: Call[Access], shelf: Shelf) -> None:
    (branch, slot), loop, layout = _if_on_shelf(load, shelf), _loop_of(load), load.result.layout
    insert_before(load, branch)
    load.remove()
    recall = Call(Recall(shelf), [slot], load.location, Value(shelf.spec, layout))
    branch.regions[0].append(recall)
    branch.regions[1].append(load)
    phi = branch.add_phi(recall.result, load.result)
    phi.result.layout, plan.packed[phi] = layout, shelf.vector
    readers = [each for each in (loop, *loop.body.walk()) if each is not branch]
    replace_uses(readers, {load.result: phi.result})
