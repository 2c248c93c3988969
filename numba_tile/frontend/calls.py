"""Inlines the user's functions."""

import ast
import contextlib
import dataclasses
import inspect
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from ..errors import Location, TileRecursionError, TileTypeError
from ..limits import MAX_CALL_DEPTH
from . import aliases, callables, jitted, numba_code, source
from .builder import Builder, Path
from .callables import bind
from .frames import Cell, Closure, Frame, FromLoopHead, Unusable, content
from .joins import RESULT, join
from .snapshots import frozen
from .trees import from_host, map_leaves
from .walker import evaluate, execute_all
from .widening import types_of, widen_before_join

_Parameter = inspect.Parameter
_STEPS_OF_A_CALL = 4
# Every function that `contextmanager` returns has this code.
_MANAGER_CODE = contextlib.contextmanager(lambda: iter(())).__code__


@dataclasses.dataclass(frozen=True)
class GeneratorContextManager:
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def call(builder: Builder, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    def inline(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(function, Closure):
            return _inline(builder, function, args, kwargs)
        if function.__code__ is _MANAGER_CODE:
            return GeneratorContextManager(function.__wrapped__, tuple(args), kwargs)
        return _inline(builder, closure_of(function), args, kwargs)

    if function is breakpoint and builder.allow_breakpoints:
        return None
    return callables.call(function, args, kwargs, inline)


def closure_of(function: FunctionType) -> Closure:
    function = frozen(function)
    code, positional = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
    defaults = dict(zip(names, positional)) | (function.__kwdefaults__ or {})
    return Closure(numba_code.syntax_tree(function), function, from_host(defaults), {})


def make_closure(node: source.FunctionNode, frame: Frame) -> Closure:
    args = node.args
    given = [*zip(reversed(args.posonlyargs + args.args), reversed(args.defaults))][::-1]
    defaults = {
        arg.arg: evaluate(value, frame)
        for arg, value in (*given, *zip(args.kwonlyargs, args.kw_defaults))
        if value
    }
    return Closure(node, frame.home, defaults, frame.capture(source.free_names(node)))


def _signature(closure: Closure) -> inspect.Signature:
    args = closure.node.args
    groups = (
        (args.posonlyargs, _Parameter.POSITIONAL_ONLY),
        (args.args, _Parameter.POSITIONAL_OR_KEYWORD),
        ([args.vararg] if args.vararg else [], _Parameter.VAR_POSITIONAL),
        (args.kwonlyargs, _Parameter.KEYWORD_ONLY),
        ([args.kwarg] if args.kwarg else [], _Parameter.VAR_KEYWORD),
    )
    return inspect.Signature(
        [
            _Parameter(arg.arg, kind, default=closure.defaults.get(arg.arg, _Parameter.empty))
            for group, kind in groups
            for arg in group
        ]
    )


def _depth(location: Location | None) -> int:
    return 1 + _depth(location.caller) if location else 0


def open_frame(
    builder: Builder, closure: Closure, args: Sequence[Any], kwargs: dict[str, Any]
) -> Frame:
    name = source.name_of(closure.node)
    if _depth(builder.location) > MAX_CALL_DEPTH:
        assert builder.location
        innermost = dataclasses.replace(builder.location, caller=None)
        raise TileRecursionError(f"Calls are nested more than {MAX_CALL_DEPTH} deep", innermost)
    builder.spend(_STEPS_OF_A_CALL)
    frame = Frame(
        builder,
        name,
        closure.home,
        source.local_names(closure.node),
        closure.captures,
        builder.location,
    )
    if numba_code.is_marked(closure.home):
        is_nested = closure.node is not numba_code.syntax_tree(closure.home)
        frame.widens = is_nested or not jitted.are_scalars([*args, *kwargs.values()])
    given = bind(name, _signature(closure), args, kwargs)
    if frame.widens and isinstance(closure.node, ast.FunctionDef):
        frame.types = types_of(given[each] for each in source.parameter_names(closure.node))
    for parameter, value in given.items():
        frame.assign(parameter, value)
        frame.seen.assignment(parameter, value)
    return frame


def close_frame(frame: Frame, *, everywhere: bool = False) -> tuple[Frame, str]:
    """Forgets a frame's variables on the current path. Returns the key of its result.

    Closures that outlive the frame get the values of the variables that they captured. They can
    only be in its result, unless it is a context manager's, whose yielded value is `everywhere`.
    """
    builder = frame.builder
    variables = builder.path.variables

    def freeze(leaf: Any, within: tuple[str, ...] = ()) -> Any:
        if isinstance(leaf, FromLoopHead):
            return FromLoopHead(map_leaves(leaf.value, freeze), leaf.carries)
        if not isinstance(leaf, Cell) or leaf.frame is not frame:
            return leaf
        if leaf.name in within:
            return Unusable(TileTypeError("A recursive function can't outlive its definer's call"))
        return map_leaves(content(builder, leaf), lambda inner: freeze(inner, (*within, leaf.name)))

    result = (frame, RESULT)
    for key in list(variables) if everywhere else variables.keys() & {result}:
        variables[key] = map_leaves(variables[key], freeze)
    for key in [key for key in variables if key[0] is frame and key != result]:
        del variables[key]
    return result


def finish(frame: Frame) -> None:
    """Returns from the frame on the current path."""
    close_frame(frame)
    frame.returns.append(frame.builder.leave_path())


def _inline(builder: Builder, closure: Closure, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    node, frame = closure.node, open_frame(builder, closure, args, kwargs)
    before = Path(builder.region, dict(builder.path.variables))
    if isinstance(node, ast.Lambda):
        frame.assign(RESULT, evaluate(node.body, frame))
    else:
        frame.assign(RESULT, None)
        execute_all(node.body, frame)
        if frame.widens:
            aliases.refuse_shared_changes(node, frame.seen, frame.at)
    if builder.reachable:
        finish(frame)
    builder.location = frame.caller or builder.location
    if not frame.returns:
        builder.resume(before)  # It never returns, so what follows is never run.
        return None
    widen_before_join(frame, node, frame.returns)
    join(builder, frame.returns)
    result = builder.path.variables.pop((frame, RESULT))
    if isinstance(result, Unusable):
        raise result.error
    return result
