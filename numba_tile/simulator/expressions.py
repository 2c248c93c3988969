"""Rewrites expressions as calls to the hooks, which apply the front end's rules."""

import ast
import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ..errors import TileError
from ..frontend import numba_code, static
from ..frontend.joins import CHOSEN
from ..frontend.source import assigned_names
from .scopes import Host, Scope


def load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def store(name: str) -> ast.Name:
    return ast.Name(name, ast.Store())


def call(function: ast.expr, *args: Any) -> ast.Call:
    """Arguments that are not syntax are constants."""
    return ast.Call(function, [a if isinstance(a, ast.expr) else ast.Constant(a) for a in args], [])


def hook(name: str, *args: Any) -> ast.Call:
    return call(load(f"<{name}>"), *args)


def placed(new: Any, original: ast.AST) -> Any:
    """Gives the original's place in the source to every part that has none yet."""
    if not hasattr(new, "lineno"):
        ast.copy_location(new, original)
        for child in ast.iter_child_nodes(new):
            placed(child, original)
    return new


def _let(name: str, value: ast.expr) -> ast.comprehension:
    """An assignment inside a comprehension: `for name in (value,)`."""
    return ast.comprehension(store(name), ast.Tuple([value], ast.Load()), [], 0)


class Expressions:
    """The original tree is shared with the compiler, so each method builds a new node."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.bound: frozenset[str] = frozenset()  # the variables of all the enclosing scopes
        self.widens = numba_code.is_marked(host.function)
        self.within: ast.AST | None = None  # the function that is being rewritten

    def expression(self, node: ast.expr | None) -> Any:
        if node is None:
            return ast.Constant(None)
        try:
            return placed(getattr(self, f"_{type(node).__name__}", self.unsupported)(node), node)
        except TileError:  # It calls an undefined name.
            return placed(self.unsupported(node), node)

    def unsupported(self, node: ast.AST) -> ast.expr:
        """A valid kernel can have any syntax where it is never reached, as under `if False`."""
        return hook("unsupported", self.keep(node))

    def keep(self, value: Any) -> ast.expr:
        """An expression that gives any Python object."""
        self.host.kept.append(value)
        kept = ast.Attribute(load("<host>"), "kept", ast.Load())
        return ast.Subscript(kept, ast.Constant(len(self.host.kept) - 1), ast.Load())

    @contextlib.contextmanager
    def binding(self, names: Iterable[str]) -> Iterator[None]:
        outer, self.bound = self.bound, self.bound.union(names)
        try:
            yield
        finally:
            self.bound = outer

    @property
    def scope(self) -> Any:
        return Scope(self.host, dict.fromkeys(self.bound))

    def static(self, handler: Any, node: ast.expr | ast.stmt) -> ast.expr:
        """Hands the original syntax to the front end, with the variables that it mentions."""
        names = sorted({n.id for n in ast.walk(node) if isinstance(n, ast.Name)} & self.bound)
        variables = ast.Dict([ast.Constant(name) for name in names], [load(name) for name in names])
        scope = hook("scope", load("<host>"), variables)
        return placed(call(self.keep(handler), self.keep(node), scope), node)

    def widened(self, value: ast.expr, site: ast.AST | None, name: str) -> ast.expr:
        """Converts a variable's value as the front end did there. See `frontend/widening.py`."""
        if not self.widens:
            return value
        types = load("<given>") if isinstance(self.within, ast.FunctionDef) else ()
        return hook("widened", value, types, self.keep(site), name)

    def condition(self, node: ast.expr) -> ast.expr:
        return placed(hook("truth", self.expression(node)), node)

    def prepared(self, function: ast.expr, args: list[ast.expr], *keywords: ast.expr) -> ast.expr:
        return call(hook("prepare", function, ast.Tuple(args, ast.Load()), *keywords))

    def _Constant(self, node: ast.Constant) -> ast.expr:
        return hook("from_host", self.keep(node.value) if callable(node.value) else node.value)

    def _Name(self, node: ast.Name) -> ast.expr:
        if node.id in self.bound:
            return load(node.id)
        return hook("read_host", load("<host>"), node.id)

    def _Attribute(self, node: ast.Attribute) -> ast.expr:
        return hook("attribute", self.expression(node.value), node.attr)

    def _Subscript(self, node: ast.Subscript) -> ast.expr:
        return hook("get_item", self.expression(node.value), self.expression(node.slice))

    def _Slice(self, node: ast.Slice) -> ast.expr:
        return hook("slice", *map(self.expression, (node.lower, node.upper, node.step)))

    def _Tuple(self, node: ast.Tuple) -> ast.expr:
        return ast.Tuple([self.expression(item) for item in node.elts], ast.Load())

    def _List(self, node: ast.List) -> ast.expr:
        """The check has refused a list anywhere but as an argument of one of NumPy's functions."""
        return ast.Tuple([self.expression(item) for item in node.elts], ast.Load())

    def _Starred(self, node: ast.Starred) -> ast.expr:
        return ast.Starred(self.expression(node.value), ast.Load())

    def _Dict(self, node: ast.Dict) -> ast.expr:
        keys: list[Any] = [key and hook("key", self.expression(key)) for key in node.keys]
        return ast.Dict(keys, list(map(self.expression, node.values)))

    def _BinOp(self, node: ast.BinOp) -> ast.expr:
        left, right = self.expression(node.left), self.expression(node.right)
        return hook("binary", type(node.op).__name__, left, right)

    def _UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        return hook("unary", type(node.op).__name__, self.expression(node.operand))

    def _either(self, test: ast.expr, if_true: ast.expr, if_false: ast.expr) -> ast.expr:
        chosen = ast.IfExp(hook("holds", load("<test>")), if_true, if_false)
        return hook("joined", ast.NamedExpr(store("<test>"), test), chosen)

    def _IfExp(self, node: ast.IfExp) -> ast.expr:
        arms = self.expression(node.body), self.expression(node.orelse)
        return self.widened(self._either(self.condition(node.test), *arms), node, CHOSEN)

    def _BoolOp(self, node: ast.BoolOp) -> ast.expr:
        *tests, result = map(self.condition, node.values)
        for test in reversed(tests):
            if isinstance(node.op, ast.And):
                result = self._either(test, result, ast.Constant(False))
            else:
                result = self._either(test, ast.Constant(True), result)
        return result

    def _Compare(self, node: ast.Compare) -> ast.expr:
        def starting_at(position: int, left: ast.expr) -> ast.expr:
            op = type(node.ops[position]).__name__
            right = self.expression(node.comparators[position])
            if position + 1 == len(node.ops):
                result = hook("compare", op, left, right)
                return hook("truth", result) if position else result
            test = hook("truth", hook("compare", op, left, ast.NamedExpr(store("<right>"), right)))
            rest = starting_at(position + 1, load("<right>"))
            return self._either(test, rest, ast.Constant(False))

        return starting_at(0, self.expression(node.left))

    def _JoinedStr(self, node: ast.JoinedStr) -> ast.expr:
        return hook("join_pieces", ast.Tuple(list(map(self.expression, node.values)), ast.Load()))

    def _FormattedValue(self, node: ast.FormattedValue) -> ast.expr:
        conversion = chr(node.conversion) if node.conversion > 0 else ""
        spec = self.expression(node.format_spec) if node.format_spec else ""
        return hook("field", self.expression(node.value), conversion, spec)

    def _Call(self, node: ast.Call) -> ast.expr:
        if keyword := static.keyword_of(node, self.scope):
            return self.static(keyword, node)
        match node:
            case ast.Call(ast.Name("tuple"), [ast.GeneratorExp() as generator]):
                return self._comprehension(generator)
        keywords = [
            ast.Dict([ast.Constant(item.arg)], [self.expression(item.value)])
            if item.arg
            else self.expression(item.value)
            for item in node.keywords
        ]
        function, args = self.expression(node.func), list(map(self.expression, node.args))
        return self.prepared(function, args, *keywords)

    def _comprehension(self, node: ast.GeneratorExp) -> ast.expr:
        first = self.static(static.items, node.generators[0].iter)
        names = assigned_names([clause.target for clause in node.generators])
        clauses = [_let("<first>", first), *(_let(name, ast.Constant(None)) for name in names)]
        with self.binding(names):
            for position, clause in enumerate(node.generators):
                items = self.static(static.items, clause.iter) if position else load("<first>")
                clauses.append(ast.comprehension(store("<item>"), items, [], 0))
                clauses += [_let(*pair) for pair in self.bindings(clause.target, load("<item>"))]
                clauses[-1].ifs = list(map(self.condition, clause.ifs))
            return hook("tuple", ast.GeneratorExp(self.expression(node.elt), clauses))

    def bindings(self, target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
        """An assignment to any target, as a series of assignments to plain names."""
        if isinstance(target, ast.Name):
            yield target.id, value
        elif isinstance(target, ast.Starred):
            yield from self.bindings(target.value, value)
        elif isinstance(target, ast.Tuple | ast.List):
            parts = f"<parts {len(self.host.kept)}>"
            yield parts, placed(hook("unpack", self.keep(target.elts), value), target)
            for position, part in enumerate(target.elts):
                item = ast.Subscript(load(parts), ast.Constant(position), ast.Load())
                yield from self.bindings(part, item)
        elif isinstance(target, ast.Subscript):
            place = self.expression(target.value), self.expression(target.slice)
            yield "<nothing>", placed(hook("set_item", value, *place), target)
        else:
            yield "<nothing>", placed(self.unsupported(target), target)
