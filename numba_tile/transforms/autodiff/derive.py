"""The stages of `jvp` and of `vjp`, in order."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from ...ir.program import Call, Program, Value
from ...ir.queries import dependencies
from ...ir.rewriting import copy_of, keep_only
from ...language.core.memory import Access, Atomic, FlatArray
from ...language.core.threads import Simt
from ...language.machine import setting
from ...language.markers import is_differentiating
from ...language.matrices import ScaledMma
from ..expand import expand
from ..simplify import simplify
from .activity import Activity
from .arrays import by_family, is_array, origins, with_dtype
from .collisions import store_by_claims, store_under_locks
from .combiners import Recurrence, RowsTangent
from .coverage import coverage
from .factoring import factor_cotangents
from .gathering import additions_in, gather_additions
from .gradient_writes import choose_methods, write_gradients
from .grid_loops import axes_worth_looping, load_once, loop_over_grid
from .guards import guard_products, thin_guards
from .halos import gather_halos
from .host_values import Sizes
from .interchange import interchange
from .linearize import Writes, linearize, remove_remaining_markers
from .operations import ApplyRule, Pad, Worker
from .plan import ROOM_FOR_TAPES, ROOM_TO_STAGE, Clear, Gradient, Launch, Note, Plan, gradient_name
from .refusals import check_kernel, check_recomputation, refusal
from .stored_results import find_stored, read_stored
from .strips import work_in_strips
from .tapes import Tapes
from .tidy import load_early, tidy
from .transpose import transpose


class Request(NamedTuple):
    """What a plan depends on, beside the kernel."""

    gradients: tuple[tuple[str, Gradient], ...]  # by the name of each differentiated parameter
    grid_axes: frozenset[int]  # those along which the grid has several blocks, or may have
    denied: frozenset[str] = frozenset()  # the names of assumptions that the plan must not make


class _Linearized:
    def __init__(self, source: Program, suffix: str, request: Request) -> None:
        self.program = program = copy_of(source)
        program.name += suffix
        with setting(is_differentiating, True):
            expand(program, only=ScaledMma)
        named = {parameter.name: parameter for parameter in program.parameters}
        duals = [named[name] for name, _ in request.gradients]
        self.activity = Activity(program, duals)
        check_kernel(program, duals, self.activity)
        self.plan = _empty_plan(program, self.activity.written)
        self.plan.denied = request.denied
        self.gradients = {
            dual: program.add_parameter(gradient_name(dual.name), with_dtype(dual.spec, each.dtype))
            for dual, (_, each) in zip(duals, request.gradients)
        }

    def linearize(self) -> Writes:
        return linearize(self.program, self.gradients, self.activity.active)


def _empty_plan(program: Program, written: Collection[Value]) -> Plan:
    readers = [call for call in program.calls_of(Access) if not call.operation.writes]
    arrays = [call.args[0] for call in readers]
    arrays += [arg for call in program.calls_of(Simt) for arg in call.args if is_array(arg)]
    return Plan(
        read={origin.name for array in arrays for origin in origins(array)},
        written={array.name for array in written},
        raw={
            origin.name for call in program.calls_of(FlatArray) for origin in origins(call.result)
        },
    )


def forward(source: Program, request: Request) -> Plan:
    linear = _Linearized(source, "_jvp", request)
    program, plan, writes = linear.program, linear.plan, linear.linearize()
    for call in program.calls_of(ApplyRule):
        note = (
            "Its rule is for gradients. Use ct.vjp, or differentiate the helper as it is written."
        )
        raise refusal("a function under custom_vjp in forward mode", call.location, note)
    launch = Launch(program)
    stale = {gradient_name(name) for name, each in request.gradients if not each.accumulates}
    plan.steps += _clear_outputs(
        launch, list(writes.values()), stale & set(map(gradient_name, plan.written))
    )
    launch.notes = store_under_locks(program, writes, request.grid_axes, plan)
    _finish(program)
    plan.steps.append(launch)
    return plan


def clear_outputs(source: Program, names: Collection[str]) -> list[Clear]:
    """The steps after which a launch leaves none of these arrays' old contents."""
    return _clear_outputs(Launch(source), source.calls_of(Access), names)


def _clear_outputs(
    launch: Launch, accesses: list[Call[Access]], names: Collection[str]
) -> list[Clear]:
    covers: dict[str, Callable[[Sizes], bool] | None] = {}
    for family, calls in by_family(accesses).items():
        if all(call.operation.writes and not isinstance(call.operation, Atomic) for call in calls):
            covers |= {array.name: coverage(calls, launch) for array in family}
    return [Clear(name, covers.get(name)) for name in sorted(names)]


def reverse(source: Program, request: Request) -> Plan:
    linear = _Linearized(source, "_vjp", request)
    backward, notes = _backward_program(linear, request)
    plan, gradients = linear.plan, {gradient_name(name): each for name, each in request.gradients}
    stale = {name for name, each in gradients.items() if not each.accumulates}
    stale -= set(map(gradient_name, plan.written))
    # Gradients that share memory must all be cleared before any is added to.
    plan.steps += [Clear(name) for name in sorted(stale) if gradients[name].is_shared]
    stale = {name for name in stale if not gradients[name].is_shared}
    first = Launch(backward, axes=request.grid_axes, notes=notes)
    others = [] if ROOM_TO_STAGE in plan.denied else interchange(backward, request.grid_axes, plan)
    others += gather_halos(backward, request.grid_axes, set(linear.gradients.values()), plan)
    gradients |= {buffer.name: Gradient(buffer.dtype) for buffer in plan.staged}
    stale |= {buffer.name for buffer in plan.staged}
    if others:
        simplify(backward)
        work_in_strips(backward)
    for launch in [first] * bool(additions_in(backward) or not others) + others:
        simplify(launch.program)
        destinations = choose_methods(launch, gradients, stale)
        if launch is first:
            _use_workers(
                launch, {a for d in destinations if d.method.is_atomic for a in d.gradients}
            )
        plan.steps += write_gradients(launch, destinations, stale, plan.buffers)
        _finish(launch.program)
        load_early(launch.program)
    plan.steps += map(Clear, sorted(stale))
    return plan


def _backward_program(linear: _Linearized, request: Request) -> tuple[Program, list[Note]]:
    program, plan = linear.program, linear.plan
    for call in program.calls_of(Access):  # Undetermined padding would get into sums.
        call.operation = replace(call.operation, poison=0)
    stored = find_stored(program, request.grid_axes)
    writes = linear.linearize()
    notes = store_by_claims(program, writes, request.grid_axes, plan)
    # An election compares values with the forward kernel's, so it needs them unrounded.
    loads, on_loads = read_stored(program, [] if notes else stored, writes.values(), plan)
    keep_only(program, dependencies(writes.values()))
    stores = set(writes.values())
    check_recomputation(
        [call for call in program.calls() if call not in {*stores, *loads}], linear.activity.written
    )
    gradients = set(linear.gradients.values())
    reads = [
        c for c in program.calls_of(Access) if c not in stores and origins(c.args[0]) & gradients
    ]
    tapes = Tapes(
        backward := Program(program.name, program.parameters), ROOM_FOR_TAPES in plan.denied
    )
    transpose(program, reads, stores, tapes)
    plan.buffers += tapes.buffers
    keep_only(backward, dependencies(c for c in backward.calls_of(Access) if c.operation.writes))
    remove_remaining_markers(backward)
    tidy(backward)
    factor_cotangents(backward)
    tidy(backward)
    guard_products(backward)
    thin_guards(backward, gradients)
    gather_additions(backward)
    tidy(backward)
    return backward, notes + on_loads + tapes.notes


def _use_workers(launch: Launch, atomic: Collection[Value]) -> None:
    """`atomic` are the gradients that are added to atomically."""
    program, axes = launch.program, launch.axes
    shared = [
        call for call in additions_in(program) if not origins(call.args[0]).isdisjoint(atomic)
    ]
    looped = axes_worth_looping(program, shared, axes)
    if looped:
        text = "Each block does the work of several, and sums what they share before it adds that"
        launch.notes.append(Note("Grid", text))
    if program.calls_of(Worker):
        looped = set(axes) or {0}
    if looped:
        launch.looped_axes = tuple(sorted(looped))
        loop_over_grid(program, launch.looped_axes)
        simplify(program)
        gather_additions(program)
        load_once(program)


def _finish(program: Program) -> None:
    expand(program, only=Pad | Recurrence | RowsTangent)
    remove_remaining_markers(program)
    tidy(program)
    used = {value for statement in program.walk() for value in statement.operands}
    program.parameters = [parameter for parameter in program.parameters if parameter in used]
