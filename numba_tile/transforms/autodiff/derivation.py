"""The first and the last stages of differentiation, which `jvp` and `vjp` share."""

from collections.abc import Collection
from typing import NamedTuple

from ...ir.program import Program, Value
from ...ir.queries import users
from ...ir.rewriting import copy_of
from ...language.core.collective import Mma
from ...language.core.memory import Access, Atomic, FlatArray
from ...language.core.threads import Simt
from ...language.machine import setting
from ...language.markers import is_differentiating
from ...language.matrices import ScaledMma
from ..expand import expand
from .analysis.host_values import Sizes
from .arrays import is_array, origins, parameter_names, with_dtype, written_in
from .operations import CotangentProduct, Pad
from .plan import Gradient, Plan, gradient_name
from .rules.activity import Activity
from .rules.cancellation import stop_cancelled_gradients
from .rules.combiners import Recurrence, RowsTangent
from .rules.linearize import Writes, linearize, remove_remaining_markers
from .rules.refusals import check_kernel
from .schedule.induction import replace_induction_variables
from .schedule.specialising import step_by_the_grid, unroll_over_taps, unroll_over_weights
from .schedule.tidy import tidy
from .schedule.tile_indices import count_in_tiles


class Request(NamedTuple):
    """What a plan depends on, beside the kernel."""

    gradients: tuple[tuple[str, Gradient], ...]  # by the name of each differentiated parameter
    grid_axes: frozenset[int]  # those along which the grid has several blocks, or may have
    overlapping: frozenset[str]  # the arrays in which several indices are one element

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
        for array in _given_only_constants(program, duals):
            # An old tangent would last only where the old value does, so `jvp` refuses to keep one.
            if mode == "vjp" or not duals[array].accumulates:
                del duals[array]
        self.plan = _empty_plan(program, sizes)
        replace_induction_variables(program)
        step_by_the_grid(program, self.plan)
        if mode == "vjp":
            count_in_tiles(program)
            unroll_over_taps(program, duals, self.plan)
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


def _given_only_constants(program: Program, duals: Collection[Value]) -> set[Value]:
    """The Duals that get only constants, and only from atomics that have no derivative.

    An example is `atomic_max(peak, 0, stop_gradient(x))`. No gradient passes through such an array.
    """
    candidates = [call for call in program.calls_of(Atomic) if call.operation.function != "add"]
    if not candidates:
        return set()
    readers = users(program)  # An atomic whose result is used also reads the array.
    atomics = {call for call in candidates if not readers[call.result]}
    varied, found, others = Activity(program, duals).varied, set[Value](), set[Value]()
    for call in (*program.calls_of(Access), *program.calls_of(Simt)):
        arrays = {origin for arg in filter(is_array, call.args) for origin in origins(arg)}
        is_constant = call in atomics and len(arrays) == 1 and varied.isdisjoint(call.args[1:])
        (found if is_constant else others).update(arrays)
    return found.intersection(duals) - others


def _empty_plan(program: Program, sizes: Sizes) -> Plan:
    read = [call.args[0] for call in program.calls_of(Access) if not call.operation.writes]
    read += [arg for call in program.calls_of(Simt) for arg in call.args]
    return Plan(
        sizes,
        read=parameter_names(read),
        written=parameter_names(written_in(program)),
        raw=parameter_names(call.result for call in program.calls_of(FlatArray)),
    )


def finish(program: Program) -> None:
    """Leaves only operations that the compiler knows, and only the parameters that they use."""
    expand(program, only=Pad | Recurrence | RowsTangent)
    remove_remaining_markers(program)
    tidy(program)
    for call in program.calls_of(CotangentProduct):
        call.become(Mma(), call.args)
    used = {value for statement in program.walk() for value in statement.operands}
    program.parameters = [parameter for parameter in program.parameters if parameter in used]
