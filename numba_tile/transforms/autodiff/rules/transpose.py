"""Runs the linear part of a linearized program backwards. The result is what `vjp` runs.

A region is transposed in two sweeps. The first copies its primal statements, in order. The second
visits its linear ones in reverse, and applies their rules. A loop or a branch is copied whole by
the first sweep, and in the second its own regions are transposed in the same way. So values are
computed again rather than stored, and dead code elimination removes the copies that nothing needs.

A loop whose tangents only accumulate, as in `acc += f(k)`, gives each iteration the same cotangent.
Its iterations then stay in their order. Any other loop runs backwards, and reads what each
iteration started with from a tape.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

from ....ir.builder import Builder, tile_of
from ....ir.program import Call, Carried, For, If, Loop, Program, Region, Statement, Value, is_call
from ....ir.queries import dependencies, forward_slice, is_defined_in
from ....language.casts import cast
from ....language.core.base import Operation, TileSpec
from ....language.core.collective import Mma
from ....language.core.elementwise import Elementwise
from ....language.core.memory import Access
from ....language.markers import CustomRule
from ....language.values import Tile
from ..building import Copier, inside, operand_of, total, wide, zeros_for
from ..operations import ApplyRule, ContestedStore
from .cotangents import TRANSPOSES, Linear
from .refusals import code_of_rule
from .tapes import Tapes

Cotangents = dict[Value, Any]


class Sweep(NamedTuple):
    """A loop of the backward kernel, whose body runs once for each iteration of a forward `for`."""

    around: Region  # where the backward loop is
    bounds: tuple[Value, ...]  # the forward loop's start, stop and step
    counter: Value  # the forward loop's index, as the backward body has it


def transpose(
    program: Program, reads: Collection[Statement], writes: Collection[Statement], tapes: Tapes
) -> dict[Region, Sweep]:
    """`reads` and `writes` are the accesses of tangents. The statements go to `tapes.program`.

    Returns the body of each loop that is the transpose of a `for`, with its `Sweep`.
    """
    linear = forward_slice(program, (value for read in reads for value in read.results))
    transposer = _Transposer(linear, {*writes, *(v.call for v in linear if v.call)}, tapes)
    with inside(transposer.builder, tapes.program):
        transposer.copier.copy_all(program.statements)
        transposer.backwards(program, {})
    return transposer.sweeps


class _Transposer:
    def __init__(self, linear: set[Value], calls: set[Statement], tapes: Tapes) -> None:
        self.linear, self.calls, self.tapes = linear, calls, tapes
        self.builder = Builder()
        self.copier = Copier(self.builder, linear | calls)
        self.sweeps: dict[Region, Sweep] = {}

    def backwards(self, region: Region, cotangents: Cotangents) -> None:
        """The second sweep. It uses up the region's own cotangents, and adds to earlier ones."""
        for statement in reversed(region.statements):
            self.builder.location = statement.location
            if isinstance(statement, Call):
                if statement in self.calls:
                    self.call(statement, cotangents)
            elif any(map(self.is_linear, _with_inner(statement))):
                (self.loop if isinstance(statement, Loop) else self.branch)(statement, cotangents)

    def is_linear(self, statement: Statement) -> bool:
        return statement in self.calls or not self.linear.isdisjoint(statement.values)

    def add(self, cotangents: Cotangents, value: Value, term: Any) -> None:
        if value in self.linear and isinstance(term, dict):
            cotangents[value] = cotangents.get(value, {}) | term
        elif value in self.linear:
            cotangents[value] = total([cotangents.get(value), term])

    def call(self, call: Call[Operation], cotangents: Cotangents) -> None:
        cotangent = cotangents.pop(call.result, None)
        if cotangent is None and not call.operation.has_effect:
            return
        if is_call(call, ApplyRule):
            terms = [None, *self.custom_rule(call, cotangent)]
        else:
            terms = TRANSPOSES[call.operation](
                call.operation, cotangent, list(map(self.operand, call.args))
            )
        for arg, term in zip(call.args, terms):
            self.add(cotangents, arg, term)

    def operand(self, value: Value) -> Any:
        if value not in self.linear:
            return operand_of(self.copier[value])
        return Linear(value.spec) if isinstance(value.spec, TileSpec) else None

    def custom_rule(self, call: Call[ApplyRule], given: dict[int, Tile]) -> list[Tile]:
        """Copies the user's backward function here, where its cotangents are known at last."""
        rule = call.args[0].definition
        assert is_call(rule, CustomRule)
        count, copier = rule.operation.arguments, Copier(self.builder)
        copier.values, copier.pinned = dict(self.copier.values), self.copier.pinned
        for index, stand_in in enumerate(rule.args[2 * count :]):
            cotangent = given[index] if index in given else zeros_for(stand_in)
            copier.values[stand_in] = self.builder.value_of(cast(cotangent, stand_in.dtype))
        copier.copy_all(code_of_rule(rule))
        pairs = zip(rule.args[:count], rule.args[count:])
        return [cast(tile_of(copier[gradient]), wide(x.dtype)) for x, gradient in pairs]

    def free_tangents(self, statement: Statement) -> list[Value]:
        """Those from before the statement that its regions use."""
        first = 1 if isinstance(statement, Loop) else 0  # A loop's initial values are not inside.
        used = [value for phi in statement.phis for value in phi.incoming[first:]]
        used += [value for inner in _with_inner(statement)[1:] for value in inner.operands]
        return [
            v for v in dict.fromkeys(used) if v in self.linear and not is_defined_in(v, statement)
        ]

    def value_or_zeros(self, cotangents: Cotangents, value: Value) -> Value:
        found = cotangents.get(value)
        return self.builder.value_of(zeros_for(value) if found is None else found)

    def branch(self, branch: Any, cotangents: Cotangents) -> None:
        free, arms = self.free_tangents(branch), []
        self.builder.add(new := If(self.copier[branch.args[0]], branch.location))
        for side, region in enumerate(branch.regions):
            own = {value: cotangents.get(value) for value in free}
            with inside(self.builder, new.regions[side]):
                self.copier.copy_all(region.statements)
                for phi in branch.phis:
                    self.add(own, phi.incoming[side], cotangents.get(phi.result))
                self.backwards(region, own)
                arms.append([self.value_or_zeros(own, value) for value in free])
        for value, if_true, if_false in zip(free, *arms):
            cotangents[value] = tile_of(new.add_phi(if_true, if_false).result)

    def loop(self, loop: Any, cotangents: Cotangents) -> None:
        phis = [phi for phi in loop.phis if phi.result in self.linear]
        is_ordered = loop.body.calls_of(ContestedStore)
        if is_ordered or not all(self.only_accumulates(loop, phi) for phi in phis):
            self.in_reverse(loop, phis, cotangents)
        else:
            self.in_order(loop, phis, cotangents)
        for phi in phis:
            self.add(cotangents, phi.initial, cotangents.get(phi.result))

    def only_accumulates(self, loop: Loop, phi: Carried) -> bool:
        """Whether the next tangent is the current one plus terms, and nothing else uses that."""
        affected = forward_slice(loop.body, [phi.current])
        writes = [call for call in loop.body.calls_of(Access) if call.operation.writes]
        others = [other.next for other in loop.phis if other is not phi]
        others += [arg for call in writes for arg in call.args]
        return affected.isdisjoint(others) and _is_sum_with(phi.next, phi.current, affected)

    def in_order(self, loop: Loop, phis: list[Carried], cotangents: Cotangents) -> None:
        free = self.free_tangents(loop)
        initial = [self.value_or_zeros(cotangents, value) for value in free]
        new = self.copier.copy(loop)
        assert isinstance(new, Loop)
        sums = {value: new.carry(first) for value, first in zip(free, initial)}
        own = {value: tile_of(carried.current) for value, carried in sums.items()}
        with inside(self.builder, new.body):
            self.note_sweep(loop, new.parent)
            for phi in phis:
                self.add(own, phi.next, cotangents.get(phi.result))
            self.backwards(loop.body, own)
            for value, carried in sums.items():
                carried.next = self.value_or_zeros(own, value)
                cotangents[value] = tile_of(carried.result)

    def in_reverse(self, loop: Loop, phis: list[Carried], cotangents: Cotangents) -> None:
        free = self.free_tangents(loop)
        outside, around = [*free, *(phi.result for phi in phis)], self.builder.region

        def iteration(state: list[Tile]) -> list[Tile]:
            own = dict(zip(free, state))
            self.note_sweep(loop, around)
            self.copier.copy_all(loop.body.statements)
            for phi, cotangent in zip(phis, state[len(free) :]):
                self.add(own, phi.next, cotangent)
            self.backwards(loop.body, own)
            at_start = [*free, *(phi.current for phi in phis)]
            return [tile_of(self.value_or_zeros(own, value)) for value in at_start]

        initial = [tile_of(self.value_or_zeros(cotangents, value)) for value in outside]
        needed = self.primal_state_read(loop)
        final = self.tapes.reverse(self.copier, loop, needed, initial, iteration)
        cotangents.update(zip(outside, final))

    def note_sweep(self, loop: Loop, around: Region) -> None:
        if isinstance(loop, For):
            sweep = Sweep(around, tuple(loop.args), self.copier[loop.index])
            self.sweeps[self.builder.region] = sweep

    def primal_state_read(self, loop: Loop) -> list[Carried]:
        """The carried values from which an iteration's linear statements get their slopes."""
        read = [
            arg
            for statement in loop.body.walk()
            if any(map(self.is_linear, _with_inner(statement)))
            for arg in statement.args
            if arg not in self.linear
        ]
        needed = dependencies(read, until={loop, *loop.values})
        return [phi for phi in loop.phis if phi.current in needed]


def _with_inner(statement: Statement) -> list[Statement]:
    return [statement, *(inner for region in statement.regions for inner in region.walk())]


def _is_sum_with(value: Value, term: Value, affected: set[Value]) -> bool:
    """Whether `value` is `term` plus things that are not `affected` by it."""
    if value is term:
        return True
    if isinstance(phi := value.phi, Carried):
        is_inner_sum = value is phi.result and _is_sum_with(phi.next, phi.current, affected)
        return is_inner_sum and _is_sum_with(phi.initial, term, affected)
    if phi:
        return all(_is_sum_with(each, term, affected) for each in phi.incoming)
    sources = [source for source in value.sources if source in affected]
    adds = value.operation == Elementwise("add") or (
        isinstance(value.operation, Mma) and sources == [value.sources[2]]
    )
    return adds and len(sources) == 1 and _is_sum_with(sources[0], term, affected)
