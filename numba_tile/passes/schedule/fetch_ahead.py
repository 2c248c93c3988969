"""Makes a loop's loads one iteration early, into registers, so that it computes while they travel.

This is for the loads that no producer has taken. The loop carries the tile, and each iteration
starts by asking for the next one's, if there is a next one and it reaches the load:

                                        %0 = if 0 < n: load(x, 0)
    for k in range(0, n, 1):            for k in range(0, n, 1) carrying (%1 = %0):
        %1 = load(x, k)          ->         %2 = if k + 1 < n: load(x, k + 1)
        store(y, k, exp(%1))                store(y, k, exp(%1))
                                            yield %2

An index that is itself loaded is then needed an iteration early, so it is fetched two ahead. If
the grid is too small to keep memory busy even so, L2 is asked for later iterations' tiles too.
"""

from collections.abc import Collection

from ...ir.builder import building_before, insert_before
from ...ir.counting import ends_within
from ...ir.program import Call, For, If, Loop, Program, Region, Value
from ...ir.queries import backward_slice, is_defined_in, loops_around
from ...ir.rewriting import replace_uses
from ...language.core.base import Operation
from ...language.core.effects import Assert
from ...language.core.memory import Access, Gather, Load, NumBlocks
from ...language.core.numbers import Undefined
from ...language.core.threads import Simt
from ...target import REGISTER_FILE, WARPGROUP
from ...transforms.simplify import remove_dead_code
from ..analysis.effects import may_change
from ..analysis.pressure import peak_pressure, register_pressure, registers_of
from ..layouts.rules import recomputable_tiles
from ..obstacles import NoFetchAhead, NoPipeline, Obstacle, first_of
from ..operations import Prefetch, UnitMma
from ..plan import Plan
from .iterations import Iteration, branches_to, scalar_code

_MOST_REGISTERS, _SPARE_REGISTERS, _SPARE_BESIDE_PRODUCTS = 255, 16, 40
# About what an H100's memory delivers in the time of one request. Asking for more slows it down.
_BYTES_IN_FLIGHT, _BYTES_FOR_ONE_BLOCK = 4608 * 1024, 32 * 1024
_FARTHEST_PREFETCH = 4  # in iterations


def fetch_ahead(program: Program, plan: Plan) -> None:
    # Two warpgroups of consumers already hide each other's waits.
    if plan.producer and plan.warps > WARPGROUP:
        return
    if not (loops := [loop for loop in program.loops() if _is_worth_it(plan, loop)]):
        return
    recomputable = recomputable_tiles(program)
    for loop, room in [(loop, _room(program, plan, loop, recomputable)) for loop in loops]:
        obstacles = {load: _obstacle(plan, loop, load) for load in _loads_of(loop)}
        loads = [load for load, obstacle in obstacles.items() if not obstacle]
        if isinstance(loop, For) and not (plan.rings or plan.cooperative):
            _prefetch(plan, loop, [load for load in loads if _has_plain_index(loop, load)])
        for load, obstacle in obstacles.items():
            plan.record(load, obstacle)
        _carry_all(plan, loop, loads, room)
    remove_dead_code(program)


def _is_worth_it(plan: Plan, loop: Loop) -> bool:
    """A tile should not hold its registers through an inner loop of products, to save one wait."""
    if plan.in_producer(loop.parent) or (loop.body.loops() and loop.body.calls_of(UnitMma)):
        return False
    return bool(_loads_of(loop)) and not (isinstance(loop, For) and ends_within(loop, 1))


def _loads_of(loop: Loop) -> list[Call[Access]]:
    loads = [
        call for call in loop.body.calls_of(Access) if isinstance(call.operation, Load | Gather)
    ]
    return [load for load in loads if loops_around(load.parent)[0] is loop]


def _room(program: Program, plan: Plan, loop: Loop, recomputable: set[Value]) -> int:
    """How many of a thread's registers the loop leaves unused."""
    limit = min(REGISTER_FILE // (plan.threads * (plan.blocks_per_sm or 1)), _MOST_REGISTERS)
    peak = peak_pressure(loop.body, recomputable)
    afterwards = register_pressure(loop.parent, recomputable)[loop]
    passing = max(afterwards - sum(map(registers_of, loop.results)), 0)
    spare = _SPARE_BESIDE_PRODUCTS if program.calls_of(UnitMma) else _SPARE_REGISTERS
    return (plan.registers[1] if plan.registers else limit) - peak - passing - spare


def _sources(loop: Loop, load: Call[Access]) -> list[Value]:
    """The values of the loop that decide whether the load runs, and what it reads."""
    conditions = [branch.args[0] for branch, _ in branches_to(load, loop)]
    found = backward_slice(
        [*load.args, *conditions, *loop.args], through=lambda value: is_defined_in(value, loop)
    )
    return [value for value in found if is_defined_in(value, loop)]


def _has_plain_index(loop: Loop, load: Call[Access]) -> bool:
    """Whether it comes from arithmetic alone, and from no other load."""
    return all(value.operation.can_speculate for value in _sources(loop, load) if value.operation)


def _obstacle(plan: Plan, loop: Loop, load: Call[Access]) -> Obstacle | None:
    calls = [call for region in loop.regions for call in region.calls()]
    sources = _sources(loop, load)
    reads = [
        call for call in calls if call.result in sources and isinstance(call.operation, Access)
    ]

    def can_copy(value: Value) -> bool:
        if not (call := value.call):
            return value.definition is loop
        stays_in_thread = call not in plan.exchanges and not value.in_shared_memory
        is_plain = call.operation.can_speculate or (call in reads and not call.operation.has_effect)
        return stays_in_thread and is_plain

    def guards(operation: Operation) -> bool:
        is_check = isinstance(operation, Assert) and operation.on_gpu
        return is_check or operation.acquires or isinstance(operation, Simt)

    return first_of(
        {
            NoFetchAhead.ORDERED: load.operation.has_effect,
            NoFetchAhead.WRITTEN: may_change(load, loop, plan.facts),
            NoFetchAhead.INDEX_WRITTEN: any(may_change(c, loop, plan.facts) for c in reads),
            NoFetchAhead.INDEX_COMPUTED: load.result in sources or not all(map(can_copy, sources)),
            NoFetchAhead.GUARDED: any(guards(call.operation) for call in calls),
        }
    )


def _carry_all(plan: Plan, loop: Loop, loads: Collection[Call[Access]], room: int) -> None:
    """Later loads go first, since their indices may come from earlier ones."""
    for load in reversed(list(loads)):
        if max(registers_of(load.result), 1) > room:
            plan.record(load, NoFetchAhead.NO_ROOM)
            continue
        before = set(_loads_of(loop))
        fetch = _carry(plan, loop, load)
        room -= max(registers_of(load.result), 1)
        for index in [each for each in _loads_of(loop) if each not in before | {fetch}]:
            fits = registers_of(index.result) < room
            if fits and _has_plain_index(loop, index) and not _obstacle(plan, loop, index):
                _carry(plan, loop, index)
                room -= max(registers_of(index.result), 1)


def _carry(plan: Plan, loop: Loop, load: Call[Access]) -> Call[Operation]:
    """Returns the load's copy in the loop."""
    before, at_top = Region(), Region()
    first_copy, first = _fetch(plan, Iteration.first(plan, loop), load, before)
    copy, following = _fetch(plan, Iteration.current(plan, loop).following(), load, at_top)
    insert_before(loop, *before.take_all())
    loop.body.insert(0, *at_top.take_all())
    carried = loop.add_phi(first, following)
    for value in carried.values:
        value.layout = load.result.layout
    plan.packed[carried] = plan.accesses[load].vector
    plan.fetched_ahead[copy] = first_copy
    plan.obstacles[copy] = [
        o for o in plan.obstacles.pop(load, ()) if o is not NoPipeline.NO_PRODUCT
    ]
    replace_uses([loop, *loop.body.walk()], {load.result: carried.current})
    load.remove()
    return copy


def _fetch(
    plan: Plan, iteration: Iteration, load: Call[Access], region: Region
) -> tuple[Call[Operation], Value]:
    """A copy of the load, and its tile, which is undefined unless the iteration reaches it."""
    arms = iteration.arms_to(load, region)
    copy = iteration.copy(load, arms[-1])
    tile = copy.result
    for arm in reversed(arms):
        guard, nothing = arm.owner, Value(tile.spec, tile.layout)
        assert isinstance(guard, If) and tile.spec
        side = guard.regions.index(arm)
        guard.regions[1 - side].append(Call(Undefined(tile.spec), [], None, nothing))
        phi = guard.add_phi(*((nothing, tile) if side else (tile, nothing)))
        phi.result.layout, plan.packed[phi] = tile.layout, plan.accesses[load].vector
        tile = phi.result
    return copy, tile


def _prefetch(plan: Plan, loop: For, loads: Collection[Call[Access]]) -> None:
    """Whether the grid is small is known only at run time, so the requests go in a branch.

    With tiles of 16 KB, up to 144 blocks ask for the tile after the next.
    """
    size = sum(load.result.padded_bytes for load in loads)
    distance = min(_BYTES_FOR_ONE_BLOCK // size, _FARTHEST_PREFETCH) if loads else 0
    if distance < 2 or ends_within(loop, distance):
        return
    with building_before(loop) as builder, scalar_code(builder):
        sizes = [builder.emit(NumBlocks(axis)) for axis in range(3)]
        with builder.tile_code(*sizes) as (x, y, z):
            most = _BYTES_IN_FLIGHT // max(size * distance, _BYTES_FOR_ONE_BLOCK // 8)
            branch = If(builder.value_of(x * y * z <= most), loop.location)
    loop.body.insert(0, branch)
    later = Iteration.current(plan, loop)
    for _ in range(distance):
        later = later.following()
    for load in loads:
        assert isinstance(load.operation, Load | Gather)
        arm = later.arms_to(load, branch.regions[0])[-1]
        request = later.copy(load, arm)
        request.become(Prefetch(load.operation), request.args)
        request.define(Value(None))
