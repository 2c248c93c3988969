"""Rewrites a function that was written for Numba, where tile code would mean something else.

Its author can't be asked to spell it our way, since it must still run on the CPU. The compiler and
the simulator both read the rewritten tree, in which a constant may be one of the functions here.

    assert x[0] > 0         ->      Check(x[0] > 0)
    n = n or 3              ->      n = (lambda left: left if left else 3)(n)
    y += z                  ->      y = in_place(y, y + z)
    for c in (1, 2)         ->      for c in iterable((1, 2))
    c[i]                    ->      indexable(c)[i]
"""

import ast
import copy
import functools
import weakref
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ..errors import TileTypeError
from ..language.casts import cast
from ..language.creation import arange
from ..language.dtypes import DType
from ..language.machine import traced
from ..language.values import Tile, describe, is_number, loosen
from . import iteration, operators, source


class _Mark(NamedTuple):
    declared: tuple[tuple[str, DType], ...]  # the dtypes that it declares for its variables
    has_array_updates: bool


_marks: weakref.WeakKeyDictionary[CodeType, _Mark] = weakref.WeakKeyDictionary()
_LEFT = "_left_operand_"


class Check(ast.stmt):
    """An `assert`, or a `raise`, whose test is `False`."""

    _fields = ("test", "message")
    test: ast.expr
    message: str


def mark(function: FunctionType, declared: Mapping[str, DType] | None = None) -> None:
    """Only an `njit` function has `declared`, and only in one does `+=` follow an array's rules.

    A jitable function or an overload may have been written for tiles, where it rebinds the name.
    """
    _marks[function.__code__] = _Mark(tuple((declared or {}).items()), declared is not None)


def is_marked(function: FunctionType) -> bool:
    return function.__code__ in _marks


def syntax_tree(function: FunctionType) -> source.FunctionNode:
    tree = source.syntax_tree(function)
    return _rewritten(tree, _marks[function.__code__]) if is_marked(function) else tree


@functools.lru_cache(maxsize=1024)
def _rewritten(tree: source.FunctionNode, marked: _Mark) -> source.FunctionNode:
    return ast.fix_missing_locations(_Rewriter(marked).visit(copy.deepcopy(tree)))


@traced
def in_place(old: Any, new: Any) -> Any:
    """An array keeps its dtype and its shape through `+=`. A scalar is simply replaced."""
    if not (isinstance(old, Tile) and old.shape):
        return new
    if new.shape != old.shape or new.dtype.kind > old.dtype.kind:
        raise TileTypeError(
            f"The result is {describe(new)}, which does not fit in {describe(old)}",
            note="NumPy refuses this too. Write it out, as in `x = x + y`.",
        )
    return cast(new, old.dtype)


@traced
def iterable(value: Any) -> Any:
    return iteration.over_tuple(value) if isinstance(value, tuple) else value


class _Indexable(tuple):
    """A tuple that takes an index which is known only at run time."""

    @traced
    def __getitem__(self, index: Any) -> Any:
        if isinstance(loosen(index), Tile) and not index.shape and index.dtype.is_integer:
            # A tile's subscript counts a negative index from the end, and checks its range.
            return iteration.item_of_tuple(tuple(self), arange(len(self))[index])
        return operators.get_item(tuple(self), index)


@traced
def indexable(value: Any) -> Any:
    return _Indexable(value) if isinstance(value, tuple) else value


@traced
def converted(value: Any, dtype: DType | None) -> Any:
    """A scalar in its declared dtype. A Python number of that kind stays one."""
    if is_number(value) and dtype and dtype.is_float == isinstance(value, float):
        return value
    is_scalar = is_number(value) or (isinstance(value, Tile) and not value.shape)
    return cast(value, dtype) if dtype and is_scalar else value


def _call(function: Callable[..., Any], *args: ast.expr, at: ast.AST) -> ast.expr:
    callee: Any = function
    return ast.copy_location(ast.Call(ast.Constant(callee), list(args), []), at)


def _check(test: ast.expr, message: str, at: ast.AST) -> Check:
    fields: dict[str, Any] = {"test": test, "message": message}
    return ast.copy_location(Check(**fields), at)


def _called_name(node: ast.AST | None) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "attr", None) or getattr(function, "id", "")


def _is_bool(node: ast.expr) -> bool:
    if isinstance(node, ast.BoolOp):
        return all(map(_is_bool, node.values))
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, marked: _Mark) -> None:
        self.declared: dict[str, Any] = dict(marked.declared)
        self.has_array_updates = marked.has_array_updates
        self.tests: set[ast.AST] = set()  # the expressions of which only the truth matters

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.If | ast.IfExp | ast.While | ast.Assert):
            self.tests.add(node.test)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self.tests.add(node.operand)
        elif isinstance(node, ast.BoolOp) and node in self.tests:
            self.tests.update(node.values)
        # Python itself evaluates the argument of `static_eval` and the like.
        return node if _called_name(node).startswith("static_") else super().visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.stmt:
        message = f"AssertionError: {ast.unparse(node.msg or node.test)}"
        return _check(self.visit(node.test), message, at=node)

    def visit_Raise(self, node: ast.Raise) -> ast.stmt:
        if not node.exc or _called_name(node.exc) == "static_exception":
            return node
        return _check(ast.Constant(False), ast.unparse(node.exc), at=node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if node in self.tests or _is_bool(node):
            return self.generic_visit(node)
        *others, result = map(self.visit, node.values)
        left = ast.Name(_LEFT, ast.Load())
        parameters = ast.arguments([], [ast.arg(_LEFT)], None, [], [], None, [])
        for operand in reversed(others):
            arms = (result, left) if isinstance(node.op, ast.And) else (left, result)
            result = ast.Call(ast.Lambda(parameters, ast.IfExp(left, *arms)), [operand], [])
        return ast.copy_location(result, node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if dtype := self.declared.get(getattr(node.targets[0], "id", "")):
            node.value = _call(converted, node.value, ast.Constant(dtype), at=node)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        if not (self.has_array_updates and isinstance(node.target, ast.Name)):
            node.value = self.visit(node.value)
            return node
        old = ast.copy_location(ast.Name(node.target.id, ast.Load()), node.target)
        new = ast.copy_location(ast.BinOp(old, node.op, node.value), node)
        written_out = f"{old.id} = {ast.unparse(new)}"
        result = self.visit(ast.Assign([node.target], _call(in_place, old, new, at=node)))
        result.written_out = written_out  # It tells `aliases.py` that this was in place.
        return ast.copy_location(result, node)

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        if _called_name(node.iter) != "static_iter":
            node.iter = _call(iterable, node.iter, at=node.iter)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        is_plain = isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple)
        if isinstance(node.ctx, ast.Load) and not is_plain:
            node.value = _call(indexable, node.value, at=node.value)
        return node
