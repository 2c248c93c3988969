"""Places everything in shared memory. The rings get what is left, which sets their depth."""

from __future__ import annotations

from collections import defaultdict

from ..frontend.program import Call, Program
from ..layout.shared import SWIZZLE_ALIGNMENT, alignment_for, round_up
from ..target import RESERVED_SHARED_BYTES
from .liveness import SharedLiveness
from .operations import Product, Stage, StoreByTma
from .pairing import SQUARE, SQUARE_OCCUPANCY
from .plan import Plan
from .thread_code import place_thread_arrays
from .warps import fills_the_registers, registers_allow, set_occupancy

_DEEPEST_RING = 8
# With many more slots than this on a multiprocessor, an H100 runs a short loop at half speed.
_MOST_SLOTS = 30
_MBARRIER_PAIR_BYTES = 16
# Small buffers get places of their own up to this total, since reusing one costs a barrier.
_UNSHARED_BYTES = 1024


class OutOfSharedMemory(Exception):
    pass


def warp_buffer_bytes(operation: StoreByTma) -> int:
    return max(operation.boxes.shared.size, SWIZZLE_ALIGNMENT)


def buffer_bytes(call: Call, plan: Plan) -> int:
    if isinstance(call.operation, Stage):
        return call.target.layout.size
    if isinstance(call.operation, StoreByTma):
        return plan.warps * call.operation.buffers * warp_buffer_bytes(call.operation)
    return call.scratch_bytes


def _rivals(program: Program, sizes: dict[Call, int]) -> dict[Call, set[Call]]:
    """For each buffer, those that are in use at the same time."""
    liveness, rivals = SharedLiveness(program), defaultdict(set)
    # TMA reads on after its call, and the producer runs at its own pace.
    unshared = {
        call
        for block in program.blocks.values()
        for call in block.calls
        if call in sizes and (block.in_producer or isinstance(call.operation, StoreByTma))
    }
    room = _UNSHARED_BYTES
    for call, size in sizes.items():
        if size <= room:
            unshared.add(call)
            room -= size
    for label in program.blocks:
        for call, before, after in liveness.backwards(label):
            if call not in sizes:
                continue
            for other in sizes if call in unshared else before | after:
                rivals[call].add(other)
                rivals[other].add(call)
    return rivals


def _place_buffers(program: Program, plan: Plan) -> int:
    sizes = {call: size for call in program.calls() if (size := buffer_bytes(call, plan))}
    rivals = _rivals(program, sizes)
    placed: dict[Call, tuple[int, int]] = {}
    for call in sorted(sizes, key=lambda call: -sizes[call]):
        alignment = alignment_for(sizes[call])
        for start, end in sorted(placed[other] for other in rivals[call] if other in placed):
            if start < call.scratch + sizes[call]:
                call.scratch = max(call.scratch, round_up(end, alignment))
        placed[call] = (call.scratch, call.scratch + sizes[call])
    return max((end for _, end in placed.values()), default=0)


def _lay_out_rings(plan: Plan, start: int, depth: int) -> int:
    """Returns the total. A ring outside the kernel's loops needs only one slot."""
    end = round_up(start, SWIZZLE_ALIGNMENT) if plan.rings else start
    for ring in plan.rings:
        ring.depth, ring.slots = depth if ring.in_loop else 1, end
        end += ring.depth * ring.slot_bytes
    for ring in plan.rings:
        ring.mbarriers = end
        end += ring.depth * _MBARRIER_PAIR_BYTES
    plan.turn_mbarriers = end
    return end + _MBARRIER_PAIR_BYTES * bool(plan.rings)


def has_slots_to_spare(program: Program, plan: Plan) -> bool:
    """A lone product that runs on holds two slots of each ring, and loading ahead needs a third."""
    slot_bytes = sum(ring.slot_bytes for ring in plan.rings if ring.in_loop)
    blocks = SQUARE_OCCUPANCY if plan.cluster == SQUARE else 1
    return len(program.calls_of(Product)) > 1 or 3 * slot_bytes * blocks <= plan.shared_limit


def _crowdings(plan: Plan) -> list[tuple[int, int]]:
    """Numbers of blocks at once, best first, each with the least depth of ring that it takes."""
    if plan.hints.occupancy:
        return [(blocks, 2) for blocks in range(plan.hints.occupancy, 1, -1)]
    if not plan.rings:
        return []
    # Three fit in the registers only if the producer can give its own away.
    if not all(ring.by_tma for ring in plan.rings):
        return [(2, 3)]
    return [(SQUARE_OCCUPANCY, 2) if plan.cluster == SQUARE else (3, 5), (2, 3)]


def plan_shared_memory(program: Program, plan: Plan) -> None:
    """Tries the hinted occupancy, or else a few blocks at once, which hide each other's pauses."""
    fixed = place_thread_arrays(program, plan, _place_buffers(program, plan))
    looped = max(sum(ring.in_loop for ring in plan.rings), 1)
    for blocks, least_depth in [*_crowdings(plan), (1, 2)]:
        if blocks > 1 and not registers_allow(program, plan, blocks):
            continue
        room = (plan.shared_limit + RESERVED_SHARED_BYTES) // blocks - RESERVED_SHARED_BYTES
        deepest = min(_DEEPEST_RING, max(_MOST_SLOTS // (blocks * looped), 2))
        for depth in range(deepest, least_depth - 1, -1):
            plan.shared_bytes = _lay_out_rings(plan, fixed, depth)
            if plan.shared_bytes <= room:
                if plan.rings or plan.hints.occupancy or fills_the_registers(program, plan):
                    set_occupancy(plan, blocks)
                return
    raise OutOfSharedMemory
