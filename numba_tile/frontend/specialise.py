"""Turns a kernel, and the types of its arguments, into a program with nothing left of Python."""

import contextlib
import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from ..errors import Location, TileError, TileInternalError, TileRecursionError, TileTypeError
from ..ir.program import Program
from ..language.core.base import ArraySpec, TileSpec
from ..language.lists import ArrayList, ListSpec
from ..language.machine import running_on, setting
from ..language.python_floats import from_double
from ..language.values import Array, Tile, describe
from . import expressions, statements, static  # noqa: F401  (Two register the walker's rules.)
from .builder import Builder, Prepare
from .calls import call, closure_of
from .trees import from_host, node_of
from .widening import Conversions, ReadAgain


@dataclass(eq=False)
class Parameter:
    """Stands, in a kernel's arguments, for a scalar, array or list that arrives at run time."""

    name: str
    spec: TileSpec | ArraySpec | ListSpec
    static_shape: dict[int, int] = field(default_factory=dict)
    static_strides: dict[int, int] = field(default_factory=dict)
    is_python_float: bool = False


class Specialiser(Builder):
    """The compiler's `Machine`. It inlines the functions that the user gives to operations."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return call(self, function, args, kwargs)

    def can_inline(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
        return is_tile_code(function, args, kwargs, self._prepare)


def is_tile_code(
    function: FunctionType, args: Sequence[Any], kwargs: dict[str, Any], prepare: Prepare
) -> bool:
    """Inlines the function into a program of its own, which is thrown away."""
    program = Program(function.__name__)
    builder = Specialiser(program, prepare, allow_breakpoints=True)

    def stand_in(arg: Any) -> Any:
        is_constant = not isinstance(arg, Tile) or arg.constant is not None
        return arg if is_constant else _declare(program, Parameter("", arg.spec))

    named = {name: stand_in(arg) for name, arg in kwargs.items()}
    try:
        with running_on(builder), setting(static.interceptor, operator.call):
            call(builder, closure_of(function), list(map(stand_in, args)), named)
    except (TileError, ReadAgain):
        return False
    return True


def specialise(
    function: FunctionType,
    args: Sequence[Any],
    prepare: Prepare,
    allow_breakpoints: bool = False,
    conversions: Conversions | None = None,
) -> Program:
    """`args` are constants, `Parameter`s, and tuples and dataclasses of those.

    `conversions` is filled with those that widened a variable.
    """
    widened: dict[Hashable, dict[str, TileSpec]] = {}
    while True:
        builder = Specialiser(program := Program(function.__name__), prepare, allow_breakpoints)
        builder.widened = widened
        if conversions is not None:
            conversions.clear()
            builder.conversions = conversions
        with contextlib.suppress(ReadAgain):
            _read(builder, program, function, args)
            return program


def _read(builder: Builder, program: Program, function: FunctionType, args: Sequence[Any]) -> None:
    try:
        with running_on(builder):
            result = call(builder, function, [_declare(program, arg) for arg in args], {})
        if result is not None:
            raise TileTypeError(f"Tile kernels cannot return values, got {describe(result)}")
    except TileError as error:
        error.location = error.location or builder.location
        # The frames of the compiler itself would only bury the user's.
        raise error.with_traceback(None) from error.__cause__
    except (ReadAgain, Warning):  # The user may have asked for warnings to be errors.
        raise
    except RecursionError:
        raise too_deep_for_python(builder.location) from None
    except Exception as error:
        raise TileInternalError(f"{type(error).__name__}: {error}", builder.location) from error


def too_deep_for_python(location: Location | None) -> TileRecursionError:
    return TileRecursionError(
        "Calls, expressions or closures are nested more deeply than Python's stack allows",
        location and location.frames[0],
    )


def _declare(program: Program, arg: Any) -> Any:
    if not isinstance(arg, Parameter):
        if node := node_of(arg):
            arg = node.rebuild([_declare(program, child) for child in node.children])
        return from_host(arg)
    variable = program.add_parameter(arg.name, arg.spec)
    if isinstance(arg.spec, TileSpec):
        scalar = Tile(arg.spec, variable)
        return from_double(scalar) if arg.is_python_float else scalar
    spec = arg.spec
    array = ArrayList(spec, variable) if isinstance(spec, ListSpec) else Array(spec, variable)
    array.static_shape, array.static_strides = arg.static_shape, arg.static_strides
    return array
