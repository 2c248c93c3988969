"""Adds, after each statement, those that compute its tangent. The result is what `jvp` runs.

A loop or a branch gets a second phi for each one that is active. An access of a differentiated
array is repeated on the same view of the array's gradient.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ....errors import TileError
from ....ir.builder import Builder, tile_of
from ....ir.program import Call, If, Loop, Program, Region, Statement, Value, is_call
from ....ir.rewriting import rewrite
from ....language.arithmetic import where
from ....language.casts import cast
from ....language.core.base import Operation
from ....language.core.collective import Combining, Step
from ....language.core.memory import Access, Atomic, Gather, IndexedAccess, Load
from ....language.core.numbers import Bitcast, Literal
from ....language.core.rows import MapRows
from ....language.creation import zeros
from ....language.dtypes import float32
from ....language.machine import apply
from ....language.markers import RuleCotangent, RuleResult, Surrogate
from ....language.modes import MemoryOrder, MemoryScope
from ....language.values import Tile
from ..arrays import mirror, origins
from ..building import inside, operand_of, total, wide, zeros_for
from .refusals import refusal
from .tangents import TANGENTS

Writes = dict[Call[Access], Call[Access]]


def linearize(program: Program, gradients: Mapping[Value, Value], active: set[Value]) -> Writes:
    """`gradients` has a parameter for each differentiated one. Returns each write's twin."""
    linearizer = _Linearizer(gradients, mirror(program, gradients), active)
    linearizer.region(program)
    _remove_markers(program)
    return linearizer.writes


class _Linearizer:
    def __init__(
        self, duals: Mapping[Value, Value], gradients: dict[Value, Value], active: set[Value]
    ) -> None:
        self.duals, self.gradients, self.active = duals, gradients, active
        self.builder, self.writes = Builder(), Writes()
        self.tangents: dict[Value, Any] = {}

    def region(self, region: Region, yields: Sequence[Value] = ()) -> list[Value]:
        """Returns the tangents of `yields`, as they are at the region's end."""
        with inside(self.builder, region):
            for statement in region.take_all():
                self.builder.location = statement.location
                self.statement(statement)
            return list(map(self.tangent_or_zeros, yields))

    def tangent_or_zeros(self, value: Value) -> Value:
        tangent = self.tangents.get(value)
        return self.builder.value_of(zeros_for(value) if tangent is None else tangent)

    def statement(self, statement: Statement) -> None:
        phis = [phi for phi in statement.phis if not self.active.isdisjoint(phi.values)]
        if isinstance(statement, Loop):
            twins = [statement.carry(self.tangent_or_zeros(phi.incoming[0])) for phi in phis]
            for phi, twin in zip(phis, twins):
                self.tangents.update(zip(phi.values, map(tile_of, twin.values)))
            for twin, following in zip(
                twins, self.region(statement.body, [p.incoming[1] for p in phis])
            ):
                twin.next = following
        elif isinstance(statement, If):
            arms = [
                self.region(arm, [phi.incoming[side] for phi in phis])
                for side, arm in enumerate(statement.regions)
            ]
            for phi, if_true, if_false in zip(phis, *arms):
                self.tangents[phi.result] = tile_of(statement.add_phi(if_true, if_false).result)
        self.builder.region.append(statement)
        if is_call(statement, Access):
            self.access(statement)
        elif isinstance(statement, Call) and statement.result in self.active:
            self.call(statement)

    def call(self, call: Call[Operation]) -> None:
        tangents = [self.tangents.get(arg) for arg in call.args]
        if all(tangent is None for tangent in tangents):
            return
        result, operands = operand_of(call.result), list(map(operand_of, call.args))
        try:
            found = TANGENTS[call.operation](call.operation, result, operands, tangents)
        except TileError as error:
            error.location = error.location or call.location
            raise
        self.tangents[call.result] = found

    def access(self, call: Call[Access]) -> None:
        array, is_dual = call.args[0], not origins(call.args[0]).isdisjoint(self.duals)
        if not (call.result in self.active or (is_dual and call.operation.writes)):
            return
        if is_dual and array not in self.gradients:
            raise refusal(
                "an array that is chosen at run time from arrays that are not alike",
                call.location,
                "Pass all of them as ct.Dual, with gradients of one dtype.",
            )
        gradient = operand_of(self.gradients[array]) if is_dual else None
        if call.operation.writes:
            self.write(call, gradient)
        else:
            self.tangents[call.result] = self.read(call, gradient)

    def read(self, call: Call[Access], gradient: Any) -> Tile | None:
        access, operands = _unordered(call.operation), list(map(operand_of, call.args))
        dtype = wide(call.result.dtype)
        if isinstance(access, Load):
            zero_padded = replace(access, padding=Literal(gradient.dtype, 0))
            return cast(apply(zero_padded, gradient, *operands[1:]), dtype)
        assert isinstance(access, Gather)
        _, indices, (padding,), mask = parts = access.split(operands)
        terms, masks = [], parts.masks
        if gradient:
            nothing = zeros(padding.shape, gradient.dtype)
            terms.append(cast(apply(access, gradient, *indices, nothing, *masks), dtype))
        of_padding = self.tangents.get(access.split(call.args).values[0])
        if masks and of_padding is not None:
            terms.append(where(mask, 0, of_padding))
        return total(terms)

    def write(self, call: Call[Access], gradient: Any) -> None:
        access, operands = _unordered(call.operation), list(map(operand_of, call.args))
        position = -2 if isinstance(access, IndexedAccess) and access.masked else -1
        tangent = tile_of(self.tangent_or_zeros(call.args[position]))
        if gradient.dtype.bitwidth < 32:  # From float64, a cast would go through bits.
            tangent = cast(tangent, float32)
        operands[0], operands[position] = gradient, cast(tangent, gradient.dtype)
        apply(access, *operands)
        twin = self.builder.region.statements[-1]
        assert is_call(twin, Access)
        self.writes[call] = twin


def _unordered(access: Access) -> Access:
    """No block waits for another's tangents, and none of their padding is undetermined."""
    if isinstance(access, Atomic):
        return replace(access, order=MemoryOrder.RELAXED)
    return replace(access, order=MemoryOrder.WEAK, scope=MemoryScope.NONE, poison=0)


def _remove_markers(program: Program) -> None:
    def rule(statement: Statement, builder: Builder) -> Sequence[Value] | None:
        is_marker = is_call(statement, Surrogate) or is_call(statement, RuleResult)
        return statement.args[:1] if is_marker else None

    rewrite(program, rule)


def remove_remaining_markers(program: Program) -> None:
    """Those inside combiners, and the cotangents of rules that no gradient has reached."""

    def plain(step: Step) -> Step:
        is_marker = isinstance(step.operation, Surrogate)
        return Step(Bitcast(step.dtype), step.operands[:1], step.dtype) if is_marker else step

    def rule(statement: Statement, builder: Builder) -> Sequence[Value] | None:
        if not is_call(statement, RuleCotangent):
            return None
        with builder.tile_code():
            return [builder.value_of(zeros(statement.result.shape, statement.result.dtype))]

    rewrite(program, rule)
    for call in program.calls():
        if isinstance(operation := call.operation, Combining | MapRows):
            steps = tuple(map(plain, operation.combiner.steps))
            call.become(
                replace(operation, combiner=replace(operation.combiner, steps=steps)), call.args
            )
