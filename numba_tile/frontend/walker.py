"""Walks a function's syntax tree.

Python's grammar is recursive: a statement holds expressions, and a call holds the statements of the
function that it inlines. All of that recursion goes through `evaluate` and `execute`, with which
`expressions.py` and `statements.py` register one rule for each kind of node.
"""

import ast
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import TileSyntaxError
from ..language.values import Tile
from . import operators
from .frames import Frame
from .joins import join
from .source import unsupported_syntax
from .trees import within_limits
from .widening import widen_before_join


@functools.singledispatch
def evaluate(node: ast.expr, frame: Frame) -> Any:
    frame.at(node)
    raise unsupported_syntax(node)


@functools.singledispatch
def execute(node: ast.stmt, frame: Frame) -> None:
    frame.at(node)
    raise unsupported_syntax(node)


def execute_all(body: Sequence[ast.stmt], frame: Frame) -> None:
    for statement in body:
        if frame.builder.reachable:
            execute(statement, frame)


def condition(node: ast.expr, frame: Frame) -> bool | Tile:
    value = evaluate(node, frame)
    frame.at(node)
    return operators.truth(value)


def assign(target: ast.expr, value: Any, frame: Frame) -> None:
    if isinstance(target, ast.Name):
        frame.assign(target.id, within_limits(value))
        frame.seen.assignment(target, value)
    elif isinstance(target, ast.Tuple | ast.List):
        frame.at(target)
        for part, item in zip(target.elts, operators.unpack(target.elts, value)):
            assign(part.value if isinstance(part, ast.Starred) else part, item, frame)
    elif isinstance(target, ast.Subscript):
        owner, index = (evaluate(part, frame) for part in (target.value, target.slice))
        frame.at(target)
        operators.set_item(owner, index, value)
    else:
        frame.at(target)
        raise TileSyntaxError("Values are immutable in tile code, so attributes can't be assigned")


def choose(
    frame: Frame, condition: bool | Tile, *arms: Callable[[], None], node: ast.AST | None
) -> None:
    """Follows one arm if the condition is a constant, and otherwise both."""
    if isinstance(condition, bool):
        return arms[not condition]()
    builder, ends = frame.builder, []
    for path, arm in zip(builder.fork(condition), arms):
        builder.resume(path)
        arm()
        if builder.reachable:
            ends.append(builder.path)
    widen_before_join(frame, node, ends)
    join(builder, ends)
