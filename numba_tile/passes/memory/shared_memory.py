"""Gives everything in shared memory its offset, and chooses the occupancy and the rings' depth.

Buffers that are never live at the same time share space, as values share registers. The rings get
what is left, which sets the number of stages of the software pipeline. Two or three blocks on one
multiprocessor hide each other's pauses, so that is tried first, if the rings stay deep enough.

    %1 = acquire_slot(ring=ring0)       ->      %1 = acquire_slot(ring=ring0[4])
"""

import math
from collections import defaultdict
from dataclasses import replace
from itertools import accumulate

from ...ir.program import Call, Loop, Program, is_call
from ...ir.queries import loops_around
from ...language.core.base import Operation
from ...language.core.collective import Reduce
from ...layout.shared import SWIZZLE_ALIGNMENT, alignment_for, round_up
from ...target import RESERVED_SHARED_BYTES, WARPGROUP
from ..analysis.effects import thread_code_in
from ..analysis.liveness import SharedLiveness, shared_tiles_used_by
from ..obstacles import NoStages
from ..operations import Ring, StoreByTma, ToShared, UnitMma
from ..plan import Plan
from ..schedule.multicast import LARGE_CLUSTER, LARGE_CLUSTER_OCCUPANCY
from ..schedule.warps import (
    fills_the_registers,
    registers_allow,
    share_registers,
    wants_a_neighbour,
)

_DEEPEST_RING, _AMPLE_SLOTS = 8, 4
# With many more slots than this on a multiprocessor, an H100 runs a short loop at half speed.
_MOST_SLOTS = 30
_MBARRIER_PAIR_BYTES = 16
_MOST_DOUBLED_BYTES = 16 * 1024
# Small buffers get places of their own up to this total, since reusing a place costs a barrier.
_UNSHARED_BYTES = 1024
# When blocks share their tiles, every write goes to all of them, which suits only partial results.
_MOST_REPLICATED_BYTES = 8192

Sizes = dict[Call[Operation], int]


class OutOfSharedMemory(Exception):
    pass


class ClusterMovesTiles(Exception):
    """The blocks that share a tile would pass more than partial results to each other."""


def allocate_shared_memory(program: Program, plan: Plan) -> None:
    _double_staged_operands(program, plan)
    fixed = _place_thread_arrays(program, plan, _place_buffers(program, plan))
    if plan.split > 1:
        fixed = _place_arrivals(program, plan, fixed)
    blocks = _fit_stores_and_rings(program, plan, fixed)
    if plan.rings or plan.hints.occupancy or (plan.split == 1 and fills_the_registers(program)):
        plan.blocks_per_sm, plan.registers = blocks, share_registers(program, plan, blocks)
    elif wants_a_neighbour(program, plan) and 2 * fixed < plan.shared_limit - RESERVED_SHARED_BYTES:
        plan.blocks_per_sm = 2
    if plan.hints.stages and not any(ring.depth == plan.hints.stages for ring in plan.rings):
        plan.record(program, NoStages.NO_ROOM if plan.rings else NoStages.NO_PIPELINE)


def _place_arrivals(program: Program, plan: Plan, start: int) -> int:
    """Gives an mbarrier to each exchange between blocks, if all can use one. Returns the end."""
    calls = [call for call in program.calls() if buffer_bytes(call, plan)]
    if start > _MOST_REPLICATED_BYTES or not all(map(plan.scratch_sizes, calls)):
        raise ClusterMovesTiles
    # `st.async`, which signals the mbarrier, moves only whole words.
    dtypes = [call.operation.dtypes if is_call(call, Reduce) else () for call in calls]
    if not all(each and min(dtype.itemsize for dtype in each) >= 4 for each in dtypes):
        return start
    end = round_up(start, _MBARRIER_PAIR_BYTES)
    for call in calls:
        for offset in accumulate(plan.scratch_sizes(call)[:-1], initial=plan.offsets[call]):
            plan.arrivals[offset], end = end, end + _MBARRIER_PAIR_BYTES
    return end


def _fit_stores_and_rings(program: Program, plan: Plan, fixed: int) -> int:
    """A store after the loops gives up its second buffer, if shallow rings then gain a slot."""
    stores = {call: call.operation for call in program.calls_of(StoreByTma)}

    def fit(most_buffers: int) -> int:
        for call, store in stores.items():
            call.operation = replace(store, buffers=min(store.buffers, most_buffers))
        return _fit_rings(program, plan, _place_store_buffers(program, plan, fixed))

    def slots_with(most_buffers: int) -> int:
        """The slots of the deepest ring, in all the blocks that share a multiprocessor."""
        try:
            return fit(most_buffers) * max(ring.depth for ring in plan.rings)
        except OutOfSharedMemory:
            return 0

    in_a_loop = any(len(loops_around(call.parent)) > plan.persistent for call in stores)
    if stores and not in_a_loop and slots_with(2) < min(_AMPLE_SLOTS, slots_with(1)):
        return fit(1)
    return fit(2)


def _fit_rings(program: Program, plan: Plan, fixed: int) -> int:
    """Sets their depth, and returns the number of blocks that then fit on a multiprocessor."""
    looped, stages = max(sum(ring.in_loop for ring in plan.rings), 1), plan.hints.stages
    for blocks, least_depth in [*_occupancies(plan), (1, _least_depth(plan))]:
        if blocks > 1 and not registers_allow(program, plan, blocks):
            continue
        room = (plan.shared_limit + RESERVED_SHARED_BYTES) // blocks - RESERVED_SHARED_BYTES
        deepest = stages or min(_DEEPEST_RING, max(_MOST_SLOTS // (blocks * looped), 2))
        # Sharing a multiprocessor is never a reason to disobey the hint.
        shallowest = stages if stages and blocks > 1 else least_depth
        for depth in range(deepest, shallowest - 1, -1):
            plan.shared_bytes = _place_rings(plan, fixed, depth)
            if plan.shared_bytes <= room:
                return blocks
    raise OutOfSharedMemory


def _least_depth(plan: Plan) -> int:
    return max((loop.least_depth for loop in plan.own_copies), default=2)


def _occupancies(plan: Plan) -> list[tuple[int, int]]:
    """Numbers of blocks to try, best first, each with the least depth of ring that it is worth."""
    if plan.hints.occupancy:
        return [(blocks, _least_depth(plan)) for blocks in range(plan.hints.occupancy, 1, -1)]
    if not plan.rings:
        return []
    if plan.own_copies:
        return [(2, _least_depth(plan))] if plan.warps == WARPGROUP else []
    # Three fit in the registers only if the producer can give its own away.
    if not all(ring.by_tma for ring in plan.rings):
        return [(2, 3)]
    return [(LARGE_CLUSTER_OCCUPANCY, 2) if plan.cluster == LARGE_CLUSTER else (3, 5), (2, 3)]


def buffer_bytes(call: Call[Operation], plan: Plan) -> int:
    copies = 2 if call in plan.alternating else 1
    if isinstance(call.operation, ToShared):
        return call.result.shared_layout.size * copies
    if call in plan.windows:
        return plan.windows[call].size * copies
    return sum(plan.scratch_sizes(call))


def _double_staged_operands(program: Program, plan: Plan) -> None:
    """With two buffers, an operand that a loop writes needs no barrier before each write."""
    staged = {
        owner: None
        for product in program.calls_of(UnitMma)
        for owner in shared_tiles_used_by(product)
        if isinstance(owner.operation, ToShared) and owner.parent is product.parent
        if isinstance(owner.parent.owner, Loop)
    }
    is_first_attempt = plan.rings and plan.most_slot_bytes == math.inf
    if is_first_attempt and sum(buffer_bytes(call, plan) for call in staged) <= _MOST_DOUBLED_BYTES:
        plan.alternating.update(staged)


def _place_store_buffers(program: Program, plan: Plan, start: int) -> int:
    """All TMA stores use the same buffers, since each first waits for its warp's earlier ones."""
    if not (stores := program.calls_of(StoreByTma)):
        return start
    plan.store_bytes = max(call.operation.buffers * call.operation.buffer_bytes for call in stores)
    start = round_up(start, SWIZZLE_ALIGNMENT)
    plan.offsets.update(dict.fromkeys(stores, start))
    return start + plan.warps * plan.store_bytes


def _place_buffers(program: Program, plan: Plan) -> int:
    """First fit, largest first. Returns where the last one ends."""
    sizes = {call: size for call in program.calls() if (size := buffer_bytes(call, plan))}
    interfering = _interference(program, plan, sizes) if sizes else {}
    placed: dict[Call[Operation], tuple[int, int]] = {}
    for call in sorted(sizes, key=lambda call: -sizes[call]):
        offset = 0
        for start, end in sorted(placed[other] for other in interfering[call] if other in placed):
            if start < offset + sizes[call]:
                offset = max(offset, round_up(end, alignment_for(sizes[call])))
        plan.offsets[call], placed[call] = offset, (offset, offset + sizes[call])
    return max((end for _, end in placed.values()), default=0)


def _interference(
    program: Program, plan: Plan, sizes: Sizes
) -> dict[Call[Operation], set[Call[Operation]]]:
    """For each buffer, those that it can't share space with."""
    liveness, interfering = SharedLiveness(program), defaultdict(set)
    room = _MOST_REPLICATED_BYTES // 2 if plan.split > 1 else _UNSHARED_BYTES
    for call, size in sizes.items():
        is_unshared = plan.in_producer(call.parent)  # It runs at its own pace.
        if size <= room:
            is_unshared, room = True, room - size
        for other in sizes if is_unshared else liveness.before[call] | liveness.after[call]:
            interfering[call].add(other)
            interfering[other].add(call)
    return interfering


def _place_thread_arrays(program: Program, plan: Plan, start: int) -> int:
    """Each `cuda.shared.array` keeps its place for the whole kernel. Returns where they end."""
    arrays = dict(item for code in thread_code_in(program) for item in code.shared_arrays.items())
    for name, (size, alignment) in arrays.items():
        plan.thread_arrays[name] = round_up(start, alignment)
        start = plan.thread_arrays[name] + size
    return start


def _place_rings(plan: Plan, start: int, depth: int) -> int:
    """Returns the total. A ring outside the kernel's loops needs only one slot."""
    end = round_up(start, SWIZZLE_ALIGNMENT) if plan.rings else start
    if plan.own_copies:
        # Each loop ends with a barrier and with nothing in flight, so the next can use its space.
        return max(_place_slots(loop.rings, end, depth) for loop in plan.own_copies)
    end = _place_slots(plan.rings, end, depth)
    for ring in plan.rings:
        ring.mbarriers = end
        end += ring.depth * _MBARRIER_PAIR_BYTES
    plan.ping_pong_mbarriers = end
    return end + _MBARRIER_PAIR_BYTES * bool(plan.rings)


def _place_slots(rings: list[Ring], end: int, depth: int) -> int:
    for ring in rings:
        ring.depth, ring.slots = depth if ring.in_loop or ring.loads > 1 else 1, end
        end += ring.depth * ring.slot_bytes
    return end
