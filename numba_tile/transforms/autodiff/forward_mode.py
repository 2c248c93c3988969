"""The stages of `jvp`. The first of them, up to `linearize`, are also the first of `vjp`."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from ...ir.program import Call, Program, Value
from ...ir.rewriting import copy_of
from ...language.core.memory import Access, Atomic, FlatArray
from ...language.core.threads import Simt
from ...language.machine import setting
from ...language.markers import is_differentiating
from ...language.matrices import ScaledMma
from ..expand import expand
from .analysis.host_values import Sizes
from .arrays import by_family, is_array, origins, with_dtype, written_in
from .operations import ApplyRule, Pad
from .plan import Clear, Gradient, Launch, Plan, gradient_name
from .rules.activity import Activity
from .rules.cancellation import stop_cancelled_gradients
from .rules.collisions import store_under_locks
from .rules.combiners import Recurrence, RowsTangent
from .rules.linearize import Writes, linearize, remove_remaining_markers
from .rules.refusals import check_kernel, refusal
from .schedule.coverage import coverage
from .schedule.specialising import step_by_the_grid, unroll_over_weights
from .schedule.tidy import tidy


class Request(NamedTuple):
    """What a plan depends on, beside the kernel."""

    gradients: tuple[tuple[str, Gradient], ...]  # by the name of each differentiated parameter
    grid_axes: frozenset[int]  # those along which the grid has several blocks, or may have

    @property
    def replaced(self) -> set[str]:
        """The names of the gradients whose old contents are to be ignored."""
        return {gradient_name(name) for name, each in self.gradients if not each.accumulates}


class Derivation:
    """A copy of a kernel that can be differentiated, with a parameter for each gradient."""

    def __init__(self, source: Program, mode: str, request: Request, sizes: Sizes) -> None:
        self.program = program = copy_of(source)
        program.name += f"_{mode}"
        with setting(is_differentiating, True):
            expand(program, only=ScaledMma)
        named = {parameter.name: parameter for parameter in program.parameters}
        duals = {named[name]: gradient for name, gradient in request.gradients}
        self.plan = _empty_plan(program, sizes)
        step_by_the_grid(program, self.plan)
        if mode == "vjp":
            unroll_over_weights(program, duals, request.grid_axes, self.plan)
        self.notes = stop_cancelled_gradients(program, Activity(program, duals).active)
        self.activity = Activity(program, duals)
        check_kernel(program, duals, self.activity)
        self.gradients = {
            dual: program.add_parameter(gradient_name(dual.name), with_dtype(dual.spec, own.dtype))
            for dual, own in duals.items()
        }
        self.of_outputs = set(map(gradient_name, self.plan.written))

    def linearize(self) -> Writes:
        return linearize(self.program, self.gradients, self.activity.active)


def _empty_plan(program: Program, sizes: Sizes) -> Plan:
    read = [call.args[0] for call in program.calls_of(Access) if not call.operation.writes]
    read += [arg for call in program.calls_of(Simt) for arg in call.args if is_array(arg)]
    raw = [call.result for call in program.calls_of(FlatArray)]
    return Plan(sizes, read=_names(read), written=_names(written_in(program)), raw=_names(raw))


def _names(arrays: Collection[Value]) -> set[str]:
    return {origin.name for array in arrays for origin in origins(array)}


def plan_jvp(source: Program, request: Request, sizes: Sizes) -> Plan:
    derivation = Derivation(source, "jvp", request, sizes)
    program, plan, writes = derivation.program, derivation.plan, derivation.linearize()
    for call in program.calls_of(ApplyRule):
        note = "Its rule is for gradients. Use ct.vjp, or call the helper without custom_vjp."
        raise refusal("a function under custom_vjp in forward mode", call.location, note)
    launch, replaced = Launch(program), request.replaced & derivation.of_outputs
    plan.steps += _clear_outputs(launch, list(writes.values()), replaced)
    launch.notes = derivation.notes + store_under_locks(program, writes, request.grid_axes, plan)
    finish(program)
    plan.steps.append(launch)
    return plan


def clear_outputs(source: Program, names: Collection[str]) -> list[Clear]:
    """The steps after which a launch leaves none of these arrays' old contents."""
    return _clear_outputs(Launch(source), source.calls_of(Access), names)


def _clear_outputs(
    launch: Launch, accesses: Sequence[Call[Access]], names: Collection[str]
) -> list[Clear]:
    tests = {
        array.name: coverage(calls, launch)
        for family, calls in by_family(accesses).items()
        if all(call.operation.writes and not isinstance(call.operation, Atomic) for call in calls)
        for array in family
    }
    return [Clear(name, tests.get(name)) for name in sorted(names)]


def finish(program: Program) -> None:
    """Leaves only operations that the compiler knows, and only the parameters that they use."""
    expand(program, only=Pad | Recurrence | RowsTangent)
    remove_remaining_markers(program)
    tidy(program)
    used = {value for statement in program.walk() for value in statement.operands}
    program.parameters = [parameter for parameter in program.parameters if parameter in used]
