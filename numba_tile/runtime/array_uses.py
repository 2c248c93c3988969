"""What a launch is going to do with each of its arrays, as far as the kernel's IR shows."""

import weakref
from typing import Any, NamedTuple

from ..arguments.dual_binding import DualArguments
from ..arguments.foreign_arrays import ArrayView
from ..ir.program import Call, Program
from ..language.core.memory import Access, FlatArray
from ..language.core.threads import Simt
from ..limits import deep_recursion
from ..transforms.autodiff.analysis.host_values import Sizes
from ..transforms.autodiff.arrays import by_family, dtype_of, is_array, parameter_names, written_in
from ..transforms.autodiff.plan import Launch
from ..transforms.autodiff.rules.activity import Activity
from ..transforms.autodiff.schedule.coverage import clear_unless_filled
from .derivations import Source, source_of
from .gradient_memory import views_in
from .interrupts import ctrl_c_deferred
from .launch import grid_sizes
from .variants import Variants


class ArrayUse(NamedTuple):
    array: ArrayView
    name: str  # of its parameter
    is_written: bool
    is_filled: bool  # whether the launch stores to every element, and reads none
    is_raw: bool  # whether the kernel addresses it as raw memory
    # The parameters whose arrays must be Duals if it is, since an access chooses among them.
    family: frozenset[str]


def array_uses(kernel: Variants, grid: Any, args: Any) -> list[ArrayUse]:
    """One for each array among `args`, in their order."""
    arguments = DualArguments(kernel._parameters, args)
    survey = _survey_of(source_of(kernel, arguments.signature))
    values = dict(zip(survey.names, arguments.leaves))
    numbers = {name: getattr(value, "shape", value) for name, value in values.items()}
    sizes = Sizes(grid_sizes(grid), numbers)
    filled = {clear.array for clear in survey.clears if clear.unless and clear.unless(sizes)}
    return [
        ArrayUse(
            array,
            name,
            name in survey.written,
            name in filled,
            name in survey.raw,
            survey.family_of(name),
        )
        for name, value in values.items()
        for array in views_in(value)
    ]


class _Survey:
    """The part of the answer that is the same for all launches with one signature."""

    def __init__(self, source: Source) -> None:
        program, self.names = source.program, source.names
        self.written = {array.name for array in written_in(program)}
        self.raw = parameter_names([call.result for call in program.calls_of(FlatArray)])
        # Thread code may read an array before the store that fills it.
        outputs = self.written - _given_to_thread_code(program)
        self.clears = clear_unless_filled(Launch(program), program.calls_of(Access), outputs)
        self._families = list(map(parameter_names, by_family(_differentiable(program))))

    def family_of(self, name: str) -> frozenset[str]:
        return frozenset(next((names for names in self._families if name in names), {name}))


def _differentiable(program: Program) -> list[Call[Access]]:
    """The accesses that a derivative may pass through."""
    floats = [each for each in program.parameters if is_array(each) and dtype_of(each).is_float]
    active = Activity(program, floats).active
    return [c for c in program.calls_of(Access) if c.operation.writes or c.result in active]


def _given_to_thread_code(program: Program) -> set[str]:
    return parameter_names([arg for call in program.calls_of(Simt) for arg in call.args])


def _survey_of(source: Source) -> _Survey:
    if source not in _surveys:
        with ctrl_c_deferred(), deep_recursion():
            _surveys[source] = _Survey(source)
    return _surveys[source]


_surveys = weakref.WeakKeyDictionary[Source, _Survey]()
