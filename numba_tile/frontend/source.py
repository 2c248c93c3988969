"""Finds a function's syntax tree, and the names that it binds."""

import ast
import collections
import functools
import inspect
import io
import os
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType

from ..errors import TileSyntaxError, compiled_lines
from .source_texts import is_source_of, parsed, texts_of

FunctionNode = ast.FunctionDef | ast.Lambda
_Found = tuple[FunctionNode, list[str]]  # with the lines of its file

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)

_NAME_FIELDS = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg", ast.FunctionDef: "name"}

_INSTEAD = {
    ast.Assert: "`assert`. Use ct.assert_() at run time, or ct.static_assert() at compile time.",
    ast.ListComp: "a list comprehension. Use `tuple(... for ...)`.",
    ast.GeneratorExp: "a generator. Use `tuple(... for ... in ct.static_iter(...))`, or a loop.",
    ast.NamedExpr: "`:=`. Assign in a statement of its own.",
}

# By file, since code objects compare equal whichever file they are from.
_trees: dict[str, weakref.WeakKeyDictionary[CodeType, _Found]] = collections.defaultdict(
    weakref.WeakKeyDictionary
)


def unsupported_syntax(node: ast.AST) -> TileSyntaxError:
    return TileSyntaxError(f"Unsupported syntax: {_INSTEAD.get(type(node), type(node).__name__)}")


def syntax_tree(function: FunctionType) -> FunctionNode:
    code = function.__code__
    known = _trees[code.co_filename]
    tree, lines = known.get(code) or known.setdefault(code, _find_tree(function))
    if code.co_filename != "<stdin>":  # All that is typed there has this name, and its own line 1.
        compiled_lines[code.co_filename] = lines
    return tree


def _find_tree(function: FunctionType) -> _Found:
    # The whole file is parsed, so that indentation, tabs and decorators need no care.
    code = function.__code__
    for text in texts_of(function):
        starting_there = _functions(text).get(code.co_firstlineno, ())
        candidates = [node for node in starting_there if _could_be(node, code)]
        if candidates and is_source_of(function, text):
            return candidates[-1], _lines(text)
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise TileSyntaxError(f"Unsupported syntax: `async def {function.__name__}`")
    if os.path.isfile(code.co_filename):
        reason = "it has changed since it was imported. Reload the module, or restart Python."
    else:
        reason = (
            "Python did not keep it. Tile functions are compiled from their source,"
            " so define this one in a file, or in a notebook's cell with no %%time or %%timeit."
        )
    raise TileSyntaxError(
        f"Cannot read the source of {function.__qualname__}() in {code.co_filename}: {reason}"
    )


@functools.lru_cache(maxsize=64)
def _lines(text: str) -> list[str]:
    return io.StringIO(text, newline=None).readlines()


@functools.lru_cache(maxsize=64)
def _functions(text: str) -> dict[int, list[FunctionNode]]:
    """The functions that start at each line, outermost first."""
    found: dict[int, list[FunctionNode]] = {}
    for node in _walk_mangling(parsed.__wrapped__(text)):  # A tree of our own, since it is changed.
        if isinstance(node, FunctionNode):
            first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
            found.setdefault(first, []).append(node)
    return found


def _walk_mangling(module: ast.Module) -> Iterator[ast.AST]:
    """Like `ast.walk`, and renames `__x` inside a class `C` to `_C__x`, as Python does."""
    pending: list[tuple[ast.AST, str]] = [(module, "")]
    for node, owner in pending:
        field = _NAME_FIELDS.get(type(node))
        name = getattr(node, field) if field else ""
        if field and owner and name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{owner}{name}")
        inner = node.name.lstrip("_") if isinstance(node, ast.ClassDef) else owner
        for child in ast.iter_child_nodes(node):  # Bases and decorators are outside their class.
            pending.append((child, inner if isinstance(child, ast.stmt) else owner))
        yield node


def _could_be(node: FunctionNode, code: CodeType) -> bool:
    names = parameter_names(node)
    if not name_of(node).endswith(code.co_name) or set(names) != set(
        code.co_varnames[: len(names)]
    ):
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    # Several lambdas may share a line, so look at where this one's instructions come from.
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(
        start <= (line, column) and (last_line, last_column) <= end
        for line, last_line, column, last_column in code.co_positions()
        if last_column
    )


def name_of(node: FunctionNode) -> str:
    return getattr(node, "name", "<lambda>")


def parameter_names(node: FunctionNode) -> list[str]:
    args = node.args
    every = (*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg)
    return [arg.arg for arg in every if arg]


def in_scope(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all that they hold, short of the insides of nested functions."""
    pending = list(nodes)[::-1]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += list(ast.iter_child_nodes(node))[::-1]


def assigned_names(nodes: Iterable[ast.AST]) -> list[str]:
    names = []
    for node in in_scope(nodes):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.append(node.id)
        elif isinstance(node, ast.FunctionDef):
            names.append(node.name)
    return list(dict.fromkeys(names))


@functools.lru_cache(maxsize=4096)
def local_names(node: FunctionNode) -> frozenset[str]:
    body = node.body if isinstance(node, ast.FunctionDef) else []
    return frozenset(parameter_names(node) + assigned_names(body))


@functools.lru_cache(maxsize=4096)
def free_names(node: FunctionNode) -> tuple[str, ...]:
    """The names that a function may take from the scopes around it."""
    mentioned = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    return tuple(sorted(mentioned - local_names(node)))
