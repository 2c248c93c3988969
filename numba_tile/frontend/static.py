"""`static_eval`, `static_assert` and `static_iter`, whose arguments Python itself evaluates."""

import ast
import contextlib
import copy
import functools
import itertools
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import CodeType, ModuleType
from typing import Any, NoReturn

from ..errors import (
    StaticException,
    TileError,
    TileStaticAssertionError,
    TileStaticEvalError,
    TileSyntaxError,
    TileTypeError,
)
from ..language.machine import setting, static_context
from ..language.static import static_assert, static_eval, static_exception, static_iter
from ..language.values import Tile, describe, loosen
from ..limits import MAX_ITERATIONS, less_recursion
from .frames import Frame
from .snapshots import read_attribute
from .trees import from_host, map_leaves

_READ_ATTRIBUTE = "<read attribute>"

# It is called with a keyword's handler, node and frame. The simulator sets it, to reuse results.
interceptor: ContextVar[Callable[..., Any]] = ContextVar("interceptor", default=operator.call)


def _intercepted(handler: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(handler)(lambda node, frame: interceptor.get()(handler, node, frame))


class _ThroughSnapshot(ast.NodeTransformer):
    """Makes `config.SIZE` mean what it does in the rest of the kernel."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        args = [self.visit(node.value), ast.Constant(node.attr)]
        return ast.copy_location(ast.Call(ast.Name(_READ_ATTRIBUTE, ast.Load()), args, []), node)

    def visit_Lambda(self, node: ast.Lambda) -> ast.expr:
        """It may become tile code, which must compile to the same bytecode as its source."""
        return node


@functools.lru_cache(maxsize=1024)
def _compiled(node: ast.expr, filename: str) -> CodeType:
    tree = _ThroughSnapshot().visit(ast.Expression(copy.deepcopy(node)))
    return compile(ast.fix_missing_locations(tree), filename, "eval")


class _Namespace(dict):
    """The frame's names, looked up only when Python asks for them."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame

    def __missing__(self, name: str) -> Any:
        if name == _READ_ATTRIBUTE:
            return read_attribute
        if self.frame.binds(name):
            return map_leaves(self.frame.read(name), loosen)
        return self.frame.read_host(name)


@contextlib.contextmanager
def _evaluating(what: str) -> Iterator[None]:
    try:
        with setting(static_context, what), less_recursion():
            yield
    except TileError:
        raise
    except Exception as error:
        message = f"Exception was raised inside {what} ({type(error).__name__}: {error})"
        on_tiles = isinstance(error, TypeError) and "ufuncs" in message and "Tile" in message
        note = f"{what} runs as plain Python, where NumPy can't take a tile." * on_tiles
        raise TileStaticEvalError(message, note=note) from error


def _python_value(node: ast.expr, frame: Frame, what: str) -> Any:
    for part in ast.walk(node):
        if isinstance(part, ast.NamedExpr):
            raise TileSyntaxError(
                f"{what} expression attempted to modify a local variable '{part.target.id}'"
            )
    with _evaluating(what):
        return eval(_compiled(node, frame.home.__code__.co_filename), _Namespace(frame))


def _named_object(node: ast.expr, frame: Frame) -> Any:
    """What a name such as `ct.static_eval` refers to outside the kernel, or None."""
    if isinstance(node, ast.Name) and not frame.binds(node.id):
        frame.at(node)
        return frame.read_host(node.id)
    if isinstance(node, ast.Attribute):
        owner = _named_object(node.value, frame)
        return getattr(owner, node.attr, None) if isinstance(owner, ModuleType) else None
    return None


def keyword_of(node: ast.Call, frame: Frame) -> Callable[[ast.Call, Frame], Any] | None:
    function = _named_object(node.func, frame)
    return next((handler for keyword, handler in _KEYWORDS if function is keyword), None)


def _only_argument(node: ast.Call, frame: Frame, name: str) -> ast.expr:
    frame.at(node)
    if len(node.args) != 1 or node.keywords or isinstance(node.args[0], ast.Starred):
        raise TileSyntaxError(f"{name}() expects a single expression")
    return node.args[0]


@_intercepted
def _static_eval(node: ast.Call, frame: Frame) -> Any:
    argument = _only_argument(node, frame, "static_eval")
    return from_host(_python_value(argument, frame, "static_eval()"))


@_intercepted
def _static_assert(node: ast.Call, frame: Frame) -> None:
    frame.at(node)
    if len(node.args) not in (1, 2) or node.keywords:
        raise TileSyntaxError(
            "static_assert(cond, msg=None, /) expects one or two positional arguments"
        )
    holds = loosen(from_host(_python_value(node.args[0], frame, "static_assert()")))
    if isinstance(holds, Tile):
        raise TileTypeError("static_assert() condition must be a compile-time constant")
    if not isinstance(holds, bool):
        raise TileTypeError(f"static_assert() condition must be a boolean, not {describe(holds)}")
    if not holds:
        message = _python_value(node.args[1], frame, "static_assert()") if node.args[1:] else None
        text = "" if message is None else str(message)
        raise TileStaticAssertionError("Static assertion failed" + (text and f": {text}"))


def _stray_static_iter(node: ast.Call, frame: Frame) -> None:
    frame.at(node)
    raise TileSyntaxError("static_iter() is only allowed as iterable in a `for` loop")


def _stray_static_exception(node: ast.Call, frame: Frame) -> None:
    frame.at(node)
    raise TileSyntaxError("static_exception() is only allowed directly after `raise`")


def raise_exception(node: ast.Raise, frame: Frame) -> NoReturn:
    call = node.exc
    is_static = isinstance(call, ast.Call) and _named_object(call.func, frame) is static_exception
    if not (isinstance(call, ast.Call) and is_static) or node.cause:
        frame.at(node)
        raise TileSyntaxError(
            "Unsupported syntax: a kernel can only `raise ct.static_exception(...)`,"
            " at compile time. To check something at run time, use ct.assert_()."
        )
    argument = _only_argument(call, frame, "static_exception")
    error = _python_value(argument, frame, "static_exception()")
    if not isinstance(error, BaseException):
        raise TileTypeError(f"static_exception() needs an exception, not {describe(error)}")
    message = f"Exception was raised at compile time ({type(error).__name__}: {error})"
    raise StaticException(message) from error


_KEYWORDS = (
    (static_exception, _stray_static_exception),
    (static_eval, _static_eval),
    (static_assert, _static_assert),
    (static_iter, _stray_static_iter),
)


def is_static_iter(node: ast.expr, frame: Frame) -> bool:
    return isinstance(node, ast.Call) and _named_object(node.func, frame) is static_iter


@_intercepted
def items(node: ast.expr, frame: Frame) -> tuple[Any, ...]:
    """What `static_iter(...)` goes over."""
    if not (isinstance(node, ast.Call) and is_static_iter(node, frame)):
        frame.at(node)
        raise TileSyntaxError("A tuple comprehension needs static_iter() as its iterable")
    what = "static_iter() iterable"
    iterable = _python_value(_only_argument(node, frame, "static_iter"), frame, what)
    try:
        iterator = iter(iterable)
    except TypeError as error:
        raise TileTypeError(f"Invalid {what}: {error}") from None
    with _evaluating(what):
        found = list(itertools.islice(iterator, MAX_ITERATIONS + 1))
    if len(found) > MAX_ITERATIONS:
        raise TileStaticEvalError(
            f"Maximum number of iterations ({MAX_ITERATIONS}) has been"
            f" reached while unpacking the {what}"
        )
    for position, item in enumerate(found):
        try:
            found[position] = from_host(item)
        except TileTypeError as error:
            raise TileStaticEvalError(
                f"Invalid item #{position} of {what}: {error.message}"
            ) from None
    return tuple(found)
