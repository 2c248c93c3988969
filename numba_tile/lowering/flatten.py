"""Flattens the structured IR into Numba's IR: basic blocks of assignments, jumps and branches.

Numba's IR has no phis. So each phi becomes a variable that every path into it assigns, and that is
read once where the paths meet. LLVM turns those back into phis.

                                                    $phi = %0; goto head
    %3 = for ... carrying (%1 = %0):        head:   %1 = $phi; branch body, exit
        yield %2                     ->     body:   ...; $phi = %2; goto head
                                            exit:   %3 = %1

A call is spelled as Numba spells any other: `Load(<constant>, x, i)`, where the callee is a global.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from .._numba import bytecode, ir
from ..ir.builder import Builder
from ..ir.counting import is_in_range, next_index
from ..ir.program import Call, For, If, Loop, Program, Region, Value, While
from ..ir.queries import final_branch
from ..passes.operations import NextFunction
from .registry import LOWERED

# Statements carry our own locations, which have spans and callers.
_NOWHERE = ir.Loc("<tile>", 0)


def _tile_kernel() -> None:
    """Numba wants a Python function that its IR is said to come from."""


class FlatFunction:
    def __init__(self, program: Program) -> None:
        # The only variables that are assigned more than once, and the phi or loop of each.
        self.phi_variables: dict[str, object] = {}
        self._parameters = tuple(parameter.name for parameter in program.parameters)
        self._variables: dict[object, Any] = {}
        self._prologue = [
            self._assignment(parameter, ir.Arg(parameter.name, position, _NOWHERE))
            for position, parameter in enumerate(program.parameters)
        ]
        self._prologue.append(self._assignment(None, ir.Const(None, _NOWHERE)))
        self._blocks: list[list[Any]] = [[]]  # Statements go to the last one.
        self._to_the_end(program)

    def function_ir(self) -> Any:
        blocks = {}
        for label, statements in enumerate(self._blocks):
            blocks[label] = ir.Block(ir.Scope(None, _NOWHERE), _NOWHERE)
            blocks[label].body = statements if label else self._prologue + statements
        identity, names = bytecode.FunctionIdentity.from_function(_tile_kernel), self._parameters
        return ir.FunctionIR(
            blocks, False, identity, _NOWHERE, defaultdict(list), len(names), names
        )

    def _variable(self, key: object) -> Any:
        if key not in self._variables:
            name = key.name if isinstance(key, Value) else ""
            self._variables[key] = ir.Var(None, name or f"${len(self._variables)}", _NOWHERE)
        return self._variables[key]

    def _assignment(self, key: object, expression: Any) -> Any:
        return ir.Assign(expression, self._variable(key), _NOWHERE)

    def _copy(self, pairs: Iterable[tuple[object, object]], to_phis: bool = False) -> None:
        for destination, source in pairs:
            self._blocks[-1].append(self._assignment(destination, self._variable(source)))
            if to_phis:
                self.phi_variables[self._variable(destination).name] = destination

    def _end_block(self, terminator: Any) -> int:
        """Returns the label of the block that starts here."""
        self._blocks[-1].append(terminator)
        self._blocks.append([])
        return len(self._blocks) - 1

    def _branch(self, condition: Value) -> Any:
        """Goes on in the block for true. The caller sets the label for false, once it knows it."""
        branch = ir.Branch(self._variable(condition), len(self._blocks), None, _NOWHERE)
        self._end_block(branch)
        return branch

    def _to_the_end(self, region: Region) -> None:
        """Flattens a region after which the kernel returns, whose final arms need not meet."""
        last = final_branch(region)
        self._statements(region.statements[:-1] if last else region.statements)
        if not last:
            self._blocks[-1].append(ir.Return(self._variable(None), _NOWHERE))
            return
        branch = ir.Branch(self._variable(last.args[0]), None, None, _NOWHERE)
        self._blocks[-1].append(branch)
        arms = zip(("truebr", "falsebr"), last.regions)
        # Every block after a `NextFunction` is in the next function, so that arm comes last.
        for label, arm in sorted(arms, key=lambda pair: bool(pair[1].calls_of(NextFunction))):
            setattr(branch, label, len(self._blocks))
            self._blocks.append([])
            self._to_the_end(arm)

    def _statements(self, statements: Iterable[Any]) -> None:
        for statement in statements:
            if isinstance(statement, Call):
                self._call(statement)
            elif isinstance(statement, If):
                self._if(statement)
            else:
                self._loop(statement)

    def _call(self, call: Call[Any]) -> None:
        kind = type(call.operation)
        if kind not in LOWERED:
            raise NotImplementedError(
                f"{kind.__name__} has no lowering. Mark one with @lowers, in a module that"
                " numba_tile.lowering imports."
            )
        if kind not in self._variables:
            self._prologue.append(self._assignment(kind, ir.Global(kind.__name__, kind, _NOWHERE)))
        constant = self._assignment(call, ir.Global("call", call, _NOWHERE))
        args = [constant.target, *map(self._variable, call.args)]
        statement = self._assignment(
            call.result, ir.Expr.call(self._variable(kind), args, (), _NOWHERE)
        )
        statement.location, statement.operation = call.location, call.operation
        self._blocks[-1] += [constant, statement]

    def _if(self, statement: If) -> None:
        branch, join = self._branch(statement.args[0]), ir.Jump(None, _NOWHERE)
        starts = []
        for side, arm in enumerate(statement.regions):
            self._statements(arm.statements)
            self._copy(((phi, phi.incoming[side]) for phi in statement.phis), to_phis=True)
            starts.append(self._end_block(join))
        branch.falsebr, join.target = starts
        self._copy((phi.result, phi) for phi in statement.phis)

    def _loop(self, loop: Loop) -> None:
        """A counted loop's index is one more phi, whose variable is named by the loop itself."""
        phis: list[tuple[object, Value, Value]] = [(p, p.initial, p.current) for p in loop.phis]
        following: list[tuple[object, Value]] = [(phi, phi.next) for phi in loop.phis]
        if isinstance(loop, For):
            phis.append((loop, loop.args[0], loop.index))
        self._copy(((key, initial) for key, initial, _ in phis), to_phis=True)
        head = self._end_block(ir.Jump(len(self._blocks), _NOWHERE))
        self._copy((current, key) for key, _, current in phis)
        if isinstance(loop, For):
            branch = self._branch(self._counting(is_in_range, loop))
            following.append((loop, self._counting(next_index, loop)))
        else:
            assert isinstance(loop, While)
            self._statements(loop.test.statements)
            branch = self._branch(loop.args[0])
        self._statements(loop.body.statements)
        self._copy(following)
        branch.falsebr = self._end_block(ir.Jump(head, _NOWHERE))
        self._copy((phi.result, phi.current) for phi in loop.phis)

    def _counting(self, compute: Callable[[Builder, For, Value], Value], loop: For) -> Value:
        builder = Builder(location=loop.location)
        result = compute(builder, loop, loop.index)
        for call in builder.region.calls():
            call.result.layout = loop.index.layout
            self._call(call)
        return result
