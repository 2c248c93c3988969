"""Places the barriers that let a block see its own stores, and that guard shared memory.

To the user a block is one program, so what it stores it can load again. But the thread that loads
an element may not be the one that stored it. A forward dataflow analysis keeps the accesses made
since the last barrier, and a call that conflicts with one of them gets a barrier first.

    store(x, 0, %1)                     store(x, 0, %1)
                                 ->     barrier()
    %2 = gather(x, %indices)            %2 = gather(x, %indices)

Ring buffers are guarded by their own mbarriers, and play no part here.
"""

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from ...ir.builder import insert_before
from ...ir.program import Call, If, Loop, Program, Region, Statement, While
from ...ir.queries import home, loops_around
from ...language.core.base import Operation
from ...language.core.memory import Access, IndexedAccess, TiledAccess
from ...language.core.threads import Simt
from ..analysis.coalescing import shape_of
from ..analysis.effects import stays_in_its_tile, written_by
from ..analysis.integer_facts import Pattern
from ..analysis.liveness import shared_tiles_used_by
from ..operations import Barrier, ToShared
from ..plan import Plan
from ..window_operations import AwaitCopies
from .shared_memory import buffer_bytes

_EVERYWHERE = "all of global memory"


@dataclass(frozen=True)
class MemoryUse:
    place: Hashable  # an array, a range of shared memory, or everywhere
    writes: bool
    # Two uses with equal keys give each element to the same thread, and so can't race.
    thread_key: Hashable = None
    # A tile with two buffers, whose next write can't disturb those who still read the last.
    alternating: Hashable = None

    def conflicts(self, later: "MemoryUse") -> bool:
        if self.alternating and self.alternating is later.alternating and not self.writes:
            return False
        ours, theirs = self.place, later.place
        if isinstance(ours, range) and isinstance(theirs, range):
            overlap = ours.start < theirs.stop and theirs.start < ours.stop
        elif isinstance(ours, range) or isinstance(theirs, range):
            overlap = False
        else:
            overlap = ours == theirs or ours is _EVERYWHERE or theirs is _EVERYWHERE
        same_threads = self.thread_key is not None and self.thread_key == later.thread_key
        return overlap and (self.writes or later.writes) and not same_threads


Pending = frozenset[MemoryUse]  # the uses since the last barrier

# What comes after an acquire, or before a release, conflicts with it.
_FENCE = MemoryUse(_EVERYWHERE, writes=True)
# The threads that call a cooperative function may use any array, before the call and after it.
_CALLER = MemoryUse(_EVERYWHERE, writes=True, thread_key="the caller")


def place_barriers(program: Program, plan: Plan) -> None:
    last_call = MemoryUse(range(plan.shared_bytes), writes=True)
    at_entry = frozenset([_CALLER, last_call] if plan.cooperative else [])
    analysis, before = _Analysis(plan), None
    while before != analysis.from_last_iteration:
        before, analysis.need_barriers = dict(analysis.from_last_iteration), []
        at_exit = analysis.after_region(program, at_entry)
    for statement in analysis.need_barriers:
        insert_before(statement, Call(Barrier(), [], statement.location))
    if plan.cooperative and _conflict(at_exit, [_CALLER]):
        program.append(Call(Barrier()))


def _conflict(earlier: Collection[MemoryUse], later: Collection[MemoryUse]) -> bool:
    return any(use.conflicts(other) for use in earlier for other in later)


class _Analysis:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.from_last_iteration: dict[Loop, Pending] = {}  # These only grow, so the analysis ends.
        self.need_barriers: list[Statement] = []

    def after_region(self, region: Region, pending: Pending) -> Pending:
        for statement in region.statements:
            if isinstance(statement, Call):
                pending = self.after_call(statement, pending)
            elif isinstance(statement, If):
                arms = [self.after_region(arm, pending) for arm in statement.regions]
                pending = arms[0] | arms[1]
            elif isinstance(statement, Loop):
                pending = self.after_loop(statement, pending)
        return pending

    def after_loop(self, loop: Loop, pending: Pending) -> Pending:
        # One barrier before a loop is cheaper than one in it.
        inside = {use for region in loop.regions for c in region.calls() for use in self.uses(c)}
        carried = self.from_last_iteration.get(loop, frozenset())
        pending = self.before(loop, pending, inside) | carried
        if isinstance(loop, While):
            pending = self.after_region(loop.test, pending)
        self.from_last_iteration[loop] = carried | self.after_region(loop.body, pending)
        return pending

    def after_call(self, call: Call[Operation], pending: Pending) -> Pending:
        uses, operation = frozenset(self.uses(call)), call.operation
        scratch = [MemoryUse(self.buffer(call), True)] if self.plan.scratch_sizes(call) else []
        pending = self.before(call, pending, [*uses, *scratch, *[_FENCE] * operation.releases])
        if scratch and self.plan.arrivals:
            # It waited only for its bytes to arrive, which orders no other access.
            return pending.union(scratch)
        if scratch:
            # It wrote its scratch buffer, passed a barrier of its own, and then read the buffer.
            return frozenset([MemoryUse(self.buffer(call), writes=False)])
        return pending.union(uses, [_FENCE] * operation.acquires)

    def before(
        self, statement: Statement, pending: Pending, uses: Collection[MemoryUse]
    ) -> Pending:
        """What is still pending when `statement` starts, after any barrier that its uses need."""
        if not _conflict(pending, uses):
            return pending
        self.need_barriers.append(statement)
        return frozenset()

    def buffer(self, call: Call[Operation]) -> range:
        start = self.plan.offsets[call]
        return range(start, start + buffer_bytes(call, self.plan))

    def uses(self, call: Call[Operation]) -> Iterator[MemoryUse]:
        operation, facts = call.operation, self.plan.facts
        for owner in shared_tiles_used_by(call):
            if isinstance(owner.operation, ToShared):
                yield self.tile_use(owner, writes=isinstance(operation, Simt))
            elif owner in self.plan.windows:
                yield self.window_use(owner, writes=isinstance(operation, AwaitCopies))
        if call in self.plan.windows:
            yield self.window_use(call, writes=True)
        if isinstance(operation, ToShared):
            yield self.tile_use(call, writes=True)
        if isinstance(operation, Access):
            for origin in facts.array(call.args[0]).origins:
                yield MemoryUse(origin, operation.writes, self.thread_key(call))
        if isinstance(operation, Simt):
            for place in (*written_by(call, facts), *operation.code.shared_arrays):
                yield MemoryUse(place, writes=True)

    def tile_use(self, owner: Call[Operation], writes: bool) -> MemoryUse:
        alternating = owner if owner in self.plan.alternating else None
        return MemoryUse(self.buffer(owner), writes, alternating=alternating)

    def window_use(self, window: Call[Operation], writes: bool) -> MemoryUse:
        """A copy writes from its start until it is awaited, and by the same threads throughout."""
        return replace(self.tile_use(window, writes), thread_key=window if writes else None)

    def thread_key(self, call: Call[Operation]) -> Hashable:
        """What decides which thread has each element of the array, if the index plays no part."""
        access, array, layout = call.operation, call.args[0], self.plan.accesses[call].layout
        assert isinstance(access, Access)
        region = home(array)
        # A view that is made in a loop may start somewhere else in each iteration.
        same_array = self.plan.facts.array(array).whole or (
            array if region and not loops_around(region) else None
        )
        if not same_array or (layout.has_copies and not access.writes):
            return None
        if isinstance(access, TiledAccess):
            tiles_are_apart = access.steps == shape_of(call) and stays_in_its_tile(access)
            return (same_array, access.steps, layout) if tiles_are_apart else None
        assert isinstance(access, IndexedAccess)
        indices = list(map(self.plan.facts.pattern, access.split(call.args).indices))
        owners = tuple(_coordinate_bit(indices, bit) for bit in layout.threads)
        return None if None in owners else (same_array, owners)


def _coordinate_bit(indices: Sequence[Pattern], bit: int) -> tuple[int | None, ...] | None:
    """The axis and the bit of an element's coordinates that equal this bit of its tile's index."""
    if not bit:
        return ()
    found = (
        (axis, index.step(bit))
        for axis, index in enumerate(indices)
        if index.is_bit_of_element(bit)
    )
    return next(found, None)
