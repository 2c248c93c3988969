"""Gives each expression its value: a constant, a tile or array, or a tree of those."""

import ast
import functools
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType, MethodType
from typing import Any

from ..errors import TileSyntaxError, TileTypeError
from ..language.machine import is_builtin
from ..language.strings import Interpolation, join_pieces
from ..language.values import Tile, describe, loosen
from ..limits import check_length
from . import calls, operators, overloads, static
from .frames import Frame, Unusable, use
from .joins import CHOSEN, RESULT
from .packages import package_of
from .source import assigned_names
from .trees import from_host
from .walker import assign, choose, condition, evaluate


@evaluate.register
def _constant(node: ast.Constant, frame: Frame) -> Any:
    frame.at(node)
    return from_host(node.value)


@evaluate.register
def _name(node: ast.Name, frame: Frame) -> Any:
    frame.at(node)
    return frame.read(node.id) if frame.binds(node.id) else from_host(frame.read_host(node.id))


@evaluate.register
def _attribute(node: ast.Attribute, frame: Frame) -> Any:
    owner = evaluate(node.value, frame)
    frame.at(node)
    return operators.get_attribute(owner, node.attr)


@evaluate.register
def _subscript(node: ast.Subscript, frame: Frame) -> Any:
    owner, index = evaluate(node.value, frame), evaluate(node.slice, frame)
    frame.at(node)
    frame.seen.subscript(node, index)
    return operators.get_item(owner, index)


@evaluate.register
def _slice(node: ast.Slice, frame: Frame) -> slice:
    parts = (node.lower, node.upper, node.step)
    return slice(*(loosen(evaluate(part, frame)) if part else None for part in parts))


@evaluate.register
def _tuple(node: ast.Tuple, frame: Frame) -> tuple[Any, ...]:
    items = tuple(_spread(node.elts, frame))
    frame.at(node)
    check_length(len(items), "tuple")
    return items


@evaluate.register
def _list(node: ast.List, frame: Frame) -> Any:
    frame.at(node)
    raise TileSyntaxError("Unsupported syntax: a list. Use a tuple.")


@evaluate.register
def _dict(node: ast.Dict, frame: Frame) -> dict[Any, Any]:
    items = {}
    for key, value in zip(node.keys, node.values):
        if key is None:
            items.update(_mapping(value, frame))
        else:
            items[operators.dict_key(evaluate(key, frame))] = evaluate(value, frame)
    return items


def _spread(nodes: Sequence[ast.expr], frame: Frame) -> Iterator[Any]:
    for node in nodes:
        if not isinstance(node, ast.Starred):
            yield evaluate(node, frame)
        elif isinstance(items := evaluate(node.value, frame), tuple):
            yield from items
        else:
            frame.at(node)
            raise TileTypeError(f"Expected a tuple after *, got {describe(items)}")


def _mapping(node: ast.expr, frame: Frame) -> dict[Any, Any]:
    items = evaluate(node, frame)
    if not isinstance(items, dict):
        raise TileTypeError(f"Expected a dict after **, got {describe(items)}")
    return items


@evaluate.register
def _binary(node: ast.BinOp, frame: Frame) -> Any:
    left, right = evaluate(node.left, frame), evaluate(node.right, frame)
    frame.at(node)
    return operators.binary(node.op, left, right)


@evaluate.register
def _unary(node: ast.UnaryOp, frame: Frame) -> Any:
    operand = evaluate(node.operand, frame)
    frame.at(node)
    return operators.unary(node.op, operand)


def _either(
    frame: Frame, test: bool | Tile, *arms: Callable[[], Any], node: ast.expr | None = None
) -> Any:
    """The value of one arm or the other. Only the chosen one is evaluated."""
    if isinstance(test, bool):
        return arms[not test]()
    builder, location, key = frame.builder, frame.builder.location, (frame, CHOSEN)

    def run(arm: Callable[[], Any]) -> None:
        value = arm()
        builder.path.variables[key] = value

    choose(frame, test, *(functools.partial(run, arm) for arm in arms), node=node)
    builder.location = location
    value = use(builder.path.variables.pop(key))
    if isinstance(value, Unusable):
        raise TileTypeError(value.error.message.replace(f"`{CHOSEN}`", CHOSEN))
    return value


@evaluate.register
def _conditional(node: ast.IfExp, frame: Frame) -> Any:
    test = condition(node.test, frame)
    frame.at(node)
    return _either(
        frame,
        test,
        lambda: evaluate(node.body, frame),
        lambda: evaluate(node.orelse, frame),
        node=node,
    )


@evaluate.register
def _logical(node: ast.BoolOp, frame: Frame) -> Any:
    """As in cuTile, `and` and `or` give a bool, and not one of their operands as Python's do."""

    def starting_at(position: int) -> Any:
        test = condition(node.values[position], frame)
        if position + 1 == len(node.values):
            return test
        if isinstance(node.op, ast.And):
            return _either(frame, test, lambda: starting_at(position + 1), lambda: False)
        return _either(frame, test, lambda: True, lambda: starting_at(position + 1))

    return starting_at(0)


@evaluate.register
def _compare(node: ast.Compare, frame: Frame) -> Any:
    def starting_at(position: int, left: Any) -> Any:
        right = evaluate(node.comparators[position], frame)
        frame.at(node)
        result = operators.compare(node.ops[position], left, right)
        if position + 1 == len(node.ops):
            return operators.truth(result) if position else result
        return _either(
            frame, operators.truth(result), lambda: starting_at(position + 1, right), lambda: False
        )

    return starting_at(0, evaluate(node.left, frame))


@evaluate.register
def _lambda(node: ast.Lambda, frame: Frame) -> Any:
    return calls.make_closure(node, frame)


@evaluate.register
def _yield(node: ast.Yield, frame: Frame) -> Any:
    frame.at(node)
    raise TileTypeError(
        "Only a context manager can yield. It must have one `yield` statement,"
        " outside of loops and conditional statements."
    )


@evaluate.register
def _format_string(node: ast.JoinedStr, frame: Frame) -> Any:
    pieces = [evaluate(part, frame) for part in node.values]
    frame.at(node)
    return join_pieces(pieces)


@evaluate.register
def _format_field(node: ast.FormattedValue, frame: Frame) -> Interpolation:
    value = evaluate(node.value, frame)
    spec = evaluate(node.format_spec, frame) if node.format_spec else ""
    return Interpolation(value, chr(node.conversion) if node.conversion > 0 else "", spec)


@evaluate.register
def _call(node: ast.Call, frame: Frame) -> Any:
    if keyword := static.keyword_of(node, frame):
        return keyword(node, frame)
    function = evaluate(node.func, frame)
    if function is tuple and len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp):
        return _comprehension(node.args[0], frame)
    written = _with_tuples if _takes_lists(function) else lambda argument: argument
    args = list(_spread(list(map(written, node.args)), frame))
    kwargs: dict[str, Any] = {}
    for item in node.keywords:
        value = written(item.value)
        given = {item.arg: evaluate(value, frame)} if item.arg else _mapping(value, frame)
        if repeated := given.keys() & kwargs.keys():
            raise TileTypeError(f"Got multiple values for keyword argument {repeated.pop()!r}")
        kwargs.update(given)
    frame.at(node)
    return calls.call(frame.builder, function, args, kwargs)


def _takes_lists(function: Any) -> bool:
    """An overload's implementation can't change a list, so a tuple will do: `np.stack([x, y])`."""
    if isinstance(function, MethodType):
        return isinstance(function.__self__, Tile) and not hasattr(Tile, function.__name__)
    if isinstance(function, FunctionType) and not is_builtin(function):
        return bool(overloads.templates_of(function))
    return callable(function) and package_of(function) == "numpy"


def _with_tuples(node: ast.expr) -> ast.expr:
    if not isinstance(node, ast.List | ast.Tuple):
        return node
    return ast.copy_location(ast.Tuple(list(map(_with_tuples, node.elts)), ast.Load()), node)


def _comprehension(node: ast.GeneratorExp, outer: Frame) -> tuple[Any, ...]:
    """`tuple(... for ... in static_iter(...))`, which has a scope of its own, as in Python."""
    mentioned = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}
    local = assigned_names([clause.target for clause in node.generators])
    frame = Frame(
        outer.builder,
        outer.name,
        outer.home,
        local,
        outer.capture(mentioned - set(local)),
        outer.caller,
    )

    def generate(depth: int) -> Iterator[Any]:
        if depth == len(node.generators):
            yield evaluate(node.elt, frame)
            return
        clause = node.generators[depth]
        for item in static.items(clause.iter, frame if depth else outer):
            frame.at(clause.iter)
            assign(clause.target, item, frame)
            if all(_static_condition(test, frame) for test in clause.ifs):
                yield from generate(depth + 1)

    frame.assign(RESULT, tuple(generate(0)))
    return outer.builder.path.variables.pop(calls.close_frame(frame))


def _static_condition(node: ast.expr, frame: Frame) -> bool:
    test = condition(node, frame)
    if not isinstance(test, bool):
        raise TileTypeError("Tuple comprehension if-conditions must be statically known")
    return test
