"""Calls. The API's functions run as Python, and the user's are inlined."""

from __future__ import annotations

import ast
import dataclasses
import enum
import inspect
from collections.abc import Sequence
from types import FunctionType, MethodType
from typing import Any

from ..errors import Location, TileRecursionError, TileTypeError, TileValueError
from ..language.dtypes import DType
from ..language.machine import is_builtin
from ..language.values import Tile, describe, loosen
from . import contexts, expressions, source, statements
from .builder import Builder
from .frames import Carried, Cell, Closure, Frame, Unusable, content
from .joins import RESULT, join
from .python_builtins import replacement_for
from .trees import check_record_type, from_host, is_record, make_record, map_leaves

MAX_CALL_DEPTH = 200

_Parameter = inspect.Parameter


def call(builder: Builder, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if isinstance(function, MethodType):
        return call(builder, function.__func__, [function.__self__, *args], kwargs)
    if isinstance(function, Closure):
        return _inline(builder, function, args, kwargs)
    if replacement := replacement_for(function):
        return _call_python(replacement, args, kwargs)
    if isinstance(function, FunctionType):
        return _call_function(builder, function, args, kwargs)
    if isinstance(function, DType):
        return _call_python(function, args, kwargs)
    if isinstance(function, type):
        return _construct(builder, function, args, kwargs)
    if is_record(function) and callable(function):
        return call(builder, type(function).__call__, [function, *args], kwargs)
    if inspect.isbuiltin(function):
        raise TileTypeError(f"{function.__name__}() is not supported in device code")
    raise TileTypeError(f"Cannot call an object of type {describe(function)}")


def _call_function(
    builder: Builder, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if function.__code__ is contexts.MANAGER_CODE:
        return contexts.GeneratorContextManager(function.__wrapped__, tuple(args), kwargs)
    if is_builtin(function):
        return _call_python(function, args, kwargs)
    return _inline(builder, closure_of(function), args, kwargs)


def _call_python(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    try:
        return function(*args, **kwargs)
    except TypeError as error:
        # With no frame below this one, it was the call itself that Python refused.
        if error.__traceback__ and error.__traceback__.tb_next is None:
            raise TileTypeError(str(error)) from None
        raise


def closure_of(function: FunctionType) -> Closure:
    code, positional = function.__code__, function.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(positional) : code.co_argcount]
    defaults = dict(zip(names, positional)) | (function.__kwdefaults__ or {})
    return Closure(source.syntax_tree(function), function, from_host(defaults), {})


def make_closure(node: source.FunctionNode, frame: Frame) -> Closure:
    args = node.args
    given = [*zip(reversed(args.posonlyargs + args.args), reversed(args.defaults))][::-1]
    defaults = {
        arg.arg: expressions.evaluate(value, frame)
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


def _bind(
    name: str, signature: inspect.Signature, args: Sequence[Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TileTypeError(f"{name}(): {error}") from None
    bound.apply_defaults()
    return bound.arguments


def _depth(location: Location | None) -> int:
    return 1 + _depth(location.caller) if location else 0


def open_frame(
    builder: Builder, closure: Closure, args: Sequence[Any], kwargs: dict[str, Any]
) -> Frame:
    name = source.name_of(closure.node)
    if _depth(builder.location) > MAX_CALL_DEPTH:
        assert builder.location
        raise TileRecursionError(
            f"Calls are nested more than {MAX_CALL_DEPTH} deep",
            dataclasses.replace(builder.location, caller=None),
        )
    frame = Frame(
        builder,
        name,
        closure.home,
        source.local_names(closure.node),
        closure.captures,
        builder.location,
    )
    for parameter, value in _bind(name, _signature(closure), args, kwargs).items():
        frame.assign(parameter, value)
    return frame


def close_frame(frame: Frame, *, everywhere: bool = False) -> tuple[Frame, str]:
    """Forgets a frame's variables on the current path. Returns the key of its result.

    Closures that outlive it keep what they captured. They can only be in its result, unless it
    is a context manager's, which hands values out while it runs.
    """
    builder = frame.builder
    variables = builder.path.variables

    def freeze(leaf: Any, within: tuple[str, ...] = ()) -> Any:
        if isinstance(leaf, Carried):
            return Carried(map_leaves(leaf.value, freeze), leaf.carries)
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
    before = dict(builder.path.variables)
    if isinstance(node, ast.Lambda):
        frame.assign(RESULT, expressions.evaluate(node.body, frame))
    else:
        frame.assign(RESULT, None)
        statements.execute_all(node.body, frame)
    if builder.reachable:
        finish(frame)
    builder.location = frame.caller or builder.location
    if not frame.returns:
        builder.start_unreachable(before)
        return None
    join(builder, frame.returns)
    result = builder.path.variables.pop((frame, RESULT))
    if isinstance(result, Unusable):
        raise result.error
    return result


def _construct(builder: Builder, kind: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if issubclass(kind, enum.Enum):
        return _enum_member(kind, *_bind(kind.__name__, _ONE_VALUE, args, kwargs).values())
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return _call_python(kind, args, kwargs)
    if not dataclasses.is_dataclass(kind):
        raise TileTypeError(
            f'Creating instances of type "{kind.__name__}" is not supported in device code'
        )
    assert isinstance(kind, type)
    _check_constructor(kind)
    fields = _bind(kind.__name__, inspect.signature(kind), args, kwargs)
    record = make_record(kind, from_host(fields))
    if hasattr(kind, "__post_init__"):
        call(builder, kind.__post_init__, [record], {})
    return record


_ONE_VALUE = inspect.signature(lambda value: None)


def _enum_member(kind: type[enum.Enum], value: Any) -> enum.Enum:
    if isinstance(loosen(value), Tile):
        raise TileTypeError(f"{kind.__name__}() needs a constant")
    try:
        return kind(loosen(value))
    except ValueError as error:
        raise TileValueError(str(error)) from None


def _check_constructor(kind: Any) -> None:
    check_record_type(kind)
    if kind.__new__ is not object.__new__:
        raise TileTypeError("Dataclasses with custom __new__ are not supported")
    # A generated __init__ is compiled from text, so it has no file.
    code = getattr(vars(kind).get("__init__"), "__code__", None)
    if code is None or not code.co_filename.startswith("<string>"):
        raise TileTypeError(
            "Dataclass instance creation is only supported for dataclasses"
            " with a default generated __init__() method"
        )
    for field in dataclasses.fields(kind):
        if not field.init:
            raise TileTypeError("Dataclasses with init=False fields are not supported")
        if field.default_factory is not dataclasses.MISSING:
            raise TileTypeError("Dataclasses with default_factory fields are not supported")
