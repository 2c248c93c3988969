"""Runs the passes in order."""

from __future__ import annotations

from ..errors import TileUnsupportedFeatureError
from ..frontend.program import Program
from ..target import WARPGROUP, Target
from .barriers import place_barriers
from .conversions import insert_conversions
from .dead_code import remove_dead_code
from .facts import ArrayTraits, find_facts
from .layouts import assign_layouts
from .persistence import can_persist, make_persistent
from .pipelining import add_producer, choose_loads
from .plan import Hints, Plan
from .products import choose_units
from .shared_memory import OutOfSharedMemory, plan_shared_memory
from .tma_stores import use_tma_stores
from .waits import place_waits
from .warps import choose_warps


def schedule(
    source: Program, traits: dict[str, ArrayTraits], target: Target, hints: Hints
) -> tuple[Program, Plan]:
    """A copy of the program with every decision made. Speed gives way to what fits."""
    for frugal in (False, True):
        program, plan = source.copy(), Plan(target, hints, frugal)
        try:
            _run_passes(program, plan, traits)
        except OutOfSharedMemory:
            continue
        return program, plan
    raise TileUnsupportedFeatureError(
        f"{source.name}() needs {plan.shared_bytes:,} bytes of shared memory, and {target} has"
        f" {target.shared_bytes:,}. Use smaller tiles."
    )


def _run_passes(program: Program, plan: Plan, traits: dict[str, ArrayTraits]) -> None:
    choose_units(program, plan.target)
    remove_dead_code(program)
    choose_warps(program, plan)
    if not plan.frugal:
        _pipeline(program, plan, traits)
    facts = find_facts(program, traits)
    assign_layouts(program, plan, facts)
    use_tma_stores(program, plan, facts)
    insert_conversions(program, plan, facts)
    remove_dead_code(program)
    place_waits(program)
    plan_shared_memory(program, plan)
    place_barriers(program, plan, facts)


def _pipeline(program: Program, plan: Plan, traits: dict[str, ArrayTraits]) -> None:
    loads = choose_loads(program, find_facts(program, traits))
    if not loads:
        return
    cfg, labels = program.cfg(), program.labels()
    in_loops = [bool(cfg.in_loops(labels[load])) for load in loads]
    plan.warps = max(plan.warps, WARPGROUP)
    plan.persistent = can_persist(program, loads)
    if plan.persistent:
        make_persistent(program)
    add_producer(program, plan, find_facts(program, traits), loads, in_loops)
    remove_dead_code(program)
