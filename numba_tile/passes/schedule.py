"""Runs the passes in order."""

from __future__ import annotations

from ..errors import TileUnsupportedFeatureError
from ..frontend.program import Call, Program
from ..language.features import check_features
from ..layout.shared import SWIZZLE_ALIGNMENT
from ..target import WARPGROUP, Target
from .barriers import place_barriers
from .block_order import blocks_are_independent, grid_axes_behind, sharing_axes, start_longest_first
from .conversions import insert_conversions
from .dead_code import remove_dead_code
from .facts import Facts, find_facts
from .fills import tma_load_obstacle
from .layouts import assign_layouts
from .locks import back_off_from_locks
from .operands import round_while_loading, swap_operands
from .overlap import overlap_iterations, put_carried_products_last
from .pairing import Agreement, can_repeat_a_block, choose_peers, compare_with_peer
from .parts import cut_into_parts
from .persistence import make_persistent
from .pipelining import add_producer, choose_loads
from .plan import Hints, Plan
from .producer_slice import Slice
from .products import choose_units
from .shared_memory import OutOfSharedMemory, has_slots_to_spare, plan_shared_memory
from .stale_operands import copy_stale_operands
from .tma_stores import use_tma_stores
from .traits import ArrayTraits
from .turns import take_turns
from .waits import place_waits
from .warps import choose_warps


def schedule(
    source: Program, traits: dict[str, ArrayTraits], target: Target, hints: Hints
) -> tuple[Program, Plan]:
    """A copy of the program with every decision made. Speed gives way to what fits."""
    for call in source.calls():
        specs = [variable.spec for variable in (call.target, *call.args)]
        check_features(call.operation, specs, target, call.location)
    for frugal in (False, True):
        program, plan = source.copy(), Plan(target, hints, frugal)
        try:
            _run_passes(program, plan, traits)
        except OutOfSharedMemory:
            continue
        return program, plan
    raise TileUnsupportedFeatureError(
        f"{source.name}() needs {plan.shared_bytes:,} bytes of shared memory, and {target} has"
        f" {plan.shared_limit:,} for it. Use smaller tiles."
    )


def _run_passes(program: Program, plan: Plan, traits: dict[str, ArrayTraits]) -> None:
    choose_units(program, plan.target)
    remove_dead_code(program)
    back_off_from_locks(program)
    choose_warps(program, plan)
    _pipeline(program, plan, traits)
    facts = find_facts(program, traits)
    assign_layouts(program, plan, facts)
    use_tma_stores(program, plan, facts)
    insert_conversions(program, plan, facts)
    remove_dead_code(program)
    copy_stale_operands(program)
    put_carried_products_last(program)
    overlapped = overlap_iterations(program) if has_slots_to_spare(program, plan) else []
    place_waits(program, overlapped)
    plan_shared_memory(program, plan)
    place_barriers(program, plan, facts)
    take_turns(program, plan, overlapped)
    cut_into_parts(program, plan)


def _pipeline(program: Program, plan: Plan, traits: dict[str, ArrayTraits]) -> None:
    facts = find_facts(program, traits)
    loads = choose_loads(program, plan, facts)
    if not loads:
        return
    round_while_loading(program, plan, facts, loads)
    swap_operands(program, facts, loads)
    cfg, labels = program.cfg(), program.labels()
    looped = [load for load in loads if cfg.in_loops(labels[load])]
    plan.warps = max(plan.warps, WARPGROUP)
    conditions, agreements = Slice(program, loads).conditions, {}
    if blocks_are_independent(program):
        # Dealing blocks out in turn is fair only if they all have the same work.
        if grid_axes_behind(program, conditions):
            start_longest_first(program, conditions)
        else:
            agreements = _persist(program, plan, facts, looped)
    add_producer(program, plan, find_facts(program, traits), loads, looped, agreements)
    remove_dead_code(program)


def _persist(
    program: Program, plan: Plan, facts: Facts, looped: list[Call]
) -> dict[Call, Agreement]:
    shareable = [
        load
        for load in looped
        if not tma_load_obstacle(program, plan, facts, load)
        and load.target.padded_bytes >= 2 * SWIZZLE_ALIGNMENT
    ]
    plan.persistent = True
    sharing, peers = sharing_axes(program, looped), {}
    if shareable and plan.target.has_wgmma and can_repeat_a_block(program, facts):
        peers = choose_peers(program, shareable, sharing)
        plan.cluster = 2 * max(peers.values())
    agreements = {}
    for peer, ids in make_persistent(program, sharing, plan.cluster).items():
        loads = [load for load in peers if peers[load] == peer]
        for load, holds in compare_with_peer(program, loads, ids).items():
            agreements[load] = Agreement(peer, holds)
    return agreements
