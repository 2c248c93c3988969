"""Rewrites a tile function as Python that means the same, and keeps its lines and variables."""

import ast
import copy
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import TileError
from ..frontend import static
from ..frontend.joins import RESULT
from ..frontend.numba_code import Check
from ..frontend.source import FunctionNode, assigned_names, local_names, parameter_names
from ..language.printing import assert_
from .expressions import Expressions, call, hook, load, placed, store
from .scopes import Host

Statements = Iterator[ast.stmt]

# Bookkeeping has no line, so that debuggers and coverage don't see it.
_NOWHERE = ast.Pass(lineno=-1, end_lineno=-1, col_offset=-1, end_col_offset=-1)
_JUMPS = (ast.Return, ast.Break, ast.Continue)


def desugar(node: FunctionNode, host: Host) -> ast.stmt:
    """The definition of the function, without its decorators."""
    function = placed(Desugarer(host).function(node), node)
    return placed(ast.Expr(function), node) if isinstance(function, ast.Lambda) else function


def _assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([store(name)], value)


def _member(owner: str, name: str) -> ast.expr:
    return ast.Attribute(load(owner), name, ast.Load())


def _yields(node: ast.stmt | ast.Lambda) -> Statements:
    """The `yield` statements outside any loop or branch, which a context manager may have."""
    for part in node.body if isinstance(node, ast.FunctionDef | ast.With) else ():
        if isinstance(part, ast.With):
            yield from _yields(part)
        elif isinstance(part, ast.Expr) and isinstance(part.value, ast.Yield):
            yield part


class Desugarer(Expressions):
    yields: Sequence[ast.stmt] = ()  # those of the function that is being rewritten

    def function(self, node: FunctionNode) -> Any:
        result: Any = copy.copy(node)
        result.args = self._parameters(node.args)
        outer = self.yields, self.within
        self.yields, self.within = list(_yields(node)), node
        with self.binding(local_names(node)):
            if isinstance(node, ast.Lambda):
                result.body = self.expression(node.body)
            else:
                # Joins and loops read every variable that they may assign, so each needs a value.
                others = sorted(local_names(node) - set(parameter_names(node)))
                start = [_assign(name, ast.Constant(None)) for name in others]
                if self.widens:
                    given = ast.Tuple(list(map(load, parameter_names(node))), ast.Load())
                    start.append(_assign("<given>", hook("types", given)))
                result.body = [placed(part, _NOWHERE) for part in start] + self.block(node.body)
                result.decorator_list, result.returns = [], None
        self.yields, self.within = outer
        return result

    def _parameters(self, original: ast.arguments) -> ast.arguments:
        args = copy.deepcopy(original)
        for part in ast.walk(args):
            if isinstance(part, ast.arg):
                part.annotation = None
        args.defaults = [self.expression(value) for value in original.defaults]
        args.kw_defaults = [value and self.expression(value) for value in original.kw_defaults]
        return args

    def block(self, body: Sequence[ast.stmt]) -> list[ast.stmt]:
        result = []
        for node in body:
            try:
                parts = list(getattr(self, f"_{type(node).__name__}", self._unsupported)(node))
            except TileError:  # It calls an undefined name.
                parts = list(self._unsupported(node))
            result += [placed(part, node) for part in parts]
        return result

    def _unsupported(self, node: ast.stmt) -> Statements:
        yield ast.Expr(self.unsupported(node))

    def _store(self, target: ast.expr, value: ast.expr) -> list[ast.stmt]:
        return [_assign(*binding) for binding in self.bindings(target, value)]

    def _join(self, test: ast.expr, node: ast.stmt) -> Statements:
        for name in assigned_names([node]):
            value = self.widened(load(name), node, name)
            yield placed(_assign(name, hook("joined", copy.copy(test), value)), _NOWHERE)

    def _Lambda(self, node: ast.Lambda) -> ast.expr:
        return self.function(node)

    def _FunctionDef(self, node: ast.FunctionDef) -> Statements:
        yield self.function(node)
        for decorator in reversed(node.decorator_list):
            yield _assign(node.name, self.prepared(self.expression(decorator), [load(node.name)]))

    def _Pass(self, node: ast.stmt) -> Statements:
        yield node

    _Break = _Continue = _Pass

    def _Expr(self, node: ast.Expr) -> Statements:
        if isinstance(node.value, ast.Yield) and node in self.yields:
            yield ast.Expr(ast.Yield(self.expression(node.value.value)))
        else:
            yield ast.Expr(self.expression(node.value))

    def _Assign(self, node: ast.Assign) -> Statements:
        value = self.expression(node.value)
        if len(node.targets) > 1:
            yield _assign("<value>", value)
            value = load("<value>")
        for target in node.targets:
            yield from self._store(target, value)

    def _AnnAssign(self, node: ast.AnnAssign) -> Statements:
        value = node.value and self.expression(node.value)
        yield from self._store(node.target, value) if value else [ast.Pass()]

    def _AugAssign(self, node: ast.AugAssign) -> Statements:
        operands = self.expression(node.target), self.expression(node.value)
        yield from self._store(node.target, hook("augmented", type(node.op).__name__, *operands))

    def _If(self, node: ast.If) -> Statements:
        test = f"<test {node.lineno}>"
        yield _assign(test, self.condition(node.test))
        choice = placed(hook("holds", load(test)), node.test)
        yield ast.If(choice, self.block(node.body), self.block(node.orelse))
        if not any(arm and isinstance(arm[-1], _JUMPS) for arm in (node.body, node.orelse)):
            yield from self._join(load(test), node)

    def _While(self, node: ast.While) -> Statements:
        goes_on = hook("holds", self.condition(node.test))
        return self._loop(node, f"<loop {node.lineno}>", [], goes_on, [])

    def _For(self, node: ast.For) -> Statements:
        if static.is_static_iter(node.iter, self.scope):
            body = self._store(node.target, load("<item>")) + self.block(node.body)
            items = self.static(static.items, node.iter)
            yield ast.For(store("<item>"), items, body, self.block(node.orelse))
        else:
            loop = f"<loop {node.lineno}>"
            start = self._store(node.target, _member(loop, "index"))
            steps = [self.expression(node.iter)]
            yield from self._loop(node, loop, steps, call(_member(loop, "advance")), start)

    def _loop(
        self,
        node: ast.For | ast.While,
        loop: str,
        steps: list[ast.expr],
        goes_on: ast.expr,
        start: list[ast.stmt],
    ) -> Statements:
        names = assigned_names([node])
        values = (self.widened(load(name), node, name) for name in names)
        carried = call(_member(loop, "carry"), *values)
        carry = ast.Assign([ast.Tuple(list(map(store, names)), ast.Store())], carried)
        leave = ast.If(ast.UnaryOp(ast.Not(), goes_on), [ast.Break()], [])
        body = self.block(node.body)
        header = node.iter if isinstance(node, ast.For) else node.test
        yield _assign(loop, placed(hook("loop", *steps), header if steps else node))
        head = [placed(part, header) for part in (carry, leave, *start)]
        yield placed(ast.While(ast.Constant(True), head + body, []), _NOWHERE)
        yield from self._join(load(loop), node)

    def _Return(self, node: ast.Return) -> Statements:
        yield ast.Return(self.widened(self.expression(node.value), self.within, RESULT))

    def _Raise(self, node: ast.Raise) -> Statements:
        yield ast.Expr(self.static(static.raise_exception, node))

    def _Check(self, node: Check) -> Statements:
        yield ast.Expr(call(self.keep(assert_), self.condition(node.test), node.message))

    def _With(self, node: ast.With) -> Statements:
        body = self.block(node.body)
        for item in reversed(node.items):
            manager = placed(call(self.expression(item.context_expr)), item.context_expr)
            start = self._store(item.optional_vars, load("<value>")) if item.optional_vars else []
            body = [ast.With([ast.withitem(manager, store("<value>"))], start + body)]
        yield from body
