"""The stages of `vjp`: one backward program, its split into launches, and their writes."""

from collections.abc import Collection
from dataclasses import replace

from ...ir.program import Program, Statement, Value
from ...ir.queries import dependencies
from ...ir.rewriting import copy_of, keep_only
from ...language.core.memory import Access
from ..simplify import simplify
from .additions import additions_in
from .analysis.host_values import Sizes
from .arrays import origins
from .derivation import Derivation, Request, finish
from .operations import Worker
from .plan import Clear, Gradient, Launch, Note, Plan, gradient_name
from .rules.claims import needs_election, set_election, store_by_claims
from .rules.linearize import remove_remaining_markers
from .rules.refusals import check_recomputation
from .rules.tapes import Tapes
from .rules.transpose import transpose
from .schedule.absorbing import absorb_small_additions
from .schedule.deferring import defer_additions
from .schedule.factoring import factor_cotangents
from .schedule.gradient_writes import (
    Destination,
    choose_methods,
    notes_on_rounding,
    write_gradients,
)
from .schedule.grid_loops import (
    axes_worth_looping,
    can_have_workers,
    loop_over_grid,
    number_the_blocks,
    workers,
)
from .schedule.guards import guard_products, thin_guards
from .schedule.halos import stencil_launches
from .schedule.interchange import interchange
from .schedule.load_motion import load_early, load_once
from .schedule.sinking import merge_additions, sink_additions
from .schedule.stored_results import find_stored, read_stored
from .schedule.strips import work_in_strips
from .schedule.tidy import tidy


def plan_vjp(source: Program, request: Request, sizes: Sizes) -> Plan:
    derivation = Derivation(source, "vjp", request, sizes)
    gradients = set(derivation.gradients.values())
    first = _backward_launch(derivation, request)
    if needs_election(first.program):
        derivation.plan.steps.append(_split_off_election(first))
    _optimise(first.program, gradients)
    launches = _split_into_launches(first, gradients, derivation.plan)
    _add_steps(launches, first, request, request.replaced - derivation.of_outputs, derivation.plan)
    return derivation.plan


def _backward_launch(derivation: Derivation, request: Request) -> Launch:
    """The transpose of the linearized kernel, with an addition wherever that loaded a tangent."""
    program, plan, gradients = derivation.program, derivation.plan, derivation.gradients.values()
    stores, notes = _linear_part(derivation, request)
    others = (call for call in program.calls_of(Access) if call not in stores)
    loads = [call for call in others if not origins(call.args[0]).isdisjoint(gradients)]
    backward = Program(program.name, program.parameters)
    axes = request.grid_axes
    tapes = Tapes(backward, plan, workers(program, axes), workers(program, axes, is_generous=True))
    defer_additions(backward, transpose(program, loads, stores, tapes))
    keep_only(backward, dependencies(c for c in backward.calls_of(Access) if c.operation.writes))
    remove_remaining_markers(backward)
    rows = tapes.rows if backward.calls_of(Worker) else None
    return Launch(backward, axes=axes, rows_of_tapes=rows, notes=notes + tapes.notes)


def _linear_part(derivation: Derivation, request: Request) -> tuple[set[Statement], list[Note]]:
    """Linearizes the kernel, and keeps only what its tangents' stores need. Returns those."""
    program, plan, axes = derivation.program, derivation.plan, request.grid_axes
    # Padding must not be left undetermined, because the transpose of a broadcast sums over it too.
    for call in program.calls_of(Access):
        call.operation = replace(call.operation, poison=0)
    stored, writes = find_stored(program, axes, request.overlapping), derivation.linearize()
    on_claims = store_by_claims(program, writes, axes, plan)
    stores = set[Statement](writes.values())
    # An election compares values with the forward kernel's, so it needs them unrounded.
    loads, on_loads = read_stored(program, [] if on_claims else stored, stores, plan)
    keep_only(program, dependencies(stores))
    repeated = [call for call in program.calls() if call not in stores and call not in loads]
    check_recomputation(repeated, derivation.activity.written)
    return stores, derivation.notes + on_claims + on_loads


def _split_off_election(backward: Launch) -> Launch:
    note = Note("Election", "This launch only finds which store each element was left with")
    election = replace(backward, program=copy_of(backward.program), notes=[note])
    set_election(election.program, True)
    set_election(backward.program, False)
    simplify(election.program)
    _use_workers(election, [])
    finish(election.program)
    return election


def _optimise(backward: Program, gradients: Collection[Value]) -> None:
    tidy(backward)
    factor_cotangents(backward)
    tidy(backward)
    guard_products(backward)
    thin_guards(backward, gradients)
    sink_additions(additions_in(backward))
    merge_additions(backward)
    tidy(backward)


def _split_into_launches(first: Launch, gradients: Collection[Value], plan: Plan) -> list[Launch]:
    """Moves additions to launches of their own, where that gives each element one owner."""
    others = interchange(first.program, first.axes, plan)
    others += stencil_launches(first.program, first.axes, gradients, plan)
    for launch in (first, *others):
        simplify(launch.program)
    if others and not additions_in(first.program):
        return others
    if others:
        work_in_strips(first.program)
        simplify(first.program)
    return [first, *others]


def _add_steps(
    launches: list[Launch], first: Launch, request: Request, stale: set[str], plan: Plan
) -> None:
    """`stale` are the names of the gradients that hold garbage, until they are first written."""
    gradients = {gradient_name(name): each for name, each in request.gradients}
    # Gradients that share memory must all be cleared before any is added to.
    shared = {name for name in stale if gradients[name].is_shared}
    plan.steps += map(Clear, sorted(shared))
    gradients |= {buffer.name: Gradient(buffer.dtype) for buffer in plan.staged}
    stale = stale - shared | {buffer.name for buffer in plan.staged}
    for launch in launches:
        leftovers = absorb_small_additions(launch.program, launch.axes)
        destinations = choose_methods(launch, gradients, stale, plan)
        launch.notes += notes_on_rounding(launch, destinations, leftovers, plan)
        if launch is first:  # The others have grids of their own, which already suit them.
            _use_workers(launch, destinations)
        plan.steps += write_gradients(launch, destinations, stale, plan.buffers)
        finish(launch.program)
        load_early(launch.program)
    plan.steps += map(Clear, sorted(stale))


def _use_workers(launch: Launch, destinations: list[Destination]) -> None:
    program = launch.program
    if not can_have_workers(program):
        return number_the_blocks(program)
    atomic = {array for each in destinations if each.method.is_atomic for array in each.gradients}
    shared = [call for call in additions_in(program) if origins(call.args[0]) & atomic]
    if looped := axes_worth_looping(program, shared, launch.axes):
        text = "Each block does the work of several, and sums what they share before it adds that"
        launch.notes.append(Note("Grid", text))
    count = workers(program, looped)
    if launch.rows_of_tapes:
        looped, count = set(launch.axes) or {0}, launch.rows_of_tapes
    if looped:
        loop_over_grid(launch, sorted(looped), count)
        simplify(program)
        # Only atomic additions may leave the loop. The rest were proved to have one owner in it.
        sink_additions(call for call in additions_in(program) if call in shared)
        load_once(program)
