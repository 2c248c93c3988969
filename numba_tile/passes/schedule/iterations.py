"""Computes a value of a loop's body as it will be in another iteration, by copying its calls."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from ...ir.builder import Builder
from ...ir.counting import is_in_range, next_index
from ...ir.program import Call, Carried, For, If, Loop, Region, Statement, Value
from ...ir.queries import enclosing, is_defined_in
from ...language.core.base import Operation
from ...layout.registers import SCALAR
from ..plan import Plan


@contextlib.contextmanager
def scalar_code(builder: Builder) -> Iterator[None]:
    """For code that is built once layouts have been assigned. Every thread holds its results."""
    yield
    for call in builder.region.calls():
        call.result.layout = SCALAR


def branches_to(statement: Statement, loop: Loop) -> list[tuple[If, int]]:
    """The branches between `loop` and the statement, outermost first, and the arm of each."""
    arms = enclosing(statement.parent)
    inside = arms[: [arm.owner for arm in arms].index(loop)]
    return [
        (arm.owner, arm.owner.regions.index(arm))
        for arm in reversed(inside)
        if isinstance(arm.owner, If)
    ]


class Iteration:
    """One iteration of `loop`. `start` gives its index, and the values that are carried into it.

    Copies are appended to a region of the caller's choice, and have their originals' layouts.
    """

    def __init__(self, plan: Plan, loop: Loop, start: Callable[[Value, Region], Value]) -> None:
        self.plan, self.loop, self._start = plan, loop, start
        self._copies: dict[tuple[Value, Region], Value] = {}

    @classmethod
    def current(cls, plan: Plan, loop: Loop) -> Iteration:
        return cls(plan, loop, lambda value, region: value)

    @classmethod
    def first(cls, plan: Plan, loop: Loop) -> Iteration:
        return cls(plan, loop, lambda v, _: v.phi.incoming[0] if v.phi else loop.args[0])

    def following(self) -> Iteration:
        """After the last iteration of a counted loop, its index stays out of range."""

        def start(value: Value, region: Region) -> Value:
            if isinstance(value.phi, Carried):
                return self.value(value.phi.next, region)
            return self._counting(next_index, region)

        return Iteration(self.plan, self.loop, start)

    def value(self, value: Value, region: Region) -> Value:
        if not is_defined_in(value, self.loop):
            return value
        for outer in enclosing(region):
            if (value, outer) in self._copies:
                return self._copies[value, outer]
        copy = self.copy(value.call, region).result if value.call else self._start(value, region)
        self._copies[value, region] = copy
        return copy

    def copy(self, call: Call[Operation], region: Region) -> Call[Operation]:
        args, plan = [self.value(arg, region) for arg in call.args], self.plan
        result = Value(call.result.spec, call.result.layout)
        region.append(copy := Call(call.operation, args, call.location, result))
        if call.result in plan.facts.known:
            plan.facts.known[result] = plan.facts.known[call.result]
        if call in plan.accesses:
            plan.accesses[copy] = plan.accesses[call]
        if call in plan.combining_order:
            plan.combining_order[copy] = plan.combining_order[call]
        return copy

    def arms_to(self, statement: Statement, region: Region) -> list[Region]:
        """Nests branches in `region`. The last arm runs if this iteration reaches the statement."""
        arms = []
        for branch, side in [(None, 0), *branches_to(statement, self.loop)]:
            condition = self.value(branch.args[0], region) if branch else self._runs(region)
            region.append(guard := If(condition, statement.location))
            arms.append(region := guard.regions[side])
        return arms

    def _runs(self, region: Region) -> Value:
        if isinstance(self.loop, For):
            return self._counting(is_in_range, region)
        return self.value(self.loop.args[0], region)

    def _counting(self, compute: Callable[[Builder, For, Value], Value], region: Region) -> Value:
        assert isinstance(self.loop, For)
        builder = Builder(location=self.loop.location)
        with scalar_code(builder):
            result = compute(builder, self.loop, self.value(self.loop.index, region))
        region.append(*builder.region.take_all())
        return result
