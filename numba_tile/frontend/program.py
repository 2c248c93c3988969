"""A kernel as Numba IR: basic blocks of calls to core operations.

Every variable is assigned once, except for *merges*. A merge is assigned by a `Copy` at the end
of each path into a join or a loop header, and read by one `Copy` at the start of that block.
All threads of a block take the same path, and both targets of a branch have no other way in.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .._numba import analysis, ir
from ..errors import Location
from ..language.core.base import Operation, Spec, padded
from ..layout.registers import Layout
from ..layout.shared import SharedLayout

# Calls carry our own locations, which have spans and callers.
NOWHERE = ir.Loc("<tile>", 0)


@dataclass(frozen=True)
class Copy(Operation):
    def result(self, value: Spec) -> Spec:
        return value


class Variable(ir.Var):
    """A Numba variable with its type: the spec, and for a tile the layout, once that is chosen."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, name: str, spec: Any) -> None:
        super().__init__(None, name, NOWHERE)
        self.spec = spec
        self.layout: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        return getattr(self.spec, "shape", ())

    @property
    def padded_size(self) -> int:
        return math.prod(padded(self.shape))

    @property
    def padded_bytes(self) -> int:
        return self.padded_size * self.spec.dtype.itemsize

    @property
    def in_shared_memory(self) -> bool:
        return isinstance(self.layout, SharedLayout)

    @property
    def in_registers(self) -> bool:
        return isinstance(self.layout, Layout)


class Call(ir.Assign):
    """The statement `target = operation(*args)`."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(
        self,
        target: Variable,
        operation: Operation,
        args: Sequence[Variable],
        location: Location | None,
    ) -> None:
        self.target = target
        self.operation: Any = operation
        self.args = list(args)
        self.location = location
        self.loc = NOWHERE
        # What the passes decide: how to carry it out, and where its shared memory starts.
        self.plan: Any = None
        self.scratch = 0
        # Why they did not choose a faster way.
        self.obstacles: tuple[Any, ...] = ()

    @property
    def scratch_bytes(self) -> int:
        """The shared memory that its plan passes values through, with a barrier on the way."""
        return getattr(self.plan, "scratch_bytes", 0)


class BasicBlock(ir.Block):
    def __init__(self, in_producer: bool) -> None:
        super().__init__(ir.Scope(None, NOWHERE), NOWHERE)
        # Whether the warps that fill the rings run this block, and not those that compute.
        self.in_producer = in_producer

    @property
    def calls(self) -> list[Call]:
        return self.body[:-1]

    @calls.setter
    def calls(self, calls: Sequence[Call]) -> None:
        self.body[:-1] = calls


class Program:
    def __init__(self, name: str) -> None:
        self.name = name
        self.parameters: list[Variable] = []
        self.blocks: dict[int, BasicBlock] = {}
        self._numbers = itertools.count()
        self._labels = itertools.count()

    def variable(self, spec: Any, layout: Any = None) -> Variable:
        variable = Variable(f"${next(self._numbers)}", spec)
        variable.layout = layout
        return variable

    def parameter(self, name: str, spec: Any) -> Variable:
        self.parameters.append(Variable(name, spec))
        return self.parameters[-1]

    def new_block(self, in_producer: bool = False) -> int:
        label = next(self._labels)
        self.blocks[label] = BasicBlock(in_producer)
        return label

    def call(
        self,
        operation: Operation,
        args: Sequence[Variable],
        location: Location | None = None,
        layout: Any = None,
    ) -> Call:
        """A statement with a new target, which is not yet in any block."""
        spec = operation.result(*(arg.spec for arg in args))
        return Call(self.variable(spec, layout), operation, args, location)

    def calls(self) -> Iterator[Call]:
        for block in self.blocks.values():
            yield from block.calls

    def calls_of(self, kind: Any) -> list[Call]:
        return [call for call in self.calls() if isinstance(call.operation, kind)]

    def definitions(self) -> dict[Variable, list[Call]]:
        found = defaultdict(list)
        for call in self.calls():
            found[call.target].append(call)
        return found

    def users(self) -> dict[Variable, list[Call]]:
        found = defaultdict(list)
        for call in self.calls():
            for arg in call.args:
                found[arg].append(call)
        return found

    def conditions(self) -> list[Variable]:
        ends = (block.terminator for block in self.blocks.values())
        return [end.cond for end in ends if isinstance(end, ir.Branch)]

    def labels(self) -> dict[Call, int]:
        return {call: label for label, block in self.blocks.items() for call in block.calls}

    def successors(self, label: int) -> list[int]:
        return self.blocks[label].terminator.get_targets()

    def reachable(self, starts: Iterable[int], avoiding: int | None = None) -> set[int]:
        found, waiting = set(), list(starts)
        while waiting:
            if (label := waiting.pop()) not in found and label != avoiding:
                found.add(label)
                waiting += self.successors(label)
        return found

    def cfg(self) -> Any:
        return analysis.compute_cfg_from_blocks(self.blocks)

    def renumber(self, entry: int) -> None:
        """Drops unreachable blocks, and orders the rest so that a definition precedes its uses."""
        finished: list[int] = []
        seen, stack = {entry}, [entry]
        while stack:
            unseen = [label for label in self.successors(stack[-1]) if label not in seen]
            if unseen:
                seen.add(unseen[-1])
                stack.append(unseen[-1])
            else:
                finished.append(stack.pop())
        labels = {old: new for new, old in enumerate(reversed(finished))}
        self.blocks = {new: self.blocks[old] for old, new in labels.items()}
        for block in self.blocks.values():
            block.body[-1] = retargeted(block.terminator, labels, {})

    def copy_call(self, call: Call, variables: dict[Variable, Variable]) -> Call:
        """A copy with new variables, but for parameters. `variables` maps the old to the new."""
        for old in (call.target, *call.args):
            if old not in variables:
                variables[old] = old if old in self.parameters else self.variable(old.spec)
        args = [variables[arg] for arg in call.args]
        copy = Call(variables[call.target], call.operation, args, call.location)
        copy.obstacles = call.obstacles
        return copy

    def copy(self) -> Program:
        program = Program(self.name)
        program.parameters = list(self.parameters)
        variables: dict[Variable, Variable] = {}
        labels = {label: program.new_block() for label in self.blocks}
        for label, block in self.blocks.items():
            calls = [program.copy_call(call, variables) for call in block.calls]
            end = retargeted(block.terminator, labels, variables)
            program.blocks[labels[label]].body = [*calls, end]
        return program


def retargeted(end: Any, labels: dict[int, int], variables: dict[Variable, Variable]) -> Any:
    if isinstance(end, ir.Branch):
        return branch(variables.get(end.cond, end.cond), labels[end.truebr], labels[end.falsebr])
    return jump(labels[end.target]) if isinstance(end, ir.Jump) else leave()


def jump(label: int) -> ir.Jump:
    return ir.Jump(label, NOWHERE)


def branch(condition: Variable, if_true: int, if_false: int) -> ir.Branch:
    return ir.Branch(condition, if_true, if_false, NOWHERE)


def leave() -> ir.Return:
    return ir.Return(Variable("$none", None), NOWHERE)
