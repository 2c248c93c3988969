"""Differentiates a kernel once for each kind of launch, and keeps the results."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from ..arguments.parameters import Expectation
from ..arguments.signature import Signature
from ..arguments.stand_ins import stand_ins
from ..compiler.hints import KernelHints
from ..ir.program import Program, Value
from ..ir.queries import axes_read
from ..language.annotations import ArrayAnnotation
from ..language.core.base import ArraySpec
from ..language.dtypes import int32
from ..language.lists import ListSpec
from ..language.machine import setting
from ..language.markers import is_differentiating
from ..language.subscripts import CountsFromEnd
from ..limits import deep_recursion
from ..passes.pipeline import prepare
from ..transforms.autodiff.analysis.host_values import Sizes
from ..transforms.autodiff.derivation import Request
from ..transforms.autodiff.forward_mode import plan_jvp
from ..transforms.autodiff.plan import Launch, Plan
from ..transforms.autodiff.reverse_mode import plan_vjp
from ..transforms.expand import expand
from .interrupts import ctrl_c_deferred
from .switches import is_simulating
from .variants import Variants


class Source:
    """A kernel's IR for one signature, with the markers that differentiation needs."""

    def __init__(self, kernel: Variants, signature: Signature) -> None:
        args, _ = stand_ins(kernel._parameters.names, signature)
        with kernel._snapshot.in_use(), setting(is_differentiating, True):
            self.program = _reader()(kernel._function, args)
        prepare(self.program)
        expand(self.program, only=CountsFromEnd)  # The host can then work out a view's bounds.
        self.names = [parameter.name for parameter in self.program.parameters]
        self.axes_read = frozenset(axes_read(self.program))


def source_of(kernel: Variants, signature: Signature) -> Source:
    if (key := (signature, is_simulating())) not in kernel._sources:
        with ctrl_c_deferred(), kernel._lock, deep_recursion():
            if key not in kernel._sources:
                kernel._sources[key] = Source(kernel, signature)
    source: Source = kernel._sources[key]
    return source


def _reader() -> Callable[..., Program]:
    if is_simulating():
        from ..simulator import read_program

        return read_program
    from ..compiler.kernel import read_kernel

    return read_kernel


class DerivedProgram(Variants):
    """One launch of a plan, as a kernel. It is compiled for its arrays' traits, like any other."""

    def __init__(self, kernel: Variants, hints: KernelHints, program: Program) -> None:
        super().__init__(kernel._function, hints)
        expectations = {each.name: _expectation(each) for each in program.parameters}
        self._parameters, self._derived = kernel._parameters.replaced_by(expectations), program


def _expectation(parameter: Value) -> Expectation:
    spec = parameter.spec.element if isinstance(parameter.spec, ListSpec) else parameter.spec
    if not isinstance(spec, ArraySpec):
        return Expectation(integer=parameter.dtype if parameter.dtype.is_integer else int32)
    annotation = ArrayAnnotation(index_dtype=spec.index_dtype)
    return Expectation(array=annotation, element=annotation)


class Derivations:
    """The plans and programs derived from one kernel, in one `mode`: "vjp" or "jvp"."""

    def __init__(self, kernel: Variants, mode: str, hints: KernelHints) -> None:
        self.kernel, self.mode, self._hints = kernel, mode, hints
        self._known: dict[Any, Any] = {}
        self._lock = threading.RLock()

    def plan(self, source: Source, request: Request, sizes: Sizes) -> Plan:
        plans = self._once((source, request), list[Plan])
        with ctrl_c_deferred(), self._lock, deep_recursion():
            if (found := next((plan for plan in plans if plan.suits(sizes)), None)) is None:
                make = plan_vjp if self.mode == "vjp" else plan_jvp
                plans.append(found := make(source.program, request, sizes))
        return found

    def program(self, launch: Launch) -> DerivedProgram:
        make = functools.partial(DerivedProgram, self.kernel, self._hints, launch.program)
        return self._once(launch.program, make)

    def _once(self, key: Any, make: Callable[[], Any]) -> Any:
        if key not in self._known:
            with ctrl_c_deferred(), self._lock, deep_recursion():
                if key not in self._known:
                    self._known[key] = make()
        return self._known[key]
