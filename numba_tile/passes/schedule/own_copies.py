"""Builds a software pipeline with no producer: the warps that compute start their own `cp.async`.

Before Hopper, a producer's threads hold as many registers as a consumer's, which leaves a consumer
at most 168. With no producer, eight warps can have 255 each. A warp can then take twice as many
rows of a chained product, and so reads half as much shared memory for each multiply-add.

A loop's loads fall into *groups*, whose tiles are in use at different times. After a group's last
use, the warps wait for the next group's copies and pass a barrier. That one barrier shows both that
the next tiles are there, and that everyone is done with these, whose slots are refilled at once:

    for k in range(0, n, 1):            for i in range(0, depth, 1):
        %1 = load(a, k)                     if i < n: copy_ahead(a, i, ring=ring0)
        %2 = mma.sync(%1, ...)              commit_group()
        %3 = load(b, k)                     ... and the same for b
        %4 = mma.sync(%3, ...)    ->    await_group()
                                        for k in range(0, n, 1):
                                            %2 = mma.sync(current_slot(ring=ring0), ...)
                                            await_group()
                                            if k + depth < n: copy_ahead(a, k + depth, ring=ring0)
                                            commit_group()
                                            ... and the same for b

With two groups even a depth of one hides the copies, each behind the other group's product.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...ir.builder import Builder, insert_after, insert_before
from ...ir.program import Call, For, If, Program, Statement, Value, is_call
from ...ir.queries import backward_slice, is_defined_in, loops_around
from ...ir.rewriting import replace_uses
from ...language.casts import cast
from ...language.core.base import Operation
from ...language.core.memory import Access, Gather, Load
from ...language.core.numbers import Literal
from ...language.core.views import Permute, Reshape
from ...language.dtypes import int32, int64
from ...transforms.simplify import remove_dead_code
from ..analysis.facts import find_facts
from ..analysis.liveness import SharedView
from ..layouts.assign import products_that_feed_others
from ..layouts.rules import recomputable_tiles
from ..obstacles import NoOwnCopies, Obstacle, first_of
from ..operations import AwaitGroup, CommitGroup, CopyAhead, CurrentSlot, Ring, RingDepth, UnitMma
from ..plan import OwnCopies, Plan
from .fills import add_ring, async_copy_obstacle
from .warps import choose_warps_without_producer, fits_beside_a_producer


class _Group(NamedTuple):
    """Loads of one loop, and the first and the last statement of its body that read their slots."""

    loads: list[Call[Access]]
    first_use: Statement
    last_use: Statement


def copy_without_producer(program: Program, plan: Plan) -> None:
    """Takes over all of the pipelined loads, or none. Those outside loops become ordinary ones."""
    loads = [load for load, chosen in plan.pipelined.items() if chosen.in_loop]
    if plan.target.has_tma or not loads:
        return
    # A barrier stops every warp's products at once, so a producer is better if it costs nothing.
    if fits_beside_a_producer(program, plan) and not products_that_feed_others(program):
        return
    plan.facts = find_facts(program, plan.traits)
    lazy = recomputable_tiles(program)
    if obstacle := _obstacle(plan, loads, lazy):
        return plan.record(program, obstacle)
    loops = {loop: _groups(loop, loads, lazy) for loop in program.loops() if isinstance(loop, For)}
    loops = {loop: groups for loop, groups in loops.items() if groups}
    choose_warps_without_producer(program, plan, _least_shared_bytes(plan, loops.values()))
    for loop, groups in loops.items():
        rings = {}
        for load in (load for group in groups for load in group.loads):
            add_ring(program, plan, load)
            rings[load] = plan.rings[-1]
        plan.own_copies.append(OwnCopies(list(rings.values()), _least_depth(groups)))
        _pipeline(loop, groups, rings)
    remove_dead_code(program)
    plan.facts = find_facts(program, plan.traits)


def _obstacle(plan: Plan, loads: Sequence[Call[Access]], lazy: set[Value]) -> Obstacle | None:
    owners = {load.parent.owner for load in loads}
    is_nested = any(outer in owners for load in loads for outer in loops_around(load.parent)[1:])
    is_regular = not is_nested and all(_can_run_ahead(load, lazy) for load in loads)
    return first_of(
        {
            NoOwnCopies.IRREGULAR_LOOP: not is_regular,
            NoOwnCopies.NOT_BY_CP_ASYNC: any(async_copy_obstacle(plan, load) for load in loads),
        }
    )


def _can_run_ahead(load: Call[Access], lazy: set[Value]) -> bool:
    """Whether each iteration of a counted loop makes it, at an index that the count alone gives."""
    loop = load.parent.owner
    if not (isinstance(loop, For) and loop.index.dtype is int32):
        return False
    step = loop.args[2].operation
    if not (isinstance(step, Literal) and step.value > 0):
        return False
    is_carried = not _readers_of_slot(load, lazy).isdisjoint(loop.operands)
    # The warps would have to wait for an index that is loaded, and could not run ahead of a phi.
    return not is_carried and all(
        value is loop.index or (value.call and not isinstance(value.operation, Access))
        for value in _computed_in(loop, load.args)
    )


def _computed_in(loop: For, roots: Sequence[Value]) -> set[Value]:
    """The loop's own values that `roots` are computed from."""

    def varies(value: Value) -> bool:
        return is_defined_in(value, loop)

    return set(filter(varies, backward_slice(roots, through=varies)))


def _readers_of_slot(load: Call[Access], lazy: set[Value]) -> set[Value]:
    """The tiles whose uses may read the slot: views, and `lazy` tiles, which are computed again."""
    tiles = {load.result}
    for call in load.parent.calls():
        is_deferred = isinstance(call.operation, SharedView) or call.result in lazy
        if is_deferred and not tiles.isdisjoint(call.args):
            tiles.add(call.result)
    return tiles


def _alone(load: Call[Access], lazy: set[Value]) -> _Group:
    tiles = _readers_of_slot(load, lazy)

    def reads(statement: Statement) -> bool:
        is_free = is_call(statement, Reshape) or is_call(statement, Permute)
        inner = (each for region in statement.regions for each in region.statements)
        return not is_free and (not tiles.isdisjoint(statement.operands) or any(map(reads, inner)))

    uses = list(filter(reads, load.parent.statements)) or [load]
    return _Group([load], uses[0], uses[-1])


def _groups(loop: For, loads: Sequence[Call[Access]], lazy: set[Value]) -> list[_Group]:
    """A load starts a new group if the last one is out of use, and has had a product to hide in."""
    body, groups = loop.body.statements, list[_Group]()
    singles = [_alone(load, lazy) for load in loads if load.parent is loop.body]
    for group in sorted(singles, key=lambda single: body.index(single.first_use)):
        if groups:
            earlier = groups[-1]
            since = body[body.index(earlier.first_use) : body.index(group.first_use)]
            if earlier.last_use not in since or not any(is_call(each, UnitMma) for each in since):
                last_use = max(earlier.last_use, group.last_use, key=body.index)
                group = _Group(groups.pop().loads + group.loads, earlier.first_use, last_use)
        groups.append(group)
    return groups


def _least_depth(groups: Sequence[_Group]) -> int:
    """Some group must be in flight while another is in use."""
    return 1 if len(groups) > 1 else 2


def _least_shared_bytes(plan: Plan, loops: Iterable[Sequence[_Group]]) -> int:
    """An estimate. The loops take turns with one space for their rings."""
    outside = [load for load, chosen in plan.pipelined.items() if not chosen.in_loop]
    return sum(load.result.padded_bytes for load in outside) + max(
        _least_depth(groups) * sum(load.result.padded_bytes for g in groups for load in g.loads)
        for groups in loops
    )


def _pipeline(loop: For, groups: Sequence[_Group], rings: Mapping[Call[Access], Ring]) -> None:
    builder = Builder(location=loop.location)
    any_ring, count = rings[groups[0].loads[0]], len(groups)
    depth = builder.emit(RingDepth(any_ring))
    builder.add(prologue := For(builder.value_of(0), depth, builder.value_of(1)))
    prologue.counts_up = True
    builder.emit(AwaitGroup(any_ring, count, spent=0))
    insert_before(loop, *builder.region.take_all())
    for group in groups:
        prologue.body.append(*_refill(loop, loop.args[0], prologue.index, group, rings))
    refills = [_refill(loop, loop.index, depth, group, rings) for group in groups]
    for group, refill in zip(groups, refills):
        wait = Call(AwaitGroup(any_ring, count, spent=1), [], loop.location)
        insert_after(group.last_use, wait, *refill)
    for load, ring in rings.items():
        load.become(CurrentSlot(ring), [])
        load.result.layout = ring.layout


def _refill(
    loop: For, index: Value, ahead: Value, group: _Group, rings: Mapping[Call[Access], Ring]
) -> list[Statement]:
    """Copies the group's tiles for the iteration that is `ahead` after `index`, if there is one."""
    builder = Builder(location=loop.location)
    with builder.tile_code(index, ahead, *loop.args[1:]) as (now, turns, stop, step):
        exists = builder.value_of(cast(now, int64) + cast(turns, int64) * step < stop)
        later = {loop.index: builder.value_of(now + turns * step)}
    builder.add(branch := If(exists))
    builder.emit(CommitGroup(tuple(rings[load] for load in group.loads)))

    needed = _computed_in(loop, [arg for load in group.loads for arg in load.args])
    calls: list[Call[Operation]] = []
    for call in loop.body.calls():
        if call.result in needed:
            calls.append(Call(call.operation, call.args, call.location))
            later[call.result] = calls[-1].result
    for load in group.loads:
        assert isinstance(load.operation, Load | Gather)
        calls.append(Call(CopyAhead(rings[load], load.operation), load.args, load.location))
    replace_uses(calls, later)
    branch.regions[0].append(*calls)
    return builder.region.take_all()
